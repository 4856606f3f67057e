"""The further outcomes of a NumPyro model: arguments that a site of the same name observes."""

from typing import Any

import jax
import jax.numpy as jnp
from numpyro import primitives

from bayesband.core.arms import Arms
from bayesband.inference.tracing.hyper_parameters import Model, list_open_arguments
from bayesband.inference.tracing.latents import feasible_sites
from bayesband.inference.tracing.sites import Given, Site, latents_of, name_of_mean


class AsOutcome(primitives.Messenger):
    """A handler under which a model's reward is the outcome `name`, and its sites begin with it."""

    def __init__(self, model: Model, name: str) -> None:
        super().__init__(model)
        self._name = name

    def process_message(self, site: Site) -> None:
        if site["type"] in ("sample", "deterministic"):
            own = site["name"]
            site["name"] = self._name if own == "reward" else f"{self._name}_{own}"


def find_outcomes(model: Model, one: Arms, several: Arms) -> tuple[str, ...]:
    """Return the open arguments whose sites have a value for each row.

    A site that keeps its shape is a parameter, which its argument only lets a caller fix.
    """
    if not (arguments := list_open_arguments(model)):
        return ()

    def find_values(model: Model, arms: Arms) -> dict[str, Any]:
        found = feasible_sites(Given(model, dict.fromkeys(arguments)), arms)
        return {name: jnp.asarray(site["value"]) for name, site in latents_of(found).items()}

    few, many = (jax.eval_shape(find_values, model, arms) for arms in (one, several))
    return tuple(sorted(n for n in arguments if n in few and few[n].shape != many[n].shape))


def dependent_mean_error(name: str, has_outcomes: bool) -> ValueError:
    """Return the error for a mean that is no function of the parameters and the row alone."""
    stated, cause = name_of_mean(name), "another outcome" if has_outcomes else "the reward"
    return ValueError(
        f"The model's {stated} depends on {cause}, or on a site that is drawn only without "
        f'one. Give numpyro.deterministic("{stated}", ...) from the parameters and arms alone.'
    )
