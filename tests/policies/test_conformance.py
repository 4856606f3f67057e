"""What every policy must do."""

import dataclasses

import jax
import numpy as np
import pytest

import bayesband as bb
from bayesband.core import built_ins
from bayesband.policies.bayesian import BayesianPolicy
from bayesband.policies.drift.sequential import SequentialWrapper
from tests.support import KEY, assert_shares, choices, compilations, other_settings, slow_unless

# Settings that reach more of a policy's code than its defaults do.
SET_UP = {
    "BayesUCB": bb.BayesUCB(bb.BetaBernoulli(), c=1),
    "Thompson": bb.Thompson(bb.GaussianLinear(per_arm=True)),
    "ExploreFirst": bb.ExploreFirst(4),
    "EpsilonGreedy": bb.EpsilonGreedy(4, 1),
    "Softmax": bb.Softmax(1, 0.5),
    "KLUCB": bb.KLUCB("poisson", c=1),
    "IndexPolicy": bb.IndexPolicy(lambda n, mean, variance, t: mean + (variance + t**0.5) / n),
    "Exp3": bb.Exp3(0.05, 0.1, "gain"),
    "HybridLinUCB": bb.HybridLinUCB(1),
    "GLMUCB": bb.GLMUCB(per_arm=True),
    "Floored": bb.Floored(bb.Thompson(bb.BetaBernoulli()), 0.05),
    "Greedy": bb.Greedy(bb.BetaBernoulli(), 0.3),
    # A factor below 1, or a shorter window, would tell apart arms that differ only in their order.
    "Forgetting": bb.Forgetting(bb.UCB1(), 1),
    "Windowed": bb.Windowed(bb.KLUCB(), 120),
    "Restarting": bb.Restarting(bb.KLUCB(), explore=0),
}


def every_policy():
    def usual(kind):
        return kind(bb.NormalNormal()) if issubclass(kind, BayesianPolicy) else kind()

    # BayesOptimal refuses three arms, and meets the same demands in its own tests.
    kinds = {name: kind for name, kind in built_ins.policies().items() if name != "BayesOptimal"}
    found = {name: SET_UP.get(name) or usual(kind) for name, kind in kinds.items()}
    return found | {
        "T3C": bb.TopTwoThompson(bb.BetaBernoulli(), challenger="transport"),
        "quadrature": bb.InformationDirected(bb.BetaBernoulli(), quadrature=True),
    }


POLICIES = every_policy()
NEED_FEATURES = ["Thompson", "LinUCB", "HybridLinUCB", "GLMUCB", "EllipsoidUCB"]

HORIZON = 140
ARMS = bb.Arms([0, 1, 2], 3, [[1, 0.5], [1, 0.5], [0.8, -0.4]], available=[True] * 3)
# Arms 0 and 1 get the same rewards in the same order, and arm 2 better ones.
LOG = np.tile([0, 1, 2], 40)
REWARD = np.tile([0, 0, 1, 1, 1, 1, 0, 0, 0, 0, 0, 1.0], 10)


@pytest.fixture(params=POLICIES)
def policy(request):
    return POLICIES[request.param]


def trained(policy, reward=REWARD):
    state = policy.init(KEY, ARMS, HORIZON)
    return policy.update(KEY, state, ARMS.take(LOG), reward, propensity=0.5)


def assert_same(first, second):
    np.testing.assert_allclose(first, second, rtol=1e-4, atol=1e-5)


def test_eager_equals_compiled_equals_vmapped_without_recompiling(policy):
    def scores(policy, reward):
        return policy.scores(KEY, trained(policy, reward), ARMS)

    compiled, other = jax.jit(scores), other_settings(policy)
    eager = scores(policy, REWARD)
    assert eager.shape == (3,)
    assert np.isfinite(eager).all()
    assert_same(compiled(policy, REWARD), eager)
    with compilations() as seen:
        changed = compiled(other, 1 - REWARD)
    assert not seen

    both = jax.tree.map(lambda *x: np.stack(x), (policy, REWARD), (other, 1 - REWARD))
    assert_same(jax.jit(jax.vmap(scores))(*both), [eager, changed])


def test_one_by_one_equals_a_batch(policy):
    state = policy.init(KEY, ARMS, HORIZON)
    for arm, reward in zip(LOG, REWARD, strict=True):
        state = policy.update(KEY, state, ARMS.take(arm), reward, propensity=0.5)
    assert_same(policy.scores(KEY, state, ARMS), policy.scores(KEY, trained(policy), ARMS))


