"""Checking rows against a model, and the model against NumPyro on those rows.

An engine reads a model one row at a time. That is right only if NumPyro, given several rows at
once, finds a prior plus a term for each row.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import distributions as dist

from bayesband.core.arms import Arms, features_of, require_same_arms, unchecked_arms
from bayesband.core.observations import Observations, for_storage
from bayesband.core.outcomes import as_columns, read_outcomes
from bayesband.core.rewards import read_observations, require_single_rows
from bayesband.core.validation import Domain, format_number, is_traced
from bayesband.inference.density import Density, kernel
from bayesband.inference.tracing.families import BERNOULLI, MEAN_SUFFICES
from bayesband.inference.tracing.latents import Position
from bayesband.inference.tracing.sites import name_of_mean
from bayesband.inference.tracing.structure import Outcome
from bayesband.numerics.backend import is_tracing, take, to_host, xp

_BINARY = Domain("0 or 1", 0, 1, whole=True, remedy="Pass other rewards one to a row.")
# A model may transform its reward, so its support is unknown. The first that it allows are used.
_REWARDS = 1, 0, 2, 0.4, 3, 0.7, -1, 5, 1.6, -0.3, 12, 150, 2000, -40, 1e6
_NUM_TRIALS, _MAX_CHECKED_ROWS, _NUM_DRAWS = 32, 20_000, 64
_LARGE_FEATURE = 100


class _Trials(NamedTuple):
    """A position and a few rows for each trial, with the trials first in every array."""

    position: Position
    arm: Any
    features: Any
    reward: Any
    outcomes: Any = None


class _Comparison(NamedTuple):
    """What NumPyro finds on all rows of a trial, and what the engines find row by row."""

    terms: dict[str, Any]
    means: Any
    keeps_values: dict[str, Any]
    own_prior: Any
    own_terms: Any
    own_means: Any


def read_rows(
    posterior: Any, played: Arms, reward: Any, count: Any, variance: Any, outcomes: Any
) -> Observations:
    """Check the arguments of an engine's `update`, and return the rows to store."""
    structure, engine = posterior.structure, posterior.engine
    is_raw, family = structure.reward.is_raw, structure.reward.family
    needs_variance = is_raw and family is dist.Normal and posterior._takes_variance
    takes_summaries = needs_variance or (is_raw and family in MEAN_SUFFICES)
    takes_summaries &= structure.sums_up_outcomes
    needs_variance &= takes_summaries
    # However a model treats zeros and ones, their mean tells how many there were of each.
    has_counts = count is not None and not is_traced(count) and np.any(np.asarray(count) > 1)
    is_split = bool(has_counts) and not takes_summaries and family in BERNOULLI
    is_split &= not structure.outcomes
    support = _BINARY if is_split else structure.reward.support
    new = read_observations(
        engine, played, reward, count, variance, needs_variance=needs_variance, support=support
    )
    new = new if is_tracing() else to_host(new)
    if not (takes_summaries or is_split):
        kind = f"{family.__name__} rewards" if is_raw else "this model's rewards"
        kind = "this model's outcomes" if structure.outcomes else kind
        new = require_single_rows(new, f"A mean does not sum up {kind}")
    columns, supports = as_columns(outcomes, reward), posterior.outcome_supports
    if checked := read_outcomes(engine, played, columns, count, supports):
        checked = {name: xp.asarray(checked[name]) for name in supports}
        # A bad row is known by the NaN in its mean.
        is_bad = xp.isnan(sum(checked.values()))
        new = new._replace(mean=xp.where(is_bad, np.nan, new.mean), outcomes=checked)
    require_same_arms(played, structure.num_arms)
    size = structure.num_features
    rows = for_storage(new, None if size is None else features_of(played, engine, size))
    if not is_split:
        return rows
    zeros = xp.zeros_like(new.total)
    ones = rows._replace(count=new.total, mean=zeros + 1, squares=zeros)
    others = rows._replace(count=new.count - new.total, mean=zeros, squares=zeros)
    return jax.tree.map(lambda *halves: xp.concatenate(halves), ones, others)


def check_model(density: Density) -> None:
    """Check a model on its arms. Features are made up, until there are real ones."""
    structure, rng = density.structure, np.random.default_rng(0)
    if structure.num_features is None:
        check_offered_rows(
            density, unchecked_arms(np.arange(structure.num_arms), structure.num_arms)
        )
        return
    # Some models are defined only for positive features, or only for whole ones.
    features = rng.uniform(-1, 1, (_NUM_TRIALS * density.num_compared_rows, structure.num_features))
    index = rng.integers(structure.num_arms, size=len(features))
    for made_up in features, 1 + features / 2, 1.0 * (features > 0):
        check_offered_rows(density, unchecked_arms(index, structure.num_arms, made_up), False)


