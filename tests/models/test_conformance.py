"""What every posterior must do, and that each exact one is the posterior of its NumPyro model."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import pytest
from numpyro.infer import Predictive
from numpyro.infer.util import log_density
from scipy import special, stats

import bayesband as bb
from bayesband.core import built_ins
from tests.enumeration import Enumeration
from tests.importance import WeightedPrior
from tests.support import KEY, assert_mean, compilations, other_settings, slow_unless

ARMS = bb.Arms.from_features([[1.0, 0.2], [-0.5, 1.0], [0.3, 0.3]])
LOG = np.array([0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 0, 1, 2, 2, 0, 1])
PLAYED = ARMS.take(LOG)
U = np.asarray(ARMS.features, float)
BINARY = np.array([1, 0, 0, 1, 1, 0, 0, 0, 1, 1, 1, 0, 0, 0, 1, 1.0])
COUNTS = np.array([3, 0, 7, 1, 1, 4, 2, 0, 9, 5, 1, 2, 6, 3, 0, 1.0])
AMOUNTS = 0.3 + 0.7 * COUNTS
N = np.bincount(LOG)


def by_arm(function, reward):
    return np.array([function(reward[arm == LOG]) for arm in range(3)])


class Case(NamedTuple):
    """A model, data for it, and its posterior as the textbooks give it."""

    model: Any
    reward: np.ndarray
    marginal: Any
    joint: Callable | None = None
    sampled: bool = False
    # How far two ways to the same rows may end apart under Laplace, in standard deviations.
    path_error: float | None = None

    @property
    def slack(self):
        """A sampler gets four standard errors of a 5% quantile from 1,000 draws."""
        return (0.4 if self.sampled else 0.01) * self.marginal.std()

    def log_posterior(self, draw):
        return self.joint(draw) if self.joint else self.marginal.logpdf(draw["mu"]).sum()


def beta_case(binarize):
    won = by_arm(np.sum, BINARY)
    model = bb.BetaBernoulli([0.5, 2, 1], 3, binarize)
    return Case(model, BINARY, stats.beta(won + np.array([0.5, 2, 1]), 3 + N - won))


def normal_case():
    precision = 1 / 0.8**2 + N / np.array([2, 1, 3]) ** 2
    mean = (1.5 / 0.8**2 + by_arm(np.sum, AMOUNTS) / np.array([2, 1, 3]) ** 2) / precision
    return Case(bb.NormalNormal([2, 1, 3], 1.5, 0.8), AMOUNTS, stats.norm(mean, precision**-0.5))


def normal_gamma_case(model, mean, count, shape, rate):
    counts, shapes = count + N, shape + N / 2
    means = (count * mean + by_arm(np.sum, AMOUNTS)) / counts
    rates = rate + (by_arm(np.sum, AMOUNTS**2) + count * mean**2 - counts * means**2) / 2

    def joint(draw):
        given_tau = stats.norm.logpdf(draw["mu"], means, (counts * draw["tau"]) ** -0.5)
        return (stats.gamma.logpdf(draw["tau"], shapes, scale=1 / rates) + given_tau).sum()

    marginal = stats.t(2 * shapes, means, np.sqrt(rates / shapes / counts))
    return Case(model, AMOUNTS, marginal, joint)


def linear_case(per_arm):
    rows = np.einsum("jk,jd->jkd", np.eye(3), U).reshape(3, 6) if per_arm else U
    precision = rows[LOG].T @ rows[LOG] / 1.5**2 + np.diag(np.resize([2, 0.5], rows.shape[1]) ** -2)
    covariance = np.linalg.inv(precision)
    theta = stats.multivariate_normal(covariance @ rows[LOG].T @ AMOUNTS / 1.5**2, covariance)
    marginal = stats.norm(rows @ theta.mean, np.sqrt(np.diag(rows @ covariance @ rows.T)))
    model = bb.GaussianLinear(1.5, [2, 0.5], per_arm)
    return Case(model, AMOUNTS, marginal, lambda draw: theta.logpdf(draw["theta"].ravel()))


def learnt_noise_case():
    rows = np.c_[U, np.ones(3)]
    precision = rows[LOG].T @ rows[LOG] + np.diag(np.array([2.0, 0.5, 100]) ** -2)
    covariance = np.linalg.inv(precision)
    mean = covariance @ rows[LOG].T @ AMOUNTS
    shape, rate = 1 + len(LOG) / 2, 1e-6 + (AMOUNTS @ AMOUNTS - mean @ precision @ mean) / 2

    def joint(draw):
        theta = stats.multivariate_normal(mean, covariance / draw["tau"])
        given_tau = theta.logpdf([*draw["theta"], draw["intercept"]])
        return stats.gamma.logpdf(draw["tau"], shape, scale=1 / rate) + given_tau

    scale = np.sqrt(rate / shape * np.diag(rows @ covariance @ rows.T))
    model = bb.GaussianLinear(None, [2, 0.5], intercept=True)
    return Case(model, AMOUNTS, stats.t(2 * shape, rows @ mean, scale), joint)


def process_case():
    kernel = 4 * np.exp(-((U[:, None] - U) ** 2).sum(axis=2) / 2 / 1.3**2)
    gain = kernel[:, LOG] @ np.linalg.inv(kernel[LOG][:, LOG] + 1.5**2 * np.eye(len(LOG)))
    mu = stats.multivariate_normal(1 + gain @ (AMOUNTS - 1), kernel - gain @ kernel[LOG])
    marginal, model = (
        stats.norm(mu.mean, np.diag(mu.cov) ** 0.5),
        bb.GaussianProcess("rbf", 1.3, 2, 1.5, 1),
    )
    return Case(model, AMOUNTS, marginal, lambda draw: mu.logpdf(draw["mu"]))


class Squashed:
    """The sigmoid of a normal, with the methods of a SciPy distribution."""

    def __init__(self, logit):
        self.logit, self.nodes = (
            logit,
            special.expit(logit.ppf(np.arange(0.5, 4000)[:, None] / 4000)),
        )

    def mean(self):
        return self.nodes.mean(axis=0)

    def std(self):
        return self.nodes.std(axis=0)

    def sf(self, x):
        return self.logit.sf(special.logit(x))

    def isf(self, tail):
        return special.expit(self.logit.isf(tail))


def logistic_case():
    """Laplace's approximation, which rows one by one reach only roughly between refits."""
    rows, theta = U[LOG], np.zeros(2)
    for _ in range(20):
        rates = special.expit(rows @ theta)
        covariance = np.linalg.inv((rows.T * rates * (1 - rates)) @ rows + np.eye(2) / 4)
        theta = theta + covariance @ (rows.T @ (BINARY - rates) - theta / 4)
    marginal = Squashed(stats.norm(U @ theta, np.sqrt(np.diag(U @ covariance @ U.T))))
    return Case(bb.LogisticLinear(2), BINARY, marginal, path_error=0.15)


