"""Gibbs sampling, for a model that supplies its own sweep."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from bayesband.core import hints
from bayesband.core.arms import Arms
from bayesband.core.capabilities import SupportsSweep, supports
from bayesband.core.jit_arguments import code_digest
from bayesband.core.observations import Observations
from bayesband.core.pytrees import derived, static
from bayesband.core.row_buffer import RowBuffer
from bayesband.core.validation import Key, as_key
from bayesband.inference.density import Density
from bayesband.inference.mcmc.engine import Sampler
from bayesband.inference.mcmc.posterior import Fit
from bayesband.inference.tracing.latents import zero_position
from bayesband.inference.tracing.sites import NUMPYRO_LOCK, Parameters
from bayesband.numerics.weighted import max_reliable_z

_DRAWS, _COLLAPSED_DRAWS = 250, 16


class Gibbs(Sampler):
    """Posteriors of `SpikeSlabLinear`, or of any model that has a `sweep`.

    `model.sweep(key, parameters, played, reward, count)` takes a dict of the latent sites' values
    and returns it with each redrawn from its conditional posterior. It must trace, and must ignore
    rows whose `count` is 0. It gets any further outcomes by keyword, as the model does. Fits are
    scheduled and reweighted as for `NUTS`.

    `SpikeSlabLinear` is collapsed: only its indicators are swept, after every update, and each
    sweep yields a whole normal for every arm. It needs few draws, and `refit_every` does not apply.

    Args:
        model: the NumPyro model.
        num_chains: how many chains to run.
        num_draws: the sweeps kept in each chain. None is 250, or 16 for a collapsed model.
        num_warmup: the sweeps that are dropped at the start of each pass.
        refit_every: the most rows between fits.

    Raises:
        ValueError: if `model` has no sweep, or a setting is out of range.

    >>> import bayesband as bb
    >>> arms = bb.Arms.from_features([[1, 0], [0, 1]])
    >>> posterior = bb.fit(0, bb.Gibbs(bb.SpikeSlabLinear()), arms, [2, 0], count=10_000)
    >>> posterior.mean(arms).tolist()
    [2.00, 0.00]
    """

    num_draws: Any = static(default=None)
    sweep_digest: Any = derived()

    def __post_init__(self) -> None:
        collapsed = hints.collapsed_prior(self.model) is not None
        if self.num_draws is None:
            self._set(num_draws=_COLLAPSED_DRAWS if collapsed else _DRAWS)
        super().__post_init__()
        self._set(sweep_digest=None)
        if not (collapsed or self._sweep):
            raise ValueError(
                "Gibbs's model has no sweep(key, parameters, played, reward, count). "
                "Give it one, or use NUTS, which needs none and takes discrete sites too."
            )

    def prior(self, key: Key, arms: Arms, capacity: int) -> Any:
        if hints.collapsed_prior(self.model) is not None:
            sizes = self.num_chains, self.num_draws, self.num_warmup
            return self.model.collapsed_prior(as_key(key), arms, *sizes)
        return super().prior(key, arms, capacity)

    @property
    def runs_on_host(self) -> bool:  # type: ignore[override]
        return hints.collapsed_prior(self.model) is None

    def outline_prior(self, key: Array, arms: Arms, capacity: int) -> Any:
        outline = super().outline_prior if self.runs_on_host else self.prior
        return outline(key, arms, capacity)

    def for_arms(self, arms: Arms) -> Self:
        bound = super().for_arms(arms) if self.runs_on_host else self
        return self if bound is self else bound._hash_sweep(arms)

    def _hash_sweep(self, arms: Arms) -> Self:
        """Return the engine with a digest of the sweep, which is the user's code too."""
        density = Density(self.structure, self.model)
        examples = jax.eval_shape(
            lambda: (
                density.constrain(zero_position(self.structure.latents)),
                RowBuffer.empty(arms, 32, outcomes=self.structure.outcome_names).rows,
            )
        )

        def sweep(key: Array, model: Any, parameters: Parameters, rows: Observations) -> Any:
            played = Arms(rows.arm, arms.num_arms, rows.features)
            sweep = self._replace(model=model)._sweep
            return sweep(key, parameters, played, rows.mean, rows.count, **(rows.outcomes or {}))

        with NUMPYRO_LOCK:
            digest = code_digest(sweep, jax.random.key(0), self.model, *examples)
        return self._replace(sweep_digest=digest)

    @property
    def _sweep(self) -> Any:
        # A plain function was wrapped to make it a pytree.
        holders = self.model, getattr(self.model, "func", None)
        return next((x.sweep for x in holders if supports(x, SupportsSweep)), None)

    def _init_chains(self, key: Array, draws: Parameters) -> Parameters:
        return draws

    def _run(self, key: Array, chains: Parameters, rows: Observations, probes: Arms) -> Fit:
        played, reward = Arms(rows.arm, self.structure.num_arms, rows.features), rows.mean

        def sweep(before: Parameters, key: Array) -> tuple[Parameters, Parameters]:
            after = self._sweep(
                key, dict(before), played, reward, rows.count, **(rows.outcomes or {})
            )
            shapes = {name: jnp.shape(value) for name, value in before.items()}
            if not isinstance(after, dict) or {n: jnp.shape(x) for n, x in after.items()} != shapes:
                raise ValueError(f"The model's sweep must return a dict with the shapes {shapes}.")
            after = {name: jnp.asarray(after[name], value.dtype) for name, value in before.items()}
            return after, after

        keys = jax.random.split(key, (self.num_chains, self.num_warmup + self.num_draws))
        last, steps = jax.vmap(lambda start, keys: jax.lax.scan(sweep, start, keys))(chains, keys)
        draws = {name: values[:, self.num_warmup :] for name, values in steps.items()}
        size = self.num_chains * self.num_draws
        points = {name: values.reshape(size, *values.shape[2:]) for name, values in draws.items()}
        r_hat = self._find_r_hat(points, probes)
        return Fit(
            last, points, jnp.zeros(size), jnp.full((), max_reliable_z(size), float), {}, r_hat
        )
