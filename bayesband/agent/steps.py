"""The compiled calls that an agent makes of its policy. Agents with like policies share them.

Each takes the policy packed, and keys as their two raw words, which cost the least to pass.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from bayesband import play
from bayesband.abilities import PolicyAbility, PosteriorAbility, posterior_of
from bayesband.arms import Arms, availability
from bayesband.choice import best_rows, choose
from bayesband.packing import unpack
from bayesband.policies.horizon import capacity_for
from bayesband.policies.randomized import evenly_over
from bayesband.row_buffer import RowBuffer

# Scorings behind an estimated probability. One that itself rests on many draws costs far more.
_SCORINGS, _COSTLY_SCORINGS = 8192, 1024
_SCORES_AT_ONCE = 2**12


def key_of(words: Any) -> Array:
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def needs_propensity(policy: object) -> bool:
    return bool(PolicyAbility.probabilities.of(policy) and PolicyAbility.uses_propensity.of(policy))


@jax.jit(static_argnames="horizon")
def start(packed: Any, words: Array, arms: Arms, horizon: int | None) -> Any:
    """The state before any data. Stored rows start small whatever the horizon, since they grow."""

    def small(node: Any) -> Any:
        if not isinstance(node, RowBuffer):
            return node
        return jax.tree.map(lambda x: x[: capacity_for(None)] if x.ndim else x, node)

    state = unpack(packed).init(key_of(words), arms, horizon)
    return jax.tree.map(small, state, is_leaf=lambda node: isinstance(node, RowBuffer))


@jax.jit
def scores(packed: Any, words: Array, state: Any, arms: Arms) -> Array:
    return unpack(packed).scores(key_of(words[0]), state, arms)


@jax.jit
def pick(packed: Any, words: Array, state: Any, arms: Arms) -> tuple[Array, Array | None]:
    """The row to play, and its probability if the policy will want that back."""
    policy = unpack(packed)
    move = play.make_move(policy, state, arms, key_of(words[0]), key_of(words[1]))
    return move.row, move.propensity if needs_propensity(policy) else None


@jax.jit
def probabilities(packed: Any, words: Array, state: Any, arms: Arms) -> Array:
    """Exact where the policy states them or has no noise, and otherwise shares of many scorings."""
    policy = unpack(packed)
    if stated := PolicyAbility.probabilities.of(policy):
        return stated(state, arms)

    def shares(key: Array) -> Array:
        best = best_rows(policy.scores(key, state, arms), availability(arms))
        return jnp.where(best.any(), evenly_over(best), jnp.nan)

    def add(total: Array, keys: Array) -> tuple[Array, None]:
        return total + jax.vmap(shares)(keys).sum(axis=0), None

    is_sampled = PosteriorAbility.health.of(posterior_of(policy, state)) is not None
    num = _COSTLY_SCORINGS if is_sampled or PolicyAbility.num_draws.of(policy) else _SCORINGS
    at_once = min(num // 32, 2 ** (_SCORES_AT_ONCE // len(arms.index)).bit_length())
    keys = jax.random.split(key_of(words), (num // at_once, at_once))
    return jax.lax.scan(add, jnp.zeros(len(arms.index)), keys)[0] / num


@jax.jit
def draw(words: Array, chances: Array, arms: Arms, floor: Array) -> tuple[Array, Array]:
    """A row and its probability, once `chances` are mixed with enough of an even split."""
    available = availability(arms)
    chances = floor * available + jnp.maximum(1 - floor * available.sum(), 0) * chances
    noise_key, tie_key = jax.random.split(key_of(words[1]))
    row = choose(tie_key, jnp.log(chances) + jax.random.gumbel(noise_key, chances.shape), arms)
    return row, chances[row]


@jax.jit
def learn(packed: Any, words: Array, state: Any, rows: play.Feedback) -> tuple[Any, Array]:
    """The state after `rows`, and whether it needs a closer look."""
    policy = unpack(packed)
    learnt = play.learn(policy, key_of(words), state, rows)
    return learnt, has_nan(learnt) | newly_collapsed(policy, state, learnt).any()


@jax.jit
def has_nan(state: Any) -> Array:
    floats = [x for x in jax.tree.leaves(state) if jnp.issubdtype(x.dtype, jnp.floating)]
    return jnp.isnan(jnp.concatenate([jnp.zeros(1), *(x.ravel() for x in floats)])).any()


def newly_collapsed(policy: object, before: Any, after: Any) -> Array:
    was, now = (
        PosteriorAbility.collapsed.of(posterior_of(policy, state)) for state in (before, after)
    )
    return jnp.zeros(0, bool) if now is None else now & ~was
