"""JAX's settings while an agent computes: float64, and the CPU."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax

from bayesband.core.fork import require_usable_jax

Method = TypeVar("Method", bound=Callable[..., Any])


def in_float64(method: Method) -> Method:
    """Run a method in float64 and, unless the user has chosen a device, on the CPU.

    A choice is too small to gain from a GPU, and each worker's first array there would take most of
    the card's memory. A forked process is refused.
    """

    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        require_usable_jax()
        # If Ctrl-C lands within the inner context's own code, the outer one still undoes it.
        with jax.enable_x64(jax.enable_x64.value), jax.enable_x64():
            if jax.default_device.value or (cpu := _find_cpu()) is None:
                return method(*args, **kwargs)
            with jax.default_device(None), jax.default_device(cpu):
                return method(*args, **kwargs)

    return cast(Method, call)


def _find_cpu() -> Any:
    """Return the CPU, or None if it is JAX's default already, or JAX was set up without it."""
    if jax.default_backend() == "cpu":
        return None
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return None
