"""Taking in more evidence than importance weights can carry, by tempering it in steps."""

from typing import Any, NamedTuple

import jax
from jax import Array

from bayesband.core.observations import Observations, reweight
from bayesband.inference.density import Density
from bayesband.inference.moves import Tuning, move
from bayesband.inference.pooling import Blocks, pool_rows, select_probe_arms
from bayesband.inference.smc.diagnostics import (
    ParticleHealth,
    group_members,
    measure_autocorrelation,
    measure_disagreement,
)
from bayesband.inference.tracing.latents import Position
from bayesband.inference.tracing.sites import Parameters
from bayesband.numerics.backend import (
    bisect,
    is_tracing,
    map_leading,
    matmul,
    segment_sum,
    take,
    while_loop,
    xp,
)
from bayesband.numerics.noise import fold_in, noise_for, split_key_data
from bayesband.numerics.saved_names import saved_as
from bayesband.numerics.weighted import effective_sample_size, finite_or_neg_inf, normalize_weights

ROWS_PER_BLOCK = 64
# The particles are moved when their effective count falls below this share of them.
_MIN_EFFECTIVE_SHARE = 0.5
_MAX_STEPS = 400
_MAX_PROBED_ARMS, _NUM_PROBED_ROWS = 48, 16


@saved_as("position", "points", "held", "tuning")
class Particles(NamedTuple):
    """Particles without their weights.

    Attributes:
        position: their unconstrained coordinates.
        points: the same, as the values of the model's sites.
        log_likelihood: that of all the rows that they have taken in.
        tuning: the preconditioner and step size of their moves.
    """

    position: Position
    points: Parameters
    log_likelihood: Array
    tuning: Tuning

    @classmethod
    def from_prior(cls, key: Array, density: Density, size: int) -> "Particles":
        """Draw them from the latent sites' own distributions."""
        position = density.draw_prior(split_key_data(key, size))
        tuning = Tuning.of(xp.diag(position.continuous.std(axis=1)))
        return cls(position, density.constrain(position), xp.zeros(size), tuning)

    def take(self, chosen: Any) -> "Particles":
        """Return some of them."""
        each = take((self.position, self.points, self.log_likelihood), (..., chosen))
        return Particles(*each, self.tuning)


class TemperingState(NamedTuple):
    """Weighted particles, and the log likelihood of the evidence that they are to take in."""

    particles: Particles
    log_weights: Array
    health: ParticleHealth
    pending: Array

    @classmethod
    def from_prior(
        cls, key: Array, density: Density, rows: Observations, health: ParticleHealth, size: int
    ) -> "TemperingState":
        """Return draws of the prior, with all the evidence pending."""
        particles = Particles.from_prior(fold_in(key, 2**31 - 1), density, size)
        pending = sum_log_likelihood(density, particles.points, rows)
        if density.structure.has_prior_factors:
            pending = finite_or_neg_inf(pending + density.log_prior_factors(particles.points))
        health = health._replace(effective_count=xp.full((), size, float))
        return cls(particles, xp.zeros(size), health, pending)


class _Progress(NamedTuple):
    num_steps: Array
    power: Array
    state: TemperingState


def is_uneven(log_weights: Array) -> Array:
    """Return whether weights have grown so uneven that the particles must move."""
    return effective_sample_size(log_weights) < _MIN_EFFECTIVE_SHARE * len(log_weights)


def sum_log_likelihood(density: Density, points: Parameters, rows: Observations) -> Array:
    """Return each particle's log likelihood of the rows, or -inf where it is undefined."""
    if is_tracing() and len(rows.count) <= ROWS_PER_BLOCK:
        return finite_or_neg_inf(density.log_likelihood(points, Blocks.of(rows)))
    blocks = pool_rows(density.structure, rows, ROWS_PER_BLOCK)
    return finite_or_neg_inf(density.log_likelihood(points, blocks))


def resample(key: Array, weights: Array, size: int) -> Array:
    """Return the positions of `size` particles, by systematic resampling within each group."""
    members = xp.asarray(group_members(len(weights)), float)
    masses = matmul(members, weights)
    # Each group keeps its size. If one has died out, the others replace it.
    balanced = weights * matmul(members.sum(axis=1) / xp.where(masses > 0, masses, 1), members)
    cumulative = xp.cumsum(balanced)
    ends = xp.ceil(cumulative / cumulative[-1] * size - noise_for(key).uniform()).astype(int)
    chosen = xp.cumsum(segment_sum(xp.ones(len(ends), int), ends, size))
    # Rounding must not pick a particle of no weight.
    return xp.where(weights[chosen] > 0, chosen, weights.argmax())


