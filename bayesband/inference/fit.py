"""A posterior from a log, in one call."""

from typing import Any

from bayesband.core.arms import Arms
from bayesband.core.caller import warn_caller
from bayesband.core.outcomes import (
    pass_outcomes,
)
from bayesband.core.protocols import Inference, Posterior, require_inference
from bayesband.core.rewards import require_arms
from bayesband.core.validation import Key, as_key
from bayesband.numerics.backend import is_tracing
from bayesband.numerics.noise import fold_in


def fit(
    key: Key,
    inference: Inference,
    played: Arms,
    reward: Any,
    *,
    count: Any = None,
    variance: Any = None,
    outcomes: Any = None,
) -> Posterior:
    """Condition a model on a log of rewards.

    Args:
        key: a JAX key or a seed.
        inference: a built-in model, an engine such as `SMC(model)`, or any other `Inference`.
        played: the `n` rows that were played.
        reward: `float[n]`, what each paid; with `count`, the mean of its rewards.
        count: `int[n]` or one number, how many rewards each row stands for. None means 1.
        variance: `float[n]` or one number, the sample variance (ddof 1) of each row's rewards.
        outcomes: a dict or table with `float[n]` for each further outcome of the model. With
            `count` they are means, and a variance goes under a name such as "cost_variance".

    Returns:
        The `Posterior`. An engine warns if it should not be trusted.

    Raises:
        ValueError: if the model does not suit the arms or the inference, a reward or outcome is
            one that it cannot have produced, an outcome is missing or unknown, or the shapes
            disagree.

    >>> import bayesband as bb
    >>> arms = bb.Arms.independent(2)
    >>> posterior = bb.fit(0, bb.BetaBernoulli(), arms, [3 / 8, 9 / 18], count=[8, 18])
    >>> posterior.mean(arms).tolist()
    [0.4, 0.5]
    """
    require_inference("fit's inference", inference)
    require_arms(played)
    key = as_key(key)
    prior = inference.prior(fold_in(key, 0), played, len(played.index))
    options = {"count": count, "variance": variance}
    options |= pass_outcomes(inference, outcomes, reward, prior)
    posterior = prior.update(fold_in(key, 1), played, reward, **options)
    if not (is_tracing() or getattr(posterior, "is_proper", True)):
        warn_caller(
            "These rows leave the model's improper prior improper, so its means are NaN and its "
            "draws infinite. Give each arm two rewards, or give every site a proper prior."
        )
    return posterior
