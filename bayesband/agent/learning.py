"""Change what an agent knows: observe, retract, forget, and add or remove arms.

Each public function builds a new snapshot under the learning lock, and commits it only at the end.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from bayesband.agent import kernels
from bayesband.agent.arms import ArmRegistry
from bayesband.agent.choosing import shared_probabilities
from bayesband.agent.inputs import (
    RequestBatch,
    is_scalar_feedback,
    read_feedback,
    require_accepted,
)
from bayesband.agent.state import Snapshot, StateStore
from bayesband.core import hints
from bayesband.core.caller import warn_caller
from bayesband.core.capabilities import (
    SupportsForget,
    SupportsNewArms,
    SupportsPosterior,
    SupportsRetract,
    accepted_rewards,
    health_of,
    require,
    supports,
)
from bayesband.core.jit_arguments import has_own_classes
from bayesband.core.observations import Observations
from bayesband.core.rewards import read_factor
from bayesband.core.round import learn, unlearn
from bayesband.core.row_buffer import without_rows
from bayesband.inference.diagnostics import warn_about_fit
from bayesband.models.normal_gamma import warn_about_collapsed

# A batch is cut into chunks of these lengths, so that no new length needs compiling.
_CHUNK_LENGTHS = 4096, 64, 1
_MIN_PADDED_LENGTH = 64
_RESIZES_BETWEEN_CACHE_CLEARS = 32
_resizes = itertools.count(1)


def observe(store: StateStore, name: Any, reward: Any, context: Any, **columns: Any) -> None:
    """Learn from rewards. `columns` may hold the other arguments of `read_feedback`."""
    with store.learning_lock:
        if store.expects_default_choice and context is None and not columns:
            store.expects_default_choice = False
            if _observe_and_precompute(store, name, reward):
                return
        snapshot = store.snapshot
        if (feedback := read_feedback(snapshot.registry, name, reward, context, **columns)) is None:
            return
        rows, requests = feedback
        snapshot = store.prepare(snapshot, requests, is_log=True)
        require_accepted(store.policy, snapshot.state, rows)
        if store.needs_propensity and rows.propensity is None:
            rows = rows._replace(propensity=_infer_propensities(store, snapshot, rows, requests))
        # A summary stands for past data, and answers no pending choice.
        answered = rows if store.needs_propensity and rows.count is None else None
        store.commit(_update(store, snapshot, rows), answered)
        for doubt in store.watch.see_rows(rows):
            warn_caller(doubt)


def retract(store: StateStore, name: Any, reward: Any, context: Any, outcomes: Any) -> None:
    """Take back observations one by one, or none if any is refused."""
    with store.learning_lock:
        snapshot = store.snapshot
        feedback = read_feedback(snapshot.registry, name, reward, context, outcomes=outcomes)
        if feedback is None:
            return
        rows, requests = feedback
        snapshot = store.prepare(snapshot, requests, is_log=True)
        require(store.policy, SupportsRetract)
        if snapshot.has_forgotten:
            raise ValueError(
                "After forget(), an observation's weight is no longer known, so it cannot be taken "
                "back. Let it fade, or observe the corrected log in a new agent."
            )
        require_accepted(store.policy, snapshot.state, rows)
        is_compiled = not (
            hints.stores_rows(store.policy, snapshot.state)
            or has_own_classes((store.policy, snapshot.state))
        )
        tally = snapshot.tally.add(rows, accepted_rewards(store.policy, snapshot.state), sign=-1)
        for chunk in _split_rows(rows, _CHUNK_LENGTHS if is_compiled else (1,)):
            snapshot = _retract_rows(store, snapshot, chunk, is_compiled)
        store.commit(snapshot._replace(tally=tally))


def forget(store: StateStore, factor: Any) -> None:
    """Discount all evidence to `factor` of itself."""
    policy, factor = require(store.policy, SupportsForget), read_factor(factor)
    with store.learning_lock:
        snapshot = store.snapshot
        if not snapshot.has_state:
            return
        state = policy.forget(kernels.wrap_key(snapshot.keys.for_update()), snapshot.state, factor)
        is_discounted = snapshot.has_forgotten or (factor < 1 and snapshot.counts.any())
        store.commit(
            snapshot._replace(
                state=state,
                counts=snapshot.counts * factor,
                keys=snapshot.keys.after_update(),
                has_forgotten=bool(factor > 0 and is_discounted),
            )
        )


def change_arms(store: StateStore, change: Callable[[ArmRegistry], ArmRegistry]) -> None:
    """Apply `change` to the registry, and fit the policy's state to the result."""
    with store.learning_lock:
        store.commit(_fit_to_arms(store, store.snapshot, change(store.snapshot.registry)))


