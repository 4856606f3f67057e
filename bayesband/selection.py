"""Selectors, which turn a round's scores into several rows."""

import jax
import jax.numpy as jnp
from jax import Array

from bayesband.abilities import PolicyAbility
from bayesband.arms import Arms, availability
from bayesband.checks import Key, as_key, as_size
from bayesband.frozen import Frozen, static
from bayesband.numerics.arrays import as_float
from bayesband.numerics.highest import highest
from bayesband.numerics.noise import Noise

_MOST_PICKED_IN_TURN = 8


class TopK(Frozen):
    """The `k` available rows of highest score, best first. If there are fewer, -1 pads.

    On one Thompson draw this is the multiple-play rule of Komiyama, Honda and Nakagawa (2015). In a
    game or an agent ties are broken at random.

    >>> import bayesband as bb
    >>> bb.TopK(2)([0.1, 0.7, 0.4], bb.Arms.independent(3)).tolist()
    [1, 2]
    """

    k: int = static()

    def __post_init__(self) -> None:
        self._set(k=as_size(self._name("k"), self.k))

    def __call__(self, scores: Array, arms: Arms) -> Array:
        return self.with_ties(0, scores, arms)

    def with_ties(self, key: Key, scores: Array, arms: Arms) -> Array:
        """All -1 if an available row's score is NaN."""
        self.require_rows(len(arms.index))
        return _top_rows(as_key(key), as_float(scores), availability(arms), self.k)

    def require_rows(self, num_rows: int) -> None:
        if self.k > num_rows:
            raise ValueError(f"k is {self.k}, but only {num_rows} rows are on offer. Lower it.")


def require_full_ranking(policy: object, k: int) -> None:
    if k > 1 and PolicyAbility.ranks_only_first.of(policy):
        raise ValueError(
            f"{type(policy).__name__}'s scores rank only the first place, so it cannot fill {k}. "
            "Use a policy such as Thompson, BayesUCB or KLUCB."
        )


@jax.jit(static_argnames="k")
def _top_rows(key: Array, scores: Array, available: Array, k: int) -> Array:
    places = jnp.arange(len(scores))
    if k > _MOST_PICKED_IN_TURN:
        lots = Noise.of(key, scores.shape).bits()
        order = jax.lax.sort((~available, -scores, lots, places), num_keys=3)[-1][:k]
        return jnp.where(available[order] & ~(jnp.isnan(scores) & available).any(), order, -1)
    rows, seed = [], Noise.of(key).bits()
    for _ in range(k):
        rows.append(highest(scores, available, seed))
        available &= places != rows[-1]
    return jnp.stack(rows)
