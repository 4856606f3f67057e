"""What the built-in classes are made from, for writing a policy, a model or an engine."""

from bayesband.core.capabilities import (
    Chains,
    PosteriorSupportsForget,
    PosteriorSupportsNewArms,
    PosteriorSupportsOutcome,
    PosteriorSupportsRestart,
    PosteriorSupportsRetract,
    SupportsChains,
    SupportsForget,
    SupportsHealth,
    SupportsMeans,
    SupportsNewArms,
    SupportsOutcomes,
    SupportsPosterior,
    SupportsProbabilities,
    SupportsRespond,
    SupportsRestart,
    SupportsRetract,
    SupportsRewardSupport,
    SupportsSweep,
)
from bayesband.core.observations import Observations
from bayesband.core.rewards import read_observations
from bayesband.core.validation import Domain
from bayesband.inference.diagnostics import Diagnostics
from bayesband.inference.engine import Engine
from bayesband.inference.posterior import EnginePosterior
from bayesband.models.exact import ExactModel
from bayesband.numerics.moments import Moments
from bayesband.numerics.quantiles import (
    beta_upper_quantile,
    gamma_upper_quantile,
    inverse_gamma_upper_quantile,
    student_upper_quantile,
)
from bayesband.policies.bayesian import BayesianPolicy

__all__ = [
    "BayesianPolicy",
    "Chains",
    "Diagnostics",
    "Domain",
    "Engine",
    "EnginePosterior",
    "ExactModel",
    "Moments",
    "Observations",
    "PosteriorSupportsForget",
    "PosteriorSupportsNewArms",
    "PosteriorSupportsOutcome",
    "PosteriorSupportsRestart",
    "PosteriorSupportsRetract",
    "SupportsChains",
    "SupportsForget",
    "SupportsHealth",
    "SupportsMeans",
    "SupportsNewArms",
    "SupportsOutcomes",
    "SupportsPosterior",
    "SupportsProbabilities",
    "SupportsRespond",
    "SupportsRestart",
    "SupportsRetract",
    "SupportsRewardSupport",
    "SupportsSweep",
    "beta_upper_quantile",
    "gamma_upper_quantile",
    "inverse_gamma_upper_quantile",
    "read_observations",
    "student_upper_quantile",
]
