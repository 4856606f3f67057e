"""Estimate a fixed policy's mean reward by importance weighting, in float64 on the host."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bayesband.core.caller import warn_caller
from bayesband.core.pytrees import as_setting
from bayesband.core.tables import align_rows, from_native
from bayesband.core.validation import (
    FINITE,
    POSITIVE,
    PROBABILITY,
    PROPENSITY,
    Domain,
    as_numbers,
    is_traced,
    require_one_per_row,
)
from bayesband.numerics.standard_errors import Z_95

# Squares of the weights stay finite.
_LOGGED = replace(PROPENSITY, low=1e-100)
_FEW_ROWS, _HEAVY_SHARE = 100, 0.05
_FEW_REWARDS, _RARE_SHARE = 10, 0.1
_ROUNDED_SHARE = 0.05


class Estimate(NamedTuple):
    """A mean reward, its 95% interval, and how many equally weighted rows it is worth.

    Attributes:
        value: the estimated mean reward.
        lower: the lower end of a 95% interval, which is skewed as the estimate is.
        upper: its upper end.
        effective_count: the effective sample size (Σw)²/Σw² of the weights w.
    """

    value: float
    lower: float
    upper: float
    effective_count: float


def ips(reward: Any, logged: Any, target: Any, clip: float | None = None) -> Estimate:
    """Estimate a policy's mean reward by inverse propensity scoring.

    It is the mean of w·reward, where w = target/logged. That is unbiased if the logging policy
    could make every choice that the target makes.

    Args:
        reward: `float[n]`, what each row of the log paid.
        logged: `float[n]` or one number, the logging policy's probability of each logged choice.
        target: `float[n]` or one number, the probability of that choice under the policy to judge.
        clip: the most that a weight may be. It trades noise for a bias, which the interval omits.

    Returns:
        The `Estimate`. It warns if that rests on a few heavy weights or a few rewards, or if the
        weights do not average 1.

    Raises:
        ValueError: if there are fewer than two rows, the lengths disagree, a reward is not finite,
            a probability is out of range, `logged` is 0 in any row, or `target` is 0 in all.

    >>> import bayesband as bb
    >>> bb.offline.ips([1, 0, 1, 0], logged=0.5, target=[0.8, 0.2, 0.8, 0.8]).value
    0.8
    """
    return _estimate_corrected_mean(*_read_weights(reward, logged, target, clip), 0, 0)


def snips(reward: Any, logged: Any, target: Any, clip: float | None = None) -> Estimate:
    """Estimate a policy's mean reward by self-normalised inverse propensity scoring.

    It is Σw·reward/Σw, with an interval by the delta method. That is slightly biased, but stays
    within the range of the rewards, and a constant added to them adds no noise.

    Args:
        reward: `float[n]`, as for `ips`.
        logged: `float[n]` or one number, as for `ips`.
        target: `float[n]` or one number, as for `ips`.
        clip: as for `ips`.

    Returns:
        The `Estimate`.

    Raises:
        ValueError: as for `ips`.

    >>> import bayesband as bb
    >>> bb.offline.snips([1, 0, 1, 0], logged=0.5, target=[0.8, 0.2, 0.8, 0.8]).value
    0.6154
    """
    return estimate_weighted_mean(*_read_weights(reward, logged, target, clip))


def doubly_robust(
    reward: Any,
    logged: Any,
    target: Any,
    predicted_logged: Any,
    predicted_target: Any,
    clip: float | None = None,
) -> Estimate:
    """Estimate a policy's mean reward from a reward model, corrected by importance weights.

    It is the mean of predicted_target + w·(reward − predicted_logged). That is unbiased if either
    the probabilities or the predictions are right, and good predictions narrow the interval. Fit
    them on other rows than these. The source is Dudík, Langford and Li, "Doubly Robust Policy
    Evaluation and Learning" (2011).

    Args:
        reward: `float[n]`, as for `ips`.
        logged: `float[n]` or one number, as for `ips`.
        target: `float[n]` or one number, as for `ips`.
        predicted_logged: `float[n]` or one number, a model's mean reward for each logged choice.
        predicted_target: `float[n]` or one number, that model's mean reward under the target
            policy: its prediction for every arm, weighted by the target's probability of that arm.
        clip: as for `ips`.

    Returns:
        The `Estimate`.

    Raises:
        ValueError: as for `ips`, or if a prediction is not finite.

    >>> import bayesband as bb
    >>> bb.offline.doubly_robust([1, 0, 1, 0], 0.5, [0.8, 0.2, 0.8, 0.8], 0.5, 0.5).value
    0.65
    """
    predictions = {"predicted_logged": predicted_logged, "predicted_target": predicted_target}
    model = [_read_column(name, values, FINITE, reward) for name, values in predictions.items()]
    return _estimate_corrected_mean(*_read_weights(reward, logged, target, clip), *model)


def difference(reward: Any, logged: Any, target: Any, baseline: Any) -> Estimate:
    """Estimate how much more the target policy earns than the baseline, by IPS on the same rows.

    Rows on which the two agree add no noise, so this is far sharper than two separate estimates.
    The effective count is that of the weights' differences.

    Args:
        reward: `float[n]`, as for `ips`.
        logged: `float[n]` or one number, as for `ips`.
        target: `float[n]` or one number, as for `ips`.
        baseline: `float[n]` or one number, the other policy's probability of each logged choice.

    Returns:
        The `Estimate` of the difference.

    Raises:
        ValueError: as for `ips`.

    >>> import bayesband as bb
    >>> bb.offline.difference([1, 0, 1, 0], 0.5, [0.8, 0.2, 0.8, 0.2], baseline=0.5).value
    0.3
    """
    return estimate_difference(reward, logged, target, baseline, 0.0, 0.0)


def estimate_difference(
    reward: Any, logged: Any, target: Any, baseline: Any, predicted: Any, predicted_gain: Any
) -> Estimate:
    """Return `difference`, made doubly robust by a model's rewards and its predicted gain."""
    paid, weight = _read_weights(reward, logged, target, None)
    gain = weight - _read_weights(reward, logged, baseline, None, "baseline")[1]
    _warn_if_few(paid, np.abs(gain))
    terms, residuals = (
        predicted_gain + gain * (paid - predicted),
        _reward_range(paid) - np.mean(predicted),
    )
    unseen = np.mean(predicted_gain) + np.outer([gain.max(), gain.min()], residuals).ravel()
    return _score_interval(terms.mean(), terms - terms.mean(), unseen - terms.mean(), np.abs(gain))


