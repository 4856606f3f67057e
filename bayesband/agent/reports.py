"""What an agent shows of itself: its posterior, its restarts and its tables."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesband.agent import choosing
from bayesband.agent.arms import ArmRegistry, Name
from bayesband.agent.choosing import Choices
from bayesband.agent.kernels import subset_posterior
from bayesband.agent.state import Snapshot, StateStore
from bayesband.analysis.lift import lift_columns
from bayesband.core import hints
from bayesband.core.arms import Arms
from bayesband.core.capabilities import SupportsPosterior, posterior_of, supports
from bayesband.core.jit_arguments import pack, unpack
from bayesband.core.look import Look, OfLook, ask_rule, require_function
from bayesband.core.outcomes import accepted_outcomes, outcome_supports_of
from bayesband.core.protocols import Posterior
from bayesband.core.tables import is_frame
from bayesband.core.validation import as_key
from bayesband.inference.best_arm import compare_rows, expected_loss
from bayesband.numerics.sums import CompensatedSum

if TYPE_CHECKING:
    import pandas

_INTERVAL_TAIL = 0.025
_NUM_LIFT_DRAWS, _DRAWS_AT_ONCE, _MAX_LIFT_VALUES = 2**18, 2**8, 2**24


def extract_posterior(store: StateStore, snapshot: Snapshot) -> Posterior:
    """Return the policy's posterior as it would be with no spare slots."""
    snapshot = store.ensure_state(snapshot, 0)
    return _require_posterior(store.policy).posterior(_drop_spare_slots(store, snapshot))


def to_current_precision(tree: Any) -> Any:
    """Return a float64 pytree in the types that JAX is now set to."""

    def convert(node: Any) -> Any:
        if not isinstance(node, CompensatedSum):
            is_key = jax.dtypes.issubdtype(node.dtype, jax.dtypes.prng_key)
            return node if is_key else jnp.asarray(np.asarray(node))
        # What float32 drops goes to the remainder, so a few failures in 1e9 are not lost.
        value = convert(node.value)
        lost = np.asarray(node.value) - np.asarray(value) + np.asarray(node.remainder)
        return CompensatedSum(value, jnp.asarray(lost))

    with np.errstate(over="ignore"):
        return jax.tree.map(convert, tree, is_leaf=lambda node: isinstance(node, CompensatedSum))


def list_restarts(store: StateStore) -> dict[Name, list[int]]:
    """Return, for each active arm, the numbers of the observations at which it was restarted."""
    restarts, snapshot = hints.restarts(store.policy), store.snapshot
    if restarts is None:
        raise ValueError(
            f"{type(store.policy).__name__} cannot tell of restarts, since it has no restarts(). "
            "Wrap it in Restarting."
        )
    registry = snapshot.registry
    if not snapshot.has_state:
        return {name: [] for name in registry.active_names}
    table = np.asarray(restarts(snapshot.state))
    return {registry.names[slot]: table[slot][table[slot] > 0].tolist() for slot in registry.active}


