"""Estimates of a fixed policy's mean reward by importance weighting, in float64 on the host."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bayesband.checks import (
    FINITE,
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


class Estimate(NamedTuple):
    """A mean reward, its 95% interval, and how many equally weighted rows it is worth.

    The interval is the normal one, and the effective count is (Σw)²/Σw².
    """

    value: float
    lower: float
    upper: float
    effective_count: float


def ips(reward: Any, logged: Any, target: Any) -> Estimate:
    """Inverse propensity scoring: the mean of w·reward, where w = target/logged.

    It is unbiased if the logging policy could make every choice that the target makes.

    Args:
        reward: one for each row of the log.
        logged, target: the probability that the logging policy, and the one to be judged, gives
            to the logged choice. Each is one number for each row, or one for all.

    >>> import bayesband as bb
    >>> bb.offline.ips([1, 0, 1, 0], logged=0.5, target=[0.8, 0.2, 0.8, 0.8]).value
    0.8
    """
    reward, weight = _weighted(reward, logged, target)
    terms = weight * reward
    return estimate_from(terms.mean(), terms, reward, weight)


def snips(reward: Any, logged: Any, target: Any) -> Estimate:
    """Self-normalised IPS: Σw·reward/Σw, with an interval by the delta method.

    It is slightly biased, but stays within the range of the rewards, and a constant added to them
    adds no noise. The arguments are those of `ips`.

    >>> import bayesband as bb
    >>> bb.offline.snips([1, 0, 1, 0], logged=0.5, target=[0.8, 0.2, 0.8, 0.8]).value
    0.6154
    """
    reward, weight = _weighted(reward, logged, target)
    value = np.average(reward, weights=weight)
    return estimate_from(value, weight / weight.mean() * (reward - value), reward, weight)


def doubly_robust(
    reward: Any, logged: Any, target: Any, predicted_logged: Any, predicted_target: Any
) -> Estimate:
    """The mean of predicted_target + w·(reward − predicted_logged).

    It is unbiased if either the probabilities or the predictions are right, and good predictions
    narrow the interval. Fit them on other rows than these. From Dudík, Langford and Li, "Doubly
    Robust Policy Evaluation and Learning" (2011).

    Args:
        reward, logged, target: as for `ips`.
        predicted_logged: a model's mean reward for each row's logged choice.
        predicted_target: that model's mean reward for each row under the target policy: its
            prediction for every arm, weighted by the target's probability of that arm.

    >>> import bayesband as bb
    >>> bb.offline.doubly_robust([1, 0, 1, 0], 0.5, [0.8, 0.2, 0.8, 0.8], 0.5, 0.5).value
    0.65
    """
    reward, weight = _weighted(reward, logged, target)
    residual = reward - _column("predicted_logged", predicted_logged, FINITE, len(reward))
    terms = _column("predicted_target", predicted_target, FINITE, len(reward)) + weight * residual
    return estimate_from(terms.mean(), terms, reward, weight)


def estimate_from(
    value: Any, terms: np.ndarray, reward: np.ndarray, weight: np.ndarray
) -> Estimate:
    """`value` varies as the mean of `terms` does. Warn where its interval cannot be trusted."""
    count, rewarded = _effective_count(weight), _effective_count(weight * np.abs(reward))
    few = count < _FEW_ROWS or weight.max() > _HEAVY_SHARE * weight.sum()
    if few and count < len(weight) / 2:
        warnings.warn(
            f"The estimate rests on a few heavy weights: its effective count is {count:.1f} of "
            f"{len(weight):,} rows, so its interval may be far too narrow. Log more rows, explore "
            "more (Agent.decide has a floor), or judge a policy nearer to the logged one.",
            stacklevel=3,
        )
    elif rewarded < min(_FEW_REWARDS, _RARE_SHARE * count):
        warnings.warn(
            f"The estimate rests on a few rewards: its effective count is {count:.1f}, but only "
            f"{rewarded:.1f} among the rows that paid, so its interval may be too narrow and too "
            "low. Log more rows.",
            stacklevel=3,
        )
    margin = Z_95 * terms.std(ddof=1) / np.sqrt(len(terms))
    return Estimate(float(value), float(value - margin), float(value + margin), count)


def read_rewards(reward: Any) -> np.ndarray:
    reward = _on_host("reward", reward)
    if reward.ndim != 1 or len(reward) < 2:
        raise ValueError(f"reward has shape {reward.shape}. Give a list of two or more, one a row.")
    FINITE.require("reward", reward)
    return reward


def _weighted(reward: Any, logged: Any, target: Any) -> tuple[np.ndarray, np.ndarray]:
    reward = read_rewards(reward)
    logged = _column("logged", logged, _LOGGED, len(reward))
    weight = _column("target", target, PROBABILITY, len(reward)) / logged
    if not weight.any():
        raise ValueError(
            "target is 0 in every row, so the log says nothing about that policy. Log more rows, "
            "with a policy that sometimes makes its choices."
        )
    return reward, weight


def _column(name: str, values: Any, domain: Domain, rows: int) -> np.ndarray:
    values = _on_host(name, values)
    require_one_per_row(name, values, rows)
    domain.require(name, values)
    return np.broadcast_to(values, rows)


def _on_host(name: str, values: Any) -> np.ndarray:
    values = as_numbers(name, values)
    if is_traced(values):
        raise ValueError(f"{name} is traced. Call bb.offline outside jit and vmap.")
    return values


def _effective_count(weight: np.ndarray) -> float:
    if not weight.any():
        return 0.0
    relative = weight / weight.max()
    return float(relative.sum() ** 2 / np.square(relative).sum())
