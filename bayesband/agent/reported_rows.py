"""Checking what an agent is told, and handing it to the policy."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from bayesband.agent.roster import LARGEST_NUMBER, Roster, is_many, require_ordinary
from bayesband.checks import PROPENSITY, Domain, as_numbers, require_one_per_row
from bayesband.observations import read_observations
from bayesband.play import Feedback

# A batch is cut into pieces of these lengths, so that no new length needs compiling.
_PIECES = (4096, 64, 1)
_COUNT = Domain("a whole number from 0 to 1e15", low=0, high=1e15, whole=True)


def read_feedback(roster: Roster, name: Any, given: Feedback) -> tuple[np.ndarray, Feedback]:
    """Each row's arm and numbers. One name, count, variance or probability serves all rows."""
    reward = as_numbers("reward" if given.size is None else "mean", given.reward)
    places = (
        roster.places_of(name) if is_many(name) else np.full(reward.size, roster.place_of(name))
    )
    if reward.ndim > 1 or reward.size != len(places):
        raise ValueError(
            f"There are {len(places)} names, and rewards of shape {reward.shape}. "
            "Give one reward for each name."
        )

    def column(title: str, values: Any, domain: Domain | None) -> np.ndarray | None:
        if values is None:
            return None
        values = as_numbers(title, values)
        require_one_per_row(title, values, len(places))
        if domain:
            domain.require(title, values)
        return np.broadcast_to(values, places.shape)

    return places, Feedback(
        None,
        reward.reshape(-1),
        column("count", given.size, _COUNT),
        column("variance", given.variance, None),
        column("probability", given.propensity, PROPENSITY),
    )


def require_accepted(policy: object, support: Domain, rows: Feedback) -> None:
    if rows.size is None and len(rows.reward) == 1:
        reward = rows.reward[0]
        if abs(reward) <= LARGEST_NUMBER and support.contains(reward):
            return
    read_observations(policy, *rows[:4], support=support)
    require_ordinary("reward", np.where(sizes(rows) > 0, rows.reward, 0))


def sizes(rows: Feedback) -> np.ndarray:
    return np.ones(len(rows.reward)) if rows.size is None else rows.size


def pieces(rows: Feedback) -> Iterator[Feedback]:
    """The rows in order. Nothing is padded, so a policy that ignores `count` is not misled."""
    first, end = 0, len(rows.reward)
    if end == 1:
        yield rows
        return
    for length in _PIECES:
        while end - first >= length:
            part = slice(first, first + length)
            yield jax.tree.map(lambda column, part=part: column[part], rows)
            first += length


def padded(rows: Feedback) -> Feedback:
    """The rows as one batch, for a state that refits on each. Few lengths result."""
    length = len(rows.reward)
    if length == 1:
        return rows
    extra = max(_PIECES[1], 2 ** (length - 1).bit_length()) - length

    def extend(column: np.ndarray) -> np.ndarray:
        return np.concatenate([column, np.repeat(column[-1:], extra, axis=0)])

    return jax.tree.map(extend, rows)._replace(size=np.pad(sizes(rows), (0, extra)))
