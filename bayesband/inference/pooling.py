"""Merging repeated rows before a fit, so that its cost follows the distinct rows alone."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesband.arms import Arms
from bayesband.inference.reading.structure import Structure
from bayesband.numerics.sums import fading
from bayesband.row_buffer import Rows
from bayesband.saved_names import saved_as

_MOST_WATCHED = 64


class Cells(NamedTuple):
    """Distinct rows in blocks. The last is padded with copies of a real one, of size 0."""

    blocks: Rows  # each column is [block, place in it, ...]
    used: Array | None  # how many blocks hold rows; None if there is one, which is always safe

    @classmethod
    def of(cls, rows: Rows) -> "Cells":
        return cls(jax.tree.map(lambda column: column[None], rows), None)

    @property
    def first(self) -> Rows:
        return jax.tree.map(lambda column: column[0], self.blocks)

    def total(self, term: Callable[[Rows], Any]) -> Any:
        """The sum of `term(block)` over the blocks in use. It has no reverse-mode gradient."""
        if self.used is None:
            return term(self.first)

        def add(block: Array, total: Any) -> Any:
            return jax.tree.map(jnp.add, total, term(jax.tree.map(lambda x: x[block], self.blocks)))

        term = jax.jit(term)  # traced once
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(term, self.first))
        return jax.lax.fori_loop(0, self.used, add, zeros)


@saved_as("arm", "features", "size", "mean", "squares", "is_whole")
class ArmTotals(NamedTuple):
    """One row for each arm, kept current. They are the whole log unless an arm changed features."""

    arm: Array
    features: Array | None
    size: Array
    mean: Array
    squares: Array
    is_whole: Array

    @classmethod
    def of(cls, structure: Structure, rows: Rows) -> "ArmTotals":
        first = jax.tree.map(lambda x: jnp.repeat(x[:1], structure.num_arms, axis=0), rows)
        empty = first.weighted(jnp.zeros(()))._replace(arm=jnp.arange(structure.num_arms))
        return cls._make([*empty, jnp.array(True)]).plus(structure, rows)

    @property
    def rows(self) -> Rows:
        return Rows(*self[:-1])

    def plus(self, structure: Structure, new: Rows) -> "ArmTotals":
        features, is_whole = self.features, self.is_whole
        if features is not None and structure.uses_features:
            places = jnp.where(new.size > 0, new.arm, len(features))
            latest = features.at[places].set(new.features, mode="drop")
            features = jnp.where(self.size[:, None] > 0, features, latest)
            is_whole &= ((features[new.arm] == new.features) | (new.size[:, None] == 0)).all()
        if len(new.size) == 1:
            added = jnp.where(self.arm == new.arm, new.size, 0)
            size, gap = self.size + added, jnp.where(added > 0, new.mean - self.mean, 0)
            share = added / jnp.where(size > 0, size, 1)
            squares = self.squares + jnp.where(
                added > 0, new.squares + self.size * share * gap**2, 0
            )
            return ArmTotals(self.arm, features, size, self.mean + share * gap, squares, is_whole)
        both = jax.tree.map(lambda *halves: jnp.concatenate(halves), self.rows, new)
        return ArmTotals(*_by_arm(both, len(self.arm))._replace(features=features), is_whole)

    def faded(self, factor: Array) -> "ArmTotals":
        return ArmTotals(*self.rows.weighted(fading(self.size, factor)), self.is_whole)


def pooled(structure: Structure, rows: Rows, block: int) -> Cells:
    """Rows merge if the likelihood cannot tell them apart, or sees only their statistics."""
    length = len(rows.size)
    if structure.has_statistics and not structure.uses_features and structure.num_arms <= length:
        return Cells.of(_by_arm(rows, structure.num_arms))

    marks = [rows.arm[:, None]] * structure.uses_arm
    marks += [_bits(rows.features)] if structure.uses_features else []
    marks += [] if structure.has_statistics else [_bits(rows.mean[:, None])]
    mark = jnp.hstack([jnp.zeros((length, 1), "uint32"), *(x.astype("uint32") for x in marks)])
    order = jnp.argsort(jnp.where(rows.size > 0, _hash(mark) >> 1, np.uint32(2**31)))
    rows, mark = jax.tree.map(lambda column: column[order], (rows, mark))
    # Comparing neighbours in full leaves a clash of hashes able only to pool less.
    opens = jnp.concatenate([jnp.ones(1, bool), (mark[1:] != mark[:-1]).any(axis=1)])
    cell = jnp.cumsum(opens) - 1
    num_cells = jnp.sum(opens & (rows.size > 0))

    block = min(block, length)
    room = length + -length % block
    leaders = (
        jnp.zeros(room, int).at[jnp.where(opens, cell, room)].set(jnp.arange(length), mode="drop")
    )
    leaders = jnp.where(jnp.arange(room) < num_cells, leaders, 0)
    cells = _merged(jax.tree.map(lambda column: column[leaders], rows), rows, cell)
    blocks = jax.tree.map(lambda x: x.reshape(-1, block, *x.shape[1:]), cells)
    return Cells(blocks, (num_cells + block - 1) // block)


def watched_arms(structure: Structure, cells: Cells) -> Arms:
    """Rows by whose mean rewards a fit is judged: the arms, or with features some rows played."""
    arm, features = jax.tree.map(lambda column: column[:_MOST_WATCHED], cells.first[:2])
    if features is None:
        arm = jnp.asarray(np.unique(np.linspace(0, structure.num_arms - 1, _MOST_WATCHED).round()))
    return Arms(arm.astype(int), structure.num_arms, features)


def _by_arm(rows: Rows, num_arms: int) -> Rows:
    size = jnp.zeros(num_arms).at[rows.arm].add(rows.size)
    rough = jnp.zeros(num_arms).at[rows.arm].add(rows.size * rows.mean) / jnp.where(
        size > 0, size, 1
    )
    features = None if rows.features is None else jnp.tile(rows.features[0], (num_arms, 1))
    return _merged(Rows(jnp.arange(num_arms), features, size, rough, size), rows, rows.arm)


def _merged(near: Rows, rows: Rows, cell: Array) -> Rows:
    """Sums are taken about the means of `near`, so that equal rewards are not rounded."""

    def by_cell(values: Array) -> Array:
        return jax.ops.segment_sum(jnp.where(rows.size > 0, values, 0), cell, len(near.size))

    size = by_cell(rows.size)
    mean = near.mean + by_cell(rows.size * (rows.mean - near.mean[cell])) / jnp.where(
        size > 0, size, 1
    )
    squares = by_cell(rows.squares + rows.size * (rows.mean - mean[cell]) ** 2)
    return near._replace(size=size, mean=mean, squares=squares)


def _bits(values: Any) -> Array:
    return jax.lax.bitcast_convert_type(values, "uint32").reshape(len(values), -1)


def _hash(words: Array) -> Array:
    odd = np.random.default_rng(0).integers(2**32, size=words.shape[1], dtype="uint32") | 1
    mixed = (words ^ words >> 15) * odd
    return (mixed ^ mixed >> 13).sum(axis=1, dtype="uint32")
