"""Files of format 4 open for good, as do the extras of earlier ones. Never write them again."""

import json
from pathlib import Path

import numpy as np
import pytest

import bayesband as bb
from tests.lives import CONTEXTS, PAST, load
from tests.storage import extras
from tests.support import slow_unless

FOLDER = Path(__file__).with_name("format_4")
# What each agent scored before it was saved.
SCORES = json.loads(FOLDER.with_name("format_4_scores.json").read_text())
EXTRAS = [f"format_2_extras/{kind}" for kind in extras.WIDE]
EXTRAS += ["format_3_extras/clicks-per-arm"]
EXTRAS += [f"format_4_extras/{kind}" for kind in extras.KINDS]


@pytest.mark.parametrize("kind", slow_unless(SCORES, ["Greedy"], ["GaussianProcess", "Floored"]))
def test_it_opens_whole_with_the_same_scores(kind):
    agent = load(FOLDER, kind)
    assert f"{len(PAST)} observations" in repr(agent)
    np.testing.assert_allclose(list(agent.scores(CONTEXTS).values()), SCORES[kind], atol=1e-4)


def test_every_file_has_its_scores():
    assert sorted(SCORES) == sorted(path.stem for path in FOLDER.glob("*.zip"))


@pytest.mark.parametrize("name", slow_unless(EXTRAS, EXTRAS[1:2], EXTRAS))
def test_it_goes_on_as_an_agent_that_was_never_saved(name):
    kind, agent = Path(name).name, bb.Agent.load(FOLDER.parent / f"{name}.zip")
    expected = extras.score_twice(extras.lived(kind), kind)
    # Two searches for a mode stop within 0.03 standard deviations of it.
    tolerance = 1e-3 if kind == "clicks-per-arm" else 1e-6
    np.testing.assert_allclose(extras.score_twice(agent, kind), expected, rtol=tolerance)
