"""How a batch of runs is held from one round to the next.

`vmap` over a whole loop would put the runs first in every array. With the loop outside `vmap`
they can go last, where XLA vectorises over them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
from jax.custom_batching import custom_vmap

from bayesband.numerics.layout import LONG_AXIS


@jax.tree_util.register_static
@dataclass(frozen=True)
class Layout:
    """For each leaf of a run, its type and where a batch has the runs.

    The axis is None for what all runs share, such as settings and counters. These are then stored
    once, and a `cond` on them takes one branch. A large array keeps the runs first, since an update
    of a few of its entries would otherwise transpose it all.
    """

    leaves: tuple[jax.ShapeDtypeStruct, ...]
    varies: tuple[bool, ...]

    @classmethod
    def settled(
        cls, step: Callable[[Any], Any], run: Any, varies: tuple[bool, ...] | None, size: int
    ) -> "Layout":
        """For `size` runs that follow `step`, from the leaves that vary at first.

        Without `varies`, the layout of a run that is not batched.
        """
        # A loop widens a type that is only a Python number's.
        run = jax.eval_shape(lambda run: jax.lax.while_loop(lambda _: False, step, run), run)
        leaves = tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in jax.tree.leaves(run))
        layout = cls(leaves, varies or (False,) * len(leaves))
        while varies:
            batch = [
                jax.ShapeDtypeStruct(_with_runs(x.shape, axis, size), x.dtype)
                for x, axis in zip(leaves, layout._axes(), strict=True)
            ]
            later = varying(step, layout.axes(run), _as(run, batch), size)
            if (varies := tuple(map(max, varies, later))) == layout.varies:
                break
            layout = cls(leaves, varies)
        return layout

    def axes(self, like: Any) -> Any:
        return _as(like, self._axes())

    def one_run(self, like: Any) -> Any:
        """The shapes of one."""
        return _as(like, self.leaves)

    def typed(self, run: Any) -> Any:
        def cast(x: Any, like: Any) -> Any:
            is_weak = getattr(x, "weak_type", False)
            return jax.lax.convert_element_type(x, like.dtype) if is_weak else x

        return jax.tree.map(cast, run, self.one_run(run))

    def _axes(self) -> list[int | None]:
        return [
            (leaf.ndim if leaf.size < LONG_AXIS else 0) if varies else None
            for leaf, varies in zip(self.leaves, self.varies, strict=True)
        ]


def varying(function: Callable[[Any], Any], axes: Any, batch: Any, size: int) -> tuple[bool, ...]:
    """For each leaf that `function` returns under `vmap`, whether it depends on the batch."""
    found: list[bool] = []
    observe = custom_vmap(lambda tree: tree)

    @observe.def_vmap
    def _(size: int, batched: list[Any], tree: Any) -> tuple[Any, Any]:
        found.extend(jax.tree.leaves(batched))
        return tree, batched[0]

    jax.eval_shape(jax.vmap(lambda one: observe(function(one)), (axes,), axis_size=size), batch)
    return tuple(found)


def _as(like: Any, leaves: Any) -> Any:
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


def _with_runs(shape: tuple[int, ...], axis: int | None, size: int) -> tuple[int, ...]:
    return shape if axis is None else (*shape[:axis], size, *shape[axis:])
