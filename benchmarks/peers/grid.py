"""Each built-in model under its default prior, in plain NumPy that plays all runs at once.

Each player returns the runs' regrets.
"""

import itertools

import numpy as np
from scipy import special


def read_beta(count, total, squares, tail, rng):
    shapes = 1 + total, 1 + count - total
    return rng.beta(*shapes) if tail is None else special.betainccinv(*shapes, tail)


def read_normal(count, total, squares, tail, rng):
    score = rng.standard_normal(count.shape) if tail is None else -special.ndtri(tail)
    return total / (1 + count) + score / np.sqrt(1 + count)


def read_student(count, total, squares, tail, rng):
    weight, df = 0.01 + count, 2 + count
    score = rng.standard_t(df) if tail is None else -special.stdtrit(df, tail)
    return total / weight + score * np.sqrt((2 + squares - total**2 / weight) / (df * weight))


def read_poisson(count, total, squares, tail, rng):
    unit = rng.standard_gamma(1 + total) if tail is None else special.gammainccinv(1 + total, tail)
    return unit / (1 + count)


def read_exponential(count, total, squares, tail, rng):
    unit = rng.standard_gamma(2 + count) if tail is None else special.gammaincinv(2 + count, tail)
    return (1 + total) / unit


def play_independent(read, pay, means, horizon, runs, thompson):
    """Play arms whose scores `read` gives, and whose rewards are `pay(rng, their means)`."""
    rng, each, regret = np.random.default_rng(0), np.arange(runs), np.zeros(runs)
    count, total, squares = np.zeros((3, runs, len(means)))
    for t in range(1, horizon + 1):
        played = read(count, total, squares, None if thompson else min(1 / t, 0.5), rng).argmax(1)
        paid = pay(rng, means[played])
        count[each, played] += 1
        total[each, played] += paid
        squares[each, played] += paid**2
        regret += means.max() - means[played]
    return regret


def play_process(kernel, truth, horizon, runs):
    """Play Bayes-UCB on a Gaussian process, by rank-one updates of the covariance."""
    rng, each, regret = np.random.default_rng(0), np.arange(runs), np.zeros(runs)
    means, covariances = np.zeros((runs, len(truth))), np.tile(kernel, (runs, 1, 1))
    for t in range(1, horizon + 1):
        deviations = np.sqrt(covariances.diagonal(0, 1, 2))
        played = (means - special.ndtri(min(1 / t, 0.5)) * deviations).argmax(axis=1)
        columns = covariances[each, played]
        gains = columns / (1 + columns[each, played, None])
        means += gains * (truth[played] + rng.standard_normal(runs) - means[each, played])[:, None]
        covariances -= gains[:, :, None] * columns[:, None]
        regret += truth.max() - truth[played]
    return regret


def play_sparse(features, theta, horizon, runs):
    """Play Thompson under a spike and slab, with a regression for each set of features."""
    rng, each, truth = np.random.default_rng(0), np.arange(runs), features @ theta
    sets = np.array(list(itertools.product([0.0, 1.0], repeat=len(theta))))
    roots = np.tile(sets[:, None] * np.eye(len(theta)), (runs, 1, 1, 1))
    fits, evidence, regret = np.zeros(roots.shape[:3]), np.zeros(roots.shape[:2]), np.zeros(runs)
    for _ in range(horizon):
        at = each, (evidence + rng.gumbel(size=evidence.shape)).argmax(axis=1)
        drawn = fits[at] + np.matvec(roots[at], rng.standard_normal((runs, len(theta))))
        played = (drawn @ features.T + 1e-9 * rng.random((runs, len(truth)))).argmax(axis=1)
        rows, paid = features[played, None], truth[played] + rng.standard_normal(runs)
        whitened = np.vecmat(rows, roots)
        scale = np.sqrt(1 + np.vecdot(whitened, whitened))
        gain = np.matvec(roots, whitened) / scale[..., None]
        error = (paid[:, None] - np.vecdot(fits, rows)) / scale
        fits += gain * error[..., None]
        roots -= (gain / (1 + scale[..., None]))[..., None] * whitened[..., None, :]
        evidence -= error**2 / 2 + np.log(scale)
        regret += truth.max() - truth[played]
    return regret
