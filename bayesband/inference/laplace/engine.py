"""Any smooth NumPyro model as an inference, by Laplace's approximation."""

from typing import Any

from jax import Array

from bayesband.core.arms import Arms
from bayesband.core.pytrees import static
from bayesband.inference.engine import Engine
from bayesband.inference.laplace.posterior import GaussianPosterior

MAX_PARAMETERS = 4096


class Laplace(Engine):
    """Posteriors of a model `model(arms, reward=None)` with continuous sites, as one Gaussian.

    The Gaussian is on the unconstrained scale. Each row moves and narrows it by a rank-one step,
    and each time the evidence has grown by half or so it is refitted at the mode. Means are read
    through the linearised model, on the link's scale. After Chapelle and Li, "An Empirical
    Evaluation of Thompson Sampling" (2011), and Immer, Korzepa and Bauer, "Improving Predictions of
    Bayesian Neural Nets via Local Linearization" (2021).

    Args:
        model: the NumPyro model. Its prior must have a mode.
        refit: False keeps no rows, so memory and the time of a round are constant. Nothing then
            corrects or checks the steps.

    Raises:
        ValueError: if `model` is not a function.

    >>> import numpyro, numpyro.distributions as dist, bayesband as bb
    >>> def model(arms, reward=None):
    ...     theta = numpyro.sample("theta", dist.Normal(0, 1).expand([2]))
    ...     numpyro.sample("reward", dist.Normal(arms.features @ theta, 1), obs=reward)
    >>> arms = bb.Arms.from_features([[1, 0], [1, 1]])
    >>> bb.fit(0, bb.Laplace(model), arms, [0.58, 0.69]).mean(arms).tolist()
    [0.37, 0.53]
    """

    refit: bool = static(default=True)

    @property
    def runs_on_host(self) -> bool:  # type: ignore[override]
        # Without refits a whole round is small enough to compile.
        return self.refit

    def check_model(self) -> None:
        """Refuse discrete sites, an improper prior, or too many parameters."""
        super().check_model()
        structure = self.structure
        if not structure.is_proper:
            raise ValueError(
                "Laplace starts from the prior's mode, and this prior is improper. "
                "Give every latent site a proper distribution, or use NUTS."
            )
        if structure.num_coordinates > MAX_PARAMETERS:
            raise ValueError(
                f"The model has {structure.num_coordinates:,} parameters, and Laplace takes "
                f"{MAX_PARAMETERS:,}, since it holds their covariance. Use NUTS, or a smaller one."
            )
        if not (self.refit or structure.link):
            raise ValueError(
                "Without refits, Laplace needs a reward that is Bernoulli, binomial, Poisson, "
                "exponential or normal, with no mask, factor or further outcome. "
                "Use refit=True, or SMC."
            )

    def first_posterior(self, key: Array) -> Any:
        return GaussianPosterior.placeholder(self)

    def _make_buffer(self, arms: Arms, capacity: int) -> Any:
        return super()._make_buffer(arms, capacity) if self.refit else None
