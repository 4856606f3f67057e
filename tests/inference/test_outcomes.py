"""Several outcomes a round: independent models, one model of them all, and utilities."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.infer.util import log_density
from scipy import stats

import bayesband as bb
from bayesband.inference.density import Density
from tests.support import KEY, assert_mean, slow_unless

ARMS = bb.Arms.independent(2)
LOG = np.array([0, 1, 1, 0, 1, 1])
PLAYED = ARMS.take(LOG)
REWARD, COST = np.array([1, 0, 1, 1, 1, 0.0]), np.array([0.5, 2, 1, 1.5, 3, 0.2])
BOTH = bb.Outcomes(reward=bb.BetaBernoulli(), cost=bb.GammaExponential(3, 2))
REWARDS, COSTS = stats.beta([3, 3], [1, 3]), stats.invgamma([5, 7], scale=[4, 8.2])


def sample_outcomes(posterior, names, arms=ARMS):
    def sample(key):
        return [posterior.outcome(name).sample(key, arms) for name in names]

    return np.asarray(jax.jit(jax.vmap(sample))(jax.random.split(KEY, 4000)), float)


@pytest.fixture(scope="module")
def posterior():
    return bb.fit(0, BOTH, PLAYED, REWARD, outcomes=pd.DataFrame({"cost": COST}))


def test_each_outcome_has_its_textbook_posterior_and_noise_of_its_own(posterior):
    np.testing.assert_allclose(posterior.mean(ARMS), REWARDS.mean(), rtol=1e-5)
    costs = posterior.outcome("cost").upper_quantile(ARMS, 0.1)
    np.testing.assert_allclose(costs, COSTS.isf(0.1), rtol=2e-3)
    twins = bb.Outcomes(reward=bb.NormalNormal(), a=bb.NormalNormal(), b=bb.NormalNormal())
    reward, a, b = sample_outcomes(twins.prior(0, ARMS), ["reward", "a", "b"])
    assert_mean(np.hstack([reward * a, a * b, reward * b]), 0)
    assert {"mu", "cost_mu"} <= set(posterior.draws(0, 1)) == set(posterior.site_dims)


def test_a_utility_has_the_distribution_of_its_function(posterior):
    ratio = bb.fit(0, bb.Utility(BOTH, bb.PerCost("cost")), PLAYED, REWARD, outcomes={"cost": COST})
    rng = np.random.default_rng(0)
    truth = REWARDS.rvs((10**5, 2), rng) / COSTS.rvs((10**5, 2), rng)
    # The figures rest on 8,192 draws.
    assert (abs(ratio.mean(ARMS) - truth.mean(0)) < 4 * truth.std(0) / 8192**0.5).all()
    above = (truth > np.asarray(ratio.upper_quantile(ARMS, 0.1))).mean(axis=0)
    assert (abs(above - 0.1) < 4 * (0.09 / 8192) ** 0.5).all()
    np.testing.assert_array_equal(ratio.outcome("reward").mean(ARMS), posterior.mean(ARMS))


def test_a_guardrail_ranks_every_arm_that_breaks_it_last_and_the_nearest_first():
    within = bb.Guardrail("delay", at_most=2, at_least=1)
    values = within(reward=[-900, 5, 800, 700], delay=[1, 2, 2.5, 0.9])
    assert values[:2].tolist() == [-900, 5]
    assert values[2] < values[3] < values[0]


def test_a_summary_with_an_outcomes_variance_equals_its_rows():
    model = bb.Outcomes(reward=bb.BetaBernoulli(), cost=bb.NormalGamma())
    rows = pd.DataFrame({"arm": LOG, "reward": REWARD, "cost": COST}).groupby("arm")
    summary = {"cost": rows.cost.mean(), "cost_variance": rows.cost.var()}
    summed = bb.fit(0, model, ARMS, rows.reward.mean(), count=rows.size(), outcomes=summary)
    single = bb.fit(0, model, PLAYED, REWARD, outcomes={"cost": COST})
    quantiles = (x.outcome("cost").upper_quantile(ARMS, 0.1) for x in (summed, single))
    np.testing.assert_allclose(*quantiles, rtol=1e-5)
    with pytest.raises(ValueError, match=r'outcomes\["cost_variance"\]'):
        bb.fit(0, model, ARMS, [0.5, 0.5], count=2, outcomes={"cost": [1, 2]})


@pytest.mark.parametrize(
    ("outcomes", "message"),
    [
        (None, "needs the outcome 'cost'"),
        ({"Cost": COST}, "given 'Cost'.*Did you mean 'cost'"),
        ({"cost": COST, "delay": COST}, "given 'delay'"),
        ({"cost": -COST}, "the cost in row 0 is -0.5"),
        ({"cost": COST[:2]}, r"cost has shape \(2,\) for 6 rows"),
        ({"cost": COST * np.nan}, "the cost in row 0 is nan"),
        (COST, "must go by name"),
    ],
)
def test_bad_outcomes_are_refused(outcomes, message):
    with pytest.raises(ValueError, match=message):
        bb.fit(0, BOTH, PLAYED, REWARD, outcomes=outcomes)


@pytest.mark.parametrize(
    ("utility", "message"),
    [
        (bb.PerCost("price"), "reads 'price'"),
        (lambda reward, costs: reward, "reads 'costs'.*Did you mean 'cost'"),
        (lambda: 1, "names no outcome"),
        (lambda reward, cost: jnp.log(-cost), "NaN.*utility"),
        (lambda reward, cost: (reward - cost).sum(), "one number for each row"),
        ("cost", "Pass PerCost"),
    ],
)
def test_a_bad_utility_is_refused(utility, message):
    with pytest.raises(ValueError, match=message):
        bb.Utility(BOTH, utility).prior(0, ARMS).sample(0, ARMS)


def test_a_plain_model_refuses_outcomes():
    with pytest.raises(ValueError, match=r"given 'cost', but the outcomes are \['reward'\]"):
        bb.fit(0, bb.BetaBernoulli(), PLAYED, REWARD, outcomes={"cost": COST})


@pytest.mark.parametrize(
    "policy",
    [
        bb.Thompson(bb.Discounted(BOTH, 0.5)),
        bb.Forgetting(bb.Thompson(BOTH), 0.5),
        bb.Windowed(bb.Thompson(BOTH), 2),
    ],
    ids=["Discounted", "Forgetting", "Windowed"],
)
def test_outcomes_fade_with_their_rewards(policy):
    weights = np.arange(6) >= 4 if isinstance(policy, bb.Windowed) else 0.5 ** np.arange(6)[::-1]
    state = policy.update(0, policy.init(0, ARMS, None), PLAYED, REWARD, outcomes={"cost": COST})
    want = (2 + np.bincount(LOG, weights * COST)) / (2 + np.bincount(LOG, weights))
    np.testing.assert_allclose(policy.posterior(state).outcome("cost").mean(ARMS), want, rtol=1e-5)


def linked(arms, reward=None, cost=None):
    """A reward has the mean a, and its cost the mean a + b, so the two means are correlated."""
    with numpyro.plate("arm", arms.num_arms):
        a, b = numpyro.sample("a", dist.Normal()), numpyro.sample("b", dist.Normal(0, 0.5))
    numpyro.sample("reward", dist.Normal(a[arms.index], 2), obs=reward)
    numpyro.sample("cost", dist.Normal((a + b)[arms.index], 2), obs=cost)


def find_linked_posterior(count, rewards, costs):
    """Return the mean and the covariance of one arm's two means, given the sums of its rows."""
    covariance = np.linalg.inv(np.linalg.inv([[1, 1], [1, 1.25]]) + count * np.eye(2) / 4)
    return covariance @ [rewards, costs] / 4, covariance


