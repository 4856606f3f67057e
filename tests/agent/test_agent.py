import copy
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesband as bb
from tests.support import assert_shares, compilations

NAMES = ["A", "B", "C"]


def thompson(seed=0):
    return bb.Agent(bb.Thompson(bb.BetaBernoulli()), NAMES, seed=seed)


def choices(agent, number=50, **options):
    return [agent.choose(**options) for _ in range(number)]


def rows(names):
    return [NAMES.index(name) for name in names]


def test_thompson_plays_each_arm_with_its_probability_of_being_best():
    agent = thompson()
    agent.observe(["A", "B"], [1, 0])
    assert_shares(rows(choices(agent, 2000, available={"A", "B"})), [5 / 6, 1 / 6, 0])
    estimated = agent.probabilities(available=[True, True, False])
    assert estimated == pytest.approx({"A": 5 / 6, "B": 1 / 6, "C": 0}, abs=4 * 0.0042)


def test_new_arms_share_the_choices_without_feedback():
    assert_shares(rows(choices(bb.Agent(bb.UCB1(), NAMES, seed=0), 2000)), [1 / 3] * 3)


def test_a_bonus_counts_a_batch_it_was_not_in_and_a_new_arm_is_played_next():
    agent = bb.Agent(bb.UCB1(), ["A", "B"], seed=0)
    agent.observe("A", 0)
    agent.observe(["B"] * 99, np.ones(99))
    assert agent.scores()["A"] == pytest.approx(3.0381, abs=1e-4)
    agent.add_arm("C")
    assert agent.choose() == "C"
    assert agent.probabilities() == {"A": 0, "B": 0, "C": 1}


def test_a_removed_arm_is_never_chosen_and_the_others_keep_their_evidence():
    agent = bb.Agent(bb.UCB1(), NAMES, seed=0)
    agent.observe(NAMES, [0, 1, 0.5])
    before = agent.scores()
    agent.remove_arm("B")
    assert agent.scores() == {"A": before["A"], "C": before["C"]}
    assert set(choices(agent, available=NAMES)) == {"C"}
    agent.observe("B", 1)
    with pytest.raises(ValueError, match="No arm is available"):
        agent.choose(available=["B"])
    agent.add_arm("B")
    assert agent.scores()["B"] == np.inf


def test_k_in_a_formula_leaves_out_removed_arms():
    agent = bb.Agent(bb.MOSS(), NAMES, horizon=100, seed=0)
    agent.observe(["A", "A", "B"], [1, 0, 1])
    agent.remove_arm("C")
    assert agent.scores()["A"] == pytest.approx(0.5 + np.sqrt(np.log(100 / (2 * 2)) / 2))


def test_decide_logs_the_probability_it_drew_with():
    agent = thompson()
    agent.observe_summary(NAMES, 20, [0.6, 0.5, 0])
    stated = agent.probabilities()
    first = agent.decide(floor=0.1)
    assert first.probability == pytest.approx(0.1 + 0.7 * stated[first.arm])

    agent = bb.Agent(bb.UCB1(), NAMES, seed=0)
    agent.observe(NAMES, [1, 1, 0])
    decisions = [agent.decide(floor=0.1) for _ in range(1500)]
    assert dict(decisions) == pytest.approx({"A": 0.45, "B": 0.45, "C": 0.1})
    assert_shares(rows(arm for arm, _ in decisions), [0.45, 0.45, 0.1])


def test_looking_and_batching_change_no_later_choice():
    plain, busy = thompson(), thompson()
    plain.observe(pd.Series(["A", "B", "A"]), pd.Series([True, False, False], index=[9, 8, 7]))
    for name, reward in ("A", 0), (np.str_("B"), np.int64(0)), ("A", 1.0):
        busy.observe(name, reward)
        looks = busy.scores(), busy.probabilities(), busy.posterior, busy.arms()
    assert max(looks[0], key=looks[0].get) == copy.deepcopy(busy).choose()
    assert choices(plain) == choices(busy) != choices(thompson(seed=1))


