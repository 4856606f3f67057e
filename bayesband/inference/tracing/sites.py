"""Running a NumPyro model of the form `model(arms, reward=None)`, and reading its sites."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from numpyro import distributions as dist
from numpyro import handlers

from bayesband.core.arms import Arms
from bayesband.inference.tracing.hyper_parameters import Model
from bayesband.numerics.arrays import as_float

Parameters = dict[str, Array]
Site = dict[str, Any]
Sites = dict[str, Site]

REWARD_SITE = 'numpyro.sample("reward", distribution, obs=reward)'

NUMPYRO_LOCK = threading.RLock()
"""NumPyro keeps one stack of handlers for all threads, so whatever uses it takes turns."""


@dataclass(frozen=True)
class Given:
    """A model with its further outcomes given, which leaves a model of `(arms, reward)`."""

    model: Model
    outcomes: dict[str, Any]

    def __call__(self, arms: Arms, reward: Array | None = None) -> Any:
        return self.model(arms, reward, **self.outcomes)

    def without_values(self) -> "Given":
        """Return the model that draws those outcomes."""
        return Given(self.model, dict.fromkeys(self.outcomes))


def trace_model(
    key: Array, model: Model, arms: Arms, reward: Array | None, fix: Callable[[Site], Any]
) -> Sites:
    """Return the model's sites. `fix(site)` gives an unobserved site's value, or None to draw."""

    def substitute(site: Site) -> Any:
        return fix(site) if site["type"] == "sample" and not site["is_observed"] else None

    seeded = handlers.seed(handlers.substitute(model, substitute_fn=substitute), key)
    # A NumPyro kernel may be tracing a model of its own around this one. And on a GPU the model's
    # matrix products would keep three digits, which is too few for a sampler.
    with NUMPYRO_LOCK, handlers.block(), jax.default_matmul_precision("highest"):
        try:
            return handlers.trace(seeded).get_trace(arms, reward)
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise ValueError(
                "The model cannot be compiled, since it needs the values of traced arrays. Use "
                "jax.numpy in place of numpy, and jnp.where or a mask in place of `if` or a "
                f"boolean index. JAX says: {str(error).splitlines()[0]}"
            ) from error


def given(
    key: Array, model: Model, arms: Arms, reward: Array | None, parameters: Parameters
) -> Sites:
    """Return the sites with `parameters` fixed, and any others drawn."""
    return trace_model(key, model, arms, reward, lambda site: parameters.get(site["name"]))


def samples_of(sites: Sites) -> Sites:
    return {name: site for name, site in sites.items() if site["type"] == "sample"}


def latents_of(sites: Sites) -> Sites:
    samples = samples_of(sites).items()
    return {name: site for name, site in samples if not site["is_observed"] and name != "reward"}


def parameters_of(sites: Sites) -> Parameters:
    return {name: site["value"] for name, site in latents_of(sites).items()}


def log_probs_of(sites: Sites) -> dict[str, Array]:
    """Return each site's term of the log density, as `numpyro.infer.util.log_density` has it."""
    return {
        name: jnp.sum(scale_of(site) * _log_prob(site)) for name, site in samples_of(sites).items()
    }


def scale_of(site: Site) -> Any:
    return 1.0 if site["scale"] is None else site["scale"]


def reward_site_of(sites: Sites, arms: Arms, name: str = "reward") -> Site:
    """Return the site of the reward, or of the further outcome `name`."""
    if name not in samples_of(sites):
        raise ValueError(f'The model has no site named "reward". End it with {REWARD_SITE}.')
    _require_one_a_row(name, sites[name]["fn"].shape(), arms)
    return sites[name]


def name_of_mean(name: str) -> str:
    """Return the name of the deterministic site that may state the mean of an outcome."""
    return "mean" if name == "reward" else f"{name}_mean"


def has_mean_site(sites: Sites, name: str = "reward") -> bool:
    return sites.get(name_of_mean(name), {}).get("type") == "deterministic"


def means_of(sites: Sites, arms: Arms, name: str = "reward") -> Array:
    """Return each row's mean of an outcome: its deterministic site, or else its distribution's."""
    distribution, stated = reward_site_of(sites, arms, name)["fn"], name_of_mean(name)
    if has_mean_site(sites, name):
        _require_one_a_row(stated, jnp.shape(sites[stated]["value"]), arms)
        return jnp.broadcast_to(as_float(sites[stated]["value"]), arms.index.shape)
    try:
        return jnp.broadcast_to(as_float(distribution.mean), arms.index.shape)
    except NotImplementedError:
        raise ValueError(
            f'The distribution of "{name}" does not state its mean. '
            f'Give it with numpyro.deterministic("{stated}", ...).'
        ) from None


def _require_one_a_row(name: str, shape: tuple[int, ...], arms: Arms) -> None:
    squeezed = shape == () and len(arms.index) == 1
    if shape != arms.index.shape and not squeezed:
        raise ValueError(
            f'The model\'s "{name}" has shape {shape} for {len(arms.index)} rows. '
            "Give one value a row, by indexing with arms.index."
        )


def mask_outside_bounds(distribution: Any, value: Array, log_prob: Array) -> Array:
    """Return -inf where `value` is out of bounds, which NumPyro does only if it validates."""
    if isinstance(distribution, dist.MaskedDistribution):
        inside = mask_outside_bounds(distribution.base_dist, value, log_prob)
        return jnp.where(distribution._mask, inside, log_prob)
    low, high = (getattr(distribution.support, x, None) for x in ("lower_bound", "upper_bound"))
    log_prob = log_prob if low is None else jnp.where(value < low, -jnp.inf, log_prob)
    return log_prob if high is None else jnp.where(value > high, -jnp.inf, log_prob)


def _log_prob(site: Site) -> Array:
    distribution, value = site["fn"], site["value"]
    try:
        log_prob = distribution.log_prob(value)
    except (TypeError, ValueError):
        # Rewards come as floats, and a distribution such as Categorical indexes by its value.
        whole = jnp.round(value).astype(int)
        log_prob = jnp.where(whole == value, distribution.log_prob(whole), -jnp.inf)
    return mask_outside_bounds(distribution, value, log_prob) if site["is_observed"] else log_prob
