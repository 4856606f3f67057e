"""Failures inside a compiled game, which are recorded there and raised once it returns."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesband.core import hints
from bayesband.core.arms import Arms, availability
from bayesband.core.model_binding import find_engines
from bayesband.core.validation import Domain, format_number

_NONE, _NO_ARM, _NAN_SCORE, _BAD_MEAN, _BAD_REWARD, _BAD_SLATE, _BAD_MEASURE = range(7)
# The further outcomes follow, in the order of their names.
_BAD_OUTCOME = 7
_FOR_ENGINES = (
    " Its engine may have met a reward that the model cannot produce, or a mean that is NaN. Give "
    "such rows to fit, which names the cause."
)


class Fault(NamedTuple):
    """The first thing that went wrong in a run: its kind, its round and the number at fault."""

    kind: Array
    t: Array
    value: Array

    @classmethod
    def none(cls) -> "Fault":
        """Return the record of a run in which nothing has gone wrong."""
        return cls(jnp.int32(_NONE), jnp.int32(0), jnp.zeros(()))

    @property
    def happened(self) -> Array:
        """Whether anything went wrong."""
        return self.kind != _NONE

    @property
    def has_nan_score_at_once(self) -> Any:
        """Whether the very first round had a NaN score. The record must be concrete."""
        return (np.asarray(self.kind) == _NAN_SCORE) & (np.asarray(self.t) == 1)

    def check(
        self,
        t: Array,
        arms: Arms,
        *,
        gap: Array,
        has_nan_score: Any,
        is_valid_slate: Any,
        rewards: Array,
        is_refused: Array,
        outcomes: Sequence[tuple[Array, Array]],
    ) -> "Fault":
        """Return the fault of round `t`, unless the run already has one.

        `gap` is the round's regret, and `is_refused` marks those of its `rewards` that the policy
        does not accept. `outcomes` has such a pair for each further outcome.
        """
        # Each line overrides those above it, whose faults may be only its consequence.
        kind, value = jnp.int32(_NONE), jnp.zeros(())
        checked = [*enumerate(outcomes, _BAD_OUTCOME), (_BAD_REWARD, (rewards, is_refused))]
        for number, (values, is_bad) in checked:
            first = jnp.sum(jnp.where(is_bad & (jnp.cumsum(is_bad) == 1), values, 0))
            kind, value = (
                jnp.where(is_bad.any(), number, kind),
                jnp.where(is_bad.any(), first, value),
            )
        kind = jnp.where(jnp.isfinite(gap), kind, _BAD_MEAN)
        kind = jnp.where(is_valid_slate, kind, _BAD_SLATE)
        kind = jnp.where(has_nan_score, _NAN_SCORE, kind)
        kind = jnp.where(availability(arms).any(), kind, _NO_ARM)
        return self._or_else(
            Fault(kind.astype(jnp.int32), t, jnp.where(kind == _BAD_MEAN, gap, value))
        )

    def check_measure(self, t: Array, values: Any) -> "Fault":
        """Return the fault of a measure that gave a NaN, unless the run already has one."""
        is_nan = jnp.stack([jnp.isnan(x).any() for x in jax.tree.leaves(values)]).any()
        kind = jnp.where(is_nan, _BAD_MEASURE, _NONE).astype(jnp.int32)
        return self._or_else(Fault(kind, t, jnp.zeros(())))

    def _or_else(self, now: "Fault") -> "Fault":
        return jax.tree.map(lambda old, new: jnp.where(self.happened, old, new), self, now)


def raise_first_fault(
    faults: Fault, numbers: np.ndarray, policy: object, supports: Mapping[str, Sequence[Domain]]
) -> None:
    """Raise a ValueError for the earliest fault in a batch of runs with these numbers.

    `supports` is what `Game.find_supports` returns.
    """
    faulty = np.flatnonzero(np.asarray(faults.kind))
    if not len(faulty):
        return
    run = faulty[np.asarray(faults.t)[faulty].argmin()]
    fault = jax.tree.map(lambda x: np.asarray(x)[run], faults)
    name = type(policy).__name__
    causes = {
        _NO_ARM: "no arm was available. The environment must offer at least one.",
        _NAN_SCORE: f"{name} gave a NaN score. Check its formula and its settings."
        + _FOR_ENGINES * bool(find_engines(policy))
        + hints.nan_advice(policy),
        _BAD_MEAN: f"the gap to the best mean was {format_number(fault.value)}. The environment's "
        "means, or their utilities, must be finite.",
        _BAD_SLATE: "the selector returned a row that is repeated, unavailable or out of range. "
        "It must return distinct available rows, padded with -1.",
        _BAD_MEASURE: "the measure gave NaN. Guard each division and log in it: an arm may have no "
        "rewards yet.",
    }
    kinds = itertools.chain([_BAD_REWARD], itertools.count(_BAD_OUTCOME))
    for kind, (outcome, domains) in zip(kinds, supports.items(), strict=False):
        domain = next((x for x in domains if not x.contains(fault.value)), domains[0])
        causes[kind] = domain.error_message(f"the {outcome} paid to {name}", fault.value)
    raise ValueError(f"In round {fault.t} of run {numbers[run]}, {causes[fault.kind]}")
