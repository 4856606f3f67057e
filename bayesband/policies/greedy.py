"""Playing the highest posterior mean, on any posterior."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from bayesband.core.arms import Arms, availability
from bayesband.core.capabilities import SupportsProbabilities
from bayesband.core.protocols import Policy, implements
from bayesband.core.pytrees import Setting, setting
from bayesband.core.selection import best_rows
from bayesband.core.validation import PROBABILITY, Key, as_key
from bayesband.numerics.arrays import as_float
from bayesband.numerics.layout import call_unfused
from bayesband.numerics.noise import Noise
from bayesband.policies.bayesian import BayesianPolicy, BayesianState
from bayesband.policies.randomized import evenly_over


@implements(Policy, SupportsProbabilities)
class Greedy(BayesianPolicy):
    """Play the arm with the highest posterior mean, except in a share of rounds that explore.

    Among K available arms, the one with the highest E[mean reward] is played with probability

        1 − epsilon + epsilon/K.

    Unlike `EpsilonGreedy` it reads a model, and so uses contexts. With `epsilon=0` it is the rule
    to ship once an experiment has ended. Varied contexts may do enough exploring by themselves: see
    Bastani, Bayati and Khosravi, "Mostly Exploration-Free Algorithms for Contextual Bandits"
    (2021).

    Args:
        inference: a built-in model, an engine such as `SMC(model)`, or any other `Inference`.
        epsilon: the share of rounds that play a uniformly drawn arm, from 0 to 1.

    Raises:
        ValueError: if `inference` has no `prior`, or `epsilon` is out of range.

    >>> import bayesband as bb
    >>> policy, arms = bb.Greedy(bb.BetaBernoulli(), 0.2), bb.Arms.independent(2)
    >>> state = policy.update(0, policy.init(0, arms, None), arms, [0, 1])
    >>> policy.probabilities(state, arms).tolist()
    [0.1, 0.9]
    """

    epsilon: Setting = setting(PROBABILITY, default=0.0)

    uses_propensity: ClassVar[bool] = False

    def scores(self, key: Key, state: BayesianState, arms: Arms) -> Float[Array, " n"]:
        means, key = _find_means(state, arms), as_key(key)
        explores = (Noise.of(key).uniform() < self.epsilon) & ~jnp.isnan(means)
        return jnp.where(explores, Noise.of(key, means.shape).uniform(1), means)

    def probabilities(self, state: BayesianState, arms: Arms) -> Float[Array, " n"]:
        means, available = call_unfused(as_float, _find_means(state, arms)), availability(arms)
        greedy = evenly_over(best_rows(means, available))
        mixed = self.epsilon * evenly_over(available) + (1 - self.epsilon) * greedy
        return jnp.where(jnp.isnan(means) & available, jnp.nan, mixed)


def _find_means(state: BayesianState, arms: Arms) -> Array:
    """Return the posterior means, with +inf for an arm that has none yet and so is played first."""
    posterior = state.posterior
    means = posterior.mean(arms)
    # A bad row's NaN shows in a draw too, and is left for `choose` to refuse.
    is_improper = jnp.isnan(means) & ~jnp.isnan(posterior.sample(as_key(0), arms))
    return jnp.where(is_improper, jnp.inf, means)