def check_offered_rows(density: Density, arms: Arms, is_real: bool = True) -> None:
    """Refuse a model that is not a prior plus a term for each of these rows, at any rewards.

    Unless `is_real`, the features are made up, and the model need not be defined for them.
    """
    structure, rng = density.structure, np.random.default_rng(0)
    chosen = _choose_rows(rng, len(arms.index), _NUM_TRIALS * density.num_compared_rows)
    chosen = chosen[: _NUM_TRIALS * density.num_compared_rows].reshape(_NUM_TRIALS, -1)
    index, features = take(to_host((arms.index, arms.features)), chosen)
    position = _draw_positions(density, rng)
    outcomes = {x.name: rng.choice(_list_allowed(x)[:3], chosen.shape) for x in structure.outcomes}
    trials = _Trials(position, index, features, None, outcomes or None)

    allowed = _list_allowed(structure.reward)
    tried = [trials._replace(reward=np.full(chosen.shape, x, float)) for x in allowed]
    is_possible = np.isfinite([_compare(density, each).own_terms for each in tried])
    # Row i takes the i-th reward that is possible for it, so that the rows differ.
    wanted = np.arange(chosen.shape[1]) % np.maximum(is_possible.sum(axis=0), 1) + 1
    reward = allowed[(is_possible.cumsum(axis=0) == wanted).argmax(axis=0)]
    found = _compare(density, trials._replace(reward=reward.astype(float)))
    _require_agreement(found)
    if is_real and not np.isfinite(found.own_means).all():
        _require_finite_means(density, arms)


def check_update(before: Any, after: Any, new: Observations, num_given: int) -> None:
    """Refuse rows that cannot be fitted, or on which NumPyro reads the model otherwise."""
    if not after.schedule.is_valid:
        _require_possible(before, new, num_given)
        return
    density, rng = after._density(), np.random.default_rng(0)
    size = _NUM_TRIALS * density.num_compared_rows
    rows = take(new, new.count > 0)
    if after.rows is not None and len(rows.count) < size:
        # A few new rows are compared in the company of earlier ones.
        stored = after.rows.rows
        earlier = take(stored, rng.choice(np.flatnonzero(stored.count > 0), size - len(rows.count)))
        rows = jax.tree.map(lambda *x: np.concatenate(x), rows, earlier)
    chosen = _choose_rows(rng, len(rows.count), size)
    position = _draw_positions(density, rng)
    # The mean of whole numbers may not be a possible reward.
    reward = np.round(rows.mean) if after.reward_support.whole else rows.mean
    outcomes = {
        name: np.round(rows.outcomes[name]) if support.whole else rows.outcomes[name]
        for name, support in after.outcome_supports.items()
    }
    is_suspect = False
    for part in chosen.reshape(-1, _NUM_TRIALS, density.num_compared_rows):
        features = None if rows.features is None else rows.features[part]
        values = take((reward, outcomes or None), part)
        found = _compare(density, _Trials(position, rows.arm[part], features, *values))
        _require_agreement(found)
        is_suspect |= not np.isfinite(found.own_means).all()
    if is_suspect and after._is_proper:
        points = after._sample_parameters(jax.random.key(0), _NUM_DRAWS)
        arms = unchecked_arms(rows.arm, density.structure.num_arms, rows.features)
        _require_finite(after._batched_density().all_means(points, arms), blame_scale(after))


def failed_fit_error(posterior: Any) -> ValueError:
    """Return the error for rows that an engine could not fit."""
    return ValueError(
        f"{type(posterior.engine).__name__} found no parameters under which these rows are "
        "possible together, so none was applied. "
        + (blame_scale(posterior) or "Rescale the data, or widen the priors.")
    )


def blame_scale(posterior: Any, rows: Observations | None = None) -> str:
    """Return a sentence that names a feature of a very large scale, or "" if there is none."""
    if rows is None and posterior.rows is not None:
        rows = to_host(posterior.rows.rows)
    if rows is None or rows.features is None or not posterior.structure.uses_features:
        return ""
    sizes = np.abs(rows.features[rows.count > 0]).max(axis=0, initial=0)
    if sizes.max() < _LARGE_FEATURE:
        return ""
    return (
        f"The features' scale may be the cause: feature {sizes.argmax()} reaches "
        f"{sizes.max():,.0f}. Standardise the features, or give the priors a scale to match."
    )


def _list_allowed(outcome: Outcome) -> np.ndarray:
    """Return values to try for the reward or a further outcome, all within its known support."""
    return np.array([x for x in _REWARDS if outcome.support.contains(np.float64(x))] or [1], float)


def _choose_rows(rng: np.random.Generator, length: int, multiple: int) -> np.ndarray:
    """Return shuffled positions, as many as a multiple of `multiple`, that cover the rows."""
    number = min(length, _MAX_CHECKED_ROWS)
    return rng.permutation(np.resize(rng.permutation(length), number + -number % multiple))


