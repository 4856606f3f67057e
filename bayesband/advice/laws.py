"""Each arm's evidence, and the posterior of its mean, by SciPy's special functions."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bayesband.advice.log import Log

_PRIOR_COUNT = 0.01


class Evidence(NamedTuple):
    count: Any
    mean: Any
    squares: Any  # summed squared deviations from the mean; None for totals

    @classmethod
    def of(cls, log: Log) -> "Evidence":
        def by_arm(values: Any) -> np.ndarray:
            return np.bincount(log.arm, values, len(log.names)).astype(float)

        count, weights = by_arm(log.counts), log.counts
        if log.shape == "totals" and weights is not None and (weights != 1).any():
            return cls(count, by_arm(log.reward) / np.maximum(count, 1), None)
        # Summing about one of the arm's own rewards keeps the digits of rewards near 1e9.
        pivot = np.zeros(len(count))
        pivot[log.arm] = log.reward
        shifted = log.reward - pivot[log.arm]
        shift = by_arm(shifted if weights is None else weights * shifted) / np.maximum(count, 1)
        shifted -= shift[log.arm]
        shifted *= shifted
        squares = by_arm(shifted if weights is None else weights * shifted)
        if log.variance is not None and weights is not None:
            squares += by_arm(np.where(weights > 1, (weights - 1) * log.variance, 0))
        return cls(count, pivot + shift, squares)

    def pooled(self) -> tuple[float, float]:
        """The mean and variance of all rewards together."""
        size = self.count.sum()
        mean = self.mean[0] + self.count @ (self.mean - self.mean[0]) / size
        return mean, (self.squares.sum() + self.count @ (self.mean - mean) ** 2) / max(size - 1, 1)


class Law(NamedTuple):
    """One distribution for each arm, in columns. With `sign` −1 it is that of minus the mean."""

    family: str
    parameters: tuple[Any, ...]
    sign: int = 1

    def of(self, arms: Any) -> "Law":
        return self._replace(parameters=tuple(x[arms] for x in self.parameters))

    def mean(self) -> np.ndarray:
        """NaN if there is none."""
        a, b = self.parameters[:2]
        means = {
            "beta": lambda: a / (a + b),
            "gamma": lambda: a / b,
            "inverse gamma": lambda: b / (a - 1),
            "t": lambda: np.where(a > 1, b, np.nan),
        }
        return self.sign * means[self.family]()[:, 0]

    def at(self, scores: Any) -> np.ndarray:
        """The quantiles at these normal scores. NaN if the posterior is improper."""
        scores = self.sign * np.atleast_1d(scores)
        values = np.empty((len(self.parameters[0]), len(scores)))
        for is_upper in False, True:
            side = (scores > 0) == is_upper
            values[:, side] = self._quantiles(special.ndtr(-np.abs(scores[side])), is_upper)
        return self.sign * values

    def below(self, points: np.ndarray) -> np.ndarray:
        """The distribution function."""
        a, b, *rest = self.parameters
        x, rises = self.sign * points, self.sign > 0
        with np.errstate(divide="ignore", invalid="ignore"):
            if self.family == "t":
                scores = np.nan_to_num(
                    self.sign * (x - b) / rest[0], nan=np.inf, posinf=np.inf, neginf=-np.inf
                )
                return special.stdtr(a, scores)
            if self.family == "beta":
                lower = special.betainc(a, b, np.clip(x, 0, 1))
                return lower if rises else 1 - lower
            is_gamma, x = self.family == "gamma", np.maximum(x, 0)
            side = special.gammainc if rises == is_gamma else special.gammaincc
            return side(a, x * b if is_gamma else b / x)

    def _quantiles(self, tails: np.ndarray, is_upper: bool) -> np.ndarray:
        a, b, *rest = self.parameters
        if self.family == "t":
            return b + rest[0] * special.stdtrit(a, tails) * (-1 if is_upper else 1)
        if self.family == "beta":
            return (special.betainccinv if is_upper else special.betaincinv)(a, b, tails)
        is_gamma = self.family == "gamma"
        unit = (special.gammainccinv if is_upper == is_gamma else special.gammaincinv)(a, tails)
        return unit / b if is_gamma else b / unit


def posterior(model: str, evidence: Evidence) -> Law:
    """The same as the library's model of that name gives."""
    count, mean = evidence.count[:, None], evidence.mean[:, None]
    if model == "BetaBernoulli":
        won = np.round(count * mean)
        return Law("beta", (1 + won, 1 + count - won))
    if model == "GammaPoisson":
        return Law("gamma", (1 + count * mean, 1 + count))
    if model == "GammaExponential":
        return Law("inverse gamma", (2 + count, 1 + count * mean))
    squares = evidence.squares[:, None]
    if model == "NormalGamma":
        freedom = np.where(count > 1, count - 1, np.nan)
        scale = np.sqrt(squares / freedom / count)
        is_rounding = scale * np.sqrt(count) <= 4 * np.finfo(float).eps * np.abs(mean)
        return Law("t", (freedom, mean, np.where(is_rounding, 0, scale)))
    centre, variance = evidence.pooled()
    if not variance:
        raise ValueError(f"All rewards are equal, so {model} has no variance. Gather more.")
    size, shape = count + _PRIOR_COUNT, 1 + count / 2
    rate = variance + (squares + _PRIOR_COUNT * count / size * (mean - centre) ** 2) / 2
    return Law(
        "t", (2 * shape, centre + count / size * (mean - centre), np.sqrt(rate / shape / size))
    )
