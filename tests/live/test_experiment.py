import contextlib
import copy
import pickle
import sqlite3

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa

import bayesband as bb
from bayesband.live import experiment

START = pd.Timestamp("2025-03-01")
THOMPSON = bb.Thompson(bb.BetaBernoulli())


def day(number):
    return START + pd.to_timedelta(number, unit="D")


def create(database, policy=THOMPSON, names=("a", "b"), **options):
    return bb.LiveExperiment.create(database, bb.Agent(policy, names, seed=0, **options))


@contextlib.contextmanager
def connect(database):
    with sa.create_engine(database, poolclass=sa.NullPool).begin() as connection:
        yield connection


def dump(database):
    with connect(database) as connection:
        tables = sa.inspect(connection).get_table_names()
        return {name: connection.exec_driver_sql(f"SELECT * FROM {name}").all() for name in tables}


def test_an_id_keeps_its_arm_and_stays_data(database):
    live = create(database, names=["'; DROP TABLE x; --", 7])
    ids = [1, "007", "'); DELETE FROM bayesband_events; --", "%(id)s ?", "grün", 2**70, "1", 1.0]
    first = live.assign(pd.Series(ids, index=list("abcdefgh")))
    assert first.index.tolist() == list("abcdefgh")
    assert first.arm["a"] == first.arm["g"] == first.arm["h"]
    more = live.assign(np.arange(2000))
    assert set(more.arm) == set(live.agent.names)
    live.record(ids, event_ids=ids)
    live.learn(now=pd.Timestamp.now("UTC") + pd.Timedelta(days=8))
    again = bb.LiveExperiment.open(database).assign([*ids, *range(2000)])
    assert again.arm.tolist() == [*first.arm, *more.arm]
    assert again.probability.tolist() == pytest.approx([0.5] * len(again), abs=0.001)
    log = live.log()
    assert (len(log), set(log.id[log.reward == 1])) == (2005, set(ids[:6]))


def test_of_two_processes_that_ask_at_once_the_first_to_write_decides(database, monkeypatch):
    live, find = create(database), experiment._find_assigned
    live.assign("first")
    other, theirs = bb.LiveExperiment.open(database, seed=5), []

    def find_then_lose_the_race(connection, texts):
        monkeypatch.undo()
        found = find(connection, texts)
        theirs.append(other.assign(range(50)))
        return found

    monkeypatch.setattr(experiment, "_find_assigned", find_then_lose_the_race)
    assert live.assign(range(60)).arm[:50].tolist() == theirs[0].arm.tolist()


POLICIES = {
    "clicks": (THOMPSON, [1, 1, 0, 0, 1, 1]),
    "sums": (bb.Thompson(bb.NormalGamma()), [2, 1, 0, 0, 1, 1]),
    "no retraction": (bb.Exp3(0.1), [1, 1, 0, 0, 1, 1]),
    "no model": (bb.UCB1(), [1, 1, 0, 0, 1, 1]),
}


@pytest.mark.parametrize("name", POLICIES)
def test_events_count_by_their_time_whenever_they_are_recorded(database, name):
    policy, rewards = POLICIES[name]
    live, users = create(database, policy), ["twice", "early", "after", "before", "late", "edge"]
    live.record("early", at=day(1))
    live.assign(users, at=day(0))
    for _ in range(2):
        ids, days = ["twice", "after", "twice", "before", "edge"], [3, 7.5, 2, -1, 7]
        live.record(ids, at=day(days), event_ids=range(5))
        live.learn(now=day(8))
    live.record("late", at=day(6))
    live.learn(now=day(9))
    log = live.log(now=day(9)).set_index("id").loc[users]
    assert (log.reward.tolist(), log.closed.all()) == (rewards, True)
    assert live.log(now=day(2.5)).set_index("id").reward[users].tolist() == [1, 1, 0, 0, 0, 0]

    afresh = bb.Agent(policy, ["a", "b"])
    afresh.observe(log.arm, log.reward, probability=log.probability)
    assert live.agent.probabilities() == pytest.approx(afresh.probabilities(), abs=1e-9)
    assert "6 observations" in repr(live.agent)


