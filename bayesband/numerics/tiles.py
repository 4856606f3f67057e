"""Rows sorted into tiles that each hold one group's, so that sums over a group are matrix products.

The work follows the rows that are in use. XLA's sort would take longer than all of it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesband.numerics.backend import is_tracing, repeat_for_batch, segment_sum, set_at, xp

_MIN_LENGTH, _MAX_LENGTH, _WINDOW = 16, 512, 32
# The host takes so many tiles at a time that its arrays have about this many entries.
_HOST_ENTRIES = 2**20


class Tiles(NamedTuple):
    """Positions of rows, by group.

    Attributes:
        rows: `int[tiles, length]`, the positions, with -1 as padding.
        group: `int[tiles]`, the group of each tile's rows.
        used: how many tiles come before those that are all padding.
    """

    rows: Array
    group: Array
    used: Array

    @classmethod
    def of(cls, group: Array, is_used: Array, num_groups: int) -> "Tiles":
        """Return the tiles of the rows that are used, given each row's group."""
        size = len(group)
        # Each group's last tile is padded, and a refit may come when few of the slots are used.
        length = min(max(size // (16 * num_groups), _MIN_LENGTH), _MAX_LENGTH)
        length = 2 ** (length.bit_length() - 1)
        number = size // length + num_groups
        if num_groups == 1:
            # Nothing needs sorting, and an unused row is padding where it lies.
            rows = xp.where(is_used, xp.arange(size), -1)
            padded = xp.pad(rows, (0, number * length - size), constant_values=-1)
            return cls(
                padded.reshape(number, length), xp.zeros(number, int), rows.max() // length + 1
            )
        group = xp.where(is_used, group, num_groups)
        sort = _sort_by_windows if is_tracing() else _sort_on_host
        rows, used = sort(group, num_groups, number, length)
        return cls(rows, xp.minimum(group[rows[:, 0]], num_groups - 1), used)

    def sum_by_group(self, term: Callable[[Array, Array], Any], start: Any, width: int) -> Any:
        """Add `term(group, rows)` of every tile to its group's entries in the pytree `start`.

        `term` is given several tiles at once, and must give 0 for padding. `width` is about how
        many numbers it holds for each row.
        """
        if is_tracing():

            def add_tile(number: Array, totals: Any) -> Any:
                group = self.group[number][None]
                terms = term(group, self.rows[number][None])
                return jax.tree.map(lambda total, x: total.at[group].add(x), totals, terms)

            return repeat_for_batch(self.used, add_tile, start)
        totals = jax.tree.map(lambda x: np.array(x, float), start)
        at_once = max(1, _HOST_ENTRIES // (width * max(width, self.rows.shape[1])))
        for first in range(0, self.used, at_once):
            part = slice(first, min(first + at_once, self.used))
            terms = term(self.group[part], self.rows[part])
            for total, x in zip(jax.tree.leaves(totals), jax.tree.leaves(terms), strict=True):
                np.add.at(total, self.group[part], x)
        return totals


def _find_first_slots(sizes: Array, length: int) -> tuple[Array, Array]:
    """Return where each group's first tile begins, and how many tiles all groups take."""
    lengths = (sizes + length - 1) // length
    return (xp.cumsum(lengths) - lengths) * length, lengths.sum()


def _sort_on_host(group: Any, num_groups: int, number: int, length: int) -> tuple[Any, Any]:
    """Return the `rows` and `used` of `number` tiles. An unused row's group is `num_groups`."""
    sizes = segment_sum(np.ones(len(group), int), group, num_groups)
    firsts, used = _find_first_slots(sizes, length)
    order = np.argsort(group, stable=True)[: sizes.sum()]
    rows = np.full(number * length, -1)
    rows[np.arange(len(order)) + np.repeat(firsts - np.cumsum(sizes) + sizes, sizes)] = order
    return rows.reshape(number, length), used


def _sort_by_windows(group: Array, num_groups: int, number: int, length: int) -> tuple[Any, Any]:
    """Do as `_sort_on_host` does, by a counting sort that ends at the last row in use."""
    windows = jnp.pad(group, (0, -len(group) % _WINDOW), constant_values=num_groups)
    windows = windows.reshape(-1, _WINDOW)
    num_windows = jnp.max(jnp.where(group < num_groups, jnp.arange(len(group)) // _WINDOW + 1, 0))
    is_earlier = np.triu(np.ones((_WINDOW, _WINDOW), bool), 1)

    def count(at: Array, counts: Array) -> Array:
        return counts.at[windows[at]].add(1, mode="drop")

    def place(at: Array, last: tuple[Array, Array]) -> tuple[Array, Array]:
        (rows, free), window = last, windows[at]
        rank = jnp.sum(is_earlier & (window[:, None] == window), axis=0, dtype=int)
        slots = jnp.where(window < num_groups, free[window] + rank, len(rows))
        return set_at(rows, slots, at * _WINDOW + jnp.arange(_WINDOW)), count(at, free)

    sizes = repeat_for_batch(num_windows, count, jnp.zeros(num_groups, int))
    firsts, used = _find_first_slots(sizes, length)
    rows, _ = repeat_for_batch(num_windows, place, (jnp.full(number * length, -1), firsts))
    return rows.reshape(number, length), used
