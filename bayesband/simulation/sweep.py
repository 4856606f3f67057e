"""Regret over a grid of settings."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from bayesband.core.validation import Key
from bayesband.numerics.standard_errors import mean_and_error
from bayesband.simulation.result import find_operating_characteristics
from bayesband.simulation.simulate import simulate

if TYPE_CHECKING:
    import pandas

MAX_POINTS = 10**6
_COLUMNS = "regret", "regret_se"


def sweep(
    key: Key,
    build: Callable[..., Sequence[Any]],
    grid: Mapping[str, Iterable[Any]],
    **options: Any,
) -> "pandas.DataFrame":
    """Simulate every combination of the values in `grid`.

    Points that differ only in numeric settings share one compilation, and all points meet common
    random numbers.

    Args:
        key: a JAX key or a seed.
        build: a function that takes a point's values by name, and returns `(policy, environment)`.
            A stopping rule may follow, and is then that point's `stop`.
        grid: for each name, the values to try. It may have up to 1,000,000 points.
        **options: the keyword arguments of `simulate`, of which `horizon` is required.

    Returns:
        A table with a row for each point. It has a column for each name in `grid`, then the mean
        final `regret` and its standard error `regret_se`. A stopping rule or a measure adds the
        columns that it does in `summarize`. A measure of one number also adds its last value, as
        `measure` and `measure_se`.

    Raises:
        ValueError: if the grid is empty or too large, or has a name that the table uses. Also if
            `build` or `simulate` refuses a point, which the message then names.

    >>> import bayesband as bb
    >>> def build(alpha):
    ...     return bb.UCB1(alpha), bb.envs.Bernoulli([0.2, 0.8])
    >>> table = bb.sweep(0, build, {"alpha": [0.5, 50]}, horizon=100)
    >>> table.sort_values("regret").alpha.tolist()
    [0.5, 50.0]
    """
    import pandas

    points = _list_points(grid)
    # A bad setting at the last point is found before the first is played.
    for point in points:
        if len(_build_point(build, point)) == 3 and "stop" in options:
            raise ValueError("build returns a stopping rule, and stop= gives one too. Keep one.")
    rows = []
    for point in points:
        policy, env, *rule = _build_point(build, point)
        with _name_point_in_errors(point):
            result = simulate(key, policy, env, **options, **({"stop": rule[0]} if rule else {}))
        figures = _describe("regret", result.final_regret) | find_operating_characteristics(result)
        if getattr(result.measures, "ndim", 0) == 2:
            figures |= _describe("measure", result.measures[:, -1])
        _require_free_names(point, figures)
        rows.append(point | figures)
    return pandas.DataFrame(rows)


def _describe(name: str, by_run: Any) -> dict[str, float]:
    mean, error = mean_and_error(by_run)
    return {name: float(mean), f"{name}_se": float(error)}


def _require_free_names(names: Iterable[str], columns: Collection[str]) -> None:
    for name in names:
        if name in columns:
            raise ValueError(f"{name!r} is a column of the result. Give the setting another name.")


def _list_points(grid: Mapping[str, Iterable[Any]]) -> list[dict[str, Any]]:
    """Check the grid, and return each combination of its values."""
    if not (isinstance(grid, Mapping) and grid and all(isinstance(name, str) for name in grid)):
        raise ValueError('grid must be a dict of one or more names, such as {"alpha": [0.5, 2]}.')
    _require_free_names(grid, _COLUMNS)
    axes = []
    for name, values in grid.items():
        is_list = isinstance(values, Iterable) and not isinstance(values, str)
        axes.append(list(itertools.islice(values, MAX_POINTS + 1)) if is_list else [])
        if not axes[-1]:
            raise ValueError(f"grid[{name!r}] is {values!r}, but must be a list of one or more.")
    if math.prod(map(len, axes)) > MAX_POINTS:
        raise ValueError(f"The grid has more than {MAX_POINTS:,} points. Make it coarser.")
    labels = [[_as_python_number(value) for value in axis] for axis in axes]
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*labels)]


def _as_python_number(value: Any) -> Any:
    """Return an element of an array as a Python number, which pandas can sort and group by."""
    return value.item() if getattr(value, "shape", None) == () else value


def _build_point(build: Callable[..., Any], point: dict[str, Any]) -> Any:
    """Return the policy, the environment and any stopping rule of one point."""
    with _name_point_in_errors(point):
        built = build(**point)
        if not (isinstance(built, tuple | list) and len(built) in (2, 3)):
            raise ValueError(f"build returned {built!r}, but must return (policy, environment).")
    return built


@contextmanager
def _name_point_in_errors(point: dict[str, Any]) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"At {point}: {error}") from error
