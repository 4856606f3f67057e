"""The one reader of rewards, which every `update` calls before it changes anything."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from bayesband.core.arms import Arms
from bayesband.core.capabilities import reward_support_of
from bayesband.core.observations import Observations, observations_of
from bayesband.core.pytrees import as_setting
from bayesband.core.tables import align_rows
from bayesband.core.validation import (
    COUNT,
    NON_NEGATIVE,
    Domain,
    as_numbers,
    format_number,
    is_traced,
    require_one_per_row,
    warn_if_unresolved,
)
from bayesband.numerics.arrays import as_float

_DISCOUNT = Domain("from 0 to 1", 0, 1, remedy="It is the share of the evidence to keep.")


def read_observations(
    owner: object,
    played: Arms,
    reward: Any,
    count: Any = None,
    variance: Any = None,
    *,
    needs_variance: bool = False,
    support: Domain | None = None,
    name: str = "reward",
) -> Observations:
    """Check the arguments of an `update`, and return them as sufficient statistics.

    Every built-in `update` calls this before it changes anything, and yours can too.

    Args:
        owner: the policy or model that will learn from the rows. Messages name its class, and its
            `reward_support` says which rewards are accepted.
        played: the `n` rows that were played.
        reward: `float[n]`, what each paid; with `count`, the mean of its rewards.
        count: `int[n]` or one number, how many rewards each row stands for. None means 1.
        variance: `float[n]` or one number, the sample variance (ddof 1) of each row's rewards.
        needs_variance: whether to refuse a count above 1 that comes without a variance.
        support: the rewards to accept, in place of the owner's.
        name: what messages call the values, if they are a further outcome.

    Returns:
        The `Observations`, in which padding is all zeros. A bad traced row cannot raise, so its
        mean and total are NaN. The next choice then fails, and does not rest on wrong evidence.

    Raises:
        ValueError: if a concrete reward is outside the support, a count or variance is negative,
            or the shapes disagree.

    >>> import bayesband as bb
    >>> played = bb.Arms.independent(2)
    >>> rows = bb.extend.read_observations(bb.BetaBernoulli(), played, [0.25, 1], count=[8, 0])
    >>> rows.count.tolist(), rows.total.tolist()
    ([8.0, 0.0], [2.0, 0.0])
    """
    require_arms(played)
    count, variance = align_rows("count", count, reward), align_rows("variance", variance, reward)
    reward = as_numbers(name, reward)
    reward = one_per_row(name, reward if reward.ndim or name != "reward" else reward[None], played)
    counts = one_per_row("count", 1 if count is None else count, played)
    spread = one_per_row("variance", np.nan if variance is None else variance, played)
    support = support or reward_support_of(owner)

    xp: Any = jnp if is_traced(reward, counts, spread) else np
    with np.errstate(invalid="ignore", over="ignore"):
        total = xp.where(counts > 0, counts * reward, 0)
        accepted = xp.where(counts > 1, support.spans(reward), support.contains(reward))
        if support.whole:
            # The allowance covers a mean that was divided out in float32.
            accepted &= abs(total - total.round()) <= 1e-4 + 4e-7 * abs(total)
            total = total.round()
    accepted |= counts == 0
    uses_spread = (counts > 1) & (needs_variance or variance is not None)
    spread = xp.where(uses_spread, spread, 0)

    COUNT.require("count", counts)
    if needs_variance and variance is None and not is_traced(counts) and (counts > 1).any():
        raise ValueError(
            f"{type(owner).__name__} needs the spread of rows with a count above 1. "
            "Pass variance=, their sample variance."
        )
    NON_NEGATIVE.require("variance", spread)
    if xp is np:
        _refuse_rewards(
            f"For {type(owner).__name__}, the {name}", support, reward, counts, accepted
        )
        warn_if_unresolved(
            "The rewards" if name == "reward" else f"The values of {name}", reward[counts > 0]
        )

    accepted &= COUNT.contains(counts) & NON_NEGATIVE.contains(spread)
    total = xp.where(accepted, total, np.nan)
    with np.errstate(over="ignore", invalid="ignore"):
        counts, total, squares = (
            xp.asarray(x, jnp.result_type(float)) for x in (counts, total, spread * (counts - 1))
        )
        mean = total / xp.where(counts > 0, counts, 1)
    return observations_of(
        played,
        as_float(mean),
        count=as_float(counts),
        squares=as_float(squares),
        total=as_float(total),
    )


def read_factor(factor: Any) -> Any:
    """Check and return the share of the evidence that forgetting keeps."""
    return as_setting("factor", factor, _DISCOUNT)


def require_single_rows(rows: Observations, reason: str) -> Observations:
    """Refuse rows that sum up several observations."""
    remedy = f"{reason}: pass them one to a row."
    xp: Any = np if isinstance(rows.count, np.ndarray) else jnp
    Domain("0 or 1", low=0, high=1, remedy=remedy).require("count", rows.count)
    total = xp.where(rows.count > 1, np.nan, rows.total)
    return rows._replace(mean=total, total=total)


def require_arms(played: object) -> None:
    """Refuse played rows that are not `Arms`, such as a bare list of arm numbers."""
    if not isinstance(played, Arms):
        raise ValueError(
            f"played is a {type(played).__name__}, but must be Arms. "
            "For a log of k arms use Arms.independent(k).take(log)."
        )


def one_per_row(name: str, values: Any, played: Arms) -> Any:
    """Return `values` as a float for each row. A single number stands for all of them."""
    values, rows = as_numbers(name, values), len(played.index)
    require_one_per_row(name, values, rows)
    return (jnp if is_traced(values) else np).broadcast_to(values, (rows,))


def _refuse_rewards(
    subject: str, support: Domain, reward: np.ndarray, counts: np.ndarray, accepted: np.ndarray
) -> None:
    if accepted.all():
        return
    row = int(np.argmin(accepted))
    name = f"{subject} in row {row}"
    if not np.isfinite(reward[row]):
        raise ValueError(f"{name} is {reward[row]}. Drop that row, or give it a count of 0.")
    if counts[row] > 1:
        raise ValueError(
            f"{name} is {format_number(reward[row])}, which cannot be the mean of "
            f"{format_number(counts[row])} rewards that are each {support.description}. "
            "With count=, pass total / count, unrounded."
        )
    raise ValueError(support.error_message(name, reward[row]))
