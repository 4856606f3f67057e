"""Contexts without ceremony, and the doubts that an agent voices."""

import warnings

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayesband as bb
from tests.support import assert_mean, compilations

RNG = np.random.default_rng(0)
USERS = pd.DataFrame({"age": RNG.normal(40, 9, 3000), "device": RNG.choice(["pc", "phone"], 3000)})
CENTRED, ARMS, NOISE = (
    RNG.normal(size=(3000, 2)),
    RNG.choice(["a", "b"], 3000),
    RNG.normal(size=3000),
)


def list_doubts(model, reward, contexts=CENTRED, batch=3000):
    agent = bb.Agent(bb.Thompson(model), ["a", "b"], seed=0)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for rows in np.split(np.arange(3000), 3000 // batch):
            agent.observe(ARMS[rows], reward[rows], contexts[rows])
    return agent, [str(warning.message) for warning in caught]


def test_a_fixed_noise_and_a_missing_intercept_are_each_named_once_and_the_cures_work():
    reward = np.where(ARMS == "a", 3, 1) + 15 * NOISE
    _, doubts = list_doubts(bb.GaussianLinear(per_arm=True), reward, batch=100)
    assert len(doubts) == 2
    assert "scatter by 1" in doubts[0] and "noise_scale=None" in doubts[0]  # noqa: PT018
    assert "need an intercept" in doubts[1]
    agent, doubts = list_doubts(bb.GaussianLinear(None, per_arm=True, intercept=True), reward)
    assert not doubts
    # After 60,000 rows the gap of 2 is over six standard errors for the average user.
    arms, users = np.tile(ARMS, 19), np.tile(CENTRED, (19, 1))
    agent.observe(arms, np.random.default_rng(1).normal(np.where(arms == "a", 3, 1), 15), users)
    assert (agent.choose_many(contexts=CENTRED) == "a").mean() > 0.98


@pytest.mark.parametrize(
    ("model", "reward", "contexts", "doubt"),
    [
        (bb.GaussianLinear(per_arm=True), CENTRED[:, 0] + 1.2 * NOISE, CENTRED, None),
        (bb.GaussianLinear(per_arm=True), 9 + NOISE, np.c_[CENTRED[:, 0], np.ones(3000)], None),
        (bb.GaussianLinear(per_arm=True), 0.01 * NOISE, CENTRED, "far too wide"),
        (
            bb.GaussianLinear(None, per_arm=True),
            500 * CENTRED[:, 0] + NOISE,
            CENTRED,
            "prior_scale",
        ),
        (bb.LogisticLinear(per_arm=True), special.ndtr(NOISE) < 0.1, CENTRED, "intercept=True"),
        (bb.LogisticLinear(per_arm=True), 3 * CENTRED[:, 0] > NOISE, CENTRED, None),
    ],
)
def test_a_doubt_is_voiced_only_where_the_rewards_raise_it(model, reward, contexts, doubt):
    _, doubts = list_doubts(model, 1.0 * reward, contexts)
    assert [doubt in message for message in doubts] == [True] * bool(doubt)


def test_contexts_like_standardises_and_forgives_a_new_category(tmp_path):
    policy = bb.Greedy(bb.GaussianLinear(None, per_arm=True, intercept=True))
    agent = bb.Agent(policy, ["a", "b"], contexts_like=USERS, seed=0)
    paid = np.where(ARMS == "a", 0.1 * USERS.age, 2 + 4 * (USERS.device == "pc")) + NOISE
    agent.observe(ARMS, paid, USERS)
    agent.save(tmp_path / "agent.zip")
    agent = bb.Agent.load(tmp_path / "agent.zip")
    age = (50 - USERS.age.mean()) / USERS.age.std(ddof=0)
    for context in {"device": "watch", "age": 50}, {"age": 50, "device": None}, [50, np.nan]:
        np.testing.assert_allclose(agent.arms(context).features[0], [age, 0, 0], rtol=1e-6)
    users = pd.DataFrame({"age": [30, 70], "device": ["phone", "pc"]}, index=["x", "y"])
    predicted = agent.predict(users)
    assert (predicted.index.tolist(), predicted.columns.tolist()) == (["x", "y"], ["a", "b"])
    np.testing.assert_allclose(predicted, [[3, 2], [7, 6]], atol=0.35)
    np.testing.assert_allclose(agent.predict(users.iloc[1]), predicted[1:])
    assert (
        agent.choose_many(contexts=USERS).tolist() == agent.predict(USERS).idxmax(axis=1).tolist()
    )
    with pytest.raises(ValueError, match="'age' in row 0 holds nan"):
        agent.choose({"age": np.nan, "device": "pc"})
    with pytest.raises(ValueError, match="3,000 categories"):
        bb.Agent(policy, ["a"], contexts_like=USERS.astype(str))


@pytest.mark.parametrize("at_once", [True, False])
def test_conversions_without_their_absence_are_noticed(at_once):
    agent = bb.Agent(bb.Thompson(bb.BetaBernoulli()), ["a", "b"], seed=0)

    def report_conversions():
        if at_once:
            return agent.observe(agent.choose_many(10_000)[:500], np.ones(500))
        for user in range(1000):
            arm = agent.choose()
            agent.observe(arm, 1) if user % 10 == 0 else None

    with pytest.warns(UserWarning, match="LiveExperiment"):
        report_conversions()


def test_a_game_warns_of_a_policy_that_learns_and_ignores_its_contexts():
    env = bb.envs.FromModel(
        bb.GaussianLinear(per_arm=True),
        lambda key: bb.Arms.from_context(jax.random.normal(key, (2,)), 3),
    )
    with pytest.warns(UserWarning, match="EpsilonGreedy ignores the context.*Greedy"):
        bb.simulate(0, bb.EpsilonGreedy(), env, horizon=1, num_runs=2000)
    # Given a context x, the three means are normal with the scale |x|, whose mean is √(π/2).
    regret = bb.simulate(0, bb.Uniform(), env, horizon=1, num_runs=2000).final_regret
    assert_mean(regret, 1.5 / np.sqrt(np.pi) * np.sqrt(np.pi / 2))


def test_many_rows_are_retracted_in_compiled_batches_and_fading_gives_its_reason():
    agent = bb.Agent(bb.Thompson(bb.NormalGamma()), ["a", "b"], seed=0)
    agent.observe(ARMS, NOISE)
    agent.retract(ARMS[:65], NOISE[:65])
    with compilations() as seen:
        agent.retract(ARMS[65:565], NOISE[65:565])
    assert not seen
    afresh = bb.Agent(agent.policy, ["a", "b"])
    afresh.observe(ARMS[565:], NOISE[565:])
    pd.testing.assert_frame_equal(agent.summary(), afresh.summary())
    with pytest.raises(ValueError, match="depends on all that came after it"):
        bb.Agent(bb.Forgetting(bb.UCB1(), 0.9), ["a"]).retract("a", 1)


def test_a_baseline_gives_a_paired_difference():
    agent = bb.Agent(bb.Greedy(bb.GaussianLinear(per_arm=True)), ["a", "b"], seed=0)
    agent.observe(["a", "b"], [1, -1], [[1, 0], [1, 0]])
    always_b = bb.Agent(bb.UCB1(0), ["b", "a"])
    always_b.observe(["a", "b"], [0, 1])
    reward = 5 + np.where(ARMS == "a", 1, -1) * CENTRED[:, 0] + NOISE
    table = bb.offline.evaluate(agent, ARMS, reward, 0.5, CENTRED, baseline="b")
    gain = table.loc["difference"]
    assert gain.value == pytest.approx(table.value.doubly_robust - table.value.baseline)
    # The agent earns 5 + |x| and the baseline 5 − x. The interval is two standard errors each way.
    assert abs(gain.value - np.sqrt(2 / np.pi)) < gain.upper - gain.lower < 0.2
    same = bb.offline.evaluate(agent, ARMS, reward, 0.5, CENTRED, baseline=always_b)
    pd.testing.assert_frame_equal(same, table)
    with pytest.raises(ValueError, match="baseline is 'c'"):
        bb.offline.evaluate(agent, ARMS, reward, 0.5, CENTRED, baseline="c")