def estimate_weighted_mean(reward: np.ndarray, weight: np.ndarray) -> Estimate:
    """Return Σw·reward/Σw, with its interval."""
    _warn_if_few(reward, weight)
    value, share = np.average(reward, weights=weight), weight / weight.mean()
    unseen = share.max() * (_reward_range(reward) - value)
    return _clip_interval(_score_interval(value, share * (reward - value), unseen, weight), reward)


def _estimate_corrected_mean(
    reward: np.ndarray, weight: np.ndarray, predicted_logged: Any, predicted_target: Any
) -> Estimate:
    """Return the doubly robust estimate, which is IPS if both predictions are 0."""
    _warn_if_few(reward, weight)
    terms = predicted_target + weight * (reward - predicted_logged)
    heaviest = weight.argmax()
    unseen = terms[heaviest] + weight[heaviest] * (_reward_range(reward) - reward[heaviest])
    estimate = _score_interval(terms.mean(), terms - terms.mean(), unseen - terms.mean(), weight)
    return _clip_interval(estimate, reward)


def _score_interval(
    value: Any, errors: np.ndarray, unseen: np.ndarray, weight: np.ndarray
) -> Estimate:
    """Return `value` with a score interval, which for equal weights and rare clicks is Wilson's.

    `value` varies as the mean of `errors` does, and their skew says how that variance changes with
    the truth. `unseen` are the errors that the heaviest row would have with the lowest and the
    highest reward. Together they count as one row, since a small log may well lack them.
    """
    size, unit = len(errors), max(np.abs(errors).max(), np.abs(unseen).max()) or 1.0
    second, third = (
        np.sum((errors / unit) ** power) + np.mean((unseen / unit) ** power) for power in (2, 3)
    )
    shift = Z_95**2 / 2 * third / second if second else 0.0
    margin = np.sqrt(Z_95**2 * second + shift**2)
    lower, upper = (float(value + (shift + side * margin) * unit / size) for side in (-1, 1))
    return Estimate(float(value), lower, upper, _effective_count(weight))


