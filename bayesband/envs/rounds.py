"""What the built-in environments share."""

from collections.abc import Mapping
from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from bayesband.core.arms import Arms, availability
from bayesband.core.protocols import Environment, Round, implements
from bayesband.core.pytrees import Frozen, as_pytree_function, as_setting, derived
from bayesband.core.validation import FINITE, Domain, Key, as_key
from bayesband.numerics.arrays import as_float


def stochastic_round(arms: Arms, means: Array, rewards: Array) -> Round:
    """Return a round whose regret is counted from the best available mean."""
    best = jnp.max(means, where=availability(arms), initial=-jnp.inf)
    return Round(arms, means, as_float(rewards), best)


def round_with_outcomes(
    plain: Round, outcomes: Mapping[str, Any], utilities: Array | None
) -> Round:
    """Return a round with further outcomes, whose regret is counted in `utilities` if given."""
    if utilities is not None:
        plain = stochastic_round(plain.arms, utilities, plain.rewards)
    return plain._replace(outcomes={name: as_float(x) for name, x in outcomes.items()} or None)


def require_finite_utility(utilities: Array) -> None:
    remedy = "Regret is counted from it. Check the utility at that arm's true means."
    Domain("finite", remedy=remedy).require("The utility", utilities)


def as_table_or_function(name: str, value: Any) -> Any:
    return as_pytree_function(value) if callable(value) else as_setting(name, value, FINITE, (2,))


def require_width(env: object, theta: Array, num_features: int) -> None:
    if theta.shape[-1] != num_features:
        raise ValueError(
            f"{type(env).__name__}'s theta has {theta.shape[-1]} coefficients, but a row has "
            f"{num_features} features. Give one for each feature."
        )


class SharedNoise(Frozen):
    """Only one reward is seen in a plain round, so all its rows can share one random number."""

    has_own_luck: Any = derived()  # Pickles hold this name. It is set for slates.

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(has_own_luck=None)

    def for_slates(self) -> Self:
        return self._replace(has_own_luck=True)

    def _noise_shape(self, means: Array) -> tuple[int, ...]:
        return means.shape if self.has_own_luck else ()


@implements(Environment)
class Stateless(Frozen):
    """An environment whose rounds are independent, so that a run needs no state."""

    def init(self, key: Key, horizon: int) -> None:
        return None

    def step(self, key: Key, state: None, t: Array) -> tuple[None, Round]:
        return None, self._round(as_key(key), t)

    def _round(self, key: Array, t: Array) -> Round:
        raise NotImplementedError