@pytest.mark.parametrize("model", [bb.BetaBernoulli(), bb.GammaPoisson(), bb.NormalNormal()])
def test_open_users_count_by_the_share_of_conversions_so_far(tmp_path, model):
    live = create(tmp_path / "live.db", bb.Thompson(model), ["only"])
    live.assign(range(1000), at=day(0))
    live.record(range(99), at=day([1] * 30 + [5] * 69))
    live.assign(range(1000, 1400), at=day([6] * 200 + [7.5] * 200))
    live.record(range(1000, 1010), at=day([7] * 9 + [8.5]))
    live.learn(now=day(8))
    assert live.agent.summary()["count"][0] == 1000

    # Now there are enough lags. Of them 30% are within two days, and none within half of one.
    live.record(99, at=day(5))
    for _ in range(2):
        live.learn(now=day(8))
        count, total = (1000, 100) if isinstance(model, bb.NormalNormal) else (1060, 109)
        assert live.agent.should_stop(
            lambda look, want=(count, total): np.allclose([look.t, look.totals["reward"]], want)
        )


def test_arms_come_and_go_under_a_floor(database):
    live = bb.LiveExperiment.create(database, bb.Agent(THOMPSON, ["a", "b"], seed=0), floor=0.3)
    worker = bb.LiveExperiment.open(database, seed=1)
    first = worker.assign(range(400), at=day(0))
    live.record(first.id[first.arm == "a"], at=day(1))
    live.agent.add_arm("c")
    live.remove_arm("b")
    live.learn(now=day(7))
    later = worker.assign(range(800), at=day(7))
    assert later.arm[:400].tolist() == first.arm.tolist()
    shares = later[400:].groupby("arm").probability.first().to_dict()
    assert shares == pytest.approx({"a": 0.7, "c": 0.3}, abs=0.005)
    with pytest.raises(ValueError, match="name 'b'"):
        live.add_arm("b")
    with pytest.raises(ValueError, match=r"floors sum to 1\.2"):
        live.agent.add_arms(["d", "e"])
    assert worker.agent.names == ["a", "c"]
    with pytest.raises(ValueError, match="call record"):
        live.agent.observe("a", 1)
    for twin in copy.copy(live.agent), pickle.loads(pickle.dumps(live.agent)):
        twin.observe("a", 1)


@pytest.mark.headline
def test_contexts_and_further_outcomes_reach_the_agent_and_the_log(database):
    rng = np.random.default_rng(0)
    users = pd.DataFrame({"age": rng.normal(40, 9, 60), "device": rng.choice(["pc", "phone"], 60)})
    model = bb.GaussianLinear(None, per_arm=True, intercept=True)
    policy = bb.Thompson(bb.Outcomes(reward=model, refund=bb.BetaBernoulli()))
    live = create(database, policy, contexts_like=users)
    live.assign(users.index[:59], users[:59], at=day(0))
    live.assign(59, {"device": None, "age": 33}, at=day(0))
    live.record(range(0, 60, 2), rng.gamma(2, 9, 30), at=day(1))
    live.learn(now=day(7))
    live.record([0, 0, 4], 0, at=day(2), outcomes={"refund": 1})
    live.learn(now=day(7))
    log = live.log(now=day(7)).set_index("id").sort_index()
    assert (log.refund.sum(), log.age.tolist()) == (2, [*users.age[:59], 33])

    afresh = bb.Agent(policy, ["a", "b"], contexts_like=users)
    afresh.observe(log.arm, log.reward, log[["age", "device"]], outcomes=log[["refund"]])
    tables = (
        x.summary(users.iloc[0])[["mean", "upper", "refund_mean"]] for x in (live.agent, afresh)
    )
    np.testing.assert_allclose(*tables, rtol=1e-8)
    advice = live.advise(now=day(7), control="a", guardrail="refund<=+10%")
    assert advice.table["count"].sum() == 60


def test_the_first_contexts_fix_the_columns_for_every_process(tmp_path):
    live = create(tmp_path / "live.db", bb.LinUCB())
    worker = bb.LiveExperiment.open(tmp_path / "live.db")
    live.assign([1, 2], pd.DataFrame({"x": [1, 2], "y": [3, 4]}), at=day(0))
    worker.assign(3, {"y": 6, "x": 5}, at=day(0))
    worker.assign(4, [7, 8], at=day(0))
    live.record([1, 2, 3, 4], [1, 2, 3, 4], at=day(0))
    live.learn(now=day(7))
    afresh = bb.Agent(bb.LinUCB(), ["a", "b"])
    afresh.observe(
        live.log(day(7)).arm, [1, 2, 3, 4], np.arange(1, 9)[[[0, 2], [1, 3], [4, 5], [6, 7]]]
    )
    assert worker.agent.scores([1, 0]) == pytest.approx(afresh.scores([1, 0]))


