"""A model means what NumPyro says it means, or is refused."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpyro import handlers
from numpyro.contrib.control_flow import scan
from numpyro.infer.reparam import LocScaleReparam
from numpyro.infer.util import log_density, potential_energy

import bayesband as bb
from bayesband.core.observations import Observations, reweight
from bayesband.inference.density import Density
from bayesband.inference.pooling import ArmTotals, pool_rows
from bayesband.inference.tracing.latents import Position
from tests.support import compilations

ARMS = bb.Arms.from_features([[1.0, 0.2], [-0.5, 1.0], [0.3, 0.3]])
sample = numpyro.sample


def in_a_plate():
    with numpyro.plate("arm", 3):
        return sample("x", dist.Gamma(2, 2))


def by_a_scan():
    def step(last, _):
        x = sample("x", dist.Normal(last, 1))
        return x, x

    return scan(step, 0.0, None, length=3)[1]


def decentred():
    with handlers.reparam(config={"x": LocScaleReparam(0)}):
        return sample("x", dist.Normal(jnp.zeros(3), sample("spread", dist.HalfNormal(1))))


def with_a_past():
    x = sample("x", dist.Beta(1, 1).expand([3]))
    sample("last_year", dist.Binomial(10, x), obs=jnp.array([9, 1, 4]))
    return x


def with_a_penalty():
    x = sample("x", dist.Normal().expand([3]))
    numpyro.factor("penalty", -jnp.abs(jnp.diff(x)).sum())
    return x


PRIORS = {
    "plate": in_a_plate,
    "sample_shape": lambda: sample("x", dist.Normal(), sample_shape=(3,)),
    "simplex": lambda: sample("x", dist.Dirichlet(jnp.ones(3))),
    "moving support": lambda: sample(
        "x", dist.Uniform(0, sample("top", dist.Exponential(1), sample_shape=(3,)))
    ),
    "scan": by_a_scan,
    "reparam": decentred,
    "second observed site": with_a_past,
    "factor": with_a_penalty,
}


def within(handler):
    def observe(mu, y):
        with handler(mu, y):
            sample("reward", dist.Normal(mu, 0.7), obs=y)

    return observe


def censored(mu, y):
    with handlers.mask(mask=True if y is None else y < 2):
        sample("reward", dist.Exponential(jnp.exp(mu)), obs=y)
    if y is not None:
        numpyro.factor("cut", jnp.where(y < 2, 0, -2 * jnp.exp(mu)).sum())


def twice_seen(mu, y):
    sample("reward", dist.Poisson(jnp.exp(mu)), obs=y)
    sample("any", dist.Bernoulli(logits=mu), obs=None if y is None else 1.0 * (y > 1))


def changed(change):
    return lambda mu, y: sample(
        "reward", dist.Normal(mu, 0.5), obs=None if y is None else change(y)
    )


LIKELIHOODS = {
    "normal": changed(lambda y: y),
    "Poisson": lambda mu, y: sample("reward", dist.Poisson(jnp.exp(mu)), obs=y),
    "binomial": lambda mu, y: sample("reward", dist.Binomial(5, logits=mu), obs=y),
    "Student t": lambda mu, y: sample("reward", dist.StudentT(4, mu), obs=y),
    "logarithm": changed(jnp.log),
    "plate": within(lambda mu, y: numpyro.plate("row", len(mu))),
    "scale": within(lambda mu, y: handlers.scale(scale=0.3)),
    "mask": within(lambda mu, y: handlers.mask(mask=True if y is None else y != 2)),
    "censored": censored,
    "two sites": twice_seen,
}
TANGLED = {
    "centred": changed(lambda y: y - y.mean()),
    "running sum": changed(jnp.cumsum),
    "scaled by the rows": within(lambda mu, y: handlers.scale(scale=1 / len(mu))),
    "softmax": lambda mu, y: sample("reward", dist.Normal(jax.nn.softmax(mu)), obs=y),
}
EFFECTS = {
    "by arm": lambda x, arms: x[arms.index],
    "by features": lambda x, arms: arms.features @ x[:2] + x[2],
}


def built(prior, effect, observe):
    return lambda arms, reward=None: observe(EFFECTS[effect](PRIORS[prior](), arms), reward)


def check_against_numpyro(model, log):
    played, reward = ARMS.take([arm for arm, _ in log]), jnp.array([float(y) for _, y in log])
    engine = bb.NUTS(model).for_arms(ARMS)
    structure = engine.structure
    density, padding = Density(structure, engine.model), jnp.arange(len(log) + 3) % len(log)
    size = 1.0 * (jnp.arange(len(padding)) < len(log))
    rows = Observations(
        arm=played.index[padding],
        features=played.features[padding],
        count=size,
        mean=size * reward[padding],
        squares=0 * size,
    )

    @jax.jit
    @jax.vmap
    def both(free):
        position, blocks = Position(free, {}), pool_rows(structure, rows, 4)
        parameters = density.constrain(position)
        volume = density._programs.constrain(hyper=[], position=position)[1]
        ours, sizes = density.log_density(position, blocks), [x.size for x in structure.latents]
        parts = zip(structure.latents, jnp.split(free, np.cumsum(sizes)[:-1]), strict=True)
        unconstrained = {x.name: part.reshape(x.shape) for x, part in parts}
        theirs = log_density(model, (played, reward), {}, parameters)[0]
        if "scan" in str(jax.make_jaxpr(handlers.seed(model, 0))(played, reward)):
            return ours - volume, theirs, ours, ours
        return (
            ours - volume,
            theirs,
            ours,
            -potential_energy(model, (played, reward), {}, unconstrained),
        )

    found = np.asarray(
        both(np.random.default_rng(0).normal(size=(6, structure.num_coordinates)) / 2)
    )
    assert np.ptp(found[1]) > 0.1
    for ours, theirs in found[:2], found[2:]:
        # Pooling counts drops a term that no parameter enters.
        gap = ours - theirs - ((ours - theirs)[0] if structure.reward.family is dist.Poisson else 0)
        np.testing.assert_allclose(gap, 0, atol=1e-4 * (1 + np.abs(theirs).max()))


@settings(max_examples=8)
@given(
    st.sampled_from(list(PRIORS)),
    st.sampled_from(list(EFFECTS)),
    st.sampled_from([*LIKELIHOODS, *TANGLED]),
    st.lists(st.tuples(st.integers(0, 2), st.integers(1, 4)), min_size=2, max_size=12),
)
def test_the_density_is_numpyros_or_the_model_is_refused(prior, effect, likelihood, log):
    model = built(prior, effect, (LIKELIHOODS | TANGLED)[likelihood])
    if likelihood in TANGLED:
        with pytest.raises(ValueError, match="Let each row's term depend on that row alone"):
            bb.NUTS(model).for_arms(ARMS)
    else:
        check_against_numpyro(model, log)


@pytest.mark.headline
@pytest.mark.parametrize(("place", "likelihood"), list(enumerate(LIKELIHOODS)))
def test_every_idiom_is_read_as_numpyro_reads_it(place, likelihood):
    prior, effect = list(PRIORS)[place % len(PRIORS)], list(EFFECTS)[place % 2]
    log = [(0, 1), (1, 2), (0, 1), (2, 4), (0, 3), (1, 2), (2, 1)]
    check_against_numpyro(built(prior, effect, LIKELIHOODS[likelihood]), log)


def scaled(arms, reward=None, scale=1.0):
    sample("reward", dist.Normal(sample("mu", dist.Normal(0, scale)) + 0 * arms.index), obs=reward)


@pytest.mark.parametrize("bind", [partial, jax.tree_util.Partial])
def test_hyper_parameters_are_leaves_and_share_one_reading(bind):
    first = bb.SMC(bind(scaled, scale=1.0)).for_arms(ARMS)
    with compilations() as seen:
        second = bb.SMC(bind(scaled, scale=5.0)).for_arms(ARMS)
    assert not seen
    assert jax.tree.structure(first) == jax.tree.structure(second)
    assert jax.tree.leaves(second) == [5.0]


@pytest.mark.parametrize("at_once", [1, 6])
def test_totals_by_arm_are_those_of_the_rows_until_features_change(at_once):
    structure = bb.SMC(bb.GaussianLinear()).for_arms(ARMS).structure
    log, reward = np.array([0, 2, 0, 0, 2, 0]), np.array([1, 5, 2, 4, 6, 9.0])
    rows = Observations(
        arm=jnp.asarray(log),
        features=ARMS.features[log],
        count=jnp.ones(6),
        mean=jnp.asarray(reward),
        squares=jnp.zeros(6),
    )
    totals, plus = (
        ArmTotals.of(structure, reweight(rows, 0)),
        jax.jit(ArmTotals.update, static_argnums=1),
    )
    for first in range(0, 6, at_once):
        totals = plus(totals, structure, jax.tree.map(lambda x, i=first: x[i : i + at_once], rows))
    found = totals.rows.count, totals.rows.mean, totals.rows.squares
    np.testing.assert_allclose(found, [[4, 0, 2], [4, 0, 5.5], [38, 0, 0.5]], atol=1e-5)
    assert totals.is_complete
    moved = jax.tree.map(lambda x: x[:at_once], rows._replace(features=rows.features + 1))
    assert not plus(totals, structure, moved).is_complete
