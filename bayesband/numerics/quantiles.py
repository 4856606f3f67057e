"""Upper quantiles that stay accurate in float32.

Each takes the tail probability rather than the level, since 1 - 1/t rounds to 1.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import betaln, ndtri
from jax.typing import ArrayLike

from bayesband.numerics.arrays import as_float
from bayesband.numerics.divergence import from_shift
from bayesband.numerics.logit_beta import upper_shift


@jax.jit
def beta_upper_quantile(a: ArrayLike, b: ArrayLike, tail: ArrayLike) -> Array:
    """The x with P(Beta(a, b) > x) = tail."""
    a, b = as_float(a), as_float(b)
    return from_shift(a, b, upper_shift(a, b, as_float(tail)))


@jax.jit
def gamma_upper_quantile(shape: ArrayLike, tail: ArrayLike) -> Array:
    """The x with P(Gamma(shape, 1) > x) = tail."""
    shape = as_float(shape)
    return shape * jnp.exp(upper_shift(shape, _far_larger(shape), as_float(tail)))


@jax.jit
def inverse_gamma_upper_quantile(shape: ArrayLike, tail: ArrayLike) -> Array:
    """The x with P(1/Gamma(shape, 1) > x) = tail."""
    shape = as_float(shape)
    return jnp.exp(upper_shift(_far_larger(shape), shape, as_float(tail))) / shape


@jax.jit
def student_upper_quantile(df: ArrayLike, tail: ArrayLike) -> Array:
    """The x with P(T > x) = tail, for Student's t with `df` degrees of freedom."""
    tail = as_float(tail)
    # T²/df is the odds of a Beta(1/2, df/2) variable.
    shift = upper_shift(as_float(0.5), as_float(df) / 2, 2 * jnp.minimum(tail, 1 - tail))
    return jnp.sign(0.5 - tail) * jnp.exp(shift / 2) + _slope_at_median(as_float(df), tail)


def normal_upper_quantile(tail: ArrayLike) -> Array:
    """The x with P(N(0, 1) > x) = tail."""
    return -ndtri(as_float(tail))


@jax.custom_jvp
def _slope_at_median(df: Array, tail: Array) -> Array:
    """Zero, with the derivative that folding the two tails together loses."""
    return jnp.zeros(jnp.broadcast_shapes(df.shape, tail.shape))


@_slope_at_median.defjvp
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    df, tail = primals
    slope = jnp.where(tail == 0.5, -jnp.sqrt(df) * jnp.exp(betaln(0.5, df / 2)), 0)
    return jnp.zeros_like(slope), slope * tangents[1]


def _far_larger(shape: Array) -> Array:
    """Beta odds are a ratio of two gammas. With this shape, the other one is a constant."""
    return 1e8 * jnp.maximum(jax.lax.stop_gradient(shape), 1)
