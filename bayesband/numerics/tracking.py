"""A Gaussian's predictions for arms with fixed features, kept current from row to row.

One row changes all their means and variances by one product with their features. That is K·d for K
arms, where finding them afresh is K·d².
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from bayesband.numerics.arrays import matmul
from bayesband.numerics.backend import apply_in_place_if, cond_for_batch
from bayesband.numerics.covariance_root import MIN_VARIANCE_LEFT
from bayesband.numerics.layout import any_of

# Rounding adds up, so the predictions are found afresh after this many steps.
MAX_STEPS = 4096

Predict = Callable[[Array], tuple[Array, Array]]
"""Gives the means and the variances of rows with these features."""


class Tracked(NamedTuple):
    """The predictions for a row of each arm.

    Attributes:
        columns: `float[d, K]`, the rows' features.
        predictions: `float[3, K]`, their means, their variances, and the variances below which too
            many digits would have been lost.
        is_current: whether they are known to follow the rows. Those of a loaded state do not.
    """

    columns: Array
    predictions: Array
    is_current: Any

    @classmethod
    def of(cls, features: Array, predict: Predict, is_current: bool) -> "Tracked":
        """Return the predictions for these rows, found afresh."""
        mean, variance = predict(features)
        predictions = jnp.stack([mean, variance, MIN_VARIANCE_LEFT * variance])
        return cls(features.T, predictions, jnp.array(is_current))

    def after(self, direction: Array, shift: Array, loss: Any, moves: Any = True) -> "Tracked":
        """Follow a centre that gains `shift * direction`, for the arms that it `moves`.

        The covariance loses `loss` times that direction's square.
        """
        moved, part = matmul(direction, self.columns) * moves, jnp.arange(3)[:, None]
        factors = jnp.where(part == 0, shift, jnp.where(part == 1, -loss * moved, 0))
        return self._replace(predictions=self.predictions + moved * factors)

    def refresh_if(self, is_due: Any, predict: Predict) -> "Tracked":
        """Return current predictions. They are found afresh if due, or if they have lost digits."""

        def find_afresh(_: Array) -> Array:
            return Tracked.of(self.columns.T, predict, True).predictions

        # XLA counts several times faster than it finds a minimum.
        is_due |= (self.predictions[1] < self.predictions[2]).sum(dtype="int32") > 0
        predictions = apply_in_place_if(is_due, find_afresh, self.predictions)
        return Tracked(self.columns, predictions, jnp.array(True))

    def select_rows(self, arm: Array) -> Any:
        """Return where to look for these arms. One row for each is nearly always in their order."""
        return slice(None) if len(arm) == self.columns.shape[1] else arm

    def read(
        self, arm: Array, features: Array, is_valid: Any, predict: Predict
    ) -> tuple[Array, Array]:
        """Return `predict(features)`, from the predictions if they are valid and of these rows."""
        rows = self.select_rows(arm)
        is_known = is_valid & ~any_of(self.columns.T[rows] != features)
        return cond_for_batch(
            ~is_known,
            lambda: predict(features),
            lambda: (self.predictions[0][rows], self.predictions[1][rows]),
        )