def sweep_linked(key, parameters, played, reward, count, cost):
    def total(values):
        return jnp.zeros(played.num_arms).at[played.index].add(count * values) / 4

    n, noise = total(1), jax.random.normal(key, (2, played.num_arms))
    a = (total(reward + cost) - n * parameters["b"]) / (1 + 2 * n) + noise[0] / (1 + 2 * n) ** 0.5
    return {"a": a, "b": (total(cost) - n * a) / (4 + n) + noise[1] / (4 + n) ** 0.5}


linked.sweep = sweep_linked


@pytest.mark.parametrize(
    "engine",
    slow_unless(["SMC", "Laplace", "NUTS", "Gibbs"], ["SMC"], ["Laplace", "NUTS", "Gibbs"]),
)
def test_one_models_outcomes_have_their_joint_posterior(engine):
    posterior = bb.fit(
        0, getattr(bb, engine)(linked), ARMS.take(LOG[:5]), REWARD[:5], outcomes={"cost": COST[:5]}
    )
    # One more row is too little for a refit, and so is taken in by a step or by weights.
    posterior = posterior.update(1, ARMS.take(LOG[5:]), REWARD[5:], outcomes={"cost": COST[5:]})
    mean, covariance = find_linked_posterior(4, REWARD[LOG == 1].sum(), COST[LOG == 1].sum())
    draws = sample_outcomes(posterior, ["reward", "cost"])[..., 1]
    scale, error = np.sqrt(np.diag(covariance)), 4000**-0.5 if engine == "Laplace" else 250**-0.5
    assert (abs(draws.mean(axis=1) - mean) < 4 * error * scale).all()
    assert (abs(draws.std(axis=1) / scale - 1) < 4 * error / 2**0.5).all()
    # The correlation is 0.69, and would be 0 if the outcomes were drawn apart.
    correlation = covariance[0, 1] / scale.prod()
    assert abs(np.corrcoef(draws)[0, 1] - correlation) < 4 * error * (1 - correlation**2)
    with pytest.raises(ValueError, match="does not sum up this model's outcomes"):
        posterior.update(0, ARMS, [1, 1], count=2, outcomes={"cost": [1, 1]})


