"""`simulate` and `compare`, which check their arguments and hand a game to the runtime."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from bayesband.core import hints
from bayesband.core.arms import Arms
from bayesband.core.caller import warn_caller
from bayesband.core.capabilities import SupportsProbabilities, supports
from bayesband.core.look import OfLook, require_function
from bayesband.core.protocols import Environment, Policy, require_environment, require_policy
from bayesband.core.pytrees import as_pytree_function
from bayesband.core.round import explain_field_clash
from bayesband.core.selection import TopK
from bayesband.core.validation import Domain, Key, as_key, as_numbers, as_size, is_traced
from bayesband.inference.diagnostics import warn_about_runs
from bayesband.simulation.delays import Schedule
from bayesband.simulation.game import Game, Recording
from bayesband.simulation.result import Result
from bayesband.simulation.runtime.batch import BatchResult, play_traced
from bayesband.simulation.runtime.chunks import play_in_chunks
from bayesband.simulation.runtime.devices import as_mesh, find_first_device

MAX_CHECKPOINTS = 10**7
_MAX_PROBABILITY_BYTES = 2**30

Selector = Callable[[Array, Arms], Array]
"""A function that takes the scores and the rows on offer, and returns a slate."""


def simulate(
    key: Key,
    policy: Policy,
    env: Environment,
    *,
    horizon: int,
    num_runs: int = 1,
    checkpoints: int | Sequence[int] = 200,
    select: Selector | None = None,
    feedback_every: int = 1,
    delay: int = 0,
    stop: OfLook | None = None,
    measure: OfLook | None = None,
    record: bool = False,
    devices: Sequence[Any] | None = None,
    progress: bool | None = None,
) -> Result:
    """Play `num_runs` independent games of `horizon` rounds, as one compiled loop.

    Run i depends only on `key` and i, so asking for more runs leaves the first ones as they were.

    Args:
        key: a JAX key or a seed.
        policy: the policy that plays.
        env: the environment that it plays in.
        horizon: how many rounds each run lasts.
        num_runs: how many runs to play.
        checkpoints: at how many evenly spaced rounds to log the regret; or a list of the rounds,
            to which the horizon is added.
        select: a selector, to play several rows a round: `TopK(k)`, or a function
            `select(scores, arms)` that returns `int[k]`, rows in order and padded with -1. The
            policy's horizon is then k times as long.
        feedback_every: the policy gets its rewards in batches of this many rounds.
        delay: a batch arrives this many rounds after its last round.
        stop: a rule of `bb.stopping`, or any function from a `Look` to True or False. It is asked
            whenever feedback arrives, and a run that it stops plays no more.
        measure: a function from a `Look` to a number, an array or a dict of them, which is logged
            at each checkpoint. Neither a rule nor a measure changes what a run plays.
        record: whether to also keep every choice, reward and outcome, the probabilities of a
            policy that states them, and its final state, which has learnt from all rounds.
        devices: the devices to share the runs among, such as `jax.devices()`. Under
            `jax.distributed` every process makes the same call, and gets all the results.
        progress: whether to show a bar. None shows one on long work, in a terminal or notebook.

    Returns:
        The `Result`, with a row for each run.

    Raises:
        ValueError: if an argument is out of range, the results would not fit in memory, or a
            gradient is asked for. Also if a run meets a NaN score, a mean that is not finite, a
            reward that the policy refuses, an invalid slate or a round with no available arm. Under
            your own `jax.jit` or `jax.vmap` such a run cannot raise, and `Result.valid` marks it.

    >>> import bayesband as bb
    >>> env = bb.envs.Bernoulli([0.1, 0.2])
    >>> result = bb.simulate(0, bb.UCB1(), env, horizon=500, num_runs=100, checkpoints=5)
    >>> result.rounds.tolist(), result.regret.shape
    ([100, 200, 300, 400, 500], (100, 5))
    """
    key, mesh = as_key(key), as_mesh(devices)
    game = make_game(policy, env, horizon, select, feedback_every, delay, stop, measure)
    rounds: Any = read_checkpoints(checkpoints, game.schedule.horizon)
    num_runs = as_size("num_runs", num_runs)
    if record:
        game = game._replace(recording=Recording(True, _can_record_probabilities(game, num_runs)))
    runs = _play_game(key, game, rounds, num_runs, mesh, progress)._asdict()
    if _is_top_one(select):
        for name in "choices", "rewards", "outcomes":
            runs[name] = jax.tree.map(lambda log: log[..., None], runs[name])
    valid = ~runs.pop("fault").happened
    result = Result(rounds=rounds, final_regret=runs["regret"][:, -1], valid=valid, **runs)
    has_device = mesh is not None and not is_traced(runs)
    return jax.device_put(result, find_first_device(mesh) if has_device else None)


def compare(
    key: Key, policies: Mapping[str, Policy], env: Environment, **options: Any
) -> dict[str, Result]:
    """Simulate several policies under common random numbers.

    They meet the same rewards, run for run, so differences between them have small standard errors.

    Args:
        key: a JAX key or a seed.
        policies: the policies, by name.
        env: the environment that they all play in.
        **options: the keyword arguments of `simulate`, of which `horizon` is required.

    Returns:
        Each policy's `Result`, by name.

    Raises:
        ValueError: if `policies` is not a dict of one or more policies, or as `simulate` does.

    >>> import bayesband as bb
    >>> policies = {"UCB1": bb.UCB1(), "uniform": bb.Uniform()}
    >>> results = bb.compare(0, policies, bb.envs.Bernoulli([0.1, 0.9]), horizon=100)
    >>> min(results, key=lambda name: results[name].final_regret[0])
    'UCB1'
    """
    if not isinstance(policies, Mapping) or not policies:
        raise ValueError('policies must be a dict of one or more, such as {"UCB1": UCB1()}.')
    for name, policy in policies.items():
        require_policy(f"The policy {name!r}", policy)
    return {name: simulate(key, policy, env, **options) for name, policy in policies.items()}


def make_game(
    policy: Policy,
    env: Environment,
    horizon: int,
    select: Any,
    feedback_every: int,
    delay: int,
    stop: Any = None,
    measure: Any = None,
) -> Game:
    """Check these arguments of `simulate`, and return the game that they describe."""
    require_policy("The policy", policy)
    require_environment("The environment", env)
    schedule = Schedule(
        horizon=as_size("horizon", horizon),
        batch_size=as_size("feedback_every", feedback_every),
        delay=as_size("delay", delay, least=0),
    )
    with explain_field_clash(policy, "prepare"):
        policy = hints.prepare_policy(policy, schedule.horizon)
        require_policy("The policy that prepare returned", policy)
    game = Game(policy, env, schedule)
    if stop is not None:
        require_function("stop", stop, "stopping.AlwaysValid()")
        game = game._replace(stop=as_pytree_function(stop))
    if measure is not None:
        require_function("measure", measure, "lambda look: look.means.max()")
        game = game._replace(measure=as_pytree_function(measure))
    if select is None or _is_top_one(select):
        return game
    if not callable(select) or isinstance(select, type):
        raise ValueError(f"select is {select!r}. Pass TopK(k), or a function select(scores, arms).")
    return game._replace(env=hints.for_slates(env), select=as_pytree_function(select))


def read_checkpoints(checkpoints: Any, horizon: int, limit: int = MAX_CHECKPOINTS) -> np.ndarray:
    """Return the rounds that `checkpoints` stands for, in order and ending with the horizon."""
    if np.ndim(checkpoints):
        rounds = as_numbers("checkpoints", checkpoints).ravel()
        in_game = Domain(f"a round from 1 to {horizon:,}", 1, horizon, whole=True)
        in_game.require("checkpoints", rounds)
        return np.union1d(rounds, horizon).astype(np.int32)
    checkpoints = as_size("checkpoints", checkpoints)
    number = min(checkpoints, horizon)
    if number > limit:
        raise ValueError(f"checkpoints is {checkpoints:,}. Ask for {limit:,} or fewer.")
    return (np.arange(1, number + 1) * horizon // number).astype(np.int32)


def _can_record_probabilities(game: Game, num_runs: int) -> bool:
    """Return whether the policy states probabilities, and they leave space for the other logs."""
    if not supports(game.policy, SupportsProbabilities):
        return False
    size = 4 * num_runs * game.schedule.horizon * game.count_arms()
    if size > _MAX_PROBABILITY_BYTES:
        warn_caller(
            f"The probabilities would take {size / 2**30:,.1f} GiB, so Result.probabilities is "
            "None. To record them, ask for fewer runs."
        )
    return size <= _MAX_PROBABILITY_BYTES


def _play_game(
    key: Array,
    game: Game,
    checkpoints: np.ndarray,
    num_runs: int,
    mesh: Mesh | None,
    progress: bool | None,
) -> BatchResult:
    """Play the runs within the caller's traced code if there is any, and otherwise in chunks."""
    # Under jit even work on constants is traced.
    if is_traced(key, game, jax.device_put(checkpoints)):
        game = jax.tree.map(lambda x: _forbid_gradient(x) if is_traced(x) else x, game)
        return play_traced(key, game, checkpoints, num_runs, mesh)
    runs = play_in_chunks(key, game, checkpoints, num_runs, mesh, progress)
    if runs.health is not None:
        warn_about_runs(runs.health)
    return runs


def _is_top_one(select: Any) -> bool:
    """Return whether `select` is `TopK(1)`, which plays the same game as no selector."""
    return isinstance(select, TopK) and select.k == 1


@jax.custom_jvp
def _forbid_gradient(setting: Array) -> Array:
    return setting


@_forbid_gradient.defjvp
def _(primals: Any, tangents: Any) -> NoReturn:
    raise ValueError(
        "simulate has no gradient: each choice is an argmax, so regret moves in jumps. Compare "
        "settings with sweep, which plays them all under common random numbers."
    )
