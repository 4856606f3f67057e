"""The sheets of an xlsx workbook, as a spreadsheet shows them."""

import io
import posixpath
import re
import zipfile
from typing import Any
from xml.etree import ElementTree

import numpy as np

from bayesband.advice.request import Request, listed, plain
from bayesband.advice.tables.sheet import (
    LINES_TO_HEADER,
    Sheet,
    as_column,
    as_text,
    find_header,
    require_few_columns,
    trimmed,
)
from bayesband.advice.tables.sources import DAMAGE, WORKBOOK, damaged

MAX_WORKBOOK_BYTES, MAX_CELLS = 2**28, 10_000_000

# This matches a cell that has content, and gives its column and its row.
_CELL = rb"<(?:\w+:)?c\s(?=[^>]*\br=[\"']([A-Za-z]+)(\d+))[^>]*(?<!/)>"
_ERROR = re.compile(_CELL.replace(rb"[^>]*(?<!/)>", rb"[^>]*\bt=[\"']e[\"'][^>]*>.*?(#[^<]*)"))
_BARE_FORMULA = re.compile(
    _CELL.replace(rb"[^>]*(?<!/)>", rb"(?![^>]*\bt=[\"']str)[^>]*>")
    + rb"<(?:\w+:)?f\b[^>]*>([^<]*)(?:</[\w:]+>)?(?:<(?:\w+:)?v\s*/>|<v></v>)?</(?:\w+:)?c>"
)


def read_workbook(raw: bytes, request: Request) -> dict[str, Sheet]:
    """Return the sheet that the request asks for or, with --arm-per-sheet, all, by name."""
    import python_calamine

    try:
        archive = zipfile.ZipFile(io.BytesIO(raw))
        _require_small_workbook(archive, request.file)
        book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(raw))
        paths = _find_sheet_paths(archive)
        cells = {
            sheet.name: _read_cells(sheet, archive.read(paths[sheet.name]))
            for sheet in _choose_sheets(book, request)
        }
    except (*DAMAGE, KeyError, ElementTree.ParseError, python_calamine.CalamineError) as error:
        raise damaged(request.file, error) from None
    return {name: _to_sheet(*found, request) for name, found in cells.items()}


def _choose_sheets(book: Any, request: Request) -> list[Any]:
    """Return the sheets with cells that are asked for. Hidden ones must be asked for by name."""
    shown = [x.name for x in book.sheets_metadata if x.visible == type(x.visible).Visible]
    named = [name for name in book.sheet_names if plain(name) == plain(request.sheet or "")]
    chosen = named if request.sheet else shown
    sheets = [book.get_sheet_by_name(name, load_merged_cells=True) for name in chosen]
    filled = [sheet for sheet in sheets if sheet.height]
    if len(filled) == 1 or (filled and request.arm_per_sheet):
        return filled
    fault = "several sheets" if filled else "no sheet with cells"
    fault += " of that name" * bool(request.sheet)
    example = request.replace(sheet=filled[0].name if filled else book.sheet_names[0]).command()
    other = "   If each is an arm, pass --arm-per-sheet." * bool(filled)
    raise ValueError(
        f"{request.file} has {fault}. It has {listed(book.sheet_names)}. Try: {example}{other}"
    )


def _find_sheet_paths(archive: zipfile.ZipFile) -> dict[str, str]:
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.get("Id"): posixpath.join("xl", link.get("Target", "")) for link in links}
    return {
        sheet.get("name", ""): targets[link].lstrip("/")
        for sheet in ElementTree.fromstring(archive.read(WORKBOOK)).iterfind(".//{*}sheet")
        for name, link in sheet.items()
        if name.endswith("}id")
    }


def _read_cells(sheet: Any, xml: bytes) -> tuple[list[list[Any]], list[Any]]:
    """Return the rows and the merged ranges. The reader leaves errors and bare formulas empty."""
    rows = sheet.to_python(skip_empty_area=False)
    faults = _ERROR.findall(xml) if b"#" in xml else []
    if re.search(rb"<(?:\w+:)?f\b", xml):
        faults += [(*cell, b"=" + formula) for *cell, formula in _BARE_FORMULA.findall(xml)]
    for letters, number, text in faults:
        row, column = int(number) - 1, _column_number(letters) - 1
        rows += [[] for _ in range(row + 1 - len(rows))]
        rows[row] += [""] * (column + 1 - len(rows[row]))
        rows[row][column] = text.decode(errors="replace")
    width = max(map(len, rows), default=0)
    return [row + [""] * (width - len(row)) for row in rows], sheet.merged_cell_ranges or []


def _to_sheet(rows: list[list[Any]], merged: list[Any], request: Request) -> Sheet:
    head = [trimmed(map(as_text, row)) for row in rows[:LINES_TO_HEADER]]
    if not any(head):
        raise ValueError(f"The sheet has no header in its first {LINES_TO_HEADER} rows. Add one.")
    header = find_header(head, request)
    require_few_columns(len(head[header]))
    # A cell that is merged down a column holds for all its rows.
    for (top, column), (bottom, _) in merged:
        for row in rows[top + 1 : bottom + 1] if top > header and column < len(rows[0]) else []:
            row[column] = rows[top][column]
    cells = list(zip(*rows[header + 1 :], strict=True)) or [()] * len(head[header])
    columns = list(map(as_column, cells[: len(head[header])]))
    return Sheet(head[header], columns, np.arange(header + 2, len(rows) + 1), "row")


def _require_small_workbook(archive: zipfile.ZipFile, name: str) -> None:
    """Refuse a workbook that would expand past the limits.

    Its reader holds every cell up to the furthest, and a copy of a shared text for each use.
    """
    cells, size = 0, sum(member.file_size for member in archive.infolist())
    if size <= MAX_WORKBOOK_BYTES:
        parts = {path: archive.read(path) for path in archive.namelist()}
        shared = next((xml for path, xml in parts.items() if "sharedstrings" in path.lower()), b"")
        lengths = list(map(len, re.split(rb"<(?:\w+:)?si[ >/]", shared)[1:]))
        for xml in (xml for xml in parts.values() if b"sheetData" in xml):
            filled = re.findall(_CELL, xml)
            width = max(map(_column_number, {letters for letters, _ in filled}), default=0)
            cells += width * max(map(int, {number for _, number in filled}), default=0)
            uses = map(int, re.findall(rb"t=[\"']s[\"'][^>]*>\s*<[\w:]+>(\d+)", xml))
            size += sum(lengths[use] for use in uses if use < len(lengths)) // 8
    if size > MAX_WORKBOOK_BYTES or cells > MAX_CELLS:
        raise ValueError(
            f"{name} expands past the limit of {MAX_WORKBOOK_BYTES >> 20} MB or {MAX_CELLS:,} "
            "cells for a workbook. Save the sheet as CSV."
        )


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(letters.upper()[::-1]))