def spike_slab_case():
    mixture = Enumeration(U[LOG], AMOUNTS / 4, noise=1.5, slab=[2, 0.5], inclusion=[0.4, 0.7])
    model = bb.SpikeSlabLinear(1.5, [2, 0.5], [0.4, 0.7])
    return Case(model, AMOUNTS / 4, mixture.of(U), mixture.logpdf)


def laplace_case(case):
    return case._replace(model=bb.Laplace(case.model), path_error=0.01)


def sampled(case, inference, **options):
    return case._replace(model=inference(case.model, **options), sampled=True)


TEXTBOOK = {
    "BetaBernoulli": beta_case(binarize=False),
    "BetaBernoulli-binarize": beta_case(binarize=True),
    "NormalNormal": normal_case(),
    "NormalGamma": normal_gamma_case(bb.NormalGamma(1, 0.5, 2, 3), 1, 0.5, 2, 3),
    "NormalGamma-reference": normal_gamma_case(bb.NormalGamma.reference(), 0, 0, -0.5, 0),
    "GammaPoisson": Case(
        bb.GammaPoisson(2, 0.5),
        COUNTS,
        stats.gamma(2 + by_arm(np.sum, COUNTS), scale=1 / (0.5 + N)),
    ),
    "GammaExponential": Case(
        bb.GammaExponential(3, 2), AMOUNTS, stats.invgamma(3 + N, scale=2 + by_arm(np.sum, AMOUNTS))
    ),
    "GaussianLinear": linear_case(per_arm=False),
    "GaussianLinear-per-arm": linear_case(per_arm=True),
    "GaussianLinear-learnt-noise": learnt_noise_case(),
    "GaussianProcess": process_case(),
    "SpikeSlabLinear": spike_slab_case(),
    "Discounted": normal_case()._replace(model=bb.Discounted(normal_case().model, 1)),
    "Outcomes": normal_case()._replace(model=bb.Outcomes(reward=normal_case().model)),
    "Utility": sampled(normal_case(), bb.Utility, utility=lambda reward: reward),
    "Gibbs": sampled(spike_slab_case(), bb.Gibbs, num_draws=250),
    "NUTS": sampled(normal_case(), bb.NUTS),
    "SMC": sampled(normal_case(), bb.SMC),
    "Laplace": laplace_case(linear_case(per_arm=True)),
    "LogisticLinear": logistic_case(),
}


