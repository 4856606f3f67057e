"""Many users at once, slates, and the probabilities that are logged."""

import copy
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import bayesband as bb
from tests.agent.test_agent import NAMES, rows, thompson
from tests.lives import CONTEXTS, KINDS, MAY_DIVERGE, lived
from tests.support import assert_mean, assert_shares, compilations, slow_unless


def informed():
    agent = thompson()
    agent.observe_summary(NAMES, 10, [0.5, 0.4, 0.3])
    return agent, stats.beta([6, 5, 4], [6, 7, 8])


@pytest.mark.parametrize("kind", slow_unless(KINDS, ["Thompson", "Exp3"], ["UCB1", "LinUCB"]))
@pytest.mark.filterwarnings(MAY_DIVERGE)
def test_a_batch_matches_single_calls_in_distribution(kind):
    agent, size = lived(kind), 600
    batch = list(agent.choose_many(size, CONTEXTS))
    single = [agent.choose(CONTEXTS) for _ in range(size)]
    for name in agent.names:
        share = (batch + single).count(name) / (2 * size)
        error = np.sqrt(2 * size * share * (1 - share))
        assert abs(batch.count(name) - single.count(name)) <= 4 * error


def test_a_batch_goes_on_from_single_calls_and_a_new_size_compiles_nothing():
    agent, _ = informed()
    twin = copy.deepcopy(agent)
    assert [*agent.choose_many(40), *agent.choose_many(3)] == [twin.choose() for _ in range(43)]
    with compilations() as seen:
        assert [len(agent.choose_many(size)) for size in (0, 17, 900, 5000)] == [0, 17, 900, 5000]
    assert not seen


def test_each_user_has_a_context_a_draw_and_arms_of_their_own():
    agent = bb.Agent(bb.Thompson(bb.GaussianLinear(per_arm=True)), ["A", "B"], seed=0)
    agent.observe("A", 2, [1])
    users = np.tile([[1.0], [-3.0]], (2000, 1))
    # A's coefficient is N(1, 1/2), and B's N(0, 1).
    wins = stats.norm.cdf(1 / np.sqrt(1.5))
    chosen, decided = agent.choose_many(contexts=users), agent.decide_many(contexts=users)
    for first, share in (0, wins), (1, 1 - wins):
        assert_shares(rows(chosen[first::2]), [share, 1 - share])
        assert_shares(rows(decided.arm[first::2]), [share, 1 - share])
        logged = decided[first::2].groupby("arm").probability.mean()
        np.testing.assert_allclose(logged, [share, 1 - share], atol=1e-3)
    allowed = pd.DataFrame({"B": [True, False], "A": [False, True]})
    assert agent.choose_many(contexts=users[:2], available=allowed).tolist() == ["B", "A"]


def test_logged_probabilities_are_the_frequencies_and_make_ips_unbiased():
    agent, _ = informed()
    log = agent.decide_many(20_000, floor={"C": 0.2})
    stated = log.groupby("arm").probability.agg(["min", "max"])
    assert (stated["min"] == stated["max"]).all()
    assert stated["min"]["C"] == pytest.approx(0.2 + 0.8 * agent.probabilities()["C"])
    assert_shares(rows(log.arm), stated["min"])
    clicks = np.random.default_rng(0).random(len(log)) < np.array([0.1, 0.5, 0.8])[rows(log.arm)]
    assert_mean(clicks * (log.arm == "C") / log.probability, 0.8)


@pytest.mark.parametrize("others", [2, 999])
def test_quadrature_finds_one_narrow_arm_among_wide_ones(others):
    agent = bb.Agent(bb.Thompson(bb.BetaBernoulli()), range(others + 1), seed=0)
    agent.observe_summary(
        agent.names, [10**6] + [20] * others, [0.2 + 0.3 * (others > 2)] + [0.15] * others
    )
    won = 10**6 * (0.2 + 0.3 * (others > 2))
    narrow, wide = stats.beta(1 + won, 1 + 10**6 - won), stats.beta(4, 18)
    want = integrate.quad(lambda u: wide.cdf(narrow.ppf(u)) ** others, 0, 1)[0]
    assert 0.2 < want < 0.8
    assert agent.probabilities()[0] == pytest.approx(want, abs=0.01 if others > 2 else 0.001)


def test_quadrature_resolves_the_far_tails_of_a_thousand_new_arms():
    # Beta(a, 1) has the CDF x^a, so each arm is best in proportion to its a.
    agent = bb.Agent(bb.Thompson(bb.BetaBernoulli()), range(1000), seed=0)
    agent.observe_summary([0, 1], [999, 499], [1, 1])
    found = agent.probabilities()
    assert [found[0], found[1]] == pytest.approx([1000 / 2498, 500 / 2498], abs=0.01)


def test_slates_follow_the_order_of_one_joint_draw():
    agent, exact = informed()
    orders = np.argsort(-exact.rvs((400_000, 3), random_state=0), axis=1)
    slates, every = agent.rank_many(3, 4000), list(permutations(range(3)))
    want = [np.mean((orders == order).all(axis=1)) for order in every]
    assert_shares([every.index(tuple(rows(slate))) for slate in slates], want)
    table = agent.position_probabilities(2)
    assert (table.index.tolist(), table.columns.tolist()) == (NAMES, [1, 2])
    np.testing.assert_allclose(
        table, [(orders[:, :2] == arm).mean(axis=0) for arm in range(3)], atol=0.012
    )
    assert len({tuple(agent.rank(2)) for _ in range(30)}) > 2


def test_a_slate_is_shorter_where_few_arms_are_available_and_ties_are_even():
    agent = bb.Agent(bb.UCB1(), range(12), seed=0)
    assert sorted(agent.rank(3, available={4, 7})) == [4, 7]
    assert agent.rank_many(2, 2, available=[[5], [6]]).tolist() == [[5, None], [6, None]]
    for k in 2, 10:
        assert_shares(agent.rank_many(k, 2000)[:, -1], [1 / 12] * 12)
    with pytest.raises(ValueError, match="rank only the first place"):
        bb.Agent(bb.Exp3(), NAMES).rank(2)


def test_lifts_over_a_control_match_draws_from_scipy():
    agent, exact = informed()
    draws, table = exact.rvs((10**6, 3), random_state=0), agent.summary(control="B")
    lifts = np.quantile(draws / draws[:, 1:2] - 1, [0.5, 0.025, 0.975], axis=0).T
    figures = table[["lift", "lift_lower", "lift_upper", "probability_beats_control"]].to_numpy()
    want = np.c_[lifts, (draws > draws[:, 1:2]).mean(axis=0)]
    np.testing.assert_allclose(figures[::2], want[::2], rtol=0.02, atol=0.005)
    assert np.isnan(figures[1]).all()
