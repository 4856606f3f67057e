"""Each file of models/ is fitted to data from its own prior, by the engine that suits it."""

import runpy
from pathlib import Path

import jax
import numpy as np
import pytest

import bayesband as bb
from tests.calibration import coverage
from tests.support import slow_unless

FILES = {path.stem: path for path in sorted((Path(__file__).parents[2] / "models").glob("*.py"))}
TWINS = {
    "beta_bernoulli": bb.BetaBernoulli(),
    "normal_gamma": bb.NormalGamma(),
    "gaussian_linear": bb.GaussianLinear(),
    "spike_slab": bb.SpikeSlabLinear(),
}
OPTIONS = {name: {"num_draws": 1000} for name in TWINS} | {
    "horseshoe": {"target_accept_prob": 0.99},
    "spike_slab": {"num_draws": 4000},  # At 1,000 its far tail varies by 0.3 sd between seeds.
}
BY_NUTS = [name for name in FILES if name != "neural_net"]
BY_SMC = [name for name in BY_NUTS if name not in ("horseshoe", "spike_slab")]
SIZES = {"hierarchical_clicks": 10, "pricing": 20, "gaussian_process": 30}
CALIBRATED_IN_CI = {"hierarchical_clicks", "pricing"}
ARMS = bb.Arms.from_features([[1, 0.2], [-0.5, 1], [0.3, 0.3]])


@pytest.mark.parametrize("name", FILES)
def test_the_model_is_accepted_and_its_rewards_lie_in_its_support(name):
    model = runpy.run_path(FILES[name])["model"]
    env = bb.envs.FromModel(model, ARMS)
    offer = jax.jit(lambda: env.step(1, env.init(0, 1), 1)[1])()
    prior = jax.eval_shape(lambda: bb.NUTS(model).prior(0, ARMS, 1))
    assert prior.reward_support.contains(np.asarray(offer.rewards)).all()
    assert np.isfinite(offer.means).all()


@pytest.mark.parametrize("name", slow_unless(BY_NUTS, [], set(BY_NUTS) - CALIBRATED_IN_CI))
def test_under_nuts_the_model_learns_its_own_truth(name):
    model, played = runpy.run_path(FILES[name])["model"], ARMS.take([0, 1, 2] * 10)
    env = bb.envs.FromModel(model, played)
    offer = jax.jit(lambda: env.step(1, env.init(0, 1), 1)[1])()
    nuts = bb.NUTS(model, **OPTIONS.get(name, {}))
    posterior = bb.fit(0, nuts, played, offer.rewards, outcomes=offer.outcomes)

    # The last row has features that the log never saw.
    rows = bb.Arms([0, 1, 2, 0], 3, [*ARMS.features, [2, -1]])
    lower, upper = (posterior.upper_quantile(rows, tail) for tail in (0.9995, 0.0005))
    assert ((lower[:3] <= offer.means[:3]) & (offer.means[:3] <= upper[:3])).all()
    prior = nuts.prior(0, played, 30)
    assert (
        upper - lower < prior.upper_quantile(rows, 0.0005) - prior.upper_quantile(rows, 0.9995)
    ).all()

    if name in TWINS:
        exact = bb.fit(0, TWINS[name], played, offer.rewards)
        sd = (exact.upper_quantile(rows, 0.025) - exact.upper_quantile(rows, 0.975)) / 3.92
        for tail, slack in (0.1, 0.2), (1e-4, 0.8):
            error = posterior.upper_quantile(rows, tail) - exact.upper_quantile(rows, tail)
            assert (np.abs(error) < slack * sd).all()


@pytest.mark.optimised
@pytest.mark.filterwarnings("ignore:SMC's groups of particles")
@pytest.mark.parametrize("name", slow_unless(BY_SMC, [], CALIBRATED_IN_CI))
def test_under_smc_the_model_is_calibrated_inside_compiled_games(name):
    model = runpy.run_path(FILES[name])["model"]
    num_arms = SIZES.get(name)
    arms = bb.Arms.independent(num_arms) if num_arms else ARMS
    # A share over 1,000 runs has a standard error of at most 0.0095.
    held, result = coverage(bb.SMC(model), model, arms, horizon=100 if num_arms else 20)
    assert 0.87 < held < 0.93
    assert result.health.troubled.mean() <= 0.02
