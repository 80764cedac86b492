"""Columns of truths, numbers and times as text, as Spark writes them in JSON and CSV."""

from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.datatypes import DAY_US, Type
from tailrace.datatypes.zone import zone_named
from tailrace.formats import time_formatter, zones
from tailrace.formats.by_column import array_of, bytes_of, filled_in, validity
from tailrace.formats.datetimes import micros_of
from tailrace.formats.numbers import java_text

_CLOCK = "yyyy-MM-dd'T'HH:mm:ss.SSS"
_FIRST_DAY, _LAST_DAY = np.array(["0001-01-02", "9999-12-30"], "M8[D]").view(np.int64).tolist()
_LEAST_EXPONENT = -324


def is_printable(kind: Type) -> bool:
    return kind.is_numeric or kind.is_datetime or kind in (dt.BOOLEAN, dt.VOID)


def printed(kind: Type, zone: str, values: pa.Array) -> pa.Array:
    """A decimal below a millionth gets an exponent, as in Java."""
    if kind.is_float:
        return _floats(values)
    if kind.is_timestamp:
        return _timestamps(values, zone if kind == dt.TIMESTAMP else None)
    if kind == dt.DATE and not _has_usual_years(np.asarray(values.view(pa.int32()).fill_null(0))):
        return time_formatter.write_plain("UTC", values)
    return values.cast(pa.string())


def _has_usual_years(days: np.ndarray) -> bool:
    return bool(days.min(initial=0) >= _FIRST_DAY and days.max(initial=0) <= _LAST_DAY)


def _timestamps(times: pa.Array, zone_name: str | None) -> pa.Array:
    instants, zone = micros_of(times), zone_named(zone_name or "UTC")
    if not _has_usual_years(instants // DAY_US):
        pattern = _CLOCK + "XXXXX" if zone_name else _CLOCK
        return time_formatter.write(zone_name or "UTC", pattern, times)
    offsets = zones.offsets(instants, zone)
    wall = array_of(pa.timestamp("ms"), validity(times), (instants + offsets) // 1000)
    texts = pc.binary_replace_slice(wall.cast(pa.string()), 10, 11, "T")
    if not zone_name or not len(times):
        return texts
    if offsets.min() == offsets.max():
        marks = time_formatter.zone_text("XXXXX", zone, int(offsets[0]))
    else:
        distinct, positions = np.unique(offsets, return_inverse=True)
        known = [time_formatter.zone_text("XXXXX", zone, each) for each in distinct.tolist()]
        marks = pa.array(known).take(positions)
    return pc.binary_join_element_wise(texts, marks, "")


def _floats(values: pa.Array) -> pa.Array:
    """Arrow writes the shortest digits, but not in Java's notation."""
    texts, numbers = values.cast(pa.string()), np.asarray(values.fill_null(0))
    sizes = np.abs(numbers)
    is_plain = (sizes == 0) | ((sizes >= numbers.dtype.type(0.001)) & (sizes < 1e7))
    with np.errstate(invalid="ignore"):
        is_whole = is_plain & (numbers == np.trunc(numbers)) & validity(values)
    if is_whole.any():
        texts = pc.binary_join_element_wise(texts, pc.if_else(is_whole, ".0", ""), "")
    return filled_in(texts, ~is_plain, lambda rows: _scientific(texts.take(rows), numbers[rows]))


def _scientific(texts: pa.Array, numbers: np.ndarray) -> pa.Array:
    sizes, limits = np.abs(numbers), np.finfo(numbers.dtype)
    mantissas = pc.list_element(pc.split_pattern(texts, "e"), 0)
    digits = pc.ascii_trim(pc.replace_substring(mantissas, ".", ""), "-0")
    digits = pc.binary_replace_slice(pc.ascii_rpad(digits, 2, "0"), 1, 1, ".")
    exponents = np.searchsorted(_powers(numbers.dtype), sizes, "right") + _LEAST_EXPONENT - 1
    signs, ends = pc.if_else(numbers < 0, "-", ""), pa.array(exponents).cast(pa.string())
    written = pc.binary_join_element_wise(signs, digits, "E", ends, "")
    # Java does not write these with the shortest digits.
    is_odd = ~np.isfinite(sizes) | (sizes < limits.smallest_normal)
    is_odd |= (sizes >= 2.0 ** (limits.nmant + 1)) & (sizes < 2.0**63)
    return filled_in(written, is_odd, lambda rows: pa.array(map(java_text, numbers[rows])))


@cache
def _powers(kind: np.dtype) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.array([float(f"1e{n}") for n in range(_LEAST_EXPONENT, 309)]).astype(kind)


def has_any(texts: pa.Array, letters: bytes) -> bool:
    """Whether a value may have one of the bytes. It is much quicker than a pattern."""
    data = bytes_of(texts)[0].tobytes()
    return any(letter in data for letter in letters)
