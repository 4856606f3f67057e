"""SMC and Laplace on users' own models, in rounds a CPU second.

The peers of the first table are two bare programs that play nothing but these models. They and the
data sets are read from `../shared`, beside the checkout, and left out where that is absent.
"""

import runpy
import time
import warnings
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from bayesianbandits import Arm, BayesianGLM, ContextualAgent, ThompsonSampling
from scipy import special

import bayesband as bb
from benchmarks.games import THETAS, simulate, with_error
from benchmarks.memory import alone
from benchmarks.timing import header, measure, once, row
from models.pricing import model as pricing

SHARED = Path(__file__).parents[2] / "shared"
SIZES, ROUNDS = {"clicks": 10, "price": 20, "gp": 30}, 43_500


def cpu_timed(work, rounds):
    """Rounds a CPU second, the cores in use, the seconds of compiling, and the result."""
    first, start = once(work)[0], time.process_time()
    seconds, result = once(work)
    spent = time.process_time() - start
    return rounds / spent, spent / seconds, first - seconds, np.asarray(result)


def labelled(name):
    table = pd.read_csv(SHARED / "data" / f"{name}.csv.gz")
    labels = pd.factorize(table.pop("class"))[0]
    table = pd.get_dummies(table) if name == "mushroom" else (table - table.mean()) / table.std()
    return table.assign(constant=1).to_numpy(float), labels


def particles(name, is_ours, runs=40, horizon=1000):
    probe, keys = _probe("particles"), _keys(runs)
    if not is_ours:
        game = probe["game"](probe[name], SIZES[name], horizon, 512)
        return cpu_timed(lambda: game(keys)[0], runs * horizon)
    env = bb.envs.FromModel(probe[name], bb.Arms.independent(SIZES[name]))
    game = partial(simulate, bb.Thompson(bb.SMC(probe[name])), env, horizon, runs)
    return cpu_timed(game, runs * horizon)


def net(name, is_ours, runs=2):
    probe, (features, labels) = _probe("laplace"), labelled(name)
    horizon = min(ROUNDS, len(labels))
    if is_ours:
        policy, env = (
            bb.Thompson(bb.Laplace(probe["net"])),
            bb.envs.Classification(features, labels),
        )
        game = partial(simulate, policy, env, horizon, runs)
    else:
        play = probe["game"](probe["net"], *jax.device_put((features, labels)), horizon)[0]
        game = partial(play, _keys(runs))
    *figures, regret = cpu_timed(game, runs * horizon)
    return *figures, 100 * regret / (horizon * (1 - 1 / (labels.max() + 1)))


def beside_the_probes():
    header(
        "job", "rounds a CPU s", "against the peer", "cores", "compile, s", "MB", "regret", "peer's"
    )
    jobs = [(f"SMC, {name}", partial(particles, name)) for name in SIZES]
    for title, job in [*jobs, ("Laplace, net on Shuttle", partial(net, "shuttle"))]:
        ((rate, cores, start_up, regret), peak), (theirs, _) = alone(job, True), alone(job, False)
        figures = f"{rate:,.0f}", f"{rate / theirs[0]:.2f}", f"{cores:.1f}", f"{start_up:.0f}"
        row(title, *figures, f"{peak:.0f}", with_error(regret), with_error(theirs[-1]))


def peers_logistic_game(seed, horizon):
    warnings.filterwarnings("ignore", module="bayesianbandits")
    rng, arms = np.random.default_rng(seed), [Arm(k, learner=BayesianGLM(1.0)) for k in range(10)]
    agent, regret = ContextualAgent(arms, ThompsonSampling(), random_seed=seed), 0
    for context in rng.normal(size=(horizon, 1, THETAS.shape[1])):
        (arm,), means = agent.pull(context), special.expit(THETAS @ context[0])
        agent.update(context, 1.0 * (rng.random(1) < means[arm]))
        regret += means.max() - means[arm]
    return regret


def logistic(horizon=2000):
    policy = bb.Thompson(bb.LogisticLinear(per_arm=True))
    ours = measure(
        partial(simulate, policy, bb.envs.Contextual(THETAS, family="bernoulli"), horizon, 64)
    )
    seconds, regret = once(lambda: [peers_logistic_game(seed, horizon) for seed in range(8)])
    rates = 64 * horizon / ours.seconds, 8 * horizon / seconds
    header("played by", "rounds a second", "bayesband is", "regret")
    row("`LogisticLinear`", f"{rates[0]:,.0f}", "", with_error(ours.result))
    row("bayesianbandits", f"{rates[1]:,.0f}", f"{rates[0] / rates[1]:.0f}×", with_error(regret))


def nuts_horizons():
    policy, env = bb.Thompson(bb.NUTS(pricing)), bb.envs.Bernoulli(np.linspace(0.9, 0.05, 10))
    short, long = (measure(partial(simulate, policy, env, n, 1), 1).seconds for n in (500, 5000))
    print(f"NUTS plays {5000 / long:.0f} rounds a second.", end=" ")
    print(f"Ten times the horizon takes {long / short:.1f} times as long.")


def report():
    if SHARED.exists():
        beside_the_probes()
        rate, *_, regret = net("mushroom", True)
        print(f"\nMushroom: {rate:,.0f} a CPU second, {with_error(regret)}% of random's regret.\n")
    logistic()
    print()
    nuts_horizons()


def _keys(number):
    return jax.random.split(jax.random.key(0), number)


def _probe(name):
    return runpy.run_path(str(SHARED / "prototypes" / f"{name}.py"))
