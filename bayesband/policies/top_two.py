"""Top-two Thompson sampling, for finding the best arm, on any posterior."""

import functools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from bayesband.core import hints
from bayesband.core.arms import Arms, availability
from bayesband.core.protocols import Policy, implements
from bayesband.core.pytrees import Setting, setting, static
from bayesband.core.validation import PROBABILITY, Key, as_key, require_option
from bayesband.numerics.arrays import as_float
from bayesband.numerics.divergence import find_transport_costs
from bayesband.numerics.layout import batch_last, call_unfused
from bayesband.numerics.noise import Noise, substream
from bayesband.policies.bayesian import BayesianState
from bayesband.policies.joint_draws import JointDrawPolicy, find_deviation

# A posterior numbers its own substreams from 1, so this is none of them.
_COIN_STREAM = 2**17


@implements(Policy)
class TopTwoThompson(JointDrawPolicy):
    """Play the leader of one posterior draw or, half of the time, a challenger.

    The challenger is the best arm of the next draw that the leader does not win. If α(i) is its
    probability of being best and β is `leader_share`, arm i is played with probability

        α(i)·(β + (1 − β)·Σ α(j)/(1 − α(j))),   summed over j ≠ i.

    It is from Russo, "Simple Bayesian Algorithms for Best Arm Identification" (2016). It finds
    the best arm sooner than Thompson sampling, at the price of linear regret. See `identify_best`.

    Russo draws until a challenger appears, which takes ever longer as the posterior narrows. Here,
    if the leader wins all of `num_draws`, the challenger is the arm that trails it by the fewest
    standard deviations of their difference.

    With `challenger="transport"` it is the T3C of Shang, de Heide, Kaufmann, Ménard and Valko,
    "Fixed-Confidence Guarantees for Bayesian Best-Arm Identification" (2020), which needs one draw
    and is several times faster. The challenger to a leader a is then the arm b with the least
    transport cost. Under `BetaBernoulli`, `GammaPoisson` and `GammaExponential` that is the
    statistic of `stopping.GLR`. Under any other posterior, with means m and deviations s, it is

        max(0, m(a) − m(b))²/(2·(s(a)² + s(b)²)),

    which is their cost for Gaussian arms, and ignores any correlation.

    Args:
        inference: a built-in model, an engine such as `SMC(model)`, or any other `Inference`.
        num_draws: how many posterior draws each choice takes, from 3 to 1,000,000.
        leader_share: how often the leader is played, from 0 to 1. At 1 this is Thompson sampling.
        challenger: "resample" for Russo's, or "transport", which ignores `num_draws`.

    Raises:
        ValueError: if `inference` has no `prior`, or a setting is out of range.

    >>> import bayesband as bb
    >>> policy, arms = bb.TopTwoThompson(bb.NormalNormal()), bb.Arms.independent(3)
    >>> state = policy.update(0, policy.init(0, arms, None), arms, [9, 0, 8], count=1000)
    >>> {int(policy.scores(seed, state, arms).argmax()) for seed in range(20)}
    {0, 2}
    """

    num_draws: int = static(default=32)
    leader_share: Setting = setting(PROBABILITY, default=0.5)
    challenger: str = static(default="resample")

    ranks_only_first: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_option(self._name("challenger"), self.challenger, ["resample", "transport"])

    def scores(self, key: Key, state: BayesianState, arms: Arms) -> Float[Array, " n"]:
        if self.challenger == "resample":
            return super().scores(key, state, arms)
        posterior, key = state.posterior, as_key(key)
        draw = call_unfused(as_float, posterior.sample(key, arms))
        if read_sample := hints.family_sample(posterior):
            family, *columns = read_sample(arms)
        else:
            family, columns = None, [find_deviation(posterior, arms), posterior.mean(arms)]
        closeness = _score_by_transport(family)(draw, availability(arms), *columns)
        follows_leader = Noise.of(substream(key, _COIN_STREAM)).uniform() < self.leader_share
        # An improper arm's +inf gets it played first, and a NaN is left for `choose` to refuse.
        return jnp.where(follows_leader | ~jnp.isfinite(draw), draw, closeness)

    def _score_draws(self, key: Array, draws: Array, available: Array) -> Array:
        follows_leader = Noise.of(key).uniform() < self.leader_share
        return jnp.where(follows_leader, draws[0], _score_challengers(draws.T, available))


@jax.jit
@batch_last
def _score_challengers(by_row: Array, available: Array) -> Array:
    """Return scores that are highest for the challenger, from draws of the shape `[n, num_draws]`.

    They are the first draw that the leader does not win. If it wins them all, they are the standard
    deviation of each row's gap to the leader, divided by the mean of that gap.
    """
    masked = jnp.where(available[:, None], by_row, -jnp.inf)
    best = masked.max(axis=0)
    beaten = _select(masked, _mark_first(masked[:, 0] == best[0])[:, None], axis=0) < best
    # While the leader wins every draw, the gaps are to it. A row that equals it is no challenger.
    gaps = jnp.where(available[:, None], best - by_row, 0)
    mean_gap = gaps.mean(axis=1)
    relative_spread = jnp.sqrt(jnp.mean((gaps / mean_gap[:, None] - 1) ** 2, axis=1))
    closeness = jnp.where(mean_gap > 0, relative_spread, -1)
    return jnp.where(
        beaten.any(axis=0), _select(by_row, _mark_first(beaten)[None], axis=1), closeness
    )


@functools.cache
def _score_by_transport(family: str | None) -> Any:
    """Return a function that gives minus each row's transport cost from the leader of a draw.

    It takes the draw, the available rows, their counts or else their deviations, and their means.
    """

    @batch_last
    def score(draw: Array, available: Array, sizes: Array, means: Array) -> Array:
        masked = jnp.where(available, draw, -jnp.inf)
        is_leader = masked == masked.max(axis=0)
        if family is None:
            own, best = (jnp.where(is_leader, x, -jnp.inf).max(axis=0) for x in (sizes, means))
            cost = jnp.square(jnp.maximum(best - means, 0) / jnp.hypot(own, sizes))
        else:
            cost = find_transport_costs(family, sizes, means, is_leader)
        # An arm whose posterior has no mean yet is as close as can be.
        cost, limit = jnp.where(jnp.isnan(cost), 0, cost), jnp.finfo(cost.dtype).max
        return jnp.where(is_leader, -limit, -jnp.minimum(cost, limit / 2))

    return score


def _mark_first(flags: Array) -> Array:
    """Return a mask that keeps only the first True along the leading axis."""
    positions = jax.lax.broadcasted_iota(int, flags.shape, 0)
    return positions == jnp.where(flags, positions, len(flags)).min(axis=0)


def _select(values: Array, one_hot: Array, axis: int) -> Array:
    """Return the entries of `values` that a one-hot mask marks along `axis`."""
    return jnp.where(one_hot, values, 0).sum(axis=axis)
