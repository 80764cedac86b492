"""Converts between instants (TIMESTAMP) and a zone's local times (TIMESTAMP_NTZ).

Calendar work is done on local times. In UTC the two are the same, and converting costs nothing.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.datatypes import TIMESTAMP, TIMESTAMP_NTZ, Type
from tailrace.datatypes.zone import session_zone, zone_named
from tailrace.expressions.tree import Call, Expr, Literal, call, in_python, literal
from tailrace.formats import zones
from tailrace.formats.datetimes import micros_of, with_micros

BATCH_TIME = call(TIMESTAMP, "make_timestamp(CAST($now AS BIGINT))")


def session_offset() -> int | None:
    """The session zone's offset from UTC in microseconds, or None if that ever changes."""
    return zones.fixed_offset(zone_named(session_zone()))


def wall_clock(instant: Expr, zone: Expr | None = None) -> Expr:
    return _shifted(TIMESTAMP_NTZ, zone, instant)


def instant_at(wall: Expr, zone: Expr | None = None) -> Expr:
    return _shifted(TIMESTAMP, zone, wall)


def in_local_time(time: Expr, template: str, *args: Expr) -> Expr:
    """Applies the template to a timestamp of either type. $0 is its local time."""
    if time.type == TIMESTAMP_NTZ or session_offset() == 0:
        return call(time.type, template, time, *args)
    return _shifted(TIMESTAMP, None, call(TIMESTAMP_NTZ, template, wall_clock(time), *args), time)


def _shifted(result: Type, zone: Expr | None, time: Expr, *like: Expr) -> Expr:
    zone = zone or literal(session_zone())
    if isinstance(zone, Literal) and zone.value is not None:
        offset = zones.fixed_offset(zone_named(zone.value))
        if offset is not None:
            shift = f"to_microseconds({-offset if result == TIMESTAMP else offset})"
            # A time that the shift would take out of range is left as it is.
            moved = f"invoke(lambda t: coalesce(TRY(t + {shift}), t), $0)"
            return call(result, moved if offset else "$0", time, safe=True)
    shifted = for_each_text(result, _shift, zone, time, *like, given=(result == TIMESTAMP,))
    return replace(shifted, safe=isinstance(zone, Literal))


def _shift(to_instants: bool, name: str, *times: pa.Array) -> pa.Array:
    first, *like = map(micros_of, times)
    zone = zone_named(name)
    shifted = zones.to_instants(first, zone, *like) if to_instants else zones.to_wall(first, zone)
    return with_micros(times[0], shifted)


def for_each_text(
    result: Type,
    function: Callable[..., pa.Array],
    text: Expr,
    *args: Expr,
    given: tuple[Any, ...] = (),
) -> Call:
    """`function(*given, text, *columns)`, for a zone or pattern that may differ between rows."""
    if not isinstance(text, Literal):
        return in_python(result, _grouped, text, *args, given=(function, given, result))
    if text.value is None:
        return call(result, "NULL")
    return in_python(result, function, *args, given=(*given, text.value))


def _grouped(
    function: Callable[..., pa.Array],
    given: tuple[Any, ...],
    result: Type,
    texts: pa.Array,
    *columns: pa.Array,
) -> pa.Array:
    encoded = texts.dictionary_encode()
    codes = np.where(columns[0].is_valid(), encoded.indices.fill_null(-1), -1)
    order = np.argsort(codes, kind="stable")
    parts = []
    for rows in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
        if not len(rows) or codes[rows[0]] < 0:
            parts.append(pa.nulls(len(rows), result.internal()))
        else:
            values = function(*given, texts[rows[0]].as_py(), *(c.take(rows) for c in columns))
            parts.append(values.view(result.internal()))
    return pa.concat_arrays(parts).take(np.argsort(order))
