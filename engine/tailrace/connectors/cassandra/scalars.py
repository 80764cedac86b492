"""Plain values as the bytes of CQL's types, with the conversions of Spark's connector.

Each function gives a null for a value that it cannot convert, and anything for a null.
"""

import ipaddress
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.connectors.keyed.times import epoch_millis
from tailrace.datatypes import Type
from tailrace.datatypes.zone import zone_named
from tailrace.formats import datetimes, numbers, time_formatter, zones
from tailrace.formats.binary_columns import (
    cut,
    numbers_of,
    packed,
    significant_bytes,
    unscaled_bytes,
)
from tailrace.formats.by_column import bytes_of, validity
from tailrace.formats.pieces import joined
from tailrace.formats.printing import printed

_UUID = "[0-9a-fA-F]{8}-[0-9a-fA-F]{4}-%s[0-9a-fA-F]{3}-[0-9a-fA-F]{4}-[0-9a-fA-F]{12}"
_DECIMAL = (
    r"^\+?(?P<sign>-?)(?P<whole>\d*)(?:\.(?P<fraction>\d*))?(?:[eE]\+?(?P<exponent>-?\d{1,9}))?$"
)
_CLOCK = r"^(?P<h>[01]\d|2[0-3]):(?P<m>[0-5]\d)(?::(?P<s>[0-5]\d)(?:\.(?P<f>\d{1,9}))?)?$"
_WHOLE = pa.decimal128(dt.MAX_PRECISION, 0)
_DAY_NS = dt.DAY_US * 1000
_EPOCH_DAY = 1 << 31


class Given(NamedTuple):
    values: pa.Array
    kind: Type
    zone: str


def _where(is_good: np.ndarray | pa.Array, values: pa.Array) -> pa.Array:
    return values if np.all(is_good) else pc.if_else(is_good, values, None)


def text_of(given: Given) -> pa.Array:
    values, kind, zone = given
    if kind == dt.STRING:
        return values
    if kind == dt.BINARY:
        data, ends = bytes_of(values)
        buffers = [None, pa.py_buffer(2 * ends), pa.py_buffer(data.tobytes().hex().encode())]
        digits = pa.Array.from_buffers(pa.string(), len(values), buffers)
        return joined([b"0x", digits], len(values))
    if kind == dt.TIMESTAMP_NTZ:  # Java leaves out the parts at the end that are zero.
        whole = time_formatter.write("UTC", "yyyy-MM-dd'T'HH:mm:ss.SSSSSS", values)
        return pc.replace_substring_regex(whole, r"(:00)?\.000000$|000$", "", max_replacements=1)
    if kind.is_datetime:
        instants = pa.array(epoch_millis(values, kind, zone_named(zone)) * 1000, pa.timestamp("us"))
        return time_formatter.write(zone, "yyyy-MM-dd HH:mm:ssZ", instants)
    return printed(kind, zone, values)


def _ascii(given: Given) -> pa.Array:
    text = text_of(given).view(pa.string())
    return _where(pc.string_is_ascii(text).fill_null(True), text)


def _whole_numbers(given: Given) -> pa.Array:
    """As BIGINT. A fraction is cut off."""
    values, kind, zone = given
    if kind == dt.STRING:
        return numbers.parse(values, dt.BIGINT)
    if kind.is_datetime:
        return pa.array(epoch_millis(values, kind, zone_named(zone)))
    if not kind.is_integer:
        values = _where(np.abs(numbers_of(values.cast(pa.float64()))) < 2.0**63, values)
    return values.cast(pa.int64(), safe=False)


def _ranged(whole: pa.Array, low: int, high: int, layout: str) -> pa.Array:
    given = numbers_of(whole)
    return _where(validity(whole) & (low <= given) & (given <= high), packed(given, layout))


def _integer(layout: str) -> Callable[[Given], pa.Array]:
    limits = np.iinfo(layout)
    return lambda given: _ranged(_whole_numbers(given), limits.min, limits.max, layout)


def _real(target: Type, layout: str) -> Callable[[Given], pa.Array]:
    def convert(given: Given) -> pa.Array:
        values = given.values
        if given.kind.kind in ("string", "decimal"):  # Arrow does not round a decimal rightly.
            values = numbers.parse(pc.utf8_trim_whitespace(text_of(given)), target)
        reals = values.cast(target.arrow(), safe=False)
        return _where(validity(reals), packed(numbers_of(reals), layout))

    return convert


def _varint(whole: pa.Array) -> pa.Array:
    digits = unscaled_bytes(whole)[:, ::-1]
    return _where(validity(whole), cut(digits, significant_bytes(digits)))


def _big_integer(given: Given) -> pa.Array:
    if given.kind == dt.STRING:
        text = numbers.only_matching(given.values, r"[+-]?\d{1,38}")
        return _varint(text.cast(_WHOLE))
    return _varint(given.values.cast(_WHOLE))


def _decimal(given: Given) -> pa.Array:
    """A number keeps the digits that Java prints for it."""
    values, kind, _ = given
    if kind.kind == "decimal" or kind.is_integer:
        whole = values.cast(_WHOLE) if kind.is_integer else values
        return joined([kind.scale.to_bytes(4), _varint(whole)], len(values))
    sign, whole, fraction, exponent = pc.extract_regex(text_of(given), _DECIMAL).flatten()
    digits = pc.binary_join_element_wise(sign, whole, fraction, "")
    unscaled = numbers.only_matching(digits, r"-?0*\d{1,38}").cast(_WHOLE)
    powers = numbers.only_matching(exponent, ".+").cast(pa.int32())
    scales = numbers_of(pc.binary_length(fraction)) - numbers_of(powers)
    return joined([packed(scales, ">i4"), _varint(unscaled)], len(values))


