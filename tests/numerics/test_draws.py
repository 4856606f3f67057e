import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from bayesband.numerics.gamma_draws import beta_draws, gamma_shifts, shift_at_score
from bayesband.numerics.noise import Noise
from tests.support import KEY, assert_mean

SIZE = 50_000


@pytest.mark.parametrize("x64", [False, True])
def test_the_bits_are_those_of_jaxs_own_cipher(x64):
    keys = jax.random.split(KEY, 5)
    with jax.enable_x64(x64), jax.threefry_partitionable(True):
        got = jax.vmap(lambda key: Noise.of(key, (2, 3)).bits())(keys)
        assert (got == jax.vmap(lambda key: jax.random.bits(key, (2, 3)))(keys)).all()


def test_streams_are_independent_and_well_distributed():
    noise = Noise.of(KEY, (SIZE,))
    uniform, normal = np.asarray(noise.uniform()), np.asarray(noise.normal(stream=1))
    assert stats.kstest(uniform, "uniform").pvalue > 1e-3
    assert stats.kstest(normal, "norm").pvalue > 1e-3
    assert_mean((uniform - 0.5) * normal, 0)


@pytest.mark.optimised
def test_the_gamma_expansion_matches_scipy():
    shape = np.concatenate([np.linspace(1, 4, 61), np.geomspace(4, 1e5, 60)])[:, None]
    z = np.linspace(-5.3, 5.3, 401)
    below = special.gammainc(shape, shape * np.exp(np.asarray(shift_at_score(shape, z), float)))
    assert np.abs(below - special.ndtr(z)).max() < 1e-4
    assert np.abs(special.ndtri(below) - z).max() < 0.005


def test_gamma_draws_of_any_shape():
    shapes = np.array([0.001, 0.5, 1, 2.5, 1e9])
    shifts = np.asarray(
        jax.jit(gamma_shifts)(Noise.of(KEY, (len(shapes), SIZE)), jnp.tile(shapes[:, None], SIZE)),
        float,
    )
    for shape, shift in zip(shapes, shifts, strict=True):
        assert stats.kstest(shift + np.log(shape), stats.loggamma(shape).cdf).pvalue > 1e-3


def test_beta_draws_of_any_shapes_and_whatever_their_neighbours():
    shapes = np.array([[0.5, 0.5], [0.2, 3], [1, 1], [2, 500], [3e7, 1e9]])
    draw = jax.jit(
        jax.vmap(lambda key, a, b: beta_draws(Noise.of(key, a.shape), a, b), (0, None, None))
    )
    draws = np.asarray(draw(jax.random.split(KEY, SIZE), *shapes.T))
    for (a, b), values in zip(shapes, draws.T, strict=True):
        assert stats.kstest(values, stats.beta(a, b).cdf).pvalue > 1e-3
    none_small = draw(jax.random.split(KEY, SIZE), *np.maximum(shapes, 1).T)
    assert (none_small[:, 2:] == draws[:, 2:]).all()
