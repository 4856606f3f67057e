"""The base of whatever wraps a policy, an inference or a posterior to change part of it."""

import dataclasses
from typing import Any, ClassVar, Self

from bayesband.abilities import Ability, State
from bayesband.frozen import Frozen


class Wrapper(Frozen):
    """Its first field is what it wraps. It has each ability that that has, unless it defines it.

    A subclass names the abilities of its kind, such as `PolicyAbility`, in `_abilities`. A policy's
    wrapper that has state of its own keeps the wrapped state in a field `inner`, or else overrides
    `_inner_state` and `_outer_state`.
    """

    _abilities: ClassVar[type]
    _lacks: ClassVar[tuple[str, ...]] = ()  # abilities that this kind of wrapper would get wrong

    def __getattr__(self, name: str) -> Any:
        ability = vars(self._abilities).get(name)
        if not (isinstance(ability, Ability) and ability.forwarded) or name in self._lacks:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        field = dataclasses.fields(self)[0].name
        found, signature = getattr(getattr(self, field), name), ability.signature
        if signature is None:
            return found

        def forward(*args: Any, **keywords: Any) -> Any:
            call = signature.bind(self, *args, **keywords)
            state = call.arguments.get("state")
            if "state" in call.arguments:
                call.arguments["state"] = self._inner_state(state)
            result = found(*call.args[1:], **call.kwargs)
            if signature.return_annotation is Self:
                return self._replace(**{field: result})
            if signature.return_annotation is State:
                return self._outer_state(state, result)
            return result

        return forward

    def _inner_state(self, state: Any) -> Any:
        return state.inner

    def _outer_state(self, state: Any, inner: Any) -> Any:
        return state._replace(inner=inner)
