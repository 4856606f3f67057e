import jax
import numpy as np
import pytest

from bayesband.numerics import stacks


@stacks.stack_last
def multiply_every_way(left, right, vector):
    return (
        stacks.multiply(left, right),
        stacks.cross(right, right),
        stacks.transform(left, vector),
        stacks.combine(vector, right),
    )


@pytest.mark.parametrize("size", [3, 30, 40])
def test_products_equal_numpys_on_the_host_compiled_and_in_a_batch(size):
    rng = np.random.default_rng(0)
    left, vector = rng.normal(size=(8, 2, 5, size)), rng.normal(size=(8, 2, size))
    right = rng.normal(size=(2, size, size + 1))
    expected = (
        left @ right,
        np.broadcast_to(right.mT @ right, (8, 2, size + 1, size + 1)),
        np.einsum("rsik,rsk->rsi", left, vector),
        np.einsum("rsk,skj->rsj", vector, right),
    )
    batch = jax.jit(jax.vmap(multiply_every_way, (0, None, 0)))(left, right, vector)
    ways = multiply_every_way, jax.jit(multiply_every_way)
    singles = zip(*(way(left[0], right, vector[0]) for way in ways), strict=True)
    for want, batched, (on_host, compiled) in zip(expected, batch, singles, strict=True):
        np.testing.assert_allclose(batched, want, atol=1e-4)
        np.testing.assert_allclose([on_host, compiled], [want[0]] * 2, atol=1e-4)
