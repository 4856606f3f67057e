"""Running a simulation eagerly: in chunks of runs, on every core, with results kept on the host."""

import math
import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from bayesband.core import hints
from bayesband.core.jit_arguments import unpack
from bayesband.simulation.faults import raise_first_fault
from bayesband.simulation.game import Game, Run
from bayesband.simulation.runtime.batch import BatchResult, plays_unbatched
from bayesband.simulation.runtime.devices import is_cpu, take_local_copy
from bayesband.simulation.runtime.memory import Plan, measure_footprint, plan_chunks
from bayesband.simulation.runtime.programs import Programs, compile_programs
from bayesband.simulation.runtime.progress import Segments, make_round_bar
from bayesband.simulation.runtime.repacking import Chunk, repack

# A CPU pads the checkpoints to this many, so that any number up to it shares compiled code.
_PADDED_CHECKPOINTS = 200
# This first guess at a posterior draw's scratch memory usually spares a second compilation.
_BYTES_PER_DRAW = 32
# A CPU adopts a NumPy array with this alignment, where it would otherwise copy it.
_ALIGNMENT = 64


def play_in_chunks(
    key: Array,
    game: Game,
    checkpoints: np.ndarray,
    num_runs: int,
    mesh: Mesh | None,
    progress: bool | None,
) -> BatchResult:
    """Play `num_runs` runs, and raise at the first fault. The result's arrays may be NumPy's."""
    horizon, packed = game.schedule.horizon, game.pack()
    run = _start_run.eval_shape(key, packed)
    plan, programs = _plan_and_compile(key, game, packed, run, checkpoints, num_runs, mesh)

    bar = make_round_bar(type(game.policy).__name__, num_runs * horizon, progress)
    bar_lock = threading.Lock()
    segments = Segments(horizon, mesh is not None and mesh.is_multi_process, plan.group_size > 1)
    supports = game.find_supports(run)
    collector = Collector(num_runs, len(checkpoints))
    device, x64 = jax.default_device.value, jax.enable_x64.value
    # For a single chunk on an accelerator, a trip to the host and back would take as long as it.
    stays_on_device = plan.chunk_size >= num_runs and not is_cpu(mesh)
    on_device: list[BatchResult] = []
    # The hosts of a mesh must all make the same calls. Once all runs stop, those return at once.
    repacks = game.stop is not None and mesh is None

    def start_chunk(first_run: int) -> Chunk:
        # Padding repeats the last run.
        numbers = np.minimum(first_run + np.arange(plan.chunk_size), num_runs - 1)
        return Chunk(programs.start(first_run), numbers)

    def finish_chunk(chunk: Chunk) -> None:
        result = take_local_copy(mesh, programs.finish(chunk.batch))
        if np.any(result.fault.has_nan_score_at_once):
            game.explain_nan(key)
        raise_first_fault(result.fault, chunk.numbers, game.policy, supports)
        if stays_on_device:
            on_device.append(jax.tree.map(lambda x: x[:num_runs], result))
        else:
            collector.add(chunk.numbers, result)

    def play_group(runs: range) -> None:
        # JAX's settings are local to a thread.
        with jax.enable_x64(x64), jax.default_device(device):
            chunks = list(map(start_chunk, runs[:: plan.chunk_size]))
            for rounds in segments:
                for position, (batch, numbers) in enumerate(chunks):
                    chunks[position] = Chunk(programs.play(batch, rounds.stop), numbers)
                    chunks[position].batch.t.block_until_ready()
                chunks, over = repack(chunks) if repacks else (chunks, [])
                for chunk in over:
                    finish_chunk(chunk)
                with bar_lock:
                    bar.update(
                        len(runs) * ((rounds.stop if chunks else horizon + 1) - rounds.start)
                    )
                if not chunks:
                    return
            for chunk in chunks:
                finish_chunk(chunk)

    size = plan.chunk_size * plan.group_size
    groups = [range(first, min(first + size, num_runs)) for first in range(0, num_runs, size)]
    with bar, ThreadPoolExecutor(plan.num_threads) as pool:
        try:
            for job in [pool.submit(play_group, runs) for runs in groups]:
                _wait_for(job)
        finally:
            segments.cancel()
            pool.shutdown(cancel_futures=True)
    return on_device[0] if stays_on_device else collector.finish()


