"""The `LiveExperiment` that users hold. Each call is applied whole or not at all."""

import copy
import io
import json
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
import pandas as pd
import sqlalchemy as sa

from bayesband.advice.advise import Advice, advise
from bayesband.agent.agent import Agent
from bayesband.agent.arms import Name, as_list
from bayesband.agent.columns import require_bounded
from bayesband.core.outcomes import as_columns, require_known
from bayesband.core.protocols import Policy
from bayesband.core.pytrees import as_setting
from bayesband.core.tables import align_rows, is_table
from bayesband.core.validation import POSITIVE, as_numbers, require_one_per_row
from bayesband.live import inputs, schema
from bayesband.live.adapter import AgentAdapter
from bayesband.live.database import Database, write_agents
from bayesband.live.learning import take_step
from bayesband.live.users import Rules, format_outcomes, read_users

# A query may hold this many values under any build of SQLite.
_IDS_PER_QUERY = 900


_FIND_REVISION = sa.select(*schema.experiment.c["schema_version", "revision", "has_zone"])
_FIND_ASSIGNED = sa.select(*schema.assignments.c["id", "arm", "probability"]).where(
    schema.assignments.c.id.in_(sa.bindparam("ids", expanding=True))
)
# A web request asks for one id, and one query then tells all.
_FIND_BOTH = _FIND_REVISION.add_columns(*schema.assignments.c["arm", "probability"]).outerjoin_from(
    schema.experiment, schema.assignments, schema.assignments.c.id == sa.bindparam("id")
)


class _Serving(NamedTuple):
    """This process's copy of the agent that assigns, and the revision that it was read at."""

    revision: int
    agent: Agent


