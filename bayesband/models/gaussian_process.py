"""Arms whose means are a smooth function of their features."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from bayesband.core.arms import Arms, features_of
from bayesband.core.pytrees import Frozen, Setting, setting, static
from bayesband.core.validation import FINITE, POSITIVE, Key, require_option
from bayesband.models.process_posterior import Fit, ProcessPosterior
from bayesband.numerics import kernel_regression
from bayesband.numerics.arrays import as_float
from bayesband.numerics.host_call import call_on_host
from bayesband.numerics.moments import Moments

MAX_ARMS, _MAX_ENTRIES = 4096, 2**26
# As a NumPyro model it needs a density, so each arm gets this share of the variance for itself.
_JITTER = 1e-8


class GaussianProcess(Frozen):
    """A model of real rewards whose means vary smoothly with the arms' features. It is exact.

        mu ~ N(prior_mean, amplitude²·kernel(features/length_scale))
        reward ~ N(mu[arm], noise_scale²)

    A list for `length_scale`, `amplitude` or `noise_scale` gives candidates. Every combination is
    equally likely at first, and the evidence weighs them. A round costs K² for each, on K arms.

    An arm keeps the features that it had at its first reward, so there can be no contexts. The
    limit is 4,096 arms, and 2²⁶ for the candidates times K². See Rasmussen and Williams, "Gaussian
    Processes for Machine Learning" (2006).

    Args:
        kernel: "rbf", "matern32", "matern52", or a function that gives the covariance of two rows
            `float[d]` in JAX's operations. The rows are first divided by the length scale.
        length_scale: one number or a list, the distance over which the means stay alike.
        amplitude: one number or a list, the prior standard deviation of a mean.
        noise_scale: one number or a list, the standard deviation of a reward.
        prior_mean: one number, what a mean is expected to be.

    Raises:
        ValueError: if the kernel is unknown, or a scale is not above 0.

    >>> import bayesband as bb
    >>> arms = bb.Arms.from_features([[0], [1], [9]])
    >>> bb.fit(0, bb.GaussianProcess("rbf"), arms.take([0]), [2]).mean(arms).tolist()
    [1.0, 0.607, 0.0]
    """

    kernel: Any = static(default="matern52")
    length_scale: Setting = setting(POSITIVE, default=1.0, ndim=(0, 1))
    amplitude: Setting = setting(POSITIVE, default=1.0, ndim=(0, 1))
    noise_scale: Setting = setting(POSITIVE, default=1.0, ndim=(0, 1))
    prior_mean: Setting = setting(FINITE, default=0.0)

    nan_advice = property(
        lambda self: (
            "A GaussianProcess needs each arm to keep its features, so it takes no contexts, and a "
            "kernel of your own must be symmetric and positive semi-definite."
        )
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.kernel):
            require_option(self._name("kernel"), self.kernel, kernel_regression.KERNELS)

    def __call__(self, arms: Arms, reward: Float[Array, " n"] | None = None) -> None:
        import numpyro
        from numpyro import distributions as dist

        noise, size = self._list_noise_scales(), arms.num_arms
        features, is_placed = self._place(arms)
        empty = Moments.empty(size, with_variance=True)
        roots = self._fit_moments(features, is_placed, empty, triangular=True).root
        which: Any = 0
        if len(noise) > 1:
            which = numpyro.sample("candidate", dist.Categorical(logits=jnp.zeros(len(noise))))
        mu = numpyro.sample("mu", dist.MultivariateNormal(self.prior_mean, scale_tril=roots[which]))
        with numpyro.plate("row", len(arms.index)):
            numpyro.sample("reward", dist.Normal(mu[arms.index], noise[which]), obs=reward)

    def prior(self, key: Key, arms: Arms, capacity: int | None = None) -> ProcessPosterior:
        """Make the posterior before any data.

        Args:
            key: a JAX key or a seed, which an exact prior does not use.
            arms: rows with features. An arm that is not among them may be given later.
            capacity: ignored, since the posterior stores no rows.

        Returns:
            The prior, as a `Posterior`.

        Raises:
            ValueError: if the rows have no features, there are too many arms or candidates, or a
                kernel of your own gives no covariance matrix.
        """
        size, candidates = arms.num_arms, len(self._list_noise_scales())
        if size > MAX_ARMS or candidates * size**2 > _MAX_ENTRIES:
            raise ValueError(
                f"GaussianProcess has {size:,} arms and {candidates:,} candidates. It takes "
                f"{MAX_ARMS:,} arms, and {_MAX_ENTRIES:,} for the candidates times the arms "
                "squared. Use a coarser grid, or fewer candidates."
            )
        moments = Moments.empty(size, with_variance=self._learns_noise)
        return ProcessPosterior.fitted(self, *self._place(arms), moments)

    # The posterior calls the rest.

    @property
    def _learns_noise(self) -> bool:
        return np.size(self.noise_scale) > 1

    def _list_noise_scales(self) -> Array:
        """Return each candidate's noise. It varies fastest, and the length scale slowest."""
        others = np.size(self.length_scale) * np.size(self.amplitude)
        return jnp.tile(as_float(self.noise_scale).ravel(), others)

    def _fit_moments(
        self, features: Array, is_placed: Array, moments: Moments, triangular: bool = False
    ) -> Fit:
        """Return each candidate's posterior, found afresh on the host."""
        kernel, size, number = self.kernel, len(features), len(self._list_noise_scales())
        scales = [
            as_float(x).ravel() for x in (self.length_scale, self.amplitude, self.noise_scale)
        ]
        if callable(kernel):
            pairwise = jax.vmap(jax.vmap(kernel, (None, 0)), (0, None))
            features = jax.vmap(lambda x: pairwise(x, x))(features / scales[0][:, None, None])
            if features.shape[1:] != (size, size):
                raise ValueError(f"{self._name('kernel')} must give one number for two rows.")

        fit = _HostFit(None if callable(kernel) else kernel, triangular)
        squares = moments.sum_of_squares.sum() if self._learns_noise else 0
        evidence = moments.count, moments.mean - self.prior_mean, squares
        shapes = (number, size), (number, size, size), (number,)
        return Fit.of(*call_on_host(fit, shapes, features, is_placed, *scales, *evidence))

    def _place(self, arms: Arms) -> tuple[Array, Array]:
        """Return a table of each arm's features, and which arms have a row to give them."""
        features = features_of(arms, self)
        table = jnp.zeros((arms.num_arms, features.shape[1])).at[arms.index].set(features)
        return table, jnp.zeros(arms.num_arms, bool).at[arms.index].set(True)


