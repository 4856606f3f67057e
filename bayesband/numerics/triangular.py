"""Upper triangular factors, in plain array operations.

jaxlib's batched LAPACK kernels wait on the thread pool that they run in. Called from as many
threads as there are cores, as `simulate` would, they deadlock.
"""

import jax
import jax.numpy as jnp
from jax import Array

from bayesband.numerics.arrays import fold_rows, row_dot
from bayesband.numerics.layout import batch_last

# In an unrolled loop the rows shrink from step to step and are never copied. Beyond this many
# steps, it compiles slowly.
_MAX_UNROLLED = 12


def factorise(columns: Array) -> Array:
    """Return R with R'R = A'A, for the matrix A whose columns are the rows of `columns`.

    A column of zeros gives a row of zeros. This is modified Gram-Schmidt, which does not square the
    condition number.
    """
    indices = jnp.arange(len(columns))

    def project_out(residual: Array, j: Array) -> tuple[Array, Array]:
        length = jnp.linalg.norm(residual[j])
        direction = residual[j] / jnp.where(length == 0, 1, length)
        factor_row = jnp.where(indices >= j, row_dot(residual, direction), 0)
        return residual - factor_row[:, None] * direction, factor_row

    _, factor = jax.lax.scan(project_out, columns, indices)
    return factor


def forward_substitute(factor: Array, row: Array) -> tuple[Array, Array]:
    """Return |w|² for w = R'⁻¹x, and the part of `row` past the pivots.

    Further axes of the two are a batch, and broadcast.
    """
    if len(factor) <= _MAX_UNROLLED:
        square = jnp.zeros(row.shape[1:])
        for j, factor_row in enumerate(factor):
            multiplier = row[0] / factor_row[j]
            square, row = (
                square + multiplier * multiplier,
                row[1:] - multiplier * factor_row[j + 1 :],
            )
        return square, row

    def subtract(carry: tuple[Array, Array], pivot: tuple[Array, Array]) -> tuple[Array, Array]:
        (square, row), (j, factor_row) = carry, pivot
        multiplier = row[j] / factor_row[j]
        return square + multiplier * multiplier, row - multiplier * factor_row

    pivots = len(factor)
    row = jnp.broadcast_to(row, jnp.broadcast_shapes(row.shape, factor.shape[1:]))
    square, row = fold_rows(subtract, (jnp.zeros(row.shape[1:]), row), (jnp.arange(pivots), factor))
    return square, row[pivots:]


@batch_last
def back_substitute(factor: Array, target: Array) -> Array:
    """Return R⁻¹·target. Columns of `factor` past its pivots are ignored."""
    size = len(target)
    if 0 < size <= _MAX_UNROLLED:
        values = []
        for j in reversed(range(size)):
            values.append(target[j] / factor[j, j])
            target = target[:j] - values[-1] * factor[:j, j]
        return jnp.stack(values[::-1])

    batch = jnp.broadcast_shapes(target.shape[1:], factor.shape[2:])
    target = jnp.broadcast_to(target, (size, *batch))
    indices = jax.lax.broadcasted_iota(int, target.shape, 0)

    def solve_one(values: Array, pivot: tuple[Array, Array]) -> Array:
        j, column = pivot
        value = values[j] / column[j]
        return jnp.where(indices == j, value, values - value * column)

    return fold_rows(
        solve_one, target, (jnp.arange(size)[::-1], factor.swapaxes(0, 1)[:size][::-1])
    )


def solve_normal_equations(factor: Array, target: Array) -> Array:
    """Return (R'R)⁻¹·target."""
    return back_substitute(factor, back_substitute(factor.T[::-1, ::-1], target[::-1])[::-1])
