"""What a live experiment needs to know of an agent, beyond the agent's public methods."""

from collections import Counter
from typing import Any

import numpy as np

from bayesband.agent import choosing, saving
from bayesband.agent.agent import Agent
from bayesband.agent.arms import Name
from bayesband.agent.inputs import RequestBatch, read_floors, read_requests
from bayesband.agent.precision import in_float64
from bayesband.core import hints
from bayesband.core.capabilities import accepted_rewards, posterior_of, reward_support_of
from bayesband.core.jit_arguments import nodes
from bayesband.core.outcomes import accepted_outcomes, outcome_supports_of
from bayesband.core.tables import is_frame
from bayesband.core.validation import Domain
from bayesband.policies.drift.sequential import SequentialWrapper


class AgentAdapter:
    """One agent, as a live experiment sees it. The database knows an arm by its name as text."""

    def __init__(self, agent: Agent) -> None:
        self._agent, self._store = agent, agent._store

    def get_policy_and_seed(self) -> tuple[Any, int]:
        """Return the policy if loading needs it, and a seed that follows from the agent's."""
        policy = self._agent.policy
        return policy if saving.has_own_code(policy) else None, self._store.snapshot.keys.choices

    def get_names_by_text(self) -> dict[str, Name]:
        """Return every arm that there has been."""
        return {str(name): name for name in self._store.snapshot.registry.names}

    def get_context_labels(self) -> tuple[Any, ...]:
        """Return the labels of the contexts' columns, if they have any."""
        columns = self._store.snapshot.registry.context_columns
        return () if columns is None else columns.labels

    def get_supports(self) -> dict[str, Domain]:
        """Return the values that it accepts for the reward, and then for each further outcome."""
        store, snapshot = self._store, self._store.snapshot
        policy, state = store.policy, snapshot.state
        if not snapshot.has_state:
            # An engine knows them once its model is traced, and any size of context will do.
            state = in_float64(store.require_traceable)(snapshot.registry)
        if state is None:
            return {"reward": reward_support_of(policy), **outcome_supports_of(*nodes(policy))}
        return {"reward": accepted_rewards(policy, state), **accepted_outcomes(policy, state)}

    def stores_rows(self) -> bool:
        """Return whether the policy keeps its rows."""
        return hints.stores_rows(self._store.policy, self._store.snapshot.state)

    def takes_open_users(self) -> bool:
        """Return whether a count and a total of conversions say all that some users do to it."""
        policy, snapshot = self._store.policy, self._store.snapshot
        if not snapshot.has_state or snapshot.registry.context_size:
            return False
        is_sequential = any(isinstance(node, SequentialWrapper) for node in nodes(policy))
        counts_events = accepted_rewards(policy, snapshot.state).whole
        has_family = hints.family_sample(posterior_of(policy, snapshot.state)) is not None
        return has_family and counts_events and not is_sequential

    def require_distinct_names(self) -> None:
        """Refuse arms that the database could not tell apart."""
        ((text, times),) = Counter(map(str, self._store.snapshot.registry.names)).most_common(1)
        if times > 1:
            raise ValueError(
                f"Two arms would have had the name {text!r}, and the log could not tell their "
                "users apart. Give each its own, even after the first has been removed."
            )

    def read_floor(self, floor: Any) -> Any:
        """Check a floor, and return it as one number or as pairs of a name and its floor."""
        registry = self._store.snapshot.registry
        floors = read_floors(RequestBatch(registry, np.empty((1, 0)), None), floor).tolist()
        is_shared = np.ndim(floor) == 0 and not isinstance(floor, dict)
        return floors[0] if is_shared else list(zip(registry.active_names, floors, strict=True))

    def would_fix(self, contexts: Any) -> bool:
        """Return whether these contexts would fix the size or the columns of all later ones."""
        registry = self._store.snapshot.registry
        if registry.context_size is not None and not is_frame(contexts):
            return False
        size = 1 if contexts is None else len(contexts)
        is_first = read_requests(registry, size, contexts).registry is not registry
        return is_first or registry.context_size is None

    @in_float64
    def fix(self, contexts: Any) -> None:
        """Fix the size and the columns of the contexts by these, and choose nothing."""
        store, size = self._store, 1 if contexts is None else len(contexts)
        requests = read_requests(store.snapshot.registry, size, contexts)
        store.snapshot = store.prepare(store.snapshot, requests)

    @in_float64
    def decide(self, size: int, contexts: Any, floor: Any) -> tuple[Any, list[str], list[float]]:
        """Return each user's row among the arms in play, that arm's text, and its probability."""
        read = choosing.for_many_users(size, contexts, None)
        registry, rows, probabilities = choosing.decide(self._store, floor, read)
        texts = np.array(list(map(str, registry.active_names)), object)
        return rows, texts[rows].tolist(), probabilities.tolist()
