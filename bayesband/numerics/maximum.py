"""The largest of independent variables, by quadrature on their quantiles.

Between its quantiles a variable's normal score is taken to be linear, which is exact for a normal
one. Each variable is continuous, or a single point.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

# The lower end is as far as a float32 tail can be told from 1.
_LOWEST_SCORE, _HIGHEST_SCORE = -5.0, 6.0
# How many quantiles each variable is given by. The second keeps probabilities within about 0.001,
# or 0.01 among thousands of variables.
FINE, MEDIUM = 257, 65
# Stands for log 0, and still subtracts from itself.
_IMPOSSIBLE = -1e6


def tails(number: int) -> np.ndarray:
    """The tail probabilities at which each variable's upper quantiles are needed."""
    scores = np.linspace(_LOWEST_SCORE, _HIGHEST_SCORE, number)
    return special.ndtr(-scores).astype(jnp.result_type(float))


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
    scores, limit = -special.ndtri(tails(quantiles.shape[1])), jnp.finfo(quantiles.dtype).max / 4
    quantiles = jnp.where(included[:, None], jnp.clip(quantiles, -limit, limit), -limit)
    quantiles = jax.lax.cummax(quantiles, axis=1)

    def log_cdfs(points: Array) -> Array:
        def of_one(own: Array) -> Array:
            score = jnp.interp(points, own, scores)
            smaller_tail = jax.lax.erfc(jnp.abs(score) * 0.5**0.5) / 2
            inside = jnp.where(score < 0, jnp.log(smaller_tail), jnp.log1p(-smaller_tail))
            return jnp.where(points >= own[-1], 0, inside)

        return jnp.where(included[:, None], jax.vmap(of_one)(quantiles), 0)

    grid, log_below = _follow_the_largest(quantiles.max(axis=0)[::stride], log_cdfs)
    # A first cell without width holds the mass of single points at the foot of the grid.
    foot = jnp.where(included & (quantiles[:, 0] >= grid[0]), _IMPOSSIBLE, log_below[:, 0])
    log_below = jnp.column_stack([foot, log_below])
    log_all_below = log_below.sum(axis=0)

    # The largest falls in each cell with a known probability, shared by the rise in each log CDF.
    rises = jnp.maximum(jnp.diff(log_below, axis=1), 0)
    total_rise = rises.sum(axis=0)
    in_cell = -jnp.exp(log_all_below[1:]) * jnp.expm1(-total_rise)
    shares = (rises * (in_cell / jnp.where(total_rise > 0, total_rise, 1))).sum(axis=1)

    # The gap is the integral of P(leader ≤ x < largest), so even a tiny one keeps its digits.
    own = log_below[leader, 1:]
    others = jnp.sum(log_below[:, 1:], axis=0, where=(jnp.arange(len(shares)) != leader)[:, None])
    on_grid = jnp.trapezoid(-jnp.exp(own) * jnp.expm1(others), grid)
    weights = special.softmax(-(scores**2) / 2)
    below_grid = jnp.sum(weights * jnp.maximum(grid[0] - quantiles[leader], 0))
    return shares / shares.sum(), on_grid + below_grid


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
        more = jnp.interp(-np.log(-special.log_ndtr(scores)), known, grid)
        grid, log_below = jnp.append(grid, more), jnp.hstack([log_below, log_cdfs(more)])
        order = jnp.argsort(grid)
        grid, log_below = grid[order], log_below[:, order]
    return grid, log_below
