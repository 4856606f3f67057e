"""The base of the policies that make each choice from many joint draws of a posterior."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from bayesband.core import hints
from bayesband.core.arms import Arms, availability
from bayesband.core.protocols import Policy, Posterior, implements
from bayesband.core.pytrees import static
from bayesband.core.validation import Key, as_key, as_size
from bayesband.numerics.layout import batch_last, call_unfused
from bayesband.numerics.noise import split_key
from bayesband.policies.bayesian import BayesianPolicy, BayesianState

MAX_DRAWS = 10**6
# A normal variable is over one standard deviation above its mean with this probability.
_ONE_SIGMA_TAIL = 0.15865525


@implements(Policy)
class JointDrawPolicy(BayesianPolicy):
    """A policy that scores by `num_draws` joint draws. A subclass defines `_score_draws`."""

    num_draws: int = static(default=256)

    def __post_init__(self) -> None:
        super().__post_init__()
        name = self._name("num_draws")
        self._set(num_draws=as_size(name, self.num_draws, least=3))
        if self.num_draws > MAX_DRAWS:
            raise ValueError(f"{name} is {self.num_draws:,}. Ask for {MAX_DRAWS:,} or fewer.")

    def scores(self, key: Key, state: BayesianState, arms: Arms) -> Float[Array, " n"]:
        draw_key, score_key = split_key(as_key(key), 2)
        keys = split_key(draw_key, self.num_draws)
        by_row = jax.vmap(lambda key: state.posterior.sample(key, arms), out_axes=1)(keys)
        finite, non_finite = _split_finite(by_row)
        scores = self._score_draws(score_key, finite.T, availability(arms) & (non_finite == 0))
        # An improper arm's +inf gets it played first, and a NaN is left for `choose` to refuse.
        return jnp.where(non_finite == 0, scores, non_finite)

    def _score_draws(self, key: Array, draws: Array, available: Array) -> Array:
        """Return `float[n]`, the scores, from finite draws of the shape `[num_draws, n]`."""
        raise NotImplementedError


def find_deviation(posterior: Posterior, arms: Arms) -> Array:
    """Return each row's posterior standard deviation, or half the width of its central 68%."""
    if deviation := hints.deviation(posterior):
        return deviation(arms)
    upper, lower = (
        posterior.upper_quantile(arms, x) for x in (_ONE_SIGMA_TAIL, 1 - _ONE_SIGMA_TAIL)
    )
    return (upper - lower) / 2


@jax.jit
@batch_last
def _split_finite(by_row: Array) -> tuple[Array, Array]:
    """Return the draws with 0 in place of inf and NaN, and each row's sum of what was replaced."""
    finite = jnp.isfinite(by_row)
    # Subclasses compare draws for equality, so each must be rounded only once.
    kept = call_unfused(jnp.where, finite, by_row, 0)
    return kept, jnp.where(finite, 0, by_row).sum(axis=1)
