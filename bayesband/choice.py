"""The one function that picks a row, so every policy treats availability, ties and NaN alike."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from bayesband.arms import Arms, availability
from bayesband.checks import Key, as_key, is_traced
from bayesband.numerics.arrays import as_float
from bayesband.numerics.highest import highest
from bayesband.numerics.noise import Noise


def choose(key: Key, scores: Any, arms: Arms) -> Array:
    """The position of the available row with the highest score. Ties are broken uniformly.

    A NaN score on an available row, or no available row, is a ValueError. Traced code cannot
    raise, so there the answer is -1.

    >>> import bayesband as bb
    >>> arms = bb.Arms([0, 1, 2], 3, available=[True, False, True])
    >>> int(bb.choose(0, [0.2, 0.9, 0.5], arms))
    2
    """
    scores, available = as_float(scores), availability(arms)
    if scores.shape != available.shape:
        raise ValueError(
            f"The scores have shape {scores.shape} for {len(available)} rows. Give one a row."
        )
    row = _best_row(as_key(key), scores, available)
    if is_traced(row) or row >= 0:
        return row
    if not available.any():
        raise ValueError("No arm is available. Mark at least one row as available.")
    raise ValueError(
        f"The score of row {jnp.argmax(jnp.isnan(scores) & available)} is NaN. "
        "Check the policy's formula, and the rewards it was given."
    )


def best_rows(scores: Array, available: Array) -> Array:
    """Which available rows share the highest score: none, if one of theirs is NaN.

    Scores that end in a product and a sum must come from `computed_apart`. Otherwise XLA may work
    them out twice, rounded in two ways, and then none equals the highest.
    """
    highest = jnp.max(scores, where=available, initial=-jnp.inf)
    return available & (scores == highest) & ~(jnp.isnan(scores) & available).any()


@jax.jit
def _best_row(key: Array, scores: Array, available: Array) -> Array:
    return highest(scores, available, Noise.of(key).bits())
