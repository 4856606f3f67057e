"""One round from the policy's side: score, choose and learn.

Simulations, agents and replays of a log all play through these functions.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bayesband.core import hints
from bayesband.core.arms import Arms, unchecked_arms
from bayesband.core.capabilities import SupportsProbabilities, posterior_of, supports
from bayesband.core.jit_arguments import nodes, pack, uses_input
from bayesband.core.model_binding import bind_models
from bayesband.core.observations import Observations, observations_of
from bayesband.core.outcomes import accepted_outcomes, as_keyword
from bayesband.core.protocols import Policy
from bayesband.core.selection import choose


class Choice(NamedTuple):
    """A chosen row that awaits its reward."""

    row: Array  # In traced code it is -1 after a NaN score, or if no row is available.
    scores: Array
    played: Arms
    propensity: Array | None

    def with_reward(self, reward: Array, count: Array | None = None) -> Observations:
        """Return the observation that the chosen row paid `reward`, as a mean with `count`."""
        return observations_of(self.played, reward[None], count=count, propensity=self.propensity)


def choose_row(
    policy: Policy,
    state: Any,
    arms: Arms,
    score_key: Array,
    tie_key: Array,
    scores: Array | None = None,
) -> Choice:
    """Return the policy's choice among `arms`. `scores`, if given, stand in for its own."""
    if scores is None:
        scores = policy.scores(score_key, state, arms)
    row = choose(tie_key, scores, arms)
    return Choice(row, scores, arms.take(row), find_propensity(policy, state, arms, row))


def find_propensity(policy: Policy, state: Any, arms: Arms, row: Array) -> Array | None:
    """Return `float[1]`, the probability that the policy plays `row`, or None if it cannot say."""
    if not supports(policy, SupportsProbabilities):
        return None
    with explain_field_clash(policy, "probabilities"):
        return policy.probabilities(state, arms)[row][None]


def learn(policy: Policy, key: Array, state: Any, rows: Observations) -> Any:
    """Return the policy's state after `rows`. Every call of a policy's `update` is made here."""
    summary = {} if rows.count is None else {"count": rows.count, "variance": rows.variance}
    options = {"propensity": rows.propensity, **summary, **as_keyword(rows.outcomes)}
    return policy.update(key, state, played_arms(rows), rows.mean, **options)


def unlearn(policy: Any, key: Array, state: Any, row: Observations) -> Any:
    """Return the state of a policy that can retract, without one row."""
    return policy.retract(key, state, played_arms(row), row.mean, **as_keyword(row.outcomes))


def played_arms(rows: Observations) -> Arms:
    """Return the rows that were played, without what they paid."""
    return unchecked_arms(rows.arm, rows.num_arms, rows.features)


def ignores_features(policy: Any, state: Any, arms: Arms) -> bool:
    """Return whether a policy's scores cannot depend on the rows' features."""

    def score(features: Any) -> Any:
        return policy.scores(jax.random.key(0), state, arms._replace(features=features))

    arms = jax.device_put(arms)
    return not uses_input(score, arms.features)


def describe_unused_context(policy: object) -> str:
    """Return the warning for a policy that is given contexts and ignores them."""
    return (
        f"This {type(policy).__name__} ignores the context. To use it, try Thompson, or Greedy "
        "with an epsilon, on LogisticLinear(per_arm=True) for clicks or on "
        "GaussianLinear(per_arm=True)."
    )


def make_example_arms(shapes: Arms) -> Arms:
    """Return rows of ones with these shapes, on which code can be traced."""
    return jax.tree.map(lambda x: jnp.ones(x.shape, x.dtype), shapes)


def pack_policy(policy: Policy, arms: Arms, horizon: int | None) -> Any:
    """Return `policy` as an argument for compiled code that plays rows shaped like `arms`."""

    def init(policy: Policy) -> Any:
        return policy.init(jax.random.key(0), make_example_arms(arms), horizon)

    def play_one_round(policy: Policy) -> Any:
        key, state = jax.random.key(0), init(policy)
        choice = choose_row(policy, state, make_example_arms(arms), key, key)
        # A state that stores rows may be meant to grow outside compiled code only.
        if hints.stores_rows(policy, state):
            return state, choice
        row = choice.with_reward(choice.scores[0])
        outcomes = dict.fromkeys(accepted_outcomes(policy, state), row.mean)
        return learn(policy, key, state, row._replace(outcomes=outcomes or None)), choice

    for check_arms in filter(None, map(hints.check_arms, filter(_is_built_in, nodes(policy)))):
        check_arms(arms)
    if _find_callable_field(policy, "posterior"):
        jax.eval_shape(lambda: require_readable_posterior(policy, init(policy)))
    return pack(bind_models(policy, init), play_one_round)


def require_readable_posterior(policy: Policy, state: Any) -> None:
    """Refuse a policy whose `posterior` is a callable field that cannot be called on its state."""
    with explain_field_clash(policy, "posterior"):
        posterior_of(policy, state)


@contextmanager
def explain_field_clash(holder: object, name: str) -> Iterator[None]:
    """Name the field in an error from calling `holder`'s optional method `name`, if it is a field.

    A field that holds numbers is never taken for a method. One that holds a function or a
    distribution may be meant as the method, and only calling it tells.
    """
    try:
        yield
    except Exception as error:  # A user's function may fail in any way.
        if field := _find_callable_field(holder, name):
            raise ValueError(
                f"{field} was called as the optional method {name}(), and that failed: {error!r}. "
                "If it is not meant as that method, give the field another name."
            ) from error
        raise


def _find_callable_field(holder: object, name: str) -> str | None:
    """Return what messages call a callable field `name` of `holder` or its parts, or None."""
    for node in nodes(holder):
        if callable(getattr(node, name, None)):
            fields = getattr(node, "_fields", None) or getattr(node, "__dict__", ())
            if name in fields:
                return f"{type(node).__name__}'s field {name}"
    return None


def _is_built_in(node: object) -> bool:
    return type(node).__module__.startswith("bayesband.")
