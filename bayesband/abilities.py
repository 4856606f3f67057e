"""Every optional ability, with its signature and who asks for it.

`protocols.py` has what an object must have. These are what it may have besides. A caller asks for
an ability, never for a class: `PolicyAbility.forget.of(policy)` is that method, or None.
"""

# mypy: disable-error-code="empty-body"

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, NewType, Self

from jax import Array

from bayesband.arms import Arms
from bayesband.checks import FINITE, Domain
from bayesband.protocols import Posterior, Response, Round

State = NewType("State", object)
"""A policy's state. A wrapper takes its own off the argument, and puts it back on the result."""


@dataclass(frozen=True)
class Ability:
    name: str
    signature: inspect.Signature | None  # None for an attribute
    asked_by: str
    purpose: str  # completes "X cannot ..."
    default: Any
    forwarded: bool  # whether a wrapper has it whenever what it wraps does

    def of(self, holder: object) -> Any:
        return getattr(holder, self.name, self.default)

    def required_of(self, holder: object, purpose: str = "") -> Any:
        if not hasattr(holder, self.name):
            raise ValueError(
                f"{type(holder).__name__} cannot {purpose or self.purpose}, since it has no "
                f"{self.name}(). Give it that method, or use a built-in one that has it."
            )
        return self.of(holder)


def _method(asked_by: str, purpose: str = "", forwarded: bool = True) -> Callable[[Any], Ability]:
    def declare(stub: Any) -> Ability:
        signature = inspect.signature(stub)
        return Ability(stub.__name__, signature, asked_by, purpose, None, forwarded)

    return declare


def _attribute(
    asked_by: str, default: Any = None, forwarded: bool = True
) -> Callable[[Any], Ability]:
    return lambda stub: Ability(stub.__name__, None, asked_by, "", default, forwarded)


class Chains(NamedTuple):
    """A posterior's draws, for ArviZ. Axes begin [chain, draw]."""

    parameters: dict[str, Array]
    statistics: dict[str, Array] | None = None
    rewards: Any = None  # [row]
    log_likelihood: Any = None  # [chain, draw, row]


class PolicyAbility:
    @_attribute("whatever reads rewards", default=FINITE)
    def reward_support(self) -> Domain:
        """The rewards that it accepts."""

    @_method("make_move, Agent.probabilities")
    def probabilities(self, state: State, arms: Arms) -> Array:
        """Exactly how likely it is to play each row. `update` is then passed the played row's."""

    @_attribute("Agent", default=True)
    def uses_propensity(self) -> bool:
        """False spares an agent from keeping those probabilities until the rewards come."""

    @_method("Agent, simulate, identify_best, replay")
    def posterior(self, state: State) -> Posterior:
        """The posterior that the state holds."""

    @_method("whatever knows the horizon")
    def prepare(self, horizon: int) -> Self:
        """An equivalent policy that holds work done once, so that no run's state has to."""

    @_method("Agent.forget", "forget")
    def forget(self, key: Array, state: State, factor: Any) -> State:
        """The state with `factor` of its evidence."""

    @_method("Agent.add_arm and remove_arm", "take a new arm")
    def with_arms(self, key: Array, state: State, arms: Arms) -> State:
        """The state for the rows now in play. With a posterior, it is not asked after a removal."""

    @_attribute("Agent", default=False)
    def allows_spare_arms(self) -> bool:
        """True if arms that are never offered change nothing. New ones then need no compiling."""

    @_method("Agent.add_arm")
    def welcome(self, state: State, arms: Arms, is_new: Array) -> State:
        """The state once the spare arms marked `is_new` are in play, if they start as no prior."""

    @_method("Agent.retract", "take an observation back", forwarded=False)
    def retract(self, key: Array, state: State, played: Arms, reward: Array) -> State:
        """The state without one observation, or with a NaN if it cannot have held it."""

    @_method("Windowed", forwarded=False)
    def shed(self, state: State, arm: Array, reward: Array, size: Array) -> State:
        """The state without `size`, 0 or 1, of an observation. It must lose no digits."""

    @_method("Restarting", "restart an arm", forwarded=False)
    def restart(self, state: State, arms: Array) -> State:
        """The state without the evidence of the arms that are marked."""

    @_method("Agent.restarts", "tell of restarts")
    def restarts(self, state: State) -> Array:
        """`int[arm, any]`: the numbers of the observations at which each restarted, or 0."""

    @_attribute("Agent.probabilities", default=False)
    def plays_one_draw(self) -> bool:
        """True if its scores are one draw of its posterior, which allows quadrature."""

    @_attribute("Agent.rank, simulate", default=False)
    def ranks_only_first(self) -> bool:
        """True if its scores say nothing of which row is second."""

    @_attribute("Agent", default=False)
    def stores_rows(self) -> bool:
        """True asks for updates outside `jit`, in padded batches, so that the state can grow."""

    @_attribute("Agent.probabilities")
    def num_draws(self) -> int:
        """The draws behind one choice. A policy that has many is scored less often."""

    @_method("bayesband compare", forwarded=False)
    def for_gaussian_arms(self, noise_scale: float) -> Self:
        """The same policy, set for normal rewards."""

    # These three promise that a score rests on its arm's evidence and the round alone. A wrapper
    # changes the evidence, so it does not inherit the promise.

    @_method("simulate, to track scores", forwarded=False)
    def next_round(self, state: State) -> Array:
        """The round that `scores` takes it to be. Each observation must add one."""

    @_method("simulate, to track scores", forwarded=False)
    def scores_in_round(self, state: State, arms: Arms, t: Array) -> Array:
        """What `scores` would be in round `t`, on the evidence in `state`."""

    @_method("simulate, to track scores", forwarded=False)
    def smoothness(self, state: State) -> Array | float | None:
        """1 if scores bend no more than log t or t² do, and less in proportion if they bend more.

        Infinity says that they do not change with t. None declines, and `simulate` then calls
        `scores`.
        """