def _require_possible(before: Any, new: Observations, num_given: int) -> None:
    """Name a row that is impossible under every draw, unless the features' scale explains it."""
    if blame_scale(before, new):
        return
    points = to_host(before)._sample_parameters(jax.random.key(0), 4 * _NUM_DRAWS)
    each = before._batched_density().log_likelihoods(points, new)
    for row in np.flatnonzero(~np.isfinite(each).any(axis=1))[:1]:
        if np.isnan(each[row]).all():
            raise ValueError(
                f"The model's density is NaN for row {row % num_given}. Check that row's features "
                "and reward against every sqrt, log and division in the model."
            )
        others = (f" with {n} {format_number(x[row])}" for n, x in (new.outcomes or {}).items())
        raise ValueError(
            f"The reward in row {row % num_given} is {format_number(new.mean[row])}"
            f"{''.join(others)}, "
            "which is impossible under every draw of the model's parameters. Check that row, "
            "or choose a distribution or prior that allows it."
        )


def _require_finite_means(density: Density, arms: Arms) -> None:
    """Refuse a model whose mean is NaN under draws of its prior, or is never finite."""
    if not density.structure.is_proper:
        return
    batched, arms = density.batched(_NUM_DRAWS), take(to_host(arms), slice(_NUM_DRAWS))
    keys = np.random.default_rng(0).integers(2**32, size=(2, _NUM_DRAWS), dtype="uint32")
    points = batched.constrain(batched.draw_prior(keys))
    for each in batched.by_outcome():
        _require_finite(each.means(points, arms), "", each.structure.shown)


def _require_finite(means: Any, cause: str, name: str = "reward") -> None:
    if not np.isfinite(means).any():
        raise ValueError(
            f'The distribution of "{name}" has no finite mean, or not for all parameters. '
            + (cause or f'Name the value with numpyro.deterministic("{name_of_mean(name)}", ...).')
        )
    if np.isnan(means).any():
        raise ValueError(
            f"The model's mean {name} is NaN for some values of its parameters. "
            + (cause or "Give each site a prior whose support keeps every sqrt and log defined.")
        )


def _draw_positions(density: Density, rng: np.random.Generator) -> Position:
    """Return a position for each trial. They lie near 0, where no vague prior overflows."""
    structure = density.structure
    discrete: dict[str, Any] = {
        site.name: rng.integers(len(site.values or ()), size=(_NUM_TRIALS, *site.shape))
        for site in structure.discrete
    }
    continuous = rng.uniform(-1, 1, (_NUM_TRIALS, structure.num_coordinates))
    # Smaller ones keep a model finite on features of a large scale.
    return Position(continuous * np.resize([1, 1, 1e-2, 1e-5], (_NUM_TRIALS, 1)), discrete)


def _require_agreement(found: _Comparison) -> None:
    terms = np.array(list(found.terms.values()), float)
    with np.errstate(invalid="ignore", over="ignore"):
        own = found.own_prior + found.own_terms.sum(axis=1, dtype=float)
        size = np.abs(terms).sum(axis=0) + np.abs(found.own_terms).sum(axis=1)
        if not _agree(terms.sum(axis=0), own, size):
            raise ValueError(
                "The model's density is not a prior plus a term for each row. Let each row's term "
                "depend on that row alone: standardise features and rewards beforehand, use "
                "neither other rows nor their number, and give a prior's factor a site of its own."
            )
        size = np.abs(np.nan_to_num(found.means)).max(axis=1, keepdims=True)
        if not _agree(found.means, found.own_means, size):
            raise ValueError(
                "A row's mean depends on the other rows. Compute it from that row's arm and "
                "features."
            )
    for name, is_kept in found.keeps_values.items():
        if not is_kept.all():
            raise ValueError(
                f'The site "{name}" does not keep the value that it is given, as in a scan with '
                "reverse=True. Scan forwards, and flip the result."
            )


def _agree(one: np.ndarray, other: np.ndarray, size: np.ndarray) -> bool:
    is_close = np.isfinite(one - other) & (np.abs(one - other) <= 2e-5 * (1 + size))
    return bool(np.all(is_close | ~np.isfinite(one) & ~np.isfinite(other)))


@functools.partial(kernel, optimises=False)
def _compare(density: Density, trials: _Trials) -> _Comparison:
    def compare(trial: _Trials) -> _Comparison:
        parameters, ones = density.constrain(trial.position), jnp.ones_like(trial.reward)
        rows = Observations(
            arm=trial.arm, features=trial.features, count=ones, mean=trial.reward, squares=0 * ones
        )
        rows = rows._replace(outcomes=trial.outcomes)
        terms, means, given = density.call_numpyro(parameters, rows)
        arms = unchecked_arms(trial.arm, density.structure.num_arms, trial.features)
        return _Comparison(
            terms=terms,
            means=means,
            keeps_values={
                name: jnp.array_equal(value, given[name], equal_nan=True)
                for name, value in parameters.items()
            },
            own_prior=density.sum_prior_terms(parameters),
            own_terms=density.log_likelihoods(parameters, rows),
            own_means=density.all_means(parameters, arms),
        )

    return jax.vmap(compare)(trials)
