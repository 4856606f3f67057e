import io
import json
import os
import pickle
import signal
import subprocess
import sys
import time
import zipfile

import numpy as np
import pytest

import bayesband as bb
from bayesband.storage import archive
from tests.test_package import ROOT

POLICY = bb.Thompson(bb.BetaBernoulli(2, [1, 2, 3]))


@pytest.fixture
def path(tmp_path):
    agent = bb.Agent(POLICY, ["A", 7, "7"], seed=0)
    agent.observe(["A", 7], [1, 0])
    agent.save(tmp_path / "agent.zip")
    return tmp_path / "agent.zip"


def choices(agent):
    return [agent.choose() for _ in range(40)]


def rewrite(path, header=None, **arrays):
    with zipfile.ZipFile(path) as old:
        members = {name: old.read(name) for name in old.namelist()}
    members["agent.json"] = json.dumps(json.loads(members["agent.json"]) | (header or {}))
    for name, array in arrays.items():
        np.save(buffer := io.BytesIO(), array)
        members[f"{name}.npy"] = buffer.getvalue()
    with zipfile.ZipFile(path, "w") as new:
        for name, content in members.items():
            new.writestr(name, content)


def test_the_file_is_json_and_plain_arrays(path):
    with np.load(path, allow_pickle=False) as file:
        header = json.loads(file["agent.json"])
        assert file["state/posterior/moments/totals/value"].tolist() == [1, 0, 0]
    assert header["names"] == ["A", 7, "7"]
    assert header["policy"]["settings"]["inference"]["settings"]["beta"] == [1, 2, 3]


def test_workers_with_their_own_seeds_make_their_own_choices(path):
    runs = [tuple(choices(bb.Agent.load(path, seed=seed))) for seed in (None, 0, 1, 2, 3, 3)]
    assert len(set(runs)) == 5
    assert runs[-1] == runs[-2]
    later = bb.Agent.load(path)
    later.choose()
    later.save(path)
    assert tuple(choices(bb.Agent.load(path, seed=3))) != runs[-1]


def test_an_agent_that_has_seen_no_context_yet_is_saved(tmp_path):
    bb.Agent(bb.LinUCB(2), ["A", "B"]).save(tmp_path / "agent")
    assert bb.Agent.load(tmp_path / "agent").scores([3, 4]) == {"A": 10, "B": 10}


def test_a_file_cut_anywhere_is_refused(path):
    whole = path.read_bytes()
    for length in [*range(0, len(whole), 37), len(whole) - 1]:
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"agent\.zip is cut short"):
            bb.Agent.load(path)


def test_a_changed_byte_is_refused_or_harmless(path):
    whole, scores, refused = path.read_bytes(), bb.Agent.load(path).scores(), []
    for position in range(0, len(whole), 29):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 0x55]) + whole[position + 1 :])
        try:
            assert bb.Agent.load(path).scores() == scores
        except ValueError as error:
            refused.append(str(error))
    assert len(refused) > len(whole) / 29 / 2
    assert all(path.name in message for message in refused)


def test_foreign_files_are_refused(path):
    np.savez(buffer := io.BytesIO(), counts=[1])
    for content in b"arm,reward\nA,1\n", pickle.dumps({"A": 1}), buffer.getvalue():
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"agent\.zip is not a saved bayesband agent"):
            bb.Agent.load(path)


@pytest.mark.parametrize(
    ("header", "arrays", "message"),
    [
        ({"version": 99}, {}, "format version 99, which is newer.*Upgrade"),
        ({"format": "other"}, {}, "not a saved bayesband agent"),
        ({"policy": {"class": "Popen", "settings": {}}}, {}, "uses Popen, which this bayesband"),
        ({"policy": {"class": "UCB1", "settings": {"alpha": -1}}}, {}, "damaged.*alpha is -1"),
        ({"policy": {"class": "UCB1", "settings": {}}}, {}, "does not fit its policy"),
        ({"in_play": [0, 5]}, {}, "damaged"),
        ({"random": {}}, {}, "lacks 'choices'"),
        ({}, {"counts": np.array([{}, {}, {}])}, "damaged.*allow_pickle"),
        ({}, {"state/posterior/moments/counts/value": np.ones(4)}, "does not fit its policy"),
        ({}, {"state/posterior/moments/counts/value": np.full(3, np.nan)}, "NaN"),
    ],
)
def test_a_newer_or_altered_file_is_refused(path, header, arrays, message):
    rewrite(path, header, **arrays)
    with pytest.raises(ValueError, match=message):
        bb.Agent.load(path)


def test_a_file_past_the_limit_is_refused_unread(path, monkeypatch):
    rewrite(path, counts=np.zeros(2**19))
    monkeypatch.setattr(archive, "MAX_BYTES", 2**20)
    with pytest.raises(ValueError, match="larger than a saved agent can be"):
        bb.Agent.load(path)


def test_a_policy_that_is_passed_must_be_the_saved_one(path):
    assert choices(bb.Agent.load(path, POLICY)) == choices(bb.Agent.load(path))
    with pytest.raises(ValueError, match=r"BetaBernoulli's alpha was 2\.0 and is now 1\.0"):
        bb.Agent.load(path, bb.Thompson(bb.BetaBernoulli()))


def test_a_failed_save_leaves_the_old_file_and_no_other(path, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    before, agent = path.read_bytes(), bb.Agent.load(path)
    agent.observe("A", 1)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        agent.save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs links and POSIX permissions")
def test_saving_keeps_a_link_and_the_permissions(path):
    link = path.with_name("current")
    link.symlink_to(path)
    path.chmod(0o640)
    bb.Agent(bb.UCB1(), ["new"]).save(link)
    assert bb.Agent.load(path).names == ["new"]
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o640


@pytest.mark.skipif(os.name != "posix", reason="needs SIGSTOP")
def test_a_save_stopped_or_killed_at_any_moment_leaves_a_whole_file(path):
    program = f"""
import bayesband as bb
agent = bb.Agent(bb.UCB1(), range(3000), features=[[1] * 20] * 3000)
while True:
    agent.save({str(path)!r})
"""
    with subprocess.Popen([sys.executable, "-c", program], cwd=ROOT) as saver:
        try:
            drafts = 0
            while drafts < 20 and saver.poll() is None:
                time.sleep(0.02)
                # A stopped process leaves on the disk just what a killed one would.
                saver.send_signal(signal.SIGSTOP)
                os.waitpid(saver.pid, os.WUNTRACED)
                drafts += len(list(path.parent.iterdir())) > 1
                assert len(archive.read(path)[0]["names"]) in (3, 3000)
                saver.send_signal(signal.SIGCONT)
        finally:
            saver.kill()
    assert drafts == 20
    assert len(bb.Agent.load(path).names) == 3000
