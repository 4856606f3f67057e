import io

import jax
import numpy as np
import pytest
from scipy import special, stats

import bayesband as bb
from bayesband.numerics.change_point import ChangeDetector
from tests.support import assert_mean, assert_shares, choices, slow_unless, state_after

ARMS = bb.Arms.from_features([[1, 0.2], [-0.5, 1], [0.3, 0.3]])
WINDOWED = {
    "KLUCB": bb.KLUCB(),
    "NormalNormal": bb.BayesUCB(bb.NormalNormal()),
    "NormalGamma": bb.BayesUCB(bb.NormalGamma()),
    "LinUCB": bb.LinUCB(),
}


@pytest.mark.optimised
@pytest.mark.parametrize("name", slow_unless(WINDOWED, ["KLUCB", "NormalGamma"], WINDOWED))
def test_a_window_equals_a_fresh_policy_that_was_fed_only_the_window(name):
    rng, policy = np.random.default_rng(0), WINDOWED[name]
    log, reward, windowed = rng.integers(3, size=10**6), rng.random(10**6), bb.Windowed(policy, 50)
    state, update = state_after(windowed, ARMS, log[:-70], reward[:-70]), jax.jit(windowed.update)
    for row in range(-70, 0):
        state = update(0, state, ARMS.take([log[row], 0]), reward[[row, 0]], count=np.array([1, 0]))
    fresh = state_after(policy, ARMS, log[-50:], reward[-50:])
    np.testing.assert_allclose(windowed.scores(0, state, ARMS), policy.scores(0, fresh, ARMS), 1e-5)


def test_forgetting_around_ucb1_is_discounted_ucb():
    policy = bb.Forgetting(bb.UCB1(), 0.5)
    state = state_after(policy, ARMS, [0, 1, 0, 2], [1, 1, 0, 1])
    counts = np.array([0.625, 0.25, 1])
    want = np.array([0.2, 1, 1]) + np.sqrt(2 * np.log(2.875) / counts)
    np.testing.assert_allclose(policy.scores(0, state, ARMS), want, rtol=1e-6)


DIVERGENCES = {
    "bernoulli": lambda a, b: special.rel_entr(a, b) + special.rel_entr(1 - a, 1 - b),
    "gaussian": lambda a, b: (a - b) ** 2 / 2,
    "poisson": special.kl_div,
    "exponential": lambda a, b: a / b - 1 - np.log(a / b),
}


@pytest.mark.parametrize("family", DIVERGENCES)
def test_the_change_test_finds_the_best_of_all_splits_when_it_is_one_of_its_own(family):
    values = np.random.default_rng(0).uniform(0, 0.2, 77) + 0.7 * (np.arange(77) >= 48)
    first = jax.tree.map(lambda x: x[0], ChangeDetector.empty(1, 7))
    stream = jax.lax.scan(lambda stream, x: (stream.update(x), None), first, values)[0]
    splits = [np.split(values, [s]) for s in range(1, 77)]
    want = max(
        sum(len(x) * DIVERGENCES[family](x.mean(), values.mean()) for x in parts)
        for parts in splits
    )
    assert float(stream.statistic(family)) == pytest.approx(want, rel=1e-4)


@pytest.mark.headline
@pytest.mark.optimised
@pytest.mark.parametrize(
    ("options", "env"),
    [
        ({}, bb.envs.Bernoulli([0.3])),
        ({"family": "gaussian", "noise_scale": 2}, bb.envs.Gaussian([1e4], 2)),
    ],
)
def test_an_arm_that_never_changes_is_seldom_restarted(options, env):
    policy = bb.Restarting(bb.UCB1(), delta=0.05, **options)
    state = bb.simulate(0, policy, env, horizon=3000, num_runs=1000, record=True).state
    assert np.mean(policy.restarts(state).any(axis=(1, 2))) < 0.05


def test_exploration_goes_to_the_arm_that_has_waited_longest():
    policy = bb.Restarting(bb.EpsilonGreedy(0), explore=0.3)
    state = state_after(policy, ARMS, [1, 0, 2], [0, 1, 0])
    assert policy.probabilities(state, ARMS).tolist() == pytest.approx([0.7, 0.3, 0])
    assert_shares(choices(policy, state, ARMS), [0.7, 0.3, 0])


def test_an_agent_says_when_an_arm_restarted_also_after_saving():
    agent = bb.Agent(bb.Restarting(bb.Thompson(bb.BetaBernoulli()), delta=0.01), ["A", "B"], seed=0)
    agent.observe(["B"] * 14 + ["A"] * 50, [1] * 14 + [0] * 50)
    agent.add_arm("C")
    agent.save(file := io.BytesIO())
    agent = bb.Agent.load(io.BytesIO(file.getvalue()))
    agent.observe(["A"] * 10, [1] * 10)
    assert agent.restarts() == {"A": [68], "B": [], "C": []}
    assert agent.posterior.mean(agent.arms()).tolist() == pytest.approx([7 / 8, 15 / 16, 0.5])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bb.Forgetting(bb.FiniteHorizonGittins(), 0.9), "forget"),
        (lambda: bb.Windowed(bb.Exp3(), 9), "cannot be windowed"),
        (lambda: bb.Restarting(bb.LinUCB()), "LinUCB cannot restart an arm"),
        (lambda: bb.Restarting(bb.Thompson(bb.GaussianLinear())), "cannot restart an arm"),
        (lambda: bb.Restarting(bb.Thompson(bb.GammaPoisson())), "family is 'bernoulli'"),
        (lambda: bb.Restarting(bb.UCB1(), "gaussian"), "needs a noise_scale"),
        (lambda: bb.Restarting(bb.UCB1()), "is 2.5, but must be .* their family="),
    ],
)
def test_what_a_wrapper_cannot_do_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        state_after(make(), ARMS, [0], [2.5], horizon=5)


def test_segments_start_where_they_are_said_to():
    env = bb.envs.Piecewise([[0, 1], [1, 0], [0, 1]], starts=[1, 3, 4], scales=0)
    best = [int(env.step(0, env.init(0, 9), t)[1].rewards.argmax()) for t in range(1, 6)]
    assert best == [1, 1, 0, 1, 1]
    with pytest.raises(ValueError, match="beginning with 1"):
        bb.envs.Piecewise([[0, 1], [1, 0]], starts=[5])


def test_ts_ucb_scores_by_the_gap_to_the_best_draw_in_deviations():
    policy, law = bb.TSUCB(bb.BetaBernoulli()), stats.beta([3, 1, 1], [2, 2, 1])
    state = state_after(policy, ARMS, [0, 0, 0, 1], [1, 1, 0, 0])
    scores = jax.vmap(lambda key: policy.scores(key, state, ARMS))(np.arange(500))
    best = law.rvs((10**6, 3), random_state=0).max(axis=1).mean()
    assert_mean(scores, (law.mean() - best) / law.std())


@pytest.mark.parametrize("huge", [1e18, -3e9, 1e7])
def test_a_huge_reward_leaves_no_trace_once_it_has_left_the_window(huge):
    policy, arm = bb.Windowed(bb.UCB1(), 3), bb.Arms.independent(1)
    states = [
        policy.update(0, policy.init(0, arm, None), arm.take([0] * 5), [0.3, x, 2.7, 0.001, 5.1])
        for x in (huge, 0)
    ]
    np.testing.assert_allclose(*(policy.scores(0, state, arm) for state in states), rtol=1e-6)
