"""Write an agent to an archive, and read it back. docs/saved-format.md describes the format."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from bayesband.agent import kernels
from bayesband.agent.arms import ArmRegistry, as_name, order_settings, read_new_names
from bayesband.agent.columns import Columns
from bayesband.agent.state import KeyCounters, PendingChoices, Snapshot, StateStore
from bayesband.agent.tally import Tally
from bayesband.core import hints
from bayesband.core.capabilities import reward_support_of
from bayesband.core.protocols import Policy, require_policy
from bayesband.core.validation import NON_NEGATIVE, PROBABILITY, as_size
from bayesband.storage import archive, description, schema
from bayesband.storage.archive import File
from bayesband.storage.migrations import Arrays, Header, split_gaussians


def save(path: File, policy: Policy, store: StateStore) -> None:
    """Write the policy as the user gave it, and the store's snapshot."""
    snapshot = store.snapshot
    registry, keys = snapshot.registry, snapshot.keys
    header = {
        "policy": description.describe(policy),
        "horizon": store.horizon,
        "names": registry.names,
        "in_play": registry.active,
        "context_size": registry.context_size,
        "room": registry.capacity,
        "feature_columns": registry.feature_columns and registry.feature_columns.to_json(),
        "context_columns": registry.context_columns and registry.context_columns.to_json(),
        "has_forgotten": snapshot.has_forgotten,
        # The counters are text, since many JSON readers round numbers past 2^53.
        "random": {"choices": str(keys.choices), "updates": str(keys.updates)},
    }
    arrays = {"features": registry.features, "counts": snapshot.counts} | snapshot.tally.to_arrays()
    arrays["pending/arm"], arrays["pending/probability"] = snapshot.pending.to_arrays()
    archive.write(path, header, arrays | schema.flatten_state(snapshot.state))


def load(path: File, given: Policy | None) -> tuple[Policy, StateStore]:
    """Return the policy and the store that `save` wrote. Every part is checked again."""
    header, arrays = archive.read(path)
    with _reporting_damage(path):
        horizon = None if header["horizon"] is None else as_size("horizon", header["horizon"])
    policy = _read_policy(path, header, given)
    store = StateStore(policy, horizon)
    with _reporting_damage(path):
        registry = store.allow_padding(_read_registry(header, arrays["features"]))
        counts, propensities = arrays["counts"], arrays["pending/probability"]
        NON_NEGATIVE.require("counts", counts.reshape(len(registry.names)))
        keys = KeyCounters(int(header["random"]["choices"]), int(header["random"]["updates"]))
        PROBABILITY.require("pending/probability", propensities)
        pending = PendingChoices.from_arrays(arrays["pending/arm"], propensities)
        has_forgotten = bool(header["has_forgotten"])
        tally = Tally.from_arrays(arrays, len(counts)) if "tally/count" in arrays else None
    state = _read_state(path, arrays, store, registry)
    if tally is None:
        tally = Tally.from_state(
            None if has_forgotten else state, counts, reward_support_of(policy)
        )
    store.snapshot = Snapshot(registry, state, counts, keys, pending, tally, has_forgotten)
    store.has_checked_context = bool(counts.any())
    return policy, store


def has_own_code(policy: Policy) -> bool:
    """Return whether a policy holds a user's code, which a file never does."""
    return any("own" in part for part in description.list_parts(description.describe(policy)))


def _read_policy(path: File, header: Header, given: Policy | None) -> Policy:
    """Return the policy that was given, if it is the saved one, or else rebuild the saved one."""
    name = archive.name_of(path)
    with _reporting_damage(path):
        saved = header["policy"]
        parts = description.list_parts(saved)
        own = [part["own"] for part in parts if "own" in part]
        unknown = {part["class"] for part in parts if "own" not in part}
        unknown -= set(description.known_classes())
    if unknown:
        raise ValueError(
            f"{name} uses {min(map(str, unknown))}, which this bayesband does not have. "
            "If a newer one wrote it, upgrade."
        )
    if given is not None:
        require_policy("The policy", given)
        with _reporting_damage(path):
            names = list(header["names"])
        given = order_settings(given, names)
        if difference := description.find_difference(saved, description.describe(given)):
            raise ValueError(
                f"{name} was saved with another policy: {difference}. "
                + ("Pass the same one." if own else "Leave out policy=.")
            )
        return given
    if own:
        raise ValueError(
            f"The policy in {name} uses your own code ({own[0]}), which a file never holds. "
            "Make the same policy again, and pass it: Agent.load(path, policy=...)."
        )
    with _reporting_damage(path):
        rebuilt = description.rebuild(saved)
        require_policy("its policy", rebuilt)
        return rebuilt


def _read_registry(header: Header, features: Any) -> ArmRegistry:
    names, active = tuple(map(as_name, header["names"])), tuple(header["in_play"])
    read_new_names([names[as_size("a slot", slot, least=0)] for slot in active])
    size = header["context_size"]
    return ArmRegistry(
        names=names,
        active=active,
        features=ArmRegistry.create(range(len(names)), features).features,
        context_size=None if size is None else as_size("context_size", size, least=0),
        capacity=as_size("room", header["room"], least=len(names)),
        feature_columns=Columns.from_json(header["feature_columns"]),
        context_columns=Columns.from_json(header["context_columns"]),
    )


def _read_state(path: File, arrays: Arrays, store: StateStore, registry: ArmRegistry) -> Any:
    if registry.context_size is None:
        return None
    shapes = store.trace_state(registry, registry.context_size)
    arrays = split_gaussians(arrays, schema.name_shapes(shapes))
    if mismatch := schema.find_mismatch(arrays, shapes, hints.stores_rows(store.policy, shapes)):
        raise ValueError(
            f"The state in {archive.name_of(path)} does not fit its policy, at {mismatch}. "
            "If that policy has code of your own, pass it as it was when the file was saved."
        )
    if any(
        x.dtype.kind == "f" and np.isnan(x).any()
        for name, x in arrays.items()
        if not name.startswith("tally/")
    ):
        raise archive.damage_error(path, "its state holds a NaN")
    if not schema.unsaved_leaves(shapes):
        return schema.unflatten_state(arrays, shapes)

    # Some leaves of a state come from the policy, and so are in no file.
    @jax.jit
    def init_unsaved(packed: Any) -> list[Any]:
        return schema.unsaved_leaves(kernels.init(packed, words, arms, store.horizon, False))

    arms, words = registry.candidates(np.zeros(registry.context_size)), np.zeros(2, np.uint32)
    return schema.unflatten_state(arrays, shapes, init_unsaved(store.packed))


@contextlib.contextmanager
def _reporting_damage(path: File) -> Iterator[None]:
    """Turn any error from a missing or malformed entry into the message for a damaged file."""
    try:
        yield
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise archive.damage_error(path, cause) from None
