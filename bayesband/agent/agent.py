"""The `Agent` that users hold. It checks each call, and applies it whole or not at all."""

import io
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from jaxtyping import Shaped

from bayesband.agent import choosing, learning, reports, saving
from bayesband.agent.arms import (
    ArmRegistry,
    Name,
    as_list,
    order_settings,
    require_matching_columns,
)
from bayesband.agent.choosing import for_many_users, for_one_user
from bayesband.agent.columns import Columns
from bayesband.agent.inputs import read_request
from bayesband.agent.precision import in_float64
from bayesband.agent.state import KeyCounters, PendingChoices, Snapshot, StateStore
from bayesband.agent.tally import Tally
from bayesband.analysis.inference_data import to_arviz
from bayesband.core.arms import Arms
from bayesband.core.fork import require_usable_jax
from bayesband.core.look import OfLook
from bayesband.core.protocols import Policy, Posterior, require_policy
from bayesband.core.tables import from_native
from bayesband.core.validation import as_size
from bayesband.storage.archive import File

if TYPE_CHECKING:
    import pandas


class Decision(NamedTuple):
    """An arm, and the probability that it was drawn with.

    Attributes:
        arm: the name of the arm.
        probability: its propensity, to log for `bb.offline`.
    """

    arm: Name
    probability: float


