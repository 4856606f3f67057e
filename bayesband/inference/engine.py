"""What the engines share: an inference for any NumPyro model."""

from typing import Any, Self

import jax

from bayesband.arms import Arms
from bayesband.checks import as_size
from bayesband.frozen import Frozen, derived
from bayesband.inference.reading.hyper_parameters import as_model
from bayesband.packing import nodes
from bayesband.row_buffer import RowBuffer


class Engine(Frozen):
    model: Any
    structure: Any = derived()  # set once the model has been read for some arms

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(model=as_model(self._name("model"), self.model), structure=None)

    @property
    def knows_its_code(self) -> bool:
        """Whether its static fields tell all that its model computes: see `packing.pack`."""
        return self.structure is not None

    def for_arms(self, arms: Arms) -> Self:
        """With its model read. A model that this engine cannot take is refused."""
        from bayesband.inference.reading.read import read_model  # It imports NumPyro.

        if self.structure is not None and self.structure.is_for(arms):
            return self
        engine = self._replace(structure=read_model(self.model, arms))
        return engine._fit_for(arms)

    def _fit_for(self, arms: Arms) -> Self:
        return self


def room_for(arms: Arms, capacity: int) -> RowBuffer:
    # Logs of about one length share their compiled code.
    capacity = max(32, as_size("capacity", capacity, least=0))
    return RowBuffer.empty(arms, capacity + -capacity % 2 ** (capacity.bit_length() - 3))


def with_models_read(policy: Any, start: Any) -> Any:
    """`policy`, with each engine in it read for the arms that `start(policy)` gives it.

    In compiled code hyper-parameters are traced, and a model could no longer be checked.
    """
    if not any(map(_is_engine, nodes(policy))):
        return policy
    listening = jax.tree.map(
        lambda x: _Listener(x) if _is_engine(x) else x, policy, is_leaf=_is_engine
    )
    jax.eval_shape(lambda: start(listening))
    return jax.tree.map(lambda x: x.engine if isinstance(x, _Listener) else x, listening)


class _Listener:
    def __init__(self, engine: Any) -> None:
        self.engine = engine

    def __getattr__(self, name: str) -> Any:
        return getattr(self.engine, name)

    def prior(self, key: Any, arms: Arms, capacity: int) -> Any:
        self.engine = self.engine.for_arms(arms)
        return self.engine.prior(key, arms, capacity)


def _is_engine(node: Any) -> bool:
    return isinstance(node, Engine)
