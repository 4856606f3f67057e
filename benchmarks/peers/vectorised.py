"""Games in NumPy and SciPy, vectorised over runs. Each returns every run's final regret."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy import special


def on_threads(game, num_runs, threads):
    """NumPy and SciPy release the GIL, so threads do scale."""
    rngs = np.random.default_rng(0).spawn(threads)
    with ThreadPoolExecutor(threads) as pool:
        return np.concatenate(list(pool.map(lambda rng: game(num_runs // threads, rng), rngs)))


def bernoulli(score, means, horizon, num_runs, rng):
    wins, losses = np.zeros((2, num_runs, len(means)))
    runs, means = np.arange(num_runs), _shuffled(means, num_runs, rng)
    for t in range(1, horizon + 1):
        arm = score(rng, wins, losses, t).argmax(axis=1)
        won = rng.random(num_runs) < means[runs, arm]
        wins[runs, arm] += won
        losses[runs, arm] += ~won
    return ((wins + losses) * (means.max() - means)).sum(axis=1)


def bayes_ucb(rng, wins, losses, t):
    return special.betainccinv(wins + 1, losses + 1, min(0.5, 1 / t))


def thompson(rng, wins, losses, t):
    return rng.beta(wins + 1, losses + 1)


def kl_ucb(rng, wins, losses, t):
    """Newton's method on y = -log(1 - q), in which the divergence is convex, from above."""
    pulls = np.maximum(wins + losses, 1)
    p, level = np.clip(wins / pulls, 1e-12, 1 - 1e-12), np.log(max(t, 2)) / pulls
    miss = 1 - p
    target = level - p * np.log(p) - miss * np.log(miss)
    poisson_bound = p + level + np.sqrt(level * (level + 2 * p))
    y = np.minimum(target / miss, -np.log(np.maximum(1 - poisson_bound, 1e-300)))
    for _ in range(3):
        q = 1 - np.exp(-y)
        y -= (miss * y - p * np.log(q) - target) * q / np.maximum(q - p, 1e-12)
    return np.where(wins + losses > 0, y, np.inf)


def tabled(score, rng, wins, losses, t):
    """`score`, solved once a round for each pair of counts that some run holds.

    It needs whole counts and a prior that all arms share.
    """
    cells = (wins * t + losses).astype(int)
    counts = np.bincount(cells.ravel())
    held, table = np.flatnonzero(counts), np.empty(len(counts))
    table[held] = score(rng, held // t, held % t, t)
    return table[cells]


def normal_gamma(student, means, horizon, num_runs, rng):
    """Bayes-UCB under the reference prior, on arms of unit variance."""
    pulls = np.zeros((num_runs, len(means)), int)
    mean, squares, width = np.zeros((3, *pulls.shape))
    runs, means = np.arange(num_runs), _shuffled(means, num_runs, rng)
    for t in range(1, horizon + 1):
        if t <= 2 * means.shape[1]:
            at = runs, t % means.shape[1]
        else:
            at = runs, (mean + width * student(pulls - 1, 1 / t)).argmax(axis=1)
        size, surprise = pulls[at] + 1, rng.normal(means[at]) - mean[at]
        pulls[at] = size
        mean[at] += surprise / size
        squares[at] += surprise**2 * (size - 1) / size
        width[at] = np.sqrt(squares[at] / (size * np.maximum(size - 1, 1)))
    return (pulls * (means.max() - means)).sum(axis=1)


def student(freedom, tail):
    return -special.stdtrit(freedom, tail)


def tabled_student(freedom, tail):
    return student(np.arange(freedom.max() + 1), tail)[freedom]


def linear(features, theta, horizon, num_runs, rng):
    """Bayes-UCB with unit noise and prior, by Sherman and Morrison's update in float64."""
    means, size = features @ theta, len(theta)
    covariance, fit = np.tile(np.eye(size), (num_runs, 1, 1)), np.zeros((num_runs, size))
    # With these, all arms' variances in all runs are one matrix product.
    products = np.einsum("ki,kj->ijk", features, features).reshape(size**2, -1)
    regret = np.zeros(num_runs)
    for t in range(1, horizon + 1):
        width = np.sqrt(covariance.reshape(num_runs, -1) @ products)
        arm = (fit @ features.T - special.ndtri(min(0.5, 1 / t)) * width).argmax(axis=1)
        if t == 1:  # All scores are 0.
            arm = rng.integers(len(means), size=num_runs)
        row = features[arm]
        lever = np.einsum("rij,rj->ri", covariance, row)
        gain = lever / (1 + np.einsum("ri,ri->r", lever, row))[:, None]
        fit += gain * (rng.normal(means[arm]) - np.einsum("ri,ri->r", fit, row))[:, None]
        covariance -= np.einsum("ri,rj->rij", gain, lever)
        regret += means.max() - means[arm]
    return regret


def linear_thompson(features, theta, horizon, num_runs, rng):
    """With unit noise and prior. Potter's update keeps a root of the covariance, to draw with."""
    means, size = features @ theta, len(theta)
    root, fit = np.tile(np.eye(size), (num_runs, 1, 1)), np.zeros((num_runs, size))
    regret = np.zeros(num_runs)
    for _ in range(horizon):
        drawn = fit + np.einsum("rij,rj->ri", root, rng.standard_normal(fit.shape))
        arm = (drawn @ features.T).argmax(axis=1)
        row = features[arm]
        white = np.einsum("rij,ri->rj", root, row)
        variance = 1 + np.einsum("rj,rj->r", white, white)[:, None]
        gain = np.einsum("rij,rj->ri", root, white) / variance
        fit += gain * (rng.normal(means[arm]) - np.einsum("ri,ri->r", fit, row))[:, None]
        root -= np.einsum("ri,rj->rij", gain / (1 + variance**-0.5), white)
        regret += means.max() - means[arm]
    return regret


def thompson_in_batches(means, horizon, batch, rng):
    """The regret of one run."""
    wins, pulls = np.zeros((2, len(means)))
    for _ in range(horizon // batch):
        arm = rng.beta(wins + 1, pulls - wins + 1, (batch, len(means))).argmax(axis=1)
        wins += np.bincount(arm, rng.random(batch) < means[arm], len(means))
        pulls += np.bincount(arm, minlength=len(means))
    return pulls @ (means.max() - means)


def _shuffled(means, num_runs, rng):
    """Shuffling each run's arms once makes argmax's ties fair at no cost in the loop."""
    return rng.permuted(np.tile(means, (num_runs, 1)), axis=1)
