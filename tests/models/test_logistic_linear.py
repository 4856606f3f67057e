"""`LogisticLinear`'s own Gaussians, beside SciPy and beside `Laplace` on its NumPyro model."""

import jax
import numpy as np
import numpyro
import pytest
from scipy import optimize, special, stats

import bayesband as bb
from bayesband.inference.laplace import logistic
from bayesband.inference.laplace.gaussian import Gaussian
from tests.support import slow_unless

ONE_SIGMA = stats.norm.sf(1)
few_rows = pytest.mark.filterwarnings("ignore:.*The posterior (is|was) far from Laplace's")


def draw_log(size, num_rows, num_arms=3, seed=0):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(num_rows, size)) / size**0.5
    played = bb.Arms(rng.integers(num_arms, size=num_rows), num_arms, features)
    return played, rng.random(num_rows) < special.expit(2 * features[:, 0] - played.index)


def design_of(model, arms):
    rows = np.asarray(arms.features, float)
    rows = np.c_[rows, np.ones(len(rows))] if model.intercept else rows
    groups = np.eye(arms.num_arms)[arms.index] if model.per_arm else np.ones((len(rows), 1))
    scale = np.r_[np.full(arms.features.shape[1], model.prior_scale), [5] * model.intercept]
    return (groups[..., None] * rows[:, None]).reshape(len(rows), -1), np.tile(scale, len(groups.T))


def find_textbook(model, played, rate, arms, count=1.0):
    """The mean and the standard deviation of the rows' log odds, at the mode in float64."""
    (design, scale), (rows, _) = design_of(model, played), design_of(model, arms)

    def gradient(theta):
        return design.T @ (count * (special.expit(design @ theta) - rate)) + theta / scale**2

    def hessian(theta):
        p = special.expit(design @ theta)
        return (design.T * count * p * (1 - p)) @ design + np.diag(scale**-2)

    theta = 0 * scale
    for _ in range(60):
        step = np.linalg.solve(hessian(theta), gradient(theta))
        theta = theta - step / max(1, np.abs(design @ step).max())
    assert gradient(theta) @ np.linalg.solve(hessian(theta), gradient(theta)) < 1e-6
    return rows @ theta, np.sqrt(np.vecdot(rows, np.linalg.solve(hessian(theta), rows.T).T))


def read_log_odds(posterior, arms):
    quantiles = [posterior.upper_quantile(arms, tail) for tail in (0.5, ONE_SIGMA)]
    middle, upper = special.logit(np.array(quantiles, float))
    return middle, upper - middle


def assert_close(found, expected, tolerance):
    assert (np.abs(np.subtract(found, expected)) < tolerance * expected[1]).all()


