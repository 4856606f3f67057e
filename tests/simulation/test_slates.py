"""Games of several rows a round, beside plain NumPy versions of them."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest

import bayesband as bb
from tests.support import assert_mean, slow_unless

THOMPSON, MEANS = bb.Thompson(bb.BetaBernoulli()), np.array([0.6, 0.5, 0.35, 0.2, 0.1])
# The edges of each way through a small network. A reward is an edge being clear.
PATHS = np.array([[0, 3, -1], [1, 4, -1], [0, 2, 4]])
HORIZON, RUNS = 150, 1500


def top_two(values):
    return np.argsort(-values, axis=-1)[..., :2]


def shortest(values, xp=np):
    costs = xp.where(PATHS >= 0, 1 - values[..., PATHS], 0).sum(axis=-1)
    return xp.asarray(PATHS)[costs.argmin(axis=-1)]


def in_numpy(select, is_cascade):
    rng, (won, lost), regret = np.random.default_rng(0), np.ones((2, RUNS, 5)), np.zeros(RUNS)

    def worth(rows):
        means = np.where(rows >= 0, MEANS[rows], 0)
        return 1 - np.prod(1 - means, axis=-1) if is_cascade else means.sum(axis=-1)

    for _ in range(HORIZON):
        rows, reading = select(rng.beta(won, lost)), np.ones(RUNS, bool)
        for arm in rows.T:
            seen, paid = reading & (arm >= 0), rng.random(RUNS) < MEANS[arm]
            won[range(RUNS), arm] += seen & paid
            lost[range(RUNS), arm] += seen & ~paid
            reading &= ~(paid & is_cascade)
        regret += worth(select(MEANS)) - worth(rows)
    return regret


GAMES = {
    "top-k": (bb.envs.Bernoulli(MEANS), bb.TopK(2), top_two),
    "cascade": (bb.envs.Cascade(MEANS), bb.TopK(2), top_two),
    "shortest path": (
        bb.envs.Bernoulli(MEANS),
        lambda scores, arms: shortest(scores, jnp),
        shortest,
    ),
}


@pytest.mark.optimised
@pytest.mark.parametrize("name", slow_unless(GAMES, ["cascade"], GAMES))
def test_regret_is_that_of_a_plain_numpy_version(name):
    env, select, plain = GAMES[name]
    result = bb.simulate(0, THOMPSON, env, horizon=HORIZON, num_runs=RUNS, select=select)
    assert_mean(result.final_regret - in_numpy(plain, name == "cascade"), 0)


@pytest.mark.parametrize(
    "env",
    [
        bb.envs.Bernoulli([0.5, 0.5]),
        bb.envs.Gaussian([0, 0]),
        bb.envs.Linear(np.eye(2), [0, 0]),
        bb.envs.Contextual(np.zeros((2, 1))),
        bb.envs.Drifting([0.5, 0.5], 0),
    ],
    ids=lambda env: type(env).__name__,
)
def test_rewards_within_a_round_are_independent(env):
    result = bb.simulate(0, bb.Uniform(), env, horizon=1600, select=bb.TopK(2), record=True)
    assert abs(np.corrcoef(result.rewards[0].T)[0, 1]) < 4 / np.sqrt(1600)


def test_top_one_plays_as_a_plain_game():
    plain, top = (
        bb.simulate(0, bb.Exp3(), bb.envs.Bernoulli(MEANS), horizon=50, record=True, select=select)
        for select in (None, bb.TopK(1))
    )
    assert (plain.choices[..., None] == top.choices).all()
    assert (plain.regret == top.regret).all()


class TwoOfFour(bb.Frozen):
    """Arms 0 and 1 are there in odd rounds, and all in even ones."""

    def init(self, key, horizon):
        return None

    def step(self, key, state, t):
        means, available = jnp.array([0.0, 1, 1, 0]), (jnp.arange(4) < 2) | (t % 2 == 0)
        return state, bb.Round(bb.Arms(jnp.arange(4), 4, None, available), means, means, 1.0)


def test_late_slates_that_are_short_are_all_learnt_from():
    options = {"select": bb.TopK(3), "feedback_every": 3, "delay": 2, "checkpoints": [7, 1]}
    result = bb.simulate(0, bb.UCB1(), TwoOfFour(), horizon=20, num_runs=2, record=True, **options)
    assert result.rounds.tolist() == [1, 7, 20]
    assert (np.sort(result.choices[:, ::2]) == [-1, 0, 1]).all()
    assert (result.state.moments.size == result.pulls).all()
    assert result.pulls.sum(axis=1).tolist() == [50, 50]
    assert (result.final_regret == 30 - result.rewards.sum(axis=(1, 2))).all()
    assert bb.plot_regret(result, xscale="log").get_xscale() == "log"


def test_an_environment_answers_with_its_own_next_state():
    class Tiring(bb.Frozen):
        def init(self, key, horizon):
            return jnp.ones(2)

        def step(self, key, state, t):
            return state, bb.Round(bb.Arms.independent(2), state, state, state.max())

        def respond(self, state, offer, rows):
            return state.at[rows].divide(2), bb.Response(rows >= 0, state[rows], 1.0)

    result = bb.simulate(0, bb.UCB1(), Tiring(), horizon=6, record=True)
    for arm in 0, 1:
        paid = result.rewards[0][result.choices[0] == arm].tolist()
        assert paid == [0.5**k for k, _ in zip(itertools.count(), paid, strict=False)]
    assert result.final_regret == 6


@pytest.mark.headline
def test_a_users_own_model_plays_a_cascade():
    from models.hierarchical_clicks import model

    policy, env = bb.Thompson(bb.SMC(model)), bb.envs.Cascade([0.02, 0.4, 0.02, 0.3])
    result = bb.simulate(0, policy, env, horizon=300, num_runs=2, select=bb.TopK(2))
    assert (result.pulls[:, 1::2] > 200).all()


@pytest.mark.parametrize(
    ("policy", "select", "message"),
    [
        (bb.UCB1(), bb.TopK(5), "k is 5, but only 4 rows"),
        (bb.UCB1(), lambda scores, arms: jnp.array([1, 1]), "round 1 .* repeated, unavailable"),
        (bb.UCB1(), lambda scores, arms: jnp.array([0, 3]), "round 1 .* repeated, unavailable"),
        (bb.UCB1(), lambda scores, arms: scores, "must return a list of rows"),
        (bb.UCB1(), 3, "Pass TopK"),
        (bb.Exp3(), bb.TopK(2), "rank only the first place"),
        (bb.Forgetting(bb.TopTwoThompson(bb.BetaBernoulli()), 0.9), bb.TopK(2), "only the first"),
    ],
)
def test_a_bad_selection_is_refused(policy, select, message):
    with pytest.raises(ValueError, match=message):
        bb.simulate(0, policy, TwoOfFour(), horizon=3, select=select)
