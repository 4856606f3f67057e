"""The largest of independent variables, by quadrature on their quantiles.

Between its quantiles a variable's normal score is taken to be linear, which is exact for a normal
one. Each variable is continuous, or a single point.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from bayesband.numerics.arrays import matmul
from bayesband.numerics.layout import call_unfused

# The lower end is as far as a float32 tail can be told from 1.
_LOWEST_SCORE, _HIGHEST_SCORE = -5.0, 6.0
# How many quantiles each variable is given by. The second keeps probabilities within about 0.001,
# or 0.01 among thousands of variables.
FINE, MEDIUM = 257, 65
# These are closest where a variable has most of its mass.
_ROUGH_SCORES, _ROUGH_GRID_SIZE = 4 * np.sinh(np.linspace(-1.5, 1.5, 17)) / np.sinh(1.5), 48
ROUGH_TAILS = np.array([math.erfc(score / math.sqrt(2)) / 2 for score in _ROUGH_SCORES])
# These are as few as a choice in a game can afford. The upper tails matter most.
_FEW_SCORES, _FEW_POINTS = np.array([-3.5, -1.8, -0.8, 0, 0.8, 1.7, 2.8, 4.5]), 32
FEW_TAILS = np.array([math.erfc(score / math.sqrt(2)) / 2 for score in _FEW_SCORES])
# Stands for log 0, and still subtracts from itself.
_IMPOSSIBLE = -1e6


def tails(number: int) -> np.ndarray:
    """The tail probabilities at which each variable's upper quantiles are needed."""
    scores = np.linspace(_LOWEST_SCORE, _HIGHEST_SCORE, number)
    return scipy.special.ndtr(-scores).astype(jnp.result_type(float))


def largest_of(
    quantiles: Array, included: Array, leader: Array, stride: int = 1
) -> tuple[Array, Array]:
    """Each included variable's probability of being the largest, and E[largest − the leader].

    Args:
        quantiles: `float[n, m]`, each variable's upper quantiles at `tails(m)`.
        included: `bool[n]`, the variables that take part.
        leader: the position of one of them.
        stride: by what factor to thin the grid of the integral. It divides m − 1.
    """
    scores = -scipy.special.ndtri(tails(quantiles.shape[1]))
    quantiles = _bound_quantiles(quantiles, included)
    quantiles = jax.lax.cummax(quantiles, axis=1)

    def log_cdfs(points: Array) -> Array:
        def of_one(own: Array) -> Array:
            return jnp.where(points >= own[-1], 0, _log_ndtr(jnp.interp(points, own, scores)))

        return jnp.where(included[:, None], jax.vmap(of_one)(quantiles), 0)

    grid, log_below = _follow_the_largest(quantiles.max(axis=0)[::stride], log_cdfs)
    return _integrate(grid, log_below, quantiles, scores, included, leader)


def roughly_largest_of(quantiles: Array, included: Array, leader: Array) -> tuple[Array, Array]:
    """Return what `largest_of` does, from quantiles at `ROUGH_TAILS`, many times sooner.

    It neither sorts nor searches, so a batch of runs is vectorised. A probability is within about
    0.005, and within 0.002 above 0.9.
    """
    quantiles = _bound_quantiles(quantiles, included)
    grid = _span_the_largest(quantiles, _ROUGH_GRID_SIZE)
    log_below = call_unfused(partial(_interpolate_log_cdfs, _ROUGH_SCORES), quantiles, grid)
    return _integrate(grid, log_below, quantiles, _ROUGH_SCORES, included, leader)


def explain_by_largest(quantiles: Array, included: Array) -> tuple[Array, Array]:
    """Return each variable's E[largest − it] and Var(E[it | which is the largest]).

    `quantiles` is `float[n, m]`, at `FEW_TAILS`. The results are in units of the grid's span and
    its square. The first is within about a tenth, and the second within a third.
    """
    quantiles = _bound_quantiles(quantiles, included)
    grid = call_unfused(partial(_span_the_largest, size=_FEW_POINTS), quantiles)
    unit = jnp.where(grid[-1] > grid[0], grid[-1] - grid[0], 1)
    quantiles, grid = (quantiles - grid[0]) / unit, (grid - grid[0]) / unit
    log_below = call_unfused(partial(_interpolate_log_cdfs, _FEW_SCORES), quantiles, grid)
    means = jnp.where(included, (quantiles * _weigh_quantiles(_FEW_SCORES)).sum(axis=1), -jnp.inf)
    leader, (log_below, in_cells) = (
        means.argmax(),
        _share_cells(log_below, quantiles, grid, included),
    )
    regret = _integrate_gap(grid, log_below, quantiles, _FEW_SCORES, leader) + means.max() - means

    # Where another is the largest, at x, a mean falls by E[it − mean; it > x] / F(x).
    below, edges = call_unfused(jnp.exp, log_below), jnp.append(grid[0], grid)
    deviations = (edges[1:] + edges[:-1]) / 2 - jnp.where(included, means, 0)[:, None]
    is_above: Any = np.tri(_FEW_POINTS) - np.eye(_FEW_POINTS) / 2
    excess = matmul(deviations * jnp.diff(below, axis=1), is_above)
    falls = jnp.maximum(excess, 0) / jnp.maximum((below[:, 1:] + below[:, :-1]) / 2, 1e-20)
    weighted = jnp.where(np.eye(len(means), dtype=bool), 0, matmul(falls, in_cells.T))
    # Its own win makes up for those falls.
    weighted -= jnp.diag(weighted.sum(axis=1))
    shares = in_cells.sum(axis=1)
    return regret, (weighted**2 / jnp.where(shares > 1e-20, shares, jnp.inf)).sum(axis=1)


