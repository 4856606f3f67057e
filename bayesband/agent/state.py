"""What an agent knows, and how threads take turns to change it.

What it knows is one immutable `Snapshot`. Every change builds a new one and assigns it, so no
change can be half applied, and reading needs no lock.
"""

import copy
import numbers
import threading
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from bayesband.agent import kernels
from bayesband.agent.arms import ArmRegistry, require_matching_columns
from bayesband.agent.assumptions import Watch
from bayesband.agent.inputs import RequestBatch, read_request
from bayesband.agent.tally import Tally
from bayesband.core import hints
from bayesband.core.arms import MissingFeatures
from bayesband.core.caller import warn_caller
from bayesband.core.jit_arguments import nodes, unpack
from bayesband.core.regression import (
    Regression,
)
from bayesband.core.round import describe_unused_context, ignores_features, pack_policy
from bayesband.core.row_buffer import without_rows
from bayesband.storage.archive import require_savable

MAX_PENDING = 1_000_000
"""Past this many pending choices of an arm, its oldest is taken never to be answered."""

# Searching only the oldest pending choices keeps a long backlog from slowing every call.
_SEARCH_DEPTH = 100


class KeyCounters(NamedTuple):
    """An agent's random state: two counters, whose values serve as keys.

    Threefry is a cipher, so consecutive keys give independent numbers (Salmon et al., 2011).
    Choices have a counter to themselves, so they do not depend on how the feedback was batched.
    """

    choices: int
    updates: int

    @classmethod
    def from_seed(cls, seed: Any, *entropy: int) -> "KeyCounters":
        """Return the counters of a seed mixed with `entropy`. None takes fresh entropy."""
        if seed is None:
            seed = np.random.SeedSequence().entropy
        if isinstance(seed, jax.Array) and jax.dtypes.issubdtype(seed.dtype, jax.dtypes.prng_key):
            seed = int.from_bytes(np.asarray(jax.random.key_data(seed), ">u4").tobytes())
        if not isinstance(seed, numbers.Integral) or int(seed) < 0:
            raise ValueError(f"seed is {seed!r}, but must be a whole number, 0 or more, or None.")
        sequence = np.random.SeedSequence([*entropy, int(seed)])
        return cls(*sequence.generate_state(2, np.uint64).tolist())

    def for_choice(self) -> np.ndarray:
        """Return `uint32[2, 2]`, the keys for the next choice's scores and ties."""
        return np.array([_to_words(self.choices), _to_words(self.choices + 1)], np.uint32)

    def for_update(self) -> np.ndarray:
        """Return `uint32[2]`, the key for the next update."""
        return np.array(_to_words(self.updates), np.uint32)

    def for_update_and_choice(self) -> tuple[int, ...]:
        """Return the six words of `for_update` and `for_choice`."""
        return *_to_words(self.updates), *_to_words(self.choices), *_to_words(self.choices + 1)

    def for_estimates(self) -> "KeyCounters":
        """Return counters for choices that are only counted and never made.

        They change only with the state, and lie half a cycle away from the keys of the updates.
        """
        return KeyCounters(self.updates + 2**63, self.updates)

    def draw_uniforms(self, number: int) -> np.ndarray:
        """Return a uniform number for each of the next choices, for those made on the host."""
        return np.random.Generator(np.random.Philox(key=self.choices % 2**128)).random(number)

    def after_choices(self, number: int = 1) -> "KeyCounters":
        """Return the counters after this many choices."""
        return KeyCounters(self.choices + 2 * number, self.updates)

    def after_update(self) -> "KeyCounters":
        """Return the counters after one update."""
        return KeyCounters(self.choices, self.updates + 1)


class _Queue(NamedTuple):
    """An immutable queue of `head` and then `log[start:end]`.

    Later versions append to the same list past `end`, so a push copies nothing.
    """

    head: tuple[float, ...]
    log: list[float]
    start: int
    end: int

    def peek(self, number: int) -> list[float]:
        return [*self.head, *self.log[self.start : min(self.start + number, self.end)]][:number]

    def push(self, propensities: list[float]) -> "_Queue":
        log, start = self.log, self.start
        if len(log) != self.end or start > self.end // 2:
            log, start = log[start : self.end], 0
        log.extend(propensities)
        return _Queue(self.head, log, max(start, len(log) - MAX_PENDING), len(log))

    def pop(self, propensities: list[float]) -> "_Queue":
        """Drop, for each propensity, the oldest entry that equals it, or else the oldest of all."""
        head, start = list(self.head), self.start
        for propensity in propensities:
            more = self.log[start : min(start + _SEARCH_DEPTH - len(head), self.end)]
            head, start = head + more, start + len(more)
            if head:
                del head[head.index(propensity) if propensity in head else 0]
        return self._replace(head=tuple(head), start=start)


