"""`LiveExperiment` on SQLite, beside the bare statements that it cannot do without."""

import itertools
import sqlite3
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import bayesband as bb
from benchmarks.late_conversions import DAY, START
from benchmarks.timing import print_header, print_row, time_once

SIZE, NAMES = 100_000, ["a", "b", "c"]
INSERT = "INSERT INTO assignments VALUES (?, ?, ?, ?)"


def make_agent():
    return bb.Agent(bb.Thompson(bb.BetaBernoulli()), NAMES, seed=0)


def connect_bare(path):
    """Return a connection with the same journal and durability as an experiment's."""
    bare = sqlite3.connect(path)
    bare.execute("PRAGMA journal_mode=WAL")
    bare.execute("CREATE TABLE assignments (id TEXT PRIMARY KEY, at TEXT, arm TEXT, p REAL)")
    return bare


def time_in_turns(ours, theirs, repeats):
    """Return the median seconds of each. They take turns, since the machine's pace drifts."""
    return np.median([[time_once(f).seconds for f in (ours, theirs)] for _ in range(repeats)], 0)


def time_a_batch(folder):
    live, bare = bb.LiveExperiment.create(folder / "a.db", make_agent()), connect_bare(folder / "b")
    ids = np.random.default_rng(0).permutation(5 * SIZE).reshape(5, SIZE)
    batches = [[f"user-{number}" for number in batch] for batch in ids.tolist()]
    rows = [[(x, "2025-03-01 00:00:00.000000", "a", 1 / 3) for x in batch] for batch in batches]

    def insert():
        with bare:
            bare.executemany(INSERT, rows.pop())

    return time_in_turns(lambda: live.assign(batches.pop()), insert, 5)


def time_one_id(folder):
    live, bare = bb.LiveExperiment.create(folder / "c.db", make_agent()), connect_bare(folder / "d")
    agent, ids = make_agent(), map(str, itertools.count())

    def insert():
        with bare:
            bare.execute(
                "SELECT arm, p FROM assignments WHERE id = ?", [user := next(ids)]
            ).fetchall()
            bare.execute(INSERT, (user, "2025-03-01 00:00:00.000000", *agent.decide(floor=0.02)))

    return time_in_turns(lambda: live.assign(next(ids)), insert, 500)


def start_days(path, num_closed):
    """Return a function that plays a day of 5,000 users, and returns the seconds of its `learn`."""
    live, rng = bb.LiveExperiment.create(path, make_agent()), np.random.default_rng(0)
    days = itertools.count(8)

    def play(ids, day):
        live.assign(ids, at=START + day * DAY)
        buyers = ids[rng.random(len(ids)) < 0.05]
        live.record(buyers, at=START + pd.to_timedelta(day + 6 * rng.random(len(buyers)), unit="D"))
        return time_once(lambda: live.learn(now=START + (day + 1) * DAY)).seconds

    play(np.arange(num_closed), 0)
    return lambda: play(num_closed + 5000 * (day := next(days)) + np.arange(5000), day)


def report():
    print_header("call", "milliseconds", "beside", "ratio")
    with tempfile.TemporaryDirectory() as folder:
        folder = Path(folder)
        few, many = (start_days(folder / f"{size}.db", size) for size in (SIZE, 10 * SIZE))
        # From the eighth day on, a day's users close on each day.
        days = np.median([(many(), few()) for _ in range(15)][8:], axis=0)
        rows = {
            ("assign 100,000 new ids", "executemany"): time_a_batch(folder),
            ("assign one new id", "a read, an insert, a commit and decide"): time_one_id(folder),
            ("a day's learn, after 1,000,000 users", "the same after 100,000"): days,
        }
    for (call, peer), (ours, theirs) in rows.items():
        print_row(call, f"{1000 * ours:,.1f}", peer, f"{ours / theirs:.2f}")
