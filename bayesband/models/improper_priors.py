"""The improper priors of `NormalGamma.reference()`."""

import jax.numpy as jnp
from jax import Array
from numpyro import distributions as dist
from numpyro.distributions import constraints


class _ScaleInvariant(dist.ImproperUniform):
    """The density 1/x."""

    def log_prob(self, value: Array) -> Array:
        return -jnp.log(value)


FLAT = dist.ImproperUniform(constraints.real, (), ())
SCALE_INVARIANT = _ScaleInvariant(constraints.positive, (), ())
