"""Choices that await their reward, kept for a policy that weights rewards by probability."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

MOST_FOR_AN_ARM = 1_000_000
"""Past this many, an arm's oldest choice is taken never to be answered."""
_SEARCHED = 100


class _Queue(NamedTuple):
    """`oldest`, and then `log[start:end]`. Later queues append to the same log, past `end`."""

    oldest: tuple[float, ...]
    log: list[float]
    start: int
    end: int

    def first(self, number: int) -> list[float]:
        return [*self.oldest, *self.log[self.start : min(self.start + number, self.end)]][:number]

    def plus(self, probabilities: list[float]) -> "_Queue":
        oldest, log, start, end = self
        if len(log) != end or start > end // 2:
            log, start = log[start:end], 0
        log.extend(probabilities)
        return _Queue(oldest, log, max(start, len(log) - MOST_FOR_AN_ARM), len(log))

    def answered(self, probabilities: list[float]) -> "_Queue":
        """For each, without the oldest choice that had it, or else the oldest of all."""
        oldest, start = list(self.oldest), self.start
        for probability in probabilities:
            # Searching only the oldest keeps a long backlog from slowing every call.
            more = self.log[start : min(start + _SEARCHED - len(oldest), self.end)]
            oldest, start = oldest + more, start + len(more)
            if oldest:
                del oldest[oldest.index(probability) if probability in oldest else 0]
        return self._replace(oldest=tuple(oldest), start=start)


class Pending(NamedTuple):
    """For each arm's place, the probabilities of its unanswered choices. It is a value."""

    queues: dict[int, _Queue]

    def plus(self, places: Iterable[int], probabilities: Iterable[float]) -> "Pending":
        added = {p: self._queue(p).plus(x) for p, x in _by_place(places, probabilities).items()}
        return Pending(self.queues | added)

    def answered(self, places: Iterable[int], probabilities: Iterable[float]) -> "Pending":
        left = {p: self._queue(p).answered(x) for p, x in _by_place(places, probabilities).items()}
        return Pending(self.queues | left)

    def oldest(self, places: np.ndarray) -> np.ndarray:
        """The probability that each row answers, or NaN once its arm has no choice left."""
        wanted = zip(*np.unique(places, return_counts=True), strict=True)
        queues = {place: iter(self._queue(place).first(number)) for place, number in wanted}
        return np.array([next(queues[place], np.nan) for place in places.tolist()])

    def columns(self) -> tuple[np.ndarray, np.ndarray]:
        """What `plus` would make a copy from."""
        queues = [queue.first(_SEARCHED + queue.end) for queue in self.queues.values()]
        places = np.repeat(np.array(list(self.queues), int), list(map(len, queues)))
        return places, np.array([p for queue in queues for p in queue], float)

    def _queue(self, place: int) -> _Queue:
        return self.queues.get(place) or _Queue((), [], 0, 0)


def _by_place(places: Iterable[int], values: Iterable[float]) -> dict[int, list[float]]:
    groups = defaultdict(list)
    for place, value in zip(places, values, strict=True):
        groups[place].append(value)
    return groups