def _boolean(given: Given) -> pa.Array:
    values = given.values
    if given.kind == dt.STRING:
        values = pc.index_in(pc.ascii_lower(values), pa.array(["false", "true"]))
    return _ranged(values.cast(pa.bool_()).cast(pa.int8()), 0, 1, "u1")


def _timestamp(given: Given) -> pa.Array:
    if given.kind != dt.STRING:
        return packed(numbers_of(_whole_numbers(given)), ">i8")
    times = datetimes.parse(given.values, dt.TIMESTAMP, None, given.zone)
    return _where(validity(times), packed(datetimes.micros_of(times) // 1000, ">i8"))


def _date(given: Given) -> pa.Array:
    values, kind, zone = given
    if kind.is_timestamp:
        micros = datetimes.micros_of(values)
        wall = zones.to_wall(micros, zone_named(zone)) if kind == dt.TIMESTAMP else micros
        values = pa.array(wall // dt.DAY_US)
    elif not kind.is_integer:
        dates = datetimes.parse(values, dt.DATE) if kind == dt.STRING else values
        values = dates.view(pa.int32())
    return _ranged(pc.add(values.cast(pa.int64()), _EPOCH_DAY), 0, 2**32 - 1, ">u4")


def _time(given: Given) -> pa.Array:
    values, kind, _ = given
    if kind != dt.STRING:
        return _ranged(values.cast(pa.int64()), 0, _DAY_NS - 1, ">i8")
    clock = pc.extract_regex(values, _CLOCK)
    hours, minutes, seconds, nanos = (
        numbers_of(pc.ascii_rpad(part, width, "0").cast(pa.int64()))
        for part, width in zip(clock.flatten(), (2, 2, 2, 9), strict=True)
    )
    of_clock = pa.array(((hours * 60 + minutes) * 60 + seconds) * 10**9 + nanos)
    whole = pc.if_else(clock.is_valid(), of_clock, numbers.parse(values, dt.BIGINT))
    return _ranged(whole, 0, _DAY_NS - 1, ">i8")


def _uuid(version: str) -> Callable[[Given], pa.Array]:
    def convert(given: Given) -> pa.Array:
        text = numbers.only_matching(given.values, _UUID % version)
        digits = bytes_of(text.fill_null("0" * 32))[0].tobytes().replace(b"-", b"")
        data = np.frombuffer(bytes.fromhex(digits.decode()), np.uint8)
        return _where(validity(text), cut(data.reshape(len(text), 16)))

    return convert


def _inet(given: Given) -> pa.Array:
    """A host's name is not looked up."""

    def address(text: str) -> bytes | None:
        with suppress(ValueError):
            found = ipaddress.ip_address(text)
            return (getattr(found, "ipv4_mapped", None) or found).packed
        return None

    coded = given.values.dictionary_encode()
    return pa.array(map(address, coded.dictionary.to_pylist()), pa.binary()).take(coded.indices)


class Conversion(NamedTuple):
    convert: Callable[[Given], pa.Array]
    sources: tuple[str, ...]
    """The kinds of Spark's types that it takes."""


_NUMBERS = ("string", *dt.INTEGER_BITS, "float", "double", "decimal")
_TIMES = ("date", "timestamp", "timestamp_ntz")
_WIDE_OR_TEXT = ("string", "int", "bigint")
PRINTABLE = (*_NUMBERS, *_TIMES, "boolean", "binary")
CONVERSIONS = {
    **dict.fromkeys(("text", "varchar"), Conversion(text_of, PRINTABLE)),
    "ascii": Conversion(_ascii, PRINTABLE),
    "blob": Conversion(lambda given: given.values, ("binary",)),
    "boolean": Conversion(_boolean, ("boolean", *_WIDE_OR_TEXT)),
    "tinyint": Conversion(_integer("i1"), _NUMBERS),
    "smallint": Conversion(_integer(">i2"), _NUMBERS),
    "int": Conversion(_integer(">i4"), _NUMBERS),
    "bigint": Conversion(_integer(">i8"), (*_NUMBERS, *_TIMES)),
    "float": Conversion(_real(dt.FLOAT, ">f4"), _NUMBERS),
    "double": Conversion(_real(dt.DOUBLE, ">f8"), _NUMBERS),
    "decimal": Conversion(_decimal, _NUMBERS),
    "varint": Conversion(_big_integer, ("string", *dt.INTEGER_BITS, "decimal")),
    "timestamp": Conversion(_timestamp, ("string", "bigint", *_TIMES)),
    "date": Conversion(_date, (*_WIDE_OR_TEXT, *_TIMES)),
    "time": Conversion(_time, (*_WIDE_OR_TEXT, "time")),
    "uuid": Conversion(_uuid("[0-9a-fA-F]"), ("string",)),
    "timeuuid": Conversion(_uuid("1"), ("string",)),
    "inet": Conversion(_inet, ("string",)),
}
