"""Cutting a game into stretches, between which the host shows progress and hears Ctrl-C."""

import math
import time
from collections.abc import Iterator

_SECONDS_A_STRETCH = 0.2
_MOST_GROWTH = 16
_STRETCHES_IN_STEP = 100


class Pacer:
    """Paces all chunks of one simulation, so that a later one starts with a full stretch.

    With `in_step` it reads no clock, since the hosts of a mesh must make the same calls.
    """

    def __init__(self, horizon: int, in_step: bool):
        self._horizon, self._in_step, self._stopped = horizon, in_step, False
        self._length = math.ceil(horizon / _STRETCHES_IN_STEP) if in_step else 1

    def stop(self) -> None:
        self._stopped = True

    def stretches(self) -> Iterator[range]:
        """The rounds of each. The caller plays one before asking for the next."""
        t = 1
        while t <= self._horizon and not self._stopped:
            began, rounds = time.perf_counter(), range(t, min(t + self._length, self._horizon + 1))
            yield rounds
            t, growth = rounds.stop, _SECONDS_A_STRETCH / max(time.perf_counter() - began, 1e-9)
            if not self._in_step and (len(rounds) >= self._length or growth < 1):
                self._length = max(1, int(len(rounds) * min(growth, _MOST_GROWTH)))
