"""Read the arguments of an agent's calls: contexts, available arms, floors and observations.

Whatever reads a context also returns the registry, since the first labelled context fixes its
columns. The caller keeps that registry only if the whole call succeeds.
"""

import numbers
from collections.abc import Iterator, Mapping, Set
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bayesband.agent.arms import ArmRegistry, is_collection
from bayesband.agent.columns import encode_rows, is_accepted, require_bounded
from bayesband.core.caller import warn_caller
from bayesband.core.capabilities import accepted_rewards
from bayesband.core.observations import Observations, observations_of
from bayesband.core.outcomes import accepted_outcomes, as_columns, read_outcomes
from bayesband.core.rewards import read_observations
from bayesband.core.round import played_arms
from bayesband.core.tables import (
    align_rows,
    from_native,
    is_frame,
    is_table,
    labels_of,
    order_by_name,
    own_labels,
    positions_among,
)
from bayesband.core.validation import (
    PROBABILITY,
    PROPENSITY,
    Domain,
    as_numbers,
    as_size,
    format_number,
    require_one_per_row,
)

MAX_CHOICES = 100_000_000
"""One call returns at most this many arms, which take a few gigabytes on the way."""

_NO_CONTEXT = np.empty(0)
_COUNT = Domain("a whole number from 0 to 1e15", low=0, high=1e15, whole=True)
_SCALARS = int, float, np.bool_, np.int32, np.int64, np.float32


class RequestBatch(NamedTuple):
    """The users for whom arms are to be chosen among `K` active ones.

    Attributes:
        registry: the arms, with the columns that reading these contexts fixed.
        contexts: `float[n, c]`, or `float[n, K, c]` with one for each arm. Without any, c is 0.
        masks: the available arms, `bool[K]` for all users or `bool[n, K]`. None means all.
    """

    registry: ArmRegistry
    contexts: np.ndarray
    masks: np.ndarray | None

    @property
    def size(self) -> int:
        """How many users there are."""
        return len(self.contexts)

    @property
    def user_masks(self) -> np.ndarray | None:
        """`bool[n, K]` if each user has a mask of their own, and otherwise None."""
        return self.masks if self.masks is not None and self.masks.ndim == 2 else None

    @property
    def is_default(self) -> bool:
        """Whether there is no context and every arm is available."""
        return not self.contexts.size and self.masks is None

    @property
    def is_homogeneous(self) -> bool:
        """Whether all users are known to have the same context and the same available arms."""
        is_shared = not self.contexts.size or not self.contexts.strides[0] or self.size == 1
        return is_shared and self.user_masks is None


def read_request(registry: ArmRegistry, context: Any, available: Any = None) -> RequestBatch:
    """Read the context and the available arms of one user."""
    values, registry = _read_one_context(registry, from_native(context))
    return RequestBatch(registry, values[None], _read_mask(registry, available))


def read_requests(
    registry: ArmRegistry, size: Any, contexts: Any, available: Any = None, may_be_one: bool = False
) -> RequestBatch:
    """Read the contexts and the available arms of many users, or if it `may_be_one` of one."""
    values, registry = _read_many_contexts(registry, size, from_native(contexts), may_be_one)
    masks = _read_masks(registry, align_rows("available", available, contexts), len(values))
    return RequestBatch(registry, values, masks)


def read_floors(requests: RequestBatch, floor: Any) -> np.ndarray:
    """Return `float[K]`, each active arm's least probability. An arm that is not named has 0."""
    registry, size = requests.registry, len(requests.registry.active)
    if (labels := labels_of(floor, registry.slots)) is not None:
        positions_among("floor", labels, labels)
        registry.find_slots(labels)
        by_name = dict(floor.items())
        floor = [by_name.get(name, 0) for name in registry.active_names]
    floor = as_numbers("floor", floor)
    if floor.shape not in ((), (size,)):
        raise ValueError(f"floor has shape {floor.shape}. Give one number, or a dict by name.")
    PROBABILITY.require("floor", floor)
    floors = np.broadcast_to(floor, size)
    total = floors.sum() if requests.masks is None else np.max(requests.masks @ floors, initial=0)
    if total > 1 + 1e-12:
        given = f"floor is {format_number(floor)}, and the" if floor.ndim == 0 else "The"
        raise ValueError(
            f"{given} available arms' floors sum to {format_number(total)}. Lower it to 1."
        )
    return floors


def is_scalar_feedback(registry: ArmRegistry, name: Any, reward: Any) -> bool:
    """Return whether this is one known name and one plain number, which need no parsing."""
    is_scalar = isinstance(name, str | int | np.integer) and isinstance(reward, _SCALARS)
    # Python's integers can be too large for a float.
    fits_float = not isinstance(reward, int) or reward.bit_length() < 64
    return is_scalar and fits_float and name in registry.slots


