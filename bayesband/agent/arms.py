"""An agent's named arms, and the rows that a policy sees of them.

An arm's slot is its index in the policy's state, and never changes. Its row is its position among
the active arms, which are the candidates of a choice.
"""

import difflib
import functools
import math
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from bayesband.agent.columns import Columns, encode_rows
from bayesband.core.arms import Arms, append_context, unchecked_arms
from bayesband.core.jit_arguments import nodes
from bayesband.core.pytrees import Frozen
from bayesband.core.tables import from_native, order_by_name, positions_among
from bayesband.inference.outcomes import ByOutcome
from bayesband.models.exact import ExactModel

Name = str | int | float

MAX_ARMS = 100_000
_MIN_CAPACITY, _QUADRUPLE_UP_TO, _MIN_PADDED_ROWS = 16, 16384, 4


@dataclass(frozen=True, eq=False)
class ArmRegistry:
    """Every arm there has been, by slot.

    A removed arm keeps its slot, so its evidence still informs whatever the arms share.

    Attributes:
        names: the name of each slot. A removed arm's name may occur again later.
        active: the slots of the arms that have not been removed.
        features: `float[len(names), d]`, where d may be 0.
        context_size: how many numbers a context holds, or None until a call has fixed that.
        capacity: how many slots the state has. Those past the last name are spare.
        feature_columns: the schema of the features, if they were labelled.
        context_columns: the schema of the contexts, once a labelled one was given.
        allows_padding: whether the policy allows spare slots, and padding among the candidates.
    """

    names: tuple[Name, ...]
    active: tuple[int, ...]
    features: np.ndarray
    context_size: int | None
    capacity: int
    feature_columns: Columns | None = None
    context_columns: Columns | None = None
    allows_padding: bool = False

    @classmethod
    def create(cls, names: Any, features: Any = None) -> "ArmRegistry":
        """Check the names and features that a user gave, and register them."""
        names = read_new_names(names)
        table, columns = _read_features(features, names, None)
        if table.ndim != 2 or len(table) != len(names):
            raise ValueError(
                f"features has shape {table.shape} for {len(names)} arms. Give a table with a "
                "row for each arm."
            )
        return cls(tuple(names), tuple(range(len(names))), table, None, len(names), columns)

    @functools.cached_property
    def active_names(self) -> list[Name]:
        """The names of the active arms, by row."""
        return [self.names[slot] for slot in self.active]

    @functools.cached_property
    def active_slots(self) -> np.ndarray:
        """`int[K]`, the slots of the active arms, by row."""
        return np.array(self.active)

    @functools.cached_property
    def name_array(self) -> np.ndarray:
        """The names of the active arms as an array, which is numeric if they are of one type."""
        is_numeric = {type(name) for name in self.active_names} in ({int}, {float})
        return np.array(self.active_names, dtype=None if is_numeric else object)

    @functools.cached_property
    def rows(self) -> dict[Name, int]:
        """The row of each active arm, by name."""
        return {name: row for row, name in enumerate(self.active_names)}

    @functools.cached_property
    def slots(self) -> dict[Name, int]:
        """The slot of each name. Of several arms that have had one name, it is the latest's."""
        return dict(zip(self.names, range(len(self.names)), strict=True))

    @functools.cached_property
    def default_candidates(self) -> Arms:
        """The candidates without a context and with every arm available, kept on the device."""
        return jax.device_put(self.candidates(np.empty(0)))

    @functools.cached_property
    def _candidate_slots(self) -> np.ndarray:
        """The active slots. Once arms come and go, copies of the first pad them to a few widths."""
        size = len(self.active)
        if not self.allows_padding or self.capacity == size:
            return self.active_slots
        width = max(_MIN_PADDED_ROWS, 2 ** (size - 1).bit_length())
        return self.active_slots[np.arange(width) * (np.arange(width) < size)]

    def unique_labels(self) -> list[Name]:
        """Return a distinct label for each named slot."""
        active = set(self.active)
        return [
            name if slot in active else f"{name} (arm {slot}, removed)"
            for slot, name in enumerate(self.names)
        ]

    def find_slot(self, name: Any, where: str = "") -> int:
        """Return the slot of a name, or refuse the name and suggest similar ones."""
        name = from_native(name)
        try:
            return self.slots[name]
        except (KeyError, TypeError):
            close = difflib.get_close_matches(str(name), map(str, self.active_names), 10, cutoff=0)
            known = ", ".join(repr(n) for n in self.active_names if str(n) in close)
            name = name.item() if isinstance(name, np.generic) else name
            raise ValueError(
                f"There is no arm {name!r}{where}. The arms include {known}; add_arm adds one."
            ) from None

    def find_slots(self, names: Any) -> np.ndarray:
        """Return `int[n]`, the slot of each name."""
        names = from_native(names)
        names = names.tolist() if hasattr(names, "tolist") else list(names)
        try:
            return np.array([self.slots[name] for name in names], dtype=int)
        except (KeyError, TypeError):
            return np.array([self.find_slot(n, f" (row {row})") for row, n in enumerate(names)])

    def add(self, names: list[Any], features: Any) -> "ArmRegistry":
        """Return the registry with these further arms. `features` has a row for each."""
        names, num_features = read_new_names(names), self.features.shape[1]
        if taken := [name for name in names if name in self.rows]:
            raise ValueError(
                f"There is already an arm {taken[0]!r}. Give the new one its own name."
            )
        total = len(self.names) + len(names)
        _require_few_arms(total)
        table, columns = _read_features(features, names, self.feature_columns)
        if table.shape != (len(names), num_features):
            shape = table.shape[1:] if len(table) == len(names) == 1 else table.shape
            raise ValueError(
                f"The arms have {num_features} features each, but those of {names[0]!r}"
                f"{' and the rest' * (len(names) > 1)} have shape {shape}. Describe a new arm as "
                "the others are described."
            )
        grows_ahead = self.allows_padding and total > self.capacity
        return replace(
            self,
            names=(*self.names, *names),
            active=(*self.active, *range(len(self.names), total)),
            features=np.vstack([self.features, table]),
            capacity=_round_up_capacity(total) if grows_ahead else max(total, self.capacity),
            feature_columns=columns,
        )

    def remove(self, names: list[Any]) -> "ArmRegistry":
        """Return the registry in which these arms are no longer active."""
        remaining = dict.fromkeys(self.active)
        for name in names:
            if (slot := self.find_slot(name)) not in remaining:
                raise ValueError(
                    f"The arm {name!r} was removed before. It can be removed only once."
                )
            del remaining[slot]
            if not remaining:
                raise ValueError(f"{name!r} is the last arm. Add another before you remove it.")
        return replace(self, active=tuple(remaining))

    def without_padding(self) -> "ArmRegistry":
        """Return the registry as a user sees it, with no spare slots and no padded rows."""
        return replace(self, capacity=len(self.names), allows_padding=False)

    def take(self, slots: np.ndarray, context: np.ndarray) -> Arms:
        """Return a row for each slot, with that arm's features and then the context.

        The arrays were checked before, and stay on the host until a kernel takes them.
        """
        features = self.features[slots] if self.features.shape[1] else None
        return append_context(unchecked_arms(slots, self.capacity, features), context)

    def candidates(self, context: np.ndarray, mask: np.ndarray | None = None) -> Arms:
        """Return the rows to choose among: the active arms, and then any unavailable padding."""
        context = context if context.ndim == 1 else self.pad(context, axis=0)
        if mask is None and self._candidate_slots is self.active_slots:
            return self.take(self.active_slots, context)
        mask = self.pad(np.ones(len(self.active), bool) if mask is None else mask, axis=0)
        return self.take(self._candidate_slots, context)._replace(available=mask)

    def pad(self, values: np.ndarray, axis: int) -> np.ndarray:
        """Extend an axis that has an entry for each active arm to one for each candidate."""
        extra = len(self._candidate_slots) - len(self.active)
        if not extra:
            return values
        widths = [(0, extra * (other == axis)) for other in range(values.ndim)]
        return np.pad(values, widths, "constant" if values.dtype == bool else "edge")


