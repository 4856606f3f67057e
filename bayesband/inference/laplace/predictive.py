"""Mean rewards under a Gaussian, read through the linearised model as the updates are.

Each row's mean is then a rising function of one standard normal score.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesband.core.arms import Arms
from bayesband.inference.density import Density, row_kernel
from bayesband.inference.laplace.gaussian import Gaussian
from bayesband.inference.tracing.families import inverse_link
from bayesband.numerics.backend import is_tracing, map_leading, matmul, take, xp

SCORES = np.linspace(-8, 8, 129)
_MASSES = np.exp(-(SCORES**2) / 2) / np.exp(-(SCORES**2) / 2).sum()


class Linearisation(NamedTuple):
    """Each row's mean on the scale of its link, if it has one, with a binomial's trials."""

    level: Array
    trials: Array
    gradient: Array


class Predictive:
    """The distribution of the mean rewards of some rows."""

    def __init__(self, density: Density, gaussian: Gaussian, arms: Arms) -> None:
        self.density, self.gaussian, self.arms = density, gaussian, arms
        self._link = density.structure.target.mean_link
        self.linear = linearise(density, gaussian.centre, arms)
        self.direction, self.deviation = gaussian.project(self.linear.gradient)

    def at_draw(self, whitened: Array) -> Array:
        """Return the rows' means at the draw with these whitened coordinates."""
        if self._link is None or not is_tracing():
            return self.at_score(matmul(self.direction, whitened))
        # One directional derivative costs far less than every row's gradient.
        predict = functools.partial(_predict, self.density, arms=self.arms)
        shift = matmul(self.gaussian.root, whitened)
        (level, trials), (change, _) = jax.jvp(predict, [self.gaussian.centre], [shift])
        return inverse_link(self._link, level + change, trials)

    def at_score(self, score: Array) -> Array:
        """Return each row's mean at a normal score, or at one score for each row."""
        if self._link is not None:
            level = self.linear.level + score * self.deviation
            return inverse_link(self._link, level, self.linear.trials)
        # Following the model itself along the steepest line keeps a mean within its bounds.
        return paired_means(self.density, None, (self.along_lines(score), self.arms))

    def at_scores(self, scores: Any) -> Array:
        """Return `float[scores, rows]`."""
        return map_leading(self.at_score, xp.asarray(scores, float), len(scores))

    def along_lines(self, score: Array) -> Array:
        """Return `float[rows, coordinates]`, so far out along each row's steepest line."""
        lines = matmul(self.direction, self.gaussian.root.T)
        return self.gaussian.centre + xp.expand_dims(score, -1) * lines

    def mean_and_deviation(self) -> tuple[Array, Array]:
        """Return each row's posterior mean and standard deviation."""
        if self._link == "normal":
            return self.linear.level, self.deviation
        return find_moments(self.at_scores(SCORES))


def find_moments(values: Array) -> tuple[Array, Array]:
    """Return each row's mean and standard deviation, from `float[scores, rows]` at `SCORES`."""
    median, masses = values[len(SCORES) // 2], xp.asarray(_MASSES, float)
    mean = median + matmul(masses, values - median)
    return mean, xp.sqrt(matmul(masses, xp.square(values - mean)))


def make_score_sampler(directions: Any) -> Callable[[np.random.Generator, int], np.ndarray]:
    """Return a function that gives `float[rows, num]`, draws of `directions @ u` for normal u."""
    # Equal rows get equal draws, and no more normals are drawn than there are distinct rows.
    distinct, copies = np.unique(directions, axis=0, return_inverse=True)
    root = np.transpose(np.linalg.qr(distinct.T, "r"))
    return lambda rng, num: (root @ rng.standard_normal((root.shape[1], num)))[copies.ravel()]


@row_kernel
def linearise(density: Density, centre: Array, arms: Arms) -> Linearisation:
    """Return the rows' levels at a point, and their gradients."""

    def predict_row(coordinates: Array, row: Arms) -> tuple[Array, Array]:
        return take(_predict(density, coordinates, take(row, None)), 0)

    with_gradient = jax.vmap(jax.value_and_grad(predict_row, has_aux=True), (None, 0))
    (level, trials), gradient = with_gradient(centre, arms)
    return Linearisation(level, trials, gradient)


@row_kernel
def paired_means(density: Density, _: None, pairs: tuple[Array, Arms]) -> Array:
    """Return the real model's mean for each row, at coordinates of that row's own."""

    def find_mean(coordinates: Array, row: Arms) -> Array:
        return density.means(density.constrain_flat(coordinates), take(row, None))[0]

    return jax.vmap(find_mean)(*pairs)


def _predict(density: Density, coordinates: Array, arms: Arms) -> tuple[Array, Array]:
    parameters = density.constrain_flat(coordinates)
    if density.structure.target.mean_link is None:
        return density.means(parameters, arms), jnp.ones(len(arms.index))
    at = density.mean_predictors(parameters, arms)
    return at.location, at.trials
