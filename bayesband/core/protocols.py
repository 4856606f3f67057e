"""What a posterior, an inference, a policy and an environment must have.

Nothing needs to inherit from these. What they may have besides is in `capabilities.py`.
"""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import jax
from jax import Array
from jaxtyping import Bool, Float

from bayesband.core.arms import Arms
from bayesband.core.validation import require_methods

Kind = TypeVar("Kind", bound=type)

_SECTIONS = re.compile(r"^(Args|Returns|Raises):$.*", re.MULTILINE | re.DOTALL)
# Only a class that has `SupportsOutcomes` takes this argument, so no protocol declares it.
_OUTCOMES = "outcomes: a dict or table with `float[n]` for each further outcome of the model."


class Posterior(Protocol):
    """A belief about each arm's mean reward. It is a pytree, and `update` returns a new one."""

    @property
    def num_observations(self) -> Float[Array, ""]:
        """How many observations it holds. Bayesian policies read the round number from it."""

    def update(
        self, key: Array, played: Arms, reward: Any, *, count: Any = None, variance: Any = None
    ) -> Self:
        """Condition on one or more rows.

        Args:
            key: a JAX key, for an update that is random.
            played: the `n` rows that were played.
            reward: `float[n]`, what each paid; with `count`, the mean of its rewards.
            count: `int[n]` or one number, how many rewards each row stands for. A row with a count
                of 0 is padding, and must change nothing. None means one reward a row.
            variance: `float[n]` or one number, the sample variance (ddof 1) of each row's rewards.

        Returns:
            The posterior after these rows.

        Raises:
            ValueError: if a concrete row is one that the model cannot have produced, or the shapes
                disagree. A bad traced row cannot raise, and makes the posterior NaN.
        """

    def sample(self, key: Array, arms: Arms) -> Float[Array, " n"]:
        """Draw the mean rewards of some rows jointly.

        Args:
            key: a JAX key.
            arms: the `n` rows.

        Returns:
            `float[n]`, one joint draw. It is +inf for an arm whose posterior is still improper.

        Raises:
            ValueError: if the rows do not fit the arms or features that the posterior was made for.
        """

    def upper_quantile(
        self, arms: Arms, tail: Any, *, key: Array | None = None
    ) -> Float[Array, " n"]:
        """Find the value that each row's mean reward exceeds with probability `tail`.

        Args:
            arms: the `n` rows.
            tail: one probability, above 0 and below 1.
            key: a JAX key. A posterior made of draws uses it to vary its sampling error from call
                to call, so that the error does not always favour one of several equal arms.

        Returns:
            `float[n]`, the quantiles. One is +inf for an arm whose posterior is still improper.

        Raises:
            ValueError: if `tail` is out of range, or the rows do not fit the posterior.
        """

    def mean(self, arms: Arms) -> Float[Array, " n"]:
        """Find the posterior mean of each row's mean reward.

        Args:
            arms: the `n` rows.

        Returns:
            `float[n]`, the means. One is NaN for an arm whose posterior has no mean.

        Raises:
            ValueError: if the rows do not fit the arms or features that the posterior was made for.
        """

    def draws(self, key: Array, num: int) -> dict[str, Array]:
        """Draw the model's parameters.

        Args:
            key: a JAX key.
            num: how many draws.

        Returns:
            For each site of the model by name, an array `[num, ...]`.

        Raises:
            ValueError: if `num` is not a whole number, 1 or more.
        """


class Inference(Protocol):
    """A way to turn a model into posteriors. A built-in model is its own exact inference."""

    def prior(self, key: Array, arms: Arms, capacity: int) -> Posterior:
        """Make the posterior before any data.

        Args:
            key: a JAX key, for a prior that is held as draws.
            arms: rows like those that will be played, which give the number of arms and features.
            capacity: how many rows to make space for, in a posterior that stores them.

        Returns:
            The prior, as a `Posterior`.

        Raises:
            ValueError: if the model does not suit these arms, or this way of inference.
        """


class Policy(Protocol):
    """A rule for scoring rows. `choose` plays the best available one."""

    def init(self, key: Array, arms: Arms, horizon: int | None) -> Any:
        """Make the state before any data.

        Args:
            key: a JAX key.
            arms: rows like those that will be offered, which give the number of arms and features.
            horizon: how many observations there will be, or None if that is unknown.

        Returns:
            The state, a pytree.

        Raises:
            ValueError: if the policy needs features or a horizon that it was not given, or has a
                setting for another number of arms.
        """

    def scores(self, key: Array, state: Any, arms: Arms) -> Float[Array, " n"]:
        """Score the rows on offer. The available row with the highest score is played.

        Args:
            key: a JAX key, from which a random policy draws its noise.
            state: the policy's state.
            arms: the `n` rows on offer.

        Returns:
            `float[n]`, one score a row.

        Raises:
            ValueError: if the rows do not fit the arms or features that the state was made for.
        """

    def update(
        self,
        key: Array,
        state: Any,
        played: Arms,
        reward: Any,
        *,
        count: Any = None,
        variance: Any = None,
        propensity: Any = None,
    ) -> Any:
        """Learn from one or more rows.

        Args:
            key: a JAX key, for an update that is random.
            state: the policy's state.
            played: the `n` rows that were played.
            reward: `float[n]`, what each paid; with `count`, the mean of its rewards.
            count: `int[n]` or one number, how many rewards each row stands for. A row with a count
                of 0 is padding, and must change nothing. None means one reward a row.
            variance: `float[n]` or one number, the sample variance (ddof 1) of each row's rewards.
            propensity: `float[n]` or one number, the probability with which each row was chosen.

        Returns:
            The state after these rows.

        Raises:
            ValueError: if a concrete row is one that the policy does not accept, or the shapes
                disagree. A bad traced row cannot raise, and makes the next scores NaN.
        """


