"""What every call of an agent runs within: float64, in a process where JAX can work."""

import functools
import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
from jax._src.xla_bridge import backends_are_initialized

Method = TypeVar("Method", bound=Callable[..., Any])

_fork = {"had_started": False, "is_stuck": False}


def guarded(method: Method) -> Method:
    """The float64 setting is the thread's own, and is put back."""

    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        if _fork["is_stuck"]:
            raise RuntimeError(
                "This process was forked after JAX had started, and would hang. Start workers with "
                'multiprocessing.get_context("spawn"), or make agents only after the fork.'
            )
        # If Ctrl-C lands within the inner context's own code, the outer one still undoes it.
        with jax.enable_x64(jax.enable_x64.value), jax.enable_x64():
            return method(*args, **kwargs)

    return cast(Method, call)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _fork.update(had_started=backends_are_initialized()),
        after_in_child=lambda: _fork.update(is_stuck=_fork["had_started"]),
    )
