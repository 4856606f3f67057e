import warnings

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import optimize, special, stats

import bayesband as bb
from bayesband.inference.laplace.steps import _find_line_mode
from models.neural_net import model as net
from models.pricing import model as pricing
from tests.experiments.test_real_data import shuttle

TWO, EIGHT = map(bb.Arms.independent, (2, 8))


@pytest.mark.parametrize(("count", "spread"), [(0, 3), (3, 1), (1e6, 0.5), (1e6, 20), (2, 100)])
def test_the_peak_along_a_line_is_found_however_far_it_lies(count, spread):
    found = jax.jit(lambda: _find_line_mode(lambda s: count * spread * s - jnp.exp(spread * s)))()
    want = optimize.brentq(lambda s: (count - np.exp(spread * s)) * spread - s, -50, 40 / spread)
    assert found == pytest.approx(want, abs=1e-4)


@pytest.mark.optimised
def test_steps_still_count_after_millions_of_rows_on_one_arm():
    features = np.array([[1, 0.5, 0], [1, 0, 1], [1, -1, 0.2]])
    arms, engine = bb.Arms.from_features(features), bb.Laplace(bb.GaussianLinear(), refit=False)
    count, mean, late = np.array([1e6, 4, 4]), np.array([4.0, 2, 1]), 200_000
    posterior = bb.fit(0, engine, arms, mean, count=count, variance=1)
    reward = np.random.default_rng(0).choice([3.75, 6.25], late, p=[0.89, 0.11])
    posterior = jax.jit(posterior.update)(0, arms.take(np.zeros(late, int)), reward)

    totals, count = count * mean + [reward.sum(), 0, 0], count + np.array([late, 0, 0])
    covariance = features @ np.linalg.solve(np.eye(3) + features.T * count @ features, features.T)
    exact = stats.norm(covariance @ totals, np.sqrt(np.diag(covariance)))
    for tail in 0.5, 0.001:
        error = posterior.upper_quantile(arms, tail) - exact.isf(tail)
        assert (abs(error) < 0.05 * exact.std()).all()


@pytest.mark.headline
@pytest.mark.parametrize("refit", [True, False])
def test_it_is_exact_on_a_linear_gaussian_model_with_ill_scaled_features(refit):
    rng, model = np.random.default_rng(0), bb.GaussianLinear(0.5, 2.0)
    dummies = np.eye(2)[rng.integers(2, size=500)]
    features = np.c_[np.ones(500), dummies, rng.normal(5e4, 1e4, 500), rng.normal(size=500)]
    played, reward = (
        bb.Arms(np.zeros(500, int), 1, features),
        rng.normal(features[:, 1:4] @ [1, 0, 1e-4]),
    )
    posterior = bb.fit(0, bb.Laplace(model, refit), played, reward).forget(0.5, key=0)
    assert posterior.stores_rows == refit

    covariance = np.linalg.inv(2 * features.T @ features + np.eye(5) / 4)
    rows = np.r_[features[:5], [[0, 1, 0, 0, 0]]]
    exact = stats.norm(
        rows @ covariance @ features.T @ (2 * reward), np.diag(rows @ covariance @ rows.T) ** 0.5
    )
    for tail in 0.5, 1e-4:
        error = posterior.upper_quantile(bb.Arms([0] * 6, 1, rows), tail) - exact.isf(tail)
        assert (np.abs(error) < 0.02 * exact.std()).all()


@pytest.mark.headline
@pytest.mark.optimised
def test_on_logistic_regression_it_agrees_with_nuts():
    rng, model = np.random.default_rng(0), bb.LogisticLinear()
    played = bb.Arms(np.zeros(1000, int), 1, rng.normal(size=(1000, 5)))
    reward = rng.random(1000) < special.expit(played.features @ rng.normal(0, 0.7, 5))
    nuts, rows = bb.fit(0, bb.NUTS(model, num_draws=2000), played, reward), played.take(range(20))
    sd = (nuts.upper_quantile(rows, 0.16) - nuts.upper_quantile(rows, 0.84)) / 2
    laplace = bb.fit(0, model, played, reward)
    for tail in 0.9, 0.5, 0.1:
        error = laplace.upper_quantile(rows, tail) - nuts.upper_quantile(rows, tail)
        assert (np.abs(error) < 0.15 * sd).all()


