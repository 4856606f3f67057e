"""Restarting an arm when a generalised likelihood ratio test finds that its mean has changed."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from bayesband.core.arms import Arms, availability, extend_arms
from bayesband.core.capabilities import (
    SupportsNewArms,
    SupportsProbabilities,
    SupportsRestart,
    SupportsRewardSupport,
    require,
    reward_support_of,
)
from bayesband.core.families import FAMILY_SUPPORTS
from bayesband.core.observations import Observations
from bayesband.core.protocols import Policy, implements
from bayesband.core.pytrees import Setting, setting, static
from bayesband.core.round import learn
from bayesband.core.selection import best_rows
from bayesband.core.validation import (
    FINITE,
    OPEN_PROBABILITY,
    POSITIVE,
    PROBABILITY,
    Domain,
    Key,
    as_key,
    require_option,
)
from bayesband.core.wrappers import if_wrapped_has
from bayesband.numerics.argmax import random_argmax
from bayesband.numerics.change_point import ChangeDetector
from bayesband.numerics.noise import Noise
from bayesband.numerics.saved_names import saved_as
from bayesband.policies.drift.sequential import SequentialWrapper
from bayesband.policies.horizon import as_horizon
from bayesband.policies.randomized import evenly_over

# The test keeps sums of blocks of 1, 2, 4, ... rewards, in at most this many lengths.
_MAX_LEVELS = 28
_RESTARTS_KEPT = 16
# The wrapped policy gets the same key, and no policy uses this stream of its noise or the next.
_NOISE_STREAM = 7


@saved_as("inner", "streams", "latest", "restarts", "seen", "horizon")
class RestartingState(NamedTuple):
    inner: Any
    streams: ChangeDetector  # It holds each arm's rewards since its restart.
    last_played: Array  # It holds the number of each arm's latest observation.
    restarts: Array  # Its shape is [arm, kept], with the latest restart last.
    num_observations: Array
    horizon: Array | None


@implements(Policy, SupportsNewArms, SupportsProbabilities, SupportsRewardSupport)
class Restarting(SequentialWrapper):
    """Play a policy that drops an arm's evidence when a test finds that its mean has changed.

    After an arm's N-th reward since its restart, it restarts if for some split s

        s·d(mean before, mean) + (N − s)·d(mean after, mean) > log(3·N^1.5/delta).

    Here d is the family's Kullback-Leibler divergence, and about 2·log₂N splits are tested. The
    rule is from Besson, Kaufmann, Maillard and Seznec, "Efficient Change-Point Detection for
    Tackling Piecewise-Stationary Bandits" (2022).

    Args:
        policy: a policy that has `restart`, such as `KLUCB`, or `Thompson` on an exact model of
            independent arms.
        family: the distribution of the rewards: "bernoulli" (which suits any rewards from 0 to 1),
            "gaussian", "poisson" or "exponential".
        delta: a bound on the probability that an arm which never changes is ever restarted. None
            means 1/√n, with the round t in place of an unknown horizon n.
        explore: the share of rounds, drawn at random, that go to the arm that has waited longest.
            None means 0.05·√(log n/n).
        noise_scale: the known standard deviation of Gaussian rewards. Only that family takes it.

    Raises:
        ValueError: if a setting is out of range, the policy has no `restart`, the family does not
            suit the policy's rewards, or only one of `noise_scale` and "gaussian" is given.

    >>> import bayesband as bb
    >>> policy, arm = bb.Restarting(bb.KLUCB(), delta=0.01), bb.Arms.independent(1)
    >>> state = policy.update(0, policy.init(0, arm, None), arm.take([0] * 60), [0] * 50 + [1] * 10)
    >>> int(policy.restarts(state)[0, -1])
    54
    """

    family: str = static(default="bernoulli")
    delta: Setting = setting(OPEN_PROBABILITY, default=None)
    explore: Setting = setting(PROBABILITY, default=None)
    noise_scale: Setting = setting(POSITIVE, default=None)

    # Forced exploration changes the scores, even if the wrapped policy's are one draw.
    plays_one_draw = property(lambda self: False)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_option(self._name("family"), self.family, FAMILY_SUPPORTS)
        require(self.policy, SupportsRestart)
        if (self.family == "gaussian") != (self.noise_scale is not None):
            raise ValueError(
                "Restarting's test for family='gaussian' needs a noise_scale, and no other takes "
                "one. Give both or neither."
            )
        own, tested = reward_support_of(self.policy), FAMILY_SUPPORTS[self.family]
        if FINITE not in (own, tested) and (own.low, own.high) != (tested.low, tested.high):
            raise ValueError(
                f"Restarting's family is {self.family!r}, but its policy's rewards are "
                f"{own.description}. Give the family that they come from."
            )

    @property
    def reward_support(self) -> Domain:
        own, tested = reward_support_of(self.policy), FAMILY_SUPPORTS[self.family]
        remedy = f"Restarting tests for a change in {self.family} rewards: give it their family=."
        return replace(tested, remedy=remedy) if own == FINITE else own

    @if_wrapped_has
    def probabilities(self, state: RestartingState, arms: Arms) -> Float[Array, " n"]:
        """Mix the policy's own probabilities with the share of rounds that explore."""
        waiting = best_rows(self._waiting_times(state, arms), availability(arms))
        share = self._exploration_rate(state)
        stated = self._wrapped.probabilities(state.inner, arms)
        return (1 - share) * stated + share * evenly_over(waiting)

    def init(self, key: Key, arms: Arms, horizon: int | None) -> RestartingState:
        inner = self.policy.init(as_key(key), arms, horizon)
        # A policy that has the method may still refuse, and it is better to learn that now.
        jax.eval_shape(self._wrapped.restart, inner, jnp.zeros(arms.num_arms, bool))
        levels = int(horizon).bit_length() if isinstance(horizon, int) else _MAX_LEVELS
        return RestartingState(
            inner=inner,
            num_observations=jnp.zeros((), int),
            horizon=as_horizon(horizon),
            **_init_arm_fields(arms.num_arms, min(levels, _MAX_LEVELS)),
        )

    def scores(self, key: Key, state: RestartingState, arms: Arms) -> Float[Array, " n"]:
        scores, noise = super().scores(key, state, arms), Noise.of(as_key(key))
        explores = noise.uniform(_NOISE_STREAM) < self._exploration_rate(state)
        turn = random_argmax(
            self._waiting_times(state, arms), availability(arms), noise.bits(_NOISE_STREAM + 1)
        )
        is_turn = jnp.arange(len(scores)) == turn
        forced = jnp.where(is_turn, jnp.inf, jnp.minimum(scores, jnp.finfo(scores.dtype).max))
        return jnp.where(explores, forced, scores)

    def restarts(self, state: RestartingState) -> Int[Array, "num_arms 16"]:
        """Tell when each arm was restarted.

        Args:
            state: the policy's state.

        Returns:
            `int[num_arms, 16]`, the numbers of the observations at each arm's latest restarts, with
            the latest last. Observations are counted from 1 over all arms, and 0 pads.
        """
        return state.restarts

    def with_arms(self, key: Key, state: RestartingState, arms: Arms) -> RestartingState:
        inner = require(self.policy, SupportsNewArms).with_arms(key, state.inner, arms)
        fresh = _init_arm_fields(arms.num_arms, state.streams.blocks.shape[-1])
        extended = extend_arms({name: getattr(state, name) for name in fresh}, fresh)
        return state._replace(inner=inner, **extended)

    def _update_row(self, key: Array, state: RestartingState, row: Observations) -> RestartingState:
        """Learn one reward, test its arm for a change, and restart the arm if one is found."""
        arm, is_real = row.arm[0], True if row.count is None else row.count[0] > 0
        before = jax.tree.map(lambda x: x[arm], state.streams)
        number = state.num_observations + is_real
        stream = before.update(row.mean[0] / (1 if self.noise_scale is None else self.noise_scale))
        delta = self._horizon_or_round(state) ** -0.5 if self.delta is None else self.delta
        has_changed = stream.statistic(self.family) > jnp.log(3 * stream.length**1.5 / delta)

        def store(all_arms: Array, new: Array, old: Array) -> Array:
            return all_arms.at[arm].set(jnp.where(is_real, jnp.where(has_changed, 0, new), old))

        is_played = (jnp.arange(len(state.last_played)) == arm) & is_real
        restarts = jnp.roll(state.restarts, -1, axis=1).at[:, -1].set(number)
        inner = learn(self.policy, key, state.inner, row)
        is_restarted = is_played & has_changed
        return state._replace(
            inner=self._wrapped.restart(inner, is_restarted),
            streams=jax.tree.map(store, state.streams, stream, before),
            last_played=jnp.where(is_played, number, state.last_played),
            restarts=jnp.where(is_restarted[:, None], restarts, state.restarts),
            num_observations=number,
        )

    def _horizon_or_round(self, state: RestartingState) -> Array:
        """Return the n of the formulas: the horizon or, if that is unknown, the round."""
        return state.num_observations + 1.0 if state.horizon is None else state.horizon

    def _exploration_rate(self, state: RestartingState) -> Array:
        n = self._horizon_or_round(state)
        return 0.05 * jnp.sqrt(jnp.log(n) / n) if self.explore is None else self.explore

    def _waiting_times(self, state: RestartingState, arms: Arms) -> Array:
        """Return `float[n]`, how many observations have come since each row's arm had one."""
        return (state.num_observations - state.last_played[arms.index]).astype(float)


def _init_arm_fields(num_arms: int, levels: int) -> dict[str, Any]:
    """Return the fields of a state that have an entry for each arm, before any data."""
    return {
        "streams": ChangeDetector.empty(num_arms, levels),
        "last_played": jnp.zeros(num_arms, int),
        "restarts": jnp.zeros((num_arms, _RESTARTS_KEPT), int),
    }
