"""What a game keeps for its stopping rule and its measure to look at."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bayesband.core.look import Look, OfLook, call_on_look
from bayesband.core.observations import Observations
from bayesband.core.protocols import Round
from bayesband.numerics.arrays import as_float
from bayesband.numerics.layout import batch_last
from bayesband.numerics.moments import Moments
from bayesband.numerics.sums import CompensatedSum


class Tally(NamedTuple):
    """The feedback that has arrived, whatever the policy makes of it.

    Attributes:
        moments: each arm's count, mean and variance of the rewards.
        totals: the sum of each further outcome, by name.
        horizon: how many rewards there may be. It is an array, so that it is not compiled in.
    """

    moments: Moments
    totals: dict[str, CompensatedSum]
    horizon: Array

    @classmethod
    def empty(cls, offer: Round, horizon: int) -> "Tally":
        """Return the tally of no feedback, for rounds like this one."""
        totals = {name: CompensatedSum.of(0.0) for name in offer.outcomes or ()}
        moments = Moments.empty(offer.arms.num_arms, with_variance=True)
        return cls(moments, totals, as_float(horizon))

    def add(self, rows: Observations) -> "Tally":
        """Return the tally after these rows, each of which is one reward or padding of 0."""
        count = jnp.ones_like(rows.mean) if rows.count is None else rows.count
        if len(count) == 1:
            arms = jnp.arange(len(self.moments.count))
            moments = _add_reward(self.moments, arms, rows.arm, count, rows.mean)
        else:
            moments = self.moments.add(rows.arm, count, rows.mean, jnp.zeros_like(rows.mean))
        return self._replace(
            moments=moments,
            totals={name: x.plus(rows.outcomes[name].sum()) for name, x in self.totals.items()},
        )

    def look(self, t: Array, posterior: Any, offer: Round, key: Array) -> Look:
        """Return the look after round `t`, at the rows of `offer`."""
        moments, totals = self.moments, {name: x.value for name, x in self.totals.items()}
        return Look(
            t=t,
            counts=moments.count,
            means=moments.mean,
            variances=moments.variance,
            totals={"reward": moments.total.sum(), **totals},
            posterior=posterior,
            arms=offer.arms,
            truth=offer.means,
            horizon=self.horizon,
            key=key,
        )


@batch_last
def _add_reward(moments: Moments, arms: Array, arm: Array, count: Array, reward: Array) -> Moments:
    """Return what `Moments.add` does for one row, by cheaper sums over all the arms."""
    assert moments.squares is not None
    added = jnp.where(arms == arm, count, 0)
    between = added * (reward - moments.mean) ** 2 * (moments.count / (moments.count + 1))
    terms = added, added * reward, between
    return Moments(*map(CompensatedSum.plus_rounded, moments, terms))  # type: ignore[arg-type]


def evaluate_measure(measure: OfLook, look: Look) -> Any:
    """Return what a measure gives, as an array of floats or a dict of them."""
    values = call_on_look("measure", measure, look)
    if not jax.tree.leaves(values):
        raise ValueError("The measure gave nothing. Return a number, an array or a dict of them.")
    return jax.tree.map(as_float, values, is_leaf=lambda x: isinstance(x, list))
