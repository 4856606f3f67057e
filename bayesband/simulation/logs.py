"""What a batch of runs writes down as it plays."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bayesband.simulation.game import Run


class Logs(NamedTuple):
    """Each log has a row for a checkpoint or a round, and the runs last."""

    regret: Array
    choices: Array | None
    rewards: Array | None
    coming: Array  # the place of the next checkpoint

    @classmethod
    def empty(cls, run: Run, size: int, num_checkpoints: int, recorded: int | None) -> "Logs":
        def room(like: Any) -> Array | None:
            return jnp.zeros((recorded, *like.shape, size), like.dtype) if recorded else None

        regret = jnp.zeros((num_checkpoints, size))
        return cls(regret, room(run.choice), room(run.reward), jnp.int32(0))

    @property
    def num_runs(self) -> int:
        return self.regret.shape[-1]

    def after_round(
        self, checkpoints: Array, t: Array, regret: Array, choice: Array, reward: Array
    ) -> "Logs":
        def note(log: Any, place: Array, values: Array) -> Any:
            if log is None:
                return None
            row = jnp.broadcast_to(values, log.shape[1:])
            return jax.lax.dynamic_update_index_in_dim(log, row, place, axis=0)

        return Logs(
            note(self.regret, self.coming, regret),
            note(self.choices, t - 1, choice),
            note(self.rewards, t - 1, reward),
            self.coming + (t == checkpoints[self.coming]),
        )

    def after_rounds(
        self, checkpoints: Array, first: Array, last: Array, regret: Array, *paid: Array
    ) -> "Logs":
        """The values have a row for each round from `first`. Those past `last` are ignored."""
        steps = jnp.arange(len(regret), dtype="int32")

        def note(log: Any, places: Array, wanted: Array, values: Array) -> Any:
            if log is None:
                return None
            return log.at[jnp.where(wanted, places, len(log))].set(values, mode="drop")

        rounds = checkpoints.at[self.coming + steps].get(mode="fill", fill_value=0)
        due = (first <= rounds) & (rounds <= last)
        return Logs(
            note(self.regret, self.coming + steps, due, regret[rounds - first]),
            note(self.choices, first - 1 + steps, steps <= last - first, paid[0]),
            note(self.rewards, first - 1 + steps, steps <= last - first, paid[1]),
            self.coming + due.sum(dtype="int32"),
        )
