"""Agents among threads and processes, and under Ctrl-C."""

import contextlib
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import pytest

import bayesband as bb
from bayesband.agent import reports
from tests.agent.test_agent import NAMES, choices, thompson
from tests.test_package import ROOT, run


def formula(count, mean, variance, t):
    return mean + 1 / count


@pytest.mark.parametrize("policy", [bb.Thompson(bb.BetaBernoulli()), bb.IndexPolicy(formula)])
def test_a_pickled_agent_goes_on_as_the_original_until_it_is_reseeded(policy):
    agent = bb.Agent(policy, NAMES, seed=0)
    agent.observe("A", 1)
    twin, other = (pickle.loads(pickle.dumps(agent)) for _ in range(2))
    other.reseed(1)
    assert choices(twin) == choices(agent) != choices(other)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.parametrize(
    ("parent", "child"),
    [
        ('agent = bb.Agent(bb.UCB1(), ["A", "B"], context_size=0)', "agent.choose()"),
        ("bb.fit(0, bb.BetaBernoulli(), bb.Arms.independent(1), 1)", 'bb.Agent(bb.UCB1(), ["A"])'),
    ],
)
def test_a_forked_worker_is_refused_at_once(parent, child):
    program = f"""
import os, bayesband as bb
{parent}
if os.fork():
    os.wait()
else:
    try:
        {child}
    except RuntimeError as error:
        print(error, flush=True)
    os._exit(0)
"""
    assert '"spawn"' in run(sys.executable, "-c", program, cwd=ROOT, timeout=60)


def test_choices_and_rewards_go_on_during_a_summary(monkeypatch):
    agent, begun, finish = thompson(), threading.Event(), threading.Event()
    monkeypatch.setattr(reports, "summarize_arms", lambda *_: begun.set() or finish.wait(60))
    with ThreadPoolExecutor(1) as pool:
        summary = pool.submit(agent.summary)
        begun.wait(60)
        agent.observe(agent.choose(), 1)
        finish.set()
    assert summary.result() is True


@pytest.mark.filterwarnings("ignore:The agent has made 2,001 choices")
def test_an_interrupt_at_any_line_leaves_an_observation_whole_or_absent():
    agent = bb.Agent(bb.Exp3(), ["A"], seed=0)
    agent.observe(agent.choose(), 1)
    agent.choose_many(2000)
    lines = [0]

    def interrupt(frame, event, _):
        lines[0] -= event == "line" and "bayesband" in frame.f_code.co_filename
        if lines[0] == 0:
            raise KeyboardInterrupt
        return interrupt

    for line in range(1, 400):
        lines[0] = line
        with contextlib.suppress(KeyboardInterrupt):
            sys.settrace(interrupt)
            agent.observe("A", 1)
        sys.settrace(None)
        snapshot = agent._store.snapshot
        assert not jax.enable_x64.value
        assert snapshot.counts.sum() + len(snapshot.pending.to_arrays()[0]) == 2001
    assert 1 < snapshot.counts.sum() < 400


def test_a_save_waits_a_moment_for_a_file_that_is_open_elsewhere(tmp_path, monkeypatch):
    path, replace, refusals = tmp_path / "agent.zip", Path.replace, [2]

    def as_on_windows(draft, target):
        refusals[0] -= 1
        if refusals[0] >= 0:
            raise PermissionError
        return replace(draft, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    thompson().save(path)
    refusals[0] = 1000
    with pytest.raises(PermissionError, match="is as it was"):
        bb.Agent(bb.UCB1(), ["new"]).save(path)
    assert bb.Agent.load(path).names == NAMES
    assert list(tmp_path.iterdir()) == [path]
