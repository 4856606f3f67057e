from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bayesband as bb
from bayesband.simulation.runtime import blocks
from models.beta_bernoulli import model
from tests.support import assert_mean

HORIZON = 23


class Diary(NamedTuple):
    """A policy that plays the number of rewards it has seen, and writes down what it is told."""

    def init(self, key, arms, horizon):
        return jnp.int32(0), jnp.zeros((horizon, 3))

    def probabilities(self, state, arms):
        return jnp.full(arms.num_arms, 1 / (1 + state[0]))

    def scores(self, key, state, arms):
        return 1.0 * (arms.index == state[0])

    def update(self, key, state, played, reward, *, count=None, variance=None, propensity=None):
        seen, pages = state
        rows = jnp.stack([played.features[:, 0], reward, propensity], axis=1)
        return seen + len(rows), pages.at[seen + jnp.arange(len(rows))].set(rows)


@pytest.mark.parametrize(("batch", "delay"), [(1, 4), (5, 0), (4, 6), (3, 20), (50, 2**31 - 2)])
def test_every_row_arrives_once_in_order_and_on_time(batch, delay):
    table = np.random.default_rng(0).random((2, HORIZON, HORIZON), np.float32)
    env = bb.envs.Adversarial(table[0], table[1, :, :, None])
    options = {"feedback_every": batch, "delay": delay, "record": True}
    result = bb.simulate(0, Diary(), env, horizon=HORIZON, **options)

    rounds = np.arange(HORIZON)
    arrivals = (rounds // batch + 1) * batch + delay
    seen = (arrivals <= rounds[:, None]).sum(axis=1)
    assert result.choices[0].tolist() == seen.tolist()
    told = np.stack([table[1, rounds, seen], table[0, rounds, seen], 1 / (1 + seen)], axis=1)
    assert result.state[0].tolist() == [HORIZON]
    np.testing.assert_allclose(result.state[1][0], told, rtol=1e-6)


def test_the_game_equals_an_eager_replay():
    rng = np.random.default_rng(1)
    features, rewards = rng.normal(size=(HORIZON, 4, 2)), rng.normal(size=(HORIZON, 4))
    policy, env = bb.LinUCB(), bb.envs.Adversarial(rewards, features)
    result = bb.simulate(0, policy, env, horizon=HORIZON, feedback_every=3, delay=2, record=True)

    choices, state = [], policy.init(0, bb.Arms.from_features(features[0]), HORIZON)
    for t in range(1, HORIZON + 1):
        choices.append(
            int(policy.scores(0, state, bb.Arms.from_features(features[t - 1])).argmax())
        )
        if t > 2 and (t - 2) % 3 == 0:
            rounds, arms = np.arange(t - 5, t - 2), choices[t - 5 : t - 2]
            played = bb.Arms(arms, 4, features[rounds, arms])
            state = policy.update(0, state, played, rewards[rounds, arms])
    assert result.choices[0].tolist() == choices


def test_exp3_weights_each_late_reward_by_its_own_probability_and_learns():
    eta, batch, horizon, means = 0.005, 500, 5000, np.array([0.3, 0.7])
    options = {"horizon": horizon, "feedback_every": batch, "delay": batch, "record": True}
    result = bb.simulate(0, bb.Exp3(eta), bb.envs.Bernoulli(means), num_runs=40, **options)

    losses = np.eye(2)[result.choices] * (1 - np.asarray(result.rewards))[:, :, None]
    estimates = [np.zeros((40, 2))] * 2
    for lost in losses.reshape(40, -1, batch, 2).sum(axis=2).swapaxes(0, 1):
        probabilities = np.asarray(jax.nn.softmax(eta * estimates[-2]), float)
        estimates.append(estimates[-1] - lost / probabilities)
    np.testing.assert_allclose(result.state.estimates.total, estimates[-1], rtol=1e-4)
    assert_mean(estimates[5], -4 * batch * (1 - means))
    assert (result.choices[:, -batch:] == 1).mean() > 0.95


@pytest.mark.headline
def test_a_sampler_learns_from_batches():
    policy, env = bb.Thompson(bb.NUTS(model)), bb.envs.Bernoulli([0.1, 0.9])
    result = bb.simulate(0, policy, env, horizon=105, feedback_every=10, delay=7, record=True)
    assert jax.tree.map(lambda x: x[0], result.state).posterior.num_observations == 105
    assert result.pulls[0, 1] > 80


@pytest.mark.parametrize(("name", "value"), [("feedback_every", 0), ("delay", -1), ("delay", 0.5)])
def test_bad_schedules_are_refused(name, value):
    with pytest.raises(ValueError, match=f"{name} is {value}, but must be a whole number"):
        bb.simulate(0, bb.UCB1(), bb.envs.Bernoulli([0.5]), horizon=5, **{name: value})


@pytest.mark.parametrize(
    ("policy", "options"),
    [
        (bb.Thompson(bb.BetaBernoulli()), {"feedback_every": 300}),
        (bb.Exp3(0.01), {"feedback_every": 37, "delay": 50}),
        (bb.UCB1(), {"feedback_every": 20, "delay": 3, "select": bb.TopK(2)}),
    ],
)
@pytest.mark.headline
def test_rounds_played_side_by_side_are_those_played_in_turn(policy, options, monkeypatch):
    def play():
        jax.clear_caches()
        env = bb.envs.Bernoulli([0.3, 0.5, 0.45])
        return bb.simulate(0, policy, env, horizon=1001, num_runs=3, record=True, **options)

    at_once = play()
    monkeypatch.setattr(blocks, "_MIN_ROUNDS", 10**6)
    for got, want in zip(*map(jax.tree.leaves, (at_once, play())), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-6, atol=1e-4)
