"""Environments: the arms on offer in each round, and what they pay."""

from bayesband.envs.adversarial import Adversarial
from bayesband.envs.cascade import Cascade
from bayesband.envs.classification import Classification
from bayesband.envs.contextual import Contextual
from bayesband.envs.drifting import Drifting
from bayesband.envs.from_model import FromModel
from bayesband.envs.independent import Bernoulli, Gaussian, Independent
from bayesband.envs.linear import Linear
from bayesband.envs.piecewise import Piecewise
from bayesband.envs.worst_case_table import table_against

__all__ = [
    "Adversarial",
    "Bernoulli",
    "Cascade",
    "Classification",
    "Contextual",
    "Drifting",
    "FromModel",
    "Gaussian",
    "Independent",
    "Linear",
    "Piecewise",
    "table_against",
]