def _bound_quantiles(quantiles: Array, included: Array) -> Array:
    """Return finite quantiles, with those of the variables that take no part below all others."""
    limit = jnp.finfo(quantiles.dtype).max / 4
    return jnp.where(included[:, None], jnp.clip(quantiles, -limit, limit), -limit)


def _span_the_largest(quantiles: Array, size: int) -> Array:
    """Return rising points from the highest of the lowest quantiles to the highest of all.

    Every variable begins at or below the first point. So one that is narrow matters only near it,
    and the points may grow apart from there.
    """
    lowest, medians = quantiles[:, 0], quantiles[:, quantiles.shape[1] // 2]
    start, span = lowest.max(), quantiles[:, -1].max() - lowest.max()
    width = jnp.max(jnp.where(lowest == start, medians - start, 0))
    width = jnp.maximum(width, 1e-4 * span + jnp.finfo(span.dtype).tiny)
    return start + width * jnp.sinh(jnp.arcsinh(span / width) * np.linspace(0, 1, size))


def _interpolate_log_cdfs(scores: Any, quantiles: Array, grid: Array) -> Array:
    """Return `float[n, points]`. A normal score is a sum of ramps, one between two quantiles."""
    slopes = 1 / jnp.maximum(jnp.diff(quantiles, axis=1), jnp.finfo(grid.dtype).tiny)
    ramps = (
        jnp.clip((grid - quantiles[:, m, None]) * slopes[:, m, None], 0, 1)
        for m in range(slopes.shape[1])
    )
    score = scores[0] + sum(map(operator.mul, np.diff(scores).tolist(), ramps))
    return jnp.where(grid >= quantiles[:, -1:], 0, _log_ndtr(score))


def _log_ndtr(score: Array) -> Array:
    smaller_tail = jax.lax.erfc(jnp.abs(score) * 0.5**0.5) / 2
    return jnp.where(score < 0, jnp.log(smaller_tail), jnp.log1p(-smaller_tail))


def _integrate(
    grid: Array, log_below: Array, quantiles: Array, scores: Any, included: Array, leader: Array
) -> tuple[Array, Array]:
    """Return what `largest_of` does, given each variable's log CDF on a grid."""
    log_below, in_cells = _share_cells(log_below, quantiles, grid, included)
    shares = in_cells.sum(axis=1)
    return shares / shares.sum(), _integrate_gap(grid, log_below, quantiles, scores, leader)


def _share_cells(
    log_below: Array, quantiles: Array, grid: Array, included: Array
) -> tuple[Array, Array]:
    """Return the log CDFs at the cells' edges, and the chance that each is the largest in each."""
    # A first cell without width holds the mass of single points at the foot of the grid.
    foot = jnp.where(included & (quantiles[:, 0] >= grid[0]), _IMPOSSIBLE, log_below[:, 0])
    log_below = jnp.column_stack([foot, log_below])
    log_all_below = log_below.sum(axis=0)

    # The largest falls in each cell with a known probability, shared by the rise in each log CDF.
    rises = jnp.maximum(jnp.diff(log_below, axis=1), 0)
    total_rise = rises.sum(axis=0)
    in_cell = -jnp.exp(log_all_below[1:]) * jnp.expm1(-total_rise)
    return log_below, rises * (in_cell / jnp.where(total_rise > 0, total_rise, 1))


def _integrate_gap(
    grid: Array, log_below: Array, quantiles: Array, scores: Any, leader: Array
) -> Array:
    """Return the integral of P(leader ≤ x < largest), so that even a tiny gap keeps its digits."""
    own = log_below[leader, 1:]
    others = jnp.sum(
        log_below[:, 1:], axis=0, where=(jnp.arange(len(quantiles)) != leader)[:, None]
    )
    on_grid = jnp.trapezoid(-jnp.exp(own) * jnp.expm1(others), grid)
    return on_grid + jnp.sum(_weigh_quantiles(scores) * jnp.maximum(grid[0] - quantiles[leader], 0))


def _weigh_quantiles(scores: Any) -> Any:
    """Return the weights of a mean over the quantiles at these normal scores."""
    return scipy.special.softmax(np.log(np.gradient(scores)) - scores**2 / 2)


def _follow_the_largest(grid: Array, log_cdfs: Callable[[Array], Array]) -> tuple[Array, Array]:
    """Rising points between which the largest seldom falls, and each variable's log CDF there.

    Twice, points are added at evenly spread quantiles of the largest, as the last ones show it.
    """
    number, log_below = len(grid) * 3 // 2, log_cdfs(grid)
    for offset in 0.25, 0.75:
        scores = _LOWEST_SCORE + (np.arange(number) + offset) / number * (
            _HIGHEST_SCORE - _LOWEST_SCORE
        )
        known = -jnp.log(jnp.maximum(-log_below.sum(axis=0), 1e-30))
        more = jnp.interp(-np.log(-scipy.special.log_ndtr(scores)), known, grid)
        grid, log_below = jnp.append(grid, more), jnp.hstack([log_below, log_cdfs(more)])
        order = jnp.argsort(grid)
        grid, log_below = grid[order], log_below[:, order]
    return grid, log_below