def test_forgetting_shrinks_all_evidence_and_never_the_prior():
    agent = bb.Agent(bb.BayesUCB(bb.BetaBernoulli(2, 3), tail=0.05), NAMES, seed=0)
    agent.observe_summary(["A", "B"], [100, 10], [0.3, 1])
    for _ in range(10):
        agent.forget(0.9)
    won, lost = 0.9**10 * np.array([[30, 10, 0], [70, 0, 0]])
    exact, table = stats.beta(2 + won, 3 + lost), agent.summary()
    assert list(table) == [
        "arm",
        "count",
        "mean",
        "lower",
        "upper",
        "probability_best",
        "expected_loss",
    ]
    assert table["arm"].tolist() == NAMES
    np.testing.assert_allclose(table["count"], [34.868, 3.4868, 0], rtol=1e-4)
    np.testing.assert_allclose(table["mean"], exact.mean())
    np.testing.assert_allclose(list(agent.scores().values()), exact.isf(0.05), atol=1e-3)


@pytest.mark.filterwarnings("ignore:The rewards scatter by")
def test_two_thousand_halvings_leave_nothing_singular():
    policy = bb.BayesUCB(bb.GaussianLinear(per_arm=True), tail=0.05)
    agent = bb.Agent(policy, NAMES, context_size=2, seed=0)
    for _ in range(2000):
        agent.observe("A", 1, [1, 1])
        agent.forget(0.5)
    # A's evidence has settled at one observation of (1, 1), and says nothing of (1, -1).
    z = stats.norm.isf(0.05)
    assert agent.scores([1, -1]) == pytest.approx(dict.fromkeys(NAMES, z * 2**0.5))
    assert agent.scores([1, 1])["A"] == pytest.approx(2 / 3 + z * (2 / 3) ** 0.5)


def test_an_offset_of_1e9_changes_no_choice_and_no_jax_setting():
    def game(offset):
        agent = bb.Agent(bb.BayesUCB(bb.NormalGamma.reference()), NAMES, seed=0)
        seen = {name: [] for name in NAMES}
        for noise in np.random.default_rng(0).normal(size=200):
            name = agent.choose()
            seen[name].append(0.3 * NAMES.index(name) + noise)
            agent.observe(name, offset + seen[name][-1])
            assert not jax.enable_x64.value
        return agent, seen

    (_, plain), (agent, seen) = game(0), game(1e9)
    assert seen == plain
    rewards = np.array(seen["C"])
    exact = stats.t(len(rewards) - 1, rewards.mean(), stats.sem(rewards))
    assert agent.scores()["C"] - 1e9 == pytest.approx(exact.isf(1 / 201), abs=1e-3)
    assert jax.numpy.ones(1).dtype == np.float32
    table = agent.summary()
    np.testing.assert_allclose(
        table.loc[2, ["lower", "upper"]].astype(float) - 1e9, exact.interval(0.95), 1e-3
    )


def test_single_observations_still_count_after_1e9():
    agent = bb.Agent(bb.BayesUCB(bb.BetaBernoulli(), tail=0.05), NAMES, seed=0)
    agent.observe_summary("A", 10**9, 1)
    agent.observe("A", [0] * 5)
    assert 1 - agent.scores()["A"] == pytest.approx(stats.beta(6, 1e9 + 1).ppf(0.05), rel=1e-3)
    moments = agent.posterior.moments
    assert moments.size.dtype == np.float32
    assert moments.counts.minus(moments.totals)[0] == 5


def test_two_equal_rewards_under_the_reference_prior_warn_once():
    agent = bb.Agent(bb.BayesUCB(bb.NormalGamma.reference()), NAMES, seed=0)
    agent.observe(["A", "B", "B"], [0.1, 1, 2])
    with pytest.warns(UserWarning, match=r"of 'A' are equal.*proper prior: NormalGamma\("):
        agent.observe("A", 0.1)
    agent.observe(["A", "A", "B"], [0.1, 0.1, 1])
    with pytest.raises(ValueError, match="Pass variance="):
        agent.observe_summary("A", 10, 1)


