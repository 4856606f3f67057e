"""Ridge regression in square-root form, updated a row at a time.

The state is an upper triangular R with R'R = X'X + diag(penalty), and beside it the column
z = R'⁻¹X'y. Neither X'X nor its inverse is formed: in float32 both lose positive definiteness
once one direction dominates. Givens rotations keep R, but applied plainly their rounding drifts,
so each is written as a small increment to a compensated sum.

Some coefficients may be shared by all groups while the rest belong to one. With each group's own
columns ordered first, R has block angular form: a block of rows for each group, and a last block
for the shared coefficients.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesband.numerics.arrays import fold_rows, row_dot
from bayesband.numerics.layout import batch_last
from bayesband.numerics.noise import Noise
from bayesband.numerics.saved_names import saved_as
from bayesband.numerics.sums import CompensatedSum
from bayesband.numerics.triangular import back_substitute, forward_substitute

# A rotation needs pivots above 0.
MIN_DISCOUNT = 1e-24


@saved_as("own", "shared", "root_penalty", "squares")
class Ridge(NamedTuple):
    """A regression on d features, of which the first s have coefficients that all groups share.

    Attributes:
        own: `float[groups, d - s, d + 1]`, each group's rows of the factor. The columns are its own
            features, the shared features, and z.
        shared: `float[s, s + 1]`, the rows of the shared coefficients.
        root_penalty: `float[groups, d]`, the square root of each coefficient's penalty.
        squares: `float[]`, the least penalised sum of squares, or None if it is not kept.
    """

    own: CompensatedSum
    shared: CompensatedSum
    root_penalty: Array
    squares: CompensatedSum | None = None

    @classmethod
    def empty(cls, root_penalty: Array, num_shared: int) -> "Ridge":
        """Return the regression on no rows."""
        size = root_penalty.shape[1]
        own = root_penalty[:, num_shared:, None] * jnp.eye(size - num_shared, size + 1)
        shared = root_penalty[0, :num_shared, None] * jnp.eye(num_shared, num_shared + 1)
        return cls(CompensatedSum.of(own), CompensatedSum.of(shared), root_penalty)

    @property
    def num_groups(self) -> int:
        return self.own.value.shape[0]

    @property
    def num_features(self) -> int:
        return self.own.value.shape[2] - 1

    @property
    def num_shared(self) -> int:
        return self.shared.value.shape[0]

    @jax.jit
    def add(self, group: Array, features: Array, weight: Array, total: Array) -> "Ridge":
        """Add rows, in O(d²) each. A row's target is `total / weight`."""
        root = jnp.sqrt(weight)[:, None]
        target = total[:, None] / jnp.where(root > 0, root, 1)
        rows = jnp.hstack([jnp.where(root > 0, root * self._put_own_first(features), 0), target])

        def add_row(ridge: Ridge, group_and_row: tuple[Array, Array]) -> Ridge:
            return ridge._rotate_row(*group_and_row, _rotate_in)

        return fold_rows(add_row, self, (group, rows))

    @jax.jit
    def retract(self, group: Array, features: Array, weight: Array, target: Array) -> "Ridge":
        """Return the regression without one row, or NaN if less than the penalty would be left."""
        row = jnp.sqrt(weight) * jnp.append(self._put_own_first(features)[0], target)
        left = self._rotate_row(group[0], row, _rotate_out)
        pivots = jnp.append(jnp.diagonal(left.shared.value), jnp.diagonal(left.own.value[group[0]]))
        is_possible = (pivots >= (1 - 1e-6) * self.root_penalty[group[0]]).all()
        return jax.tree.map(lambda x: jnp.where(is_possible, x, jnp.nan), left)

    @jax.jit
    def discount(self, factor: Array) -> "Ridge":
        """Multiply the weight of every row so far by `factor`, and leave the penalty whole.

        Scaling R shrinks both, so the penalty's loss is put back as rows: O(d³) for each group.
        """
        root = jnp.sqrt(jnp.maximum(factor, MIN_DISCOUNT))
        scaled = self._replace(own=self.own.times(root), shared=self.shared.times(root))
        scaled = scaled._replace(squares=self.squares and self.squares.times(root * root))
        group, feature = np.indices(self.root_penalty.shape)
        distinct = (feature >= self.num_shared) | (group == 0)
        group, feature = group[distinct], feature[distinct]
        rows = jnp.eye(self.num_features)[feature] * self.root_penalty[group, feature, None]
        return scaled.add(group, rows, jnp.full(len(rows), 1 - factor), jnp.zeros(len(rows)))

    def _rotate_row(self, group: Array, row: Array, rotate: Any) -> "Ridge":
        """Apply `rotate` to the row and its group's block, and then to the shared block."""
        own, shared = self.own, self.shared
        if own.value.size:
            block, row = rotate(jax.tree.map(lambda blocks: blocks[group], own), row)
            own = jax.tree.map(lambda blocks, new: blocks.at[group].set(new), own, block)
        if shared.value.size:
            shared, row = rotate(shared, row)
        # What is left of the row is its residual, scaled so that the squares add up.
        change = row[0] ** 2 if rotate is _rotate_in else -(row[0] ** 2)
        return self._replace(
            own=own, shared=shared, squares=self.squares and self.squares.plus(change)
        )

    @jax.jit
    def predict(self, group: Array, features: Array) -> tuple[Array, Array]:
        """Return each row's fitted value x·θ̂, and its width √(x'(X'X + penalty)⁻¹x)."""
        rows = jnp.pad(self._put_own_first(features).T, ((0, 1), (0, 0)))
        own = jnp.moveaxis(self.own.value[group], 0, -1)
        return _predict(own, self.shared.value, rows)

    def predict_by_inverse(self, group: Array, features: Array) -> tuple[Array, Array]:
        """Return what `predict` does, for a regression without shared coefficients.

        It inverts each factor, which is cheaper when a batch under `vmap` shares the inverse.
        """
        blocks, unit = self.own.value[group], jnp.eye(self.num_features)
        columns = jax.vmap(jax.vmap(back_substitute, (None, 0)), (0, None))(blocks, unit)
        whitened = row_dot(columns, features[:, None])
        return row_dot(whitened, blocks[:, :, -1]), jnp.linalg.norm(whitened, axis=1)

    @jax.jit
    def sample(self, key: Array, scale: Any = 1.0) -> Array:
        """Draw coefficients `float[groups, d]` from N(θ̂, scale²·(X'X + penalty)⁻¹)."""
        (num_groups, num_own, _), num_shared = self.own.value.shape, self.num_shared
        noise = scale * Noise.of(key, (num_shared + num_groups * num_own,)).normal()
        shared = back_substitute(
            self.shared.value, _perturb_target(self.shared.value, noise[:num_shared])
        )
        if not num_own:
            return jnp.tile(shared, (num_groups, 1))
        coupling = row_dot(self.own.value[:, :, num_own:-1], shared)
        own_noise = noise[num_shared:].reshape(num_groups, num_own)
        targets = self.own.value[:, :, -1] + own_noise - coupling
        own = jax.vmap(back_substitute)(self.own.value, targets)
        return jnp.hstack([jnp.tile(shared, (num_groups, 1)), own])

    def shared_log_determinant(self) -> Array:
        """Return log det(X'X + penalty), for a regression in which all coefficients are shared."""
        return 2 * jnp.log(jnp.diagonal(self.shared.value)).sum()

    def _put_own_first(self, features: Array) -> Array:
        """Return the features in the order of the factor's columns."""
        return jnp.roll(features, -self.num_shared, axis=1)


