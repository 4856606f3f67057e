"""Checks of users' input. Concrete values are checked on the host, and tracers pass unchecked."""

import math
import numbers
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesband.core.caller import warn_caller
from bayesband.core.fork import require_usable_jax
from bayesband.core.tables import from_native

Key = Array | int
"""A JAX key, or a seed to make one from."""

MAX_SIZE = 2**31 - 2
"""Rounds, runs and arms are counted in int32."""

_THREEFRY = "threefry2x32"
_LARGEST = {False: float(np.finfo(np.float32).max), True: float(np.finfo(np.float64).max)}


@dataclass(frozen=True)
class Domain:
    """An interval of finite numbers, such as the rewards that a model accepts.

    Attributes:
        description: what the numbers are. It completes the message "... but must be".
        low: the lower bound.
        high: the upper bound.
        open_low: whether `low` itself is excluded.
        open_high: whether `high` itself is excluded.
        whole: whether only whole numbers are allowed.
        remedy: a sentence that is added to the message, to say what to do instead.

    >>> from bayesband.extend import Domain
    >>> Domain("a count of stars from 1 to 5", 1, 5, whole=True).require("reward", [4, 7])
    Traceback (most recent call last):
    ValueError: reward[1] is 7, but must be a count of stars from 1 to 5.
    """

    description: str
    low: float = -math.inf
    high: float = math.inf
    open_low: bool = False
    open_high: bool = False
    whole: bool = False
    remedy: str = ""

    def spans(self, values: Any) -> Any:
        """Test values against the bounds alone, as is right for a mean of whole numbers.

        Args:
            values: `float[...]`, a NumPy or JAX array.

        Returns:
            `bool[...]`, which of them are finite and between the bounds.
        """
        above = values > self.low if self.open_low else values >= self.low
        below = values < self.high if self.open_high else values <= self.high
        return above & below & (abs(values) <= _LARGEST[jax.enable_x64.value])

    def contains(self, values: Any) -> Any:
        """Test which values belong to the domain.

        Args:
            values: `float[...]`, a NumPy or JAX array.

        Returns:
            `bool[...]`, which of them belong.
        """
        inside = self.spans(values)
        return inside & (values == values.round()) if self.whole else inside

    def require(self, name: str, values: Any) -> None:
        """Check concrete values. Traced ones pass unchecked.

        Args:
            name: what the message calls them.
            values: `float[...]`, or one number.

        Raises:
            ValueError: if one is outside the domain. The message names the first.
        """
        if is_traced(values):
            return
        values = np.asarray(values)
        outside = np.argwhere(np.atleast_1d(~self.contains(values)))
        if len(outside):
            position = tuple(outside[0].tolist())[: values.ndim]
            where = f"{name}{list(position)}" if position else name
            raise ValueError(self.error_message(where, values[position]))

    def error_message(self, name: str, value: Any) -> str:
        """Say that a value is outside the domain.

        Args:
            name: what the message calls it.
            value: one number.

        Returns:
            A sentence that says what it must be, followed by the remedy.
        """
        found = f"{name} is {format_number(value)}"
        return f"{found}, but must be {self.description}. {self.remedy}".strip()


FINITE = Domain("a finite number")
POSITIVE = Domain("a finite number above 0", low=0, open_low=True)
NON_NEGATIVE = Domain("a finite number, 0 or more", low=0)
PROBABILITY = Domain("a probability from 0 to 1", low=0, high=1)
OPEN_PROBABILITY = Domain("above 0 and below 1", low=0, high=1, open_low=True, open_high=True)
PROPENSITY = Domain(
    "above 0 and at most 1",
    low=0,
    high=1,
    open_low=True,
    remedy="Pass the probability with which that choice was really made.",
)
COUNT = Domain("a whole number, 0 or more", low=0, whole=True)
POSITIVE_COUNT = Domain("a whole number, 1 or more", low=1, whole=True)


def format_number(number: Any) -> str:
    """Return a number as a user would have typed it."""
    short = f"{float(number):.7g}"
    # 1.00000001 must not be reported as 1.
    return repr(float(number)) if float(short).is_integer() and float(short) != number else short


def is_traced(*trees: Any) -> bool:
    """Return whether any leaf of these pytrees is a JAX tracer."""
    flat = jax.tree.leaves(trees)
    return any(isinstance(leaf, jax.core.Tracer) for leaf in flat)


def as_numbers(name: str, values: Any) -> Any:
    """Return `values` as a new float64 NumPy array or, if they hold a tracer, as a JAX array."""
    if type(values) not in (int, float):
        values = from_native(values)
        _refuse_non_numbers(name, values)
    try:
        if values is not None:
            return np.array(values, dtype=np.float64)
    except OverflowError:
        raise ValueError(f"{name} is too large for a float. Rescale it.") from None
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError):
        return jnp.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        if is_traced(values):
            return jnp.asarray(values, dtype=float)
        raise ValueError(f"{name} must be numbers, in rows of equal length: {error}.") from None
    raise ValueError(f"{name} must be a number, but is None.")


