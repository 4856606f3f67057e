"""The base of every model, policy and environment: a frozen dataclass that is a pytree."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any, Literal, Self, dataclass_transform

import jax
import numpy as np

from bayesband.core.observations import Observations
from bayesband.core.tables import labels_of
from bayesband.core.validation import Domain, as_numbers

Setting = Any
"""A setting is given as a number, a sequence or an array, and kept as a float or an array."""

RELEASED_NAMES = {
    "downdate": "shed",
    "init_arms": "welcome",
    "prefers_unbatched": "branches",
    "subset": "among",
    "supports_downdate": "sheds",
}
"""The names under which released manuals list some hints.

A hint is looked up by its released name, so that users' classes still work. Built-in
classes have both names.
"""

jax.tree_util.register_dataclass(Observations)

_SHAPES = {0: "one number", 1: "a list of numbers", 2: "a table of numbers", 3: "a stack of tables"}
_MUTABLE = list, dict, set, np.ndarray, jax.Array


def setting(
    domain: Domain, *, default: Any = dataclasses.MISSING, ndim: Any = (0,), optional: bool = False
) -> Any:
    """Declare a numeric field. It is a leaf, so a new value needs no new compilation.

    It may be None if it is `optional`, or if that is its default.
    """
    metadata = {"domain": domain, "ndim": ndim, "optional": optional or default is None}
    return dataclasses.field(default=default, metadata=metadata)


def static(*, default: Any = dataclasses.MISSING) -> Any:
    """Declare a field of a `Frozen` that is compiled in: a size, string, boolean or function.

    A new value of such a field compiles afresh. The value must be hashable: a `Frozen` refuses a
    list, dict, set or array in it with a ValueError.

    Args:
        default: the field's value when none is given. Without it the argument is required.

    Returns:
        A dataclass field, to be assigned in the class's body.
    """
    return dataclasses.field(default=default, metadata={"static": True})


def derived(*, init: Literal[False] = False) -> Any:
    """Declare a static field that the object sets itself. It is no argument, and is not saved."""
    return dataclasses.field(default=None, init=init, repr=False, metadata={"static": True})


def as_setting(name: str, value: Any, domain: Domain, ndim: tuple[int, ...] = (0,)) -> Setting:
    """Check `value`, and give it one type however it was spelled, so that 2 and 0.5 share code."""
    numbers = as_numbers(name, value)
    if numbers.ndim not in ndim or numbers.size == 0:
        wanted = " or ".join(_SHAPES[n] for n in ndim)
        raise ValueError(f"{name} has shape {numbers.shape}, but must be {wanted}.")
    domain.require(name, numbers)
    if not isinstance(numbers, np.ndarray):
        return numbers
    numbers.flags.writeable = False
    return numbers if numbers.ndim else float(numbers)


def as_pytree_function(function: Any) -> Any:
    """Return a plain function as a pytree without leaves, and a callable pytree as it is."""
    is_plain = jax.tree_util.all_leaves([function])
    return jax.tree_util.Partial(function) if is_plain else function


@dataclass_transform(
    frozen_default=True,
    eq_default=False,
    field_specifiers=(setting, static, derived, dataclasses.field),
)
class Frozen:
    """A base for your own policy, model or environment: a frozen dataclass that is a pytree.

    A field marked `static` is a size, string or function, on which compiled code depends. Any
    other is a leaf, so a new value of it needs no new compilation. As on a named tuple,
    `_replace(**fields)` returns a copy with other values.

    >>> import jax, bayesband as bb
    >>> class Recent(bb.Frozen):
    ...     size: int = bb.static(default=100)
    ...     alpha: float = 2.0
    >>> jax.tree.leaves(Recent(size=50))
    [2.0]
    """

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False)(cls)
        for name, released in RELEASED_NAMES.items():
            if cls.__module__.startswith("bayesband.") and hasattr(cls, name):
                setattr(cls, released, inspect.getattr_static(cls, name))
        fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        statics = [field.name for field in fields if field.metadata.get("static")]
        leaves = [field.name for field in fields if field.name not in statics]

        def flatten(node: Frozen) -> tuple[list[Any], tuple[Any, ...]]:
            value_of = node.__dict__.__getitem__
            return list(map(value_of, leaves)), tuple(map(value_of, statics))

        def flatten_with_keys(node: Frozen) -> tuple[list[Any], tuple[Any, ...]]:
            children, fixed = flatten(node)
            return list(zip(map(jax.tree_util.GetAttrKey, leaves), children, strict=True)), fixed

        def unflatten(fixed: Any, children: Any) -> Frozen:
            # JAX rebuilds pytrees around batches and placeholders, so this skips the checks.
            node = object.__new__(cls)
            node.__dict__.update(zip(statics + leaves, (*fixed, *children), strict=True))
            return node

        jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            value, name = getattr(self, field.name), self._name(field.name)
            if "domain" in field.metadata and not (value is None and field.metadata["optional"]):
                if (labels := labels_of(value, ())) is not None:
                    # Only an agent knows the names that they are to be matched with.
                    self._set(_labels={**self.__dict__.get("_labels", {}), field.name: labels})
                    value = list(value.values()) if isinstance(value, Mapping) else value
                domain, ndim = field.metadata["domain"], field.metadata["ndim"]
                self._set(**{field.name: as_setting(name, value, domain, ndim)})
            elif field.type is bool and not isinstance(value, bool | np.bool_):
                raise ValueError(f"{name} is {value!r}, but must be True or False.")
            elif field.metadata.get("static") and isinstance(value, _MUTABLE):
                raise ValueError(
                    f"{name} is a {type(value).__name__}, which can change and so cannot be "
                    "static. Give a tuple or, for an array, leave out static()."
                )

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Unpickle the object. A field that an earlier release lacked takes its default."""
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        defaults = {f.name: f.default for f in fields if f.default is not dataclasses.MISSING}
        self._set(**{**defaults, **state})

    def _arguments(self) -> dict[str, Any]:
        """Return the keyword arguments that make this object again."""
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return {field.name: getattr(self, field.name) for field in fields if field.init}

    def _name(self, field: str) -> str:
        """Return what error messages call a field."""
        return f"{type(self).__name__}'s {field}"

    def _set(self, **values: Any) -> None:
        """Set fields in place, which is only safe while the object is being made."""
        self.__dict__.update(values)

    def _replace(self, **values: Any) -> Self:
        """Return a copy with other values, which are trusted and not checked."""
        copy = object.__new__(type(self))
        copy._set(**{**self.__dict__, **values})
        return copy
