"""The engines' diagnostics, measured as detectors.

Hard models have exact answers by quadrature or enumeration. A fit is wrong if a mean reward is over
one posterior standard deviation off, and it is flagged if it warns, is refused or is marked. The
gallery's models, each under the engine that the manual recommends, give the rate of false alarms.
"""

import functools
import runpy
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import special, stats

import bayesband as bb
from benchmarks.timing import print_header, print_row

GALLERY = Path(__file__).parents[1] / "models"


class Problem(NamedTuple):
    """A model, its rows, and the exact mean and standard deviation of the means of `arms`."""

    model: Any
    played: bb.Arms
    reward: np.ndarray
    count: Any
    arms: bb.Arms
    mean: np.ndarray
    deviation: np.ndarray


def mix(log_weights, means, variances=0):
    """Return the mean and standard deviation of a mixture, whose components are the first axis."""
    weights = special.softmax(log_weights)
    mean = weights @ means
    return mean, np.sqrt(weights @ (variances + (means - mean) ** 2))


def change_point(arms, reward=None):
    tau = numpyro.sample("tau", dist.Uniform(0, 1000))
    level = numpyro.sample("level", dist.Normal(0, 3).expand([2, arms.num_arms]))
    mean = jnp.where(arms.features[:, 0] < tau, level[0, arms.index], level[1, arms.index])
    numpyro.sample("reward", dist.Normal(mean, 1), obs=reward)


def make_change_point(rng):
    time, arm = np.arange(300), np.arange(300) % 2
    reward = rng.normal(np.where(time < 240, 1 - arm, (1 + arm) / 3))
    # The first k rows are before the change. Only k = 301 leaves time 300 before it too.
    is_before = time < np.arange(1, 302)[:, None]
    rows = np.stack([is_before, ~is_before], axis=1)[:, :, None] & (arm == np.arange(2)[:, None])
    precision, total = 1 / 9 + rows.sum(axis=-1), rows @ reward
    evidence = (total**2 / precision - np.log(precision)).sum(axis=(1, 2)) / 2
    evidence[-1] += np.log(700)
    now = np.arange(301), 1 * (np.arange(301) < 300)
    exact = mix(evidence, (total / precision)[now], 1 / precision[now])
    played, arms = bb.Arms(arm, 2, time[:, None]), bb.Arms([0, 1], 2, [[300], [300]])
    return Problem(change_point, played, reward, None, arms, *exact)


def two_modes(arms, reward=None):
    x = numpyro.sample("x", dist.Normal(0.5, 1))
    mean = jnp.where(arms.index == 0, x**2, x)
    numpyro.sample("reward", dist.Normal(mean, jnp.where(arms.index == 0, 0.2, 3)), obs=reward)


def make_two_modes(rng):
    truth, arm, x = rng.choice([-2, 2]), np.repeat([0, 1], [20, 4]), np.linspace(-4, 4, 16001)
    scale = np.where(arm == 0, 0.2, 3)
    reward, means = rng.normal(np.where(arm == 0, truth**2, truth), scale), np.c_[x**2, x]
    log_density = stats.norm.logpdf(x, 0.5) + stats.norm.logpdf(reward, means[:, arm], scale).sum(1)
    arms = bb.Arms.independent(2)
    return Problem(two_modes, arms.take(arm), reward, None, arms, *mix(log_density, means))


def centred(arms, reward=None):
    spread = numpyro.sample("spread", dist.LogNormal(-1, 1))
    mu = numpyro.sample("mu", dist.Normal(0, spread).expand([arms.num_arms]))
    numpyro.sample("reward", dist.Normal(mu[arms.index], 1), obs=reward)


def non_centred(arms, reward=None):
    spread = numpyro.sample("spread", dist.LogNormal(-1, 1))
    mu = spread * numpyro.sample("offset", dist.Normal().expand([arms.num_arms]))
    numpyro.sample("reward", dist.Normal(mu[arms.index], 1), obs=reward)


