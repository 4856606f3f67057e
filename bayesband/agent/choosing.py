"""Choose arms for one user or for many, and find what a choice would go by.

Many users are served in minibatches of a few fixed sizes, so that memory stays bounded and a new
number of users compiles nothing.
"""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from bayesband.agent import kernels
from bayesband.agent.arms import ArmRegistry, Name
from bayesband.agent.inputs import (
    RequestBatch,
    read_floors,
    read_request,
    read_requests,
    require_few_choices,
)
from bayesband.agent.state import Snapshot, StateStore
from bayesband.core import hints
from bayesband.core.capabilities import health_of, posterior_of
from bayesband.core.jit_arguments import unpack
from bayesband.core.outcomes import accepted_outcomes
from bayesband.core.selection import require_full_ranking
from bayesband.core.validation import as_size
from bayesband.policies.probabilities import allows_quadrature

_MINIBATCH_SIZES = 1, 32, 2048
_MAX_NUMBERS_AT_ONCE = 2**20
_MAX_IN_FLIGHT = 8
_NUM_SAMPLED_SLATES = 2**15
# Past this many arms, a precomputed choice that may go unused is too expensive.
_MAX_PRECOMPUTED_ROWS = 256

Reader = Callable[[ArmRegistry], RequestBatch]
"""A call's arguments, which are read again if the arms change before the call gets its lock."""


class Choices(NamedTuple):
    """The arms that were chosen for `n` users.

    Attributes:
        registry: the arms that the rows refer to.
        rows: `int[n]`, or `int[n, k]` for slates, which -1 pads.
        propensities: `float[n]`, or None if they were not computed.
    """

    registry: ArmRegistry
    rows: np.ndarray
    propensities: Any

    @property
    def names(self) -> np.ndarray:
        """The name of each row, with None for padding."""
        names, is_padding = self.registry.name_array[self.rows], self.rows < 0
        return np.where(is_padding, np.array(None), names) if is_padding.any() else names


def for_one_user(context: Any, available: Any) -> Reader:
    """Return the reader of one user's request."""
    # An iterator can be read only once.
    available = list(available) if isinstance(available, Iterator) else available
    return lambda registry: read_request(registry, context, available)


def for_many_users(size: Any, contexts: Any, available: Any) -> Reader:
    """Return the reader of many users' requests."""
    available = list(available) if isinstance(available, Iterator) else available
    return lambda registry: read_requests(registry, size, contexts, available)


def choose(store: StateStore, context: Any, available: Any) -> Name:
    """Choose one arm. The default choice may have been precomputed by the last observation."""
    is_default = context is None and available is None
    if is_default:
        with store.choosing_lock:
            snapshot, row = store.precomputed
            if snapshot is store.snapshot:
                store.snapshot = snapshot._replace(keys=snapshot.keys.after_choices())
                store.expects_default_choice = True
                store.watch.num_choices += 1
                return snapshot.registry.active_names[row]

    def select(snapshot: Snapshot, request: RequestBatch) -> Choices:
        registry, words = snapshot.registry, snapshot.keys.for_choice()
        if request.is_default:
            arms = registry.default_candidates
        else:
            arms = registry.candidates(request.contexts[0], request.masks)
        row, propensity = kernels.choose(store.packed, words, store.readable_state(snapshot), arms)
        if (rows := np.asarray(row).reshape(1))[0] < 0:
            raise _nan_error(store)
        return Choices(registry, rows, propensity)

    choices = _choose_and_record(store, for_one_user(context, available), select)
    if is_default:
        store.expects_default_choice = _can_precompute(store)
    return choices.registry.active_names[choices.rows[0]]


def rank(store: StateStore, k: Any, read: Reader, pad: bool = True) -> np.ndarray:
    """Choose `k` names for each user. Without `pad`, there are no more columns than arms."""
    k = _read_slate_size(store, k)

    def select(snapshot: Snapshot, requests: RequestBatch) -> Choices:
        width = k if pad else min(k, len(requests.registry.active))
        require_few_choices("k times the number of users", width * requests.size)
        return _select_slates(store, snapshot, requests, width)

    return _choose_and_record(store, read, select).names


