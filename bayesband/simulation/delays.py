"""When feedback reaches the policy, if it comes in batches or late."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from bayesband.core.observations import Observations

Learn = Callable[[Any, Observations], Any]
"""A function that takes a learner's state and some feedback, and returns its next state."""


@jax.tree_util.register_static
@dataclass(frozen=True)
class Schedule:
    """Rounds are cut into batches, and a batch arrives `delay` rounds after its last round.

    Pending feedback is kept in a ring buffer: `Observations` whose columns have the shape
    `[capacity, k, ...]` for slates of k rows. It holds whole batches, so each batch is one slice.
    """

    horizon: int
    batch_size: int
    delay: int

    @property
    def capacity(self) -> int:
        """How many rounds the buffer holds. It is 0 if every reward arrives at once."""
        if self.batch_size == 1 and self.delay == 0:
            return 0
        return min(self.batch_size + self.delay + -self.delay % self.batch_size, self.horizon)

    def drop_horizon(self) -> "Schedule":
        """Return a schedule that delivers alike, and is one for all horizons that fill a buffer."""
        return Schedule(self.capacity or 1, self.batch_size, self.delay)

    def count_rounds_to_arrival(self, t: Array) -> Array:
        """Return how many rounds after round `t` are played before a batch may arrive."""
        return (self.delay - t) % self.batch_size

    def make_buffer(self, feedback: Observations) -> Observations:
        """Return an empty buffer for rounds whose feedback has these shapes."""
        return jax.tree.map(lambda x: jnp.zeros((self.capacity, *x.shape), x.dtype), feedback)

    def store(self, buffer: Observations, feedback: Observations, t: Array) -> Observations:
        """Return the buffer with the feedback of round `t` in it."""
        slot = (t - 1) % self.capacity
        return jax.tree.map(
            lambda old, new: jax.lax.dynamic_update_index_in_dim(old, new, slot, 0),
            buffer,
            feedback,
        )

    def store_rounds(
        self, buffer: Any, feedback: Observations, rounds: Array, is_real: Array
    ) -> Observations:
        """Return the buffer with the feedback of several `rounds`, less those that are padding."""
        slots = jnp.where(is_real, (rounds - 1) % self.capacity, self.capacity)
        return jax.tree.map(lambda old, new: old.at[slots].set(new, mode="drop"), buffer, feedback)

    def deliver(self, learn: Learn, state: Any, buffer: Observations | None, t: Array) -> Any:
        """Return the state after the batch that arrives after round `t`, if one does."""
        if self.batch_size + self.delay > self.horizon:
            return state
        first = t - self.delay - self.batch_size

        def take_batch(column: Array) -> Array:
            batch = jax.lax.dynamic_slice_in_dim(column, first % self.capacity, self.batch_size)
            return _join_rounds(batch)

        def receive(state: Any) -> Any:
            return learn(state, jax.tree.map(take_batch, buffer))

        is_due = (first >= 0) & (first % self.batch_size == 0)
        return jax.lax.cond(is_due, receive, lambda state: state, state)

    def flush(self, learn: Learn, state: Any, buffer: Observations | None) -> Any:
        """Return the state after all feedback that is still pending after the last round."""
        num_arrived = max(self.horizon - self.delay, 0) // self.batch_size * self.batch_size
        if num_arrived == self.horizon:
            return state
        slots = jnp.arange(num_arrived, self.horizon) % self.capacity
        return learn(state, jax.tree.map(lambda column: _join_rounds(column[slots]), buffer))

    def flush_after(self, learn: Learn, state: Any, buffer: Observations | None, t: Array) -> Any:
        """Do as `flush` does for a run whose last round was `t`. Other slots are padding."""
        if buffer is None:
            return state
        num_arrived = jnp.maximum(t - self.delay, 0) // self.batch_size * self.batch_size
        rounds = num_arrived + jnp.arange(self.capacity)
        # Padding repeats the last round, at whose features any model is defined.
        rows = jax.tree.map(lambda x: x[jnp.minimum(rounds, t - 1) % self.capacity], buffer)
        count = jnp.ones_like(rows.mean) if rows.count is None else rows.count
        rows = rows._replace(count=count * (rounds < t)[:, None])
        return learn(state, jax.tree.map(_join_rounds, rows))


def _join_rounds(column: Array) -> Array:
    """Return a column `[rounds, k, ...]` as `[rounds * k, ...]`."""
    return jax.lax.collapse(column, 0, 2)