def read_feedback(
    registry: ArmRegistry,
    name: Any,
    reward: Any,
    context: Any,
    count: Any = None,
    variance: Any = None,
    probability: Any = None,
    outcomes: Any = None,
) -> tuple[Observations, RequestBatch] | None:
    """Return the observations and the requests that they answer, or None if there are none.

    One name, context, count, variance or probability serves all rows. Whether the policy accepts
    the rewards is left to `require_accepted`, since an engine knows that only once it has a state.
    """
    if is_scalar_feedback(registry, name, reward):
        slots, reward, is_single = np.array([registry.slots[name]]), np.array([reward], float), True
    else:
        name = from_native(name)
        slots, reward = _read_rewards(registry, "reward" if count is None else "mean", name, reward)
        is_single = len(slots) == 1 and not is_collection(name)

    def read_column(what: str, values: Any, domain: Domain | None = None) -> np.ndarray:
        values = as_numbers(what, _align_with_names(registry, what, values, name))
        require_one_per_row(what, values, len(slots))
        if domain:
            domain.require(what, values)
        return np.broadcast_to(values, slots.shape)

    columns: dict[str, Any] = {}
    if outcomes is not None:
        columns["outcomes"] = {
            n: read_column(str(n), x) for n, x in as_columns(outcomes).items()
        } or None
    if count is not None:
        columns["count"] = count = read_column("count", count, _COUNT)
    if variance is not None:
        variance = np.where(count > 1, read_column("variance", variance), 0)
        columns["squares"] = variance * np.maximum(count - 1, 0)
    if probability is not None:
        columns["propensity"] = read_column("probability", probability, PROPENSITY)
    if not len(slots):
        return None
    if context is None:
        context, registry = _encode_context(registry, None)
    else:
        context, registry = _read_logged_contexts(registry, context, name, slots, is_single)
    rows = observations_of(registry.take(slots, context), reward, **columns)
    return rows, RequestBatch(registry, np.atleast_2d(context), None)


def require_accepted(policy: object, state: Any, rows: Observations) -> None:
    """Refuse rewards and outcomes that the policy does not accept, before any is applied."""
    support = accepted_rewards(policy, state)
    if (supports := accepted_outcomes(policy, state)) or rows.outcomes:
        read_outcomes(policy, played_arms(rows), rows.outcomes or {}, rows.count, supports)
        for name in supports:
            require_bounded(name, np.nan_to_num(rows.outcomes[name]))
    if rows.count is None and len(rows.mean) == 1 and is_accepted(support, rows.mean[0]):
        return
    played = played_arms(rows)
    read_observations(policy, played, rows.mean, rows.count, rows.variance, support=support)
    is_padding = False if rows.count is None else rows.count == 0
    require_bounded("reward", np.where(is_padding, 0, rows.mean))


def require_few_choices(what: str, number: float) -> None:
    """Refuse a call whose result would have more than `MAX_CHOICES` entries."""
    if number > MAX_CHOICES:
        raise ValueError(
            f"{what} is {number:,}, and the limit for one call is {MAX_CHOICES:,}. "
            "Ask for fewer at a time."
        )


# These read contexts.


def _read_one_context(registry: ArmRegistry, context: Any) -> tuple[np.ndarray, ArmRegistry]:
    """Return `float[c]` for all active arms, or `float[K, c]` for each."""
    size, is_by_arm = len(registry.active), _is_labelled_by_arm(registry, context)
    values, registry = _encode_context(
        registry, _order_by_arm(registry, context) if is_by_arm else context
    )
    is_one_row = values.shape[:-1] == (1,) and (is_table(context) or isinstance(context, Mapping))
    if is_one_row and size > 1:
        return values[0], registry
    if values.shape[:-1] not in ((), (size,)):
        raise ValueError(
            f"The context has shape {values.shape} for {size} arms. Give one vector for all arms, "
            "or one for each. For a row a user, call choose_many."
        )
    if values.ndim == 2 and size > 1 and is_table(context) and not is_by_arm:
        warn_caller(
            f"The frame's {size} rows are read as a context for each of the {size} arms. If they "
            "are users, call choose_many. If they are arms, label them by name."
        )
    return values, registry


