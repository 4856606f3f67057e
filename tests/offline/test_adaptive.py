import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesband as bb

pytestmark = pytest.mark.filterwarnings("ignore:The arm .* too few")
REWARD, ARM = np.array([1.0, 0, 3]), ["a", "b", "a"]
PROBABILITIES = pd.DataFrame({"b": [0.75, 0.36, 0], "a": [0.25, 0.64, 1]})


def test_a_log_worked_on_paper():
    # For a, the scores are 4, 1 and 3, with the weights 0.5, 0.8 and 1.
    value = 5.8 / 2.3
    # It was played with the inverse probabilities 4 and 1, which give 5²/17 degrees of freedom.
    quantile = stats.t(25 / 17).ppf(0.975)
    margin = quantile * np.hypot.reduce([0.5 * (4 - value), 0.8 * (1 - value), 3 - value]) / 2.3
    table = bb.offline.adaptively_weighted(REWARD, ARM, PROBABILITIES)
    np.testing.assert_allclose(table.loc["a"], [value, value - margin, value + margin], rtol=1e-6)
    shifted = bb.offline.adaptively_weighted(REWARD + 1e9, ARM, PROBABILITIES)
    np.testing.assert_allclose(shifted - 1e9, table, atol=1e-6)
    padded = np.vstack([PROBABILITIES, [0, 0]])
    stopped = bb.offline.adaptively_weighted([*REWARD, 0], [1, 0, 1, -1], padded)
    np.testing.assert_allclose(stopped, table)


@pytest.mark.parametrize(
    ("arm", "probabilities", "message"),
    [
        (["a", "c", "a"], PROBABILITIES, "row 1, the arm is none of"),
        (["a", "b", "b"], PROBABILITIES, "row 2, the played arm has a probability of 0"),
        (ARM, PROBABILITIES / 2, "do not sum to 1"),
        (ARM, PROBABILITIES.a, "every arm's probability"),
    ],
)
def test_a_bad_log_is_refused(arm, probabilities, message):
    with pytest.raises(ValueError, match=message):
        bb.offline.adaptively_weighted(REWARD, arm, probabilities)


def test_an_arm_with_few_plays_is_named():
    with pytest.warns(UserWarning, match="'b' was played 1 times"):
        bb.offline.adaptively_weighted(REWARD, ARM, PROBABILITIES)
