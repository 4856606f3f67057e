"""Budgets and stopping rules beside NumPy, what an early stop saves, and the command `plan`."""

import sys
import tempfile
from functools import partial

import numpy as np

import bayesband as bb
from bayesband.experiments import trials
from benchmarks.games import format_mean, require_same_regret, simulate
from benchmarks.memory import run_command
from benchmarks.peers import trials as peers
from benchmarks.timing import measure, print_header, print_row, time_once

RUNS = 2000
T3C = bb.TopTwoThompson(bb.BetaBernoulli(), challenger="transport")


def report_beside_numpy():
    studies = {
        "budgeted Thompson, reward lost": (
            lambda: np.asarray(trials.play_budget(0, RUNS).pulls) @ trials.LOSS_OF_A_PULL,
            lambda: (
                peers.play_budget(trials.REWARDS, trials.COSTS, trials.BUDGET, RUNS)
                @ trials.LOSS_OF_A_PULL
            ),
        ),
        "T3C under GLR, rounds": (
            lambda: np.asarray(trials.play_until_sure(0, T3C, RUNS).stopped_at),
            lambda: peers.play_until_sure(trials.CLOSE_MEANS, 0.1, RUNS),
        ),
    }
    print_header("study", "seconds", "times NumPy", "ours", "NumPy's")
    for name, (own, peer) in studies.items():
        ours, theirs = measure(own), measure(peer, 1)
        require_same_regret(ours.result, theirs.result, "NumPy")
        figures = f"{ours.seconds:.2f}", f"{theirs.seconds / ours.seconds:.1f}"
        print_row(name, *figures, format_mean(ours.result), format_mean(theirs.result))


def report_early_stop():
    play = partial(simulate, bb.Thompson(bb.BetaBernoulli()), horizon=5000)
    whole, tenth = measure(play), measure(partial(play, stop=lambda look: look.counts.sum() >= 500))
    print(f"Stopping at a tenth takes {tenth.seconds / whole.seconds:.2f} of the time.")


def report_plan():
    def time_command(line):
        with tempfile.TemporaryDirectory() as empty:
            command = "env", f"XDG_CACHE_HOME={empty}", sys.executable, "-m", "bayesband"
            return [time_once(partial(run_command, *command, *line.split())).seconds for _ in "12"]

    plan = time_command("plan --rate 0.05 --lift 0.1 --per-day 2000")
    compare = time_command("compare --means 0.05 0.055")
    first, later = np.divide(plan, compare)
    print(f"plan takes {plan[1]:.1f} s: {first:.2f} of a first compare, {later:.2f} of a later.")


def report():
    report_beside_numpy()
    print()
    report_early_stop()
    report_plan()