def _read_many_contexts(
    registry: ArmRegistry, size: Any, contexts: Any, may_be_one: bool
) -> tuple[np.ndarray, ArmRegistry]:
    """Return `float[n, c]` or `float[n, K, c]`. With `size`, one context may serve every user."""
    if size is None and contexts is None and not may_be_one:
        raise ValueError("Give size=, the number of users, or contexts= with a row for each.")
    if isinstance(size, numbers.Real):
        require_few_choices("size", size)  # type: ignore[arg-type]
    if isinstance(contexts, Mapping) and _is_labelled_by_arm(registry, contexts):
        values, registry = _encode_context(registry, _order_by_arm(registry, contexts))
        values = values.swapaxes(0, 1) if values.ndim == 3 else values[None]
    else:
        values, registry = _encode_context(registry, contexts)
    if size is None and values.ndim == 1 and not may_be_one:
        raise ValueError(
            f"contexts has shape {values.shape}. Give a row for each user, or size= to share one."
        )
    values = values[None] if values.ndim == 1 else values
    size = len(values) if size is None else as_size("size", size, least=0)
    require_few_choices("The number of users", size)
    if len(values) not in (1, size) or values.shape[1:-1] not in ((), (len(registry.active),)):
        raise ValueError(
            f"contexts has shape {values.shape} for {size} users and {len(registry.active)} arms. "
            "Give a row for each user, or for each user a row for each arm."
        )
    return np.broadcast_to(values, (size, *values.shape[1:])), registry


def _read_logged_contexts(
    registry: ArmRegistry, context: Any, name: Any, slots: np.ndarray, is_single: bool
) -> tuple[np.ndarray, ArmRegistry]:
    """Return `float[c]` or `float[n, c]`. A single observation may repeat what `choose` took."""
    context = from_native(context)
    if is_frame(context) and is_collection(name):
        context = _align_with_names(registry, "context", context, name)
    may_be_by_arm = is_single or isinstance(context, Mapping)
    is_by_arm = may_be_by_arm and _is_labelled_by_arm(registry, context)
    if is_by_arm:
        context = _order_by_arm(registry, context, [registry.names[slot] for slot in slots])
    values, registry = _encode_context(registry, context)
    row = registry.rows.get(registry.names[slots[0]]) if is_single and not is_by_arm else None
    if row is not None and values.shape[:-1] == (len(registry.active),):
        return values[row], registry
    is_shared = values.ndim == 1 or (values.shape[:-1] == (1,) and is_table(context))
    if not is_shared and values.shape[:-1] != (len(slots),):
        raise ValueError(
            f"The context has shape {values.shape} for {len(slots)} observations. "
            "Give one vector for each: the one that its arm was chosen with."
        )
    return values, registry


def _encode_context(registry: ArmRegistry, context: Any) -> tuple[np.ndarray, ArmRegistry]:
    values, columns = _NO_CONTEXT, registry.context_columns
    if context is not None:
        values, columns = encode_rows("context", context, columns)
    if registry.context_size not in (None, values.shape[-1]):
        given = "none was given" if context is None else f"this one has {values.shape[-1]}"
        raise ValueError(
            f"This agent takes a context of {registry.context_size} numbers, but {given}. "
            "context_size= sets that size, or else the first choice or observation does."
        )
    if columns is not registry.context_columns:
        registry = replace(registry, context_columns=columns)
    return values, registry


def _is_labelled_by_arm(registry: ArmRegistry, context: Any) -> bool:
    """Return whether a context's labels name arms, and not features or one user."""
    if isinstance(context, Mapping):
        columns = registry.context_columns
        if columns is not None and set(context) == set(columns.labels):
            return False
        return any(key in registry.slots or is_collection(value) for key, value in context.items())
    if not is_frame(context):
        return False
    labels = own_labels(context.index, registry.slots)
    if labels is not None and len(labels) == 1:
        return isinstance(labels[0], str) and labels[0] in registry.slots
    return labels is not None


def _order_by_arm(registry: ArmRegistry, context: Any, names: list[Any] | None = None) -> Any:
    try:
        return order_by_name("context", context, names or registry.active_names, registry.slots)
    except ValueError as error:
        raise ValueError(f"{error} For a row a user, call choose_many.") from None


# These read which arms are available.


