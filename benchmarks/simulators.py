"""`simulate` beside NumPy and SciPy, and beside SMPyBandits."""

import json
import os
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import bayesband as bb
from benchmarks import games
from benchmarks.games import FEATURES, HORIZON, MEANS, RUNS, THETAS
from benchmarks.memory import alone, output_of
from benchmarks.peers import vectorised as peer
from benchmarks.timing import header, measure, row

ROOT = Path(__file__).parents[1]
SMPY_PYTHON, SMPY_RUNS = ROOT / ".venv/smpybandits/bin/python", 200


class Contest(NamedTuple):
    policy: Any
    env: Any
    plain: Any  # NumPy's game
    tabled: Any = None  # the same, solving only once for arms with equal counts
    smpy_name: str | None = None


def on_bernoulli(policy, score, smpy_name, can_table=True):
    scores = [score, partial(peer.tabled, score)] if can_table else [score]
    versions = [partial(peer.bernoulli, each, MEANS, HORIZON) for each in scores]
    return Contest(policy, bb.envs.Bernoulli(MEANS), *versions, smpy_name=smpy_name)


CONTESTS = {
    "Bayes-UCB": on_bernoulli(bb.BayesUCB(bb.BetaBernoulli()), peer.bayes_ucb, "BayesUCB"),
    "Thompson": on_bernoulli(bb.Thompson(bb.BetaBernoulli()), peer.thompson, "Thompson", False),
    "KL-UCB": on_bernoulli(bb.KLUCB(), peer.kl_ucb, "klUCB"),
    "Normal-Gamma Bayes-UCB": Contest(
        bb.BayesUCB(bb.NormalGamma.reference()),
        bb.envs.Gaussian(10 * MEANS),
        partial(peer.normal_gamma, peer.student, 10 * MEANS, HORIZON),
        partial(peer.normal_gamma, peer.tabled_student, 10 * MEANS, HORIZON),
    ),
    "linear Bayes-UCB": Contest(
        bb.BayesUCB(bb.GaussianLinear()),
        bb.envs.Linear(FEATURES, THETAS[0]),
        partial(peer.linear, FEATURES, THETAS[0], HORIZON),
    ),
    "linear Thompson": Contest(
        bb.Thompson(bb.GaussianLinear()),
        bb.envs.Linear(FEATURES, THETAS[0]),
        partial(peer.linear_thompson, FEATURES, THETAS[0], HORIZON),
    ),
}


def report():
    if not SMPY_PYTHON.exists():
        raise SystemExit("SMPyBandits' environment is missing. `make benchmark` sets it up.")
    titles = "million rounds/s", "bayesband is", "compile, s", "peak memory, MB", "regret"
    header("policy", "played by", *titles)
    for name, contest in CONTESTS.items():
        play = partial(games.simulate, contest.policy, contest.env)
        ours = measure(play, repeats=9)
        rate = RUNS * HORIZON / ours.seconds / 1e6
        figures = f"{ours.start_up:.1f}", f"{alone(play)[1]:.0f}", games.with_error(ours.result)
        row(f"**{name}**", "bayesband", f"{rate:.3g}", "", *figures)
        for peer_name, seconds, regret, peak in peers_of(contest):
            games.require_same_regret(ours.result, regret, peer_name)
            theirs = len(regret) * HORIZON / seconds / 1e6
            figures = f"{rate / theirs:.1f}×", "", f"{peak:.0f}", games.with_error(regret)
            row("", peer_name, f"{theirs:.3g}", *figures)


def peers_of(contest):
    for name, game, threads in [
        ("NumPy", contest.plain, 1),
        ("NumPy, threaded", contest.plain, os.cpu_count()),
        ("NumPy, threaded and tabled", contest.tabled, os.cpu_count()),
    ]:
        if game:
            play = partial(peer.on_threads, game, RUNS, threads)
            timing = measure(play)
            yield name, timing.seconds, timing.result, alone(play)[1]
    if contest.smpy_name:
        arguments = ROOT / "benchmarks/peers/smpy.py", contest.smpy_name, HORIZON, SMPY_RUNS, *MEANS
        printed, peak = alone(output_of, SMPY_PYTHON, *arguments)
        yield "SMPyBandits", *json.loads(printed.splitlines()[-1]), peak
