"""Which column is which, and what to suggest when that cannot be told."""

import re
from typing import NamedTuple

import numpy as np

from bayesband.advice.number_cells import read_number
from bayesband.advice.request import USUAL_NAMES, Request, listed, plain, quoted
from bayesband.advice.sheet import Sheet, distinct, matches, named

Roles = dict[str, int]
"""The position of each column that has a job."""

_PEOPLE = ["users", "unique users", "participants", "recipients", "sample size", "n", "total users"]
_SUMMARY_NAMES = {
    "mean": [["mean", "average", "avg"]],
    "variance": [["variance", "var"]],
    "std": [["std", "sd", "stdev", "stddev", "std dev", "standard deviation"]],
}
_NO_MEASURE = re.compile(
    r"^$|^unnamed|(\b|user|row|visitor|session)id\b|^(user|visitor|round|row|index|no|#|trial)$"
    r"|\b(date|day|week|month|year|hour|time|timestamp|age|zip|postcode|position)$"
)
_AMOUNT = re.compile(
    r"\b(revenue|amount|spend|spent|price|value|profit|gmv|cost|income|minutes|seconds|duration"
    r"|umsatz|usd|eur|gbp|dollars)\b|[$€£]"
)
_ARM_WORD = re.compile(r"control|treatment|test|variant|[a-z]|old|new")
_MOST_ARMS_SUGGESTED = 100


class Profile(NamedTuple):
    """A column, from a sample of its rows."""

    title: str
    texts: list[str]
    numbers: np.ndarray  # NaN where a cell is none
    blank: np.ndarray

    @property
    def is_numbers(self) -> bool:
        return bool(np.isfinite(self.numbers).sum() > 0.8 * (~self.blank).sum())

    @property
    def is_binary(self) -> bool:
        return self.is_numbers and bool(np.isin(self.known, [0, 1]).all())

    @property
    def known(self) -> np.ndarray:
        return self.numbers[np.isfinite(self.numbers)]

    @property
    def is_measure(self) -> bool:
        """Numbers that neither name nor date the rows."""
        steps = np.diff(self.known)
        is_running = ((steps == 1).all() and len(steps) > 3) or (
            (steps > 0).all() and len(steps) > 30
        )
        return self.is_numbers and not is_running and not _NO_MEASURE.search(plain(self.title))

    def could_count(self, reward: "Profile") -> bool:
        both = np.isfinite(self.numbers) & np.isfinite(reward.numbers)
        own, totals = self.numbers[both], reward.numbers[both]
        is_whole = np.mean(own % 1 == 0) > 0.7 if both.any() else False
        return bool(self.is_measure and is_whole and (own >= totals).all() and (own > 1).any())


def profiles(sheet: Sheet) -> list[Profile]:
    def number(text: str) -> float:
        point, comma = (read_number(text, mark) for mark in ("point", "comma"))
        return point if np.isnan(comma) or point % 1 == 0 else comma

    found = []
    for title, column in zip(sheet.titles, sheet.sample().columns, strict=True):
        texts, codes = distinct(column)
        numbers, blank = np.array([number(x[:100]) for x in texts]), [not x.strip() for x in texts]
        found.append(Profile(title, texts, numbers[codes], np.array(blank, bool)[codes]))
    return found


def is_amount(title: str) -> bool:
    return bool(_AMOUNT.search(plain(title)))


def column_named(sheet: Sheet, name: str, flag: str) -> int:
    found = named(sheet.titles, name)
    if len(found) == 1:
        return found[0]
    if found:
        raise ValueError(
            f"Two columns have the name {name!r}. Rename one, and give it as --{flag}."
        )
    raise ValueError(
        f"No column has the name {name!r}. Give one of {listed(sheet.titles, 20)} as --{flag}."
    )


def roles_in(sheet: Sheet, seen: list[Profile], request: Request) -> Roles:
    """For at most one reward. Columns that are not given go by their usual names."""
    given = {
        role: getattr(request, role)
        for role in ("arm", "count", "failures", "weight", *_SUMMARY_NAMES)
    }
    given |= {"reward": next(iter(request.reward), None), "by": request.by, "time": request.time}
    roles = {role: column_named(sheet, name, role) for role, name in given.items() if name}
    if len(set(roles.values()) - {roles.get("time")}) < len(roles) - ("time" in roles) - (
        roles.get("by", -1) == roles.get("time")
    ):
        raise ValueError("Two of the flags name one column. Give each its own.")

    def usual(groups: object) -> list[int]:
        free = ["" if place in roles.values() else x for place, x in enumerate(sheet.titles)]
        return matches(free, groups)  # type: ignore[arg-type]

    options = {role: usual(USUAL_NAMES[role]) for role in ("arm", "reward") if role not in roles}
    summary = {role: found[0] for role, x in _SUMMARY_NAMES.items() if len(found := usual(x)) == 1}
    if "mean" in roles or (options.get("reward") == [] and "mean" in summary and len(summary) > 1):
        del options["reward"]
        roles |= {} if "mean" in roles else dict(list(summary.items())[:2])
    roles |= {role: found[0] for role, found in options.items() if len(found) == 1}
    if request.count is None and not {"failures", "weight"} & set(roles):
        options["count"] = usual(USUAL_NAMES["count"])
        totals = "mean" in roles or ("reward" in roles and not seen[roles["reward"]].is_binary)
        if not options["count"] and len(failures := usual([["failures"]])) == 1:
            roles["failures"] = failures[0]
        elif not options["count"] and totals:
            options["count"] = usual([_PEOPLE, ["size"] * ("mean" in roles)])
        if len(options["count"]) == 1:
            roles["count"] = options["count"][0]
        elif not options["count"] and "mean" not in roles:
            del options["count"]
    if open_roles := {role: found for role, found in options.items() if role not in roles}:
        raise ValueError(_suggestion(seen, request, roles, open_roles))
    if "mean" in roles and "count" not in roles:
        raise ValueError("A summary needs its --count. Leave out --no-count.")
    return roles


