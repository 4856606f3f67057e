"""A function traced once, and then only replayed.

A model's Python code is thus run a few times and never again. What it computes cannot change
afterwards, and which inputs each output depends on can be read off without trying any values.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Jaxpr
from jax.interpreters.partial_eval import dce_jaxpr

from bayesband.core.jit_arguments import code_digest
from bayesband.core.validation import is_traced

_CHANGE_NO_VALUE = {"broadcast_in_dim", "convert_element_type", "copy", "reshape", "squeeze"}


class Program:
    """A jaxpr whose arguments go by name. Those that it does not use may be left out."""

    def __init__(self, jaxpr: Any, constants: Any, inputs: dict[str, Any], outputs: Any) -> None:
        self._jaxpr, self._constants, self._inputs = jaxpr, constants, inputs
        self.outputs = outputs  # It is a pytree of positions among the jaxpr's outputs.

    @classmethod
    def trace(cls, function: Callable[..., Any], **examples: Any) -> "Program":
        """Trace a function on keyword arguments like these."""
        inputs = jax.eval_shape(lambda: jax.tree.map(_strongly_typed, examples))
        # Their sharding is dropped, since a program is kept and may serve other devices.
        inputs = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), inputs)
        # On a GPU the matrix products of a model and its distributions would keep three digits.
        with jax.default_matmul_precision("highest"):
            trace = jax.make_jaxpr(lambda named: function(**named), return_shape=True)
            closed, shapes = trace(inputs)
        closed = _drop_prints(closed)
        layout: Any = jax.tree.structure(shapes)
        return cls(closed.jaxpr, closed.consts, inputs, layout.unflatten(range(layout.num_leaves)))

    def part(self, select: Callable[[Any], Any]) -> "Program":
        """Return the program that computes only `select(outputs)`."""
        positions = select(self.outputs)
        kept = sorted(set(jax.tree.leaves(positions)))
        wanted = [position in kept for position in range(len(self._jaxpr.outvars))]
        jaxpr, _ = dce_jaxpr(self._jaxpr, wanted, instantiate=True)
        return Program(jaxpr, self._constants, self._inputs, jax.tree.map(kept.index, positions))

    def uses(self, *names: str) -> bool:
        """Return whether the result can depend on any of these arguments."""
        return any(any(jax.tree.leaves(self._used[name])) for name in names)

    def length_of(self, name: str) -> int:
        """Return the length of an argument's first axis."""
        return self._inputs[name].shape[0]

    @property
    def only_passes_on(self) -> bool:
        """Whether it at most casts or reshapes its input."""
        return all(step.primitive.name in _CHANGE_NO_VALUE for step in self._jaxpr.eqns)

    @property
    def is_concrete(self) -> bool:
        """Whether the function closed over no traced value."""
        return not is_traced(self._constants)

    def digest(self) -> str:
        """Return text that is equal for programs that compute the same."""
        return code_digest(self._replay, self._inputs) + str(self.outputs)

    def __call__(self, **arguments: Any) -> Any:
        def cast(value: Any, like: Any) -> Any:
            return value if _is_key(like) else jnp.asarray(value, like.dtype)

        def blank(like: Any) -> Any:
            return jax.random.key(0) if _is_key(like) else jnp.zeros(like.shape, like.dtype)

        filled = {
            name: jax.tree.map(cast, arguments[name], like)
            if name in arguments
            else jax.tree.map(blank, like)
            for name, like in self._inputs.items()
        }
        return jax.tree.map(self._replay(filled).__getitem__, self.outputs)

    @functools.cached_property
    def _replay(self) -> Any:
        def replay(inputs: dict[str, Any]) -> Any:
            return jax.core.eval_jaxpr(self._jaxpr, self._constants, *jax.tree.leaves(inputs))

        return jax.jit(replay)

    @functools.cached_property
    def _used(self) -> dict[str, Any]:
        _, used = dce_jaxpr(self._jaxpr, [True] * len(self._jaxpr.outvars))
        return jax.tree.unflatten(jax.tree.structure(self._inputs), used)


def _drop_prints(value: Any) -> Any:
    """Return a jaxpr without its `jax.debug` calls, which would seem to use all that they print."""
    if isinstance(value, tuple) and any(isinstance(part, ClosedJaxpr) for part in value):
        return tuple(map(_drop_prints, value))
    if not isinstance(value, Jaxpr | ClosedJaxpr) or not value.effects:
        return value
    if not isinstance(value, Jaxpr):  # In JAX 0.12 the two classes are one.
        return value.replace(jaxpr=_drop_prints(value.jaxpr))

    def others(effects: Any) -> set[Any]:
        return {effect for effect in effects if "Debug" not in type(effect).__name__}

    steps = [
        step.replace(
            params={name: _drop_prints(part) for name, part in step.params.items()},
            effects=others(step.effects),
        )
        for step in value.eqns
        if not step.primitive.name.startswith("debug_")
    ]
    return value.replace(eqns=steps, effects=others(value.effects))


def _is_key(value: Any) -> bool:
    return jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def _strongly_typed(value: Any) -> Any:
    value = jnp.asarray(value)
    return value if _is_key(value) else jnp.zeros(value.shape, value.dtype)
