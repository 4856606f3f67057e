"""Running a simulation eagerly: in chunks of runs, on every core, with a progress bar."""

import functools
import sys
import threading
import warnings
import weakref
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from bayesband.abilities import accepted_rewards
from bayesband.packing import unpack
from bayesband.simulation.devices import can_call_back, local_copy, on_cpu, sharded
from bayesband.simulation.faults import raise_first
from bayesband.simulation.game import Game, Run
from bayesband.simulation.pacing import Pacer, report_round
from bayesband.simulation.plan import Plan, checked_footprint, plan_for
from bayesband.simulation.runs import Outcome, play_runs, plays_alone

_SECONDS_BEFORE_BAR = 2.0
# Where every core has a chunk of its own, a kernel that is split among cores only waits for them.
_ONE_THREAD_A_KERNEL: Any = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}


class _Compiled(NamedTuple):
    function: Any
    scratch: int  # bytes for each run
    calls_lapack: bool


# Reading compiled code takes longer than a short game.
_facts: weakref.WeakKeyDictionary[Any, tuple[int, bool]] = weakref.WeakKeyDictionary()


def play_in_chunks(
    key: Array,
    game: Game,
    checkpoints: Array,
    num_runs: int,
    record: bool,
    mesh: Mesh | None,
    progress: bool | None,
) -> Outcome:
    """Play `num_runs` runs, and raise at the first fault."""
    horizon, packed = game.schedule.horizon, game.packed()
    run = _start.eval_shape(key, packed)
    footprint = checked_footprint(run, num_runs, len(checkpoints), horizon * record)
    shared = key, packed, checkpoints, np.int32(num_runs)
    first_plan = plan_for(footprint, num_runs, mesh)
    compiled, scratch, calls_lapack = _compile(shared, first_plan, record, mesh)
    # A policy that takes many draws can need far more memory in a round than between rounds.
    size, threads = plan = plan_for(footprint._replace(scratch=scratch), num_runs, mesh)
    if plan != first_plan:
        compiled, _, calls_lapack = _compile(shared, plan, record, mesh)
    if calls_lapack and not plays_alone(game.policy, run.state):
        threads = 1  # LAPACK on a batch can deadlock: see numerics.triangular.

    bar = _progress_bar(game, num_runs, mesh, progress)
    pacer, results, x64 = Pacer(horizon, bar.update), _Results(num_runs), jax.enable_x64.value
    support, device = accepted_rewards(game.policy, run.state), jax.default_device.value

    def play(first: int, ticket: np.int32) -> None:
        # JAX's settings are local to a thread.
        with jax.enable_x64(x64), jax.default_device(device):
            chunk = local_copy(mesh, compiled(*shared, np.int32(first), ticket))
            raise_first(chunk.fault, first, game.policy, support)
            results.add(first, chunk)

    with bar, pacer.ticket() as ticket, ThreadPoolExecutor(threads) as pool:
        try:
            for future in [pool.submit(play, first, ticket) for first in range(0, num_runs, size)]:
                _wait_for(future)
        finally:
            pacer.stop()
            pool.shutdown(cancel_futures=True)
    return results.outcome


def _compile(shared: tuple[Any, ...], plan: Plan, record: bool, mesh: Mesh | None) -> _Compiled:
    traced = _play_chunk.trace(*shared, np.int32(0), np.int32(0), plan.size, record, mesh)
    compiled: Any = traced.lower().compile(_ONE_THREAD_A_KERNEL if plan.threads > 1 else None)
    if traced.jaxpr not in _facts:
        runs_on_a_device = plan.size // (1 if mesh is None else mesh.size)
        scratch = compiled.memory_analysis().temp_size_in_bytes // runs_on_a_device
        _facts[traced.jaxpr] = scratch, "lapack_" in compiled.as_text()
    return _Compiled(compiled, *_facts[traced.jaxpr])


@jax.jit
def _start(key: Array, game: Any) -> Run:
    return unpack(game).start(key)


@functools.partial(jax.jit, static_argnames=["size", "record", "mesh"])
def _play_chunk(
    key: Array,
    game: Any,
    checkpoints: Array,
    num_runs: Array,
    first: Array,
    ticket: Array,
    size: int,
    record: bool,
    mesh: Mesh | None,
) -> Outcome:
    def play(places: Array) -> Outcome:
        def report(some: Array, t: Array) -> Array:
            return report_round(ticket, places[some[0]], (places[some] < num_runs).sum(), t)

        # Padding repeats the last run, so it can meet no fault of its own.
        numbers = jnp.minimum(places, num_runs - 1)
        return play_runs(
            key,
            numbers,
            unpack(game),
            checkpoints,
            record,
            on_cpu(mesh),
            report if can_call_back() else None,
        )

    return sharded(mesh, play, first + jnp.arange(size))


class _Results:
    """Takes in chunks as they finish, in place, so that memory never holds the results twice."""

    outcome: Any = None

    def __init__(self, num_runs: int) -> None:
        self._num_runs, self._lock = num_runs, threading.Lock()

    def add(self, first: int, chunk: Outcome) -> None:
        with self._lock:
            if len(chunk.pulls) == self._num_runs:
                self.outcome = chunk
                return
            if self.outcome is None:
                self.outcome = _room_for(chunk, self._num_runs)
            self.outcome = jax.block_until_ready(_written(self.outcome, chunk, np.int32(first)))


@functools.partial(jax.jit, static_argnames="num_runs")
def _room_for(chunk: Outcome, num_runs: int) -> Outcome:
    return jax.tree.map(lambda x: jnp.broadcast_to(x[0], (num_runs, *x.shape[1:])), chunk)


@functools.partial(jax.jit, donate_argnames="results")
def _written(results: Outcome, chunk: Outcome, first: Array) -> Outcome:
    places = first + jnp.arange(len(chunk.pulls))
    return jax.tree.map(lambda whole, part: whole.at[places].set(part, mode="drop"), results, chunk)


def _progress_bar(game: Game, num_runs: int, mesh: Mesh | None, progress: bool | None) -> Any:
    # Without ipywidgets, tqdm warns and falls back on a bar of text, which a notebook shows well.
    with warnings.catch_warnings(action="ignore"):
        from tqdm.auto import tqdm

    if progress is None and "ipykernel" in sys.modules:
        progress, is_delayed = True, True
    else:
        is_delayed = not progress
    local_share = 1 if mesh is None else len(mesh.local_devices) / mesh.size
    return tqdm(
        desc=type(game.policy).__name__,
        total=round(num_runs * game.schedule.horizon * local_share),
        unit=" rounds",
        unit_scale=True,
        leave=False,
        delay=_SECONDS_BEFORE_BAR * is_delayed,
        disable=None if progress is None else not progress,
    )


def _wait_for(future: Future[None]) -> None:
    # Not every interrupt wakes a blocked thread; a notebook's on Windows does not.
    while not future.done():
        wait([future], timeout=0.1)
    future.result()
