import jax
import numpy as np
import pytest
from scipy import integrate, stats

import bayesband as bb
from tests.support import assert_mean, state_after

ARMS = bb.Arms.independent(3)


@pytest.mark.parametrize(
    ("won", "count"),
    [([3, 5, 4], [10, 10, 10]), ([0, 500, 1], [3, 10_000, 30]), ([0, 0, 1], [0, 1000, 500])],
)
def test_under_thompson_the_rest_is_shared_by_the_probability_of_being_best(won, count):
    policy, won, count = bb.Floored(bb.Thompson(bb.BetaBernoulli()), 0.1), *np.array([won, count])
    state = state_after(policy, ARMS, [0, 1, 2], won / count.clip(1), count=count)
    beta = stats.beta(1 + won, 1 + count - won)

    def density(x):
        return beta.pdf(x) * beta.cdf(x).prod() / beta.cdf(x).clip(1e-300)

    best, _ = integrate.quad_vec(density, 0, 1, points=beta.mean())
    np.testing.assert_allclose(
        policy.probabilities(state, ARMS), 0.1 + 0.7 * best, atol=0.7 * 0.005
    )


def test_estimates_are_unbiased_and_a_schedule_sets_the_floor():
    arms = bb.Arms.from_features([[1.0], [-1], [0.5]])
    policy = bb.Floored(bb.Thompson(bb.GaussianLinear()), lambda t: 0.5 / t)

    def find(key):
        state = policy.update(key, policy.init(key, arms, None), arms.take([0]), 1, count=4)
        return policy.probabilities(state, arms)

    rises = stats.norm(0.8, 5**-0.5).sf(0)
    found = jax.jit(jax.vmap(find))(jax.random.split(jax.random.key(0), 100))
    assert_mean(found[:, :2], 0.1 + 0.7 * np.array([rises, 1 - rises]))
    np.testing.assert_allclose(found[:, 2], 0.1, rtol=1e-6)
