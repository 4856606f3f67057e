"""A posterior made of weighted draws, kept current between fits by importance weights."""

from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from bayesband.abilities import Chains
from bayesband.arms import Arms, features_of, require_same_arms
from bayesband.checks import OPEN_PROBABILITY, Domain, Key, as_key, as_size
from bayesband.frozen import Frozen, as_setting, static
from bayesband.inference.health import Health, has_mixed, warn_about_fit
from bayesband.inference.likelihood import MEAN_SUFFICES, log_likelihoods
from bayesband.inference.structure import Structure
from bayesband.inference.trace import (
    Parameters,
    given,
    means_of,
)
from bayesband.numerics.arrays import row_dot
from bayesband.numerics.weighted import (
    effective_count,
    normalised,
    weighted_upper_quantile,
)
from bayesband.observations import Observations, read_factor, read_observations, require_single_rows
from bayesband.row_buffer import RowBuffer
from bayesband.saved_names import saved_as

# The weights carry a fit until the rows have grown by this share, or their effective count has
# fallen to this share of what it was. Larger batches go straight to the sampler.
_GROWTH, _LEAST_EFFECTIVE, _LARGEST_REWEIGHTED = 0.25, 0.2, 64
# Chains far from the new posterior run twice; any that have not mixed run again.
_COLD_PASSES, _MOST_PASSES = 2, 5


@saved_as("chains", "points", "log_weights", "reach", "statistics", "r_hat")
class Fit(NamedTuple):
    """What one pass of a sampler leaves."""

    chains: Any  # where the next pass starts
    points: Parameters  # the draws, chain by chain, and then any further weighted points
    log_weights: Array
    reach: Array  # the normal score out to which they can be trusted
    statistics: dict[str, Array]  # [chain, draw], under ArviZ's names
    r_hat: Array


@jax.jit(static_argnames="structure")
def _run(sampler: Any, key: Array, structure: Structure, chains: Any, rows: RowBuffer) -> Fit:
    # A kernel's own products, and a user's sweep, would keep three digits on a GPU.
    with jax.default_matmul_precision("highest"):
        return sampler._run(key, structure, chains, rows)


def _batched_like(key: Array, tree: Any) -> Any:
    """The same values, but batched under `vmap` whenever `key` is.

    JAX batches a loop again each time it learns that another input is batched, and a sampler
    within a game is six loops deep. Settling the question up front saves most of the tracing.
    """
    always = jax.random.key_data(key)[0] >= 0
    return jax.tree.map(lambda leaf: jnp.where(always, leaf, leaf), tree)


