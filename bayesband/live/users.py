"""Reading users and their events from the database, and working out what each user has paid."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sqlalchemy as sa

from bayesband.core.capabilities import SupportsPosterior, supports
from bayesband.core.validation import FINITE, Domain
from bayesband.live.schema import assignments, events

# Machines' clocks differ, so an event may seem to come this long before its own assignment.
CLOCK_SLACK = pd.Timedelta(minutes=5)
_TYPES: dict[str, Any] = {
    "at": "M8[us]",
    "counted_from": "M8[us]",
    "reward": float,
    "probability": float,
}


class Users(NamedTuple):
    """Some assignments in the order of their times, and all their events.

    Attributes:
        table: a row for each user, with the columns of the assignments.
        events: a row for each event, with its user's row as `user` and its time after the
            assignment as `lag`.
    """

    table: pd.DataFrame
    events: pd.DataFrame


class Rules(NamedTuple):
    """How a user's events make that user's reward and further outcomes.

    Attributes:
        window: how long after the assignment an event counts.
        supports: the values that the agent accepts, for "reward" and each further outcome.
        has_model: whether the policy says what kind of rewards it takes.
    """

    window: pd.Timedelta
    supports: Mapping[str, Domain]
    has_model: bool

    @classmethod
    def of(cls, window: pd.Timedelta, policy: Any, accepted: Mapping[str, Domain]) -> "Rules":
        """Return the rules for a policy that accepts these values."""
        return cls(
            window, accepted, supports(policy, SupportsPosterior) or accepted["reward"] != FINITE
        )

    def select_events(self, users: Users, now: Any = None) -> pd.DataFrame:
        """Return the events within their users' windows, up to `now` if that is given."""
        found = users.events
        is_inside = found.lag.between(-CLOCK_SLACK, self.window)
        found = found[is_inside if now is None else is_inside & (found["at"] <= now)]
        return found.sort_values(["at", "number"])

    def combine(self, users: Users, found: pd.DataFrame) -> pd.DataFrame:
        """Return each user's reward and further outcomes, given the events that count.

        They are the sums of the events' values. Where values are bounded, as conversions are, a
        user counts once and has the highest.
        """
        given = parse_outcomes(found.outcomes, list(self.supports)[1:]).assign(reward=found.reward)
        combined = {}
        for name, support in self.supports.items():
            by_user = given[name].groupby(found.user)
            combined[name] = by_user.max() if np.isfinite(support.high) else by_user.sum()
            if not self.has_model:
                are_conversions = given[name].isin([0, 1]).groupby(found.user).all()
                combined[name] = combined[name].mask(are_conversions, by_user.max())
        return pd.DataFrame(combined, dtype=float).reindex(users.table.index, fill_value=0.0)

    def select_conversions(self, found: pd.DataFrame) -> pd.DataFrame:
        """Return those of the events that count which added to a reward."""
        paid = found[found.reward != 0]
        return paid.drop_duplicates("user") if np.isfinite(self.supports["reward"].high) else paid


def read_users(connection: sa.Connection, condition: sa.ColumnElement[bool]) -> Users:
    """Return the users whose assignments meet a condition."""
    table = read_frame(connection, assignments.select().where(condition))
    table = table.sort_values(["at", "number"], ignore_index=True)
    of_users = events.c.id.in_(sa.select(assignments.c.id).where(condition))
    found = read_frame(connection, events.select().where(of_users))
    found["user"] = pd.Index(table["id"]).get_indexer(found["id"])
    # Another process may have assigned a user between the two queries.
    found = found[found.user >= 0]
    return Users(table, found.assign(lag=found["at"] - table["at"].to_numpy()[found.user]))


def read_frame(connection: sa.Connection, query: sa.Select) -> pd.DataFrame:
    """Return a query's rows, with times and numbers in NumPy's types even if there are none."""
    with connection.execute(query) as result:
        # The driver's plain tuples are several times quicker to gather than SQLAlchemy's rows.
        names, rows = list(result.keys()), result.cursor.fetchall()
    cells = np.array(rows, object).reshape(len(rows), len(names))
    columns = (
        np.asarray(x, _TYPES.get(name, object)) for name, x in zip(names, cells.T, strict=True)
    )
    return pd.DataFrame(
        {n: pd.Series(x, dtype=x.dtype) for n, x in zip(names, columns, strict=True)}
    )


def format_outcomes(values: pd.DataFrame) -> list[str | None]:
    """Return each row's further outcomes as a JSON object, or None if there are none."""
    values = values.drop(columns="reward", errors="ignore")
    return list(map(json.dumps, values.to_dict("records"))) if values.size else [None] * len(values)


def parse_outcomes(texts: pd.Series, names: list[str]) -> pd.DataFrame:
    """Return what `format_outcomes` was given. An outcome that a row does not name is 0."""
    rows = [json.loads(text or "{}") for text in texts] if names else None
    return pd.DataFrame(rows, texts.index, names, float).fillna(0.0)
