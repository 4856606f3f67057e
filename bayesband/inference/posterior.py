"""The base of every engine's posterior: taking rows in, refitting, and reading draws."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from bayesband.core.arms import Arms, features_of, require_same_arms, unchecked_arms
from bayesband.core.capabilities import (
    Chains,
    PosteriorSupportsForget,
    PosteriorSupportsNewArms,
    PosteriorSupportsOutcome,
    PosteriorSupportsRetract,
    SupportsChains,
    SupportsOutcomes,
    SupportsRewardSupport,
)
from bayesband.core.observations import Observations
from bayesband.core.outcomes import require_known
from bayesband.core.protocols import Posterior, implements
from bayesband.core.pytrees import Frozen, as_setting
from bayesband.core.rewards import read_factor
from bayesband.core.validation import OPEN_PROBABILITY, Domain, Key, as_key, as_size
from bayesband.inference import model_checks
from bayesband.inference.density import Density
from bayesband.inference.diagnostics import warn_about_fit
from bayesband.inference.pooling import Blocks, pool_rows
from bayesband.inference.schedule import RefitSchedule
from bayesband.inference.tracing.latents import Position
from bayesband.inference.tracing.sites import Parameters
from bayesband.numerics.backend import apply_if, host_or_jit, is_tracing, matmul, to_host, xp
from bayesband.numerics.noise import fold_in, noise_for
from bayesband.numerics.weighted import max_reliable_z, weighted_upper_quantile

_NUM_DRAWS, _REPORTED_CHAINS, _REPORTED_DRAWS = 1024, 4, 250


@implements(
    Posterior,
    PosteriorSupportsForget,
    PosteriorSupportsNewArms,
    PosteriorSupportsOutcome,
    PosteriorSupportsRetract,
    SupportsChains,
    SupportsOutcomes,
    SupportsRewardSupport,
)
class EnginePosterior(Frozen):
    """A base for an engine's posterior. A subclass defines `refit` and `sample_positions`.

    Declare the arrays of your approximation as fields, which follow `engine` among the arguments.
    The base checks and stores the rows. It calls `refit` when the evidence has grown by the class's
    `refit_growth`, when a fifth of it has been forgotten, and after a new arm or a retraction.

    Your methods run under `jit` in a simulation, and are called directly by `fit` and an agent.

    Args:
        engine: the `Engine` that made it.
        rows: the stored rows, which the base sets.
        health: your `Diagnostics`, or None.
        schedule: the state of the refit schedule, which the base sets.

    Raises:
        TypeError: if a field of the subclass is missing.
    """

    engine: Any
    rows: Any = dataclasses.field(default=None, kw_only=True)
    health: Any = dataclasses.field(default=None, kw_only=True)
    schedule: RefitSchedule = dataclasses.field(
        default_factory=RefitSchedule.unfitted, kw_only=True
    )

    refit_growth: ClassVar[float] = 1.25
    prefers_unbatched: ClassVar[bool] = True

    # A subclass defines the first two of these, and may define the others.

    def refit(self, key: Array) -> Self:
        """Fit all the stored rows, of which there may be none. A subclass must define this.

        Args:
            key: a JAX key.

        Returns:
            `self._replace(...)` with the new approximation, and any new `health`.

        Raises:
            NotImplementedError: if the subclass has not defined it.
        """
        raise NotImplementedError(f"{type(self).__name__} must define refit(key).")

    def sample_positions(self, key: Array, num: int) -> Float[Array, "num coordinates"]:
        """Draw from the approximation. A subclass must define this.

        Args:
            key: a JAX key.
            num: how many draws.

        Returns:
            `float[num, engine.num_coordinates]`, positions as `log_density` takes them.

        Raises:
            NotImplementedError: if the subclass has not defined it.
        """
        raise NotImplementedError(f"{type(self).__name__} must define sample_positions(key, num).")

    def assimilate(self, key: Array, new: Observations) -> Self:
        """Take in new rows. By default nothing changes until a refit is due.

        Args:
            key: a JAX key.
            new: the rows, which are already stored.

        Returns:
            The posterior after them. End with `refit_if_due(key)` to keep the schedule.
        """
        return self.refit_if_due(key)

    def discount(self, factor: Float[Array, ""]) -> Self:
        """Widen the approximation as evidence is forgotten. By default a refit does that later.

        Args:
            factor: `float[]`, the share of the evidence to keep. The stored rows still have all.

        Returns:
            The wider posterior.
        """
        return self

    # A subclass may call these.

    def log_density(self, position: Float[Array, " coordinates"]) -> Float[Array, ""]:
        """Evaluate the log posterior density of the stored rows, up to a constant.

        Args:
            position: `float[engine.num_coordinates]`, unconstrained values of the latent sites.

        Returns:
            `float[]`, which includes the Jacobian of the constraints. It can be differentiated.
        """
        return _log_density(self._density(), position, self.rows.rows)

    def refit_if_due(self, key: Array) -> Self:
        """Refit if the schedule says so.

        Args:
            key: a JAX key.

        Returns:
            The posterior, refitted or not.
        """
        schedule = self.schedule
        return self._refit_if(schedule.has_grown(self.refit_growth) | schedule.is_stale, key)

    # These change the evidence.

    def update(
        self,
        key: Key,
        played: Arms,
        reward: Any,
        *,
        count: Any = None,
        variance: Any = None,
        outcomes: Any = None,
    ) -> Self:
        new = model_checks.read_rows(self, played, reward, count, variance, outcomes)
        if not len(new.count):
            return self
        if is_tracing():
            return self._condition(as_key(key), new)
        self._require_readable()
        if not np.any(np.asarray(new.count) > 0):
            return self
        updated = self._condition(as_key(key), new)
        self._check_update(updated, to_host(new), len(played.index))
        return self._warn_of_changes(updated)

    def forget(self, factor: Any, *, key: Key | None = None) -> Self:
        key = None if key is None else as_key(key)
        return self._warn_of_changes(self._forget(read_factor(factor), key))

    def with_arms(self, key: Key, arms: Arms) -> Self:
        if arms.num_arms == self.structure.num_arms:
            return self
        key = as_key(key)
        fresh = self.engine.prior(fold_in(key, 1), arms, 0)
        return self._warn_of_changes(self._transfer(key, fresh))

    def retract(self, key: Key, played: Arms, reward: Any, outcomes: Any = None) -> Self:
        if self.rows is None:
            raise ValueError("This posterior keeps no rows to take one back from. Use refit=True.")
        key, gone = as_key(key), model_checks.read_rows(self, played, reward, None, None, outcomes)
        left = self._replace(rows=self.rows.remove(gone))
        fresh = self.engine.prior(fold_in(key, 1), played, 0)
        return self._warn_of_changes(left._transfer(key, fresh))

    def fit_prior(self, key: Array) -> Self:
        """Return the prior, given what `Engine.first_posterior` returned."""
        return self._warn_of_changes(self._start(fold_in(key, 1)))

    # These read it.

    @property
    def num_observations(self) -> Array:
        return jnp.asarray(self.schedule.evidence.value)

    @property
    def reward_support(self) -> Domain:
        return self.structure.reward.support

    @property
    def outcome_supports(self) -> Mapping[str, Domain]:
        return {outcome.name: outcome.support for outcome in self.structure.outcomes}

    def outcome(self, name: str) -> Self:
        require_known(name, ["reward", *self.outcome_supports], "The posterior was asked for")
        structure = dataclasses.replace(self.structure, shown=name)
        return self._replace(engine=self.engine._replace(structure=structure))

    def sample(self, key: Key, arms: Arms) -> Array:
        return self._read(type(self)._sample, arms, np.inf, as_key(key))

    def upper_quantile(self, arms: Arms, tail: Any, *, key: Key | None = None) -> Array:
        tail, key = as_setting("tail", tail, OPEN_PROBABILITY), None if key is None else as_key(key)
        return self._read(type(self)._upper_quantile, arms, np.inf, tail, key)

    def mean(self, arms: Arms) -> Array:
        return self._read(type(self)._mean, arms, np.nan)

    def draws(self, key: Key, num: int) -> Parameters:
        self._require_readable()
        posterior = self if is_tracing() else to_host(self)
        points = posterior._sample_parameters(as_key(key), as_size("num", num))
        sites = {
            name: self._mask(x, np.inf) if x.dtype.kind == "f" else x
            for name, x in posterior._batched_density().sites(points).items()
        }
        return {name: jnp.asarray(xp.moveaxis(x, -1, 0)) for name, x in sites.items()}

    def chains(self, key: Key) -> Chains:
        self._require_readable()
        points = to_host(self)._sample_parameters(as_key(key), _REPORTED_CHAINS * _REPORTED_DRAWS)
        return self._arrange_chains(points, _REPORTED_CHAINS, None)

    # These are hints, which `core/hints.py` explains.

    @property
    def structure(self) -> Any:
        """What tracing has found out about the model."""
        return self.engine.structure

    @property
    def stores_rows(self) -> bool:
        return self.rows is not None

    @property
    def site_dims(self) -> dict[str, tuple[str, ...]]:
        means = (f"mean_{name}" for name in ("reward", *self.outcome_supports))
        return dict(self.structure.dims) | dict.fromkeys(means, ("arm",))

    def host_sampler(self, arms: Arms) -> Callable[[np.random.Generator, int], Any]:
        self._require_readable()
        posterior, arms = to_host((self, self._check_arms(arms)))
        with np.errstate(all="ignore"):
            draw = posterior._make_sampler(arms)
        return lambda rng, num: posterior._mask(draw(rng, num), np.inf)

    # Built-in engines replace some of these. Parameters have a last axis of points.

    @property
    def _width(self) -> int:
        """How many points the host evaluates at a time."""
        return 256

    @property
    def _is_proper(self) -> Any:
        return True

    @property
    def _takes_variance(self) -> bool:
        return True

    def _check_update(self, updated: Self, new: Observations, num_given: int) -> None:
        model_checks.check_update(self, updated, new, num_given)

    def _sample_parameters(self, key: Array, num: int) -> Parameters:
        return self._batched_density().constrain_flat(self.sample_positions(key, num).T)

    def _weighted_points(self) -> tuple[Parameters, Array]:
        """Return the points that stand for the posterior, and their weights."""
        points = self._sample_parameters(as_key(0), _NUM_DRAWS)
        return points, xp.full(_NUM_DRAWS, 1 / _NUM_DRAWS)

    def _sample(self, arms: Arms, key: Array) -> Array:
        return self._batched_density().means(self._sample_parameters(key, 1), arms)[:, 0]

    def _mean(self, arms: Arms) -> Array:
        points, weights = self._weighted_points()
        means = self._batched_density().means(points, arms)
        return matmul(xp.where(weights > 0, means, 0), weights)

    def _upper_quantile(self, arms: Arms, tail: Array, key: Array | None) -> Array:
        return self._bootstrap_quantile(arms, tail, key)

    def _draw_bootstrap_weights(self, key: Array, size: int) -> Array:
        return -xp.log(noise_for(key, (size,)).uniform())

    def _bootstrap_quantile(
        self, arms: Arms, tail: Array, key: Array | None, max_z: Any = None
    ) -> Array:
        """Return quantiles of the weighted points, under the Bayesian bootstrap.

        Sampling error would favour the same one of several equal arms in every choice until the
        next fit. The bootstrap's error is as large, and is fresh for each key.
        """
        points, weights = self._weighted_points()
        if key is not None:
            weights = weights * self._draw_bootstrap_weights(key, len(weights))
            weights = weights / weights.sum()
        means = self._batched_density().means(points, arms)
        max_z = max_reliable_z(len(weights)) if max_z is None else max_z
        bounds = self.structure.target.mean_range
        return weighted_upper_quantile(means, weights, tail, max_z, *bounds)

    def _make_sampler(self, arms: Arms) -> Callable[[np.random.Generator, int], Any]:
        points, weights = self._weighted_points()
        means, cumulative = self._batched_density().means(points, arms), np.cumsum(weights)
        return lambda rng, num: means[:, cumulative.searchsorted(rng.random(num) * cumulative[-1])]

    def _refit_if(self, wanted: Any, key: Array) -> Self:
        def refit(posterior: Self) -> Self:
            refitted = posterior._replace(rows=self.rows).refit(key)
            return refitted._replace(rows=None, schedule=refitted.schedule.after_fit())

        # The rows stay out of the branch, which would copy them in every round.
        refitted = apply_if(wanted & self.schedule.is_valid, refit, self._replace(rows=None))
        return refitted._replace(rows=self.rows)

    @host_or_jit
    def _start(self, key: Array) -> Self:
        return self._refit_if(True, key)

    @host_or_jit
    def _transfer(self, key: Array, fresh: Self) -> Self:
        """Return `fresh`, which is a prior for the same or more arms, fitted to these rows."""
        schedule = RefitSchedule.unfitted(self.rows.rows.count.sum())
        schedule = schedule.invalidate_if(~self.schedule.is_valid)
        return fresh._replace(rows=self.rows, health=self.health, schedule=schedule)._refit_if(
            True, key
        )

    # The rest is the same for every engine.

    def _density(self, width: int | None = None) -> Density:
        return Density(self.structure, self.engine.model, width)

    def _batched_density(self) -> Density:
        return self._density(self._width)

    @host_or_jit
    def _condition(self, key: Array, new: Observations) -> Self:
        rows = None if self.rows is None else self.rows.append(new)
        is_bad = xp.isnan(new.mean).any() | (rows is not None and rows.overflowed)
        schedule = self.schedule.after_rows(new.count.sum()).invalidate_if(is_bad)
        return self._replace(rows=rows, schedule=schedule).assimilate(key, new)

    @host_or_jit
    def _forget(self, factor: Array, key: Array | None) -> Self:
        discounted = self.discount(factor)._replace(
            rows=None if self.rows is None else self.rows.discount(factor),
            schedule=self.schedule.after_forgetting(factor),
        )
        return discounted if key is None else discounted.refit_if_due(key)

    def _warn_of_changes(self, updated: Self) -> Self:
        """Return `updated`, after raising or warning on the host if its fit failed."""
        if is_tracing():
            return updated
        if self.schedule.is_valid and not updated.schedule.is_valid:
            raise model_checks.failed_fit_error(updated)
        if updated.health is not None:
            warn_about_fit(self.health, updated.health, lambda: model_checks.blame_scale(updated))
        return updated

    def _read(
        self, reader: Callable[..., Array], arms: Arms, if_improper: float, *args: Any
    ) -> Any:
        """Return `reader(self, arms, *args)`. On the host, a NaN is an error that says why."""
        self._require_readable()
        # Without its rows, a compiled reader does not depend on their capacity.
        posterior, reader = self._replace(rows=None), jax.tree_util.Partial(reader)
        values = posterior._call_reader(reader, self._check_arms(arms), if_improper, args)
        if not is_tracing() and self._is_proper and np.isnan(values).any():
            raise ValueError(
                f"The model's mean {self.structure.shown} is NaN for row "
                f"{np.isnan(values).argmax()}, under some of the posterior's draws. Check that "
                "row's features, and give each site a prior whose support keeps every sqrt, log "
                "and division defined."
            )
        return jnp.asarray(values)

    @host_or_jit
    def _call_reader(self, reader: Any, arms: Arms, if_improper: Any, args: Any) -> Array:
        return self._mask(reader(self, arms, *args), if_improper)

    def _mask(self, values: Array, if_improper: Any) -> Array:
        values = xp.where(self._is_proper, values, if_improper)
        return xp.where(self.schedule.is_valid, values, xp.nan)

    def _require_readable(self) -> None:
        if np.ndim(self.schedule.kept):
            raise ValueError(
                "This posterior holds several runs. Read each by jax.vmap, as in "
                "jax.vmap(lambda posterior: posterior.mean(arms))(posterior)."
            )
        if not (is_tracing() or self.schedule.is_valid):
            raise ValueError(
                "This posterior is invalid: under jit it met a reward that the model cannot "
                "produce, a fit that failed, or more rows than its capacity. Make the same updates "
                "outside jit to see which."
            )

    def _check_arms(self, arms: Arms) -> Arms:
        """Return rows to read the model at. If it reads only features, any arms will do."""
        structure, index = self.structure, arms.index
        size = structure.num_features
        features = None if size is None else features_of(arms, self.engine, size)
        if features is not None and not structure.target.mean_uses_arm:
            index = xp.zeros(len(index), int)
        else:
            require_same_arms(arms, structure.num_arms)
        return unchecked_arms(index, structure.num_arms, features)

    def _arrange_chains(self, points: Parameters, num_chains: int, statistics: Any) -> Chains:
        def by_chain(values: Any) -> Any:
            return np.moveaxis(values, -1, 0).reshape(num_chains, -1, *values.shape[:-1])

        structure, density = self.structure, self._batched_density()
        sites = density.sites(points)
        if structure.num_features is None and "mu" not in sites:
            every_arm = unchecked_arms(np.arange(structure.num_arms), structure.num_arms)
            for each in density.by_outcome():
                sites[f"mean_{each.structure.shown}"] = each.means(points, every_arm)
        rows = None if self.rows is None else to_host(self.rows).undiscounted()
        if rows is None or not len(rows.count):
            return Chains(jax.tree.map(by_chain, sites))
        log_likelihood = by_chain(density.log_likelihoods(points, rows))
        return Chains(jax.tree.map(by_chain, sites), statistics, rows.mean, log_likelihood)


@jax.jit
def _log_density(density: Density, coordinates: Array, rows: Observations) -> Array:
    blocks = pool_rows(density.structure, rows, len(rows.count))
    # A fixed number of blocks allows reverse mode, but no rows must not give a NaN gradient.
    position = Position(coordinates, {})
    return jax.lax.cond(
        rows.count.any(),
        lambda: density.log_density(position, Blocks.of(blocks.first)),
        lambda: density.log_prior(position),
    )