@dataclass(frozen=True)
class _HostFit:
    """The arrays of a `Fit`, under the kernel of this name, with triangular roots if asked."""

    kernel: str | None
    triangular: bool

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        found = zip(*_fit_candidates(self.kernel, *arrays), strict=True)
        centre, root, log_evidence = map(np.array, found)
        if self.triangular and np.isfinite(root).all():
            jitter = 1 + _JITTER * np.eye(root.shape[1])
            root = np.linalg.cholesky(root @ root.swapaxes(1, 2) * jitter)
        return [centre, root, log_evidence - log_evidence.max()]


def _fit_candidates(kernel: str | None, table: np.ndarray, *arrays: np.ndarray) -> Iterator[tuple]:
    """Yield each candidate's centre, square root and log evidence.

    `table` holds the features for a named kernel, and otherwise a matrix for each length scale.
    """
    is_placed, lengths, amplitudes, noises, count, mean, squares = arrays
    size, is_placed = len(count), is_placed > 0
    for at, length in enumerate(lengths):
        # An arm whose features are not known yet is independent of the others.
        unit = np.eye(size)[:, ~is_placed]
        if is_placed.any():
            if kernel is None:
                known = kernel_regression.root_of_matrix(table[at][np.ix_(is_placed, is_placed)])
            else:
                known = kernel_regression.root_of_named(kernel, table[is_placed] / length)
            unit = np.pad(unit, ((0, 0), (known.shape[1], 0)))
            unit[is_placed, : known.shape[1]] = known
        for amplitude, noise in itertools.product(amplitudes, noises):
            centre, root, evidence = kernel_regression.condition(
                amplitude * unit, count / noise**2, mean
            )
            evidence -= count.sum() * np.log(noise) + squares / (2 * noise**2)
            yield centre, np.pad(root, ((0, 0), (0, size - root.shape[1]))), evidence
