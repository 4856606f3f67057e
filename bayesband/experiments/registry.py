"""Run a reproduction by its name."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from bayesband.core.validation import Key, as_key, require_option
from bayesband.experiments import (
    beyond_thompson,
    classics,
    exact_values,
    indices,
    kaufmann,
    slates_and_drift,
    trials,
)
from bayesband.experiments.study import Report, Study

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_EXPERIMENTS: dict[str, Callable[[Study], Report]] = {
    "bernoulli-low": kaufmann.run_bernoulli_low,
    "bernoulli-high": kaufmann.run_bernoulli_high,
    "gaussian": kaufmann.run_gaussian,
    "sparse-linear": kaufmann.run_sparse_linear,
    "sandwich": indices.run_sandwich,
    "families": indices.run_families,
    "exact-values": exact_values.run_exact_values,
    "five-arms": classics.run_five_arms,
    "lai-robbins": classics.run_lai_robbins,
    "ab-test": classics.run_ab_test,
    "adversary": classics.run_adversary,
    "bayes-optimal": beyond_thompson.run_bayes_optimal,
    "information-directed": beyond_thompson.run_information_directed,
    "best-arm": beyond_thompson.run_best_arm,
    "piecewise": slates_and_drift.run_piecewise,
    "multiple-plays": slates_and_drift.run_multiple_plays,
    "ts-ucb": slates_and_drift.run_ts_ucb,
    "budget": trials.run_budget,
    "stopping": trials.run_stopping,
    "adaptive-intervals": trials.run_adaptive_intervals,
}
NAMES = tuple(_EXPERIMENTS)


def reproduce(
    name: str, *, quick: bool = False, key: Key = 0, figure: "Figure | None" = None
) -> Report:
    """Run a published experiment, draw its plot, and set our figures beside the published ones.

    Args:
        name: one of `NAMES`.
        quick: whether to play fewer or shorter runs, at the price of larger standard errors.
        key: a JAX key or a seed.
        figure: an empty Matplotlib figure to draw on. By default pyplot makes a new one.

    Returns:
        The `Report`. A figure that disagrees is marked in its table, and raises nothing.

    Raises:
        ValueError: if `name` is unknown, or `key` is not a key or a seed.

    >>> from bayesband.experiments import reproduce
    >>> reproduce("sandwich").table.agrees.tolist()
    ['yes', 'yes']
    """
    require_option("The experiment", name, NAMES)
    key = as_key(key)
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure()
    return _EXPERIMENTS[name](Study(key, quick, figure))
