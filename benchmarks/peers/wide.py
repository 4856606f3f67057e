"""Linear, logistic and Gaussian-process games in plain NumPy. Each returns the runs' regrets."""

import numpy as np
from scipy.special import expit, ndtri


def play_fixed_arms(features, theta, horizon, runs, thompson, clicks=False):
    """Play Thompson or Bayes-UCB on one shared theta, by Potter's square-root steps.

    A click takes one Newton step, and no refit.
    """
    rng, truth, size = np.random.default_rng(0), features @ theta, len(theta)
    truth = expit(truth) if clicks else truth
    roots, fits = np.tile(np.eye(size), (runs, 1, 1)), np.zeros((runs, size))
    means, variances = np.zeros((runs, len(truth))), np.tile((features**2).sum(axis=1), (runs, 1))
    regret = np.zeros(runs)
    for t in range(1, horizon + 1):
        if thompson:
            scores = (fits + np.matvec(roots, rng.standard_normal(fits.shape))) @ features.T
        else:
            scores = means - ndtri(min(1 / t, 0.5)) * np.sqrt(variances)
        played = scores.argmax(axis=1) if thompson or t > 1 else rng.integers(len(truth), size=runs)
        rows = features[played]
        whitened, fitted = np.vecmat(rows, roots), np.vecdot(fits, rows)
        if clicks:
            rate = expit(fitted)
            root_curvature = np.sqrt(rate * (1 - rate))
            whitened *= root_curvature[:, None]
            residual = ((rng.random(runs) < truth[played]) - rate) / root_curvature
        else:
            residual = truth[played] + rng.standard_normal(runs) - fitted
        scale = np.sqrt(1 + np.vecdot(whitened, whitened))[:, None]
        gain = np.matvec(roots, whitened) / scale
        error = residual[:, None] / scale
        fits += gain * error
        roots -= (gain / (1 + scale))[:, :, None] * whitened[:, None]
        if not thompson:
            moves = gain @ features.T
            means += moves * error
            variances -= moves * moves
        regret += truth.max() - truth[played]
    return regret


def play_contexts(thetas, horizon, runs, clicks, thompson=True):
    """Play with a regression for each arm. A click takes one Newton step, and no refit."""
    rng, each, size = np.random.default_rng(0), np.arange(runs), thetas.shape[1]
    fits, regret = np.zeros((runs, *thetas.shape)), np.zeros(runs)
    covariances, link = (
        np.tile(np.eye(size), (runs, len(thetas), 1, 1)),
        expit if clicks else np.asarray,
    )
    for t in range(1, horizon + 1):
        users = rng.standard_normal((runs, size))
        truth, means = link(users @ thetas.T), np.matvec(fits, users)
        gains = np.matvec(covariances, users[:, None])
        variances = np.matvec(gains, users)
        scores = rng.standard_normal(means.shape) if thompson else -ndtri(min(1 / t, 0.5))
        at = each, (means + np.sqrt(variances) * scores).argmax(axis=1)
        paid = rng.random(runs) < truth[at] if clicks else truth[at] + rng.standard_normal(runs)
        gain, expected = gains[at], link(means[at])
        curvature = expected * (1 - expected) if clicks else 1
        step = gain / (1 + curvature * variances[at])[:, None]
        fits[at] += step * (paid - expected)[:, None]
        covariances[at] -= (step.T * curvature).T[:, :, None] * gain[:, None]
        regret += truth.max(axis=1) - truth[at]
    return regret


def play_process(points, truth, length_scale, noise, find_beta, horizon, runs):
    """Play GP-UCB with a Matérn 5/2 kernel, by rank-one updates of the covariance."""
    rng, regret = np.random.default_rng(0), np.zeros(runs)
    distance = 5**0.5 * abs(points[:, None] - points) / length_scale
    kernel = (1 + distance + distance**2 / 3) * np.exp(-distance)
    for run in range(runs):
        means, covariance = np.zeros(len(points)), kernel.copy()
        for t in range(1, horizon + 1):
            scores = means + np.sqrt(find_beta(t) * covariance.diagonal())
            played = scores.argmax() if t > 1 else rng.integers(len(points))
            column = covariance[played].copy()
            gain = column / (column[played] + noise**2)
            means += gain * (truth[played] + noise * rng.standard_normal() - means[played])
            covariance -= np.outer(gain, column)
            regret[run] += truth.max() - truth[played]
    return regret
