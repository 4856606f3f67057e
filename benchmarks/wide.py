"""Many features, contexts and a Gaussian process, in CPU time beside NumPy on one thread."""

import time
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr

import bayesband as bb
from benchmarks.games import format_mean, require_same_regret, simulate
from benchmarks.peers import wide as peers
from benchmarks.timing import print_header, print_row, run_on_one_core

NUM_POINTS, LENGTH_SCALE, NOISE = 1000, 0.1, 0.3
NUM_TURNS = 8


def draw_arms(num_arms, size):
    """Return features and a theta, under which the means have a variance of about 1."""
    rng = np.random.default_rng(0)
    return rng.normal(size=(num_arms, size)) / size**0.5, rng.normal(size=size)


def find_beta(t, xp=np):
    """Return the β of Srinivas et al. (2010) for a delta of 0.1, divided by 5 as they do."""
    return 2 * xp.log(NUM_POINTS * t**2 * np.pi**2 / 0.6) / 5


def find_tail(t):
    return ndtr(-jnp.sqrt(find_beta(t, jnp)))


def list_games():
    """Yield a name, a policy, an environment, a horizon, the runs, and NumPy's game."""
    for kind, num_arms, size, runs in [
        (bb.BayesUCB, 1000, 128, 8),
        (bb.BayesUCB, 100, 32, 64),
        (bb.Thompson, 1000, 128, 8),
    ]:
        name, arms = (
            f"{kind.__name__}, {num_arms:,} arms, {size} features",
            draw_arms(num_arms, size),
        )
        peer = partial(peers.play_fixed_arms, *arms, thompson=kind is bb.Thompson)
        yield name, kind(bb.GaussianLinear()), bb.envs.Linear(*arms), 400, runs, peer
    for name, model, family, size, runs in [
        ("contextual, 64 features", bb.GaussianLinear, "gaussian", 64, 16),
        ("contextual clicks, 10 features", bb.LogisticLinear, "bernoulli", 10, 64),
    ]:
        thetas, _ = draw_arms(10, size)
        peer = partial(peers.play_contexts, thetas, clicks=family == "bernoulli")
        env = bb.envs.Contextual(thetas, family=family)
        yield name, bb.Thompson(model(per_arm=True)), env, 1000, runs, peer
    points = np.linspace(0, 1, NUM_POINTS)
    truth = np.sin(13 * points) * np.sin(27 * points)
    model = bb.GaussianProcess("matern52", LENGTH_SCALE, noise_scale=NOISE)
    env = bb.envs.FromModel(partial(pay_curve, truth=truth), bb.Arms.from_features(points[:, None]))
    peer = partial(peers.play_process, points, truth, LENGTH_SCALE, NOISE, find_beta)
    yield "GP-UCB, 1,000 points", bb.BayesUCB(model, tail=find_tail), env, 1000, 4, peer


def pay_curve(arms, reward=None, *, truth):
    import numpyro

    numpyro.sample(
        "reward", numpyro.distributions.Normal(jnp.take(truth, arms.index), NOISE), obs=reward
    )


def time_cpu(players, num_turns):
    """Return each player's least CPU time, and its regrets. They take turns, as the pace drifts."""
    from threadpoolctl import threadpool_limits

    times, regrets = np.zeros((num_turns, len(players))), [None] * len(players)
    with threadpool_limits(1):
        for turn, side in np.ndindex(times.shape):
            start, regrets[side] = time.process_time(), players[side]()
            times[turn, side] = time.process_time() - start
    return times.min(axis=0), regrets


def measure_games():
    """Return for each game its name, its runs, both players' µs a round, and their regrets."""
    rows = []
    for name, policy, env, horizon, runs, peer in list_games():
        players = partial(simulate, policy, env, horizon, runs), partial(peer, horizon, runs)
        seconds, regrets = time_cpu(players, NUM_TURNS)
        require_same_regret(*regrets, "NumPy")
        rows.append((name, runs, seconds / horizon / runs * 1e6, regrets))
    return rows


def report():
    print_header("game", "runs", "µs a round", "times NumPy", "on all cores", "regret", "NumPy's")
    for pinned, free in zip(run_on_one_core(measure_games), measure_games(), strict=True):
        name, runs, costs, regrets = pinned
        ratios = [f"{theirs / ours:.2f}" for ours, theirs in (costs, free[2])]
        print_row(name, runs, f"{costs[0]:.3g}", *ratios, *map(format_mean, regrets))
