"""An agent's named arms, and the rows that names and contexts stand for."""

import difflib
import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from bayesband.arms import Arms
from bayesband.checks import as_numbers, as_size, show

Name = str | int | float

MAX_ARMS = 100_000
LARGEST_NUMBER = 1e100
"""Rewards and features get squared and summed, which must not overflow."""


@dataclass(frozen=True, eq=False)
class Roster:
    """Every arm there has been, by its place in the policy's state.

    A removed arm keeps its place, so its evidence still informs whatever the arms share.
    """

    names: tuple[Name, ...]
    in_play: tuple[int, ...]
    features: np.ndarray  # [places, d], where d may be 0
    context_size: int | None  # None until a context, or the lack of one, has settled it

    @classmethod
    def of(cls, names: Any, features: Any) -> "Roster":
        if not is_many(names) or (isinstance(names, Set) and not hasattr(names, "mapping")):
            raise ValueError(f'names is {names!r}, but must be a list such as ["A", "B"].')
        _require_few_enough(len(names))
        names = [as_name(name) for name in names]
        if not names:
            raise ValueError("names is empty. Name at least one arm.")
        seen: set[Name] = set()
        for name in names:
            if name in seen:
                raise ValueError(f"The name {name!r} is used twice. Give each arm its own.")
            seen.add(name)
        table = np.empty((len(names), 0))
        if features is not None:
            table = _as_rows("features", _in_order("features", features, names))
            if table.ndim != 2 or len(table) != len(names):
                raise ValueError(
                    f"features has shape {table.shape} for {len(names)} arms. Give a table with a "
                    "row for each arm."
                )
        return cls(tuple(names), tuple(range(len(names))), table, None)

    @classmethod
    def restored(cls, names: Any, in_play: Any, features: Any, context_size: Any) -> "Roster":
        """A roster from the fields of a saved one, which are checked again."""
        names, in_play = tuple(map(as_name, names)), tuple(in_play)
        features = cls.of(range(len(names)), features).features
        cls.of([names[as_size("a place", place, least=0)] for place in in_play], None)
        size = None if context_size is None else as_size("context_size", context_size, least=0)
        return cls(names, in_play, features, size)

    @functools.cached_property
    def playing(self) -> list[Name]:
        return [self.names[place] for place in self.in_play]

    @functools.cached_property
    def rows(self) -> dict[Name, int]:
        """Where each arm in play stands in an offer."""
        return {name: row for row, name in enumerate(self.playing)}

    @functools.cached_property
    def _places(self) -> dict[Name, int]:
        return {name: place for place, name in enumerate(self.names)}

    @functools.cached_property
    def _index(self) -> np.ndarray:
        return np.array(self.in_play)

    @functools.cached_property
    def usual_offer(self) -> Arms:
        """The offer without a context and with every arm available, kept on the device."""
        return jax.device_put(self.offer(np.empty(0)))

    def labels(self) -> list[Name]:
        """A name for each place, all different."""
        in_play = set(self.in_play)
        return [
            name if place in in_play else f"{name} (arm {place}, removed)"
            for place, name in enumerate(self.names)
        ]

    def place_of(self, name: Any, where: str = "") -> int:
        """Of several arms that have had one name, the latest."""
        try:
            return self._places[name]
        except (KeyError, TypeError):
            close = difflib.get_close_matches(str(name), map(str, self.playing), 10, cutoff=0)
            known = ", ".join(repr(n) for n in self.playing if str(n) in close)
            name = name.item() if isinstance(name, np.generic) else name
            raise ValueError(
                f"There is no arm {name!r}{where}. The arms include {known}; add_arm adds one."
            ) from None

    def places_of(self, names: Any) -> np.ndarray:
        names = names.tolist() if hasattr(names, "tolist") else list(names)
        try:
            return np.array([self._places[name] for name in names], dtype=int)
        except (KeyError, TypeError):
            return np.array([self.place_of(n, f" (row {row})") for row, n in enumerate(names)])

    def adding(self, name: Any, features: Any) -> "Roster":
        name, size = as_name(name), self.features.shape[1]
        if name in self.rows:
            raise ValueError(f"There is already an arm {name!r}. Give the new one its own name.")
        _require_few_enough(len(self.names) + 1)
        row = np.empty(0) if features is None else _as_rows("features", features)
        if row.shape != (size,):
            raise ValueError(
                f"The arms have {size} features each, but those of {name!r} have shape "
                f"{row.shape}. Describe it as the others are described."
            )
        in_play = (*self.in_play, len(self.names))
        return Roster(
            (*self.names, name), in_play, np.vstack([self.features, row]), self.context_size
        )

    def removing(self, name: Any) -> "Roster":
        place = self.place_of(name)
        if place not in self.in_play:
            raise ValueError(f"The arm {name!r} was removed before. It can be removed only once.")
        if len(self.in_play) == 1:
            raise ValueError(f"{name!r} is the last arm. Add another before you remove it.")
        return replace(self, in_play=tuple(other for other in self.in_play if other != place))

    def read_context(self, context: Any) -> np.ndarray:
        """`[d]` for all arms in play or `[K, d]` for each. Without a context, d is 0."""
        values = self._read(_in_order("context", context, self.playing))
        if values.shape[:-1] not in ((), (len(self.in_play),)):
            raise ValueError(
                f"The context has shape {values.shape} for {len(self.in_play)} arms. "
                "Give one vector for all arms, or one for each."
            )
        return values

    def read_past_context(self, context: Any, places: np.ndarray, single: bool) -> np.ndarray:
        """`[d]` or `[n, d]`. A `single` observation may repeat whatever `choose` was given."""
        if single and isinstance(context, Mapping):
            context = _in_order("context", context, [self.names[places[0]]])
        values = self._read(_in_order("context", context, self.playing) if single else context)
        row = self.rows.get(self.names[places[0]]) if single else None
        if row is not None and values.shape[:-1] == (len(self.in_play),):
            return values[row]
        if values.shape[:-1] not in ((), (len(places),)):
            raise ValueError(
                f"The context has shape {values.shape} for {len(places)} observations. "
                "Give one vector for each: the one that its arm was chosen with."
            )
        return values

    def offer(self, context: np.ndarray, available: Any = None) -> Arms:
        """The arms in play."""
        offered = self.played(self._index, context)
        return offered if available is None else offered._replace(available=self._mask(available))

    def played(self, places: np.ndarray, context: np.ndarray) -> Arms:
        """A row for each of `places`: that arm's features, and then the context."""
        features = None
        if context.shape[-1] or self.features.shape[1]:
            context = np.broadcast_to(context, (len(places), context.shape[-1]))
            features = np.hstack([self.features[places], context])
        # Checked already, and left on the host until a compiled step takes it.
        return Arms.__new__(Arms)._replace(
            index=places, num_arms=len(self.names), features=features, available=None
        )

    def _read(self, context: Any) -> np.ndarray:
        values = np.empty(0) if context is None else _as_rows("context", context)
        if self.context_size not in (None, values.shape[-1]):
            given = "none was given" if context is None else f"this one has {values.shape[-1]}"
            raise ValueError(
                f"This agent takes a context of {self.context_size} numbers, but {given}. "
                "context_size= sets that size, or else the first choice or observation does."
            )
        return values

    def _mask(self, available: Any) -> np.ndarray:
        available = _in_order("available", available, self.playing)
        is_listed = is_many(available) or isinstance(available, Iterator)
        entries = list(available) if is_listed else [available]
        if entries and all(isinstance(entry, bool | np.bool_) for entry in entries):
            if len(entries) != len(self.in_play):
                raise ValueError(
                    f"available has {len(entries)} flags for {len(self.in_play)} arms. "
                    "Give one for each arm, or a list of names."
                )
            mask = np.array(entries)
        elif len(entries) == len(self.in_play) > 2 and all(entry in (0, 1) for entry in entries):
            raise ValueError(
                f"available is {entries[:10]}, which could be names or flags. "
                "Write flags as True and False, or name each arm once."
            )
        else:
            mask = np.isin(self._index, [self.place_of(name) for name in entries])
        if not mask.any():
            raise ValueError("No arm is available. Name at least one that has not been removed.")
        return mask


