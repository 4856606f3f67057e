"""Files of format 2 open for good. Never write them again: migrate them."""

import json
from pathlib import Path

import numpy as np
import pytest

import bayesband as bb
from tests.lives import CONTEXTS, PAST, load, play_on
from tests.support import slow_unless

FOLDER = Path(__file__).with_name("format_2")
# What each file scored when format 2 was the present one.
SCORES = json.loads(FOLDER.with_name("format_2_scores.json").read_text())
QUICK = ["Exp3", "Windowed", "Restarting"]
KINDS = [kind for kind in SCORES if kind != "labelled"]


@pytest.mark.parametrize("kind", slow_unless(KINDS, QUICK, headline=KINDS))
def test_it_opens_whole_with_the_same_scores(kind):
    agent = load(FOLDER, kind)
    assert f"{len(PAST)} observations" in repr(agent)
    np.testing.assert_allclose(list(agent.scores(CONTEXTS).values()), SCORES[kind], atol=1e-4)
    if kind in QUICK:
        assert set(play_on(agent, 2)) <= set(agent.names)


def test_columns_spare_room_and_forgetting_are_kept():
    agent = bb.Agent.load(FOLDER / "labelled.zip")
    assert agent.names == ["B", "C"]
    scores = agent.scores({"device": "phone", "age": 2})
    np.testing.assert_allclose(list(scores.values()), SCORES["labelled"], atol=1e-6)
    with pytest.raises(ValueError, match="After forget"):
        agent.retract("B", 1, {"device": "pc", "age": 0})


def test_every_file_has_its_scores():
    assert sorted(SCORES) == sorted(path.stem for path in FOLDER.glob("*.zip"))
