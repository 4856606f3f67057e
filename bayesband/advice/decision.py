"""From a request to a table of the arms, the arm to play next, and what to doubt."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bayesband.advice import doubts
from bayesband.advice.fitting import model_for
from bayesband.advice.laws import Evidence, posterior
from bayesband.advice.log import Log, read_sheet, segments
from bayesband.advice.misreadings import checked_log
from bayesband.advice.names import places_of
from bayesband.advice.profiles import profiles
from bayesband.advice.request import Request, listed, quoted
from bayesband.advice.standing import best_and_loss, lifts
from bayesband.numerics.standard_errors import Z_95

_MANY_SEGMENTS = 5


class Finding(NamedTuple):
    """The answer for one reward in one segment."""

    reward: str
    segment: str | None
    model: str
    next: str
    columns: dict[str, Any]  # of the table
    control: str | None
    notes: list[str]
    log: Log
    time: int | None  # the column to plot the trend by


def findings(request: Request, frame: Any = None) -> list[Finding]:
    sheet = read_sheet(request, frame)
    seen, found = profiles(sheet), []
    for reward in dict.fromkeys(request.reward) or [None]:
        log, roles = checked_log(sheet, seen, request.but(reward=(reward,) if reward else ()))
        model, planned = model_for(log, request), doubts.planned_shares(request.split, log.names)
        parts: list[Any] = segments(log, roles["by"]) if "by" in roles else [(None, log)]
        notes = log.notes + _on_reading(log, [name or "" for name, _ in parts])
        control = None if request.control is None else _control(request.control, log.names)
        for segment, part in parts:
            next_arm, columns, more = _judged(part, model, request, control)
            more += doubts.on_split(part.names, columns["count"], planned)
            answer = model, next_arm, columns, control, notes + more, part, roles.get("time")
            found.append(Finding(log.titles["reward"], segment, *answer))
    return found


def _judged(
    log: Log, model: str, request: Request, control: str | None
) -> tuple[str, dict[str, Any], list[str]]:
    evidence, sign = Evidence.of(log), -1 if request.lower_is_better else 1
    law = posterior(model, evidence)
    aimed, (lower, upper) = law._replace(sign=sign), law.at([-Z_95, Z_95]).T
    best, loss = best_and_loss(aimed)
    columns = {"arm": log.names, "count": evidence.count.astype(np.int64), "mean": law.mean()}
    columns |= {"lower": lower, "upper": upper, "probability_best": best, "expected_loss": loss}
    notes = doubts.on_model(log, evidence, model) + doubts.on_one_row(log, model, sign, best)
    notes += doubts.on_equal_rewards(log.names, law)
    if control in log.names:
        place = log.names.index(control)
        columns |= lifts(aimed, place)
        if np.isnan(columns["lift"]).all() and len(log.names) > 1:
            notes.append(
                f"There is no lift, since the mean of the control {quoted(control)} may be zero."
            )
        elif upper[place] < 0:
            notes.append("The control's mean is below zero, so a positive lift is a lower mean.")
    elif control is not None:
        columns |= dict.fromkeys(lifts(aimed, 0), np.full(len(best), np.nan))
        notes.append(f"There is no lift, since the control {quoted(control)} has no row here.")

    tail = min(0.5, 1 / (evidence.count.sum() + 1))
    scores = np.nan_to_num(aimed.at(-special.ndtri(tail))[:, 0], nan=np.inf, posinf=np.inf)
    row = np.random.default_rng(request.seed).choice(np.flatnonzero(scores == scores.max()))
    return log.names[row], columns, notes


def _control(wanted: str, names: list[str]) -> str:
    if len(found := places_of(wanted, names)) != 1:
        raise ValueError(
            f"There is no arm {quoted(wanted)}. Give one of {listed(names)} as --control."
        )
    return names[found[0]]


def _on_reading(log: Log, segment_names: list[str]) -> list[str]:
    notes, encoding = [], log.sheet.guessed_encoding
    odd = [
        name for name in [*log.names, *segment_names, *log.titles.values()] if not name.isascii()
    ]
    if encoding and odd:
        notes.append(
            f"The file is not UTF-8, and was read as {encoding}. If {quoted(odd[0])} is misspelt, "
            "give its --encoding."
        )
    if len(segment_names) >= _MANY_SEGMENTS:
        notes.append(
            f"Among {len(segment_names)} segments, some will seem to differ by luck alone: about "
            "one "
            "in ten of equal pairs shows a winner at 95%. Confirm a surprise in a new test."
        )
    if log.shape == "rows" and len(log.arm) == len(log.names):
        notes.append("Each arm has one row. If the rows are totals, name their --count column.")
    return notes