def make_funnel(model, num_arms, rng):
    arms, log_spread = bb.Arms.independent(num_arms), np.linspace(-7, 4, 1101)
    reward = rng.normal(0, np.hypot(1, rng.lognormal(-1, 1)), num_arms)
    variance = np.exp(2 * log_spread)[:, None]
    log_density = stats.norm.logpdf(reward, 0, np.sqrt(1 + variance)).sum(axis=1)
    shrinkage = variance / (1 + variance)
    exact = mix(log_density + stats.norm.logpdf(log_spread, -1), shrinkage * reward, shrinkage)
    return Problem(model, arms, reward, None, arms, *exact)


def logistic(arms, reward=None):
    theta = numpyro.sample("theta", dist.Normal(0, 20).expand([2]))
    numpyro.sample("reward", dist.Bernoulli(logits=arms.features @ theta), obs=reward)


def make_separation(rng):
    features = np.c_[np.ones(24), rng.normal(size=24)]
    reward, grid = 1.0 * (features[:, 1] > 0), np.linspace(-90, 90, 361)
    theta = np.stack(np.meshgrid(grid, grid), axis=-1).reshape(-1, 2)
    log_density = special.log_expit((2 * reward - 1) * (theta @ features.T)).sum(axis=1)
    log_density += stats.norm.logpdf(theta, 0, 20).sum(axis=1)
    asked = np.array([[1, -0.5], [1, 0.1], [1, 0.5]])
    exact = mix(log_density, special.expit(theta @ asked.T))
    played, arms = bb.Arms([0] * 24, 1, features), bb.Arms([0] * 3, 1, asked)
    return Problem(logistic, played, reward, None, arms, *exact)


def vague_logits(arms, reward=None):
    logit = numpyro.sample("logit", dist.Normal(0, 10).expand([arms.num_arms]))
    numpyro.sample("reward", dist.Bernoulli(logits=logit[arms.index]), obs=reward)


def make_huge_counts(rng):
    count = 10 ** rng.integers(3, 9, size=4)
    won, arms = rng.binomial(count, 10 ** rng.uniform(-6, -1, size=4)), bb.Arms.independent(4)
    exact = []
    for wins, trials in zip(won, count, strict=True):
        steps = np.linspace(-1, 1, 8001) * (40 if wins < 9 else 10 / np.sqrt(wins))
        logit = special.logit((wins + 0.5) / trials) + steps
        log_density = wins * special.log_expit(logit) + (trials - wins) * special.log_expit(-logit)
        exact.append(mix(log_density + stats.norm.logpdf(logit, 0, 10), special.expit(logit)))
    return Problem(vague_logits, arms, won / count, count, arms, *np.transpose(exact))


PROBLEMS = {
    "a change point": make_change_point,
    "two modes": make_two_modes,
    "a centred funnel": functools.partial(make_funnel, centred, 8),
    "a non-centred funnel": functools.partial(make_funnel, non_centred, 40),
    "separation": make_separation,
    "huge counts": make_huge_counts,
}


