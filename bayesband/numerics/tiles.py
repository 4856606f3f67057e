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

_MIN_LENGTH, _MAX_LENGTH, _RANKED_AT_ONCE = 16, 512, 32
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
        rank, sizes = _rank_within_groups(group, num_groups)
        lengths = (sizes + length - 1) // length
        starts = xp.cumsum(lengths) - lengths
        slots = starts[xp.minimum(group, num_groups - 1)] * length + rank
        slots = xp.where(is_used, slots, number * length)
        rows = set_at(xp.full(number * length, -1), slots, xp.arange(size)).reshape(number, length)
        return cls(rows, xp.minimum(group[rows[:, 0]], num_groups - 1), lengths.sum())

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


def _rank_within_groups(group: Array, num_groups: int) -> tuple[Array, Array]:
    """Return how many earlier rows share each row's group, and the size of each group."""
    size = len(group)
    if not is_tracing():
        sizes, rank = segment_sum(np.ones(size, int), group, num_groups + 1), np.empty(size, int)
        firsts = np.repeat(np.cumsum(sizes) - sizes, sizes)
        rank[np.argsort(group, stable=True)] = np.arange(size) - firsts
        return rank, sizes[:-1]  # type: ignore[return-value]
    padded = jnp.pad(group, (0, -size % _RANKED_AT_ONCE), constant_values=num_groups)
    windows = padded.reshape(-1, _RANKED_AT_ONCE)
    is_earlier = np.triu(np.ones((_RANKED_AT_ONCE, _RANKED_AT_ONCE), bool), 1)

    def rank_window(number: Array, last: tuple[Array, Array]) -> tuple[Array, Array]:
        (ranks, sizes), window = last, windows[number]
        rank = sizes[window] + jnp.sum(is_earlier & (window[:, None] == window), axis=0, dtype=int)
        return ranks.at[number].set(rank), sizes.at[window].add(1, mode="drop")

    used = jnp.max(jnp.where(group < num_groups, jnp.arange(size) // _RANKED_AT_ONCE + 1, 0))
    start = jnp.zeros(windows.shape, int), jnp.zeros(num_groups, int)
    ranks, sizes = repeat_for_batch(used, rank_window, start)
    return ranks.ravel()[:size], sizes
