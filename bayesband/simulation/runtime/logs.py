"""What a batch of runs records as it plays."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bayesband.simulation.game import Run


class Entry(NamedTuple):
    """The values of a run that are logged, by their names in the result. None is not logged."""

    at_checkpoints: dict[str, Any]
    in_rounds: dict[str, Any]

    @classmethod
    def of(cls, run: Run) -> "Entry":
        """Return what is logged of a run. It also reads the run's shapes, or its batch axes."""
        return cls(
            at_checkpoints={"regret": run.regret.value, "measures": run.measured},
            in_rounds={
                "choices": run.choice,
                "rewards": run.reward,
                "outcomes": run.outcomes,
                "probabilities": run.probabilities,
            },
        )


class Logs(NamedTuple):
    """An array for each value of an `Entry`. Checkpoints or rounds come first, and runs last."""

    at_checkpoints: dict[str, Any]
    in_rounds: dict[str, Any]
    next_checkpoint: Array  # It is a position in the list of checkpoints.

    @classmethod
    def allocate(cls, run: Run, num_runs: int, num_checkpoints: int, num_rounds: int) -> "Logs":
        """Return empty logs for runs with these shapes. With `num_rounds=0` no round is logged."""

        def allocate_rows(values: dict[str, Any], length: int) -> dict[str, Any]:
            if not length:
                return dict.fromkeys(values)
            return jax.tree.map(lambda x: jnp.zeros((length, *x.shape, num_runs), x.dtype), values)

        entry = Entry.of(run)
        return cls(
            allocate_rows(entry.at_checkpoints, num_checkpoints),
            allocate_rows(entry.in_rounds, num_rounds),
            jnp.int32(0),
        )

    @property
    def num_runs(self) -> int:
        """How many runs are logged."""
        return self.at_checkpoints["regret"].shape[-1]

    def write_round(self, checkpoints: Array, t: Array, entry: Entry) -> "Logs":
        """Return the logs after round `t`, whose values have the runs last.

        The next checkpoint's row is overwritten in every round until it is reached, which saves a
        branch.
        """

        def write(logs: dict[str, Any], values: dict[str, Any], row: Array) -> dict[str, Any]:
            def write_row(log: Array, value: Array) -> Array:
                value = jnp.broadcast_to(value, log.shape[1:])
                return jax.lax.dynamic_update_index_in_dim(log, value, row, axis=0)

            return _update(logs, values, write_row)

        return Logs(
            write(self.at_checkpoints, entry.at_checkpoints, self.next_checkpoint),
            write(self.in_rounds, entry.in_rounds, t - 1),
            self.next_checkpoint + (t == checkpoints[self.next_checkpoint]),
        )

    def write_block(self, checkpoints: Array, first: Array, last: Array, entry: Entry) -> "Logs":
        """Return the logs after the rounds from `first` to `last`.

        The values have a row for each round from `first`, and rows past `last` are ignored.
        """
        steps = jnp.arange(len(entry.at_checkpoints["regret"]), dtype="int32")
        upcoming = self.next_checkpoint + steps
        rounds = checkpoints.at[upcoming].get(mode="fill", fill_value=0)
        is_due = (first <= rounds) & (rounds <= last)

        def write_checkpoints(log: Array, values: Array) -> Array:
            rows = jnp.where(is_due, upcoming, len(log))
            return log.at[rows].set(values[rounds - first], mode="drop")

        def write_rounds(log: Array, values: Array) -> Array:
            rows = jnp.where(steps <= last - first, first - 1 + steps, len(log))
            return log.at[rows].set(values, mode="drop")

        return Logs(
            _update(self.at_checkpoints, entry.at_checkpoints, write_checkpoints),
            _update(self.in_rounds, entry.in_rounds, write_rounds),
            self.next_checkpoint + is_due.sum(dtype="int32"),
        )


def end_logs(logs: Entry, final: Entry, checkpoints: Array, last: Array) -> Entry:
    """Return one run's logs as if it had played no round after `last`.

    Later checkpoints keep its `final` values. Later rounds hold -1 for a choice, and otherwise 0.
    """

    def replace(is_late: Array, log: Array, value: Any) -> Array:
        return jnp.where(is_late.reshape(-1, *[1] * (log.ndim - 1)), value, log)

    def blank(log: Array) -> Array:
        return replace(jnp.arange(len(log)) >= last, log, -1 if log.dtype.kind == "i" else 0)

    return Entry(
        jax.tree.map(
            partial(replace, checkpoints >= last), logs.at_checkpoints, final.at_checkpoints
        ),
        jax.tree.map(blank, logs.in_rounds),
    )


def _update(logs: dict[str, Any], values: dict[str, Any], write: Any) -> dict[str, Any]:
    """Return `write(log, value)` for each log that is kept."""
    return {
        name: None if log is None else jax.tree.map(write, log, values[name])
        for name, log in logs.items()
    }
