"""From a log to a model, a table of its arms and the arm to play next."""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from bayesband.advice.log import Log
from bayesband.advice.sheet import quoted
from bayesband.analysis.arm_table import arm_table
from bayesband.arms import Arms
from bayesband.models.beta_bernoulli import BetaBernoulli
from bayesband.models.gamma_exponential import GammaExponential
from bayesband.models.gamma_poisson import GammaPoisson
from bayesband.models.independent import IndependentModel
from bayesband.models.normal_gamma import NormalGamma, warn_about_collapsed
from bayesband.play import Feedback, learn, make_move
from bayesband.policies.bayesian import BayesUCB

if TYPE_CHECKING:
    import pandas

MODELS = {
    "BetaBernoulli": "rewards of 0 or 1, with a uniform prior",
    "NormalGamma": "real rewards, with the reference prior",
    "PooledNormalGamma": "real rewards, with a proper prior from the mean and variance of all rows",
    "GammaPoisson": "counts of events, with a Gamma(1, 1) prior on the mean",
    "GammaExponential": "positive amounts, with a Gamma(2, 1) prior on 1/mean",
}


class Advice(NamedTuple):
    model: str
    next: str
    table: "pandas.DataFrame"  # as `arm_table` makes it
    collapsed: list[str]  # the arms whose posterior has no width


def advise(log: Log, model: str | None = None, seed: int = 0) -> Advice:
    """Fit one of `MODELS`, by default the one that suits the rewards. `seed` breaks ties."""
    model = model or _usual_model(log)
    _require_fit(log, model)
    count, mean, variance = _summaries(log)
    with jax.enable_x64():
        key, arms = jax.random.key(seed), Arms.independent(len(log.names))
        policy = BayesUCB(_build(model, log))
        state = policy.init(key, arms, None)
        state = learn(policy, key, state, Feedback(arms, mean, count, variance))
        posterior: Any = state.posterior
        table = arm_table(key, posterior, arms, log.names, count.astype(np.int64))
        row = int(make_move(policy, state, arms, key, key).row)
        collapsed = [log.names[arm] for arm in np.flatnonzero(posterior.collapsed)]
    warn_about_collapsed(collapsed)
    return Advice(model, log.names[row], table, collapsed)


def _usual_model(log: Log) -> str:
    binary = log.counts is not None or np.isin(log.reward, [0, 1]).all()
    return "BetaBernoulli" if binary else "NormalGamma"


def _build(model: str, log: Log) -> IndependentModel:
    if model == "PooledNormalGamma":
        if not np.ptp(log.reward):
            raise ValueError(f"All rewards are equal, so {model} has no variance. Gather more.")
        return NormalGamma(prior_mean=log.reward.mean(), rate=log.reward.var(ddof=1))
    return {
        "BetaBernoulli": BetaBernoulli(),
        "NormalGamma": NormalGamma.reference(),
        "GammaPoisson": GammaPoisson(),
        "GammaExponential": GammaExponential(),
    }[model]


def _require_fit(log: Log, model: str) -> None:
    """Check each row, since a sum over an arm's rows could hide a bad one."""
    reward, counts = log.reward, np.ones(1) if log.counts is None else log.counts
    if model.endswith("NormalGamma"):
        if (counts != 1).any():
            raise ValueError(
                f"{model} needs the spread of the rewards, which totals do not give. Use a row for "
                f"each observation, or --no-count to ignore {quoted(log.header.title('count'))}."
            )
        return

    if log.counts is None:
        other = "Use --model NormalGamma for any real number."
        too_many = f", but {model} takes only 0 and 1. {other}"
    else:
        other = (
            "With a count, give the total, never a rate. For amounts such as revenue, use a row "
            "for each observation."
        )
        too_many = (
            f", which is more than its {quoted(log.header.title('count'))}. Check both columns, or "
            "use --model GammaPoisson if one observation can bring several."
        )
    faults = [(reward < 0, f", but {model} takes nothing below 0. {other}")]
    if model != "GammaExponential":
        faults.append((reward % 1 != 0, f", but {model} takes whole numbers. {other}"))
    faults.append(((counts == 0) & (reward != 0), ", but a count of 0. Check both columns."))
    if model == "BetaBernoulli":
        faults.append((reward > counts, too_many))
    for rows, complaint in faults:
        if rows.any():
            raise ValueError(log.describe(int(rows.argmax())) + complaint)


def _summaries(log: Log) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Each arm's count and mean and, if each row is one observation, its sample variance."""
    count = np.bincount(log.arm, log.counts).astype(float)
    if log.counts is not None and (log.counts != 1).any():
        return count, np.bincount(log.arm, log.reward) / np.maximum(count, 1), None
    # Summing about one of the arm's own rewards keeps the digits of rewards near 1e9.
    pivot = np.zeros(len(count))
    pivot[log.arm] = log.reward
    shifted = log.reward - pivot[log.arm]
    shift = np.bincount(log.arm, shifted) / count
    squares = np.bincount(log.arm, (shifted - shift[log.arm]) ** 2)
    return count, pivot + shift, squares / np.maximum(count - 1, 1)
