"""The engines' benchmark needs nothing from outside the checkout, and its peers play well."""

import jax
import numpy as np
import pytest

from benchmarks import engines
from benchmarks.games import count_errors_apart
from benchmarks.peers import online_laplace, particle_filter


def test_a_row_without_its_data_set_is_skipped_with_the_reason(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(engines, "DATA", tmp_path)
    engines.report_nets()
    printed = capsys.readouterr().out
    for name in "shuttle", "mushroom":
        assert f"there is no data set at {tmp_path / name}.csv.gz" in printed


def play_exact_process(rng, horizon):
    """Return the regret of Thompson sampling under the Gaussian process's exact posterior."""
    cholesky, noise = particle_filter.KERNEL_CHOLESKY, particle_filter.NOISE_SCALE
    truth = cholesky @ rng.normal(size=len(cholesky))
    mean, covariance, regret = np.zeros(len(truth)), cholesky @ cholesky.T, 0
    for _ in range(horizon):
        arm = rng.multivariate_normal(mean, covariance, method="cholesky").argmax()
        gain = covariance[arm] / (covariance[arm, arm] + noise**2)
        mean += gain * (rng.normal(truth[arm], noise) - mean[arm])
        covariance -= np.outer(gain, covariance[arm])
        regret += truth.max() - truth[arm]
    return regret


@pytest.mark.slow
@pytest.mark.optimised
def test_the_particle_filter_has_the_regret_of_the_exact_posterior():
    rng, keys = np.random.default_rng(0), jax.random.split(jax.random.key(0), 100)
    regret = particle_filter.play(keys, particle_filter.MODELS["Gaussian process"], 50)
    assert (
        count_errors_apart(np.asarray(regret), [play_exact_process(rng, 50) for _ in range(400)])
        < 4
    )


@pytest.mark.optimised
def test_the_online_net_learns_what_no_linear_model_can():
    points = np.random.default_rng(0).normal(size=(2000, 2))
    features, labels = np.c_[points, np.ones(len(points))], 1 * (points.prod(axis=1) > 0)
    keys = jax.random.split(jax.random.key(0), 4)
    mistakes = online_laplace.play(keys, features, labels, 2, len(labels))
    # A straight line gets at least a quarter of the quadrants' points wrong.
    assert mistakes.max() < len(labels) / 4