def every_case():
    """A built-in model that has no textbook case is held to its own NumPyro definition."""
    covered = {type(case.model) for case in TEXTBOOK.values()}
    others = {n: kind() for n, kind in built_ins.inferences().items() if kind not in covered}
    return TEXTBOOK | {
        name: Case(model, BINARY, WeightedPrior(model, PLAYED, BINARY, ARMS), sampled=True)
        for name, model in others.items()
    }


CASES = every_case()
EXACT = [
    name
    for name, case in TEXTBOOK.items()
    if not (case.sampled or case.path_error) and callable(case.model) and name != "Outcomes"
]
exact_only = pytest.mark.parametrize("case", EXACT, indirect=True)


DEAR = ["Laplace", "LogisticLinear", "NUTS", "Outcomes", "Utility"]


@pytest.fixture(params=slow_unless(CASES, set(CASES) - set(DEAR), headline=DEAR))
def case(request):
    return CASES[request.param]


@pytest.fixture
def posterior(case):
    return bb.fit(0, case.model, PLAYED, case.reward)


def read(posterior):
    answers = (
        posterior.upper_quantile(ARMS, 0.05),
        posterior.mean(ARMS),
        posterior.sample(KEY, ARMS),
    )
    return jax.numpy.hstack([*answers, posterior.num_observations])


def assert_same(case, first, second):
    if case.sampled or case.path_error:
        # Equal in distribution: the quantiles, the means and the count, but not the one draw.
        each = case.slack if case.sampled else case.path_error * case.marginal.std()
        slack = np.concatenate([1.5 * each, each, [np.inf] * 3, [0.5]])
        assert (np.abs(np.asarray(first) - np.asarray(second)) < slack).all()
    else:
        # A process's root depends on the path to it, and so does the draw that one key gives.
        kept = [*range(6), 9] if isinstance(case.model, bb.GaussianProcess) else slice(None)
        first, second = (np.asarray(x)[..., kept] for x in (first, second))
        np.testing.assert_allclose(first, second, rtol=1e-4, atol=1e-5)


def latent(draw):
    return {name: x for name, x in draw.items() if name != "theta" or "slab" not in draw}


def test_quantiles_and_means_match_the_textbook(case, posterior):
    for tail in 0.975, 0.5, 0.05, 1e-4 if case.sampled else 1e-7:
        error = posterior.upper_quantile(ARMS, tail) - case.marginal.isf(tail)
        assert (np.abs(error) < case.slack).all()
    assert (np.abs(posterior.mean(ARMS) - case.marginal.mean()) < case.slack / 2).all()
    assert posterior.num_observations == len(LOG)


@exact_only
def test_log_joint_minus_log_posterior_is_constant(case, posterior):
    """The test above ties the update to the textbook; this one ties the NumPyro model to it."""
    draws = posterior.draws(1, 4000)
    first = {name: np.asarray(values[:20]) for name, values in draws.items()}
    log_joint = jax.jit(
        jax.vmap(lambda d: log_density(case.model, (PLAYED, case.reward), {}, latent(d))[0])
    )
    log_posterior = [case.log_posterior({k: v[i] for k, v in first.items()}) for i in range(20)]
    assert np.ptp(log_posterior) > 1
    assert np.ptp(log_joint(first) - np.array(log_posterior)) < 1e-3


@exact_only
def test_draws_have_no_mean_score_under_the_numpyro_model(case, posterior):
    def log_joint(smooth, draw):
        return log_density(case.model, (PLAYED, case.reward), {}, latent(draw) | smooth)[0]

    # The gradient of the log density averages 0 over the posterior. Weighting it by a function
    # that vanishes at the support's edge, here x(1 - x), keeps its variance finite.
    draws = posterior.draws(1, 4000)
    smooth = {name: x for name, x in latent(draws).items() if name != "included"}
    for name, score in jax.jit(jax.vmap(jax.grad(log_joint)))(smooth, draws).items():
        x = np.asarray(draws[name], float)
        assert_mean(x * (1 - x) * score + (1 - 2 * x), 0)


def test_samples_follow_the_posterior_and_are_joint(case, posterior):
    rows = ARMS.take([0, 1, 2, 0])
    samples = np.asarray(jax.vmap(lambda k: posterior.sample(k, rows))(jax.random.split(KEY, 4000)))
    for tail in 0.97, 0.8, 0.6, 0.3, 0.1, 0.01:
        # Mixtures have atoms, so the share above a quantile is taken from the exact posterior.
        edge = case.marginal.isf(tail) + 1e-6
        share = case.marginal.sf(edge)
        error = np.sqrt(share * (1 - share) / (400 if case.sampled else 4000))
        assert (np.abs((samples[:, :3] > edge).mean(axis=0) - share) < 4 * error).all()
    assert (samples[:, 0] == samples[:, 3]).all()


