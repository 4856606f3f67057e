"""A database of schema 1 opens for good. Never write its file again: migrate it."""

import shutil
from pathlib import Path

import bayesband as bb

IDS, ARMS = [1, 2, "ann", "bo", "late"], ["red", "green", "red", "red", "green"]


def test_it_opens_whole_and_goes_on(tmp_path):
    path = shutil.copy(Path(__file__).with_name("schema_1.sqlite"), tmp_path)
    with bb.LiveExperiment.open(path) as live:
        assert live.agent.summary()["count"].sum() == 4
        assert live.assign(IDS, at="2025-03-10").arm.tolist() == ARMS
        live.record([2], at="2025-03-02")
        live.learn(now="2025-03-20")
        log = live.log(now="2025-03-20")
        assert (log.id.tolist(), log.reward.tolist()) == (IDS, [1, 1, 1, 0, 1])
        afresh = bb.Agent(bb.Thompson(bb.BetaBernoulli()), ["red", "green"])
        afresh.observe(ARMS, log.reward)
        assert live.agent.summary().equals(afresh.summary())
