"""A Gaussian process on a finite set of points, fitted in float64 by NumPy.

Near points have correlations that float32 cannot tell from 1. A root of their covariance loses
nothing in float32, so only the root is found here.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

KERNELS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "rbf": lambda r: np.exp(-(r**2) / 2),
    "matern32": lambda r: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r),
    "matern52": lambda r: (1 + 5**0.5 * r + 5 / 3 * r**2) * np.exp(-(5**0.5) * r),
}
"""The correlation at a distance of r length scales."""

# A user's kernel is computed in float32, so its eigenvalues may be this far below 0.
_ROUNDING = 1e-5


def root_of_named(kernel: str, points: np.ndarray) -> np.ndarray:
    """Return `float[n, rank]`, a root of the correlations of `points`, by pivoted Cholesky."""
    distinct, copies = np.unique(points, axis=0, return_inverse=True)
    correlations = KERNELS[kernel](scipy.spatial.distance.cdist(distinct, distinct))
    lower, order, rank, _ = scipy.linalg.lapack.dpstrf(correlations, lower=True)
    return np.tril(lower)[np.argsort(order)[copies.ravel()], :rank]


def root_of_matrix(matrix: np.ndarray) -> np.ndarray:
    """Return a root of a covariance matrix, or NaN if it is none."""
    if np.isfinite(matrix).all():
        values, vectors = np.linalg.eigh(matrix)
        if max(-values[0], abs(matrix - matrix.T).max()) <= _ROUNDING * values[-1]:
            return vectors * np.sqrt(values.clip(0))
    return matrix * np.nan


def condition(
    root: np.ndarray, weight: np.ndarray, mean: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Condition N(0, root·root') on each point's `mean`, which has the precision `weight`.

    It returns the new centre and root, and the part of the log evidence that depends on the prior.
    """
    is_seen, rank = weight != 0, root.shape[1]
    if not (np.isfinite(root).all() and np.isfinite(weight * mean).all() and (weight >= 0).all()):
        return mean * np.nan, root * np.nan, np.nan
    if not is_seen.any():
        return np.zeros_like(mean), root, 0.0
    rows = np.sqrt(weight[is_seen, None]) * np.column_stack([root, mean])[is_seen]
    factor: Any = np.linalg.qr(np.vstack([rows, np.eye(rank, rank + 1)]), "r")
    narrowed = scipy.linalg.solve_triangular(factor[:rank, :rank], root.T, trans="T").T
    log_evidence = -np.log(abs(factor.diagonal()[:rank])).sum() - factor[rank, rank] ** 2 / 2
    return narrowed @ factor[:rank, rank], narrowed, log_evidence
