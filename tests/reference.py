"""What the API reference lists. The manual's settings and the test of docstrings both read it."""

import importlib
import inspect

from bayesband.core import hints
from bayesband.core.pytrees import RELEASED_NAMES

MODULES = ["", ".envs", ".bounds", ".offline", ".stopping", ".experiments", ".extend"]

# Hints, and what only the library calls, are left out of the reference.
UNLISTED = {
    *(name for name, value in vars(hints).items() if inspect.isfunction(value)),
    *RELEASED_NAMES.values(),
    *("prepare", "next_round", "scores_in_round", "for_arms", "knows_its_code"),
    *("check_rows", "outline_prior", "fit_prior", "structure"),
} - {"restarts"}


def exports():
    """Yield the dotted name and the object of each exported function and class."""
    for suffix in MODULES:
        module = importlib.import_module(f"bayesband{suffix}")
        for name in module.__all__:
            if callable(value := getattr(module, name)):
                yield f"{module.__name__}.{name}", value


def members(kind):
    """Yield the name and the object of each listed method and property, inherited ones too."""
    for name in dir(kind):
        owner = next((base for base in kind.__mro__ if name in vars(base)), object)
        if name[0] == "_" or name in UNLISTED or not owner.__module__.startswith("bayesband"):
            continue
        member = getattr(kind, name)
        if callable(member) or isinstance(member, property):
            yield name, member
