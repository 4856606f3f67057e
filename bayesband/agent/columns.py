"""Encode features and contexts as numbers. The first labelled table fixes the columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesband.core.tables import from_native, is_frame, is_table, positions_among
from bayesband.core.validation import Domain, as_numbers, format_number

Label = str | int | float
LabelledColumns = list[tuple[Any, Any]]

MAX_CATEGORIES = 1000
MAX_MAGNITUDE = 1e100
"""Rewards and features get squared and summed, which must not overflow."""


@dataclass(frozen=True)
class Columns:
    """The schema of a table: each column's label and, if it is one-hot encoded, its categories.

    A schema that `like` made also has `scaling`: each column's centre and scale, or None for one
    with categories. It then takes any category.
    """

    labels: tuple[Label, ...]
    categories: tuple[tuple[Label, ...] | None, ...]
    scaling: tuple[tuple[float, float] | None, ...] | None = None

    @property
    def width(self) -> int:
        """How many numbers a row is encoded as."""
        return sum(1 if each is None else len(each) for each in self.categories)

    @classmethod
    def like(cls, table: Any) -> "Columns":
        """Return the schema of a table of examples, which standardises its numbers."""
        import pandas

        table = from_native(table)
        try:
            frame = pandas.DataFrame(table).infer_objects()
        except (TypeError, ValueError):
            frame = pandas.DataFrame()
        if frame.empty:
            raise ValueError("contexts_like must be a table with some rows and columns.")
        labels = tuple(map(_as_label, frame.columns))
        positions_among("contexts_like", labels, labels, "column")
        found = [_describe_column(f"contexts_like's column {n!r}", x) for n, x in frame.items()]
        return cls(labels, *map(tuple, zip(*found, strict=True)))

    @classmethod
    def infer(cls, columns: LabelledColumns) -> "Columns":
        """Return the schema of these columns."""
        found = (getattr(getattr(x, "dtype", None), "categories", None) for _, x in columns)
        categories = tuple(None if each is None else tuple(map(_as_label, each)) for each in found)
        return cls(tuple(_as_label(label) for label, _ in columns), categories)

    @classmethod
    def from_json(cls, saved: Any) -> "Columns | None":
        """Return the schema that `to_json` described, or None for None."""
        if saved is None:
            return None
        categories = (None if x["categories"] is None else tuple(x["categories"]) for x in saved)
        scaling = tuple(x["scaling"] and tuple(x["scaling"]) for x in saved if "scaling" in x)
        return cls(tuple(x["label"] for x in saved), tuple(categories), scaling or None)

    def to_json(self) -> list[dict[str, Any]]:
        """Describe the schema for the header of a saved file."""
        pairs = zip(self.labels, self.categories, strict=True)
        columns: Any = [{"label": label, "categories": categories} for label, categories in pairs]
        for column, scaling in zip(columns, self.scaling or (), strict=False):
            column["scaling"] = scaling
        return columns

    def encode(self, what: str, columns: LabelledColumns) -> np.ndarray:
        """Match `columns` to the schema by label, and return them as `float[..., d]`."""
        labels = [_as_label(label) for label, _ in columns]
        positions = positions_among(what, labels, self.labels, "column")
        if len(labels) > len(positions):
            extra = next(label for label in labels if label not in self.labels)
            raise ValueError(
                f"{what} has a column {extra!r}, which is not one of {list(self.labels)}. The "
                "first labelled one fixed the columns: leave it out."
            )
        parts = [
            _encode_column(
                f"{what}'s column {label!r}", columns[at][1], categories, self.scaling is not None
            )
            for at, label, categories in zip(positions, self.labels, self.categories, strict=True)
        ]
        for at, scaling in enumerate(self.scaling or ()):
            parts[at] = (parts[at] - scaling[0]) / scaling[1] if scaling else parts[at]
        if len({part.shape[:-1] for part in parts}) > 1:
            raise ValueError(f"{what}'s columns differ in length. Give each a value for every row.")
        return np.concatenate(parts, axis=-1) if parts else np.empty(0)


def encode_rows(
    what: str, value: Any, columns: Columns | None
) -> tuple[np.ndarray, Columns | None]:
    """Return one row or several as numbers, with the columns that are fixed from now on."""
    if isinstance(value, list | tuple) and len(value) and _labelled_columns(value[0]) is not None:
        rows = []
        for entry in value:
            row, columns = encode_rows(what, entry, columns)
            rows.append(row[0] if row.ndim == 2 and len(row) == 1 else row)
        value = rows
    elif (labelled := _labelled_columns(value)) is not None:
        columns = columns or Columns.infer(labelled)
        value = columns.encode(what, labelled)
    elif columns is not None and columns.scaling is not None:
        value = columns.encode(what, _label_by_position(what, value, columns))
    values = np.atleast_1d(as_numbers(what, value))
    require_bounded(what, np.atleast_2d(values))
    return values, columns


def is_accepted(support: Domain, reward: Any) -> Any:
    """Return whether one reward, concrete or traced, is in `support` and small enough to square."""
    return (abs(reward) <= MAX_MAGNITUDE) & support.contains(reward)


def require_bounded(name: str, values: np.ndarray) -> None:
    """Refuse NaN, infinity and numbers too large to square. `values` has an entry for each row."""
    is_bounded = np.abs(values) <= MAX_MAGNITUDE
    if not is_bounded.all():
        position = np.unravel_index(np.argmin(is_bounded), values.shape)
        raise ValueError(
            f"The {name} in row {position[0]} holds {format_number(values[position])}, but must "
            f"be finite and at most {MAX_MAGNITUDE:g} in size. Correct that row, or leave it out."
        )


def _labelled_columns(value: Any) -> LabelledColumns | None:
    """Return each column's label and values, or None if the columns go by position."""
    value = from_native(value)
    if is_table(value):
        has_categories = is_frame(value) and any(kind == "category" for kind in value.dtypes)
        if type(value.axes[-1]).__name__ == "RangeIndex" and not has_categories:
            return None
    elif not isinstance(value, Mapping):
        return None
    return [(label, from_native(column)) for label, column in value.items()]


