"""One step of learning: which users have closed, what came late, and how the open ones count."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sqlalchemy as sa

from bayesband.agent.agent import Agent
from bayesband.live.adapter import AgentAdapter
from bayesband.live.inputs import format_times, parse_contexts
from bayesband.live.schema import assignments, events
from bayesband.live.users import (
    Rules,
    Users,
    format_outcomes,
    parse_outcomes,
    read_frame,
    read_users,
)

# The lags are estimated from the latest conversions of closed users, once there are enough.
MIN_CONVERSIONS, _MAX_CONVERSIONS = 100, 5000


class Step(NamedTuple):
    """What a step of learning has to write.

    Attributes:
        closed: the agent that has learnt from the closed users.
        serving: that agent with the open users too.
        rewards: for each user whose reward was settled or corrected, the row to update.
        conversions: for each event that began or ceased to count for a closed user, likewise.
        seen: the numbers of the events that had not been seen before.
    """

    closed: Agent
    serving: Agent
    rewards: list[dict[str, Any]]
    conversions: list[dict[str, Any]]
    seen: list[int]

    def write(self, connection: sa.Connection) -> None:
        """Note in the tables what has been learnt."""
        seen = [{"row": number, "seen": True} for number in self.seen]
        for table, rows in (assignments, self.rewards), (events, self.conversions), (events, seen):
            if rows:
                connection.execute(
                    table.update().where(table.c.number == sa.bindparam("row")), rows
                )


def take_step(
    connection: sa.Connection, rules: Rules, now: Any, load: Callable[[str], Agent]
) -> Step:
    """Work out a step from the database, without writing. `load` gives a stored agent by its role.

    The unseen events are listed first. One that comes later is then looked at again by the next
    step, which finds nothing to correct if this one has counted it.
    """
    is_unseen, is_settled = events.c.seen.is_(None), assignments.c.reward.is_not(None)
    seen = list(connection.scalars(sa.select(events.c.number).where(is_unseen)))
    has_news = assignments.c.id.in_(sa.select(events.c.id).where(is_unseen))
    late = read_users(connection, is_settled & has_news)
    has_begun = assignments.c.at <= sa.literal(
        format_times(np.array([now]))[0], assignments.c.at.type
    )
    waiting = read_users(connection, assignments.c.reward.is_(None) & has_begun)
    is_closed = waiting.table["at"] + rules.window <= now

    late_events, waiting_events = rules.select_events(late), rules.select_events(waiting, now)
    corrected, values = rules.combine(late, late_events), rules.combine(waiting, waiting_events)
    has_changed = (corrected != _read_learnt(late.table, rules)[corrected.columns]).any(axis=1)
    agent = load("closed")
    if has_changed.any():
        agent = _correct(
            connection, rules, load, agent, late.table[has_changed], corrected[has_changed]
        )
    observe_users(agent, waiting.table[is_closed], values[is_closed])

    of_closed = waiting_events[is_closed.to_numpy()[waiting_events.user]]
    marks = pd.concat(
        [_mark_conversions(rules, *x) for x in [(late, late_events), (waiting, of_closed)]]
    )
    serving = copy.copy(agent)
    if (
        AgentAdapter(agent).takes_open_users()
        and len(lags := _find_lags(connection, marks)) >= MIN_CONVERSIONS
    ):
        _observe_open(serving, waiting.table[~is_closed], values.reward[~is_closed], lags, now)
    rewards = _format_rewards(late.table[has_changed], corrected[has_changed])
    rewards += _format_rewards(waiting.table[is_closed], values[is_closed])
    return Step(agent, serving, rewards, _format_marks(marks), seen)


def observe_users(
    agent: Agent, table: pd.DataFrame, values: pd.DataFrame, retracts: bool = False
) -> None:
    """Let an agent observe some users in their order, or take them back."""
    if table.empty:
        return
    adapter, first = AgentAdapter(agent), 0
    names, labels = adapter.get_names_by_text(), adapter.get_context_labels()
    has_contexts = table.context.iloc[0] is not None
    for contexts in parse_contexts(table.context, labels) if has_contexts else [None]:
        rows = slice(first, None if contexts is None else first + len(contexts))
        columns = {name: column.to_numpy()[rows] for name, column in values.items()}
        given = [names[arm] for arm in table.arm.iloc[rows]], columns.pop("reward"), contexts
        if retracts:
            agent.retract(*given, outcomes=columns)
        else:
            agent.observe(*given, table.probability.to_numpy()[rows], outcomes=columns)
        first = rows.stop


def _read_learnt(table: pd.DataFrame, rules: Rules) -> pd.DataFrame:
    """Return the reward and the further outcomes that the agent has learnt for settled users."""
    return parse_outcomes(table.outcomes, list(rules.supports)[1:]).assign(reward=table.reward)


def _correct(
    connection: sa.Connection,
    rules: Rules,
    load: Callable[[str], Agent],
    agent: Agent,
    table: pd.DataFrame,
    values: pd.DataFrame,
) -> Agent:
    """Return the agent with these settled users' values in place of those that it has learnt."""
    if not AgentAdapter(agent).stores_rows():
        try:
            observe_users(agent, table, _read_learnt(table, rules), retracts=True)
            observe_users(agent, table, values)
            return agent
        except ValueError:
            pass
    # A policy that cannot retract, or would refit for each row, learns all closed users again.
    settled = read_frame(connection, assignments.select().where(assignments.c.reward.is_not(None)))
    settled = settled.sort_values(["at", "number"]).set_index("number")
    learnt, agent = _read_learnt(settled, rules), load("initial")
    learnt.update(values.set_axis(table.number))
    observe_users(agent, settled, learnt)
    return agent