@pytest.mark.parametrize(
    "case",
    slow_unless(
        CASES,
        quick=[
            "BetaBernoulli",
            "NormalNormal",
            "NormalGamma",
            "GammaPoisson",
            "GammaExponential",
            "GaussianLinear",
            "SpikeSlabLinear",
        ],
        headline=["SMC", "Laplace", "Gibbs", "Discounted", "GaussianProcess"],
    ),
    indirect=True,
)
def test_eager_equals_compiled_equals_vmapped_without_recompiling(case):
    def answers(model, reward):
        return read(bb.fit(KEY, model, PLAYED, reward))

    compiled, other = jax.jit(answers), other_settings(case.model)
    assert_same(case, compiled(case.model, case.reward), answers(case.model, case.reward))
    with compilations() as seen:
        changed = compiled(other, case.reward[::-1])
    assert not seen

    both = jax.tree.map(
        lambda *x: np.stack(x), (case.model, case.reward), (other, case.reward[::-1])
    )
    assert_same(
        case, jax.jit(jax.vmap(answers))(*both), [answers(case.model, case.reward), changed]
    )


def test_one_by_one_equals_a_batch(case, posterior):
    single = case.model.prior(0, ARMS, len(LOG))
    for arm, reward in zip(LOG, case.reward, strict=True):
        single = single.update(0, ARMS.take(arm), reward)
    assert_same(case, read(single), read(posterior))


def test_summaries_equal_their_rows(case, posterior):
    means, variances = by_arm(np.mean, case.reward), by_arm(lambda r: r.var(ddof=1), case.reward)
    if getattr(case.model, "binarize", False) or isinstance(case.model, bb.Discounted):
        with pytest.raises(ValueError, match="one to a row"):
            bb.fit(0, case.model, ARMS, means, count=N, variance=variances)
        return
    summed = bb.fit(0, case.model, ARMS, means, count=N, variance=variances)
    assert_same(case, read(summed), read(posterior))


def test_half_of_twice_the_evidence_is_the_evidence(case, posterior):
    twice = posterior.update(1, PLAYED, case.reward)
    assert_same(case, read(twice.forget(0.5, key=2)), read(posterior))


@pytest.mark.parametrize(
    "case",
    slow_unless(
        ["NormalGamma", "GaussianLinear-per-arm", "SpikeSlabLinear", "GaussianProcess"],
        quick=["NormalGamma"],
        headline=["GaussianLinear-per-arm", "GaussianProcess"],
    ),
    indirect=True,
)
def test_a_new_arm_leaves_the_others_as_they_were(case, posterior):
    four = bb.Arms.from_features([*U, [1, 1]])
    grown = posterior.with_arms(0, four).upper_quantile(four, 0.05)
    refitted = bb.fit(0, case.model, four.take(LOG), case.reward).upper_quantile(four, 0.05)
    np.testing.assert_allclose(grown, refitted, rtol=1e-5)
    assert (np.abs(grown[:3] - case.marginal.isf(0.05)) < case.slack).all()


def test_padding_and_no_rows_change_nothing(case, posterior):
    assert_same(case, read(posterior.update(0, ARMS, [np.nan, 7, -1], count=0)), read(posterior))
    assert_same(case, read(posterior.update(0, ARMS.take([]), [])), read(posterior))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_reward_in_a_batch_is_refused_by_row(posterior, bad):
    with pytest.raises(ValueError, match=f"row 1 is {bad}"):
        posterior.update(0, ARMS, [1, bad, 1])


@pytest.mark.parametrize("tail", [0, 1, np.nan])
def test_a_tail_out_of_range_is_refused(posterior, tail):
    with pytest.raises(ValueError, match=f"tail is {tail}"):
        posterior.upper_quantile(ARMS, tail)


@exact_only
def test_it_follows_x64(case):
    with jax.enable_x64():
        means = jax.jit(lambda m, r: bb.fit(0, m, PLAYED, r).mean(ARMS))(case.model, case.reward)
    np.testing.assert_allclose(means, case.marginal.mean(), rtol=1e-12)


@pytest.mark.parametrize("name", ["NormalNormal", "GaussianLinear-per-arm"])
def test_numpyro_takes_a_model_as_it_is(name):
    model = CASES[name].model
    rewards = Predictive(model, num_samples=2000)(KEY, PLAYED)["reward"]
    assert_mean(rewards, model.prior(0, ARMS, 0).mean(PLAYED))


@pytest.mark.parametrize(
    "case", [name for name in EXACT if name != "SpikeSlabLinear"], indirect=True
)
def test_the_stated_deviation_is_the_textbooks(case, posterior):
    np.testing.assert_allclose(posterior.deviation(ARMS), case.marginal.std(), rtol=1e-4)
