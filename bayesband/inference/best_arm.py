"""Each arm's probability of being best and its expected loss, under any posterior."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from bayesband.core import hints
from bayesband.core.arms import Arms, are_known_distinct, availability
from bayesband.core.jit_arguments import pack, unpack
from bayesband.core.protocols import Posterior
from bayesband.core.validation import Key, as_key, is_traced, require_methods
from bayesband.numerics.arrays import as_float
from bayesband.numerics.backend import is_tracing, map_leading, while_loop, xp
from bayesband.numerics.layout import call_unfused
from bayesband.numerics.maximum import FINE, ROUGH_TAILS, largest_of, roughly_largest_of, tails

_TARGET_STANDARD_ERROR = 0.0005
_MIN_DRAWS, _MAX_BATCH_SIZE = 2**15, 2**12
# A value is one row of one draw. The first limit bounds memory, and the second bounds time.
_MAX_VALUES_PER_BATCH, _MAX_VALUES = 2**17, 2**30
_NUM_ROUGH_DRAWS = 1024


class Comparison(NamedTuple):
    """Each row's probability of being best and its expected loss, both `float[n]`."""

    probability_best: Array
    expected_loss: Array


class _DrawTotals(NamedTuple):
    """The running sums of a Monte Carlo estimate."""

    num_draws: Array
    wins: Array  # This counts how often each row was best. A tie is shared.
    leader_loss: Array


def probability_best(key: Key, posterior: Posterior, arms: Arms) -> Float[Array, " n"]:
    """Find each row's probability of having the highest mean among the available rows.

    A posterior of independent arms is integrated by quadrature. Any other is sampled until the
    standard error is 0.0005, or for 2³⁰/n draws if that comes first, which takes over a thousand
    rows.

    Args:
        key: a JAX key or a seed. Quadrature does not use it.
        posterior: what `fit` or `policy.posterior` returns.
        arms: the `n` rows to compare.

    Returns:
        `float[n]`, the probabilities. Rows that tie share theirs equally, and an unavailable row
        has 0. A row whose posterior is still improper has NaN, and the others are compared without
        it.

    Raises:
        ValueError: if `posterior` is not a posterior, `arms` is not an `Arms` that fits it, or no
            row is available.

    >>> import bayesband as bb
    >>> arms = bb.Arms.independent(2)
    >>> bb.probability_best(0, bb.fit(0, bb.BetaBernoulli(), arms, [1, 0]), arms).tolist()
    [0.833, 0.167]
    """
    return compare_rows(key, posterior, arms, needs_mean=False).probability_best


def expected_loss(key: Key, posterior: Posterior, arms: Arms) -> Float[Array, " n"]:
    """Find what each later round would lose, on average, if the experiment ended on each row.

    That is E[the highest mean among the available rows − this row's mean]. It is computed as
    `probability_best` is.

    Args:
        key: a JAX key or a seed. Quadrature does not use it.
        posterior: what `fit` or `policy.posterior` returns.
        arms: the `n` rows to compare.

    Returns:
        `float[n]`, the losses, in units of reward. A row whose posterior has no finite mean has
        NaN, and the others are compared without it.

    Raises:
        ValueError: if `posterior` is not a posterior, `arms` is not an `Arms` that fits it, or no
            row is available.

    >>> import bayesband as bb
    >>> arms = bb.Arms.independent(2)
    >>> bb.expected_loss(0, bb.fit(0, bb.BetaBernoulli(), arms, [1, 0]), arms).tolist()
    [0.033, 0.367]
    """
    return compare_rows(key, posterior, arms, needs_mean=True).expected_loss


def compare_for_rule(posterior: Posterior, arms: Arms) -> Comparison:
    """Return both figures for a stopping rule. In compiled code they are rough and quick.

    Draws are always made under one key, since a rule that is asked often would otherwise stop on
    their noise.
    """
    if not is_tracing():
        return compare_rows(0, posterior, arms, needs_mean=False)
    return _compare(as_key(0), posterior, arms, availability(arms), jnp.array(False), is_rough=True)


def compare_rows(key: Key, posterior: Posterior, arms: Arms, *, needs_mean: bool) -> Comparison:
    """Check the arguments, and return both figures from one computation.

    With `needs_mean`, a row without a finite mean is left out of the comparison. Otherwise it
    takes part, and makes every loss NaN.
    """
    methods = ["sample", "upper_quantile", "mean"]
    require_methods("The posterior", posterior, methods, "what fit or policy.posterior returns")
    if not isinstance(arms, Arms):
        raise ValueError(
            f"arms is a {type(arms).__name__}, but must be Arms, such as Arms.independent(k)."
        )
    available = np.ones(len(arms.index), bool) if arms.available is None else arms.available
    if not len(available) or not (is_traced(available) or np.any(np.asarray(available))):
        raise ValueError("No arm is available. Mark at least one row as available.")
    key = as_key(key)
    if hints.host_sampler(posterior) and not is_tracing():
        with np.errstate(all="ignore"):
            found = _compare(key, posterior, arms, np.asarray(available), np.asarray(needs_mean))
        return jax.tree.map(as_float, found)

    def read(posterior: Posterior) -> Any:
        return (
            posterior.sample(as_key(0), arms),
            posterior.upper_quantile(arms, 0.1),
            posterior.mean(arms),
        )

    return _compare_packed(key, pack(posterior, read), arms, needs_mean)