def test_times_with_zones_are_compared_as_instants(tmp_path):
    live = bb.LiveExperiment.create(tmp_path / "live.db", bb.Agent(THOMPSON, ["a"]), window="1h")
    live.assign([1, 2], at=["2025-03-01T12:00+02:00", "2025-03-01 12:00Z"])
    live.record([1, 2], at=pd.Timestamp("2025-03-01 05:30", tz="America/New_York"))
    log = live.log()
    assert (log.reward.tolist(), log["at"][0]) == ([1, 0], pd.Timestamp("2025-03-01 10:00Z"))
    with pytest.raises(ValueError, match="has no time zone"):
        live.learn(now="2025-03-02")


REFUSED = {
    "has a time zone": lambda live: live.record(1, at="2025-03-02 00:00Z"),
    "mixes times": lambda live: live.assign([5, 6], at=["2025-03-02 00:00Z", "2025-03-02"]),
    "'03/04/2025'": lambda live: live.assign(5, at="03/04/2025"),
    "holds 1741000000": lambda live: live.record(1, at=1741000000),
    "no time in row 1": lambda live: live.record([1, 2], at=pd.to_datetime(["2025-03-02", None])),
    "2 times for 3 rows": lambda live: live.assign([5, 6, 7], at=day([1, 2])),
    r"ids\[1\] is nan": lambda live: live.assign(pd.Series([5, None])),
    r"ids\[0\] is ''": lambda live: live.assign(""),
    r"ids\[0\] is True": lambda live: live.record(True),
    r"ids\[0\] is 'a\\x00'": lambda live: live.record("a\0"),
    r"reward\[1\] is 2": lambda live: live.record([1, 2], [1, 2]),
    "1 event_ids for 2 ids": lambda live: live.record([1, 2], event_ids="e"),
    "given 'cost'": lambda live: live.record(1, outcomes={"cost": 1}),
    "context of 0 numbers": lambda live: live.assign(5, [1.0]),
    "has closed yet": lambda live: live.advise(now=day(1)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_refused_call_changes_nothing(tmp_path, message):
    live = create(database := f"sqlite:///{tmp_path / 'live.db'}")
    live.assign([1, 2], at=day(0))
    before = dump(database)
    with pytest.raises(ValueError, match=message):
        REFUSED[message](live)
    assert dump(database) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [({"window": 7}, "duration"), ({"window": "7"}, "duration"), ({"floor": 0.6}, "sum to 1.2")],
)
def test_bad_settings_make_no_file(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        bb.LiveExperiment.create(tmp_path / "live.db", bb.Agent(THOMPSON, ["a", "b"]), **options)
    with pytest.raises(ValueError, match="no file"):
        bb.LiveExperiment.open(tmp_path / "live.db")
    assert not list(tmp_path.iterdir())


def test_a_database_that_is_not_ours_is_left_as_it_was(database):
    with connect(database) as connection:
        connection.exec_driver_sql("CREATE TABLE orders (id INTEGER)")
    with pytest.raises(ValueError, match="holds no bayesband experiment"):
        bb.LiveExperiment.open(database)
    with pytest.raises(ValueError, match="it has the table 'orders'"):
        create(database)
    assert dump(database) == {"orders": []}


def test_a_file_that_is_no_database_is_left_as_it_was(tmp_path):
    (path := tmp_path / "log.csv").write_text(text := "arm,reward\na,1\n" * 50)
    for call in bb.LiveExperiment.open, create:
        with pytest.raises(ValueError, match="not a database"):
            call(path)
    assert ([*tmp_path.iterdir()], path.read_text()) == ([path], text)


def test_a_locked_or_newer_database_is_refused(database):
    create(database).assign(1)
    live = bb.LiveExperiment.open(database, timeout=0.1)
    with pytest.raises(ValueError, match="already holds an experiment"):
        create(database)
    before = dump(database)
    with connect(database) as connection:
        is_sqlite = isinstance(connection.connection.driver_connection, sqlite3.Connection)
        lock = "BEGIN EXCLUSIVE" if is_sqlite else "LOCK bayesband_assignments, bayesband_agents"
        connection.exec_driver_sql(lock)
        for call in lambda: live.assign(2), live.learn:
            with pytest.raises(OSError, match="stayed locked"):
                call()
    assert dump(database) == before
    with connect(database) as connection:
        connection.exec_driver_sql("UPDATE bayesband_experiment SET schema_version = 99")
    for call in lambda: live.record(1), lambda: bb.LiveExperiment.open(database):
        with pytest.raises(ValueError, match=r"schema version 99.*upgrade"):
            call()
