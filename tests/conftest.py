import gc
import os
import sys
from pathlib import Path

import jax
import jaxlib
import matplotlib
import pytest
from hypothesis import settings

# This jaxlib's older code generator compiles in two thirds of the time. Later ones lack the flag.
if jaxlib.__version__.startswith("0.10."):
    flags = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
    os.environ.setdefault("XLA_FLAGS", flags)

# The workers of a parallel run inherit this. Their BLAS threads would only wait for each other.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# With a heap for each of XLA's threads, freed memory would seldom be used again.
os.environ.setdefault("MALLOC_ARENA_MAX", "2")
# Tracing makes so many objects that Python's usual collections take a seventh of the time.
gc.set_threshold(100_000, 50, 100)
matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def compile_quickly(request):
    """Most tests spend their time compiling, so only those marked get optimised code."""
    optimised = request.node.get_closest_marker("optimised") is not None
    jax.config.update("jax_disable_most_optimizations", not optimised)


@pytest.fixture(autouse=True)
def drop_compiled_code():
    """JAX keeps every program that it compiles, at about 2 MB each."""
    yield
    if len(jax.devices()[0].client.live_executables()) > 300:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(autouse=True)
def close_figures():
    yield
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")


@pytest.fixture(scope="session")
def data_file():
    """Finds a public data set in ../shared/data, beside the checkout."""

    def find(name):
        path = Path(__file__).parents[2] / "shared" / "data" / name
        if not path.exists():
            pytest.skip(f"the data set {name} is not in ../shared/data")
        return path

    return find
