"""Debezium's dates and times: a count of days or of some fraction of a second, or a text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.datatypes import Type
from tailrace.formats import datetimes, numbers
from tailrace.formats.binary_columns import numbers_of
from tailrace.formats.by_column import array_of, filled_in, validity
from tailrace.formats.debezium.encodings import Hint

_DAY_NS = 1000 * dt.DAY_US
_UNITS_NS = {"millis": 10**6, "micros": 10**3, "nanos": 1}
_NAMED_NS = {"Date": _DAY_NS, "Time": 10**6, "Timestamp": 10**6}
_NAMED_NS |= dict.fromkeys(["MicroTime", "MicroTimestamp", "MicroDuration"], 10**3)
_NAMED_NS |= dict.fromkeys(["NanoTime", "NanoTimestamp", "NanoDuration"], 1)
# In milliseconds: the year 2286, and the year 9999, which tables use for "no end".
_SURELY_MILLIS, _LAST_YEAR = 10**13, (253_370_764_800_000, 253_402_300_800_000)
_MOST_DAYS = 10**8  # Beyond a timestamp's range lie the days that stand for infinity.
_INFINITY_US = 9_223_372_036_825_200_000


def to_time(raw: pa.Array, hint: Hint, kind: Type, unit: str | None, zone: str) -> pa.Array:
    """Null where it does not fit. A count is from 1970 in UTC, even of a time with no zone."""
    if raw.type != pa.string():
        return _counted(raw.cast(pa.int64(), safe=False), hint, kind, unit)
    is_count = np.asarray(pc.match_substring_regex(raw, r"^-?\d+$").fill_null(False))
    counts = numbers.parse(pc.if_else(is_count, raw, None), dt.BIGINT)
    is_text = validity(raw) & ~is_count & kind.is_datetime

    def parsed(rows: np.ndarray) -> pa.Array:
        return datetimes.parse(raw.take(rows), kind, None, zone)

    return filled_in(_counted(counts, hint, kind, unit), is_text, parsed)


def _counted(counts: pa.Array, hint: Hint, kind: Type, unit: str | None) -> pa.Array:
    values, is_valid = numbers_of(counts), validity(counts)
    is_valid = is_valid & (values > -_INFINITY_US) & (values < _INFINITY_US)
    units: np.ndarray | int | None = _NAMED_NS.get(hint.name) or _UNITS_NS.get(unit or "")
    if units is None and kind.is_timestamp:
        units = _units_by_size(values)
        is_valid &= units > 0
        units = np.maximum(units, 1)
    wanted = {"date": _DAY_NS, "time": 1}.get(kind.kind, 1000)
    units = max(wanted, 1000) if units is None else units
    factor = np.maximum(units // wanted, 1)
    is_valid &= np.abs(values) <= (2**63 - 1) // factor
    values = values * factor // np.maximum(wanted // units, 1)
    if kind == dt.DATE:
        is_valid &= np.abs(values) < _MOST_DAYS
    if kind.kind == "time":
        is_valid &= (values >= 0) & (values < _DAY_NS)
    return array_of(
        kind.arrow(), is_valid, values.astype(np.int32 if kind == dt.DATE else np.int64)
    )


def _units_by_size(values: np.ndarray) -> np.ndarray:
    """0 where it could be milliseconds centuries away, or microseconds around 1970."""
    sizes, (first, end) = np.abs(values), _LAST_YEAR
    is_millis = (sizes < _SURELY_MILLIS) | ((values >= first) & (values < end))
    return np.select([is_millis, sizes < end, sizes < 1000 * end], [10**6, 0, 10**3], 1)
