"""What the linear models share: a normal prior on theta, for all arms together or for each."""

from contextlib import nullcontext
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesband.core.arms import Arms, features_of
from bayesband.numerics.arrays import as_float, row_dot


class LinearPredictor:
    """A mixin that gives intercept + features·theta to a `Frozen`.

    That has the fields `prior_scale`, `per_arm` and `intercept`, and a property `_intercept_scale`.
    Posteriors hold the intercept as one more coefficient, after the others.
    """

    @property
    def shares_one_theta(self: Any) -> bool:
        return not self.per_arm

    def _sample_predictor(self: Any, arms: Arms, unit: Any = 1.0) -> Array:
        """Sample the sites "theta" and "intercept", and return each row's linear predictor.

        Their priors' scales are multiplied by `unit`.
        """
        import numpyro
        from numpyro import distributions as dist

        scale = self._broadcast_prior_scale(arms)
        axes = numpyro.plate("arm", arms.num_arms, dim=-2) if self.per_arm else nullcontext()
        with axes, numpyro.plate("feature", scale.shape[-1], dim=-1):
            theta = numpyro.sample("theta", dist.Normal(0, unit * scale))
        linear = row_dot(features_of(arms, self), theta[arms.index] if self.per_arm else theta)
        if not self.intercept:
            return linear
        prior = dist.Normal(0, unit * self._intercept_scale).expand(scale.shape[:-1])
        intercept = numpyro.sample("intercept", prior.to_event())
        return linear + (intercept[arms.index] if self.per_arm else intercept)

    def _broadcast_prior_scale(self: Any, arms: Arms) -> Array:
        """Return `prior_scale` in the shape of theta, after checking that it fits."""
        size = features_of(arms, self).shape[1]
        shape = (arms.num_arms, size) if self.per_arm else (size,)
        allowed = [(), (size,), *([shape, (arms.num_arms, 1)] if self.per_arm else [])]
        if np.shape(self.prior_scale) not in allowed:
            raise ValueError(
                f"{self._name('prior_scale')} has shape {np.shape(self.prior_scale)}, but theta "
                f"has shape {shape}. Give it one of the shapes {allowed}."
            )
        return jnp.broadcast_to(as_float(self.prior_scale), shape)

    def _list_prior_scales(self: Any, arms: Arms) -> Array:
        """Return the prior scale of every coefficient, with any intercept's last."""
        scale = self._broadcast_prior_scale(arms)
        return append_column(scale, self._intercept_scale) if self.intercept else scale

    def _name_coefficients(self: Any, coefficients: Array) -> dict[str, Array]:
        """Return draws of all coefficients, which are the last axis, by their sites' names."""
        if not self.intercept:
            return {"theta": coefficients}
        return {"theta": coefficients[..., :-1], "intercept": coefficients[..., -1]}

    def _name_axes(self: Any) -> dict[str, tuple[str, ...]]:
        """Return the names of the axes of those sites."""
        arm = ("arm",) * self.per_arm
        return {"theta": (*arm, "feature")} | ({"intercept": arm} if self.intercept else {})


def with_intercept(model: Any, arms: Arms, num_coefficients: int) -> Arms:
    """Return the rows with a last feature of 1 if the model has an intercept."""
    if not getattr(model, "intercept", False):
        return arms
    return arms._replace(features=append_column(features_of(arms, model, num_coefficients - 1), 1))


def append_column(table: Array, value: Any) -> Array:
    """Return `table` with one more entry along its last axis."""
    return jnp.concatenate([table, jnp.full((*table.shape[:-1], 1), value, table.dtype)], axis=-1)
