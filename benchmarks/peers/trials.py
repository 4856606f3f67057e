"""Trials in plain NumPy, vectorised over the runs. Those that have stopped are dropped."""

import numpy as np
from scipy.special import expit, rel_entr


def play_budget(rewards, costs, budget, runs, seed=0):
    """Return each run's pulls under budgeted Thompson sampling."""
    rng, pulls, live = np.random.default_rng(seed), np.zeros((runs, len(costs))), np.arange(runs)
    count, won, spent = np.zeros((3, runs, len(costs)))
    while len(live):
        ratio = rng.beta(1 + won, 1 + count - won) / rng.beta(1 + spent, 1 + count - spent)
        arm, every = ratio.argmax(axis=1), np.arange(len(live))
        count[every, arm] += 1
        won[every, arm] += rng.random(len(live)) < rewards[arm]
        spent[every, arm] += rng.random(len(live)) < costs[arm]
        if (done := spent.sum(axis=1) >= budget).any():
            pulls[live[done]] = count[done]
            live, count, won, spent = (x[~done] for x in (live, count, won, spent))
    return pulls


def _divergence(p, q):
    return rel_entr(p, q) + rel_entr(1 - p, 1 - q)


def _transport_costs(count, mean, leader):
    """Return the evidence that each arm is worse than the leader, and infinity for itself."""
    every = np.arange(len(leader))
    most, best = count[every, leader, None], mean[every, leader, None]
    pooled = (most * best + count * mean) / np.maximum(most + count, 1)
    pooled = pooled.clip(1e-12, 1 - 1e-12)
    costs = (mean < best) * (most * _divergence(best, pooled) + count * _divergence(mean, pooled))
    costs[every, leader] = np.inf
    return costs


def play_until_sure(means, delta, runs, seed=0):
    """Return each run's length under Shang et al.'s T3C and Chernoff's stopping rule."""
    rng, means, lengths, live = np.random.default_rng(seed), np.array(means), [], runs
    count, won = np.zeros((2, runs, len(means)))
    mean, t = count.copy(), 0
    while live:
        leader, t = rng.beta(1 + won, 1 + count - won).argmax(axis=1), t + 1
        costs = _transport_costs(count, mean, leader) + 1e-9 * rng.random(count.shape)
        arm = np.where(rng.random(live) < 0.5, leader, costs.argmin(axis=1))
        count[np.arange(live), arm] += 1
        won[np.arange(live), arm] += rng.random(live) < means[arm]
        mean = won / np.maximum(count, 1)
        evidence = _transport_costs(count, mean, mean.argmax(axis=1)).min(axis=1)
        if (done := evidence > np.log((np.log(t) + 1) / delta)).any():
            lengths += [t] * done.sum()
            count, won, mean, live = count[~done], won[~done], mean[~done], live - done.sum()
    return np.array(lengths)


def play_guardrail(rewards, refunds, limit, horizon, runs, seed=0):
    """Return each run's pulls under Thompson sampling among the arms whose draw keeps the limit."""
    rng, every = np.random.default_rng(seed), np.arange(runs)
    count, won, refunded = np.zeros((3, runs, len(rewards)))
    for _ in range(horizon):
        reward, refund = (rng.beta(1 + x, 1 + count - x) for x in (won, refunded))
        arm = _pick_within_limit(reward, refund, limit)
        count[every, arm] += 1
        won[every, arm] += rng.random(runs) < rewards[arm]
        refunded[every, arm] += rng.random(runs) < refunds[arm]
    return count


def _pick_within_limit(reward, guarded, limit):
    is_safe = guarded <= limit
    best = np.where(is_safe, reward, -np.inf).argmax(axis=1)
    return np.where(is_safe.any(axis=1), best, guarded.argmin(axis=1))


def draw_dose_curves(rng, num_doses, size):
    """Return `float[size, doses]` twice: efficacy and toxicity under the gallery model's prior."""
    dose = np.linspace(-1, 1, num_doses)
    level, slope, curvature, harm, log_steepness = rng.normal(
        [0, 1, 0, -1.5, 0.3], [1, 1, 0.7, 1, 0.5], (size, 5)
    ).T[..., None]
    return expit(level + slope * dose + curvature * dose**2), expit(
        harm + np.exp(log_steepness) * dose
    )


def play_doses(efficacy, toxicity, limit, horizon, runs, seed=0):
    """Return each run's pulls in dose finding. A posterior is 4,000 weighted prior draws."""
    rng, every = np.random.default_rng(seed), np.arange(runs)
    curves, truths = draw_dose_curves(rng, len(efficacy), 4000), (efficacy, toxicity)
    weights, pulls = np.ones((2, runs, 4000)), np.zeros((runs, len(efficacy)))
    for _ in range(horizon):
        cumulative = weights.cumsum(axis=2)
        picked = (cumulative < rng.random((2, runs, 1)) * cumulative[..., -1:]).sum(axis=2)
        arm = _pick_within_limit(curves[0][picked[0]], curves[1][picked[1]], limit)
        pulls[every, arm] += 1
        for own, curve, truth in zip(weights, curves, truths, strict=True):
            happened = rng.random(runs) < truth[arm]
            own *= np.where(happened[:, None], curve.T[arm], 1 - curve.T[arm])
    return pulls
