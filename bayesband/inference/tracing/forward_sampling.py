"""Checking that running a model forwards draws from what its density says."""

import functools
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import distributions as dist

from bayesband.core.arms import Arms
from bayesband.core.validation import is_traced
from bayesband.inference.tracing import sites
from bayesband.inference.tracing.program import Program

_DRAWS, _TRUTHS = 1000, 7
# This is in standard errors. A score can be very skewed, so this is far beyond the normal limit.
_MAX_DRIFT = 8.0


def require_drawable(model: sites.Given, arms: Arms) -> None:
    """Refuse a model whose prior, or whose rewards, are not those that a forward run draws."""
    key = jax.random.key(0)
    others: list[str] = []

    names = ["reward", *model.outcomes]

    def terms(rows: Arms, reward: dict[str, Array], parameters: sites.Parameters) -> Any:
        observing = sites.Given(model.model, {name: reward[name] for name in model.outcomes})
        found = sites.given(key, observing, rows, reward["reward"], parameters)
        for name, site in sites.latents_of(found).items():
            if site["scale"] is not None or isinstance(site["fn"], dist.MaskedDistribution):
                raise _prior_factor_error(name)
        observed = {n: site for n, site in sites.samples_of(found).items() if site["is_observed"]}
        others[:] = [
            name
            for name, site in observed.items()
            if name not in names or isinstance(site["fn"], dist.MaskedDistribution)
        ]
        return sites.log_probs_of(observed), [observed.get(n, {}).get("value") for n in names]

    shapes = jax.eval_shape(lambda: draw_forwards(key, model, arms))
    truth, reward = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    program = Program.trace(terms, rows=arms, reward=reward, parameters=truth)
    for name in others:
        term = program.part(operator.itemgetter(0)).part(operator.itemgetter(name))
        if term.uses("parameters") and not term.uses("reward") and name not in names:
            raise _prior_factor_error(name)
    is_raw = not others and program.part(lambda out: out[1]).only_passes_on
    if is_raw or is_traced(model, arms) or not program.is_concrete:
        return
    with jax.core.eval_context():
        drift = np.asarray(jax.jit(functools.partial(_drift, model, arms, program))())
    if not np.median(drift) < _MAX_DRIFT:
        raise ValueError(
            'FromModel pays what the site "reward" draws, but the model\'s density is of other '
            "rewards: it transforms, truncates or reweights them. Write that into the site's "
            "distribution, as LogNormal does for a logarithm."
        )


def draw_forwards(
    key: Array, model: sites.Given, arms: Arms, truth: Any = None
) -> tuple[sites.Parameters, dict[str, Array]]:
    """Return the parameters, drawn unless `truth` fixes them, and the rows' outcomes by name."""
    found, names = sites.given(key, model, arms, None, truth or {}), ["reward", *model.outcomes]
    parameters = {name: x for name, x in sites.parameters_of(found).items() if name not in names}
    return parameters, {n: jnp.asarray(found[n]["value"], float).reshape(-1) for n in names}


def _drift(model: sites.Given, arms: Arms, program: Program) -> Array:
    """Return, for a few truths, how many standard errors the mean score of draws is from 0."""

    def at(key: Array) -> Array:
        truth = draw_forwards(key, model, arms)[0]
        smooth = {name: x for name, x in truth.items() if jnp.asarray(x).dtype.kind == "f"}

        def score(key: Array) -> Any:
            reward = draw_forwards(key, model, arms, truth)[1]

            def log_likelihood(smooth: sites.Parameters) -> Any:
                return sum(program(rows=arms, reward=reward, parameters=truth | smooth)[0].values())

            value, gradient = jax.value_and_grad(log_likelihood)(smooth)
            # An impossible reward has no gradient to show it.
            return jnp.hstack([0 * value, *map(jnp.ravel, gradient.values())])

        scores = jax.lax.map(score, jax.random.split(key, _DRAWS), batch_size=_DRAWS // 10)
        # A score that never varied only says that a rare reward did not come up.
        errors = jnp.where(scores.std(0) > 1e-3 * jnp.abs(scores.mean(0)), scores.std(0), jnp.inf)
        return jnp.max(jnp.abs(scores.mean(axis=0)) / errors) * np.sqrt(_DRAWS)

    return jax.lax.map(at, jax.random.split(jax.random.key(0), _TRUTHS))


def _prior_factor_error(name: str) -> ValueError:
    return ValueError(
        f'FromModel draws each latent site from its own distribution, but the site "{name}" '
        "changes the prior. Fold it into those distributions, or leave it out of this model."
    )