def funnel(arms, reward=None):
    spread = numpyro.sample("spread", dist.LogNormal(0, 1.5))
    mu = numpyro.sample("mu", dist.Normal(0, spread).expand([arms.num_arms]))
    numpyro.sample("reward", dist.Normal(mu[arms.index], 1), obs=reward)


def two_modes(arms, reward=None):
    x = numpyro.sample("x", dist.Normal(0.1, 1))
    numpyro.sample("reward", dist.Normal(jnp.where(arms.index == 0, x**2, x), 0.1), obs=reward)


@pytest.mark.headline
@pytest.mark.parametrize(
    ("model", "played", "reward", "message"),
    [
        (funnel, EIGHT, [0.9, -1.2, 0.3, 1.5, -0.4, 0.1, -1.8, 0.7], "far from Laplace"),
        (two_modes, TWO.take([0] * 5), [4, 4.1, 3.9, 4, 4], "several modes"),
    ],
)
def test_it_warns_of_a_funnel_or_two_modes(model, played, reward, message):
    with pytest.warns(UserWarning, match=f"{message}.*Try SMC"):
        assert bb.fit(0, bb.Laplace(model), played, reward).health.troubled


@pytest.mark.headline
def test_a_named_mean_is_read_within_its_bounds_and_near_smc():
    arms = bb.Arms.independent(4)
    fits = [
        bb.fit(0, kind(pricing), arms, [0.95, 0.7, 0.2, 0.02], count=100)
        for kind in (bb.Laplace, bb.SMC)
    ]
    ours, smc = (np.array([fit.upper_quantile(arms, t) for t in (0.9, 0.5, 0.1)]) for fit in fits)
    assert (np.abs(ours - smc) < 0.2 * (smc[2] - smc[0])).all()
    assert (fits[0].upper_quantile(arms, 1e-9) <= np.array([1, 4, 7, 10])).all()


@pytest.mark.headline
@pytest.mark.optimised
def test_a_net_plays_shuttle_far_better_than_a_linear_model_can(data_file):
    env = bb.envs.Classification(*shuttle(data_file("shuttle.csv.gz")))
    # The Gaussian plays well, though it is about a standard deviation from the real net.
    with pytest.warns(UserWarning, match="far from Laplace's Gaussian"):
        result = bb.simulate(0, bb.Thompson(bb.Laplace(net)), env, horizon=43_500, num_runs=2)
    assert result.final_regret.mean() < 0.015 * 43_500 * 6 / 7


@pytest.mark.headline
@pytest.mark.optimised
def test_rows_that_are_fitted_exactly_are_doubted_and_do_not_spoil_the_next_fit():
    def line(arms, reward=None):
        beta = numpyro.sample("beta", dist.Normal(0, 2e6).expand([2]))
        sigma = numpyro.sample("sigma", dist.HalfNormal(2e6))
        numpyro.sample("reward", dist.Normal(arms.features @ beta, sigma), obs=reward)

    features, reward = np.array([[1, 74], [1, 66], [1, 64]]), np.array([5e4, 6e4, 3e4])
    rows = bb.Arms([0, 0, 0], 1, features)
    posterior = bb.Laplace(line).prior(0, rows, 0)
    with warnings.catch_warnings(action="ignore"):
        for row in range(3):
            posterior = posterior.update(row, rows.take([row]), reward[[row]])
            assert row != 1 or posterior.health.is_doubted
    least_squares = features @ np.linalg.lstsq(features, reward)[0]
    np.testing.assert_allclose(posterior.mean(rows), least_squares, rtol=0.01)
