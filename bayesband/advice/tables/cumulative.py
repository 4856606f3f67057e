"""Rows that hold running totals."""

import numpy as np

from bayesband.advice.request import quoted
from bayesband.advice.tables.log import Log
from bayesband.advice.tables.sheet import encode
from bayesband.advice.tables.strata import cross

_MIN_ROWS_AN_ARM = 3


def take_increments(log: Log, columns: list[int]) -> Log:
    """Return the log of what each row adds to the last one of its series.

    A series is the rows of one arm or, if those do not rise, of one arm and one value of each of
    more and more of `columns`. It runs by time if the log has times, and else as the rows do.
    """
    if log.shape != "totals":
        raise ValueError(
            "--cumulative needs running totals of the reward and of its count. Name the --count."
        )
    series, first_fall = log.arm, None
    for place in [None, *columns]:
        if place is not None:
            series = cross(series, log.by_row(encode(log.sheet.columns[place])))
            if series.max() + 1 == len(series):
                break
        for order in _list_orders(log, series):
            counts, rewards = (_difference(x, series, order) for x in (log.counts, log.reward))
            falls = (
                (counts < 0) | (rewards < 0) | ((counts == 0) & (rewards > 0) & (log.counts == 0))
            )
            if log.times is not None:
                times = log.times[order]
                is_repeat = (times[1:] == times[:-1]) & (np.diff(series[order]) == 0)
                falls[order[1:][is_repeat]] = True
            if not falls.any():
                return log._replace(counts=counts, reward=rewards)
            first_fall = int(falls.argmax()) if first_fall is None else first_fall
    raise ValueError(
        f"{log.describe(first_fall or 0)}. That or its {quoted(log.titles.get('count', 'count'))} "
        "is below the arm's row before, or for the same time, but running totals never fall. Give "
        "the order as --time, and a column with several series as --adjust or --by."
    )


def looks_cumulative(log: Log) -> bool:
    """Return whether every arm's totals only rise, and its rates suit running totals better."""
    if log.shape != "totals" or len(log.arm) < _MIN_ROWS_AN_ARM * len(log.names):
        return False
    for order in _list_orders(log, log.arm):
        counts, rewards = log.counts[order], log.reward[order]
        follows = (np.diff(log.arm[order]) == 0) & (counts[:-1] > 0)
        if not follows.any() or (np.diff([counts, rewards])[:, follows] < [[1], [0]]).any():
            continue
        earlier, later = 1 / counts[:-1][follows], 1 / counts[1:][follows]
        changes = np.square(rewards[1:][follows] * later - rewards[:-1][follows] * earlier)
        # A rate changes by far less between running totals than between independent rows.
        unit = max(rewards.sum() / counts.sum(), 1e-9)
        as_running, as_new = (
            np.sum(changes / variance + np.log(variance))
            for variance in (unit * (earlier - later), unit * (earlier + later))
        )
        if as_running < as_new:
            return True
    return False


def _list_orders(log: Log, series: np.ndarray) -> list[np.ndarray]:
    """Return the ways to put the rows in order: by time, or as they are from the top or bottom."""
    if log.times is not None:
        return [np.lexsort((log.times, series))]
    forwards = np.argsort(series, kind="stable")
    return [forwards, forwards[::-1]]


def _difference(values: np.ndarray, series: np.ndarray, order: np.ndarray) -> np.ndarray:
    increments = values.copy()
    increments[order[1:]] -= np.where(np.diff(series[order]) == 0, values[order[:-1]], 0)
    return increments
