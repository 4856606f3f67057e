"""Markov moves of many points at once, which leave their distribution as it is.

Every array has the points last, where XLA vectorises. docs/speed.md compares BlackJAX's moves.
"""

import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from bayesband.inference.density import Density
from bayesband.inference.pooling import Blocks
from bayesband.inference.tracing.latents import Position
from bayesband.numerics.backend import (
    fori_loop,
    is_tracing,
    matmul,
    set_at,
    special,
    while_loop,
    xp,
)
from bayesband.numerics.noise import noise_for, offset_key
from bayesband.numerics.saved_names import saved_as
from bayesband.numerics.triangular import factorise

_MIN_MOVES, MAX_MOVES, _MAX_LEAPFROG_STEPS = 2, 12, 24
_TARGET_ACCEPTANCE, _FIRST_STEP_SIZE, _MAX_STEP_SIZE = 0.8, 0.6, 0.9
# Moves go on until no coordinate is more correlated with its start than this.
_MAX_AUTOCORRELATION = 0.3


@saved_as("root", "step_size")
class Tuning(NamedTuple):
    """The preconditioner, which is a square root of the points' covariance, and the step size."""

    root: Array
    step_size: Array

    @classmethod
    def of(cls, root: Array) -> "Tuning":
        """Return the tuning before any move."""
        return cls(root, xp.full((), _FIRST_STEP_SIZE, float))

    def adapt(self, position: Position, weights: Array) -> "Tuning":
        """Fit the covariance of weighted points.

        The last one counts as one draw for each coordinate, so that no direction can collapse.
        """
        points = xp.where(weights > 0, position.continuous, 0)
        old = len(points) / (len(points) + 1 / xp.square(weights).sum())
        deviations = (points - matmul(points, weights)[:, None]) * xp.sqrt((1 - old) * weights)
        columns = xp.hstack([deviations, xp.sqrt(old) * self.root])
        upper: Any = factorise(columns) if is_tracing() else np.linalg.qr(columns.T, "r")
        return self._replace(root=upper.T * xp.where(xp.diag(upper) < 0, -1, 1))


class Moved(NamedTuple):
    """Points after some moves, and the share of the last move's proposals that were accepted."""

    position: Position
    tuning: Tuning
    acceptance: Array


class _HMCState(NamedTuple):
    """The points between two moves. Gradients are in the preconditioned coordinates."""

    position: Position
    log_density: Array
    gradient: Array
    step_size: Array
    acceptance: Array
    num_moves: Array


class _LeapfrogState(NamedTuple):
    coordinates: Array
    momentum: Array
    log_density: Array
    gradient: Array
    initial_log_density: Array
    initial_gradient: Array


