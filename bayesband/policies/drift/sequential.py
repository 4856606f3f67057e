"""The base of the wrappers for drift, which learn one observation at a time."""

from typing import Any

import jax
from jax import Array
from jaxtyping import Float

from bayesband.core import hints
from bayesband.core.arms import Arms
from bayesband.core.observations import Observations, observations_of
from bayesband.core.outcomes import accepted_outcomes, as_columns, read_outcomes
from bayesband.core.protocols import Policy, implements
from bayesband.core.rewards import one_per_row, read_observations, require_single_rows
from bayesband.core.validation import Key, as_key, is_traced
from bayesband.core.wrappers import PolicyWrapper
from bayesband.inference.discounted import NO_RETRACTION
from bayesband.numerics.arrays import as_float, fold_rows


@implements(Policy)
class SequentialWrapper(PolicyWrapper):
    """A wrapper to which the order of rewards matters. A subclass has `init` and `_update_row`."""

    _reasons_against = property(lambda self: {"retract": NO_RETRACTION})

    def scores(self, key: Key, state: Any, arms: Arms) -> Float[Array, " n"]:
        return self.policy.scores(as_key(key), self._inner_state(state), arms)

    def update(
        self,
        key: Key,
        state: Any,
        played: Arms,
        reward: Any,
        *,
        count: Any = None,
        variance: Any = None,
        propensity: Any = None,
        outcomes: Any = None,
    ) -> Any:
        """Learn from rows in their order. A count above 1 has lost that order, and is refused."""
        new = read_observations(self, played, reward, count, variance)
        new = require_single_rows(new, f"{type(self).__name__} depends on the order of the rewards")
        if propensity is not None:
            propensity = as_float(one_per_row("propensity", propensity, played))
        count = None if count is None else new.count
        columns, supports = as_columns(outcomes, reward), accepted_outcomes(self, state)
        outcomes = read_outcomes(self, played, columns, count, supports)
        rows = observations_of(
            played, new.total, count=count, propensity=propensity, outcomes=outcomes
        )
        return self._update_rows(as_key(key), state, rows)

    def _update_rows(self, key: Array, state: Any, rows: Observations) -> Any:
        """Return the state after all of `rows`, which have been checked."""
        if is_traced(self, state, rows) or not hints.stores_rows(self, state):
            return self._scan_rows(key, state, rows)
        # A buffer of stored rows can grow only outside compiled code, so this loop is in Python.
        for row in range(len(rows.mean)):
            if rows.count is None or rows.count[row]:
                one = jax.tree.map(lambda column, row=row: column[row : row + 1], rows)
                state = self._update_row(jax.random.fold_in(key, row), state, one)
        return state

    def _scan_rows(self, key: Array, state: Any, rows: Observations) -> Any:
        """Apply `_update_row` to each row in a compiled loop."""
        if len(rows.mean) == 1:
            return self._update_row(key, state, rows)

        def step(state: Any, keyed_row: tuple[Array, Observations]) -> Any:
            key, row = keyed_row
            return self._update_row(key, state, row)

        keys = jax.random.split(key, len(rows.mean))
        return fold_rows(step, state, (keys, jax.tree.map(lambda x: x[:, None], rows)))

    def _update_row(self, key: Array, state: Any, row: Observations) -> Any:
        """Return the state after one row. Its count is None or 1, or 0 if it is padding."""
        raise NotImplementedError
