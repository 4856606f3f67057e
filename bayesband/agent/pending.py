"""Choices that await their reward, kept for a policy that weights rewards by probability."""

from collections import defaultdict, deque
from collections.abc import Iterable

import numpy as np

MOST_FOR_AN_ARM = 1_000_000
"""Past this many, an arm's oldest choice is taken never to be answered."""
_SEARCHED = 100


class Pending:
    """For each arm's place, the probabilities of its unanswered choices, oldest first."""

    def __init__(self, places: Iterable[int] = (), probabilities: Iterable[float] = ()) -> None:
        self._queues: dict[int, deque[float]] = defaultdict(lambda: deque(maxlen=MOST_FOR_AN_ARM))
        for place, probability in zip(places, probabilities, strict=True):
            self.add(place, probability)

    def add(self, place: int, probability: float) -> None:
        self._queues[place].append(probability)

    def oldest(self, places: np.ndarray) -> np.ndarray:
        """The probability that each row answers, or NaN once its arm has no choice left."""
        queues = {place: iter(self._queues[place]) for place in set(places.tolist())}
        return np.array([next(queues[place], np.nan) for place in places.tolist()])

    def answer(self, places: np.ndarray, probabilities: np.ndarray) -> None:
        """For each row, drop the oldest choice with its probability, or else the oldest of all."""
        for place, probability in zip(places.tolist(), probabilities.tolist(), strict=True):
            queue = self._queues[place]
            # Searching only the oldest keeps a long backlog from slowing every call.
            for position, waiting in zip(range(_SEARCHED), queue, strict=False):
                if waiting == probability:
                    del queue[position]
                    break
            else:
                if queue:
                    queue.popleft()

    def columns(self) -> tuple[np.ndarray, np.ndarray]:
        """The arguments that would make a copy."""
        lengths = [len(queue) for queue in self._queues.values()]
        places = np.repeat(np.array(list(self._queues), int), lengths)
        return places, np.array([p for queue in self._queues.values() for p in queue], float)