def temper(
    key: Array,
    density: Density,
    rows: Observations,
    first_new: Any,
    state: TemperingState,
    max_steps: int = _MAX_STEPS,
) -> TemperingState:
    """Take in the pending evidence, with at least one move.

    That is the rows from `first_new` on. If `first_new` is -1, it is all the rows and whatever the
    prior has beyond what `Particles.from_prior` draws from. If the steps run out, the weights
    are left uneven.
    """
    structure, size = density.structure, len(state.pending)
    is_new, is_from_prior = xp.arange(len(rows.count)) >= first_new, first_new < 0
    probes = select_probe_arms(structure, rows, _MAX_PROBED_ARMS, _NUM_PROBED_ROWS)

    def measure(position: Position, is_counted: Array) -> tuple[Parameters, Array, Array]:
        points = density.constrain(position)
        blocks = pool_rows(structure, reweight(rows, is_counted), ROWS_PER_BLOCK)
        return points, density.all_means(points, probes), density.log_likelihood(points, blocks)

    def step(progress: _Progress) -> _Progress:
        state, step_key = progress.state, fold_in(key, progress.num_steps)
        increment = _find_increment(state.log_weights, state.pending, 1 - progress.power)
        weights = normalize_weights(_add_tempered(state.log_weights, state.pending, increment))
        power = xp.minimum(progress.power + increment, 1)

        blocks = pool_rows(structure, reweight(rows, xp.where(is_new, power, 1)), ROWS_PER_BLOCK)
        start = take(state.particles.position, (..., resample(step_key, weights, size)))
        tuning = state.particles.tuning.adapt(state.particles.position, weights)
        factor_power = xp.where(is_from_prior, power, 1)
        moved = move(fold_in(step_key, 1), density, blocks, factor_power, start, tuning)

        # One loop serves three calls, so that the model is compiled once for them.
        positions = jax.tree.map(lambda *x: xp.stack(x), start, moved.position, moved.position)
        counted = xp.stack([is_new & False, ~is_new, is_new])
        points, means, (_, old, new) = map_leading(lambda x: measure(*x), (positions, counted))
        health = state.health.after_move(
            size,
            by_weights=1 / xp.square(weights).sum(),
            correlation=measure_autocorrelation(means[0], means[-1]),
            acceptance=moved.acceptance,
            disagreement=measure_disagreement(means[-1]),
        )
        particles = Particles(moved.position, take(points, -1), old + new, moved.tuning)
        if structure.has_prior_factors:
            new = new + xp.where(is_from_prior, density.log_prior_factors(particles.points), 0)
        state = TemperingState(particles, xp.zeros(size), health, finite_or_neg_inf(new))
        return _Progress(progress.num_steps + 1, power, state)

    def add_the_rest(progress: _Progress) -> Array:
        return _add_tempered(progress.state.log_weights, progress.state.pending, 1 - progress.power)

    def goes_on(progress: _Progress) -> Array:
        num_steps = progress.num_steps
        return (num_steps == 0) | is_uneven(add_the_rest(progress)) & (num_steps < max_steps)

    progress = _Progress(xp.zeros((), int), xp.zeros(()), state)
    progress = while_loop(goes_on, step, progress, "SMC")
    log_weights, health = add_the_rest(progress), progress.state.health
    by_weights = xp.where(is_uneven(log_weights), effective_sample_size(log_weights), size)
    health = health._replace(effective_count=xp.minimum(health.effective_count, by_weights))
    return TemperingState(progress.state.particles, log_weights, health, xp.zeros(size))


def _add_tempered(log_weights: Array, pending: Array, power: Array) -> Array:
    """Add the pending evidence to a power. No power of an impossible row is possible."""
    return log_weights + xp.where(pending > -xp.inf, power * (pending - pending.max()), -xp.inf)


def _find_increment(log_weights: Array, pending: Array, left: Array) -> Array:
    """Return the power that brings the effective count a little below what calls for a move."""

    def effective(log_share: Array) -> Array:
        return effective_sample_size(_add_tempered(log_weights, pending, left * xp.exp(log_share)))

    least = xp.full((), -64.0)
    wanted = 0.8 * xp.minimum(_MIN_EFFECTIVE_SHARE * len(pending), effective(least))
    log_share = bisect(lambda x: effective(x) > wanted, least, xp.ones(()), 10)
    return left * xp.exp(xp.minimum(log_share, 0))
