"""Information-directed and top-two Thompson sampling."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

import bayesband as bb
from bayesband.core.pytrees import Frozen
from bayesband.numerics.maximum import FEW_TAILS, explain_by_largest
from bayesband.policies.information_directed import estimate_regret_and_information, find_best_mix
from tests.support import KEY, assert_shares, choices

THREE = bb.Arms([0, 1, 2], 3, available=[True] * 3)
both = pytest.mark.parametrize("kind", [bb.InformationDirected, bb.TopTwoThompson])


class Worlds(Frozen):
    """A user's own inference and posterior: equally likely rows of mean rewards."""

    means: jax.Array

    def prior(self, key, arms, capacity):
        return self

    def sample(self, key, arms):
        return jax.random.choice(key, self.means)[arms.index]


def worlds(*means):
    """Always 64 rows, so that the tests share their compiled code."""
    return Worlds(jnp.tile(jnp.array(means, float), (64 // len(means), 1)))


def first_choices(policy, arms=THREE):
    return choices(policy, policy.init(0, arms, None), arms)


def test_regret_and_information_are_those_worked_on_paper():
    # The best arms are 0, 0, 1, 1. The third arm varies most, but says nothing of which.
    draws = jnp.array([[4.0, 1, -8], [6, 1, 0], [1, 3, -8], [1, 3, 0]])
    regret, information = estimate_regret_and_information(draws, jnp.ones(3, bool))
    np.testing.assert_allclose(regret / regret[0], [1, 2, 8], rtol=1e-6)
    np.testing.assert_allclose(information / information[1], [4, 1, 0], atol=1e-6)


@pytest.mark.parametrize("power", [0.4, 2])
def test_the_mix_is_as_good_as_any_on_a_grid_over_all_pairs(power):
    rng, shares = np.random.default_rng(0), np.linspace(0, 1, 401)[:, None, None]
    information = rng.random((200, 12))
    regret = 0.1 * rng.random((200, 1)) + information**power * rng.uniform(0.9, 1, (200, 12))
    available = (rng.random((200, 12)) < 0.8) | (np.arange(12) == 5)
    mixes = map(np.asarray, jax.jit(jax.vmap(find_best_mix))(regret, information, available))
    for gap, gain, allowed, i, j, q in zip(regret, information, available, *mixes, strict=True):
        assert allowed[[i, j]].all()
        ours = ((1 - q) * gap[i] + q * gap[j]) ** 2 / ((1 - q) * gain[i] + q * gain[j])
        gap, gain = ((1 - shares) * x[allowed, None] + shares * x[allowed] for x in (gap, gain))
        assert ours <= (gap**2 / gain).min() * (1 + 1e-5)


@pytest.mark.headline
@pytest.mark.parametrize(
    "arms",
    [
        [stats.beta(1, 1), stats.beta(2, 1), stats.beta(1, 3)],
        [stats.beta(40, 360), stats.beta(2, 40), stats.beta(1, 30)],
        [stats.norm(1e3, 1), stats.norm(1e3 + 0.5, 0.1), stats.norm(1e3 - 3, 2)],
    ],
)
def test_quadrature_gives_the_regret_and_information_of_very_many_draws(arms):
    draws = np.array([arm.rvs(10**6, random_state=seed) for seed, arm in enumerate(arms)])
    best, means = draws.argmax(axis=0), draws.mean(axis=1)
    regret = draws.max(axis=0).mean() - means
    information = sum(
        (best == arm).mean() * (draws[:, best == arm].mean(axis=1) - means) ** 2 for arm in range(3)
    )
    quantiles = jnp.array([arm.isf(FEW_TAILS) for arm in arms])
    found = jax.jit(explain_by_largest)(quantiles, jnp.ones(3, bool))
    unit = regret.max() / found[0].max()
    np.testing.assert_allclose(found[0] * unit, regret, rtol=0.1)
    np.testing.assert_allclose(found[1] * unit**2, information, rtol=1 / 3)


def test_quadrature_mixes_as_many_draws_do_and_counts_an_arm_once():
    def share(arms, **options):
        policy, both = bb.InformationDirected(bb.NormalNormal(), **options), bb.Arms.independent(2)
        state = policy.update(0, policy.init(0, both, None), both, [1, 0], count=[10**6, 0])
        return np.mean(arms.index[np.asarray(choices(policy, state, arms))])

    # With a known arm at 1 and the other N(0, 1), the best mix gives that one Δ(0) / (Δ(1) − Δ(0)).
    expected = stats.norm.pdf(1) - stats.norm.sf(1)
    for arms in bb.Arms.independent(2), bb.Arms([1, 0, 1, 1], 2):
        assert share(arms, quadrature=True) == pytest.approx(expected, abs=0.02)


def test_quadrature_refuses_arms_that_are_not_independent():
    policy = bb.InformationDirected(bb.GaussianLinear(), quadrature=True)
    arms = bb.Arms.from_features([[1.0], [2.0]])
    with pytest.raises(ValueError, match="quadrature needs a model whose arms are independent"):
        policy.scores(0, policy.init(0, arms, None), arms)


def test_information_directed_plays_a_revealing_arm_that_is_never_best():
    # Regret is 0.5, 0.5 and 2, and information 0.25, 0.25 and 1: the ratios are 1, 1 and 4.
    dear = worlds([1, 0, 0], [0, 1, -2])
    assert 2 not in first_choices(bb.InformationDirected(dear))
    # Among eight worlds, the first eight arms have a ratio of 7 and the last about 2.6.
    cheap = Worlds(jnp.column_stack([jnp.eye(8), jnp.linspace(-0.9, 0.9, 8) * 0.99]))
    assert (first_choices(bb.InformationDirected(cheap), bb.Arms.independent(9)) == 8).all()


def test_information_directed_mixes_a_known_arm_with_a_doubtful_one():
    # The known arm loses 1/4 and teaches nothing, and the other loses 3/4: its share is 1/2.
    policy = bb.InformationDirected(worlds([0, 1, -9], *[[0, -1, -9]] * 3))
    assert_shares(first_choices(policy), [0.5, 0.5, 0])


@pytest.mark.parametrize("leader_share", [0, 0.5, 1])
def test_top_two_plays_with_russos_probabilities(leader_share):
    means = np.array([1, 0.3, -0.5])

    def chance(arm):
        others = np.delete(means, arm)
        return integrate.quad(
            lambda x: stats.norm.pdf(x, means[arm]) * stats.norm.cdf(x, others).prod(), -9, 9
        )[0]

    best = np.array([chance(arm) for arm in range(3)])
    odds = best / (1 - best)
    policy = bb.TopTwoThompson(bb.NormalNormal(prior_mean=means), leader_share=leader_share)
    want = best * (leader_share + (1 - leader_share) * (odds.sum() - odds))
    assert_shares(first_choices(policy), want)


def test_when_sure_the_challenger_is_the_likeliest_rival_and_not_the_nearest():
    sure = bb.NormalNormal(prior_mean=[0, -1, -20], prior_scale=[0.001, 0.001, 1])
    assert_shares(first_choices(bb.TopTwoThompson(sure)), [0.5, 0, 0.5])


@both
def test_rows_that_are_equal_in_every_draw_share_the_choices(kind):
    rows = first_choices(kind(worlds([1, 1, 0])))
    assert_shares(rows[rows < 2], [0.5, 0.5])
    assert_shares(rows == 2, [0.5, 0.5] if kind is bb.TopTwoThompson else [1, 0])


@both
@pytest.mark.parametrize(
    ("means", "available", "shares"),
    [
        ([np.inf, 5, np.inf], [True, True, True], [0.5, 0, 0.5]),
        ([np.inf, np.nan, -3], [False, False, True], [0, 0, 1]),
        ([2, 2, 2], [True, False, True], [0.5, 0, 0.5]),
    ],
)
def test_improper_arms_come_first_and_unavailable_ones_never(kind, means, available, shares):
    arms = dataclasses.replace(THREE, available=available)
    assert_shares(first_choices(kind(worlds(means)), arms), shares)


@both
def test_a_nan_draw_leaves_no_choice(kind):
    policy = kind(worlds([0, 1, 2], [0, np.nan, 2]))
    assert (first_choices(policy) == -1).all()


@both
@pytest.mark.parametrize("unit", [2.0**-80, 2.0**80])
def test_the_unit_of_the_rewards_changes_nothing(kind, unit):
    means = jax.random.normal(KEY, (64, 3)) + jnp.array([0, 1, 3])
    np.testing.assert_array_equal(*(first_choices(kind(Worlds(means * u))) for u in (1, unit)))


@both
@pytest.mark.headline
def test_memory_is_linear_in_the_arms(kind):
    policy, arms = kind(bb.NormalNormal()), bb.Arms.independent(100_000)
    state = jax.eval_shape(lambda: policy.init(0, arms, None))
    compiled = jax.jit(kind.scores).lower(policy, KEY, state, arms).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 100 * policy.num_draws * 100_000


@both
@pytest.mark.parametrize("num_draws", [2, 1.5, 10**9])
def test_a_bad_number_of_draws_is_refused(kind, num_draws):
    with pytest.raises(ValueError, match="num_draws is"):
        kind(bb.BetaBernoulli(), num_draws)


@both
@pytest.mark.optimised
@pytest.mark.parametrize(
    "inference",
    [
        pytest.param(bb.NUTS(bb.NormalNormal()), marks=pytest.mark.slow),
        pytest.param(bb.NormalGamma.reference(), marks=pytest.mark.headline),
    ],
)
def test_a_sampled_or_improper_posterior_finds_the_best_arm(kind, inference):
    env = bb.envs.Gaussian([0, 1.5, 0])
    found = bb.identify_best(0, kind(inference), env, horizon=100, num_runs=8)
    assert found.error_rate[-1] == 0
