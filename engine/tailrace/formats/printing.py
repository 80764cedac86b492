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
from tailrace.formats.piece_kernels import write_decimals
from tailrace.formats.pieces import FEWEST_ROWS, suits_kernel, written_by

_CLOCK = "yyyy-MM-dd'T'HH:mm:ss.SSS"
_FIRST_DAY, _LAST_DAY = np.array(["0001-01-02", "9999-12-30"], "M8[D]").view(np.int64).tolist()
_LEAST_EXPONENT = -324
_FEW_PLACES = 6
_LONG_DIGITS = 18
_NUMBER_BYTES = _LONG_DIGITS + len("-0.")


def is_printable(kind: Type) -> bool:
    return kind.is_numeric or kind.is_datetime or kind in (dt.BOOLEAN, dt.VOID)


def printed(kind: Type, zone: str, values: pa.Array) -> pa.Array:
    """A decimal below a millionth gets an exponent, as in Java."""
    if kind == dt.DOUBLE and suits_kernel(write_decimals, len(values)):
        return _doubles(values)
    if kind.is_float:
        return _floats(values)
    is_short = kind.kind == "decimal" and kind.precision <= _LONG_DIGITS
    if is_short and kind.scale <= _FEW_PLACES and suits_kernel(write_decimals, len(values)):
        words = np.frombuffer(values.buffers()[1], np.int64, 2 * len(values), 16 * values.offset)
        return _decimals(words[::2], validity(values), kind.scale, kind.scale)
    if kind.is_timestamp:
        return _timestamps(values, zone if kind == dt.TIMESTAMP else None)
    if kind == dt.DATE and not _has_usual_years(np.asarray(values.view(pa.int32()).fill_null(0))):
        return time_formatter.write_plain("UTC", values)
    return values.cast(pa.string())


def _decimals(unscaled: np.ndarray, is_valid: np.ndarray, scale: int, fewest: int) -> pa.Array:
    given = np.where(is_valid, unscaled, 0), scale, fewest
    texts = written_by(write_decimals, is_valid, _NUMBER_BYTES * len(is_valid), *given)
    return texts.view(pa.string())


def _doubles(values: pa.Array) -> pa.Array:
    """No two decimals of up to 15 digits give the same double. So if one gives it, that is the
    shortest."""
    numbers, is_valid = np.asarray(values.fill_null(0)), validity(values)
    with np.errstate(over="ignore", invalid="ignore"):
        sizes, unscaled = np.abs(numbers), np.rint(numbers * 10**_FEW_PLACES)
        is_short = (unscaled / 10**_FEW_PLACES == numbers) & (sizes >= 0.001) & (sizes < 1e7)
        is_short |= numbers.view(np.int64) == 0
        unscaled = unscaled.astype(np.int64)
    if 2 * np.count_nonzero(is_short) < len(values):
        return _floats(values)
    texts = _decimals(unscaled, is_short & is_valid, _FEW_PLACES, 1)
    return filled_in(texts, ~is_short, lambda rows: _floats(values.take(rows)))


def _has_usual_years(days: np.ndarray) -> bool:
    return bool(days.min(initial=0) >= _FIRST_DAY and days.max(initial=0) <= _LAST_DAY)


def _timestamps(times: pa.Array, zone_name: str | None) -> pa.Array:
    instants, zone = micros_of(times), zone_named(zone_name or "UTC")
    if not _has_usual_years(instants // DAY_US):
        pattern = _CLOCK + "XXXXX" if zone_name else _CLOCK
        return time_formatter.write(zone_name or "UTC", pattern, times)
    offsets = zones.offsets(instants, zone)
    days, millis = np.divmod((instants + offsets) // 1000, DAY_US // 1000)
    minutes, millis = np.divmod(millis.astype(np.int32), 60_000)
    parts = [_days(days), _minute_texts().take(minutes), _second_texts().take(millis)]
    if not zone_name or not len(times):
        return _side_by_side(validity(times), *parts)
    if offsets.min() == offsets.max():
        mark = time_formatter.zone_text("XXXXX", zone, int(offsets[0]))
        return _side_by_side(validity(times), *parts, np.array(mark.encode()))
    distinct, positions = np.unique(offsets, return_inverse=True)
    known = [time_formatter.zone_text("XXXXX", zone, each) for each in distinct.tolist()]
    texts = _side_by_side(validity(times), *parts)
    return pc.binary_join_element_wise(texts, pa.array(known, pa.string()).take(positions), "")


def _days(days: np.ndarray) -> np.ndarray:
    """Prints each day only once, if they lie close together."""
    if len(days) >= FEWEST_ROWS and (last := days.max()) - (first := days.min()) + 1 < len(days):
        return np.asarray(_days(np.arange(first, last + 1)).take(days - first))
    return bytes_of(pa.array(days.astype(np.int32), pa.date32()).cast(pa.string()))[0].view("S10")


@cache
def _minute_texts() -> np.ndarray:
    return np.array([b"T%02d:%02d:" % divmod(minute, 60) for minute in range(24 * 60)])


@cache
def _second_texts() -> np.ndarray:
    """For each millisecond of a minute."""
    seconds = np.array([b"%02d." % n for n in range(60)])
    return np.strings.add(seconds[:, None], np.array([b"%03d" % n for n in range(1000)])).ravel()


def _side_by_side(is_valid: np.ndarray, *parts: np.ndarray) -> pa.Array:
    """Each part has a fixed width."""
    rows = np.empty(len(is_valid), [("", part.dtype) for part in parts])
    for name, part in zip(rows.dtype.names or (), parts, strict=True):
        rows[name] = part
    ends = np.arange(len(rows) + 1, dtype=np.int32) * rows.itemsize
    return array_of(pa.string(), is_valid, ends, rows.view(np.uint8))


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
