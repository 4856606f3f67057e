"""One game, written for a single run."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bayesband.abilities import PolicyAbility, accepted_rewards, has_smooth_scores
from bayesband.arms import Arms, per_row
from bayesband.numerics.arrays import as_float
from bayesband.numerics.layout import batch_last
from bayesband.numerics.sums import CompensatedSum
from bayesband.packing import pack, unpack
from bayesband.play import Feedback, learn, make_move, packed_policy
from bayesband.protocols import Environment, Policy, Round
from bayesband.simulation.delays import Schedule
from bayesband.simulation.faults import Fault


class Run(NamedTuple):
    """Where one run stands between two rounds."""

    streams: Array
    env_state: Any
    state: Any
    head_start: Array | None  # the observations that a policy with smooth scores began with
    waiting: Feedback | None
    regret: CompensatedSum
    pulls: Array
    fault: Fault
    choice: Array  # the arm last played
    reward: Array  # and what it paid


class _Keys(NamedTuple):
    env: Array
    scores: Array
    tie: Array
    update: Array


class Game(NamedTuple):
    policy: Policy
    env: Environment
    schedule: Schedule

    def start(self, key: Array) -> Run:
        streams = jax.random.bits(key, (len(_Keys._fields), 2), jnp.uint32)
        keys, first, horizon = _round_keys(streams, 0), jnp.int32(1), self.schedule.horizon
        env_state = self.env.init(keys.env, horizon)
        _, offer = self._step(_round_keys(streams, first).env, env_state, first)
        state = self.policy.init(keys.scores, offer.arms, horizon)
        move = make_move(self.policy, state, offer.arms, keys.scores, keys.tie, offer.means)
        next_round = PolicyAbility.next_round.of(self.policy)
        return Run(
            streams,
            env_state,
            state,
            next_round(state) - 1 if has_smooth_scores(self.policy) else None,
            self.schedule.empty_ring(move.paid(offer.rewards[0])),
            regret=CompensatedSum.of(0.0),
            pulls=jnp.zeros(offer.arms.num_arms, jnp.int32),
            fault=Fault.none(),
            choice=jnp.int32(0),
            reward=as_float(0),
        )

    def play_round(self, run: Run, t: Array, arm_scores: Array | None = None) -> Run:
        """`arm_scores`, if given, stand in for the policy's own."""
        keys = _round_keys(run.streams, t)
        env_state, offer = self._step(keys.env, run.env_state, t)
        scores = None if arm_scores is None else per_row(arm_scores, offer.arms)
        move = make_move(self.policy, run.state, offer.arms, keys.scores, keys.tie, scores)
        row, seen = move.row, move.paid(offer.rewards[move.row])
        arrive = partial(learn, self.policy, keys.update)
        state, waiting = self.schedule.send(arrive, run.state, run.waiting, seen, t)
        choice = seen.played.index[0].astype(jnp.int32)
        return Run(
            run.streams,
            env_state,
            state,
            run.head_start,
            waiting,
            regret=run.regret.plus(offer.best - offer.means[row]),
            pulls=_tally(run.pulls, jnp.arange(len(run.pulls)), choice),
            fault=run.fault.after(t, offer, row, accepted_rewards(self.policy, state)),
            choice=choice,
            reward=seen.reward[0],
        )

    def final_state(self, run: Run) -> Any:
        """The policy's state once it has learnt from every round."""
        key = _round_keys(run.streams, self.schedule.horizon + 1).update
        return self.schedule.flush(partial(learn, self.policy, key), run.state, run.waiting)

    def packed(self) -> "Game":
        """As an argument for compiled code, which calls `unpack` on it."""
        horizon = self.schedule.horizon

        def first_round(env: Environment) -> Any:
            key = jax.random.key(0)
            return self._replace(env=env)._step(key, env.init(key, horizon), jnp.int32(1))

        env = pack(self.env, first_round)
        arms = _first_arms.eval_shape(env, horizon)
        return Game(packed_policy(self.policy, arms, horizon), env, self.schedule)

    def _step(self, key: Array, state: Any, t: Array) -> tuple[Any, Round]:
        state, offer = self.env.step(key, state, t)
        means, rewards, best = map(as_float, (offer.means, offer.rewards, offer.best))
        if not (means.shape == rewards.shape == offer.arms.index.shape and best.shape == ()):
            raise ValueError(
                f"{type(self.env).__name__} offered {len(offer.arms.index)} rows with means of "
                f"shape {means.shape}, rewards {rewards.shape} and best {best.shape}. A Round "
                "needs one mean and one reward for each row, and a single best."
            )
        return state, Round(offer.arms, means, rewards, best)


@jax.jit(static_argnames="horizon")
def _first_arms(packed_env: Any, horizon: int) -> Arms:
    env, key = unpack(packed_env), jax.random.key(0)
    return env.step(key, env.init(key, horizon), jnp.int32(1))[1].arms


@batch_last
def _tally(pulls: Array, arms: Array, choice: Array) -> Array:
    return pulls + (arms == choice)


def _round_keys(streams: Array, t: Array | int) -> _Keys:
    """A key from each stream for round `t`.

    Threefry is a cipher, so consecutive keys give independent numbers (Salmon et al., 2011).
    Counting thus does the work of `fold_in`, without a hash for every stream in every round.
    """
    offset = jnp.array([0, t]).astype(jnp.uint32)
    return _Keys(*(jax.random.wrap_key_data(row + offset, impl="threefry2x32") for row in streams))
