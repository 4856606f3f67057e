"""How likely a policy is to play each row, where it does not say. A NaN score gives NaN."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from bayesband.core import hints
from bayesband.core.arms import Arms, availability
from bayesband.core.capabilities import SupportsHealth, posterior_of, supports
from bayesband.core.jit_arguments import uses_input
from bayesband.core.selection import best_rows
from bayesband.numerics.arrays import as_float
from bayesband.numerics.layout import call_unfused
from bayesband.policies.randomized import evenly_over

# Probabilities are estimated from fewer samples if each rests on many draws, or has many rows.
_NUM_SAMPLES, _NUM_EXPENSIVE_SAMPLES, _MANY_ROWS = 8192, 1024, 256


def allows_quadrature(policy: Any, state: Any) -> bool:
    """Return whether a policy plays the largest of independent posterior draws."""
    posterior = posterior_of(policy, state)
    is_independent = hints.independent(posterior) or hints.independent_given_features(posterior)
    return hints.plays_one_draw(policy) and is_independent


def count_wins(
    policy: Any, key: Array, state: Any, arms: Arms, max_scores: int, num: int | None = None
) -> Array:
    """Return the share of `num` samples in which each row scores highest. Ties are split evenly.

    About `max_scores` scores are computed at a time. `num` is a power of two, from 32 on.
    """

    def sample_winners(key: Array) -> Array:
        scores = call_unfused(as_float, policy.scores(key, state, arms))
        best = best_rows(scores, availability(arms))
        return jnp.where(best.any(), evenly_over(best), jnp.nan)

    def accumulate(total: Array, keys: Array) -> tuple[Array, None]:
        return total + jax.vmap(sample_winners)(keys).sum(axis=0), None

    if not uses_input(sample_winners, key):
        return sample_winners(key)
    size = len(arms.index)
    is_expensive = supports(posterior_of(policy, state), SupportsHealth) or hints.num_draws(policy)
    num = num or (_NUM_EXPENSIVE_SAMPLES if is_expensive or size > _MANY_ROWS else _NUM_SAMPLES)
    batch = min(num // (32 if is_expensive else 8), 2 ** (max_scores // size // 2).bit_length())
    keys = jax.random.split(key, (num // batch, batch))
    return jax.lax.scan(accumulate, jnp.zeros(size), keys)[0] / num
