"""What can be shown of the GPU's path without a GPU."""

import re
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bayesband as bb
from bayesband.simulation import chunks, plan
from bayesband.simulation.delays import Schedule
from bayesband.simulation.game import Game
from bayesband.simulation.runs import play_runs
from models.gaussian_linear import model as with_a_matrix_product
from tests.support import KEY, slow_unless

BERNOULLI = bb.envs.Bernoulli(np.linspace(0.1, 0.6, 6))
LINEAR = bb.envs.Linear(np.random.default_rng(0).normal(size=(6, 3)), [1, 0, 0])
GAMES = {
    "Bayes-UCB": (bb.BayesUCB(bb.BetaBernoulli()), BERNOULLI),
    "Thompson": (bb.Thompson(bb.BetaBernoulli()), BERNOULLI),
    "information-directed": (bb.InformationDirected(bb.BetaBernoulli()), BERNOULLI),
    "linear": (bb.Thompson(bb.GaussianLinear(per_arm=True)), LINEAR),
    "hybrid": (bb.HybridLinUCB(1), LINEAR),
    "GLM": (bb.GLMUCB(), bb.envs.Contextual(np.eye(3), family="bernoulli")),
    "spike and slab": (bb.BayesUCB(bb.SpikeSlabLinear()), LINEAR),
    "Gibbs": (bb.BayesUCB(bb.Gibbs(bb.SpikeSlabLinear())), LINEAR),
    "NUTS": (bb.BayesUCB(bb.NUTS(with_a_matrix_product)), LINEAR),
    "SMC": (bb.BayesUCB(bb.SMC(with_a_matrix_product)), LINEAR),
    "Laplace": (bb.Thompson(bb.Laplace(with_a_matrix_product)), LINEAR),
}


def player(name, on_cpu):
    game, checkpoints = Game(*GAMES[name], Schedule(100, 1, 0)), jnp.array([100])
    return jax.jit(lambda key: play_runs(key, jnp.arange(200), game, checkpoints, False, on_cpu))


@pytest.mark.parametrize("name", slow_unless(GAMES, ["Thompson", "linear"]))
def test_games_lower_to_cuda_in_full_precision_and_without_cpu_workarounds(name):
    code = player(name, on_cpu=False).trace(KEY).lower(lowering_platforms=("cuda",)).as_text()
    assert "optimization_barrier" not in code
    assert "lapack" not in code
    products = re.findall(r"stablehlo\.dot_general.*", code)
    assert products or GAMES[name][1] is BERNOULLI
    assert all("HIGHEST, HIGHEST" in product for product in products)


def test_the_gpus_plain_path_and_the_cpus_tracked_one_play_alike():
    plain, tracked = (player("Bayes-UCB", on_cpu)(KEY).pulls for on_cpu in (False, True))
    # A run parts ways only where two scores lie within the tracker's error.
    assert (plain == tracked).all(axis=1).mean() > 0.9


def test_a_chunk_fits_a_small_gpu(monkeypatch):
    card = SimpleNamespace(memory_stats=lambda: {"bytes_limit": 12 * 2**30})
    monkeypatch.setattr(plan, "on_cpu", lambda mesh: False)
    monkeypatch.setattr(plan, "first_device", lambda mesh: card)
    size, _ = plan.plan_for(plan.Footprint(1000, 1000, scratch=100_000), 10**6, None)
    assert 2**30 < size * 102_000 < 4 * 2**30


def test_without_a_cpu_backend_a_game_plays_without_callbacks(monkeypatch):
    monkeypatch.setattr(chunks, "can_call_back", lambda: False)
    monkeypatch.setattr(chunks, "report_round", pytest.fail)
    assert bb.simulate(0, bb.UCB1(), BERNOULLI, horizon=17).pulls.sum() == 17