def is_collection(value: Any) -> bool:
    """Return whether `value` holds several entries, and is not one name or number."""
    is_single = isinstance(value, str | bytes | int | float) or getattr(value, "ndim", 1) == 0
    return not is_single and isinstance(value, Iterable) and hasattr(value, "__len__")


def as_list(names: Any) -> list[Any]:
    """Return an ordered collection of names as a list. A set has no order, and is refused."""
    names = from_native(names)
    if not is_collection(names) or (isinstance(names, Set) and not hasattr(names, "mapping")):
        raise ValueError(f'names is {names!r}, but must be a list such as ["A", "B"].')
    _require_few_arms(len(names))
    return list(names)


def as_name(name: Any) -> Name:
    """Return a name as plain text or a plain number."""
    name = name.item() if getattr(name, "ndim", 1) == 0 else from_native(name)
    is_finite = isinstance(name, float) and math.isfinite(name)
    if isinstance(name, bool) or not (isinstance(name, str | int) or is_finite):
        raise ValueError(f"An arm's name is {name!r}, but must be text or a finite number.")
    return name


def read_new_names(names: Any) -> list[Name]:
    """Return the names of one or more new arms, which must all differ."""
    names = [as_name(name) for name in as_list(names)]
    if not names:
        raise ValueError("names is empty. Name at least one arm.")
    seen: set[Name] = set()
    for name in names:
        if name in seen:
            raise ValueError(f"The name {name!r} is used twice. Give each arm its own.")
        seen.add(name)
    return names


