"""Convert a policy's state to named arrays, and back.

A built-in state declares its names with `saved_as`. Settings go by their public names, and a
user's own state by its pytree's keys.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from bayesband.core.jit_arguments import children
from bayesband.numerics.saved_names import SAVED_NAMES
from bayesband.storage.migrations import Arrays

_ROOT = "state"


def flatten_state(state: Any) -> Arrays:
    """Return each saved leaf of a state as a NumPy array, by name."""
    return {
        name: np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
        for name, leaf in _named_leaves(state)
        if name
    }


def name_shapes(shapes: Any) -> dict[str, Any]:
    """Return the shape of each saved leaf of a state, by name."""
    return {name: shape for name, shape in _named_leaves(shapes) if name}


def find_mismatch(arrays: Arrays, shapes: Any, grows: bool) -> str | None:
    """Return the name of an array that a state of these `shapes` lacks, needs or cannot hold.

    With `grows`, first axes may have any length.
    """
    wanted = name_shapes(shapes)
    saved = {name for name in arrays if name.split("/")[0] == _ROOT}
    mismatches = saved ^ set(wanted) or {n for n in saved if not _fits(arrays[n], wanted[n], grows)}
    return min(mismatches, default=None)


def unsaved_leaves(state: Any) -> list[Any]:
    """Return the leaves that come from the policy, and so are in no file."""
    return [leaf for name, leaf in _named_leaves(state) if not name]


def unflatten_state(arrays: Arrays, shapes: Any, unsaved: Iterable[Any] = ()) -> Any:
    """Return the state of these `shapes` from its saved arrays and its `unsaved` leaves."""

    def restore(array: Any, shape: Any) -> Any:
        if _is_key(shape):
            return jax.random.wrap_key_data(array, impl="threefry2x32")
        return jax.device_put(array)

    rest = iter(unsaved)
    leaves = [restore(arrays[n], shape) if n else next(rest) for n, shape in _named_leaves(shapes)]
    return jax.tree.unflatten(jax.tree.structure(shapes), leaves)


def _named_leaves(
    node: Any, name: str | None = _ROOT, renamed: Mapping[str, str] | None = None
) -> Iterator[tuple[str | None, Any]]:
    """Yield each leaf with its saved name, or None, in the order of `jax.tree.leaves`."""
    if jax.tree_util.all_leaves([node]):
        yield name, node
        return
    below = children(node)
    keys = [jax.tree_util.keystr(path, simple=True) for path, _ in below]
    for declared, (_, child) in zip(SAVED_NAMES.get(type(node), keys), below, strict=True):
        part, renamed_below = declared if isinstance(declared, tuple) else (declared, None)
        if name is None or part is None:
            yield from _named_leaves(child, None)
        elif part == "" and type(node) in SAVED_NAMES:
            yield from _named_leaves(child, name)
        else:
            path = f"{name}/{(renamed or {}).get(part, part)}"
            yield from _named_leaves(child, path, renamed_below)


def _is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _fits(array: np.ndarray, wanted: Any, grows: bool) -> bool:
    if _is_key(wanted):
        return array.shape == (*wanted.shape, 2) and array.dtype == np.uint32
    same = array.shape[grows:] == wanted.shape[grows:] and array.ndim == wanted.ndim
    return same and array.dtype.kind in "biuf"
