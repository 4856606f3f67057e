"""The compiled calls that an agent makes of its policy. Agents with like policies share them.

Each takes the policy packed, and a key as its two raw 32-bit words, which cost the least to pass.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesband.agent.columns import is_accepted
from bayesband.core import hints
from bayesband.core.arms import Arms, append_context, availability
from bayesband.core.capabilities import (
    SupportsProbabilities,
    accepted_rewards,
    posterior_of,
    supports,
)
from bayesband.core.jit_arguments import unpack
from bayesband.core.model_binding import without_fits
from bayesband.core.observations import Observations, observations_of
from bayesband.core.round import choose_row, learn, unlearn
from bayesband.core.row_buffer import RowBuffer
from bayesband.core.selection import TopK
from bayesband.numerics.backend import is_tracing, take, to_host, xp
from bayesband.numerics.maximum import MEDIUM, largest_of, tails
from bayesband.policies.horizon import capacity_for
from bayesband.policies.probabilities import count_wins

_MAX_SCORES_AT_ONCE = 2**16


class Minibatch(NamedTuple):
    """The users that one compiled call serves.

    Attributes:
        arms: the `K` candidates, without any context.
        contexts: `float[n, c]` or `float[n, K, c]`.
        masks: `bool[n, K]`, or None if `arms` says what is available to all.
    """

    arms: Arms
    contexts: Any
    masks: Any

    def map_users(self, function: Callable[..., Any], *per_user: Array) -> Any:
        """Return `function(candidates, *per_user)`, vectorised over the users."""

        def apply(context: Array, mask: Array | None, *per_user: Array) -> Any:
            arms = self.arms if mask is None else self.arms._replace(available=mask)
            return function(append_context(arms, context), *per_user)

        return jax.vmap(apply)(self.contexts, self.masks, *per_user)


def wrap_key(words: Any) -> Array:
    """Return the key that has these two words."""
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def needs_propensity(policy: object) -> bool:
    """Return whether a policy's update must be told how likely each choice was."""
    return bool(supports(policy, SupportsProbabilities) and hints.uses_propensity(policy))


def subset_posterior(posterior: Any, arms: Arms) -> tuple[Any, Arms]:
    """Return the posterior of these arms only, if it allows that, and the arms numbered to match.

    Compiled code that reads it then does not depend on the spare capacity.
    """
    subset, size = hints.subset(posterior), len(arms.index)
    if subset is None or size == arms.num_arms:
        return posterior, arms
    return subset(arms), arms._replace(index=np.arange(size), num_arms=size)


# These change the state.


def init_state(policy: Any, words: Any, arms: Arms, horizon: int | None) -> Any:
    """Return the state before any data. Row buffers start small at any horizon, since they grow."""

    def shrink(node: Any) -> Any:
        if not isinstance(node, RowBuffer):
            return node
        return jax.tree.map(lambda x: x[: capacity_for(None)] if x.ndim else x, node)

    state = policy.init(wrap_key(words), arms, horizon)
    return jax.tree.map(shrink, state, is_leaf=_is_buffer)


@jax.jit(static_argnames=("horizon", "fits_prior"))
def init(
    packed: Any, words: Array, arms: Arms, horizon: int | None, fits_prior: bool = True
) -> Any:
    """Return what `init_state` does. Without `fits_prior`, only shapes and settings hold."""
    policy = unpack(packed)
    return init_state(policy if fits_prior else without_fits(policy), words, arms, horizon)


def _is_buffer(node: Any) -> bool:
    return isinstance(node, RowBuffer)


@jax.jit
def change_arms(packed: Any, words: Array, state: Any, arms: Arms, is_new: Array) -> Any:
    """Return the state for these arms, of which `is_new` marks the slots that were just named."""
    policy = unpack(packed)
    state, init_arms = policy.with_arms(wrap_key(words), state, arms), hints.init_arms(policy)
    return state if init_arms is None else init_arms(state, arms, is_new)


@jax.jit
def update(packed: Any, words: Array, state: Any, rows: Observations) -> tuple[Any, Array]:
    """Return the state after `rows`, and whether it has a NaN or a newly collapsed arm."""
    policy = unpack(packed)
    updated = learn(policy, wrap_key(words), state, rows)
    return updated, has_nan(updated) | newly_collapsed(policy, state, updated).any()


@jax.jit
def retract(packed: Any, words: Array, state: Any, rows: Observations) -> tuple[Any, Array]:
    """Return the state without `rows`, and `bool[n]`, whether it has a NaN after each."""

    def retract_row(state: Any, row: Observations) -> tuple[Any, Array]:
        state = unlearn(unpack(packed), wrap_key(words), state, take(row, None))
        return state, has_nan(state)

    return jax.lax.scan(retract_row, state, rows)


