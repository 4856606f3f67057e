import jax
import numpy as np
import pytest
from scipy import stats

import bayesband as bb

pytestmark = pytest.mark.optimised

ONE_SD = stats.norm.sf(1)


@jax.jit
def one_by_one(posterior, played, reward):
    def update(posterior, row):
        return posterior.update(0, played.take(row), reward[row]), None

    return jax.lax.scan(update, posterior, np.arange(len(reward)))[0]


def errors_in_sd(posterior, arms, played, reward):
    """Of the mean and the standard deviation, against a float64 solve."""
    x, u = np.asarray(played.features, float), np.asarray(arms.features, float)
    covariance = np.linalg.inv(x.T @ x + np.eye(x.shape[1]))
    mean, sd = u @ covariance @ (x.T @ reward), np.sqrt(np.diag(u @ covariance @ u.T))
    got = posterior.mean(arms), posterior.upper_quantile(arms, ONE_SD)
    return np.abs(np.array(got, float) - [mean, mean + sd]) / sd


@pytest.mark.parametrize("batched", [False, True])
def test_200_000_rows_nearly_all_on_one_arm(batched):
    rng = np.random.default_rng(0)
    arms = bb.Arms.from_features(rng.normal(size=(20, 10)))
    log = np.where(rng.random(200_000) < 0.999, 0, rng.integers(20, size=200_000))
    played = arms.take(log)
    reward = np.asarray(played.features, float) @ rng.normal(size=10) + rng.normal(size=len(log))
    prior = bb.GaussianLinear().prior(0, arms, 0)
    posterior = prior.update(0, played, reward) if batched else one_by_one(prior, played, reward)
    assert errors_in_sd(posterior, arms, played, reward).max() < 0.05
    assert posterior.num_observations == 200_000
    assert jax.tree.map(np.shape, jax.tree.leaves(posterior)) == jax.tree.map(
        np.shape, jax.tree.leaves(prior)
    )


def test_nearly_collinear_rows_keep_their_variances():
    rng = np.random.default_rng(1)
    features = rng.normal(10, 1, (20_000, 1)) + 1e-3 * rng.normal(size=(20_000, 3))
    played = bb.Arms(np.zeros(20_000, int), 4, features)
    reward = features @ [1, -1, 0.5] + rng.normal(size=20_000)
    arms = bb.Arms.from_features([*np.eye(3), [1, 1, 1]])
    posterior = one_by_one(bb.GaussianLinear().prior(0, arms, 0), played, reward)
    assert errors_in_sd(posterior, arms, played, reward).max() < 0.05


def test_prior_scale_is_a_standard_deviation():
    arms = bb.Arms.from_features([[1]])
    prior = bb.GaussianLinear(prior_scale=10).prior(0, arms, 0)
    assert prior.upper_quantile(arms, ONE_SD)[0] == pytest.approx(10)


def test_each_arm_can_have_its_own_prior():
    arms = bb.Arms.from_context([3, 4], 2)
    prior = bb.GaussianLinear(prior_scale=[[1], [2]], per_arm=True).prior(0, arms, 0)
    np.testing.assert_allclose(prior.upper_quantile(arms, ONE_SD), [5, 10], rtol=1e-5)
    with pytest.raises(ValueError, match=r"theta has shape \(2,\)"):
        bb.GaussianLinear(prior_scale=[1, 2, 3]).prior(0, arms, 0)


def test_arms_with_the_same_features_are_equal_in_every_draw():
    arms = bb.Arms.from_features([[1, 2], [0, 1], [1, 2]])
    posterior = bb.fit(0, bb.GaussianLinear(), arms.take([0]), 1)
    draws = np.array([posterior.sample(seed, arms) for seed in range(20)])
    assert (draws[:, 0] == draws[:, 2]).all()
    assert len(np.unique(draws[:, 0])) == 20


def test_rows_must_keep_their_number_of_features():
    prior = bb.GaussianLinear().prior(0, bb.Arms.from_features([[1, 2]]), 0)
    with pytest.raises(ValueError, match="3 features, but GaussianLinear began with 2"):
        prior.mean(bb.Arms.from_features([[1, 2, 3]]))


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-2, 0), (1e3, 1e4)])
def test_with_a_learnt_noise_the_intervals_are_those_of_least_squares(unit, offset):
    rng = np.random.default_rng(0)
    features, rows = rng.normal(size=(2000, 3)), rng.normal(size=(5, 3))
    reward = offset + unit * (5 + features @ [3, -2, 0] + 4 * rng.normal(size=2000))
    design, new = (np.c_[x, np.ones(len(x))] for x in (features, rows))
    theta, (squares,), *_ = np.linalg.lstsq(design, reward)
    error = np.sqrt(squares / 1996 * np.diag(new @ np.linalg.inv(design.T @ design) @ new.T))
    model = bb.GaussianLinear(noise_scale=None, intercept=True)
    posterior = bb.fit(0, model, bb.Arms.from_features(features), reward)
    for tail in 0.025, 0.975:
        ours = posterior.upper_quantile(bb.Arms.from_features(rows), tail)
        assert (abs(ours - stats.t(1996, new @ theta, error).isf(tail)) < 0.05 * error).all()