def decide(store: StateStore, floor: Any, read: Reader) -> Choices:
    """Draw each user's arm from the floored probabilities, so that its propensity is exact."""

    def select(snapshot: Snapshot, requests: RequestBatch) -> Choices:
        floors, uniforms = read_floors(requests, floor), snapshot.keys.draw_uniforms(requests.size)
        rows, propensities = np.empty(requests.size, int), np.empty(requests.size)
        if requests.is_homogeneous and requests.size:
            batches: Any = [(slice(None), shared_probabilities(store, snapshot, requests))]
        else:
            batches = _batch_probabilities(store, snapshot, requests)
        for users, probabilities in batches:
            masks = requests.masks if requests.user_masks is None else requests.user_masks[users]
            floored = _apply_floors(probabilities, floors if masks is None else floors * masks)
            rows[users], propensities[users] = _sample_rows(floored, uniforms[users])
        return Choices(snapshot.registry, rows, propensities)

    return _choose_and_record(store, read, select)


def find_scores(store: StateStore, context: Any) -> dict[Name, float]:
    """Return the scores that the next choice would go by."""
    snapshot, request = store.peek(context)
    arms, names = snapshot.registry.candidates(request.contexts[0]), snapshot.registry.active_names
    scores = kernels.score(
        store.packed, snapshot.keys.for_choice(), store.readable_state(snapshot), arms
    )
    scores = _require_no_nan(store, np.asarray(scores, float)[: len(names)])
    return dict(zip(names, scores.tolist(), strict=True))


def find_position_probabilities(
    store: StateStore, k: Any, context: Any, available: Any
) -> tuple[list[Name], np.ndarray]:
    """Return the names, and `float[K, k]`, the share of slates with each arm at each position."""
    k = _read_slate_size(store, k)
    snapshot, request = store.peek(context, available)
    names = snapshot.registry.active_names
    require_few_choices("k times the number of arms", k * len(names))
    contexts = np.broadcast_to(request.contexts, (_NUM_SAMPLED_SLATES, *request.contexts.shape[1:]))
    snapshot = snapshot._replace(keys=snapshot.keys.for_estimates())
    slates = _select_slates(
        store, snapshot, request._replace(contexts=contexts), min(k, len(names))
    )
    counts = np.zeros((len(names), k))
    for position, rows in enumerate(slates.rows.T):
        counts[:, position] = np.bincount(rows + 1, minlength=len(names) + 1)[1:]
    return names, counts / _NUM_SAMPLED_SLATES


def score_log(store: StateStore, arm: Any, contexts: Any, size: int) -> tuple[np.ndarray, ...]:
    """Return each logged arm's row, the probabilities `float[n, K]`, and the encoded contexts.

    The row of a removed arm is -1.
    """
    snapshot = store.snapshot
    requests = read_requests(snapshot.registry, size, contexts)
    registry, slots = requests.registry, snapshot.registry.find_slots(arm)
    if len(slots) != size:
        raise ValueError(f"There are {len(slots)} arms for {size} rewards. Give one a row.")
    snapshot, row_of_slot = store.prepare(snapshot, requests), np.full(len(registry.names), -1)
    row_of_slot[registry.active_slots] = np.arange(len(registry.active))
    if requests.is_homogeneous:
        probabilities = np.tile(shared_probabilities(store, snapshot, requests), (size, 1))
    else:
        batches = _batch_probabilities(store, snapshot, requests)
        probabilities = np.concatenate([batch for _, batch in batches])
    return row_of_slot[slots], probabilities, requests.contexts


