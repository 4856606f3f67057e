"""The cells of a text table as people save it: its encoding, separator, header and rows."""

import csv
import gzip
import io
import itertools
import math
import operator
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

MAX_BYTES = 2**31
MAX_LINES = 30_000_000

# A name in an earlier group wins. Two names from one group are for the user to choose between.
USUAL_NAMES = {
    "arm": (["arm"], ["variant", "group"], ["variation", "treatment"]),
    "reward": (
        ["reward"],
        ["clicks", "conversions"],
        ["click", "conversion", "converted", "successes"],
        ["revenue"],
    ),
    "count": (["count"], ["impressions", "visitors"], ["trials"]),
}

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SEPARATORS = ",;\t|"
_LINES_TO_HEADER = 100
_ROWS_A_BATCH = 2**16
_BYTES_A_READ = 2**18
_NOT_TEXT = {".xlsx", ".xlsm", ".xls", ".ods", ".numbers", ".parquet", ".zip"}


class Header(NamedTuple):
    line: int
    separator: str
    cells: list[str]
    columns: dict[str, int]  # the position of the arm, the reward and, if there is one, the count

    def title(self, role: str) -> str:
        return self.cells[self.columns[role]]


class Batch(NamedTuple):
    lines: list[int]
    cells: dict[str, list[str]]  # by role


def read_sheet(path: Path, wanted: Mapping[str, str | None]) -> tuple[Header, Iterator[Batch]]:
    """The header, and the rows below it that are not empty.

    `wanted` has a column name for each role: None for a usual name, and "" for no such column.
    """
    text = io.TextIOWrapper(io.BytesIO(_as_utf8(path)), "utf-8", newline="")
    head = list(itertools.islice(text, _LINES_TO_HEADER))
    header = _find_header(head, wanted)
    return header, _batches(itertools.chain(head[header.line :], text), header)


def quoted(text: str) -> str:
    """A user's text for a message: on one line, and not too long."""
    return repr(text if len(text) <= 100 else text[:97] + "...")


def _as_utf8(path: Path) -> bytes:
    import charset_normalizer

    advice = "Save it as CSV, in UTF-8."
    if path.suffix.lower() in _NOT_TEXT:
        raise ValueError(f"{path} is not a text table. {advice}")
    # The library ranks by likeness to prose, which a table of symbols and short names lacks.
    readings = charset_normalizer.from_bytes(
        _read_within_limits(path),
        cp_isolation=_ENCODINGS,
        threshold=math.inf,
        preemptive_behaviour=False,
    )
    if not readings:
        raise ValueError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. {advice}")
    return min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding)).output()


def _read_within_limits(path: Path) -> bytes:
    """A first pass only measures, so that a file past the limits never fills the memory."""
    _require_within_limits(path, path.stat().st_size, lines=0)
    with path.open("rb") as opened:
        zipped = opened.peek(2).startswith(b"\x1f\x8b")
        file = opened if opened.seekable() else io.BytesIO(opened.read(MAX_BYTES + 1))
        source = gzip.GzipFile(fileobj=file) if zipped else file
        lines = 0
        try:
            while block := source.read(_BYTES_A_READ):
                end = ord("\n") if b"\n" in block else ord("\r")
                lines += int(np.count_nonzero(np.frombuffer(block, np.uint8) == end))
                _require_within_limits(path, source.tell(), lines)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"{path} is cut short or damaged: {error}. Copy it again.") from None
        size = source.tell()
        source.seek(0)
        return source.read(size)


def _require_within_limits(path: Path, size: int, lines: int) -> None:
    if size > MAX_BYTES or lines > MAX_LINES:
        limit = f"{MAX_BYTES:,} bytes of text" if size > MAX_BYTES else f"{MAX_LINES:,} lines"
        raise ValueError(
            f"{path} has over the limit of {limit}. Sum it to a row for each arm, with a count "
            "column, or take a shorter period."
        )


