import pytest

import bayesband as bb

pytestmark = pytest.mark.optimised


@pytest.mark.parametrize(
    ("policy", "num_arms", "horizon"),
    [
        (bb.UCB1(), 2, 20_000),
        pytest.param(bb.KLUCB(), 3, 1000, marks=pytest.mark.slow),
        pytest.param(
            bb.BayesUCB(bb.BetaBernoulli([1, 1.37], [1.21, 1])), 2, 300, marks=pytest.mark.slow
        ),
    ],
)
def test_every_run_loses_about_half_the_horizon(policy, num_arms, horizon):
    env = bb.envs.Adversarial(bb.envs.table_against(policy, num_arms, horizon))
    regret = bb.simulate(1, policy, env, horizon=horizon, num_runs=12).final_regret
    assert regret.min() > 0.97 * bb.bounds.deterministic(env, horizon)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (bb.Exp3(), "round 1 cannot be foreseen"),
        (bb.UCB1Normal(), "cannot be foreseen"),
        (bb.BayesUCB(bb.BetaBernoulli()), "a different prior"),
    ],
)
def test_a_policy_that_cannot_be_foreseen_is_refused(policy, message):
    with pytest.raises(ValueError, match=message):
        bb.envs.table_against(policy, 2, 20)
