"""Read the arguments of a live experiment's calls: ids, times, the window, and contexts."""

import datetime
import itertools
import json
import numbers
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesband.agent.arms import is_collection
from bayesband.core.tables import align_rows, from_native, is_frame, is_table
from bayesband.core.validation import as_numbers

MAX_ID_LENGTH = 512
_MAX_WINDOW = pd.Timedelta(days=3660)


class Ids(NamedTuple):
    """Some ids as they were given, as the text that is stored, and which were numbers."""

    given: Any
    texts: list[str]
    are_numbers: list[bool]


class Times(NamedTuple):
    """`datetime64[us]`, in UTC if the times had a zone, and whether they had."""

    values: np.ndarray
    has_zone: bool


def read_ids(name: str, ids: Any) -> Ids:
    """Read one id or several. A whole number and its digits are the same id."""
    ids = from_native(ids)
    if is_frame(ids) or isinstance(ids, Mapping):
        raise ValueError(f"{name} is a {type(ids).__name__}. Give one id, a list or a column.")
    is_many = is_collection(ids) or isinstance(ids, Iterator)
    given = (ids.tolist() if hasattr(ids, "tolist") else list(ids)) if is_many else [ids]
    kinds = set(map(type, given))
    if kinds <= {int} and max(map(abs, given), default=0) < 10**MAX_ID_LENGTH:
        return Ids(given, list(map(str, given)), [True] * len(given))
    if kinds == {str} and _is_valid_text("".join(given), max(map(len, given))) and all(given):
        return Ids(given, given, [False] * len(given))
    given = [_read_id(f"{name}[{row}]", x) for row, x in enumerate(given)]
    return Ids(given, list(map(str, given)), [isinstance(x, int) for x in given])


def read_window(window: Any) -> pd.Timedelta:
    """Read a duration such as "7d". A bare number is refused, since it names no unit."""
    length = pd.NaT
    if isinstance(window, datetime.timedelta | np.timedelta64):
        length = pd.Timedelta(window)
    elif isinstance(window, str) and re.search(r"[a-zA-Z:]", window):
        try:
            spelled = re.sub(r"(?<![a-z])[dw](?![a-z])", lambda x: x[0].upper(), window.lower())
            length = pd.Timedelta(spelled)
        except ValueError:
            pass
    if not pd.Timedelta(0) < length <= _MAX_WINDOW:
        raise ValueError(
            f'window is {window!r}, but must be a duration of up to ten years, such as "7d", "36h" '
            "or a timedelta."
        )
    return length


def read_times(name: str, times: Any, size: int, has_zone: bool | None) -> Times:
    """Read one time for all rows, or one for each. None is now, with a zone if need be."""
    if times is None:
        now = datetime.datetime.now(None if has_zone is False else datetime.UTC)
        return Times(np.array([now.replace(tzinfo=None)], "M8[us]"), has_zone is not False)
    times = from_native(times)
    if is_collection(times) and len(times) != size:
        raise ValueError(
            f"{name} has {len(times)} times for {size} rows. Give one, or one for each."
        )
    index = pd.Index(times if is_collection(times) else [times])
    if not isinstance(index, pd.DatetimeIndex):
        codes, distinct = index.factorize(use_na_sentinel=False)
        stamps = [_read_time(name, x) for x in distinct]
        if len({x.tzinfo is None for x in stamps}) > 1:
            raise ValueError(f"{name} mixes times with a zone and without. Give each its zone.")
        index = pd.to_datetime(stamps, utc=any(x.tzinfo for x in stamps))[codes]
    if index.hasnans:
        raise ValueError(f"{name} has no time in row {index.isna().argmax()}. Give each row one.")
    values = (index if index.tz is None else index.tz_convert(None)).to_numpy("M8[us]")
    found = Times(values, index.tz is not None)
    if len(values):
        require_same_zone(name, found, has_zone)
    return found


def require_same_zone(name: str, times: Times, has_zone: bool | None) -> None:
    """Refuse times with a zone in an experiment whose times have none, and the other way round."""
    if has_zone is not None and times.has_zone != has_zone:
        raise ValueError(
            f"{name} has no time zone, and this experiment's times have one. Give it its zone, as "
            'by tz_localize("UTC"), or leave it out for now.'
            if has_zone
            else f"{name} has a time zone, and this experiment's times have none. Convert it to "
            "their local time, and then drop the zone by tz_localize(None)."
        )