def order_settings(node: Any, names: Sequence[Any]) -> Any:
    """Return a policy in which each setting that is labelled by arm is in the order of `names`."""
    if isinstance(node, ByOutcome):
        return node._replace(parts={n: order_settings(x, names) for n, x in node.parts.items()})
    if not isinstance(node, Frozen):
        return node
    changes = {name: order_settings(value, names) for name, value in vars(node).items()}
    changes = {name: value for name, value in changes.items() if value is not vars(node)[name]}
    for field, labels in vars(node).get("_labels", {}).items():
        # A linear model's list is of coefficients, and its table has a row for each arm.
        if isinstance(node, ExactModel) or np.ndim(getattr(node, field)) == 2:
            changes[field] = getattr(node, field)[positions_among(node._name(field), labels, names)]
            changes["_labels"] = {}
    return node._replace(**changes) if changes else node


def require_matching_columns(policy: Any, registry: ArmRegistry) -> None:
    """Refuse a setting for each coefficient whose labels are not in the order of the columns."""
    schemas = registry.feature_columns, registry.context_columns
    known = [label for columns in schemas if columns is not None for label in columns.labels]
    for node in nodes(policy):
        for field, labels in getattr(node, "__dict__", {}).get("_labels", {}).items():
            if [x for x in labels if x in known] != [x for x in known if x in labels]:
                raise ValueError(
                    f"{node._name(field)} is labelled {labels}, but the columns are {known}. "
                    "Give it in that order."
                )


def _read_features(
    features: Any, names: list[Name], columns: Columns | None
) -> tuple[np.ndarray, Columns | None]:
    if features is None:
        return np.empty((len(names), 0)), columns
    return encode_rows("features", order_by_name("features", features, names), columns)


def _round_up_capacity(num_arms: int) -> int:
    """Return the next of a few capacities, since each one must be compiled for."""
    capacity = _MIN_CAPACITY
    while capacity < num_arms:
        capacity *= 4 if capacity < _QUADRUPLE_UP_TO else 2
    return capacity


def _require_few_arms(num_arms: int) -> None:
    if num_arms > MAX_ARMS:
        raise ValueError(
            f"That would make {num_arms:,} arms, removed ones included, and the limit is "
            f"{MAX_ARMS:,}. Split them among several agents."
        )
