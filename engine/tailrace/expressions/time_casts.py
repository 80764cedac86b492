"""Casts between TIME, which is nanoseconds since midnight, and the other types."""

from collections.abc import Callable

from tailrace import datatypes as dt
from tailrace.datatypes import STRING, TIMESTAMP_NTZ, Type
from tailrace.errors import QueryError
from tailrace.expressions.time_zones import BATCH_TIME
from tailrace.expressions.tree import Expr, call
from tailrace.expressions.unix_time import micros_since_epoch

SECOND_NS = 10**9
_WRITTEN = (
    r"^[\x00-\x20]*(T?)(\d\d?)(?::(\d\d?)(?::(\d\d?)(?:\.(\d*))?)?)?[\x00-\x20]*([AaPp][Mm])?"
    r"[\x00-\x20]*\z"
)
_FROM_FIELDS = (
    "CASE WHEN (p.t <> '' OR p.m <> '') AND m < 60 AND s < 60 AND "
    "CASE p.half WHEN '' THEN h < 24 ELSE h BETWEEN 1 AND 12 END THEN "
    "((CASE upper(p.half) WHEN '' THEN h WHEN 'AM' THEN h % 12 ELSE h % 12 + 12 END * 60 + m) "
    f"* 60 + s) * {SECOND_NS} + CAST(rpad(p.f, 9, '0') AS BIGINT) END"
)
_READ = (
    "CASE WHEN regexp_full_match($0, '([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]') "
    "THEN epoch_us(CAST($0 AS TIME)) * 1000 ELSE "
    f"invoke(lambda p: invoke(lambda h, m, s: {_FROM_FIELDS}, "
    "CAST('0' || p.h AS BIGINT), CAST('0' || p.m AS BIGINT), CAST('0' || p.s AS BIGINT)), "
    f"regexp_extract($0, '{_WRITTEN}', ['t', 'h', 'm', 's', 'f', 'half'])) END"
)


def attempt(cast: Callable[..., Expr], value: Expr, target: Type) -> Expr:
    source = value.type
    if source == STRING:
        return attempt(cast, call(dt.time_of_day(9), _READ, value), target)
    if source.is_timestamp:
        nanos = f"($0 % {dt.DAY_US} + {dt.DAY_US}) % {dt.DAY_US} * 1000"
        value = call(dt.time_of_day(), nanos, micros_since_epoch(cast(value, TIMESTAMP_NTZ)))
        return attempt(cast, value, target)
    if source.kind != "time":
        raise QueryError(f"cannot cast {source} to {target}.")
    if source.kind == target.kind:
        step = 10 ** (9 - target.precision)
        return call(target, f"$0 // {step} * {step}", value)
    if target.is_timestamp:
        return cast(on_day(cast(BATCH_TIME, dt.DATE), value), target)
    if target.is_integer or target.kind == "decimal":
        seconds = call(dt.decimal(14, 9), "CAST($0 AS DECIMAL(18,0)) * 0.000000001", value)
        return cast(seconds, target, lenient=True)
    raise QueryError(f"cannot cast {source} to {target}.")


def on_day(day: Expr, time: Expr) -> Expr:
    return call(TIMESTAMP_NTZ, "$0 + to_microseconds($1 // 1000)", day, time)
