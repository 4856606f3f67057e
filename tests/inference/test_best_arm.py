from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesband as bb
from bayesband import expected_loss, probability_best
from bayesband.agent.reports import summarize_arms
from tests.quadrature import by_quadrature

THREE = bb.Arms.independent(3)


class OnlyProtocol(NamedTuple):
    """A user's posterior, which says nothing of independence."""

    inner: Any

    def sample(self, key, arms):
        return self.inner.sample(key, arms)

    def upper_quantile(self, arms, tail, *, key=None):
        return self.inner.upper_quantile(arms, tail)

    def mean(self, arms):
        return self.inner.mean(arms)


def fit_clicks(won, tried):
    arms = bb.Arms.independent(len(won))
    return bb.fit(0, bb.BetaBernoulli(), arms, np.divide(won, np.maximum(tried, 1)), count=tried)


def fit_reference(means, counts, variances):
    model = bb.NormalGamma.reference()
    return bb.fit(0, model, THREE, means, count=counts, variance=variances)


@pytest.mark.parametrize("wrap", [lambda p: p, OnlyProtocol], ids=["built in", "a user's"])
def test_a_finished_test_of_three_arms(wrap):
    posterior = wrap(fit_clicks([173, 85, 85], [1526, 861, 613]))
    _, loss = by_quadrature(stats.beta, [174, 86, 86], [1354, 777, 529])
    found = probability_best(0, posterior, THREE)
    np.testing.assert_allclose(found, [0.04961, 0.00602, 0.94437], atol=0.002)
    np.testing.assert_allclose(expected_loss(0, posterior, THREE), loss, rtol=0.04)


@given(
    st.lists(st.sampled_from([0, 1, 7, 300, 10**5, 10**9]), min_size=3, max_size=3),
    st.lists(st.floats(-2, 2), min_size=3, max_size=3),
    st.sampled_from([0.0, 0.001, 0.3, 1.0]),
)
def test_arms_of_any_widths_match_quadrature(tried, z_scores, rate):
    tried = np.array(tried)
    won = np.round(tried * rate + z_scores * np.sqrt(tried * rate * (1 - rate))).clip(0, tried)
    probability, loss = by_quadrature(stats.beta, won + 1, tried - won + 1)
    with jax.enable_x64():
        posterior = fit_clicks(won, tried)
        np.testing.assert_allclose(probability_best(0, posterior, THREE), probability, atol=5e-4)
        found = expected_loss(0, posterior, THREE)
        np.testing.assert_allclose(found, loss, rtol=0.01, atol=1e-5 * loss.max())


@pytest.mark.parametrize("counts", [[3, 4, 50], [10**9] * 3])
def test_means_near_a_billion(counts):
    scales = 1 / np.sqrt(counts)
    means = 1e9 + scales * [0, 1, 0.5]
    probability, loss = by_quadrature(stats.t, np.subtract(counts, 1), means - 1e9, scales)
    with jax.enable_x64():
        table = summarize_arms(fit_reference(means, counts, 1.0), THREE, "abc", counts)
    np.testing.assert_allclose(table.probability_best, probability, atol=0.002)
    np.testing.assert_allclose(table.expected_loss, loss, rtol=0.01)


@pytest.mark.headline
@pytest.mark.optimised
def test_eighty_arms():
    won = np.random.default_rng(0).binomial(125, 0.01, 80)
    probability, loss = by_quadrature(stats.beta, won + 1, 126 - won)
    posterior, arms = fit_clicks(won, [125] * 80), bb.Arms.independent(80)
    for each in (posterior, OnlyProtocol(posterior)):
        np.testing.assert_allclose(probability_best(0, each, arms), probability, atol=0.002)
        np.testing.assert_allclose(expected_loss(0, each, arms), loss, rtol=0.01)


def test_ten_thousand_arms():
    # Beta(a, 1) has the CDF x^a, so each arm is best in proportion to its a.
    shapes, arms = np.r_[10_000, 5000, np.ones(9998)], bb.Arms.independent(10_000)
    found = probability_best(0, bb.BetaBernoulli(alpha=shapes).prior(0, arms), arms)
    np.testing.assert_allclose(found, shapes / shapes.sum(), rtol=0.005)


@pytest.mark.parametrize("wrap", [lambda p: p, OnlyProtocol], ids=["built in", "a user's"])
def test_repeated_rows_share_and_unavailable_rows_have_none(wrap):
    posterior = wrap(fit_clicks([1, 0, 50], [1, 1, 50]))
    arms = bb.Arms([0, 2, 0, 1, 0], 3, available=[False, False, True, True, True])
    found, loss = jax.jit(lambda *given: (probability_best(*given), expected_loss(*given)))(
        jax.random.key(0), posterior, arms
    )
    np.testing.assert_allclose(found, [0, 0, 5 / 12, 1 / 6, 5 / 12], atol=0.002)
    np.testing.assert_allclose(loss, 0.7 - np.array([2 / 3, 51 / 52, 2 / 3, 1 / 3, 2 / 3]), 0.02)


@pytest.mark.optimised
def test_equal_features_under_one_theta_tie():
    arms = bb.Arms.from_features([[1.0], [1.0], [-1.0]])
    posterior = bb.GaussianLinear().prior(0, arms, 0)
    np.testing.assert_allclose(probability_best(0, posterior, arms), [0.25, 0.25, 0.5], atol=0.002)
    np.testing.assert_allclose(expected_loss(0, posterior, arms), np.sqrt(2 / np.pi), rtol=0.01)


@pytest.mark.parametrize("value", [0.0, 5.0])
def test_posteriors_without_width_tie(value):
    with jax.enable_x64():
        posterior = fit_reference([value, value, value + 1], [4, 4, 4], [0, 0, 4])
        beaten = stats.t.cdf(-1, 3)
        found = probability_best(0, posterior, THREE)
        np.testing.assert_allclose(found, [beaten / 2, beaten / 2, 1 - beaten], atol=5e-4)


def test_arms_with_too_little_data_are_left_out():
    with jax.enable_x64():
        table = summarize_arms(
            fit_reference([9, 1, 0], [1, 2, 5], 2.0), THREE, [None, 1, 2.5], [1, 2, 5]
        )
        nothing = summarize_arms(fit_reference([0, 0, 0], [0, 1, 1], 0.0), THREE, "abc", [0, 1, 1])
    assert list(table)[:5] == ["arm", "count", "mean", "lower", "upper"]
    assert list(map(repr, table.arm)) == ["None", "1", "2.5"]
    assert table.iloc[0, 2:].isna().all()
    probability, _ = by_quadrature(stats.t, [1, 4], [1, 0], [1, np.sqrt(2 / 5)])
    np.testing.assert_allclose(table.probability_best[1:], probability, atol=5e-4)
    np.testing.assert_allclose(table.upper[1], 1 + stats.t.isf(0.025, 1), rtol=1e-3)
    np.testing.assert_allclose(table.expected_loss, [np.nan, np.nan, 0], atol=1e-9)
    assert nothing.iloc[:, 2:].isna().all(axis=None)


def test_bad_arguments_are_named():
    posterior = bb.BetaBernoulli().prior(0, THREE)
    with pytest.raises(ValueError, match="No arm is available"):
        probability_best(0, posterior, bb.Arms([0], 3, available=jnp.array([False])))
    with pytest.raises(ValueError, match="must be Arms"):
        probability_best(0, posterior, 3)
    with pytest.raises(ValueError, match="has no sample"):
        expected_loss(0, bb.BetaBernoulli(), THREE)
