"""Whether a simulation fits in memory, and how to cut it into chunks of runs."""

import math
import os
from typing import Any, NamedTuple

import jax
from jax.sharding import Mesh

from bayesband.simulation.devices import first_device, on_cpu
from bayesband.simulation.game import Run

MAX_BYTES = 8 * 2**30


class _Limits(NamedTuple):
    """The most that one device takes on at a time."""

    runs: int
    working_bytes: int
    result_bytes: int
    scratch_bytes: int


_CPU = _Limits(512, 2**24, 2**28, 2**30)
# On a CPU, more runs thin out each kernel's overhead, until their state outgrows the cache.
_CPU_SMALL_STATE, _SMALL_STATE_BYTES = _CPU._replace(runs=2048), 400
_USUAL_ACCELERATOR_BYTES = 2**34
_VECTOR_LANES = 8
# Studies share compiled code if their chunks have one size. Padding to it must cost far less than
# compiling, and is counted as bytes of state times rounds.
_USUAL_SIZES, _CHEAP_PADDING = (1, 2, 8, 32, 128, 512), 2**27
_LONG_STUDY = 2**33  # From here on, the largest chunks save more time than compiling takes.
_STATE_TO_SCRATCH = 16  # A round that needs more than this is counted by its scratch.


class Plan(NamedTuple):
    size: int  # the runs in a chunk, over all its devices
    threads: int


class Footprint(NamedTuple):
    """The bytes of one run."""

    working: int
    kept: int
    scratch: int = 0  # what a round needs besides, which only the compiler knows


def checked_footprint(
    run: Run, num_runs: int, num_checkpoints: int, recorded_rounds: int
) -> Footprint:
    """From the shapes of one `run`. A simulation that would not fit is refused."""
    working = _bytes((run.state, run.waiting, run.pulls))
    kept = _bytes(run.pulls) + num_checkpoints * _bytes(run.reward)
    if recorded_rounds:
        kept += _bytes(run.state) + recorded_rounds * _bytes((run.choice, run.reward))
    remedy = "fewer runs" + (", or leave out record=True" if recorded_rounds else " or checkpoints")
    _require_room(f"The results of {num_runs:,} runs", kept * num_runs, remedy)
    _require_room("One run", working, "a shorter horizon, delay or feedback_every, or fewer arms")
    return Footprint(working, kept)


def plan_for(
    footprint: Footprint, num_runs: int, horizon: int, mesh: Mesh | None, alone: bool = False
) -> Plan:
    """Every host of a mesh comes to the same plan."""
    working, kept, scratch = footprint
    if on_cpu(mesh):
        most = _CPU_SMALL_STATE if working <= _SMALL_STATE_BYTES else _CPU
        threads = _num_cores() if mesh is None else 1
    else:
        most, threads = _limits_of(first_device(mesh)), 1
    num_devices = 1 if mesh is None else mesh.size
    room = most.working_bytes // working, most.result_bytes // kept
    largest = 1 if alone else max(1, min(most.runs, *room, most.scratch_bytes // max(scratch, 1)))
    # Equal shares, the same number for each worker, so that little of the last one is padding.
    workers = threads * num_devices
    each = math.ceil(num_runs / workers)
    share = math.ceil(each / math.ceil(each / largest))
    if share > 8 * _VECTOR_LANES:
        share += -share % _VECTOR_LANES
    if usual := [size for size in _USUAL_SIZES if size <= largest]:
        size = next((size for size in usual if size >= each), usual[-1])
        cost = horizon * max(working, scratch // _STATE_TO_SCRATCH)
        if on_cpu(mesh) and -each % size * cost <= _CHEAP_PADDING and each * cost < _LONG_STUDY:
            share = size
    return Plan(share * num_devices, min(threads, math.ceil(num_runs / share)))


def _limits_of(accelerator: Any) -> _Limits:
    room = (accelerator.memory_stats() or {}).get("bytes_limit", _USUAL_ACCELERATOR_BYTES)
    return _Limits(2**18, room // 32, room // 16, room // 4)


def _require_room(subject: str, needed: int, remedy: str) -> None:
    # A single chunk holds its logs twice as it ends, and the rest of the machine needs room too.
    limit = min(MAX_BYTES, _physical_bytes() / 3)
    if needed > limit:
        raise ValueError(
            f"{subject} would take {needed / 2**30:,.1f} GiB, and the limit on this machine is "
            f"{limit / 2**30:.1f} GiB. Ask for {remedy}."
        )


def _bytes(shapes: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


def _physical_bytes() -> float:
    if not hasattr(os, "sysconf"):  # Windows
        return math.inf
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _num_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
