import gc

import jax
import pytest

import bayesband as bb
from bayesband.simulation.runtime import programs


def play(means):
    env = bb.envs.Bernoulli(means)
    return bb.simulate(0, bb.UCB1(), env, horizon=30, num_runs=3).pulls.argmax(axis=1).tolist()


def test_a_repeated_game_lowers_nothing_and_plays_its_own_numbers(monkeypatch):
    assert play([0.0, 1.0]) == [1] * 3
    monkeypatch.setattr(programs, "_lower", lambda _: pytest.fail("It was lowered again."))
    assert play([1.0, 0.0]) == [0] * 3


def test_clearing_the_caches_of_jax_frees_the_programs():
    play([0.0, 1.0])
    assert programs._compiled
    jax.clear_caches()
    gc.collect()
    assert not programs._compiled