MODELS = {
    "per-arm": (bb.LogisticLinear(2, per_arm=True, intercept=True), 4),
    "shared": (bb.LogisticLinear(2), 4),
    "wide": (bb.LogisticLinear(2, per_arm=True), 40),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_fit_is_the_gaussian_at_the_mode(name):
    (model, size), rows = MODELS[name], np.arange(12)
    played, clicks = draw_log(size, 900)
    expected = find_textbook(model, played, clicks, played.take(rows))
    assert_close(read_log_odds(bb.fit(0, model, played, clicks), played.take(rows)), expected, 0.01)


@pytest.mark.parametrize("name", slow_unless(MODELS, ["per-arm"], ["shared", "wide"]))
def test_so_is_each_of_a_compiled_batch_whose_logs_differ_in_length(name):
    (model, size), rows = MODELS[name], np.arange(12)
    played, clicks = draw_log(size, 900)
    counts = 1.0 * (np.arange(900) < np.c_[[200, 900]])

    def fit(count):
        return model.prior(0, played, 900).update(0, played, clicks, count=count)

    batch = jax.jit(jax.vmap(fit))(counts)
    for run, count in enumerate(counts):
        posterior = jax.tree.map(lambda x, run=run: x[run], batch)
        expected = find_textbook(model, played, clicks, played.take(rows), count)
        assert_close(read_log_odds(posterior, played.take(rows)), expected, 0.01)


@few_rows
@pytest.mark.parametrize("compiled", slow_unless([False, True], [False], [True]))
def test_among_more_arms_than_rows_those_without_a_row_keep_their_prior(compiled):
    model, (played, clicks) = bb.LogisticLinear(2, per_arm=True), draw_log(2, 40, num_arms=12)
    played = bb.Arms(7 + 25 * played.index, 300, played.features)
    arms = bb.Arms.from_features(np.tile([1, -0.5], (300, 1)))

    def fit():
        return model.prior(0, played, 40).update(0, played, clicks)

    posterior = jax.jit(fit)() if compiled else fit()
    assert posterior.rows.capacity < 300
    assert_close(read_log_odds(posterior, arms), find_textbook(model, played, clicks, arms), 0.01)


@pytest.mark.headline
def test_collinear_features_and_huge_counts_keep_their_digits():
    model = bb.LogisticLinear(intercept=True)
    played = bb.Arms.from_features(np.eye(3))
    count, rate = np.array([1e9, 1e4, 200]), np.array([1e-4, 0.5, 0.9])
    expected = find_textbook(model, played, rate, played, count)

    def fit():
        return model.prior(0, played, 3).update(0, played, rate, count=count)

    for posterior in fit(), jax.jit(fit)():
        assert_close(read_log_odds(posterior, played), expected, 0.02)
        assert not posterior.health.troubled


def test_a_step_ends_at_the_mode_however_far_that_is():
    grid = np.meshgrid([-30, -3, 0, 0.5, 12], [1e-3, 1, 40, 1e4], [1, 1e6], [0, 0.3, 1])
    level, deviation, count, rate = (x.ravel() for x in grid)

    def step(level, deviation, count, rate):
        before = Gaussian(level[None, None], deviation[None, None, None])
        row = logistic.Clicks(0, np.ones(1), count, rate)
        return logistic.step((logistic.Gaussians.of(before), None), row)[0].table[0, 0, -1]

    found = jax.jit(jax.vmap(step))(level, deviation, count, rate)
    for at, m, s, n, y in zip(found.tolist(), level, deviation, count, rate, strict=True):

        def slope(x, m=m, s=s, n=n, y=y):
            return n * (y * special.expit(-x) - (1 - y) * special.expit(x)) - (x - m) / s**2

        assert at == pytest.approx(optimize.brentq(slope, -100, 100), abs=1e-3)


@pytest.mark.headline
def test_it_steps_and_forgets_as_laplace_does_on_its_model():
    model, (played, clicks) = bb.LogisticLinear(per_arm=True, intercept=True), draw_log(2, 260)
    answers = []
    for inference in model, bb.Laplace(model):
        posterior = bb.fit(0, inference, played.take(range(200)), clicks[:200])
        for rows in [200], range(201, 260):
            posterior = posterior.update(0, played.take(rows), clicks[rows]).forget(0.95)
        assert posterior.health.refits == 1
        answers.append(read_log_odds(posterior, played.take(range(12))))
    assert_close(*answers, 0.01)


@few_rows
@pytest.mark.parametrize("clicks", [0, 1, 30])
def test_the_error_is_how_far_the_true_posterior_of_the_worst_arm_lies(clicks):
    model, arms = bb.LogisticLinear(5, per_arm=True), bb.Arms.from_features([[1], [1]])
    posterior = bb.fit(0, model, arms, [clicks / 100, 0.5], count=100)
    (mode, _), (width, _) = read_log_odds(posterior, arms)
    scores = np.linspace(-4, 4, 801)
    rates = special.expit(mode + width * scores)
    true = stats.binom.pmf(clicks, 100, rates) * stats.norm.pdf(mode + width * scores, 0, 5)
    (mean, sd), (claimed_mean, claimed_sd) = (
        (np.average(rates, weights=w), np.cov(rates, aweights=w, ddof=0) ** 0.5)
        for w in (true, stats.norm.pdf(scores))
    )
    error = max(abs(mean - claimed_mean) / sd, 0.6 * abs(np.log2(claimed_sd / sd)))
    # The library integrates over 11 points.
    assert posterior.health.error == pytest.approx(error, rel=0.1)
    assert posterior.health.is_doubted == (clicks == 0)


def test_rows_of_one_arm_are_drawn_jointly_and_other_arms_apart():
    model, (played, clicks) = MODELS["per-arm"][0], draw_log(4, 900)
    posterior, arms = bb.fit(0, model, played, clicks), played.take(range(7))
    keys = jax.random.split(jax.random.key(0), 20_000)
    sites, (rows, _) = posterior.draws(0, 20_000), design_of(model, arms)
    thetas = np.concatenate([sites["theta"], sites["intercept"][..., None]], axis=-1)
    mean, deviation = find_textbook(model, played, clicks, arms)
    correlations = np.corrcoef(rows @ thetas.reshape(20_000, -1).T)
    assert np.abs(correlations - np.eye(7)).max() > 0.3
    for rates in (
        jax.jit(jax.vmap(lambda key: posterior.sample(key, arms)))(keys).T,
        posterior.host_sampler(arms)(np.random.default_rng(0), 20_000),
    ):
        draws = special.logit(np.asarray(rates, float))
        # Each standard error is at most 0.01.
        assert_close((draws.mean(axis=1), draws.std(axis=1)), (mean, deviation), 0.04)
        np.testing.assert_allclose(np.corrcoef(draws), correlations, atol=0.04)


def test_a_draw_is_the_same_whether_or_not_the_arms_are_known_to_be_distinct():
    model, (played, clicks) = MODELS["per-arm"][0], draw_log(4, 900)
    posterior, arms = bb.fit(0, model, played, clicks), bb.Arms.from_features(np.eye(3, 4))
    compiled = jax.jit(lambda arms: posterior.sample(0, arms))(arms)
    np.testing.assert_allclose(compiled, posterior.sample(0, arms), atol=1e-5)


@pytest.mark.headline
def test_positions_are_in_the_order_of_the_models_density():
    model, (played, clicks) = MODELS["per-arm"][0], draw_log(4, 900)
    posterior = bb.fit(0, model, played, clicks)
    mode = posterior.sample_positions(jax.random.key(0), 20_000).mean(axis=0)
    # Away from the mode, by a standard deviation, it would be about 5.
    assert np.abs(jax.grad(posterior.log_density)(mode)).max() < 0.5


@pytest.mark.headline
def test_a_subclass_is_fitted_by_its_own_model():
    class Reversed(bb.LogisticLinear):
        def __call__(self, arms, reward=None):
            logits = -self._sample_predictor(arms) + 1
            numpyro.sample("reward", numpyro.distributions.Bernoulli(logits=logits), obs=reward)

    arms = bb.Arms.from_features([[1.0]])
    median = Reversed().prior(0, arms).upper_quantile(arms, 0.5)
    assert median == pytest.approx(special.expit(1), abs=0.01)


@pytest.mark.headline
def test_tracked_arms_follow_steps_refits_batches_and_forgetting():
    policy, (played, clicks) = bb.BayesUCB(MODELS["shared"][0]), draw_log(4, 30)
    arms = bb.Arms.from_features(played.features[:3])

    def play_round(posterior, row):
        posterior = posterior.update(0, played.take(row), jax.numpy.asarray(clicks)[row][None])
        return posterior, compare(posterior)

    def compare(posterior):
        plain = posterior._replace(tracked=None)
        gaps = [
            abs(posterior.upper_quantile(rows, 0.1) - plain.upper_quantile(rows, 0.1)).max()
            for rows in (arms, played.take([2, 1, 0]), played.take([5]))
        ]
        return posterior.tracked.is_current, jax.numpy.array(gaps)

    @jax.jit
    def play():
        last, rounds = jax.lax.scan(play_round, policy.init(0, arms, 64).posterior, np.arange(30))
        return rounds, compare(last.forget(0.5)), compare(last.update(0, arms, [1, 1, 0]))

    rounds, *others = play()
    assert rounds[0].all()
    assert all(gaps.max() < 1e-5 for _, gaps in (rounds, *others))


def test_too_many_features_are_refused():
    with pytest.raises(ValueError, match="Use fewer features or arms"):
        bb.LogisticLinear(per_arm=True).prior(0, bb.Arms.from_features(np.ones((20, 1000))))


@few_rows
@pytest.mark.headline
@pytest.mark.optimised
def test_after_a_million_rounds_with_one_arm_dominating_it_is_still_at_the_mode():
    model, features = bb.LogisticLinear(), np.array([[1, 0.5, 0], [1, 0, 1], [1, -1, 0.2]])
    env = bb.envs.Contextual([0.0, 2.0, -1.0], arm_features=features, family="bernoulli")
    result = bb.simulate(0, bb.Thompson(model), env, horizon=10**6, record=True)
    pulls, arms = np.asarray(result.pulls[0], float), bb.Arms.from_features(features)
    assert pulls[0] > 999_000
    rates = np.bincount(result.choices[0], result.rewards[0]) / pulls
    posterior = jax.tree.map(lambda x: x[0], result.state.posterior)
    assert_close(
        read_log_odds(posterior, arms), find_textbook(model, arms, rates, arms, pulls), 0.05
    )