@batch_last
def _perturb_target(factor: Array, noise: Array) -> Array:
    """Return z + noise, from which back substitution gives a draw of the coefficients."""
    return factor[:, -1] + noise


@batch_last
def _predict(own: Array, shared: Array, rows: Array) -> tuple[Array, Array]:
    """Return the fitted values and widths, by forward substitution through both blocks."""
    own_square, rows = forward_substitute(own, rows)
    shared_square, rows = forward_substitute(shared[:, :, None], rows)
    return -rows[0], jnp.sqrt(own_square + shared_square)


@batch_last
def _rotate_in(factor: CompensatedSum, row: Array) -> tuple[CompensatedSum, Array]:
    """Return `factor` with `row` added by Givens rotations, and the row past the pivots."""
    pivots = len(factor.value)
    row = jnp.broadcast_to(row, jnp.broadcast_shapes(row.shape, *(x.shape[1:] for x in factor)))
    columns = jax.lax.broadcasted_iota(int, row.shape, 0)

    def rotate(row: Array, pivot: tuple[Array, CompensatedSum]) -> tuple[Array, CompensatedSum]:
        j, factor_row = pivot
        length = jnp.hypot(factor_row.value[j], row[j])
        cos, sin = factor_row.value[j] / length, row[j] / length
        residual = jnp.where(columns > j, cos * row - sin * factor_row.value, 0)
        return residual, factor_row.plus_rounded(
            sin * row - sin * sin / (1 + cos) * factor_row.value
        )

    row, factor = jax.lax.scan(rotate, row, (jnp.arange(pivots), factor))
    return factor, row[pivots:]


def _rotate_out(factor: CompensatedSum, row: Array) -> tuple[CompensatedSum, Array]:
    """Undo `_rotate_in`, by hyperbolic rotations."""

    def rotate(row: Array, pivot: tuple[Array, CompensatedSum]) -> tuple[Array, CompensatedSum]:
        j, factor_row = pivot
        sin = row[j] / factor_row.value[j]
        cos = jnp.sqrt((1 - sin) * (1 + sin))
        factor_row = factor_row.plus((sin * sin / (1 + cos) * factor_row.value - sin * row) / cos)
        return jnp.where(
            jnp.arange(len(row)) > j, cos * row - sin * factor_row.value, 0
        ), factor_row

    row, factor = jax.lax.scan(rotate, row, (jnp.arange(len(factor.value)), factor))
    return factor, row[len(factor.value) :]
