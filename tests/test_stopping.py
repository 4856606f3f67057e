"""Each stopping rule against its definition, and in an agent."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import bayesband as bb
from bayesband.stopping import GLR, AlwaysValid, Budget, ExpectedLoss, ProbabilityBest
from tests.lives import PAST, load
from tests.storage.test_format_2 import FOLDER

THOMPSON = bb.Thompson(bb.BetaBernoulli())


def make_look(counts, means, variances=1.0, **others):
    counts, means, variances = np.broadcast_arrays(*map(np.float64, (counts, means, variances)))
    return bb.Look(counts.sum(), counts, means, variances, **others)


@pytest.mark.parametrize("num_arms", [2, 3])
def test_always_valid_stops_where_the_mixture_likelihood_ratio_passes_one_over_alpha(num_arms):
    counts, planned = np.array([3000, 5000, 4000][:num_arms]), 20_000
    error, prior = np.sqrt(1 / 3000 + 1 / 5000), np.sqrt(8 * 2 * num_arms / planned)

    def log_ratio(lead):
        return stats.norm(0, np.hypot(error, prior)).logpdf(lead) - stats.norm(0, error).logpdf(
            lead
        )

    edge = optimize.brentq(lambda x: log_ratio(x) - np.log(special.comb(num_arms, 2) / 0.05), 0, 1)
    for factor in 0.99, 1.01:
        look = make_look(counts, [factor * edge, 0, -1][:num_arms], horizon=planned)
        assert AlwaysValid()(look) == (factor > 1)


def test_always_valid_waits_for_an_arm_that_shows_no_variance():
    assert not AlwaysValid(planned=100)(make_look([20_000, 200], [0.01, 0], [0.0099, 0]))
    assert not AlwaysValid(planned=100)(make_look([50, 50], [0, 0], 0))
    assert AlwaysValid(planned=100)(make_look([50, 50], [1, 0], 0))


@pytest.mark.parametrize(
    ("family", "distribution"),
    [
        ("bernoulli", lambda x, mean: special.xlogy(x, mean) + special.xlogy(1 - x, 1 - mean)),
        ("poisson", lambda x, mean: x * np.log(mean) - mean),
        ("exponential", lambda x, mean: stats.expon.logpdf(x, scale=mean)),
        ("gaussian", lambda x, mean: stats.norm.logpdf(x, mean, 0.5)),
    ],
)
def test_glr_stops_where_the_likelihood_ratio_passes_its_threshold(family, distribution):
    counts, means = np.array([300, 200, 400]), np.array([0.5, 0.35, 0.2])
    fit = optimize.minimize_scalar(lambda x: -counts[:2] @ distribution(means[:2], x), (0.35, 0.4))
    delta = (np.log(900) + 1) / np.exp(counts[:2] @ distribution(means[:2], means[:2]) + fit.fun)
    for factor in 0.99, 1.01:
        assert GLR(factor * delta, family)(make_look(counts, means, 0.25)) == (factor > 1)
    assert not GLR(0.9, family)(make_look([300, 300, 0], [0.9, 0.1, 0]))


@pytest.mark.parametrize(
    ("model", "means", "counts"),
    [
        (bb.BetaBernoulli(), [0.1, 0.125, 0.08], [1000, 1000, 300]),
        (bb.BetaBernoulli(), [0.02, 0.05, 0], [100_000, 20, 200]),
        (bb.GaussianLinear(), [0.1, 0.6, 0.3], [20, 30, 10]),
    ],
)
def test_in_compiled_code_the_posterior_rules_are_close_to_the_exact_figures(model, means, counts):
    arms = bb.Arms.from_features([[1, 0], [0, 1], [0.7, 0.3]])
    posterior = bb.fit(0, model, arms, means, count=counts)
    look, ask = make_look(counts, means, posterior=posterior, arms=arms), jax.jit(lambda f, x: f(x))
    best, loss = (
        bb.probability_best(0, posterior, arms).max(),
        bb.expected_loss(0, posterior, arms).min(),
    )
    # Linear arms are dependent, and so are compared by 1,024 draws.
    slack, share = (0.002, 0.1) if isinstance(model, bb.BetaBernoulli) else (0.03, 0.8)
    assert 0.9 < best < 0.99
    assert [ask(ProbabilityBest(best + x), look) for x in (-slack, slack)] == [True, False]
    assert [ask(ExpectedLoss(loss * (1 + x)), look) for x in (-share, share)] == [False, True]


def look_at(agent):
    seen = []
    agent.should_stop(lambda look: seen.append(look) or True)
    return seen[0]


def test_an_agents_look_follows_its_rewards_through_every_change(tmp_path):
    model = bb.Outcomes(reward=bb.NormalGamma(), cost=bb.GammaExponential())
    agent = bb.Agent(bb.Thompson(bb.Utility(model, bb.PerCost("cost"))), ["a", "b"], seed=0)
    agent.add_arm("c")
    rng = np.random.default_rng(0)
    log = pd.DataFrame(
        {"arm": list("abc") * 9, "reward": rng.normal(1e6, 1, 27), "cost": rng.random(27)}
    )
    first, rest = log[:9].groupby("arm"), log[9:]
    summary = first.size(), first.reward.mean(), first.reward.var()
    agent.observe_summary(agent.names, *summary, outcomes=first[["cost"]].mean())
    agent.observe(rest.arm, rest.reward, outcomes=rest[["cost"]][::-1].sort_index())
    agent.retract(log.arm[26], log.reward[26], outcomes={"cost": log.cost[26]})
    with pytest.raises(ValueError, match="the cost in row 1 is -1"):
        agent.observe(["a", "b"], [1, 1], outcomes={"cost": [1, -1]})
    with pytest.raises(ValueError, match="needs the outcome 'cost'"):
        agent.observe(agent.choose(), 1)
    agent.remove_arm("a")
    agent.save(tmp_path / "agent.zip")
    agent = bb.Agent.load(tmp_path / "agent.zip")

    look, kept = look_at(agent), log[:26].groupby("arm").agg(["count", "mean", "var", "sum"])[1:]
    np.testing.assert_allclose(
        [look.counts, look.means, look.variances], kept.reward.T[:3], rtol=1e-8
    )
    assert look.totals == pytest.approx(dict(log[:26][["reward", "cost"]].sum()))
    assert agent.should_stop(Budget("cost", 0.99 * look.totals["cost"]))
    assert not agent.should_stop(Budget("cost", 1.01 * look.totals["cost"]))
    table, costs = agent.summary(), (1 + kept.cost["sum"]) / (1 + kept.cost["count"])
    np.testing.assert_allclose(table.cost_mean, costs, rtol=1e-8)
    assert (table["mean"] > table.reward_mean).all()


def test_an_agent_says_what_a_rule_lacks():
    agent = bb.Agent(bb.UCB1(), ["a", "b"], seed=0)
    for reward in 1, 0, 3:
        agent.choose()
        agent.observe("a", reward)
    assert look_at(agent).variances.tolist() == pytest.approx([7 / 3, 0])
    agent.observe_summary("b", 10, 2.5)
    for rule, message in [
        (ProbabilityBest(0.9), "ProbabilityBest needs a posterior"),
        (AlwaysValid(), "planned="),
        (AlwaysValid(planned=100), "a summary came without one"),
        (GLR(0.1), "give it their family="),
        (Budget("cost", 1), "Budget reads 'cost'"),
    ]:
        with pytest.raises(ValueError, match=message):
            agent.should_stop(rule)
    assert agent.should_stop(Budget("reward", 29))


def test_an_agent_from_an_earlier_format_recovers_its_means_or_says_that_it_cannot():
    def read_means(look):
        return np.allclose(look.means, [PAST[arm::3].mean() for arm in range(3)])

    assert load(FOLDER, "BayesUCB").should_stop(read_means)
    with pytest.raises(ValueError, match="kept no mean rewards"):
        load(FOLDER, "LinUCB").should_stop(read_means)
