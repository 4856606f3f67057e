"""A linear model in which most coefficients may be exactly zero."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from bayesband.core.arms import Arms, features_of
from bayesband.core.pytrees import Frozen, Setting, setting
from bayesband.core.regression import (
    empty_regression,
)
from bayesband.core.validation import POSITIVE, PROBABILITY, Key
from bayesband.inference.diagnostics import Health
from bayesband.models.gaussian_linear import LinearPosterior
from bayesband.models.spike_slab_posteriors import CollapsedPosterior, EnumeratedPosterior
from bayesband.numerics.arrays import as_float, row_dot
from bayesband.numerics.sums import CompensatedSum

MAX_ENUMERATED = 14


class SpikeSlabLinear(Frozen):
    """A linear model in which each coefficient is exactly 0 with probability 1 − `inclusion`.

        included ~ Bernoulli(inclusion)
        slab ~ N(0, slab_scale²)
        theta = included·slab
        reward ~ N(features·theta, noise_scale²)

    The posterior is a mixture of 2^d normals, which the model enumerates for up to 14 features.
    `Gibbs(model)` takes any number. Kaufmann et al.'s ε is the probability of a zero, so
    `inclusion` is 1 − ε.

    Args:
        noise_scale: one number, the known standard deviation of a reward.
        slab_scale: one number or `float[d]`, the prior standard deviation of an included
            coefficient.
        inclusion: one number or `float[d]`, the prior probability that a coefficient is included.
            A value of 0 or 1 states what an oracle knows.

    Raises:
        ValueError: if a scale is not above 0, or `inclusion` is not a probability.

    >>> import bayesband as bb
    >>> arms = bb.Arms.from_features([[1, 0], [0, 1]])
    >>> bb.fit(0, bb.SpikeSlabLinear(), arms, [2, 0.1], count=100).mean(arms).tolist()
    [1.980, 0.014]
    """

    noise_scale: Setting = setting(POSITIVE, default=1.0)
    slab_scale: Setting = setting(POSITIVE, default=1.0, ndim=(0, 1))
    inclusion: Setting = setting(PROBABILITY, default=0.5, ndim=(0, 1))

    shares_one_theta: ClassVar[bool] = True
    allows_spare_arms: ClassVar[bool] = True

    def __call__(self, arms: Arms, reward: Float[Array, " n"] | None = None) -> None:
        import numpyro
        from numpyro import distributions as dist

        features = features_of(arms, self)
        settings = self._broadcast_settings(features.shape[1])
        with numpyro.plate("feature", features.shape[1]):
            included = numpyro.sample("included", dist.Bernoulli(settings["inclusion"]))
            slab = numpyro.sample("slab", dist.Normal(0, settings["slab_scale"]))
        means = row_dot(features, numpyro.deterministic("theta", included * slab))
        with numpyro.plate("row", len(arms.index)):
            numpyro.sample("reward", dist.Normal(means, self.noise_scale), obs=reward)

    def prior(self, key: Key, arms: Arms, capacity: int | None = None) -> EnumeratedPosterior:
        """Make the exact posterior before any data.

        Args:
            key: a JAX key or a seed, which an exact prior does not use.
            arms: rows like those that will be played, which give the number of arms and features.
            capacity: ignored, since the posterior stores no rows.

        Returns:
            The prior, as a `Posterior`.

        Raises:
            ValueError: if the rows have no features or over 14, or a setting does not fit them.
        """
        size = features_of(arms, self).shape[1]
        if size > MAX_ENUMERATED:
            raise ValueError(
                f"SpikeSlabLinear enumerates at most {MAX_ENUMERATED} features, and these rows "
                f"have {size}. Use Gibbs(SpikeSlabLinear(...))."
            )
        return EnumeratedPosterior(self._init_full_model(arms))

    def collapsed_prior(
        self, key: Array, arms: Arms, num_chains: int, num_draws: int, num_warmup: int
    ) -> CollapsedPosterior:
        """Return the posterior that `Gibbs` starts from, with supports drawn from the prior."""
        full = self._init_full_model(arms)
        inclusion = self._broadcast_settings(full.ridge.num_features)["inclusion"]
        visited = jax.random.bernoulli(key, inclusion, (num_chains, num_draws, len(inclusion)))
        return CollapsedPosterior(
            full, visited, jax.tree.map(as_float, Health.unused()), num_warmup
        )

    def _init_full_model(self, arms: Arms) -> LinearPosterior:
        """Return the prior of the regression that includes every feature."""
        size = features_of(arms, self).shape[1]
        slab_scale = self._broadcast_settings(size)["slab_scale"]
        ridge = empty_regression(1 / slab_scale[None], size, needs_factor=True)
        return LinearPosterior(self, ridge, CompensatedSum.of(0.0))

    def _broadcast_settings(self, size: int) -> dict[str, Array]:
        """Return `slab_scale` and `inclusion` by name as `float[size]`, after checking them."""
        settings = {"slab_scale": self.slab_scale, "inclusion": self.inclusion}
        for name, value in settings.items():
            if np.shape(value) not in ((), (size,)):
                raise ValueError(
                    f"{self._name(name)} has {len(value)} values, but the rows have {size} "
                    "features. Give one number, or one for each feature."
                )
        return {
            name: jnp.broadcast_to(as_float(value), (size,)) for name, value in settings.items()
        }