class _RoundFields(NamedTuple):
    arms: Arms
    means: Float[Array, " n"]
    rewards: Float[Array, " n"]
    best: Float[Array, ""]


class Round(_RoundFields):
    """What an environment offers in one round.

    It is a named tuple of the first four fields, and so unpacks to those.

    Attributes:
        arms: the `n` rows on offer.
        means: `float[n]`, each row's mean reward, or the utility that regret is counted in.
        rewards: `float[n]`, what each row would pay. The policy sees only those it plays.
        best: `float[]`, the mean that regret is counted from.
        outcomes: None, or for each further outcome by name, the `float[n]` that the rows would
            yield.
    """

    outcomes: Mapping[str, Array] | None = None

    def __new__(cls, arms: Arms, means: Any, rewards: Any, best: Any, outcomes: Any = None) -> Self:
        offer = super().__new__(cls, arms, means, rewards, best)
        offer.outcomes = outcomes
        return offer

    def _replace(self, **fields: Any) -> Self:
        return type(self)(**{**self._asdict(), "outcomes": self.outcomes, **fields})


jax.tree_util.register_pytree_with_keys(
    Round,
    lambda offer: (
        [(jax.tree_util.GetAttrKey(n), getattr(offer, n)) for n in (*offer._fields, "outcomes")],
        None,
    ),
    lambda _, fields: Round(*fields),
)


class Response(NamedTuple):
    """How an environment that has `respond` answers `k` selected rows.

    Attributes:
        seen: `bool[k]`, the rows whose rewards the policy learns.
        rewards: `float[k]`, what they paid.
        regret: `float[]`, the regret of the whole round.
    """

    seen: Bool[Array, " k"]
    rewards: Float[Array, " k"]
    regret: Float[Array, ""]


class Environment(Protocol):
    """A source of rounds.

    It draws every row's reward before the policy chooses. So policies that are simulated under one
    key meet common random numbers, and the differences between them have small standard errors.
    """

    def init(self, key: Array, horizon: int) -> Any:
        """Make the state of one run.

        Args:
            key: a JAX key.
            horizon: how many rounds will be played.

        Returns:
            The state, a pytree.

        Raises:
            ValueError: if the environment cannot supply that many rounds.
        """

    def step(self, key: Array, state: Any, t: Array) -> tuple[Any, Round]:
        """Draw one round.

        Args:
            key: a JAX key.
            state: the environment's state.
            t: `int[]`, the number of the round, counted from 1.

        Returns:
            The next state, and the `Round`.

        Raises:
            ValueError: if the environment's parts disagree in their shapes.
        """


def implements(*protocols: type) -> Callable[[Kind], Kind]:
    """Return a class decorator that documents the class's methods from the protocols it follows.

    A method without a docstring gets the protocol's. One with a docstring of its own keeps it, and
    gains the protocol's arguments, results and errors unless it gives its own.
    """

    def document(kind: Kind) -> Kind:
        for name, member in vars(kind).items():
            declared = [vars(p)[name] for p in protocols if name in vars(p) and name[0] != "_"]
            if declared and hasattr(member, "__get__"):
                doc = _merge_docstrings(member.__doc__, declared[0].__doc__)
                function = inspect.unwrap(member)
                if callable(function) and "outcomes" in inspect.signature(function).parameters:
                    doc = doc.replace("\n\nReturns:", f"\n    {_OUTCOMES}\n\nReturns:")
                member.__doc__ = function.__doc__ = doc
        return kind

    return document


def require_environment(name: str, value: object) -> None:
    require_methods(name, value, ["init", "step"], "one such as envs.Bernoulli(means)")


def require_inference(name: str, value: object) -> None:
    require_methods(name, value, ["prior"], "a built-in model, or SMC(model) for your own")


def require_policy(name: str, value: object) -> None:
    example = "a policy such as BayesUCB(BetaBernoulli()) or UCB1()"
    require_methods(name, value, ["init", "scores", "update"], example)


def _merge_docstrings(own: str | None, declared: str | None) -> str:
    own, declared = inspect.cleandoc(own or ""), inspect.cleandoc(declared or "")
    sections = _SECTIONS.search(declared)
    if own and sections and not _SECTIONS.search(own):
        return f"{own}\n\n{sections[0]}"
    return own or declared
