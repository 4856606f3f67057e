"""A running sum that keeps the digits float32 would drop."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from bayesband.numerics.saved_names import saved_as

_NEGLIGIBLE_COUNT = 1e-9
# Multiples of the golden ratio, here in units of 2⁻³², spread evenly between whole numbers.
GOLDEN_WORD = 0x9E3779B9
_EXPONENT_BITS = 0x7F800000


@saved_as("value", "remainder")
class CompensatedSum(NamedTuple):
    """A sum held as `value + remainder`. It counts to about 2⁴⁸, where float32 stops at 2²⁴."""

    value: Array
    remainder: Array

    @classmethod
    def of(cls, start: ArrayLike) -> "CompensatedSum":
        """Return a sum that starts at `start`."""
        value = jnp.asarray(start, dtype=float)
        return cls(value, jnp.zeros_like(value))

    def plus(self, term: Array) -> "CompensatedSum":
        """Add `term` by Knuth's two-sum, which finds the addition's rounding error exactly."""
        rounded = self.value + term
        added = rounded - self.value
        error = (self.value - (rounded - added)) + (term - added) + self.remainder
        value = rounded + error
        return CompensatedSum(value, error - (value - rounded))

    def plus_rounded(self, term: Array) -> "CompensatedSum":
        """Add `term` by Kahan's cheaper sum, which may lose its last digit and no more."""
        corrected = term + self.remainder
        value = self.value + corrected
        return CompensatedSum(value, corrected - (value - self.value))

    def times(self, factor: ArrayLike) -> "CompensatedSum":
        """Return the sum multiplied by `factor`."""
        return CompensatedSum(self.value * factor, self.remainder * factor)

    def minus(self, other: "CompensatedSum") -> Array:
        """Return the difference, which is accurate even when it is tiny beside the two sums."""
        return (self.value - other.value) + (self.remainder - other.remainder)


def add_dithered(total: Array, term: Array, number: Array) -> Array:
    """Add the `number`th of many terms, so that float32's rounding errors cancel on average.

    An offset of up to half the last digit lets a term that is too small count now and then.
    """
    if total.dtype != jnp.float32:
        return total + term
    offset = (number * np.uint32(GOLDEN_WORD)).astype(jnp.int32).astype(total.dtype) / 2.0**32
    power_of_two = (total.view(jnp.int32) & _EXPONENT_BITS).view(total.dtype)
    return total + (term + power_of_two * (offset * jnp.finfo(total.dtype).eps))


def discount_factors(counts: Array, factor: Any) -> Array:
    """Return `factor` for each count, or 0 where next to nothing would be left.

    A count and its total would otherwise underflow at different times, and corrupt their ratio.
    """
    return factor * ~(counts * factor < _NEGLIGIBLE_COUNT)
