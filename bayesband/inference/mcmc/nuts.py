"""Any NumPyro model as an inference, by NumPyro's No-U-Turn sampler."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpyro import distributions as dist
from numpyro import infer

from bayesband.core.arms import Arms
from bayesband.core.observations import Observations
from bayesband.core.pytrees import Setting, setting, static
from bayesband.core.validation import OPEN_PROBABILITY, as_size
from bayesband.inference.density import Density
from bayesband.inference.mcmc.engine import Sampler
from bayesband.inference.mcmc.posterior import ROWS_PER_BLOCK, Fit
from bayesband.inference.pooling import Blocks, pool_rows
from bayesband.inference.tracing.latents import Position
from bayesband.inference.tracing.sites import Parameters
from bayesband.numerics.arrays import row_dot
from bayesband.numerics.backend import is_tracing, map_leading, take, xp
from bayesband.numerics.noise import noise_for
from bayesband.numerics.saved_names import saved_as
from bayesband.numerics.triangular import factorise
from bayesband.numerics.weighted import choose_inflation

_DRAWS_PER_CORRELATED_SITE = 20
# Densities are taken in equal batches whose size divides this, to bound memory.
_BATCH_DIVIDES = 120
# No direction is taken to be narrower than this share of the marginal scales.
_MIN_WIDTH = 0.02
# An eager fit has space for so many numbers at first, and then for so many times more.
_FIRST_CAPACITY, _CAPACITY_GROWTH = 2**21, 8
_CONTINUOUS = "_continuous"


@saved_as("position", "step_size", "scale", "correlation_root")
class _Chains(NamedTuple):
    """The chains' positions and step sizes, and the last fit's shape as a preconditioner."""

    position: Position
    step_size: Array
    scale: Array
    correlation_root: Array | None


class NUTS(Sampler):
    """Posteriors of any model `model(arms, reward=None)`, by the No-U-Turn sampler.

    Each fit starts from the last one's chains and shape, and adapts again. Between fits the draws
    are reweighted by each new row, so the posterior is always current. Discrete latent sites are
    swept by NumPyro's `DiscreteHMCGibbs`.

    Args:
        model: the NumPyro model. Its prior may be improper.
        num_chains: how many chains to run.
        num_draws: how many draws each chain keeps.
        num_warmup: the steps of adaptation before each pass. A first fit takes two passes, and
            chains that have not mixed take up to five.
        refit_every: the most rows between fits. Fits come sooner while there are few rows, and
            whenever the weights grow too uneven.
        target_accept_prob: the acceptance rate that the step size is adapted to, as in NumPyro.
        max_tree_depth: the most doublings of a trajectory, as in NumPyro.

    Raises:
        ValueError: if `model` is not a function, or a setting is out of range.

    >>> import numpyro, numpyro.distributions as dist, bayesband as bb
    >>> def model(arms, reward=None):
    ...     with numpyro.plate("arm", arms.num_arms):
    ...         logit = numpyro.sample("logit", dist.Normal(0, 1))
    ...     numpyro.sample("reward", dist.Bernoulli(logits=logit[arms.index]), obs=reward)
    >>> arms = bb.Arms.independent(2)
    >>> bb.fit(0, bb.NUTS(model), arms, [0.2, 0.6], count=500).mean(arms).tolist()
    [0.2, 0.6]
    """

    target_accept_prob: Setting = setting(OPEN_PROBABILITY, default=0.9)
    max_tree_depth: int = static(default=10)

    _takes_variance: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(max_tree_depth=as_size(self._name("max_tree_depth"), self.max_tree_depth))

    def _init_chains(self, key: Array, draws: Parameters) -> _Chains:
        structure, size = self.structure, self.structure.num_coordinates
        # As in NumPyro and Stan. A draw from a vague prior can be far harder to start from.
        continuous = 4 * noise_for(key, (self.num_chains, size)).uniform() - 2
        discrete = {s.name: draws[s.name] - s.values.start for s in structure.discrete if s.values}
        correlated = self.num_chains * self.num_draws >= _DRAWS_PER_CORRELATED_SITE * size
        root = xp.eye(size) if correlated else None
        return _Chains(
            Position(continuous, discrete), xp.ones(self.num_chains), xp.ones(size), root
        )

    def _prepare_rows(self, rows: Observations) -> Blocks:
        blocks = pool_rows(self.structure, rows, ROWS_PER_BLOCK)
        if is_tracing() or blocks.used is None:
            return blocks
        # Unused blocks cost only their memory, and spare NumPyro's kernel a new compilation.
        capacity = max(1, _FIRST_CAPACITY // sum(x.size for x in jax.tree.leaves(blocks.first)))
        while capacity < blocks.used:
            capacity *= _CAPACITY_GROWTH
        padded = take(blocks.rows, np.minimum(np.arange(capacity), len(blocks.rows.count) - 1))
        return Blocks(padded, np.asarray(blocks.used))

    def _run(self, key: Array, chains: _Chains, blocks: Blocks, probes: Arms) -> Fit:
        density = Density(self.structure, self.model)

        def log_density(position: Position) -> Array:
            if blocks.used is None:
                return density.log_density(position, blocks)
            # The sum over blocks yields its own gradient, which this hands to NumPyro's.
            fixed = jax.lax.stop_gradient(position)
            value, gradient = density.value_and_grad(fixed, blocks)
            return value + row_dot(gradient, position.continuous - fixed.continuous)

        def evaluate(position: Position) -> tuple[Array, Parameters]:
            return density.log_density(position, blocks), density.constrain(position)

        def run_chain(key: Array, start: Position, step_size: Array) -> tuple[Position, Any]:
            def to_position(move: Position) -> Position:
                root, whitened = chains.correlation_root, move.continuous
                offset = chains.scale * (whitened if root is None else row_dot(root, whitened))
                return Position(start.continuous + offset, move.discrete)

            origin = Position(jnp.zeros_like(start.continuous), start.discrete)
            moves, statistics = self._draw_chain(
                key, lambda move: log_density(to_position(move)), origin, step_size
            )
            return jax.vmap(to_position)(moves), statistics

        starts = jax.random.split(key, self.num_chains), chains.position, chains.step_size
        # NumPyro's discrete sweep branches, and under `vmap` a branch copies every block.
        runs_in_turn = self.structure.discrete and len(blocks.rows.count) > 1
        batch_size = None if runs_in_turn else self.num_chains
        draws, statistics = map_leading(lambda start: run_chain(*start), starts, batch_size)
        together = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), draws)
        inflation, max_z = self._choose_inflation()
        points, log_weights = _add_inflated_copy(evaluate, together, inflation)

        moved = (statistics["acceptance_rate"].mean(axis=1) > 0.05).all()
        following = _Chains(
            jax.tree.map(lambda x: x[:, -1], draws),
            jnp.clip(statistics["step_size"][:, -1], 0.01, 2),
            *_estimate_preconditioner(together.continuous, chains),
        )
        r_hat = jnp.where(moved, self._find_r_hat(points, probes), jnp.inf)
        return Fit(following, points, log_weights, jnp.full((), max_z, float), statistics, r_hat)

    def _draw_chain(
        self,
        key: Array,
        log_density: Callable[[Position], Array],
        start: Position,
        step_size: Array,
    ) -> tuple[Position, dict[str, Array]]:
        """Return one chain's draws, by a new kernel, since a cached gradient is of old data."""
        structure = self.structure
        options = {
            "step_size": step_size,
            "target_accept_prob": self.target_accept_prob,
            "max_tree_depth": self.max_tree_depth,
        }
        values = {_CONTINUOUS: start.continuous, **start.discrete}

        def position(values: Parameters) -> Position:
            return Position(values[_CONTINUOUS], {name: values[name] for name in start.discrete})

        def target() -> None:
            flat = dist.ImproperUniform(dist.constraints.real, (), start.continuous.shape)
            values = {_CONTINUOUS: numpyro.sample(_CONTINUOUS, flat)}
            for site in structure.discrete:
                any_value = dist.Categorical(
                    logits=jnp.zeros((*site.shape, len(site.values or ())))
                )
                values[site.name] = numpyro.sample(site.name, any_value)
            numpyro.factor("_density", log_density(position(values)))

        if structure.discrete:
            kernel = infer.DiscreteHMCGibbs(infer.NUTS(target, **options))
        else:
            kernel = infer.NUTS(potential_fn=lambda v: -log_density(position(v)), **options)

        def step(state: Any, _: None) -> tuple[Any, Any]:
            state = kernel.sample(state, (), {})
            hmc = state.hmc_state if structure.discrete else state
            statistics = {
                "diverging": hmc.diverging,
                "acceptance_rate": hmc.accept_prob,
                "step_size": hmc.adapt_state.step_size,
                "n_steps": hmc.num_steps.astype(int),
                "energy": hmc.energy,
                "lp": -hmc.potential_energy,
            }
            return state, (position(state.z), statistics)

        state = kernel.init(key, self.num_warmup, values, (), {})
        _, steps = jax.lax.scan(step, state, length=self.num_warmup + self.num_draws)
        return jax.tree.map(lambda x: x[self.num_warmup :], steps)

    def _choose_inflation(self) -> tuple[float, float]:
        return choose_inflation(self.num_chains * self.num_draws, self.structure.num_coordinates)

    def _count_points(self) -> int:
        return self.num_chains * self.num_draws * (1 if self._choose_inflation()[0] == 1 else 2)

    def _make_blank_statistics(self) -> dict[str, Array]:
        zeros = xp.zeros((self.num_chains, self.num_draws))
        floats = dict.fromkeys(["acceptance_rate", "step_size", "energy", "lp"], zeros)
        return {"diverging": zeros.astype(bool), "n_steps": zeros.astype(int), **floats}


