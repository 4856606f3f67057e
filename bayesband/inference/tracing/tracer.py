"""Turning a model into programs for its prior, for one row's likelihood and for one row's mean.

The model is traced on a single row with its reward, as NumPyro would call it. Sites that depend on
that row make the likelihood, and the rest make the prior. Rows can then be padded, weighted and
pooled freely, whatever masks and factors the model has.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import distributions as dist

from bayesband.core.arms import Arms
from bayesband.core.validation import FINITE
from bayesband.inference.tracing import families, sites
from bayesband.inference.tracing.hyper_parameters import Model
from bayesband.inference.tracing.latents import (
    constrained,
    find_latents,
    unconstrained,
    zero_position,
)
from bayesband.inference.tracing.outcome_sites import dependent_mean_error, find_outcomes
from bayesband.inference.tracing.program import Program
from bayesband.inference.tracing.sites import Given, Parameters, Sites
from bayesband.inference.tracing.structure import Outcome, Structure, dims_of, domain_of


def input_of(name: str) -> str:
    """Return the programs' argument that takes the reward, or a further outcome."""
    return name if name == "reward" else f"outcome {name}"


class Programs(NamedTuple):
    """A traced model. Each program also takes `hyper`, the model's leaves.

    Attributes:
        constrain: takes a position, and returns the parameters and the log Jacobian.
        unconstrain: takes parameters, and returns their position.
        draw: takes a key, and draws from the latent sites' own distributions, if that can be done.
        prior: takes parameters, and returns the terms of those distributions and of the whole
            prior.
        likelihood: takes parameters, a row and its summary: the count, the sum of squares, and the
            mean of the reward and of each further outcome. It returns the terms for all of the
            row's rewards together, and those that count once for each.
        predictors: takes parameters and a row, and returns the predictors, the observed value and
            the weight, if the likelihood has a link.
        means: for each outcome, a program that takes parameters, an arm and its features, and
            returns the mean.
        mean_predictors: likewise, the predictors of each outcome whose mean has a link.
        reported: takes parameters, and returns the deterministic sites that no row enters.
        several: takes parameters and several rows. It returns NumPyro's own terms, means and
            parameters.
    """

    constrain: Program
    unconstrain: Program
    draw: Program | None
    prior: Program
    likelihood: Program
    predictors: Program | None
    means: tuple[tuple[str, Program], ...]
    mean_predictors: tuple[tuple[str, Program], ...]
    reported: Program
    several: Program


