"""Passing a policy or an environment through `jit`, whether or not it is a pytree."""

import dataclasses
import hashlib
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.interpreters.partial_eval import dce_jaxpr

from bayesband.numerics.host_call import has_only_host_calls

_LIBRARIES = {"bayesband", "builtins", "jax", "jaxlib", "numpy", "numpyro"}


@jax.tree_util.register_static
class _Opaque:
    """A user's plain object, carried as a constant.

    It may have been changed since it was last packed, so it never matches earlier compiled code.
    """

    def __init__(self, value: Any) -> None:
        self.value = value


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Hashed:
    """A pytree with a hash of its code, which becomes part of the key of JAX's cache."""

    tree: Any
    digest: str = dataclasses.field(metadata={"static": True})


def pack(tree: Any, example_use: Callable[[Any], Any]) -> Any:
    """Return `tree` as an argument for a compiled function, which calls `unpack` on it.

    JAX reuses compiled code for the same function, even if a global that it reads has changed. So
    a tree that holds a user's code carries a hash of the program that `example_use(tree)` traces.
    """

    def pack_leaf(leaf: Any) -> Any:
        return jax.device_put(leaf) if _is_numeric(leaf) else _Opaque(leaf)

    packed = jax.tree.map(pack_leaf, tree)
    if not _holds_own_code(tree):
        return packed
    try:
        return _Hashed(packed, code_digest(lambda packed: example_use(unpack(packed)), packed))
    except Exception as error:  # A user's code may fail in any way, and will again when played.
        _refuse_traced_sizes(tree, example_use, error)
        return _Hashed(packed, uuid.uuid4().hex)


def unpack(packed: Any) -> Any:
    """Return the tree that `pack` was given."""

    def unpack_node(node: Any) -> Any:
        if isinstance(node, _Hashed):
            return unpack(node.tree)
        return node.value if isinstance(node, _Opaque) else node

    return jax.tree.map(unpack_node, packed, is_leaf=lambda x: isinstance(x, _Opaque | _Hashed))


def code_digest(function: Callable[..., Any], *args: Any) -> str:
    """Return a hash that is equal for functions that compute the same on arguments like these."""
    # A new lambda misses JAX's cache, so the function is really traced.
    traced = jax.jit(lambda *args: function(*args), keep_unused=True).trace(*args)
    text = traced.lower().as_text()
    # The text numbers a Python callback, but does not say which it is. Static fields tell ours.
    if "callback" in text and not has_only_host_calls(traced.jaxpr):
        return uuid.uuid4().hex
    return hashlib.sha256(text.encode()).hexdigest()


def uses_input(function: Callable[[Any], Any], example: Any) -> bool:
    """Return whether the result can depend on the argument at all."""
    jaxpr = jax.make_jaxpr(function)(example).jaxpr
    return any(dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[1])


def children(node: Any) -> list[tuple[Any, Any]]:
    """Return the path and the value of each child of a pytree node."""
    if jax.tree_util.all_leaves([node]):
        return []
    return jax.tree.leaves_with_path(node, is_leaf=lambda other: other is not node)


def nodes(tree: Any) -> Iterator[Any]:
    """Yield every node and leaf of a pytree."""
    yield tree
    for _, child in children(tree):
        yield from nodes(child)


def has_own_classes(tree: Any) -> bool:
    """Return whether any part of a pytree is of a user's class, whose methods may not trace."""
    return any(_is_own(type(node)) for node in nodes(tree))


def _is_numeric(leaf: Any) -> bool:
    return isinstance(leaf, Array | np.ndarray | np.number | int | float)


def _is_own(kind: type) -> bool:
    return kind.__module__.partition(".")[0] not in _LIBRARIES


def _holds_own_code(node: Any) -> bool:
    """Return whether a tree holds a user's pytree class, or a function in a static field."""
    if jax.tree_util.all_leaves([node]) or getattr(node, "knows_its_code", False):
        return False
    fields = dataclasses.fields(node) if dataclasses.is_dataclass(node) else ()
    statics = [getattr(node, field.name) for field in fields if field.metadata.get("static")]
    if (
        _is_own(type(node))
        or isinstance(node, jax.tree_util.Partial)
        or any(map(callable, statics))
    ):
        return True
    return any(_holds_own_code(child) for _, child in children(node))


def _refuse_traced_sizes(tree: Any, example_use: Callable[[Any], Any], error: Exception) -> None:
    """Refuse a user's pytree that works as it is, but not once its whole numbers are traced."""
    fields = [
        f"{type(node).__name__}'s {jax.tree_util.keystr(path, simple=True)}"
        for node in nodes(tree)
        if _is_own(type(node))
        for path, child in children(node)
        if isinstance(child, int | np.integer)
    ]
    if not fields:
        return
    try:
        jax.eval_shape(lambda: example_use(tree))
    except Exception:
        return
    raise ValueError(
        f"{' or '.join(fields)} sets a size or a branch, but compiled code takes a pytree's "
        "numbers as arrays. Make the class a bb.Frozen, and mark that field as in "
        "`size: int = bb.static(default=100)`."
    ) from error
