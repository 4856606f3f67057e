"""An experiment's log: the rows of a table, in any of the shapes that results come in."""

from typing import Any, NamedTuple

import numpy as np

from bayesband.advice import sources, totals
from bayesband.advice.names import MAX_ARMS, MAX_SEGMENTS, names_in, notes_on_similar, rows_where
from bayesband.advice.number_cells import read_columns, read_number
from bayesband.advice.profiles import Profile, Roles
from bayesband.advice.request import Request, listed, quoted
from bayesband.advice.roles import column_named, roles_in, wide_columns
from bayesband.advice.sheet import Sheet, as_text
from bayesband.advice.text_table import read_text
from bayesband.advice.typed_tables import read_frame, read_parquet, read_workbook

_NUMERIC = "reward", "mean", "count", "failures", "weight", "variance", "std"


class Log(NamedTuple):
    """Each row is one observation, unless `shape` says otherwise."""

    shape: str  # "rows", "totals", "frequencies" or "summaries"
    names: list[str]  # in order of appearance
    titles: dict[str, str]  # of the columns taken, by role
    sheet: Sheet
    notes: list[str]  # what the reader decided, for the user to check
    source: np.ndarray | None  # each row's place in the sheet; None if they are the same
    arm: np.ndarray
    reward: np.ndarray  # in totals, the total of `counts` observations; else their mean
    counts: np.ndarray | None = None
    variance: np.ndarray | None = None

    def in_sheet(self, rows: Any) -> Any:
        return rows if self.source is None else self.source[rows]

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """`values`, which has an entry for each row of the sheet, for each of these."""
        return values if self.source is None else values[self.source]

    def taken(self, rows: np.ndarray) -> "Log":
        """Those rows, and only the arms that they have."""
        numbers: list[Any] = [None if x is None else x[rows] for x in self[7:]]
        present = np.flatnonzero(np.bincount(self.arm[rows]))
        names, arm = [self.names[x] for x in present], np.searchsorted(present, self.arm[rows])
        return Log._make([self.shape, names, *self[2:5], self.in_sheet(rows), arm, *numbers])

    def describe(self, row: int) -> str:
        """A row as a message names it."""
        return (
            f"On {self.sheet.place(self.in_sheet(row))}, arm {quoted(self.names[self.arm[row]])} "
            "has "
            f"{self.reward[row]:.15g} under {quoted(self.titles['reward'])}"
        )


def read_sheet(request: Request, frame: Any = None) -> Sheet:
    """The rows of the request's file, or of `frame`, that are not empty and that --where keeps."""
    sheet = _read_file(request) if frame is None else read_frame(frame)
    sheet = sheet.without_empty_rows() if sheet.columns else sheet
    if not (sheet.columns and len(sheet.lines)):
        raise ValueError("There are no rows below the header. Add some.")
    wanted: dict[int, list[str]] = {}
    for name, value in request.where:
        wanted.setdefault(column_named(sheet, name, "where"), []).append(value)
    if not wanted:
        return sheet
    kept = np.all([rows_where(sheet, place, values) for place, values in wanted.items()], axis=0)
    if not kept.any():
        raise ValueError("No row meets every --where at once. Leave one out.")
    return sheet.taken(np.flatnonzero(kept))


def read_log(sheet: Sheet, seen: list[Profile], request: Request) -> tuple[Log, Roles]:
    """For at most one reward."""
    if request.wide:
        return _read_wide(sheet, seen, request)
    roles = roles_in(sheet, seen, request)
    names, arm = names_in(sheet, roles["arm"], "arm", MAX_ARMS)
    log = _read_long(sheet, roles, names, arm, request, totals.averages_among(names, arm))
    if "" in log.names:
        where = log.sheet.place(log.in_sheet(np.argmax(log.arm == log.names.index(""))))
        raise ValueError(
            f"On {where}, {quoted(log.titles['arm'])} is empty. Name the arm in every row."
        )
    return log._replace(notes=log.notes + notes_on_similar(log.names)), roles


def segments(log: Log, place: int) -> list[tuple[str, Log]]:
    names, codes = names_in(log.sheet, place, "by", MAX_SEGMENTS)
    codes = log.by_row(codes)
    parts = np.split(
        np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes, minlength=len(names)))
    )
    return [(name, log.taken(rows)) for name, rows in zip(names, parts, strict=False) if len(rows)]


