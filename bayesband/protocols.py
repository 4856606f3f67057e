"""What a posterior, a policy and an environment must have. Nothing needs to inherit from these.

What they may have besides is in `abilities.py`.
"""

from typing import Any, NamedTuple, Protocol, Self

from jax import Array

from bayesband.arms import Arms
from bayesband.checks import require_methods


class Posterior(Protocol):
    """A belief about each arm's mean reward. It is a pytree, and `update` returns a new one."""

    @property
    def num_observations(self) -> Array:
        """How many observations it holds. Bayesian policies read the round number from it."""

    def update(
        self, key: Array, played: Arms, reward: Any, *, count: Any = None, variance: Any = None
    ) -> Self:
        """The posterior after one or more rows.

        With `count`, a row stands for that many observations, `reward` is their mean and
        `variance` their sample variance (ddof 1). A count of 0 is padding.
        """

    def sample(self, key: Array, arms: Arms) -> Array:
        """One joint draw of the rows' mean rewards; +inf while an arm's posterior is improper."""

    def upper_quantile(self, arms: Arms, tail: Any, *, key: Array | None = None) -> Array:
        """The value that each row's mean exceeds with probability `tail`; +inf while improper."""

    def mean(self, arms: Arms) -> Array:
        """The posterior mean of each row's mean reward."""

    def draws(self, key: Array, num: int) -> dict[str, Array]:
        """`num` draws of the model's parameters, by site name."""


class Inference(Protocol):
    """A way to turn a model into posteriors. A built-in model is its own exact inference."""

    def prior(self, key: Array, arms: Arms, capacity: int) -> Posterior:
        """The posterior before any data, with room for `capacity` observations."""


class Policy(Protocol):
    """A rule for scoring rows. `choose` plays the best available one."""

    def init(self, key: Array, arms: Arms, horizon: int | None) -> Any:
        """The state before any data, a pytree. `horizon` is None when it is unknown."""

    def scores(self, key: Array, state: Any, arms: Arms) -> Array:
        """One score a row. A random policy adds its own noise."""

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
        """The state after one or more rows, given as to `Posterior.update`.

        `propensity` is the probability that each row had when it was chosen.
        """


class Round(NamedTuple):
    """What an environment offers in one round.

    Attributes:
        arms: the rows on offer.
        means: `float[n]`, each row's mean reward.
        rewards: `float[n]`, what each row would pay. The policy sees only those it plays.
        best: the mean that regret is counted from.
    """

    arms: Arms
    means: Array
    rewards: Array
    best: Array


class Response(NamedTuple):
    """How an environment that has `respond(state, offer, rows)` answers k selected rows.

    Attributes:
        seen: `bool[k]`, the rows whose rewards the policy learns.
        rewards: `float[k]`, what they paid.
        regret: that of the whole round.
    """

    seen: Array
    rewards: Array
    regret: Array


class Environment(Protocol):
    """A source of rounds. Its luck comes before the choice, so under one key all meet the same."""

    def init(self, key: Array, horizon: int) -> Any:
        """The state of one run, a pytree."""

    def step(self, key: Array, state: Any, t: Array) -> tuple[Any, Round]:
        """The next state and round `t`, counted from 1."""


def require_environment(name: str, value: object) -> None:
    require_methods(name, value, ["init", "step"], "one such as envs.Bernoulli(means)")


def require_inference(name: str, value: object) -> None:
    require_methods(name, value, ["prior"], "a built-in model, or SMC(model) for your own")


def require_policy(name: str, value: object) -> None:
    example = "a policy such as BayesUCB(BetaBernoulli()) or UCB1()"
    require_methods(name, value, ["init", "scores", "update"], example)
