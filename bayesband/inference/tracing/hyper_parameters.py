"""A user's model as a pytree, whose leaves are its hyper-parameters."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array

from bayesband.core.arms import Arms
from bayesband.core.capabilities import SupportsSweep, supports
from bayesband.core.outcomes import outcome_supports_of
from bayesband.core.pytrees import Frozen, static
from bayesband.core.validation import is_traced

Model = Callable[..., Any]
Result = TypeVar("Result")


class _Constant:
    """An argument that is compiled in. Plain values are equal by value, and others by identity."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return hash(type(self.value))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Constant) or type(other.value) is not type(self.value):
            return False
        is_plain = isinstance(self.value, int | str | np.generic)
        return bool(self.value == other.value) if is_plain else self.value is other.value


class BoundModel(Frozen):
    """A function and the arguments that `partial` gave it. Floats and arrays are leaves."""

    func: Model = static()
    layout: Any = static()
    constants: tuple[_Constant | None, ...] = static()  # None marks the position of a leaf.
    leaves: tuple[Any, ...]

    def __call__(self, arms: Arms, reward: Array | None = None, **outcomes: Any) -> Any:
        args, keywords = self.bound_arguments()
        return self.func(*args, arms, reward, **keywords, **outcomes)

    def bound_arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the positional and the keyword arguments."""
        leaves = iter(self.leaves)
        values = [next(leaves) if fixed is None else fixed.value for fixed in self.constants]
        return jax.tree.unflatten(self.layout, values)

    def list_open_arguments(self) -> list[str]:
        """Return the function's arguments after the reward that have no value but None."""
        if isinstance(self.func, _Pinned):
            return list_open_arguments(self.func.model)
        args, keywords = self.bound_arguments()
        return [name for name in list_open_arguments(self.func, len(args)) if name not in keywords]

    def __repr__(self) -> str:
        return getattr(self.func, "__name__", repr(self.func))


def as_model(name: str, model: Any) -> Model:
    """Return `model` as a pytree. One that already is, as the built-in ones are, is left so."""
    if not callable(model) or isinstance(model, type):
        raise ValueError(f"{name} is {model!r}, but must be a function model(arms, reward=None).")
    arguments: Any = (), {}
    if isinstance(model, functools.partial):
        # A sweep may have been set on the partial itself.
        if not supports(model, SupportsSweep):
            model, arguments = model.func, (model.args, model.keywords)
    elif not jax.tree_util.all_leaves([model]):
        return model
    values, layout = jax.tree.flatten(arguments)
    constants = tuple(None if _is_leaf(value) else _Constant(value) for value in values)
    return BoundModel(model, layout, constants, tuple(filter(_is_leaf, values)))


def list_open_arguments(model: Model, num_bound: int = 0) -> list[str]:
    """Return a model's arguments after the reward that have no value but None."""
    if isinstance(model, BoundModel):
        return model.list_open_arguments()
    if stated := outcome_supports_of(model):
        return list(stated)
    return [
        p.name
        for p in list(inspect.signature(model).parameters.values())[num_bound + 2 :]
        if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
        and (p.default is None or p.default is p.empty)
    ]


def trace_or_pin(read: Callable[[Model], Result], model: Model) -> tuple[Result, Any]:
    """Return `read(model)`, which traces the hyper-parameters, and None.

    A model may hand them to NumPy or branch on them. They are then compiled in, and the second
    result is the model that was traced instead.
    """
    try:
        return read(model), None
    except (TypeError, ValueError):
        if not jax.tree.leaves(model) or is_traced(model):
            raise
    on_host = jax.tree.map(lambda x: np.asarray(x) if np.ndim(x) else np.asarray(x).item(), model)
    pinned = as_model("The model", _Pinned(on_host))
    return read(pinned), pinned


class _Pinned:
    def __init__(self, model: Model) -> None:
        self.model = model

    def __call__(self, arms: Arms, reward: Array | None = None, **outcomes: Any) -> Any:
        return self.model(arms, reward, **outcomes)


def _is_leaf(value: Any) -> bool:
    is_numbers = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    return is_numbers or isinstance(value, float | np.floating | Array)
