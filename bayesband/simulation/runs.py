"""The compiled loop: a batch of runs, played round by round."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bayesband.abilities import PosteriorAbility, posterior_of
from bayesband.simulation.batching import carry_axes
from bayesband.simulation.faults import Fault
from bayesband.simulation.game import Game, Run
from bayesband.simulation.tracking import Track, Tracker, can_track

Report = Callable[[Array, Array], Array]
"""From some runs' places and their round, the round before which they are to report again."""


class Outcome(NamedTuple):
    """What a batch of runs leaves. Every array has the runs first."""

    regret: Array
    choices: Array | None
    rewards: Array | None
    pulls: Array
    fault: Fault
    state: Any
    health: Any


class _Logs(NamedTuple):
    """Each has a row for a checkpoint or a round, and the runs last."""

    regret: Array
    choices: Array | None
    rewards: Array | None


class _Loop(NamedTuple):
    runs: Run
    track: Track | None
    logs: _Logs
    checkpoint: Array


def play_runs(
    key: Array,
    numbers: Array,
    game: Game,
    checkpoints: Array,
    record: bool,
    on_cpu: bool,
    report: Report | None = None,
) -> Outcome:
    """Play the runs with the given numbers. A run depends only on `key` and its number.

    With `report`, a game stops early when told to or when any run meets a fault.
    """
    # Under jit each is traced once, however often it is batched.
    start = jax.jit(lambda number: game.start(jax.random.fold_in(key, number)))
    shapes = jax.eval_shape(start, numbers[0])
    play = functools.partial(_play_batch, start, game, checkpoints, record, on_cpu, report)
    places = jnp.arange(len(numbers))
    if not (on_cpu and plays_alone(game.policy, shapes.state)):
        return play(numbers, places, alone=False)
    outcomes = jax.lax.map(
        lambda one: play(one[0], one[1], True), (numbers[:, None], places[:, None])
    )
    return jax.tree.map(lambda x: x[:, 0], outcomes)


def plays_alone(policy: object, state: Any) -> bool:
    """In a batch, every run would pay for any run's dear update."""
    return PosteriorAbility.branches.of(posterior_of(policy, state))


def _play_batch(
    start: Callable[[Array], Run],
    game: Game,
    checkpoints: Array,
    record: bool,
    on_cpu: bool,
    report: Report | None,
    numbers: Array,
    places: Array,
    alone: bool,
) -> Outcome:
    horizon, size = game.schedule.horizon, len(numbers)
    first, end = jnp.int32(1), jnp.int32(horizon + 1)
    play_round = jax.jit(lambda run, t, scores: game.play_round(run, t, scores))
    shapes = jax.eval_shape(start, numbers[0])
    num_arms = len(shapes.pulls)
    # An accelerator solves for all arms at once in the time that it takes to solve for one.
    tracked = on_cpu and game.is_plain and not alone and shapes.waiting is None
    tracked = tracked and can_track(game.policy, shapes.state, num_arms)

    def any_round(run: Run) -> Run:
        return play_round(run, first, jnp.zeros(num_arms) if tracked else None)

    axes: Any = jax.tree.map(lambda _: None, shapes)
    if not alone:
        axes = carry_axes(start, any_round, numbers)
    tracker = Tracker(game.policy, num_arms, (axes.state, axes.head_start))
    play_all = play_round if alone else jax.vmap(play_round, (axes, None, 1), axes)

    def play_rounds(t: Array, loop: _Loop) -> _Loop:
        track, scores = loop.track, None
        if track is not None:
            track = tracker.advance(
                track, loop.runs.state, loop.runs.head_start, loop.runs.choice, t
            )
            scores = tracker.scores(track, t)
        runs = play_all(loop.runs, t, scores)
        logs = _Logs(
            _note(loop.logs.regret, loop.checkpoint, runs.regret.value),
            _note(loop.logs.choices, t - 1, _runs_last(runs.choice, axes.choice)),
            _note(loop.logs.rewards, t - 1, _runs_last(runs.reward, axes.reward)),
        )
        return _Loop(runs, track, logs, loop.checkpoint + (t == checkpoints[loop.checkpoint]))

    def play_stretch(carry: tuple[Array, _Loop]) -> tuple[Array, _Loop]:
        t, loop = carry
        if report is None:
            return end, jax.lax.fori_loop(t, end, play_rounds, loop)
        until = report(places, t)
        loop = jax.lax.fori_loop(t, until, play_rounds, loop)
        return jnp.where((until > t) & ~loop.runs.fault.happened.any(), until, end), loop

    def finish(run: Run, logs: _Logs) -> Outcome:
        logs = logs._replace(regret=jnp.where(run.fault.happened, jnp.nan, logs.regret))
        health = PosteriorAbility.health.of(posterior_of(game.policy, run.state))
        state = game.final_state(run) if record else None
        return Outcome(*logs, run.pulls, run.fault, state, health)

    logs = _Logs(
        jnp.zeros((len(checkpoints), size)),
        jnp.zeros((horizon, *shapes.choice.shape, size), jnp.int32) if record else None,
        jnp.zeros((horizon, *shapes.choice.shape, size)) if record else None,
    )
    track = tracker.start(size) if tracked else None
    runs = start(numbers[0]) if alone else jax.vmap(start, out_axes=axes)(numbers)
    loop = _Loop(runs, track, logs, jnp.int32(0))
    _, loop = jax.lax.while_loop(lambda carry: carry[0] < end, play_stretch, (first, loop))
    return jax.vmap(finish, (axes, -1))(loop.runs, loop.logs)


def _note(log: Any, position: Array, values: Array) -> Any:
    if log is None:
        return None
    row = jnp.broadcast_to(values, log.shape[1:])
    return jax.lax.dynamic_update_index_in_dim(log, row, position, axis=0)


def _runs_last(values: Array, axis: int | None) -> Array:
    return values[..., None] if axis is None else jnp.moveaxis(values, axis, -1)