def fit_eagerly(engine, seed, problem, outcomes=None):
    """Return the means, or None after a refusal, and whether the fit was flagged."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            posterior = bb.fit(
                seed, engine, problem.played, problem.reward, count=problem.count, outcomes=outcomes
            )
        except ValueError:
            return None, True
    return posterior.mean(problem.arms), any(x.category is UserWarning for x in caught)


@jax.jit
def _fit_row_by_row(engine, key, played, reward, count, arms):
    def update(posterior, row):
        key, position = row
        rows = played.take(position), reward[position]
        return posterior.update(key, *rows, count=count[position]), None

    length = len(reward)
    rows = jax.random.split(key, length), jnp.arange(length)
    posterior, _ = jax.lax.scan(update, engine.prior(key, played, length), rows)
    return posterior.mean(arms), posterior.health.troubled


def fit_as_in_a_game(engine, seed, problem):
    """Take in the rows one by one in compiled code, where a fit cannot be tried again."""
    count = np.ones(len(problem.reward)) if problem.count is None else 1.0 * problem.count
    rows = problem.played, problem.reward, count
    return _fit_row_by_row(engine, jax.random.key(seed), *rows, problem.arms)


WAYS = {
    "`SMC`, eagerly": (bb.SMC, fit_eagerly),
    "`SMC`, as in a game": (bb.SMC, fit_as_in_a_game),
    "`Laplace`": (bb.Laplace, fit_eagerly),
    "`NUTS`": (bb.NUTS, fit_eagerly),
}


def run_problem(way, name, num_fits):
    """Return `float[num_fits]`, the errors in standard deviations, and which fits were flagged."""
    kind, fit = WAYS[way]
    problems = [PROBLEMS[name](np.random.default_rng(seed)) for seed in range(num_fits)]
    engine, errors, flags = kind(problems[0].model).for_arms(problems[0].played), [], []
    for seed, problem in enumerate(problems):
        means, is_flagged = fit(engine, seed, problem)
        error = np.inf if means is None else np.abs(means - problem.mean) / problem.deviation
        errors.append(np.max(np.nan_to_num(error, nan=np.inf)))
        flags.append(bool(is_flagged))
    return np.array(errors), np.array(flags)


def recommend(name, model):
    """Return the inference that docs/engines.md recommends for a model of the gallery."""
    if name == "horseshoe":
        return bb.NUTS(model, target_accept_prob=0.99)
    return bb.Laplace(model) if name == "neural_net" else bb.SMC(model)


def count_false_alarms(name, num_fits, num_rows=60):
    """Return how many fits of a gallery model to data from its own prior are flagged."""
    model, rng = runpy.run_path(GALLERY / f"{name}.py")["model"], np.random.default_rng(0)
    arms = bb.Arms.from_features(np.c_[rng.normal(size=(6, 2)), np.ones(6)])
    played = arms.take(np.arange(num_rows) % 6)
    env, engine = bb.envs.FromModel(model, played), recommend(name, model).for_arms(played)
    draw = jax.jit(lambda key: env.step(jax.random.fold_in(key, 1), env.init(key, 1), 1)[1])
    flags = []
    for seed in range(num_fits):
        drawn = draw(jax.random.key(seed))
        problem = Problem(model, played, drawn.rewards, None, arms, None, None)
        flags.append(fit_eagerly(engine, seed, problem, drawn.outcomes)[1])
    return sum(flags)


def report_laplaces_regret():
    """Print what Laplace costs on rare clicks, where the exact posterior is skewed."""
    model, env = bb.BetaBernoulli(), bb.envs.Bernoulli(np.linspace(0.02, 0.1, 5))
    for kind in bb.Thompson, bb.BayesUCB:
        policies = {"Laplace": kind(bb.Laplace(model)), "exact": kind(model)}
        with warnings.catch_warnings(action="ignore"):
            ours, exact = bb.compare(0, policies, env, horizon=1000, num_runs=400).values()
        excess = np.asarray((ours.final_regret - exact.final_regret) / exact.final_regret.mean())
        print(
            f"Under {kind.__name__}, Laplace has {excess.mean():.0%} ± {stats.sem(excess):.0%} "
            f"more regret, and {ours.health.troubled.mean():.0%} of its runs are marked."
        )


def report(num_fits=20):
    print_header("engine", "fits", "wrong", "of those, flagged", "of the others, flagged")
    for way in WAYS:
        # A jump has no gradient, so NUTS builds its deepest trees there, for a minute a fit.
        chosen = [name for name in PROBLEMS if (way, name) != ("`NUTS`", "a change point")]
        errors, flags = np.hstack([run_problem(way, name, num_fits) for name in chosen])
        wrong, flags = errors > 1, flags > 0
        print_row(way, len(errors), wrong.sum(), flags[wrong].sum(), flags[~wrong].sum())
    names = sorted(path.stem for path in GALLERY.glob("*.py"))
    alarms = {name: count_false_alarms(name, num_fits) for name in names}
    flagged = {name: number for name, number in alarms.items() if number}
    print(f"\nOf {num_fits * len(names)} fits of the gallery, these were flagged: {flagged}.")
    report_laplaces_regret()
