from . import bounds, envs, extend, offline, stopping
from .advice.advise import Advice, advise
from .agent.agent import Agent, Decision
from .analysis.inference_data import to_arviz
from .analysis.plots import plot_posteriors, plot_regret
from .analysis.summary import summarize
from .core.arms import Arms
from .core.look import Look
from .core.protocols import Environment, Inference, Policy, Posterior, Response, Round
from .core.pytrees import Frozen, static
from .core.selection import TopK, choose
from .core.utilities import Guardrail, PerCost
from .inference.best_arm import expected_loss, probability_best
from .inference.discounted import Discounted
from .inference.fit import fit
from .inference.laplace.engine import Laplace
from .inference.mcmc.gibbs import Gibbs
from .inference.mcmc.nuts import NUTS
from .inference.outcomes import Outcomes
from .inference.smc.engine import SMC
from .inference.utility import Utility
from .live.experiment import LiveExperiment
from .models.beta_bernoulli import BetaBernoulli
from .models.gamma_exponential import GammaExponential
from .models.gamma_poisson import GammaPoisson
from .models.gaussian_linear import GaussianLinear
from .models.gaussian_process import GaussianProcess
from .models.logistic_linear import LogisticLinear
from .models.normal_gamma import NormalGamma
from .models.normal_normal import NormalNormal
from .models.spike_slab import SpikeSlabLinear
from .policies.bayes_optimal import BayesOptimal
from .policies.bayesian import BayesUCB, Thompson
from .policies.drift.forgetting import Forgetting
from .policies.drift.restarting import Restarting
from .policies.drift.windowed import Windowed
from .policies.exp3 import Exp3
from .policies.explore_first import ExploreFirst
from .policies.floored import Floored
from .policies.gittins import FiniteHorizonGittins
from .policies.gittins_discounted import Gittins
from .policies.glm_ucb import GLMUCB
from .policies.greedy import Greedy
from .policies.information_directed import InformationDirected
from .policies.kl_ucb import KLUCB
from .policies.linear import EllipsoidUCB, HybridLinUCB, LinUCB
from .policies.randomized import EpsilonGreedy, Proportional, Softmax, Uniform
from .policies.top_two import TopTwoThompson
from .policies.ts_ucb import TSUCB
from .policies.ucb import MOSS, UCB1, IndexPolicy, UCB1Normal, UCB1Tuned
from .simulation.identification import Identification, identify_best
from .simulation.result import Result
from .simulation.simulate import compare, simulate
from .simulation.sweep import sweep

__version__: str

__all__ = [
    "GLMUCB",
    "KLUCB",
    "MOSS",
    "NUTS",
    "SMC",
    "TSUCB",
    "UCB1",
    "Advice",
    "Agent",
    "Arms",
    "BayesOptimal",
    "BayesUCB",
    "BetaBernoulli",
    "Decision",
    "Discounted",
    "EllipsoidUCB",
    "Environment",
    "EpsilonGreedy",
    "Exp3",
    "ExploreFirst",
    "FiniteHorizonGittins",
    "Floored",
    "Forgetting",
    "Frozen",
    "GammaExponential",
    "GammaPoisson",
    "GaussianLinear",
    "GaussianProcess",
    "Gibbs",
    "Gittins",
    "Greedy",
    "Guardrail",
    "HybridLinUCB",
    "Identification",
    "IndexPolicy",
    "Inference",
    "InformationDirected",
    "Laplace",
    "LinUCB",
    "LiveExperiment",
    "LogisticLinear",
    "Look",
    "NormalGamma",
    "NormalNormal",
    "Outcomes",
    "PerCost",
    "Policy",
    "Posterior",
    "Proportional",
    "Response",
    "Restarting",
    "Result",
    "Round",
    "Softmax",
    "SpikeSlabLinear",
    "Thompson",
    "TopK",
    "TopTwoThompson",
    "UCB1Normal",
    "UCB1Tuned",
    "Uniform",
    "Utility",
    "Windowed",
    "advise",
    "bounds",
    "choose",
    "compare",
    "envs",
    "expected_loss",
    "extend",
    "fit",
    "identify_best",
    "offline",
    "plot_posteriors",
    "plot_regret",
    "probability_best",
    "simulate",
    "static",
    "stopping",
    "summarize",
    "sweep",
    "to_arviz",
]
