"""Passing a policy or an environment through `jit`, whether or not it is a pytree."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax import Array

_LIBRARIES = {"bayesband", "builtins", "jax", "jaxlib", "numpy", "numpyro"}


@jax.tree_util.register_static
class _Opaque:
    """A user's plain object, carried as a constant.

    It may have been changed since it was last packed, so it never matches earlier compiled code.
    """

    def __init__(self, value: Any) -> None:
        self.value = value


def pack(tree: Any) -> Any:
    """`tree` as an argument for a compiled function, which calls `unpack` on it."""

    def pack_leaf(leaf: Any) -> Any:
        is_numeric = isinstance(leaf, Array | np.ndarray | np.number | int | float)
        return jax.device_put(leaf) if is_numeric else _Opaque(leaf)

    return jax.tree.map(pack_leaf, tree)


def unpack(packed: Any) -> Any:
    return jax.tree.map(
        lambda leaf: leaf.value if isinstance(leaf, _Opaque) else leaf,
        packed,
        is_leaf=lambda leaf: isinstance(leaf, _Opaque),
    )


def require_static_sizes(tree: Any, rehearse: Callable[[Any], Any]) -> None:
    """Refuse a user's pytree that can be rehearsed as it is, but not with its numbers traced."""
    fields = [
        f"{type(node).__name__}'s {jax.tree_util.keystr(path, simple=True)}"
        for node in nodes(tree)
        if _is_own(type(node))
        for path, child in children(node)
        if isinstance(child, int | np.integer)
    ]
    if not fields:
        return
    error = _error_from(lambda packed: rehearse(unpack(packed)), pack(tree))
    if error and not _error_from(lambda: rehearse(tree)):
        raise ValueError(
            f"{' or '.join(fields)} sets a size or a branch, but compiled code takes a pytree's "
            "numbers as arrays. Make the class a bb.Frozen, and mark that field as in "
            "`size: int = bb.static(default=100)`."
        ) from error


def children(node: Any) -> list[tuple[Any, Any]]:
    """What lies one level down in a pytree, each with its path."""
    if jax.tree_util.all_leaves([node]):
        return []
    return jax.tree.leaves_with_path(node, is_leaf=lambda other: other is not node)


def nodes(tree: Any) -> Iterator[Any]:
    """Every node and leaf of a pytree."""
    yield tree
    for _, child in children(tree):
        yield from nodes(child)


def _is_own(code: Any) -> bool:
    """Whether a class is a user's."""
    return code.__module__.partition(".")[0] not in _LIBRARIES


def _error_from(function: Callable[..., Any], *args: Any) -> Exception | None:
    try:
        jax.eval_shape(function, *args)
    except Exception as error:  # A user's code may fail in any way, and will again when played.
        return error
    return None
