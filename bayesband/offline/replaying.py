"""Play any policy, which learns as it goes, against a log of uniformly random choices."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Int

from bayesband.core import hints
from bayesband.core.arms import Arms, append_context, arm_names
from bayesband.core.capabilities import accepted_rewards, health_of
from bayesband.core.jit_arguments import unpack
from bayesband.core.outcomes import accepted_outcomes
from bayesband.core.protocols import Policy, require_policy
from bayesband.core.round import choose_row, learn, pack_policy
from bayesband.core.tables import align_rows, from_native, order_by_name
from bayesband.core.validation import FINITE, Key, as_key, as_numbers, as_size, warn_if_unresolved
from bayesband.inference.diagnostics import warn_about_runs
from bayesband.numerics.arrays import as_float
from bayesband.offline.estimators import estimate_weighted_mean, read_rewards

# A log that really is uniform is refused with this probability.
_FALSE_ALARM = 1e-9


class Replay(NamedTuple):
    """An `Estimate` of the mean reward over the rounds played, and how they went.

    Attributes:
        value: the mean reward of those rounds.
        lower: the lower end of its 95% interval.
        upper: the upper end.
        effective_count: how many rounds were played.
        rows: `int[m]`, the positions in the log of those rounds.
        state: the policy's state after the last of them.
    """

    value: float
    lower: float
    upper: float
    effective_count: float
    rows: Int[np.ndarray, " m"]
    state: Any


def replay(
    key: Key,
    policy: Policy,
    arm: Any,
    reward: Any,
    *,
    names: Sequence[Any] | None = None,
    features: Any = None,
    context: Any = None,
    horizon: int | None = None,
) -> Replay:
    """Go through the log in order, and let `policy` learn from the rows where it agrees with it.

    If the log's choices were uniform, those rows are distributed as a live game would be. About
    one row in K is kept. The source is Li, Chu, Langford and Wang, "Unbiased Offline Evaluation of
    Contextual-bandit-based News Article Recommendation Algorithms" (2011).

    Args:
        key: a JAX key or a seed.
        policy: the policy to evaluate.
        arm: the `n` logged choices, by name or number.
        reward: `float[n]`, what each paid.
        names: all the arms, in the order the policy knows them. By default those in `arm`, sorted.
        features: `float[K, d]`, a row for each of `names`.
        context: `float[n, c]`, or `float[n, K, c]` for one an arm. It follows the arm's features.
        horizon: the policy is told this, and the replay stops after so many rounds. By default it
            is n/K + 5√(n/K), more than the log can be expected to give.

    Returns:
        The `Replay`.

    Raises:
        ValueError: if the log's choices are plainly not uniform, the lengths disagree, the policy
            does not accept a reward or gives a NaN score, or fewer than two rounds are played.

    >>> import bayesband as bb
    >>> result = bb.offline.replay(0, bb.UCB1(), ["a", "b"] * 200, [0, 1] * 200)
    >>> result.value > 0.9
    True
    """
    require_policy("The policy", policy)
    reward, context = align_rows("reward", reward, arm), align_rows("context", context, arm)
    reward = read_rewards(reward)
    logged, names = _read_choices(arm, names, len(reward))
    num_arms, features = len(names), order_by_name("features", features, names)
    arms = Arms(jnp.arange(num_arms), num_arms, features)
    context = _read_context(context, len(reward), num_arms)
    if horizon is None:
        expected = len(reward) / num_arms
        horizon = min(math.ceil(expected + 5 * math.sqrt(expected)), len(reward))
    horizon = as_size("horizon", horizon)
    policy = hints.prepare_policy(policy, horizon)
    first = append_context(arms, None if context is None else context[0])
    packed = pack_policy(policy, first, horizon)

    start_key, play_key = jax.random.split(as_key(key))
    state = policy.init(start_key, first, horizon)
    if outcomes := accepted_outcomes(policy, state):
        raise ValueError(
            f"{type(policy).__name__} learns from the outcomes {sorted(outcomes)}, and a replay "
            "has only rewards. Replay a policy on the reward alone, or use evaluate."
        )
    accepted_rewards(policy, state).require("reward", reward)
    warn_if_unresolved("The rewards", reward)
    log = jnp.asarray(logged), as_float(reward), context
    state, kept, failed = _play(play_key, packed, state, arms, log, horizon)

    if np.any(failed):
        raise ValueError(
            f"At row {np.argmax(failed)}, {type(policy).__name__} gave a NaN score. "
            "Check its formula and its settings."
        )
    if (health := health_of(policy, state)) is not None:
        warn_about_runs(jax.tree.map(lambda leaf: leaf[None], health))
    rows = np.flatnonzero(kept)
    if len(rows) < 2:
        raise ValueError(
            f"The policy played only {len(rows)} of the log's {len(reward):,} rows, too few for an "
            f"estimate. Each round takes about {num_arms:,} rows: give a longer log or horizon."
        )
    estimate = estimate_weighted_mean(reward[rows], np.ones(len(rows)))
    return Replay(**estimate._asdict(), rows=rows, state=state)


@jax.jit
def _play(
    key: Array, packed: Any, state: Any, arms: Arms, log: Any, horizon: Array
) -> tuple[Any, Array, Array]:
    """Return the final state, which rows were kept, and which rows had a NaN score."""
    policy = unpack(packed)

    def step(carry: tuple[Any, Array], entry: Any) -> tuple[tuple[Any, Array], tuple[Array, Array]]:
        (state, rounds), (position, logged, reward, context) = carry, entry
        score_key, tie_key, update_key = jax.random.split(jax.random.fold_in(key, position), 3)
        choice = choose_row(policy, state, append_context(arms, context), score_key, tie_key)
        playing = rounds < horizon
        kept = playing & (choice.row == logged)
        updated = jax.lax.cond(
            kept,
            lambda: learn(policy, update_key, state, choice.with_reward(reward)),
            lambda: state,
        )
        return (updated, rounds + kept), (kept, playing & (choice.row < 0))

    entries: Any = jnp.arange(len(log[0])), *log
    (state, _), flags = jax.lax.scan(step, (state, jnp.int32(0)), entries)
    return state, *flags


def _read_choices(arm: Any, names: Sequence[Any] | None, rows: int) -> tuple[np.ndarray, list[Any]]:
    """Return each row's arm as a position, and the names. A log that is not uniform is refused."""
    import pandas
    from scipy.stats import chisquare

    arm = np.asarray(from_native(arm), object)
    if arm.shape != (rows,):
        raise ValueError(f"arm has shape {arm.shape} for {rows} rewards. Give one name a row.")
    logged, seen = pandas.factorize(arm, sort=True)
    if (logged < 0).any():
        raise ValueError(f"arm[{logged.argmin()}] is missing. Drop that row, or name its arm.")
    names = list(seen if names is None else np.asarray(from_native(names), object))
    positions = {name: position for position, name in enumerate(names)}
    if unknown := [name for name in seen if name not in positions]:
        raise ValueError(f"The log has the arm {unknown[0]!r}, which is not in names. Add it.")
    arm_names(names, len(names))
    logged = np.array([positions[name] for name in seen])[logged]

    counts = np.bincount(logged, minlength=len(names))
    # With fewer rows than this the test itself is unreliable.
    if len(names) > 1 and counts.mean() >= 5 and chisquare(counts).pvalue < _FALSE_ALARM:
        raise ValueError(
            f"The log's choices were not uniform: {names[counts.argmax()]!r} has {counts.max():,} "
            f"rows and {names[counts.argmin()]!r} has {counts.min():,}. A replay would be biased. "
            "Judge a fixed policy with ips, snips or doubly_robust."
        )
    return logged, names


def _read_context(context: Any, rows: int, num_arms: int) -> Array | None:
    if context is None:
        return None
    context = as_numbers("context", context)
    shaped = context[:, None] if context.ndim == 1 else context
    if shaped.shape[:-1] not in ((rows,), (rows, num_arms)) or not shaped.size:
        raise ValueError(
            f"context has shape {context.shape}, but must be ({rows}, size), or "
            f"({rows}, {num_arms}, size) with a vector for each arm."
        )
    FINITE.require("context", context)
    return as_float(shaped)
