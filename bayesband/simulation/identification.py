"""Best-arm identification: how often the arm that a policy would recommend is not the best one."""

import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from bayesband.core.look import Look, measure_shortfall, recommend
from bayesband.core.protocols import Environment, Policy
from bayesband.core.pytrees import Frozen
from bayesband.core.validation import Key, as_size
from bayesband.numerics.standard_errors import mean_and_error
from bayesband.simulation.simulate import Selector, read_checkpoints, simulate

MAX_CHECKPOINTS = 10**5


class Identification(Frozen):
    """The recommendations of one policy in one environment, as `identify_best` judges them.

    Attributes:
        rounds: `int[checkpoints]`, the rounds after which an arm was recommended. The last is the
            horizon.
        simple_regret: `float[runs, checkpoints]`, how far that arm's mean lay below the best.
    """

    rounds: Int[Array, " checkpoints"]
    simple_regret: Float[Array, "runs checkpoints"]

    @property
    def wrong(self) -> Bool[Array, "runs checkpoints"]:
        """`bool[runs, checkpoints]`, whether a better arm existed."""
        return self.simple_regret > 0

    @property
    def error_rate(self) -> Float[np.ndarray, " checkpoints"]:
        """`float[checkpoints]`, the share of runs that recommended a wrong arm."""
        mean, _ = mean_and_error(self.wrong)
        return mean

    @property
    def error_rate_se(self) -> Float[np.ndarray, " checkpoints"]:
        """`float[checkpoints]`, the standard error of `error_rate`.

        Where no run was wrong it is 0, and the true rate is probably below 3/runs.
        """
        _, error = mean_and_error(self.wrong)
        return error


def identify_best(
    key: Key,
    policy: Policy,
    env: Environment,
    *,
    horizon: int,
    num_runs: int = 1000,
    checkpoints: int = 20,
    select: Selector | None = None,
    feedback_every: int = 1,
    delay: int = 0,
    progress: bool | None = None,
) -> Identification:
    """Play the game of `simulate`, and ask at each checkpoint which arm the policy recommends.

    That is the available arm with the highest posterior mean or, for a policy without a posterior,
    the highest mean reward. It rests on the rewards that have arrived by then, and is judged by the
    run's own means at that time, so any environment will do. Under one key all policies meet common
    random numbers, and the runs are those of `simulate`.

    Args:
        key: a JAX key or a seed.
        policy: the policy that plays.
        env: the environment that it plays in.
        horizon: how many rounds each run lasts.
        num_runs: how many runs to play.
        checkpoints: after how many evenly spaced rounds to ask for a recommendation.
        select: a selector, to play several rows a round as in `simulate`. The recommendation is
            still one arm.
        feedback_every: the policy gets its rewards in batches of this many rounds.
        delay: a batch arrives this many rounds after its last round.
        progress: whether to show a bar. None shows one on long work, in a terminal or notebook.

    Returns:
        The `Identification`, with a row for each run.

    Raises:
        ValueError: if there would be more than 100,000 checkpoints, or as `simulate` does.

    >>> import bayesband as bb
    >>> env = bb.envs.Bernoulli([0.4, 0.6])
    >>> found = bb.identify_best(0, bb.Uniform(), env, horizon=200, checkpoints=4)
    >>> found.rounds.tolist(), bool(found.error_rate[0] > 0.04 > found.error_rate[-1])
    ([50, 100, 150, 200], True)
    """
    number, horizon = as_size("checkpoints", checkpoints), as_size("horizon", horizon)
    result = simulate(
        key,
        policy,
        env,
        horizon=horizon,
        num_runs=num_runs,
        checkpoints=read_checkpoints(number, horizon, MAX_CHECKPOINTS),  # type: ignore[arg-type]
        select=select,
        feedback_every=feedback_every,
        delay=delay,
        measure=_measure_simple_regret,
        progress=progress,
    )
    return Identification(result.rounds, result.measures)


def _measure_simple_regret(look: Look) -> Array:
    return measure_shortfall(look.truth, look.arms, recommend(look))
