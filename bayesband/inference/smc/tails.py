"""Quantiles far beyond the last particle, from the density itself.

A tail's mass is that above an anchor, which the particles tell, times the share of it that lies
further out. That share is integrated along lines through some particles above the anchor, each in
the direction in which the row's mean rises. Averaging over lines makes it right for any posterior.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from bayesband.core.arms import Arms
from bayesband.inference.density import Density
from bayesband.inference.pooling import Blocks
from bayesband.inference.smc.tempering import Particles
from bayesband.inference.tracing.families import inverse_link
from bayesband.inference.tracing.sites import Parameters
from bayesband.numerics.backend import bisect, is_tracing, map_leading, matmul, take, xp
from bayesband.numerics.layout import call_unfused
from bayesband.numerics.weighted import finite_or_neg_inf, weighted_quantiles

ANCHOR_TAIL = 0.15
_NUM_LINES, _ROWS_AT_ONCE = 16, 32
# These are distances past the anchor, in mean excesses. An exponential tail falls by e in each.
_GRID = np.array([-3, -0.7, 0.2, 1.1, 2, 3, 4, 5.1, 6.4, 8, 10.5, 15, 24, 48])


def far_quantiles(
    density: Density,
    blocks: Blocks,
    particles: Particles,
    weights: Array,
    arms: Arms,
    tail: Array,
    offset: Array | float,
) -> Array:
    """Return quantiles beyond `ANCHOR_TAIL` on either side. `offset`, in (0, 1), picks lines."""
    link, side = density.structure.target.mean_link, xp.where(tail > 0.5, -1.0, 1.0)
    tail, position = xp.minimum(tail, 1 - tail), particles.position

    def find_levels(points: Parameters, row: Arms) -> tuple[Array, Any]:
        """Return the mean on the scale where it is most nearly linear, and a binomial's trials."""
        if link is None:
            return side * density.means(points, take(row, None))[0], None
        at = density.mean_predictors(points, take(row, None))
        return side * xp.nan_to_num(at.location[0], posinf=80, neginf=-80), at.trials[0, 0]

    def find_quantile(row: Arms) -> Array:
        levels, trials = find_levels(particles.points, row)
        levels = xp.where(weights > 0, levels, 0)
        anchor = weighted_quantiles(levels[None], weights, xp.full(1, ANCHOR_TAIL))[0, 0]
        above = xp.where(levels > anchor, weights, 0)
        excess = matmul(above, levels - anchor) / above.sum()

        marks = (xp.arange(_NUM_LINES) + offset) / _NUM_LINES * above.sum()
        chosen = xp.minimum(xp.searchsorted(xp.cumsum(above), marks), len(levels) - 1)
        steps = _GRID[:, None] * excess - (levels[chosen] - anchor)
        direction = _regress_on_level(position.continuous, levels, weights)
        starts = jax.tree.map(lambda x: xp.tile(x[..., chosen], len(_GRID)), position)
        grid = starts._replace(continuous=starts.continuous + direction[:, None] * steps.ravel())
        log_density = finite_or_neg_inf(density.log_density(grid, blocks)).reshape(steps.shape)
        heights = find_levels(density.constrain(grid), row)[0].reshape(steps.shape)

        mass_above = _integrate_lines((heights - anchor) / excess, log_density)
        whole = mass_above(xp.zeros(()))

        def is_too_low(u: Array) -> Array:
            shares = xp.where(whole > 0, mass_above(xp.exp(u) - 1) / whole, 0)
            return shares.sum() * above.sum() > tail * xp.sum(whole > 0)

        beyond = excess * xp.expm1(bisect(is_too_low, xp.zeros(()), xp.full((), 12.0), 14))
        level = side * (anchor + xp.where(above.sum() > 0, beyond, 0))
        return level if link is None else inverse_link(link, level, trials)

    return map_leading(find_quantile, arms, _ROWS_AT_ONCE)


def _regress_on_level(coordinates: Array, levels: Array, weights: Array) -> Array:
    """Return how the coordinates change with the level, by a regression that tames outliers."""
    centred = levels - matmul(weights, levels)
    squashed = xp.tanh(centred / (3 * matmul(weights, xp.abs(centred))))
    loads = weights * (squashed - matmul(weights, squashed))
    coordinates = xp.where(weights > 0, coordinates - coordinates[:, weights.argmax(), None], 0)
    return matmul(coordinates, loads) / matmul(centred, loads)


def _integrate_lines(heights: Array, log_density: Array) -> Callable[[Array], Array]:
    """Return a function that gives each line's mass above a height.

    Between the points of the grid, the height and the log density are taken to be linear.
    """
    log_density = xp.maximum(log_density - log_density.max(axis=0), -60)
    falls = heights[1:] < heights[:-1]

    def find_ends(values: Array) -> tuple[Array, Array]:
        return xp.where(falls, values[1:], values[:-1]), xp.where(falls, values[:-1], values[1:])

    (low, high), (at_low, at_high) = find_ends(heights), find_ends(log_density)
    gain = xp.where(xp.abs(at_low - at_high) < 1e-3, 1e-3, at_low - at_high)
    scale = np.diff(_GRID)[:, None] * xp.exp(at_high) / gain

    def integrate_pieces(height: Array) -> Array:
        share = xp.where(low > height, 1, (high - height) / (high - low))
        return xp.where(high > height, scale * (xp.exp(gain * share) - 1), 0)

    def integrate(height: Array) -> Array:
        pieces = (
            call_unfused(integrate_pieces, height) if is_tracing() else integrate_pieces(height)
        )
        return pieces.sum(axis=0)

    return integrate
