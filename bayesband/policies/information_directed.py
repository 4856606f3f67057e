"""Information-directed sampling, on any posterior."""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from bayesband.core import hints
from bayesband.core.arms import Arms, are_known_distinct, availability
from bayesband.core.pytrees import static
from bayesband.core.validation import Key, as_key
from bayesband.numerics.arrays import as_float
from bayesband.numerics.layout import call_unfused
from bayesband.numerics.maximum import FEW_TAILS, explain_by_largest
from bayesband.numerics.noise import Noise
from bayesband.policies.bayesian import BayesianState
from bayesband.policies.joint_draws import JointDrawPolicy

# Up to this many rows, draws are grouped by their best row with a dense mask, not a scatter.
_MAX_DENSE_ROWS = 32
# Quadrature holds a number for each pair of rows.
_MAX_INTEGRATED_ROWS = 4096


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
        inference: a built-in model, an engine such as `SMC(model)`, or any other `Inference`.
        num_draws: the posterior draws from which each choice estimates Δ and v. A choice costs
            that many times one of Thompson's.
        quadrature: whether to integrate over the arms' quantiles in place of draws. That is several
            times faster, and sees chances too small for any draw. It needs independent arms, and
            takes up to 4,096 rows.

    Raises:
        ValueError: if `inference` has no `prior`, or `num_draws` is not a whole number from 3 to
            1,000,000. With `quadrature`, a choice raises it if the arms do not suit.

    >>> import bayesband as bb
    >>> policy, arms = bb.InformationDirected(bb.NormalNormal()), bb.Arms.independent(2)
    >>> state = policy.update(0, policy.init(0, arms, None), arms.take([0]), 0, count=1000)
    >>> policy.scores(0, state, arms).tolist()  # Only the second mean is uncertain.
    [0.0, 1.0]
    """

    quadrature: bool = static(default=False)

    ranks_only_first: ClassVar[bool] = True

    def scores(self, key: Key, state: BayesianState, arms: Arms) -> Float[Array, " n"]:
        if not self.quadrature:
            return super().scores(key, state, arms)
        if not hints.independent(state.posterior) or len(arms.index) > _MAX_INTEGRATED_ROWS:
            raise ValueError(
                f"{self._name('quadrature')} needs a model whose arms are independent, such as "
                f"BetaBernoulli, and at most {_MAX_INTEGRATED_ROWS:,} rows. Leave it out."
            )
        find_quantiles = jax.vmap(lambda tail: state.posterior.upper_quantile(arms, tail), 0, 1)
        quantiles = call_unfused(as_float, find_quantiles(as_float(FEW_TAILS)))
        median = quantiles[:, FEW_TAILS.tolist().index(0.5)]
        included = availability(arms) & jnp.isfinite(median)
        if not are_known_distinct(arms):
            # An arm that is on offer twice takes part once.
            included &= ~jnp.tril((arms.index[:, None] == arms.index) & included, -1).any(axis=1)
        regret, information = explain_by_largest(quantiles, included)
        regret, information = jnp.where(included, regret, 1), jnp.where(included, information, 0)
        scores = _draw_from_mix(as_key(key), regret, information, included, quantiles)
        # An improper arm's +inf gets it played first, and a NaN is left for `choose` to refuse.
        return jnp.where(jnp.isfinite(median), scores, median)

    def _score_draws(self, key: Array, draws: Array, available: Array) -> Array:
        regret, information = estimate_regret_and_information(draws, available)
        return _draw_from_mix(key, regret, information, available, draws.T)


@jax.jit
def _draw_from_mix(
    key: Array, regret: Array, information: Array, available: Array, values: Array
) -> Array:
    """Return 1 for a row drawn from the best mix, and 0 for the others."""
    left, right, share = find_best_mix(regret, information, available)
    row = jnp.where(Noise.of(key).uniform() < share, right, left)
    # Rows that are equal in every draw or quantile tie, and so share the choices.
    return (values[row] == values).all(axis=1).astype(float)


@jax.jit
def estimate_regret_and_information(draws: Array, available: Array) -> tuple[Array, Array]:
    """Return each row's Δ and v, each up to a factor, which does not change the best mix."""
    # With the draws last, XLA vectorises over them.
    by_row, is_available = draws.T, available[:, None]
    highest = jnp.max(by_row, axis=0, where=is_available, initial=-jnp.inf)
    positions = jnp.arange(len(by_row))[:, None]
    best = jnp.min(
        jnp.where(is_available & (by_row == highest), positions, len(by_row) - 1), axis=0
    )
    regret = jnp.where(available, jnp.mean(highest - by_row, axis=1), 0)
    deviations = jnp.where(is_available, by_row - by_row.mean(axis=1, keepdims=True), 0)

    if len(by_row) <= _MAX_DENSE_ROWS:
        members = as_float(positions == best)
        totals, sizes = jnp.sum(members[:, None] * deviations, axis=2), members.sum(axis=1)
    else:
        # Only rows that are best in some draw get a group, so nothing grows as the rows squared.
        group = (jnp.cumsum(jnp.zeros(len(by_row), int).at[best].set(1)) - 1)[best]
        totals = jax.ops.segment_sum(deviations.T, group, min(draws.shape))
        sizes = jnp.bincount(group, length=len(totals))
    information = jnp.sum(_rescale(totals) ** 2 / jnp.maximum(sizes, 1)[:, None], axis=0)
    return jnp.where(available, _rescale(regret), 1), information


def _rescale(values: Array) -> Array:
    """Divide by the largest magnitude, which keeps squares within the range of a float."""
    unit = jnp.abs(values).max()
    return values / jnp.where(unit > 0, unit, 1)


class _Chord(NamedTuple):
    """Two rows on the hull. `left` has less regret, and `right` more information."""

    left: Array
    right: Array
    has_moved: Array


def find_best_mix(
    regret: Array, information: Array, available: Array
) -> tuple[Array, Array, Array]:
    """Return the two rows whose mix minimises regret²/information, and the share of the second.

    The best mix lies on the lower convex hull of the points (information, regret), between the
    least regret and the most information. Each step finds the vertex farthest below the chord
    from `left` to `right`, and keeps the side of it on which the ratio falls.
    """

    def narrow(chord: _Chord) -> _Chord:
        left, right = chord.left, chord.right
        rise, run = regret[right] - regret[left], information[right] - information[left]
        between = available & (information[left] < information) & (information < information[right])
        height = (regret - regret[left]) * run - (information - information[left]) * rise
        vertex = jnp.where(between, height, jnp.inf).argmin()
        found = between[vertex] & (height[vertex] < 0)
        falling = 2 * information[vertex] * rise < regret[vertex] * run
        return _Chord(
            left=jnp.where(found & falling, vertex, left),
            right=jnp.where(found & ~falling, vertex, right),
            has_moved=found,
        )

    left = jnp.where(available, regret, jnp.inf).argmin()
    right = jnp.where(available, information, -jnp.inf).argmax()
    chord = jax.lax.while_loop(lambda c: c.has_moved, narrow, _Chord(left, right, jnp.array(True)))
    left, right = chord.left, chord.right

    rise, run = regret[right] - regret[left], information[right] - information[left]
    share = jnp.clip(regret[left] / rise - 2 * information[left] / run, 0, 1)
    return left, right, jnp.where((run > 0) & (regret[left] > 0), share, 0)
