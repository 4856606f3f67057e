"""A traced model, as the functions that every engine works with.

These are all that an eager fit compiles. On the host each is called on blocks of a fixed number of
rows and points, so it compiles once for a model, whatever the size of the data.
"""

import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesband.core.arms import Arms
from bayesband.core.observations import Observations
from bayesband.inference.pooling import Blocks
from bayesband.inference.tracing.cache import leaves_of, programs_of
from bayesband.inference.tracing.families import Predictors
from bayesband.inference.tracing.hyper_parameters import Model
from bayesband.inference.tracing.latents import Position
from bayesband.inference.tracing.program import Program
from bayesband.inference.tracing.sites import Parameters
from bayesband.inference.tracing.structure import Structure
from bayesband.inference.tracing.tracer import input_of
from bayesband.numerics.backend import is_tracing, take, xp
from bayesband.numerics.layout import call_unfused

Function = TypeVar("Function", bound=Callable[..., Any])

ROWS_PER_CALL = 64
# A draw from a very vague prior can round to the edge of its support.
_FARTHEST = 80.0


def kernel(function: Function, optimises: bool = True) -> Function:
    """Decorate `function(density, point, *args)` so that the host calls it compiled.

    Under a batched density, `point` and the result have a last axis of points, of any length.
    Code that runs seldom compiles several times sooner without `optimises`.
    """

    @functools.wraps(function)
    def call(density: "Density", point: Any, *args: Any) -> Any:
        if is_tracing():
            return function(density, point, *args)

        def run(point: Any) -> Any:
            inputs = jax.tree.map(np.asarray, (density, point, args))
            compiled = _run_optimised if optimises else _run_unoptimised
            return jax.tree.map(np.asarray, compiled(function, *inputs))

        return run(point) if density.width is None else _in_chunks(run, point, density.width, -1)

    return cast(Function, call)


def row_kernel(function: Function) -> Function:
    """Decorate `function(density, point, rows)`, whose result has a first axis of rows."""
    compiled = kernel(function)

    @functools.wraps(function)
    def call(density: "Density", point: Any, rows: Any) -> Any:
        if is_tracing():
            return function(density, point, rows)
        return _in_chunks(lambda part: compiled(density, point, part), rows, ROWS_PER_CALL, 0)

    return cast(Function, call)


