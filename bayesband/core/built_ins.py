"""The built-in policies and inferences, found from what the package exports."""

import sys
from typing import Any

from bayesband.core.pytrees import Frozen

# These are neither, and importing them would bring in a database library and table readers.
_HEAVY = "Advice", "LiveExperiment", "advise"


def policies() -> dict[str, Any]:
    """Return the classes of the built-in policies, by name."""
    return _exported_with("scores")


def inferences() -> dict[str, Any]:
    """Return the classes of the built-in models, engines and their wrappers, by name."""
    return _exported_with("prior")


def _exported_with(method: str) -> dict[str, Any]:
    # Every module is imported through the package, so it is there without being imported again.
    package = sys.modules[__name__.partition(".")[0]]
    exported = {name: getattr(package, name) for name in package.__all__ if name not in _HEAVY}
    return {
        name: kind
        for name, kind in exported.items()
        if isinstance(kind, type) and issubclass(kind, Frozen) and hasattr(kind, method)
    }
