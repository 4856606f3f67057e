"""Taking in one row by a rank-one step, at a cost of d² for d coordinates."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesband.core.observations import Observations
from bayesband.inference.density import ROWS_PER_CALL, Density
from bayesband.inference.laplace.gaussian import SteppedGaussian
from bayesband.inference.tracing.families import Predictors, fisher_information, glm_log_prob
from bayesband.numerics.arrays import fold_rows
from bayesband.numerics.backend import State, is_tracing, matmul, take, to_host

_MAX_STEPS, _TOLERANCE = 200, 1e-4


def step_through(
    step: Callable[..., State], args: tuple, gaussian: State, rows: Any, skips: Array
) -> State:
    """Take in rows by `step(*args, gaussian, row)`, unless it `skips` them as a refit is due.

    A row that cannot be taken in leaves a NaN centre.
    """
    length = len(jax.tree.leaves(rows)[0])
    if is_tracing():
        if length == 1:
            return step(*args, gaussian, take(rows, 0))
        return _step_first(step, args, gaussian, rows, jnp.where(skips, 0, length))
    for first in range(0, 0 if skips else length, ROWS_PER_CALL):
        chunk = take(rows, np.minimum(first + np.arange(ROWS_PER_CALL), length - 1))
        inputs = jax.tree.map(np.asarray, (args, gaussian, chunk))
        gaussian = to_host(_step_first(step, *inputs, min(ROWS_PER_CALL, length - first)))
    return gaussian


@jax.jit(static_argnums=0)
def _step_first(step: Any, args: tuple, gaussian: State, rows: Any, number: Any) -> State:
    return jax.lax.fori_loop(0, number, lambda i, x: step(*args, x, take(rows, i)), gaussian)


def step_by_density(
    density: Density, gaussian: SteppedGaussian, row: Observations
) -> SteppedGaussian:
    """Take in one row of any model. This is exact for a linear Gaussian one."""
    if density.structure.link:
        return _through_predictors(density, gaussian, row)

    def find_terms(coordinates: Array) -> Array:
        terms = density.log_likelihood_by_site(density.constrain_flat(coordinates), row)
        # Each outcome tells of a direction of its own, and so gets a step of its own.
        return terms if density.structure.outcomes else terms.sum(keepdims=True)

    def step(gaussian: SteppedGaussian, number: Array) -> SteppedGaussian:
        return _along_the_score(lambda x: find_terms(x)[number], gaussian, row.count == 0)

    (num_terms,) = jax.eval_shape(find_terms, gaussian.value.centre).shape
    return fold_rows(step, gaussian, np.arange(num_terms))


def _through_predictors(
    density: Density, gaussian: SteppedGaussian, row: Observations
) -> SteppedGaussian:
    link = density.structure.link or ""

    def predict(coordinates: Array, which: int) -> tuple[Array, tuple[Predictors, Array, Array]]:
        found = density.predictors(density.constrain_flat(coordinates), row)
        return found[0][which], found

    gradient, (at, observed, weight) = jax.grad(predict, has_aux=True)(gaussian.value.centre, 0)
    spread = row.squares / jnp.where(row.count > 0, row.count, 1)
    is_possible = jnp.isfinite(observed) & ((link == "normal") | (observed >= 0))
    is_possible &= (link != "logit") | (observed <= at.trials)

    def update(
        gaussian: SteppedGaussian, gradient: Array, which: int, at: Predictors, spread: Array
    ) -> tuple:
        direction, deviation = gaussian.value.project(gradient)

        def moved(shift: Array) -> Predictors:
            return at._replace(**{at._fields[which]: at[which] + deviation * shift})

        def log_likelihood(shift: Array) -> Array:
            return weight * glm_log_prob(link, moved(shift), observed, spread)

        if link == "normal" and which == 0:
            curvature = weight * deviation**2 * fisher_information(link, at)[0]
            shift = jax.grad(log_likelihood)(0.0) / (1 + curvature)
        else:
            shift = _find_line_mode(log_likelihood)
            curvature = weight * deviation**2 * fisher_information(link, moved(shift))[which]
        shift = jnp.where(is_possible, shift, jnp.nan)
        shift, curvature = (jnp.where(weight == 0, 0, x) for x in (shift, curvature))
        narrowed = gaussian.update_along(direction, shift, curvature)
        return narrowed, moved(shift), deviation**2 / (1 + curvature)

    after, at, variance = update(gaussian, gradient, 0, at, spread)
    if not density.structure.learns_scale:
        return after
    # What is still unknown of the location is part of the residual, or the scale would collapse.
    gradient = jax.grad(predict, has_aux=True)(gaussian.value.centre, 1)[0]
    return update(after, gradient, 1, at, spread + variance)[0]


def _along_the_score(
    log_likelihood: Callable[[Array], Array], gaussian: SteppedGaussian, is_padding: Array
) -> SteppedGaussian:
    value, gradient = jax.value_and_grad(log_likelihood)(gaussian.value.centre)
    direction = gaussian.value.project(jnp.where(is_padding, 0, gradient))[0]
    line = matmul(gaussian.value.root, direction)

    def on_line(shift: Array) -> Array:
        return log_likelihood(gaussian.value.centre + shift * line)

    shift = _find_line_mode(on_line)
    curvature = jnp.maximum(-jax.grad(jax.grad(on_line))(shift), 0)
    shift = jnp.where(jnp.isfinite(value + curvature), shift, jnp.nan)
    shift, curvature = (jnp.where(is_padding, 0, x) for x in (shift, curvature))
    return gaussian.update_along(direction, shift, curvature)


class _NewtonState(NamedTuple):
    num_steps: Array
    shift: Array
    low: Array
    high: Array
    last_length: Array


def _find_line_mode(log_likelihood: Callable[[Array], Array]) -> Array:
    """Return the mode of a likelihood times a standard normal, by Newton's method in a bracket."""

    def refine(state: _NewtonState) -> _NewtonState:
        shift = state.shift
        gradient, curvature = jax.jvp(jax.grad(log_likelihood), [shift], [jnp.ones_like(shift)])
        gradient, precision = gradient - shift, 1 + jnp.maximum(-curvature, 0)
        # Where the likelihood overflows, the mode lies back towards the start.
        rises = jnp.where(jnp.isfinite(gradient), gradient > 0, shift < 0)
        low, high = jnp.where(rises, shift, state.low), jnp.where(rises, state.high, shift)
        step = gradient / precision
        is_done = jnp.abs(gradient) < _TOLERANCE * jnp.sqrt(precision)
        converges = ~jnp.isfinite(high - low) | (2 * abs(step) < state.last_length)
        is_useful = (low < shift + step) & (shift + step < high) & converges
        step = jnp.where(is_useful | is_done, step, (low + high) / 2 - shift)
        is_done |= (shift + step == shift) | ~jnp.isfinite(step)
        num_steps = jnp.where(is_done, _MAX_STEPS, state.num_steps + 1)
        return _NewtonState(num_steps, shift + step, low, high, jnp.abs(step))

    zero = jnp.zeros(())
    start = _NewtonState(jnp.int32(0), zero, zero - jnp.inf, zero + jnp.inf, zero + jnp.inf)
    return jax.lax.while_loop(lambda state: state.num_steps < _MAX_STEPS, refine, start).shift