class LiveExperiment:
    """An agent with users, time and a database. Make one with `create`, or `open` it.

    An id keeps its arm. Its reward is what its events bring within a window after the assignment,
    and 0 if there are none. Any number of processes and threads may assign, record and learn at
    once, and any of them may be killed. A refused call changes nothing.

    Ids are text or whole numbers, and a number is the same id as its digits. Times are datetimes or
    ISO text, either all with a zone or all without: the first call decides, and "now" has one.

    >>> import tempfile, bayesband as bb
    >>> agent = bb.Agent(bb.Thompson(bb.BetaBernoulli()), ["old", "new"], seed=0)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     with bb.LiveExperiment.create(f"{folder}/test.db", agent, window="7d") as live:
    ...         arms = live.assign(["ada", "bo", "ada"], at="2025-03-01").arm
    ...         live.record("bo", at="2025-03-04")
    ...         live.learn(now="2025-03-08")
    ...         print(arms[0] == arms[2], live.log(now="2025-03-08").reward.tolist())
    True [0.0, 1.0]
    """

    def __init__(self, _database: Database, _policy: Policy | None, _seed: Any) -> None:
        self._database, self._policy, self._lock = _database, _policy, threading.RLock()
        self._seeds = np.random.default_rng(_seed)
        settings = _database.read_settings()
        self._window = pd.Timedelta(seconds=settings.window_seconds)
        floor = json.loads(settings.floor)
        self._floor = dict(floor) if isinstance(floor, list) else floor
        self._serving = _Serving(-1, None)  # type: ignore[arg-type]
        self._refresh()

    @classmethod
    def create(
        cls,
        database: Any,
        agent: Agent,
        window: Any = "7d",
        floor: Any = 0.02,
        timeout: float = 20.0,
    ) -> Self:
        """Start an experiment in a database that is new or empty.

        Args:
            database: the path of an SQLite file, or an SQLAlchemy URL of SQLite or PostgreSQL.
            agent: the agent to start from, with whatever it has learnt. It is copied.
            window: how long after the assignment a user's events count, such as "7d" or "36h".
            floor: each arm's least probability, as `Agent.decide` takes it.
            timeout: how many seconds a call waits for a lock that another process holds.

        Returns:
            The experiment. Its assignments follow the agent's seed.

        Raises:
            ValueError: if the database holds any table, a setting is out of range, or the agent's
                model does not allow the reward 0 of a user without events.
            OSError: if the database is locked or cannot be reached.
        """
        if not isinstance(agent, Agent):
            raise ValueError(f"agent is {agent!r}. Pass an Agent, such as Agent(policy, names).")
        settings = {
            "window_seconds": inputs.read_window(window).total_seconds(),
            "floor": json.dumps(AgentAdapter(agent).read_floor(floor)),
        }
        _require_suitable(agent)
        connected = Database(database, as_setting("timeout", timeout, POSITIVE))
        saved = _save(agent)
        connected.create_tables(settings, dict.fromkeys(["initial", "closed", "serving"], saved))
        return cls(connected, *AgentAdapter(agent).get_policy_and_seed())

    @classmethod
    def open(
        cls, database: Any, policy: Policy | None = None, seed: Any = None, timeout: float = 20.0
    ) -> Self:
        """Join an experiment that `create` has started.

        Args:
            database: as for `create`.
            policy: the same policy again, needed only if it holds code of your own.
            seed: a whole number that makes this process's assignments repeatable, and that no other
                process has. None takes fresh entropy.
            timeout: as for `create`.

        Returns:
            The experiment.

        Raises:
            ValueError: if the database holds no experiment or one of a newer schema, or `policy` is
                needed and missing.
            OSError: if the database is locked or cannot be reached.
        """
        return cls(Database(database, as_setting("timeout", timeout, POSITIVE)), policy, seed)

    @property
    def agent(self) -> Agent:
        """The agent as the latest `learn` left it, with the open users counted.

        Its arms can be changed, which changes the experiment's. It refuses to learn by itself, but
        `copy.copy` gives one that does.
        """
        return _AgentOfExperiment.of(self)

    def assign(self, ids: Any, contexts: Any = None, at: Any = None) -> pd.DataFrame:
        """Give each id its arm: the one that it has, or else a new draw.

        Args:
            ids: one id or `n`, which may repeat.
            contexts: a table or `float[n, c]` with a row for each id, or one context for all.
            at: when they arrived, one time or `n`. None is now.

        Returns:
            A pandas frame with a row for each id as given, and the columns `id`, `arm` and
            `probability`. An id keeps its arm even after that arm has been removed.

        Raises:
            ValueError: if an id or a time cannot be read, or the agent refuses a context.
            OSError: if the database is locked or cannot be reached.
        """
        given = inputs.read_ids("ids", ids)
        size = len(given.texts)
        contexts = inputs.read_contexts(contexts, ids, size)
        with self._database.connect() as connection:
            if size == 1:
                *status, arm, probability = connection.execute(
                    _FIND_BOTH, {"id": given.texts[0]}
                ).one()
                agent = self._refresh(connection, status)
                found = {} if arm is None else {given.texts[0]: (arm, probability)}
            else:
                agent, found = self._refresh(connection), _find_assigned(connection, given.texts)
        times = inputs.read_times("at", align_rows("at", at, ids), size, self._has_zone)
        # Of an id that is repeated, the first row counts.
        firsts = dict(zip(reversed(given.texts), range(size - 1, -1, -1), strict=True))
        rows = sorted(row for text, row in firsts.items() if text not in found)
        if rows:
            agent, arms, probabilities = self._assign_new(agent, given, rows, contexts, times)
            if len(rows) < size:
                new = zip(arms, probabilities, strict=True)
                found |= zip((given.texts[row] for row in rows), new, strict=True)
        if len(rows) < size or not size:
            arms, probabilities = ([found[text][i] for text in given.texts] for i in (0, 1))
        names = AgentAdapter(agent).get_names_by_text()
        if not names.keys() >= set(arms):
            # Another process has added an arm, and assigned it, since this call began.
            names = AgentAdapter(self._refresh()).get_names_by_text()
        columns = {
            "id": _as_column(given.given),
            "arm": _as_column(list(map(names.__getitem__, arms))),
            "probability": np.array(probabilities, float),
        }
        return pd.DataFrame(columns, ids.index if is_table(ids) else None, copy=False)

    def record(
        self,
        ids: Any,
        reward: Any = 1,
        at: Any = None,
        event_ids: Any = None,
        outcomes: Any = None,
    ) -> None:
        """Store events, in any order, even before their ids have been assigned.

        An event counts if its time lies in its user's window, however late it is recorded. A user's
        events are summed. Where rewards are bounded, as 0 or 1 are, the highest counts instead, so
        a conversion may be recorded twice.

        Args:
            ids: whose events they are, one id or `n`.
            reward: what each brought, one number or `float[n]`.
            at: when they happened, one time or `n`. None is now.
            event_ids: an id for each event, under which it is stored only once.
            outcomes: a dict or table with one number or `float[n]` for any further outcomes of the
                agent's model. An event that has no reward beside them needs `reward=0`.

        Raises:
            ValueError: if an id or a time cannot be read, the agent would not accept a value, an
                outcome is unknown, or the lengths disagree.
            OSError: if the database is locked or cannot be reached.
        """
        texts, supports = (
            inputs.read_ids("ids", ids).texts,
            self._get_rules(self._refresh()).supports,
        )
        size, values = len(texts), {}
        given = as_columns(outcomes, ids)
        for name in given:
            require_known(name, supports.keys() - {"reward"}, "record was given")
        for name, column in (given | {"reward": align_rows("reward", reward, ids)}).items():
            require_one_per_row(name, column := as_numbers(name, column), size)
            supports[name].require(name, column)
            values[name] = np.broadcast_to(column, size)
            require_bounded(name, values[name])
        times = inputs.read_times("at", align_rows("at", at, ids), size, self._has_zone)
        columns = {
            "event_id": [None] * size,
            "id": texts,
            "at": inputs.format_times(times.values, size),
            "reward": values["reward"].tolist(),
            "outcomes": format_outcomes(pd.DataFrame(values)) if given else [None] * size,
        }
        if event_ids is not None:
            event_ids = align_rows("event_ids", event_ids, ids)
            columns["event_id"] = inputs.read_ids("event_ids", event_ids).texts
            if len(columns["event_id"]) != size:
                raise ValueError(
                    f"There are {len(columns['event_id'])} event_ids for {size} ids. Give each "
                    "event its own."
                )
        if size:
            with self._database.connect(writes=True) as connection:
                self._settle_zone(connection, times)
                self._database.insert_new(connection, schema.events, "event_id", columns)

    def learn(self, now: Any = None) -> None:
        """Bring the agent up to date. Every process's next `assign` uses the result.

        The agent observes the users whose windows have closed, and is corrected for events that
        were recorded late. Under `BetaBernoulli` and `GammaPoisson` each open user also counts, as
        the share of conversions that have come by that user's age. That share is estimated from
        closed users, once they have 100 conversions. Other models wait for the window.

        Args:
            now: the time to learn up to. None is now. Record the events before it first.

        Raises:
            ValueError: if `now` cannot be read.
            OSError: if the database is locked or cannot be reached.
        """

        def step(connection: sa.Connection, load: Callable[[str], Agent]) -> Any:
            taken = take_step(
                connection, self._get_rules(self._serving.agent), self._read_now(now), load
            )
            return {"closed": taken.closed, "serving": taken.serving}, taken.write

        self._revise(step)

    def log(self, now: Any = None) -> pd.DataFrame:
        """List the users as they stand.

        Args:
            now: the time up to which assignments and events count. None is now.

        Returns:
            A pandas frame with a row for each user, in the order of their times. Its columns are
            `id`, `at`, `arm`, `probability`, `reward` and `closed`, then any further outcomes and
            the contexts. An open user's reward is what has come so far. Times with a zone are UTC.

        Raises:
            ValueError: if `now` cannot be read.
            OSError: if the database is locked or cannot be reached.
        """
        with self._database.connect() as connection:
            users = read_users(connection, sa.true())
            agent = self._refresh(connection)
        now, rules, table = self._read_now(now), self._get_rules(agent), users.table
        values = rules.combine(users, rules.select_events(users, now))
        names = AgentAdapter(agent).get_names_by_text()
        ids = zip(table["id"], table.id_is_number, strict=True)
        columns = {
            "id": _as_column([int(text) if is_number else text for text, is_number in ids]),
            "at": table["at"].dt.tz_localize("UTC" if self._has_zone else None),
            "arm": _as_column([names[arm] for arm in table.arm]),
            "probability": table.probability,
            "reward": values.pop("reward"),
            "closed": table["at"] + self._window <= now,
        }
        log = _join(pd.DataFrame(columns), values, "outcome")
        if len(table) and table.context[0] is not None:
            rows = map(json.loads, table.context)
            contexts = pd.DataFrame(
                [x if isinstance(x, dict) else dict(enumerate(x)) for x in rows]
            )
            contexts.columns = [x if isinstance(x, str) else f"context_{x}" for x in contexts]
            log = _join(log, contexts, "context")
        return log[table["at"] <= now]

    def advise(self, now: Any = None, **flags: Any) -> Advice:
        """Say how the arms stand among the closed users, compared within periods of time.

        Args:
            now: as for `log`.
            **flags: the keyword arguments of `bb.advise`, such as `control`. They may name further
                outcomes and the contexts' columns.

        Returns:
            The `Advice`.

        Raises:
            ValueError: if no user's window has closed, or as `bb.advise` does.
        """
        log = self.log(now)
        if not log.closed.any():
            raise ValueError(
                f"No user's window of {self._window} has closed yet, so there is nothing to judge. "
                "Ask again later, or look at agent.summary()."
            )
        table = log[log.closed].drop(columns=["id", "probability", "closed"])
        usual: dict[str, Any] = {"arm": "arm", "reward": "reward", "time": "at", "no_count": True}
        return advise(table, **usual | flags)

    def add_arm(self, name: Name, features: Any = None) -> None:
        """Add an arm, which new ids may get from now on.

        Args:
            name: text or a number that no arm of this experiment has had.
            features: as for `Agent.add_arm`.

        Raises:
            ValueError: if the name has been used, the floors would sum to more than 1, or as
                `Agent.add_arm` does.
        """
        self._change_agents(lambda agent: agent.add_arm(name, features))

    def remove_arm(self, name: Name) -> None:
        """Give an arm to no more ids. Those that have it keep it, and their rewards still count.

        Args:
            name: an arm that is in play.

        Raises:
            ValueError: if it is not in play, or is the last.
        """
        self._change_agents(lambda agent: agent.remove_arm(name))

    def close(self) -> None:
        """Close this process's connections to the database. The experiment goes on."""
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<LiveExperiment in {self._database.name}>"

    def _refresh(self, connection: sa.Connection | None = None, status: Any = None) -> Agent:
        """Return the agent that assigns, which is read again if the database has a later one.

        `status` is the row of `_FIND_REVISION`, if the caller has read that.
        """
        if connection is None:
            with self._database.connect() as connection:
                return self._refresh(connection)
        version, revision, self._has_zone = status or connection.execute(_FIND_REVISION).one()
        self._database.require_version(version)
        with self._lock:
            if revision > self._serving.revision:
                agent = self._load(connection, "serving")
                agent.reseed(int(self._seeds.integers(2**63)))
                self._serving = _Serving(revision, agent)
            return self._serving.agent

    def _load(self, connection: sa.Connection, role: str) -> Agent:
        query = sa.select(schema.agents.c.saved).where(schema.agents.c.role == role)
        file = io.BytesIO(connection.execute(query).scalar_one())
        file.name = f"the agent in {self._database.name}"
        return Agent.load(file, self._policy)

    def _revise(self, work: Callable[[sa.Connection, Callable[[str], Agent]], Any]) -> None:
        """Store the agents that `work` gives by role, and make the further writes that it gives.

        The work holds no lock, so assignments go on meanwhile. If another process has revised the
        agents by the time it is done, it is done again.
        """
        experiment = schema.experiment
        while True:
            with self._database.connect() as connection:
                self._refresh(connection)
                revision = connection.execute(_FIND_REVISION).one().revision
                agents, write = work(connection, lambda role, x=connection: self._load(x, role))  # type: ignore[misc]
            saved = {role: _save(agent) for role, agent in agents.items()}
            claim = experiment.update().where(experiment.c.revision == revision)
            with self._database.connect(writes=True) as connection:
                if connection.execute(claim.values(revision=revision + 1)).rowcount:
                    write_agents(connection, saved)
                    write(connection)
                    return

    def _change_agents(self, change: Callable[[Agent], Any]) -> None:
        """Make one change to every stored agent."""

        def work(connection: sa.Connection, load: Callable[[str], Agent]) -> Any:
            agents = {role: load(role) for role in ("initial", "closed", "serving")}
            for agent in agents.values():
                change(agent)
            _require_suitable(agents["serving"])
            AgentAdapter(agents["serving"]).read_floor(self._floor)
            return agents, lambda connection: None

        self._revise(work)

    def _assign_new(
        self, agent: Agent, ids: inputs.Ids, rows: list[int], contexts: Any, times: inputs.Times
    ) -> tuple[Agent, list[str], list[float]]:
        """Store arms for these rows. Return the agent, and the arms and probabilities stored."""
        contexts = inputs.take_contexts(contexts, rows)
        if AgentAdapter(agent).would_fix(contexts):
            # All processes must read contexts alike, so the first ones are fixed in the database.
            self._change_agents(lambda agent: AgentAdapter(agent).fix(contexts))
            agent = self._refresh()
        chosen, arms, probabilities = AgentAdapter(agent).decide(len(rows), contexts, self._floor)
        columns: dict[str, Any] = {
            "id": ids.texts,
            "id_is_number": ids.are_numbers,
            "at": inputs.format_times(times.values, len(ids.texts)),
        }
        if len(rows) < len(ids.texts):
            columns = {name: [column[row] for row in rows] for name, column in columns.items()}
        columns |= {"arm": arms, "probability": probabilities}
        if contexts is not None:
            columns["context"] = inputs.format_contexts(contexts, chosen)
        with self._database.connect(writes=True) as connection:
            self._settle_zone(connection, times)
            if self._database.insert_new(connection, schema.assignments, "id", columns) < len(rows):
                # Another process was first for some of the ids, and its arms hold.
                found = _find_assigned(connection, columns["id"])
                arms, probabilities = ([found[text][i] for text in columns["id"]] for i in (0, 1))
        return agent, arms, probabilities

    def _settle_zone(self, connection: sa.Connection, times: inputs.Times) -> None:
        """Let the first times that are stored decide whether the experiment's have a zone."""
        if self._has_zone is None:
            has_zone = schema.experiment.c.has_zone
            undecided = schema.experiment.update().where(has_zone.is_(None))
            connection.execute(undecided.values(has_zone=times.has_zone))
            inputs.require_same_zone("at", times, connection.scalar(sa.select(has_zone)))

    def _read_now(self, now: Any) -> np.datetime64:
        return inputs.read_times("now", now, 1, self._has_zone).values[0]

    def _get_rules(self, agent: Agent) -> Rules:
        return Rules.of(self._window, agent.policy, AgentAdapter(agent).get_supports())


