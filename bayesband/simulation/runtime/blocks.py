"""Playing a block of rounds at once, while no feedback arrives and the environment keeps its state.

A few runs leave the vector lanes empty. Between two batches of feedback the rounds can fill them,
since each has its own keys and all see the same state. The game is the same as round by round.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from bayesband.core import hints
from bayesband.numerics.sums import CompensatedSum
from bayesband.simulation.game import Game, Run
from bayesband.simulation.runtime.logs import Entry

_MIN_ROUNDS, _MAX_ROUNDS = 16, 256
# A block may hold this many scores or posterior draws, over all its runs.
_MAX_VALUES = 2**15


def choose_block_length(game: Game, run: Run, num_runs: int) -> int:
    """Return how many rounds to play at once, given the shapes of one `run`."""
    values_a_round = num_runs * len(run.pulls) * (hints.num_draws(game.policy) or 1)
    batch_size, longest = game.schedule.batch_size, min(_MAX_ROUNDS, _MAX_VALUES // values_a_round)
    if min(batch_size, longest) < _MIN_ROUNDS or hints.stores_rows(game.policy, run.state):
        return 1
    if not _keeps_env_state(game, run):
        return 1
    # A batch is cut into equal blocks, which are then rounded up to whole vectors.
    length = math.ceil(batch_size / math.ceil(batch_size / longest))
    return min(length + -length % 8, batch_size)


def play_block(game: Game, length: int, first: Array, last: Array, run: Run) -> tuple[Run, Entry]:
    """Return the run after the rounds from `first` to `last`, and what is logged of each round.

    A block is always `length` rounds long. Those past `last` are padding, and repeat that round.
    """
    steps = jnp.arange(length, dtype="int32")
    is_real, rounds = steps <= last - first, first + jnp.minimum(steps, last - first)
    blank = run._replace(
        pending=None, regret=CompensatedSum.of(0.0), pulls=jnp.zeros_like(run.pulls)
    )

    def play_alone(t: Array) -> tuple[Run, Any]:
        after, feedback = game.act(blank, t)
        return after._replace(env_state=None, state=None, tally=None), feedback

    def accumulate(total: CompensatedSum, gap: Array) -> tuple[CompensatedSum, CompensatedSum]:
        total = total.plus(gap)
        return total, total

    each, feedback = jax.vmap(play_alone)(rounds)
    # Regret is summed in turn, so that it is rounded as it is round by round.
    regret, so_far = jax.lax.scan(accumulate, run.regret, jnp.where(is_real, each.regret.value, 0))
    run = run._replace(
        pending=game.schedule.store_rounds(run.pending, feedback, rounds, is_real),
        regret=regret,
        pulls=run.pulls + jnp.sum(each.pulls, axis=0, where=is_real[:, None], dtype="int32"),
        fault=jax.tree.map(lambda x: x[each.fault.happened.argmax()], each.fault),
        choice=each.choice[-1],
        reward=each.reward[-1],
    )
    return game.deliver(run, last), Entry.of(each._replace(regret=so_far))


def _keeps_env_state(game: Game, run: Run) -> bool:
    """Return whether a round hands the environment's state back untouched."""
    is_same: list[bool] = []

    def compare(run: Run, t: Array) -> None:
        later, _ = game.act(run, t)
        before, after = jax.tree.leaves(run.env_state), jax.tree.leaves(later.env_state)
        is_same.extend(x is y for x, y in zip(before, after, strict=True))

    if jax.tree.leaves(run.env_state):
        jax.eval_shape(compare, run, jnp.int32(1))
    return all(is_same)
