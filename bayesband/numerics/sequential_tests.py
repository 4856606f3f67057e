"""Tests of whether the leading arm beats every other, for NumPy and JAX. Arms are the last axis."""

from typing import Any, NamedTuple

# The mixture's boundary is tightest where the data's precision is about so many times its own.
_TIGHTEST_RATIO = 8.0
_MIN_COUNT = 10


class Contrasts(NamedTuple):
    """The leader's lead over each arm.

    Attributes:
        is_leader: which arm has the highest mean.
        z_squared: the square of the lead in standard errors, or 0 while either has few rewards.
        count: the rewards that each of the two would need for this precision, if they had as many.
    """

    is_leader: Any
    z_squared: Any
    count: Any


def contrast_with_leader(counts: Any, means: Any, variances: Any) -> Contrasts:
    """Return the contrasts, given each arm's count, mean and sample variance.

    An arm with few or no successes shows too small a variance. So each is raised to that of the
    pair's rewards together, which is the right one if the two are equal.
    """
    xp = means.__array_namespace__()
    is_leader = xp.arange(means.shape[-1]) == means.argmax(axis=-1)[..., None]
    most, best, spread = (
        xp.where(is_leader, x, 0).sum(axis=-1, keepdims=True) for x in (counts, means, variances)
    )
    are_enough = xp.minimum(most, counts) >= _MIN_COUNT
    most, counts, lead = xp.maximum(most, 1), xp.maximum(counts, 1), best - means
    share = counts / (most + counts)
    pooled = (1 - share) * spread + share * variances + share * (1 - share) * lead**2
    own, other = xp.maximum(spread, pooled), xp.maximum(variances, pooled)
    error = xp.where(pooled > 0, own / most + other / counts, 1)
    return Contrasts(is_leader, xp.where(are_enough, lead**2 / error, 0), (own + other) / error)


def leader_wins_mixture_test(
    counts: Any, means: Any, variances: Any, alpha: Any, planned: Any
) -> Any:
    """Return whether the leader wins every normal mixture test, as `AlwaysValid` describes."""
    xp, num_arms = means.__array_namespace__(), means.shape[-1]
    found, num_pairs = contrast_with_leader(counts, means, variances), num_arms * (num_arms - 1) / 2
    r = _TIGHTEST_RATIO * found.count * num_arms / planned
    boundary = (1 + r) * (2 * xp.log(max(num_pairs, 1) / alpha) + xp.log1p(r))
    return (found.is_leader | (r * found.z_squared > boundary)).all(axis=-1) & (num_arms > 1)