def _refuse_non_numbers(name: str, values: Any) -> None:
    """Refuse masked values, dates and complex numbers, which NumPy would convert silently."""
    entries = [values]
    if isinstance(values, list | tuple) or getattr(values, "dtype", None) == np.dtype(object):
        flat = values if isinstance(values, list | tuple) else np.ravel(values)
        kinds = set(map(type, flat)) - {int, float, bool, list, np.float64}
        entries += [entry for entry in flat if type(entry) in kinds] if kinds else []
    for entry in entries:
        if isinstance(entry, np.ma.MaskedArray) and np.ma.is_masked(entry):
            raise ValueError(f"{name} has a masked value. Drop that row, or fill it in.")
        if getattr(getattr(entry, "dtype", None), "kind", "") in ("m", "M", "c"):
            raise ValueError(
                f"{name} holds {entry.dtype}, but must be real numbers. Divide a duration by its "
                'unit, such as numpy.timedelta64(1, "s"), and drop rows without a value.'
            )


def as_size(name: str, value: Any, *, least: int = 1) -> int:
    """Return `value` as an int. A whole float such as 1e4 is taken too."""
    if is_traced(value):
        raise ValueError(f"{name} sets the size of arrays, so it cannot be traced. Make it static.")
    if isinstance(value, np.ndarray | Array) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise ValueError(f"{name} is {value!r}, but must be a whole number, {least} or more.")
    sizes = Domain(f"a whole number from {least} to {MAX_SIZE:,}", least, MAX_SIZE, whole=True)
    sizes.require(name, float(value))
    return int(float(value))


def as_key(key: Key) -> Array:
    """Return a Threefry key, since no other kind gives a run the same numbers in any batch."""
    require_usable_jax()
    if isinstance(key, np.ndarray) and key.ndim == 0:
        key = key.item()
    if isinstance(key, numbers.Integral):
        if 0 <= int(key) < 2**31:
            # This equals jax.random.key(key), which would have to compile.
            return jax.random.wrap_key_data(np.uint32([0, key]), impl=_THREEFRY)
        if -(2**31) <= int(key) < 0:
            return jax.random.key(key, impl=_THREEFRY)
        # JAX would drop the high bits of a larger seed, or refuse it.
        words = np.random.SeedSequence([int(key < 0), abs(int(key))]).generate_state(2)
        return jax.random.wrap_key_data(words, impl=_THREEFRY)
    if not isinstance(key, Array | np.ndarray):
        raise ValueError(f"The key is {key!r}. Pass a whole number or jax.random.key(seed) first.")
    if key.ndim == 0 and jnp.issubdtype(key.dtype, jnp.integer):
        return jax.random.key(key, impl=_THREEFRY)
    is_typed = jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key)
    if jax.random.key_impl(key) == _THREEFRY if is_typed else key.shape[-1:] == (2,):
        return jnp.asarray(key)
    return jax.random.wrap_key_data(jax.random.bits(key, (2,), "uint32"), impl=_THREEFRY)


def require_one_per_row(name: str, values: Any, rows: int) -> None:
    """Refuse `values` unless they have one entry a row, or are one number for all rows."""
    if values.shape not in ((), (rows,)):
        raise ValueError(f"{name} has shape {values.shape} for {rows} rows. Give one for each row.")


def require_option(name: str, value: Any, options: Collection[Any]) -> None:
    """Refuse a value that is not one of `options`."""
    if value not in list(options):
        raise ValueError(
            f"{name} is {value!r}, but must be one of {', '.join(map(repr, options))}."
        )


def require_methods(name: str, value: Any, methods: Collection[str], example: str) -> None:
    """Refuse a class, or an object that lacks one of `methods`, and suggest `example`."""
    if isinstance(value, type):
        raise ValueError(f"{name} is the class {value.__name__}. Call it: {value.__name__}(...).")
    missing = [method for method in methods if not hasattr(value, method)]
    if missing:
        raise ValueError(f"{name} is {value!r}, which has no {missing[0]}(). Pass {example}.")


def warn_if_unresolved(name: str, values: Any) -> bool:
    """Warn if JAX's float type cannot tell concrete `values` apart, and return whether it did."""
    if is_traced(values) or np.size(values) < 2:
        return False
    rounding = np.abs(values.astype(jnp.result_type(float)) - values).max()
    offset = np.abs(values).min()
    # A spread below 1e-12 of the offset is float64's own rounding, and rates near 1 have no offset.
    if offset > 1 and 1e-12 * offset < np.ptp(values) < 100 * rounding:
        warn_caller(
            f"{name} lie near {format_number(values.mean())} and differ by only "
            f"{np.ptp(values):.3g}, which float32 cannot resolve. Subtract a common offset, or "
            "turn on jax_enable_x64."
        )
        return True
    return False


def warn_if_too_fine(name: str, means: Any, scales: Any) -> None:
    """Warn when JAX's float type cannot carry normal rewards of these means and scales."""
    if is_traced(means, scales) or not np.any(scales):
        return
    kind, noisy = jnp.finfo(jnp.result_type(float)), np.extract(np.asarray(scales) > 0, scales)
    # Variances and precisions are squares, which a long game then multiplies by its counts.
    is_squarable = kind.tiny**0.4 < noisy.min() and noisy.max() < kind.max**0.4
    if noisy.min() < 100 * kind.eps * np.abs(means).max() or not is_squarable:
        warn_caller(
            f"{name} reach {format_number(np.abs(means).max())} with a scale of "
            f"{format_number(noisy.min())}, which {kind.dtype} cannot carry through a game. "
            "Subtract a common offset and rescale, or turn on jax_enable_x64."
        )