def _read_mask(registry: ArmRegistry, available: Any) -> np.ndarray | None:
    """Return `bool[K]` from flags or names, or None if every arm is available."""
    if available is None:
        return None
    size, available = len(registry.active), from_native(available)
    if isinstance(available, np.ndarray) and available.dtype == bool and available.ndim == 1:
        return _as_mask(available, size)
    if is_frame(available):
        return np.reshape(_read_masks(registry, available, 1), size)  # type: ignore[arg-type]
    is_by_name = isinstance(available, Mapping) or (is_table(available) and _are_flags(available))
    if is_by_name and labels_of(available, registry.slots) is not None:
        return _as_mask(list(order_by_name("available", available, registry.active_names)), size)
    is_listed = is_collection(available) or isinstance(available, Iterator)
    entries = available.tolist() if hasattr(available, "tolist") and is_listed else available
    entries = list(entries) if is_listed else [available]
    if entries and all(isinstance(entry, bool | np.bool_) for entry in entries):
        return _as_mask(entries, size)
    if len(entries) == size and _are_flags(entries) and not isinstance(available, Set | range):
        if len(set(entries)) < size or not all(entry in registry.slots for entry in entries):
            return _as_mask(entries, size)
        if size > 1:
            warn_caller(
                f"available is {entries}, which is read as the arms' names. To be clear, write "
                "flags as True and False, or names as a set."
            )
    return _as_mask(np.isin(registry.active_slots, registry.find_slots(entries)), size)


def _read_masks(registry: ArmRegistry, available: Any, size: int) -> np.ndarray | None:
    """Return `bool[K]` for all users, or `bool[n, K]` from a table or a list with one for each."""
    if is_frame(available):
        if (labels := own_labels(available.columns, registry.slots)) is not None:
            positions = positions_among("available", labels, registry.active_names)
            available = available.iloc[:, positions]
        available = available.to_numpy()
    elif is_table(available) and len(available) and is_collection(available.iloc[0]):
        available = available.tolist()
    is_listed = isinstance(available, list | tuple | np.ndarray) and len(available)
    if not (is_listed and is_collection(available[0])):
        return _read_mask(registry, available)
    if len(available) != size:
        raise ValueError(f"available has {len(available)} rows for {size} users. Give one each.")
    is_boolean = isinstance(available, np.ndarray) and available.dtype == bool
    if is_boolean and available.shape[1:] == (len(registry.active),) and available.any(1).all():
        return available
    masks = []
    for user, entry in enumerate(available):
        try:
            masks.append(_read_mask(registry, entry))
        except ValueError as error:
            raise ValueError(f"In row {user}: {error}") from None
    return np.array(masks)


def _are_flags(entries: Any) -> bool:
    return all(isinstance(x, numbers.Real | np.bool_) and x in (0, 1) for x in entries)


def _as_mask(entries: Any, size: int) -> np.ndarray:
    if len(entries) != size:
        raise ValueError(
            f"available has {len(entries)} flags for {size} arms. "
            "Give one for each arm, or a list of names."
        )
    if isinstance(entries, list) and not _are_flags(entries):
        raise ValueError(f"available holds {entries[:10]}. Give True or False for each arm.")
    if not np.any(entries):
        raise ValueError("No arm is available. Name at least one that has not been removed.")
    return np.array(entries, dtype=bool)


# These read the columns of a log.


def _read_rewards(
    registry: ArmRegistry, what: str, name: Any, reward: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's slot and reward."""
    reward = as_numbers(what, _align_with_names(registry, what, reward, name))
    if is_collection(name):
        slots = registry.find_slots(name)
    else:
        slots = np.full(reward.size, registry.find_slot(name))
    if reward.ndim > 1 or reward.size != len(slots):
        raise ValueError(
            f"There are {len(slots)} names, and rewards of shape {reward.shape}. "
            "Give one reward for each name."
        )
    return slots, reward.reshape(-1)


def _align_with_names(registry: ArmRegistry, what: str, value: Any, name: Any) -> Any:
    """Return `value` in the order of the rows, if it is labelled by arm, or by row as `name` is."""
    if not (isinstance(value, Mapping) or is_table(value)):
        return value
    labels = labels_of(value, registry.slots)
    if is_table(name) and is_table(value):
        is_by_row = value.index.equals(name.index) or value.index.isin(name.index).all()
        if is_by_row or labels is None:
            return align_rows(what, value, name)
    if labels is None or (is_table(value) and _are_row_labels(registry, labels, value.index, name)):
        return value
    registry.find_slots(labels)
    if is_collection(name):
        return order_by_name(what, value, list(name), registry.slots)
    entries = order_by_name(what, value, [name], registry.slots)
    return np.asarray(entries).squeeze(0 if len(entries) == 1 else ())


def _are_row_labels(registry: ArmRegistry, labels: list[Any], index: Any, name: Any) -> bool:
    """Return whether labels are a log's own, such as row numbers, dates or users, and not arms."""
    known = [label in registry.slots for label in labels]
    if index.name is None and all(isinstance(label, int) for label in labels):
        names = list(name) if is_collection(name) else []
        return not (all(known) and len(set(names)) == len(names) and set(names) <= set(labels))
    spellings = {str(other).lower() for other in registry.names}
    return not any(known) and not any(str(label).lower() in spellings for label in labels)