def _plan_and_compile(
    key: Array,
    game: Game,
    packed: Game,
    run: Run,
    checkpoints: np.ndarray,
    num_runs: int,
    mesh: Mesh | None,
) -> tuple[Plan, Programs]:
    """Return a plan that fits in memory, and its programs. `run` is the shapes of one run."""
    horizon, unbatched = game.schedule.horizon, is_cpu(mesh) and plays_unbatched(game, run)
    footprint = measure_footprint(run, num_runs, len(checkpoints), game.num_recorded_rounds)
    padding = max(_PADDED_CHECKPOINTS - len(checkpoints), 0) if is_cpu(mesh) else 0
    padded = np.pad(checkpoints, (0, padding), "edge")
    compile_for = partial(compile_programs, key, packed, padded, num_runs, mesh)

    def plan_for(scratch: int) -> Plan:
        return plan_chunks(footprint._replace(scratch=scratch), num_runs, horizon, mesh, unbatched)

    guess = _BYTES_PER_DRAW * (hints.num_draws(game.policy) or 0) * len(run.pulls)
    first_plan = plan_for(guess)
    programs = compile_for(first_plan.chunk_size)
    # A policy that takes many draws can need far more memory in a round than between rounds.
    plan = plan_for(max(programs.scratch, guess))
    if plan.chunk_size != first_plan.chunk_size:
        programs = compile_for(plan.chunk_size)
    if programs.calls_lapack and not unbatched:
        # LAPACK on a batch can deadlock, as `numerics/triangular.py` explains.
        plan = plan._replace(num_threads=1)
    return plan, programs


class Collector:
    """The results of all runs on the host, where a new number of runs compiles nothing.

    Each chunk is copied into place as it finishes, so that memory never holds the results twice.
    """

    def __init__(self, num_runs: int, num_checkpoints: int) -> None:
        self._num_runs, self._num_checkpoints = num_runs, num_checkpoints
        self._lock = threading.Lock()
        self._arrays: Any = None
        self._key_impls: Any = None

    def add(self, numbers: np.ndarray, chunk: BatchResult) -> None:
        """Copy in the runs with these numbers, less the checkpoints that are padding."""
        parts = jax.tree.map(
            lambda x: np.asarray(jax.random.key_data(x) if _is_key(x) else x), chunk
        )
        regret, measures = jax.tree.map(
            lambda x: x[:, : self._num_checkpoints], (parts.regret, parts.measures)
        )
        parts = parts._replace(regret=regret, measures=measures)
        with self._lock:
            if self._arrays is None:
                self._key_impls = jax.tree.map(
                    lambda x: jax.random.key_impl(x) if _is_key(x) else "", chunk
                )
                self._arrays = jax.tree.map(self._allocate, parts)
        for whole, part in zip(jax.tree.leaves(self._arrays), jax.tree.leaves(parts), strict=True):
            whole[numbers] = part

    def finish(self) -> BatchResult:
        """Return the results, in which the JAX keys of a policy's state are keys again."""

        def restore_key(array: Any, impl: Any) -> Any:
            return jax.random.wrap_key_data(array, impl=impl) if impl else array

        return jax.tree.map(restore_key, self._arrays, self._key_impls)

    def _allocate(self, part: np.ndarray) -> np.ndarray:
        """Return an aligned, empty array like `part`, with a row for every run."""
        shape = self._num_runs, *part.shape[1:]
        size = math.prod(shape) * part.itemsize
        memory = np.empty(size + _ALIGNMENT, np.uint8)
        return memory[-memory.ctypes.data % _ALIGNMENT :][:size].view(part.dtype).reshape(shape)


@jax.jit
def _start_run(key: Array, packed: Game) -> Run:
    return unpack(packed).start(key)


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _wait_for(future: Future[Any]) -> Any:
    # Not every interrupt wakes a blocked thread; a notebook's on Windows does not.
    while not future.done():
        wait([future], timeout=0.1)
    return future.result()
