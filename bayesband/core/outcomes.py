"""A round's further outcomes, such as a cost or a side effect, which go by name beside its reward.

A learner names those that it reads in `outcome_supports`. It is then given exactly those, as the
keyword `outcomes`. Any other learner is never passed that keyword.
"""

import difflib
from collections.abc import Collection, Mapping
from typing import Any

from bayesband.core.arms import Arms
from bayesband.core.capabilities import posterior_of
from bayesband.core.rewards import one_per_row, read_observations
from bayesband.core.tables import align_rows, from_native, is_table
from bayesband.core.validation import Domain
from bayesband.numerics.arrays import as_float

VARIANCE = "_variance"
"""In a summary, an outcome's name with this ending gives the sample variance of that outcome."""


def outcome_supports_of(*holders: object) -> Mapping[str, Domain]:
    """Return the outcomes of the first of `holders` that names any, with their supports."""
    stated = (getattr(holder, "outcome_supports", None) for holder in holders)
    return next((found for found in stated if isinstance(found, Mapping) and found), {})


def accepted_outcomes(policy: object, state: Any) -> Mapping[str, Domain]:
    """Return the outcomes that a policy reads. An engine knows them only once it has a state."""
    return outcome_supports_of(posterior_of(policy, state), policy)


def as_keyword(outcomes: Any) -> dict[str, Any]:
    """Return the keyword that passes outcomes on, or nothing if there are none."""
    return {"outcomes": outcomes} if outcomes else {}


def as_columns(outcomes: Any, leader: Any = None) -> dict[str, Any]:
    """Return a dict or a table of outcomes as a dict of columns, in the order of `leader`."""
    outcomes = {} if outcomes is None else from_native(outcomes)
    if not (isinstance(outcomes, Mapping) or is_table(outcomes)):
        raise ValueError(
            f"outcomes is a {type(outcomes).__name__}, but must go by name, as in "
            'outcomes={"cost": costs}.'
        )
    return {name: align_rows(str(name), column, leader) for name, column in outcomes.items()}


def require_known(name: Any, known: Collection[str], subject: str) -> None:
    """Refuse a name that is no outcome. `subject` begins the message, which goes on with it."""
    if name in known:
        return
    close = difflib.get_close_matches(str(name).lower(), known, n=1)
    raise ValueError(
        f"{subject} {name!r}, but the outcomes are {sorted(known)}. "
        + (
            f"Did you mean {close[0]!r}?"
            if close
            else "Name it in Outcomes(...), or make it an argument of the model and a site of "
            "the same name that observes it in each row."
        )
    )


def require_given(owner: object, outcomes: Collection[str], wanted: Collection[str]) -> None:
    """Refuse outcomes unless they are those that are `wanted`, perhaps with their variances."""
    if "reward" in outcomes:
        raise ValueError('outcomes has a "reward". Pass that as the reward itself.')
    for name in outcomes:
        if str(name).removesuffix(VARIANCE) not in wanted:
            require_known(name, ["reward", *wanted], f"{type(owner).__name__} was given")
    if missing := [name for name in wanted if name not in outcomes]:
        raise ValueError(
            f"{type(owner).__name__} needs the outcome {missing[0]!r} with each reward. Pass "
            f'outcomes={{"{missing[0]}": ...}}.'
        )


def pass_outcomes(owner: object, outcomes: Any, reward: Any, posterior: object) -> dict[str, Any]:
    """Return the keyword that gives a posterior its outcomes, after checking their names."""
    columns = as_columns(outcomes, reward)
    require_given(owner, columns, outcome_supports_of(posterior))
    return as_keyword(columns)


def read_outcomes(
    owner: object,
    played: Arms,
    outcomes: Mapping[str, Any],
    count: Any,
    supports: Mapping[str, Domain],
) -> dict[str, Any] | None:
    """Check the outcomes of an update, and return each as `float[n]`, or None if there are none.

    As with rewards, padding becomes 0 and a bad traced row becomes NaN.
    """
    require_given(owner, outcomes, supports)
    checked = {
        name: read_observations(
            owner, played, values, count, support=supports[name], name=name
        ).mean
        if name in supports
        else as_float(one_per_row(name, values, played))
        for name, values in outcomes.items()
    }
    return checked or None
