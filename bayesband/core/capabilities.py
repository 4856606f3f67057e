"""The optional capabilities of a policy, a posterior, a model or an environment.

Each is a protocol, and an object has it by defining its member. A caller asks for the capability,
never for a class: `supports(policy, SupportsForget)`. What only makes things faster is in
`hints.py`.
"""

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, TypeVar, cast

from jax import Array
from jaxtyping import Bool, Float, Int

from bayesband.core.arms import Arms
from bayesband.core.protocols import Posterior, Response, Round
from bayesband.core.validation import FINITE, Domain

if TYPE_CHECKING:
    from typing_extensions import TypeIs

Capability = TypeVar("Capability")


class SupportsRewardSupport(Protocol):
    """A policy, inference or posterior that says which rewards it accepts.

    `simulate`, an agent and `read_observations` then refuse all others. Without it, any finite
    number is accepted. A posterior's takes precedence over its policy's.
    """

    @property
    def reward_support(self) -> Domain:
        """The rewards that it accepts."""


class SupportsOutcomes(Protocol):
    """A policy, inference or posterior that learns from further outcomes beside the reward.

    Its `update` and `retract` are then passed `outcomes=`, a dict with `float[n]` for each of them.
    """

    @property
    def outcome_supports(self) -> Mapping[str, Domain]:
        """The values that it accepts for each further outcome, by name."""


class SupportsProbabilities(Protocol):
    """A policy that knows exactly how likely it is to play each row.

    An agent then reports these and not estimates, and `update` is passed the played row's as
    `propensity`.
    """

    def probabilities(self, state: Any, arms: Arms) -> Float[Array, " n"]:
        """Find the probability that each row is played.

        Args:
            state: the policy's state.
            arms: the `n` rows on offer.

        Returns:
            `float[n]`, which sums to 1 and is 0 for a row that is not available.

        Raises:
            ValueError: if the rows do not fit the arms that the state was made for.
        """


class SupportsPosterior(Protocol):
    """A policy that holds a posterior, which summaries, ArviZ and the diagnostics then read."""

    def posterior(self, state: Any) -> Posterior:
        """Take the posterior out of a state.

        Args:
            state: the policy's state.

        Returns:
            The posterior that it holds.
        """


class SupportsForget(Protocol):
    """A policy that can discount its evidence, for `Agent.forget` and `Forgetting`."""

    def forget(self, key: Array, state: Any, factor: Any) -> Any:
        """Discount all evidence so far. A prior is not discounted.

        Args:
            key: a JAX key, for a posterior that must be fitted again.
            state: the policy's state.
            factor: the share of the evidence to keep, from 0 to 1.

        Returns:
            The state in which every observation counts for `factor` of what it did.

        Raises:
            ValueError: if `factor` is out of range, or the policy's posterior cannot forget.
        """


class SupportsNewArms(Protocol):
    """A policy that can take new arms, for `Agent.add_arm`."""

    def with_arms(self, key: Array, state: Any, arms: Arms) -> Any:
        """Extend the state to more arms. The old arms keep their numbers and their evidence.

        A policy without a posterior is also called after an arm is removed.

        Args:
            key: a JAX key, for a posterior that must be fitted again.
            state: the policy's state.
            arms: the rows now in play, with the new `num_arms`.

        Returns:
            The state for these arms.

        Raises:
            ValueError: if a setting is for the old number of arms, or the policy's posterior cannot
                take new arms.
        """


class SupportsRetract(Protocol):
    """A policy that can take an observation back, for `Agent.retract`."""

    def retract(self, key: Array, state: Any, played: Arms, reward: Any) -> Any:
        """Remove one observation.

        Args:
            key: a JAX key, for a posterior that must be fitted again.
            state: the policy's state.
            played: the one row that was played.
            reward: `float[1]`, what it paid.

        Returns:
            The state without it. A NaN in the state says that it cannot have been observed.

        Raises:
            ValueError: if the policy's posterior cannot retract, or stores no such row.
        """


