"""Upper confidence bounds from a ridge regression of rewards on features."""

from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from bayesband.core.arms import Arms, features_of
from bayesband.core.capabilities import SupportsForget, SupportsNewArms, SupportsRetract
from bayesband.core.protocols import Policy, implements
from bayesband.core.pytrees import Frozen, Setting, setting, static
from bayesband.core.regression import (
    Regression,
    empty_regression,
    extend_regression,
    predict_rows,
    regression_rows,
    track_arms,
)
from bayesband.core.rewards import read_factor, read_observations
from bayesband.core.validation import NON_NEGATIVE, OPEN_PROBABILITY, Domain, Key, as_size

PENALTY = Domain(
    "a finite number above 0",
    low=0,
    open_low=True,
    remedy="Without a penalty the first fits are singular. Try 1.",
)


def empty_ridge(owner: object, arms: Arms, penalty: Any, num_shared: int | None) -> Regression:
    """Return a regression on the features of `arms` that has seen no data.

    The first `num_shared` features have one coefficient for all arms. With None, all of them do.
    """
    size = features_of(arms, owner).shape[1]
    if num_shared is not None and num_shared > size:
        raise ValueError(
            f"{type(owner).__name__}'s num_shared is {num_shared}, but the rows have only {size} "
            "features. It counts how many of the first features share a coefficient."
        )
    root_penalty = jnp.full((arms.num_arms, size), jnp.sqrt(penalty))
    num_shared = size if num_shared is None else num_shared
    return track_arms(empty_regression(root_penalty, num_shared), arms)


@implements(Policy, SupportsForget, SupportsNewArms, SupportsRetract)
class _RidgePolicy(Frozen):
    """A policy that scores a row by its fitted value plus a multiple of its confidence width."""

    allows_spare_arms: ClassVar[bool] = True

    def init(self, key: Key, arms: Arms, horizon: int | None) -> Regression:
        raise NotImplementedError

    def scores(self, key: Key, state: Regression, arms: Arms) -> Float[Array, " n"]:
        fitted, width = predict_rows(arms, self, state)
        return fitted + self._radius(state) * width

    def update(
        self,
        key: Key,
        state: Regression,
        played: Arms,
        reward: Any,
        *,
        count: Any = None,
        variance: Any = None,
        propensity: Any = None,
    ) -> Regression:
        rows = read_observations(self, played, reward, count, variance)
        return state.add(*regression_rows(played, self, state), rows.count, rows.total)

    def forget(self, key: Key, state: Regression, factor: Any) -> Regression:
        return state.discount(read_factor(factor))

    def with_arms(self, key: Key, state: Regression, arms: Arms) -> Regression:
        return extend_regression(state, self.init(key, arms, None), arms)

    def retract(self, key: Key, state: Regression, played: Arms, reward: Any) -> Regression:
        return state.retract(*regression_rows(played, self, state), 1.0, reward)

    def _radius(self, state: Regression) -> Array:
        """Return the radius of the confidence ellipsoid, by which each width is multiplied."""
        raise NotImplementedError


class LinUCB(_RidgePolicy):
    """Play the highest upper confidence bound, from a separate ridge regression for each arm.

    If X holds the rows that an arm has played and θ̂ is their fit, its row with features x scores

        x·θ̂ + alpha·√(x'(X'X + ridge·I)⁻¹x).

    The rule is from Li, Chu, Langford and Schapire, "A Contextual-Bandit Approach to Personalized
    News Article Recommendation" (2010), algorithm 1.

    Args:
        alpha: the weight of the exploration bonus, 0 or more.
        ridge: the penalty on the squared coefficients, above 0.

    Raises:
        ValueError: if a setting is out of range.

    >>> import bayesband as bb
    >>> policy, arms = bb.LinUCB(), bb.Arms.from_context([1, 1], 2)
    >>> log = bb.Arms([0, 0], num_arms=2, features=[[1, 0], [1, 1]])
    >>> state = policy.update(0, policy.init(0, arms, None), log, [0.58, 0.69])
    >>> policy.scores(0, state, arms).tolist()
    [1.305, 1.414]
    """

    alpha: Setting = setting(NON_NEGATIVE, default=1.0)
    ridge: Setting = setting(PENALTY, default=1.0)

    def init(self, key: Key, arms: Arms, horizon: int | None) -> Regression:
        return empty_ridge(self, arms, self.ridge, num_shared=0)

    def _radius(self, state: Regression) -> Array:
        return self.alpha


