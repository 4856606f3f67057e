"""Random bits, uniforms and normals that cost one kernel.

On a CPU, `jax.random` runs its cipher as a loop of about a hundred small kernels, which takes
longer than the rest of a round. This is the same cipher, unrolled.
"""

import functools
import inspect
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array
from numpy.polynomial import chebyshev

from bayesband.numerics.arrays import horner
from bayesband.numerics.backend import is_tracing, xp
from bayesband.numerics.layout import batch_last, call_unfused
from bayesband.numerics.sums import GOLDEN_WORD

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_KEY_PARITY = np.uint32(0x1BD11BDA)
# The normal quantile's polynomial spans √2 to √18, beyond which float32 has no uniform.
_MIDDLE, _HALF_WIDTH, _DEGREE = math.sqrt(8), math.sqrt(2), 12


class Noise(NamedTuple):
    """A counter-based source of one draw for each element of an array.

    A draw depends only on the key, the element's number and the stream. So streams are independent,
    and a few elements can be drawn without the others.

    Attributes:
        first: the first word of the key.
        second: its second word.
        element: `uint32[...]`, the number of each element.
    """

    first: Array
    second: Array
    element: Array

    @classmethod
    def of(cls, key: Array, shape: tuple[int, ...] = ()) -> "Noise":
        """Return the noise that `key` gives an array of this shape."""
        words = jax.random.key_data(key)
        return cls(words[0], words[-1], jnp.arange(math.prod(shape), dtype="uint32").reshape(shape))

    def bits(self, stream: int = 0) -> Array:
        """Return as many random bits for each element as a float has: 32, or 64 under x64."""
        return _random_bits(self, np.uint32(stream))

    def uniform(self, stream: int = 0) -> Array:
        """Return uniform draws that are never 0 or 1, so that a quantile at them is finite."""
        info = jnp.finfo(jnp.result_type(float))
        whole = (self.bits(stream) >> info.bits - info.nmant).astype(int)
        return (whole.astype(float) + 0.5) * info.eps

    def normal(self, stream: int = 0) -> Array:
        """Return standard normal draws."""
        if jax.enable_x64.value:
            return math.sqrt(2) * jax.lax.erf_inv(2 * self.uniform(stream) - 1)
        return _normals_from_bits(self.bits(stream))

    def jax_uniform(self) -> Array:
        """Return what `jax.random.uniform` gives for this key and shape."""
        info = jnp.finfo(jnp.result_type(float))
        return (self.bits() >> info.bits - info.nmant).astype(int).astype(float) * info.eps

    def jax_normal(self) -> Array:
        """Return what `jax.random.normal` gives for this key and shape."""
        return _jax_normals_from_uniforms(self.jax_uniform())

    def float32_normal(self) -> Array:
        """Return normal draws of float32's precision, which under x64 is several times quicker."""
        return _normals_from_bits(self.bits().astype("uint32"))


class HostNoise(NamedTuple):
    """What `Noise` draws, by NumPy on the host."""

    words: np.ndarray
    shape: tuple[int, ...]

    def uniform(self, stream: int = 0) -> np.ndarray:
        """Return uniform draws that are never 0 or 1."""
        x, y = _encrypt_on_host(self.words, np.arange(math.prod(self.shape)), stream)
        info = np.finfo(jax.dtypes.canonicalize_dtype(float))
        bits = x.astype(np.uint64) << 32 | y if info.bits == 64 else x ^ y
        return (((bits >> info.bits - info.nmant) + 0.5) * float(info.eps)).reshape(self.shape)

    def normal(self, stream: int = 0) -> np.ndarray:
        """Return standard normal draws."""
        return scipy.special.ndtri(self.uniform(stream))


def noise_for(key: Array, shape: tuple[int, ...] = ()) -> Any:
    """Return the noise of a key, for code that runs both on the host and traced."""
    return Noise.of(key, shape) if is_tracing() else HostNoise(_host_words(key), shape)


def fold_in(key: Array, number: Any) -> Array:
    """Return `jax.random.fold_in(key, number)`, without compiling on the host."""
    return _wrap(_derive_words(key, xp.asarray(number, "uint32")))


def offset_key(key: Array, number: Any) -> Array:
    """Return the key that comes `number` after this one. A cipher makes its noise independent."""
    words = jax.random.key_data(key) if is_tracing() else _host_words(key)
    return _wrap(words + xp.asarray(number, "uint32"))


def substream(key: Array, number: int) -> Array:
    """Return a key far from this one, and from all that counting or `offset_key` makes of it."""
    words = jax.random.key_data(key) if is_tracing() else _host_words(key)
    return _wrap(words + np.array([number * GOLDEN_WORD % 2**32, 0], np.uint32))


