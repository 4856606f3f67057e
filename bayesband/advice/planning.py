"""Planning a test of conversion rates: its sample size, and how some designs would fare.

Users within a day are alike, so a simulated day is one binomial draw for each arm. The work then
does not depend on the traffic.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesband.numerics.sequential_tests import contrast_with_leader, leader_wins_mixture_test

ALPHA, POWER, PEEKING_LEVEL = 0.05, 0.8, 0.95
_Z, _Z_POWER = special.ndtri(1 - ALPHA / 2), special.ndtri(POWER)
# A long test of many arms is simulated fewer times, so that the answer still comes in seconds.
_MIN_RUNS, _MAX_RUNS, _MAX_ARM_DAYS = 500, 10_000, 600_000
_GRID = np.linspace(0, 1, 24)


class Test(NamedTuple):
    """A planned test, in which the last arm has the `lift` and all the others the `rate`."""

    rate: float
    lift: float
    per_day: int
    days: int
    arms: int

    @property
    def num_runs(self) -> int:
        """How many times it is simulated."""
        return max(_MIN_RUNS, min(_MAX_RUNS, _MAX_ARM_DAYS // (self.days * self.arms)))


class Design(NamedTuple):
    """How a design fares.

    Attributes:
        name: its name.
        power: how often it names the better arm.
        false_winner: how often it names any, if all are equal.
        days: its mean length.
        lost: the mean conversions that it loses over all the days, against always showing the
            better arm. A named winner gets all the traffic that is left.
        power_by_day: `float[days]`, the power by the end of each day.
        false_winner_by_day: `float[days]`, likewise.
    """

    name: str
    power: float
    false_winner: float
    days: float
    lost: float
    power_by_day: np.ndarray
    false_winner_by_day: np.ndarray


class _Counts(NamedTuple):
    """`int[runs, arms]`, the users and the conversions so far."""

    users: np.ndarray
    won: np.ndarray

    def statistics(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        means = self.won / np.maximum(self.users, 1)
        return self.users, means, means * (1 - means) * self.users / np.maximum(self.users - 1, 1)


def find_sample_size(rate: float, lift: float) -> int:
    """Return the users that each of two arms needs, at 5% two-sided and a power of 0.8."""
    other, middle = rate * (1 + lift), rate * (1 + lift / 2)
    null, apart = 2 * middle * (1 - middle), rate * (1 - rate) + other * (1 - other)
    return math.ceil((_Z * math.sqrt(null) + _Z_POWER * math.sqrt(apart)) ** 2 / (rate * lift) ** 2)


def compare_designs(test: Test, seed: int = 0) -> list[Design]:
    """Simulate each design with the lift, and without it."""

    def is_significant(counts: _Counts, day: int) -> np.ndarray:
        found = contrast_with_leader(*counts.statistics())
        return (day == test.days) & (found.is_leader | (found.z_squared > _Z**2)).all(axis=-1)

    def is_always_valid(counts: _Counts, day: int) -> np.ndarray:
        return leader_wins_mixture_test(*counts.statistics(), ALPHA, test.per_day * test.days)

    def is_probably_best(counts: _Counts, day: int) -> np.ndarray:
        return _find_probability_best(counts).max(axis=-1) > PEEKING_LEVEL

    def ends_probably_best(counts: _Counts, day: int) -> np.ndarray:
        return (
            is_probably_best(counts, day) if day == test.days else np.zeros(len(counts.won), bool)
        )

    designs = {
        "fixed": (is_significant, False),
        "sequential": (is_always_valid, False),
        "thompson": (ends_probably_best, True),
        "peeking": (is_probably_best, False),
    }
    # With a negative lift a lower rate is better, so the other users count as the conversions.
    rate, gap = test.rate if test.lift > 0 else 1 - test.rate, abs(test.rate * test.lift)
    equal, is_last = np.full(test.arms, rate), np.arange(test.arms) == test.arms - 1
    found = []
    for name, design in designs.items():
        rng, days = np.random.default_rng(seed), np.arange(1, test.days + 1)[:, None]
        ends, winners, worse = _simulate(rng, test, equal + gap * is_last, *design)
        null_ends, null_winners, _ = _simulate(rng, test, equal, *design)
        is_right = winners == test.arms - 1
        power = ((ends <= days) & is_right).mean(axis=1)
        false_winner = ((null_ends <= days) & (null_winners >= 0)).mean(axis=1)
        lost = gap * np.mean(worse + ~is_right * (test.days - ends) * float(test.per_day))
        found.append(
            Design(name, power[-1], false_winner[-1], ends.mean(), lost, power, false_winner)
        )
    return found


def _simulate(
    rng: np.random.Generator,
    test: Test,
    rates: np.ndarray,
    stops: Callable[[_Counts, int], np.ndarray],
    adapts: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each run's last day, its winner or -1, and its users outside the last arm."""
    users, won = np.zeros((2, test.num_runs, test.arms), np.int64)
    ends, winners = np.full(test.num_runs, test.days), np.full(test.num_runs, -1)
    for day in range(1, test.days + 1):
        (live,) = np.nonzero(winners < 0)
        shares = np.full((len(live), test.arms), 1 / test.arms)
        if adapts:
            shares = _find_probability_best(_Counts(users[live], won[live]))
        shown = rng.multinomial(test.per_day, shares)
        users[live] += shown
        won[live] += rng.binomial(shown, rates)
        done = live[stops(_Counts(users[live], won[live]), day)]
        ends[done], winners[done] = day, (won[done] / np.maximum(users[done], 1)).argmax(axis=1)
    return ends, winners, users[:, :-1].sum(axis=1)


def _find_probability_best(counts: _Counts) -> np.ndarray:
    """Return each arm's probability of being best under uniform priors, with normal log odds."""
    won, lost = counts.won + 1.0, counts.users - counts.won + 1.0
    # These are close to the digamma and trigamma functions from 1 on.
    centre = np.log((won - 0.5) / (lost - 0.5))
    scale = np.sqrt(1 / (won - 0.4) + 1 / (lost - 0.4))
    if centre.shape[1] == 2:
        return special.ndtr((centre - centre[:, ::-1]) / np.hypot(scale, scale[:, ::-1]))
    # The grid is finest where the largest begins, as in `numerics/maximum.py`.
    lowest = centre - 3.5 * scale
    start = lowest.max(axis=1, keepdims=True)
    width = 3.5 * np.take_along_axis(scale, lowest.argmax(axis=1)[:, None], axis=1)
    span = (centre + 3.5 * scale).max(axis=1, keepdims=True) - start
    grid = start + width * np.sinh(np.arcsinh(span / width) * _GRID)
    log_below = special.log_ndtr((grid[:, None] - centre[..., None]) / scale[..., None])
    rises = np.diff(log_below)
    shares = (rises * (np.diff(np.exp(log_below.sum(axis=1))) / rises.sum(axis=1))[:, None]).sum(-1)
    return shares / shares.sum(axis=1, keepdims=True)
