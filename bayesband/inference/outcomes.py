"""An inference of several outcomes, made of an independent one for each."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from bayesband.core import hints
from bayesband.core.arms import Arms
from bayesband.core.capabilities import (
    PosteriorSupportsForget,
    PosteriorSupportsNewArms,
    PosteriorSupportsOutcome,
    PosteriorSupportsRestart,
    PosteriorSupportsRetract,
    SupportsOutcomes,
    SupportsRewardSupport,
    require,
    reward_support_of,
)
from bayesband.core.outcomes import (
    VARIANCE,
    as_columns,
    outcome_supports_of,
    read_outcomes,
    require_known,
)
from bayesband.core.protocols import Inference, Posterior, implements, require_inference
from bayesband.core.pytrees import Frozen, static
from bayesband.core.validation import Domain, Key, as_key
from bayesband.inference.diagnostics import member_of
from bayesband.numerics.noise import substream
from bayesband.numerics.saved_names import saved_as


class ByOutcome(Frozen):
    """A base for an object that is given one part for each outcome, by keyword."""

    parts: dict[str, Any]

    def _set_parts(self, parts: dict[str, Any], example: str) -> None:
        if "reward" not in parts:
            raise ValueError(f"Outcomes has no reward. Give it one, as in {example}.")
        for name in parts:
            if not name.isidentifier() or name.endswith(VARIANCE):
                raise ValueError(
                    f"An outcome is named {name!r}. Give it a name that an argument could have, "
                    f"and that does not end in {VARIANCE}."
                )
        self._set(parts=dict(sorted(parts.items())))


def key_for(key: Key, name: str, names: Any) -> Array:
    """Return a key of an outcome's own. The reward keeps `key`, and so draws as it would alone."""
    others = sorted(set(names) - {"reward"})
    return as_key(key) if name == "reward" else substream(as_key(key), 1 + others.index(name))


@implements(Inference, SupportsOutcomes, SupportsRewardSupport)
class Outcomes(ByOutcome):
    """An inference of a reward and further outcomes, each under a model of its own.

    Their means are independent. For outcomes that share parameters, write one NumPyro model with an
    observed argument for each. The posterior reads as the reward's, and `outcome(name)` gives
    another's. If all the parts are NumPyro models then so is this, and the sites of a further
    outcome begin with its name.

    Args:
        **inferences: a built-in model or an engine for the `reward`, and for each further outcome.

    Raises:
        ValueError: if there is no `reward`, or a part has no `prior` or has outcomes of its own.

    >>> import bayesband as bb
    >>> both = bb.Outcomes(reward=bb.BetaBernoulli(), refund=bb.BetaBernoulli())
    >>> arms = bb.Arms.independent(2)
    >>> posterior = bb.fit(0, both, arms, [1, 1], outcomes={"refund": [0, 1]})
    >>> posterior.outcome("refund").mean(arms).tolist()
    [0.333, 0.667]
    """

    def __init__(self, **inferences: Any) -> None:
        self._set_parts(inferences, "Outcomes(reward=BetaBernoulli(), cost=GammaExponential())")
        for name, inference in inferences.items():
            require_inference(self._name(name), inference)
            _require_single(name, inference)

    def __call__(self, arms: Arms, reward: Any = None, **outcomes: Any) -> None:
        from bayesband.inference.tracing.outcome_sites import AsOutcome

        self.parts["reward"](arms, reward)
        for name in self.outcome_supports:
            AsOutcome(self.parts[name], name)(arms, outcomes.get(name))

    @property
    def reward_support(self) -> Domain:
        return reward_support_of(self.parts["reward"])

    @property
    def outcome_supports(self) -> Mapping[str, Domain]:
        return {name: reward_support_of(x) for name, x in self.parts.items() if name != "reward"}

    @property
    def allows_spare_arms(self) -> bool:
        return all(map(hints.allows_spare_arms, self.parts.values()))

    def prior(self, key: Key, arms: Arms, capacity: int = 0) -> "OutcomesPosterior":
        priors, supports = {}, []
        for name, inference in self.parts.items():
            priors[name] = inference.prior(key_for(key, name, self.parts), arms, capacity)
            _require_single(name, priors[name])
            supports.append((name, reward_support_of(priors[name], inference)))
        return OutcomesPosterior(priors, tuple(supports))

    def _arguments(self) -> dict[str, Any]:
        return self.parts


class HealthByOutcome(NamedTuple):
    """The diagnostics of each outcome that an engine fits, by name."""

    by_outcome: dict[str, Any]

    @property
    def troubled(self) -> Any:
        """Whether any outcome's posterior should not be trusted."""
        return sum(health.troubled * 1 for health in self.by_outcome.values()) > 0

    def warnings_since(self, before: "HealthByOutcome") -> Iterator[str]:
        """Yield each outcome's messages."""
        for name, health in self.by_outcome.items():
            for message in member_of(health, "warnings_since")(before.by_outcome[name]):
                yield f"For the outcome {name!r}: {message}"

    def describe_trouble(self) -> tuple[str, str]:
        """Return what went wrong for the first troubled outcome, and the remedy."""
        name = next(name for name, health in self.by_outcome.items() if np.any(health.troubled))
        what, remedy = member_of(self.by_outcome[name], "describe_trouble")()
        return f"For the outcome {name!r}: {what}", remedy


