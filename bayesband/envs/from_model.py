"""An environment drawn from a model's prior."""

import functools
from typing import Any

import jax
from jax import Array

from bayesband.core.arms import Arms
from bayesband.core.jit_arguments import uses_input
from bayesband.core.protocols import Environment, Round, implements
from bayesband.core.pytrees import Frozen, as_pytree_function, derived
from bayesband.core.utilities import read_utility
from bayesband.core.validation import Key, as_key
from bayesband.envs.rounds import round_with_outcomes, stochastic_round
from bayesband.inference.tracing.forward_sampling import draw_forwards, require_drawable
from bayesband.inference.tracing.hyper_parameters import Model, as_model, trace_or_pin
from bayesband.inference.tracing.outcome_sites import dependent_mean_error, find_outcomes
from bayesband.inference.tracing.sites import Given, given, means_of
from bayesband.numerics.noise import substream


@implements(Environment)
class FromModel(Frozen):
    """Each run draws its true parameters from the prior of `model`, and then plays `arms`.

    Regret averaged over runs is then Bayesian regret. `model` is a built-in model or any NumPyro
    function `model(arms, reward=None)` with a proper prior. One whose forward draws would not
    follow its density is refused. A row's reward and its further outcomes are one joint draw.

    Args:
        model: the model.
        arms: the rows that are on offer in every round, or a function from a key to `Arms`, which
            is called in each round to give its contexts.
        utility: a utility as `bb.Utility` takes one. Regret is counted in the utility of the true
            means. With None it is counted in the mean reward.

    Raises:
        ValueError: if `arms` is no `Arms` and gives none, the model cannot be drawn from as it is
            written, or the utility names something else than its outcomes.

    >>> import bayesband as bb
    >>> env = bb.envs.FromModel(bb.NormalNormal(), bb.Arms.independent(3))
    >>> env.init(0, horizon=100)["mu"].shape
    (3,)
    """

    model: Any
    arms: Any
    utility: Any = None
    outcomes: Any = derived()
    arguments: Any = derived()

    def __post_init__(self) -> None:
        is_drawn = callable(self.arms) and not isinstance(self.arms, type)
        self._set(arms=as_pytree_function(self.arms) if is_drawn else self.arms, arguments=None)
        example = self._draw_arms(as_key(0)) if is_drawn else self.arms
        if not isinstance(example, Arms):
            raise ValueError(
                f"FromModel's arms {'gives' if is_drawn else 'is'} {example!r}. Pass "
                "Arms.independent(k), or a function such as "
                "lambda key: Arms.from_context(jax.random.normal(key, (d,)), k)."
            )
        if self.utility is not None:
            utility, arguments = read_utility(self._name("utility"), self.utility)
            self._set(utility=utility, arguments=arguments)
        model = as_model(self._name("model"), self.model)
        try:
            outcomes, pinned = trace_or_pin(lambda model: self._trace_round(model, example), model)
        except NotImplementedError as error:
            raise ValueError(
                f"{self.model!r} cannot be drawn from; its prior may be improper. Use a proper one."
            ) from error
        self._set(model=pinned or model, outcomes=outcomes)
        require_drawable(self._with_outcomes(), example)

    def init(self, key: Key, horizon: int) -> dict[str, Array]:
        key = as_key(key)
        truth, _ = draw_forwards(key, self._with_outcomes(), self._draw_arms(key))
        return truth

    def step(self, key: Key, state: dict[str, Array], t: Array) -> tuple[dict[str, Array], Round]:
        key = as_key(key)
        arms = self._draw_arms(key)
        means, values = self._draw_rows(key, state, arms)
        plain = stochastic_round(arms, means["reward"], values.pop("reward"))
        utilities = self.arguments and self.arguments.apply(self.utility, means)
        return state, round_with_outcomes(plain, values, utilities)

    def _with_outcomes(self) -> Given:
        return Given(self.model, dict.fromkeys(self.outcomes or ()))

    def _draw_arms(self, key: Array) -> Any:
        return self.arms(substream(key, 1)) if callable(self.arms) else self.arms

    def _draw_rows(self, key: Array, truth: Any, arms: Arms) -> tuple[Any, dict[str, Array]]:
        """Return the rows' means and what they yield, for the reward and each further outcome."""
        model = self._with_outcomes()
        sites, names = given(key, model, arms, None, truth), ["reward", *model.outcomes]
        means = {name: means_of(sites, arms, name) for name in names}
        return means, {name: sites[name]["value"].reshape(-1) for name in names}

    def _trace_round(self, model: Model, example: Arms) -> tuple[str, ...]:
        """Return the model's further outcomes, after checking that a round can be drawn."""
        outcomes = find_outcomes(model, example.take([0]), example.take([0] * 7))

        def check(env: FromModel) -> None:
            truth = env.init(0, 1) if outcomes else {}
            env.step(0, truth, 1)  # type: ignore[arg-type]

            def find_means(key: Array, name: str) -> Array:
                return env._draw_rows(key, truth, example)[0][name]

            for name in ("reward", *outcomes) if outcomes else ():
                if uses_input(functools.partial(find_means, name=name), as_key(0)):
                    raise dependent_mean_error(name, has_outcomes=True)

        jax.eval_shape(check, self._replace(model=model, outcomes=outcomes))
        return outcomes