@saved_as("sampler", "rows", "fit", "log_weights", "fitted", "due", "kept", "health")
class SampledPosterior(Frozen):
    """What `NUTS` and `Gibbs` return. `health` is the sampler's record."""

    sampler: Any
    structure: Structure = static()
    rows: RowBuffer
    fit: Fit
    log_weights: Array
    fitted: Array  # how many rows the fit has seen
    due: Array  # at how many rows the schedule asks for the next
    kept: Array  # the share of the fit's evidence that forgetting has left
    health: Health

    stores_rows: ClassVar[bool] = True

    @property
    def num_observations(self) -> Array:
        return self.rows.size.sum()

    @property
    def reward_support(self) -> Domain:
        return self.structure.reward_support

    @property
    def site_dims(self) -> dict[str, tuple[str, ...]]:
        return dict(self.structure.dims) | {"mean_reward": ("arm",)}

    def update(
        self, key: Key, played: Arms, reward: Any, *, count: Any = None, variance: Any = None
    ) -> Self:
        family = self.structure.family
        with_variance = family is dist.Normal and self.sampler._takes_variance
        new = read_observations(
            self.sampler,
            played,
            reward,
            count,
            variance,
            needs_variance=with_variance,
            support=self.reward_support,
        )
        if not (with_variance or issubclass(family, MEAN_SUFFICES)):
            new = require_single_rows(new, f"A mean does not sum up {family.__name__} rewards")
        played = self._checked(played)
        if not len(played.index):
            return self
        grown = self._replace(rows=self.rows.append(new, played.features))
        large = len(new.size) > _LARGEST_REWEIGHTED
        updated = (grown if large else grown._reweighted(played, new))._refitted(as_key(key), large)
        warn_about_fit(self.health, updated.health)
        return updated

    def forget(self, factor: Any, *, key: Key | None = None) -> Self:
        """Raise the likelihood to the power `factor`.

        With a `key` the sampler runs again if it must. Without, that is left to the next update.
        """
        factor = read_factor(factor)
        faded = self._reweighted(self._played, self.rows.observations, factor - 1)._replace(
            rows=self.rows.faded(factor), kept=self.kept * factor
        )
        updated = faded if key is None else faded._refitted(as_key(key), False)
        warn_about_fit(self.health, updated.health)
        return updated

    def with_arms(self, key: Key, arms: Arms) -> Self:
        """The posterior of the same rows among more arms, which needs a fit from the start."""
        if arms.num_arms == self.structure.num_arms:
            return self
        prior_key, fit_key = jax.random.split(as_key(key))
        fresh = self.sampler.prior(prior_key, arms, 0)._replace(rows=self.rows, health=self.health)
        updated = fresh._refitted(fit_key, True)
        warn_about_fit(self.health, updated.health)
        return updated

    def sample(self, key: Key, arms: Arms) -> Array:
        return self._sample(as_key(key), self._checked(arms))

    def upper_quantile(self, arms: Arms, tail: Any, *, key: Key | None = None) -> Array:
        tail = as_setting("tail", tail, OPEN_PROBABILITY)
        return self._upper_quantile(self._checked(arms), tail, None if key is None else as_key(key))

    def mean(self, arms: Arms) -> Array:
        return self._mean(self._checked(arms))

    def draws(self, key: Key, num: int) -> Parameters:
        return self._draws(as_key(key), as_size("num", num))

    def chains(self, key: Key) -> Chains:
        """The chains themselves, refitted first if rows have come since."""
        if not self._is_proper():
            raise ValueError("The prior is improper, so each arm needs two observations first.")
        sampler, length = self.sampler, int(self.rows.length)
        current = self._refitted(as_key(key), True) if self._is_behind() else self
        warn_about_fit(self.health, current.health)
        parameters, log_likelihood = current._report()
        shape = sampler.num_chains, sampler.num_draws
        return Chains(
            {name: x.reshape(shape + x.shape[1:]) for name, x in parameters.items()},
            current.fit.statistics if length else {},
            np.asarray(self.rows.observations.mean)[:length] if length else None,
            log_likelihood[:, :length].reshape(*shape, length) if length else None,
        )

    @jax.jit
    def _reweighted(self, played: Arms, new: Observations, power: Any = 1.0) -> Self:
        gained = jax.vmap(lambda p: self._log_likelihoods(p, played, new).sum())(self.fit.points)
        gained = jnp.where(jnp.isfinite(gained), power * gained, -jnp.inf)
        return self._replace(log_weights=self.log_weights + gained)

    @jax.jit
    def _refitted(self, key: Array, at_once: bool) -> Self:
        """Run the sampler if it is due, or `at_once` if the evidence has changed at all."""
        length, log_weights = self.rows.length, self.log_weights
        due = (length >= self.due) | (at_once & self._is_behind())
        carried = effective_count(log_weights) / effective_count(self.fit.log_weights)
        # Weights cannot show that a posterior has grown wider than its draws.
        widened = (self.kept * (1 + _GROWTH) < 1) & (length > 0)
        wanted = due | widened | ~(carried > _LEAST_EFFECTIVE)
        needed = wanted & self._is_proper() & ~self._is_spoilt()
        least = jnp.where((length > 2 * self.fitted) | (self.kept < 0.5), _COLD_PASSES, 1)

        def mixed(fit: Fit) -> Array:
            return has_mixed(fit.r_hat, self.sampler.num_draws)

        def unfinished(carry: tuple[Array, Fit]) -> Array:
            passes, fit = carry
            return needed & (passes < _MOST_PASSES) & ((passes < least) | ~mixed(fit))

        def run(carry: tuple[Array, Fit]) -> tuple[Array, Fit]:
            passes, fit = carry
            pass_key = jax.random.fold_in(key, passes)
            inputs = _batched_like(key, (fit.chains, self.rows))
            return passes + 1, _run(self.sampler, pass_key, self.structure, *inputs)

        # Under vmap a `cond` would always run the sampler; this loop does only when a run needs it.
        _, fit = jax.lax.while_loop(unfinished, run, (jnp.zeros((), int), self.fit))
        draws = self.sampler.num_chains * self.sampler.num_draws
        divergences = jnp.sum(fit.statistics.get("diverging", 0))
        health = self.health.after(draws, divergences, fit.r_hat, mixed(fit))
        # Only the count of rows moves the schedule, so that batched runs refit together.
        gap = jnp.clip(jnp.ceil(_GROWTH * length).astype(int), 1, self.sampler.refit_every)
        return self._replace(
            fit=fit,
            log_weights=jnp.where(needed, fit.log_weights, log_weights),
            fitted=jnp.where(needed, length, self.fitted),
            kept=jnp.where(needed, 1, self.kept),
            due=jnp.where(due & self._is_proper(), length + gap, self.due),
            health=jax.tree.map(lambda new, old: jnp.where(needed, new, old), health, self.health),
        )

    @jax.jit
    def _sample(self, key: Array, arms: Arms) -> Array:
        chosen = jax.random.choice(key, len(self.log_weights), p=normalised(self.log_weights))
        point = {name: values[chosen] for name, values in self.fit.points.items()}
        return self._guarded(means_of(given(self.sampler.model, arms, point)), jnp.inf)

    @jax.jit
    def _upper_quantile(self, arms: Arms, tail: Array, key: Array | None) -> Array:
        log_weights = self.log_weights
        if key is not None:
            # Sampling error would favour the same one of several equal arms in every choice until
            # the next fit. The Bayesian bootstrap drowns it, with its weights squared because a
            # chain's draws are worth fewer than as many independent ones.
            log_weights += 2 * jnp.log(jax.random.exponential(key, log_weights.shape))
        quantiles = weighted_upper_quantile(
            self._means(arms),
            normalised(log_weights),
            tail,
            self.fit.reach,
            *self.structure.mean_range,
        )
        return self._guarded(quantiles, jnp.inf)

    @jax.jit
    def _mean(self, arms: Arms) -> Array:
        weights = normalised(self.log_weights)
        return self._guarded(
            row_dot(jnp.where(weights > 0, self._means(arms), 0), weights), jnp.nan
        )

    @jax.jit(static_argnames="num")
    def _draws(self, key: Array, num: int) -> Parameters:
        chosen = jax.random.choice(
            key, len(self.log_weights), (num,), p=normalised(self.log_weights)
        )
        draws = jax.vmap(self._sites)({name: x[chosen] for name, x in self.fit.points.items()})
        return {
            name: x if x.dtype.kind != "f" else self._guarded(x, jnp.inf)
            for name, x in draws.items()
        }

    @jax.jit
    def _report(self) -> tuple[Parameters, Array]:
        def report(point: Parameters) -> tuple[Parameters, Array]:
            sites = self._sites(point)
            if self.structure.num_features is None and "mu" not in sites:
                arms = Arms.independent(self.structure.num_arms)
                sites["mean_reward"] = means_of(given(self.sampler.model, arms, point))
            return sites, self._log_likelihoods(point, self._played, self.rows.observations)

        size = self.sampler.num_chains * self.sampler.num_draws
        points = {name: values[:size] for name, values in self.fit.points.items()}
        return jax.vmap(report, axis_size=size)(points)

    @property
    def _played(self) -> Arms:
        return self.rows.played(self.structure.num_arms)

    def _means(self, arms: Arms) -> Array:
        def means(point: Parameters) -> Array:
            return means_of(given(self.sampler.model, arms, point))

        return jax.vmap(means, out_axes=1)(self.fit.points)

    def _sites(self, point: Parameters) -> Parameters:
        sites = given(self.sampler.model, self._played.take(0), point)
        return {name: jnp.asarray(sites[name]["value"]) for name, _ in self.structure.dims}

    def _log_likelihoods(self, point: Parameters, played: Arms, rows: Observations) -> Array:
        site = given(self.sampler.model, played, point)["reward"]
        return log_likelihoods(site["fn"], rows) * (1 if site["scale"] is None else site["scale"])

    def _is_behind(self) -> Array:
        return (self.rows.length > self.fitted) | ((self.kept < 1) & (self.rows.length > 0))

    def _is_proper(self) -> Array:
        if self.structure.proper:
            return jnp.array(True)
        return (
            jax.ops.segment_sum(self.rows.size, self.rows.arm, self.structure.num_arms).min() >= 2
        )

    def _is_spoilt(self) -> Array:
        """Whether traced code met a bad row or ran out of room, and could not raise."""
        return self.rows.overflowed | jnp.isnan(self.rows.total).any()

    def _guarded(self, values: Array, while_improper: float) -> Array:
        values = jnp.where(self._is_proper(), values, while_improper)
        return jnp.where(self._is_spoilt(), jnp.nan, values)

    def _checked(self, arms: Arms) -> Arms:
        require_same_arms(arms, self.structure.num_arms)
        size = self.structure.num_features
        features = None if size is None else features_of(arms, self.sampler, size)
        return arms._replace(features=features, available=None)