def move(
    key: Array,
    density: Density,
    blocks: Blocks,
    factor_power: Any,
    start: Position,
    tuning: Tuning,
    max_moves: int = MAX_MOVES,
) -> Moved:
    """Make Hamiltonian moves and discrete sweeps, until the points have left their starts."""
    root, size = tuning.root, start.continuous.shape[1]
    origin = standardise(stack_coordinates(start))

    def make_move(state: _HMCState) -> _HMCState:
        move_key, position = offset_key(key, state.num_moves), state.position
        noise = noise_for(move_key, (size,))
        if start.discrete:
            position = _sweep_discrete(move_key, density, blocks, factor_power, position)
        # A quarter turn makes a Gaussian forget its start. Unequal steps suit unequal curvature.
        num_steps = xp.minimum(xp.ceil(math.pi / 2 / state.step_size), _MAX_LEAPFROG_STEPS)
        step_size = xp.minimum(state.step_size, math.pi / 2 / num_steps)
        step_size = step_size * (0.6 + 0.8 * noise.uniform(0))
        momentum = noise_for(move_key, state.gradient.shape).normal(1)

        def leapfrog(number: Array, at: _LeapfrogState) -> _LeapfrogState:
            length = xp.where(number > 0, step_size, 0)
            halfway = at.momentum + length / 2 * at.gradient
            coordinates = at.coordinates + matmul(root, length * halfway)
            value, gradient = density.value_and_grad(
                position._replace(continuous=coordinates), blocks, factor_power
            )
            gradient = matmul(root.T, gradient)
            return _LeapfrogState(
                coordinates=coordinates,
                momentum=halfway + length / 2 * gradient,
                log_density=value,
                gradient=gradient,
                initial_log_density=xp.where(number > 0, at.initial_log_density, value),
                initial_gradient=xp.where(number > 0, at.initial_gradient, gradient),
            )

        # Step 0 goes nowhere. It finds the density at the start without a second copy of the code.
        is_known = (state.num_moves > 0) & (not start.discrete)
        known = state.log_density, state.gradient
        end = _LeapfrogState(position.continuous, momentum, *known, *known)
        end = fori_loop(1 * is_known, num_steps.astype(int) + 1, leapfrog, end)
        log_ratio = end.log_density - end.initial_log_density
        log_ratio += (momentum**2 - end.momentum**2).sum(axis=0) / 2
        is_finite = xp.isfinite(end.log_density + end.momentum.sum(axis=0))
        accepted = (xp.log(noise.uniform(2)) < log_ratio) & is_finite
        gradient = xp.where(accepted, end.gradient, end.initial_gradient)
        growth = xp.exp(1.5 * (accepted.mean() - _TARGET_ACCEPTANCE))
        return _HMCState(
            position._replace(continuous=xp.where(accepted, end.coordinates, position.continuous)),
            log_density=xp.where(accepted, end.log_density, end.initial_log_density),
            # A point at the edge of the support has no gradient, and would never leave.
            gradient=xp.where(xp.isfinite(gradient), gradient, 0),
            step_size=xp.clip(state.step_size * growth, 1e-6, _MAX_STEP_SIZE),
            acceptance=accepted.mean(dtype=float),
            num_moves=state.num_moves + 1,
        )

    def goes_on(state: _HMCState) -> Array:
        correlation = (origin * standardise(stack_coordinates(state.position))).mean(axis=1).max()
        is_correlated = correlation > _MAX_AUTOCORRELATION + 2 / math.sqrt(size)
        return ((state.num_moves < _MIN_MOVES) | is_correlated) & (state.num_moves < max_moves)

    zeros = xp.zeros_like(start.continuous)
    state = _HMCState(start, zeros[0], zeros, tuning.step_size, xp.ones(()), xp.zeros((), int))
    state = while_loop(goes_on, make_move, state)
    return Moved(state.position, Tuning(root, state.step_size), state.acceptance)


def stack_coordinates(position: Position) -> Array:
    """Return `float[coordinates, points]`, with the discrete ones too."""
    size = position.continuous.shape[1]
    return xp.vstack([x.reshape(-1, size).astype(float) for x in jax.tree.leaves(position)])


def standardise(values: Array) -> Array:
    """Give each row a mean of 0 and a variance of 1. One that is constant or overflows is all 0."""
    centred = values - values.mean(axis=1, keepdims=True)
    scale = xp.sqrt(xp.square(centred).mean(axis=1, keepdims=True))
    varies = (scale > 0) & (values != values[:, :1]).any(axis=1, keepdims=True)
    return xp.where(varies & xp.isfinite(scale), centred / scale, 0)


def _sweep_discrete(
    key: Array, density: Density, blocks: Blocks, factor_power: Any, start: Position
) -> Position:
    """Propose another value for each discrete coordinate in turn."""
    sites, size = density.structure.discrete, start.continuous.shape[1]
    sizes = [site.size for site in sites]
    num_values = xp.asarray(np.repeat([len(site.values or ()) for site in sites], sizes))
    noise = noise_for(key, (len(num_values), size))
    shifts = (noise.uniform(3) * (num_values[:, None] - 1)).astype(int) + 1
    thresholds = special.logit(noise.uniform(4))

    def to_position(values: Array) -> Position:
        parts = zip(sites, xp.split(values, np.cumsum(sizes)[:-1]), strict=True)
        return start._replace(discrete={s.name: x.reshape(*s.shape, size) for s, x in parts})

    def propose(j: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        values, before = state
        other = xp.where(j < 0, values[j], (values[j] + shifts[j]) % num_values[j])
        proposal = set_at(values, j, other)
        after = density.log_density(to_position(proposal), blocks, factor_power)
        # This is Barker's rule. Metropolis's would flip a value of even odds back and forth.
        accepted = (j < 0) | (thresholds[j] < after - before)
        return xp.where(accepted, proposal, values), xp.where(accepted, after, before)

    # Step -1 proposes nothing, and only finds the density at the start.
    values = xp.vstack([start.discrete[site.name].reshape(-1, size) for site in sites])
    values, _ = fori_loop(-1, len(num_values), propose, (values, xp.zeros(size)))
    return to_position(values)