def wide_columns(seen: list[Profile], used: set[int]) -> list[int]:
    return [
        place
        for place, x in enumerate(seen)
        if place not in used and (x.is_measure or (x.blank.all() and x.title))
    ]


def _suggestion(
    seen: list[Profile], request: Request, roles: Roles, open_roles: dict[str, list[int]]
) -> str:
    """One message: what is unclear, every candidate, and a whole command if one makes sense."""
    if "arm" in open_roles and not request.reward and _looks_wide(seen, roles):
        command = request.but(wide=True).command()
        return (
            f"Each of {listed([x.title for x in seen if x.is_measure])} seems to be an arm. If "
            f"so: {command}"
        )
    chosen, parts = dict(roles), []
    for role, usual in open_roles.items():
        found = usual or _candidates(role, seen, chosen)
        titles = [seen[place].title for place in found]
        if len(usual) == 2:
            parts.append(f"Both {quoted(titles[0])} and {quoted(titles[1])} could be the {role}.")
        else:
            parts.append(
                f"The {role} could be {listed(titles)}."
                if found
                else f"No column looks like the {role}."
            )
        chosen |= {role: found[0]} if found else {}
    all_titles = [x.title for x in seen]
    parts.append(f"The columns are {listed(all_titles, 20)}.")
    if not set(open_roles) <= set(chosen):
        return " ".join([*parts, "It needs an arm and a numeric reward in each row, or --wide."])
    if any(len(named(all_titles, all_titles[chosen[role]])) != 1 for role in open_roles):
        return " ".join([*parts, "Rename the columns so that each has a name of its own."])

    flags: dict[str, object] = {role: all_titles[chosen[role]] for role in open_roles}
    if "reward" in chosen:
        reward = seen[chosen["reward"]]
        flags["reward"] = (reward.title,)
        is_settled = {"count", "failures", "weight"} & set(chosen) or request.count == ""
        counts = [
            x
            for place, x in enumerate(seen)
            if place not in chosen.values() and x.could_count(reward)
        ]
        is_short = len(reward.numbers) <= 60 * len(seen[chosen["arm"]].texts)
        if counts and not is_settled and is_short and not reward.is_binary:
            flags["count"] = counts[0].title
            parts.insert(-1, f"The count could be {listed([x.title for x in counts])}.")
        if is_amount(reward.title) and ("count" in flags or "count" in chosen):
            return " ".join([*parts, "Totals of an amount need a variance: see --mean."])
    return " ".join([*parts, f"For example: {request.but(**flags).command()}"])


def _candidates(role: str, seen: list[Profile], chosen: Roles) -> list[int]:
    free = {place: x for place, x in enumerate(seen) if place not in chosen.values() and x.title}
    if role == "arm":

        def could_be(x: Profile) -> bool:
            is_repeated = 2 * len(x.texts) <= len(x.numbers)
            is_name = not x.is_numbers and not any(
                re.search(r"\d[-/.:]\d", text) for text in x.texts
            )
            return 1 < len(x.texts) <= _MOST_ARMS_SUGGESTED and (
                is_name or (x.is_numbers and is_repeated)
            )

        fit = [place for place, x in free.items() if could_be(x)]
        return sorted(
            fit,
            key=lambda p: (
                free[p].is_numbers,
                free[p].is_binary,
                _is_dated(free[p]),
                len(free[p].texts),
            ),
        )
    fit = [place for place, x in free.items() if x.is_measure and not x.blank.any()]
    if role == "count":
        return [place for place in fit if (free[place].known % 1 == 0).all()]
    fit = [place for place in fit if len(free[place].texts) > 1]
    # A column that another could be the count of comes before that other.
    is_count = {p: any(free[p].could_count(free[q]) for q in fit if q != p) for p in fit}
    return sorted(fit, key=lambda p: (not free[p].is_binary, is_count[p], is_amount(free[p].title)))


def _is_dated(column: Profile) -> bool:
    return bool(re.search(r"\b(date|day|week|month|year|hour|time)", plain(column.title)))


def _looks_wide(seen: list[Profile], roles: Roles) -> bool:
    measures = [x for x in seen if x.is_measure]
    if len(measures) < 2 or roles.keys() - {"by", "time"}:
        return False
    titles = [plain(x.title) for x in measures]
    stems = {re.sub(r"\d+$|\b[a-z]$", "", title) for title in titles}
    has_names = any(
        not x.is_numbers and 1 < len(x.texts) <= len(x.numbers) / 2 and not _is_dated(x)
        for x in seen
    )
    is_alike = len(stems) == 1 or all(map(_ARM_WORD.fullmatch, titles))
    return not has_names and (is_alike or all(x.is_binary or x.blank.any() for x in measures))