class SupportsRestart(Protocol):
    """A policy that can drop all that it knows of some arms, for `Restarting`."""

    def restart(self, state: Any, arms: Bool[Array, " num_arms"]) -> Any:
        """Drop the evidence of some arms.

        Args:
            state: the policy's state.
            arms: `bool[num_arms]`, the arms to restart.

        Returns:
            The state as if those arms had never been played.

        Raises:
            ValueError: if the policy's posterior cannot restart an arm.
        """


class PosteriorSupportsForget(Protocol):
    """A posterior that can discount its evidence. A Bayesian policy on it can then forget."""

    def forget(self, factor: Any, *, key: Array | None = None) -> Self:
        """Raise the likelihood of all rows so far to the power `factor`. The prior stays whole.

        Args:
            factor: the share of the evidence to keep, from 0 to 1.
            key: a JAX key, with which a refit is done if one is due. Without a key, that is left to
                the next update.

        Returns:
            The discounted posterior.

        Raises:
            ValueError: if `factor` is out of range.
        """


class PosteriorSupportsNewArms(Protocol):
    """A posterior that can take new arms. A Bayesian policy on it then can too."""

    def with_arms(self, key: Array, arms: Arms) -> Self:
        """Extend the posterior to more arms. The old arms keep their numbers and their evidence.

        Args:
            key: a JAX key, for a posterior that must be fitted again.
            arms: the rows now in play, with the new `num_arms`.

        Returns:
            The posterior of the same observations among these arms.

        Raises:
            ValueError: if the model does not suit the new number of arms.
        """


class PosteriorSupportsRetract(Protocol):
    """A posterior that can take an observation back. A Bayesian policy on it then can too."""

    def retract(self, key: Array, played: Arms, reward: Any) -> Self:
        """Remove one observation.

        Args:
            key: a JAX key, for a posterior that must be fitted again.
            played: the one row that was played.
            reward: `float[1]`, what it paid.

        Returns:
            The posterior without it. A NaN in it says that the row cannot have been observed.

        Raises:
            ValueError: if the posterior stores its rows, and this is not one of them.
        """


class PosteriorSupportsRestart(Protocol):
    """A posterior that can return some arms to the prior. A Bayesian policy on it then can too."""

    def restart(self, arms: Bool[Array, " num_arms"]) -> Self:
        """Drop the evidence of some arms.

        Args:
            arms: `bool[num_arms]`, the arms to restart.

        Returns:
            The posterior as if those arms had never been played.
        """


class PosteriorSupportsOutcome(Protocol):
    """A posterior of several outcomes. A `Utility` can then combine them."""

    def outcome(self, name: str) -> Posterior:
        """Give the posterior of one outcome's mean.

        Under one key, the samples of all outcomes are one joint draw.

        Args:
            name: "reward", or the name of a further outcome.

        Returns:
            A posterior whose samples, quantiles and means are of that outcome.

        Raises:
            ValueError: if there is no such outcome.
        """


class SupportsHealth(Protocol):
    """An approximate posterior that says whether it can be trusted.

    `fit`, an agent and `simulate` then warn when it cannot, and `Result.health` holds the record.
    """

    @property
    def health(self) -> Any:
        """The `Diagnostics` of its fits so far."""


class Chains(NamedTuple):
    """A posterior's draws by chain, as ArviZ takes them.

    Attributes:
        parameters: for each site by name, an array `[chain, draw, ...]`.
        statistics: the sampler's own, each `[chain, draw]`, under ArviZ's names.
        rewards: `float[row]`, the observed rewards.
        log_likelihood: `float[chain, draw, row]`, the log likelihood of each of those rows.
    """

    parameters: dict[str, Array]
    statistics: dict[str, Array] | None = None
    rewards: Any = None
    log_likelihood: Any = None


class SupportsChains(Protocol):
    """A posterior that gives `to_arviz` its own chains, in place of independent draws."""

    def chains(self, key: Array) -> Chains:
        """Give the draws by chain.

        Args:
            key: a JAX key, for a posterior that must first draw or be fitted again.

        Returns:
            The `Chains`.

        Raises:
            ValueError: if the posterior is still improper.
        """


