"""Stored rows, for whatever must revisit its data rather than keep a summary of it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bayesband.arms import Arms
from bayesband.checks import as_size, is_traced
from bayesband.numerics.arrays import as_float
from bayesband.numerics.sums import fading
from bayesband.observations import Observations
from bayesband.saved_names import saved_as


@saved_as("arm", "features", "size", "total", "squares", "length")
class RowBuffer(NamedTuple):
    """Rows in arrays of a fixed length. Unused places have size 0."""

    arm: Array
    features: Array | None
    size: Array
    total: Array
    squares: Array
    length: Array  # how many rows were offered, which exceeds the capacity after an overflow

    @classmethod
    def empty(cls, arms: Arms, capacity: int) -> "RowBuffer":
        capacity = as_size("The horizon", capacity)
        # Unused places repeat a real row, at which any model is sure to be defined.
        first, zeros = jnp.zeros(capacity, int), jnp.zeros(capacity)
        features = arms.features
        if features is not None:
            features = as_float(features[0] if len(features) else jnp.ones(features.shape[1]))
            features = jnp.tile(features, (capacity, 1))
        return cls(first + arms.index[:1].sum(), features, zeros, zeros, zeros, jnp.zeros((), int))

    @property
    def overflowed(self) -> Array:
        return self.length > len(self.size)

    @property
    def observations(self) -> Observations:
        return Observations(self.arm, self.size, self.total, self.squares)

    def played(self, num_arms: int) -> Arms:
        return Arms(self.arm, num_arms, self.features)

    def append(self, rows: Observations, features: Array | None) -> "RowBuffer":
        """Add the rows that are not padding. Concrete buffers grow; traced ones overflow."""
        kept = (rows.size > 0) | jnp.isnan(rows.total)
        length = self.length + kept.sum()
        buffer = self if is_traced(length) else self._with_room(int(length))
        places = jnp.where(kept, self.length + jnp.cumsum(kept) - 1, len(buffer.size))
        columns = jax.tree.map(
            lambda stored, new: stored.at[places].set(new, mode="drop"),
            buffer[:-1],
            (rows.arm, features, rows.size, rows.total, rows.squares),
        )
        return RowBuffer(*columns, length)  # type: ignore[call-arg]

    def faded(self, factor: Array) -> "RowBuffer":
        """Every row counts for `factor` of what it did."""
        factor = fading(self.size, factor)
        size, total, squares = (column * factor for column in self.observations[1:])
        return self._replace(size=size, total=total, squares=squares)

    def _with_room(self, length: int) -> "RowBuffer":
        if length <= len(self.size):
            return self
        # Doubling keeps both the copying and the number of compiled shapes small.
        extra = 2 ** (length - 1).bit_length() - len(self.size)

        def extend(column: Array, mode: str) -> Array:
            return jnp.pad(column, [(0, extra)] + [(0, 0)] * (column.ndim - 1), mode)

        arm, features = jax.tree.map(lambda column: extend(column, "edge"), self[:2])
        size, total, squares = (extend(column, "constant") for column in self.observations[1:])
        return RowBuffer(arm, features, size, total, squares, self.length)
