"""Information-directed sampling, on any posterior."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from bayesband.numerics.arrays import as_float
from bayesband.numerics.noise import Noise
from bayesband.policies.joint_draws import JointDrawPolicy

_MOST_CROSSED_ROWS = 32


class InformationDirected(JointDrawPolicy):
    """Play the mix of arms that pays the least squared regret for what it learns.

    With θ the mean rewards and A* the best arm, each arm a has

        regret       Δ(a) = E[θ(A*) − θ(a)]
        information  v(a) = Var(E[θ(a) | A*])

    and the mix π minimises (π·Δ)²/(π·v). Two arms always suffice. This is the variance-based rule
    of Russo and Van Roy, "Learning to Optimize via Information-Directed Sampling" (2018). Unlike
    Thompson sampling, it will play an arm that cannot be best if that tells it which one is.
    It takes all arms to be about equally noisy.

    The score is 1 for the arm drawn from the mix, and 0 for the rest.

    Args:
        inference: a built-in model, or anything else with `prior`.
        num_draws: the posterior draws from which each choice estimates Δ and v. A choice costs
            that many times one of Thompson's.

    >>> import bayesband as bb
    >>> policy, arms = bb.InformationDirected(bb.NormalNormal()), bb.Arms.independent(2)
    >>> state = policy.update(0, policy.init(0, arms, None), arms.take([0]), 0, count=1000)
    >>> policy.scores(0, state, arms).tolist()  # equal means, and only the second is in doubt
    [0.0, 1.0]
    """

    ranks_only_first: ClassVar[bool] = True

    def _rule(self, key: Array, draws: Array, available: Array) -> Array:
        return _scores(key, draws, available)


@jax.jit
def _scores(key: Array, draws: Array, available: Array) -> Array:
    safe, bold, share = best_mix(*regret_and_information(draws, available), available)
    row = jnp.where(Noise.of(key).uniform() < share, bold, safe)
    # Rows that are equal in every draw tie, and so share the choices.
    return (draws.T[row] == draws.T).all(axis=1).astype(float)


def regret_and_information(draws: Array, available: Array) -> tuple[Array, Array]:
    """Each row's Δ and v, up to a factor each, which does not change the best mix."""
    # With the draws last, XLA vectorises over them.
    by_row, shown = draws.T, available[:, None]
    highest = jnp.max(by_row, axis=0, where=shown, initial=-jnp.inf)
    places = jnp.arange(len(by_row))[:, None]
    best = jnp.min(jnp.where(shown & (by_row == highest), places, len(by_row) - 1), axis=0)
    regret = jnp.where(available, jnp.mean(highest - by_row, axis=1), 0)
    deviations = jnp.where(shown, by_row - by_row.mean(axis=1, keepdims=True), 0)

    if len(by_row) <= _MOST_CROSSED_ROWS:
        members = as_float(places == best)
        totals, sizes = jnp.sum(members[:, None] * deviations, axis=2), members.sum(axis=1)
    else:
        # Only rows that are best in some draw get a group, so nothing grows as the rows squared.
        group = (jnp.cumsum(jnp.zeros(len(by_row), int).at[best].set(1)) - 1)[best]
        totals = jax.ops.segment_sum(deviations.T, group, min(draws.shape))
        sizes = jnp.bincount(group, length=len(totals))
    information = jnp.sum(_in_units(totals) ** 2 / jnp.maximum(sizes, 1)[:, None], axis=0)
    return jnp.where(available, _in_units(regret), 1), information


def _in_units(values: Array) -> Array:
    """In units of the largest, which keeps squares within the range of a float."""
    unit = jnp.abs(values).max()
    return values / jnp.where(unit > 0, unit, 1)


def best_mix(regret: Array, information: Array, available: Array) -> tuple[Array, Array, Array]:
    """Two rows, and the share of the second, that minimise regret²/information.

    The best mix lies on the lower convex hull of the points (information, regret), between the
    least regret and the most information. Each step finds the corner farthest below the chord
    from `safe` to `bold`, and keeps the side of it on which the ratio falls.
    """

    def narrow(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        safe, bold, _ = carry
        rise, run = regret[bold] - regret[safe], information[bold] - information[safe]
        between = available & (information[safe] < information) & (information < information[bold])
        height = (regret - regret[safe]) * run - (information - information[safe]) * rise
        corner = jnp.where(between, height, jnp.inf).argmin()
        found = between[corner] & (height[corner] < 0)
        falling = 2 * information[corner] * rise < regret[corner] * run
        return (
            jnp.where(found & falling, corner, safe),
            jnp.where(found & ~falling, corner, bold),
            found,
        )

    safe = jnp.where(available, regret, jnp.inf).argmin()
    bold = jnp.where(available, information, -jnp.inf).argmax()
    safe, bold, _ = jax.lax.while_loop(lambda c: c[2], narrow, (safe, bold, jnp.array(True)))

    rise, run = regret[bold] - regret[safe], information[bold] - information[safe]
    share = jnp.clip(regret[safe] / rise - 2 * information[safe] / run, 0, 1)
    return safe, bold, jnp.where((run > 0) & (regret[safe] > 0), share, 0)
