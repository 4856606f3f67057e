"""What NUTS and Gibbs share: their settings, and a first posterior made of prior draws."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from bayesband.core.arms import Arms
from bayesband.core.observations import Observations
from bayesband.core.pytrees import static
from bayesband.core.validation import as_size
from bayesband.inference.density import Density
from bayesband.inference.diagnostics import Health, split_r_hat
from bayesband.inference.engine import Engine
from bayesband.inference.mcmc.posterior import WIDTH, Fit, SampledPosterior
from bayesband.inference.tracing.sites import Parameters
from bayesband.numerics.backend import host_or_jit, take, xp
from bayesband.numerics.noise import fold_in, split_key_data
from bayesband.numerics.weighted import max_reliable_z


class Sampler(Engine):
    """An engine that runs Markov chains. A subclass defines `_init_chains` and `_run`."""

    num_chains: int = static(default=4)
    num_draws: int = static(default=250)
    num_warmup: int = static(default=150)
    refit_every: int = static(default=25)

    _takes_variance: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        least = {"num_chains": 1, "num_draws": 4, "num_warmup": 1, "refit_every": 1}
        self._set(**{n: as_size(self._name(n), getattr(self, n), least=least[n]) for n in least})

    def check_model(self) -> None:
        """Take any model that can be traced."""

    def first_posterior(self, key: Array) -> Any:
        return self._draw_first_posterior(key)

    def _init_chains(self, key: Array, draws: Parameters) -> Any:
        """Return the chains before their first pass, given a draw of the prior for each."""
        raise NotImplementedError

    def _prepare_rows(self, rows: Observations) -> Any:
        """Return the stored rows in the form that `_run` takes."""
        return rows

    def _run(self, key: Array, chains: Any, rows: Any, probes: Arms) -> Fit:
        """Make one pass. It is judged by the mean rewards of `probes`."""
        raise NotImplementedError

    def _count_points(self) -> int:
        return self.num_chains * self.num_draws

    def _make_blank_statistics(self) -> dict[str, Array]:
        return {}

    def _find_r_hat(self, points: Parameters, probes: Arms) -> Array:
        """Return the R-hat of the mean rewards. Chains may well differ in what no policy reads."""
        size = self.num_chains * self.num_draws
        draws = {name: jnp.moveaxis(values[:size], 0, -1) for name, values in points.items()}
        means = Density(self.structure, self.model, WIDTH).all_means(draws, probes)
        return split_r_hat(means.T.reshape(self.num_chains, self.num_draws, -1))

    @host_or_jit
    def _draw_first_posterior(self, key: Array) -> SampledPosterior:
        structure, size = self.structure, self._count_points()
        density = Density(structure, self.model, WIDTH)
        if structure.is_proper:
            position = density.draw_prior(split_key_data(key, size))
        else:
            position, _ = structure.make_zeros(size)
        points = jax.tree.map(lambda x: xp.moveaxis(x, -1, 0), density.constrain(position))
        fit = Fit(
            chains=self._init_chains(fold_in(key, size), take(points, slice(self.num_chains))),
            points=points,
            log_weights=xp.zeros(size),
            max_z=xp.full((), max_reliable_z(size), float),
            statistics=self._make_blank_statistics(),
            r_hat=xp.ones(()),
        )
        return SampledPosterior(
            self,
            log_weights=fit.log_weights,
            fit=fit,
            rows_fitted=xp.zeros((), int),
            rows_due=xp.ones((), int),
            is_proper=xp.array(structure.is_proper),
            health=Health.unused(),
        )