class Tracer:
    """A model traced with its reward, without it, and on several rows."""

    def __init__(self, model: Model, num_arms: int, num_features: int | None) -> None:
        self._hyper, self._layout = jax.tree.flatten(model)
        self._num_arms, self._num_features = num_arms, num_features
        # The rows differ in number from the arms and features, so no size is taken for another.
        length = min({5, 6, 7} - {num_arms, num_features})
        self._row, self._rows = self._example(()), self._example((length,))
        one, several = (self._arms(x["arm"], x["features"]) for x in (self._row, self._rows))
        self._outcomes = find_outcomes(model, one, several)
        self._names = "reward", *self._outcomes
        for example in self._row, self._rows:
            example |= {input_of(name): example["reward"] for name in self._outcomes}
        self._values = tuple(map(input_of, self._names))
        self._latents = find_latents(model, one, several, self._outcomes)
        self._facts: dict[str, Any] = {}
        self._site_facts: dict[str, dict[str, Any]] = {
            name: {"family": type(None), "support": FINITE} for name in self._names
        }

        position = zero_position(self._latents)
        self._constrain = self._trace(self._constrained, position=position, **self._row)
        parameters = jax.eval_shape(lambda: self._constrain(position=position)[0])
        self._parameters = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), parameters)
        self._several = self._trace(
            self._on_several_rows, parameters=self._parameters, **self._rows
        )
        self._without_reward = self._trace(
            self._unobserved, parameters=self._parameters, **self._row
        )
        summary = np.zeros(2 + len(self._names))
        self._with_reward = self._trace(
            self._observed, parameters=self._parameters, summary=summary, **self._row
        )

    @property
    def is_concrete(self) -> bool:
        """Whether the model closed over no traced value."""
        return self._with_reward.is_concrete and self._without_reward.is_concrete

    @property
    def digest(self) -> str:
        """Text that is equal for models that compute the same."""
        traced = self._with_reward, self._without_reward, self._several
        return " ".join(program.digest() for program in traced) + str(self._facts["dims"])

    def programs(self) -> Programs:
        """Split the traces into programs, or refuse a model that cannot be split."""
        with_reward, without_reward = self._with_reward, self._without_reward
        self._require_fixed_prior_and_mean()
        of_rows = self._row_sites
        raw = [name for name in self._names if self._is_raw(name)]
        each = [name for name in of_rows if name not in raw]
        fixed = [name for name in with_reward.outputs["terms"] if name not in of_rows]
        return Programs(
            constrain=self._constrain,
            unconstrain=with_reward.part(lambda out: out["position"]),
            draw=self._draw,
            prior=with_reward.part(
                lambda out: (out["drawn"], [out["terms"][name] for name in fixed])
            ),
            likelihood=with_reward.part(
                lambda out: ([out["summed"][n] for n in raw], [out["terms"][n] for n in each])
            ),
            predictors=with_reward.part(
                lambda out: (out["predictors"], out["observed"]["reward"], out["weight"])
            )
            if self._link
            else None,
            means=tuple((name, _entry(without_reward, "means", name)) for name in self._names),
            mean_predictors=tuple(
                (name, _entry(without_reward, "predictors", name))
                for name in self._names
                if self._site_facts[name]["mean_link"]
            ),
            reported=without_reward.part(
                lambda out: {n: out["deterministic"][n] for n in self._reported}
            ),
            several=self._several,
        )

    def structure(self, programs: Programs, digest: str, pinned: Any) -> Structure:
        """Return the static facts about the model."""
        facts, names = self._facts, [latent.name for latent in self._latents]
        has_factors = bool(set(self._with_reward.outputs["terms"]) - {*names, *self._row_sites})
        scale = self._link and self._with_reward.part(lambda out: out["predictors"].log_scale)
        reward, *outcomes = (self._describe(name, mean) for name, mean in programs.means)
        return Structure(
            digest=digest,
            num_arms=self._num_arms,
            num_features=self._num_features,
            latents=self._latents,
            dims=tuple((name, facts["dims"][name]) for name in [*names, *self._reported]),
            reward=reward,
            outcomes=tuple(outcomes),
            uses_arm=programs.likelihood.uses("arm"),
            uses_features=programs.likelihood.uses("features"),
            link=self._link,
            learns_scale=bool(scale and scale.uses("parameters")),
            is_proper=programs.draw is not None and (has_factors or not facts["masked"]),
            has_prior_factors=has_factors or facts["masked"] or facts["scaled"],
            is_concrete=self.is_concrete,
            shapes=jax.eval_shape(lambda: (zero_position(self._latents), self._parameters)),
            pinned=pinned,
        )

    def _describe(self, name: str, mean: Program) -> Outcome:
        facts = self._site_facts[name]
        # Another outcome may depend on this one's value, which leaves its support as it is.
        has_support = self._is_raw(name, besides=self._names) and not facts.get("is_masked")
        return Outcome(
            name=name,
            family=facts["family"],
            is_raw=self._is_raw(name),
            support=facts["support"] if has_support else FINITE,
            mean_link=facts["mean_link"],
            mean_range=facts["mean_range"],
            mean_uses_arm=mean.uses("arm"),
        )

    @functools.cached_property
    def _row_sites(self) -> list[str]:
        terms = self._with_reward.outputs["terms"]
        return [name for name in terms if self._term(name).uses("arm", "features", *self._values)]

    def _is_raw(self, name: str, besides: tuple[str, ...] = ()) -> bool:
        """Return whether a site observes its argument as it is, and no other but these uses it."""
        if name not in self._row_sites or name not in self._with_reward.outputs["observed"]:
            return False
        observed, value = _entry(self._with_reward, "observed", name), input_of(name)
        others = [self._term(other) for other in self._row_sites if other not in (name, *besides)]
        others.append(_entry(self._with_reward, "summed", name))
        is_raw = observed.only_passes_on and observed.uses(value)
        return is_raw and not any(program.uses(value) for program in others)

    @functools.cached_property
    def _link(self) -> str | None:
        link = families.link_of(self._site_facts["reward"]["family"])
        if link is None or self._row_sites != ["reward"]:
            return None
        is_entangled = self._with_reward.part(lambda out: out["predictors"]).uses(
            "reward"
        ) or self._with_reward.part(
            lambda out: (out["observed"]["reward"], out["weight"], out["predictors"].trials)
        ).uses("parameters")
        return None if is_entangled else link

    @functools.cached_property
    def _reported(self) -> list[str]:
        def is_fixed(name: str) -> bool:
            site = self._without_reward.part(lambda out: out["deterministic"][name])
            is_mean = name in map(sites.name_of_mean, self._names)
            return not (is_mean or site.uses("arm", "features", "key", *self._values))

        return list(filter(is_fixed, self._without_reward.outputs["deterministic"]))

    @functools.cached_property
    def _draw(self) -> Program | None:
        def draw(model: Model, key: Array, arm: Array, features: Any, reward: Array) -> Parameters:
            row = self._arms(arm, features)
            return sites.parameters_of(sites.given(key, model, row, reward[None], {}))

        try:
            return self._trace(draw, **self._row)
        except NotImplementedError:
            return None

    def _require_fixed_prior_and_mean(self) -> None:
        for name in self._with_reward.outputs["terms"]:
            if self._term(name).uses("key"):
                raise ValueError(
                    f'The density of the site "{name}" is random, as under subsampling. '
                    "Use every row, and draw only with numpyro.sample."
                )
        for latent in self._latents:
            if latent.name in self._row_sites:
                raise ValueError(
                    f'The prior of "{latent.name}" depends on the rows or their rewards. Give it '
                    "one that is fixed beforehand, such as by functools.partial."
                )
        if not any(self._term(name).uses("reward") for name in self._row_sites):
            raise ValueError(f"The model never uses its reward. End it with {sites.REWARD_SITE}.")
        for name in self._outcomes:
            if name not in self._row_sites or not self._term(name).uses(input_of(name)):
                raise ValueError(f'The site "{name}" ignores its argument. Give it obs={name}.')
        for name in self._names:
            if _entry(self._without_reward, "means", name).uses("key", *self._values):
                raise dependent_mean_error(name, bool(self._outcomes))

    def _term(self, name: str) -> Program:
        return _entry(self._with_reward, "terms", name)

    # What follows is traced. Facts that are no arrays leave through `_facts`.

    def _trace(self, function: Any, **examples: Any) -> Program:
        def with_model(hyper: list[Array], **arguments: Any) -> Any:
            outcomes = {name: arguments.pop(input_of(name)).reshape(-1) for name in self._outcomes}
            return function(Given(jax.tree.unflatten(self._layout, hyper), outcomes), **arguments)

        return Program.trace(with_model, hyper=self._hyper, key=jax.random.key(0), **examples)

    def _constrained(
        self, model: Model, key: Array, position: Any, arm: Array, features: Any, reward: Array
    ) -> Any:
        return constrained(model, self._latents, self._arms(arm, features), reward[None], position)

    def _on_several_rows(
        self, model: Given, key: Array, parameters: Any, arm: Array, features: Any, reward: Array
    ) -> Any:
        rows = self._arms(arm, features)
        found = sites.given(key, model, rows, reward, parameters)
        before = self._before_rewards(key, model, rows, reward, parameters)
        means = jnp.concatenate([sites.means_of(before, rows, name) for name in self._names])
        return sites.log_probs_of(found), means, sites.parameters_of(found)

    def _observed(
        self,
        model: Model,
        key: Array,
        parameters: Parameters,
        summary: Array,
        arm: Array,
        features: Any,
        reward: Array,
    ) -> dict[str, Any]:
        row = self._arms(arm, features)
        found = sites.given(key, model, row, reward[None], parameters)
        latents = sites.latents_of(found)
        unmasked = [_unmasked(site["fn"]) for site in latents.values()]
        self._facts["masked"] = any(
            a is not b["fn"] for a, b in zip(unmasked, latents.values(), strict=True)
        )
        self._facts["scaled"] = any(site["scale"] is not None for site in latents.values())
        self._facts["dims"] |= {name: dims_of(name, site, row) for name, site in latents.items()}
        out: dict[str, Any] = {
            "terms": sites.log_probs_of(found),
            "drawn": [
                fn.log_prob(parameters[n]).sum() for n, fn in zip(latents, unmasked, strict=True)
            ],
            "position": unconstrained(self._latents, found),
            "observed": {},
            "summed": {},
        }
        count, squares, *means = summary
        for name, mean in zip(self._names, means, strict=True):
            site = sites.samples_of(found).get(name)
            if site is None or not (site["is_observed"] or name == "reward"):
                continue
            distribution, weight = site["fn"], sites.scale_of(site)
            self._site_facts[name] |= {
                "family": families.family_of(distribution),
                "support": domain_of(distribution, name),
                # A mask that another outcome sets may leave this one's value meaningless.
                "is_masked": bool(self._outcomes) and _unmasked(distribution) is not distribution,
            }
            spread = squares if name == "reward" else jnp.zeros(())
            summed = families.summed_log_prob(distribution, count, mean, spread)
            out["observed"][name] = jnp.asarray(site["value"], float).reshape(())
            out["summed"][name] = jnp.sum(weight * summed)
            if name == "reward":
                out["weight"] = jnp.asarray(weight, float).reshape(())
                out["predictors"] = families.predictors_of(distribution)
        return out

    def _unobserved(
        self, model: Given, key: Array, parameters: Any, arm: Array, features: Any, reward: Array
    ) -> dict[str, Any]:
        row = self._arms(arm, features)
        found = self._before_rewards(key, model, row, reward[None], parameters)
        for name in self._names:
            distribution, named = found[name]["fn"], sites.has_mean_site(found, name)
            support = FINITE if named else domain_of(distribution)
            self._site_facts[name] |= {
                "mean_range": (support.low, support.high),
                "mean_link": None if named else families.link_of(families.family_of(distribution)),
            }
        deterministic = {n: site for n, site in found.items() if site["type"] == "deterministic"}
        self._facts["dims"] = {name: dims_of(name, x, row) for name, x in deterministic.items()}
        return {
            "means": {name: sites.means_of(found, row, name)[0] for name in self._names},
            "predictors": {name: families.predictors_of(found[name]["fn"]) for name in self._names},
            "deterministic": {name: jnp.asarray(x["value"]) for name, x in deterministic.items()},
        }

    def _before_rewards(
        self, key: Array, model: Given, arms: Arms, reward: Array, parameters: Parameters
    ) -> Sites:
        """Return the model's sites when it is given no reward and no other outcome."""
        values = {"reward": reward, **model.outcomes}

        def fix(site: sites.Site) -> Any:
            if site["name"] not in values:
                return parameters.get(site["name"])
            zeros = jnp.zeros(site["fn"].shape())
            # An outcome's distribution may use another's value, and that must show in its mean.
            return zeros + 0 * values[site["name"]][0] if self._outcomes else zeros

        try:
            return sites.trace_model(key, model.without_values(), arms, None, fix)
        except (AttributeError, TypeError, ValueError):
            # It cannot do without a reward, so it gets one that its mean must then not use.
            return sites.given(key, model, arms, reward, parameters)

    def _example(self, shape: tuple[int, ...]) -> dict[str, Any]:
        size = self._num_features
        index = np.arange(math.prod(shape)).reshape(shape) % self._num_arms
        features = None if size is None else np.ones((*shape, size))
        return {"arm": index, "features": features, "reward": np.ones(shape)}

    def _arms(self, arm: Any, features: Any) -> Arms:
        features = None if features is None else features.reshape(arm.size, -1)
        with jax.ensure_compile_time_eval():
            return Arms(arm.reshape(-1), self._num_arms, features)


def _entry(program: Program, group: str, name: str) -> Program:
    """Return the program that computes one entry of a dict among the outputs."""
    return program.part(lambda out: out[group][name])


def _unmasked(distribution: Any) -> Any:
    return (
        distribution.base_dist
        if isinstance(distribution, dist.MaskedDistribution)
        else distribution
    )
