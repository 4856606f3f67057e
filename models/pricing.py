"""Which price earns the most? Each arm is a price, and one demand curve ties them together.

The reward is whether the customer bought. The site "mean" makes policies maximise revenue.
"""

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def model(arms, reward=None, lowest=1.0, highest=10.0):
    worth = numpyro.sample("worth", dist.Normal(5, 2))
    sensitivity = numpyro.sample("sensitivity", dist.LogNormal(0, 0.5))
    price = jnp.linspace(lowest, highest, arms.num_arms)[arms.index]
    logits = sensitivity * (worth - price)
    numpyro.deterministic("mean", price * jax.nn.sigmoid(logits))
    numpyro.sample("reward", dist.Bernoulli(logits=logits), obs=reward)
