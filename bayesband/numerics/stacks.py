"""Algebra on stacks of small matrices that lie along the first two axes, for NumPy and JAX.

XLA vectorises over the last axis. Ten coefficients do not fill it, but many arms or runs do.
"""

from collections.abc import Callable
from typing import Any

import jax

from bayesband.numerics.backend import is_tracing, matmul, xp
from bayesband.numerics.layout import batch_last, call_unfused

_MAX_SUMMED, _MAX_SUMMED_IN_LANES, _MIN_LANES = 24, 32, 8


def stack_last(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Hand `kernel` the first axis of every array last, and under `vmap` the batch after that."""

    def call(*args: Any) -> Any:
        moved = jax.tree.map(lambda x: xp.moveaxis(x, 0, -1), args)
        results = (batch_last(kernel) if is_tracing() else kernel)(*moved)
        return jax.tree.map(lambda x: xp.moveaxis(x, -1, 0), results)

    return call


def multiply(left: Any, right: Any) -> Any:
    """Return `left @ right`, for `float[m, k, ...]` and `float[k, n, ...]`."""
    if _should_sum(right):
        return call_unfused(lambda x, y: (x[:, :, None] * y).sum(axis=1), left, right)
    stacks = (xp.moveaxis(x, (0, 1), (-2, -1)) for x in (left, right))
    return xp.moveaxis(matmul(*stacks), (-2, -1), (0, 1))


def cross(left: Any, right: Any) -> Any:
    """Return `left.T @ right`, without the copy that XLA makes of a transpose."""
    if _should_sum(right):
        return call_unfused(lambda x, y: (x[:, :, None] * y[:, None]).sum(axis=0), left, right)
    return multiply(left.swapaxes(0, 1), right)


def transform(matrix: Any, vector: Any) -> Any:
    """Return `matrix @ vector`."""
    return multiply(matrix, vector[:, None])[:, 0]


def combine(vector: Any, matrix: Any) -> Any:
    """Return `vector @ matrix`."""
    return cross(matrix, vector[:, None])[:, 0]


def _should_sum(right: Any) -> bool:
    """Return whether a product and a sum are faster than XLA's dot."""
    shorter, longer = sorted(right.shape[:2])
    fills_lanes = right.shape[-1] >= _MIN_LANES and shorter <= _MAX_SUMMED_IN_LANES
    return is_tracing() and (longer <= _MAX_SUMMED or fills_lanes)
