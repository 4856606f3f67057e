import numpy as np
import pytest

import bayesband as bb
from tests.support import compilations

OPTIONS = {"horizon": 50, "num_runs": 30}


def build(alpha, top=0.5):
    return bb.UCB1(alpha), bb.envs.Bernoulli([0.1, top])


def test_each_row_is_its_own_simulation_and_all_share_one_compilation():
    last = bb.summarize(bb.simulate(0, *build(2, 0.9), **OPTIONS))
    with compilations() as seen:
        table = bb.sweep(0, build, {"alpha": np.array([0.1, 2]), "top": [0.1, 0.5, 0.9]}, **OPTIONS)
    assert not seen
    assert table.columns.tolist() == ["alpha", "top", "regret", "regret_se"]
    assert table.alpha.tolist() == 3 * [0.1] + 3 * [2]
    assert (table.regret == 0).tolist() == 2 * [True, False, False]
    np.testing.assert_allclose(table.iloc[-1, 2:], last.iloc[0, :2])


@pytest.mark.parametrize(
    ("function", "grid", "message"),
    [
        (build, {}, "must be a dict"),
        (build, {"alpha": 2}, r"grid\['alpha'\] is 2, but must be a list"),
        (build, {"regret": [1]}, "another name"),
        (build, {"alpha": range(10**12)}, "more than 1,000,000 points"),
        (build, {"alpha": [1, -1]}, "At {'alpha': -1}: UCB1's alpha is -1"),
        (bb.UCB1, {"alpha": [1]}, r"must return \(policy, environment\)"),
    ],
)
def test_bad_grids_are_refused(function, grid, message):
    with pytest.raises(ValueError, match=message):
        bb.sweep(0, function, grid, **OPTIONS)
