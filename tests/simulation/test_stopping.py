"""Stopping rules and measures in games."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bayesband as bb
from benchmarks.games import count_errors_apart
from benchmarks.peers import trials as peers
from models.dose_finding import model as dose_finding
from tests.support import compilations, slow_unless

THOMPSON = bb.Thompson(bb.BetaBernoulli())
REWARDS = bb.envs.Bernoulli([0.2, 0.5, 0.7, 0.6, 0.4])
ENV = bb.envs.Outcomes(reward=REWARDS, cost=bb.envs.Bernoulli([0.9, 0.1, 0.5, 0.3, 0.2]))
BOTH = bb.Outcomes(reward=bb.BetaBernoulli(), cost=bb.BetaBernoulli())
SETTINGS = {
    "plain": {},
    "delay": {"feedback_every": 3, "delay": 4},
    "blocks": {"feedback_every": 16, "delay": 5},
    "slates": {"select": bb.TopK(2)},
    "interpolated": {},
}


def read_look(look):
    return {"t": look.t, "means": look.means, "variances": look.variances, **look.totals}


@pytest.mark.parametrize(
    "name", slow_unless(SETTINGS, ["blocks"], ["delay", "slates", "interpolated"])
)
def test_a_stopped_run_is_the_start_of_the_whole_one(name):
    policy = {"interpolated": bb.BayesUCB(bb.BetaBernoulli()), "delay": bb.Thompson(BOTH)}.get(
        name, bb.Floored(bb.UCB1(), 0.05)
    )
    # There are enough runs to be repacked.
    options = {"horizon": 150, "num_runs": 700, "checkpoints": 10, "record": True, **SETTINGS[name]}
    whole = jax.device_get(bb.simulate(0, policy, ENV, **options))
    rule = bb.stopping.Budget("cost", 120 if name == "slates" else 45)
    ours = jax.device_get(bb.simulate(0, policy, ENV, stop=rule, measure=read_look, **options))

    every, delay, t = options.get("feedback_every", 1), options.get("delay", 0), np.arange(1, 151)
    arrived = np.maximum(t - delay, 0) // every * every
    cost = np.pad(whole.outcomes["cost"].reshape(700, 150, -1).sum(2).cumsum(1), [(0, 0), (1, 0)])
    is_spent = cost[:, arrived] >= rule.total
    ends = np.where(is_spent.any(axis=1), is_spent.argmax(axis=1) + 1, 150)
    assert 0.3 < is_spent.any(axis=1).mean() < 1
    np.testing.assert_array_equal(ours.stopped, is_spent.any(axis=1))
    np.testing.assert_array_equal(ours.stopped_at, ends)

    is_played = (t <= ends[:, None])[..., None]
    choices = np.where(is_played, whole.choices.reshape(700, 150, -1), -1)
    np.testing.assert_array_equal(ours.choices.reshape(choices.shape), choices)
    np.testing.assert_array_equal(ours.pulls, (choices[..., None] == np.arange(5)).sum(axis=(1, 2)))
    is_floored = isinstance(policy, bb.Floored)
    learnt = ours.state.count.value if is_floored else ours.state.posterior.num_observations
    np.testing.assert_array_equal(learnt, ours.pulls.sum(axis=1))
    best = 1.3 if name == "slates" else 0.7
    regret = (is_played[..., 0] * best - np.append(REWARDS.means, 0)[choices].sum(2)).cumsum(axis=1)
    np.testing.assert_allclose(ours.regret, regret[:, ours.rounds - 1], atol=1e-4)

    seen = np.minimum(ours.rounds, ends[:, None])
    np.testing.assert_array_equal(ours.measures["t"], seen)
    np.testing.assert_array_equal(
        ours.measures["cost"], np.take_along_axis(cost, arrived[seen - 1], 1)
    )
    last = arrived[ends[0] - 1]
    paid = [ours.rewards[0, :last][ours.choices[0, :last] == arm] for arm in range(5)]
    want = [x.var(ddof=1) if len(x) > 1 else 0 for x in paid]
    np.testing.assert_allclose(ours.measures["variances"][0, -1], want, atol=1e-5)
    if ours.probabilities is not None:
        np.testing.assert_allclose(ours.probabilities.sum(axis=2), is_played[..., 0], atol=1e-5)
        assert whole.probabilities.min() >= 0.05 - 1e-6
    assert (ours.probabilities is None) == (name not in ("plain", "blocks"))


def test_summaries_and_sweeps_give_the_operating_characteristics():
    def build(delta):
        return bb.Uniform(), bb.envs.Bernoulli([0.4, 0.5]), bb.stopping.GLR(delta)

    options = {"horizon": 300, "num_runs": 200}
    result = jax.device_get(bb.simulate(0, *build(0.9)[:2], stop=build(0.9)[2], **options))
    is_wrong = result.stopped & (result.recommended == 0)
    assert is_wrong.any()
    want = [result.stopped.mean(), result.stopped_at.mean(), is_wrong.mean()]
    with compilations() as seen:
        swept = bb.sweep(0, build, {"delta": [0.9, 0.01]}, **options)
    assert not seen
    for table in swept, bb.summarize(result):
        np.testing.assert_allclose(table[["stopped", "stopped_at", "wrong"]].iloc[0], want)
    assert swept.stopped[1] < swept.stopped[0]


@pytest.mark.headline
def test_under_jit_a_game_stops_as_it_does_eagerly():
    def play(total):
        rule = bb.stopping.Budget("cost", total)
        return bb.simulate(0, THOMPSON, ENV, horizon=80, num_runs=8, stop=rule).stopped_at

    np.testing.assert_array_equal(jax.jit(jax.vmap(play))(np.array([9.0, 20])), [play(9), play(20)])


LIMIT = 10


@pytest.mark.headline
def test_a_rule_that_reads_a_global_follows_it(monkeypatch):
    def rule(look):
        return look.t >= LIMIT

    for limit in 10, 20:
        monkeypatch.setitem(globals(), "LIMIT", limit)
        assert bb.simulate(0, bb.UCB1(), REWARDS, horizon=50, stop=rule).stopped_at == limit


BAD_GAMES = {
    "needs a posterior.*Thompson": (bb.UCB1(), REWARDS, {"stop": bb.stopping.ExpectedLoss(0.1)}),
    "measure needs a posterior": (
        bb.UCB1(),
        REWARDS,
        {"measure": lambda x: x.posterior.mean(x.arms)},
    ),
    "Budget reads 'price'": (THOMPSON, ENV, {"stop": bb.stopping.Budget("price", 1)}),
    "one True or False": (THOMPSON, ENV, {"stop": lambda look: look.means > 0}),
    "in place of `and`": (THOMPSON, ENV, {"stop": lambda look: look.t > 1 and look.t > 2}),
    "the class AlwaysValid": (THOMPSON, ENV, {"stop": bb.stopping.AlwaysValid}),
    "needs the outcome 'cost', but Bernoulli": (bb.Thompson(BOTH), REWARDS, {}),
    "5 such floors": (bb.Floored(THOMPSON, 0.3), REWARDS, {}),
}
FAULTY_GAMES = {
    "the cost paid to Thompson is 2": (
        bb.Thompson(BOTH),
        bb.envs.Outcomes(reward=REWARDS, cost=bb.envs.Gaussian([2] * 5, 0)),
        {},
    ),
    "NaN score.*utility": (bb.Thompson(bb.Utility(BOTH, lambda cost: jnp.log(-cost))), ENV, {}),
    "measure gave NaN": (bb.UCB1(), REWARDS, {"measure": lambda look: look.means / look.counts}),
    "GLR tests bernoulli": (bb.UCB1(), bb.envs.Gaussian([5, 6]), {"stop": bb.stopping.GLR(0.1)}),
}


@pytest.mark.parametrize("message", slow_unless(BAD_GAMES | FAULTY_GAMES, BAD_GAMES, FAULTY_GAMES))
def test_a_bad_game_is_refused(message):
    policy, env, options = (BAD_GAMES | FAULTY_GAMES)[message]
    with pytest.raises(ValueError, match=message):
        bb.simulate(0, policy, env, horizon=5, **options)


def test_an_environments_utility_must_be_finite():
    with pytest.raises(ValueError, match=r"The utility\[1\] is inf"):
        bb.envs.Outcomes(bb.PerCost("cost"), reward=REWARDS, cost=bb.envs.Gaussian([1, 0, 1, 1, 1]))


@pytest.mark.headline
@pytest.mark.optimised
@pytest.mark.parametrize("policy", [bb.Uniform(), THOMPSON], ids=["even", "Thompson"])
@pytest.mark.parametrize("num_arms", [2, 5])
@pytest.mark.parametrize("every", [1, 50])
def test_always_valid_seldom_names_a_winner_among_equal_arms(policy, num_arms, every):
    env, rule = bb.envs.Bernoulli([0.1] * num_arms), bb.stopping.AlwaysValid()
    options = {"horizon": 1400, "num_runs": 10_000, "feedback_every": every}
    assert bb.simulate(0, policy, env, stop=rule, **options).stopped.mean() <= 0.05


def assert_same_pulls(ours, theirs):
    assert all(count_errors_apart(*pair) < 4 for pair in zip(ours.T, theirs.T, strict=True))


@pytest.mark.headline
@pytest.mark.optimised
def test_a_guardrail_plays_as_plain_numpy_does():
    rewards, costs, guardrail = REWARDS.means, ENV.parts["cost"].means, bb.Guardrail("cost", 0.35)
    env = bb.envs.Outcomes(guardrail, **ENV.parts)
    result = bb.simulate(
        0, bb.Thompson(bb.Utility(BOTH, guardrail)), env, horizon=300, num_runs=1000
    )
    assert_same_pulls(
        np.asarray(result.pulls), peers.play_guardrail(rewards, costs, 0.35, 300, 1000)
    )
    gaps = 0.6 - np.array([-0.55, 0.5, -0.15, 0.6, 0.4])
    np.testing.assert_allclose(result.final_regret, result.pulls @ gaps, rtol=1e-4)


@pytest.mark.headline
@pytest.mark.optimised
@pytest.mark.filterwarnings("ignore:SMC's groups")
def test_dose_finding_plays_as_plain_numpy_does():
    efficacy, toxicity = np.array([[0.2, 0.35, 0.55, 0.65, 0.7], [0.05, 0.1, 0.2, 0.45, 0.6]])
    env = bb.envs.Outcomes(reward=bb.envs.Bernoulli(efficacy), toxicity=bb.envs.Bernoulli(toxicity))
    policy = bb.Thompson(bb.Utility(bb.SMC(dose_finding), bb.Guardrail("toxicity", at_most=0.3)))
    result = bb.simulate(0, policy, env, horizon=60, num_runs=500)
    assert result.health.troubled.mean() < 0.02
    assert_same_pulls(np.asarray(result.pulls), peers.play_doses(efficacy, toxicity, 0.3, 60, 500))