class Agent:
    """A policy that runs on named arms. A refused call changes nothing, and threads may share one.

    A row's features are the arm's `features` and then the context, which is one vector for all
    `K` arms or one for each. Whatever has an entry for each arm may be a sequence in the order of
    `names`, a dict by name, or a pandas table labelled by name. A context may also be a dict of
    features, a table or a row of one. The first such fixes the columns, and categorical ones are
    one-hot encoded. Tables and columns may be those of pandas, Polars or Arrow.

    Args:
        policy: any policy, such as `Thompson(BetaBernoulli())`.
        names: the `K` arms, as text or numbers that all differ.
        features: `float[K, d]`, a row for each arm, or None.
        context_size: how many numbers a context holds. If None, the first call fixes it.
        contexts_like: a table of contexts like those to come, or None. It fixes the columns and
            their categories, for which text will do. Numbers are then standardised by its means and
            standard deviations, and a category that is new or missing sets none of its columns.
        horizon: how many observations there will be, for a policy that uses that.
        seed: a whole number or a JAX key, which makes the choices repeatable. None takes fresh
            entropy.

    Raises:
        ValueError: if a name is repeated or is not text or a number, the features do not fit the
            names, the policy does not suit these arms, or a limit on arms or memory is passed.
        RuntimeError: here and in later calls, if this process was forked after JAX had started.

    >>> import bayesband as bb
    >>> agent = bb.Agent(bb.Thompson(bb.BetaBernoulli()), ["red", "green"], seed=0)
    >>> agent.observe_summary(["red", "green"], count=1000, mean=[0.02, 0.08])
    >>> agent.choose()
    'green'
    >>> agent.observe("green", 1)
    """

    @in_float64
    def __init__(
        self,
        policy: Policy,
        names: Any,
        *,
        features: Any = None,
        context_size: int | None = None,
        contexts_like: Any = None,
        horizon: int | None = None,
        seed: Any = None,
    ) -> None:
        require_policy("The policy", policy)
        registry = ArmRegistry.create(names, features)
        self._policy = order_settings(policy, registry.names)
        if contexts_like is not None:
            columns = Columns.like(contexts_like)
            if context_size not in (None, columns.width):
                raise ValueError(
                    f"context_size is {context_size}, but contexts_like makes {columns.width} "
                    "numbers of a context. Leave out context_size."
                )
            registry, context_size = replace(registry, context_columns=columns), columns.width
            require_matching_columns(self._policy, registry)
        horizon = None if horizon is None else as_size("horizon", horizon)
        self._store = store = StateStore(self._policy, horizon)
        counts, keys = np.zeros(len(registry.names)), KeyCounters.from_seed(seed)
        registry, tally = store.allow_padding(registry), Tally.empty(len(counts))
        snapshot = Snapshot(registry, None, counts, keys, PendingChoices({}), tally)
        if context_size is None:
            store.require_traceable(registry)
        else:
            snapshot = store.ensure_state(snapshot, as_size("context_size", context_size, least=0))
        store.snapshot = snapshot

    @property
    def policy(self) -> Policy:
        """The policy, with any setting that was labelled by arm put in the order of the arms."""
        return self._policy

    @property
    def names(self) -> list[Name]:
        """The arms in play, in the order of `arms()`."""
        return list(self._store.snapshot.registry.active_names)

    @property
    def posterior(self) -> Posterior:
        """The policy's posterior, in the float type that JAX is set to. Read it at `arms()`."""
        return reports.to_current_precision(self._posterior_in_float64())

    @in_float64
    def choose(self, context: Any = None, available: Any = None) -> Name:
        """Choose the arm to play.

        Args:
            context: `float[c]` for all arms or `float[K, c]` for each, or None.
            available: the names that may be chosen, or `bool[K]`. None means all.

        Returns:
            The name of the arm.

        Raises:
            ValueError: if the context does not fit earlier ones, a name is unknown, no arm is
                available, or the policy gives a NaN score.
        """
        return choosing.choose(self._store, context, available)

    @in_float64
    def choose_many(
        self, size: int | None = None, contexts: Any = None, available: Any = None
    ) -> Shaped[np.ndarray, " n"]:
        """Choose an arm for each of `n` users, each by a draw of their own.

        Args:
            size: how many users there are, at most 100,000,000. None counts the contexts.
            contexts: `float[n, c]` or `float[n, K, c]`, or with `size` one context for all.
            available: as for `choose`, or a table or list with a row for each user.

        Returns:
            An array of `n` names.

        Raises:
            ValueError: as for `choose`, or if the number of users is missing, inconsistent or over
                the limit.
        """
        return choosing.rank(self._store, 1, for_many_users(size, contexts, available))[:, 0]

    @in_float64
    def decide(self, context: Any = None, available: Any = None, floor: Any = 0.0) -> Decision:
        """Choose an arm, and give its probability to log for `bb.offline`.

        The arm is drawn from `probabilities`, so the logged figure is exact even where those are
        estimates.

        Args:
            context: as for `choose`.
            available: as for `choose`.
            floor: the probability that each available arm gets before the rest is shared. It is one
                number, `float[K]`, or a dict for some arms by name.

        Returns:
            The `Decision`.

        Raises:
            ValueError: as for `choose`, or if the floors of the available arms sum to more than 1.
        """
        choices = choosing.decide(self._store, floor, for_one_user(context, available))
        return Decision(choices.names.tolist()[0], choices.propensities.item())

    @in_float64
    def decide_many(
        self, size: int | None = None, contexts: Any = None, available: Any = None, floor: Any = 0.0
    ) -> "pandas.DataFrame":
        """Make a decision for each of `n` users.

        Args:
            size: as for `choose_many`.
            contexts: as for `choose_many`.
            available: as for `choose_many`.
            floor: as for `decide`.

        Returns:
            A pandas frame with the columns `arm` and `probability`. If `contexts` is a pandas
            frame with a row for each user, it has the same index.

        Raises:
            ValueError: as for `choose_many` and `decide`.
        """
        choices = choosing.decide(self._store, floor, for_many_users(size, contexts, available))
        return reports.tabulate_decisions(choices, contexts)

    @in_float64
    def rank(self, k: int, context: Any = None, available: Any = None) -> list[Name]:
        """Choose a slate of arms.

        Args:
            k: how many arms are wanted.
            context: as for `choose`.
            available: as for `choose`.

        Returns:
            `k` names, best first, or all that are available if they are fewer.

        Raises:
            ValueError: as for `choose`, if `k` is below 1, or if it is above 1 and the policy ranks
                only the first place.
        """
        (slate,) = choosing.rank(self._store, k, for_one_user(context, available), pad=False)
        return [name for name in slate.tolist() if name is not None]

    @in_float64
    def rank_many(
        self, k: int, size: int | None = None, contexts: Any = None, available: Any = None
    ) -> Shaped[np.ndarray, "n k"]:
        """Choose a slate for each of `n` users.

        Args:
            k: how many arms are wanted for each user.
            size: as for `choose_many`.
            contexts: as for `choose_many`.
            available: as for `choose_many`.

        Returns:
            An array `[n, k]` of names, best first. None pads a slate that has fewer arms available.

        Raises:
            ValueError: as for `rank` and `choose_many`, or if `n` times `k` is over 100,000,000.
        """
        return choosing.rank(self._store, k, for_many_users(size, contexts, available))

    @in_float64
    def observe(
        self,
        name: Any,
        reward: Any,
        context: Any = None,
        probability: Any = None,
        outcomes: Any = None,
    ) -> None:
        """Learn from one reward or from `n`, in any order and after any delay.

        Args:
            name: the arm that was played, or `n` of them. It may have been removed since.
            reward: what it paid, one number or `float[n]`.
            context: the context that it was chosen with, `float[c]` or `float[n, c]`.
            probability: the probability that it was chosen with, one number or `float[n]`. Exp3
                needs it, and otherwise takes it from the arm's oldest unanswered choice.
            outcomes: a dict or table with one number or `float[n]` for each further outcome of the
                model.

        Raises:
            ValueError: if a name is unknown, the policy does not accept a reward or an outcome, one
                is missing or unknown, a context does not fit, or the lengths disagree. No row is
                then applied.
        """
        columns = {} if probability is None else {"probability": probability}
        if outcomes is not None:
            columns["outcomes"] = outcomes
        learning.observe(self._store, name, reward, context, **columns)

    @in_float64
    def observe_summary(
        self,
        name: Any,
        count: Any,
        mean: Any,
        variance: Any = None,
        context: Any = None,
        probability: Any = None,
        outcomes: Any = None,
    ) -> None:
        """Learn from many rewards by their summary, for one arm or for `n`.

        Args:
            name: the arm that was played, or `n` of them.
            count: how many rewards there were, one number or `int[n]`.
            mean: their mean, one number or `float[n]`.
            variance: their sample variance (ddof 1), for a policy that needs it.
            context: the context that they all had, `float[c]` or `float[n, c]`.
            probability: each arm's share of the traffic. Exp3 otherwise takes the counts' shares.
            outcomes: the mean of each further outcome by name, one number or `float[n]`. A variance
                that its model needs goes under a name such as "cost_variance".

        Raises:
            ValueError: as for `observe`, or if no such rewards can have that mean, or a variance is
                needed and missing.
        """
        count = np.nan if count is None else count
        columns = {"count": count, "variance": variance, "probability": probability}
        learning.observe(self._store, name, mean, context, outcomes=outcomes, **columns)

    @in_float64
    def retract(self, name: Any, reward: Any, context: Any = None, outcomes: Any = None) -> None:
        """Take back one observation or `n`, so that they can be corrected.

        Args:
            name: as it was given to `observe`.
            reward: as it was given to `observe`.
            context: as it was given to `observe`.
            outcomes: as they were given to `observe`.

        Raises:
            ValueError: if the policy cannot retract, `forget` has been called, or the state shows
                that a row cannot have been observed. No row is then taken back.
        """
        learning.retract(self._store, name, reward, context, outcomes)

    @in_float64
    def scores(self, context: Any = None) -> dict[Name, float]:
        """Find the scores that the next choice would go by. Looking changes no later choice.

        Args:
            context: as for `choose`.

        Returns:
            Each arm's score, by name.

        Raises:
            ValueError: if the context does not fit earlier ones, or a score is NaN.
        """
        return choosing.find_scores(self._store, context)

    @in_float64
    def predict(self, contexts: Any = None) -> "pandas.DataFrame":
        """Find what each arm is expected to pay each of `n` users.

        Args:
            contexts: as for `choose_many`, or one user's context.

        Returns:
            A pandas frame of posterior means, with a row for each user and a column for each arm.
            If `contexts` is a pandas frame, it has the same index.

        Raises:
            ValueError: if the policy holds no posterior, or the contexts do not fit earlier ones.
        """
        return reports.predict(self._store, contexts)

    @in_float64
    def probabilities(self, context: Any = None, available: Any = None) -> dict[Name, float]:
        """Find how likely each arm is to be chosen.

        Under Thompson sampling of independent arms they come by quadrature. Where another random
        policy cannot say, they are estimates with a standard error of at most 0.006, or 0.016 if
        each of its choices rests on many draws or there are more than 256 arms.

        Args:
            context: as for `choose`.
            available: as for `choose`.

        Returns:
            Each arm's probability, by name.

        Raises:
            ValueError: as for `choose`.
        """
        snapshot, request = self._store.peek(context, available)
        probabilities = choosing.shared_probabilities(self._store, snapshot, request)
        return dict(zip(snapshot.registry.active_names, probabilities.tolist(), strict=True))

    @in_float64
    def position_probabilities(
        self, k: int, context: Any = None, available: Any = None
    ) -> "pandas.DataFrame":
        """Find how likely `rank` is to put each arm at each position.

        They are shares of 32,768 slates, so their standard error is at most 0.003.

        Args:
            k: the length of a slate.
            context: as for `choose`.
            available: as for `choose`.

        Returns:
            A pandas frame with a row for each arm, and the columns 1 to `k`.

        Raises:
            ValueError: as for `rank`, or if `K` times `k` is over 100,000,000.
        """
        names, shares = choosing.find_position_probabilities(self._store, k, context, available)
        return reports.tabulate_positions(names, shares)

    @in_float64
    def summary(self, context: Any = None, control: Name | None = None) -> "pandas.DataFrame":
        """Summarise the posterior of each arm, as `bayesband advise` does.

        It pools all observations. If the base rate drifts while the split moves, that misleads:
        keep a log, and read it with `bb.advise(log, time=...)`.

        Args:
            context: as for `choose`.
            control: the name of the arm to compare the others with, or None.

        Returns:
            A pandas frame with the columns `arm`, `count`, `mean`, `lower`, `upper`,
            `probability_best` and `expected_loss`. With a control, each other arm gains `lift`,
            `lift_lower` and `lift_upper` (the median and central 95% interval of its mean over the
            control's, less 1), `probability_beats_control`, and likewise `difference` with its
            bounds. A lift is NaN if the control's mean may be zero. Under several outcomes each
            gains columns such as `cost_mean`, `cost_lower` and `cost_upper`, the reward too. Under
            a `Utility` all the other columns are of the utility.

        Raises:
            ValueError: if the policy holds no posterior, the context does not fit earlier ones, or
                the control is not in play.
        """
        return reports.summarize(self._store, context, control)

    @in_float64
    def should_stop(self, rule: OfLook, context: Any = None) -> bool:
        """Ask a stopping rule about the arms that are in play.

        Its `Look` holds every reward that has arrived, whether or not the policy has forgotten it.

        Args:
            rule: a rule of `bb.stopping`, or any function from a `Look` to True or False.
            context: as for `choose`, for a rule that reads the posterior.

        Returns:
            Whether the rule says to stop.

        Raises:
            ValueError: if the rule needs what the agent lacks: a posterior, a horizon, an outcome,
                or the variance of rewards that came in a summary without one.
        """
        return reports.should_stop(self._store, rule, context)

    def restarts(self) -> dict[Name, list[int]]:
        """List when each arm was restarted, under `Restarting`.

        Returns:
            For each arm by name, the numbers of the observations at its latest 16 restarts.

        Raises:
            ValueError: if the policy does not restart arms.
        """
        require_usable_jax()
        return reports.list_restarts(self._store)

    def add_arm(self, name: Name, features: Any = None) -> None:
        """Add an arm that has no evidence of its own, even if a removed one had its name.

        Args:
            name: text or a number.
            features: `float[d]`, a dict or a row of a table, if the other arms have features.

        Raises:
            ValueError: as for `add_arms`.
        """
        features = from_native(features)
        row = [features] if getattr(features, "ndim", 1) == 0 or np.isscalar(features) else features
        self.add_arms([name], None if features is None else [row])

    @in_float64
    def add_arms(self, names: Any, features: Any = None) -> None:
        """Add several arms.

        Args:
            names: `m` names.
            features: `float[m, d]`, a row for each, if the other arms have features.

        Raises:
            ValueError: if a name is in play, the features are not like the others', the policy
                cannot take a new arm, or there would be over 100,000 arms.
        """
        if names := as_list(names):
            learning.change_arms(self._store, lambda registry: registry.add(names, features))

    def remove_arm(self, name: Name) -> None:
        """Never choose an arm again. To pause one, leave it out of `available` instead.

        Args:
            name: an arm that is in play.

        Raises:
            ValueError: if it is not in play, or is the last.
        """
        self.remove_arms([name])

    @in_float64
    def remove_arms(self, names: Any) -> None:
        """Remove several arms.

        Args:
            names: arms that are in play.

        Raises:
            ValueError: if one is not in play, or none would be left.
        """
        names = list(names) if isinstance(names, set | frozenset) else as_list(names)
        learning.change_arms(self._store, lambda registry: registry.remove(names))

    @in_float64
    def forget(self, factor: float) -> None:
        """Discount every arm's evidence. The prior stays as it is.

        Args:
            factor: the share of the evidence to keep, from 0 to 1.

        Raises:
            ValueError: if `factor` is out of range, or the policy cannot forget.
        """
        learning.forget(self._store, factor)

    def reseed(self, seed: Any = None) -> None:
        """Make other choices from now on than copies of this agent do.

        Args:
            seed: a whole number or a JAX key, or None for fresh entropy. It is mixed with the
                state, so a worker may keep its seed for a later copy.

        Raises:
            ValueError: if the seed is negative or is not a whole number.
        """
        store = self._store
        with store.learning_lock, store.choosing_lock:
            keys = KeyCounters.from_seed(seed, *store.snapshot.keys)
            store.snapshot = store.snapshot._replace(keys=keys)

    def arms(self, context: Any = None) -> Arms:
        """Give the rows that the policy chooses among, at which to read `posterior`.

        Args:
            context: as for `choose`.

        Returns:
            `Arms` with a row for each of `names`.

        Raises:
            ValueError: if the context does not fit earlier ones.
        """
        request = read_request(self._store.snapshot.registry.without_padding(), context)
        rows = request.registry.candidates(request.contexts[0])
        return Arms(rows.index, rows.num_arms, rows.features)

    @in_float64
    def to_arviz(self) -> Any:
        """Convert the posterior for ArviZ.

        Returns:
            What `bb.to_arviz` returns, labelled with the arms' names. Removed arms are marked.

        Raises:
            ValueError: if the policy holds no posterior.
        """
        snapshot = self._store.snapshot
        posterior = reports.extract_posterior(self._store, snapshot)
        return to_arviz(posterior, names=snapshot.registry.unique_labels())

    @in_float64
    def save(self, path: File) -> None:
        """Save everything. An earlier file at the path stays whole until the new one is.

        Args:
            path: a path or a binary file.

        Raises:
            ValueError: if the folder does not exist, or the state is over 2 GiB.
            OSError: if the file cannot be written.
        """
        with self._store.learning_lock:
            saving.save(path, self._policy, self._store)

    @classmethod
    @in_float64
    def load(cls, path: File, policy: Policy | None = None, seed: Any = None) -> Self:
        """Load an agent that was saved. No code is read from the file.

        Args:
            path: a path or a binary file.
            policy: the same policy again, needed only if it holds code of your own.
            seed: None continues the saved random numbers. Give each of several workers its own.

        Returns:
            The agent, which goes on as the saved one would have.

        Raises:
            ValueError: if the file is foreign, damaged or of a newer format, or `policy` is needed
                and missing, or is not the saved one.
            OSError: if the file cannot be opened.
        """
        agent = cls.__new__(cls)
        agent._policy, agent._store = saving.load(path, policy)
        if seed is not None:
            agent.reseed(seed)
        return agent

    def __repr__(self) -> str:
        snapshot = self._store.snapshot
        arms, seen = len(snapshot.registry.active), snapshot.counts.sum()
        return f"<Agent of {type(self._policy).__name__}: {arms:,} arms, {seen:,.0f} observations>"

    def __deepcopy__(self, memo: Any = None) -> "Agent":
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__, _store=self._store.copy())
        return twin

    __copy__ = __deepcopy__

    def __reduce__(self) -> tuple[Callable[..., "Agent"], tuple[Any, ...]]:
        """Pickle through the saved format. A user's code travels as pickle sends any function."""
        self.save(file := io.BytesIO())
        policy = self._policy if saving.has_own_code(self._policy) else None
        return _unpickled, (type(self), file.getvalue(), policy)

    @in_float64
    def _score_log(
        self, arm: Any, context: Any, size: int, may_drop_context: bool = False
    ) -> tuple[np.ndarray, ...]:
        """Return what `offline.evaluate` needs, as `choosing.score_log` describes it."""
        if may_drop_context and self._store.snapshot.registry.context_size == 0:
            context = None
        return choosing.score_log(self._store, arm, context, size)

    @in_float64
    def _posterior_in_float64(self) -> Posterior:
        return reports.extract_posterior(self._store, self._store.snapshot)


def _unpickled(kind: type[Agent], saved: bytes, policy: Policy | None) -> Agent:
    """Load a pickled agent. Pickles name this function, so its path and arguments must stay."""
    return kind.load(io.BytesIO(saved), policy)
