"""Bringing an older file up to the present format, one version at a time, as it is read."""

from collections.abc import Callable
from typing import Any

import numpy as np

Header = dict[str, Any]
Arrays = dict[str, np.ndarray]

MIGRATIONS: list[Callable[[Header, Arrays], tuple[Header, Arrays]]] = []
"""The first takes format 1 to format 2, and so on. Adding one raises the version."""


def present_version() -> int:
    return len(MIGRATIONS) + 1


def migrated(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    for migration in MIGRATIONS[header["version"] - 1 :]:
        header, arrays = migration(header, arrays)
    return header | {"version": present_version()}, arrays