@jax.jit
def _compare_packed(key: Array, packed: Any, arms: Arms, needs_mean: Array) -> Comparison:
    return _compare(key, unpack(packed), arms, availability(arms), needs_mean)


def _compare(
    key: Array,
    posterior: Any,
    arms: Arms,
    available: Any,
    needs_mean: Any,
    is_rough: bool = False,
) -> Comparison:
    """Return both figures. The leader is the compared row with the highest posterior mean."""
    estimate = hints.estimate_mean(posterior) if is_rough else None
    mean = xp.asarray(estimate(key, arms) if estimate else posterior.mean(arms), float)
    independent = hints.independent(posterior)
    if independent:
        tail_grid = xp.asarray(ROUGH_TAILS if is_rough else tails(FINE), float)
        quantiles = map_leading(lambda tail: posterior.upper_quantile(arms, tail), tail_grid, FINE)
    elif is_rough:
        # One draw shows whether a posterior is improper, and costs far less than a median.
        quantiles = posterior.sample(key, arms)[None]
    else:
        quantiles = posterior.upper_quantile(arms, 0.5)[None]
    quantiles, has_mean = xp.asarray(quantiles, float), xp.isfinite(mean)
    is_proper = xp.isfinite(quantiles).any(axis=0) & (has_mean | ~needs_mean)
    is_compared = is_proper & available
    leader = xp.argmax(xp.where(is_compared & has_mean, mean, -xp.inf))

    if independent:
        integrate = roughly_largest_of if is_rough else largest_of
        probability, leader_loss = _integrate(integrate, quantiles.T, arms, is_compared, leader)
    else:
        probability, leader_loss = _estimate_by_sampling(
            key, posterior, arms, is_compared, leader, _NUM_ROUGH_DRAWS if is_rough else _MAX_VALUES
        )
    # Losses differ exactly as the means do, so only the leader's has to be estimated.
    loss = leader_loss + (mean[leader] - mean)
    has_loss = is_proper & has_mean & is_compared.any() & xp.all(has_mean, where=is_compared)
    probability = xp.where(available, xp.where(is_proper, probability, xp.nan), 0)
    return Comparison(probability, xp.where(has_loss, loss, xp.nan))


def _integrate(
    integrate: Any, quantiles: Array, arms: Arms, is_compared: Array, leader: Array
) -> tuple[Array, Array]:
    """Return each row's probability of being best, and the leader's loss, by quadrature."""
    # Rows of one arm are one variable, so only the first of them is integrated.
    rows = jnp.arange(len(is_compared))
    if are_known_distinct(arms):
        return integrate(quantiles, is_compared, leader)
    first = jax.ops.segment_min(jnp.where(is_compared, rows, len(rows)), arms.index, arms.num_arms)
    copies = jax.ops.segment_sum(is_compared.astype(int), arms.index, arms.num_arms)
    first, copies = first[arms.index], copies[arms.index]
    probability, leader_loss = integrate(quantiles, rows == first, first[leader])
    return probability[first] / copies, leader_loss


def _estimate_by_sampling(
    key: Array, posterior: Any, arms: Arms, is_compared: Array, leader: Array, max_draws: int
) -> tuple[Array, Array]:
    """Return each row's probability of being best, and the leader's loss, from joint draws."""
    num_rows = len(is_compared)
    batch_size = min(max(_MAX_VALUES_PER_BATCH // num_rows, 1), _MAX_BATCH_SIZE, max_draws)

    if is_tracing():

        def draw_batch(number: Array) -> Array:
            keys = jax.random.split(jax.random.fold_in(key, number), batch_size)
            return jax.vmap(lambda key: call_unfused(as_float, posterior.sample(key, arms)))(keys).T

    else:
        draw, rng = (
            posterior.host_sampler(arms),
            np.random.default_rng(jax.random.key_data(key).tolist()),
        )

        def draw_batch(number: Array) -> Array:
            return draw(rng, batch_size)

    def add_batch(totals: _DrawTotals) -> _DrawTotals:
        means = xp.where(is_compared[:, None], draw_batch(totals.num_draws), -xp.inf)
        highest = means.max(axis=0)
        is_best = (means == highest) & is_compared[:, None] & ~xp.isnan(means).any(axis=0)
        return _DrawTotals(
            num_draws=totals.num_draws + batch_size,
            wins=totals.wins + (is_best / is_best.sum(axis=0)).sum(axis=1),
            leader_loss=totals.leader_loss + (highest - means[leader]).sum(),
        )

    def needs_more_draws(totals: _DrawTotals) -> Array:
        probability = totals.wins / totals.num_draws
        variance = xp.max(probability * (1 - probability)) / totals.num_draws
        is_imprecise = (totals.num_draws < _MIN_DRAWS) | (variance > _TARGET_STANDARD_ERROR**2)
        is_allowed = totals.num_draws < min(max_draws, _MAX_VALUES // num_rows)
        return is_imprecise & is_allowed & is_compared.any()

    start = _DrawTotals(xp.int32(0), xp.zeros(num_rows), xp.zeros(()))
    totals = while_loop(needs_more_draws, add_batch, start)
    return totals.wins / totals.num_draws, totals.leader_loss / totals.num_draws
