"""Bringing an older file up to the present format, one version at a time, as it is read."""

from collections.abc import Callable
from typing import Any

import numpy as np

Header = dict[str, Any]
Arrays = dict[str, np.ndarray]


def _to_format_2(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Stored rows hold their mean and not their total, and a sampler's settings are dropped.

    The header gains the room for arms, labelled columns, and whether evidence was forgotten.
    """

    def holders(*members: str) -> list[str]:
        stems = [name.removesuffix(members[0]) for name in arrays if name.endswith(members[0])]
        return [stem for stem in stems if all(stem + member in arrays for member in members)]

    settings = tuple(f"{stem}/sampler/" for stem in holders("/fit/reach", "/log_weights", "/due"))
    migrated = {name: array for name, array in arrays.items() if not name.startswith(settings)}
    for stem in holders("/rows/total", "/rows/arm", "/rows/size", "/rows/squares", "/rows/length"):
        total, size = migrated.pop(f"{stem}/rows/total"), arrays[f"{stem}/rows/size"]
        migrated[f"{stem}/rows/mean"] = total / np.where(size > 0, size, 1)
    header = header | {
        "room": len(header["names"]),
        "feature_columns": None,
        "context_columns": None,
    }
    return header | {"has_forgotten": bool(np.any(arrays["counts"] % 1))}, migrated


MIGRATIONS: list[Callable[[Header, Arrays], tuple[Header, Arrays]]] = [_to_format_2]
"""The first takes format 1 to format 2, and so on. Adding one raises the version."""


def present_version() -> int:
    return len(MIGRATIONS) + 1


def migrated(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    for migration in MIGRATIONS[header["version"] - 1 :]:
        header, arrays = migration(header, arrays)
    return header | {"version": present_version()}, arrays
