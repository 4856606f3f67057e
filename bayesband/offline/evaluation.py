"""Evaluate an agent, as it stands, on the log of another policy."""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesband.core.caller import warn_caller
from bayesband.core.tables import align_rows, positions_among
from bayesband.core.validation import require_methods
from bayesband.offline import estimators

if TYPE_CHECKING:
    import pandas

_FOLDS = 5
# The fit to all arms is worth this many rows in each arm's own fit.
_PRIOR_ROWS = 20.0


def evaluate(
    agent: Any, arm: Any, reward: Any, probability: Any, context: Any = None, baseline: Any = None
) -> "pandas.DataFrame":
    """Estimate an agent's mean reward by `ips`, `snips` and `doubly_robust`.

    The agent does not learn here, and must not have learnt from this log. The reward model is a
    ridge regression for each arm on the context. It is cross-fitted: each row's predictions come
    from the four fifths of the log that it is not in.

    Args:
        agent: the `Agent` to evaluate.
        arm: the `n` logged choices, by name.
        reward: `float[n]`, what each paid.
        probability: `float[n]` or one number, the probability with which each was chosen.
        context: `float[n, c]` or `float[n, K, c]`, as for `Agent.choose_many`.
        baseline: what to compare with: the name of an arm that everyone would get, or another agent
            with the same arms.

    Returns:
        A pandas frame with a row for each estimator, and the fields of an `Estimate` as columns. A
        baseline adds two doubly robust rows: its own value as "baseline", and the agent's gain over
        it as "difference", which is paired row by row and so is sharper than the two apart.

    Raises:
        ValueError: as for `ips`, or if the agent does not know an arm or refuses a context.

    >>> import bayesband as bb
    >>> agent = bb.Agent(bb.UCB1(), ["a", "b"])
    >>> agent.observe(["a", "b"], [0, 1])
    >>> bb.offline.evaluate(agent, ["a", "b"] * 200, [0, 1] * 200, 0.5).value.tolist()
    [1.0, 1.0, 1.0]
    """
    import pandas

    require_methods("The agent", agent, ["_score_log"], "a bb.Agent")
    given = {"reward": reward, "probability": probability, "context": context}
    reward, probability, context = (align_rows(name, x, arm) for name, x in given.items())
    reward = estimators.read_rewards(reward)
    rows, probabilities, features = agent._score_log(arm, context, len(reward))
    _warn_of_unplayed_arms("The agent", rows, probabilities)
    predicted = _predict_cross_fitted(rows, reward, features, probabilities.shape[1])
    at_logged = np.arange(len(rows)), rows

    def read_policy(probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a policy's probability of each logged choice, and its predicted mean reward."""
        target = np.where(rows >= 0, np.clip(probabilities[at_logged], 0, 1), 0)
        return target, (predicted * probabilities).sum(axis=1)

    def estimate_robustly(target: np.ndarray, value: np.ndarray) -> estimators.Estimate:
        return estimators.doubly_robust(reward, probability, target, predicted[at_logged], value)

    own = read_policy(probabilities)
    estimates = {"ips": estimators.ips(reward, probability, own[0])}
    with warnings.catch_warnings(action="ignore"):  # The others would only repeat its warning.
        estimates["snips"] = estimators.snips(reward, probability, own[0])
        estimates["doubly_robust"] = estimate_robustly(*own)
    if baseline is not None:
        theirs = _read_baseline(agent, baseline, arm, context, len(rows))
        _warn_of_unplayed_arms("The baseline", rows, theirs)
        other = read_policy(theirs)
        estimates["baseline"] = estimate_robustly(*other)
        estimates["difference"] = estimators.estimate_difference(
            reward, probability, own[0], other[0], predicted[at_logged], own[1] - other[1]
        )
    return pandas.DataFrame(estimates.values(), pandas.Index(estimates, name="estimator"))


def _read_baseline(agent: Any, baseline: Any, arm: Any, context: Any, size: int) -> np.ndarray:
    """Return `float[n, K]`, the baseline's probabilities of the agent's arms."""
    names = agent.names
    if not hasattr(baseline, "_score_log"):
        if not (np.isscalar(baseline) and baseline in names):
            raise ValueError(f"baseline is {baseline!r}. Give an Agent, or an arm of {names[:10]}.")
        return np.tile(np.arange(len(names)) == names.index(baseline), (size, 1)) * 1.0
    if set(baseline.names) != set(names):
        raise ValueError(
            f"The baseline has the arms {baseline.names[:10]}, and the agent {names[:10]}. Give "
            "both the same."
        )
    # An agent that takes no context is a natural baseline for one that does.
    _, probabilities, _ = baseline._score_log(arm, context, size, may_drop_context=True)
    return probabilities[:, positions_among("The baseline", baseline.names, names)]


def _warn_of_unplayed_arms(subject: str, rows: np.ndarray, probabilities: np.ndarray) -> None:
    unseen = probabilities.mean(axis=0) @ ~np.isin(range(probabilities.shape[1]), rows)
    if unseen > 0.01:
        warn_caller(
            f"{subject} gives {unseen:.0%} of its choices to arms that the log never played, so "
            "the estimates are biased. Use a log that has every arm."
        )


def _predict_cross_fitted(
    rows: np.ndarray, reward: np.ndarray, features: np.ndarray, num_arms: int
) -> Any:
    """Return `float[n, K]`, the predicted rewards. `features` is `[n, d]` or `[n, K, d]`."""
    axes = tuple(range(features.ndim - 1))
    scale = features.std(axis=axes)
    features = (features - features.mean(axis=axes)) / np.where(scale > 0, scale, 1)
    features = np.concatenate([np.ones((*features.shape[:-1], 1)), features], axis=-1)
    features = features if features.ndim == 3 else features[:, None]
    features = np.broadcast_to(features, (len(rows), num_arms, features.shape[-1]))
    played, centred = features[np.arange(len(rows)), rows], reward - reward.mean()

    def fit_ridge(kept: np.ndarray, prior_mean: Any) -> np.ndarray:
        x, y = played[kept], centred[kept]
        gram = x.T @ x + _PRIOR_ROWS * np.eye(x.shape[1])
        return prior_mean + np.linalg.solve(gram, x.T @ (y - x @ prior_mean))

    predicted = np.empty((len(rows), num_arms))
    fold = np.random.default_rng(0).permutation(len(rows)) % _FOLDS
    for held_out in range(_FOLDS):
        training, tested = (fold != held_out) & (rows >= 0), fold == held_out
        shared = fit_ridge(training, np.zeros(played.shape[1]))
        for arm in range(num_arms):
            predicted[tested, arm] = features[tested, arm] @ fit_ridge(
                training & (rows == arm), shared
            )
    return np.clip(predicted + reward.mean(), reward.min(), reward.max())
