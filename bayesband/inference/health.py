"""Whether a sampler's draws can be trusted, and telling the user when they cannot."""

import warnings
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesband.checks import is_traced
from bayesband.saved_names import saved_as

# A long game makes so many draws that a stray divergence says little.
_DIVERGENT_SHARE_OF_A_GAME = 0.01
_FOR_DIVERGENCES = "Raise target_accept_prob, or write the model in non-centred form."
_FOR_STUCK_CHAINS = (
    "Raise num_warmup and num_draws, rescale the data, or tighten the priors. "
    "The posterior may have several modes."
)


@saved_as("draws", "divergences", "stuck", "r_hat")
class Health(NamedTuple):
    """A sampler's record over all its fits.

    Attributes:
        draws: how many draws it kept.
        divergences: how many of those followed a divergent trajectory.
        stuck: how many fits ended with chains that disagreed or did not move.
        r_hat: the worst R-hat of the latest fit.
    """

    draws: Array
    divergences: Array
    stuck: Array
    r_hat: Array

    @classmethod
    def unused(cls) -> "Health":
        return cls(jnp.zeros(()), jnp.zeros(()), jnp.zeros(()), jnp.ones(()))

    def after(
        self, draws: Array | int, divergences: Array | int, r_hat: Array, mixed: Array
    ) -> "Health":
        return Health(
            self.draws + draws, self.divergences + divergences, self.stuck + ~mixed, r_hat
        )

    @property
    def troubled(self) -> Array:
        """Whether chains stuck, or more than 1% of the draws diverged."""
        return (self.stuck > 0) | (self.divergences > _DIVERGENT_SHARE_OF_A_GAME * self.draws)


def split_r_hat(draws: Array) -> Array:
    """The worst split R-hat of `draws[chain, draw, quantity]`. NumPyro's own cannot be traced."""
    half = draws.shape[1] // 2
    halves = jnp.concatenate([draws[:, :half], draws[:, -half:]])
    return r_hat_of(halves.mean(axis=1), halves.var(axis=1).mean(axis=0))


def r_hat_of(chain_means: Array, within: Array) -> Array:
    between = chain_means.var(axis=0, ddof=min(1, len(chain_means) - 1))
    return jnp.sqrt(1 + jnp.where(between == 0, 0, between / within)).max(initial=1)


def has_mixed(r_hat: Array, num_draws: Array | int) -> Array:
    """Short chains differ by chance, and are allowed to."""
    return r_hat < 1.05 + 10 / num_draws


def warn_about_fit(before: Health, after: Health) -> None:
    if is_traced(after):
        return
    if after.divergences > before.divergences:
        warnings.warn(
            f"{after.divergences - before.divergences:.0f} of {after.draws - before.draws:.0f} "
            f"draws diverged, so the posterior may be biased. {_FOR_DIVERGENCES}",
            stacklevel=4,
        )
    if after.stuck > before.stuck:
        warnings.warn(
            f"The chains did not mix: R-hat is {after.r_hat:.2f}. {_FOR_STUCK_CHAINS}", stacklevel=4
        )


def warn_about_runs(health: Health) -> None:
    """`health` has a leading axis of runs."""
    runs = np.flatnonzero(health.troubled)
    if len(runs):
        stuck = np.any(np.asarray(health.stuck) > 0)
        warnings.warn(
            f"The chains stuck or diverged in {len(runs)} of {len(health.stuck)} runs, first in "
            f"{runs[:10].tolist()}; see Result.health. "
            + (_FOR_STUCK_CHAINS if stuck else _FOR_DIVERGENCES),
            stacklevel=3,
        )
