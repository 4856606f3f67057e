"""A posterior that is a Gaussian on the unconstrained scale."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from jax import Array

from bayesband.core.arms import Arms
from bayesband.core.observations import Observations
from bayesband.inference.laplace.diagnostics import NUM_POINTS, GaussianHealth
from bayesband.inference.laplace.gaussian import Gaussian, SteppedGaussian
from bayesband.inference.laplace.predictive import SCORES, Predictive, make_score_sampler
from bayesband.inference.laplace.refit import InitialState, fit_prior, refit
from bayesband.inference.laplace.steps import step_by_density, step_through
from bayesband.inference.pooling import ArmTotals
from bayesband.inference.posterior import EnginePosterior
from bayesband.numerics.backend import host_or_jit, is_tracing, matmul, select, special, xp
from bayesband.numerics.noise import fold_in, noise_for
from bayesband.numerics.saved_names import saved_as

# A refit is due when the evidence has grown by a factor, which is larger where refits cost more.
_GROWTH, _GROWTH_IF_LARGE, _LARGE_SIZE = 1.5, 2.0, 64


class SteppedPosterior(EnginePosterior):
    """A Gaussian that follows each row by a step, between its refits."""

    def assimilate(self, key: Array, new: Observations) -> Self:
        growth = _GROWTH_IF_LARGE if self.engine.num_coordinates > _LARGE_SIZE else _GROWTH
        is_due = self.schedule.has_grown(growth) & (new.count.sum() > 0) & self.stores_rows
        stepped = self._step_through(new, is_due)
        has_failed = stepped._is_lost
        if self.rows is None:
            return stepped._replace(schedule=self.schedule.invalidate_if(has_failed))
        # A row that is impossible at this centre may be possible elsewhere.
        return stepped._refit_if(is_due | has_failed, key)

    def refit_if_due(self, key: Array) -> Self:
        is_due = self.schedule.is_stale & (self.schedule.evidence.value > 0)
        return self if self.rows is None else self._refit_if(is_due, key)

    def _step_through(self, new: Observations, skips: Array) -> Self:
        raise NotImplementedError

    @property
    def _is_lost(self) -> Array:
        """Whether a step has failed."""
        raise NotImplementedError


@saved_as(None, "rows", "health", "", "gaussian", "outset")
class GaussianPosterior(SteppedPosterior):
    """What `Laplace` returns."""

    stepped: SteppedGaussian
    initial: InitialState

    @property
    def gaussian(self) -> Gaussian:
        return self.stepped.value

    @classmethod
    def placeholder(cls, engine: Any) -> "GaussianPosterior":
        """Return a standard normal, which `_start` replaces with the prior."""
        initial = InitialState.placeholder(engine.num_coordinates)
        return cls(
            engine, SteppedGaussian.of(initial.prior), initial, health=GaussianHealth.unused()
        )

    def discount(self, factor: Array) -> Self:
        return self._with_gaussian(self.gaussian.discount(factor, self.initial.prior))

    def refit(self, key: Array) -> Self:
        return self._fit_rows(key, self.rows.rows)

    def sample_positions(self, key: Array, num: int) -> Array:
        centre, root = self.gaussian
        return centre + matmul(root, noise_for(key, (len(centre), num)).normal()).T

    def fit_prior(self, key: Array) -> Self:
        started = self._start(fold_in(key, 1))
        if not (is_tracing() or started.schedule.is_valid):
            raise ValueError(
                "Laplace needs a prior that has a mode, and this one's density rises without bound "
                "or is not finite. That happens as the scale of a centred hierarchy falls to 0. "
                "Use SMC, which needs no mode."
            )
        return self._warn_of_changes(started)

    @host_or_jit
    def _start(self, key: Array) -> Self:
        padding = ArmTotals.empty(self.structure).rows
        initial = fit_prior(key, self._density(), padding)
        schedule = self.schedule.after_fit().invalidate_if(xp.isnan(initial.prior.centre).any())
        prior = self._with_gaussian(initial.prior)._replace(initial=initial, schedule=schedule)
        if self.rows is not None:
            # Rows may well mend a prior that is no Gaussian, and a refit will tell.
            return prior
        health = prior._fit_rows(fold_in(key, 1), padding).health
        return prior._replace(health=select(initial.is_net, self.health, health))

    def _step_through(self, new: Observations, skips: Array) -> Self:
        stepped = step_through(step_by_density, (self._density(),), self.stepped, new, skips)
        return self._replace(stepped=stepped)

    def _with_gaussian(self, gaussian: Gaussian) -> Self:
        return self._replace(stepped=SteppedGaussian.of(gaussian))

    @property
    def _is_lost(self) -> Array:
        return ~xp.isfinite(self.gaussian.centre).all()

    def _fit_rows(self, key: Array, rows: Observations) -> Self:
        is_lost, schedule = self._is_lost | self.gaussian.is_collapsed, self.schedule
        start = select(is_lost, self.initial.prior, self.gaussian)
        is_cold = is_lost | schedule.has_grown(2 * _GROWTH_IF_LARGE)
        gaussian, health = refit(
            key, self._density(), self.initial, rows, start, self.health, is_cold
        )
        schedule = schedule.invalidate_if(~xp.isfinite(gaussian.centre).all())
        return self._with_gaussian(gaussian)._replace(health=health, schedule=schedule)

    def _transfer(self, key: Array, fresh: Self) -> Self:
        if self.rows is not None and (is_tracing() or np.any(self.rows.rows.count)):
            return super()._transfer(key, fresh)
        if self.rows is not None:
            return fresh._replace(rows=self.rows)
        if fresh.structure.latents == self.structure.latents:
            return self._replace(engine=fresh.engine)
        raise ValueError(
            "Laplace(refit=False) keeps no rows, so it cannot fit the parameters of a new arm. "
            "Use refit=True, or describe arms by their features."
        )

    @property
    def _width(self) -> int:
        return NUM_POINTS

    def _sample(self, arms: Arms, key: Array) -> Array:
        return self._predict(arms).at_draw(noise_for(key, self.gaussian.centre.shape).normal())

    def _upper_quantile(self, arms: Arms, tail: Array, key: Array | None) -> Array:
        return self._predict(arms).at_score(-special.ndtri(tail))

    def _mean(self, arms: Arms) -> Array:
        mean, _ = self._predict(arms).mean_and_deviation()
        return mean

    def _make_sampler(self, arms: Arms) -> Callable[[np.random.Generator, int], Any]:
        predictive = self._predict(arms)
        draw_scores, table = make_score_sampler(predictive.direction), predictive.at_scores(SCORES)

        def draw(rng: np.random.Generator, num: int) -> np.ndarray:
            scores = draw_scores(rng, num)
            return np.array([np.interp(z, SCORES, x) for z, x in zip(scores, table.T, strict=True)])

        return draw

    def _predict(self, arms: Arms) -> Predictive:
        return Predictive(self._density(), self.gaussian, arms)
