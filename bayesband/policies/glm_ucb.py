"""Upper confidence bounds from a logistic or Poisson regression.

The fit needs every row, so the state stores them. Rows with the same arm and features are pooled
in the first few slots of the buffer, its head. While they all fit there, only the head is read.
"""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from bayesband.core.arms import Arms, extend_arms
from bayesband.core.capabilities import SupportsForget, SupportsNewArms, SupportsRewardSupport
from bayesband.core.families import FAMILY_SUPPORTS
from bayesband.core.observations import Observations, for_storage
from bayesband.core.protocols import Policy, implements
from bayesband.core.pytrees import Frozen, Setting, setting, static
from bayesband.core.regression import (
    Regression,
    extend_regression,
    predict_rows,
    regression_rows,
)
from bayesband.core.rewards import read_factor, read_observations
from bayesband.core.row_buffer import RowBuffer
from bayesband.core.validation import NON_NEGATIVE, Domain, Key, require_option
from bayesband.numerics.arrays import row_dot
from bayesband.numerics.backend import apply_if
from bayesband.numerics.glm import INVERSE_LINKS, fit_glm
from bayesband.numerics.saved_names import saved_as
from bayesband.policies.horizon import capacity_for
from bayesband.policies.linear import PENALTY, empty_ridge

# The head has these extra slots, for arms whose first pooled row has reached its largest count.
_SPARE_ROWS = 16
# A separate fit of the head is compiled only if the buffer is this many times as long.
_MIN_CAPACITY_RATIO = 4


@saved_as("theta", "design", "rows")
class GLMState(NamedTuple):
    """The state of `GLMUCB`."""

    theta: Array  # Its shape is [num_arms, d] with `per_arm`, and otherwise [d].
    design: Regression  # This gives the confidence widths.
    rows: RowBuffer


