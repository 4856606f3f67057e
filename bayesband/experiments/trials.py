"""Experiments with a budget, with a stopping rule, and with estimates from a bandit's own log."""

import warnings
from typing import Any

import numpy as np

from bayesband import envs
from bayesband.advice.planning import find_sample_size
from bayesband.core.utilities import PerCost
from bayesband.experiments.findings import Finding
from bayesband.experiments.study import Report, Study
from bayesband.inference.outcomes import Outcomes
from bayesband.inference.utility import Utility
from bayesband.models.beta_bernoulli import BetaBernoulli
from bayesband.models.normal_normal import NormalNormal
from bayesband.numerics.standard_errors import Z_95
from bayesband.offline import adaptively_weighted
from bayesband.policies.bayesian import Thompson
from bayesband.policies.floored import Floored
from bayesband.policies.top_two import TopTwoThompson
from bayesband.simulation.simulate import simulate
from bayesband.stopping import GLR, Budget

REWARDS, COSTS = np.array([0.2, 0.5, 0.7, 0.9, 0.4]), np.array([0.15, 0.3, 0.6, 0.9, 0.5])
BUDGET = 500
LOSS_OF_A_PULL = (REWARDS / COSTS).max() * COSTS - REWARDS
CLOSE_MEANS = 0.3, 0.21, 0.2, 0.19, 0.18


def play_budget(key: Any, num_runs: int) -> Any:
    """Return the `Result` of budgeted Thompson sampling on `REWARDS` and `COSTS`."""
    model = Utility(Outcomes(reward=BetaBernoulli(), cost=BetaBernoulli()), PerCost("cost"))
    env = envs.Outcomes(PerCost("cost"), reward=envs.Bernoulli(REWARDS), cost=envs.Bernoulli(COSTS))
    rule = Budget("cost", BUDGET)
    return simulate(key, Thompson(model), env, horizon=5000, num_runs=num_runs, stop=rule)


def play_until_sure(key: Any, policy: Any, num_runs: int) -> Any:
    """Return the `Result` of a policy on `CLOSE_MEANS`, under Chernoff's stopping rule."""
    env = envs.Bernoulli(CLOSE_MEANS)
    return simulate(key, policy, env, horizon=30_000, num_runs=num_runs, stop=GLR(0.1))


def run_budget(study: Study) -> Report:
    """Measure what budgeted Thompson sampling loses before its budget is spent."""
    runs = study.choose_size(4000, quick=500)
    result = play_budget(study.key, runs)
    axes = study.make_axes()
    axes.plot(REWARDS / COSTS, np.mean(result.pulls, axis=0), "o")
    axes.set(xlabel="an arm's reward per cost", ylabel="mean pulls until the budget is spent")
    loss = Finding.from_runs("reward lost", np.asarray(result.pulls) @ LOSS_OF_A_PULL)
    return study.make_report(
        "Budgeted Thompson sampling (Xia et al., 2015) on five arms with Bernoulli rewards and "
        f"costs, until {BUDGET} is spent; {runs:,} runs. A pull loses the best ratio times its "
        "cost, less its reward.",
        [
            loss.claim_consistent(69.1, "re-run", 1.8),
            Finding.from_runs("rounds", result.stopped_at).claim_within(100, 1700, "re-run"),
        ],
    )


def run_stopping(study: Study) -> Report:
    """Measure how soon top-two sampling finds the best arm, and check a fixed test's size."""
    runs, axes = study.choose_size(2000, quick=250), study.make_axes()
    model = BetaBernoulli()
    policies = {
        "top-two Thompson": (TopTwoThompson(model), 1572, 54),
        "T3C": (TopTwoThompson(model, challenger="transport"), 1474, 53),
    }
    findings = []
    for name, (policy, figure, error) in policies.items():
        result = play_until_sure(study.key, policy, runs)
        axes.ecdf(np.asarray(result.stopped_at), label=name)
        length = Finding.from_runs(f"rounds of {name}", result.stopped_at)
        wrong = Finding.from_runs(f"wrong answers of {name}", result.recommended != 0)
        findings += [
            length.claim_consistent(figure, "re-run", error),
            wrong.claim_below(0.1, "delta"),
        ]
    axes.set(xlabel="round", ylabel="share of runs that have stopped")
    axes.legend(frameon=False, loc="lower right")
    size = Finding("users an arm to tell 5.5% from 5%", find_sample_size(0.05, 0.1))
    return study.make_report(
        "Bernoulli arms with means 0.3, 0.21, 0.2, 0.19 and 0.18 under GLR(0.1), as in Shang et "
        f"al. (2020); {runs:,} runs. The last row is a fixed test: 5% two-sided, and power 0.8.",
        [*findings, size.claim_within(312, 31_230, "formula")],
    )


def run_adaptive_intervals(study: Study) -> Report:
    """Compare intervals for the worst arm's mean, from the logs of floored Thompson sampling."""
    from numpyro import distributions as dist

    runs, means = study.choose_size(2000, quick=500), np.array([0.9, 1, 1.1])
    env = envs.Independent(dist.Uniform(means - 1, means + 1))
    policy = Floored(Thompson(NormalNormal(3**-0.5, 1)), lambda t: t**-0.7 / 3)
    result = simulate(study.key, policy, env, horizon=2000, num_runs=runs, record=True)
    logs = map(np.asarray, (result.rewards, result.choices, result.probabilities))
    with warnings.catch_warnings(action="ignore"):  # In many logs the worst arm has few plays.
        found = np.array(list(map(_find_intervals, *logs)))

    axes, findings = study.make_axes(), []
    published = {"adaptively weighted": 0.44, "doubly robust": 1.23}
    for (name, width), (lower, upper) in zip(
        published.items(), found.transpose(1, 2, 0), strict=True
    ):
        axes.hist((lower + upper) / 2, np.linspace(0, 1.8, 61), histtype="step", label=name)
        findings.append(
            Finding.from_runs(f"width, {name}", upper - lower)._replace(
                published=width, source="re-run"
            )
        )
    axes.axvline(means[0], color="black", linestyle=":")
    axes.set(xlabel="estimate of the worst arm's mean", ylabel="logs")
    axes.legend(frameon=False)
    held = (found[:, 0, 0] <= means[0]) & (means[0] <= found[:, 0, 1])
    return study.make_report(
        "Three arms with means 0.9, 1 and 1.1 and noise uniform on ±1, under Thompson sampling "
        f"with a floor of t^−0.7/3, as in Hadad et al. (2021); 2,000 rounds, {runs:,} runs.",
        [
            Finding.from_runs("95% intervals that hold", held).claim_at_least(0.93, "re-run"),
            *findings,
        ],
    )


def _find_intervals(reward: np.ndarray, arm: np.ndarray, probabilities: np.ndarray) -> Any:
    """Return the first arm's interval with adaptive weights, and with equal ones."""
    weighted = adaptively_weighted(reward, arm, probabilities).iloc[0]
    paid, played = reward * (arm == 0), 1.0 * (arm == 0)
    so_far = (np.cumsum(paid) - paid) / np.maximum(np.cumsum(played) - played, 1)
    scores = so_far + played * (reward - so_far) / probabilities[:, 0]
    margin = Z_95 * scores.std() / np.sqrt(len(scores))
    return [weighted.lower, weighted.upper], [scores.mean() - margin, scores.mean() + margin]
