"""Which dose helps the most, and is still safe? Each arm is a dose, from the lowest to the highest.

A patient has two outcomes. The reward is whether the treatment worked, which rises with the dose
and may fall again. Toxicity only rises. Play it under `Guardrail("toxicity", at_most=0.3)`.
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def model(arms, reward=None, toxicity=None):
    dose = jnp.linspace(-1, 1, arms.num_arms)[arms.index]

    level = numpyro.sample("level", dist.Normal(0, 1))
    slope = numpyro.sample("slope", dist.Normal(1, 1))
    curvature = numpyro.sample("curvature", dist.Normal(0, 0.7))
    works = level + slope * dose + curvature * dose**2
    numpyro.sample("reward", dist.Bernoulli(logits=works), obs=reward)

    harm = numpyro.sample("harm", dist.Normal(-1.5, 1))
    steepness = numpyro.sample("steepness", dist.LogNormal(0.3, 0.5))
    numpyro.sample("toxicity", dist.Bernoulli(logits=harm + steepness * dose), obs=toxicity)
