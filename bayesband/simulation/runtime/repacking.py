"""Gathering the runs that have not stopped into fewer batches, so that no lane plays in vain.

The batches keep their size, and so their compiled code. All have played the same rounds, so they
agree on every array that their runs share.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesband.simulation.runtime.batch import Batch


class Chunk(NamedTuple):
    """A batch, and `int[size]`, the number of each of its runs."""

    batch: Batch
    numbers: np.ndarray


def repack(chunks: list[Chunk]) -> tuple[list[Chunk], list[Chunk]]:
    """Return the chunks that must play on, and those that are over."""
    playing, over, live = [], [], []
    for chunk in chunks:
        final = chunk.batch.final
        assert final is not None
        is_live = np.asarray(final.stopped_at) == 0
        if is_live.any() and not np.asarray(final.fault.kind).any():
            playing.append(chunk)
            live.append(is_live)
        else:
            over.append(chunk)
    needed = math.ceil(np.mean(live, axis=1).sum() - 1e-9) if live else 0
    if needed == len(playing):
        return playing, over
    order = np.argsort(~np.concatenate(live), stable=True).reshape(len(playing), -1)
    regrouped = _regroup(playing, order)
    return regrouped[:needed], over + regrouped[needed:]


def _regroup(chunks: list[Chunk], order: np.ndarray) -> list[Chunk]:
    """Return a chunk for each row of `order`, which holds positions among all their runs."""

    def regroup(axis: int | None, *arrays: Any) -> Any:
        if axis is None:
            return arrays
        # NumPy cannot hold a JAX key.
        xp: Any = jnp if jax.dtypes.issubdtype(arrays[0].dtype, jax.dtypes.prng_key) else np
        joined = xp.concatenate(arrays, axis)
        return [joined.take(positions, axis) for positions in order]

    layout: Any = jax.tree.structure(chunks[0].batch)
    axes = layout.flatten_up_to(chunks[0].batch.get_axes())
    columns = list(map(regroup, axes, *(jax.tree.leaves(chunk.batch) for chunk in chunks)))
    numbers = np.concatenate([chunk.numbers for chunk in chunks])[order]
    batches = map(layout.unflatten, zip(*columns, strict=True))
    return list(map(Chunk, batches, numbers))
