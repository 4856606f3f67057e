"""Upper triangular factors, in plain array operations.

jaxlib's batched LAPACK kernels wait on the thread pool that they run in. Called from as many
threads as there are cores, as `simulate` would, they deadlock.
"""

import jax
import jax.numpy as jnp
from jax import Array

from bayesband.numerics.arrays import fold_rows, row_dot
from bayesband.numerics.layout import batch_last

# Written out, the rows shrink from step to step and are never copied. Longer ones compile slowly.
_MOST_UNROLLED = 12


def factorise(columns: Array, num_pivots: int | None = None) -> tuple[Array, Array]:
    """R with R'R = A'A, for the matrix A whose columns are the rows of `columns`.

    Also returns the residuals of the columns past `num_pivots`. A column of zeros gives a row of
    zeros. This is modified Gram-Schmidt, which does not square the condition number.
    """
    places = jnp.arange(len(columns))

    def project_out(rest: Array, j: Array) -> tuple[Array, Array]:
        length = jnp.linalg.norm(rest[j])
        direction = rest[j] / jnp.where(length == 0, 1, length)
        line = jnp.where(places >= j, row_dot(rest, direction), 0)
        return rest - line[:, None] * direction, line

    rest, factor = jax.lax.scan(project_out, columns, places[:num_pivots])
    return factor, rest[len(factor) :]


def eliminate(factor: Array, row: Array) -> tuple[Array, Array]:
    """Forward substitution: |w|² for w = R'⁻¹x, and the part of `row` past the pivots.

    Further axes of the two are a batch, and broadcast.
    """
    if len(factor) <= _MOST_UNROLLED:
        square = jnp.zeros(row.shape[1:])
        for j, line in enumerate(factor):
            multiple = row[0] / line[j]
            square, row = square + multiple * multiple, row[1:] - multiple * line[j + 1 :]
        return square, row

    def subtract(carry: tuple[Array, Array], pivot: tuple[Array, Array]) -> tuple[Array, Array]:
        (square, row), (j, line) = carry, pivot
        multiple = row[j] / line[j]
        return square + multiple * multiple, row - multiple * line

    pivots = len(factor)
    row = jnp.broadcast_to(row, jnp.broadcast_shapes(row.shape, factor.shape[1:]))
    square, row = fold_rows(subtract, (jnp.zeros(row.shape[1:]), row), (jnp.arange(pivots), factor))
    return square, row[pivots:]


@batch_last
def back_substitute(factor: Array, target: Array) -> Array:
    """R⁻¹·target. Columns of `factor` past its pivots are ignored."""
    size = len(target)
    if 0 < size <= _MOST_UNROLLED:
        values = []
        for j in reversed(range(size)):
            values.append(target[j] / factor[j, j])
            target = target[:j] - values[-1] * factor[:j, j]
        return jnp.stack(values[::-1])

    batch = jnp.broadcast_shapes(target.shape[1:], factor.shape[2:])
    target = jnp.broadcast_to(target, (size, *batch))
    places = jax.lax.broadcasted_iota(int, target.shape, 0)

    def settle(values: Array, pivot: tuple[Array, Array]) -> Array:
        j, column = pivot
        value = values[j] / column[j]
        return jnp.where(places == j, value, values - value * column)

    return fold_rows(settle, target, (jnp.arange(size)[::-1], factor.swapaxes(0, 1)[:size][::-1]))


def solve_normal_equations(factor: Array, target: Array) -> Array:
    """(R'R)⁻¹·target."""
    return back_substitute(factor, back_substitute(factor.T[::-1, ::-1], target[::-1])[::-1])