def relapses(arms, reward=None, relapse=None, states_mean=True):
    """Only a patient who responds is likely to relapse."""
    with numpyro.plate("arm", arms.num_arms):
        rate = numpyro.sample("rate", dist.Beta(2, 2))[arms.index]
    works = numpyro.sample("reward", dist.Bernoulli(rate), obs=reward)
    numpyro.sample("relapse", dist.Bernoulli(0.1 + 0.7 * rate * works), obs=relapse)
    if states_mean:
        numpyro.deterministic("relapse_mean", 0.1 + 0.7 * rate**2)


@pytest.mark.parametrize("model", [relapses, BOTH], ids=["dependent", "built-in"])
def test_the_density_of_several_outcomes_is_numpyros(model):
    engine = bb.SMC(model).for_arms(ARMS)
    (name,) = engine.structure.outcome_names
    outcomes, density = (
        {name: REWARD[::-1] + (model is BOTH)},
        Density(engine.structure, engine.model),
    )
    truth = bb.envs.FromModel(model, ARMS).init(0, 1)
    truth = {site.name: truth[site.name] for site in engine.structure.latents}
    rows = bb.extend.Observations(
        arm=LOG, count=np.ones(6), mean=REWARD, squares=np.zeros(6), outcomes=outcomes
    )
    ours = density.log_likelihoods(truth, rows).sum() + density.sum_prior_terms(truth)
    np.testing.assert_allclose(ours, log_density(model, (PLAYED, REWARD), outcomes, truth)[0], 1e-5)
    assert not engine.structure.outcomes[0].support.contains(np.array(-1.0))


def test_a_mean_that_depends_on_another_outcomes_value_is_refused():
    def model(arms, reward=None, relapse=None):
        relapses(arms, reward, relapse, states_mean=False)

    for read in lambda: bb.SMC(model).prior(0, ARMS, 1), lambda: bb.envs.FromModel(model, ARMS):
        with pytest.raises(ValueError, match=r'depends on another outcome.*"relapse_mean"'):
            read()


def test_an_argument_that_fixes_a_parameter_is_no_outcome():
    def model(arms, reward=None, scale=None):
        scale = numpyro.sample("scale", dist.HalfNormal(), obs=scale)
        numpyro.sample("reward", dist.Normal(arms.index, scale), obs=reward)

    structure = bb.SMC(model).for_arms(ARMS).structure
    assert (structure.outcomes, structure.latents[0].name) == ((), "scale")


def test_from_model_draws_a_rows_outcomes_jointly():
    env = bb.envs.FromModel(relapses, ARMS, utility=lambda reward, relapse: reward - relapse)
    truth = {"rate": jnp.array([0.5, 0.8])}
    _, offer = jax.vmap(lambda key: env.step(key, truth, 1))(jax.random.split(KEY, 4000))
    assert_mean(offer.rewards * offer.outcomes["relapse"], [0.5 * 0.45, 0.8 * 0.66])
    _, means, _, best = offer
    np.testing.assert_allclose([*means[0], best[0]], [0.225, 0.252, 0.252], rtol=1e-5)
