"""Stored observations, for whatever must revisit its data and cannot keep only a summary."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesband.core.arms import Arms
from bayesband.core.observations import Observations, reweight
from bayesband.core.validation import as_size
from bayesband.numerics.backend import host_or_jit, is_tracing, set_at, take, to_host, xp
from bayesband.numerics.saved_names import saved_as
from bayesband.numerics.sums import discount_factors

# In float32, a row with a larger count would round the rewards that are merged into it.
_MAX_POOLED_COUNT = 2**16


@saved_as("", "length", "discount")
class RowBuffer(NamedTuple):
    """Observations in arrays of a fixed capacity. Unused slots have a count of 0.

    Attributes:
        rows: the slots.
        length: how many rows were appended. After an overflow it exceeds the capacity.
        kept: `float[capacity]`, the share of each row that forgetting has left, or None.
    """

    rows: Observations
    length: Array
    kept: Array | None = None

    @classmethod
    def empty(
        cls, arms: Arms, capacity: int, tracks_discount: bool = False, outcomes: Iterable[str] = ()
    ) -> "RowBuffer":
        """Return a buffer with `capacity` unused slots for rows like `arms` and these outcomes."""
        capacity = as_size("The horizon", capacity)
        index, features = (arms.index, arms.features)
        index, features = (index, features) if is_tracing() else to_host((index, features))

        def repeat(value: Any, kind: type) -> Array:
            value = xp.asarray(value, jax.dtypes.canonicalize_dtype(kind))
            return xp.broadcast_to(value, (capacity, *value.shape))

        # Unused slots repeat a real row, at which any model is sure to be defined.
        arm, zeros = repeat(index[:1].sum(), int), repeat(0, float)
        if features is not None:
            features = repeat(features[0] if len(features) else xp.ones(features.shape[1]), float)
        rows = Observations(arm=arm, features=features, count=zeros, mean=zeros, squares=zeros)
        rows = rows._replace(outcomes=dict.fromkeys(outcomes, zeros) or None)
        return cls(rows, repeat(0, int)[0, ...], repeat(1, float) if tracks_discount else None)

    @property
    def capacity(self) -> int:
        """How many rows the arrays can hold."""
        return len(self.rows.count)

    @property
    def overflowed(self) -> Array:
        """Whether compiled code appended more rows than there were slots."""
        return self.length > self.capacity

    def append(self, new: Observations) -> "RowBuffer":
        """Add the rows that are not padding. A concrete buffer grows; a traced one overflows."""
        return self._grow_for(new)._write(new)

    def append_pooled(self, new: Observations, head: int) -> "RowBuffer":
        """Add rows as `append` does, but merge each into an equal one among the first `head`."""
        grown = self._grow_for(new)
        return grown._write_pooled(new, min(head, grown.capacity))

    def first(self, length: int) -> Observations:
        """Return the first `length` slots."""
        return jax.tree.map(lambda column: column[:length], self.rows)

    def remove(self, row: Observations) -> "RowBuffer":
        """Return the buffer without one concrete observation that was appended on its own."""
        rows, row = to_host((self.rows, row))
        matches = (rows.arm == row.arm) & (rows.count == 1) & (rows.mean == row.mean)
        for name, values in (rows.outcomes or {}).items():
            matches &= values == row.outcomes[name]
        if rows.features is not None:
            matches &= (rows.features == row.features).all(axis=1)
        if not matches.any():
            raise ValueError(
                "No observation of that arm had this reward and context, or it came in a summary. "
                "Give it exactly as it was observed."
            )
        return self._replace(rows=rows._replace(count=set_at(rows.count, matches.argmax(), 0)))

    def discount(self, factor: Array) -> "RowBuffer":
        """Return the buffer in which every row counts for `factor` of what it did."""
        rows = reweight(self.rows, discount_factors(self.rows.count, factor))
        if self.kept is None:
            return self._replace(rows=rows)
        return self._replace(rows=rows, kept=self.kept * xp.where(rows.count > 0, factor, 1))

    def undiscounted(self) -> Observations:
        """Return the concrete rows that still count at all, as they were before any forgetting."""
        rows, kept = take((self.rows, self.kept), self.rows.count > 0)
        return rows._replace(count=xp.round(rows.count / kept), squares=rows.squares / kept)

    @host_or_jit
    def _write(self, new: Observations) -> "RowBuffer":
        is_stored = _is_stored(new)
        slots = xp.where(is_stored, self.length + xp.cumsum(is_stored) - 1, self.capacity)
        rows = jax.tree.map(lambda old, x: set_at(old, slots, x), self.rows, new)
        return self._replace(rows=rows, length=self.length + is_stored.sum())

    @jax.jit(static_argnames="head")
    def _write_pooled(self, new: Observations, head: int) -> "RowBuffer":
        def write_row(buffer: RowBuffer, row: Observations) -> tuple[RowBuffer, Array]:
            first = buffer.first(head)
            can_merge = (first.arm == row.arm) & (first.count > 0)
            can_merge &= first.count < _MAX_POOLED_COUNT
            slot = can_merge.argmax()
            old = jax.tree.map(lambda column: column[slot], first)
            repeats = can_merge[slot] & jnp.all(old.features == row.features)
            row = jax.tree.map(lambda x, y: jnp.where(repeats, x, y), _merge(row, old), row)
            is_stored = _is_stored(row)
            slot = jnp.where(is_stored, jnp.where(repeats, slot, buffer.length), self.capacity)
            rows = jax.tree.map(lambda x, y: x.at[slot].set(y, mode="drop"), buffer.rows, row)
            return RowBuffer(rows, buffer.length + (is_stored & ~repeats)), slot

        if len(new.count) == 1:
            return write_row(self, jax.tree.map(lambda column: column[0], new))[0]
        # XLA copies a loop's state at every row, so the loop holds only the head.
        top, slots = jax.lax.scan(write_row, RowBuffer(self.first(head), self.length), new)
        rows = jax.tree.map(
            lambda old, x, first: old.at[slots].set(x, mode="drop").at[:head].set(first),
            self.rows,
            new,
            top.rows,
        )
        return RowBuffer(rows, top.length)

    def _grow_for(self, new: Observations) -> "RowBuffer":
        if is_tracing() or (length := self.length + _is_stored(new).sum()) <= self.capacity:
            return self
        # Doubling keeps the copying small.
        extra = 2 ** (int(length) - 1).bit_length() - self.capacity

        def pad(column: Any, mode: Any = "constant", **options: Any) -> Any:
            widths = [(0, extra)] + [(0, 0)] * (np.ndim(column) - 1)
            return None if column is None else np.pad(column, widths, mode, **options)

        old = self.rows
        rows = Observations(
            arm=pad(old.arm, "edge"),
            features=pad(old.features, "edge"),
            count=pad(old.count),
            mean=pad(old.mean),
            squares=pad(old.squares),
            outcomes=jax.tree.map(pad, old.outcomes),
        )
        return self._replace(rows=rows, kept=pad(self.kept, constant_values=1))


def without_rows(state: Any) -> Any:
    """Return a state without its engines' stored rows, so that reading it is compiled only once."""

    def is_engines(node: Any) -> bool:
        return isinstance(getattr(node, "rows", None), RowBuffer) and hasattr(node, "engine")

    return jax.tree.map(
        lambda node: node._replace(rows=None) if is_engines(node) else node,
        state,
        is_leaf=is_engines,
    )


def _is_stored(new: Observations) -> Array:
    """Return which rows take a slot. A bad row does, so that its NaN is not lost."""
    return (new.count > 0) | xp.isnan(new.mean)


def _merge(row: Observations, other: Observations) -> Observations:
    count, total = row.count + other.count, other.count * other.mean
    # A whole total is restored exactly, so that rounding errors do not accumulate.
    is_whole = jnp.abs(total - jnp.round(total)) <= 2 * jnp.finfo(total.dtype).eps * jnp.abs(total)
    total = jnp.where(is_whole, jnp.round(total), total) + row.count * row.mean
    between = row.count * other.count / count * (row.mean - other.mean) ** 2
    squares = row.squares + other.squares + between
    return row._replace(count=count, mean=total / count, squares=squares)
