"""Calling NumPy from traced code, for the little that needs float64 whatever JAX's precision is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


@dataclass(frozen=True)
class _OnWords:
    """A function of floats that travel as words, since a callback's thread may not have x64 on."""

    function: Callable[..., Sequence[Any]]
    kind: np.dtype
    shapes: tuple[tuple[int, ...], ...]

    def __call__(self, *words: Any) -> list[np.ndarray]:
        floats = (np.asarray(x).view(self.kind).astype(float) for x in words)
        results = self.function(*map(np.reshape, floats, self.shapes))
        return [np.asarray(x, self.kind).ravel().view(np.uint32) for x in results]


def call_on_host(
    function: Callable[..., Sequence[Any]], shapes: Sequence[tuple[int, ...]], *args: Any
) -> list[Array]:
    """Return `function(*args)`, which takes float64 arrays and returns some of these shapes.

    Compiled code is shared only among equal functions, so this should be no fresh closure.
    """
    kind = np.dtype(jnp.result_type(float))
    args = tuple(jnp.asarray(x, kind) for x in args)
    if not any(isinstance(x, jax.core.Tracer) for x in args):
        return [jnp.asarray(x, kind) for x in function(*(np.asarray(x, float) for x in args))]

    width, call = kind.itemsize // 4, _OnWords(function, kind, tuple(x.shape for x in args))
    outline = [jax.ShapeDtypeStruct((width * int(np.prod(x)),), np.uint32) for x in shapes]
    words = (jax.lax.bitcast_convert_type(x, np.uint32).ravel() for x in args)
    results = jax.pure_callback(call, outline, *words, vmap_method="sequential")
    return [
        jax.lax.bitcast_convert_type(x.reshape(*shape, *(width,) * (width > 1)), kind)
        for x, shape in zip(results, shapes, strict=True)
    ]


def has_only_host_calls(jaxpr: Any) -> bool:
    """Return whether a program has callbacks, all of which `call_on_host` made."""
    text = str(jaxpr)
    return text.count("callback=") == text.count(f"{_OnWords.__name__}(") > 0
