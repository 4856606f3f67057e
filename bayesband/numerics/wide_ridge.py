"""Ridge regression on many features, held as its fit and a square root of its covariance.

`Ridge` takes a kernel for each feature, to add a row and again to predict. Here each is a few
matrix products. The fit and the root are compensated, since the steps shrink as rows add up.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesband.numerics.arrays import fold_rows, matmul, row_dot, take_rows
from bayesband.numerics.backend import apply_in_place_if, select
from bayesband.numerics.covariance_root import RootStep
from bayesband.numerics.layout import call_unfused
from bayesband.numerics.noise import Noise
from bayesband.numerics.products import vecmat
from bayesband.numerics.ridge import MIN_DISCOUNT
from bayesband.numerics.saved_names import saved_as
from bayesband.numerics.sums import CompensatedSum
from bayesband.numerics.tracking import MAX_STEPS, Tracked

_STEPS_TO_SETTLE = 16  # It is part of the saved format.


@saved_as("centre", "root", "log_determinant", "pending")
class _Block(NamedTuple):
    """One group's regression.

    Attributes:
        centre: `float[d]`, the fit.
        root: `float[d, d]`, a root of (X'X + penalty)⁻¹ before the pending steps.
        log_determinant: log det(X'X + penalty).
        pending: None, or `float[steps, d]` twice. The present root is `root - left.T @ right`.
            Applying several steps in one product costs far less than a pass over the root for each.
    """

    centre: CompensatedSum
    root: CompensatedSum
    log_determinant: CompensatedSum
    pending: "_Steps | None" = None

    @classmethod
    def empty(cls, root_penalty: Array) -> "_Block":
        parts = 0 * root_penalty, jnp.diag(1 / root_penalty), 2 * jnp.log(root_penalty).sum()
        centre, root, log_determinant = map(CompensatedSum.of, parts)
        return cls(centre, root, log_determinant)

    def with_space_for_steps(self) -> "_Block":
        """Return the block, which has no pending steps, with empty slots for them."""
        zeros = jnp.zeros((_STEPS_TO_SETTLE, len(self.root.value)))
        return self._replace(pending=_Steps(zeros, zeros))

    def settle(self) -> "_Block":
        """Return the block with its pending steps applied, and no slots for more."""
        if self.pending is None:
            return self
        left, right = self.pending
        return self._replace(root=self.root.plus_rounded(-matmul(left.T, right)), pending=None)

    def whiten(self, rows: Array) -> Array:
        """Return `rows @ root`."""
        whitened = (vecmat if rows.ndim == 1 else matmul)(rows, self.root.value)
        if self.pending is None:
            return whitened
        return whitened - matmul(matmul(rows, self.pending.left.T), self.pending.right)

    def colour(self, whitened: Array) -> Array:
        """Return `root @ whitened`."""
        coloured = matmul(self.root.value, whitened)
        if self.pending is None:
            return coloured
        return coloured - matmul(matmul(self.pending.right, whitened), self.pending.left)

    def add(
        self, row: Array, target: Array, number: Any = 0, sign: int = 1
    ) -> tuple["_Block", "_Change"]:
        """Return the block with a row of weight 1, or without it if `sign` is -1.

        `number` counts the rows, and gives the step its slot.
        """
        whitened, columns = self.whiten(row), jnp.arange(len(row))
        gain, leverage = sign * self.colour(whitened), sign * (whitened**2).sum()
        step = RootStep.find(
            lambda at: self.colour(1.0 * (columns == at)), whitened, gain, leverage
        )

        def replace_column(block: _Block) -> _Block:
            value, remainder = block.root
            root = CompensatedSum(step.replace_column(value), remainder * (columns != step.at))
            return block._replace(root=root)

        if self.pending is None:
            root = self.root.plus_rounded(-step.left[:, None] * step.right)
            stepped = replace_column(self._replace(root=root))
        else:
            slot, (left, right) = number % _STEPS_TO_SETTLE, self.pending
            pending = _Steps(left.at[slot].set(step.left), right.at[slot].set(step.right))
            stepped = apply_in_place_if(
                step.reflects | (slot == 0),
                lambda block: replace_column(block.settle()).with_space_for_steps(),
                self._replace(pending=pending),
            )
        scale = jax.lax.rsqrt(1 + leverage)
        change = _Change(gain * scale, (target - (row * self.centre.value).sum()) * scale)
        return stepped._replace(
            centre=self.centre.plus_rounded(change.direction * change.surprise),
            log_determinant=self.log_determinant.plus_rounded(jnp.log1p(leverage)),
        ), change


@saved_as("left", "right")
class _Steps(NamedTuple):
    left: Array
    right: Array


class _Change(NamedTuple):
    """The fit moved by `direction * surprise`, and the covariance lost `direction`'s square."""

    direction: Array
    surprise: Array


@saved_as("", "root_penalty", "steps", "squares", None)
class WideRidge(NamedTuple):
    """A regression with the methods of `Ridge`, whose groups share all coefficients or none.

    Attributes:
        blocks: one block for all groups, or else theirs stacked along a first axis.
        root_penalty: `float[groups, d]`, the square root of each coefficient's penalty.
        steps: `int[]`, the rows since the tracked predictions were last due to be found afresh,
            or -1 if there have been none at all.
        squares: `float[]`, the least penalised sum of squares, or None if it is not kept.
        tracked: None, or the predictions for fixed arms. They are not saved.
    """

    blocks: _Block
    root_penalty: Array
    steps: Array
    squares: CompensatedSum | None = None
    tracked: Tracked | None = None

    @classmethod
    def empty(cls, root_penalty: Array, is_shared: bool) -> "WideRidge":
        """Return the regression on no rows."""
        if is_shared:
            blocks = _Block.empty(root_penalty[0]).with_space_for_steps()
        else:
            blocks = jax.vmap(_Block.empty)(root_penalty)
        return cls(blocks, root_penalty, -jnp.ones((), int))

    @property
    def num_groups(self) -> int:
        return self.root_penalty.shape[0]

    @property
    def num_features(self) -> int:
        return self.root_penalty.shape[-1]

    @property
    def num_shared(self) -> int:
        return self.num_features * (self.blocks.centre.value.ndim == 1)

    def track(self, features: Array) -> "WideRidge":
        """Return the regression that keeps the predictions for these rows, one for each group."""
        return self._replace(tracked=Tracked.of(features, self._predict_groups, False))

    @jax.jit
    def add(self, group: Array, features: Array, weight: Array, total: Array) -> "WideRidge":
        """Add rows, in O(d²) each. A row's target is `total / weight`."""
        root = jnp.sqrt(weight)
        rows = jnp.where(root[:, None] > 0, root[:, None] * features, 0)
        new = group, rows, total / jnp.where(root > 0, root, 1)
        if len(group) > self.num_features:
            added = fold_rows(_add_row, self._replace(tracked=None), new)
            return added._replace(tracked=self.tracked)._predict_tracked()
        added = fold_rows(_add_row, self, new)
        if (tracked := added.tracked) is None:
            return added
        is_due = ~self._is_tracking | (added.steps >= MAX_STEPS - len(group))
        return added._replace(tracked=tracked.refresh_if(is_due, added._predict_groups))

    @jax.jit
    def retract(self, group: Array, features: Array, weight: Array, target: Array) -> "WideRidge":
        """Return the regression without one row, or NaN if less than the penalty would be left."""
        row, target = jnp.sqrt(weight) * features[0], jnp.sqrt(weight) * target[0]
        left = _add_row(self._replace(tracked=None), (group[0], row, target), sign=-1)
        _, (width,) = left.predict(group, features)
        is_possible = width <= 1.001 * jnp.linalg.norm(features[0] / self.root_penalty[group[0]])
        blocks = jax.tree.map(lambda x: jnp.where(is_possible, x, jnp.nan), left.blocks)
        return left._replace(blocks=blocks, tracked=self.tracked)._predict_tracked()

    @jax.jit
    def discount(self, factor: Array) -> "WideRidge":
        """Multiply the weight of every row so far by `factor`, and leave the penalty whole.

        Scaling the root shrinks both, so the penalty's loss is put back as rows: O(d³) a block.
        """
        kept = jnp.maximum(factor, MIN_DISCOUNT)

        def discount_block(block: _Block, root_penalty: Array) -> tuple[_Block, Array]:
            def add_row(last: tuple[_Block, Array], row: Array) -> tuple[_Block, Array]:
                block, change = last[0].add(row, jnp.zeros(()))
                return block, last[1] + change.surprise**2

            scaled = _Block(
                block.centre,
                block.root.times(jax.lax.rsqrt(kept)),
                block.log_determinant.plus(self.num_features * jnp.log(kept)),
            )
            rows = jnp.diag(jnp.sqrt(1 - kept) * root_penalty)
            found = fold_rows(add_row, (scaled, jnp.zeros(())), rows)
            return select(factor > MIN_DISCOUNT, found, (_Block.empty(root_penalty), jnp.zeros(())))

        if self.num_shared:
            blocks, added = discount_block(self.blocks.settle(), self.root_penalty[0])
            blocks = blocks.with_space_for_steps()
        else:
            blocks, added = jax.vmap(discount_block)(self.blocks, self.root_penalty)
        squares = self.squares and self.squares.times(kept).plus(added.sum())
        return self._replace(blocks=blocks, squares=squares)._predict_tracked()

    def predict(self, group: Any, features: Array) -> tuple[Array, Array]:
        """Return each row's fitted value x·θ̂, and its width √(x'(X'X + penalty)⁻¹x)."""
        centre, root = self.blocks.centre.value, self.blocks.root
        if self.num_shared:
            whitened = self.blocks.whiten(features)
        else:
            centre = take_rows(centre, group)
            whitened = vecmat(features, take_rows(root.value, group))
        return row_dot(features, centre), jnp.linalg.norm(whitened, axis=1)

    def predict_by_inverse(self, group: Array, features: Array) -> tuple[Array, Array]:
        """Return what `predict` does, since the root is the inverse already."""
        return self.predict(group, features)

    def predict_arms(self, arm: Array, group: Array, features: Array) -> tuple[Array, Array]:
        """Return what `predict` does, from the tracked rows if these are among them."""
        if (tracked := self.tracked) is None:
            return self.predict(group, features)

        own_group = jnp.arange(self.num_groups)[tracked.select_rows(arm)]
        is_valid = self._is_tracking & (bool(self.num_shared) or (group == own_group).all())
        fitted, variance = tracked.read(arm, features, is_valid, partial(self._predict, group))
        return fitted, jnp.sqrt(variance)

    @jax.jit
    def sample(self, key: Array, scale: Any = 1.0) -> Array:
        """Draw coefficients `float[groups, d]` from N(θ̂, scale²·(X'X + penalty)⁻¹)."""
        centre = self.blocks.centre.value
        noise = scale * Noise.of(key, centre.shape).normal()
        drawn = centre + (_Block.colour if self.num_shared else jax.vmap(_Block.colour))(
            self.blocks, noise
        )
        return jnp.broadcast_to(drawn, self.root_penalty.shape)

    def shared_log_determinant(self) -> Array:
        """Return log det(X'X + penalty), for a regression in which all coefficients are shared."""
        return self.blocks.log_determinant.value

    @property
    def _is_tracking(self: Any) -> Array:
        return self.tracked.is_current | (self.steps < 0)

    def _predict(self, group: Any, features: Array) -> tuple[Array, Array]:
        fitted, width = self.predict(group, features)
        return fitted, width**2

    def _predict_groups(self, features: Array) -> tuple[Array, Array]:
        return self._predict(np.arange(len(features)), features)

    def _predict_tracked(self) -> "WideRidge":
        """Return the regression with its tracked predictions found afresh."""
        if self.tracked is None:
            return self
        return self._replace(tracked=Tracked.of(self.tracked.columns.T, self._predict_groups, True))


def _add_row(ridge: WideRidge, columns: tuple[Array, Array, Array], sign: int = 1) -> WideRidge:
    """Return the regression with a group, a row of weight 1 and its target."""
    group, row, target = columns
    steps = (ridge.steps + 1) % MAX_STEPS
    if ridge.num_shared:
        blocks, change = ridge.blocks.add(row, target, steps, sign)
    else:
        # Fused with the write, a read of the old block would make XLA copy all of them.
        add = partial(_Block.add, sign=sign)
        block, change = call_unfused(
            add, jax.tree.map(lambda x: x[group], ridge.blocks), row, target
        )
        blocks = jax.tree.map(lambda every, one: every.at[group].set(one), ridge.blocks, block)
    if (tracked := ridge.tracked) is not None:
        moves = bool(ridge.num_shared) or jnp.arange(ridge.num_groups) == group
        tracked = tracked.after(change.direction, change.surprise, 1, moves)
    squares = ridge.squares and ridge.squares.plus(sign * change.surprise**2)
    return WideRidge(blocks, ridge.root_penalty, steps, squares, tracked)
