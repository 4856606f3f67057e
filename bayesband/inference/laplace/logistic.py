"""Laplace's approximation of independent logistic regressions, each with a normal prior about 0.

Every array has a first axis of groups, and a group has d coefficients of its own. Here the
Gaussians follow single rows, and `logistic_refit.py` fits them to all.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesband.inference.laplace.gaussian import Gaussian
from bayesband.numerics import backend
from bayesband.numerics.arrays import take_rows
from bayesband.numerics.backend import segment_max, set_at, take, xp
from bayesband.numerics.products import matmul, matvec, unfused, vecmat
from bayesband.numerics.saved_names import saved_as
from bayesband.numerics.sums import add_dithered
from bayesband.numerics.tracking import Tracked

# Convergence is quadratic, so a step that moves the log odds this little is the last.
_MAX_STEPS, _STEP_TOLERANCE = 200, 2e-2


@saved_as("table", None, None)
class Gaussians(NamedTuple):
    """Each group's Gaussian between refits, kept from rounding as a `SteppedGaussian` is.

    Attributes:
        table: `float[groups, d, d + 1]`, each root with its centre as a last column. One product
            then reads both, and one step changes both.
        remainder: `float[groups, d]`, what rounding has taken from the centres.
        num_steps: `uint32[]`, a counter that may wrap around.
    """

    table: Array
    remainder: Array
    num_steps: Array

    @classmethod
    def of(cls, gaussian: Gaussian) -> "Gaussians":
        """Return Gaussians that have taken no step."""
        table = xp.concatenate([gaussian.root, gaussian.centre[..., None]], axis=-1)
        return cls(table, xp.zeros_like(gaussian.centre), xp.zeros((), np.uint32))


State = tuple[Gaussians, Tracked | None]
"""The Gaussians and, if there is only one, any predictions that it keeps."""


class Clicks(NamedTuple):
    """Rows, each of which has some trials, with the share `rate` of successes."""

    group: Array
    features: Array
    trials: Array
    rate: Array

    def select(self, positions: Array) -> "Clicks":
        """Return the rows at these positions, of which -1 gives one that counts for nothing."""
        rows = take(self, positions)
        return rows._replace(trials=xp.where(positions >= 0, rows.trials, 0))

    def renumber(self, num_groups: int) -> tuple[Array, "Clicks"]:
        """Return the groups that have trials, and the rows with their groups' positions in those.

        The groups are padded with `num_groups` to as many as there are rows.
        """
        size = len(self.group)
        has_trials = segment_max(self.trials, self.group, num_groups) > 0
        position = xp.where(has_trials, xp.cumsum(has_trials) - 1, size)
        groups = set_at(xp.full(size, num_groups), position, xp.arange(num_groups))
        return groups, self._replace(group=position[self.group])

    def find_slopes(self, log_odds: Array) -> tuple[Array, Array]:
        """Return the log likelihood's derivative, and its curvature."""
        p, q = find_chances(log_odds)
        return self.trials * (self.rate * q - (1 - self.rate) * p), self.trials * p * q


def find_chances(log_odds: Array) -> tuple[Array, Array]:
    """Return the chances of success and of failure, each to full precision."""
    odds = xp.exp(-xp.abs(log_odds))
    larger = 1 / (1 + odds)
    return larger * xp.where(log_odds > 0, 1, odds), larger * xp.where(log_odds > 0, odds, 1)


def predict(table: Array, group: Any, features: Array) -> tuple[Array, Array]:
    """Return each row's mean log odds, and its whitened gradient, whose length is their spread."""
    both = _multiply(table, group, features)
    return both[:, -1], both[:, :-1]


def predict_moments(table: Array, group: Any, features: Array) -> tuple[Array, Array]:
    """Return the mean and the variance of each row's log odds."""
    both = _multiply(table, group, features)
    return both[:, -1], unfused(lambda x: xp.square(x[:, :-1]).sum(axis=1), both)


