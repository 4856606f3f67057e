import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import bayesband as bb
from bayesband.inference.smc import posterior as particle_posterior
from bayesband.inference.smc.tempering import resample
from benchmarks.sampled_tails import by_quadrature, vague_logit
from tests.calibration import coverage
from tests.support import assert_mean, choices, slow_unless

ONE, THREE, TEN = map(bb.Arms.independent, (1, 3, 10))


def test_resampling_gives_each_particle_its_share_of_its_own_group_to_within_one():
    weights = np.random.default_rng(0).dirichlet(np.full(64, 0.3)) * (np.arange(64) % 9 > 0)
    by_group = weights.reshape(4, 16)
    expected = (16 * by_group / by_group.sum(axis=1, keepdims=True)).ravel()
    keys = jax.random.split(jax.random.key(0), 2000)
    chosen = np.asarray(
        jax.jit(jax.vmap(lambda key: resample(key, jnp.asarray(weights), 64)))(keys)
    )
    assert (chosen // 16 == np.arange(64) // 16).all()
    copies = np.array([np.bincount(x, minlength=64) for x in chosen])
    assert (np.abs(copies - expected) < 1.001).all()
    np.testing.assert_allclose(copies.mean(axis=0), expected, atol=4 * 0.5 / np.sqrt(2000))
    assert resample(keys[0], weights, 64).tolist() == chosen[0].tolist()


@pytest.mark.headline
def test_far_tails_of_ten_skewed_arms_match_quadrature_and_equal_arms_share_the_choices():
    posterior = bb.fit(0, bb.SMC(vague_logit), TEN, np.zeros(10), count=20)
    for tail, slack in (0.1, 0.45), (1e-4, 0.8):
        want, sd = by_quadrature(0, 20, tail)
        assert (np.abs(posterior.upper_quantile(TEN, tail) - want) < slack * sd).all()
    policy = bb.BayesUCB(bb.SMC(vague_logit))
    assert np.bincount(choices(policy, policy.init(0, TEN, None), TEN)).max() < 0.6 * 2000


def test_a_far_quantile_of_a_normal_posterior_is_off_by_a_twentieth_of_its_deviation():
    engine, exact = bb.SMC(bb.NormalNormal(1, 0, 1)).for_arms(THREE), stats.norm(0.9, 0.1**0.5)
    fits = [bb.fit(seed, engine, THREE, np.ones(3), count=9, variance=1) for seed in range(20)]
    errors = (
        np.array([x.upper_quantile(THREE, 1e-4) for x in fits]) - exact.isf(1e-4)
    ) / exact.std()
    # The root mean square of 60 errors has a standard error of a tenth of itself.
    assert np.sqrt(np.mean(errors**2)) < 0.05 * 1.3


@pytest.mark.headline
def test_two_modes_keep_their_weights():
    def model(arms, reward=None):
        x = numpyro.sample("x", dist.Normal(0.1, 1))
        numpyro.sample("reward", dist.Normal(jnp.where(arms.index == 0, x**2, x), 0.3), obs=reward)

    arms, grid = bb.Arms.independent(2), np.linspace(-4, 4, 8001)
    mass = stats.norm.pdf(grid, 0.1) * stats.norm.pdf(4, grid**2, 0.3)
    means = [bb.fit(seed, bb.SMC(model), arms.take([0]), [4]).mean(arms)[1] for seed in range(40)]
    assert_mean(means, mass @ grid / mass.sum())
    assert np.std(means) < 0.4


@pytest.mark.headline
def test_discrete_sites_match_enumeration():
    rng = np.random.default_rng(0)
    played = bb.Arms(np.zeros(12, int), 1, rng.normal(size=(12, 4)))
    reward, model = rng.normal(played.features @ np.array([1.5, 0, 0.4, 0])), bb.SpikeSlabLinear()
    ours, exact = (bb.fit(0, x, played, reward).draws(0, 4000) for x in (bb.SMC(model), model))
    # Four standard errors of a share among 250 effective particles.
    np.testing.assert_allclose(*(x["included"].mean(axis=0) for x in (ours, exact)), atol=0.13)


@pytest.mark.slow
def test_particles_that_cannot_move_are_reported_with_the_engine_to_try(monkeypatch):
    monkeypatch.setattr(particle_posterior, "_RETRY_BUDGET", 2_000_000)

    def needle(arms, reward=None):
        x = numpyro.sample("x", dist.Normal().expand([8]))
        comb = jnp.sin(5000 * x).sum()
        numpyro.deterministic("mean", x[arms.index])
        numpyro.sample("reward", dist.Normal(comb + x[arms.index], 1e-4), obs=reward)

    with pytest.warns(UserWarning, match="independent draws.*try NUTS"):
        assert bb.fit(0, bb.SMC(needle), bb.Arms.independent(8), np.arange(8) / 4).health.troubled


@pytest.mark.optimised
@pytest.mark.parametrize("kind", slow_unless([bb.Thompson, bb.BayesUCB], [], [bb.BayesUCB]))
def test_on_a_conjugate_model_its_regret_is_the_exact_posteriors(kind):
    model = bb.BetaBernoulli()
    policies = {"SMC": kind(bb.SMC(model)), "exact": kind(model)}
    results = bb.compare(0, policies, bb.envs.FromModel(model, THREE), horizon=150, num_runs=300)
    assert_mean(results["SMC"].final_regret - results["exact"].final_regret, 0)


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.filterwarnings("ignore:SMC's groups of particles")
def test_it_is_calibrated_with_a_log_normal_spread_over_a_long_game():
    def clicks(arms, reward=None):
        centre = numpyro.sample("centre", dist.Normal(-2, 1))
        spread = numpyro.sample("spread", dist.LogNormal(-1, 0.5))
        logit = centre + spread * numpyro.sample("offset", dist.Normal().expand([10]))
        numpyro.sample("reward", dist.Bernoulli(logits=logit[arms.index]), obs=reward)

    held, result = coverage(bb.SMC(clicks), clicks, TEN, horizon=1000)
    assert 0.87 < held < 0.93
    assert result.health.troubled.mean() <= 0.02
