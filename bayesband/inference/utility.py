"""One mean for policies to read, made of the means of several outcomes."""

from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from bayesband.core import hints
from bayesband.core.arms import Arms
from bayesband.core.capabilities import (
    PosteriorSupportsRetract,
    SupportsOutcomes,
    SupportsRewardSupport,
    reward_support_of,
)
from bayesband.core.outcomes import (
    as_keyword,
    outcome_supports_of,
    pass_outcomes,
)
from bayesband.core.protocols import Inference, Posterior, implements, require_inference
from bayesband.core.pytrees import Frozen, as_setting, derived, static
from bayesband.core.row_buffer import without_rows
from bayesband.core.utilities import Arguments, read_utility
from bayesband.core.validation import OPEN_PROBABILITY, Domain, Key, as_key, as_size, is_traced
from bayesband.core.wrappers import PosteriorWrapper, if_wrapped_has
from bayesband.numerics.noise import split_key
from bayesband.numerics.saved_names import saved_as
from bayesband.numerics.weighted import max_reliable_z, weighted_upper_quantile

MAX_DRAWS = 10**6
# A figure that is reported, and not played, rests on this many draws, if that fits so many values.
_REPORTED_DRAWS, _MAX_REPORTED_VALUES = 2**13, 2**22

NAN_ADVICE = (
    "Its utility may be undefined for some means that the model allows. Guard each division, log "
    "and root in it, or give that outcome a model whose mean is positive."
)


@implements(Inference, SupportsOutcomes, SupportsRewardSupport)
class Utility(Frozen):
    """An inference whose "mean reward" is a function of the means of several outcomes.

    One draw is `utility` of one joint draw of those means, so `Thompson` on it is budgeted,
    constrained or multi-objective Thompson sampling. Quantiles and means are estimated from draws.

    Args:
        inference: `Outcomes(...)`, or an engine whose model observes several outcomes.
        utility: `PerCost`, `Guardrail`, or a function whose arguments are named after outcomes. It
            takes `float[n]` for each, and returns `float[n]` by JAX's operations.
        num_draws: the draws behind each of `BayesUCB`'s scores, from 16 to 1,000,000.

    Raises:
        ValueError: if `inference` has no `prior`, or the utility is no function or names something
            that is not an outcome. For an engine, `prior` raises the last.

    >>> import bayesband as bb
    >>> both = bb.Outcomes(reward=bb.BetaBernoulli(), cost=bb.BetaBernoulli())
    >>> arms, profit = bb.Arms.independent(2), bb.Utility(both, lambda reward, cost: reward - cost)
    >>> costs = {"cost": [0.1, 0.7]}
    >>> bb.fit(0, profit, arms, [0.5, 0.9], count=10_000, outcomes=costs).mean(arms).tolist()
    [0.40, 0.20]
    """

    inference: Inference
    utility: Any
    num_draws: int = static(default=256)
    arguments: Any = derived()

    def __post_init__(self) -> None:
        require_inference(self._name("inference"), self.inference)
        utility, arguments = read_utility(self._name("utility"), self.utility)
        num_draws = as_size(self._name("num_draws"), self.num_draws, least=16)
        if num_draws > MAX_DRAWS:
            raise ValueError(
                f"Utility's num_draws is {num_draws:,}. Ask for {MAX_DRAWS:,} or fewer."
            )
        self._set(utility=utility, num_draws=num_draws, arguments=arguments)
        if self.outcome_supports:
            arguments.select(["reward", *self.outcome_supports])

    @property
    def reward_support(self) -> Domain:
        return reward_support_of(self.inference)

    @property
    def outcome_supports(self) -> Mapping[str, Domain]:
        return outcome_supports_of(self.inference)

    allows_spare_arms = property(lambda self: hints.allows_spare_arms(self.inference))
    nan_advice = property(lambda self: NAN_ADVICE)

    def prior(self, key: Key, arms: Arms, capacity: int = 0) -> "UtilityPosterior":
        inner = self.inference.prior(as_key(key), arms, capacity)
        self.arguments.select(["reward", *outcome_supports_of(inner)])
        support = reward_support_of(inner, self.inference)
        return UtilityPosterior(inner, self.utility, self.arguments, self.num_draws, support)


