"""The `Agent` that users hold: it checks each call, and applies it whole or not at all."""

import functools
import os
import threading
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self, TypeVar, cast

import jax
import numpy as np

from bayesband.abilities import PolicyAbility, posterior_of
from bayesband.agent import saving, steps
from bayesband.agent.inspection import in_present_precision, shares_one_theta
from bayesband.agent.key_counters import KeyCounters
from bayesband.agent.learner import Learner, Snapshot
from bayesband.agent.pending import Pending
from bayesband.agent.reported_rows import read_feedback
from bayesband.agent.roster import Name, Roster, is_many
from bayesband.analysis.arm_table import arm_table
from bayesband.analysis.inference_data import to_arviz
from bayesband.arms import Arms
from bayesband.checks import PROBABILITY, as_size, show
from bayesband.frozen import as_setting
from bayesband.play import Feedback
from bayesband.protocols import Policy, Posterior, require_policy

if TYPE_CHECKING:
    import pandas

Method = TypeVar("Method", bound=Callable[..., Any])


class Decision(NamedTuple):
    """An arm, and the probability that it was drawn with."""

    arm: Name
    probability: float


def _guarded(method: Method) -> Method:
    """One thread at a time, and in float64. That setting is the thread's own, and is put back."""

    @functools.wraps(method)
    def guarded(self: "Agent", *args: Any, **kwargs: Any) -> Any:
        with self._lock, jax.enable_x64():
            return method(self, *args, **kwargs)

    return cast(Method, guarded)


