"""What has arrived at an agent, whatever its policy makes of it. Stopping rules look at this."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from bayesband.core.jit_arguments import nodes
from bayesband.core.observations import Observations
from bayesband.core.outcomes import VARIANCE
from bayesband.core.validation import Domain
from bayesband.numerics.moments import Moments

_COLUMNS = "count", "mean", "squares"


class Tally(NamedTuple):
    """Each slot's rewards, and the sums of the further outcomes. Forgetting does not touch it.

    Attributes:
        table: `float[3, slots]`: the count, the mean, and the sum of squared deviations from it.
            What is not known is NaN, as the squares of a summary that came without a variance.
        totals: the sum of each further outcome, by name.
    """

    table: np.ndarray
    totals: Mapping[str, float]

    @classmethod
    def empty(cls, num_slots: int) -> "Tally":
        """Return the tally of no rewards."""
        return cls(np.zeros((3, num_slots)), {})

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any], num_slots: int) -> "Tally":
        """Return the tally that `to_arrays` gave."""
        table = np.array([arrays[f"tally/{name}"].reshape(num_slots) for name in _COLUMNS], float)
        totals = {n[7:]: float(x) for n, x in arrays.items() if n.startswith("totals/")}
        return cls(table, totals)

    @classmethod
    def from_state(cls, state: Any, counts: np.ndarray, support: Domain) -> "Tally":
        """Return what a state shows of the tally, for a file from before there was one."""
        mean = squares = np.where(counts > 0, np.nan, 0)
        moments = next((node for node in nodes(state) if isinstance(node, Moments)), None)
        if moments and np.array_equal(np.asarray(moments.count)[: len(counts)], counts):
            mean = np.asarray(moments.mean)[: len(counts)]
            squares = _infer_squares(counts, mean, support)
            if moments.squares is not None:
                squares = np.asarray(moments.sum_of_squares)[: len(counts)]
        return cls(np.array([counts, mean, squares]), {})

    def to_arrays(self) -> dict[str, Any]:
        """Return the arrays to save, by name."""
        columns = {f"tally/{name}": row for name, row in zip(_COLUMNS, self.table, strict=True)}
        return columns | {f"totals/{name}": np.float64(x) for name, x in self.totals.items()}

    def with_slots(self, num_slots: int) -> "Tally":
        """Return the tally with empty slots added."""
        return self._replace(
            table=np.pad(self.table, [(0, 0), (0, num_slots - len(self.table[0]))])
        )

    def add_reward(self, slot: int, reward: float) -> "Tally":
        """Return the tally after one reward, by Welford's update."""
        table = self.table.copy()
        count, mean, squares = table[:, slot].tolist()
        gap = reward - mean
        table[:, slot] = (
            count + 1,
            mean + gap / (count + 1),
            squares + gap * gap * count / (count + 1),
        )
        return Tally(table, self.totals)

    def add(self, rows: Observations, support: Domain, sign: int = 1) -> "Tally":
        """Return the tally with these rows or, if `sign` is -1, without them."""
        if len(rows.arm) == 1 and rows.count is None and rows.outcomes is None and sign == 1:
            return self.add_reward(rows.arm.item(), rows.mean.item())
        count = np.ones(len(rows.arm)) if rows.count is None else rows.count
        mean = np.where(count > 0, rows.mean, 0)
        within = _infer_squares(count, mean, support) if rows.squares is None else rows.squares
        slots, group = np.unique(rows.arm, return_inverse=True)
        before, centre, squares = self.table[:, slots]
        after = before + sign * np.bincount(group, count)
        shift = sign * np.bincount(group, count * (mean - centre[group])) / np.maximum(after, 1)
        about_new = within + count * (mean - (centre + shift)[group]) ** 2
        squares = np.maximum(squares + before * shift**2 + sign * np.bincount(group, about_new), 0)
        table = self.table.copy()
        table[:, slots] = np.where(after > 0, [after, centre + shift, squares], 0)
        added = {n: x for n, x in (rows.outcomes or {}).items() if not n.endswith(VARIANCE)}
        totals = {
            name: self.totals.get(name, 0) + sign * float(count @ np.where(count > 0, values, 0))
            for name, values in added.items()
        }
        return Tally(table, totals)


def _infer_squares(count: np.ndarray, mean: np.ndarray, support: Domain) -> np.ndarray:
    """Return the squared deviations that a count and a mean imply, or NaN where they imply none."""
    if support.whole and (support.low, support.high) == (0, 1):
        return count * mean * (1 - mean)
    return np.where(count > 1, np.nan, 0)
