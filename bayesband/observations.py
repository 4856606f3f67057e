"""The one reader of rewards, which every `update` calls before it changes anything."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesband.abilities import PolicyAbility
from bayesband.arms import Arms
from bayesband.checks import (
    COUNT,
    NON_NEGATIVE,
    Domain,
    as_numbers,
    is_traced,
    require_one_per_row,
    show,
    warn_if_blurred,
)
from bayesband.frozen import as_setting
from bayesband.labels import aligned
from bayesband.numerics.arrays import as_float

_KEPT_SHARE = Domain("from 0 to 1", 0, 1, remedy="It is the share of the evidence to keep.")


class Observations(NamedTuple):
    """Checked rows, as sufficient statistics. Padding is all zeros."""

    arm: Array
    size: Array
    total: Array
    squares: Array  # summed squared deviations from the row's own mean

    @property
    def mean(self) -> Array:
        return self.total / jnp.where(self.size > 0, self.size, 1)


def read_observations(
    owner: object,
    played: Arms,
    reward: Any,
    count: Any = None,
    variance: Any = None,
    *,
    needs_variance: bool = False,
    support: Domain | None = None,
) -> Observations:
    """Check rows against what `owner` accepts.

    A bad concrete row raises. A bad traced row cannot, so its total becomes NaN: the next choice
    then fails, where it would otherwise rest on wrong evidence.
    """
    require_arms(played)
    count, variance = aligned("count", count, reward), aligned("variance", variance, reward)
    reward = as_numbers("reward", reward)
    reward = one_per_row("reward", reward if reward.ndim else reward[None], played)
    size = one_per_row("count", 1 if count is None else count, played)
    spread = one_per_row("variance", np.nan if variance is None else variance, played)
    support = support or PolicyAbility.reward_support.of(owner)

    xp: Any = jnp if is_traced(reward, size, spread) else np
    with np.errstate(invalid="ignore", over="ignore"):
        total = xp.where(size > 0, size * reward, 0)
        accepted = xp.where(size > 1, support.spans(reward), support.contains(reward))
        if support.whole:
            # The allowance covers a mean that was divided out in float32.
            accepted &= abs(total - total.round()) <= 1e-4 + 4e-7 * abs(total)
            total = total.round()
    accepted |= size == 0
    uses_spread = (size > 1) & (needs_variance or variance is not None)
    spread = xp.where(uses_spread, spread, 0)

    COUNT.require("count", size)
    if needs_variance and variance is None and not is_traced(size) and (size > 1).any():
        raise ValueError(
            f"{type(owner).__name__} needs the spread of rows with a count above 1. "
            "Pass variance=, their sample variance."
        )
    NON_NEGATIVE.require("variance", spread)
    if xp is np:
        _refuse_rewards(owner, support, reward, size, accepted)
        warn_if_blurred("The rewards", reward[size > 0])

    accepted &= COUNT.contains(size) & NON_NEGATIVE.contains(spread)
    total = xp.where(accepted, total, np.nan)
    return Observations(played.index, *map(as_float, (size, total, spread * (size - 1))))


def read_factor(factor: Any) -> Any:
    """The share of the evidence that forgetting keeps."""
    return as_setting("factor", factor, _KEPT_SHARE)


def require_single_rows(rows: Observations, reason: str) -> Observations:
    """Refuse rows that sum up several observations."""
    remedy = f"{reason}: pass them one to a row."
    Domain("0 or 1", low=0, high=1, remedy=remedy).require("count", rows.size)
    return rows._replace(total=jnp.where(rows.size > 1, jnp.nan, rows.total))


def require_arms(played: object) -> None:
    if not isinstance(played, Arms):
        raise ValueError(
            f"played is a {type(played).__name__}, but must be Arms. "
            "For a log of k arms use Arms.independent(k).take(log)."
        )


def one_per_row(name: str, values: Any, played: Arms) -> Any:
    """`values` as a float for each row; a single number stands for all of them."""
    values, rows = as_numbers(name, values), len(played.index)
    require_one_per_row(name, values, rows)
    return (jnp if is_traced(values) else np).broadcast_to(values, (rows,))


def _refuse_rewards(
    owner: object, support: Domain, reward: np.ndarray, size: np.ndarray, accepted: np.ndarray
) -> None:
    if accepted.all():
        return
    row = int(np.argmin(accepted))
    name = f"For {type(owner).__name__}, the reward in row {row}"
    if not np.isfinite(reward[row]):
        raise ValueError(f"{name} is {reward[row]}. Drop that row, or give it a count of 0.")
    if size[row] > 1:
        raise ValueError(
            f"{name} is {show(reward[row])}, which cannot be the mean of {show(size[row])} rewards "
            f"that are each {support.description}. With count=, pass total / count, unrounded."
        )
    raise ValueError(support.complaint(name, reward[row]))
