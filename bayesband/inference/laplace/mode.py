"""The Gaussian at a mode: BFGS steps in its whitened coordinates, then a new Hessian, and so on.

There the Hessian is near the identity, so few steps are needed, and float32 suffices however the
parameters are scaled.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bayesband.core.observations import Observations
from bayesband.inference.density import Density, kernel
from bayesband.inference.laplace.gaussian import Gaussian
from bayesband.inference.pooling import Blocks
from bayesband.inference.tracing.families import fisher_information
from bayesband.inference.tracing.latents import Position
from bayesband.numerics.backend import epsilon, matmul, select, while_loop, xp

# The search ends with a step of under 0.03 standard deviations, from a well-scaled Hessian.
_LAST_DECREMENT, _WELL_SCALED = 1e-3, 30.0
_MAX_EVALUATIONS = 40


class Target(NamedTuple):
    """A log density: the model's on `blocks`, plus `tilt @ coordinates`.

    `prior_scale` has each coordinate's scale, which stands in where the prior is not concave.
    """

    density: Density
    blocks: Blocks
    tilt: Array
    prior_scale: Array


class Mode(NamedTuple):
    """Where a search ended. `log_volume` is relative to the Gaussian that it began with."""

    gaussian: Gaussian
    log_volume: Array
    log_density: Array
    is_found: Array


class _BFGSState(NamedTuple):
    """A search's best point so far. The inverse Hessian is in whitened coordinates."""

    num_evaluations: Array
    centre: Array
    log_density: Array
    gradient: Array
    inverse_hessian: Array
    step_length: Array


def find_mode(target: Target, start: Gaussian, max_hessians: Array) -> Mode:
    """Search for a mode from the centre of `start`."""

    def improve(state: tuple[Array, Mode]) -> tuple[Array, Mode]:
        num_hessians, last = state
        best = _run_bfgs(target, last.gaussian)
        gaussian = last.gaussian._replace(centre=best.centre)
        precision = _whitened_precision(target, gaussian)
        gaussian, log_growth, damping = gaussian.with_precision(precision)
        newton_step = matmul(best.gradient, gaussian.root)
        decrement = matmul(newton_step, newton_step)
        is_near, is_scaled = decrement < _LAST_DECREMENT, precision.max() < _WELL_SCALED
        is_stuck = (best.centre == last.gaussian.centre).all() & (num_hessians > 0)
        has_ended = (is_near | is_stuck) & is_scaled | ~xp.isfinite(best.log_density)
        centre = xp.where(is_near, best.centre + matmul(gaussian.root, newton_step), best.centre)
        mode = Mode(
            gaussian=gaussian._replace(centre=centre),
            log_volume=last.log_volume + log_growth,
            log_density=best.log_density,
            is_found=has_ended & (damping == 0) & (decrement < 1),
        )
        return xp.where(has_ended, max_hessians, num_hessians + 1), mode

    first = xp.zeros((), int), Mode(start, xp.zeros(()), xp.zeros(()), xp.array(False))
    _, mode = while_loop(lambda state: state[0] < max_hessians, improve, first, "Laplace")
    return mode


def _run_bfgs(target: Target, gaussian: Gaussian) -> _BFGSState:
    """Run BFGS. JAX's own cannot begin from a known shape, nor allow for float32's rounding."""
    root, eps = gaussian.root, epsilon()

    def try_step(state: _BFGSState) -> _BFGSState:
        whitened, inverse = matmul(state.gradient, root), state.inverse_hessian
        step = state.step_length * matmul(inverse, whitened)
        centre = state.centre + matmul(root, step)
        value, gradient = target.density.value_and_grad(Position(centre, {}), target.blocks)
        value, gradient = value + matmul(target.tilt, centre), gradient + target.tilt
        predicted, gained = matmul(whitened, step), value - state.log_density
        rounding = 8 * eps * xp.abs(state.log_density)
        rises = (gained >= 0.1 * predicted - rounding) & xp.isfinite(gradient).all()

        change = whitened - matmul(gradient, root)
        curvature, back = matmul(step, change), matmul(inverse, change)
        ahead = (1 + matmul(change, back) / curvature) / 2 * step - back
        updated = inverse + (xp.outer(ahead, step) + xp.outer(step, ahead)) / curvature
        accepted = state._replace(
            centre=centre,
            log_density=value,
            gradient=gradient,
            inverse_hessian=xp.where(curvature > 1e-3 * predicted, updated, inverse),
            step_length=xp.minimum(10 * state.step_length, 1),
        )
        # A rejected step is shortened to the peak of the parabola through both its ends.
        shorter = xp.clip(xp.nan_to_num(predicted / (predicted - gained) / 2), 0.02, 0.5)
        rejected = state._replace(step_length=state.step_length * shorter)
        after = select(rises | (state.num_evaluations == 0), accepted, rejected)
        is_done = ~(xp.square(matmul(after.gradient, root)).sum() > _LAST_DECREMENT / 4)
        return after._replace(
            num_evaluations=xp.where(is_done, _MAX_EVALUATIONS, state.num_evaluations + 1)
        )

    zero, centre = xp.zeros(()), gaussian.centre
    first = _BFGSState(xp.zeros((), int), centre, zero, 0 * centre, xp.eye(len(root)), zero + 1)
    return while_loop(lambda state: state.num_evaluations < _MAX_EVALUATIONS, try_step, first)


def _whitened_precision(target: Target, gaussian: Gaussian) -> Array:
    """Return the prior's Hessian plus the rows' Fisher information or, failing that, Hessian."""
    density, root = target.density, gaussian.root
    prior = -_prior_hessian(density, gaussian.centre)
    diagonal = xp.diag(prior)
    prior = prior + xp.diag(xp.where(diagonal > 0, 0, target.prior_scale**-2 - diagonal))
    of_block = _sum_fisher_information if density.structure.link else _sum_observed_information
    of_rows = target.blocks.sum_over(lambda rows: of_block(density, gaussian, rows))
    return matmul(root.T, matmul(prior, root)) + of_rows


@kernel
def _prior_hessian(density: Density, centre: Array) -> Array:
    return jax.hessian(lambda x: density.log_prior(Position(x, {})))(centre)


@kernel
def _sum_fisher_information(density: Density, gaussian: Gaussian, rows: Observations) -> Array:
    structure, centre = density.structure, gaussian.centre
    used = 1 + structure.learns_scale

    def weigh_jacobian(row: Observations) -> Array:
        def predict(coordinates: Array) -> tuple[Array, Array]:
            at, _, weight = density.predictors(density.constrain_flat(coordinates), row)
            information = weight * fisher_information(structure.link or "", at)
            return jnp.stack([at.location, at.log_scale][:used]), information[:used, None]

        jacobian, information = jax.jacrev(predict, has_aux=True)(centre)
        return jnp.where(information > 0, jnp.sqrt(information) * jacobian, 0)

    whitened = matmul(jax.vmap(weigh_jacobian)(rows).reshape(-1, len(centre)), gaussian.root)
    return matmul(whitened.T, whitened)


@kernel
def _sum_observed_information(density: Density, gaussian: Gaussian, rows: Observations) -> Array:
    def log_likelihood(whitened: Array) -> Array:
        parameters = density.constrain_flat(gaussian.centre + matmul(gaussian.root, whitened))
        return density.log_likelihoods(parameters, rows).sum()

    hessian = jax.hessian(log_likelihood)(jnp.zeros_like(gaussian.centre))
    return jnp.where((rows.count == 0).all(), 0, -hessian)
