"""Putting chunks of runs together on the host, where a new number of runs compiles nothing."""

import math
import threading
from typing import Any

import jax
import numpy as np

from bayesband.simulation.runs import Outcome

# A CPU adopts an array that is aligned so, where it would otherwise copy it.
_ALIGNMENT = 64


class Gathered:
    """Takes in chunks as they finish, in place, so that memory never holds the results twice."""

    def __init__(self, num_runs: int, num_checkpoints: int) -> None:
        self._num_runs, self._num_checkpoints = num_runs, num_checkpoints
        self._lock = threading.Lock()
        self._whole: Any = None
        self._kinds_of_key: Any = None

    def add(self, first: int, chunk: Outcome) -> None:
        parts = jax.tree.map(
            lambda x: np.asarray(jax.random.key_data(x) if _is_key(x) else x), chunk
        )
        parts = parts._replace(regret=parts.regret[:, : self._num_checkpoints])
        with self._lock:
            if self._whole is None:
                self._kinds_of_key = jax.tree.map(
                    lambda x: jax.random.key_impl(x) if _is_key(x) else "", chunk
                )
                self._whole = jax.tree.map(self._room_for, parts)
        for whole, part in zip(*map(jax.tree.leaves, (self._whole, parts)), strict=True):
            whole[first : first + len(part)] = part[: self._num_runs - first]

    def outcome(self) -> Outcome:
        def restored(whole: Any, kind: Any) -> Any:
            return jax.random.wrap_key_data(whole, impl=kind) if kind else whole

        return jax.tree.map(restored, self._whole, self._kinds_of_key)

    def _room_for(self, part: np.ndarray) -> np.ndarray:
        shape = self._num_runs, *part.shape[1:]
        size = math.prod(shape) * part.itemsize
        room = np.empty(size + _ALIGNMENT, np.uint8)
        return room[-room.ctypes.data % _ALIGNMENT :][:size].view(part.dtype).reshape(shape)


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