class Agent:
    """Runs any policy on named arms. A refused call changes nothing, and threads may share one.

    A row's features are the arm's `features` and then the context, which is one vector for all
    arms or one for each. Whatever has an entry for each arm may be a sequence in the order of
    `names`, a dict by name, or a pandas table labelled by name.

    Args:
        names: text or numbers, all different.
        features: a row for each arm.
        context_size: how many numbers a context holds. If None, the first call settles it.
        horizon: how many observations there will be, for a policy that uses that.
        seed: makes the choices repeatable. None takes fresh entropy.

    >>> import bayesband as bb
    >>> agent = bb.Agent(bb.Thompson(bb.BetaBernoulli()), ["red", "green"], seed=0)
    >>> agent.observe_summary(["red", "green"], count=1000, mean=[0.02, 0.08])
    >>> agent.choose()
    'green'
    >>> agent.observe("green", 1)
    """

    def __init__(
        self,
        policy: Policy,
        names: Any,
        *,
        features: Any = None,
        context_size: int | None = None,
        horizon: int | None = None,
        seed: Any = None,
    ) -> None:
        require_policy("The policy", policy)
        roster = Roster.of(names, features)
        snapshot = Snapshot(roster, None, np.zeros(len(roster.names)), KeyCounters.seeded(seed))
        self._set_up(policy, None if horizon is None else as_size("horizon", horizon))
        with self._lock, jax.enable_x64():
            if context_size is None:
                self._learner.check(roster)
            else:
                size = as_size("context_size", context_size, least=0)
                snapshot = self._learner.started(snapshot, size)
        self._snapshot, self._pending = snapshot, Pending()

    @property
    def policy(self) -> Policy:
        return self._policy

    @property
    def names(self) -> list[Name]:
        """The arms in play, in the order of `arms()`."""
        return list(self._snapshot.roster.playing)

    @property
    def posterior(self) -> Posterior:
        """The policy's posterior, in the float type that JAX is set to. Read it at `arms()`."""
        return in_present_precision(self._current_posterior())

    @_guarded
    def choose(self, context: Any = None, available: Any = None) -> Name:
        """The arm to play. `available` lists names, or has True or False for each arm."""
        snapshot, arms = self._offer(context, available)
        row, chance = steps.pick(
            self._learner.packed, snapshot.keys.for_choice(), snapshot.state, arms
        )
        return self._chosen(snapshot, row, chance)

    @_guarded
    def decide(self, context: Any = None, available: Any = None, floor: float = 0.0) -> Decision:
        """An arm and its probability, to log for `bb.offline`.

        The arm is drawn from `probabilities`, so the logged figure is exact even where those are
        estimates. Enough of an even split is mixed in to give each available arm `floor`.
        """
        floor = as_setting("floor", floor, PROBABILITY)
        snapshot, arms = self._offer(context, available)
        size = len(arms.index) if arms.available is None else int(arms.available.sum())
        if floor * size > 1 + 1e-12:
            raise ValueError(
                f"floor is {show(floor)}, but {size} arms cannot each have more than 1/{size}. "
                "Lower it."
            )
        row, chance = steps.draw(
            snapshot.keys.for_choice(), self._chances(snapshot, arms), arms, floor
        )
        return Decision(self._chosen(snapshot, row, chance), min(1.0, float(chance)))

    @_guarded
    def observe(self, name: Any, reward: Any, context: Any = None, probability: Any = None) -> None:
        """Take in one reward, or sequences of them, in any order and after any delay.

        `probability` is what the arm had when it was chosen. Exp3 needs it, and otherwise takes it
        from the arm's oldest unanswered choice. A late reward of a removed arm is accepted.
        """
        self._observe(name, Feedback(None, reward, propensity=probability), context)

    @_guarded
    def observe_summary(
        self, name: Any, count: Any, mean: Any, variance: Any = None, context: Any = None
    ) -> None:
        """Take in `count` rewards by their mean and sample variance (ddof 1); or sequences."""
        count = np.nan if count is None else count
        self._observe(name, Feedback(None, mean, count, variance), context)

    @_guarded
    def scores(self, context: Any = None) -> dict[Name, float]:
        """The scores that the next choice would go by. Looking changes no later choice."""
        snapshot, arms = self._offer(context)
        scores = steps.scores(
            self._learner.packed, snapshot.keys.for_choice(), snapshot.state, arms
        )
        return self._by_name(scores)

    @_guarded
    def probabilities(self, context: Any = None, available: Any = None) -> dict[Name, float]:
        """How likely each arm is to be chosen.

        Where a random policy cannot say, these are estimates with a standard error of at most
        0.006, or 0.016 if each of its choices rests on many draws.
        """
        return self._by_name(self._chances(*self._offer(context, available)))

    @_guarded
    def summary(self, context: Any = None) -> "pandas.DataFrame":
        """A row for each arm, with the columns that `bayesband advise` prints."""
        snapshot, arms = self._offer(context)
        posterior, counts = (
            self._posterior_of(snapshot),
            snapshot.counts[list(snapshot.roster.in_play)],
        )
        return arm_table(0, posterior, jax.device_put(arms), snapshot.roster.playing, counts)

    @_guarded
    def add_arm(self, name: Name, features: Any = None) -> None:
        """Add an arm that has no evidence of its own, even if a removed one had its name."""
        roster = self._snapshot.roster.adding(name, features)
        self._snapshot = self._learner.with_roster(self._snapshot, roster)

    @_guarded
    def remove_arm(self, name: Name) -> None:
        """Never choose this arm again. To pause an arm, leave it out of `available` instead."""
        self._snapshot = self._learner.with_roster(
            self._snapshot, self._snapshot.roster.removing(name)
        )

    @_guarded
    def forget(self, factor: float) -> None:
        """Shrink every arm's evidence to `factor` of itself. The prior stays as it is."""
        self._snapshot = self._learner.faded(self._snapshot, factor)

    def arms(self, context: Any = None) -> Arms:
        """The rows that the policy is offered, one for each of `names`."""
        roster = self._snapshot.roster
        rows = roster.offer(roster.read_context(context))
        return Arms(rows.index, rows.num_arms, rows.features)

    @_guarded
    def to_arviz(self) -> Any:
        """`bb.to_arviz` of the posterior, with the arms' names."""
        return to_arviz(self._current_posterior(), names=self._snapshot.roster.labels())

    @_guarded
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything to one file. An earlier file stays whole until the new one is."""
        saving.save(path, self._policy, self._learner.horizon, self._snapshot, self._pending)

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], policy: Policy | None = None, seed: Any = None
    ) -> Self:
        """The agent that was saved at `path`. No code is read from the file.

        Args:
            policy: the same policy again, needed only if it holds code of your own.
            seed: None continues the saved random numbers. Give each of several workers its own.
        """
        saved, agent = saving.Saved(path), cls.__new__(cls)
        agent._set_up(saved.policy(policy), saved.horizon)
        with agent._lock, jax.enable_x64():
            agent._snapshot, agent._pending = saved.snapshot(agent._learner), saved.pending()
        if seed is not None:
            # Mixed with the saved state, so that a worker who loads a later file draws afresh.
            agent._snapshot = agent._snapshot._replace(
                keys=KeyCounters.seeded(seed, *agent._snapshot.keys)
            )
        return agent

    def __repr__(self) -> str:
        arms, seen = len(self._snapshot.roster.in_play), self._snapshot.counts.sum()
        return f"<Agent of {type(self._policy).__name__}: {arms:,} arms, {seen:,.0f} observations>"

    @_guarded
    def __deepcopy__(self, memo: Any = None) -> "Agent":
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__, _pending=Pending(*self._pending.columns()))
        return twin

    __copy__ = __deepcopy__

    def __reduce__(self) -> NoReturn:
        raise TypeError("An Agent cannot be pickled. Use agent.save(path) and Agent.load(path).")

    def _set_up(self, policy: Policy, horizon: int | None) -> None:
        self._lock = threading.RLock()
        with jax.enable_x64():
            self._policy, self._learner = policy, Learner(policy, horizon)
        self._has_weighed_context = False
        self._last_chances: tuple[Any, Any, Any] = None, None, None

    def _settled(self, context: np.ndarray) -> Snapshot:
        """A snapshot that has a state. Only a choice or an observation makes that state last."""
        if self._snapshot.is_settled:
            return self._snapshot
        return self._learner.started(self._snapshot, context.shape[-1])

    def _offer(self, context: Any, available: Any = None) -> tuple[Snapshot, Arms]:
        context = self._snapshot.roster.read_context(context)
        snapshot = self._settled(context)
        if not context.size and available is None:
            return snapshot, snapshot.roster.usual_offer
        arms = snapshot.roster.offer(context, available)
        if context.size and context.ndim == 1 and not self._has_weighed_context:
            if shares_one_theta(self._policy, snapshot.state):
                warnings.warn(
                    "All arms share one theta, so one context for all adds the same to each and "
                    "cannot tell them apart. Use per_arm=True or LinUCB, or give each arm a "
                    "context of its own, such as the products of its features and the user's.",
                    stacklevel=4,
                )
            self._has_weighed_context = True
        return snapshot, arms

    def _chances(self, snapshot: Snapshot, arms: Arms) -> Any:
        """Estimates take milliseconds, and between updates the usual offer always gets the same."""
        state, offered, chances = self._last_chances
        if state is not snapshot.state or offered is not arms:
            words = snapshot.keys.for_estimate()
            chances = steps.probabilities(self._learner.packed, words, snapshot.state, arms)
            self._last_chances = snapshot.state, arms, chances
        return chances

    def _chosen(self, snapshot: Snapshot, row: Any, chance: Any) -> Name:
        row = np.asarray(row).item()
        if row < 0:
            raise self._nan_error()
        place = snapshot.roster.in_play[row]
        if self._learner.needs_propensity:
            self._pending.add(place, np.asarray(chance).item())
        self._snapshot = Snapshot(
            snapshot.roster, snapshot.state, snapshot.counts, snapshot.keys.after_choice()
        )
        return snapshot.roster.names[place]

    def _observe(self, name: Any, given: Feedback, context: Any) -> None:
        roster = self._snapshot.roster
        places, rows = read_feedback(roster, name, given)
        if not len(places):
            return
        single = not is_many(name) and len(places) == 1
        context = roster.read_past_context(context, places, single)
        snapshot = self._settled(context)
        if not self._learner.needs_propensity:
            self._snapshot = self._learner.learnt(snapshot, places, context, rows)
            return
        # A summary stands for past data, and answers no choice.
        answers = rows.size is None
        if rows.propensity is None:
            chances = self._pending.oldest(places) if answers else np.full(len(places), np.nan)
            rows = rows._replace(propensity=self._or_present(chances, snapshot, places, context))
        self._snapshot = self._learner.learnt(snapshot, places, context, rows)
        if answers:
            self._pending.answer(places, rows.propensity)

    def _or_present(
        self, chances: np.ndarray, snapshot: Snapshot, places: np.ndarray, context: np.ndarray
    ) -> np.ndarray:
        """Rows that answer no known choice are taken to have been chosen just now."""
        if not np.isnan(chances).any():
            return chances
        present = np.ones(len(snapshot.counts))
        arms = snapshot.roster.offer(np.atleast_2d(context)[0])
        present[arms.index] = np.maximum(self._chances(snapshot, arms), np.finfo(float).tiny)
        return np.where(np.isnan(chances), present[places], chances)

    def _by_name(self, values: Any) -> dict[Name, float]:
        values = np.asarray(values, float)
        if np.isnan(values).any():
            raise self._nan_error()
        return dict(zip(self._snapshot.roster.playing, values.tolist(), strict=True))

    def _nan_error(self) -> ValueError:
        return ValueError(
            f"{type(self._policy).__name__} gave a NaN score. Check its formula, and the scale of "
            "the rewards and contexts."
        )

    @_guarded
    def _current_posterior(self) -> Posterior:
        return self._posterior_of(self._settled(np.empty(0)))

    def _posterior_of(self, snapshot: Snapshot) -> Posterior:
        if not PolicyAbility.posterior.of(self._policy):
            raise ValueError(
                f"{type(self._policy).__name__} holds no posterior. Look at scores() or "
                "probabilities(), or use a Bayesian policy such as Thompson(BetaBernoulli())."
            )
        return posterior_of(self._policy, snapshot.state)
