"""Arms along a line, such as doses, whose means are a smooth curve: a Gaussian process."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

LENGTH_SCALE = 0.15


def model(arms, reward=None, noise_scale=0.3):
    places = np.linspace(0, 1, arms.num_arms)
    kernel = np.exp(-(((places[:, None] - places) / LENGTH_SCALE) ** 2) / 2)
    root = jnp.asarray(np.linalg.cholesky(kernel + 1e-4 * np.eye(arms.num_arms)))
    white = numpyro.sample("white", dist.Normal(0, 1).expand([arms.num_arms]))
    numpyro.sample("reward", dist.Normal(root[arms.index] @ white, noise_scale), obs=reward)
