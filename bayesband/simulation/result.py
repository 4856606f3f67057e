"""What a simulation returns."""

from typing import Any

import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from bayesband.core.pytrees import Frozen
from bayesband.numerics.standard_errors import mean_and_error


class Result(Frozen):
    """The runs of one policy in one environment, as a pytree.

    Attributes:
        rounds: `int[checkpoints]`, the rounds at which regret was logged. The last is the horizon.
        regret: `float[runs, checkpoints]`, the cumulative regret, counted from the means.
        final_regret: `float[runs]`, the regret at the horizon.
        pulls: `int[runs, num_arms]`, how often each arm was played.
        valid: `bool[runs]`, False for a run that met a NaN or a reward that its policy refuses.
            Such a run's regret is NaN. Only traced calls return one, since eager calls raise.
        choices: `int[runs, horizon]`, the arm played in each round. Under a selector it is
            `int[runs, horizon, k]`, padded with -1. It is None unless `record=True`.
        rewards: what each choice paid, in the shape of `choices`, or None likewise. It is 0 for a
            row that was not seen.
        state: the policy's final state with a leading axis of runs, or None unless `record=True`.
        health: under an engine such as `SMC`, its diagnostics for each run, and otherwise None.
            `health.troubled` marks the runs that are not to be trusted.
        stopped: `bool[runs]`, whether the stopping rule ended the run. This and the next three are
            None unless there is a rule or a measure.
        stopped_at: `int[runs]`, the run's last round, which is the horizon if it never stopped.
            Its regret, pulls and measures stand from then on, and its later choices are -1.
        recommended: `int[runs]`, the available arm with the highest posterior mean after that
            round or, for a policy without a posterior, the highest mean reward.
        simple_regret: `float[runs]`, how far that arm's true mean lay below the best.
        measures: `float[runs, checkpoints]`, the measure at each checkpoint, or None. A measure
            that gives an array or a dict adds its axes or its keys.
        outcomes: the further outcomes by name, each like `rewards`, or None.
        probabilities: `float[runs, horizon, num_arms]`, each arm's probability in each round. It is
            None unless `record=True`, one arm is played a round, and the policy states them.
    """

    rounds: Int[Array, " checkpoints"]
    regret: Float[Array, "runs checkpoints"]
    final_regret: Float[Array, " runs"]
    pulls: Int[Array, "runs num_arms"]
    valid: Bool[Array, " runs"]
    choices: Int[Array, "runs horizon ..."] | None = None
    rewards: Float[Array, "runs horizon ..."] | None = None
    state: Any = None
    health: Any = None
    stopped: Bool[Array, " runs"] | None = None
    stopped_at: Int[Array, " runs"] | None = None
    recommended: Int[Array, " runs"] | None = None
    simple_regret: Float[Array, " runs"] | None = None
    measures: Any = None
    outcomes: Any = None
    probabilities: Float[Array, "runs horizon num_arms"] | None = None


def find_operating_characteristics(result: Result) -> dict[str, float]:
    """Return how often and when the runs stopped, and how often wrongly, with standard errors."""
    if result.stopped is None:
        return {}
    stopped, shortfall = np.asarray(result.stopped), np.asarray(result.simple_regret)
    by_run = {
        "stopped": stopped,
        "stopped_at": result.stopped_at,
        "wrong": stopped & (shortfall > 0),
        "simple_regret": shortfall,
    }
    return {
        name + ending: float(figure)
        for name, values in by_run.items()
        for ending, figure in zip(("", "_se"), mean_and_error(values), strict=True)
    }
