"""The base of exact models of independent arms, and the posterior that all of them share."""

import abc
import dataclasses
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from bayesband.core.arms import Arms, extend_arms, per_arm, per_row, require_same_arms, take_arms
from bayesband.core.capabilities import (
    PosteriorSupportsForget,
    PosteriorSupportsNewArms,
    PosteriorSupportsRestart,
    PosteriorSupportsRetract,
)
from bayesband.core.observations import Observations
from bayesband.core.protocols import Posterior, implements
from bayesband.core.pytrees import Frozen, as_setting, setting
from bayesband.core.rewards import read_factor, read_observations
from bayesband.core.validation import FINITE, OPEN_PROBABILITY, Domain, Key, as_key, as_size
from bayesband.core.wrappers import available_if
from bayesband.numerics.moments import Moments
from bayesband.numerics.noise import Noise
from bayesband.numerics.saved_names import saved_as


class ExactModel(Frozen, abc.ABC):
    """A base for a model in which each arm's posterior depends only on that arm's `Moments`.

    A subclass defines `posterior_mean`, `posterior_upper_quantile` and `sample_posterior`. They
    describe the posterior of an arm's mean reward, element by element, and run under `jit` and
    `vmap`. The base checks the rewards and keeps the moments. Its posteriors can forget, retract,
    restart, take new arms and be saved.

    Every field that is neither `static` nor a `bool` is a setting: one finite number, or one for
    each arm. The methods see it as a number or as an array that lines up with the moments.

    A subclass may also define `reward_support`, `posterior_std`, `needs_variance = True` if it
    reads the moments' variance, and `__call__(arms, reward=None)` to be a NumPyro model too.
    """

    needs_variance: ClassVar[bool] = False
    _family: ClassVar[str | None] = None  # It names an exponential family of one parameter.

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for field in dataclasses.fields(cls):
            if not field.metadata and field.type not in (bool, "bool"):
                field.metadata = setting(FINITE, ndim=(0, 1)).metadata

    @abc.abstractmethod
    def posterior_mean(self, moments: Moments) -> Float[Array, " k"]:
        """Find the posterior mean of each arm's mean reward.

        Args:
            moments: the evidence of `k` arms. A count may be 0 or, after forgetting, a fraction.

        Returns:
            `float[k]`, the means. One is not finite for an arm whose posterior has no mean.
        """

    @abc.abstractmethod
    def posterior_upper_quantile(
        self, moments: Moments, tail: Float[Array, ""]
    ) -> Float[Array, " k"]:
        """Find the value that each arm's mean reward exceeds with posterior probability `tail`.

        Args:
            moments: the evidence of `k` arms.
            tail: `float[]`, above 0 and below 1. It may be so small that `1 - tail` rounds to 1.

        Returns:
            `float[k]`, the quantiles. One is +inf for an arm whose posterior is still improper.
        """

    @abc.abstractmethod
    def sample_posterior(self, key: Array, moments: Moments) -> dict[str, Float[Array, " k"]]:
        """Draw each arm's parameters once from its posterior, independently of the other arms.

        Args:
            key: a JAX key.
            moments: the evidence of `k` arms.

        Returns:
            `float[k]` for each site by name. The site "mu" must be there, and is the mean reward.
        """

    def posterior_std(self, moments: Moments) -> Float[Array, " k"]:
        """Find the posterior standard deviation of each arm's mean reward.

        A subclass need not define this. `TSUCB` then takes the spread from two quantiles.

        Args:
            moments: the evidence of `k` arms.

        Returns:
            `float[k]`, the standard deviations. One is +inf for an arm whose posterior has none.

        Raises:
            NotImplementedError: if the model does not define it.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define posterior_std().")

    @property
    def reward_support(self) -> Domain:
        """The rewards that the model accepts, which by default are all finite numbers."""
        return FINITE

    def prior(self, key: Key, arms: Arms, capacity: int | None = None) -> "ExactPosterior":
        """Make the posterior before any data.

        Args:
            key: a JAX key or a seed, which an exact prior does not use.
            arms: rows like those that will be played, which give the number of arms.
            capacity: ignored, since the posterior stores no rows.

        Returns:
            The prior, as a `Posterior`.

        Raises:
            ValueError: if a setting is for another number of arms.
        """
        self._broadcast_settings(arms)
        moments = Moments.empty(arms.num_arms, with_variance=self.needs_variance)
        return ExactPosterior(self, moments)

    @property
    def allows_spare_arms(self) -> bool:
        return not any(map(jnp.ndim, jax.tree.leaves(self)))

    @property
    def supports_downdate(self) -> bool:
        return not self.needs_variance

    def _broadcast_settings(self, arms: Arms) -> dict[str, Array]:
        """Return each setting by name as `float[num_arms]`, after checking its length."""
        return {
            path[0].name: per_arm(self._name(path[0].name), value, arms.num_arms)
            for path, value in jax.tree.leaves_with_path(self)
        }

    def _read_rows(
        self, key: Key, played: Arms, reward: Any, count: Any, variance: Any
    ) -> Observations:
        """Check the arguments of an update, and return the rows that it adds to the moments."""
        return read_observations(
            self, played, reward, count, variance, needs_variance=self.needs_variance
        )

    def _retract(self, moments: Moments, arm: Array, reward: Array) -> Moments:
        """Return the moments without one reward, or with a NaN if it cannot have been observed."""
        support = self.reward_support
        return moments.retract(arm, reward, support.low, support.high)

    def _sample_rows(self, key: Array, moments: Moments, arms: Arms) -> Array:
        """Return one joint draw of the mean rewards of `arms`."""
        return per_row(self._sample_sites(key, moments)["mu"], arms)

    def _sample_sites(self, key: Array, moments: Moments) -> dict[str, Array]:
        """Return `sample_posterior`, after checking that it draws a mean reward for each arm."""
        sites = self.sample_posterior(key, moments)
        if not isinstance(sites, dict) or "mu" not in sites:
            raise ValueError(
                f'{self._name("sample_posterior")} must return a dict in which "mu" is the mean '
                "reward of each arm."
            )
        self._require_per_arm("sample_posterior", sites["mu"], moments)
        return sites

    def _require_per_arm(self, method: str, values: Array, moments: Moments) -> Array:
        """Return what a subclass's method gave, after checking that it has a value for each arm."""
        if jnp.shape(values) != moments.count.shape:
            raise ValueError(
                f"{self._name(method)} gave shape {jnp.shape(values)} for {len(moments.count)} "
                "arms. It must give one value for each, in the shape of moments.count."
            )
        return values

    def _smoothness(self) -> Array | None:
        """Return the posterior's `hints.smoothness`, which small prior shapes lower."""
        return None

    def _find_collapsed(self, moments: Moments) -> Array:
        """Return which arms have a posterior of no width."""
        return jnp.zeros(moments.count.shape, bool)


