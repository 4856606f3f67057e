"""Bases for a policy or a posterior that wraps another, and has the capabilities that it has.

A wrapper changes the evidence. So it never inherits `retract`, `downdate` or smooth scores, nor a
policy's `restart`, all of which would bypass it.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar, cast

from jax import Array

from bayesband.core import hints
from bayesband.core.arms import Arms
from bayesband.core.capabilities import (
    PosteriorSupportsForget,
    PosteriorSupportsNewArms,
    PosteriorSupportsRestart,
    SupportsForget,
    SupportsNewArms,
    SupportsOutcomes,
    SupportsPosterior,
    SupportsProbabilities,
    SupportsRewardSupport,
    reward_support_of,
)
from bayesband.core.outcomes import outcome_supports_of
from bayesband.core.protocols import Policy, Posterior, implements, require_policy
from bayesband.core.pytrees import RELEASED_NAMES, Frozen
from bayesband.core.validation import Domain

Method = TypeVar("Method", bound=Callable[..., Any])


class _Conditional:
    """A method that an object has only while a condition on the object holds."""

    def __init__(self, method: Callable[..., Any], condition: Callable[[Any], Any]) -> None:
        self._method, self._condition = method, condition
        functools.update_wrapper(self, method)  # type: ignore[arg-type]

    def __get__(self, holder: Any, kind: type | None = None) -> Any:
        if holder is not None and not self._condition(holder):
            raise AttributeError(f"This {type(holder).__name__} has no {self._method.__name__}().")
        return self._method.__get__(holder, kind)


def available_if(condition: Callable[[Any], Any]) -> Callable[[Method], Method]:
    """Return a decorator for a method that exists only where `condition(self)` is true."""
    return lambda method: cast(Any, _Conditional(method, condition))


def if_wrapped_has(method: Method) -> Method:
    """Decorate a wrapper's method that exists only where the wrapped object has one of its name."""
    name = RELEASED_NAMES.get(method.__name__, method.__name__)
    return available_if(lambda self: callable(getattr(self._wrapped, name, None)))(method)


@implements(
    SupportsForget,
    SupportsNewArms,
    SupportsOutcomes,
    SupportsPosterior,
    SupportsProbabilities,
    SupportsRewardSupport,
)
class PolicyWrapper(Frozen):
    """A policy around another. A subclass defines `init`, `scores` and `update`.

    Its state keeps the wrapped policy's in a field `inner`, unless it overrides `_inner_state` and
    `_outer_state`.
    """

    policy: Policy

    def __post_init__(self) -> None:
        super().__post_init__()
        require_policy(self._name("policy"), self.policy)

    @property
    def reward_support(self) -> Domain:
        return reward_support_of(self.policy)

    @property
    def outcome_supports(self) -> Mapping[str, Domain]:
        return outcome_supports_of(self.policy)

    @if_wrapped_has
    def probabilities(self, state: Any, arms: Arms) -> Array:
        return self._wrapped.probabilities(self._inner_state(state), arms)

    @if_wrapped_has
    def posterior(self, state: Any) -> Posterior:
        return self._wrapped.posterior(self._inner_state(state))

    @if_wrapped_has
    def forget(self, key: Array, state: Any, factor: Any) -> Any:
        return self._outer_state(state, self._wrapped.forget(key, self._inner_state(state), factor))

    @if_wrapped_has
    def with_arms(self, key: Array, state: Any, arms: Arms) -> Any:
        inner = self._wrapped.with_arms(key, self._inner_state(state), arms)
        return self._outer_state(state, inner)

    @if_wrapped_has
    def init_arms(self, state: Any, arms: Arms, is_new: Array) -> Any:
        init_arms = cast(hints.Method, hints.init_arms(self.policy))
        return self._outer_state(state, init_arms(self._inner_state(state), arms, is_new))

    @if_wrapped_has
    def restarts(self, state: Any) -> Array:
        """Tell when each arm was restarted, if the wrapped policy restarts arms.

        Args:
            state: the policy's state.

        Returns:
            What the wrapped policy's `restarts` does.
        """
        return self._wrapped.restarts(self._inner_state(state))

    @if_wrapped_has
    def prepare(self, horizon: int) -> Self:
        return self._replace(policy=self._wrapped.prepare(horizon))

    allows_spare_arms = property(lambda self: hints.allows_spare_arms(self.policy))
    _reasons_against = property(lambda self: getattr(self.policy, "_reasons_against", {}))
    num_draws = property(lambda self: hints.num_draws(self.policy))
    plays_one_draw = property(lambda self: hints.plays_one_draw(self.policy))
    ranks_only_first = property(lambda self: hints.ranks_only_first(self.policy))
    stores_rows = property(lambda self: hints.stores_rows(self.policy))
    uses_propensity = property(lambda self: hints.uses_propensity(self.policy))

    @property
    def _wrapped(self) -> Any:
        return self.policy

    def _inner_state(self, state: Any) -> Any:
        return state.inner

    def _outer_state(self, state: Any, inner: Any) -> Any:
        return state._replace(inner=inner)


@implements(Posterior, PosteriorSupportsForget, PosteriorSupportsNewArms, PosteriorSupportsRestart)
class PosteriorWrapper(Frozen):
    """A posterior around another, which it reads unchanged. A subclass defines `update`."""

    inner: Any

    @property
    def num_observations(self) -> Array:
        return self.inner.num_observations

    def sample(self, key: Array, arms: Arms) -> Array:
        return self.inner.sample(key, arms)

    def upper_quantile(self, arms: Arms, tail: Any, *, key: Array | None = None) -> Array:
        return self.inner.upper_quantile(arms, tail, key=key)

    def mean(self, arms: Arms) -> Array:
        return self.inner.mean(arms)

    def draws(self, key: Array, num: int) -> dict[str, Array]:
        return self.inner.draws(key, num)

    @if_wrapped_has
    def forget(self, factor: Any, *, key: Array | None = None) -> Self:
        options = {} if key is None else {"key": key}
        return self._replace(inner=self.inner.forget(factor, **options))

    @if_wrapped_has
    def with_arms(self, key: Array, arms: Arms) -> Self:
        return self._replace(inner=self.inner.with_arms(key, arms))

    @if_wrapped_has
    def restart(self, arms: Array) -> Self:
        return self._replace(inner=self.inner.restart(arms))

    @if_wrapped_has
    def outcome(self, name: str) -> Any:
        return self._replace(inner=self.inner.outcome(name))

    # Each of these raises an AttributeError where the inner posterior lacks it.
    chains = property(lambda self: self.inner.chains)
    collapsed = property(lambda self: self.inner.collapsed)
    deviation = property(lambda self: self.inner.deviation)
    estimate_mean = property(lambda self: self.inner.estimate_mean)
    health = property(lambda self: self.inner.health)
    host_sampler = property(lambda self: self.inner.host_sampler)
    independent = property(lambda self: self.inner.independent)
    independent_given_features = property(lambda self: self.inner.independent_given_features)
    outcome_supports = property(lambda self: self.inner.outcome_supports)
    prefers_unbatched = property(lambda self: hints.prefers_unbatched(self.inner))
    sample_each = property(lambda self: self.inner.sample_each)
    site_dims = property(lambda self: self.inner.site_dims)
    stores_rows = property(lambda self: self.inner.stores_rows)
    subset = property(lambda self: hints.subset(self.inner))

    @property
    def _wrapped(self) -> Any:
        return self.inner