def _observe_and_precompute(store: StateStore, name: Any, reward: Any) -> bool:
    """Learn from one reward and compute the next choice in one call, which halves a round.

    Return False, with nothing changed, if anything is unusual. Only the general path can say what
    is wrong.
    """
    snapshot = store.snapshot
    registry, keys = snapshot.registry, snapshot.keys
    if not is_scalar_feedback(registry, name, reward):
        return False
    slot = registry.slots[name]
    message = np.array([slot, reward, *keys.for_update_and_choice()], float)
    state, row = kernels.update_and_choose(
        store.packed, message, snapshot.state, registry.default_candidates
    )
    if (row := np.asarray(row).item()) < 0:
        return False
    counts = snapshot.counts.copy()
    counts[slot] += 1
    tally = snapshot.tally.add_reward(slot, float(reward))
    updated = snapshot._replace(state=state, counts=counts, keys=keys.after_update(), tally=tally)
    store.commit(updated, next_row=row)
    for doubt in store.watch.see_rewards(1, reward == 1):
        warn_caller(doubt)
    return True


def _update(store: StateStore, snapshot: Snapshot, rows: Observations) -> Snapshot:
    """Return the snapshot after rows that have been checked."""
    policy, state, keys = store.policy, snapshot.state, snapshot.keys
    if hints.stores_rows(policy, state):
        # A row buffer can grow only outside compiled code.
        state = _update_eagerly(store, snapshot, rows if store.runs_on_host else _pad_rows(rows))
        keys, is_suspect = keys.after_update(), True
    else:
        is_suspect = False
        for chunk in _split_rows(rows):
            state, flag = kernels.update(store.packed, keys.for_update(), state, chunk)
            keys, is_suspect = keys.after_update(), is_suspect or np.asarray(flag).item()
        if (health := health_of(policy, state)) is not None:
            warn_about_fit(health_of(policy, snapshot.state), health)
    if is_suspect:
        _diagnose(store, snapshot, state, rows)
    counts = snapshot.counts + np.bincount(rows.arm, rows.count, len(snapshot.counts))
    tally = snapshot.tally.add(rows, accepted_rewards(policy, state))
    return snapshot._replace(state=state, counts=counts, keys=keys, tally=tally)


def _update_eagerly(store: StateStore, snapshot: Snapshot, rows: Observations) -> Any:
    arm, features = jax.device_put((rows.arm, rows.features))
    key = kernels.wrap_key(snapshot.keys.for_update())
    return learn(store.policy, key, snapshot.state, rows._replace(arm=arm, features=features))


def _diagnose(store: StateStore, before: Snapshot, state: Any, rows: Observations) -> None:
    """Refuse a state that has a NaN, and warn of arms whose posterior has just collapsed."""
    if kernels.has_nan(without_rows(state)):
        # Compiled code marks what it refuses with a NaN. Run eagerly, it says why.
        _update_eagerly(store, before, rows)
        raise ValueError(
            f"These observations would leave {type(store.policy).__name__} with a NaN, so none "
            "was applied. Rescale the rewards and contexts, or check the model."
        )
    slots = np.flatnonzero(kernels.newly_collapsed(store.policy, before.state, state))
    warn_about_collapsed([before.registry.names[slot] for slot in slots])


def _infer_propensities(
    store: StateStore, snapshot: Snapshot, rows: Observations, requests: RequestBatch
) -> np.ndarray:
    """Return the probabilities that rows were chosen with, where the caller did not give them."""
    slots, registry, smallest = rows.arm, snapshot.registry, np.finfo(float).tiny
    propensities = np.full(len(slots), np.nan)
    if rows.count is None:
        propensities = snapshot.pending.match_oldest(slots)
    elif len(set(slots[rows.count > 0].tolist())) > 1:
        return np.maximum(np.bincount(slots, rows.count)[slots] / rows.count.sum(), smallest)
    elif rows.count.sum() > 1 and len(registry.active) > 1:
        warn_caller(
            f"{type(store.policy).__name__} weights rewards by their probability, which one arm's "
            "summary does not tell, so the present one is used. Pass probability=, or give all "
            "arms in one call."
        )
    if not np.isnan(propensities).any():
        return propensities
    # Rows that answer no known choice are taken to have been chosen just now.
    current = shared_probabilities(store, snapshot, requests._replace(registry=registry))
    by_slot = np.ones(len(registry.names))
    by_slot[registry.active_slots] = np.maximum(current, smallest)
    return np.where(np.isnan(propensities), by_slot[slots], propensities)


