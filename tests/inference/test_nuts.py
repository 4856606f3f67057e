import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import bayesband as bb
from benchmarks.sampled_tails import by_quadrature, vague_logit
from tests.models.test_conformance import ARMS, CASES, EXACT, PLAYED
from tests.support import assert_mean, choices

THREE = bb.Arms.independent(3)


VAGUE = bb.NUTS(vague_logit, num_draws=1000)


@pytest.mark.parametrize(("tail", "slack"), [(0.1, 0.2), (0.01, 0.5), (1e-4, 0.8)])
def test_skewed_posteriors_match_quadrature(tail, slack):
    won, tried = np.array([0, 1, 48]), np.array([20, 200, 50])
    posterior = bb.fit(0, VAGUE, THREE, won / tried, count=tried)
    want, sd = np.vectorize(by_quadrature)(won, tried, tail)
    assert (np.abs(posterior.upper_quantile(THREE, tail) - want) < slack * sd).all()
    assert by_quadrature(0, 20, 0.01)[0] == pytest.approx(0.111, abs=1e-3)


def test_between_fits_the_weights_keep_it_current():
    posterior = bb.fit(0, VAGUE, THREE, [0.5, 0, 1], count=10)
    posterior = posterior.update(0, THREE.take([1] * 20), [0] * 20)
    updated = posterior.update(0, THREE.take([0] * 3), [1] * 3)
    assert updated.health.draws == posterior.health.draws
    want, sd = by_quadrature(8, 13, 0.1)
    assert abs(updated.upper_quantile(THREE, 0.1)[0] - want) < 0.2 * sd
    assert abs(posterior.upper_quantile(THREE, 0.1)[0] - want) > 0.4 * sd


def test_a_surprise_refits_at_once():
    posterior = bb.fit(0, VAGUE, THREE.take([0, 1, 2] * 9), [0] * 27)
    updated = posterior.update(0, THREE, [0.9, 0, 0], count=[100, 0, 0])
    want, sd = by_quadrature(90, 109, 0.1)
    assert abs(updated.upper_quantile(THREE, 0.1)[0] - want) < 0.2 * sd


@pytest.mark.optimised
def test_equal_arms_all_get_choices_from_bayes_ucb():
    policy = bb.BayesUCB(bb.NUTS(vague_logit, num_draws=50))
    states = [policy.init(seed, THREE, 10) for seed in range(8)]
    shares = [np.bincount(choices(policy, state, THREE), minlength=3) / 2000 for state in states]
    # Without resampling, one arm would get every choice.
    assert np.mean(np.max(shares, axis=1)) < 0.6


@pytest.mark.slow
@pytest.mark.parametrize("name", EXACT)
def test_each_built_in_model_agrees_with_its_exact_posterior(name):
    case = CASES[name]
    if isinstance(case.model, bb.GaussianProcess):
        with pytest.raises(ValueError, match='prior of "mu" depends on the rows'):
            bb.fit(0, bb.NUTS(case.model), PLAYED, case.reward)
        return
    # A chain may linger in a tail, which the standard error of independent draws leaves out.
    engine = bb.NUTS(case.model, num_draws=1000, target_accept_prob=0.95)
    fits = [bb.fit(seed, engine, PLAYED, case.reward) for seed in range(3)]
    for tail, slack in (0.1, 0.2), (1e-3, 0.8):
        found = np.median([each.upper_quantile(ARMS, tail) for each in fits], axis=0)
        error = found - case.marginal.isf(tail)
        # Far in a Student t's tail, the sampling error of 4,000 draws is itself near the slack.
        share_error = np.sqrt(tail / 4000)
        standard_error = (
            case.marginal.isf(tail - share_error) - case.marginal.isf(tail + share_error)
        ) / 2
        assert (np.abs(error) < np.maximum(slack * case.marginal.std(), 3 * standard_error)).all()


@pytest.mark.headline
def test_an_improper_prior_waits_for_two_rewards_of_each_arm():
    model, played = bb.NormalGamma.reference(), THREE.take([0, 1, 2] * 10)
    reward = np.random.default_rng(0).normal(size=30)
    posterior = bb.NUTS(model).prior(0, THREE, 0).update(0, played.take(range(5)), reward[:5])
    assert np.isposinf(posterior.upper_quantile(THREE, 0.1)).all()
    posterior = posterior.update(0, played.take(range(5, 30)), reward[5:])
    by_arm = reward.reshape(10, 3)
    exact = stats.t(9, by_arm.mean(axis=0), stats.sem(by_arm))
    error = posterior.upper_quantile(THREE, 0.1) - exact.isf(0.1)
    assert (np.abs(error) < 0.4 * exact.std()).all()


