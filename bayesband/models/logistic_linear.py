"""Clicks whose log odds are linear in the features."""

from typing import Any, ClassVar, Self

from jax import Array
from jaxtyping import Float

from bayesband.core.arms import Arms
from bayesband.core.pytrees import Frozen, Setting, setting, static
from bayesband.core.validation import POSITIVE, Domain, Key
from bayesband.inference.laplace.engine import Laplace
from bayesband.models.linear import LinearPredictor
from bayesband.models.logistic_posterior import LogisticLaplace


class LogisticLinear(LinearPredictor, Frozen):
    """A model of rewards that are 0 or 1, whose log odds are linear in the features.

        theta ~ N(0, prior_scale²)
        reward ~ Bernoulli(sigmoid(intercept + features·theta))

    Its posterior is Laplace's approximation, stepped and refitted as under `Laplace`. With
    `per_arm` each arm has a Gaussian of its own, so an update costs O(d²) for d features.

    Args:
        prior_scale: one number or `float[d]`, the prior standard deviation of each coefficient.
            With `per_arm` it may also be `float[num_arms, d]` or `float[num_arms, 1]`.
        per_arm: whether each arm has its own theta. Otherwise all share one.
        intercept: whether there is an intercept, which has the prior N(0, 5²). With `per_arm` each
            arm has its own.

    Raises:
        ValueError: if a scale is not above 0, or `per_arm` or `intercept` is not a boolean.

    >>> import bayesband as bb
    >>> arms = bb.Arms.from_features([[1, 0], [1, 1]])
    >>> bb.fit(0, bb.LogisticLinear(), arms, [0.2, 0.6], count=5000).mean(arms).tolist()
    [0.20, 0.60]
    """

    prior_scale: Setting = setting(POSITIVE, default=1.0, ndim=(0, 1, 2))
    per_arm: bool = static(default=False)
    intercept: bool = static(default=False)

    _intercept_scale: ClassVar[float] = 5.0
    runs_on_host: ClassVar[bool] = True
    reward_support: ClassVar[Domain] = Domain(
        "0 or 1", 0, 1, whole=True, remedy="For other rewards use GaussianLinear."
    )

    def __call__(self, arms: Arms, reward: Float[Array, " n"] | None = None) -> None:
        import numpyro
        from numpyro import distributions as dist

        logits = self._sample_predictor(arms)
        with numpyro.plate("row", len(arms.index)):
            numpyro.sample("reward", dist.Bernoulli(logits=logits), obs=reward)

    def prior(self, key: Key, arms: Arms, capacity: int = 0) -> Any:
        """Make the posterior before any data, as `Laplace` does.

        Args:
            key: a JAX key or a seed.
            arms: rows like those that will be played, which give the number of arms and features.
            capacity: how many rows to make space for, since they are stored for refitting.

        Returns:
            The prior, as a `Posterior`.

        Raises:
            ValueError: if the rows have no features or too many, or `prior_scale` does not fit.
        """
        self._broadcast_prior_scale(arms)
        return self._engine.prior(key, arms, capacity)

    # An agent and a game treat it as they do an engine. `core/model_binding.py` explains these.

    def for_arms(self, arms: Arms) -> Self:
        self._broadcast_prior_scale(arms)
        return self

    def outline_prior(self, key: Array, arms: Arms, capacity: int) -> Any:
        return self._engine.for_arms(arms).outline_prior(key, arms, capacity)

    @property
    def _engine(self) -> Any:
        # A subclass may define another model, whose derivatives are not known.
        is_plain = type(self).__call__ is LogisticLinear.__call__
        return LogisticLaplace(self) if is_plain else Laplace(self)
