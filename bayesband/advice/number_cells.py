"""Cells as numbers, in a file whose decimal mark is not known until all of it is read."""

import math
import re
from typing import NamedTuple

import numpy as np

from bayesband.advice.sheet import Batch, Header, quoted

DECIMAL_MARKS = {"point": ".", "comma": ","}

_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
# A square must stay finite, and a count exact.
_LARGEST, _LARGEST_COUNT = 1e100, 1e15
_SIMPLE = {
    name: re.compile(rf"[+-]?(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?")
    for name, mark in DECIMAL_MARKS.items()
}
_GROUPED = {
    "point": re.compile(r"[+-]?[1-9]\d{0,2}([, '’])\d{3}(?:\1\d{3})*(?:\.\d*)?"),
    "comma": re.compile(r"[+-]?[1-9]\d{0,2}([. '’])\d{3}(?:\1\d{3})*(?:,\d*)?"),
}


class _Cell(NamedTuple):
    line: int
    role: str
    text: str


def read_number(text: str, decimal: str) -> float:
    """The number that `text` spells with that decimal mark, or NaN if it spells none.

    >>> read_number("1.250", "point"), read_number("1.250", "comma"), read_number("12,5", "point")
    (1.25, 1250.0, nan)
    """
    if not _SIMPLE[decimal].fullmatch(text):
        text = " ".join(text.split()).replace("−", "-")
        if grouped := _GROUPED[decimal].fullmatch(text):
            text = text.replace(grouped[1], "")
        elif not _SIMPLE[decimal].fullmatch(text):
            return _WORDS.get(text.casefold(), math.nan)
    return float(text.replace(",", "."))


class NumberColumns:
    """The reward and count columns, read with each decimal mark that has fitted every cell."""

    def __init__(self, header: Header, decimal: str | None) -> None:
        self._header = header
        self._roles = [role for role in header.columns if role != "arm"]
        marks = [decimal] if decimal else DECIMAL_MARKS
        self._readings: dict[str, list[np.ndarray]] = {mark: [] for mark in marks}
        self._misfits: dict[str, _Cell] = {}
        self._two_ways: _Cell | None = None
        self._all_two_ways = True

    def add(self, batch: Batch) -> None:
        for decimal, parts in list(self._readings.items()):
            columns = [_read_column(batch.cells[role], role, decimal) for role in self._roles]
            parts.append(np.column_stack(columns))
            if misfit := self._first(batch, np.isnan(parts[-1])):
                self._misfits[decimal] = misfit
                del self._readings[decimal]
        if not self._readings:
            raise ValueError(self._complaint())
        if len(self._readings) == 2:
            differs = self._readings["point"][-1] != self._readings["comma"][-1]
            self._two_ways = self._two_ways or self._first(batch, differs)
            self._all_two_ways &= bool(differs.all())

    def settle(self) -> tuple[dict[str, np.ndarray], list[str]]:
        """The columns by role, and notes on how they were read."""
        decimal, notes = next(iter(self._readings)), []
        if len(self._readings) == 2 and self._two_ways:
            cell = self._two_ways
            point, comma = (f"{read_number(cell.text, mark):g}" for mark in DECIMAL_MARKS)
            # Three decimals in every cell, between commas, is how a program writes rewards.
            fixed = self._all_two_ways and "." in cell.text and self._roles == ["reward"]
            if not (fixed and self._header.separator == ","):
                raise ValueError(
                    f"{self._describe(cell)}, which could be {point} or {comma}. Pass "
                    f"--decimal point for {point}, or --decimal comma for {comma}."
                )
            notes = [f"Read {quoted(cell.text)} as {point}; --decimal comma makes it {comma}."]
        elif decimal == "comma" and self._misfits:
            text = self._misfits["point"].text
            notes = [f"Read {quoted(text)} as {read_number(text, decimal):.15g}."]
        columns = np.concatenate(self._readings[decimal]).T
        return dict(zip(self._roles, columns, strict=True)), notes

    def _first(self, batch: Batch, marked: np.ndarray) -> _Cell | None:
        if not marked.any():
            return None
        row, column = np.unravel_index(marked.argmax(), marked.shape)
        role = self._roles[column]
        return _Cell(batch.lines[row], role, batch.cells[role][row])

    def _describe(self, cell: _Cell) -> str:
        text = quoted(cell.text) if cell.text.strip() else "empty"
        return f"On line {cell.line}, {quoted(self._header.title(cell.role))} is {text}"

    def _complaint(self) -> str:
        """The reading that lasted longest is taken to be the one that was meant."""
        decimal, cell = max(self._misfits.items(), key=lambda item: item[1].line)
        other = "comma" if decimal == "point" else "point"
        if np.isnan(_read_column([cell.text], cell.role, other)[0]):
            wanted = {
                "reward": "a plain number (no unit), or TRUE/FALSE or yes/no",
                "count": f"a whole number from 0 to {_LARGEST_COUNT:g}",
            }
            if abs(read_number(cell.text, decimal)) > _LARGEST:
                wanted["reward"] = f"at most {_LARGEST:g} in size"
            return f"{self._describe(cell)}, but must be {wanted[cell.role]}. Mend or remove it."
        source = "--decimal asks for"
        if earlier := self._misfits.get(other):
            source = f"{quoted(earlier.text)} on line {earlier.line} needs"
        return (
            f"{self._describe(cell)}, which needs a decimal {other}, but {source} a decimal "
            f"{decimal}. Write all numbers one way."
        )


def _read_column(cells: list[str], role: str, decimal: str) -> np.ndarray:
    """NaN marks a cell that is not fit for its role."""
    numbers = {text: read_number(text, decimal) for text in set(cells)}
    values = np.fromiter(map(numbers.__getitem__, cells), float, len(cells))
    fit = np.abs(values) <= _LARGEST
    if role == "count":
        fit = (values >= 0) & (values <= _LARGEST_COUNT) & (values == values.round())
    return np.where(fit, values, np.nan)