@jax.jit
def update_and_choose(packed: Any, message: Array, state: Any, arms: Arms) -> tuple[Any, Array]:
    """Return the state after one reward, and the row that the next choice would play.

    A call into JAX costs more than the arithmetic of a round, and more for each array that it
    passes. So `message` is one `float[8]`: the slot, the reward, and the words of three keys. The
    row is -1 if anything is amiss, and the caller must then discard the state.
    """
    words, reward = message[2:].astype(jnp.uint32).reshape(3, 2), message[1:2]
    played = arms._replace(index=message[:1].astype(int), available=None)
    updated, is_suspect = update(packed, words[0], state, observations_of(played, reward))
    is_suspect |= ~is_accepted(accepted_rewards(unpack(packed), state), reward[0])
    row, _ = choose(packed, words[1:], updated, arms)
    return updated, jnp.where(is_suspect, -1, row)


def has_nan(state: Any) -> Any:
    """Return whether any array of a state holds a NaN."""
    leaves = jax.tree.leaves(state if is_tracing() else to_host(state))
    floats = [x for x in leaves if jnp.issubdtype(jnp.result_type(x), jnp.floating)]
    return xp.isnan(xp.concatenate([xp.zeros(1), *map(xp.ravel, floats)])).any()


def newly_collapsed(policy: object, before: Any, after: Any) -> Array:
    """Return which arms' posteriors lost all their width between two states."""
    was, now = (hints.collapsed(posterior_of(policy, state)) for state in (before, after))
    return xp.zeros(0, bool) if now is None else now & ~was


# These choose.


@jax.jit
def score(packed: Any, words: Array, state: Any, arms: Arms) -> Array:
    """Return the scores that `choose` would go by under the same two keys."""
    return unpack(packed).scores(wrap_key(words[0]), state, arms)


@jax.jit
def choose(packed: Any, words: Array, state: Any, arms: Arms) -> tuple[Array, Array | None]:
    """Return the row to play, and its propensity if the policy needs that."""
    policy = unpack(packed)
    choice = choose_row(policy, state, arms, wrap_key(words[0]), wrap_key(words[1]))
    return choice.row, choice.propensity if needs_propensity(policy) else None


@jax.jit(static_argnames="k")
def choose_slates(packed: Any, words: Array, state: Any, batch: Minibatch, k: int) -> Any:
    """Return `int[n, k]`, each user's rows, and for k = 1 their propensities as `choose` does.

    Each user takes the next two values of the key counter, as a single choice would.
    """
    policy, size = unpack(packed), len(batch.contexts)
    sample_each = hints.sample_each(posterior_of(policy, state))

    def choose_slate(arms: Arms, counters: Array) -> tuple[Array, Any]:
        score_key, tie_key = (wrap_key(jnp.stack([x >> 32, x]).astype("uint32")) for x in counters)
        if size > 1 and sample_each and hints.plays_one_draw(policy):
            scores = sample_each(score_key, arms)
        else:
            scores = policy.scores(score_key, state, arms)
        if k > 1:
            return TopK(k).with_ties(tie_key, scores, arms), None
        choice = choose_row(policy, state, arms, score_key, tie_key, scores)
        return choice.row[None], choice.propensity if needs_propensity(policy) else None

    first = words[0].astype("uint64") << 32 | words[1]
    counters = first + jnp.arange(2 * size, dtype="uint64").reshape(size, 2)
    return batch.map_users(choose_slate, counters)


@jax.jit
def predict(packed: Any, state: Any, batch: Minibatch) -> Array:
    """Return `float[n, K]`, the posterior means."""
    return batch.map_users(posterior_of(unpack(packed), state).mean)


# These find how likely each row is to be played. A NaN score gives NaN.


@jax.jit
def integrate_probabilities(posterior: Any, batch: Minibatch) -> Array:
    """Return `float[n, K]`, by quadrature, for a policy that `allows_quadrature`."""

    def integrate(arms: Arms) -> Array:
        available, levels = availability(arms), jnp.asarray(tails(MEDIUM))
        quantiles = jax.vmap(lambda tail: posterior.upper_quantile(arms, tail), out_axes=1)(levels)
        stride = 1 if len(arms.index) <= 64 else 4
        probabilities = largest_of(quantiles, available, available.argmax(), stride)[0]
        is_invalid = (jnp.isnan(quantiles).any(axis=1) & available).any()
        return jnp.where(is_invalid, jnp.nan, probabilities)

    return batch.map_users(integrate)


@jax.jit
def estimate_probabilities(packed: Any, words: Array, state: Any, batch: Minibatch) -> Array:
    """Return `float[n, K]`, the policy's own probabilities or else estimates from shared draws."""
    policy, key = unpack(packed), wrap_key(words)
    if supports(policy, SupportsProbabilities):
        return batch.map_users(lambda arms: policy.probabilities(state, arms))
    max_scores = _MAX_SCORES_AT_ONCE // len(batch.contexts)
    return batch.map_users(lambda arms: count_wins(policy, key, state, arms, max_scores))
