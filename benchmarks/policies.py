"""Rounds a second for every policy, with UCB1 on the standard game as the baseline."""

from functools import partial

import numpyro.distributions as dist

import bayesband as bb
from benchmarks.games import FEATURES, HORIZON, MEANS, RUNS, THETAS, simulate
from benchmarks.timing import measure, print_header, print_row, time_once


def list_games():
    """Return, for each game, its title, its environment, a number of runs and named policies."""

    def bayesian(model):
        kinds = bb.BayesUCB, bb.Thompson
        return {f"{kind.__name__}, {type(model).__name__}": kind(model) for kind in kinds}

    def named(*policies):
        return {type(policy).__name__: policy for policy in policies}

    classics = named(
        bb.UCB1(),
        bb.UCB1Tuned(),
        bb.MOSS(),
        bb.KLUCB(),
        bb.IndexPolicy(lambda count, mean, variance, t: mean + 1 / count),
        bb.Uniform(),
        bb.ExploreFirst(),
        bb.EpsilonGreedy(),
        bb.Proportional(),
        bb.Softmax(),
        bb.Exp3(),
        bb.FiniteHorizonGittins(),
        bb.Gittins(),
    )
    normal = named(bb.UCB1Normal()) | bayesian(bb.NormalNormal()) | bayesian(bb.NormalGamma())
    poisson, exponential = dist.Poisson(10 * MEANS), dist.Exponential(0.1 / MEANS)
    linear = named(bb.EllipsoidUCB()) | bayesian(bb.GaussianLinear())
    contextual = named(bb.LinUCB(), bb.HybridLinUCB(5))
    beta, logistic = bb.BetaBernoulli(), bb.envs.Contextual(THETAS, family="bernoulli")
    expensive = named(bb.TopTwoThompson(beta), bb.InformationDirected(beta))
    cheaper = {
        "TopTwoThompson, transport": bb.TopTwoThompson(beta, challenger="transport"),
        "InformationDirected, quadrature": bb.InformationDirected(beta, quadrature=True),
    }
    return [
        ("Bernoulli", bb.envs.Bernoulli(MEANS), RUNS, classics | bayesian(beta)),
        ("Bernoulli", bb.envs.Bernoulli(MEANS), 256, expensive),
        ("Bernoulli", bb.envs.Bernoulli(MEANS), 1024, cheaper),
        ("2 Bernoulli", bb.envs.Bernoulli(MEANS[:2]), RUNS, named(bb.BayesOptimal())),
        ("Gaussian", bb.envs.Gaussian(10 * MEANS), RUNS, normal),
        ("Poisson", bb.envs.Independent(poisson), RUNS, bayesian(bb.GammaPoisson())),
        ("exponential", bb.envs.Independent(exponential), RUNS, bayesian(bb.GammaExponential())),
        ("20 linear, d = 10", bb.envs.Linear(FEATURES, THETAS[0]), RUNS, linear),
        ("contextual, d = 10", bb.envs.Contextual(THETAS), 1024, contextual),
        ("logistic, d = 10", logistic, 32, named(bb.GLMUCB(per_arm=True))),
    ]


def choose_horizon(policy):
    return 100 if isinstance(policy, bb.BayesOptimal) else HORIZON


def report():
    seconds, _ = time_once(lambda: bb.FiniteHorizonGittins().prepare(HORIZON))
    print(f"The Gittins table for n = {HORIZON} took {seconds:.1f} s.\n")
    print_header("arms", "policy", "runs", "against UCB1", "compile, s")
    baseline = None
    for arms, env, runs, policies in list_games():
        for name, policy in policies.items():
            horizon = choose_horizon(policy)
            timing = measure(partial(simulate, policy, env, horizon, runs), repeats=5)
            rate = runs * horizon / timing.seconds / 1e6
            baseline = baseline or rate
            print_row(arms, name, runs, f"{rate / baseline:.2g}", f"{timing.start_up:.1f}")
