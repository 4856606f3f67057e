"""Time work, and print Markdown tables."""

import multiprocessing
import os
import platform
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy
import scipy


class Call(NamedTuple):
    """One timed call."""

    seconds: float
    result: Any


class Timing(NamedTuple):
    """The median `seconds` of the calls after the first, and how much longer the first took."""

    seconds: float
    start_up: float
    result: Any


def time_once(work):
    """Time one call of `work`, and wait for the arrays that it returns."""
    start = time.perf_counter()
    result = jax.block_until_ready(work())
    return Call(time.perf_counter() - start, result)


def measure(work, repeats=3):
    """Time a first call of `work`, which compiles, and `repeats` more."""
    first = time_once(work)
    seconds = statistics.median(time_once(work).seconds for _ in range(repeats))
    return Timing(seconds, max(first.seconds - seconds, 0), first.result)


def run_on_one_core(work):
    """Call `work` in a new process that has one core, as JAX sizes its thread pools at start."""
    if not hasattr(os, "sched_setaffinity"):
        print("This system cannot keep a process to one core, so all of them are used.")
        return work()
    core = {min(os.sched_getaffinity(0))}
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, os.sched_setaffinity, (0, core)) as pool:
        return pool.submit(work).result()


def print_machine():
    print(
        f"{platform.machine()}, {os.cpu_count()} cores, {jax.devices()[0].device_kind}; "
        f"JAX {jax.__version__}, NumPy {numpy.__version__}, SciPy {scipy.__version__}"
    )


def print_header(*titles):
    """Print the head of a Markdown table."""
    print_row(*titles)
    print_row(*["---"] * len(titles))


def print_row(*cells):
    """Print one row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)