def _mark_conversions(rules: Rules, users: Users, counted: pd.DataFrame) -> pd.DataFrame:
    """Return the events whose `counted_from` must change, with their times and its new value."""
    conversions = rules.select_conversions(counted)
    start = (conversions["at"] - conversions.lag).reindex(users.events.index)
    is_changed = start.isna() != users.events.counted_from.isna()
    return users.events[["number", "at"]].assign(counted_from=start)[is_changed]


def _find_lags(connection: sa.Connection, marks: pd.DataFrame) -> np.ndarray:
    """Return the sorted lags of the latest conversions of closed users, after these changes."""
    start = events.c.counted_from
    query = sa.select(events.c.number, events.c.at, start).where(start.is_not(None))
    query = query.order_by(start.desc(), events.c.number.desc()).limit(
        _MAX_CONVERSIONS + len(marks)
    )
    found = pd.concat([read_frame(connection, query), marks]).drop_duplicates("number", keep="last")
    latest = found.dropna().sort_values(["counted_from", "number"]).tail(_MAX_CONVERSIONS)
    return np.sort((latest["at"] - latest.counted_from).to_numpy("m8[us]"))


def _observe_open(
    agent: Agent, table: pd.DataFrame, rewards: pd.Series, lags: np.ndarray, now: Any
) -> None:
    """Count each open user as the share of conversions that come by that user's age.

    The method is from Vernade, Cappé and Perchet, "Stochastic Bandit Models for Delayed
    Conversions" (2017). An arm's shares are rounded to a whole number of users.
    """
    shares = np.searchsorted(lags, (now - table["at"]).to_numpy("m8[us]"), side="right") / len(lags)
    by_arm = pd.DataFrame({"users": shares, "paid": rewards}).groupby(table.arm).sum()
    # Where a user converts at most once, there are at least as many users as conversions.
    adapter = AgentAdapter(agent)
    least = by_arm.paid if adapter.get_supports()["reward"].high == 1 else by_arm.paid > 0
    counts, names = (
        np.maximum(by_arm.users.round(), least).to_numpy(float),
        adapter.get_names_by_text(),
    )
    means = by_arm.paid.to_numpy() / np.maximum(counts, 1)
    agent.observe_summary([names[arm] for arm in by_arm.index], counts, means)


def _format_rewards(table: pd.DataFrame, values: pd.DataFrame) -> list[dict[str, Any]]:
    rows = zip(table.number, values.reward.tolist(), format_outcomes(values), strict=True)
    return [{"row": row, "reward": reward, "outcomes": outcomes} for row, reward, outcomes in rows]


def _format_marks(marks: pd.DataFrame) -> list[dict[str, Any]]:
    rows = zip(marks.number, format_times(marks.counted_from.to_numpy()), strict=True)
    return [{"row": row, "counted_from": text if text[0] != "N" else None} for row, text in rows]
