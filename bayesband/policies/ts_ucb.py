"""TS-UCB, on any posterior."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from bayesband.core.arms import Arms, availability
from bayesband.core.protocols import Policy, implements
from bayesband.core.pytrees import static
from bayesband.core.validation import Key, as_key, as_size
from bayesband.numerics.noise import split_key
from bayesband.policies.bayesian import BayesianPolicy, BayesianState
from bayesband.policies.joint_draws import find_deviation


@implements(Policy)
class TSUCB(BayesianPolicy):
    """Play the row that is the fewest standard deviations below the expected best value.

    If f is the mean, over `num_draws` joint draws, of the best available row's value, a row scores

        (posterior mean − f)/posterior standard deviation.

    For a posterior that does not give its standard deviation, half the width of its central 68%
    interval stands in. The rule is from Baek and Farias, "TS-UCB: Improving on Thompson Sampling
    With Little to No Additional Computation" (2023).

    Args:
        inference: a built-in model, an engine such as `SMC(model)`, or any other `Inference`.
        num_draws: how many posterior draws estimate f for each choice.

    Raises:
        ValueError: if `inference` has no `prior`, or `num_draws` is not a whole number, 1 or more.

    >>> import bayesband as bb
    >>> policy, env = bb.TSUCB(bb.BetaBernoulli()), bb.envs.Bernoulli([0.2, 0.8])
    >>> int(bb.simulate(0, policy, env, horizon=200).pulls.argmax())
    1
    """

    num_draws: int = static(default=10)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(num_draws=as_size(self._name("num_draws"), self.num_draws))

    def scores(self, key: Key, state: BayesianState, arms: Arms) -> Float[Array, " n"]:
        posterior, keys = state.posterior, split_key(as_key(key), self.num_draws)
        draws = jax.vmap(lambda key: posterior.sample(key, arms))(keys)
        proper = jnp.isfinite(draws).all(axis=0)
        best = jnp.max(draws, axis=1, where=availability(arms) & proper, initial=-jnp.inf).mean()
        spread = find_deviation(posterior, arms)
        excess = posterior.mean(arms) - best
        scores = jnp.where((excess == 0) | jnp.isinf(spread), 0, excess / spread)
        # An improper arm's +inf gets it played first, and a NaN is left for `choose` to refuse.
        return jnp.where(proper, scores, draws.sum(axis=0, where=~jnp.isfinite(draws)))