class PendingChoices(NamedTuple):
    """For each slot, the propensities of the choices that await their reward. It is immutable."""

    queues: dict[int, _Queue]

    @classmethod
    def from_arrays(cls, slots: np.ndarray, propensities: np.ndarray) -> "PendingChoices":
        """Return the choices that `to_arrays` listed."""
        return cls({}).add(slots, propensities)

    def to_arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each choice's slot and propensity, oldest first within a slot."""
        queues = [queue.peek(_SEARCH_DEPTH + queue.end) for queue in self.queues.values()]
        slots = np.repeat(np.array(list(self.queues), int), list(map(len, queues)))
        return slots, np.array([entry for queue in queues for entry in queue], float)

    def add(self, slots: np.ndarray, propensities: np.ndarray) -> "PendingChoices":
        """Return these choices and some new ones."""
        groups = _group_by_slot(slots.tolist(), propensities.tolist())
        return PendingChoices(self.queues | {s: self._queue(s).push(x) for s, x in groups.items()})

    def resolve(self, slots: np.ndarray, propensities: np.ndarray) -> "PendingChoices":
        """Return these choices without those whose rewards have arrived."""
        groups = _group_by_slot(slots.tolist(), propensities.tolist())
        return PendingChoices(self.queues | {s: self._queue(s).pop(x) for s, x in groups.items()})

    def match_oldest(self, slots: np.ndarray) -> np.ndarray:
        """Return the propensity that each row answers, or NaN once its arm has no choice left."""
        wanted = zip(*np.unique(slots, return_counts=True), strict=True)
        queues = {slot: iter(self._queue(slot).peek(number)) for slot, number in wanted}
        return np.array([next(queues[slot], np.nan) for slot in slots.tolist()])

    def _queue(self, slot: int) -> _Queue:
        return self.queues.get(slot) or _Queue((), [], 0, 0)


class Snapshot(NamedTuple):
    """All that an agent knows at one moment.

    Attributes:
        registry: the arms.
        state: the policy's state, or None until the size of the context is fixed.
        counts: `float[len(registry.names)]`, each slot's observations, after any `forget`.
        keys: the random state.
        pending: the unanswered choices, for a policy that needs their propensities.
        tally: the rewards and outcomes that have arrived.
        has_forgotten: whether `forget` has left evidence of unknown weight.
    """

    registry: ArmRegistry
    state: Any
    counts: np.ndarray
    keys: KeyCounters
    pending: PendingChoices
    tally: Tally
    has_forgotten: bool = False

    @property
    def has_state(self) -> bool:
        """Whether the policy's state has been made."""
        return self.registry.context_size is not None


