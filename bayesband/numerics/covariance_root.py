"""Conditioning a Gaussian on one noisy linear observation, in O(d²) and a few kernels.

The Gaussian is that of `centre + root @ u` for standard normal u. An observation is x·theta plus
noise of variance 1, and its whitened row is w = root'x. Potter's step narrows the root along w by a
rank-one change. That subtracts nearly equal numbers if w is long, so the root is then reflected
until w lies along one column, and that column is scaled.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from bayesband.numerics.backend import apply_in_place_if

# Potter's step loses as many digits as the whitened row's length has.
_MAX_LEVERAGE = 256.0
# Subtraction leaves a variance the errors of its former size, so it is found afresh once it
# has fallen to this share.
MIN_VARIANCE_LEFT = 2.0**-12


class RootStep(NamedTuple):
    """A root less `outer(left, right)`, whose column `at`, if there is one, becomes `column`."""

    left: Array
    right: Array
    at: Array
    column: Array

    @classmethod
    def find(
        cls, take_column: Callable[[Array], Any], whitened: Array, gain: Array, leverage: Array
    ) -> "RootStep":
        """Return the step for a row, given `gain = root @ whitened` and `leverage = |whitened|²`.

        With the signs of both turned, it removes the row. `take_column(j)` gives `root[:, j]`.
        """
        narrowing, size = jnp.sqrt(1 + leverage), len(whitened)

        def reflect(_: RootStep) -> RootStep:
            length, at = jnp.sqrt(leverage), jnp.argmax(jnp.abs(whitened))
            sign = jnp.sign(whitened[at])
            normal = whitened / length + sign * (jnp.arange(size) == at)
            left = (gain / length + sign * take_column(at)) / jnp.abs(normal[at])
            return cls(left, normal, at, gain / length / narrowing)

        left = gain / (narrowing * (1 + narrowing))
        plain = cls(left, whitened, jnp.array(size, int), jnp.zeros_like(gain))
        return apply_in_place_if(leverage > _MAX_LEVERAGE, reflect, plain)

    @property
    def reflects(self) -> Array:
        return self.at < len(self.right)

    def subtract_from(self, root: Array) -> Array:
        return root - self.left[:, None] * self.right

    def replace_column(self, root: Array) -> Array:
        return jnp.where(jnp.arange(len(root)) == self.at, self.column[:, None], root)