def _label_by_position(what: str, value: Any, columns: Columns) -> LabelledColumns:
    """Return unlabelled rows as the columns of a schema, so that they are standardised too."""
    cells = np.atleast_1d(
        np.asarray(from_native(value), object if any(columns.categories) else None)
    )
    if cells.shape[-1] != len(columns.labels):
        raise ValueError(
            f"{what} has {cells.shape[-1]} values a row, but contexts_like had the columns "
            f"{list(columns.labels)}. Give a table with those, or their raw values in that order."
        )
    return [(label, cells[..., at]) for at, label in enumerate(columns.labels)]


def _describe_column(name: str, column: Any) -> tuple[Any, Any]:
    """Return a column's categories and None, or else None and its centre and scale."""
    known = column.dropna()
    if column.dtype.kind in "mMc" or known.empty:
        kind = "no values" if known.empty else f"the type {column.dtype}"
        raise ValueError(f"{name} has {kind}. Make it numbers or categories, or leave it out.")
    if column.dtype.kind in "biuf":
        require_bounded(name, numbers := known.to_numpy(float))
        # A constant column may be the user's own intercept, and stays as it is.
        return None, (float(numbers.mean()), float(numbers.std())) if np.ptp(numbers) else (
            0.0,
            1.0,
        )
    found = getattr(column.dtype, "categories", None)
    categories = tuple(dict.fromkeys(map(_as_label, known.unique() if found is None else found)))
    if len(categories) > MAX_CATEGORIES:
        raise ValueError(
            f"{name} has {len(categories):,} categories, and the limit is {MAX_CATEGORIES:,}. If "
            "it holds ids, leave it out. If it holds numbers as text, convert it."
        )
    return categories, None


def _encode_column(
    name: str, values: Any, categories: Sequence[Label] | None, takes_any: bool
) -> np.ndarray:
    if categories is not None:
        return _encode_one_hot(name, values, categories, takes_any)
    try:
        numbers = as_numbers(name, values)
    except ValueError:
        raise ValueError(
            f"{name} must hold a number in each row. For text, give the first context as a frame "
            'with that column as .astype("category"), and it is one-hot encoded. Polars calls '
            "that type Enum or Categorical, and Arrow calls it a dictionary."
        ) from None
    require_bounded(name, np.atleast_1d(numbers))
    return numbers[..., None]


def _encode_one_hot(
    name: str, values: Any, categories: Sequence[Label], takes_any: bool
) -> np.ndarray:
    code_of = {category: code for code, category in enumerate(categories)}
    entries = np.asarray(values, dtype=object)
    codes = [code_of.get(_as_label(entry), -1) for entry in entries.ravel()]
    if -1 in codes and not takes_any:
        raise ValueError(
            f"{name} holds {entries.ravel()[codes.index(-1)]!r} in row {codes.index(-1)}, which is "
            f"not one of its categories {list(categories[:20])}. The first context fixed them."
        )
    return 1.0 * (np.reshape(codes, (*entries.shape, 1)) == np.arange(len(categories)))


def _as_label(label: Any) -> Label:
    """Return a label in a form that JSON can hold."""
    label = label.item() if isinstance(label, np.generic) else label
    is_plain = isinstance(label, str | int) or (isinstance(label, float) and np.isfinite(label))
    return label if is_plain else str(label)