def _read_file(request: Request) -> Sheet:
    raw = sources.read_bytes(request)
    if raw.startswith(sources.ZIP):
        return read_workbook(raw, request)
    if raw.startswith(sources.PARQUET):
        return read_parquet(raw, request)
    raw, guess = sources.as_utf8(raw, request)
    return read_text(raw, request)._replace(guessed_encoding=guess)


def _read_long(
    sheet: Sheet, roles: Roles, names: list[str], arm: np.ndarray, request: Request, averages: Any
) -> Log:
    """`averages` are rows to leave out, if their numbers prove to be averages."""
    numeric = {role: roles[role] for role in _NUMERIC if role in roles}
    whole, every_arm = sheet, arm
    if len(averages):
        rows = np.setdiff1d(np.arange(len(arm)), averages)
        sheet, arm = sheet.taken(rows), arm[rows]
    found, decimal, notes = read_columns(
        sheet, {place: role for role, place in numeric.items()}, request
    )
    values = {role: found[place] for role, place in numeric.items()}
    added = [values[role] for role in ("reward", "count", "failures", "weight") if role in values]
    others = [
        place
        for place in range(len(sheet.titles))
        if place not in (roles["arm"], *numeric.values())
    ]
    kept, left_out = totals.without_totals(
        sheet, others, names, arm, added[-1:] if "weight" in values else added
    )
    for row in averages:
        cells = [
            read_number(as_text(whole.columns[place][row].as_py()), decimal)
            for place in numeric.values()
        ]
        if not totals.is_average(cells, [x[kept] for x in values.values()]):
            return _read_long(whole, roles, names, every_arm, request, averages[averages != row])
        left_out.append(
            f"Left out {quoted(names[every_arm[row]])} on {whole.place(row)}, which averages the "
            "other rows."
        )

    titles = {role: sheet.titles[roles[role]] for role in ("arm", *_NUMERIC) if role in roles}
    titles.setdefault("reward", titles.get("mean", ""))
    log = Log("rows", names, titles, sheet, notes + left_out, None, arm, *_shaped(values)[1:])
    log = log._replace(shape=_shaped(values)[0])
    return log.taken(np.flatnonzero(kept)) if len(averages) or not kept.all() else log


def _shaped(values: dict[str, np.ndarray]) -> tuple[Any, ...]:
    """The shape, and the numbers of a `Log`."""
    if "mean" in values:
        variance = values["variance"] if "variance" in values else values["std"] ** 2
        return "summaries", values["mean"], values["count"], variance
    if "weight" in values:
        return "frequencies", values["reward"], values["weight"]
    if "failures" in values:
        return "totals", values["reward"], values["reward"] + values["failures"]
    return "totals" if "count" in values else "rows", values["reward"], values.get("count")


def _read_wide(sheet: Sheet, seen: list[Profile], request: Request) -> tuple[Log, Roles]:
    given = {"by": request.by, "time": request.time}
    roles = {role: column_named(sheet, name, role) for role, name in given.items() if name}
    used = {*roles.values(), *(column_named(sheet, name, "where") for name, _ in request.where)}
    places = wide_columns(seen, used)
    names = [sheet.titles[place] for place in places]
    if len(set(names)) < max(len(names), 2):
        raise ValueError(
            f"--wide needs two or more columns of numbers, each with its own name, but there are "
            f"{listed(names) or 'none'}. If one column names the arms, give it as --arm instead."
        )
    found, _, notes = read_columns(sheet, dict.fromkeys(places, "cell"), request)
    kept, left_out = totals.wide_rows(sheet, places, list(found.values()))
    if unused := [
        x
        for place, x in enumerate(sheet.titles)
        if place not in {*places, *used} and seen[place].is_numbers
    ]:
        left_out.append(f"Left out {listed(unused)}, which seems to number or date the rows.")
    rows = [np.flatnonzero(kept & ~np.isnan(column)).astype(np.int32) for column in found.values()]
    arm = np.repeat(np.arange(len(rows), dtype=np.int32), list(map(len, rows)))
    reward = np.concatenate([x[own] for x, own in zip(found.values(), rows, strict=True)])
    titles = {"reward": "reward"}
    return Log(
        "rows", names, titles, sheet, notes + left_out, np.concatenate(rows), arm, reward
    ), roles
