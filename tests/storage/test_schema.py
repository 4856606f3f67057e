import dataclasses
import json
from typing import NamedTuple

import jax
import numpy as np
import pytest

import bayesband as bb
from bayesband.core.jit_arguments import children, nodes
from bayesband.inference.engine import Engine
from bayesband.numerics.saved_names import SAVED_NAMES, saved_as
from bayesband.numerics.tracking import Tracked
from bayesband.storage import migrations, schema
from bayesband.storage.description import known_classes
from tests.lives import HORIZON, KINDS


@pytest.mark.parametrize("kind", KINDS)
def test_every_built_in_state_declares_what_it_saves(kind):
    arms = bb.Arms.from_features([[1, 0], [0, 1]])
    state = jax.eval_shape(lambda: KINDS[kind].init(0, arms, HORIZON))
    caches = [node for node in nodes(state) if isinstance(node, Engine | Tracked)]
    unsaved = [x for cache in caches for x in nodes(cache)]
    saved = [node for node in nodes(state) if not any(node is x for x in unsaved)]
    ours = [node for node in saved if type(node).__module__.startswith("bayesband.")]
    for node in ours:
        if type(node) not in known_classes().values():
            names = SAVED_NAMES[type(node)]
            assert len(names) == len(children(node))
            names = [name[0] if isinstance(name, tuple) else name for name in names]
            assert len(set(filter(None, names))) == len(list(filter(None, names)))
    assert ours


def test_a_renamed_field_reads_what_was_saved_under_its_old_name():
    @saved_as("wins", "plays")
    class Before(NamedTuple):
        wins: object
        plays: object

    @saved_as("wins", "plays")
    class After(bb.Frozen):
        successes: object
        size: int = bb.static()
        trials: object = dataclasses.field(default=None)

    arrays = schema.flatten_state(Before(np.ones(2), {"own": np.full(2, 5)}))
    assert list(arrays) == ["state/wins", "state/plays/own"]
    shapes = After(np.zeros(2), 2, {"own": np.zeros(2)})
    assert schema.find_mismatch(arrays, shapes, grows=False) is None
    assert schema.unflatten_state(arrays, shapes).trials["own"].tolist() == [5, 5]


def test_a_file_passes_through_each_later_migration_in_order(tmp_path, monkeypatch):
    def suffix(letter):
        def migration(header, arrays):
            return header | {"names": [name + letter for name in header["names"]]}, arrays

        return migration

    first, path = migrations.present_version(), tmp_path / "agent.zip"
    bb.Agent(bb.UCB1(), ["A"]).save(path)
    monkeypatch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, *map(suffix, "xy")])
    bb.Agent.load(path).save(path)
    assert bb.Agent.load(path).names == ["Axy"]
    with np.load(path) as file:
        assert json.loads(file["agent.json"])["version"] == first + 2
