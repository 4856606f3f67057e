import os
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest

import bayesband as bb

# Writes the runs of its process to a file. JAX takes its number of devices only at the start.
PROGRAM = """
import sys, jax, numpy as np
path, num_devices, *cluster = sys.argv[1:]
jax.config.update("jax_num_cpu_devices", int(num_devices))
if cluster:
    address, process = cluster
    jax.distributed.initialize(address, 2, int(process), coordinator_bind_address=address)
from tests.simulation.runtime.test_devices import games
assert jax.device_count() == 2
if not cluster:
    from tests.simulation.runtime.test_devices import play_with_arguments_on_each_device
    play_with_arguments_on_each_device()
np.savez(path, *games(jax.devices(), everything=bool(cluster)))
"""


def games(devices, everything):
    """Runs that do not divide evenly, in two chunks; then fewer runs than devices, and a fault."""
    env, model = bb.envs.Bernoulli([0.1, 0.5, 0.4]), bb.BetaBernoulli()
    options = {"horizon": 40, "record": True, "devices": devices}
    results = [bb.simulate(3, bb.Thompson(model), env, num_runs=4101, **options)]
    rule = bb.stopping.Budget("reward", 15)
    results.append(bb.simulate(3, bb.UCB1(), env, num_runs=301, stop=rule, **options).choices)
    if everything:
        results.append(bb.simulate(3, bb.BayesUCB(model), env, num_runs=1, **options))
        faulty = bb.IndexPolicy(lambda count, mean, variance, t: (0.99 - mean) ** 0.5)
        with pytest.raises(ValueError, match="NaN score") as refusal:
            bb.simulate(3, faulty, env, num_runs=7, **options)
        results.append(str(refusal.value))
    return jax.tree.leaves(results)


def play_with_arguments_on_each_device():
    """These games have one jaxpr, and must not all get the first one's compiled code."""
    key, means, pulls = jax.random.key(0), np.array([0.1, 0.5]), []
    for device in jax.devices():
        put = partial(jax.device_put, device=device)
        for some_key, some_means in (put(key), means), (key, put(means)):
            env = bb.envs.Bernoulli(some_means)
            pulls.append(bb.simulate(some_key, bb.UCB1(), env, horizon=9).pulls.tolist())
    assert pulls == pulls[:1] * 4


def assert_same_runs(folder, *processes, everything=False):
    paths = [folder / f"{number}.npz" for number in range(len(processes))]
    options = {"cwd": Path(__file__).parents[3], "env": os.environ | {"JAX_PLATFORMS": "cpu"}}
    children = [
        subprocess.Popen([sys.executable, "-c", PROGRAM, path, *arguments], **options)
        for path, arguments in zip(paths, processes, strict=True)
    ]
    try:
        alone = games(None, everything)
        assert [child.wait(timeout=600) for child in children] == [0] * len(children)
    finally:
        for child in children:
            child.kill()
    for path in paths:
        with np.load(path) as shared:
            for got, want in zip(shared.values(), alone, strict=True):
                np.testing.assert_array_equal(got, want)


@pytest.mark.optimised
def test_two_devices_play_the_same_runs_as_one(tmp_path):
    assert_same_runs(tmp_path, ["2"])


@pytest.mark.headline
@pytest.mark.optimised
def test_two_processes_play_the_same_runs_as_one(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    assert_same_runs(tmp_path, ["1", address, "0"], ["1", address, "1"], everything=True)


def test_devices_work_under_jit():
    def pulls(devices):
        env = bb.envs.Bernoulli([0.1, 0.5])
        return bb.simulate(0, bb.UCB1(), env, horizon=20, num_runs=5, devices=devices).pulls

    assert (jax.jit(lambda: pulls(jax.devices()))() == pulls(None)).all()


@pytest.mark.headline
def test_a_model_that_makes_its_own_engine_plays_on_chosen_devices():
    """It is first read inside a device's share."""
    env = bb.envs.Contextual([[1.0, -1.0], [-1.0, 1.0]], family="bernoulli")
    policy, options = bb.Thompson(bb.LogisticLinear(per_arm=True)), {"horizon": 12, "num_runs": 2}
    shared = bb.simulate(0, policy, env, devices=jax.devices(), **options)
    np.testing.assert_array_equal(shared.pulls, bb.simulate(0, policy, env, **options).pulls)


@pytest.mark.parametrize("choose", [len, lambda devices: [], lambda devices: devices[:1] * 2])
def test_anything_but_distinct_devices_is_refused(choose):
    with pytest.raises(ValueError, match="list of distinct devices"):
        bb.simulate(0, bb.UCB1(), bb.envs.Bernoulli([1]), horizon=1, devices=choose(jax.devices()))