@saved_as("outcomes")
@implements(
    Posterior,
    PosteriorSupportsForget,
    PosteriorSupportsNewArms,
    PosteriorSupportsOutcome,
    PosteriorSupportsRestart,
    PosteriorSupportsRetract,
)
class OutcomesPosterior(Frozen):
    """A posterior for each outcome. It reads as that of the outcome `shown`."""

    parts: dict[str, Any]
    supports: tuple[tuple[str, Domain], ...] = static()
    shown: str = static(default="reward")

    @property
    def reward_support(self) -> Domain:
        return dict(self.supports)["reward"]

    @property
    def outcome_supports(self) -> Mapping[str, Domain]:
        return {name: support for name, support in self.supports if name != "reward"}

    def outcome(self, name: str) -> Self:
        require_known(name, self.parts, "The posterior was asked for")
        return self._replace(shown=name)

    def update(
        self,
        key: Key,
        played: Arms,
        reward: Any,
        *,
        count: Any = None,
        variance: Any = None,
        outcomes: Any = None,
    ) -> Self:
        columns = self._read_columns(played, reward, count, outcomes)
        columns[f"reward{VARIANCE}"] = variance

        def update(name: str, part: Any) -> Any:
            summary = {"count": count, "variance": columns.get(name + VARIANCE)}
            return part.update(self._key(key, name), played, columns[name], **summary)

        return self._map(update)

    def forget(self, factor: Any, *, key: Key | None = None) -> Self:
        def forget(name: str, part: Any) -> Any:
            options = {} if key is None else {"key": self._key(key, name)}
            return require(part, PosteriorSupportsForget).forget(factor, **options)

        return self._map(forget)

    def with_arms(self, key: Key, arms: Arms) -> Self:
        def extend(name: str, part: Any) -> Any:
            return require(part, PosteriorSupportsNewArms).with_arms(self._key(key, name), arms)

        return self._map(extend)

    def retract(self, key: Key, played: Arms, reward: Any, outcomes: Any = None) -> Self:
        columns = self._read_columns(played, reward, None, outcomes)

        def retract(name: str, part: Any) -> Any:
            part = require(part, PosteriorSupportsRetract)
            return part.retract(self._key(key, name), played, columns[name])

        return self._map(retract)

    def restart(self, arms: Bool[Array, " num_arms"]) -> Self:
        return self._map(lambda _, part: require(part, PosteriorSupportsRestart).restart(arms))

    @property
    def num_observations(self) -> Array:
        return self._shown.num_observations

    def sample(self, key: Key, arms: Arms) -> Float[Array, " n"]:
        return self._shown.sample(self._key(key, self.shown), arms)

    def upper_quantile(self, arms: Arms, tail: Any, *, key: Key | None = None) -> Array:
        key = None if key is None else self._key(key, self.shown)
        return self._shown.upper_quantile(arms, tail, key=key)

    def mean(self, arms: Arms) -> Float[Array, " n"]:
        return self._shown.mean(arms)

    def draws(self, key: Key, num: int) -> dict[str, Array]:
        return self._name_sites(lambda name, part: part.draws(self._key(key, name), num))

    @property
    def health(self) -> HealthByOutcome | None:
        found = {name: getattr(part, "health", None) for name, part in self.parts.items()}
        found = {name: health for name, health in found.items() if health is not None}
        return HealthByOutcome(found) if found else None

    # The rest of the public members are hints, which `core/hints.py` explains.

    collapsed = property(lambda self: hints.collapsed(self._shown))
    deviation = property(lambda self: hints.deviation(self._shown))
    host_sampler = property(lambda self: hints.host_sampler(self._shown))
    independent = property(lambda self: hints.independent(self._shown))
    independent_given_features = property(
        lambda self: hints.independent_given_features(self._shown)
    )
    prefers_unbatched = property(
        lambda self: any(map(hints.prefers_unbatched, self.parts.values()))
    )
    site_dims = property(lambda self: self._name_sites(lambda _, part: hints.site_dims(part)))
    stores_rows = property(lambda self: any(map(hints.stores_rows, self.parts.values())))

    @property
    def subset(self) -> hints.Method | None:
        if not all(map(hints.subset, self.parts.values())):
            return None
        return lambda arms: self._map(lambda _, part: hints.subset(part)(arms))  # type: ignore[misc]

    @property
    def _shown(self) -> Any:
        return self.parts[self.shown]

    def _key(self, key: Key, name: str) -> Array:
        return key_for(key, name, self.parts)

    def _read_columns(self, played: Arms, reward: Any, count: Any, outcomes: Any) -> dict[str, Any]:
        """Return the reward and the outcomes by name, after checking the outcomes."""
        columns = as_columns(outcomes, reward)
        read_outcomes(self, played, columns, count, self.outcome_supports)
        return columns | {"reward": reward}

    def _map(self, change: Callable[[str, Any], Any]) -> Self:
        """Return the posterior with each part changed. An error says which outcome it is about."""
        parts = {}
        for name, part in self.parts.items():
            try:
                parts[name] = change(name, part)
            except ValueError as error:
                if name == "reward":
                    raise
                cause = str(error).replace("variance=", f'outcomes["{name}{VARIANCE}"]')
                raise ValueError(f"For the outcome {name!r}: {cause}") from error
        return self._replace(parts=parts)

    def _name_sites(self, find: Callable[[str, Any], Mapping[str, Any]]) -> dict[str, Any]:
        """Return what `find` gives for each part by site, under the names of the joint model."""
        return {
            site if name == "reward" else f"{name}_{site}": value
            for name, part in self.parts.items()
            for site, value in find(name, part).items()
        }


def _require_single(name: str, part: object) -> None:
    if further := outcome_supports_of(part):
        raise ValueError(
            f"Outcomes's {name} has outcomes of its own, {sorted(further)}. Give each of them a "
            "part, or put all outcomes in one model."
        )
