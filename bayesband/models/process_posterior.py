"""The posterior of a Gaussian process over arms: a Gaussian for each candidate.

Each arm's moments are the evidence, and the Gaussians follow from them. A reward moves these by a
rank-one step. They are found afresh after any other change, and before rounding can add up.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from bayesband.core.arms import Arms, features_of, per_row, require_same_arms
from bayesband.core.capabilities import (
    PosteriorSupportsForget,
    PosteriorSupportsNewArms,
    PosteriorSupportsRetract,
)
from bayesband.core.protocols import Posterior, implements
from bayesband.core.pytrees import Frozen, as_setting
from bayesband.core.rewards import read_factor, read_observations
from bayesband.core.validation import OPEN_PROBABILITY, Key, as_key, as_size, is_traced
from bayesband.models.exact import require_one_run
from bayesband.numerics.arrays import fold_rows, matmul
from bayesband.numerics.backend import apply_in_place_if
from bayesband.numerics.covariance_root import MIN_VARIANCE_LEFT, RootStep
from bayesband.numerics.moments import Moments
from bayesband.numerics.noise import Noise
from bayesband.numerics.quantiles import normal_upper_quantile
from bayesband.numerics.saved_names import saved_as
from bayesband.numerics.subsets import mixture_upper_quantile

# Each step rounds a root by about 6e-8 of itself.
_STEPS_TO_REFIT = 2**15
# Runs with a larger state than this push each other out of a CPU's cache.
_MAX_BATCHED_ENTRIES = 2**16


@saved_as("centre", "root", "log_evidence", "variances")
class Fit(NamedTuple):
    """The Gaussians of the candidates, which are the first axis of each array.

    Attributes:
        centre: `float[K]`, the arms' means less the prior's.
        root: `float[K, K]`, a root of their covariance.
        log_evidence: `float[]`, up to a term that all candidates share.
        variances: `float[2, K]`, the arms' variances now, and when last summed from the root.
    """

    centre: Array
    root: Array
    log_evidence: Array
    variances: Array

    @classmethod
    def of(cls, centre: Array, root: Array, log_evidence: Array) -> "Fit":
        variances = (root * root).sum(axis=2)
        return cls(centre, root, log_evidence, jnp.stack([variances, variances], axis=1))

    def add(self, noise: Array, arm: Array, count: Array, mean: Array, squares: Array) -> "Fit":
        """Return one candidate after some rewards of one arm."""
        weight = jnp.sqrt(count) / noise
        whitened = weight * self.root[arm]
        gain, leverage = matmul(self.root, whitened), (whitened**2).sum()
        step, scale = (
            RootStep.find(lambda at: self.root[:, at], whitened, gain, leverage),
            jax.lax.rsqrt(1 + leverage),
        )
        surprise = (mean - self.centre[arm]) * weight * scale
        loss = (jnp.log1p(leverage) + surprise**2 + squares / noise**2) / 2 + count * jnp.log(noise)
        root = step.replace_column(step.subtract_from(self.root))
        variances = self.variances.at[0].add(-((gain * scale) ** 2))
        return Fit(self.centre + gain * scale * surprise, root, self.log_evidence - loss, variances)


@saved_as("model", "features", "is_placed", "moments", "fit", "steps")
@implements(Posterior, PosteriorSupportsForget, PosteriorSupportsNewArms, PosteriorSupportsRetract)
class ProcessPosterior(Frozen):
    """The exact posterior of `GaussianProcess`. `is_placed` marks arms whose features are known."""

    model: Any
    features: Array
    is_placed: Array
    moments: Moments
    fit: Fit
    steps: Array

    @classmethod
    def fitted(cls, model: Any, features: Array, is_placed: Array, moments: Moments) -> Self:
        """Return the posterior of these moments."""
        fit = model._fit_moments(features, is_placed, moments)
        if not is_traced(fit) and np.isnan(fit.root).any() and not np.isnan(moments.count).any():
            raise ValueError(
                f"{model._name('kernel')} gives no covariance matrix for these arms. It must be "
                "finite, symmetric and positive semi-definite."
            )
        return cls(model, features, is_placed, moments, fit, jnp.zeros((), int))

    @property
    def num_observations(self) -> Float[Array, ""]:
        return self.moments.count.sum(axis=-1)

    def update(
        self, key: Key, played: Arms, reward: Any, *, count: Any = None, variance: Any = None
    ) -> Self:
        model = self.model
        rows = read_observations(
            model, played, reward, count, variance, needs_variance=model._learns_noise
        )
        placed, is_valid = self._place(played, rows.count != 0)
        count = jnp.where(is_valid, rows.count, jnp.nan)
        return placed._add(rows.arm, count, rows.total, rows.squares)

    def forget(self, factor: Any, *, key: Key | None = None) -> Self:
        require_one_run(jnp.shape(self.moments.count)[:-1])
        return self._refit(self.moments.discount(read_factor(factor)))

    def retract(self, key: Key, played: Arms, reward: Any) -> Self:
        return self._refit(self.moments.retract(played.index[0], reward[0], -np.inf, np.inf))

    def with_arms(self, key: Key, arms: Arms) -> Self:
        def pad(values: Array) -> Array:
            return jnp.pad(
                values, [(0, arms.num_arms - len(values))] + [(0, 0)] * (values.ndim - 1)
            )

        require_one_run(jnp.shape(self.moments.count)[:-1])
        features, is_placed, moments = jax.tree.map(
            pad, (self.features, self.is_placed, self.moments)
        )
        wider = self._replace(features=features, is_placed=is_placed, moments=moments)
        features, is_placed, _ = wider._find_places(arms, arms.index >= len(self.features))
        return self.fitted(self.model, features, is_placed, moments)

    def sample(self, key: Key, arms: Arms) -> Float[Array, " n"]:
        return self._read(arms, lambda fit: _sample(as_key(key), fit)[1]) + self.model.prior_mean

    def upper_quantile(
        self, arms: Arms, tail: Any, *, key: Key | None = None
    ) -> Float[Array, " n"]:
        tail = as_setting("tail", tail, OPEN_PROBABILITY)
        return self._read(arms, lambda fit: _upper_quantile(fit, tail)) + self.model.prior_mean

    def mean(self, arms: Arms) -> Float[Array, " n"]:
        return self._read(arms, _mean) + self.model.prior_mean

    def draws(self, key: Key, num: int) -> dict[str, Array]:
        require_one_run(jnp.shape(self.moments.count)[:-1])
        keys = jax.random.split(as_key(key), as_size("num", num))
        which, mu = jax.vmap(_sample, (0, None))(keys, self.fit)
        candidate = {"candidate": which} if len(self.fit.centre) > 1 else {}
        return {"mu": mu + self.model.prior_mean} | candidate

    # These three are described in `core/hints.py`.

    def deviation(self, arms: Arms) -> Array:
        return self._read(arms, _deviation)

    @property
    def site_dims(self) -> dict[str, tuple[str, ...]]:
        return {"mu": ("arm",)}

    @property
    def prefers_unbatched(self) -> bool:
        return self.fit.root.size > _MAX_BATCHED_ENTRIES

    @jax.jit
    def _add(self, arm: Array, count: Array, total: Array, squares: Array) -> Self:
        def add_row(fit: Fit, row: tuple[Array, ...]) -> Fit:
            if len(noise) == 1:
                one = jax.tree.map(lambda x: x[0], fit).add(noise[0], *row)
                fit = jax.tree.map(lambda x: x[None], one)
            else:
                fit = jax.vmap(lambda one, noise: one.add(noise, *row))(fit, noise)
            return fit._replace(log_evidence=fit.log_evidence - fit.log_evidence.max())

        moments, noise = (
            self.moments.add(arm, count, total, squares),
            self.model._list_noise_scales(),
        )
        if len(arm) > len(self.features):
            new = Moments.empty(len(self.features), with_variance=True).add(
                arm, count, total, squares
            )
            arm, count, total = jnp.arange(len(new.count)), new.count, new.total
            squares = new.sum_of_squares
        mean = total / jnp.where(count > 0, count, 1) - self.model.prior_mean
        fit = fold_rows(add_row, self.fit, (arm, count, mean, squares))
        is_rough = (fit.variances[:, 0] < MIN_VARIANCE_LEFT * fit.variances[:, 1]).any()
        fit = apply_in_place_if(is_rough, lambda fit: Fit.of(*fit[:3]), fit)
        steps = self.steps + len(arm)
        is_due = steps >= _STEPS_TO_REFIT
        fit = apply_in_place_if(is_due, lambda _: self._refit(moments).fit, fit)
        return self._replace(moments=moments, fit=fit, steps=jnp.where(is_due, 0, steps))

    def _refit(self, moments: Moments) -> Self:
        return self.fitted(self.model, self.features, self.is_placed, moments)

    def _find_places(self, arms: Arms, is_real: Any) -> tuple[Array, Array, Array]:
        """Return the features with those of the rows, the placed arms, and whether the rows fit.

        Only an arm without rewards may move.
        """
        require_one_run(jnp.shape(self.moments.count)[:-1])
        require_same_arms(arms, size := len(self.features))
        rows = features_of(arms, self.model, self.features.shape[1])
        at = jnp.where(is_real & (self.moments.count[arms.index] == 0), arms.index, size)
        features = self.features.at[at].set(rows, mode="drop")
        fits = (features[arms.index] == rows).all(axis=1) | jnp.logical_not(is_real)
        if not is_traced(fits) and not fits.all():
            raise ValueError(
                f"Row {int(fits.argmin())} gives its arm other features than the arm has had. A "
                "GaussianProcess takes no contexts: give each point an arm of its own."
            )
        return features, self.is_placed.at[at].set(True, mode="drop"), fits.all()

    def _has_moved(self, arms: Arms, is_real: Any) -> Array:
        require_one_run(jnp.shape(self.moments.count)[:-1])
        rows = features_of(arms, self.model, self.features.shape[1])
        is_same = per_row(self.is_placed, arms) & (per_row(self.features, arms) == rows).all(axis=1)
        return (~is_same & is_real).any()

    def _move(self, arms: Arms, is_real: Any) -> tuple[Array, Array, Fit, Array]:
        """Return what `_find_places` does, with the fit at those features before the last item."""
        features, is_placed, fits = self._find_places(arms, is_real)
        fit = self.fitted(self.model, features, is_placed, self.moments).fit
        return features, is_placed, fit, fits

    def _place(self, arms: Arms, is_real: Any) -> tuple[Self, Any]:
        """Return the posterior in which the arms have the rows' features, and whether they can."""
        unmoved = self.features, self.is_placed, self.fit, jnp.array(True)
        features, is_placed, fit, fits = _apply_if(
            self._has_moved(arms, is_real), lambda _: self._move(arms, is_real), unmoved
        )
        return self._replace(features=features, is_placed=is_placed, fit=fit), fits

    def _read(self, arms: Arms, read: Any) -> Array:
        """Return the rows' share of `read(fit)`, which gives a value for each arm."""

        def read_moved(_: Array) -> Array:
            _, _, fit, fits = self._move(arms, True)
            return jnp.where(fits, read(fit), jnp.nan)

        return per_row(_apply_if(self._has_moved(arms, True), read_moved, read(self.fit)), arms)


