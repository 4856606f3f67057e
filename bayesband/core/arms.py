"""Arms as rows: what is on offer in a round, or what was played in a log."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from bayesband.core.fork import require_usable_jax
from bayesband.core.pytrees import Frozen, static
from bayesband.core.validation import FINITE, Domain, as_numbers, as_size, is_traced
from bayesband.numerics.arrays import as_float, take_rows

State = TypeVar("State")

_MAX_CONSTANT_ARMS = 4096


class MissingFeatures(ValueError):
    """Rows without features were given to something that needs them."""


class Arms(Frozen):
    """Rows, each of which is one of `num_arms` arms: those on offer in a round, or those in a log.

    Each argument is kept as an attribute of the same name.

    Args:
        index: `int[n]`, which arm each row is, counted from 0.
        num_arms: how many arms there are in all.
        features: `float[n, d]`, each row's features, or None.
        available: `bool[n]`, the rows that may be played. None means all.

    Raises:
        ValueError: if an index is out of range, a feature is not finite, or the shapes disagree.

    >>> import bayesband as bb
    >>> log = bb.Arms.independent(3).take([2, 0, 2])
    >>> log.index.tolist(), log.num_arms
    ([2, 0, 2], 3)
    """

    index: Int[Array, " n"]
    num_arms: int = static()
    features: Float[Array, "n d"] | None = None
    available: Bool[Array, " n"] | None = None

    def __post_init__(self) -> None:
        require_usable_jax()
        num_arms = as_size("num_arms", self.num_arms)
        index = _as_positions("index", self.index, num_arms)
        self._set(index=index, num_arms=num_arms)
        if self.features is not None:
            features = _as_features("features", self.features, ndim=2)
            _require_rows("features", features.shape[:1], index)
            self._set(features=features)
        if self.available is not None:
            available = jnp.asarray(_as_host_or_tracer(self.available))
            if available.dtype != bool:
                raise ValueError(f"available holds {available.dtype}. Give True or False a row.")
            _require_rows("available", available.shape, index)
            self._set(available=available)

    @classmethod
    def independent(cls, k: int) -> "Arms":
        """Make arms that have no features.

        Args:
            k: how many arms.

        Returns:
            One row for each arm, in order.

        Raises:
            ValueError: if `k` is not a whole number, 1 or more.
        """
        require_usable_jax()
        if as_size("The number of arms", k) > _MAX_CONSTANT_ARMS:
            return cls(jnp.arange(k), k)
        # An index that is known even in traced code saves `per_row` a gather.
        with jax.ensure_compile_time_eval():
            return cls(jnp.asarray(np.arange(k)), k)

    @classmethod
    def from_features(cls, features: Any) -> "Arms":
        """Make one arm for each row of a table.

        Args:
            features: `float[k, d]`, as an array, nested lists, or a pandas, Polars or Arrow table.

        Returns:
            `k` rows with these features, in order.

        Raises:
            ValueError: if `features` is not a table of finite numbers.
        """
        features = _as_features("features", features, ndim=2)
        return cls.independent(len(features))._replace(features=features)

    @classmethod
    def from_context(cls, context: Any, k: int) -> "Arms":
        """Make arms that all see one context, for a model with coefficients for each arm.

        Args:
            context: `float[d]`, the features that every row gets.
            k: how many arms.

        Returns:
            One row for each arm, in order.

        Raises:
            ValueError: if `context` is not a vector of finite numbers, or `k` is below 1.
        """
        context = _as_features("context", context, ndim=1)
        return cls.from_features(jnp.tile(context, (as_size("The number of arms", k), 1)))

    def take(self, rows: Any) -> "Arms":
        """Select rows, as for a log of what was played.

        Args:
            rows: `int[m]` or one number, the positions of the rows. They may repeat.

        Returns:
            `m` rows, with the same `num_arms`.

        Raises:
            ValueError: if a position is out of range.
        """
        rows = _as_positions("rows", rows, len(self.index))
        return self._replace(
            index=self.index[rows],
            features=None if self.features is None else self.features[rows],
            available=None if self.available is None else self.available[rows],
        )


def unchecked_arms(index: Any, num_arms: Any, features: Any = None) -> Arms:
    """Return `Arms` of arrays that were checked before. They are neither checked nor converted."""
    arms = object.__new__(Arms)
    arms._set(index=index, num_arms=num_arms, features=features, available=None)
    return arms


def append_context(arms: Arms, context: Any) -> Arms:
    """Return `arms` with a context appended to each row's features.

    The context is `float[c]` for all rows or `float[n, c]` for each. None, or an empty one, changes
    nothing. A NumPy context is joined on the host.
    """
    if context is None or not context.shape[-1]:
        return arms
    xp: Any = np if isinstance(context, np.ndarray) else jnp
    context = xp.broadcast_to(context, (len(arms.index), context.shape[-1]))
    parts = [context] if arms.features is None else [arms.features, context]
    return arms._replace(features=xp.concatenate(parts, axis=1))


def require_same_arms(arms: Arms, num_arms: int) -> None:
    """Refuse rows that count another number of arms than a state was made for."""
    if arms.num_arms != num_arms:
        raise ValueError(
            f"These rows have num_arms={arms.num_arms}, but the state was made for {num_arms}. "
            "Take the rows from the same Arms, as in arms.take(rows)."
        )


def per_row(values: Array, arms: Arms) -> Array:
    """Spread one value for each arm over the rows of `arms`."""
    require_same_arms(arms, len(values))
    return take_rows(values, arms.index)


def are_known_distinct(arms: Arms) -> bool:
    """Return whether it is known, even in traced code, that no two rows are of the same arm."""
    return not is_traced(arms.index) and len(np.unique(np.asarray(arms.index))) == len(arms.index)


def take_arms(tree: State, arms: Arms) -> State:
    """Apply `per_row` to each array of `tree`. A single number stands for all arms, and stays."""
    return jax.tree.map(lambda x: per_row(jnp.asarray(x), arms) if jnp.ndim(x) else x, tree)


def per_arm(name: str, setting: Any, num_arms: int) -> Array:
    """Return `float[num_arms]` from a setting that is one number, or one for each arm."""
    if np.ndim(setting) and len(setting) != num_arms:
        raise ValueError(
            f"{name} has {len(setting)} values, but there are {num_arms} arms. "
            "Give one number, or one for each arm."
        )
    return jnp.broadcast_to(as_float(setting), (num_arms,))


def extend_arms(state: State, fresh: State) -> State:
    """Return `state` with the entries of the new arms, which `fresh` has, added to each array."""

    def extend(old: Array, new: Array) -> Array:
        return jnp.concatenate([old, new[len(old) :]]) if jnp.ndim(old) else old

    return jax.tree.map(extend, state, fresh)


def arm_names(names: Iterable[Any], num_arms: int) -> list[Any]:
    """Return `names` as a list, after checking that there is a distinct one for each arm."""
    names = list(names)
    if len(names) != num_arms:
        raise ValueError(f"There are {len(names)} names for {num_arms} arms. Give one for each.")
    name, times = Counter(names).most_common(1)[0]
    if times > 1:
        raise ValueError(f"The name {name!r} is used {times} times. Give each arm its own.")
    return names


def availability(arms: Arms) -> Array:
    """Return `bool[n]`, the rows that may be played."""
    return jnp.ones(arms.index.shape, bool) if arms.available is None else arms.available


def features_of(arms: Arms, owner: object, size: int | None = None) -> Array:
    """Return the features that `owner` needs. If `size` is given, a row must have that many."""
    name = type(owner).__name__
    if arms.features is None:
        raise MissingFeatures(
            f"{name} needs features, but these arms have none. Use Arms.from_features or "
            "Arms.from_context, or an environment with features such as envs.Linear."
        )
    if size is not None and arms.features.shape[1] != size:
        raise ValueError(
            f"These rows have {arms.features.shape[1]} features, but {name} began with {size}. "
            "Give every row the same features."
        )
    return as_float(arms.features)


def _as_host_or_tracer(values: Any) -> Any:
    return jnp.asarray(values) if is_traced(values) else np.asarray(values)


def _as_positions(name: str, values: Any, length: int) -> Array:
    values = _as_host_or_tracer(values)
    if values.ndim > 1 or values.dtype.kind not in "iuf":
        raise ValueError(
            f"{name} holds {values.dtype} in shape {values.shape}, but must be a list of "
            "positions, counted from 0."
        )
    Domain(f"a position from 0 to {length - 1}", 0, length - 1, whole=True).require(name, values)
    return jnp.asarray(values.reshape(-1), dtype=int)


def _as_features(name: str, values: Any, ndim: int) -> Array:
    require_usable_jax()
    values = as_numbers(name, values)
    if values.ndim != ndim or values.shape[-1] == 0:
        wanted = "a vector" if ndim == 1 else "a table with a column for each feature"
        raise ValueError(f"{name} has shape {values.shape}, but must be {wanted}.")
    FINITE.require(name, values)
    return as_float(values)


def _require_rows(name: str, shape: tuple[int, ...], index: Array) -> None:
    if shape != index.shape:
        raise ValueError(f"{name} has shape {shape} for {len(index)} rows. Give one for each row.")
