"""A generalised likelihood ratio test for a change in a stream's mean, in logarithmic memory.

The stream is cut into blocks of 1, 2, 4, ... values. The splits that are tested are the starts of
the latest two whole blocks of each length, so one always lies near a change, however old.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from bayesband.numerics.divergence import family_divergence
from bayesband.numerics.saved_names import saved_as
from bayesband.numerics.sums import CompensatedSum


@saved_as("count", "pivot", "total", "blocks")
class ChangeDetector(NamedTuple):
    """The state of the test on one stream.

    Attributes:
        length: how many values there have been.
        pivot: the first value. It is subtracted from all, so that a large offset costs no digits.
        total: the sum of the values less the pivot.
        blocks: `float[3, levels]`, the same sums for blocks of each length: the unfinished block,
            and the two whole blocks before it.
    """

    length: Array
    pivot: Array
    total: CompensatedSum
    blocks: Array

    @classmethod
    def empty(cls, number: int, levels: int) -> "ChangeDetector":
        """Return the detectors of `number` streams without values, stacked on a first axis."""
        zeros = jnp.zeros(number)
        return cls(
            zeros.astype(int), zeros, CompensatedSum.of(zeros), jnp.zeros((number, 3, levels))
        )

    def update(self, value: Array) -> "ChangeDetector":
        """Return the detector after one more value."""
        pivot, count = jnp.where(self.length == 0, value, self.pivot), self.length + 1
        blocks = self.blocks.at[0].add(value - pivot)
        rotated = jnp.concatenate([jnp.zeros_like(blocks[:1]), blocks[:2]])
        blocks = jnp.where(count & self._block_sizes - 1 == 0, rotated, blocks)
        return ChangeDetector(count, pivot, self.total.plus(value - pivot), blocks)

    def statistic(self, family: str) -> Array:
        """Return the log likelihood ratio of the best split s among the N values.

        It is s·d(mean before, mean) + (N − s)·d(mean after, mean), for the family's divergence d.
        """
        after = (self.length & self._block_sizes - 1) + self._block_sizes * jnp.array([[1], [2]])
        before, unfinished, (last, earlier) = self.length - after, self.blocks[0], self.blocks[1:]
        sums_after = jnp.stack([unfinished + last, unfinished + last + earlier])
        mean = self.total.value / self.length
        shift = sums_after / after - mean
        parts = (before, -shift * after / before), (after, shift)
        ratios = sum(
            size * family_divergence(family, self.pivot + mean, gap) for size, gap in parts
        )
        return jnp.max(jnp.where((before > 0) & (shift != 0), ratios, 0))

    @property
    def _block_sizes(self) -> Array:
        return 1 << jnp.arange(self.blocks.shape[-1])