def _apply_if(wanted: Array, step: Any, state: Any) -> Any:
    """Apply the step at once if it is known to be wanted, so that it can raise its errors."""
    if is_traced(wanted):
        return apply_in_place_if(wanted, step, state)
    return step(state) if wanted else state


@jax.jit
def _sample(key: Array, fit: Fit) -> tuple[Array, Array]:
    """Return a candidate, and a draw of its means less the prior's."""
    number, size = fit.centre.shape
    which: Any = 0
    if number > 1:
        which = jnp.argmax(
            fit.log_evidence - jnp.log(-jnp.log(Noise.of(key, (number,)).uniform(1)))
        )
    # Selecting among the candidates' draws spares a batch of draws a copy of the root for each.
    draws = fit.centre + matmul(fit.root, Noise.of(key, (size,)).normal())
    return which, draws[which]


@jax.jit
def _mean(fit: Fit) -> Array:
    return matmul(jax.nn.softmax(fit.log_evidence), fit.centre)


@jax.jit
def _deviation(fit: Fit) -> Array:
    variances = fit.variances[:, 0] + (fit.centre - _mean(fit)) ** 2
    return jnp.sqrt(matmul(jax.nn.softmax(fit.log_evidence), variances))


@jax.jit
def _upper_quantile(fit: Fit, tail: Array) -> Array:
    widths = jnp.sqrt(fit.variances[:, 0])
    if len(widths) == 1:
        return fit.centre[0] + normal_upper_quantile(tail) * widths[0]
    weights = jax.nn.softmax(fit.log_evidence)
    return jax.vmap(mixture_upper_quantile, (1, 1, None, None))(fit.centre, widths, weights, tail)
