"""Bayesian bandits on JAX and NumPyro."""

# ArviZ 1.x leaves NumPyro loaded lazily. Importing a submodule first would then run that submodule
# twice, which breaks `numpyro.factor`.
from numpyro import sample as _  # noqa: F401

from bayesband import bounds, envs, offline
from bayesband.agent.agent import Agent, Decision
from bayesband.analysis.best_arm import expected_loss, probability_best
from bayesband.analysis.inference_data import to_arviz
from bayesband.analysis.plots import plot_posteriors, plot_regret
from bayesband.analysis.summary import summarize
from bayesband.arms import Arms
from bayesband.choice import choose
from bayesband.frozen import Frozen, static
from bayesband.inference.discounted import Discounted
from bayesband.inference.fit import fit
from bayesband.inference.gibbs import Gibbs
from bayesband.inference.laplace.engine import Laplace
from bayesband.inference.nuts import NUTS
from bayesband.inference.smc.engine import SMC
from bayesband.models.beta_bernoulli import BetaBernoulli
from bayesband.models.gamma_exponential import GammaExponential
from bayesband.models.gamma_poisson import GammaPoisson
from bayesband.models.gaussian_linear import GaussianLinear
from bayesband.models.logistic_linear import LogisticLinear
from bayesband.models.normal_gamma import NormalGamma
from bayesband.models.normal_normal import NormalNormal
from bayesband.models.spike_slab import SpikeSlabLinear
from bayesband.policies.bayes_optimal import BayesOptimal
from bayesband.policies.bayesian import BayesUCB, Thompson
from bayesband.policies.exp3 import Exp3
from bayesband.policies.explore_first import ExploreFirst
from bayesband.policies.gittins import FiniteHorizonGittins
from bayesband.policies.gittins_discounted import Gittins
from bayesband.policies.glm_ucb import GLMUCB
from bayesband.policies.information_directed import InformationDirected
from bayesband.policies.kl_ucb import KLUCB
from bayesband.policies.linear import EllipsoidUCB, HybridLinUCB, LinUCB
from bayesband.policies.randomized import EpsilonGreedy, Proportional, Softmax, Uniform
from bayesband.policies.top_two import TopTwoThompson
from bayesband.policies.ucb import MOSS, UCB1, IndexPolicy, UCB1Normal, UCB1Tuned
from bayesband.protocols import Environment, Inference, Policy, Posterior, Round
from bayesband.selection import TopK
from bayesband.simulation.identification import Identification, identify_best
from bayesband.simulation.result import Result
from bayesband.simulation.simulate import compare, simulate
from bayesband.simulation.sweep import sweep

__version__ = "0.1.0"

__all__ = [
    "GLMUCB",
    "KLUCB",
    "MOSS",
    "NUTS",
    "SMC",
    "UCB1",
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
    "Frozen",
    "GammaExponential",
    "GammaPoisson",
    "GaussianLinear",
    "Gibbs",
    "Gittins",
    "HybridLinUCB",
    "Identification",
    "IndexPolicy",
    "Inference",
    "InformationDirected",
    "Laplace",
    "LinUCB",
    "LogisticLinear",
    "NormalGamma",
    "NormalNormal",
    "Policy",
    "Posterior",
    "Proportional",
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
    "bounds",
    "choose",
    "compare",
    "envs",
    "expected_loss",
    "fit",
    "identify_best",
    "offline",
    "plot_posteriors",
    "plot_regret",
    "probability_best",
    "simulate",
    "static",
    "summarize",
    "sweep",
    "to_arviz",
]
