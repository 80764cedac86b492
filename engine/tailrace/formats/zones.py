"""Columns of microseconds, between UTC and a zone's clocks.

Arrow's own conversions will not do: they know no summer time after 2037.
"""

from bisect import bisect_left
from datetime import datetime, timedelta, tzinfo
from functools import lru_cache
from itertools import pairwise

import numpy as np

from tailrace.datatypes import SECOND_US

_DAY = 86_400
_BLOCK = 360 * _DAY
_MOST_BLOCKS = 64  # Over a longer span, only the blocks that are in use are worked out.
_CYCLE = 146_097 * _DAY  # The calendar repeats after 400 years.
_FIRST_CHANGE, _LAST_NEW_RULE = -180 * 365 * _DAY, 130 * 365 * _DAY


def fixed_offset(zone: tzinfo) -> int | None:
    """In microseconds, if the zone's clocks never change."""
    offset = zone.utcoffset(None)
    return None if offset is None else int(offset.total_seconds()) * SECOND_US


def offsets(instants: np.ndarray, zone: tzinfo) -> np.ndarray:
    """How far the zone's clocks are ahead of UTC at each instant."""
    if (fixed := fixed_offset(zone)) is not None:
        return np.full(len(instants), fixed)
    seconds, (starts, ahead, _) = _periods_around(instants, zone)
    return np.asarray(ahead[np.searchsorted(starts, seconds, "right") - 1] * SECOND_US)


def is_summer(instants: np.ndarray, zone: tzinfo) -> np.ndarray:
    seconds, (starts, _, summer) = _periods_around(instants, zone)
    return np.asarray(summer[np.searchsorted(starts, seconds, "right") - 1])


def to_wall(instants: np.ndarray, zone: tzinfo) -> np.ndarray:
    """An instant whose local time would overflow stays as it is."""
    ahead = offsets(instants, zone)
    return np.where((instants + ahead < instants) == (ahead < 0), instants + ahead, instants)


def to_instants(wall: np.ndarray, zone: tzinfo, like: np.ndarray | None = None) -> np.ndarray:
    """As in Java, a time that a clock change skips or repeats takes the offset before the change.
    But a repeated one keeps the offset of the instant that it was computed from, `like`."""
    if (fixed := fixed_offset(zone)) is not None:
        return np.asarray(wall - fixed)
    seconds, (starts, ahead, _) = _periods_around(wall, zone)
    settled = np.maximum.accumulate(starts + np.maximum(ahead, np.append(ahead[:1], ahead[:-1])))
    chosen = ahead[np.searchsorted(settled, seconds, "right") - 1] * SECOND_US
    if like is not None:
        kept = offsets(like, zone)
        chosen = np.where(offsets(wall - kept, zone) == kept, kept, chosen)
    return np.asarray(wall - chosen)


def _periods_around(micros: np.ndarray, zone: tzinfo) -> tuple[np.ndarray, np.ndarray]:
    """The times as seconds in years that Python knows, and the periods within a day of them."""
    seconds = micros // SECOND_US
    first, last = (int(seconds.min()), int(seconds.max())) if len(seconds) else (0, 0)
    if _FIRST_CHANGE <= first <= last < min(_LAST_NEW_RULE, first + _MOST_BLOCKS * _BLOCK):
        return seconds, _periods_from(zone, (first - _DAY) // _BLOCK, (last + _DAY) // _BLOCK)
    seconds = np.maximum(seconds, _FIRST_CHANGE)
    seconds -= np.maximum((seconds - _LAST_NEW_RULE) // _CYCLE, 0) * _CYCLE
    blocks = np.union1d((seconds - _DAY) // _BLOCK, (seconds + _DAY) // _BLOCK).tolist()
    return seconds, np.concatenate([_periods(zone, block) for block in blocks]).T


@lru_cache(1024)
def _periods_from(zone: tzinfo, first_block: int, last_block: int) -> np.ndarray:
    blocks = range(first_block, last_block + 1)
    return np.ascontiguousarray(np.concatenate([_periods(zone, block) for block in blocks]).T)


@lru_cache(1 << 16)
def _periods(zone: tzinfo, block: int) -> np.ndarray:
    """Rows of start, offset and whether that is summer time. `zoneinfo` does not list them."""

    def state(second: int) -> tuple[int, bool]:
        time = datetime.fromtimestamp(second, zone)
        return int((time.utcoffset() or timedelta()).total_seconds()), bool(time.dst())

    days = [(day, state(day)) for day in range(block * _BLOCK, (block + 1) * _BLOCK + 1, _DAY)]
    rows = [(days[0][0], *days[0][1])]
    for (day, before), (_, after) in pairwise(days):
        if before != after:
            change = bisect_left(range(day, day + _DAY), True, key=lambda s: state(s) == after)
            rows.append((day + change, *after))
    return np.array(rows, np.int64)
