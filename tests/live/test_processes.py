"""Several processes on one database: killed at random, and as the manual's web service."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesband as bb

ROOT = Path(__file__).parents[2]
POLICY = bb.Thompson(bb.GammaPoisson())
START, NUM_USERS = pd.Timestamp("2025-03-01"), 4000


def work(database, notes, seed):
    """Assign, record and learn for ever. Each call is noted before it is made and once it returns.

    User u arrives in minute u. Event e is of user e // 2, and comes within that user's window.
    """
    live, rng = bb.LiveExperiment.open(database), np.random.default_rng(int(seed))

    def at(minutes):
        return START + pd.to_timedelta(minutes, unit="min")

    with open(notes, "a", buffering=1) as file:
        while True:
            latest = min(len(live.log(at(NUM_USERS))) + 100, NUM_USERS)
            users, events = rng.integers(latest, size=40), rng.integers(2 * latest, size=30)
            arms = live.assign(users, at=at(users)).arm
            print(json.dumps(["assigned", list(zip(users.tolist(), arms, strict=True))]), file=file)
            print(json.dumps(["sent", events.tolist()]), file=file)
            live.record(events // 2, at=at(events // 2 + events % 60), event_ids=events)
            print(json.dumps(["recorded", events.tolist()]), file=file)
            live.learn(now=at(latest))


@pytest.mark.headline
def test_four_processes_that_are_killed_at_random_lose_nothing(database, tmp_path):
    live = bb.LiveExperiment.create(database, bb.Agent(POLICY, ["a", "b", "c"]), window="1h")
    rng, program = np.random.default_rng(0), f"import sys, {__name__} as t; t.work(*sys.argv[1:])"
    options = {"cwd": ROOT, "env": os.environ | {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}}

    def start(number):
        (notes := tmp_path / f"{number}.notes").touch()
        command = sys.executable, "-c", program, database, notes, str(number)
        return subprocess.Popen(command, **options), notes

    workers = [start(number) for number in range(4)]
    try:
        for number in range(4, 12):
            process, notes = workers.pop(0)
            deadline = time.monotonic() + 300
            while notes.read_text().count("\n") < 12 and time.monotonic() < deadline:
                assert process.poll() is None
                time.sleep(0.1)
            time.sleep(rng.uniform(0, 0.5))
            process.kill()
            assert process.wait() == -signal.SIGKILL
            workers += [start(number)] if number < 8 else []
    finally:
        for process, _ in workers:
            process.kill()

    lines = [
        line for notes in tmp_path.glob("*.notes") for line in notes.read_text().split("\n")[:-1]
    ]
    noted = {kind: [] for kind in ("assigned", "sent", "recorded")}
    for kind, entries in map(json.loads, lines):
        noted[kind] += entries
    end = START + pd.Timedelta(days=9)
    live.learn(now=end)
    log = live.log(now=end).set_index("id")
    # Many ids were asked for more than once, or the next line would prove little.
    assert len(noted["assigned"]) > 1.2 * len(log) > 200
    assert all(log.arm[user] == arm for user, arm in noted["assigned"])
    least, most = (
        np.bincount(np.unique(noted[kind]) // 2, minlength=NUM_USERS)[log.index]
        for kind in ("recorded", "sent")
    )
    assert ((least <= log.reward) & (log.reward <= most)).all()
    afresh = bb.Agent(POLICY, ["a", "b", "c"])
    afresh.observe(log.arm, log.reward)
    pd.testing.assert_frame_equal(live.agent.summary(), afresh.summary())


@pytest.mark.headline
def test_the_manuals_service_keeps_users_on_their_arms_and_learns(tmp_path):
    page = (ROOT / "docs" / "live.md").read_text("utf-8")
    (tmp_path / "service.py").write_text(re.search(r"```py\n(# service.*?)```", page, re.S)[1])

    def run_job(name):
        command = sys.executable, "service.py", name
        return subprocess.run(
            command, cwd=tmp_path, check=True, capture_output=True
        ).stdout.decode()

    run_job("create")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address, number = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
        command = sys.executable, "-m", "gunicorn", "--workers=2", f"--bind=fd://{number}"
        command += "--timeout=200", "service:app"
        server = subprocess.Popen(
            command, cwd=tmp_path, pass_fds=[number], env=os.environ | {"HOME": str(tmp_path)}
        )
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(path):
        with opener.open(address + path, b"", timeout=200) as response:
            return json.load(response)

    try:
        arms = [post(f"/visit/{user}")["arm"] for user in range(40)]
        assert [post(f"/visit/{user}")["arm"] for user in range(40)] == arms
        for user in [user for user, arm in enumerate(arms) if arm == "green"] * 2:
            post(f"/purchase/{user}/order-{user}")
        assert "probability_best" in run_job("learn")
        live = bb.LiveExperiment.open(tmp_path / "colours.db")
        assert live.log().reward.sum() == arms.count("green") > 5
        live.learn(now=pd.Timestamp.now("UTC") + pd.Timedelta(days=8))
        assert [post(f"/visit/new-{user}")["arm"] for user in range(40)].count("green") > 30
    finally:
        server.terminate()
        server.wait()
