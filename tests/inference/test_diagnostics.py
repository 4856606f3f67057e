"""The diagnostics catch wrong fits, and leave sound ones alone."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import bayesband as bb
from bayesband.inference.smc import posterior as smc
from benchmarks import diagnostics
from tests.calibration import coverage

pytestmark = [pytest.mark.headline, pytest.mark.optimised]


def test_nine_in_ten_wrong_fits_of_hard_models_are_flagged():
    plan = [("`Laplace`", name, 20) for name in diagnostics.PROBLEMS]
    plan += [("`SMC`, eagerly", name, 12) for name in list(diagnostics.PROBLEMS)[1:]]
    plan += [("`SMC`, as in a game", "a change point", 40)]
    found = [diagnostics.run_problem(*job) for job in plan]
    assert sum(len(errors) for errors, _ in found) >= 200
    # SMC is wrong too seldom for a rate of its own, so it must only flag most of those fits.
    for fits, least in (found, 0.9), (found[:6], 0.9), (found[6:], 0.5):
        errors, flags = np.hstack(fits)
        assert (errors > 1).sum() >= 5
        assert flags[errors > 1].mean() >= least


def test_at_most_one_fit_in_fifty_of_the_gallery_is_flagged():
    names = [path.stem for path in diagnostics.GALLERY.glob("*.py")]
    # Two models take many times as long as the others, and so are fitted less often.
    fits = {name: 2 if name in ("horseshoe", "neural_net") else 8 for name in names}
    alarms = [diagnostics.count_false_alarms(name, number) for name, number in fits.items()]
    assert sum(alarms) <= 0.02 * sum(fits.values())


@pytest.mark.filterwarnings("ignore:.*SMC's posterior may be wrong")
def test_an_eager_fit_whose_groups_disagree_tries_again_with_more_particles(monkeypatch):
    problem = diagnostics.make_change_point(np.random.default_rng(0))
    engine = bb.SMC(problem.model).for_arms(problem.played)

    def fit(seed):
        posterior = bb.fit(seed, engine, problem.played, problem.reward)
        assert len(posterior.log_weights) == 512
        errors = np.abs(posterior.mean(problem.arms) - problem.mean) / problem.deviation
        return posterior.health.troubled, not (errors < 0.5).all()

    # Rounding decides which seeds go wrong, so one is sought. About a third do.
    with monkeypatch.context() as patch:
        patch.setattr(smc, "_RETRY_BUDGET", 0)
        seed = next(seed for seed in range(30) if all(fit(seed)))
    _, is_wrong = fit(seed)
    assert not is_wrong


def test_laplace_finds_one_skewed_arm_among_a_hundred():
    arms, rates = bb.Arms.independent(100), np.full(100, 0.02)
    engine = bb.Laplace(diagnostics.vague_logits)
    assert not bb.fit(0, engine, arms, rates, count=500).health.troubled
    rates[37] = 0
    with pytest.warns(UserWarning, match="far from Laplace's Gaussian"):
        bb.fit(0, engine, arms, rates, count=500)


def test_a_game_marks_the_runs_in_which_laplace_misreads_a_hierarchy():
    def tasks(arms, reward=None):
        spread = numpyro.sample("spread", dist.HalfNormal(1))
        shared = numpyro.sample("shared", dist.Normal().expand([2]))
        own = spread * numpyro.sample("own", dist.Normal().expand([20, 2]))
        numpyro.sample("reward", dist.Normal((shared + own).ravel()[arms.index]), obs=reward)

    arms, runs = bb.Arms.independent(40), 24
    env, policy = bb.envs.FromModel(tasks, arms), bb.Thompson(bb.Laplace(tasks))
    with pytest.warns(UserWarning, match="far from Laplace's Gaussian"):
        result = bb.simulate(0, policy, env, horizon=100, num_runs=runs, record=True)
    means = jax.vmap(lambda posterior: posterior.mean(arms))(policy.posterior(result.state))

    spread, errors = np.linspace(0.005, 4, 200)[:, None, None], []
    priors = np.kron(np.ones((20, 20)), np.eye(2)) + spread**2 * np.eye(40)
    for choices, rewards, found in zip(
        *map(np.asarray, (result.choices, result.rewards, means)), strict=True
    ):
        covariance = np.linalg.inv(np.linalg.inv(priors) + np.diag(np.bincount(choices, None, 40)))
        totals = np.bincount(choices, rewards, 40)
        log_ratio = np.linalg.slogdet(covariance)[1] - np.linalg.slogdet(priors)[1]
        evidence = (log_ratio + covariance @ totals @ totals - spread.ravel() ** 2) / 2
        mean, deviation = diagnostics.mix(
            evidence, covariance @ totals, covariance.diagonal(0, 1, 2)
        )
        errors.append(np.max(np.abs(found - mean) / deviation))
    is_wrong = np.array(errors) > 1
    assert is_wrong.sum() > runs / 3
    assert result.health.troubled[is_wrong].mean() >= 0.9


def test_a_game_names_a_prior_that_has_no_mode():
    def centred(arms, reward=None):
        spread = numpyro.sample("spread", dist.HalfNormal(1))
        mu = numpyro.sample("mu", dist.Normal(0, spread).expand([4]))
        numpyro.sample("reward", dist.Normal(mu[arms.index]), obs=reward)

    policy, env = bb.Thompson(bb.Laplace(centred)), bb.envs.Gaussian(jnp.zeros(4))
    with pytest.raises(ValueError, match="needs a prior that has a mode"):
        bb.simulate(0, policy, env, horizon=5)


@pytest.mark.filterwarnings("ignore:The posterior was far from Laplace's Gaussian")
def test_laplace_is_calibrated_on_logistic_regression_inside_games():
    model = bb.LogisticLinear()
    arms = bb.Arms.from_features(np.random.default_rng(0).normal(size=(6, 3)))
    # A share over 1,000 runs has a standard error of at most 0.0095.
    held, result = coverage(model, model, arms, horizon=200)
    assert 0.87 < held < 0.93
    assert result.health.troubled.mean() < 0.02
