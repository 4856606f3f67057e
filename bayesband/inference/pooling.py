"""Merging repeated rows before a fit, so that its cost follows the distinct rows alone."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesband.core.arms import Arms, unchecked_arms
from bayesband.core.observations import Observations, reweight
from bayesband.inference.tracing.structure import Structure
from bayesband.numerics.backend import is_tracing, segment_max, segment_sum, set_at, take, xp
from bayesband.numerics.saved_names import saved_as
from bayesband.numerics.sums import discount_factors

# Past this many arms, the host would spend longer on the unplayed ones than on sorting the rows.
_MAX_ARMS_IN_ONE_BLOCK = 1024


class Blocks(NamedTuple):
    """Distinct rows in blocks. The last is padded with copies of a real row, with a count of 0.

    Attributes:
        rows: `Observations` whose columns have the shape `[block, row, ...]`.
        used: how many blocks hold rows, or None if there is one block and it is always safe to use.
    """

    rows: Observations
    used: Any

    @classmethod
    def of(cls, rows: Observations) -> "Blocks":
        """Return these rows as one block."""
        return cls(take(rows, None), None)

    @property
    def first(self) -> Observations:
        """The rows of the first block."""
        return take(self.rows, 0)

    def sum_over(self, term: Callable[[Observations], Any]) -> Any:
        """Return the sum of `term(block)` over the blocks in use. It has no reverse mode."""
        if self.used is None:
            return term(self.first)

        def add(block: Any, total: Any) -> Any:
            return jax.tree.map(lambda x, y: x + y, total, term(take(self.rows, block)))

        if is_tracing():
            term = jax.jit(term)  # The shapes and the loop then share one trace.
            zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(term, self.first))
            return jax.lax.fori_loop(0, self.used, add, zeros)
        total = jax.tree.map(lambda x: np.where(self.used, x, 0).astype(float), term(self.first))
        for block in range(1, self.used):
            total = add(block, total)
        return total


@saved_as("", "is_whole")
class ArmTotals(NamedTuple):
    """One row for each arm, kept current. They are the whole log unless an arm changed features."""

    rows: Observations
    is_complete: Array

    @classmethod
    def of(cls, structure: Structure, rows: Observations) -> "ArmTotals":
        """Return the totals of stored rows."""
        first = take(rows, np.zeros(structure.num_arms, int))
        empty = reweight(first, 0.0)._replace(arm=xp.arange(structure.num_arms))
        return cls(empty, xp.array(True)).update(structure, rows)

    @classmethod
    def empty(cls, structure: Structure) -> "ArmTotals":
        """Return totals of no rows, whose features are placeholders."""
        num_arms, size = structure.num_arms, structure.num_features
        zeros, features = xp.zeros(num_arms), None if size is None else xp.ones((num_arms, size))
        rows = Observations(
            arm=xp.arange(num_arms), features=features, count=zeros, mean=zeros, squares=zeros
        )
        rows = rows._replace(outcomes=dict.fromkeys(structure.outcome_names, zeros) or None)
        return cls(rows, xp.array(True))

    def update(self, structure: Structure, new: Observations) -> "ArmTotals":
        """Return the totals after some more rows."""
        old, is_complete = self.rows, self.is_complete
        features = old.features
        if features is not None and structure.uses_features:
            latest = set_at(features, xp.where(new.count > 0, new.arm, len(features)), new.features)
            features = xp.where(old.count[:, None] > 0, features, latest)
            is_same = (features[new.arm] == new.features) | (new.count[:, None] == 0)
            is_complete = is_complete & is_same.all()
        if len(new.count) == 1:
            added = xp.where(old.arm == new.arm, new.count, 0)
            count, gap = old.count + added, xp.where(added > 0, new.mean - old.mean, 0)
            share = added / xp.where(count > 0, count, 1)
            squares = old.squares + xp.where(added > 0, new.squares + old.count * share * gap**2, 0)
            outcomes = jax.tree.map(
                lambda x, y: x + share * xp.where(added > 0, y - x, 0), old.outcomes, new.outcomes
            )
            mean = old.mean + share * gap
            merged = old._replace(count=count, mean=mean, squares=squares, outcomes=outcomes)
        else:
            both = jax.tree.map(lambda *halves: xp.concatenate(halves), old, new)
            merged = _pool_by_arm(both, len(old.arm))
        return ArmTotals(merged._replace(features=features), is_complete)

    def discount(self, factor: Array) -> "ArmTotals":
        """Return the totals in which every row counts for `factor` of what it did."""
        return self._replace(rows=reweight(self.rows, discount_factors(self.rows.count, factor)))


def pool_rows(structure: Structure, rows: Observations, block: int) -> Blocks:
    """Merge the rows that the likelihood cannot tell apart, or sees only the statistics of.

    On the host a block's shape depends only on the model and `block`, never on the rows.
    """
    length = len(rows.count)
    max_arms = length if is_tracing() else _MAX_ARMS_IN_ONE_BLOCK
    if structure.has_statistics and not structure.uses_features and structure.num_arms <= max_arms:
        return Blocks.of(_pool_by_arm(rows, structure.num_arms))

    keys = [rows.arm[:, None]] * structure.uses_arm
    keys += [_as_words(rows.features)] if structure.uses_features else []
    values = [] if structure.has_statistics else jax.tree.leaves((rows.mean, rows.outcomes))
    keys += [_as_words(column[:, None]) for column in values]
    key = xp.hstack([xp.zeros((length, 1), "uint32"), *(x.astype("uint32") for x in keys)])
    order = xp.argsort(xp.where(rows.count > 0, _hash(key) >> 1, np.uint32(2**31)), stable=True)
    rows, key = take((rows, key), order)
    # Neighbours are compared in full, so a clash of hashes can only pool less.
    is_first = xp.concatenate([xp.ones(1, bool), (key[1:] != key[:-1]).any(axis=1)])
    group, num_groups = xp.cumsum(is_first) - 1, xp.sum(is_first & (rows.count > 0))

    block = min(block, length) if is_tracing() else block
    size = length if is_tracing() else max(int(num_groups), 1)
    size += -size % block
    firsts = set_at(xp.zeros(size, int), xp.where(is_first, group, size), xp.arange(length))
    firsts = xp.where(xp.arange(size) < num_groups, firsts, 0)
    pooled = _merge(take(rows, firsts), rows, xp.minimum(group, size - 1))
    blocks = jax.tree.map(lambda x: x.reshape(-1, block, *x.shape[1:]), pooled)
    return Blocks(blocks, (num_groups + block - 1) // block)


def select_probe_arms(
    structure: Structure, rows: Observations, max_arms: int, num_played: int
) -> Arms:
    """Return the rows by whose mean rewards a fit is judged.

    They are up to `max_arms` of the arms, each with the features that it was last played with. If
    the model reads features, `num_played` rows from all over the log follow.
    """
    arm = np.unique(np.linspace(0, structure.num_arms - 1, max_arms).round().astype(int))
    if rows.features is None:
        return unchecked_arms(xp.asarray(arm), structure.num_arms)
    numbers = xp.where(rows.count > 0, xp.arange(len(rows.count)), 0)
    latest = segment_max(numbers, rows.arm, structure.num_arms)[arm]
    spread = xp.arange(num_played * structure.uses_features) * (numbers.max() / num_played)
    spread = spread.astype(int)
    index = xp.concatenate([xp.asarray(arm), rows.arm[spread]])
    features = rows.features[xp.concatenate([latest, spread])]
    return unchecked_arms(index, structure.num_arms, features)


def _pool_by_arm(rows: Observations, num_arms: int) -> Observations:
    count = segment_sum(rows.count, rows.arm, num_arms)

    def average(values: Array) -> Array:
        return segment_sum(rows.count * values, rows.arm, num_arms) / xp.where(count > 0, count, 1)

    mean, outcomes = jax.tree.map(average, (rows.mean, rows.outcomes))
    features = None if rows.features is None else xp.tile(rows.features[0], (num_arms, 1))
    pivots = Observations(
        arm=xp.arange(num_arms), features=features, count=count, mean=mean, outcomes=outcomes
    )
    return _merge(pivots, rows, rows.arm)


def _merge(pivots: Observations, rows: Observations, group: Array) -> Observations:
    """Merge each group of rows. Sums are about the pivots' means, so equal rewards stay exact."""

    def by_group(values: Array) -> Array:
        return segment_sum(xp.where(rows.count > 0, values, 0), group, len(pivots.count))

    count = by_group(rows.count)

    def average(pivot: Array, values: Array) -> Array:
        return pivot + by_group(rows.count * (values - pivot[group])) / xp.where(
            count > 0, count, 1
        )

    mean = average(pivots.mean, rows.mean)
    outcomes = jax.tree.map(average, pivots.outcomes, rows.outcomes)
    squares = by_group(rows.squares + rows.count * (rows.mean - mean[group]) ** 2)
    return pivots._replace(count=count, mean=mean, squares=squares, outcomes=outcomes)


def _as_words(values: Any) -> Any:
    if is_tracing():
        return jax.lax.bitcast_convert_type(values, "uint32").reshape(len(values), -1)
    return np.ascontiguousarray(values).view("uint32")


def _hash(words: Array) -> Array:
    odd = np.random.default_rng(0).integers(2**32, size=words.shape[1], dtype="uint32") | 1
    mixed = (words ^ words >> 15) * odd
    return (mixed ^ mixed >> 13).sum(axis=1, dtype="uint32")
