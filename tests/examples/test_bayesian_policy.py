import sys

import numpy as np
import pytest
from scipy import stats

import bayesband as bb
from examples.bayesian_policy import OptimisticThompson
from tests.support import assert_shares
from tests.test_package import ROOT, run


def test_after_forgetting_and_a_new_arm_it_plays_as_its_formula_says():
    agent = bb.Agent(OptimisticThompson(bb.BetaBernoulli()), ["red", "green"], seed=0)
    agent.observe_summary(["red", "green"], count=[20, 12], mean=[0.5, 0.5])
    agent.forget(0.5)
    agent.add_arm("blue")
    posterior = stats.beta([6, 4, 1], [6, 4, 1])
    np.testing.assert_allclose(agent.summary().upper, posterior.isf(0.025), atol=1e-3)

    # All three means are a half, so the arms tie whenever no draw is above that.
    scores = np.maximum(posterior.rvs((10**6, 3), random_state=0), 0.5)
    is_best = scores == scores.max(axis=1, keepdims=True)
    expected = (is_best / is_best.sum(axis=1, keepdims=True)).mean(axis=0)
    assert_shares([agent.names.index(name) for name in agent.choose_many(20_000)], expected)


@pytest.mark.headline
def test_the_file_runs_as_a_program(tmp_path):
    assert "blue" in run(sys.executable, ROOT / "examples" / "bayesian_policy.py", cwd=tmp_path)