@implements(Policy, SupportsForget, SupportsNewArms, SupportsRewardSupport)
class GLMUCB(Frozen):
    """Play the highest upper confidence bound from a generalised linear model.

    If X holds the rows played so far, then in round t a row with features x scores

        link⁻¹(x·θ̂) + alpha·√(log t)·√(x'(X'X + ridge·I)⁻¹x),

    where θ̂ minimises the negative log likelihood plus ridge·|θ|²/2. The rule is from Filippi,
    Cappé, Garivier and Szepesvári, "Parametric Bandits: The Generalized Linear Case" (2010). The
    penalty stands in for their projection, and keeps θ̂ finite on separable data.

    While each arm keeps its features its rows are pooled, and a round's time does not grow. With
    contexts the fit revisits every row, so a round costs time in proportion to the horizon. Eager
    updates store as many rows as they are given. Under `jit`, rows past the horizon make the scores
    NaN.

    Args:
        family: "bernoulli" (logistic link) or "poisson" (log link).
        alpha: the weight of the exploration bonus, 0 or more.
        ridge: the penalty on the squared coefficients, above 0.
        per_arm: whether each arm has its own theta. Otherwise all share one.

    Raises:
        ValueError: if the family is unknown, or a setting is out of range.

    >>> import bayesband as bb
    >>> policy, arms = bb.GLMUCB(alpha=0), bb.Arms.from_features([[1], [-1]])
    >>> state = policy.update(0, policy.init(0, arms, 10), arms, [1, 0])
    >>> policy.scores(0, state, arms).tolist()
    [0.663, 0.337]
    """

    family: str = static(default="bernoulli")
    alpha: Setting = setting(NON_NEGATIVE, default=1.0)
    ridge: Setting = setting(PENALTY, default=1.0)
    per_arm: bool = static(default=False)

    stores_rows: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_option(self._name("family"), self.family, INVERSE_LINKS)

    @property
    def reward_support(self) -> Domain:
        return FAMILY_SUPPORTS[self.family]

    def init(self, key: Key, arms: Arms, horizon: int | None) -> GLMState:
        design = empty_ridge(self, arms, self.ridge, num_shared=0 if self.per_arm else None)
        theta = jnp.zeros((arms.num_arms,) * self.per_arm + (design.num_features,))
        return GLMState(theta, design, RowBuffer.empty(arms, capacity_for(horizon)))

    def scores(self, key: Key, state: GLMState, arms: Arms) -> Float[Array, " n"]:
        arm, features = regression_rows(arms, self, state.design)
        linear = row_dot(features, state.theta[arm] if self.per_arm else state.theta)
        _, width = predict_rows(arms, self, state.design)
        t = _count_rewards(state) + 1
        return INVERSE_LINKS[self.family](linear) + self.alpha * jnp.sqrt(jnp.log(t)) * width

    def update(
        self,
        key: Key,
        state: GLMState,
        played: Arms,
        reward: Any,
        *,
        count: Any = None,
        variance: Any = None,
        propensity: Any = None,
    ) -> GLMState:
        new = read_observations(self, played, reward, count, variance)
        arm, features = regression_rows(played, self, state.design)
        rows = state.rows.append_pooled(for_storage(new, features), _head_size(state))
        state = GLMState(state.theta, state.design.add(arm, features, new.count, new.total), rows)
        return self._refit(state, arm[0] if len(arm) == 1 else None)

    def forget(self, key: Key, state: GLMState, factor: Any) -> GLMState:
        factor = read_factor(factor)
        discounted = GLMState(
            state.theta, state.design.discount(factor), state.rows.discount(factor)
        )
        return self._refit(discounted, None)

    def with_arms(self, key: Key, state: GLMState, arms: Arms) -> GLMState:
        fresh = self.init(key, arms, horizon=1)
        theta, rows = extend_arms((state.theta, state.rows), (fresh.theta, fresh.rows))
        return GLMState(theta, extend_regression(state.design, fresh.design, arms), rows)

    @jax.jit
    def _refit(self, state: GLMState, only_arm: Array | None) -> GLMState:
        """Fit theta again. With `per_arm`, `only_arm` names the one arm whose rows have changed."""
        theta = _apply_to_rows(
            state, lambda rows: self._fit(state.theta, rows, only_arm), state.theta
        )
        return state._replace(theta=jnp.where(state.rows.overflowed, jnp.nan, theta))

    def _fit(self, theta: Array, rows: Observations, only_arm: Array | None) -> Array:
        """Return the penalised maximum likelihood estimate, starting the search from `theta`."""
        columns = jnp.asarray(rows.features), rows.count, rows.count * rows.mean
        capacity = len(rows.count)

        def fit_arm(arm: Array) -> Array:
            # Packing an arm's rows together makes equal arms round alike, and so tie.
            (own,) = jnp.nonzero(rows.arm == arm, size=capacity, fill_value=capacity)
            features, count, total = (jnp.take(x, own, axis=0, fill_value=0) for x in columns)
            return fit_glm(self.family, features, count, total, self.ridge, theta[arm])

        if not self.per_arm:
            return fit_glm(self.family, *columns, self.ridge, theta)
        if only_arm is None:
            return jax.lax.map(fit_arm, jnp.arange(len(theta)))
        return theta.at[only_arm].set(fit_arm(only_arm))


@jax.jit
def _count_rewards(state: GLMState) -> Array:
    return _apply_to_rows(state, lambda rows: rows.count.sum(), jnp.zeros(()))


def _head_size(state: GLMState) -> int:
    """Return how many pooled rows suffice while every arm keeps its features."""
    return state.design.num_groups + _SPARE_ROWS


def _apply_to_rows(
    state: GLMState, function: Callable[[Observations], Array], like: Array
) -> Array:
    """Apply `function` to the stored rows, or only to the head if the slots after it are empty."""
    buffer, head = state.rows, _head_size(state)
    if buffer.capacity <= _MIN_CAPACITY_RATIO * head:
        return function(buffer.rows)
    answer = apply_if(buffer.length <= head, lambda _: function(buffer.first(head)), like)
    return apply_if(buffer.length > head, lambda _: function(buffer.rows), answer)
