"""Test what an agent's model assumes on the rewards that it is given, and warn if they object."""

import copy
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import scipy

from bayesband.core.jit_arguments import children
from bayesband.core.observations import Observations
from bayesband.inference.outcomes import Outcomes
from bayesband.models.linear import LinearPredictor
from bayesband.numerics.backend import take

# A regression is tested on its first rows, each time that their number has doubled.
_FIRST_TEST, _MAX_ROWS, _MAX_VALUES = 128, 2**14, 2**20
_FALSE_ALARM, _MIN_DEGREES_OF_FREEDOM, _NEWTON_STEPS = 1e-4, 30, 12
# A noise that is too small makes the model too sure. One that is too large only slows it.
_NOISE_RATIOS = 1 / 3, 1.5
_MAX_PRIOR_SHARE = 0.25
_MIN_CONVERSIONS = 50


class Watch:
    """What an agent has been given since it was made or loaded. Each doubt is voiced once."""

    def __init__(self, policy: Any) -> None:
        self._regressions = list(_find_regressions(policy, "reward"))
        self._rows: list[Observations] = []
        self._num_rows, self._next_test, self._voiced = 0, _FIRST_TEST, frozenset[str]()
        self.num_choices = 0
        # This counts the rewards while all have been 1, and is None after any other.
        self._num_ones: int | None = 0

    def copy(self) -> "Watch":
        """Return a watch that goes on from here."""
        twin = copy.copy(self)
        twin._rows = list(self._rows)
        return twin

    def see_rewards(self, number: int, are_ones: bool) -> list[str]:
        """Return a doubt if conversions keep coming, and their absence never does."""
        if self._num_ones is None or not are_ones:
            self._num_ones = None
            return []
        ones = self._num_ones = self._num_ones + number
        if ones < _MIN_CONVERSIONS or self.num_choices < 2 * ones:
            return []
        self._num_ones = None
        return [
            f"The agent has made {self.num_choices:,} choices and been given {ones:,} rewards, all "
            "of them 1, so it takes the rate to be near 100%. Observe a 0 for each user who did "
            "not convert, or use bb.LiveExperiment, which does that once a user's window closes."
        ]

    def see_rows(self, rows: Observations) -> list[str]:
        """Return the new doubts that these rows raise."""
        if rows.count is None:
            doubts = self.see_rewards(len(rows.mean), bool((rows.mean == 1).all()))
        else:
            doubts = []
        if not self._regressions or rows.features is None:
            return doubts
        limit = min(_MAX_ROWS, _MAX_VALUES // rows.features.shape[1])
        count = np.ones(len(rows.mean)) if rows.count is None else rows.count
        (real,) = np.nonzero(count)
        # Of a long batch, which may be sorted, rows are taken from all over.
        kept = real[:: len(real) // (limit - self._num_rows) + 1]
        values = {"reward": rows.mean, **(rows.outcomes or {})}
        values = {name: values[name] for name, _ in self._regressions}
        new = Observations(arm=rows.arm, features=rows.features, count=count, mean=values)
        self._rows.append(take(new, kept))
        self._num_rows += len(kept)
        if self._num_rows < min(self._next_test, limit // 2):
            return doubts
        joined = jax.tree.map(lambda *parts: np.concatenate(parts), *self._rows)
        found = [
            doubt
            for name, model in self._regressions
            for doubt in _test_regression(model, joined._replace(mean=joined.mean[name]))
            if doubt[0] not in self._voiced
        ]
        self._voiced |= {kind for kind, _ in found}
        self._rows, self._next_test = [joined], 2 * self._num_rows
        if 2 * self._num_rows + 1 >= limit:
            self._regressions, self._rows = [], []
        return doubts + [message for _, message in found]


def _find_regressions(node: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Yield each linear model within a policy, with the name of the outcome that it is of."""
    if isinstance(node, LinearPredictor):
        yield name, node
    elif isinstance(node, Outcomes):
        for name, part in node.parts.items():
            yield from _find_regressions(part, name)
    else:
        for _, child in children(node):
            yield from _find_regressions(child, name)


def _test_regression(model: Any, rows: Observations) -> Iterator[tuple[str, str]]:
    """Yield the kind and the text of each doubt that plain fits of these rows raise."""
    name, is_normal = type(model).__name__, hasattr(model, "noise_scale")
    fit = _fit_least_squares if is_normal else _fit_logistic
    groups = [rows.arm == arm for arm in np.unique(rows.arm)] if model.per_arm else [slice(None)]
    plain, full = np.zeros((2, 3))
    for group in (take(rows, each) for each in groups):
        if len(group.count) > 2 * (group.features.shape[1] + 1):
            plain += fit(group, group.features, model.prior_scale)
            full += fit(group, np.c_[group.features, np.ones(len(group.count))], model.prior_scale)
    (deviance, freedom, penalty), gained = full, plain[1] - full[1]
    if freedom < _MIN_DEGREES_OF_FREEDOM:
        return
    # Rewards without noise leave only rounding, which says nothing of an intercept.
    rounding = 1e-20 * (rows.count @ rows.mean**2) + np.finfo(float).tiny
    unit = max(deviance, rounding) / freedom if is_normal else 1
    statistic = (plain[0] - deviance) / unit
    has_constant = model.intercept or not gained
    if not has_constant and scipy.special.fdtrc(gained, freedom, statistic / gained) < _FALSE_ALARM:
        yield (
            "intercept",
            (
                f"The rewards need an intercept, and {name} has none. It cannot learn what an arm "
                "pays the average user, and may settle on the wrong one. Give it intercept=True."
            ),
        )
    if not is_normal:
        return
    if model.noise_scale is None:
        if freedom > 10 * _MIN_DEGREES_OF_FREEDOM and penalty > _MAX_PRIOR_SHARE * unit * freedom:
            yield (
                "prior",
                (
                    f"The coefficients are far larger than {name}'s prior allows, which under "
                    "noise_scale=None is in units of the noise. Its intervals are then too wide: "
                    "raise prior_scale."
                ),
            )
        return
    ratio = np.sqrt(unit) / model.noise_scale
    below = scipy.special.chdtr(freedom, freedom * ratio**2)
    if min(below, 1 - below) < _FALSE_ALARM and not _NOISE_RATIOS[0] < ratio < _NOISE_RATIOS[1]:
        yield (
            "noise",
            (
                f"The rewards scatter by {np.sqrt(unit):.3g} around a linear fit, but {name}'s "
                f"noise_scale is {model.noise_scale:g}, so its intervals are far too "
                f"{'narrow' if ratio > 1 else 'wide'}. Give it noise_scale=None to learn the noise"
                f"{'' if has_constant else ', and intercept=True unless the rewards average 0'}."
            ),
        )


def _fit_least_squares(rows: Observations, design: np.ndarray, scale: Any) -> list[float]:
    """Return the residual sum of squares, its degrees of freedom, and the prior's penalty."""
    root, size = np.sqrt(rows.count), rows.features.shape[1]
    norms = np.linalg.norm(design, axis=0) + np.finfo(float).tiny
    theta, _, rank, _ = np.linalg.lstsq(root[:, None] * design / norms, root * rows.mean, 1e-7)
    residuals = root * (rows.mean - design @ (theta / norms))
    penalty = np.sum(((theta / norms)[:size] / np.max(scale)) ** 2)
    return [residuals @ residuals, len(root) - rank, penalty]


def _fit_logistic(rows: Observations, design: np.ndarray, scale: Any) -> list[float]:
    """Return the deviance of a logistic regression, its degrees of freedom, and 0."""
    left, values, _ = np.linalg.svd(design / (np.linalg.norm(design, axis=0) + 1e-300), False)
    basis = left[:, values > 1e-7 * values[0]] * np.sqrt(len(design))
    # A slight penalty keeps the fit finite where the features separate the rewards.
    theta, penalty = np.zeros(basis.shape[1]), 0.01 * np.eye(basis.shape[1])
    for _ in range(_NEWTON_STEPS):
        rates = scipy.special.expit(basis @ theta)
        hessian = (basis.T * (rows.count * rates * (1 - rates))) @ basis + penalty
        gradient = basis.T @ (rows.count * (rows.mean - rates)) - penalty @ theta
        theta += (step := np.linalg.solve(hessian, gradient))
        if np.abs(step).max(initial=0) < 1e-4:
            break
    losses = np.logaddexp(0, basis @ theta) - rows.mean * (basis @ theta)
    return [2 * rows.count @ losses + theta @ penalty @ theta, len(design) - len(theta), 0]
