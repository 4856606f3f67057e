"""A model's posterior density over flat, unconstrained coordinates."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.distributions import biject_to

from bayesband.arms import Arms
from bayesband.inference.likelihood import log_likelihoods
from bayesband.inference.structure import Latent, Structure
from bayesband.inference.trace import Model, Parameters, parameters_of, trace_model
from bayesband.observations import Observations
from bayesband.saved_names import saved_as


@saved_as("continuous", "discrete")
class Position(NamedTuple):
    continuous: Array  # flat; a model without continuous sites gets one idle coordinate
    discrete: dict[str, Array]  # each value counted from its site's lowest


def evaluate(
    model: Model, structure: Structure, played: Arms, rows: Observations, position: Position
) -> tuple[Array, Parameters]:
    """The log density at `position`, up to a constant, and the parameters it stands for."""
    free, idle = _unflatten(position.continuous, structure.continuous)
    lowest = {site.name: site.values.start for site in structure.discrete if site.values}
    terms = [-jnp.square(idle).sum() / 2]

    def fix(site: dict[str, Any]) -> Any:
        name = site["name"]
        if site["type"] != "sample" or site["is_observed"]:
            return None
        if name == "reward":
            return jnp.zeros(site["fn"].shape())
        if name in lowest:
            return position.discrete[name] + lowest[name]
        transform = biject_to(site["fn"].support)
        value = transform(free[name])
        terms.append(jnp.sum(transform.log_abs_det_jacobian(free[name], value)))
        return value

    sites = trace_model(jax.random.key(0), model, played, fix)
    for name, site in sites.items():
        if site["type"] == "sample":
            distribution, value = site["fn"], site["value"]
            term = (
                log_likelihoods(distribution, rows)
                if name == "reward"
                else distribution.log_prob(value)
            )
            terms.append(jnp.sum(term if site["scale"] is None else site["scale"] * term))
    return jnp.stack(terms).sum(), parameters_of(sites)


def _unflatten(flat: Array, latents: tuple[Latent, ...]) -> tuple[Parameters, Array]:
    values = {}
    for latent in latents:
        values[latent.name], flat = flat[: latent.size].reshape(latent.shape), flat[latent.size :]
    return values, flat
