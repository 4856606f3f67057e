"""An environment whose arms yield several outcomes a round."""

from typing import Any, Self

from jax import Array

from bayesband.core import hints
from bayesband.core.capabilities import SupportsRespond, supports
from bayesband.core.protocols import Environment, Round, implements, require_environment
from bayesband.core.pytrees import derived
from bayesband.core.utilities import read_utility
from bayesband.core.validation import Key
from bayesband.envs.rounds import require_finite_utility, round_with_outcomes
from bayesband.inference.outcomes import ByOutcome, key_for
from bayesband.numerics.arrays import as_float


@implements(Environment)
class Outcomes(ByOutcome):
    """Each arm pays a reward from one environment, and each further outcome from another.

    They are drawn independently, and the reward's environment says which rows are on offer. For
    outcomes that depend on each other, or on one context, use `FromModel`.

    Args:
        utility: a utility as `bb.Utility` takes one. Regret is counted in the utility of the true
            means. With None it is counted in the mean reward.
        **environments: an environment for the `reward`, and for each further outcome.

    Raises:
        ValueError: if there is no `reward`, the environments differ in their number of arms, or the
            utility names something else than their outcomes or is not finite at their means.

    >>> import bayesband as bb
    >>> reward, cost = bb.envs.Bernoulli([0.2, 0.6]), bb.envs.Bernoulli([0.1, 0.8])
    >>> env = bb.envs.Outcomes(bb.PerCost("cost"), reward=reward, cost=cost)
    >>> env.step(0, env.init(0, horizon=10), 1)[1].means.tolist()
    [2.0, 0.75]
    """

    utility: Any = None
    arguments: Any = derived()

    def __init__(self, utility: Any = None, **environments: Any) -> None:
        self._set_parts(environments, "Outcomes(utility, reward=Bernoulli(...), cost=...)")
        for name, env in environments.items():
            require_environment(self._name(name), env)
            if supports(env, SupportsRespond):
                raise ValueError(
                    f"{self._name(name)} responds to the choice, which its other outcomes could "
                    "not follow. Write one environment whose Round has the outcomes."
                )
        self._set(utility=None, arguments=None)
        if utility is None:
            return
        utility, arguments = read_utility(self._name("utility"), utility)
        self._set(utility=utility, arguments=arguments)
        arguments.select(self.parts)
        if all(hasattr(getattr(env, "means", None), "shape") for env in self.parts.values()):
            means = {name: env.means for name, env in self.parts.items()}
            if {x.shape for x in means.values()} == {(len(means["reward"]),)}:
                require_finite_utility(arguments.apply(utility, means))

    def init(self, key: Key, horizon: int) -> dict[str, Any]:
        parts = self.parts
        return {name: env.init(key_for(key, name, parts), horizon) for name, env in parts.items()}

    def step(self, key: Key, state: dict[str, Any], t: Array) -> tuple[dict[str, Any], Round]:
        states, offers = {}, {}
        for name, env in self.parts.items():
            states[name], offers[name] = env.step(key_for(key, name, self.parts), state[name], t)
        sizes = {name: len(offer.arms.index) for name, offer in offers.items()}
        if len(set(sizes.values())) > 1:
            raise ValueError(f"The outcomes' environments offer {sizes} arms. Give all the same.")
        means = {name: as_float(offer.means) for name, offer in offers.items()}
        utilities = self.arguments and self.arguments.apply(self.utility, means)
        reward = offers.pop("reward")
        outcomes = {name: offer.rewards for name, offer in offers.items()}
        return states, round_with_outcomes(reward, outcomes, utilities)

    def for_slates(self) -> Self:
        return self._replace(parts={name: hints.for_slates(x) for name, x in self.parts.items()})
