"""Whether a Gaussian can be trusted, judged arm by arm against the real model.

Along each arm's own line the true density is integrated, which shows a skew. Unless the model is a
generalised linear one, short Markov chains also start at the mode, and show where its mass lies.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from bayesband.inference.laplace.mode import Target
from bayesband.inference.laplace.predictive import Predictive, paired_means
from bayesband.inference.moves import Tuning, move
from bayesband.inference.tracing.latents import Position
from bayesband.numerics.backend import cond, epsilon, fori_loop, is_tracing, matmul, softmax, xp
from bayesband.numerics.noise import fold_in, noise_for
from bayesband.numerics.saved_names import saved_as
from bayesband.numerics.weighted import finite_or_neg_inf

NUM_POINTS = 64
LINE_SCORES = np.linspace(-4, 4, 11)
_NUM_ROUNDS, _NUM_WARMUP_ROUNDS, _MOVES_PER_ROUND = 6, 2, 3
# Chains run while (distinct rows + coordinates) × coordinates is below these, eagerly and in a
# game.
_MAX_EAGER_COST, _MAX_COMPILED_COST = 2**21, 2**17
# The error is in standard deviations. A width that is off by a factor of two counts as much.
_MAX_ERROR = 0.6
# Slight skews add up over coordinates, and do no harm.
_MAX_DIVERGENCE, _MORE_PER_COORDINATE = 1.0, 0.25
_REMEDY = "Try SMC, or NUTS for more than about a hundred parameters."


@saved_as("refits", "doubted", "is_doubted", "divergence", "error", "has_rival")
class GaussianHealth(NamedTuple):
    """Laplace's diagnostics. All but the first two are of the latest refit.

    Attributes:
        refits: how many there were.
        doubted: how many of them failed a check.
        is_doubted: whether this one did.
        divergence: the Gaussian's Kullback-Leibler divergence from the true posterior. It is 0 for
            a net, whose weights lie on curved ridges that its means do not feel.
        error: how far the worst mean reward or parameter lies from the real model's, in standard
            deviations.
        has_rival: whether another mode has real mass and other mean rewards.
    """

    refits: Array
    doubted: Array
    is_doubted: Array
    divergence: Array
    error: Array
    has_rival: Array

    @classmethod
    def unused(cls) -> "GaussianHealth":
        """Return the diagnostics before any refit."""
        zero, no = xp.zeros(()), xp.array(False)
        return cls(zero, zero, no, zero, zero, no)

    def after(
        self, size: int, divergence: Array, error: Array, has_rival: Array
    ) -> "GaussianHealth":
        """Return the diagnostics after a refit of `size` coordinates."""
        divergence, error = (xp.where(xp.isnan(x), xp.inf, x) for x in (divergence, error))
        fails = has_rival | ~is_close(divergence, size) | (error > _MAX_ERROR)
        return GaussianHealth(
            self.refits + 1, self.doubted + fails, fails, divergence, error, has_rival
        )

    @property
    def troubled(self) -> Array:
        """Whether the latest refit failed a check, or most did. Few rows seldom make a Gaussian."""
        return self.is_doubted | (2 * self.doubted > self.refits)

    def warnings_since(self, before: "GaussianHealth") -> Iterator[str]:
        """Yield a message if there has been a refit since `before`, and the latest failed."""
        if self.doubted == before.doubted or not self.is_doubted:
            return
        if self.has_rival:
            yield f"The posterior has several modes, and Laplace holds only one. {_REMEDY}"
        else:
            yield (
                "The posterior is far from Laplace's Gaussian: an estimate is off by "
                f"{self.error:.2g} standard deviations, and their divergence is "
                f"{self.divergence:.3g}. {_REMEDY}"
            )

    def describe_trouble(self) -> tuple[str, str]:
        """Return what went wrong in the troubled runs, and the remedy."""
        return "The posterior was far from Laplace's Gaussian", _REMEDY


def is_close(divergence: Array, size: int) -> Array:
    """Return whether a divergence over `size` coordinates is small enough for a Gaussian."""
    return divergence < _MAX_DIVERGENCE + _MORE_PER_COORDINATE * size


def check_gaussian(
    key: Array, target: Target, predictives: list[Predictive], is_net: Array, is_glm: Array
) -> tuple[Array, Array]:
    """Return the `divergence` and the `error` of `GaussianHealth`, from each outcome's means."""
    (centre, root), blocks = predictives[0].gaussian, target.blocks
    half = noise_for(key, (len(centre), NUM_POINTS // 2)).normal()
    whitened = xp.hstack([half, -half])
    lines = [xp.concatenate([x.along_lines(score) for score in LINE_SCORES]) for x in predictives]
    points = xp.hstack([centre[:, None] + matmul(root, whitened), *(x.T for x in lines)])
    density = target.density.batched(NUM_POINTS)
    log_density, gradient = density.value_and_grad(Position(points, {}), blocks)
    log_density = finite_or_neg_inf(log_density + matmul(target.tilt, points))[:NUM_POINTS]

    divergence = _estimate_divergence(log_density + (whitened**2).sum(axis=0) / 2)
    gradients = xp.split(gradient.T[NUM_POINTS:] + target.tilt, len(lines))
    error = xp.stack(list(map(_compare_along_lines, predictives, lines, gradients))).max()
    cost = (xp.count_nonzero(blocks.rows.count) + float(len(centre))) * len(centre)
    runs_chains = ~is_glm & (cost <= (_MAX_COMPILED_COST if is_tracing() else _MAX_EAGER_COST))
    by_chains = cond(
        runs_chains & xp.isfinite(centre).all(),
        lambda: _compare_with_chains(fold_in(key, 1), target, predictives, is_net),
        lambda: xp.zeros(()),
    )
    return xp.where(is_net, 0, divergence), xp.maximum(error, by_chains)


def _estimate_divergence(log_weights: Array) -> Array:
    """Return the Kullback-Leibler divergence that importance weights show."""
    shifted = log_weights - log_weights.max()
    # Rounding alone makes the weights of very many rows uneven.
    rounding = xp.square(4 * epsilon() * log_weights.max())
    return xp.log(xp.exp(shifted).mean()) - shifted.mean() - rounding


def _compare_along_lines(predictive: Predictive, points: Array, gradient: Array) -> Array:
    """Return the worst row's error, where the posterior is confined to that row's steepest line."""
    shape = len(LINE_SCORES), len(predictive.deviation)
    repeated = jax.tree.map(lambda x: xp.concatenate([x] * shape[0]), predictive.arms)
    real = paired_means(predictive.density, None, (points, repeated)).reshape(shape)
    # With large counts the log density is too coarse in float32, but its gradient is not.
    lines = matmul(predictive.direction, predictive.gaussian.root.T)
    slopes = (gradient.reshape(*shape, -1) * lines).sum(axis=-1)
    rises = (slopes[1:] + slopes[:-1]) / 2 * (LINE_SCORES[1] - LINE_SCORES[0])
    middle = shape[0] // 2
    below, above = -xp.cumsum(rises[:middle][::-1], axis=0)[::-1], xp.cumsum(rises[middle:], axis=0)
    log_density = xp.vstack([below, xp.zeros((1, shape[1])), above])
    errors = measure_line_error(real, predictive.at_scores(LINE_SCORES), log_density)
    return xp.where(predictive.deviation > 0, errors, 0).max()


def measure_line_error(real: Array, approximate: Array, log_density: Array) -> Array:
    """Return each line's error, given `float[scores, lines]` of the means and the real density."""
    middle, gaussian = len(LINE_SCORES) // 2, -(LINE_SCORES[:, None] ** 2) / 2

    def find_moments(values: Array, log_weights: Any) -> tuple[Array, Array]:
        weights = softmax(xp.asarray(log_weights, float).T).T
        values = xp.where(weights > 1e-12, values - approximate[middle], 0)
        mean = (weights * values).sum(axis=0)
        return mean, xp.sqrt((weights * xp.square(values - mean)).sum(axis=0))

    mean, deviation = find_moments(real, finite_or_neg_inf(log_density))
    claimed_mean, claimed_deviation = find_moments(approximate, gaussian)
    resolution = 100 * epsilon() * xp.abs(approximate).max(axis=0)
    errors = _measure_errors(mean - claimed_mean, deviation, claimed_deviation, resolution)
    return xp.maximum(*errors)


def _compare_with_chains(
    key: Array, target: Target, predictives: list[Predictive], is_net: Array
) -> Array:
    """Return the worst error that Hamiltonian chains on the real model show.

    A net's chains mix slowly and its weights mean nothing, so only their mean rewards' shift
    counts.
    """
    (centre, root), density = predictives[0].gaussian, target.density.batched(NUM_POINTS)
    mean, deviation = xp.hstack([xp.stack(each.mean_and_deviation()) for each in predictives])
    claimed_mean = xp.concatenate([mean, centre])
    claimed_deviation = xp.concatenate([deviation, xp.linalg.norm(root, axis=1)])

    def run_round(number: Array, state: tuple[Position, Tuning, Array]) -> tuple:
        start, tuning, sums = state
        position, tuning, _ = move(
            fold_in(key, number), density, target.blocks, 1.0, start, tuning, _MOVES_PER_ROUND
        )
        means = density.all_means(density.constrain(position), predictives[0].arms)
        gaps = xp.vstack([means, position.continuous]) - claimed_mean[:, None]
        moments = xp.stack([gaps.mean(axis=1), xp.square(gaps).mean(axis=1)])
        tuning = tuning.adapt(position, xp.full(NUM_POINTS, 1 / NUM_POINTS))
        return position, tuning, xp.where(number < _NUM_WARMUP_ROUNDS, sums, sums + moments)

    start = Position(xp.tile(centre[:, None], NUM_POINTS), {})
    state = start, Tuning.of(root), xp.zeros((2, len(claimed_mean)))
    *_, sums = fori_loop(0, _NUM_ROUNDS, run_round, state)
    shift, square = sums / (_NUM_ROUNDS - _NUM_WARMUP_ROUNDS)
    spread = xp.sqrt(xp.maximum(square - shift**2, 0))
    resolution = 100 * epsilon() * xp.abs(claimed_mean)
    by_shift, by_width = _measure_errors(shift, spread, claimed_deviation, resolution)
    of_net = xp.where(xp.arange(len(shift)) < len(mean), by_shift, 0) / 2
    return xp.where(is_net, of_net, xp.maximum(by_shift, by_width)).max()


def _measure_errors(
    shift: Array, deviation: Array, claimed_deviation: Array, resolution: Array
) -> tuple[Array, Array]:
    """Return the errors of means and of widths, on the scale of `_MAX_ERROR`."""
    deviation, claimed_deviation = (x + resolution + 1e-30 for x in (deviation, claimed_deviation))
    by_width = _MAX_ERROR * xp.abs(xp.log(claimed_deviation / deviation)) / math.log(2)
    return xp.abs(shift) / deviation, by_width
