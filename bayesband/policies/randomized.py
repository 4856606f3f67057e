"""Policies that draw an arm at random, with probabilities that they know exactly."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from bayesband.core.arms import Arms, availability, per_row
from bayesband.core.capabilities import SupportsProbabilities, SupportsRewardSupport
from bayesband.core.protocols import Policy, implements
from bayesband.core.pytrees import Frozen, Setting, setting
from bayesband.core.selection import best_rows
from bayesband.core.validation import NON_NEGATIVE, POSITIVE, Domain, Key, as_key
from bayesband.numerics.noise import Noise
from bayesband.policies.empirical import EmpiricalPolicy, EmpiricalState


@implements(Policy, SupportsProbabilities)
class RandomizedPolicy(Frozen):
    """A policy that plays by its `probabilities`, which a subclass defines.

    A score is the log probability plus Gumbel noise, so the highest score is a draw from them.
    """

    def probabilities(self, state: Any, arms: Arms) -> Float[Array, " n"]:
        raise NotImplementedError

    def scores(self, key: Key, state: Any, arms: Arms) -> Float[Array, " n"]:
        return draw_scores(as_key(key), self.probabilities(state, arms))


def draw_scores(key: Array, probabilities: Array) -> Array:
    """Return scores of which the highest is a draw from these probabilities."""
    gumbel = -jnp.log(-jnp.log(Noise.of(key, probabilities.shape).uniform()))
    return jnp.log(probabilities) + gumbel


def evenly_over(rows: Array) -> Array:
    """Return the uniform distribution on the rows that are True, or zeros if none is."""
    return rows / jnp.maximum(rows.sum(), 1)


@implements(SupportsProbabilities)
class _MeanBasedPolicy(RandomizedPolicy, EmpiricalPolicy):
    """A policy that plays each untried arm first, and then draws an arm by the mean rewards."""

    @jax.jit
    def probabilities(self, state: EmpiricalState, arms: Arms) -> Float[Array, " n"]:
        available, means = availability(arms), per_row(state.moments.mean, arms)
        untried = available & (per_row(state.moments.count, arms) == 0)
        from_means = self._distribute(means, available, state.t)
        probabilities = jnp.where(untried.any(), evenly_over(untried), from_means)
        return jnp.where(jnp.isnan(means), jnp.nan, probabilities)

    def _distribute(self, means: Array, available: Array, t: Array) -> Array:
        """Return `float[n]`, each row's probability in round t, once every arm has been tried."""
        raise NotImplementedError


class Uniform(RandomizedPolicy, EmpiricalPolicy):
    """Play each of K arms with probability 1/K, whatever it pays.

    This is the even split of a randomised trial (Fisher, "The Design of Experiments", 1935).

    >>> import bayesband as bb
    >>> policy, arms = bb.Uniform(), bb.Arms.independent(4)
    >>> policy.probabilities(policy.init(0, arms, None), arms).tolist()
    [0.25, 0.25, 0.25, 0.25]
    """

    learns: ClassVar[bool] = False

    def probabilities(self, state: EmpiricalState, arms: Arms) -> Float[Array, " n"]:
        return evenly_over(availability(arms))


class EpsilonGreedy(_MeanBasedPolicy):
    """Play the arm with the best mean reward, except in a share of rounds that explore.

    Untried arms are played first. In round t it then plays a uniformly drawn arm with probability

        min(1, epsilon/t^decay).

    Without decay the regret is linear. With decay = 1 it is logarithmic, but only if epsilon is of
    the order K/Δ², for K arms and a smallest gap of Δ. See Auer, Cesa-Bianchi and Fischer,
    "Finite-time Analysis of the Multiarmed Bandit Problem" (2002), theorem 3.

    Args:
        epsilon: the rate of exploration, 0 or more. With decay it may usefully exceed 1.
        decay: the power of t by which that rate falls, 0 or more.

    Raises:
        ValueError: if a setting is out of range.

    >>> import bayesband as bb
    >>> policy, arms = bb.EpsilonGreedy(0.5), bb.Arms.independent(2)
    >>> state = policy.update(0, policy.init(0, arms, None), arms, [0, 1])
    >>> policy.probabilities(state, arms).tolist()
    [0.25, 0.75]
    """

    epsilon: Setting = setting(NON_NEGATIVE, default=0.1)
    decay: Setting = setting(NON_NEGATIVE, default=0.0)

    def _distribute(self, means: Array, available: Array, t: Array) -> Array:
        explore = jnp.minimum(1, self.epsilon / t**self.decay)
        greedy = evenly_over(best_rows(means, available))
        return explore * evenly_over(available) + (1 - explore) * greedy


@implements(SupportsRewardSupport)
class Proportional(_MeanBasedPolicy):
    """Play each arm in proportion to its mean reward.

    Untried arms are played first. Arm a, with mean m(a), is then played with probability

        m(a)/Σm,

    or uniformly while every mean is 0. This is the choice rule of Luce, "Individual Choice
    Behavior" (1959). Rewards must be 0 or more. The regret is linear, and an arm whose mean is 0 is
    not played again once another has paid.

    >>> import bayesband as bb
    >>> policy, arms = bb.Proportional(), bb.Arms.independent(2)
    >>> state = policy.update(0, policy.init(0, arms, None), arms, [1, 3])
    >>> policy.probabilities(state, arms).tolist()
    [0.25, 0.75]
    """

    @property
    def reward_support(self) -> Domain:
        return Domain("0 or more", low=0, remedy="Use Softmax for rewards of either sign.")

    def _distribute(self, means: Array, available: Array, t: Array) -> Array:
        weights = jnp.where(available, means, 0)
        return jnp.where(weights.sum() > 0, weights / weights.sum(), evenly_over(available))


class Softmax(_MeanBasedPolicy):
    """Play each arm with a probability that grows exponentially with its mean reward.

    Untried arms are played first. In round t, an arm with mean m is then played in proportion to

        exp(m/τ),   where τ = temperature/t^decay.

    This is also called Boltzmann exploration. Cesa-Bianchi, Gentile, Lugosi and Neu, "Boltzmann
    Exploration Done Right" (2017), show why no such schedule suits every problem.

    Args:
        temperature: τ in the first round, above 0. A higher one explores more.
        decay: the power of t by which τ falls, 0 or more.

    Raises:
        ValueError: if a setting is out of range.

    >>> import bayesband as bb
    >>> policy, arms = bb.Softmax(temperature=1), bb.Arms.independent(2)
    >>> state = policy.update(0, policy.init(0, arms, None), arms, [0, 1])
    >>> policy.probabilities(state, arms).tolist()
    [0.269, 0.731]
    """

    temperature: Setting = setting(POSITIVE, default=0.1)
    decay: Setting = setting(NON_NEGATIVE, default=0.0)

    def _distribute(self, means: Array, available: Array, t: Array) -> Array:
        centred = means - jnp.max(means, where=available, initial=-jnp.inf)
        # The best arm's logit is set to 0 directly, since τ may underflow and give 0/0.
        logits = jnp.where(centred < 0, centred * t**self.decay / self.temperature, 0)
        return jax.nn.softmax(logits, where=available)
