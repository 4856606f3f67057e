"""Gamma and Beta draws of fixed cost. Rejection sampling would wait for a batch's slowest lane.

A gamma variable G of shape a is drawn as its shift, log(G/a), which neither underflows for small
shapes nor loses digits for large ones. With c = 1/√a, Temme (1992) expands its quantile at the
normal score z as

    shift = c·(z P₀(cz) + c P₁(cz) + c³ P₂(cz) + ...).

Four polynomials, fitted to SciPy's quantiles, give the distribution function within 1e-4 for
every shape of 1 or more. Smaller shapes follow from G(a) = G(a + 1)·U^(1/a).
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from bayesband.numerics.arrays import horner
from bayesband.numerics.divergence import from_shift
from bayesband.numerics.layout import any_of, batch_last
from bayesband.numerics.noise import Noise

_TERMS = 12
_REACH = 5.4  # normal scores are clipped here, just beyond any that float32 can draw


@batch_last
def beta_draws(noise: Noise, a: Array, b: Array) -> Array:
    """One draw from Beta(a, b) for each element of two arrays of one shape."""
    return from_shift(a, b, _shifts(noise, a, stream=0) - _shifts(noise, b, stream=2))


@batch_last
def gamma_shifts(noise: Noise, shape: Array) -> Array:
    """log(G/shape) for one draw G ~ Gamma(shape, 1) of each element. It uses streams 0 and 1."""
    return _shifts(noise, shape, stream=0)


@jax.jit
def shift_at_score(shape: Array, z: Array) -> Array:
    """The shift that is exceeded as often as a standard normal exceeds z, for shapes from 1."""
    c, z = jax.lax.rsqrt(shape), jnp.clip(z, -_REACH, _REACH)
    polynomials = [horner(row, c * z / _REACH) for row in _coefficients().tolist()]
    return c * sum(x * y for x, y in zip(_leading_factors(c, z), polynomials, strict=True))


def _shifts(noise: Noise, shape: Array, stream: int) -> Array:
    small = shape < 1
    shift = shift_at_score(shape + small, noise.normal(stream))

    def lowered(shift: Array) -> Array:
        drop = jnp.log(1 + 1 / shape) + jnp.log(noise.uniform(stream + 1)) / shape
        return jnp.where(small, shift + drop, shift)

    return jax.lax.cond(any_of(small), lowered, lambda shift: shift, shift)


def _leading_factors(c: Any, z: Any) -> list[Any]:
    return [z, c, c**3, c**5]


@functools.cache
def _coefficients() -> np.ndarray:
    """By least squares, with more weight where draws are common."""
    grid = np.meshgrid(np.linspace(1 / 32, 1, 32), np.linspace(-_REACH, _REACH, 65))
    c, z = (axis.ravel() for axis in grid)
    shifts = np.log(scipy.special.gammaincinv(c**-2, scipy.special.ndtr(z)) * c**2)
    powers, weight = np.vander(c * z / _REACH, _TERMS), np.exp(-(z**2) / 16)
    terms = np.hstack([(weight * factor)[:, None] * powers for factor in _leading_factors(c, z)])
    return np.linalg.lstsq(terms, weight * shifts / c)[0].reshape(-1, _TERMS)
