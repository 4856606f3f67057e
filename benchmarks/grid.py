"""Each built-in model over few and many arms, features and runs, in CPU time beside NumPy."""

import itertools
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro.distributions as dist

import bayesband as bb
from benchmarks.games import require_same_regret, simulate
from benchmarks.peers import grid as peers
from benchmarks.peers import wide
from benchmarks.timing import print_header, print_row, run_on_one_core
from benchmarks.wide import draw_arms, time_cpu

ARMS, FEATURES, RUNS = (4, 1000), (4, 32, 512), (1, 32, 1000)
# A cell is left out if a round of all its runs would touch more numbers than this.
MAX_NUMBERS = 5 * 10**6
# The horizon is this over a round's numbers, within bounds, so that each cell takes about as long.
NUMBERS_A_GAME, HORIZONS = 10**8, (200, 10_000)
# A quantile or a draw takes about as long as this many additions.
NUMBERS_A_SCORE = 100


class Game(NamedTuple):
    """A policy and its environment, NumPy's player of both, and the numbers in one run's round."""

    policy: Any
    env: Any
    peer: Any
    numbers: int
    num_features: int = 0


def list_independent_games(kind, num_arms):
    means = np.random.default_rng(0).uniform(0.1, 0.9, num_arms)
    gaussian = bb.envs.Gaussian(means), lambda rng, mean: rng.normal(mean)
    for model, read, (env, pay) in [
        (
            bb.BetaBernoulli,
            peers.read_beta,
            (bb.envs.Bernoulli(means), lambda rng, mean: rng.random(len(mean)) < mean),
        ),
        (bb.NormalNormal, peers.read_normal, gaussian),
        (bb.NormalGamma, peers.read_student, gaussian),
        (
            bb.GammaPoisson,
            peers.read_poisson,
            (bb.envs.Independent(dist.Poisson(means)), lambda rng, mean: rng.poisson(mean)),
        ),
        (
            bb.GammaExponential,
            peers.read_exponential,
            (
                bb.envs.Independent(dist.Exponential(1 / means)),
                lambda rng, mean: rng.exponential(mean),
            ),
        ),
    ]:
        peer = partial(peers.play_independent, read, pay, means, thompson=kind is bb.Thompson)
        yield model.__name__, Game(kind(model()), env, peer, NUMBERS_A_SCORE * num_arms)


def list_linear_games(kind, num_arms, size):
    features, theta = draw_arms(num_arms, size)
    for model, family in (bb.GaussianLinear, "gaussian"), (bb.LogisticLinear, "bernoulli"):
        options = {"thompson": kind is bb.Thompson, "clicks": family == "bernoulli"}
        env = bb.envs.Contextual(theta, arm_features=features, family=family)
        env = env if options["clicks"] else bb.envs.Linear(features, theta)
        peer = partial(wide.play_fixed_arms, features, theta, **options)
        yield model.__name__, Game(kind(model()), env, peer, (num_arms + size) * size, size)
        env = bb.envs.Contextual(features, family=family)
        peer = partial(wide.play_contexts, features, **options)
        game = Game(kind(model(per_arm=True)), env, peer, num_arms * size**2, size)
        yield f"{model.__name__}, per arm", game


def list_games(kind, num_arms):
    """Yield a model's name and a game."""
    yield from list_independent_games(kind, num_arms)
    for size in FEATURES:
        yield from list_linear_games(kind, num_arms, size)
    if kind is bb.Thompson:
        for size in 4, 8:
            arms, policy = draw_arms(num_arms, size), kind(bb.SpikeSlabLinear())
            peer, numbers = partial(peers.play_sparse, *arms), (2**size * size + num_arms) * size
            yield "SpikeSlabLinear", Game(policy, bb.envs.Linear(*arms), peer, numbers, size)
    else:
        points = np.random.default_rng(0).permutation(np.linspace(0, 10, num_arms))[:, None]
        peer = partial(
            peers.play_process, np.exp(-((points - points.T) ** 2) / 2), points[:, 0] / 5
        )
        env = bb.envs.Linear(points, [0.2])
        yield "GaussianProcess", Game(kind(bb.GaussianProcess("rbf")), env, peer, num_arms**2, 1)


def list_cells():
    """Yield a model's name, a game, the number of arms and that of runs."""
    for kind, num_arms in itertools.product([bb.Thompson, bb.BayesUCB], ARMS):
        for (name, game), runs in itertools.product(list_games(kind, num_arms), RUNS):
            if runs * game.numbers <= MAX_NUMBERS:
                yield name, game, num_arms, runs


def measure(game, runs):
    """Return NumPy's CPU time over ours, each the less of two turns, and our µs a round."""
    horizon = int(np.clip(NUMBERS_A_GAME // (runs * (game.numbers + 100)), *HORIZONS))
    plays = partial(simulate, game.policy, game.env), game.peer
    players = [partial(play, horizon, runs) for play in plays]
    players[0]()
    (ours, theirs), regrets = time_cpu(players, 2)
    # NumPy does not refit clicks, and its Bayes-UCB does not break ties at random.
    is_alike = not isinstance(game.policy.inference, bb.LogisticLinear)
    if runs > 1 and is_alike and isinstance(game.policy, bb.Thompson):
        require_same_regret(*regrets, "NumPy")
    jax.clear_caches()
    return theirs / ours, ours / horizon / runs * 1e6


def print_cells():
    print_header("model", "policy", "arms", "features", "runs", "µs a round", "times NumPy")
    for name, game, num_arms, runs in list_cells():
        ratio, cost = measure(game, runs)
        cell = type(game.policy).__name__, num_arms, game.num_features or "", runs
        print_row(name, *cell, f"{cost:.3g}", f"{ratio:.2f}")


def report():
    run_on_one_core(print_cells)
