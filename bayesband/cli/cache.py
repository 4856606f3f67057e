"""Keep compiled code from one command to the next."""

import os
import platform
import sys
import warnings

import platformdirs


def enable_compilation_cache() -> None:
    """Turn on JAX's persistent cache, unless JAX is imported. The user's own settings are kept."""
    if "jax" in sys.modules:
        return
    # Hosts that share a home may have different CPUs.
    folder = platformdirs.user_cache_path("bayesband") / platform.node()
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    # On each hit jaxlib 0.10 logs, wrongly, that the code is for another CPU (jax-ml/jax#38445).
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # XLA's own cache of a GPU's tuning would go there too, and fails if it cannot be written.
    os.environ.setdefault("JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES", "none")
    # A home that cannot be written to then costs only time.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