@saved_as("inner", None)
@implements(Posterior, PosteriorSupportsRetract)
class UtilityPosterior(PosteriorWrapper):
    """The posterior of a utility. `outcome("reward")` gives that of the reward itself."""

    utility: Any
    arguments: Arguments = static()
    num_draws: int = static()
    reward_support: Domain = static()

    def outcome(self, name: str) -> Any:
        return _find_outcome(self.inner, name)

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
        options = {"count": count, "variance": variance}
        options |= pass_outcomes(self, outcomes, reward, self)
        return self._replace(inner=self.inner.update(key, played, reward, **options))

    @if_wrapped_has
    def retract(self, key: Key, played: Arms, reward: Any, outcomes: Any = None) -> Self:
        return self._replace(inner=self.inner.retract(key, played, reward, **as_keyword(outcomes)))

    def sample(self, key: Key, arms: Arms) -> Float[Array, " n"]:
        means = _sample_outcomes(self.inner, as_key(key), arms, self._names)
        return _require_no_nan(self._apply(means))

    def upper_quantile(self, arms: Arms, tail: Any, *, key: Key | None = None) -> Array:
        tail = as_setting("tail", tail, OPEN_PROBABILITY)
        return _upper_quantile(self._draw(arms, key), tail)

    def mean(self, arms: Arms) -> Float[Array, " n"]:
        return self.estimate_mean(None, arms)

    # These are hints, which `core/hints.py` explains. The inner posterior's are of the reward.

    def estimate_mean(self, key: Key | None, arms: Arms) -> Array:
        mean = self._draw(arms, key).mean(axis=1)
        return jnp.where(jnp.isfinite(mean), mean, jnp.nan)

    @property
    def subset(self) -> hints.Method | None:
        subset = hints.subset(self.inner)
        return subset and (lambda arms: self._replace(inner=subset(arms)))

    deviation = host_sampler = sample_each = property(lambda self: None)
    independent = independent_given_features = property(lambda self: False)

    @property
    def _names(self) -> tuple[str, ...]:
        return tuple(self.arguments.select(["reward", *outcome_supports_of(self)]))

    def _apply(self, means: Mapping[str, Array]) -> Array:
        """Return the utility of one joint draw. It is +inf where some outcome is still improper."""
        is_improper = jnp.isposinf(jnp.stack(list(means.values()))).any(axis=0)
        # A comparison in the utility would hide the NaN of a bad row.
        is_bad = jnp.isnan(jnp.stack(list(means.values()))).any(axis=0)
        values = jnp.where(is_improper, jnp.inf, self.arguments.apply(self.utility, means))
        return jnp.where(is_bad, jnp.nan, values)

    def _draw(self, arms: Arms, key: Key | None) -> Array:
        """Return `float[n, draws]`: a few draws under a key, or many that never change."""
        many = min(_REPORTED_DRAWS, _MAX_REPORTED_VALUES // max(len(arms.index), 1))
        num = max(many, self.num_draws) if key is None else self.num_draws
        key = as_key(0 if key is None else key)
        # The utility stays out of that compiled call, since a global that it reads may change.
        means = _sample_many(without_rows(self.inner), key, arms, self._names, num)
        return _require_no_nan(jax.vmap(self._apply, 1, 1)(means))


def _find_outcome(posterior: Any, name: str) -> Any:
    is_alone = name == "reward" and not outcome_supports_of(posterior)
    return posterior if is_alone else posterior.outcome(name)


def _sample_outcomes(posterior: Any, key: Array, arms: Arms, names: Any) -> dict[str, Array]:
    return {name: _find_outcome(posterior, name).sample(key, arms) for name in names}


@jax.jit(static_argnames=("names", "num"))
def _sample_many(posterior: Any, key: Array, arms: Arms, names: Any, num: int) -> dict[str, Array]:
    sample = jax.vmap(lambda key: _sample_outcomes(posterior, key, arms, names), out_axes=1)
    return sample(split_key(key, num))


@jax.jit
def _upper_quantile(draws: Array, tail: Array) -> Array:
    num, is_finite = draws.shape[1], jnp.isfinite(draws)
    # A utility may be -inf where it forbids a row. Such draws count as below all the others.
    lowest = jnp.min(draws, where=is_finite, initial=0)
    values, weights = jnp.where(is_finite, draws, 2 * lowest - 1), jnp.full(num, 1 / num)
    reliable = jnp.asarray(max_reliable_z(num))
    found = weighted_upper_quantile(values, weights, tail, reliable, -np.inf, np.inf)
    highest = draws.max(axis=1)
    return jnp.where(jnp.isfinite(highest), found, highest)


def _require_no_nan(values: Array) -> Array:
    if not is_traced(values) and np.isnan(values).any():
        row = np.argwhere(np.isnan(values))[0, 0]
        raise ValueError(f"The posterior's draw for row {row} is NaN. {NAN_ADVICE}")
    return values
