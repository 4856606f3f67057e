"""Advice has its own arithmetic, which is held to the library's posteriors and to plain draws."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesband as bb
from bayesband.agent.reports import summarize_arms
from tests.support import slow_unless

ARM = np.arange(36) % 3
COUNTS = np.random.default_rng(0).poisson(2 + ARM).astype(float)
MODELS = {
    "BetaBernoulli": (bb.BetaBernoulli(), 1.0 * (COUNTS > 2)),
    "NormalGamma": (bb.NormalGamma.reference(), COUNTS),
    "PooledNormalGamma": (bb.NormalGamma(COUNTS.mean(), rate=COUNTS.var(ddof=1)), COUNTS),
    "GammaPoisson": (bb.GammaPoisson(), COUNTS),
    "GammaExponential": (bb.GammaExponential(), COUNTS),
}
LIFTS = ["lift", "lift_lower", "lift_upper", "probability_beats_control"]


@pytest.mark.parametrize("name", slow_unless(MODELS, ["BetaBernoulli"], MODELS))
def test_the_figures_are_the_librarys(name):
    (model, reward), arms = MODELS[name], bb.Arms.independent(3)
    ours = bb.advise(pd.DataFrame({"arm": ARM, "reward": reward}), model=name).table
    with jax.enable_x64():
        posterior = bb.fit(0, model, arms.take(ARM), reward)
        theirs = summarize_arms(posterior, arms, ours.arm, [12] * 3)
    np.testing.assert_allclose(ours.iloc[:, 1:], theirs.iloc[:, 1:], rtol=0.002, atol=5e-4)


@pytest.mark.parametrize("lower_is_better", [False, True])
@pytest.mark.parametrize(
    "model", ["BetaBernoulli", "NormalGamma", "GammaPoisson", "GammaExponential"]
)
def test_every_figure_agrees_with_a_million_draws(model, lower_is_better):
    reward = MODELS[model][1]
    total, by_arm = np.bincount(ARM, reward), reward.reshape(12, 3)
    law = {
        "BetaBernoulli": stats.beta(1 + total, 13 - total),
        "NormalGamma": stats.t(11, total / 12, stats.sem(by_arm)),
        "GammaPoisson": stats.gamma(1 + total, scale=1 / 13),
        "GammaExponential": stats.invgamma(14, scale=1 + total),
    }[model]
    draws, sign = law.rvs((10**6, 3), random_state=0), -1 if lower_is_better else 1
    frame = pd.DataFrame({"arm": ARM, "reward": reward})
    advice = bb.advise(frame, model=model, control=1, lower_is_better=lower_is_better)
    table, gains = advice.table, sign * draws
    np.testing.assert_allclose(
        table.probability_best, np.bincount(gains.argmax(axis=1), minlength=3) / 10**6, atol=0.002
    )
    np.testing.assert_allclose(
        table.expected_loss,
        (gains.max(axis=1)[:, None] - gains).mean(axis=0),
        rtol=0.01,
        atol=1e-3 * law.std().max(),
    )
    lifts = np.quantile(draws / draws[:, 1:2] - 1, [0.5, 0.025, 0.975], axis=0)
    want = np.vstack([lifts, (gains > gains[:, 1:2]).mean(axis=0)]).T
    np.testing.assert_allclose(table[LIFTS][::2], want[::2], rtol=0.01, atol=0.003)
    assert table[LIFTS].loc[1].isna().all()
    assert advice.next == str(
        law.ppf(1 / 37).argmin() if lower_is_better else law.isf(1 / 37).argmax()
    )


def test_there_is_no_lift_over_a_mean_that_may_be_zero():
    advice = bb.advise(pd.DataFrame({"arm": ARM, "reward": COUNTS - 2}), control=0)
    assert advice.table.lift.isna().all()
    assert advice.table.probability_beats_control[2] > 0.9
    assert "may be zero" in advice.notes[0]


def test_thousands_of_arms_and_one_of_no_width():
    table = pd.DataFrame(
        {"arm": range(1000), "count": [10**6] + [20] * 999, "reward": [600_000] + [3] * 999}
    )
    want = stats.beta(4, 18).cdf(0.6) ** 999
    assert bb.advise(table).table.probability_best[0] == pytest.approx(want, abs=0.005)
    flat = bb.advise(pd.DataFrame({"arm": list("aaabbb"), "reward": [2.5, 2.5, 2.5, 1, 2, 6]}))
    assert flat.table.probability_best[0] == pytest.approx(
        stats.t.cdf(2.5, 2, 3, (7 / 3) ** 0.5), abs=1e-3
    )
