"""An experiment's log, read from a file of single observations or of totals."""

import unicodedata
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bayesband.advice.number_cells import NumberColumns
from bayesband.advice.sheet import Header, quoted, read_sheet

MAX_ARMS = 20_000

_TOTAL_NAMES = {"", "total", "totals", "grand total", "sum", "all", "overall", "gesamt", "summe"}


class Log(NamedTuple):
    """Rows of a file. With `counts`, a row's reward is the total of that many observations."""

    names: list[str]  # in order of appearance
    arm: np.ndarray
    reward: np.ndarray
    counts: np.ndarray | None
    line: np.ndarray
    header: Header
    notes: list[str]  # what the reader decided, for the user to check

    def describe(self, row: int) -> str:
        """A row as a message names it."""
        return (
            f"On line {self.line[row]}, arm {quoted(self.names[self.arm[row]])} has "
            f"{self.reward[row]:.15g} under {quoted(self.header.title('reward'))}"
        )


def read_log(
    path: Path,
    *,
    arm: str | None = None,
    reward: str | None = None,
    count: str | None = None,
    decimal: str | None = None,
) -> Log:
    """Read a text table, gzipped or not.

    Args:
        arm, reward, count: column names, in any letter case. None takes a usual name, and a count
            of "" takes no column.
        decimal: "point" or "comma". None works it out, and refuses numbers that could be either.
    """
    header, batches = read_sheet(path, {"arm": arm, "reward": reward, "count": count})
    numbers = NumberColumns(header, decimal)
    positions: dict[str, int] = {}
    arms, lines = [], []
    for batch in batches:
        arms.append(_positions_of(batch.cells["arm"], positions, header))
        lines.append(np.array(batch.lines, np.int32))
        numbers.add(batch)
    if not arms:
        raise ValueError(f"There are no rows below the header on line {header.line}. Add some.")
    columns, notes = numbers.settle()

    log = Log(
        names=list(positions),
        arm=np.concatenate(arms),
        reward=columns["reward"],
        counts=columns.get("count"),
        line=np.concatenate(lines),
        header=header,
        notes=notes,
    )
    log = _without_total(_without_total(log, len(log.arm) - 1), 0)
    if "" in log.names:
        line = log.line[np.argmax(log.arm == log.names.index(""))]
        raise ValueError(
            f"On line {line}, {quoted(header.title('arm'))} is empty. Name the arm in every row."
        )
    return log._replace(notes=log.notes + _note_on_similar(log.names))


def _positions_of(cells: list[str], positions: dict[str, int], header: Header) -> np.ndarray:
    """Each cell's arm. New names are added to `positions`."""
    found = {
        cell: positions.setdefault(_as_name(cell), len(positions)) for cell in dict.fromkeys(cells)
    }
    if len(positions) > MAX_ARMS:
        raise ValueError(
            f"{quoted(header.title('arm'))} has over the limit of {MAX_ARMS:,} different names. "
            "If it does not hold the arms, give the column that does as --arm."
        )
    return np.fromiter(map(found.__getitem__, cells), np.int32, len(cells))


def _as_name(cell: str) -> str:
    """Padding, and the ways in which systems store a space or an accent, make no new arm."""
    return unicodedata.normalize("NFC", cell).replace("\xa0", " ").rstrip("\0").strip()


def _without_total(log: Log, row: int) -> Log:
    """Drop the first or last row, if its name and its numbers both say that it sums the others."""
    arm = log.arm[row]
    name = log.names[arm]
    if len(log.arm) < 2 or np.count_nonzero(log.arm == arm) > 1:
        return log
    others = slice(1, None) if row == 0 else slice(row)
    columns = [log.reward] if log.counts is None else [log.reward, log.counts]
    # A spreadsheet rounds what it shows, so sums of fractions agree only roughly.
    sums = all(
        np.isclose(x[row], x[others].sum(), rtol=1e-3 if (x % 1).any() else 0, atol=0)
        for x in columns
    )
    named = name.casefold().rstrip(" :") in _TOTAL_NAMES
    where = f"{quoted(name)} on line {log.line[row]}"
    if named and sums:
        return log._replace(
            names=[other for other in log.names if other != name],
            arm=log.arm[others] - (log.arm[others] > arm),
            reward=log.reward[others],
            counts=None if log.counts is None else log.counts[others],
            line=log.line[others],
            notes=[*log.notes, f"Left out {where}, which sums the other rows."],
        )
    if named or (sums and log.counts is not None and len(log.arm) > 2):
        doubt = "it sums the other rows" if sums else "it does not sum the other rows"
        note = f"Took {where} as an arm; {doubt}. If it is a total, remove it."
        return log._replace(notes=[*log.notes, note])
    return log


def _note_on_similar(names: list[str]) -> list[str]:
    seen: dict[str, str] = {}
    for name in names:
        first = seen.setdefault(" ".join(name.casefold().split()), name)
        if first != name:
            return [
                f"Took {quoted(first)} and {quoted(name)} as two arms. If not, spell them alike."
            ]
    return []
