"""Estimate each arm's mean from a bandit's own log, with an interval that holds."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bayesband.core.caller import warn_caller
from bayesband.core.tables import align_rows, from_native, is_frame
from bayesband.core.validation import PROBABILITY, as_numbers
from bayesband.offline.estimators import read_rewards

if TYPE_CHECKING:
    import pandas

_FEW_PLAYS, _SUM_TOLERANCE = 20, 0.01


def adaptively_weighted(reward: Any, arm: Any, probabilities: Any) -> "pandas.DataFrame":
    """Estimate each arm's mean reward from a log whose probabilities changed as it was played.

    An arm's observed mean is biased there, and its usual interval does not hold. With e the arm's
    probability in a round and m its mean so far, each round gives

        G = m + [the arm was played]·(reward − m)/e,   with the weight h = √e.

    The value is ΣhG/Σh, and its variance Σh²(G − value)²/(Σh)². The source is Hadad, Hirshberg,
    Zhan, Wager and Athey, "Confidence Intervals for Policy Evaluation in Adaptive Experiments"
    (2021). The interval is a Student t one, with Satterthwaite's (Σ1/e)²/Σ1/e² degrees of freedom
    over the arm's plays. It needs probabilities that fall no faster than 1/t, as `Floored` can make
    sure of, and means that do not drift. Before an arm's first reward, m is the number nearest to 0
    within the range of the rewards.

    Args:
        reward: `float[n]`, what each round paid, in the order of play.
        arm: the `n` choices, as positions among the columns of `probabilities` or as their labels.
            Rounds after a stop, which a `Result` fills with -1 and no probabilities, are dropped.
        probabilities: `float[n, K]`, every arm's probability in each round, such as one run of
            `Result.probabilities`.

    Returns:
        A pandas frame with a row for each arm, and the columns `value`, `lower` and `upper`, the
        ends of a 95% interval. They are NaN for an arm that was never played, and it warns of one
        that was played fewer than 20 times.

    Raises:
        ValueError: if the lengths disagree, a reward is not finite, a row of probabilities does not
            sum to 1, or an arm is unknown or was played with probability 0.

    >>> import bayesband as bb
    >>> table = bb.offline.adaptively_weighted([1, 3] * 500, [0, 1] * 500, [[0.5, 0.5]] * 1000)
    >>> table.value.round(1).tolist()
    [1.0, 3.0]
    """
    import pandas

    reward = read_rewards(align_rows("reward", reward, arm))
    probabilities = align_rows("probabilities", probabilities, arm)
    table = as_numbers("probabilities", probabilities)
    if table.ndim != 2 or len(table) != len(reward):
        raise ValueError(
            f"probabilities has shape {table.shape} for {len(reward)} rewards. Give every arm's "
            "probability in each round, of one run."
        )
    PROBABILITY.require("probabilities", table)
    names = probabilities.columns if is_frame(probabilities) else pandas.RangeIndex(table.shape[1])
    played, is_real = _read_choices(arm, names, table)
    reward, played, table = reward[is_real], played[is_real], table[is_real]

    counts = np.bincount(played, minlength=len(names))
    if (counts < _FEW_PLAYS).any():
        warn_caller(
            f"The arm {names[[counts.argmin()]].tolist()[0]!r} was played {counts.min()} times, "
            "too few for its interval to hold. Log more rounds, under a higher floor."
        )
    rows = [_estimate(reward, played == k, e) for k, e in enumerate(table.T)]
    return pandas.DataFrame(rows, names.rename("arm"), ["value", "lower", "upper"])


def _read_choices(arm: Any, names: Any, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each round's position among `names`, and whether it was played at all."""
    arm = np.asarray(from_native(arm))
    if arm.shape != table.shape[:1] or not names.is_unique:
        raise ValueError(
            f"arm has shape {arm.shape} for {len(table)} rewards and the arms {list(names)}. Give "
            "one arm a round, and one column an arm."
        )
    played, sums = names.get_indexer(arm), table.sum(axis=1)
    is_real = (played >= 0) | (sums > 0)
    faults = {
        f"the arm is none of {list(names)}. Label the columns with the arms' names.": played < 0,
        "the probabilities do not sum to 1. Give every arm's.": abs(sums - 1) > _SUM_TOLERANCE,
        "the played arm has a probability of 0. Give those with which it was really chosen.": (
            table[np.arange(len(table)), played] == 0
        ),
    }
    for cause, is_bad in faults.items():
        if (is_bad & is_real).any():
            raise ValueError(f"In row {np.argmax(is_bad & is_real)}, {cause}")
    return played, is_real


def _estimate(reward: np.ndarray, is_played: np.ndarray, e: np.ndarray) -> tuple[float, ...]:
    from scipy.special import stdtrit

    if not is_played.any():
        return np.nan, np.nan, np.nan
    # Shifting the rewards by the first guess at m keeps the digits of large ones.
    origin = np.clip(0, reward.min(), reward.max())
    paid = np.where(is_played, reward - origin, 0)
    so_far = (np.cumsum(paid) - paid) / np.maximum(np.cumsum(is_played) - is_played, 1)
    scores = so_far + is_played * (paid - so_far) / np.where(is_played, e, 1)
    weights = np.sqrt(e) / np.sqrt(e).sum()
    value = weights @ scores
    # The few plays at low probabilities make up most of the variance, so its estimate is noisy.
    shares = 1 / e[is_played] / (1 / e[is_played]).sum()
    quantile = stdtrit(1 / (shares @ shares), 0.975)
    margin = quantile * np.linalg.norm(weights * (scores - value))
    return origin + value, origin + value - margin, origin + value + margin
