"""Describe a policy's settings as JSON. Only built-in classes are ever made from a file."""

from typing import Any

import numpy as np

from bayesband.core import built_ins
from bayesband.core.utilities import Guardrail, PerCost
from bayesband.inference.tracing.hyper_parameters import BoundModel
from bayesband.models.normal_gamma import ReferenceNormalGamma


def known_classes() -> dict[str, Any]:
    """Return the classes that a file may name. Their names and settings are part of the format."""
    others = {kind.__name__: kind for kind in (Guardrail, PerCost, ReferenceNormalGamma)}
    return built_ins.policies() | built_ins.inferences() | others


def describe(value: Any) -> Any:
    """Describe a built-in object by its class and settings, and a user's code by its name alone."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    kind = type(value).__name__
    if known_classes().get(kind) is not type(value):
        # A plain function was wrapped to make it a pytree.
        own = {"own": getattr(getattr(value, "func", value), "__name__", kind)}
        return (
            own | {"settings": _describe_hyper_parameters(value)}
            if isinstance(value, BoundModel)
            else own
        )
    return {"class": kind, "settings": {n: describe(x) for n, x in value._arguments().items()}}


def rebuild(description: Any) -> Any:
    """Return the object that `describe` was given. Its constructor checks the settings afresh."""
    if not isinstance(description, dict):
        return description
    settings = {name: rebuild(value) for name, value in description["settings"].items()}
    return known_classes()[description["class"]](**settings)


def list_parts(description: Any) -> list[dict[str, Any]]:
    """Return the description of an object, and those of all the objects inside it."""
    if not isinstance(description, dict):
        return []
    inner = description.get("settings", {}).values()
    return [description, *(part for value in inner for part in list_parts(value))]


def find_difference(saved: Any, given: Any, where: str = "the policy") -> str | None:
    """Return the first way in which two descriptions differ. A user's code may have any name."""
    if isinstance(saved, dict) and isinstance(given, dict):
        if saved.get("class") == given.get("class"):
            owner = saved.get("class", "the model")
            found = (
                find_difference(value, given.get("settings", {}).get(name), f"{owner}'s {name}")
                for name, value in saved.get("settings", {}).items()
            )
            return next(filter(None, found), None)
        saved, given = (d.get("class", "your own code") for d in (saved, given))
    return None if saved == given else f"{where} was {saved} and is now {given}"


def _describe_hyper_parameters(model: BoundModel) -> dict[str, list[str]]:
    """Return a model's scalar hyper-parameters, rounded since machines compute them differently."""
    numbers = [f"{float(leaf):.5g}" for leaf in model.leaves if not np.ndim(leaf)]
    return {"list of hyper-parameters": numbers} if numbers else {}