def split_key_data(key: Array, number: int) -> Array:
    """Return `uint32[2, number]`, the words of so many new keys."""
    return _derive_words(key, xp.arange(number, dtype="uint32"))


def split_key(key: Array, number: int) -> Array:
    """Return what `jax.random.split(key, number)` does, in one kernel."""
    words = _key_words(Noise.of(key, (number,)))
    return jax.random.wrap_key_data(jnp.stack(words, axis=-1), impl="threefry2x32")


def fold_in_bits(key: Array, number: Array | int, shape: tuple[int, ...]) -> Array:
    """Return `jax.random.bits(jax.random.fold_in(key, number), shape)`, but compile faster."""
    noise, counter = Noise.of(key, shape), jnp.asarray(number, "uint32")
    folded = call_unfused(_threefry_2x32, noise.first, noise.second, counter, np.uint32(0))
    return jnp.bitwise_xor(*_threefry_2x32(*folded, noise.element, np.uint32(0)))


def _derive_words(key: Array, numbers: Any) -> Any:
    if is_tracing():
        return jnp.stack(_key_words(Noise.of(key)._replace(element=numbers)))
    return np.reshape(_encrypt_on_host(_host_words(key), numbers, 0), (2, *numbers.shape))


def _wrap(words: Any) -> Array:
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def _host_words(key: Array) -> np.ndarray:
    return np.asarray(jax.random.key_data(key))


def _encrypt_on_host(words: np.ndarray, element: Any, stream: int) -> tuple[Any, Any]:
    # NumPy warns of overflow in a scalar but not in an array.
    element, counter = np.atleast_1d(element).astype(np.uint32), np.full(1, stream, np.uint32)
    return inspect.unwrap(_threefry_2x32)(words[:1], words[1:], element, counter)


@jax.jit
@batch_last
def _random_bits(noise: Noise, stream: Array) -> Array:
    return call_unfused(_threefry_bits, noise.first, noise.second, noise.element, stream)


@jax.jit
@batch_last
def _key_words(noise: Noise) -> tuple[Array, Array]:
    return call_unfused(_threefry_2x32, noise.first, noise.second, noise.element, np.uint32(0))


@jax.jit
@batch_last
def _normals_from_bits(bits: Array) -> Array:
    # The cipher and the quantile are each a long chain of steps, and a CPU overlaps only so many.
    return call_unfused(_normal_quantile, bits)


@jax.jit
@batch_last
def _jax_normals_from_uniforms(uniform: Array) -> Array:
    low = np.nextafter(uniform.dtype.type(-1), uniform.dtype.type(0))
    centred = jnp.maximum(low, uniform * (1 - low) + low)
    return call_unfused(lambda x: math.sqrt(2) * jax.lax.erf_inv(x), centred)


def _normal_quantile(bits: Array) -> Array:
    """Return √2·erf⁻¹(x) to six digits, as x times a polynomial in √(2 − log(1 − x²)).

    It takes a third of the time of `erf_inv`, which has two branches and a `log1p`.
    """
    x = ((bits >> 9).astype("int32").astype("float32") + 0.5) * 2.0**-22 - 1
    y = (jnp.sqrt(2 - jnp.log((1 - x) * (1 + x))) - _MIDDLE) * (1 / _HALF_WIDTH)
    terms = _fit_normal_quantile()
    return x * (horner(terms[::2], y * y) + y * horner(terms[1::2], y * y))


@functools.cache
def _fit_normal_quantile() -> list[float]:
    """Return the coefficients of the normal quantile's polynomial, by interpolation."""

    def ratio(y: Any) -> Any:
        x = np.sqrt(-np.expm1(2 - (_MIDDLE + _HALF_WIDTH * y) ** 2))
        return math.sqrt(2) * scipy.special.erfinv(x) / x

    return chebyshev.cheb2poly(chebyshev.chebinterpolate(ratio, _DEGREE))[::-1].tolist()


@jax.jit
def _threefry_bits(first: Array, second: Array, element: Array, stream: Array) -> Array:
    x, y = _threefry_2x32(first, second, element, stream)
    return x.astype(jnp.uint64) << 32 | y if jax.enable_x64.value else x ^ y


@jax.jit
def _threefry_2x32(
    first: Array, second: Array, element: Array, stream: Array
) -> tuple[Array, Array]:
    """Encrypt a counter by Threefry-2x32 with 20 rounds (Salmon et al., 2011)."""
    schedule = first, second, first ^ second ^ _KEY_PARITY
    x, y = first + stream, second + element
    for step in range(1, 6):
        for distance in _ROTATIONS[(step - 1) % 2]:
            x = x + y
            y = (y << distance | y >> 32 - distance) ^ x
        x, y = x + schedule[step % 3], y + (schedule[(step + 1) % 3] + step)
    return x, y