def is_many(value: Any) -> bool:
    """Whether `value` is a collection, and not one name or number."""
    is_single = isinstance(value, str | bytes | int | float) or getattr(value, "ndim", 1) == 0
    return not is_single and isinstance(value, Iterable) and hasattr(value, "__len__")


def as_name(name: Any) -> Name:
    name = name.item() if getattr(name, "ndim", 1) == 0 else name
    is_finite = isinstance(name, float) and math.isfinite(name)
    if isinstance(name, bool) or not (isinstance(name, str | int) or is_finite):
        raise ValueError(f"An arm's name is {name!r}, but must be text or a finite number.")
    return name


def require_ordinary(name: str, values: np.ndarray) -> None:
    """Refuse NaN, infinity and numbers too large to square. `values` has an entry for each row."""
    ordinary = np.abs(values) <= LARGEST_NUMBER
    if not ordinary.all():
        position = np.unravel_index(np.argmin(ordinary), values.shape)
        raise ValueError(
            f"The {name} in row {position[0]} holds {show(values[position])}, but must be finite "
            f"and at most {LARGEST_NUMBER:g} in size. Mend that row, or leave it out."
        )


def _as_rows(name: str, values: Any) -> np.ndarray:
    values = np.atleast_1d(as_numbers(name, values))
    require_ordinary(name, np.atleast_2d(values))
    return values


def _in_order(what: str, table: Any, names: list[Name]) -> Any:
    """The entries of a dict, or of a pandas table labelled by arm, in the order of `names`."""
    if isinstance(table, Mapping):
        missing = [name for name in names if name not in table]
        if missing:
            raise ValueError(
                f"{what} is a dict with no entry for the arm {missing[0]!r}. Give one for each arm."
            )
        return [table[name] for name in names]
    # pandas numbers the rows by default, and such numbers are positions even if arms share them.
    if not hasattr(table, "loc") or type(table.index).__name__ == "RangeIndex":
        return table
    is_by_arm = (table.ndim == 2 or table.dtype == bool) and set(names) <= set(table.index)
    return table.loc[names] if is_by_arm else table


def _require_few_enough(num_arms: int) -> None:
    if num_arms > MAX_ARMS:
        raise ValueError(
            f"That would make {num_arms:,} arms, removed ones included, and the limit is "
            f"{MAX_ARMS:,}. Split them among several agents."
        )
