"""What a stopping rule or a measure sees of an experiment, and the arm that it would recommend."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bayesband.core import hints
from bayesband.core.arms import Arms, availability, per_row
from bayesband.core.selection import choose


class Look(NamedTuple):
    """An experiment so far. A stopping rule or a measure is a function of one.

    In `simulate` that function is compiled, so it must use JAX's operations, and `&` and `|` in
    place of `and` and `or`.

    Attributes:
        t: `int[]`, how many rounds have been played. For an agent, how many rewards have arrived.
        counts: `float[K]`, how many rewards of each arm have arrived.
        means: `float[K]`, their means, which are 0 for an arm that has none.
        variances: `float[K]`, their sample variances (ddof 1), which are 0 up to a count of 1.
        totals: the sum of what has arrived, for "reward" and each further outcome by name.
        posterior: the policy's posterior, or None.
        arms: the rows to read it at. In a game they are drawn for the purpose, and not played.
        truth: `float[K]`, those rows' true means, or their true utilities. An agent has None.
        horizon: `float[]`, how many rewards there will be at most, or None if that is unknown.
        key: a JAX key that the game does not use.
    """

    t: Any
    counts: Any
    means: Any
    variances: Any
    totals: Any = None
    posterior: Any = None
    arms: Any = None
    truth: Any = None
    horizon: Any = None
    key: Any = None


OfLook = Callable[[Look], Any]
"""A stopping rule or a measure."""


def require_function(name: str, function: Any, example: str) -> None:
    """Refuse a stopping rule or a measure that cannot be called on a `Look`."""
    if isinstance(function, type):
        raise ValueError(
            f"{name} is the class {function.__name__}. Call it: {function.__name__}(...)."
        )
    if not callable(function):
        raise ValueError(f"{name} is {function!r}. Pass a function of a Look, such as {example}.")


def ask_rule(rule: OfLook, look: Look) -> Array:
    """Return `bool[]`, whether a rule says to stop."""
    answer = jnp.asarray(call_on_look("stopping rule", rule, look))
    if answer.dtype != bool or answer.size != 1:
        raise ValueError(
            f"The stopping rule gave {answer.dtype} in shape {answer.shape}, but must give one "
            "True or False. Compare with a threshold, and join arms with .any() or .all()."
        )
    return answer.reshape(())


def call_on_look(what: str, function: OfLook, look: Look) -> Any:
    """Return `function(look)`, and explain the two ways in which a user's function often fails."""
    try:
        return function(look)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise ValueError(
            f"The {what} cannot be compiled, since it needs the values of traced arrays. Use "
            "jax.numpy in place of numpy, & and | in place of `and` and `or`, and jnp.where in "
            "place of `if`."
        ) from error
    except (AttributeError, TypeError) as error:
        if look.posterior is None and "'NoneType'" in str(error):
            raise missing_posterior_error(f"The {what}") from error
        raise


def missing_posterior_error(reader: str) -> ValueError:
    """Return the error for a rule or a measure that reads a posterior where there is none."""
    return ValueError(
        f"{reader} needs a posterior, and the policy holds none. Use a Bayesian policy such as "
        "Thompson(BetaBernoulli()). Floored(that, 1 / K) is an even split of K arms that has one."
    )


def recommend(look: Look) -> Array:
    """Return the available row with the highest posterior mean or, without one, mean reward."""
    if look.posterior is None:
        estimates = per_row(jnp.where(look.counts > 0, look.means, -jnp.inf), look.arms)
    else:
        estimate = hints.estimate_mean(look.posterior)
        means = estimate(look.key, look.arms) if estimate else look.posterior.mean(look.arms)
        # An arm whose posterior is still improper has no mean.
        estimates = jnp.where(jnp.isnan(means), -jnp.inf, means)
    return choose(look.key, estimates, look.arms)


def measure_shortfall(truth: Array, arms: Arms, row: Array) -> Array:
    """Return how far a row's true mean lies below the best available one."""
    return jnp.max(truth, where=availability(arms), initial=-jnp.inf) - truth[row]
