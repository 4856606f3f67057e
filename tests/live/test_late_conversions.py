import numpy as np
import pytest

from benchmarks.late_conversions import play_weeks

pytestmark = [pytest.mark.headline, pytest.mark.optimised]


def assert_at_least(values, least):
    """The mean is not clearly below `least`. The benchmark plays enough runs to put it above."""
    assert np.mean(values) > least - 2 * np.std(values, ddof=1) / np.sqrt(len(values))


def test_a_better_new_arm_soon_gets_the_traffic():
    runs = list(play_weeks(8, drifts=False))
    assert_at_least([run.first_week for run in runs], 0.6)
    assert_at_least([run.second_week for run in runs], 0.9)


def test_the_advice_holds_the_lift_under_a_drifting_base_rate():
    # At a coverage of 90%, fewer than five of eight would happen once in 200 times.
    assert sum(run.is_covered for run in play_weeks(8, drifts=True)) >= 5
