"""Ridge regressions on the features of arms, in whichever of two forms suits their width."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from bayesband.core.arms import Arms, extend_arms, features_of, require_same_arms
from bayesband.numerics.ridge import Ridge
from bayesband.numerics.wide_ridge import WideRidge

Regression = Ridge | WideRidge

# Up to this many features `Ridge` unrolls its substitutions, and is the faster. The number is part
# of the saved format.
_MAX_NARROW = 12
_MAX_ENTRIES = 2**29


def empty_regression(root_penalty: Array, num_shared: int, needs_factor: bool = False) -> Any:
    """Return a regression on no rows, or raise a ValueError if it would be too large.

    `root_penalty` is `float[num_arms, d]`, and all arms share the first `num_shared` coefficients.
    """
    num_arms, size = root_penalty.shape
    entries = (num_shared + num_arms * (size - num_shared)) * size
    if entries > _MAX_ENTRIES:
        raise ValueError(
            f"A regression on {size:,} features would hold {entries:,} numbers, and the limit "
            f"is {_MAX_ENTRIES:,}. Use fewer features or arms, such as by hashing or PCA."
        )
    if needs_factor or size <= _MAX_NARROW or 0 < num_shared < size:
        return Ridge.empty(root_penalty, num_shared)
    return WideRidge.empty(root_penalty, num_shared == size)


def track_arms(regression: Regression, arms: Arms) -> Regression:
    """Return a regression that predicts faster for as long as the arms keep these features."""
    if isinstance(regression, Ridge):
        return regression
    table = jnp.zeros((arms.num_arms, regression.num_features))
    return regression.track(table.at[arms.index].set(arms.features))


def extend_regression(regression: Regression, fresh: Regression, arms: Arms) -> Regression:
    """Return the regression with the further arms of `fresh`, which was made for `arms`."""
    if isinstance(regression, Ridge) or isinstance(fresh, Ridge):
        return extend_arms(regression, fresh)
    extended = extend_arms(regression._replace(tracked=None), fresh._replace(tracked=None))
    return extended if regression.tracked is None else track_arms(extended, arms)


def regression_rows(arms: Arms, owner: object, regression: Regression) -> tuple[Array, Array]:
    """Return the rows' groups and features, after checking that they fit the regression."""
    features = features_of(arms, owner, regression.num_features)
    if regression.num_shared == regression.num_features:
        # A shared theta can score any features, whichever arms they belong to.
        return jnp.zeros_like(arms.index), features
    require_same_arms(arms, regression.num_groups)
    return arms.index, features


def predict_rows(arms: Arms, owner: object, regression: Regression) -> tuple[Array, Array]:
    """Return each row's fitted value and width."""
    rows = regression_rows(arms, owner, regression)
    if isinstance(regression, Ridge):
        return regression.predict(*rows)
    return regression.predict_arms(arms.index, *rows)
