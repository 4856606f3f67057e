import numpy as np
import pytest

import bayesband as bb

SKEWED = bb.LogisticLinear(prior_scale=30.0, per_arm=True)


def observe():
    bb.Agent(bb.Thompson(SKEWED), ["a", "b"]).observe(["a"] * 50, np.zeros(50), np.ones((50, 1)))


def compare():
    env = bb.envs.Contextual(np.eye(2))
    bb.compare(0, {"blind": bb.UCB1()}, env, horizon=3)


def fit():
    bb.fit(0, SKEWED, bb.Arms.from_features([[1.0]]), [0], count=50)


@pytest.mark.parametrize("call", [observe, compare, fit])
def test_a_warning_names_the_users_line_however_deep_it_arises(call):
    with pytest.warns(UserWarning, match="Laplace|context") as caught:
        call()
    assert {warning.filename for warning in caught} == {__file__}