def test_exp3_weights_a_late_reward_by_the_probability_it_was_chosen_with():
    agent = bb.Agent(bb.Exp3(eta=0.01), NAMES, seed=0)
    losses, waiting = np.zeros(3), []
    for _ in range(3):
        chances = agent.probabilities()
        waiting += [(name, chances[name]) for name in choices(agent, 500)]
        answered, waiting = waiting[:400], waiting[400:]
        for name, chance in answered:
            losses[NAMES.index(name)] += (1 - 0.4 * NAMES.index(name)) / chance
        agent.observe([name for name, _ in answered], 0.4 * np.array(rows(n for n, _ in answered)))
    agent.observe("C", 0, probability=0.02)
    weights = np.exp(-0.01 * (losses + np.array([0, 0, 50])))
    np.testing.assert_allclose(list(agent.probabilities().values()), weights / weights.sum())
    agent.add_arm("D")
    assert agent.probabilities()["D"] == agent.probabilities()["C"]


def test_a_row_is_the_arms_features_and_then_the_context():
    features = pd.DataFrame({"price": [3, 1, 2]}, index=["C", "A", "B"])
    agent = bb.Agent(bb.LinUCB(alpha=0), NAMES, features=features, seed=0)
    assert agent.arms([5, 6]).features.tolist() == [[1, 5, 6], [2, 5, 6], [3, 5, 6]]
    assert agent.scores([5, 6]) == dict.fromkeys(NAMES, 0)
    agent.observe("B", 9, [[0], [2], [0]])
    agent.observe(["A", "C"], [3, 0], pd.DataFrame({"age": [1, 0]}))
    # Ridge on one row x with reward r predicts r·x'u/(1 + x'x).
    assert agent.scores({"C": [1], "B": [0], "A": [2]}) == pytest.approx({"A": 3, "B": 4, "C": 0})
    for context, message in [
        ([1, 2], "context of 1 numbers, but this one has 2"),
        (None, "none was given"),
        ([[1], [np.inf], [1]], "context in row 1 holds inf"),
        ([[1], [1]], "shape .2, 1."),
    ]:
        with pytest.raises(ValueError, match=message):
            agent.choose(context)
        with pytest.raises(ValueError, match=message):
            agent.observe(NAMES, [1, 1, 1], context)
    agent.observe("A", 1, [1e10])
    assert np.isfinite(list(agent.scores([1]).values())).all()


def test_one_context_for_all_under_one_theta_warns():
    agent = bb.Agent(bb.EllipsoidUCB(), NAMES, seed=0)
    with pytest.raises(ValueError, match="Pass a context"):
        agent.choose()
    agent.choose([[1], [2], [3]])
    with pytest.warns(UserWarning, match="share one theta"):
        agent.choose([1])
    assert agent.choose([1]) in NAMES


