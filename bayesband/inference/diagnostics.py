"""The protocol of an engine's diagnostics, those of Markov chains, and the warnings they give."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesband.core.caller import warn_caller
from bayesband.core.validation import is_traced
from bayesband.numerics.backend import to_host, xp
from bayesband.numerics.saved_names import saved_as

# A long game makes so many draws that a stray divergence says little.
_DIVERGENT_SHARE_OF_A_GAME = 0.01
_MIN_BFMI = 0.3  # Stan warns below this too.
_FOR_DIVERGENCES = "Raise target_accept_prob, or write the model in non-centred form."
_FOR_STUCK_CHAINS = (
    "Raise num_warmup and num_draws, rescale the data, or tighten the priors. "
    "If the posterior has several modes, try SMC."
)


_RELEASED_NAMES = {"warnings_since": "doubts_since", "describe_trouble": "trouble"}


class Diagnostics(Protocol):
    """An engine's record of whether its fits can be trusted: a pytree, such as a named tuple.

    `fit` and an agent give its warnings after each change, and `simulate` warns of troubled runs.
    """

    @property
    def troubled(self) -> Any:
        """Whether the posterior should not be trusted. It has the shape of the record's arrays."""

    def warnings_since(self, before: Any) -> Iterable[str]:
        """Say what has gone wrong since an earlier record. Both records are concrete.

        Args:
            before: the record before the latest update.

        Returns:
            A message for each check that has failed, with its remedy.
        """

    def describe_trouble(self) -> tuple[str, str]:
        """Say what `troubled` means, given a record with a leading axis of runs.

        Returns:
            The start of a sentence that goes on "in 3 of 100 runs", and a sentence of remedy.
        """


@saved_as("draws", "divergences", "stuck", "r_hat", "bfmi")
class Health(NamedTuple):
    """A sampler's record over all its fits.

    Attributes:
        draws: how many draws it kept.
        divergences: how many of those followed a divergent trajectory.
        stuck: how many fits ended with chains that disagreed, did not move or had a low `bfmi`.
        r_hat: the worst R-hat of the mean rewards, in the latest fit.
        bfmi: that fit's Bayesian fraction of missing information (Betancourt, 2016), averaged over
            the chains. A funnel lowers it even where no draw diverges.
    """

    draws: Array
    divergences: Array
    stuck: Array
    r_hat: Array
    bfmi: Any = 1.0

    @classmethod
    def unused(cls) -> "Health":
        """Return the record before any fit."""
        return cls(xp.zeros(()), xp.zeros(()), xp.zeros(()), xp.ones(()), xp.ones(()))

    def after(
        self, draws: Any, divergences: Any, r_hat: Array, mixed: Array, energy: Array | None = None
    ) -> "Health":
        """Return the record after one more fit. A Hamiltonian one has `energy[chain, draw]`."""
        bfmi = self.bfmi
        if energy is not None:
            change, variance = xp.square(xp.diff(energy)).mean(axis=1), energy.var(axis=1)
            bfmi = xp.where(variance > 0, change / xp.where(variance > 0, variance, 1), 1).mean()
        stuck = self.stuck + (~mixed | (bfmi < _MIN_BFMI))
        return Health(self.draws + draws, self.divergences + divergences, stuck, r_hat, bfmi)

    @property
    def troubled(self) -> Array:
        """Whether chains stuck, or more than 1% of the draws diverged."""
        return (self.stuck > 0) | (self.divergences > _DIVERGENT_SHARE_OF_A_GAME * self.draws)

    def warnings_since(self, before: "Health") -> Iterator[str]:
        """Yield a message for any divergences or stuck chains since `before`."""
        if self.divergences > before.divergences:
            yield (
                f"{self.divergences - before.divergences:.0f} of {self.draws - before.draws:.0f} "
                f"draws diverged, so the posterior may be biased. {_FOR_DIVERGENCES}"
            )
        if self.stuck > before.stuck and self.bfmi < _MIN_BFMI:
            yield (
                f"The chains did not mix: their BFMI is {self.bfmi:.2f} and R-hat "
                f"{self.r_hat:.2f}, as in a funnel. Write the model in non-centred form, "
                "or try SMC."
            )
        elif self.stuck > before.stuck:
            yield f"The chains did not mix: R-hat is {self.r_hat:.2f}. {_FOR_STUCK_CHAINS}"

    def describe_trouble(self) -> tuple[str, str]:
        """Return what went wrong in the troubled runs, and the remedy."""
        stuck = np.any(np.asarray(self.stuck) > 0)
        return "The chains stuck or diverged", _FOR_STUCK_CHAINS if stuck else _FOR_DIVERGENCES


def split_r_hat(draws: Array) -> Array:
    """Return the worst split R-hat of `draws[chain, draw, quantity]`. NumPyro's cannot trace."""
    half = draws.shape[1] // 2
    halves = jnp.concatenate([draws[:, :half], draws[:, -half:]])
    return r_hat_of(halves.mean(axis=1), halves.var(axis=1).mean(axis=0))


def r_hat_of(chain_means: Array, within: Array) -> Array:
    """Return the worst R-hat, from each chain's means and the variance within chains."""
    between = chain_means.var(axis=0, ddof=min(1, len(chain_means) - 1))
    return jnp.sqrt(1 + jnp.where(between == 0, 0, between / within)).max(initial=1)


def has_mixed(r_hat: Array, num_draws: Array | int) -> Array:
    """Return whether R-hat is low enough. Short chains differ by chance, and are allowed to."""
    return r_hat < 1.05 + 10 / num_draws


def warn_about_fit(before: Any, after: Any, find_cause: Callable[[], str] = str) -> None:
    """Warn of the checks that concrete diagnostics have failed, after any cause that is known."""
    if not is_traced(after):
        after, before = to_host((after, before))
        for message in member_of(after, "warnings_since")(before):
            warn_caller(f"{find_cause()} {message}".strip())


def warn_about_runs(health: Any) -> None:
    """Warn of the troubled runs, given diagnostics with a leading axis of runs."""
    runs = np.flatnonzero(health.troubled)
    if len(runs):
        what, remedy = member_of(health, "describe_trouble")()
        warn_caller(
            f"{what} in {len(runs)} of {len(health.troubled)} runs, first in "
            f"{runs[:10].tolist()}; see Result.health. {remedy}"
        )


def member_of(health: Any, name: str) -> Any:
    """Return a method of a `Diagnostics`, under its present name or its released one."""
    return getattr(health, name, None) or getattr(health, _RELEASED_NAMES[name])
