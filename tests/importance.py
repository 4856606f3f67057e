"""The posterior of any NumPyro model, by weighting draws from its prior with NumPyro's density."""

import jax
import numpy as np
from numpyro import handlers
from numpyro.infer import Predictive


class WeightedPrior:
    """The marginals of the rows' mean rewards, with the methods of a SciPy distribution."""

    def __init__(self, model, played, reward, arms, num_draws=200_000):
        draws = Predictive(model, num_samples=num_draws)(jax.random.key(0), played)
        del draws["reward"]

        def site(draw, *rows):
            return handlers.trace(handlers.substitute(model, draw)).get_trace(*rows)["reward"]

        def read(draw):
            fit = site(draw, played, reward)["fn"].log_prob(reward).sum()
            return fit, site(draw, arms, np.zeros(len(arms.index)))["fn"].mean

        log_weights, values = (np.asarray(x, float) for x in jax.jit(jax.vmap(read))(draws))
        weights = np.exp(log_weights - log_weights.max())
        self.values, self.weights = values, weights / weights.sum()

    def mean(self):
        return self.weights @ self.values

    def std(self):
        return np.sqrt(self.weights @ (self.values - self.mean()) ** 2)

    def sf(self, x):
        return self.weights @ (self.values > x)

    def isf(self, tail):
        return np.quantile(
            self.values, 1 - tail, axis=0, weights=self.weights, method="inverted_cdf"
        )
