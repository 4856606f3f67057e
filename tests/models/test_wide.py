"""Regressions on many features, against the normal equations in float64."""

import pickle

import jax
import numpy as np
import pytest
from scipy import stats

import bayesband as bb
from bayesband.core import regression
from tests.support import KEY, assert_mean, slow_unless

RNG, SIZE, Z = np.random.default_rng(0), 16, stats.norm.isf(0.05)
FEATURES = np.float32(RNG.normal(size=(20, SIZE)) / 4)
ARMS, THETA = bb.Arms.from_features(FEATURES), RNG.normal(size=SIZE)


def solve(features, log, reward, weight=1.0, per_arm=False, at=None):
    """The mean and the standard deviation of each arm's row, for unit noise and prior."""
    features, at = np.asarray(features, float), np.asarray(features if at is None else at, float)
    counts, totals = (
        np.bincount(log, weight + 0 * reward if x is None else weight * x, len(features))
        for x in (None, reward)
    )
    found = []
    for arm, row in enumerate(at):
        used = np.sqrt(counts) * (np.arange(len(features)) == arm if per_arm else 1)
        rows = used[:, None] * np.c_[features, totals / np.where(counts > 0, counts, 1)]
        factor = np.linalg.qr(np.vstack([rows, np.eye(SIZE, SIZE + 1)]), "r")[:SIZE]
        whitened = np.linalg.solve(factor[:, :-1].T, row)
        found.append((whitened @ factor[:, -1], np.linalg.norm(whitened)))
    return np.transpose(found)


def assert_close(posterior, arms, expected, within=0.01):
    mean, deviation = expected
    np.testing.assert_array_less(abs(posterior.mean(arms) - mean), within * deviation)
    found = posterior.upper_quantile(arms, 0.05)
    np.testing.assert_array_less(abs(found - mean - Z * deviation), within * deviation)


@jax.jit
def one_by_one(policy, arms, log, reward):
    def step(state, row):
        return policy.update(KEY, state, arms.take(row[0]), row[1]), None

    return jax.lax.scan(step, policy.init(KEY, arms, None), (log, reward))[0]


@pytest.mark.parametrize("per_arm", slow_unless([False, True], [False], [True]))
def test_every_change_gives_the_normal_equations(per_arm):
    rng, model = np.random.default_rng(1), bb.GaussianLinear(per_arm=per_arm)
    log = rng.integers(20, size=70)
    reward = FEATURES[log] @ THETA + rng.normal(size=70)
    expected = solve(FEATURES, log, reward, per_arm=per_arm)
    posterior = one_by_one(bb.BayesUCB(model), ARMS, log, reward).posterior
    assert_close(posterior, ARMS, expected)
    assert_close(bb.fit(0, model, ARMS.take(log), reward), ARMS, expected)
    others = FEATURES[::-1]
    assert_close(
        posterior, bb.Arms.from_features(others), solve(FEATURES, log, reward, 1, per_arm, others)
    )
    for factor in 0.3, 1e-9, 0:
        assert_close(posterior.forget(factor), ARMS, solve(FEATURES, log, reward, factor, per_arm))
    left = posterior.retract(KEY, ARMS.take(log[:1]), np.float32(reward[:1]))
    assert_close(left, ARMS, solve(FEATURES, log[1:], reward[1:], per_arm=per_arm))
    more = bb.Arms.from_features([*FEATURES, FEATURES[0] + 1])
    grown = posterior.with_arms(0, more).update(0, more.take([20]), 2.0)
    assert_close(grown, more, solve(more.features, [*log, 20], np.r_[reward, 2], per_arm=per_arm))
    keys = jax.random.split(KEY, 4000)
    scores = (jax.vmap(lambda key: posterior.sample(key, ARMS))(keys) - expected[0]) / expected[1]
    assert_mean(scores, 0)
    assert_mean(scores**2, 1)


@pytest.mark.parametrize("scale", [1e4, 1e9])
def test_features_in_any_unit(scale):
    rng, units = np.random.default_rng(2), np.r_[scale, 1, scale**0.5, np.ones(SIZE - 3)]
    features, log = np.float32(FEATURES * units), rng.integers(20, size=70)
    reward, arms = FEATURES[log] @ THETA + rng.normal(size=70), bb.Arms.from_features(features)
    posterior = one_by_one(bb.BayesUCB(bb.GaussianLinear()), arms, log, reward).posterior
    assert_close(posterior, arms, solve(features, log, reward))


