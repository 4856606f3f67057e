"""Utilities, which turn the means of several outcomes into the one number to maximise."""

import inspect
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from bayesband.core.outcomes import require_known
from bayesband.core.pytrees import Frozen, Setting, as_pytree_function, setting, static
from bayesband.core.validation import FINITE
from bayesband.numerics.arrays import as_float


class _OfOneOutcome(Frozen):
    """A built-in utility, which reads the reward and one further outcome."""

    outcome: str = static()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.outcome, str):
            raise ValueError(
                f'{self._name("outcome")} is {self.outcome!r}, but must be a name such as "cost".'
            )

    def _read(self, means: Mapping[str, Any]) -> tuple[Array, Array]:
        for name in "reward", self.outcome:
            require_known(name, means, f"{type(self).__name__} reads")
        return as_float(means["reward"]), as_float(means[self.outcome])


class PerCost(_OfOneOutcome):
    """The utility reward / cost, which is what to maximise while a budget lasts.

    `Thompson(Utility(inference, PerCost("cost")))` is the budgeted Thompson sampling of Xia, Li,
    Qin, Yu and Liu, "Thompson Sampling for Budgeted Multi-armed Bandits" (2015). Give the cost a
    model whose mean is above 0, such as `GammaExponential`.

    Args:
        outcome: the name of the cost.

    Raises:
        ValueError: if that is not text.

    >>> import bayesband as bb
    >>> bb.PerCost("cost")(reward=[1, 3], cost=[2, 4]).tolist()
    [0.5, 0.75]
    """

    def __call__(self, **means: Any) -> Float[Array, " n"]:
        reward, cost = self._read(means)
        return reward / cost


class Guardrail(_OfOneOutcome):
    """The utility that is the reward where an outcome's mean keeps its limit, and less elsewhere.

    An arm that breaks the limit is worth minus the amount by which it does. So if all arms break
    it, the nearest is best. Where some of the compared rewards are negative, twice the lowest is
    added, which keeps such an arm below all that keep the limit.

    Args:
        outcome: the name of the outcome to guard.
        at_most: the highest mean that it may have, or None.
        at_least: the lowest, or None.

    Raises:
        ValueError: if there is no limit, or no mean could keep both.

    >>> import bayesband as bb
    >>> bb.Guardrail("refund", at_most=0.02)(reward=[0.1, 0.3], refund=[0.01, 0.05]).tolist()
    [0.1, -0.03]
    """

    at_most: Setting = setting(FINITE, default=None)
    at_least: Setting = setting(FINITE, default=None)

    def __post_init__(self) -> None:
        super().__post_init__()
        limits = [x for x in (self.at_least, self.at_most) if x is not None]
        if not limits:
            raise ValueError("Guardrail has no limit. Give at_most= or at_least=.")
        if all(isinstance(x, float) for x in limits) and limits[0] > limits[-1]:
            raise ValueError("Guardrail's at_least is above its at_most. Swap them.")

    def __call__(self, **means: Any) -> Float[Array, " n"]:
        reward, guarded = self._read(means)
        excess = jnp.abs(guarded - jnp.clip(guarded, self.at_least, self.at_most))
        lowest = jnp.min(reward, initial=0, where=jnp.isfinite(reward))
        return jnp.where(excess == 0, reward, 2 * lowest - excess)


class Arguments(NamedTuple):
    """The outcomes that a utility takes by name.

    Attributes:
        required: those that it cannot do without.
        optional: those that have a default, or None if it takes any.
    """

    required: tuple[str, ...]
    optional: tuple[str, ...] | None

    def select(self, outcomes: Collection[str]) -> list[str]:
        """Return those of `outcomes` to pass, or refuse a utility that names another or none."""
        for name in self.required:
            require_known(name, outcomes, "The utility reads")
        optional = outcomes if self.optional is None else self.optional
        if names := [name for name in outcomes if name in (*self.required, *optional)]:
            return names
        raise ValueError(
            f"The utility names no outcome. Give it arguments from {sorted(outcomes)}, as in "
            "lambda reward, cost: reward - cost."
        )

    def apply(self, utility: Any, means: Mapping[str, Array]) -> Array:
        """Return `float[n]`, the utility of each row, given each outcome's means."""
        given = {name: means[name] for name in self.select(means)}
        values, (shape, *_) = as_float(utility(**given)), map(jnp.shape, given.values())
        if values.shape != shape:
            raise ValueError(
                f"The utility gave shape {values.shape} for means of shape {shape}. It must give "
                "one number for each row: use jnp.where and jnp.minimum, not `if` and min."
            )
        return values


def read_utility(name: str, utility: Any) -> tuple[Any, Arguments]:
    """Return a utility as a pytree, and the outcomes that it takes."""
    if not callable(utility) or isinstance(utility, type):
        raise ValueError(
            f'{name} is {utility!r}. Pass PerCost("cost"), a Guardrail, or a function such as '
            "lambda reward, cost: reward - cost."
        )
    if isinstance(utility, _OfOneOutcome):
        return utility, Arguments(("reward", utility.outcome), ())
    parameters = inspect.signature(utility).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
    return as_pytree_function(utility), Arguments(
        tuple(p.name for p in named if p.default is p.empty),
        None if takes_any else tuple(p.name for p in named),
    )
