import re
from typing import ClassVar, NamedTuple

import numpy as np
import pytest

import bayesband as bb
from bayesband import abilities
from bayesband.abilities import Ability, PolicyAbility
from bayesband.wrappers import Wrapper
from tests.test_package import ROOT

DECLARED = {
    name
    for title, kind in vars(abilities).items()
    if title.endswith("Ability")
    for name, value in vars(kind).items()
    if isinstance(value, Ability)
}


class Counted(NamedTuple):
    inner: object
    updates: int


class Counting(Wrapper):
    policy: object

    _abilities: ClassVar[type] = PolicyAbility

    def init(self, key, arms, horizon):
        return Counted(self.policy.init(key, arms, horizon), 0)

    def scores(self, key, state, arms):
        return self.policy.scores(key, state.inner, arms)

    def update(self, key, state, *rows, **options):
        return Counted(self.policy.update(key, state.inner, *rows, **options), state.updates + 1)


def test_no_ability_is_asked_for_behind_the_declarations():
    asked = {
        name
        for path in (ROOT / "bayesband").rglob("*.py")
        for name in re.findall(r'(?:has|get)attr\(.*?, "(\w+)"', path.read_text("utf-8"))
    }
    assert asked
    assert not asked & DECLARED


def test_the_manual_names_every_ability():
    page = (ROOT / "docs" / "extending.md").read_text("utf-8")
    assert {name for name in DECLARED if not re.search(rf"`{name}\b", page)} == set()


@pytest.mark.parametrize("policy", [bb.Exp3(), bb.BayesUCB(bb.BetaBernoulli())])
def test_a_wrapped_policy_does_in_an_agent_what_the_bare_one_does(policy):
    def life(policy):
        agent = bb.Agent(policy, ["A", "B"], seed=0)
        agent.observe(["A", "B", "A"], [1, 0, 1], probability=0.5)
        agent.forget(0.5)
        agent.add_arm("C")
        with pytest.raises(ValueError, match="is 2, but must be"):
            agent.observe("A", 2)
        return list(agent.scores().values()), list(agent.probabilities().values())

    np.testing.assert_allclose(life(Counting(policy)), life(policy))


def test_a_wrapper_has_no_more_than_what_it_wraps_and_no_promise_of_smoothness():
    assert PolicyAbility.posterior.of(Counting(bb.UCB1())) is None
    assert abilities.has_smooth_scores(bb.KLUCB())
    assert not abilities.has_smooth_scores(Counting(bb.KLUCB()))
    prepared = Counting(bb.FiniteHorizonGittins()).prepare(5)
    assert isinstance(prepared, Counting)
    assert prepared.policy.horizon == 5