def predict(store: StateStore, contexts: Any) -> tuple[list[Name], np.ndarray]:
    """Return the names, and `float[n, K]`, each user's posterior mean of each arm."""
    snapshot = store.snapshot
    requests = read_requests(snapshot.registry, None, contexts, may_be_one=True)
    snapshot = store.prepare(snapshot, requests, is_log=True)
    names, state = snapshot.registry.active_names, store.readable_state(snapshot)
    require_few_choices("The number of users times that of arms", requests.size * len(names))
    means = np.empty((requests.size, len(names)))
    for users, batch in _split(requests._replace(registry=snapshot.registry), cost=64):
        found = np.asarray(kernels.predict(store.packed, state, batch))
        means[users] = found[: users.stop - users.start, : len(names)]
    return names, means


def shared_probabilities(
    store: StateStore, snapshot: Snapshot, requests: RequestBatch
) -> np.ndarray:
    """Return `float[K]`, the first user's probabilities. The default ones last until an update."""
    state, registry, cached = store.cached_probabilities
    if requests.is_default and state is snapshot.state and registry is snapshot.registry:
        return cached
    first = requests._replace(contexts=requests.contexts[:1])
    _, (probabilities,) = next(_batch_probabilities(store, snapshot, first))
    if requests.is_default:
        store.cached_probabilities = snapshot.state, snapshot.registry, probabilities
    return probabilities


def _choose_and_record(
    store: StateStore, read: Reader, select: Callable[[Snapshot, RequestBatch], Choices]
) -> Choices:
    """Make choices under the lock, and only once they are made, advance the keys."""
    registry = store.snapshot.registry
    requests = read(registry)
    # The first choice, and the first with labelled columns, also changes what learning works on.
    is_first = requests.registry is not registry or registry.context_size is None
    with store.learning_lock if is_first else store.choosing_lock, store.choosing_lock:
        if store.snapshot.registry is not registry:
            requests = read(store.snapshot.registry)
        snapshot = store.prepare(store.snapshot, requests)
        if requests.registry is not snapshot.registry:
            requests = requests._replace(registry=snapshot.registry)
        choices, pending = select(snapshot, requests), snapshot.pending
        if store.needs_propensity and choices.propensities is not None:
            slots = snapshot.registry.active_slots[choices.rows.ravel()]
            pending = pending.add(slots, np.asarray(choices.propensities))
        keys = snapshot.keys.after_choices(requests.size)
        store.snapshot = snapshot._replace(keys=keys, pending=pending)
        store.watch.num_choices += requests.size
    return choices


def _can_precompute(store: StateStore) -> bool:
    """Return whether an update and the next default choice can be one compiled call."""
    registry, state = store.snapshot.registry, store.snapshot.state
    has_features = registry.context_size != 0 or registry.features.size
    if has_features or len(registry.active) > _MAX_PRECOMPUTED_ROWS or store.needs_propensity:
        return False
    if accepted_outcomes(store.policy, state):
        return False
    return not hints.stores_rows(store.policy, state) and health_of(store.policy, state) is None


def _read_slate_size(store: StateStore, k: Any) -> int:
    k = as_size("k", k)
    require_full_ranking(store.policy, k)
    return k


def _select_slates(
    store: StateStore, snapshot: Snapshot, requests: RequestBatch, k: int
) -> Choices:
    """Return each user's `k` best rows, and for k = 1 the propensities that the policy needs."""
    rows, filled = np.full((requests.size, k), -1, np.int32), min(k, len(requests.registry.active))
    propensities = np.empty(requests.size) if store.needs_propensity and k == 1 else None

    def dispatch(users: slice, batch: kernels.Minibatch) -> tuple[slice, Any]:
        words = snapshot.keys.after_choices(users.start).for_choice()[0]
        return users, kernels.choose_slates(
            store.packed, words, store.readable_state(snapshot), batch, filled
        )

    batches = _split(requests, cost=hints.num_draws(store.policy) or 1)
    for users, (slates, propensity) in _prefetch(dispatch(*batch) for batch in batches):
        size = users.stop - users.start
        rows[users, :filled] = np.asarray(slates)[:size]
        if propensities is not None:
            propensities[users] = np.asarray(propensity)[:size, 0]
    if (rows[:, 0] < 0).any():
        raise _nan_error(store)
    return Choices(requests.registry, rows, propensities)


