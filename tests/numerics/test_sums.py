import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bayesband.numerics.sums import add_dithered


@pytest.mark.optimised
def test_dithered_terms_add_up_though_each_is_below_the_last_digit():
    start, term = np.float32([1.5, -300, 1e-3, 0.7]), np.float32([1e-8, 2e-6, -3e-12, 0])

    def add(number, total):
        return add_dithered(total, term, number.astype(jnp.uint32))

    assert (start + term == start).all()
    total = np.asarray(jax.lax.fori_loop(0, 100_000, add, start))
    np.testing.assert_allclose(total - start, 100_000 * term, rtol=0.005)
