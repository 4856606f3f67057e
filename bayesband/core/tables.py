"""Read data that may carry labels. A label is matched or refused, and never dropped.

Polars and Arrow data become pandas data at the door, in `from_native`, so the rest of the library
handles one kind of table. This module imports none of the three until it meets their data.
"""

import difflib
import functools
import numbers
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from bayesband.core.caller import warn_caller


def from_native(value: Any) -> Any:
    """Convert a Polars or Arrow table or column to pandas, and return anything else unchanged.

    Column names and categories are kept. A lazy Polars frame or a DuckDB relation is collected, and
    an Arrow scalar becomes a Python value.
    """
    value_type: type = type(value)
    if not _needs_conversion(value_type):
        return value
    import narwhals as nw
    import pyarrow as pa

    if isinstance(value, pa.Scalar):
        return value.as_py()
    # Narwhals reads only Arrow's chunked containers.
    if isinstance(value, pa.Array):
        value = pa.chunked_array([value])
    elif isinstance(value, pa.RecordBatch):
        value = pa.Table.from_batches([value])
    wrapped = nw.from_native(value, allow_series=True, pass_through=True)
    if isinstance(wrapped, nw.LazyFrame):
        wrapped = wrapped.collect()
    if isinstance(wrapped, nw.Series):
        # Converted as a series, an Arrow dictionary would lose its categories.
        return wrapped.to_frame().to_pandas().iloc[:, 0]
    return wrapped.to_pandas() if isinstance(wrapped, nw.DataFrame) else value


@functools.lru_cache(maxsize=256)
def _needs_conversion(value_type: type) -> bool:
    packages = {base.__module__.partition(".")[0] for base in value_type.__mro__}
    return not packages.isdisjoint({"polars", "pyarrow", "duckdb", "_duckdb"})


def is_table(value: Any) -> bool:
    """Say whether a value is a pandas Series or DataFrame, without importing pandas."""
    return hasattr(value, "iloc")


def is_frame(value: Any) -> bool:
    """Say whether a value is a pandas DataFrame, without importing pandas."""
    return is_table(value) and value.ndim == 2


def own_labels(index: Any, known: Collection[Any]) -> list[Any] | None:
    """Return the labels of a pandas index, or None if it only numbers the rows.

    Unnamed whole numbers are row numbers if they are pandas' default, or if none is in `known`.
    """
    if _is_default_index(index):
        return None
    labels = index.tolist()
    if index.name is None and all(isinstance(label, numbers.Integral) for label in labels):
        return labels if any(x in known or str(x) in known for x in labels) else None
    return labels


def labels_of(value: Any, known: Collection[Any]) -> list[Any] | None:
    """Return the keys of a mapping or the row labels of a table, or None if there are none."""
    if isinstance(value, Mapping):
        return list(value)
    return own_labels(value.index, known) if is_table(value) else None


def positions_among(
    what: str, labels: Sequence[Any], wanted: Sequence[Any], kind: str = "arm"
) -> list[int]:
    """Return the position of each of `wanted` in `labels`, which may hold other labels too.

    A label that is missing or repeated is refused. The message calls the data `what`, and says
    that a label names a `kind`.
    """
    positions = {label: position for position, label in enumerate(labels)}
    if len(positions) < len(labels):
        twice = next(label for at, label in enumerate(labels) if positions[label] != at)
        raise ValueError(f"{what} has the label {twice!r} twice. Give one entry for each {kind}.")
    try:
        return [positions[name] for name in wanted]
    except KeyError as error:
        missing = error.args[0]
        expected = set(wanted)
        unused = {str(label).lower(): label for label in labels if label not in expected}
        close = difflib.get_close_matches(str(missing).lower(), unused, n=1, cutoff=0)
        instead = f", but has one labelled {unused[close[0]]!r}" if close else ""
        raise ValueError(
            f"{what} has no entry for the {kind} {missing!r}{instead}. Label one for each {kind}, "
            "or drop the labels to go by position."
        ) from None


def order_by_name(what: str, value: Any, names: Sequence[Any], known: Collection[Any] = ()) -> Any:
    """Return the entries of a labelled value in the order of `names`.

    A value without labels keeps its order. `known` holds every name that could be a label, and is
    `names` by default.
    """
    value = from_native(value)
    if not (isinstance(value, Mapping) or is_table(value)):
        return value
    labels = labels_of(value, known or set(names))
    if labels is None or (is_table(value) and labels == list(names)):
        return value
    positions = positions_among(what, labels, names)
    if is_table(value):
        return value.iloc[positions]
    entries = list(value.values())
    return [entries[position] for position in positions]


def align_rows(what: str, value: Any, leader: Any) -> Any:
    """Return `value` in the order of `leader`'s rows, if both are tables with row labels.

    Polars and Arrow have no row labels, so their rows are always matched by position.
    """
    if not (is_table(value) and is_table(leader)) or value.index.equals(leader.index):
        return from_native(value)
    is_reordered = len(value) == len(leader) and value.index.isin(leader.index).all()
    if is_reordered and (_is_default_index(value.index) or _is_default_index(leader.index)):
        warn_caller(
            f"{what} is matched by position, though its index is in another order than the other "
            "columns'. To match rows by their labels, call sort_index() on each."
        )
    elif is_reordered or (own_labels(value.index, ()) and own_labels(leader.index, ())):
        return value.iloc[positions_among(what, value.index.tolist(), leader.index.tolist(), "row")]
    return value


def _is_default_index(index: Any) -> bool:
    return index.name is None and type(index).__name__ == "RangeIndex" and index.step == 1
