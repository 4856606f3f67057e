"""The static facts about a model, for one set of arms."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import distributions as dist

from bayesband.core.arms import Arms
from bayesband.core.validation import FINITE, Domain, format_number
from bayesband.inference.tracing.families import MEAN_SUFFICES, family_of
from bayesband.inference.tracing.latents import Latent
from bayesband.inference.tracing.sites import Site
from bayesband.numerics.backend import xp


class Outcome(NamedTuple):
    """What tracing has found out about the site of the reward, or of a further outcome.

    Attributes:
        name: the name of the site.
        family: the class of its distribution.
        is_raw: whether it observes its argument as it is, and no other site uses that.
        support: the values that it accepts.
        mean_link: the link of its mean, if that is a usual distribution's own.
        mean_range: the bounds of its mean.
        mean_uses_arm: whether a row's mean depends on its arm.
    """

    name: str
    family: type
    is_raw: bool
    support: Domain
    mean_link: str | None
    mean_range: tuple[float, float]
    mean_uses_arm: bool


@dataclass(frozen=True)
class Structure:
    """What tracing has found out about a model.

    Attributes:
        digest: a hash of what it computes, so that compiled code is shared only where it is right.
        num_arms: how many arms it was traced for.
        num_features: how many features, or None.
        latents: its latent sites.
        dims: the names of the axes of each site to report.
        reward: the site "reward".
        outcomes: the sites of the further outcomes, in the order of their names.
        uses_arm: whether a row's likelihood depends on its arm.
        uses_features: whether it depends on its features.
        link: the link of the likelihood, if that is one usual distribution and no more.
        learns_scale: whether that distribution's scale depends on the parameters.
        is_proper: whether its prior can be drawn from.
        has_prior_factors: whether the prior is more than its latent sites' own distributions.
        is_concrete: whether it closed over no traced value.
        shapes: the shapes of a position and of the parameters.
        pinned: the model with its hyper-parameters compiled in, if `trace_or_pin` had to do that.
        shown: the name of the outcome whose means are read.
    """

    digest: str
    num_arms: int
    num_features: int | None
    latents: tuple[Latent, ...]
    dims: tuple[tuple[str, tuple[str, ...]], ...]
    reward: Outcome
    outcomes: tuple[Outcome, ...]
    uses_arm: bool
    uses_features: bool
    link: str | None
    learns_scale: bool
    is_proper: bool
    has_prior_factors: bool
    is_concrete: bool
    shapes: Any = field(compare=False)
    pinned: Any = field(default=None, compare=False)
    shown: str = "reward"

    @property
    def outcome_names(self) -> tuple[str, ...]:
        return tuple(outcome.name for outcome in self.outcomes)

    @property
    def target(self) -> Outcome:
        """The outcome whose means are read."""
        return next(x for x in (self.reward, *self.outcomes) if x.name == self.shown)

    @property
    def sums_up_outcomes(self) -> bool:
        """Whether a count and a mean say all that an arm's values of each further outcome do."""
        return all(x.is_raw and x.family in MEAN_SUFFICES for x in self.outcomes)

    @property
    def continuous(self) -> tuple[Latent, ...]:
        return tuple(latent for latent in self.latents if latent.values is None)

    @property
    def discrete(self) -> tuple[Latent, ...]:
        return tuple(latent for latent in self.latents if latent.values is not None)

    @property
    def num_coordinates(self) -> int:
        return max(1, sum(latent.size for latent in self.continuous))

    @property
    def has_statistics(self) -> bool:
        """Whether a count, a mean and a variance say all that an arm's rewards do."""
        sums_up_reward = self.reward.is_raw and self.reward.family in (*MEAN_SUFFICES, dist.Normal)
        return sums_up_reward and self.sums_up_outcomes

    def make_zeros(self, size: int) -> tuple[Any, Any]:
        """Return a position and parameters of zeros, with a last axis of `size` points."""
        kinds = {"f": float, "b": bool}
        return jax.tree.map(
            lambda x: xp.zeros((*x.shape, size), kinds.get(x.dtype.kind, int)), self.shapes
        )

    def is_for(self, arms: Arms) -> bool:
        """Return whether the model was traced for rows like these."""
        return (self.num_arms, self.num_features) == (arms.num_arms, num_features_of(arms))


def num_features_of(arms: Arms) -> int | None:
    return None if arms.features is None else arms.features.shape[1]


def domain_of(distribution: Any, name: str = "reward") -> Domain:
    """Return the support of the distribution of the reward, or of another outcome."""
    support = distribution.support
    if support is dist.constraints.boolean:
        low, high = 0.0, 1.0
    else:
        # A bound held in an array may depend on the parameters, so only plain numbers count.
        bounds = getattr(support, "lower_bound", None), getattr(support, "upper_bound", None)
        low = float(bounds[0]) if isinstance(bounds[0], int | float) else -math.inf
        high = float(bounds[1]) if isinstance(bounds[1], int | float) else math.inf
    whole = bool(support.is_discrete)
    with jax.ensure_compile_time_eval():
        at_low = support(jnp.asarray(low)) if math.isfinite(low) else True
    open_low = not isinstance(at_low, jax.core.Tracer) and not np.asarray(at_low).all()
    words = ["a whole number" if whole else FINITE.description]
    words += [f"{'above' if open_low else 'at least'} {format_number(low)}"] * math.isfinite(low)
    words += [f"at most {format_number(high)}"] * math.isfinite(high)
    remedy = f"The model's {name} is {family_of(distribution).__name__}. Choose one that fits."
    return Domain(", ".join(words), low, high, open_low, whole=whole, remedy=remedy)


def dims_of(name: str, site: Site, arms: Arms) -> tuple[str, ...]:
    """Return the names of the axes of a site."""
    shape = jnp.shape(site["value"])
    dims = [f"{name}_dim_{axis}" for axis in range(len(shape))]
    if site["type"] == "sample":
        for plate in site["cond_indep_stack"]:
            dims[plate.dim - site["fn"].event_dim] = f"{plate.name}"
    if arms.features is None and shape[:1] == (arms.num_arms,) and dims[0] == f"{name}_dim_0":
        dims[0] = "arm"
    return tuple("arm" if dim == "arms" else dim for dim in dims)
