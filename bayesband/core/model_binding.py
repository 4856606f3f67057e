"""Tracing the models of a policy's engines before the policy enters compiled code.

In compiled code a model's hyper-parameters are traced, and the model could no longer be checked. So
an engine has `for_arms(arms)`, which traces and checks it, and `check_rows(arms)`, which checks it
on real features. `outline_prior` gives the shapes of its prior without tracing a fit.
"""

from collections.abc import Callable
from typing import Any

import jax

from bayesband.core.arms import Arms
from bayesband.core.jit_arguments import has_own_classes, nodes


class _Unfitted:
    """An engine whose `prior` is only an outline. It keeps the engine as bound to those arms."""

    def __init__(self, engine: Any) -> None:
        self.engine = engine

    def __getattr__(self, name: str) -> Any:
        return getattr(self.engine, name)

    def prior(self, key: Any, arms: Arms, capacity: int) -> Any:
        self.engine = self.engine.for_arms(arms)
        return self.engine.outline_prior(key, arms, capacity)


def find_engines(policy: Any) -> list[Any]:
    """Return the engines within a policy."""
    return list(filter(_is_engine, nodes(policy)))


def without_fits(policy: Any) -> Any:
    """Return a policy whose `init` gives a state of the right shapes, and fits no prior."""
    if not find_engines(policy):
        return policy
    return jax.tree.map(lambda x: _Unfitted(x) if _is_engine(x) else x, policy, is_leaf=_is_engine)


def bind_models(policy: Any, init: Callable[[Any], Any]) -> Any:
    """Return `policy` with each engine bound to its arms.

    Only `init(policy)` can tell which those are, since a user's policy may change the rows.
    """
    # A built-in model has nothing to bind or check, and tracing takes as long as a short game.
    if not any(hasattr(x, "check_rows") or has_own_classes(x) for x in find_engines(policy)):
        return policy
    unfitted = without_fits(policy)
    jax.eval_shape(lambda: init(unfitted))
    return jax.tree.map(lambda x: x.engine if isinstance(x, _Unfitted) else x, unfitted)


def _is_engine(node: Any) -> bool:
    return hasattr(node, "for_arms") and hasattr(node, "outline_prior")
