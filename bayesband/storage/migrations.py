"""Bring an older file up to the present format, one version at a time, as it is read."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

Header = dict[str, Any]
Arrays = dict[str, np.ndarray]


def _migrate_to_format_2(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Migrate format 1 to format 2.

    Stored rows now hold their mean and not their total, and a sampler's settings are dropped. The
    header gains the capacity for arms, labelled columns, and whether evidence was forgotten.
    """

    settings = tuple(
        f"{prefix}/sampler/"
        for prefix in _find_prefixes(arrays, "/fit/reach", "/log_weights", "/due")
    )
    migrated = {name: array for name, array in arrays.items() if not name.startswith(settings)}
    for prefix in _find_prefixes(
        arrays, "/rows/total", "/rows/arm", "/rows/size", "/rows/squares", "/rows/length"
    ):
        total, size = migrated.pop(f"{prefix}/rows/total"), arrays[f"{prefix}/rows/size"]
        migrated[f"{prefix}/rows/mean"] = total / np.where(size > 0, size, 1)
    header = header | {
        "room": len(header["names"]),
        "feature_columns": None,
        "context_columns": None,
    }
    return header | {"has_forgotten": bool(np.any(arrays["counts"] % 1))}, migrated


def _migrate_to_format_3(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Migrate format 2 to format 3.

    All engines now keep one refit schedule, and their rows keep their discount. SMC's diagnostics
    gain the disagreement of its groups, and a sampler keeps its BFMI and whether it is proper.
    """
    migrated, zero = dict(arrays), np.zeros(())
    particles = _find_prefixes(arrays, "/cloud/held", "/log_weights", "/kept")
    samplers = _find_prefixes(arrays, "/fit/reach", "/log_weights", "/due")
    gaussians = _find_prefixes(arrays, "/outset/tilt", "/gaussian/root", "/rows/size")
    for prefix in particles:
        migrated[f"{prefix}/fitted"] = arrays[f"{prefix}/count/value"]
        migrated[f"{prefix}/health/disagreement"] = zero
    for prefix in samplers:
        count, rows_fitted = arrays[f"{prefix}/rows/size"].sum(), arrays[f"{prefix}/fitted"]
        # Only an improper prior's placeholders are all equal.
        points = [x for name, x in arrays.items() if name.startswith(f"{prefix}/fit/points/")]
        migrated |= {
            f"{prefix}/count/value": zero + count,
            f"{prefix}/count/remainder": zero,
            f"{prefix}/fitted": zero + count,
            f"{prefix}/rows_fitted": rows_fitted,
            f"{prefix}/is_proper": np.array(
                rows_fitted > 0 or any((x != x[0]).any() for x in points)
            ),
        }
    for prefix in _find_prefixes(arrays, "/health/r_hat", "/health/stuck", "/health/divergences"):
        migrated[f"{prefix}/health/bfmi"] = zero + 1
    for prefix in particles + samplers + gaussians:
        # A row that was discounted is taken to have been the fewest rewards that it can have been.
        size = arrays[f"{prefix}/rows/size"]
        migrated[f"{prefix}/rows/discount"] = np.where(size > 0, size / np.ceil(size).clip(1), 1)
    return header, migrated


def _migrate_to_format_4(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Migrate format 3 to format 4.

    A regression on more than 12 features now holds its fit and a root of its covariance, unless it
    is a hybrid or belongs to a spike and slab model. All else that is new is optional.
    """
    migrated = dict(arrays)
    for prefix in _find_prefixes(arrays, "/root_penalty", "/own/value", "/shared/value"):
        names = [f"{prefix}/{x}/{y}" for x in ("own", "shared") for y in ("value", "remainder")]
        own, shared = (arrays[names[at]].astype(float) + arrays[names[at + 1]] for at in (0, 2))
        is_sparse = f"{prefix.removesuffix('/ridge')}/model/slab_scale" in arrays
        factor = own if own.size else shared
        if factor.shape[-2] <= 12 or (own.size and shared.size) or is_sparse:
            continue
        root = np.linalg.inv(factor[..., :-1])
        parts = {
            "centre": (root @ factor[..., -1:])[..., 0],
            "root": root,
            "log_determinant": 2 * np.log(np.diagonal(factor, 0, -2, -1)).sum(axis=-1),
        }
        for name in names:
            del migrated[name]
        for name, value in parts.items():
            migrated[f"{prefix}/{name}/value"] = np.asarray(value)
            migrated[f"{prefix}/{name}/remainder"] = np.zeros_like(value)
        for side in ("left", "right") if shared.size else ():
            migrated[f"{prefix}/pending/{side}"] = np.zeros((16, len(root)))
        migrated[f"{prefix}/steps"] = np.zeros((), int)
    return header, migrated


def split_gaussians(arrays: Arrays, wanted: Mapping[str, Any]) -> Arrays:
    """Give a `LogisticLinear` of format 3 or before a Gaussian for each group of coefficients.

    It had `Laplace`'s one Gaussian. Only the shapes of the state that is `wanted` tell the two
    apart, so this follows the other migrations.
    """
    for prefix in _find_prefixes(arrays, "/gaussian/centre", "/gaussian/root"):
        if (like := wanted.get(f"{prefix}/gaussians/table")) is None:
            continue
        centre, root = (arrays[f"{prefix}/gaussian/{x}"] for x in ("centre", "root"))
        shape, size = like.shape[:2], math.prod(like.shape[:2])
        if centre.shape != (size,) or root.shape != (size, size):
            continue
        rows = root.reshape(*shape, -1).astype(float)
        roots = np.matrix_transpose(np.linalg.qr(rows.mT, "r"))
        table = np.concatenate([roots, centre.reshape(*shape, 1)], axis=-1)
        dropped = f"{prefix}/gaussian/", f"{prefix}/outset/"
        arrays = {name: x for name, x in arrays.items() if not name.startswith(dropped)}
        arrays[f"{prefix}/gaussians/table"] = table
    return arrays


def _find_prefixes(arrays: Arrays, *members: str) -> list[str]:
    """Return the paths below which all of `members` are saved."""
    prefixes = [name.removesuffix(members[0]) for name in arrays if name.endswith(members[0])]
    return [prefix for prefix in prefixes if all(prefix + member in arrays for member in members)]


MIGRATIONS: list[Callable[[Header, Arrays], tuple[Header, Arrays]]] = [
    _migrate_to_format_2,
    _migrate_to_format_3,
    _migrate_to_format_4,
]
"""The first takes format 1 to format 2, and so on. Adding one raises the version."""


def present_version() -> int:
    """Return the version of the format that is written today."""
    return len(MIGRATIONS) + 1


def migrate(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Return a file's header and arrays in the present format."""
    for migration in MIGRATIONS[header["version"] - 1 :]:
        header, arrays = migration(header, arrays)
    return header | {"version": present_version()}, arrays
