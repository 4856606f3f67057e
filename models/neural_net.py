"""Rewards that depend on the context in any way: a net with one hidden layer, for bb.Laplace.

Standardise the features, and add one that is always 1.
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def model(arms, reward=None, width=20, noise_scale=0.25):
    inner = numpyro.sample("inner", dist.Normal(0, 1).expand([arms.features.shape[1], width]))
    outer = numpyro.sample("outer", dist.Normal(0, 0.3).expand([arms.num_arms, width]))
    hidden = jnp.tanh(arms.features @ inner)
    mean = jnp.sum(hidden * outer[arms.index], axis=1)
    numpyro.sample("reward", dist.Normal(mean, noise_scale), obs=reward)
