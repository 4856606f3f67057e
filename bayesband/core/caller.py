"""Warnings that point to the user's code."""

import inspect
import warnings

_LIBRARIES = "bayesband.", "jax."


def warn_caller(message: str) -> None:
    """Warn at the line of the user's code that called the library, however deep this call is."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(_LIBRARIES):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