def _retract_rows(
    store: StateStore, snapshot: Snapshot, rows: Observations, is_compiled: bool
) -> Snapshot:
    """Return the snapshot without these rows. Unless `is_compiled`, there is one."""
    words = snapshot.keys.for_update()
    if is_compiled:
        state, is_refused = kernels.retract(store.packed, words, snapshot.state, rows)
    else:
        state = unlearn(store.policy, kernels.wrap_key(words), snapshot.state, jax.device_put(rows))
        is_refused = kernels.has_nan(state)
    counts = snapshot.counts - np.bincount(rows.arm, minlength=len(snapshot.counts))
    if (is_refused := np.asarray(is_refused) | (counts[rows.arm] < 0)).any():
        raise ValueError(
            f"What is known of {snapshot.registry.names[rows.arm[is_refused.argmax()]]!r} cannot "
            "include that observation, so nothing was taken back. Give its reward and context "
            "exactly as they were observed."
        )
    return snapshot._replace(state=state, counts=counts, keys=snapshot.keys.after_update())


def _fit_to_arms(store: StateStore, snapshot: Snapshot, registry: ArmRegistry) -> Snapshot:
    policy, before = store.policy, snapshot.registry
    counts = np.pad(snapshot.counts, (0, len(registry.names) - len(before.names)))
    snapshot = snapshot._replace(
        registry=registry, counts=counts, tally=snapshot.tally.with_slots(len(counts))
    )
    has_grown = registry.capacity != before.capacity
    if registry.context_size is None:
        if has_grown:
            store.require_traceable(registry)
        return snapshot
    # Within the capacity, a change concerns only formulas that count the arms. No posterior does.
    may_count_arms = supports(policy, SupportsNewArms) and not supports(policy, SupportsPosterior)
    if not (has_grown or may_count_arms):
        return snapshot
    require(policy, SupportsNewArms)
    arms, words = registry.candidates(np.zeros(registry.context_size)), snapshot.keys.for_update()
    if has_grown:
        store.trace_state(registry, registry.context_size)
    if registry.allows_padding:
        slots = np.arange(registry.capacity)
        is_new = (len(before.names) <= slots) & (slots < len(registry.names))
        state = kernels.change_arms(store.packed, words, snapshot.state, arms, is_new)
    else:
        # Without spare slots each new arm compiles afresh, and JAX never frees that code unasked.
        if next(_resizes) % _RESIZES_BETWEEN_CACHE_CLEARS == 0:
            jax.clear_caches()
        state = policy.with_arms(kernels.wrap_key(words), snapshot.state, jax.device_put(arms))
    return snapshot._replace(state=state, keys=snapshot.keys.after_update())


def _slice_rows(rows: Observations, first: int, length: int) -> Observations:
    return jax.tree.map(lambda column: column[first : first + length], rows)


def _split_rows(
    rows: Observations, lengths: tuple[int, ...] = _CHUNK_LENGTHS
) -> Iterator[Observations]:
    """Yield the rows in order. None is padding, so a policy that ignores `count` is not misled."""
    first, end = 0, len(rows.mean)
    if end == 1:
        yield rows
        return
    for length in lengths:
        while end - first >= length:
            yield _slice_rows(rows, first, length)
            first += length


def _pad_rows(rows: Observations) -> Observations:
    """Return the rows as one batch of one of a few lengths, for a state that refits on each."""
    length = len(rows.mean)
    if length == 1:
        return rows
    extra = max(_MIN_PADDED_LENGTH, 2 ** (length - 1).bit_length()) - length

    def repeat_last(column: np.ndarray) -> np.ndarray:
        return np.concatenate([column, np.repeat(column[-1:], extra, axis=0)])

    count = np.ones(length) if rows.count is None else rows.count
    return jax.tree.map(repeat_last, rows)._replace(count=np.pad(count, (0, extra)))
