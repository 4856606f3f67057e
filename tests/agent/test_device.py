import subprocess
import sys

import pytest

# The first of two CPU devices stands for a GPU, and the second for the CPU beside it.
PROGRAM = """
import sys, jax, numpy as np
jax.config.update("jax_num_cpu_devices", 2)
card, cpu = jax.devices()
jax.default_backend, jax.local_devices = lambda: "gpu", lambda backend: [cpu]
import bayesband as bb

def serve(path):
    agent = bb.Agent(bb.Thompson(bb.GaussianLinear(per_arm=True)), ["a", "b"], seed=0)
    agent.observe(agent.choose([1.0]), 1, [1.0])
    agent.save(path)
    agent = bb.Agent.load(path)
    agent.decide([1.0])
    return {device for array in jax.live_arrays() for device in array.devices()}

assert serve(sys.argv[1]) == {cpu}
with jax.default_device(card):
    assert card in serve(sys.argv[1])
"""


@pytest.mark.headline
def test_an_agent_stays_on_the_cpu_unless_it_is_given_a_device(tmp_path):
    subprocess.run([sys.executable, "-c", PROGRAM, tmp_path / "agent.zip"], check=True)