def format_times(values: np.ndarray, size: int = 1) -> list[str]:
    """Return times as the text that is stored, which sorts as they do. One serves `size` rows."""
    texts = [text.replace("T", " ") for text in np.datetime_as_string(values, "us").tolist()]
    return texts * size if len(texts) == 1 else texts


def read_contexts(contexts: Any, ids: Any, size: int) -> Any:
    """Return a frame or an array with a row for each id, or None. One context may serve all."""
    if contexts is None:
        return None
    contexts = (
        align_rows("contexts", contexts, ids) if is_frame(contexts) else from_native(contexts)
    )
    if isinstance(contexts, Mapping) and any(map(is_collection, contexts.values())):
        contexts = pd.DataFrame(dict(contexts))
    elif isinstance(contexts, Mapping) or (is_table(contexts) and not is_frame(contexts)):
        contexts = pd.DataFrame([dict(contexts)])
    elif isinstance(contexts, list | tuple) and contexts and isinstance(contexts[0], Mapping):
        contexts = pd.DataFrame(list(contexts))
    elif not is_frame(contexts):
        contexts = np.atleast_2d(as_numbers("contexts", contexts))
    if len(contexts) not in (1, size):
        raise ValueError(f"contexts has {len(contexts)} rows for {size} ids. Give one for each.")
    return take_contexts(contexts, np.arange(size) % len(contexts))


def take_contexts(contexts: Any, rows: Any) -> Any:
    """Return some rows of what `read_contexts` gave."""
    if is_frame(contexts):
        return contexts.iloc[rows].reset_index(drop=True)
    return None if contexts is None else contexts[rows]


def format_contexts(contexts: Any, chosen: np.ndarray) -> list[str]:
    """Return each context as JSON: an object by column, or else the chosen arm's list."""
    if is_frame(contexts):
        cells = contexts.astype(object).where(contexts.notna(), None).rename(columns=str)
        return [json.dumps(row, default=_as_plain) for row in cells.to_dict("records")]
    rows = contexts[np.arange(len(chosen)), chosen] if contexts.ndim == 3 else contexts
    return list(map(json.dumps, rows.tolist()))


def parse_contexts(texts: Iterable[str], labels: Sequence[Any]) -> Iterator[Any]:
    """Yield what `format_contexts` was given, in runs of rows that came as a table or did not."""
    for kind, rows in itertools.groupby(map(json.loads, texts), type):
        if kind is list:
            yield np.array(list(rows))
            continue
        frame = pd.DataFrame(list(rows), dtype=object)
        yield frame.rename(columns={str(x): x for x in labels}) if labels else frame.to_numpy(float)


def _as_plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.number | np.bool_) else str(value)


def _is_valid_text(text: str, length: int) -> bool:
    """Return whether every database can store and index this text."""
    return length <= MAX_ID_LENGTH and not re.search("[\0\ud800-\udfff]", text)


def _read_id(name: str, value: Any) -> int | str:
    if isinstance(value, str) and value and _is_valid_text(value, len(value)):
        return str(value)
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    # A float past 2^53 has already lost digits, and may be another user's id.
    limit = 10**MAX_ID_LENGTH if isinstance(value, numbers.Integral) else 2**53
    if is_number and abs(value) < limit and value % 1 == 0:
        return int(value)
    raise ValueError(
        f"{name} is {value!r:.60}, but must be a whole number, or text of 1 to {MAX_ID_LENGTH} "
        "characters. Drop rows without an id, and turn other ids into text by str()."
    )


def _read_time(name: str, value: Any) -> pd.Timestamp:
    try:
        if isinstance(value, str):
            return pd.Timestamp(datetime.datetime.fromisoformat(value.strip()))
        if isinstance(value, datetime.date | np.datetime64) and not pd.isna(value):
            return pd.Timestamp(value)
    except ValueError:
        pass
    raise ValueError(
        f"{name} holds {value!r}, but must be a datetime, or text such as 2025-03-31 14:00+02:00. "
        "Convert other spellings and numbers by pandas.to_datetime, with their format or unit."
    )