def _is_binary(reward: np.ndarray) -> bool:
    return bool(((reward == 0) | (reward == 1)).all())


def _reward_range(reward: np.ndarray) -> np.ndarray:
    return np.array([0.0, 1.0] if _is_binary(reward) else [reward.min(), reward.max()])


def _clip_interval(estimate: Estimate, reward: np.ndarray) -> Estimate:
    """Cut the interval of a rate to the range from 0 to 1, as far as it still holds the value."""
    if not _is_binary(reward):
        return estimate
    return estimate._replace(
        lower=max(estimate.lower, min(estimate.value, 0.0)),
        upper=min(estimate.upper, max(estimate.value, 1.0)),
    )


def _warn_if_few(reward: np.ndarray, weight: np.ndarray) -> None:
    count, rewarded = _effective_count(weight), _effective_count(weight * np.abs(reward))
    few = count < _FEW_ROWS or weight.max() > _HEAVY_SHARE * weight.sum()
    if few and 0 < count < len(weight) / 2:
        warn_caller(
            f"The estimate rests on a few heavy weights: its effective count is {count:.1f} of "
            f"{len(weight):,} rows, so its interval is only rough. Log more rows, explore "
            "more (Agent.decide has a floor), or judge a policy nearer to the logged one."
        )
    elif rewarded < min(_FEW_REWARDS, _RARE_SHARE * count):
        warn_caller(
            f"The estimate rests on a few rewards: its effective count is {count:.1f}, but only "
            f"{rewarded:.1f} among the rows that paid, so its interval is only rough. "
            "Log more rows."
        )


def read_rewards(reward: Any) -> np.ndarray:
    """Return `float[n]`, the checked rewards of a log."""
    reward = _as_concrete("reward", reward)
    if reward.ndim != 1 or len(reward) < 2:
        raise ValueError(f"reward has shape {reward.shape}. Give a list of two or more, one a row.")
    FINITE.require("reward", reward)
    return reward


def _read_weights(
    reward: Any, logged: Any, target: Any, clip: Any, name: str = "target"
) -> tuple[np.ndarray, np.ndarray]:
    """Return the checked rewards, and their importance weights after clipping."""
    paid = read_rewards(reward)
    weight = _read_column(name, target, PROBABILITY, reward) / _read_column(
        "logged", logged, _LOGGED, reward
    )
    if not weight.any():
        raise ValueError(
            f"{name} is 0 in every row, so the log says nothing about that policy. Log more rows, "
            "with a policy that sometimes makes its choices."
        )
    # A low mean may only lack a few heavy weights, and logged probabilities may be rounded.
    mean, error = weight.mean(), weight.std() / np.sqrt(len(weight))
    allowance = _ROUNDED_SHARE + 4 * error + (mean < 1) * 3 * weight.max() / len(weight)
    if len(weight) >= _FEW_REWARDS and abs(mean - 1) > allowance:
        warn_caller(
            f"The weights average {mean:.3g}, but those of two policies average 1, so the estimate "
            f"is off. Check that logged and {name} are each the probability of the logged choice, "
            "that no rows were filtered by arm, and that the log plays every arm."
        )
    clip = np.inf if clip is None else as_setting("clip", clip, POSITIVE)
    return paid, np.minimum(weight, clip)


def _read_column(name: str, values: Any, domain: Domain, reward: Any) -> np.ndarray:
    values, rows = (
        _as_concrete(name, align_rows(name, values, reward)),
        np.size(from_native(reward)),
    )
    require_one_per_row(name, values, rows)
    domain.require(name, values)
    return np.broadcast_to(values, rows)


def _as_concrete(name: str, values: Any) -> np.ndarray:
    values = as_numbers(name, values)
    if is_traced(values):
        raise ValueError(f"{name} is traced. Call bb.offline outside jit and vmap.")
    return values


def _effective_count(weight: np.ndarray) -> float:
    if not weight.any():
        return 0.0
    relative = weight / weight.max()
    return float(relative.sum() ** 2 / np.square(relative).sum())
