"""A label is matched or refused, and never dropped."""

import io

import numpy as np
import pandas as pd
import pytest

import bayesband as bb

LOG = pd.DataFrame({"arm": ["red"] * 4 + ["blue"] * 2, "reward": [1, 1, 1, 1, 0, 0]})
USERS = pd.DataFrame({"age": [1.0, -2, 0.5], "device": pd.Categorical(["pc", "phone", "pc"])})


def clicks(names=("red", "blue"), **prior):
    return bb.Agent(bb.BayesUCB(bb.BetaBernoulli(**prior), tail=0.5), names, seed=0)


def means(agent):
    return agent.posterior.mean(agent.arms()).tolist()


def trained():
    agent = bb.Agent(bb.LinUCB(alpha=0), ["red", "blue", "green"], seed=0)
    agent.observe(agent.names, [3, 6, 1], USERS)
    return agent


@pytest.mark.parametrize("form", [pd.Series, dict])
def test_grouped_summaries_are_matched_by_label(form):
    agent, groups = clicks(), LOG.groupby("arm").reward
    agent.observe_summary(agent.names, count=form(groups.size()), mean=form(groups.mean()))
    assert means(agent) == pytest.approx([5 / 6, 1 / 4])


def test_columns_of_a_log_are_matched_by_row_and_a_prior_by_name():
    agent = clicks(alpha=pd.Series({"blue": 3, "red": 1}))
    log = LOG.rename_axis("user")
    agent.observe(log.arm, log.reward.sort_values())
    with pytest.warns(UserWarning, match="matched by position.*sort_index"):
        clicks().observe(LOG.arm, LOG.reward.sort_values())
    assert means(agent) == pytest.approx([5 / 6, 1 / 2])
    with pytest.raises(ValueError, match=r"alpha has no entry for the arm 'red'.*'Red'"):
        clicks(alpha={"Red": 1, "blue": 3})
    arms, count = bb.Arms.independent(2), pd.Series({"b": 2, "a": 8})
    posterior = bb.fit(0, bb.BetaBernoulli(), arms, pd.Series({"a": 1, "b": 0}), count=count)
    assert posterior.mean(arms).tolist() == pytest.approx([0.9, 0.25])


@pytest.mark.parametrize(
    ("names", "labels", "stray"),
    [
        (["red", "blue"], ["blue", "Red"], "'Red'"),
        ([101, 102], ["102", "101"], "'101'"),
        ([1, 2], [2, 3], "3"),
    ],
)
def test_one_wrong_label_is_refused_by_name_wherever_it_enters(names, labels, stray):
    table, agent = (
        pd.DataFrame({"x": [1.0, 2]}, pd.Index(labels, name="arm")),
        bb.Agent(bb.LinUCB(), names),
    )
    for call in [
        lambda: bb.Agent(bb.LinUCB(), names, features=table),
        lambda: agent.choose(table),
        lambda: agent.choose([1], available=table.x > 0),
        lambda: agent.observe(names, table.x, [1]),
        lambda: agent.decide([1], floor=table.x / 10),
    ]:
        with pytest.raises(ValueError, match=f"{stray}|{labels[0]!r}"):
            call()


def test_a_table_from_before_a_new_arm_is_refused():
    agent, table = trained(), USERS.set_axis(["green", "red", "blue"])
    agent.remove_arm("red")
    agent.add_arm("pink")
    with pytest.raises(ValueError, match="no entry for the arm 'pink'"):
        agent.choose(table)


def test_every_form_of_one_context_scores_alike_also_after_saving():
    trained().save(file := io.BytesIO())
    agent, user = bb.Agent.load(io.BytesIO(file.getvalue())), USERS.iloc[[1]]
    # Ridge on one row x with reward r predicts r·x'u/(1 + x'x).
    want = {"red": -2, "blue": 5, "green": -1 / 2.25}
    turned = user[["device", "age"]]
    for form in user, turned, turned.iloc[0], {"device": "phone", "age": -2}, [-2, 0, 1]:
        assert agent.scores(form) == pytest.approx(want)
    for users in USERS[["device", "age"]], USERS.to_dict("records"), USERS.to_dict("list"):
        assert agent.choose_many(contexts=users).tolist() == ["red", "blue", "red"]
    assert agent.decide_many(contexts=USERS.set_axis([7, 8, 9])).index.tolist() == [7, 8, 9]


@pytest.mark.parametrize(
    ("context", "message"),
    [
        ({"age": 1, "device": "tv"}, "column 'device' holds 'tv'"),
        ({"Age": 1, "device": "pc"}, "no entry for the column 'age'.*'Age'"),
        ({"age": 1, "device": "pc", "id": 3}, "column 'id'"),
        ({"age": None, "device": "pc"}, "column 'age'"),
    ],
)
def test_a_context_with_other_columns_is_refused(context, message):
    with pytest.raises(ValueError, match=message):
        trained().choose(context)


def test_text_must_be_a_category_and_a_refused_context_fixes_nothing():
    agent = bb.Agent(bb.LinUCB(), ["red", "blue"])
    with pytest.raises(ValueError, match=r"column 'device'.*category"):
        agent.choose({"age": 1, "device": "pc"})
    with pytest.raises(ValueError, match="no arm 'Z'"):
        agent.choose({"age": 1}, available=["Z"])
    assert agent.choose({"height": 1, "weight": 2}) in agent.names


def test_a_new_arms_features_are_matched_by_column():
    features = pd.DataFrame({"price": [1, 2], "size": [3, 4]}, ["A", "B"])
    agent = bb.Agent(bb.LinUCB(), ["A", "B"], features=features)
    agent.add_arm("C", {"size": 6, "price": 5})
    agent.add_arms(["D", "E"], pd.DataFrame({"size": [10, 8], "price": [9, 7]}, ["E", "D"]))
    assert agent.arms().features.ravel().tolist() == [1, 3, 2, 4, 5, 6, 7, 8, 9, 10]


def test_a_frame_of_as_many_users_as_arms_warns():
    with pytest.warns(UserWarning, match="choose_many"):
        assert trained().choose(USERS) == "blue"


def test_a_context_that_the_model_ignores_warns_once():
    agent = clicks()
    with pytest.warns(UserWarning, match="ignores the context.*LogisticLinear"):
        agent.choose([1, 2])
    agent.observe("red", 1, [1, 2])


def test_flags_are_taken_where_names_cannot_be_meant():
    agent = clicks([0, 1])
    assert agent.probabilities(available=[1, 1]) == {0: 0.5, 1: 0.5}
    assert agent.probabilities(available={0: 1, 1: 0}) == {0: 1, 1: 0}
    assert clicks().probabilities(available=np.array([0, 1])) == {"red": 0, "blue": 1}
    with pytest.warns(UserWarning, match="read as the arms' names.*True and False"):
        assert agent.probabilities(available=np.array([1, 0])) == {0: 0.5, 1: 0.5}