class StateStore:
    """A policy that is prepared for live use, its current snapshot, and the locks around that.

    Learning excludes other learning, and holds up choices only while it assigns its result.
    Whoever needs both locks takes `learning_lock` first. Every method must run in float64.
    """

    snapshot: Snapshot

    def __init__(self, policy: Any, horizon: int | None) -> None:
        self.policy, self.horizon = hints.prepare_policy(policy, horizon), horizon
        self.needs_propensity = kernels.needs_propensity(self.policy)
        # `trace_state` sets this, since a model can be traced only for given arms.
        self.packed: Any = None
        self._packed_for: Any = None
        self.runs_on_host = hints.runs_on_host(self.policy)
        self.learning_lock, self.choosing_lock = threading.RLock(), threading.RLock()
        # This says whether the next observation should compute the next choice too.
        self.expects_default_choice = False
        # That choice's row is valid for as long as this snapshot is the current one.
        self.precomputed: tuple[Snapshot | None, int] = None, -1
        # These are a state, a registry, and the probabilities of their default candidates.
        self.cached_probabilities: tuple[Any, Any, Any] = None, None, None
        self.has_checked_context, self._reads_features = False, False
        self.watch = Watch(self.policy)

    def copy(self) -> "StateStore":
        """Return a store that goes on from the same snapshot, and shares nothing mutable."""
        twin = copy.copy(self)
        twin.learning_lock, twin.choosing_lock = threading.RLock(), threading.RLock()
        twin.watch = self.watch.copy()
        pending = PendingChoices.from_arrays(*twin.snapshot.pending.to_arrays())
        twin.snapshot = twin.snapshot._replace(pending=pending)
        return twin

    def commit(self, updated: Snapshot, answered: Any = None, next_row: int | None = None) -> None:
        """Make `updated` current, and keep the choices that other threads have made meanwhile.

        The caller holds `learning_lock`. `answered` are observations that resolve pending choices,
        and `next_row` is the default choice under the keys of `updated`. The snapshot changes in
        one assignment, so not even Ctrl-C can leave it half done.
        """
        with self.choosing_lock:
            current = self.snapshot
            keys, pending = KeyCounters(current.keys.choices, updated.keys.updates), current.pending
            if answered is not None:
                pending = pending.resolve(answered.arm, answered.propensity)
            self.snapshot = updated._replace(keys=keys, pending=pending)
            if next_row is not None and keys == updated.keys:
                self.precomputed = self.snapshot, next_row

    def allow_padding(self, registry: ArmRegistry) -> ArmRegistry:
        """Return `registry` with spare slots allowed, if the policy permits them."""
        return replace(registry, allows_padding=hints.allows_spare_arms(self.policy))

    def trace_state(self, registry: ArmRegistry, context_size: int) -> Any:
        """Pack the policy for these arms, and return its state's shapes or refuse their size."""
        arms = registry.candidates(np.zeros(context_size))
        if (shape := (arms.num_arms, len(arms.index), context_size)) != self._packed_for:
            self.packed, self._packed_for = pack_policy(self.policy, arms, self.horizon), shape
        words, fits_prior = np.zeros(2, np.uint32), not self.runs_on_host
        shapes = kernels.init.eval_shape(self.packed, words, arms, self.horizon, fits_prior)
        require_savable(sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(shapes)))
        return shapes

    def require_traceable(self, registry: ArmRegistry) -> Any:
        """Raise now what would be raised later, whatever the size of the context will be.

        Return the shapes of a state for some such size, or None if that takes a longer context.
        """
        errors = []
        for context_size in 0, 1:
            try:
                return self.trace_state(registry, context_size)
            except Exception as error:  # Without features a user's model may fail in any way.
                errors.append(error)
        # The same failure at two sizes is not caused by the context.
        if errors[0].args == errors[1].args:
            raise errors[0]
        return None

    def readable_state(self, snapshot: Snapshot) -> Any:
        """Return the state that compiled choices read."""
        return without_rows(snapshot.state) if self.runs_on_host else snapshot.state

    def ensure_state(self, snapshot: Snapshot, context_size: int) -> Snapshot:
        """Return a snapshot that has a policy state.

        A state made here is kept only after a choice or an observation.
        """
        if snapshot.has_state:
            return snapshot
        registry = replace(snapshot.registry, context_size=context_size)
        try:
            self.trace_state(registry, context_size)
        except MissingFeatures as error:
            raise ValueError(
                f"{type(self.policy).__name__} needs features here. Pass a context, or give the "
                "Agent features= or context_size=."
            ) from error
        arms = registry.candidates(np.zeros(context_size))
        words = snapshot.keys.for_update()
        if self.runs_on_host:
            state = kernels.init_state(
                unpack(self.packed), words, jax.device_put(arms), self.horizon
            )
        else:
            state = kernels.init(self.packed, words, arms, self.horizon, True)
        return snapshot._replace(registry=registry, state=state, keys=snapshot.keys.after_update())

    def prepare(self, snapshot: Snapshot, requests: RequestBatch, is_log: bool = False) -> Snapshot:
        """Return a snapshot that has a state for these contexts, and the columns they fixed."""
        if requests.registry is not snapshot.registry:
            require_matching_columns(self.policy, requests.registry)
            snapshot = snapshot._replace(registry=requests.registry)
        size = requests.contexts.shape[-1]
        snapshot = self.ensure_state(snapshot, size)
        if size and not self.has_checked_context:
            self._warn_if_context_unused(snapshot, size, requests.contexts.ndim == 2 and not is_log)
        return snapshot

    def peek(self, context: Any, available: Any = None) -> tuple[Snapshot, RequestBatch]:
        """Read one user's request without choosing. That fixes the columns, and nothing else."""
        before = self.snapshot
        request = read_request(before.registry, context, available)
        snapshot = self.prepare(before, request)
        if request.registry is not before.registry:
            with self.learning_lock:
                if self.snapshot.registry is before.registry:
                    self.commit(self.snapshot._replace(registry=request.registry))
        return snapshot, request._replace(registry=snapshot.registry)

    def _warn_if_context_unused(self, snapshot: Snapshot, size: int, is_shared: bool) -> None:
        """Warn once if a context, which all arms share or not, cannot affect the choice."""
        policy, state, message = self.policy, snapshot.state, None
        if not self._reads_features and ignores_features(
            policy, state, snapshot.registry.candidates(np.ones(size))
        ):
            message = describe_unused_context(policy)
        elif is_shared and _shares_one_theta(policy, state):
            message = (
                "All arms share one theta, so one context for all adds the same to each and cannot "
                "tell them apart. Use per_arm=True or LinUCB, or give each arm a context of its "
                "own, such as the products of its features and the user's."
            )
        if message:
            warn_caller(message)
        self._reads_features, self.has_checked_context = True, is_shared or bool(message)


def _shares_one_theta(policy: Any, state: Any) -> bool:
    return any(map(hints.shares_one_theta, nodes(policy))) or any(
        isinstance(node, Regression) and node.num_shared == node.num_features
        for node in nodes(state)
    )


def _to_words(counter: int) -> tuple[int, int]:
    return counter >> 32 & 0xFFFFFFFF, counter & 0xFFFFFFFF


def _group_by_slot(slots: Iterable[int], values: Iterable[float]) -> dict[int, list[float]]:
    groups = defaultdict(list)
    for slot, value in zip(slots, values, strict=True):
        groups[slot].append(value)
    return groups