class _AgentOfExperiment(Agent):
    """What `LiveExperiment.agent` is. What it learnt by itself would be lost, so it refuses to."""

    _experiment: LiveExperiment

    @classmethod
    def of(cls, experiment: LiveExperiment) -> Self:
        agent = object.__new__(cls)
        vars(agent).update(vars(copy.copy(experiment._refresh())), _experiment=experiment)
        return agent

    def add_arms(self, names: Any, features: Any = None) -> None:
        self._change(lambda agent: agent.add_arms(names, features))

    def remove_arms(self, names: Any) -> None:
        names = list(names) if isinstance(names, set | frozenset) else as_list(names)
        self._change(lambda agent: agent.remove_arms(names))

    def _change(self, change: Callable[[Agent], None]) -> None:
        self._experiment._change_agents(change)
        vars(self).update(vars(self.of(self._experiment)))

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(
            "This agent learns from its experiment's database: call record, and then learn. To "
            "let evidence fade, create the experiment with a policy under Forgetting."
        )

    observe = observe_summary = retract = forget = _refuse

    def __deepcopy__(self, memo: Any = None) -> Agent:
        plain = object.__new__(Agent)
        vars(plain).update(_policy=self._policy, _store=self._store.copy())
        return plain

    __copy__ = __deepcopy__

    def __reduce__(self) -> Any:
        return copy.copy(self).__reduce__()