class InferenceAbility:
    @_attribute("Bayesian policies", default=FINITE)
    def reward_support(self) -> Domain:
        """The rewards that its posteriors accept."""

    @_attribute("Bayesian policies", default=False)
    def allows_spare_arms(self) -> bool:
        """As for a policy."""

    @_attribute("Bayesian policies", default=False, forwarded=False)
    def sheds(self) -> bool:
        """True if its posteriors have `shed`."""


class PosteriorAbility:
    @_attribute("whatever reads rewards")
    def reward_support(self) -> Domain:
        """Overrides the inference's, where that is known only with the arms."""

    @_method("Bayesian policies, Discounted", "forget")
    def forget(self, factor: Any, *, key: Array | None = None) -> Self:
        """`factor` of the evidence and the whole prior. Without a key, no refit is due yet."""

    @_method("Bayesian policies", "take a new arm")
    def with_arms(self, key: Array, arms: Arms) -> Self:
        """The same evidence among more arms."""

    @_method("Bayesian policies", "take an observation back", forwarded=False)
    def retract(self, key: Array, played: Arms, reward: Array) -> Self:
        """As for a policy."""

    @_attribute("Agent", default=False)
    def independent_given_features(self) -> bool:
        """True if rows of different arms are independent, though one arm's rows may differ."""

    @_method("Bayesian policies", forwarded=False)
    def shed(self, arm: Array, reward: Array, size: Array) -> Self:
        """As for a policy."""

    @_method("Bayesian policies", "restart an arm")
    def restart(self, arms: Array) -> Self:
        """As for a policy."""

    @_method("TSUCB")
    def deviation(self, arms: Arms) -> Array:
        """The standard deviation of each row's mean reward."""

    @_method("Agent")
    def among(self, arms: Arms) -> Posterior:
        """That of these rows alone, as arms of their own. What reads it compiles for no room."""

    @_method("Agent.choose_many")
    def sample_each(self, key: Array, arms: Arms) -> Array:
        """As `sample` for rows that are all of different arms, and cheaper under `vmap`."""

    @_attribute("Agent, Discounted", default=False)
    def stores_rows(self) -> bool:
        """As for a policy."""

    @_attribute("probability_best, expected_loss", default=False)
    def independent(self) -> bool:
        """True allows quadrature on each arm's quantiles, in place of draws."""

    @_attribute("BayesUCB", forwarded=False)
    def smoothness(self) -> Array | None:
        """As for a policy, of the quantile at tail 1/t."""

    @_attribute("Agent, advise")
    def collapsed(self) -> Array:
        """Which arms have a posterior of no width."""

    @_attribute("Agent, simulate, replay")
    def health(self) -> Any:
        """An engine's record of whether its fits can be trusted."""

    @_attribute("simulate", default=False)
    def branches(self) -> bool:
        """True if its updates are now and then far dearer. A CPU then plays one run at a time."""

    @_method("to_arviz")
    def chains(self, key: Array) -> Chains:
        """Its own chains, in place of independent draws."""

    @_attribute("to_arviz", default={})
    def site_dims(self) -> dict[str, tuple[str, ...]]:
        """The names of each site's axes."""


class ModelAbility:
    @_method("Gibbs")
    def sweep(
        self, key: Array, parameters: dict[str, Array], played: Arms, reward: Array, count: Array
    ) -> dict[str, Array]:
        """Each latent site redrawn given the rest."""

    @_method("Gibbs")
    def collapsed_prior(
        self, key: Array, arms: Arms, num_chains: int, num_draws: int, num_warmup: int
    ) -> Posterior:
        """A posterior that does its own sweeps."""

    @_attribute("Agent", default=False)
    def shares_one_theta(self) -> bool:
        """True if it is linear with the same coefficients for all arms."""


class EnvironmentAbility:
    @_method("simulate")
    def respond(self, state: Any, offer: Round, rows: Array) -> tuple[Any, Response]:
        """Its answer to the rows that were selected, of which -1 is padding."""

    @_method("simulate, under a selector")
    def for_slates(self) -> Self:
        """The same, with independent luck for each row, if its rows otherwise share theirs."""

    @_attribute("bounds")
    def means(self) -> Array:
        """Each arm's fixed mean."""

    @_attribute("bounds.lai_robbins")
    def distribution(self) -> Any:
        """The NumPyro distribution that the arms pay from."""


def posterior_of(policy: object, state: Any) -> Any:
    """None for a policy that holds none, which then has no ability of a posterior either."""
    posterior = PolicyAbility.posterior.of(policy)
    return None if posterior is None else posterior(state)


def prepared(policy: Any, horizon: int | None) -> Any:
    prepare = PolicyAbility.prepare.of(policy)
    return policy if prepare is None or horizon is None else prepare(horizon)


def accepted_rewards(policy: object, state: Any) -> Domain:
    known_late = PosteriorAbility.reward_support.of(posterior_of(policy, state))
    return known_late or PolicyAbility.reward_support.of(policy)


def stores_rows(policy: object, state: Any) -> bool:
    in_posterior = PosteriorAbility.stores_rows.of(posterior_of(policy, state))
    return bool(in_posterior or PolicyAbility.stores_rows.of(policy))


def has_smooth_scores(policy: object) -> bool:
    needed = PolicyAbility.next_round, PolicyAbility.scores_in_round, PolicyAbility.smoothness
    return all(ability.of(policy) is not None for ability in needed)
