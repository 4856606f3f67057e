import jax
import numpy as np
import pytest

from bayesband.numerics.backend import xp
from bayesband.numerics.tiles import Tiles


def sum_and_count(group, is_used, values, num_groups):
    def term(_, rows):
        return xp.where(rows >= 0, values[rows], 0).sum(axis=1), (rows >= 0).sum(axis=1) * 1.0

    start = xp.zeros(num_groups), xp.zeros(num_groups)
    return Tiles.of(group, is_used, num_groups).sum_by_group(term, start, 1)


@pytest.mark.parametrize(("size", "num_groups"), [(5, 1), (640, 1), (70, 100), (3000, 3)])
def test_each_used_row_is_summed_once_within_its_group(size, num_groups):
    rng = np.random.default_rng(0)
    group = np.minimum(rng.geometric(0.5, (4, size)) - 1, num_groups - 1)
    is_used, values = rng.random((4, size)) < np.c_[[0, 0.1, 0.9, 1]], rng.random((4, size))
    batch = jax.vmap(lambda *args: sum_and_count(*args, num_groups))
    compiled = np.stack(jax.jit(batch)(group, is_used, values), axis=1)
    for run, used in enumerate(is_used):
        expected = [np.bincount(group[run], x, num_groups) for x in (values[run] * used, used)]
        np.testing.assert_allclose(compiled[run], expected, rtol=1e-5)
        np.testing.assert_allclose(
            sum_and_count(group[run], used, values[run], num_groups), expected
        )