def _find_assigned(connection: sa.Connection, texts: list[str]) -> dict[str, Any]:
    """Return the arm and the probability of each of these ids that has them."""
    chunks = (
        texts[first : first + _IDS_PER_QUERY] for first in range(0, len(texts), _IDS_PER_QUERY)
    )
    return {
        text: (arm, probability)
        for chunk in chunks
        for text, arm, probability in connection.execute(_FIND_ASSIGNED, {"ids": chunk})
    }


def _join(log: pd.DataFrame, more: pd.DataFrame, kind: str) -> pd.DataFrame:
    """Return the log with more columns. One whose name is taken gets its kind as an ending."""
    return log.join(more.rename(columns={name: f"{name}_{kind}" for name in log}))


def _as_column(values: list[Any]) -> np.ndarray:
    """Return ids or names as an array, which is numeric only if that keeps each as it is."""
    is_numeric = set(map(type, values)) in ({int}, {float}) and max(map(abs, values)) < 2**63
    return np.array(values, None if is_numeric else object)


def _require_suitable(agent: Agent) -> None:
    adapter = AgentAdapter(agent)
    adapter.require_distinct_names()
    for name, support in adapter.get_supports().items():
        if not support.contains(np.float64(0)):
            raise ValueError(
                f"A user without events has the {name} 0, but the agent's must be "
                f"{support.description}. Use a model that allows 0."
            )


def _save(agent: Agent) -> bytes:
    agent.save(file := io.BytesIO())
    return file.getvalue()
