"""Simulation-based calibration, inside compiled games."""

import jax
import numpy as np

import bayesband as bb
from bayesband.simulation.delays import Schedule
from bayesband.simulation.game import Game
from tests.support import KEY


def coverage(inference, model, arms, horizon, num_runs=1000):
    """The share of true means inside their 90% intervals after the games, and their result."""
    policy, env = bb.Thompson(inference), bb.envs.FromModel(model, arms)
    result = bb.simulate(KEY, policy, env, horizon=horizon, num_runs=num_runs, record=True)

    def holds(run):
        number, posterior = run
        truth = Game(bb.Uniform(), env, Schedule(1, 1, 0)).start(KEY, number)
        means = env.step(KEY, truth.env_state, 1)[1].means
        lower, upper = jax.lax.map(
            lambda t: posterior.upper_quantile(arms, t), np.array([0.95, 0.05])
        )
        return (lower <= means) & (means <= upper)

    return np.mean(
        jax.lax.map(holds, (np.arange(num_runs), policy.posterior(result.state)))
    ), result
