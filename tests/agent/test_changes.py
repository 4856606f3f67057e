"""Arms that come and go, and rewards that are corrected."""

import io

import numpy as np
import pytest

import bayesband as bb
from tests.agent.test_agent import NAMES, thompson
from tests.lives import CONTEXTS, KINDS, SAMPLED, lived
from tests.support import compilations, slow_unless

CANNOT_RETRACT = [
    "Exp3",
    "ExploreFirst",
    "GLMUCB",
    "Discounted",
    "Forgetting",
    "Windowed",
    "Restarting",
]


def test_arms_come_and_go_without_compiling_and_spare_places_never_show():
    agent = thompson()

    def cycle(number):
        agent.add_arm(number)
        agent.remove_arm(agent.names[0])
        agent.observe([number], [1])
        return agent.choose(), agent.decide().arm, *agent.choose_many(20), *agent.summary().arm

    cycle(0)
    with compilations() as seen:
        for number in range(1, 12):
            assert set(cycle(number)) == set(agent.names)
    assert not seen
    assert agent.posterior.mean(bb.Arms.independent(15)).tolist() == pytest.approx(
        [0.5] * 3 + [2 / 3] * 12
    )
    agent.save(file := io.BytesIO())
    assert bb.Agent.load(io.BytesIO(file.getvalue())).scores() == agent.scores()


def test_under_exp3_each_new_arm_starts_level_with_the_leader():
    agent = bb.Agent(bb.Exp3(eta=0.1), ["A", "B"], seed=0)
    for new in "CD":
        agent.observe(agent.names, [0.9] + [0.1] * (len(agent.names) - 1), probability=0.5)
        agent.add_arm(new)
        assert agent.probabilities()[new] == pytest.approx(agent.probabilities()["A"])


def test_exp3_takes_a_summarys_probabilities_from_its_counts():
    agent = bb.Agent(bb.Exp3(eta=0.01), ["A", "B"], seed=0)
    agent.observe_summary(["A", "B"], [900, 100], [0.3, 0.02])
    assert agent.probabilities()["A"] == pytest.approx(1 / (1 + np.exp(0.01 * (700 - 980))))
    agent.observe_summary("A", 280, 0.5, probability=0.5)
    assert agent.probabilities()["A"] == pytest.approx(0.5)
    with pytest.warns(UserWarning, match="Pass probability="):
        agent.observe_summary("A", 10, 0.5)


def test_explore_first_stays_with_its_winner_when_a_loser_is_removed():
    agent = bb.Agent(bb.ExploreFirst(), NAMES, horizon=60, seed=0)
    agent.observe_summary(NAMES, 10, [0.2, 0.9, 0.1])
    agent.remove_arm("C")
    assert agent.probabilities() == {"A": 0, "B": 1}


@pytest.mark.parametrize(
    "kind",
    slow_unless(
        # NUTS-discrete's 200 draws vary by more than these rewards move its scores.
        [k for k in KINDS if k not in ("Laplace-own-model", "NUTS-discrete")],
        ["BayesUCB", "UCB1Tuned", "HybridLinUCB", "Exp3"],
        ["GaussianLinear", "reference"],
    ),
)
def test_a_retracted_observation_leaves_no_trace(kind):
    agent = lived(kind)
    before = agent.scores(CONTEXTS)
    if kind in CANNOT_RETRACT:
        with pytest.raises(ValueError, match="cannot take an observation back"):
            agent.retract("red", 1, CONTEXTS)
        return
    agent.observe(["red"] * 9, [1] * 9, CONTEXTS["red"])
    agent.observe(7, 0, CONTEXTS)
    agent.retract(["red"] * 9, [1] * 9, CONTEXTS["red"])
    agent.retract(7, 0, CONTEXTS)
    # A sampler's quantile has an error of about a fifth of the posterior's 0.1.
    assert agent.scores(CONTEXTS) == pytest.approx(before, abs=0.06 if kind in SAMPLED else 1e-4)
    assert "64 observations" in repr(agent)


@pytest.mark.parametrize(
    ("policy", "seen", "never"),
    [
        (bb.Thompson(bb.BetaBernoulli()), ([0, 0], None), (1, None)),
        (bb.Thompson(bb.NormalGamma()), ([1, 2, 3], None), (50, None)),
        (bb.LinUCB(), ([1, 1], [1, 0]), (1, [0, 0.5])),
    ],
)
def test_what_cannot_have_been_observed_is_not_retracted(policy, seen, never):
    agent = bb.Agent(policy, NAMES, seed=0)
    agent.observe("A", *seen)
    with pytest.raises(ValueError, match="cannot include that observation"):
        agent.retract("A", *never)
    agent.forget(0.5)
    with pytest.raises(ValueError, match="After forget"):
        agent.retract("A", seen[0][0], seen[1])
