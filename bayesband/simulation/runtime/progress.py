"""Cutting a game into segments, between which the host shows progress and hears Ctrl-C."""

import math
import time
from collections.abc import Iterator
from typing import Any

from bayesband.numerics.progress import SECONDS_BEFORE_BAR, make_progress_bar

_SEGMENT_SECONDS = 0.2
_MAX_GROWTH, _MIN_SHORT = 16, 64
_NUM_FIXED_SEGMENTS = 100


class Segments:
    """The rounds of a game, in segments whose length adapts so that each takes a set time.

    All chunks of a simulation iterate over one of these, so a later chunk starts with full
    segments. With `is_fixed` the length does not adapt, since the hosts of a mesh must all make the
    same calls. With `are_short`, a segment is a small share of the rounds before it, so that runs
    which have stopped are soon set aside.
    """

    def __init__(self, horizon: int, is_fixed: bool, are_short: bool = False):
        self._are_short = are_short
        self._horizon, self._is_fixed, self._is_cancelled = horizon, is_fixed, False
        self._length = math.ceil(horizon / _NUM_FIXED_SEGMENTS) if is_fixed else 1

    def cancel(self) -> None:
        """End every iteration after its present segment."""
        self._is_cancelled = True

    def __iter__(self) -> Iterator[range]:
        """Yield the rounds of each segment. The caller plays one before asking for the next."""
        t = 1
        while t <= self._horizon and not self._is_cancelled:
            length = min(self._length, _MIN_SHORT + t // 5) if self._are_short else self._length
            began, rounds = time.perf_counter(), range(t, min(t + length, self._horizon + 1))
            yield rounds
            t, growth = rounds.stop, _SEGMENT_SECONDS / max(time.perf_counter() - began, 1e-9)
            # A segment that the horizon cut short is no reason to change, unless it was too slow.
            if not self._is_fixed and (len(rounds) >= self._length or growth < 1):
                self._length = max(1, int(len(rounds) * min(growth, _MAX_GROWTH)))


def make_round_bar(title: str, num_rounds: int, progress: bool | None) -> Any:
    """Return a tqdm bar of rounds. Unless it was asked for, it shows only on long work."""
    delay = 0 if progress else SECONDS_BEFORE_BAR
    return make_progress_bar(
        title, progress, total=num_rounds, unit=" rounds", unit_scale=True, delay=delay
    )
