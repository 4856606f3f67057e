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

# A larger row would round what is added to it.
_MOST_POOLED = 2**16


class Rows(NamedTuple):
    """Each stands for `size` rewards. Padding has size 0, and a bad traced row a mean of NaN.

    The mean is kept, and not the total, so that forgetting never rounds a reward.
    """

    arm: Array
    features: Array | None
    size: Array
    mean: Array
    squares: Array  # summed squared deviations from that mean

    @classmethod
    def of(cls, new: Observations, features: Array | None) -> "Rows":
        return cls(new.arm, features, new.size, new.mean, new.squares)

    def weighted(self, factor: Array) -> "Rows":
        return self._replace(size=self.size * factor, squares=self.squares * factor)


@saved_as("arm", "features", "size", "mean", "squares", "length")
class RowBuffer(NamedTuple):
    """`Rows` in arrays of a fixed length."""

    arm: Array
    features: Array | None
    size: Array
    mean: Array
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
    def rows(self) -> Rows:
        return Rows(*self[:-1])

    def append(self, new: Rows) -> "RowBuffer":
        """Add the rows that are not padding. Concrete buffers grow; traced ones overflow."""
        length = self.length + _kept(new).sum()
        return (self if is_traced(length) else self._with_room(int(length)))._placed(new)

    def pooled(self, new: Rows, head: int) -> "RowBuffer":
        """As `append`, but a row is merged into one of the first `head` that it repeats."""
        length = self.length + _kept(new).sum()
        roomy = self if is_traced(length) else self._with_room(int(length))
        return roomy._merged(new, min(head, len(roomy.size)))

    def first(self, length: int) -> Rows:
        return jax.tree.map(lambda column: column[:length], self.rows)

    def without(self, gone: Rows) -> "RowBuffer":
        """Without the one row of `gone`, which must be concrete."""
        same = (self.arm == gone.arm) & (self.size == 1) & (self.mean == gone.mean)
        if self.features is not None:
            same &= jnp.all(self.features == gone.features, axis=1)
        if not same.any():
            raise ValueError(
                "No observation of that arm had this reward and context, or it came in a summary. "
                "Give it exactly as it was observed."
            )
        return self._replace(size=self.size.at[same.argmax()].add(-1))

    def faded(self, factor: Array) -> "RowBuffer":
        """Every row counts for `factor` of what it did."""
        return RowBuffer(*self.rows.weighted(fading(self.size, factor)), self.length)

    @jax.jit
    def _placed(self, new: Rows) -> "RowBuffer":
        kept = _kept(new)
        places = jnp.where(kept, self.length + jnp.cumsum(kept) - 1, len(self.size))
        rows = jax.tree.map(lambda old, x: old.at[places].set(x, mode="drop"), self.rows, new)
        return RowBuffer._make([*rows, self.length + kept.sum()])

    @jax.jit(static_argnames="head")
    def _merged(self, new: Rows, head: int) -> "RowBuffer":
        def merge(buffer: RowBuffer, row: Rows) -> tuple[RowBuffer, Array]:
            first = buffer.first(head)
            is_open = (first.arm == row.arm) & (first.size > 0) & (first.size < _MOST_POOLED)
            place = is_open.argmax()
            old = jax.tree.map(lambda column: column[place], first)
            repeats = is_open[place] & jnp.all(old.features == row.features)
            row = _sum_of(row, old, repeats)
            place = jnp.where(repeats, place, buffer.length)
            place = jnp.where(kept := _kept(row), place, len(self.size))
            rows = jax.tree.map(lambda x, y: x.at[place].set(y, mode="drop"), buffer.rows, row)
            return RowBuffer._make([*rows, buffer.length + (kept & ~repeats)]), place

        if len(new.size) == 1:
            return merge(self, jax.tree.map(lambda column: column[0], new))[0]
        # XLA copies the loop's state at every row, so the loop holds only the head.
        top, places = jax.lax.scan(merge, RowBuffer(*self.first(head), self.length), new)
        rows = jax.tree.map(
            lambda old, x, first: old.at[places].set(x, mode="drop").at[:head].set(first),
            *(self.rows, new, top.rows),
        )
        return RowBuffer._make([*rows, top.length])

    def _with_room(self, length: int) -> "RowBuffer":
        if length <= len(self.size):
            return self
        # Doubling keeps both the copying and the number of compiled shapes small.
        extra = 2 ** (length - 1).bit_length() - len(self.size)

        def extend(column: Array, mode: str) -> Array:
            return jnp.pad(column, [(0, extra)] + [(0, 0)] * (column.ndim - 1), mode)

        arm, features = jax.tree.map(lambda column: extend(column, "edge"), self[:2])
        size, mean, squares = (extend(column, "constant") for column in self.rows[2:])
        return RowBuffer(arm, features, size, mean, squares, self.length)


def _kept(new: Rows) -> Array:
    return (new.size > 0) | jnp.isnan(new.mean)


def _sum_of(row: Rows, other: Rows, wanted: Array) -> Rows:
    size, total = row.size + other.size, other.size * other.mean
    # A whole total is restored exactly, so that rounding does not pile up.
    is_whole = jnp.abs(total - jnp.round(total)) <= 2 * jnp.finfo(total.dtype).eps * jnp.abs(total)
    total = jnp.where(is_whole, jnp.round(total), total) + row.size * row.mean
    between = row.size * other.size / size * (row.mean - other.mean) ** 2
    both = row._replace(size=size, mean=total / size, squares=row.squares + other.squares + between)
    return jax.tree.map(lambda x, y: jnp.where(wanted, x, y), both, row)
