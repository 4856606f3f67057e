"""The base of engines, which turn any NumPyro model into posteriors."""

from typing import Any, ClassVar, Self

import jax
from jax import Array

from bayesband.core.arms import Arms
from bayesband.core.protocols import Inference, implements
from bayesband.core.pytrees import Frozen, derived
from bayesband.core.row_buffer import RowBuffer
from bayesband.core.validation import Key, as_key, as_size, is_traced
from bayesband.inference import model_checks
from bayesband.inference.density import Density
from bayesband.inference.posterior import EnginePosterior
from bayesband.inference.tracing.cache import trace_model
from bayesband.inference.tracing.hyper_parameters import as_model

_MIN_CAPACITY = 32


@implements(Inference)
class Engine(Frozen):
    """A base for a way to fit any NumPyro model. A subclass defines `first_posterior`.

    Declare its settings as fields, as on any `Frozen`. They follow `model` among the arguments.

    Args:
        model: a function `model(arms, reward=None)`, perhaps with hyper-parameters that
            `functools.partial` gave it.

    Raises:
        ValueError: if `model` is not a function.
    """

    model: Any
    structure: Any = derived()  # `for_arms` sets it.

    runs_on_host: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(model=as_model(self._name("model"), self.model), structure=None)

    @property
    def num_coordinates(self) -> int:
        """The length of a position: the flat, unconstrained values of the continuous sites.

        It is known from `check_model` on.
        """
        return self.structure.num_coordinates

    def check_model(self) -> None:
        """Refuse a model that this engine cannot fit. By default, that is one with discrete sites.

        It is called once the model has been traced for the arms.

        Raises:
            ValueError: if the model does not suit the engine.
        """
        if discrete := self.structure.discrete:
            raise ValueError(
                f'{type(self).__name__} needs continuous sites, and "{discrete[0].name}" is '
                "discrete. Use SMC or NUTS, or sum it out."
            )

    def first_posterior(self, key: Array) -> EnginePosterior:
        """Make the posterior from which the first fit starts. A subclass must define this.

        Args:
            key: a JAX key.

        Returns:
            An `EnginePosterior` whose first argument is this engine. It need only have the right
            shapes, since its `refit` is then called to fit the prior.

        Raises:
            NotImplementedError: if the subclass has not defined it.
        """
        raise NotImplementedError(f"{type(self).__name__} must define first_posterior(key).")

    def prior(self, key: Key, arms: Arms, capacity: int) -> Any:
        engine, key = self.for_arms(arms), as_key(key)
        prior = engine.outline_prior(key, arms, 0).fit_prior(key)
        return prior._replace(rows=engine._make_buffer(arms, capacity))

    # The library calls the rest, and `core/model_binding.py` says why.

    @property
    def knows_its_code(self) -> bool:
        """Whether its static fields tell all that it computes, so that `pack` need not trace it."""
        return self.structure is not None and type(self).__module__.startswith("bayesband.")

    def for_arms(self, arms: Arms) -> Self:
        """Return the engine with its model traced for rows like these, or refuse the model."""
        if self.structure is not None and self.structure.is_for(arms):
            return self
        engine = self._replace(structure=self._find_structure(arms))
        engine.check_model()
        return engine

    def check_rows(self, arms: Arms) -> None:
        """Refuse a model that NumPyro reads otherwise than we do on these concrete rows."""
        if self.structure is not None and self.structure.is_for(arms):
            model_checks.check_offered_rows(Density(self.structure, self.model), arms)

    def outline_prior(self, key: Array, arms: Arms, capacity: int) -> Any:
        """Return a posterior with the shapes of the prior, without the work of fitting it."""
        return self.first_posterior(key)._replace(rows=self._make_buffer(arms, capacity))

    def _find_structure(self, arms: Arms) -> Any:
        """Trace the model, and check that NumPyro reads it as we do."""
        structure = trace_model(self.model, arms)
        if structure.is_concrete and not is_traced(self.model):
            with jax.core.eval_context():
                model_checks.check_model(Density(structure, self.model))
        return structure

    def _make_buffer(self, arms: Arms, capacity: int) -> RowBuffer | None:
        # Logs of about one length share their compiled code.
        capacity = max(_MIN_CAPACITY, as_size("capacity", capacity, least=0))
        capacity += -capacity % 2 ** (capacity.bit_length() - 3)
        return RowBuffer.empty(arms, capacity, True, self.structure.outcome_names)