class BuiltInExactModel(ExactModel):
    """An exact model that draws from `Noise`, so that it can draw a few arms without the rest."""

    def sample_posterior(self, key: Array, moments: Moments) -> dict[str, Float[Array, " k"]]:
        return self._sample_from_noise(Noise.of(key, moments.count.shape), moments)

    @abc.abstractmethod
    def _sample_from_noise(self, noise: Noise, moments: Moments) -> dict[str, Array]:
        """Return what `sample_posterior` does, with one element of `noise` for each arm."""

    def _sample_rows(self, key: Array, moments: Moments, arms: Arms) -> Array:
        if type(self).sample_posterior is not BuiltInExactModel.sample_posterior:
            return super()._sample_rows(key, moments, arms)
        model, moments = take_arms((self, moments), arms)
        noise = Noise.of(key)._replace(element=arms.index.astype("uint32"))
        return model._sample_from_noise(noise, moments)["mu"]


@saved_as("model", "moments")
@implements(
    Posterior,
    PosteriorSupportsForget,
    PosteriorSupportsNewArms,
    PosteriorSupportsRestart,
    PosteriorSupportsRetract,
)
class ExactPosterior(Frozen):
    """The posterior of an `ExactModel`.

    The prior stays in `model` and the evidence in `moments`, so forgetting leaves the prior whole.
    """

    model: ExactModel
    moments: Moments

    independent: ClassVar[bool] = True

    @property
    def num_observations(self) -> Float[Array, ""]:
        return self.moments.count.sum(axis=-1)

    def update(
        self, key: Key, played: Arms, reward: Any, *, count: Any = None, variance: Any = None
    ) -> Self:
        self._require_one_run()
        require_same_arms(played, len(self.moments.count))
        rows = self.model._read_rows(key, played, reward, count, variance)
        moments = self.moments.add(rows.arm, rows.count, rows.total, rows.squares)
        return self._replace(moments=moments)

    def sample(self, key: Key, arms: Arms) -> Float[Array, " n"]:
        self._require_one_run()
        if len(arms.index) < arms.num_arms:
            return self._sample_rows(as_key(key), arms)
        return per_row(self._sample_sites(as_key(key))["mu"], arms)

    def upper_quantile(
        self, arms: Arms, tail: Any, *, key: Key | None = None
    ) -> Float[Array, " n"]:
        self._require_one_run()
        tail = as_setting("tail", tail, OPEN_PROBABILITY)
        is_subset = len(arms.index) < arms.num_arms
        model, moments = self.model, self.moments
        if is_subset:
            model, moments = take_arms((model, moments), arms)
        quantiles = model.posterior_upper_quantile(moments, tail)
        model._require_per_arm("posterior_upper_quantile", quantiles, moments)
        return quantiles if is_subset else per_row(quantiles, arms)

    def mean(self, arms: Arms) -> Float[Array, " n"]:
        self._require_one_run()
        means = self.model.posterior_mean(self.moments)
        return per_row(self.model._require_per_arm("posterior_mean", means, self.moments), arms)

    def draws(self, key: Key, num: int) -> dict[str, Array]:
        self._require_one_run()
        return jax.vmap(self._sample_sites)(jax.random.split(as_key(key), as_size("num", num)))

    def forget(self, factor: Any, *, key: Key | None = None) -> Self:
        return self._replace(moments=self.moments.discount(read_factor(factor)))

    def with_arms(self, key: Key, arms: Arms) -> Self:
        self._require_one_run()
        return self._replace(moments=extend_arms(self.moments, self.model.prior(key, arms).moments))

    def retract(self, key: Key, played: Arms, reward: Any) -> Self:
        self._require_one_run()
        return self._replace(moments=self.model._retract(self.moments, played.index[0], reward[0]))

    def restart(self, arms: Bool[Array, " num_arms"]) -> Self:
        return self._replace(moments=self.moments.discount(1.0 - arms))

    # The members from here to `collapsed` are described in `core/hints.py`.

    @available_if(lambda self: type(self.model).posterior_std is not ExactModel.posterior_std)
    def deviation(self, arms: Arms) -> Array:
        self._require_one_run()
        stds = self.model.posterior_std(self.moments)
        return per_row(self.model._require_per_arm("posterior_std", stds, self.moments), arms)

    @available_if(lambda self: self.model._family)
    def family_sample(self, arms: Arms) -> tuple[Any, Array, Array]:
        counts, means = take_arms((self.moments.count, self.moments.mean), arms)
        return self.model._family, counts, means

    def downdate(self, arm: Array, reward: Array, size: Array) -> Self:
        self._require_one_run()
        return self._replace(moments=self.moments.downdate(arm, reward, size))

    @jax.jit
    def subset(self, arms: Arms) -> Self:
        self._require_one_run()
        model, moments = take_arms((self.model, self.moments), arms)
        return self._replace(model=model, moments=moments)

    @property
    def site_dims(self) -> dict[str, tuple[str, ...]]:
        self._require_one_run()
        return dict.fromkeys(jax.eval_shape(self._sample_sites, as_key(0)), ("arm",))

    @property
    def smoothness(self) -> Array | None:
        return self.model._smoothness()

    @property
    def collapsed(self) -> Array:
        return self.model._find_collapsed(self.moments)

    def _require_one_run(self) -> None:
        require_one_run(self.moments.count.shape[:-1])

    @jax.jit
    def _sample_sites(self, key: Array) -> dict[str, Array]:
        return self.model._sample_sites(key, self.moments)

    @jax.jit
    def _sample_rows(self, key: Array, arms: Arms) -> Array:
        return self.model._sample_rows(key, self.moments, arms)


def require_one_run(batch_shape: tuple[int, ...]) -> None:
    """Refuse a posterior whose arrays have leading axes of runs, which could pass for arms."""
    if batch_shape:
        raise ValueError(
            f"This posterior holds a batch of runs, of shape {batch_shape}. Read each run with "
            "jax.vmap, as in jax.vmap(lambda run: run.mean(arms))(posterior), or take one with "
            "jax.tree.map(lambda x: x[0], posterior)."
        )
