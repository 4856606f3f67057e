"""Agents that `tests.lives` cannot make. `python -m tests.storage.extras FOLDER` saves them."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import bayesband as bb

NAMES, RNG = ["a", "b", "c"], np.random.RandomState(0)
ARMS, REWARD, ROWS = NAMES * 10, RNG.randint(2, size=30), RNG.normal(size=(30, 14))
USERS = pd.DataFrame({"age": 40 + 10 * ROWS[:, 0], "plan": ["free", "paid"] * 15})
WIDE = {
    "wide-GaussianLinear": lambda: bb.BayesUCB(bb.GaussianLinear(0.7, per_arm=True)),
    "wide-EllipsoidUCB": bb.EllipsoidUCB,
    "wide-GLMUCB": lambda: bb.GLMUCB(per_arm=True),
    "wide-HybridLinUCB": lambda: bb.HybridLinUCB(1),
}
KINDS = [*WIDE, "contexts_like", "outcomes", "clicks-per-arm"]


def lived(kind):
    if kind == "outcomes":
        outcomes = bb.Outcomes(reward=bb.BetaBernoulli(), cost=bb.GammaPoisson())
        agent = bb.Agent(bb.Greedy(bb.Utility(outcomes, bb.PerCost("cost"))), NAMES, seed=0)
        agent.observe(ARMS, REWARD, outcomes={"cost": np.arange(30) % 4})
    elif kind == "contexts_like":
        model = bb.GaussianLinear(None, per_arm=True, intercept=True)
        agent = bb.Agent(bb.BayesUCB(model), NAMES, contexts_like=USERS, seed=0)
        agent.observe(ARMS, REWARD, USERS)
    elif kind == "wide-EllipsoidUCB":
        agent = bb.Agent(WIDE[kind](), NAMES, features=ROWS[:3], seed=0)
        agent.observe(ARMS, REWARD)
    elif kind == "clicks-per-arm":
        agent = bb.Agent(bb.BayesUCB(bb.LogisticLinear(0.3, per_arm=True)), NAMES, seed=0)
        agent.observe(ARMS, REWARD, ROWS)
    else:
        agent = bb.Agent(WIDE[kind](), NAMES, seed=0)
        agent.observe(ARMS, REWARD, ROWS)
    return agent


def score_twice(agent, kind):
    """Its scores, and those after one more reward."""
    contexts = {"outcomes": None, "wide-EllipsoidUCB": None, "contexts_like": USERS.iloc[0]}
    context = contexts.get(kind, ROWS[0])
    before = agent.scores(context)
    agent.observe("b", 1, context, **{"outcomes": {"cost": 2}} if kind == "outcomes" else {})
    return [*before.values(), *agent.scores(context).values()]


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    for kind in sys.argv[2:] or KINDS:
        lived(kind).save(Path(sys.argv[1], f"{kind}.zip"))
