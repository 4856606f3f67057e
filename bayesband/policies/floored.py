"""A floor under each arm's probability, around any policy."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from bayesband.core import hints
from bayesband.core.arms import Arms, availability
from bayesband.core.capabilities import SupportsProbabilities, SupportsRetract, supports
from bayesband.core.outcomes import as_keyword
from bayesband.core.protocols import Policy, implements
from bayesband.core.pytrees import as_pytree_function, as_setting
from bayesband.core.rewards import one_per_row
from bayesband.core.validation import PROBABILITY, Key, as_key, format_number, is_traced
from bayesband.core.wrappers import PolicyWrapper, if_wrapped_has
from bayesband.numerics.maximum import ROUGH_TAILS, roughly_largest_of
from bayesband.numerics.noise import fold_in
from bayesband.numerics.saved_names import saved_as
from bayesband.numerics.sums import CompensatedSum
from bayesband.policies.probabilities import allows_quadrature, count_wins
from bayesband.policies.randomized import draw_scores, evenly_over

_NUM_SAMPLES, _MAX_SCORES_AT_ONCE = 1024, 2**12


@saved_as("inner", "key", "count")
class FlooredState(NamedTuple):
    """The wrapped policy's state, the words of the key of its samples, and the rewards so far."""

    inner: Any
    key_data: Array
    count: CompensatedSum  # type: ignore[assignment]


@implements(Policy, SupportsProbabilities, SupportsRetract)
class Floored(PolicyWrapper):
    """Play any policy by stated probabilities, of which none is below a floor.

    If the policy would play each of K available arms with probability p, this plays it with

        floor + (1 − K·floor)·p.

    Every arm thus keeps being measured, and the log can be read by `bb.offline`. See Hadad,
    Hirshberg, Zhan, Wager and Athey, "Confidence Intervals for Policy Evaluation in Adaptive
    Experiments" (2021).

    Where the policy does not state p, it comes by quadrature for Thompson sampling of independent
    arms, within about 0.005, and otherwise from 1,024 samples that are new after each update. The
    arm is drawn from the stated probabilities, so they are exact in either case.

    Args:
        policy: any policy.
        floor: a probability of at most 1/K. Or a function that gives it from the number of the
            round, counted by the rewards that have arrived; what it gives is capped at 1/K.

    Raises:
        ValueError: if `floor` is not a probability. `init` raises it if it is above 1/K.

    >>> import bayesband as bb
    >>> policy, arms = bb.Floored(bb.UCB1(), 0.1), bb.Arms.independent(2)
    >>> state = policy.update(0, policy.init(0, arms, None), arms, [0, 1])
    >>> policy.probabilities(state, arms).tolist()
    [0.1, 0.9]
    """

    floor: Any

    plays_one_draw = property(lambda self: False)
    nan_advice = property(lambda self: "Its floor must be from 0 to 1 over the number of arms.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if callable(self.floor):
            self._set(floor=as_pytree_function(self.floor))
        else:
            self._set(floor=as_setting(self._name("floor"), self.floor, PROBABILITY))

    @property
    def uses_propensity(self) -> bool:
        return supports(self.policy, SupportsProbabilities) and hints.uses_propensity(self.policy)

    def check_arms(self, arms: Arms) -> None:
        is_known = not (callable(self.floor) or is_traced(self.floor)) and arms.available is None
        if is_known and self.floor * (size := arms.index.shape[0]) > 1 + 1e-6:
            raise ValueError(
                f"Floored's floor is {format_number(self.floor)}, and {size} such floors sum to "
                f"more than 1. Lower it to {1 / size:.3g} or less."
            )

    def init(self, key: Key, arms: Arms, horizon: int | None) -> FlooredState:
        self.check_arms(arms)
        key = as_key(key)
        words = jax.random.key_data(fold_in(key, 1))
        return FlooredState(self.policy.init(key, arms, horizon), words, CompensatedSum.of(0.0))

    def probabilities(self, state: FlooredState, arms: Arms) -> Float[Array, " n"]:
        available = availability(arms)
        floor, size = self.floor, available.sum()
        if callable(floor):
            floor = jnp.minimum(floor(state.count.value + 1), 1 / size)
        floor = jnp.where((floor >= 0) & (floor * size <= 1 + 1e-6), floor, jnp.nan)
        own = self._find_own_probabilities(state, arms)
        return jnp.where(available, floor + jnp.maximum(1 - size * floor, 0) * own, 0)

    def scores(self, key: Key, state: FlooredState, arms: Arms) -> Float[Array, " n"]:
        return draw_scores(as_key(key), self.probabilities(state, arms))

    def update(
        self,
        key: Key,
        state: FlooredState,
        played: Arms,
        reward: Any,
        *,
        count: Any = None,
        variance: Any = None,
        propensity: Any = None,
        outcomes: Any = None,
    ) -> FlooredState:
        summary = {} if count is None else {"count": count, "variance": variance}
        options = {"propensity": propensity, **summary, **as_keyword(outcomes)}
        inner = self.policy.update(key, state.inner, played, reward, **options)  # type: ignore[arg-type]
        added = one_per_row("count", 1 if count is None else count, played).sum()
        return state._replace(inner=inner, count=state.count.plus(jnp.asarray(added, float)))

    @if_wrapped_has
    def retract(
        self, key: Key, state: FlooredState, played: Arms, reward: Any, outcomes: Any = None
    ) -> FlooredState:
        inner = self._wrapped.retract(key, state.inner, played, reward, **as_keyword(outcomes))
        return state._replace(inner=inner, count=state.count.plus(-jnp.ones(())))

    def _find_own_probabilities(self, state: FlooredState, arms: Arms) -> Array:
        """Return the probabilities with which the wrapped policy would play each row."""
        policy, inner = self._wrapped, state.inner
        if supports(policy, SupportsProbabilities):
            return policy.probabilities(inner, arms)
        if not allows_quadrature(policy, inner):
            number = (state.count.value % 2**24 + state.count.remainder).astype("uint32")
            key = fold_in(jax.random.wrap_key_data(state.key_data, impl="threefry2x32"), number)
            return count_wins(policy, key, inner, arms, _MAX_SCORES_AT_ONCE, _NUM_SAMPLES)
        available, posterior = availability(arms), policy.posterior(inner)
        find_quantiles = jax.vmap(lambda tail: posterior.upper_quantile(arms, tail), out_axes=1)
        quantiles = find_quantiles(jnp.asarray(ROUGH_TAILS, float))
        own, _ = roughly_largest_of(quantiles, available, available.argmax())
        is_improper = available & jnp.isposinf(quantiles).all(axis=1)
        own = jnp.where(is_improper.any(), evenly_over(is_improper), own)
        return jnp.where((available & jnp.isnan(quantiles).any(axis=1)).any(), jnp.nan, own)
