"""What an agent needs to find within the pytrees of a policy and its state."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesband.abilities import ModelAbility
from bayesband.numerics.ridge import Ridge
from bayesband.numerics.sums import CompensatedSum
from bayesband.packing import nodes


def shares_one_theta(policy: Any, state: Any) -> bool:
    return any(map(ModelAbility.shares_one_theta.of, nodes(policy))) or any(
        isinstance(node, Ridge) and node.num_shared == node.num_features for node in nodes(state)
    )


def in_present_precision(tree: Any) -> Any:
    """A float64 pytree in the types that JAX is now set to."""

    def convert(node: Any) -> Any:
        if not isinstance(node, CompensatedSum):
            is_key = jax.dtypes.issubdtype(node.dtype, jax.dtypes.prng_key)
            return node if is_key else jnp.asarray(np.asarray(node))
        # What float32 drops goes to the remainder, so a few failures in 1e9 are not lost.
        value = convert(node.value)
        lost = np.asarray(node.value) - np.asarray(value) + np.asarray(node.remainder)
        return CompensatedSum(value, jnp.asarray(lost))

    with np.errstate(over="ignore"):
        return jax.tree.map(convert, tree, is_leaf=lambda node: isinstance(node, CompensatedSum))
