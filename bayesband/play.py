"""One round from the policy's side: score, choose, and learn. Whatever plays goes through here."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bayesband.abilities import PolicyAbility, stores_rows
from bayesband.arms import Arms
from bayesband.choice import choose
from bayesband.inference.engine import with_models_read
from bayesband.packing import pack
from bayesband.protocols import Policy


class Feedback(NamedTuple):
    """Played rows and what they paid. The rest are as in `Policy.update`, where size is count."""

    played: Any
    reward: Any
    size: Any = None
    variance: Any = None
    propensity: Any = None


class Move(NamedTuple):
    """A choice that awaits its reward."""

    row: Array  # -1 in traced code, after a NaN score or with no row available
    scores: Array
    played: Arms
    propensity: Array | None

    def paid(self, reward: Array, count: Array | None = None) -> Feedback:
        return Feedback(self.played, reward[None], count, None, self.propensity)


def make_move(
    policy: Policy,
    state: Any,
    arms: Arms,
    score_key: Array,
    tie_key: Array,
    scores: Array | None = None,
) -> Move:
    """The policy's choice among `arms`. `scores`, if given, stand in for its own."""
    if scores is None:
        scores = policy.scores(score_key, state, arms)
    row, probabilities = choose(tie_key, scores, arms), PolicyAbility.probabilities.of(policy)
    propensity = None if probabilities is None else probabilities(state, arms)[row][None]
    return Move(row, scores, arms.take(row), propensity)


def learn(policy: Policy, key: Array, state: Any, feedback: Feedback) -> Any:
    played, reward, count, variance, propensity = feedback
    summary = {} if count is None and variance is None else {"count": count, "variance": variance}
    return policy.update(key, state, played, reward, propensity=propensity, **summary)


def packed_policy(policy: Policy, arms: Arms, horizon: int | None) -> Any:
    """`policy` as an argument for compiled code that plays rows like `arms`, or their shapes."""

    def offer() -> Arms:
        return jax.tree.map(lambda x: jnp.ones(x.shape, x.dtype), arms)

    def rehearse(policy: Policy) -> Any:
        key = jax.random.key(0)
        state = policy.init(key, offer(), horizon)
        move = make_move(policy, state, offer(), key, key)
        # Stored rows may be meant to grow outside compiled code only.
        if stores_rows(policy, state):
            return state, move
        return learn(policy, key, state, move.paid(move.scores[0])), move

    def start(policy: Policy) -> Any:
        return policy.init(jax.random.key(0), offer(), horizon)

    return pack(with_models_read(policy, start), rehearse)