def _find_header(head: list[str], wanted: Mapping[str, str | None]) -> Header:
    """The first row that names an arm and a reward, under whichever separator shows them."""
    rows = sorted(row for separator in _SEPARATORS for row in _leading_rows(head, separator))
    if not rows:
        fault = f"has no header in its first {_LINES_TO_HEADER} lines" if head else "is empty"
        raise ValueError(f"The file {fault}. It needs column names, and then rows.")

    def likeness(row: tuple[int, str, list[str]]) -> tuple[int, int]:
        # Failing that, the widest row that comes nearest is the one to show in the message.
        roles = sum(bool(_matches(row[2], role, wanted[role])) for role in ("arm", "reward"))
        return roles, 0 if roles == 2 else len(row[2])

    line, separator, cells = max(rows, key=likeness)
    columns: dict[str, int] = {}
    for role, name in wanted.items():
        found = _matches(cells, role, name)
        if not name:
            claimed = [i for r, n in wanted.items() if n for i in _matches(cells, r, n)]
            found = [i for i in found if i not in claimed]
        if len(found) > 1:
            both = " and ".join(quoted(cells[i]) for i in found[:2])
            remedy = "Rename one" if len({_plain(cells[i]) for i in found}) == 1 else "Choose one"
            raise ValueError(f"Both {both} could be the {role}. {remedy}, and give it as --{role}.")
        if found:
            columns[role] = found[0]
        elif name or role != "count":
            raise ValueError(_missing_column(role, name, line, cells))
    if len(set(columns.values())) < len(columns):
        raise ValueError("Two of --arm, --reward and --count name one column. Give each its own.")
    return Header(line, separator, cells, columns)


def _leading_rows(head: list[str], separator: str) -> Iterator[tuple[int, str, list[str]]]:
    reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield reader.line_num, separator, cells
    except csv.Error:
        # If this separator is the right one, reading the rows meets the fault again and names it.
        return


def _matches(cells: list[str], role: str, name: str | None) -> list[int]:
    if name in cells and name:
        return [i for i, cell in enumerate(cells) if cell == name]
    plain = list(map(_plain, cells))
    for names in USUAL_NAMES[role] if name is None else [[_plain(name)]]:
        if found := [i for i, cell in enumerate(plain) if cell and cell in names]:
            return found
    return []


def _plain(title: str) -> str:
    return " ".join(title.casefold().split())


def _missing_column(role: str, name: str | None, line: int, cells: list[str]) -> str:
    usual = ", ".join(itertools.chain(*USUAL_NAMES[role]))
    sought = f"a usual name for the {role} ({usual})" if name is None else f"the name {name!r}"
    listed = ", ".join(map(quoted, cells[:20])) + ", ..." * (len(cells) > 20)
    return (
        f"No column has {sought}. The header seems to be line {line}: {listed}. "
        f"Give one of these as --{role}."
    )


def _batches(text: Iterator[str], header: Header) -> Iterator[Batch]:
    # pandas would pad a row that is cut short, and cannot say which line a row came from.
    reader = csv.reader(text, delimiter=header.separator, skipinitialspace=True, strict=True)
    pick = operator.itemgetter(*header.columns.values())
    width, reward, roles = len(header.cells), header.columns["reward"], list(header.columns)
    line = header.line + 1
    while True:
        first_line = line
        lines: list[int] = []
        cells: list[str] = []
        try:
            for row in itertools.islice(reader, _ROWS_A_BATCH):
                if (len(row) == width and row[reward].strip()) or _holds_data(row, header, line):
                    lines.append(line)
                    cells += pick(row)
                line = header.line + reader.line_num + 1
        except csv.Error as error:
            raise ValueError(
                f"The row on line {line} is cut short, or has a stray quotation mark ({error}). "
                "Mend or remove it."
            ) from None
        if line == first_line:
            return
        if lines:
            yield Batch(lines, {role: cells[i :: len(roles)] for i, role in enumerate(roles)})


def _holds_data(row: list[str], header: Header, line: int) -> bool:
    """False for an empty row. One that does not fit the header is refused."""
    width = len(header.cells)
    if not "".join(row).strip():
        return False
    if len(row) >= width and not "".join(row[width:]).strip():
        return True
    remedy = (
        "It may be cut short: mend or remove it."
        if len(row) < width
        else f"Put quotation marks around a cell that holds {header.separator!r}."
    )
    raise ValueError(
        f"The header has {width} cells, but line {line} has {len(row)}: "
        f"{quoted(header.separator.join(row))}. {remedy}"
    )
