"""A model's latent sites, and their place among flat, unconstrained coordinates."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import distributions as dist
from numpyro.distributions import biject_to

from bayesband.core.arms import Arms
from bayesband.inference.tracing.hyper_parameters import Model
from bayesband.inference.tracing.sites import (
    Given,
    Parameters,
    Site,
    Sites,
    latents_of,
    parameters_of,
    trace_model,
)
from bayesband.numerics.saved_names import saved_as


class Latent(NamedTuple):
    """A latent site. A continuous one has its unconstrained shape, and a discrete one `values`."""

    name: str
    shape: tuple[int, ...]
    values: range | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@saved_as("continuous", "discrete")
class Position(NamedTuple):
    """The latent sites' values, in the coordinates that engines work in.

    Attributes:
        continuous: the flat, unconstrained values. A model without any gets one idle coordinate.
        discrete: each discrete site's value, counted from its lowest.
    """

    continuous: Array
    discrete: dict[str, Array]


def find_latents(
    model: Model, one: Arms, several: Arms, outcomes: tuple[str, ...] = ()
) -> tuple[Latent, ...]:
    """Find the latent sites by running on one row and on several, or refuse an unusable one."""
    shapes: list[dict[str, tuple[int, ...]]] = []
    latents: list[Latent] = []

    def look(model: Model, arms: Arms) -> None:
        found = latents_of(feasible_sites(Given(model, dict.fromkeys(outcomes)), arms))
        sites = {name: site for name, site in found.items() if name not in outcomes}
        shapes.append({name: jnp.shape(site["value"]) for name, site in sites.items()})
        latents[:] = [_as_latent(name, site) for name, site in sites.items()]

    for arms in several, one:
        jax.eval_shape(look, model, arms)
    for name in [*shapes[0], *shapes[1]]:
        if shapes[0].get(name) != shapes[1].get(name):
            raise ValueError(
                f'The site "{name}" grows with the rows, which only an observed site may. Give '
                "parameters to arms or features, and put each row's randomness in the reward's "
                f"distribution. If it is a further outcome, give the model an argument "
                f"{name}=None, and the site obs={name}."
            )
    if all(latent.values is None for latent in latents):
        return tuple(latents)
    # Running it on numbers is slower, but tells which values a discrete site has.
    with jax.ensure_compile_time_eval():
        sites = feasible_sites(Given(model, dict.fromkeys(outcomes)), one)
        return tuple(
            x if x.values is None else x._replace(values=_values_of(x.name, sites[x.name]["fn"]))
            for x in latents
        )


def zero_position(latents: tuple[Latent, ...]) -> Position:
    size = sum(latent.size for latent in latents if latent.values is None)
    discrete = {x.name: jnp.zeros(x.shape, int) for x in latents if x.values is not None}
    return Position(jnp.zeros(max(size, 1)), discrete)


def constrained(
    model: Model, latents: tuple[Latent, ...], row: Arms, reward: Array, position: Position
) -> tuple[Parameters, Array]:
    """Return the parameters at `position`, and the log Jacobian of that change of variables."""
    raw, rest = {}, position.continuous
    for name, shape, values in latents:
        if values is None:
            raw[name], rest = rest[: math.prod(shape)].reshape(shape), rest[math.prod(shape) :]
    lowest = {latent.name: latent.values.start for latent in latents if latent.values}

    def fix(site: Site) -> Any:
        name, step = site["name"], site["infer"].get("_scan_current_index")
        if name in lowest:
            return position.discrete[name] + lowest[name]
        if name not in raw:
            return None
        return biject_to(site["fn"].support)(raw[name] if step is None else raw[name][step])

    sites = trace_model(jax.random.key(0), model, row, reward, fix)
    log_jacobian = -jnp.square(rest).sum() / 2
    for name, value in raw.items():
        transform = biject_to(sites[name]["fn"].support)
        log_jacobian += jnp.sum(transform.log_abs_det_jacobian(value, sites[name]["value"]))
    return parameters_of(sites), log_jacobian


def unconstrained(latents: tuple[Latent, ...], sites: Sites) -> Position:
    """Return the position of the latent sites' values."""
    raw = [
        jnp.ravel(biject_to(sites[name]["fn"].support).inv(sites[name]["value"]))
        for name, _, values in latents
        if values is None
    ]
    discrete = {x.name: sites[x.name]["value"] - x.values.start for x in latents if x.values}
    return Position(jnp.concatenate(raw) if raw else jnp.zeros(1), discrete)


def feasible_sites(model: Model, arms: Arms) -> Sites:
    """Return the sites at some values inside the support, which even an improper prior has."""

    def fix(site: Site) -> Any:
        distribution = site["fn"]
        shape = tuple(site["kwargs"]["sample_shape"]) + distribution.shape()
        if site["name"] == "reward":
            raise ValueError('The site "reward" observes nothing. Give it obs=reward.')
        if not (isinstance(model, Given) and site["name"] in model.outcomes):
            _refuse_point_mass(site["name"], distribution)
        if distribution.support.is_discrete:
            return distribution.support.feasible_like(jnp.zeros(shape)).astype(int)
        transform = biject_to(distribution.support)
        return transform(jnp.zeros(transform.inverse_shape(shape)))

    return trace_model(jax.random.key(0), model, arms, jnp.ones(len(arms.index)), fix)


def _refuse_point_mass(name: str, distribution: Any) -> None:
    if isinstance(distribution, dist.Delta):
        raise ValueError(
            f'The latent site "{name}" has a point mass, which no gradient shows. Write it as a '
            "Bernoulli site times a continuous one, or use SpikeSlabLinear."
        )
    parts = [getattr(distribution, part, None) for part in ("base_dist", "_component_distribution")]
    for part in [*parts, *getattr(distribution, "_component_distributions", [])]:
        if part is not None:
            _refuse_point_mass(name, part)


def _as_latent(name: str, site: Site) -> Latent:
    support, shape = site["fn"].support, jnp.shape(site["value"])
    if support.is_discrete:
        return Latent(name, shape, range(0))
    return Latent(name, tuple(biject_to(support).inverse_shape(shape)))


def _values_of(name: str, distribution: Any) -> range:
    wrappers = dist.Independent, dist.ExpandedDistribution, dist.MaskedDistribution
    while isinstance(distribution, wrappers):
        distribution = distribution.base_dist
    if not distribution.has_enumerate_support:
        raise ValueError(
            f'The discrete site "{name}" has no finite list of values to sweep. Use a Categorical, '
            "sum it out, or give the model its own sweep and use Gibbs."
        )
    if distribution.support is dist.constraints.boolean:
        return range(2)
    values = np.asarray(distribution.enumerate_support(expand=False))
    return range(int(values.min()), int(values.max()) + 1)
