"""Penalised logistic and Poisson regression, by Newton's method with backtracking."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bayesband.numerics.arrays import row_dot
from bayesband.numerics.triangular import factorise, solve_normal_equations

INVERSE_LINKS = {"bernoulli": jax.nn.sigmoid, "poisson": jnp.exp}

# Convergence is quadratic, so a step that moves the predictions this little is the last.
_STEP_TOLERANCE = 1e-3
_MAX_STEPS = 100
_MAX_HALVINGS = 60


class _NewtonState(NamedTuple):
    theta: Array
    is_moving: Array
    steps: int


def fit_glm(
    family: str, features: Array, count: Array, total: Array, ridge: Array, start: Array
) -> Array:
    """Minimise the negative log likelihood plus ridge·|θ|²/2.

    A row holds `count` responses that sum to `total`; one with a count of 0 is ignored.
    """
    features = jnp.where(count[:, None] > 0, features, 0)
    root_penalty = jnp.sqrt(ridge) * jnp.eye(len(start))

    def loss(theta: Array) -> tuple[Array, Array]:
        """Return the objective, and how far rounding may have moved it."""
        terms, _, _ = _evaluate_loss(family, row_dot(features, theta), count, total)
        terms = jnp.append(terms, ridge * row_dot(theta, theta) / 2)
        return terms.sum(), 16 * jnp.finfo(terms.dtype).eps * jnp.abs(terms).sum()

    def newton_step(state: _NewtonState) -> _NewtonState:
        """Take one Newton step, halved until it meets Armijo's condition."""
        theta = state.theta
        predictor = row_dot(features, theta)
        _, row_gradient, curvature = _evaluate_loss(family, predictor, count, total)
        gradient = row_dot(features.T, row_gradient) + ridge * theta
        hessian_root = factorise(jnp.hstack([jnp.sqrt(curvature) * features.T, root_penalty]))
        direction = -solve_normal_equations(hessian_root, gradient)

        before, rounding = loss(theta)

        def is_too_long(step_size: Array) -> Array:
            armijo_decrease = 0.1 * step_size * row_dot(gradient, direction)
            descends = loss(theta + step_size * direction)[0] <= before + armijo_decrease + rounding
            return ~descends & (step_size > 0.5**_MAX_HALVINGS)

        step_size = jax.lax.while_loop(is_too_long, lambda step_size: step_size / 2, jnp.ones(()))
        found = step_size > 0.5**_MAX_HALVINGS
        moved_far = jnp.abs(row_dot(features, direction)) > _STEP_TOLERANCE * (
            1 + jnp.abs(predictor)
        )
        theta = jnp.where(found, theta + step_size * direction, theta)
        return _NewtonState(theta, found & moved_far.any(), state.steps + 1)

    # A new row can make the last answer a worse start than zero, or overflow at it.
    zero = jnp.zeros_like(start)
    start = jnp.where(loss(start)[0] <= loss(zero)[0], start, zero)
    theta = jax.lax.while_loop(
        lambda state: state.is_moving & (state.steps < _MAX_STEPS),
        newton_step,
        _NewtonState(start, jnp.array(True), 0),
    ).theta
    return jnp.where(jnp.isnan(total).any(), jnp.nan, theta)


def _evaluate_loss(family: str, predictor: Array, count: Array, total: Array) -> tuple[Array, ...]:
    """Return each row's negative log likelihood, and its first two derivatives."""
    if family == "poisson":
        expected = count * jnp.exp(predictor)
        return expected - total * predictor, expected - total, expected
    p, q, failures = jax.nn.sigmoid(predictor), jax.nn.sigmoid(-predictor), count - total
    loss = failures * jax.nn.softplus(predictor) + total * jax.nn.softplus(-predictor)
    return loss, failures * p - total * q, count * p * q