def _batch_probabilities(
    store: StateStore, snapshot: Snapshot, requests: RequestBatch
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield some users and their probabilities, `float[users, K]`, until all have been served."""
    policy, state = unpack(store.packed), store.readable_state(snapshot)
    for users, batch in _split(requests, cost=64):
        if allows_quadrature(policy, state):
            posterior, arms = kernels.subset_posterior(posterior_of(policy, state), batch.arms)
            padded = kernels.integrate_probabilities(posterior, batch._replace(arms=arms))
        else:
            words = snapshot.keys.for_estimates().for_choice()[0]
            padded = kernels.estimate_probabilities(store.packed, words, state, batch)
        found = np.asarray(padded)[: users.stop - users.start, : len(requests.registry.active)]
        yield users, _require_no_nan(store, found)


def _split(requests: RequestBatch, cost: int) -> Iterator[tuple[slice, kernels.Minibatch]]:
    """Yield some users and their minibatch. The last is padded with copies of the last user.

    `cost` is how many numbers a user needs for each number of a candidate's row.
    """
    registry, size, user_masks = requests.registry, requests.size, requests.user_masks
    if requests.masks is None or user_masks is not None:
        arms = registry.default_candidates
    else:
        arms = registry.candidates(np.empty(0), requests.masks)
    row_length = 1 + registry.features.shape[1] + requests.contexts.shape[-1]
    longest = 2 ** (_MAX_NUMBERS_AT_ONCE // (cost * len(arms.index) * row_length) // 2).bit_length()
    length = min(longest, next((x for x in _MINIBATCH_SIZES if x >= size), _MINIBATCH_SIZES[-1]))
    for first in range(0, size, length):
        users: Any = slice(first, first + length)
        if first + length > size:
            users = np.minimum(np.arange(first, first + length), size - 1)
        contexts = requests.contexts[users]
        contexts = contexts if contexts.ndim == 2 else registry.pad(contexts, axis=1)
        masks = None if user_masks is None else registry.pad(user_masks[users], axis=1)
        yield slice(first, min(first + length, size)), kernels.Minibatch(arms, contexts, masks)


def _prefetch(results: Iterator[Any]) -> Iterator[Any]:
    """Yield each result a few steps late, so that JAX works on the later ones meanwhile."""
    in_flight: deque[Any] = deque()
    for result in results:
        in_flight.append(result)
        if len(in_flight) > _MAX_IN_FLIGHT:
            yield in_flight.popleft()
    yield from in_flight


def _apply_floors(probabilities: np.ndarray, floors: np.ndarray) -> np.ndarray:
    """Give each arm its floor, and share the rest in the former proportions."""
    return floors + np.maximum(1 - floors.sum(axis=-1, keepdims=True), 0) * probabilities


def _sample_rows(probabilities: np.ndarray, uniforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a row and its probability for each uniform, from `float[K]` or `float[n, K]`."""
    cumulative = np.cumsum(probabilities, axis=-1)
    thresholds = uniforms * cumulative[..., -1]
    if probabilities.ndim == 1:
        rows = np.searchsorted(cumulative, thresholds, side="right")
        return rows, np.minimum(probabilities[rows], 1)
    rows = (cumulative <= thresholds[:, None]).sum(axis=1)
    return rows, np.minimum(probabilities[np.arange(len(rows)), rows], 1)


def _require_no_nan(store: StateStore, values: np.ndarray) -> np.ndarray:
    if np.isnan(values).any():
        raise _nan_error(store)
    return values


def _nan_error(store: StateStore) -> ValueError:
    return ValueError(
        f"{type(store.policy).__name__} gave a NaN score. Check its formula, and the scale of the "
        f"rewards and contexts.{hints.nan_advice(store.policy)}"
    )
