"""Good and bad calls in any order, against a plain reference and a twin that gets the good."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import bayesband as bb

NAMES = ["A", "B", "C"]
BAD_CALLS = [
    (lambda agent: agent.observe("A", -1), "is -1.*NormalGamma"),
    (lambda agent: agent.observe("A", 5), "is 5.*GammaPoisson"),
    (lambda agent: agent.observe("A", 0.5), r"is 0\.5.*binarize=True"),
    (lambda agent: agent.observe("A", None), "None"),
    (lambda agent: agent.observe("A", "yes"), "must be numbers"),
    (lambda agent: agent.observe(NAMES, [1, np.nan, 1]), "row 1 is nan"),
    (lambda agent: agent.observe(["A"] * 70, [1] * 69 + [np.inf]), "row 69 is inf"),
    (lambda agent: agent.observe(["A", "a"], [1, 1]), r"no arm 'a' \(row 1\)"),
    (lambda agent: agent.observe(NAMES, [1, 1]), "one reward for each name"),
    (lambda agent: agent.observe("A", 1, context=[1]), "context of 0 numbers"),
    (lambda agent: agent.observe("A", 1, probability=0), "probability is 0"),
    (lambda agent: agent.observe_summary("A", 10, 0.55), "cannot be the mean of 10"),
    (lambda agent: agent.observe_summary("A", -1, 0), "count is -1"),
    (lambda agent: agent.observe_summary("A", 2, 0.5, variance=-1), "variance.* is -1"),
    (lambda agent: agent.choose(available=[]), "No arm is available"),
    (lambda agent: agent.choose(available=["Z"]), "no arm 'Z'"),
    (lambda agent: agent.choose(available=[True] * 9), "9 flags"),
    (lambda agent: agent.choose(available={"A": True, "b": False}), "no entry for the arm 'B'"),
    (lambda agent: agent.decide(floor=0.6), "floor is 0.6"),
    (lambda agent: agent.decide(floor={"a": 0.1}), "no arm 'a'"),
    (lambda agent: agent.observe("A", np.timedelta64("NaT", "s")), "must be real numbers"),
    (lambda agent: agent.observe(["A"], [np.datetime64("NaT", "s")]), "must be real numbers"),
    (lambda agent: agent.observe("A", np.ma.masked), "masked"),
    (lambda agent: agent.observe(["A"], np.ma.array([1], mask=True)), "masked"),
    (lambda agent: agent.observe("A", 10**400), "too large"),
    (lambda agent: agent.choose_many(), "Give size="),
    (lambda agent: agent.choose_many(2, available=[["A"], ["Z"]]), "In row 1.*no arm 'Z'"),
    (lambda agent: agent.rank(0), "k is 0"),
    (lambda agent: agent.retract(["A"] * 500, [1] * 500), "taken back"),
    (lambda agent: agent.add_arms(["Y", "A"]), "already an arm"),
    (lambda agent: agent.remove_arms(["B", "Z"]), "no arm 'Z'"),
    (lambda agent: agent.forget(1.5), r"factor is 1\.5"),
    (lambda agent: agent.forget(np.nan), "factor is nan"),
    (lambda agent: agent.add_arm("A"), "already an arm"),
    (lambda agent: agent.add_arm("Z", [1]), "0 features each"),
    (lambda agent: agent.remove_arm("Z"), "no arm 'Z'"),
    (lambda agent: agent.save("no such folder/agent"), "folder that exists"),
]


def new_agent():
    return bb.Agent(bb.Thompson(bb.BetaBernoulli()), NAMES, context_size=0, seed=0)


class Experiment(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.agent, self.twin = new_agent(), new_agent()
        self.tally = {name: np.zeros(2) for name in NAMES}

    def both(self, method, *arguments):
        first, second = (getattr(agent, method)(*arguments) for agent in (self.agent, self.twin))
        assert first == second
        return first

    @rule(only_two=st.booleans())
    def choose(self, only_two):
        allowed = ["A", "B"] if only_two else None
        assert self.both("choose", None, allowed) in (allowed or self.tally)

    @rule(batch=st.lists(st.tuples(st.sampled_from(NAMES), st.booleans()), max_size=5))
    def observe(self, batch):
        self.both("observe", [name for name, _ in batch], [won for _, won in batch])
        for name, won in batch:
            if name in self.tally:
                self.tally[name] += [won, 1]

    @rule(won=st.integers(0, 10**6), lost=st.integers(1, 10**6))
    def observe_summary(self, won, lost):
        self.both("observe_summary", "B", won + lost, won / (won + lost))
        self.tally["B"] += [won, won + lost]

    @rule(factor=st.sampled_from([0, 0.5, 0.9, 1]))
    def forget(self, factor):
        self.both("forget", factor)
        self.tally = {name: factor * sums for name, sums in self.tally.items()}

    @precondition(lambda self: "C" in self.tally)
    @rule()
    def replace_an_arm(self):
        self.both("add_arm", "D")
        self.both("remove_arm", "C")
        self.tally = {"A": self.tally["A"], "B": self.tally["B"], "D": np.zeros(2)}

    @rule()
    def restart(self):
        with tempfile.TemporaryDirectory() as folder:
            self.agent.save(Path(folder) / "agent")
            self.agent = bb.Agent.load(Path(folder) / "agent")

    @rule(calls=st.lists(st.sampled_from(BAD_CALLS), min_size=1, max_size=4))
    def refuse(self, calls):
        for call, message in calls:
            with pytest.raises(ValueError, match=message):
                call(self.agent)

    @invariant()
    def the_posterior_is_that_of_the_good_calls(self):
        assert self.agent.names == list(self.tally)
        won, seen = np.transpose(list(self.tally.values()))
        means = self.agent.posterior.mean(self.agent.arms())
        np.testing.assert_allclose(means, (1 + won) / (2 + seen), rtol=1e-5)
        self.both("scores")


TestExperiment = Experiment.TestCase
TestExperiment.settings = settings(max_examples=12, stateful_step_count=20)


@pytest.mark.parametrize(("call", "message"), BAD_CALLS)
def test_each_bad_call_names_its_cause_and_changes_nothing(call, message):
    agent = new_agent()
    with pytest.raises(ValueError, match=message):
        call(agent)
    assert agent.scores() == new_agent().scores()