@jax.tree_util.register_pytree_node_class
class Density:
    """A model's prior, likelihood and mean rewards. Its leaves are the model's hyper-parameters.

    With a `width` it is batched: positions, parameters and results have a last axis of points,
    which XLA vectorises over. The host passes that many at a time.
    """

    def __init__(self, structure: Structure, model: Model, width: int | None = None) -> None:
        self.structure, self.width = structure, width
        self._programs, self._hyper = programs_of(structure, model), leaves_of(structure, model)

    def batched(self, width: int) -> "Density":
        """Return the same density for a batch of points."""
        twin = copy.copy(self)
        twin.width = width
        return twin

    def by_outcome(self) -> list["Density"]:
        """Return the density that shows the reward's means, and one for each further outcome."""
        twins = [copy.copy(self) for _ in self._programs.means]
        for twin, (name, _) in zip(twins, self._programs.means, strict=True):
            twin.structure = dataclasses.replace(self.structure, shown=name)
        return twins

    @kernel
    def constrain(self, position: Position) -> Parameters:
        """Return the values of the latent sites at a position."""
        parameters, _ = self._call(self._programs.constrain, "position", position)
        return parameters

    def constrain_flat(self, coordinates: Array) -> Parameters:
        """Return the values of the latent sites, for a model whose sites are all continuous."""
        return self.constrain(Position(coordinates, {}))

    @functools.partial(kernel, optimises=False)
    def draw_prior(self, key_data: Any) -> Position:
        """Draw from the latent sites' own distributions, with `uint32[2]` for each point."""
        assert self._programs.draw is not None
        keys = jax.random.wrap_key_data(key_data.T, impl="threefry2x32")
        position = self._at(
            self._programs.unconstrain, self._call(self._programs.draw, "key", keys)
        )
        return Position(
            jnp.nan_to_num(position.continuous, posinf=_FARTHEST, neginf=-_FARTHEST),
            {name: values.astype(int) for name, values in position.discrete.items()},
        )

    @kernel
    def sites(self, parameters: Parameters) -> Parameters:
        """Return the latent sites, and the deterministic ones that no row enters."""
        return parameters | self._at(self._programs.reported, parameters)

    @row_kernel
    def means(self, parameters: Parameters, arms: Arms) -> Array:
        """Return each row's mean reward, or its mean of the outcome that is shown."""
        return self._for_arms(self._programs.means, parameters, arms)

    @row_kernel
    def mean_predictors(self, parameters: Parameters, arms: Arms) -> Predictors:
        """Return each row's mean reward on the scale of its link."""
        return self._for_arms(self._programs.mean_predictors, parameters, arms)

    def all_means(self, parameters: Parameters, arms: Arms) -> Array:
        """Return the rows' mean rewards, followed by their means of each further outcome."""
        return xp.concatenate([each.means(parameters, arms) for each in self.by_outcome()])

    def predictors(
        self, parameters: Parameters, row: Observations
    ) -> tuple[Predictors, Array, Array]:
        """Return the predictors of one row's likelihood, the mean it observes, and its weight."""
        at, observed, weight = self._at(self._programs.predictors, parameters, **_named(row))
        return at, row.mean if self.structure.reward.is_raw else observed, weight * row.count

    @row_kernel
    def log_likelihoods(self, parameters: Parameters, rows: Observations) -> Array:
        """Return each row's log likelihood, which is 0 for padding."""

        def of_row(row: Observations) -> Array:
            summed, each = self._likelihood_terms(parameters, row)
            return jnp.where(row.count == 0, 0, sum(summed) + row.count * sum(each))

        return jax.vmap(of_row)(rows)

    def log_likelihood_by_site(self, parameters: Parameters, row: Observations) -> Array:
        """Return one row's log likelihood as a vector, with a term for each observed site."""
        summed, each = self._likelihood_terms(parameters, row)
        return jnp.where(row.count == 0, 0, jnp.stack([*summed, *(row.count * x for x in each)]))

    def log_likelihood(self, parameters: Parameters, blocks: Blocks) -> Array:
        """Return the log likelihood of all rows."""
        return blocks.sum_over(lambda rows: self._sum_likelihoods(parameters, rows))

    @kernel
    def log_prior(self, position: Position, factor_power: Any = 1.0) -> Array:
        """Return the log prior of a position, with `log_prior_factors` raised to a power."""
        parameters, log_volume = self._call(self._programs.constrain, "position", position)
        drawn, whole = (sum(terms) for terms in self._at(self._programs.prior, parameters))
        if not self.structure.has_prior_factors:
            return log_volume + whole
        return log_volume + drawn + factor_power * (whole - drawn)

    @kernel
    def log_prior_factors(self, parameters: Parameters) -> Any:
        """Return what the prior has beyond what `draw_prior` follows, such as an observed site."""
        drawn, whole = (sum(terms) for terms in self._at(self._programs.prior, parameters))
        return whole - drawn

    def log_density(self, position: Position, blocks: Blocks, factor_power: Any = 1.0) -> Array:
        """Return the log posterior density of a position, up to a constant."""
        likelihood = self.log_likelihood(self.constrain(position), blocks)
        return self.log_prior(position, factor_power) + likelihood

    def value_and_grad(self, position: Position, blocks: Blocks, factor_power: Any = 1.0) -> Any:
        """Return the log density, and its gradient in the continuous coordinates."""
        if blocks.used is None:
            return self._differentiate(position, blocks.first, factor_power)
        prior = self._differentiate(position, None, factor_power)
        rest = blocks.sum_over(lambda rows: self._differentiate(position, rows, None))
        return jax.tree.map(lambda x, y: x + y, prior, rest)

    @property
    def num_compared_rows(self) -> int:
        """How many rows `call_numpyro` takes."""
        return self._programs.several.length_of("arm")

    def call_numpyro(self, parameters: Parameters, rows: Observations) -> Any:
        """Return each site's term, the means and the parameters, from the model on several rows."""
        return self._at(self._programs.several, parameters, **_named(rows))

    def sum_prior_terms(self, parameters: Parameters) -> Array:
        """Return the log prior of the sites' values, with no change of variables."""
        _, terms = self._at(self._programs.prior, parameters)
        return sum(terms, jnp.zeros(()))

    def tree_flatten(self) -> tuple[list[Any], tuple[Any, ...]]:
        return self._hyper, (self.structure, self._programs, self.width)

    @classmethod
    def tree_unflatten(cls, static: tuple[Any, ...], hyper: Any) -> "Density":
        density = object.__new__(cls)
        density.structure, density._programs, density.width = static
        density._hyper = list(hyper)
        return density

    @kernel
    def _sum_likelihoods(self, parameters: Parameters, rows: Observations) -> Array:
        return self._unfused(self.log_likelihoods, parameters, rows).sum(axis=0)

    @kernel
    def _differentiate(
        self, position: Position, rows: Observations | None, factor_power: Any
    ) -> tuple[Array, Array]:
        """Return the value and gradient of the terms of `rows` and, given a power, the prior's."""

        def find_terms(coordinates: Array) -> tuple[Array, Array]:
            at = position._replace(continuous=coordinates)
            each = jnp.zeros(1) if rows is None else self.log_likelihoods(self.constrain(at), rows)
            return each, jnp.zeros(()) if factor_power is None else self.log_prior(at, factor_power)

        def with_gradient(coordinates: Array) -> Any:
            terms, pull_back = jax.vjp(find_terms, coordinates)
            return terms, pull_back(jax.tree.map(jnp.ones_like, terms))[0]

        (each, prior), gradient = self._unfused(with_gradient, position.continuous)
        return each.sum(axis=0) + prior, gradient

    def _likelihood_terms(self, parameters: Parameters, row: Observations) -> Any:
        outcomes = (row.outcomes[name] for name in self.structure.outcome_names)
        summary = jnp.stack([row.count, row.squares, row.mean, *outcomes])
        return self._at(self._programs.likelihood, parameters, summary=summary, **_named(row))

    def _unfused(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call `function` apart from the sum that follows, within which it is not vectorised."""
        return function(*args) if self.width is None else call_unfused(function, *args)

    def _for_arms(self, by_outcome: Any, parameters: Parameters, arms: Arms) -> Any:
        program = dict(by_outcome)[self.structure.shown]

        def of_row(arm: Array, features: Array | None) -> Any:
            return self._at(program, parameters, arm=arm, features=features)

        return jax.vmap(of_row)(arms.index, arms.features)

    def _at(self, program: Any, parameters: Parameters, **row: Any) -> Any:
        return self._call(program, "parameters", parameters, **row)

    def _call(self, program: Program, name: str, point: Any, **row: Any) -> Any:
        def call(point: Any) -> Any:
            return program(hyper=self._hyper, **{name: point}, **row)

        return call(point) if self.width is None else jax.vmap(call, -1, -1)(point)


def _run(function: Callable[..., Any], density: Density, point: Any, args: Any) -> Any:
    return function(density, point, *args)


_UNOPTIMISED: Any = {"xla_backend_optimization_level": 0}
_run_optimised = jax.jit(_run, static_argnums=0)
_run_unoptimised = jax.jit(_run, static_argnums=0, compiler_options=_UNOPTIMISED)


def _in_chunks(function: Callable[[Any], Any], tree: Any, size: int, axis: int) -> Any:
    """Apply `function` to chunks of exactly `size` along the first or last axis, and join them."""
    length = jax.tree.leaves(tree)[0].shape[axis]
    if length == size:
        return function(tree)

    def along(index: Any) -> Any:
        return (..., index) if axis else index

    # The last chunk is padded with copies of a real entry, at which the model is defined.
    tree = tree if length else jax.tree.map(lambda x: np.ones((1, *x.shape[1:]), x.dtype), tree)
    positions = np.minimum(np.arange(max(length + -length % size, size)), length - 1)
    parts = [function(take(tree, along(chunk))) for chunk in positions.reshape(-1, size)]
    return jax.tree.map(lambda *x: np.concatenate(x, axis)[along(slice(length))], *parts)


def _named(row: Observations) -> dict[str, Any]:
    outcomes = {input_of(name): values for name, values in (row.outcomes or {}).items()}
    return {"arm": row.arm, "features": row.features, "reward": row.mean, **outcomes}
