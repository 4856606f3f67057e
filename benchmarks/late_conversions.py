"""A better arm joins a live experiment whose conversions take up to a week.

There are 4,000 users a day. The old arm converts 5% of them, or under drift from 4% to 6%, and the
new one a tenth more. It joins on day 14 of 28. A conversion's lag in days is geometric.
"""

import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import bayesband as bb
from benchmarks.games import format_mean
from benchmarks.timing import print_header, print_row

START, DAY, PER_DAY, LIFT = pd.Timestamp("2025-03-03"), pd.Timedelta(days=1), 4000, 0.1
LAGS = 0.75 ** np.arange(7) / (0.75 ** np.arange(7)).sum()
# The first two weeks have only one arm, and so many runs share them.
RUNS_A_START = 4


class Run(NamedTuple):
    """The new arm's shares of the traffic, and whether the final interval held its lift."""

    first_week: float
    second_week: float
    is_covered: bool


def play_day(live, rng, day, drifts):
    """Play a day, and return the new arm's share. `learn` skips events that are yet to come."""
    now, base = START + day * DAY, 0.04 + 0.02 * day / 27 if drifts else 0.05
    live.learn(now=now)
    shown = live.assign(day * PER_DAY + np.arange(PER_DAY), at=now)
    buyers = shown.id[rng.random(PER_DAY) < base * (1 + LIFT * (shown.arm == "new"))]
    live.record(buyers, at=now + (rng.choice(7, len(buyers), p=LAGS) + 0.5) * DAY)
    return (shown.arm == "new").mean()


def play_weeks(num_runs, drifts, seed=0):
    """Yield each `Run`."""
    rng = np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as folder:
        for number in range(num_runs):
            start, path = Path(folder, f"start-{number // RUNS_A_START}.db"), Path(folder, "run.db")
            if not start.exists():
                agent = bb.Agent(bb.Thompson(bb.BetaBernoulli(1, 19)), ["old"], seed=0)
                with bb.LiveExperiment.create(start, agent) as live:
                    for day in range(14):
                        play_day(live, rng, day, drifts)
                    live.add_arm("new")
            with bb.LiveExperiment.open(shutil.copy(start, path), seed=rng.integers(2**32)) as live:
                shares = [play_day(live, rng, day, drifts) for day in range(14, 28)]
                new = (
                    live.advise(now=START + 35 * DAY, control="old")
                    .table.set_index("arm")
                    .loc["new"]
                )
            is_covered = new.lift_lower <= LIFT <= new.lift_upper
            yield Run(np.mean(shares[:7]), np.mean(shares[7:]), is_covered)


def report():
    print_header("base rate", "first week", "second week", "95% intervals that hold")
    for title, drifts in ("5%", False), ("4% to 6%", True):
        print_row(title, *map(format_mean, np.transpose(list(play_weeks(60, drifts)))))