@pytest.mark.headline
@pytest.mark.optimised
@pytest.mark.parametrize("per_arm", [False, True])
def test_a_million_rounds_nearly_all_on_one_arm(per_arm):
    rng = np.random.default_rng(3)
    log = np.where(rng.random(10**6) < 1e-4, rng.integers(20, size=10**6), 0)
    reward = np.float32(FEATURES[log] @ THETA + rng.normal(size=10**6))
    policy = bb.BayesUCB(bb.GaussianLinear(per_arm=per_arm))
    posterior = one_by_one(policy, ARMS, log, reward).posterior
    assert_close(posterior, ARMS, solve(FEATURES, log, reward, per_arm=per_arm), 0.05)


POLICIES = {
    "EllipsoidUCB": lambda: bb.Forgetting(bb.EllipsoidUCB(), 0.99),
    "LinUCB": bb.LinUCB,
    "GLMUCB": lambda: bb.GLMUCB(per_arm=True),
    "learnt noise": lambda: bb.Forgetting(
        bb.BayesUCB(bb.GaussianLinear(None, intercept=True)), 0.99
    ),
}


@pytest.mark.parametrize("name", slow_unless(POLICIES, [], POLICIES))
def test_policies_score_as_they_do_on_a_triangular_factor(name, monkeypatch):
    rng, policy = np.random.default_rng(4), POLICIES[name]()
    log, reward = rng.integers(20, size=40), rng.integers(2, size=40)

    def score():
        state = policy.init(KEY, ARMS, 40)
        for rows in np.split(np.arange(40), 10):
            state = policy.update(KEY, state, ARMS.take(log[rows]), reward[rows])
        return policy.scores(KEY, state, ARMS)

    fast = score()
    monkeypatch.setattr(regression, "_MAX_NARROW", 100)
    np.testing.assert_allclose(fast, score(), rtol=2e-4, atol=1e-4)


@pytest.mark.headline
def test_a_batched_game_ends_with_the_posterior_of_its_own_log():
    features = np.float32(np.random.default_rng(5).normal(size=(150, SIZE)))
    policy, env = bb.BayesUCB(bb.GaussianLinear()), bb.envs.Linear(features * 8, THETA / 50)
    result = bb.simulate(0, policy, env, horizon=60, num_runs=4, record=True)
    for run in range(4):
        log, reward = np.asarray(result.choices[run]), np.asarray(result.rewards[run])
        posterior = jax.tree.map(lambda x, run=run: x[run], result.state.posterior)
        assert_close(
            posterior, bb.Arms.from_features(features * 8), solve(features * 8, log, reward)
        )
        mean, deviation = solve(features * 8, log[:-1], reward[:-1])
        assert log[-1] == np.argmax(mean + stats.norm.isf(1 / 60) * deviation)


def test_a_row_that_was_never_added_is_not_retracted():
    prior = bb.GaussianLinear().prior(0, ARMS)
    assert np.isnan(prior.retract(KEY, ARMS.take([0]), np.ones(1)).mean(ARMS)).all()


@pytest.mark.headline
def test_an_agent_takes_new_arms_retracts_and_is_pickled():
    agent = bb.Agent(bb.BayesUCB(bb.GaussianLinear(), tail=0.05), range(19), features=FEATURES[:19])
    log, reward = np.array([3, 7, 19, 3, 5]), np.array([1, -2, 0.5, 2, 4])
    agent.observe(log[:2], reward[:2])
    agent.add_arm(19, FEATURES[19])
    agent = pickle.loads(pickle.dumps(agent))
    agent.observe(log[2:], reward[2:])
    agent.retract(5, 4)
    with pytest.raises(ValueError, match="nothing was taken back"):
        agent.retract(11, 1)
    mean, deviation = solve(FEATURES, log[:4], reward[:4])
    np.testing.assert_allclose(list(agent.scores().values()), mean + Z * deviation, atol=1e-6)
