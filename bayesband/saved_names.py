"""How a state declares the names that its arrays have in a saved file."""

from collections.abc import Callable
from typing import TypeVar

Kind = TypeVar("Kind", bound=type)

SAVED_NAMES: dict[type, tuple[str | None, ...]] = {}


def saved_as(*names: str | None) -> Callable[[Kind], Kind]:
    """One name for each field that is not static, in order.

    These belong to the saved format and the fields' own names do not, so a field may be renamed.
    None marks a field that is not saved: on loading it is as in a first state.
    """

    def declare(kind: Kind) -> Kind:
        SAVED_NAMES[kind] = names
        return kind

    return declare