@pytest.mark.headline
@pytest.mark.optimised
def test_the_posterior_inside_a_game_is_exact_and_calibrated():
    model, runs, horizon = bb.NormalNormal(), 60, 150
    policy = bb.BayesUCB(bb.NUTS(model, num_chains=2, num_draws=200, refit_every=40))
    env = bb.envs.FromModel(model, THREE)
    result = bb.simulate(0, policy, env, horizon=horizon, num_runs=runs, record=True)
    posterior = policy.posterior(result.state)
    assert not result.health.troubled.any()
    assert (posterior.rows_fitted < horizon).any()

    played = np.eye(3)[result.choices]
    precision = 1 + played.sum(axis=1)
    exact = stats.norm(np.einsum("rt,rtk->rk", result.rewards, played) / precision, precision**-0.5)
    errors = (
        jax.vmap(lambda p: p.upper_quantile(THREE, 0.1))(posterior) - exact.isf(0.1)
    ) / exact.std()
    assert_mean(np.ravel(errors), 0)
    assert errors.std() < 0.15

    # Simulation-based calibration. Each round's regret gives away the played arm's true gap, and
    # the rank of a true difference among the posterior's draws of it must be uniform.
    paid = np.diff(result.regret, prepend=0)
    gaps = np.einsum("rt,rtk->rk", paid, played) / np.maximum(precision - 1, 1)
    draws = jax.vmap(lambda p: p.draws(0, 500)["mu"])(posterior)
    seen = (precision[:, :2] > 1).all(axis=1)
    ranks = (draws[..., 0] - draws[..., 1] < (gaps[:, 1] - gaps[:, 0])[:, None]).mean(axis=1)
    assert seen.sum() > runs / 2
    assert stats.kstest(ranks[seen], "uniform").pvalue > 1e-3


def with_reward(distribution):
    def model(arms, reward=None):
        x = numpyro.sample("x", dist.Normal())
        numpyro.sample("reward", distribution(x, jnp.zeros(len(arms.index))), obs=reward)

    return model


def with_latent(distribution):
    def model(arms, reward=None):
        x = numpyro.sample("x", distribution(arms)).sum()
        numpyro.sample("reward", dist.Normal(x + arms.index), obs=reward)

    return model


def spike(arms):
    parts = [dist.Delta(0.0), dist.Normal()]
    return dist.MixtureGeneral(
        dist.Categorical(jnp.array([0.5, 0.5])), parts, support=dist.constraints.real
    )


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda arms, reward=None: numpyro.sample("y", dist.Normal()), 'no site named "reward"'),
        (with_reward(lambda x, rows: dist.Normal(x + jnp.zeros(3))), "indexing with arms.index"),
        (
            with_reward(lambda x, rows: dist.Cauchy(x + rows)),
            'no finite mean.*deterministic."mean"',
        ),
        (with_latent(spike), "point mass.*Bernoulli site times"),
        (with_latent(lambda arms: dist.Normal(0 * arms.index)), "grows with the rows"),
        (with_latent(lambda arms: dist.Poisson(1.0)), "no finite list of values"),
    ],
)
def test_a_model_that_cannot_be_sampled_is_refused_with_the_fix(model, message):
    with pytest.raises(ValueError, match=message):
        bb.NUTS(model).prior(0, THREE, 10)
    with pytest.raises(ValueError, match=message):
        bb.simulate(0, bb.Thompson(bb.NUTS(model)), bb.envs.Gaussian([0, 1, 2]), horizon=5)


def test_rewards_are_checked_against_the_models_support():
    with pytest.raises(ValueError, match=r"row 1 is 0.5, but must be a whole number, at least 0"):
        bb.fit(0, VAGUE, THREE, [1, 0.5, 0])
    positive = bb.NUTS(with_reward(lambda x, rows: dist.LogNormal(x + rows)))
    with pytest.raises(ValueError, match="row 2 is 0, but must be a finite number, above 0"):
        bb.fit(0, positive, THREE, [1, 2, 0])
    with pytest.raises(ValueError, match="does not sum up LogNormal rewards"):
        bb.fit(0, positive, THREE, [1, 2, 3], count=2)


@pytest.mark.headline
def test_a_fit_warns_of_divergences():
    def funnel(arms, reward=None):
        scale = numpyro.sample("scale", dist.LogNormal(0, 4))
        mu = numpyro.sample("mu", dist.Normal(0, scale).expand([3]))
        numpyro.sample("reward", dist.Normal(mu[arms.index]), obs=reward)

    with pytest.warns(UserWarning) as caught:  # noqa: PT030
        bb.fit(0, bb.NUTS(funnel, target_accept_prob=0.3), THREE, [0, 0, 0])
    assert any("diverged" in str(w.message) and "non-centred" in str(w.message) for w in caught)
