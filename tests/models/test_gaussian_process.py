"""The Gaussian process, against the textbook's formulas in float64."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats

import bayesband as bb
from tests.models.test_wide import assert_close, one_by_one
from tests.support import KEY, assert_mean, assert_shares, slow_unless

# Some points are repeated, and some are all but equal.
POINTS = np.float32([*np.linspace(0, 1, 60), 0.5, 0.5, 0.500001, 0])[:, None]
ARMS = bb.Arms.from_features(POINTS)
SMOOTHNESS = {"matern32": 1.5, "matern52": 2.5}


def correlate(kernel, length):
    distance = abs(np.float64(POINTS) - POINTS.T) / length
    if kernel == "rbf":
        return np.exp(-(distance**2) / 2)
    nu = SMOOTHNESS[kernel]
    x = np.sqrt(2 * nu) * np.maximum(distance, 1e-30)
    return 2 ** (1 - nu) / special.gamma(nu) * x**nu * special.kv(nu, x)


def solve(covariance, noise, log, reward):
    counts = np.bincount(log, minlength=len(POINTS))
    seen = np.flatnonzero(counts)
    means = np.bincount(log, reward)[seen] / counts[seen]
    inner = covariance[np.ix_(seen, seen)] + np.diag(noise**2 / counts[seen])
    gain = np.linalg.solve(inner, covariance[seen]).T
    return gain @ means, np.sqrt(np.diag(covariance - gain @ covariance[seen]))


def play(size, noise, seed=0):
    rng = np.random.default_rng(seed)
    log = rng.integers(len(POINTS), size=size)
    return log, np.float32(np.sin(6 * POINTS[log, 0]) + noise * rng.normal(size=size))


@pytest.mark.parametrize("noise", [0.5, 0.002])
@pytest.mark.parametrize(
    "kernel", slow_unless(["rbf", *SMOOTHNESS], ["matern52"], ["rbf", "matern32"])
)
def test_it_agrees_with_the_textbook(kernel, noise):
    model, (log, reward) = bb.GaussianProcess(kernel, 0.3, 2, noise), play(50, noise)
    expected = solve(4 * correlate(kernel, 0.3), noise, log, reward)
    assert_close(one_by_one(bb.BayesUCB(model), ARMS, log, reward).posterior, ARMS, expected, 0.05)
    # This log lacks some arms, whose features come only with the question.
    assert_close(bb.fit(0, model, ARMS.take(log), reward), ARMS, expected, 0.05)


@pytest.mark.headline
@pytest.mark.optimised
def test_a_million_rounds_nearly_all_on_one_arm():
    rng = np.random.default_rng(0)
    log = np.where(rng.random(10**6) < 1e-4, rng.integers(60, size=10**6), 20)
    reward = np.float32(np.sin(6 * POINTS[log, 0]) + rng.normal(size=10**6))
    policy = bb.BayesUCB(bb.GaussianProcess("rbf", 0.3))
    posterior = one_by_one(policy, ARMS, log, reward).posterior
    assert_close(posterior, ARMS, solve(correlate("rbf", 0.3), 1, log, reward), 0.05)


@pytest.mark.headline
def test_the_evidence_weighs_the_candidates():
    lists, (log, reward) = ([0.2, 0.35], [1, 1.5], [0.25, 0.35]), play(25, 0.3)
    evidence, parts = [], []
    for length, amplitude, noise in itertools.product(*lists):
        covariance = amplitude**2 * correlate("matern52", length)
        of_rewards = covariance[np.ix_(log, log)] + noise**2 * np.eye(25)
        evidence.append(stats.multivariate_normal(cov=of_rewards).logpdf(reward))
        parts.append(solve(covariance, noise, log, reward))
    weights, (means, scales) = special.softmax(evidence), np.swapaxes(parts, 0, 1)
    quantile = optimize.brentq(
        lambda x: weights @ stats.norm.sf(x, means[:, 9], scales[:, 9]) - 0.01, -9, 9
    )
    stepped = (
        bb.GaussianProcess("matern52", *lists).prior(0, ARMS).update(0, ARMS.take(log), reward)
    )
    for posterior in stepped, stepped.forget(1):
        np.testing.assert_allclose(posterior.mean(ARMS), weights @ means, atol=1e-4)
        assert posterior.upper_quantile(ARMS, 0.01)[9] == pytest.approx(quantile, abs=1e-3)
        draws = posterior.draws(1, 4000)
        assert_shares(draws["candidate"], weights)
        assert_mean(draws["mu"][:, 9] > quantile, 0.01)


@pytest.mark.headline
def test_a_kernel_of_ones_own():
    def rbf(x, y):
        return jnp.exp(-jnp.sum((x - y) ** 2) / 2)

    log, reward = play(50, 0.5)
    posterior = bb.fit(0, bb.GaussianProcess(rbf, 0.3, 2, 0.5), ARMS.take(log), reward)
    assert_close(posterior, ARMS, solve(4 * correlate("rbf", 0.3), 0.5, log, reward), 0.05)
    with pytest.raises(ValueError, match="no covariance matrix"):
        bb.GaussianProcess(lambda x, y: jnp.sum(abs(x - y))).prior(0, ARMS)


def test_what_it_cannot_do_is_refused():
    model = bb.GaussianProcess()
    with pytest.raises(ValueError, match="takes no contexts"):
        bb.fit(0, model, bb.Arms([0, 0], 2, [[0.0], [1.0]]), [1, 2])
    with pytest.raises(ValueError, match="4,096 arms"):
        model.prior(0, bb.Arms.from_features(np.ones((4097, 1))))
    with pytest.raises(ValueError, match="matern52"):
        bb.GaussianProcess("matern")


@pytest.mark.headline
def test_a_game_with_contexts_is_refused():
    with pytest.raises(ValueError, match="takes no contexts"):
        bb.simulate(0, bb.Thompson(bb.GaussianProcess()), bb.envs.Contextual(np.eye(2)), horizon=9)


@pytest.mark.headline
def test_an_agent_takes_new_arms_and_is_saved_without_code(tmp_path):
    policy, (log, reward) = bb.BayesUCB(bb.GaussianProcess("rbf", 0.3), tail=0.05), play(50, 1)
    log, names = log % 63, list(range(63))
    agent = bb.Agent(policy, names, features=POINTS[:63], seed=0)
    agent.observe(log, reward)
    agent.add_arm(63, POINTS[63])
    agent.remove_arm(int(log[0]))
    agent.save(tmp_path / "agent.zip")
    scores = bb.Agent.load(tmp_path / "agent.zip").scores()
    mean, deviation = solve(correlate("rbf", 0.3), 1, log, reward)
    expected = mean + stats.norm.isf(0.05) * deviation
    np.testing.assert_allclose(list(scores.values()), expected[list(scores)], atol=1e-6)


@pytest.mark.headline
def test_games_on_curves_from_its_prior_are_calibrated():
    model = bb.GaussianProcess("matern52", 0.3, noise_scale=0.5)

    def measure(look):
        return look.truth < look.posterior.upper_quantile(look.arms, 0.2)

    env, policy = bb.envs.FromModel(model, ARMS), bb.Thompson(model)
    result = bb.simulate(0, policy, env, horizon=30, num_runs=500, measure=measure)
    assert_mean(result.measures[:, -1, ::9], 0.8)


def test_a_tail_may_follow_a_schedule():
    arms, policy = bb.Arms.independent(1), bb.BayesUCB(bb.NormalNormal(), tail=lambda t: t / 10)
    state = policy.update(0, policy.init(0, arms, None), arms, 0, count=3)
    assert policy.scores(0, state, arms)[0] == pytest.approx(stats.norm.isf(0.4) / 2, rel=1e-5)
    late = policy.update(0, state, arms, 0, count=9)
    with pytest.raises(ValueError, match=r"BayesUCB's tail is 1\.3"):
        policy.scores(0, late, arms)
    assert np.isnan(jax.jit(policy.scores)(KEY, late, arms)).all()