def test_summaries_equal_their_rows_and_padding_is_ignored(policy):
    by_arm = REWARD.reshape(-1, 3)
    # The shapes of the full log, so that its compiled code serves here too.
    count, mean, variance = np.zeros(120), np.full(120, np.nan), np.full(120, np.nan)
    count[:3], mean[:3], variance[:3] = 40, by_arm.mean(axis=0), by_arm.var(axis=0, ddof=1)
    state = policy.init(KEY, ARMS, HORIZON)
    summary = {"count": count, "variance": variance, "propensity": 0.5}
    if isinstance(policy, SequentialWrapper):
        with pytest.raises(ValueError, match="one to a row"):
            policy.update(KEY, state, ARMS.take(LOG), mean, **summary)
        state = policy.update(KEY, trained(policy), ARMS.take(LOG), np.nan * mean, count=0)
    else:
        state = policy.update(KEY, state, ARMS.take(LOG), mean, **summary)
    assert_same(policy.scores(KEY, state, ARMS), policy.scores(KEY, trained(policy), ARMS))


def test_equal_arms_share_the_choices_and_an_unavailable_one_gets_none(policy):
    without_best = dataclasses.replace(ARMS, available=[True, True, False])
    assert_shares(choices(policy, trained(policy), without_best), [0.5, 0.5, 0])


def test_new_arms_share_the_choices(policy):
    alike = dataclasses.replace(ARMS, features=np.ones((3, 2)))
    assert_shares(choices(policy, policy.init(KEY, alike, HORIZON), alike), [1 / 3] * 3)


@pytest.mark.parametrize("name", [n for n, p in POLICIES.items() if hasattr(p, "probabilities")])
def test_stated_probabilities_are_those_of_the_choices(name):
    policy = POLICIES[name]
    state = trained(policy)
    assert_shares(choices(policy, state, ARMS), policy.probabilities(state, ARMS))


def test_a_nan_in_a_batch_is_refused_by_row(policy):
    with pytest.raises(ValueError, match="row 1 is nan"):
        policy.update(KEY, policy.init(KEY, ARMS, HORIZON), ARMS, [1, np.nan, 0])


@pytest.mark.parametrize(
    "policy",
    slow_unless(POLICIES, quick=["FiniteHorizonGittins", "Exp3", "HybridLinUCB", "EpsilonGreedy"]),
    indirect=True,
)
@pytest.mark.filterwarnings("ignore:.* ignores the context")
def test_a_simulation_equals_its_eager_replay(policy):
    env = bb.envs.Contextual(np.array([[1, -1], [0, 1], [-1, 0]]), family="bernoulli")
    env = dataclasses.replace(env, contexts=[[1, 0.5]])
    result = bb.simulate(0, policy, env, horizon=HORIZON, num_runs=4, record=True)
    assert (np.diff(result.regret, prepend=0) >= 0).all()

    arms = bb.Arms.from_context([1, 0.5], 3)
    state = policy.init(KEY, arms, HORIZON)
    for arm, reward in zip(result.choices[3].tolist(), result.rewards[3].tolist(), strict=True):
        state = policy.update(KEY, state, arms.take(arm), reward)
    recorded = jax.tree.map(lambda x: x[3], result.state)
    assert_same(policy.scores(KEY, recorded, ARMS), policy.scores(KEY, state, ARMS))


@pytest.mark.parametrize("name", NEED_FEATURES)
def test_missing_features_are_refused(name):
    with pytest.raises(ValueError, match=r"needs features.*from_context"):
        bb.simulate(0, POLICIES[name], bb.envs.Bernoulli([0.1, 0.2]), horizon=5)


@pytest.mark.parametrize("name", NEED_FEATURES)
def test_one_huge_context_leaves_later_scores_finite(name):
    policy = POLICIES[name]
    for reward in 0, 1:
        state = policy.update(KEY, trained(policy), bb.Arms([0], 3, [[1e10, 1]]), reward)
        state = policy.update(KEY, state, ARMS.take(0), 1)
        assert np.isfinite(policy.scores(KEY, state, ARMS)).all()


@pytest.mark.parametrize(
    "policy", [bb.ExploreFirst(), bb.FiniteHorizonGittins(), bb.BayesOptimal()]
)
def test_a_missing_horizon_is_refused(policy):
    with pytest.raises(ValueError, match="needs to know the horizon"):
        policy.init(KEY, ARMS, None)
