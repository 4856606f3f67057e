"""Files of format 1 open for good. Never write them again: migrate them."""

import json
from pathlib import Path

import numpy as np
import pytest

import bayesband as bb
from tests.lives import CONTEXTS, FEATURES, HORIZON, PAST, SAMPLED, load, play_on, remember
from tests.support import slow_unless

FOLDER = Path(__file__).with_name("format_1")
SAVED = sorted(path.stem for path in FOLDER.glob("*.zip"))
EXACT_TWINS = {
    "NUTS-discrete": bb.SpikeSlabLinear(),
    "Gibbs-collapsed": bb.SpikeSlabLinear(),
    "Gibbs-own-sweep": bb.BetaBernoulli(),
    # With 21 rewards an arm the two priors agree far within the tolerance.
    "NUTS-own-model": bb.BetaBernoulli(),
}


# What each file scored when format 1 was the present one: at once, and after three more rounds.
SCORES = json.loads(FOLDER.with_name("format_1_scores.json").read_text())


@pytest.mark.parametrize("kind", SCORES)
def test_it_opens_whole_and_goes_on_with_the_same_scores(kind):
    agent = load(FOLDER, kind)
    assert agent.names == list(FEATURES)[: len(agent.names)]
    assert f"{len(PAST)} observations" in repr(agent)
    if hasattr(agent.policy, "posterior"):
        held = (1 - 0.95 ** len(PAST)) / 0.05 if kind == "Discounted" else len(PAST)
        assert agent.posterior.num_observations == pytest.approx(held)
    for rounds, scores in zip([0, 3], SCORES[kind], strict=False):
        play_on(agent, rounds)
        np.testing.assert_allclose(list(agent.scores(CONTEXTS).values()), scores, atol=1e-5)


def test_every_file_has_its_scores():
    assert sorted(SCORES) == SAVED


@pytest.mark.parametrize("kind", slow_unless(SAVED, ["Exp3"], headline=SAMPLED))
def test_it_acts_as_an_agent_that_is_told_the_same_today(kind):
    saved = load(FOLDER, kind)
    policy = bb.BayesUCB(EXACT_TWINS[kind], tail=0.1) if kind in SAMPLED else saved.policy
    today = remember(bb.Agent(policy, saved.names, features=FEATURES, horizon=HORIZON, seed=0))
    for agent in saved, today:
        agent.observe("red", 1, CONTEXTS)
    if kind not in SAMPLED:
        scores = (list(agent.scores(CONTEXTS).values()) for agent in (saved, today))
        np.testing.assert_allclose(*scores, atol=1e-4)
        return
    # A sampled score is noisy on purpose. The mean is not: allow four standard errors of 50 draws.
    arms = today.arms(CONTEXTS)
    exact = today.posterior.mean(arms)
    sd = today.posterior.upper_quantile(arms, 0.16) - exact
    np.testing.assert_array_less(np.abs(saved.posterior.mean(arms) - exact), 4 * sd / np.sqrt(50))