class SupportsSweep(Protocol):
    """A model that can redraw its own latent sites, which lets `Gibbs` run it."""

    def sweep(
        self,
        key: Array,
        parameters: dict[str, Array],
        played: Arms,
        reward: Float[Array, " n"],
        count: Float[Array, " n"],
    ) -> dict[str, Array]:
        """Redraw each latent site from its distribution given the others and the data.

        Args:
            key: a JAX key.
            parameters: the present value of each latent site, by name.
            played: the `n` stored rows.
            reward: `float[n]`, each row's mean reward.
            count: `float[n]`, each row's weight. A row with a count of 0 is padding.

        Returns:
            The new value of each latent site, in the same shapes.
        """


class SupportsRespond(Protocol):
    """An environment that reacts to the rows that were chosen, or shows only some rewards."""

    def respond(self, state: Any, offer: Round, rows: Int[Array, " k"]) -> tuple[Any, Response]:
        """Answer a choice.

        Args:
            state: the environment's state, as `step` returned it.
            offer: the `Round` that `step` returned.
            rows: `int[k]`, the positions of the selected rows in order, of which -1 is padding.

        Returns:
            The next state, and the `Response`.
        """


class SupportsMeans(Protocol):
    """An environment whose arms have fixed means, from which `bayesband.bounds` can work.

    For `bounds.lai_robbins` it also needs `distribution`, the NumPyro distribution of the rewards.
    """

    @property
    def means(self) -> Float[Array, " num_arms"]:
        """`float[num_arms]`, each arm's mean reward."""


_PURPOSES = {
    "forget": "forget",
    "with_arms": "take a new arm",
    "retract": "take an observation back",
    "restart": "restart an arm",
}


def supports(holder: object, capability: type[Capability]) -> "TypeIs[Capability]":
    """Return whether `holder` has a capability.

    A method must be callable, so that a field which happens to share its name is not taken for it.
    """
    name, is_method = _member_of(cast(Any, capability))
    member = getattr(holder, name, None)
    return callable(member) if is_method else member is not None


def require(holder: object, capability: type, purpose: str = "") -> Any:
    """Return `holder`, or raise a ValueError if it lacks the capability needed for `purpose`.

    A built-in class that lacks one by its nature says why in `_reasons_against`.
    """
    if supports(holder, capability):
        return holder
    name, _ = _member_of(capability)
    if reason := getattr(holder, "_reasons_against", {}).get(name):
        raise ValueError(f"{type(holder).__name__} cannot {purpose or _PURPOSES[name]}: {reason}")
    raise ValueError(
        f"{type(holder).__name__} cannot {purpose or _PURPOSES[name]}, since it has no {name}(). "
        "Give it that method, or use a built-in one that has it."
    )


def posterior_of(policy: object, state: Any) -> Any:
    """Return the posterior in `state`, or None for a policy that holds none."""
    return policy.posterior(state) if supports(policy, SupportsPosterior) else None


def health_of(policy: object, state: Any) -> Any:
    """Return the diagnostics of the posterior in `state`, or None if it has none."""
    return getattr(posterior_of(policy, state), "health", None)


def reward_support_of(*holders: object) -> Domain:
    """Return the rewards accepted by the first of `holders` that says, or any finite number."""
    stated = (getattr(holder, "reward_support", None) for holder in holders)
    return next((support for support in stated if isinstance(support, Domain)), FINITE)


def accepted_rewards(policy: object, state: Any) -> Domain:
    """Return the rewards that a policy accepts. An engine knows them only once it has a state."""
    return reward_support_of(posterior_of(policy, state), policy)


@functools.cache
def _member_of(capability: Any) -> tuple[str, bool]:
    """Return the name of a capability's one member, and whether that is a method."""
    (name,) = (name for name in vars(capability) if not name.startswith("_"))
    return name, callable(vars(capability)[name])
