"""A sliding window over the latest observations, around almost any policy."""

from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesband.core import hints
from bayesband.core.arms import Arms
from bayesband.core.capabilities import (
    SupportsNewArms,
    SupportsProbabilities,
    SupportsRestart,
    require,
    supports,
)
from bayesband.core.jit_arguments import nodes
from bayesband.core.observations import Observations
from bayesband.core.outcomes import accepted_outcomes
from bayesband.core.protocols import Policy, implements
from bayesband.core.pytrees import static
from bayesband.core.round import learn
from bayesband.core.validation import Key, as_key, as_size, is_traced
from bayesband.numerics.arrays import as_float
from bayesband.numerics.backend import apply_if
from bayesband.numerics.moments import Moments
from bayesband.numerics.saved_names import saved_as
from bayesband.policies.drift.sequential import SequentialWrapper

_MAX_CANCELLATION = 2**16


@saved_as("inner", "first", ("window", {"mean": "reward"}), "place", "is_full")
class WindowedState(NamedTuple):
    """The state of `Windowed`."""

    inner: Any
    initial: Any  # This is the inner state before any data, or None if the policy can downdate.
    window: Observations  # This is a ring buffer of the latest observations.
    slot: Array  # The next observation is written here, over the oldest.
    is_full: Array


@implements(Policy, SupportsNewArms)
class Windowed(SequentialWrapper):
    """Play a policy as if it had seen only the latest `size` observations.

    An observation that k others have followed has the weight

        1 if k < size, and otherwise 0.

    Around `UCB1` this is the sliding-window UCB of Garivier and Moulines, "On Upper-Confidence
    Bound Policies for Switching Bandit Problems" (2011). They take a size of 2√(n log n/Υ) for Υ
    changes in n rounds.

    A policy that keeps only counts and totals drops the oldest observation at no cost. Any other
    learns the whole window afresh at each update.

    Args:
        policy: any policy but one that weights rewards by their propensities, as `Exp3` does.
        size: how many observations the window holds, of all arms together.

    Raises:
        ValueError: if `size` is not a whole number, 1 or more, or the policy cannot be windowed.

    >>> import bayesband as bb
    >>> policy, arm = bb.Windowed(bb.Thompson(bb.BetaBernoulli()), 2), bb.Arms.independent(1)
    >>> state = policy.update(0, policy.init(0, arm, None), arm.take([0, 0, 0]), [1, 0, 0])
    >>> policy.posterior(state).mean(arm).tolist()
    [0.25]
    """

    size: int = static()

    @property
    def forget(self) -> Any:
        """A window has no `forget`, since it could not drop a discounted observation whole."""
        raise AttributeError("A Windowed policy has no forget().")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(size=as_size(self._name("size"), self.size))
        if hints.uses_propensity(self.policy) and supports(self.policy, SupportsProbabilities):
            raise ValueError(
                f"{type(self.policy).__name__} cannot be windowed, since its estimates rest on the "
                "probabilities of a whole history. Use Forgetting."
            )

    def init(self, key: Key, arms: Arms, horizon: int | None) -> WindowedState:
        inner = self.policy.init(as_key(key), arms, horizon)
        can_downdate, features = hints.downdate(self.policy) is not None, None
        if arms.features is not None and not can_downdate:
            features = jnp.tile(as_float(arms.features[:1]), (self.size, 1))
        zeros = jnp.zeros(self.size)
        outcomes = dict.fromkeys(accepted_outcomes(self.policy, inner), zeros) or None
        window = Observations(
            arm=jnp.zeros(self.size, int), features=features, mean=zeros, outcomes=outcomes
        )
        return WindowedState(
            inner=inner,
            initial=None if can_downdate else inner,
            window=window,
            slot=jnp.zeros((), int),
            is_full=jnp.array(False),
        )

    def with_arms(self, key: Key, state: WindowedState, arms: Arms) -> WindowedState:
        with_arms = require(self.policy, SupportsNewArms).with_arms
        initial = None if state.initial is None else with_arms(key, state.initial, arms)
        return state._replace(inner=with_arms(key, state.inner, arms), initial=initial)

    def _update_rows(self, key: Array, state: WindowedState, rows: Observations) -> WindowedState:
        if state.initial is None:
            return self._scan_rows(key, state, rows)
        written = self._write_to_window(state, rows)

        def learn_new_rows() -> Any:
            return learn(self.policy, key, state.inner, rows)

        def relearn_window() -> Any:
            window = jax.tree.map(lambda x: jnp.roll(x, -written.slot, 0), written.window)
            return learn(self.policy, key, state.initial, window._replace(num_arms=rows.num_arms))

        if is_traced(written.is_full):
            return written._replace(
                inner=jax.lax.cond(written.is_full, relearn_window, learn_new_rows)
            )
        return written._replace(inner=relearn_window() if written.is_full else learn_new_rows())

    def _update_row(self, key: Array, state: WindowedState, row: Observations) -> WindowedState:
        """Drop the oldest observation of a full window, and learn the new one."""
        arm, reward = state.window.arm[state.slot, None], state.window.mean[state.slot, None]
        dropped = state.is_full * (jnp.ones(1) if row.count is None else row.count)
        inner = cast(hints.Method, hints.downdate(self.policy))(state.inner, arm, reward, dropped)
        written = self._write_to_window(state, row)
        left, inner = inner, learn(self.policy, key, inner, row)
        support = self.reward_support
        if np.isfinite(support.high - support.low) or not supports(self.policy, SupportsRestart):
            return written._replace(inner=inner)

        def relearn_window(inner: Any) -> Any:
            blank = self._wrapped.restart(inner, jnp.ones(row.num_arms, bool))
            return learn(self.policy, key, blank, written.window._replace(num_arms=row.num_arms))

        swamped = (dropped[0] > 0) & _has_swamped(left, arm[0], reward[0])
        return written._replace(inner=apply_if(swamped, relearn_window, inner))

    def _write_to_window(self, state: WindowedState, rows: Observations) -> WindowedState:
        """Write the rows that are not padding into the ring buffer. The inner state stays."""
        is_real = jnp.ones(len(rows.mean), bool) if rows.count is None else rows.count > 0
        ranks, num_new = jnp.cumsum(is_real) - 1, is_real.sum()
        is_kept = is_real & (ranks >= num_new - self.size)
        slots = jnp.where(is_kept, (state.slot + ranks) % self.size, self.size)
        features = None if state.window.features is None else rows.features
        outcomes = rows.outcomes and {name: rows.outcomes[name] for name in state.window.outcomes}
        new = Observations(arm=rows.arm, features=features, mean=rows.mean, outcomes=outcomes)
        window = jax.tree.map(
            lambda ring, x: ring.at[slots].set(x.astype(ring.dtype), mode="drop"),
            state.window,
            new,
        )
        is_full = state.is_full | (state.slot + num_new >= self.size)
        return state._replace(
            window=window, slot=(state.slot + num_new) % self.size, is_full=is_full
        )


def _has_swamped(state: Any, arm: Array, dropped: Array) -> Array:
    """Return whether a dropped reward was so large that its arm's total has lost its digits."""
    moments = next((node for node in nodes(state) if isinstance(node, Moments)), None)
    if moments is None:
        return jnp.array(False)
    is_exact = (dropped % 1 == 0) & (jnp.abs(dropped) <= _MAX_CANCELLATION)
    dwarfs = jnp.abs(dropped) > _MAX_CANCELLATION * jnp.abs(moments.total[arm])
    return dwarfs & ~is_exact & (moments.count[arm] > 0)
