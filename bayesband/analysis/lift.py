"""Lift over a control, from joint draws of the arms' means."""

import numpy as np

COLUMNS = "lift", "lift_lower", "lift_upper", "probability_beats_control"
_NEGLIGIBLE = 1e-3


def lift_columns(draws: np.ndarray, control: int) -> dict[str, np.ndarray]:
    """From `draws[draw, arm]`: the median and central 95% interval of mean/control − 1.

    They are NaN for the control, and for all arms if the control's mean may be zero.
    """
    base = draws[:, control, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        lifts = np.quantile(draws / base - 1, [0.5, 0.025, 0.975], axis=0)
    if min(np.mean(base <= 0), np.mean(base >= 0)) > _NEGLIGIBLE:
        lifts[:] = np.nan
    figures = np.vstack([lifts, np.mean(draws > base, axis=0) + np.mean(draws == base, axis=0) / 2])
    figures[:, control] = np.nan
    figures[:, ~np.isfinite(draws + base).all(axis=0)] = np.nan
    return dict(zip(COLUMNS, figures, strict=True))
