"""The Bernoulli Kullback-Leibler divergence and its inverse, as functions of a shift in log odds.

With q = 1 - p and x = sigmoid(logit(p) + shift), the divergence is

    d(p, x) = log(q + p exp(shift)) - p shift.

Working with the shift, never with log x, avoids the cancellation that ruins float32 once counts
reach the thousands. As p goes to 0, d/p becomes the Poisson divergence; as q does, d/q becomes
the exponential one.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from bayesband.numerics.arrays import log1p

_SERIES_BELOW = 0.3
_LINEAR_ABOVE = 70.0  # exp overflows float32 at 88, and the divergence is a line long before


class Shifted(NamedTuple):
    """A probability after a shift of its log odds."""

    x: Array
    complement: Array  # 1 - x
    divergence: Array  # d(p, x)
    slope: Array  # x - p, which is also the divergence's derivative in the shift


def shifted(p: Array, q: Array, shift: Array) -> Shifted:
    """Move the log odds of p by `shift`. Both p and q = 1 - p are given, to keep their digits."""
    swap = p > q
    p, q, shift = jnp.where(swap, q, p), jnp.where(swap, p, q), jnp.where(swap, -shift, shift)
    variance, skew, near = p * q, q - p, jnp.abs(shift) < _SERIES_BELOW

    sixth = (1 - 30 * variance + 120 * variance**2) / 720
    fourth = (1 - 6 * variance) / 24 + shift * (skew * (1 - 12 * variance) / 120 + shift * sixth)
    series = variance * shift**2 * (0.5 + shift * (skew / 6 + shift * fourth))

    capped = jnp.minimum(shift, _LINEAR_ABOVE)
    growth = jnp.exp(capped)
    small_excess = shift * (1 + shift * (1 / 2 + shift * (1 / 6 + shift * (1 / 24 + shift / 120))))
    excess = jnp.where(near, small_excess, growth - 1)
    direct = log1p(p * excess) + (shift - capped) - p * shift

    share = 1 / (q + p * growth)
    x, complement, slope = p * growth * share, q * share, variance * excess * share
    return Shifted(
        x=jnp.where(swap, complement, x),
        complement=jnp.where(swap, x, complement),
        divergence=jnp.where(near, series, direct),
        slope=jnp.where(swap, -slope, slope),
    )


def shift_at(p: Array, q: Array, root: Array, steps: int) -> Array:
    """The shift, with the sign of `root`, at which the divergence is p q root²/2.

    One step of Halley's method gives about three digits, and a second all of float32's.
    """
    # Unlike `abs` and `sign`, these keep the slope at 0.
    sign, towards = jnp.where(root > 0, 1.0, -1.0), jnp.where(root > 0, p, q)
    size = sign * root
    # Right to second order near zero, and it has the true slope far from zero.
    guess = towards * size**2 / 2 + log1p(size * (1 + size * (2 - towards) / 6))
    shift = sign * guess
    for _ in range(steps):
        at = shifted(p, q, shift)
        reached = jnp.sqrt(at.divergence * (2 / (p * q)))
        # The method is applied to `reached`, which is much straighter than the divergence.
        miss, run = reached - size, reached * (p * q) / at.slope
        bend = run * run * (at.x * at.complement * (1 / (p * q))) - 1
        step = 2 * miss * run * reached / (2 * reached - miss * bend)
        shift = jnp.where(size > 1e-3, shift - step, shift)
    return shift


def from_shift(p: Array, q: Array, shift: Array) -> Array:
    """sigmoid(logit(p) + shift), correctly rounded near 1 as well as near 0."""
    against = q * jnp.exp(-shift)
    return jnp.where(against < p, 1 - against / (p + against), p / (p + against))