class HybridLinUCB(_RidgePolicy):
    """Play as LinUCB does, but with some coefficients shared by all arms.

    In one regression X over the shared coefficients and every arm's own, a row x scores

        x·θ̂ + alpha·√(x'(X'X + ridge·I)⁻¹x).

    Its cost is linear in the number of arms. The rule is from Li, Chu, Langford and Schapire, "A
    Contextual-Bandit Approach to Personalized News Article Recommendation" (2010), algorithm 2.

    Args:
        num_shared: how many of the first features have one coefficient for all arms.
        alpha: the weight of the exploration bonus, 0 or more.
        ridge: the penalty on the squared coefficients, above 0.

    Raises:
        ValueError: if a setting is out of range. `init` raises it if the rows have fewer than
            `num_shared` features.

    >>> import bayesband as bb
    >>> policy, arms = bb.HybridLinUCB(num_shared=1, alpha=0), bb.Arms.from_context([1, 1], 2)
    >>> state = policy.update(0, policy.init(0, arms, None), arms.take([0]), 3)
    >>> policy.scores(0, state, arms).tolist()
    [2.0, 1.0]
    """

    num_shared: int = static()
    alpha: Setting = setting(NON_NEGATIVE, default=1.0)
    ridge: Setting = setting(PENALTY, default=1.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(num_shared=as_size(self._name("num_shared"), self.num_shared, least=0))

    def init(self, key: Key, arms: Arms, horizon: int | None) -> Regression:
        return empty_ridge(self, arms, self.ridge, self.num_shared)

    def _radius(self, state: Regression) -> Array:
        return self.alpha


class EllipsoidUCB(_RidgePolicy):
    """Play the row with the best value over a confidence ellipsoid for one shared theta.

    With V = X'X + ridge·I over d features, a row u scores u·θ̂ + ρ·√(u'V⁻¹u), where

        ρ = noise_scale·√(log(det V/ridge^d) − 2 log delta) + √ridge·theta_bound.

    If |theta| ≤ theta_bound, the ellipsoid holds theta in all rounds with probability 1 − delta.
    The rule, also known as OFUL, is from Abbasi-Yadkori, Pál and Szepesvári, "Improved Algorithms
    for Linear Stochastic Bandits" (2011), theorem 2.

    Args:
        noise_scale: the sub-Gaussian scale of the noise, such as its standard deviation, 0 or more.
        ridge: the penalty on the squared coefficients, above 0.
        delta: the probability that the ellipsoid ever misses theta, above 0 and below 1.
        theta_bound: a bound on the Euclidean norm of theta, 0 or more.

    Raises:
        ValueError: if a setting is out of range.

    >>> import bayesband as bb
    >>> policy, arms = bb.EllipsoidUCB(), bb.Arms.from_features([[1, 0], [0, 2]])
    >>> policy.scores(0, policy.init(0, arms, None), arms).tolist()
    [3.45, 6.9]
    """

    noise_scale: Setting = setting(NON_NEGATIVE, default=1.0)
    ridge: Setting = setting(PENALTY, default=1.0)
    delta: Setting = setting(OPEN_PROBABILITY, default=0.05)
    theta_bound: Setting = setting(NON_NEGATIVE, default=1.0)

    def init(self, key: Key, arms: Arms, horizon: int | None) -> Regression:
        return empty_ridge(self, arms, self.ridge, num_shared=None)

    def _radius(self, state: Regression) -> Array:
        log_det_ratio = state.shared_log_determinant() - state.num_features * jnp.log(self.ridge)
        noise = self.noise_scale * jnp.sqrt(jnp.maximum(log_det_ratio, 0) - 2 * jnp.log(self.delta))
        return noise + jnp.sqrt(self.ridge) * self.theta_bound