def summarize(store: StateStore, context: Any, control: Any) -> "pandas.DataFrame":
    """Return a row for each active arm, with its lift if there is a control."""
    snapshot, request = store.peek(context)
    registry, posterior = (
        snapshot.registry,
        _require_posterior(store.policy).posterior(snapshot.state),
    )
    slot = None if control is None else registry.find_slot(control)
    if slot is not None and slot not in registry.active:
        raise ValueError(f"The control {control!r} was removed. Name an arm that is in play.")
    arms = registry.candidates(request.contexts[0])
    if registry.allows_padding:
        posterior, arms = jax.device_put(subset_posterior(posterior, arms))
    else:
        arms = jax.device_put(arms)
    counts = snapshot.counts[registry.active_slots]
    table = summarize_arms(posterior, arms, registry.active_names, counts)
    if slot is None:
        return table
    num_draws = min(_NUM_LIFT_DRAWS, _MAX_LIFT_VALUES // len(arms.index))
    if host_sampler := hints.host_sampler(posterior):
        draws = host_sampler(arms)(np.random.default_rng(0), num_draws).T
    else:
        packed = pack(posterior, lambda posterior: posterior.sample(jax.random.key(0), arms))
        draws = np.asarray(_sample_means(packed, arms, max(1, num_draws // _DRAWS_AT_ONCE)))
    return table.assign(**lift_columns(draws[:, : len(table)], registry.active.index(slot)))


class _PartialLook(Look):
    """A look that refuses to show the figures that an agent does not know."""

    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        if name in ("means", "totals") and np.isnan(np.hstack(jax.tree.leaves(value))).any():
            raise ValueError(
                "This agent was saved by a release that kept no mean rewards for its policy. Use "
                "ExpectedLoss or ProbabilityBest, or observe the log in a new agent."
            )
        if name == "variances" and np.isnan(value).any():
            raise ValueError(
                "The rule needs the rewards' variances, and a summary came without one. Pass "
                "variance= to observe_summary or, for rewards of 0 or 1, use BetaBernoulli."
            )
        return value


def should_stop(store: StateStore, rule: OfLook, context: Any) -> bool:
    """Return whether a rule says to stop, after the rewards of the active arms."""
    require_function("The rule", rule, "stopping.AlwaysValid(planned=10_000)")
    snapshot, posterior, arms = store.snapshot, None, None
    if context is not None or not snapshot.registry.context_size:
        snapshot, request = store.peek(context)
        posterior, arms = _read_posterior(store, snapshot, request.contexts[0])
    elif supports(store.policy, SupportsPosterior):
        posterior = store.policy.posterior(snapshot.state)
    table = snapshot.tally.table
    counts, means, squares = table[:, snapshot.registry.active_slots]
    outcomes = dict.fromkeys(accepted_outcomes(store.policy, snapshot.state), 0.0)
    look = (_PartialLook if np.isnan(table).any() else Look)(
        t=int(table[0].sum()),
        counts=counts,
        means=means,
        variances=np.where(counts > 1, squares / np.maximum(counts - 1, 1), 0),
        totals={"reward": table[0] @ table[1], **outcomes, **snapshot.tally.totals},
        posterior=posterior,
        arms=arms,
        horizon=store.horizon,
        key=as_key(0),
    )
    return bool(ask_rule(rule, look))


def _read_posterior(store: StateStore, snapshot: Snapshot, context: np.ndarray) -> tuple[Any, Arms]:
    """Return the posterior or None, and a row to read it at for each active arm."""
    registry = snapshot.registry.without_padding()
    arms = jax.device_put(registry.candidates(context))
    return posterior_of(store.policy, _drop_spare_slots(store, snapshot)), arms


def tabulate_decisions(choices: Choices, contexts: Any) -> "pandas.DataFrame":
    """Return each user's arm and probability, under the index of a pandas frame of contexts."""
    import pandas

    index = contexts.index if is_frame(contexts) and len(contexts) == len(choices.rows) else None
    return pandas.DataFrame({"arm": choices.names, "probability": choices.propensities}, index)


def predict(store: StateStore, contexts: Any) -> "pandas.DataFrame":
    """Return each user's posterior mean of each arm, under the index of a pandas frame."""
    import pandas

    _require_posterior(store.policy)
    names, means = choosing.predict(store, contexts)
    index = contexts.index if is_frame(contexts) and len(contexts) == len(means) else None
    return pandas.DataFrame(means, index, pandas.Index(names, dtype=object, name="arm"))


def tabulate_positions(names: list[Name], shares: np.ndarray) -> "pandas.DataFrame":
    """Return `float[K, k]` with its rows labelled by arm, and its columns by position from 1."""
    import pandas

    positions = pandas.RangeIndex(1, shares.shape[1] + 1, name="position")
    return pandas.DataFrame(shares, pandas.Index(names, dtype=object, name="arm"), positions)


def summarize_arms(
    posterior: Any, arms: Arms, names: list[Name], counts: Any
) -> "pandas.DataFrame":
    """Return a table of each row's mean, central 95% interval, P(best) and expected loss.

    `names` and `counts` have an entry for each row, except for any padding at the end. A figure is
    NaN where there is too little data.
    """
    import pandas

    def describe(posterior: Posterior, prefix: str) -> dict[str, Any]:
        return {
            f"{prefix}mean": posterior.mean(arms),
            f"{prefix}lower": posterior.upper_quantile(arms, 1 - _INTERVAL_TAIL),
            f"{prefix}upper": posterior.upper_quantile(arms, _INTERVAL_TAIL),
        }

    probability, loss = compare_rows(0, posterior, arms, needs_mean=False)
    if np.isnan(loss).all():
        loss = expected_loss(0, posterior, arms)
    columns = describe(posterior, "") | {"probability_best": probability, "expected_loss": loss}
    if outcomes := outcome_supports_of(posterior):
        for name in "reward", *outcomes:
            columns |= describe(posterior.outcome(name), f"{name}_")
    table = pandas.DataFrame(
        {name: np.asarray(column, float)[: len(names)] for name, column in columns.items()}
    )
    table = table.where(np.isfinite(table))
    # Left to itself, pandas would turn the names 1 and 2.5 into floats, and None into NaN.
    table.insert(0, "arm", pandas.Series(list(names), dtype=object))
    table.insert(1, "count", np.asarray(counts))
    return table


def _require_posterior(policy: Any) -> SupportsPosterior:
    if not supports(policy, SupportsPosterior):
        raise ValueError(
            f"{type(policy).__name__} holds no posterior. Look at scores() or probabilities(), or "
            "use a Bayesian policy such as Thompson(BetaBernoulli())."
        )
    return policy


def _drop_spare_slots(store: StateStore, snapshot: Snapshot) -> Any:
    """Return the state, with each array cut whose length depends on the spare slots."""
    registry = snapshot.registry
    if registry.capacity == len(registry.names):
        return snapshot.state

    def trace(registry: ArmRegistry) -> Any:
        arms, key = registry.candidates(np.zeros(registry.context_size or 0)), jax.random.key(0)
        return jax.eval_shape(lambda arms: store.policy.init(key, arms, store.horizon), arms)

    def cut(leaf: Any, padded: Any, exact: Any) -> Any:
        is_same = padded.shape == exact.shape
        return leaf if is_same else jax.device_put(np.asarray(leaf)[: len(exact)])

    return jax.tree.map(cut, snapshot.state, trace(registry), trace(registry.without_padding()))


@jax.jit(static_argnames="num_batches")
def _sample_means(packed: Any, arms: Arms, num_batches: int) -> Array:
    sample = jax.vmap(lambda key: unpack(packed).sample(key, arms))
    keys = jax.random.split(jax.random.key(0), (num_batches, _DRAWS_AT_ONCE))
    return jax.lax.map(sample, keys).reshape(-1, len(arms.index))
