"""How long do users stay? Watching stops at `limit`, and a longer stay is known only to be longer.

Report such a stay as `limit`, or as anything above it.
"""

import numpyro
import numpyro.distributions as dist


def model(arms, reward=None, limit=1.0):
    with numpyro.plate("arm", arms.num_arms):
        mu = numpyro.sample("mu", dist.LogNormal(0, 1))
    rate = 1 / mu[arms.index]
    ended = True if reward is None else reward < limit
    with numpyro.handlers.mask(mask=ended):
        numpyro.sample("reward", dist.Exponential(rate), obs=reward)
    if reward is not None:
        numpyro.factor("outlasted", -(rate * limit * ~ended).sum())