def test_a_users_own_policy_needs_only_the_protocol(tmp_path):
    class Tally:
        def init(self, key, arms, horizon):
            return {"paid": jax.numpy.zeros(arms.num_arms), "key": key}

        def scores(self, key, state, arms):
            return jax.numpy.sqrt(state["paid"][arms.index])

        def update(self, key, state, played, reward, *, count=None, variance=None, propensity=None):
            return state | {"paid": state["paid"].at[played.index].add(reward)}

    agent = bb.Agent(Tally(), NAMES)
    agent.observe(["A", "B", "B"] * 50, [2] * 150)
    agent.remove_arm("B")
    agent.save(tmp_path / "agent")
    assert bb.Agent.load(tmp_path / "agent", Tally()).scores() == {"A": 10, "C": 0}
    for call, message in [
        (lambda: agent.forget(0.5), r"Tally cannot forget, since it has no forget\(\)"),
        (lambda: agent.add_arm("D"), "cannot take a new arm"),
        (agent.summary, "holds no posterior"),
        (lambda: bb.Agent.load(tmp_path / "agent"), r"own code \(Tally\).*policy="),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    agent.observe("C", -1)
    with pytest.raises(ValueError, match="NaN score"):
        agent.choose()


def test_threads_lose_nothing(tmp_path):
    agent = thompson()

    def work(number):
        played = []
        for _ in range(100):
            played.append(agent.choose())
            agent.observe(played[-1], number % 2)
        agent.save(tmp_path / "agent")
        return played

    with ThreadPoolExecutor(6) as pool:
        played = [name for part in pool.map(work, range(6)) for name in part]
    sizes = bb.Agent.load(tmp_path / "agent").posterior.moments.size
    assert sizes.tolist() == np.bincount(rows(played), minlength=3).tolist()


def test_a_new_batch_length_or_a_new_agent_needs_no_compilation():
    thompson().observe(["A"] * 65, [1] * 65)
    with compilations() as seen:
        agent = bb.Agent(bb.Thompson(bb.BetaBernoulli(2, 5)), ["x", "y", "z"])
        for length in 0, 2, 3, 17, 100, 700:
            agent.observe(["x"] * length, [1] * length)
    assert not seen
    assert repr(agent) == "<Agent of Thompson: 3 arms, 822 observations>"


def test_arviz_gets_the_names():
    agent = thompson()
    agent.remove_arm("B")
    labels = agent.to_arviz().posterior.coords["arm"].values.tolist()
    assert labels == ["A", "B (arm 1, removed)", "C"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"names": "AB"}, "must be a list"),
        ({"names": {"A", "B"}}, "must be a list"),
        ({"names": []}, "at least one"),
        ({"names": ["A", "B", "A"]}, "'A' is used twice"),
        ({"names": ["A", None]}, "text or a finite number"),
        ({"names": range(10**12)}, "limit is 100,000"),
        ({"features": [[1], [2]]}, "row for each arm"),
        ({"features": [[1], [2], [np.nan]]}, "row 2 holds nan"),
        ({"features": {"A": [1]}}, "no entry for the arm 'B'"),
        ({"seed": -1}, "seed is -1"),
        ({"horizon": 0}, "horizon is 0"),
        ({"policy": bb.BetaBernoulli()}, "a policy such as"),
        ({"policy": bb.ExploreFirst()}, "needs to know the horizon"),
        ({"policy": bb.Thompson(bb.BetaBernoulli([1, 2]))}, "2 values, but there are 3 arms"),
        ({"policy": bb.LinUCB(), "context_size": 10_000}, "limit is 2,048 MiB"),
        ({"policy": bb.LinUCB(), "context_size": 100_000}, "100,000 features.*limit"),
    ],
)
def test_a_bad_agent_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        bb.Agent(**{"policy": bb.UCB1(), "names": NAMES} | options)


@pytest.mark.parametrize("policy", [bb.Thompson(bb.BetaBernoulli()), bb.UCB1()])
def test_the_fused_round_chooses_as_the_plain_one_does(policy):
    def play(**options):
        agent, made = bb.Agent(policy, NAMES, seed=0), []
        for turn in range(60):
            made.append(agent.choose(**options))
            agent.observe(made[-1], turn % 3 == 0)
        return made, agent._store.precomputed[0] is not None

    (fused, was_fused), (plain, was_plain_fused) = play(), play(available=NAMES)
    assert (was_fused, was_plain_fused) == (True, False)
    assert fused == plain
    assert set(fused) == set(NAMES)


def test_a_slate_may_ask_for_more_arms_than_there_are_and_sizes_have_stated_limits():
    agent = thompson()
    assert sorted(agent.rank(len(NAMES) + 2)) == sorted(NAMES)
    with pytest.raises(ValueError, match=r"^k is -1"):
        agent.rank(-1)
    with pytest.raises(ValueError, match="100,000,000"):
        agent.choose_many(2 * 10**9)