def _estimate_preconditioner(draws: Array, before: _Chains) -> tuple[Array, Array | None]:
    deviation = draws.std(axis=0)
    # Chains that never moved say only that the scale was too large.
    scale = jnp.where((deviation > 0) & jnp.isfinite(deviation), deviation, before.scale / 100)
    if before.correlation_root is None:
        return scale, None
    standard = jnp.nan_to_num((draws - draws.mean(axis=0)) / scale).T
    columns = jnp.hstack([standard / math.sqrt(len(draws)), _MIN_WIDTH * jnp.eye(len(scale))])
    return scale, factorise(columns).T


def _add_inflated_copy(
    density: Callable[[Position], tuple[Array, Parameters]], draws: Position, inflation: float
) -> tuple[Parameters, Array]:
    """Return the draws and a copy that is inflated about their centre, with exact weights.

    The copy reaches tails that the chains never visit. Its density is the posterior's at the
    original point, so the two sets are weighted as one sample from their mixture (Veach and
    Guibas's balance heuristic, 1995) and the normalising constant cancels.
    """
    size, dimensions = draws.continuous.shape
    if inflation == 1:
        log_density, points = jax.lax.map(density, draws, batch_size=math.gcd(size, _BATCH_DIVIDES))
        return points, jnp.where(jnp.isfinite(log_density), 0.0, -jnp.inf)
    centre = draws.continuous.mean(axis=0)
    copies = [
        draws._replace(continuous=centre + factor * (draws.continuous - centre))
        for factor in (1 / inflation, 1, inflation)
    ]
    stacked = jax.tree.map(lambda *parts: jnp.concatenate(parts), *copies)
    log_density, points = jax.lax.map(
        density, stacked, batch_size=math.gcd(3 * size, _BATCH_DIVIDES)
    )
    log_density = jnp.where(jnp.isfinite(log_density), log_density, -jnp.inf)
    ratio = log_density[size:] - log_density[:-size] + dimensions * math.log(inflation)
    log_weights = jnp.where(log_density[size:] > -jnp.inf, jax.nn.log_sigmoid(ratio), -jnp.inf)
    return {name: values[size:] for name, values in points.items()}, log_weights
