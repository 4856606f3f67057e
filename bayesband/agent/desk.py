"""Where an agent's present snapshot lies, and how threads take turns to replace it.

Reading needs no turn, since a snapshot is a value. Learning takes turns with learning, and holds up
choices only for the moment in which it puts its result in place.
"""

import copy
import threading
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from bayesband.agent import offers
from bayesband.agent.inspection import ignores_features, require_matching_columns, shares_one_theta
from bayesband.agent.key_counters import KeyCounters
from bayesband.agent.learner import Learner, Snapshot
from bayesband.agent.pending import Pending
from bayesband.agent.roster import Roster
from bayesband.agent.shortcut import Foreseen


class Desk:
    """Whoever needs both locks takes `learning` first."""

    def __init__(self, learner: Learner, snapshot: Snapshot, has_weighed_context: Any = False):
        self.learner, self.snapshot = learner, snapshot
        self.learning, self.choosing = threading.RLock(), threading.RLock()
        # Whether the latest choice was one that the next observation can make ahead.
        self.looks_ahead = False
        self.foreseen: Foreseen | None = None
        self._uses_context, self._has_weighed_context = False, bool(has_weighed_context)

    def copy(self) -> "Desk":
        snapshot = self.snapshot
        pending = Pending({}).plus(*(column.tolist() for column in snapshot.pending.columns()))
        twin = snapshot._replace(pending=pending)
        return Desk(copy.copy(self.learner), twin, self._has_weighed_context)

    def commit(
        self, learnt: Snapshot, answers: tuple[list[int], list[float]] | None = None
    ) -> None:
        """While `learning`. It is one assignment, so not even Ctrl-C can leave it half done."""
        with self.choosing:
            now = self.snapshot
            keys = KeyCounters(now.keys.choices, learnt.keys.updates)
            pending = now.pending if answers is None else now.pending.answered(*answers)
            self.snapshot = Snapshot(*learnt[:3], keys, pending, learnt.has_forgotten)

    def change_roster(self, change: Callable[[Roster], Roster]) -> None:
        with self.learning:
            self.commit(self.learner.with_roster(self.snapshot, change(self.snapshot.roster)))

    def settled(self, snapshot: Snapshot, context_size: int) -> Snapshot:
        """With a state. Only a choice or an observation makes that state last."""
        return snapshot if snapshot.is_settled else self.learner.started(snapshot, context_size)

    def ready(
        self, snapshot: Snapshot, roster: Roster, context: np.ndarray, is_past: bool = False
    ) -> Snapshot:
        """Settled for `context`, with the columns that reading it gave `roster`."""
        if roster is not snapshot.roster:
            require_matching_columns(
                self.learner.policy, [roster.feature_columns, roster.context_columns]
            )
            snapshot = snapshot._replace(roster=roster)
        snapshot = self.settled(snapshot, context.shape[-1])
        if context.size and not self._has_weighed_context:
            self._weigh(snapshot, context.shape[-1], is_shared=context.ndim == 1 and not is_past)
        return snapshot

    def look(self, context: Any, available: Any = None) -> tuple[Snapshot, np.ndarray, Any]:
        """The snapshot, the context and the mask. A look fixes columns, and nothing else."""
        before = self.snapshot
        context, roster = offers.one_context(before.roster, context)
        mask, snapshot = offers.one_mask(roster, available), self.ready(before, roster, context)
        if roster is not before.roster:
            with self.learning:
                if self.snapshot.roster is before.roster:
                    self.commit(self.snapshot._replace(roster=roster))
        return snapshot, context, mask

    def _weigh(self, snapshot: Snapshot, size: int, is_shared: bool) -> None:
        policy, state, doubt = self.learner.policy, snapshot.state, None
        if not self._uses_context and ignores_features(
            policy, state, snapshot.roster.offer(np.ones(size))
        ):
            doubt = (
                f"This {type(policy).__name__} ignores the context. To use it, try Thompson with "
                "LogisticLinear(per_arm=True) for clicks, or GaussianLinear(per_arm=True)."
            )
        elif is_shared and shares_one_theta(policy, state):
            doubt = (
                "All arms share one theta, so one context for all adds the same to each and cannot "
                "tell them apart. Use per_arm=True or LinUCB, or give each arm a context of its "
                "own, such as the products of its features and the user's."
            )
        if doubt:
            warnings.warn(doubt, stacklevel=7)
        self._uses_context, self._has_weighed_context = True, is_shared or bool(doubt)
