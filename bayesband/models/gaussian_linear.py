"""Rewards linear in the features, with normal noise and a normal prior."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from bayesband.core.arms import Arms, are_known_distinct
from bayesband.core.capabilities import (
    PosteriorSupportsForget,
    PosteriorSupportsNewArms,
    PosteriorSupportsRetract,
)
from bayesband.core.protocols import Posterior, implements
from bayesband.core.pytrees import Frozen, Setting, as_setting, setting, static
from bayesband.core.regression import (
    empty_regression,
    extend_regression,
    predict_rows,
    regression_rows,
    track_arms,
)
from bayesband.core.rewards import read_factor, read_observations
from bayesband.core.validation import OPEN_PROBABILITY, POSITIVE, Key, as_key, as_size
from bayesband.models.exact import require_one_run
from bayesband.models.linear import LinearPredictor, with_intercept
from bayesband.numerics.arrays import row_dot
from bayesband.numerics.gamma_draws import sample_gamma_shift
from bayesband.numerics.noise import Noise, substream
from bayesband.numerics.products import dot_rows
from bayesband.numerics.quantiles import normal_upper_quantile, student_upper_quantile
from bayesband.numerics.ridge import Ridge
from bayesband.numerics.saved_names import saved_as
from bayesband.numerics.sums import CompensatedSum

# A rate this small lets the data set the noise, in whatever unit they come.
_TAU_SHAPE, _TAU_RATE = 1.0, 1e-6
_INTERCEPT_SCALE = 100.0
# Outcomes number their substreams from 1, so this is none of them.
_TAU_STREAM = 2**18


class GaussianLinear(LinearPredictor, Frozen):
    """A model of real rewards that are linear in the features. Its posterior is exact.

        theta ~ N(0, prior_scale²)
        reward ~ N(intercept + features·theta, noise_scale²)

    With `noise_scale=None` the noise is learnt, and is the same for all arms. The prior is then the
    conjugate normal-inverse-gamma one, and the posterior of a mean is a Student t:

        tau ~ Gamma(1, rate 10⁻⁶),   noise_scale = 1/√tau
        theta ~ N(0, (prior_scale·noise_scale)²)

    An update costs O(d²) for d features, however many came before.

    Args:
        noise_scale: one number, the known standard deviation of a reward, or None to learn it.
        prior_scale: one number or `float[d]`, the prior standard deviation of each coefficient.
            With `per_arm` it may also be `float[num_arms, d]` or `float[num_arms, 1]`.
        per_arm: whether each arm has its own theta. Otherwise all share one.
        intercept: whether there is an intercept, whose prior is N(0, (100·noise_scale)²). With
            `per_arm` each arm has its own.

    Raises:
        ValueError: if a scale is not above 0, or `per_arm` or `intercept` is not a boolean.

    >>> import bayesband as bb
    >>> arms = bb.Arms.from_features([[1, 0], [1, 1]])
    >>> bb.fit(0, bb.GaussianLinear(), arms, [0.58, 0.69]).mean(arms).tolist()
    [0.37, 0.53]
    """

    noise_scale: Setting = setting(POSITIVE, default=1.0, optional=True)
    prior_scale: Setting = setting(POSITIVE, default=1.0, ndim=(0, 1, 2))
    per_arm: bool = static(default=False)
    intercept: bool = static(default=False)

    def __call__(self, arms: Arms, reward: Float[Array, " n"] | None = None) -> None:
        import numpyro
        from numpyro import distributions as dist

        noise, unit = self.noise_scale, 1.0
        if noise is None:
            noise = unit = numpyro.sample("tau", dist.Gamma(_TAU_SHAPE, _TAU_RATE)) ** -0.5
        means = self._sample_predictor(arms, unit)
        with numpyro.plate("row", len(arms.index)):
            numpyro.sample("reward", dist.Normal(means, noise), obs=reward)

    @property
    def allows_spare_arms(self) -> bool:
        return np.ndim(self.prior_scale) < 2

    def prior(self, key: Key, arms: Arms, capacity: int | None = None) -> "LinearPosterior":
        """Make the posterior before any data.

        Args:
            key: a JAX key or a seed, which an exact prior does not use.
            arms: rows like those that will be played, which give the number of arms and features.
            capacity: ignored, since the posterior stores no rows.

        Returns:
            The prior, as a `Posterior`.

        Raises:
            ValueError: if the rows have no features or too many, or `prior_scale` does not fit.
        """
        scale = self._list_prior_scales(arms)
        size = scale.shape[-1]
        root_penalty = jnp.broadcast_to(1 / scale, (arms.num_arms, size))
        ridge = empty_regression(root_penalty, num_shared=0 if self.per_arm else size)
        zero = CompensatedSum.of(0.0)
        return LinearPosterior(
            self, ridge._replace(squares=zero) if self.noise_scale is None else ridge, zero
        )

    @property
    def _intercept_scale(self) -> Any:
        return _INTERCEPT_SCALE * (1 if self.noise_scale is None else self.noise_scale)


@saved_as("model", "ridge", "count")
@implements(Posterior, PosteriorSupportsForget, PosteriorSupportsNewArms, PosteriorSupportsRetract)
class LinearPosterior(Frozen):
    """The exact posterior of `GaussianLinear`, held as a ridge regression.

    Where the noise is learnt, the regression is in units of it, and keeps its sum of squares.
    """

    model: Any
    ridge: Any
    count: CompensatedSum

    @property
    def num_observations(self) -> Float[Array, ""]:
        return self.count.value

    @property
    def independent_given_features(self) -> bool:
        # Arms that share a learnt noise are uncorrelated, and all but independent after some rows.
        return self.model.per_arm

    @property
    def site_dims(self) -> dict[str, tuple[str, ...]]:
        return self.model._name_axes()

    def update(
        self, key: Key, played: Arms, reward: Any, *, count: Any = None, variance: Any = None
    ) -> Self:
        self._require_one_run()
        options = {"needs_variance": self._learns_noise}
        rows = read_observations(self.model, played, reward, count, variance, **options)  # type: ignore[arg-type]
        weights = self._precision * rows.count, self._precision * rows.total
        ridge = self.ridge.add(*self._read_design(played), *weights)
        if self._learns_noise:
            ridge = ridge._replace(squares=ridge.squares.plus(rows.squares.sum()))
        return self._replace(ridge=ridge, count=self.count.plus(rows.count.sum()))

    def forget(self, factor: Any, *, key: Key | None = None) -> Self:
        self._require_one_run()
        factor = read_factor(factor)
        return self._replace(ridge=self.ridge.discount(factor), count=self.count.times(factor))

    def retract(self, key: Key, played: Arms, reward: Any) -> Self:
        ridge = self.ridge.retract(*self._read_design(played), self._precision, reward)
        return self._replace(ridge=ridge, count=self.count.plus(-jnp.ones(())))

    def with_arms(self, key: Key, arms: Arms) -> Self:
        self._require_one_run()
        fresh = self.model.prior(key, arms).ridge
        return self._replace(ridge=extend_regression(self.ridge, fresh, self._read_rows(arms)))

    def track_arms(self, arms: Arms) -> Self:
        return self._replace(ridge=track_arms(self.ridge, self._read_rows(arms)))

    def sample(self, key: Key, arms: Arms) -> Float[Array, " n"]:
        (arm, features), key = self._read_design(arms), as_key(key)
        if not isinstance(self.ridge, Ridge) and self.model.per_arm and are_known_distinct(arms):
            return self.sample_each(key, arms)
        theta = self.ridge.sample(key, self._sample_unit(key))
        return row_dot(features, theta[arm]) if self.model.per_arm else dot_rows(features, theta[0])

    def sample_each(self, key: Key, arms: Arms) -> Array:
        if not self.model.per_arm:
            return self.sample(key, arms)
        (mean, width), key = self.ridge.predict_by_inverse(*self._read_design(arms)), as_key(key)
        return mean + self._sample_unit(key) * width * Noise.of(key, mean.shape).float32_normal()

    def upper_quantile(
        self, arms: Arms, tail: Any, *, key: Key | None = None
    ) -> Float[Array, " n"]:
        tail = as_setting("tail", tail, OPEN_PROBABILITY)
        mean, width = self._predict(arms)
        if not self._learns_noise:
            return mean + normal_upper_quantile(tail) * width
        shape, rate = self._tau
        return mean + student_upper_quantile(2 * shape, tail) * jnp.sqrt(rate / shape) * width

    def mean(self, arms: Arms) -> Float[Array, " n"]:
        mean, _ = self._predict(arms)
        return mean

    def deviation(self, arms: Arms) -> Array:
        _, width = self._predict(arms)
        if not self._learns_noise:
            return width
        shape, rate = self._tau
        return jnp.where(width == 0, 0, width * jnp.sqrt(rate / (shape - 1)))

    def draws(self, key: Key, num: int) -> dict[str, Array]:
        self._require_one_run()

        def draw(key: Array) -> dict[str, Array]:
            unit = self._sample_unit(key)
            theta = self.ridge.sample(key, unit)[slice(None) if self.model.per_arm else 0]
            tau = {"tau": unit**-2} if self._learns_noise else {}
            return self.model._name_coefficients(theta) | tau

        return jax.jit(jax.vmap(draw))(jax.random.split(as_key(key), as_size("num", num)))

    @property
    def _learns_noise(self) -> bool:
        return self.model.noise_scale is None

    @property
    def _precision(self) -> Any:
        """The weight of one reward in the regression."""
        return 1.0 if self._learns_noise else self.model.noise_scale**-2

    @property
    def _tau(self) -> tuple[Array, Array]:
        """The shape and the rate of the gamma posterior of a learnt noise's precision."""
        squares = jnp.maximum(self.ridge.squares.value, 0)
        return _TAU_SHAPE + self.count.value / 2, _TAU_RATE + squares / 2

    def _sample_unit(self, key: Array) -> Any:
        """Return a draw of the unit of the regression's widths. A known noise gives 1."""
        if not self._learns_noise:
            return 1.0
        shape, rate = self._tau
        shift = sample_gamma_shift(Noise.of(substream(key, _TAU_STREAM), (1,)), shape[None])[0]
        return jnp.sqrt(rate / shape) * jnp.exp(-shift / 2)

    def _read_design(self, arms: Arms) -> tuple[Array, Array]:
        """Return each row's group in the regression and its features, after checking them."""
        return regression_rows(self._read_rows(arms), self.model, self.ridge)

    def _predict(self, arms: Arms) -> tuple[Array, Array]:
        return predict_rows(self._read_rows(arms), self.model, self.ridge)

    def _read_rows(self, arms: Arms) -> Arms:
        self._require_one_run()
        return with_intercept(self.model, arms, self.ridge.num_features)

    def _require_one_run(self) -> None:
        require_one_run(jnp.shape(self.count.value))