def _multiply(table: Array, group: Any, features: Array) -> Array:
    if len(table) == 1:
        return backend.matmul(features, table[0])
    return vecmat(features, take_rows(table, group))


def step(state: State, row: Clicks) -> State:
    """Take in one row, at the mode along the line on which its log odds change fastest."""
    (table, remainder, num_steps), tracked = state
    is_shared = len(table) == 1
    own, carried = take((table, remainder), 0 if is_shared else row.group)
    both = vecmat(jnp.where(row.trials == 0, 0, row.features), own)
    is_centre = np.arange(len(both)) == len(both) - 1
    level, whitened = both[-1], jnp.where(is_centre, 0, both)
    variance = (whitened**2).sum()
    # The centre moves by `slope` times the covariance with the log odds.
    slope = _find_slope(level, variance, row)
    _, curvature = row.find_slopes(level + variance * slope)
    narrowing = jnp.sqrt(1 + curvature * variance)
    lost = curvature / (narrowing * (1 + narrowing))
    gain = matvec(own, whitened)
    shift = gain * slope + carried
    # Fused with the write, a read of the old Gaussian would make XLA copy all of them.
    moved, carried = unfused(_move, own, gain, -lost * whitened, shift, num_steps)
    # Fused with the reshape, the flat sum would again be made in short rows.
    moved = unfused(lambda x: x.reshape(own.shape), moved)
    if is_shared:
        tracked = tracked and tracked.after(gain, slope, curvature / narrowing**2)
        return Gaussians(moved[None], carried[None], num_steps + 1), tracked
    table, remainder = table.at[row.group].set(moved), remainder.at[row.group].set(carried)
    return Gaussians(table, remainder, num_steps + 1), None


def _move(
    table: Array, gain: Array, change: Array, shift: Array, num_steps: Array
) -> tuple[Array, Array]:
    """Add the outer product of `gain` and `change` to the root, and `shift` to the centre.

    It returns the table flat, since XLA adds short rows several times more slowly than one long
    one, and what rounding took from the shift.
    """
    is_centre = np.arange(len(change)) == len(change) - 1

    terms = matmul(jnp.stack([gain, shift], axis=1), jnp.stack([change, is_centre]))
    moved = add_dithered(table.ravel(), terms.ravel(), num_steps)
    return moved, shift - (moved[len(table) :: len(change)] - table[:, -1])


def _find_slope(level: Array, variance: Array, row: Clicks) -> Array:
    """Return the likelihood's slope at the mode of log odds whose prior is N(level, variance).

    The sigmoid bends one way on each side of 0, so Newton's method converges if kept on the mode's.
    """
    side = jnp.sign(level + variance * row.trials * (row.rate - 0.5))

    def keep_on_side(slope: Array) -> Array:
        return jnp.where(side * (level + variance * slope) < 0, -level / variance, slope)

    def improve(slope: Array) -> Array:
        wanted, curvature = row.find_slopes(level + variance * slope)
        return keep_on_side(slope + (wanted - slope) / (1 + curvature * variance))

    def is_far(state: tuple[Array, Array, Array]) -> Array:
        num_steps, last, slope = state
        return (jnp.abs(slope - last) * variance > _STEP_TOLERANCE) & (num_steps < _MAX_STEPS)

    start = jnp.where((side == 0) & (variance > 0), -level / variance, keep_on_side(0 * level))
    # Three steps nearly always suffice, and cost less outside the loop.
    second = improve(improve(start))
    state = jnp.int32(0), second, improve(second)
    return jax.lax.while_loop(is_far, lambda x: (x[0] + 1, x[2], improve(x[2])), state)[2]


def make_prior(scale: Array) -> Gaussian:
    """Return the Gaussians about 0 with the standard deviations `float[groups, d]`."""
    return Gaussian(0 * scale, scale[:, None] * xp.eye(scale.shape[1]))
