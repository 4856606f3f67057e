"""The one record that holds observations, wherever they are passed, stored or summarised.

It imports no JAX, so that `advice` can use it too. `pytrees.py` registers it as a pytree.
"""

import dataclasses
from typing import Any, Self

from bayesband.numerics.saved_names import saved_as


@saved_as("arm", "features", "size", "mean", "squares", "total", "propensity", "outcomes")
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Observations:
    """Rows of evidence, each of which summarises `count` rewards of one arm.

    It is a pytree and not a tuple, so its columns are read by name and more can be added. A column
    that its holder does not need is None. `read_observations` fills in neither `propensity`
    nor `outcomes`.

    Attributes:
        arm: `int[n]`, the arm of each row.
        features: `float[n, d]`, each row's features, or None if the arms have none.
        count: `float[n]`, how many rewards each row stands for. A row with a count of 0 is padding.
            None means that each row is a single reward.
        mean: `float[n]`, the mean of each row's rewards. It is NaN for a bad row that compiled
            code could not refuse.
        squares: `float[n]`, the sum of squared deviations of each row's rewards from its mean.
        total: `float[n]`, the sum of each row's rewards. It is exact where they are whole numbers,
            which `count * mean` need not be.
        propensity: `float[n]`, the probability with which each row was chosen.
        outcomes: for each further outcome by name, `float[n]`, its mean in each row. It is None
            if there are none.
        num_arms: how many arms there are in all.
    """

    arm: Any
    features: Any = None
    count: Any = None
    mean: Any
    squares: Any = None
    total: Any = None
    propensity: Any = None
    outcomes: Any = None
    num_arms: int | None = dataclasses.field(default=None, metadata={"static": True})

    @property
    def variance(self) -> Any:
        """`float[n]`, each row's sample variance (ddof 1), or None if `squares` is None."""
        return None if self.squares is None else self.squares / (self.count - 1).clip(min=1)

    def _replace(self, **columns: Any) -> Self:
        return dataclasses.replace(self, **columns)


def observations_of(played: Any, reward: Any, **columns: Any) -> Observations:
    """Return the unchecked record of the rows `played`, an `Arms`, which paid `reward`."""
    return Observations(
        arm=played.index, features=played.features, mean=reward, num_arms=played.num_arms, **columns
    )


def for_storage(rows: Observations, features: Any) -> Observations:
    """Return the columns that are kept for refitting, with these `features`.

    The mean is kept and not the total, so that discounting never rounds a reward. The number of
    arms is dropped, so that stored rows stay valid when an arm is added.
    """
    return rows._replace(features=features, total=None, propensity=None, num_arms=None)


def reweight(rows: Observations, weight: Any) -> Observations:
    """Return stored rows whose evidence counts for `weight` times as much."""
    return rows._replace(count=rows.count * weight, squares=rows.squares * weight)
