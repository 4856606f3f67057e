"""Bayesian regression on subsets of the features, from the factor of the full ridge regression.

The factor is [R z], with R'R = X'X + penalty and R'z = X'y. A subset is a boolean mask.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr, ndtri

from bayesband.numerics.arrays import row_dot
from bayesband.numerics.backend import bisect
from bayesband.numerics.layout import batch_last, call_unfused
from bayesband.numerics.triangular import forward_substitute

_HALVINGS = 24


def restrict(factor: Array, subset: Array) -> tuple[Array, Array]:
    """Return the factor of the regression on `subset`, and its log evidence less prior terms.

    A feature that is left out gets a row of the identity. The evidence comes from the residual
    itself, not from a difference of large sums.
    """
    columns = jnp.where(jnp.append(subset, True)[:, None], factor.T, 0)
    restricted, residual = _orthogonalise(columns)
    restricted += jnp.eye(len(subset), len(subset) + 1) * ~subset[:, None]
    return restricted, -jnp.log(jnp.diagonal(restricted)).sum() - jnp.square(residual).sum() / 2


@batch_last
def _orthogonalise(columns: Array) -> tuple[Array, Array]:
    """Do as `triangular.factorise` does, for many small matrices, and leave the last column."""
    indices = jnp.arange(len(columns)).reshape(-1, *[1] * (columns.ndim - 2))

    def find_direction(column: Array) -> Array:
        length = jnp.sqrt(jnp.square(column).sum(axis=0))
        return column / jnp.where(length == 0, 1, length)

    def project_out(residual: Array, j: Array) -> tuple[Array, Array]:
        direction = call_unfused(find_direction, residual[j])
        factor_row = jnp.where(indices >= j, (residual * direction).sum(axis=1), 0)
        return residual - factor_row[:, None] * direction, factor_row

    residual, factor = jax.lax.scan(project_out, columns, jnp.arange(len(columns) - 1))
    return factor, residual[-1]


def predict(restricted: Array, subset: Array, features: Array) -> tuple[Array, Array]:
    """Return the mean and standard deviation of features·theta under one subset."""
    square, rest = forward_substitute(restricted, jnp.append(features * subset, 0))
    return -rest[0], jnp.sqrt(square)


def mixture_upper_quantile(means: Array, scales: Array, weights: Array, tail: Array) -> Array:
    """Return the upper quantile of a mixture of normals, some of which may have no width."""
    side, tail = jnp.where(tail > 0.5, -1.0, 1.0), jnp.minimum(tail, 1 - tail)
    means, scales = side * means, jnp.maximum(scales, 1e-30)
    # No component may hold more than the whole tail, and one must hold its share of it.
    lowest = jnp.where(weights > tail, means - scales * ndtri(tail / weights), -jnp.inf).max()
    quantiles = means - scales * ndtri(tail)
    used = weights > 1e-6 * tail
    lowest = jnp.maximum(lowest, quantiles.min(where=used, initial=jnp.inf))

    def is_too_low(x: Array) -> Array:
        return (weights * ndtr((means - x) / scales)).sum() > tail

    found = bisect(is_too_low, lowest, quantiles.max(where=used, initial=-jnp.inf), _HALVINGS)
    return jnp.where(jnp.isnan(weights).any(), jnp.nan, side * found)


def gibbs_sweep(key: Array, factor: Array, log_odds: Array, subset: Array) -> Array:
    """Redraw each indicator in turn given the others, with the coefficients integrated out.

    `log_odds` are the prior's terms. Goodnight's sweep operator (1979) moves a feature in or out
    in O(d²). The matrix is rebuilt for every pass, so that its rounding cannot accumulate.
    """
    size = len(subset)
    columns = jnp.arange(size + 1)
    thresholds = jax.random.logistic(key, (size,))

    def sweep_pivot(matrix: Array, j: Array, wanted: Array) -> Array:
        pivot_row, pivot = matrix[j], matrix[j, j]
        border = jnp.where(columns == j, -1 / pivot, pivot_row / jnp.abs(pivot))
        swept = matrix - jnp.outer(pivot_row, pivot_row / pivot)
        swept = jnp.where(
            columns == j, border[:, None], jnp.where(columns[:, None] == j, border, swept)
        )
        return jnp.where(wanted, swept, matrix)

    def resample(matrix: Array, j: Array) -> tuple[Array, Array]:
        pivot = jnp.abs(matrix[j, j])
        log_det_ratio = jnp.where(subset[j], 1, -1) * jnp.log(pivot)
        included = thresholds[j] < log_odds[j] + (log_det_ratio + matrix[j, -1] ** 2 / pivot) / 2
        return sweep_pivot(matrix, j, included != subset[j]), included

    matrix = row_dot(factor.T[:, None], factor.T)
    matrix = jax.lax.fori_loop(0, size, lambda j, m: sweep_pivot(m, j, subset[j]), matrix)
    _, included = jax.lax.scan(resample, matrix, columns[:-1])
    return included


def count_repeats(subsets: Array) -> Array:
    """Return, for each row, how many rows equal it. Rows are compared by a 32-bit hash."""
    salts = np.random.default_rng(0).integers(2**32, size=subsets.shape[1], dtype=np.uint32)
    hashes = jnp.where(subsets, salts, 0).sum(axis=1, dtype=jnp.uint32)
    ordered = jnp.sort(hashes)
    return jnp.searchsorted(ordered, hashes, "right") - jnp.searchsorted(ordered, hashes, "left")
