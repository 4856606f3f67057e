"""Forgetting a little with each observation, for arms that drift."""

from typing import Any, Self

import jax
import numpy as np
from jax import Array

from bayesband.core import hints
from bayesband.core.arms import Arms
from bayesband.core.capabilities import (
    PosteriorSupportsForget,
    SupportsRewardSupport,
    require,
    reward_support_of,
)
from bayesband.core.outcomes import as_columns, as_keyword, outcome_supports_of, read_outcomes
from bayesband.core.protocols import Inference, implements, require_inference
from bayesband.core.pytrees import Frozen, Setting, setting, static
from bayesband.core.rewards import read_observations, require_single_rows
from bayesband.core.validation import Domain, Key, as_key
from bayesband.core.wrappers import PosteriorWrapper
from bayesband.numerics.arrays import fold_rows
from bayesband.numerics.backend import is_tracing, take, to_host, xp
from bayesband.numerics.noise import fold_in
from bayesband.numerics.saved_names import saved_as

FACTOR = Domain(
    "above 0 and at most 1",
    low=0,
    high=1,
    open_low=True,
    remedy="For a memory of about m observations, use 1 - 1/m.",
)
NO_RETRACTION = (
    "what is left of an observation depends on all that came after it. Let it fade, or observe the "
    "corrected log in a new agent."
)


@implements(Inference, SupportsRewardSupport)
class Discounted(Frozen):
    """An inference in which an observation that is k observations old counts for factor^k.

    The prior never fades, so an arm that is not played returns to it and is tried again. The
    posterior holds at most 1/(1 − factor) observations, and policies read t from that number.
    After Garivier and Moulines, "On Upper-Confidence Bound Policies for Switching Bandit
    Problems" (2011), and Raj and Kalyani, "Taming Non-stationary Bandits" (2017).

    Rows count in the order given. A summary has lost that order, so counts above 1 are refused.
    `Forgetting` does the same for any policy, and is the usual choice. This one also serves `fit`.

    Args:
        inference: a model or an engine whose posterior can forget.
        factor: the share of the evidence that each observation leaves, above 0 and at most 1.

    Raises:
        ValueError: if `factor` is out of range, or `inference` has no `prior`.

    >>> import bayesband as bb
    >>> arm, inference = bb.Arms.independent(1), bb.Discounted(bb.BetaBernoulli(), 0.5)
    >>> posterior = bb.fit(0, inference, arm.take([0, 0, 0]), [1, 0, 0])
    >>> float(posterior.num_observations), posterior.mean(arm).tolist()
    (1.75, [0.333])
    """

    inference: Inference
    factor: Setting = setting(FACTOR)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_inference(self._name("inference"), self.inference)

    @property
    def reward_support(self) -> Domain:
        return reward_support_of(self.inference)

    @property
    def allows_spare_arms(self) -> bool:
        return hints.allows_spare_arms(self.inference)

    def prior(self, key: Key, arms: Arms, capacity: int) -> "DiscountedPosterior":
        inner = self.inference.prior(as_key(key), arms, capacity)
        require(inner, PosteriorSupportsForget, "be discounted")
        support = reward_support_of(inner, self.inference)
        return DiscountedPosterior(inner, self.factor, support)


@saved_as("inner", "factor")
class DiscountedPosterior(PosteriorWrapper):
    """A posterior that forgets before it takes in each row."""

    factor: Array
    reward_support: Domain = static()

    _reasons_against = property(lambda self: {"retract": NO_RETRACTION})

    def update(
        self,
        key: Key,
        played: Arms,
        reward: Any,
        *,
        count: Any = None,
        variance: Any = None,
        outcomes: Any = None,
    ) -> Self:
        new = read_observations(self, played, reward, count, variance)
        new = require_single_rows(new, "Discounting depends on the order of the rewards")
        columns = as_columns(outcomes, reward)
        outcomes = read_outcomes(self, played, columns, count, outcome_supports_of(self))
        rows = played, new.total, outcomes, 1.0 * (new.count > 0)
        if not hints.stores_rows(self) or is_tracing():
            return self._scan_rows((jax.random.split(as_key(key), len(new.count)), rows))
        # Stored rows can grow only outside compiled code.
        key, rows = to_host((as_key(key), rows))
        for row in np.flatnonzero(new.count):
            self = self._update_row((fold_in(key, row), take(rows, row)))
        return self

    @jax.jit
    def _scan_rows(self, rows: Any) -> Self:
        return fold_rows(DiscountedPosterior._update_row, self, rows)

    def _update_row(self, keyed_row: tuple[Array, Any]) -> Self:
        key, row = keyed_row
        played, reward, outcomes, count = take(row, None)
        discounted = self.inner.forget(xp.where(count[0] > 0, self.factor, 1))
        inner = discounted.update(key, played, reward, count=count, **as_keyword(outcomes))
        return self._replace(inner=inner)
