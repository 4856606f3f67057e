"""Forgetting a little with each observation, for arms that drift."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array

from bayesband.abilities import InferenceAbility, PosteriorAbility
from bayesband.arms import Arms
from bayesband.checks import Domain, Key, as_key, is_traced
from bayesband.frozen import Setting, setting, static
from bayesband.numerics.arrays import fold_rows
from bayesband.observations import read_observations, require_single_rows
from bayesband.protocols import Inference, require_inference
from bayesband.saved_names import saved_as
from bayesband.wrappers import Wrapper

FACTOR = Domain(
    "above 0 and at most 1",
    low=0,
    high=1,
    open_low=True,
    remedy="For a memory of about m observations, use 1 - 1/m.",
)


class Discounted(Wrapper):
    """An inference in which an observation that is k observations old counts for factor^k.

    The prior never fades, so an arm that is not played returns to it and is tried again. The
    posterior holds at most 1/(1 − factor) observations, and policies read t from that number.
    After Garivier and Moulines, "On Upper-Confidence Bound Policies for Switching Bandit
    Problems" (2011), and Raj and Kalyani, "Taming Non-stationary Bandits" (2017).

    Rows count in the order given. A summary has lost that order, so counts above 1 are refused.

    >>> import bayesband as bb
    >>> arm, inference = bb.Arms.independent(1), bb.Discounted(bb.BetaBernoulli(), 0.5)
    >>> posterior = bb.fit(0, inference, arm.take([0, 0, 0]), [1, 0, 0])
    >>> float(posterior.num_observations), posterior.mean(arm).tolist()
    (1.75, [0.333])
    """

    inference: Inference
    factor: Setting = setting(FACTOR)

    _abilities: ClassVar[type] = InferenceAbility

    def __post_init__(self) -> None:
        super().__post_init__()
        require_inference(self._name("inference"), self.inference)

    def prior(self, key: Key, arms: Arms, capacity: int) -> "DiscountedPosterior":
        inner = self.inference.prior(as_key(key), arms, capacity)
        PosteriorAbility.forget.required_of(inner, "be discounted")
        support = PosteriorAbility.reward_support.of(inner)
        support = support or InferenceAbility.reward_support.of(self)
        return DiscountedPosterior(inner, self.factor, support)


@saved_as("inner", "factor")
class DiscountedPosterior(Wrapper):
    """A posterior that forgets before it takes in each row."""

    inner: Any
    factor: Array
    reward_support: Domain = static()

    _abilities: ClassVar[type] = PosteriorAbility

    @property
    def num_observations(self) -> Array:
        return self.inner.num_observations

    def update(
        self, key: Key, played: Arms, reward: Any, *, count: Any = None, variance: Any = None
    ) -> Self:
        new = read_observations(self, played, reward, count, variance)
        new = require_single_rows(new, "Discounting depends on the order of the rewards")
        rows = jax.random.split(as_key(key), len(new.size)), played, new.total, new.size > 0
        if not PosteriorAbility.stores_rows.of(self) or is_traced(self, rows):
            return self._take_in_all(rows)
        # Stored rows can make room for themselves only outside compiled code.
        for row in jnp.flatnonzero(new.size).tolist():
            self = self._take_in(jax.tree.map(lambda column, row=row: column[row], rows))
        return self

    def sample(self, key: Key, arms: Arms) -> Array:
        return self.inner.sample(key, arms)

    def upper_quantile(self, arms: Arms, tail: Any, *, key: Key | None = None) -> Array:
        return self.inner.upper_quantile(arms, tail, key=key)

    def mean(self, arms: Arms) -> Array:
        return self.inner.mean(arms)

    def draws(self, key: Key, num: int) -> dict[str, Array]:
        return self.inner.draws(key, num)

    @jax.jit
    def _take_in_all(self, rows: Any) -> Self:
        return fold_rows(DiscountedPosterior._take_in, self, rows)

    def _take_in(self, row: tuple[Array, Arms, Array, Array]) -> Self:
        key, played, reward, is_real = row
        played, reward, count = jax.tree.map(lambda x: x[None], (played, reward, 1.0 * is_real))
        faded = self.inner.forget(jnp.where(is_real, self.factor, 1))
        return self._replace(inner=faded.update(key, played, reward, count=count))
