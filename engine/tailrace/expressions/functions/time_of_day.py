"""Functions of TIME. Those that also take timestamps are in the other time_ modules."""

from functools import partial

import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.datatypes import BIGINT, INT, STRING
from tailrace.datatypes.zone import in_zone
from tailrace.errors import QueryError, excerpt
from tailrace.expressions.casts import cast, or_else_fail
from tailrace.expressions.coercion import coerce, mismatch, numeric, require
from tailrace.expressions.functions.registry import constant, function
from tailrace.expressions.time_casts import SECOND_NS, on_day
from tailrace.expressions.time_to_text import formatted
from tailrace.expressions.time_zones import BATCH_TIME, for_each_text
from tailrace.expressions.tree import Expr, Literal, call, literal, raises
from tailrace.formats import datetimes, patterns

TIME = dt.time_of_day()
DAY_NS = dt.DAY_US * 1000
_UNITS_NS = {"HOUR": 3600 * SECOND_NS, "MINUTE": 60 * SECOND_NS, "SECOND": SECOND_NS}
_UNITS_NS |= {"MILLISECOND": 10**6, "MICROSECOND": 1000}
_CLOCK_LETTERS = "HhKkmsSa"


def any_time(value: Expr) -> Expr:
    return value if value.type.kind == "time" else coerce(value, TIME)


def in_1970(time: Expr) -> Expr:
    return on_day(literal(0, dt.DATE), time)


def within_day(kind: dt.Type, nanos: Expr, error_class: str) -> Expr:
    problem = raises(error_class, "'A TIME must be from 00:00:00 to before 24:00:00.'")
    return call(kind, f"CASE WHEN $0 < 0 OR $0 >= {DAY_NS} THEN {problem} ELSE $0 END", nanos)


def moved(symbol: str, time: Expr, span: Expr) -> Expr:
    digits = max(time.type.precision, 6 if span.type.precision == dt.SECOND_US else 0)
    nanos = call(BIGINT, f"$0 {symbol} $1 * 1000", time, span)
    return within_day(dt.time_of_day(digits), nanos, "DATETIME_OVERFLOW")


def between(end: Expr, start: Expr) -> Expr:
    result = dt.Type(dt.DAY_TIME, dt.SECOND_US, dt.DAY_US // 24)
    return call(result, "($0 - $1) // 1000", any_time(end), any_time(start))


def written(time: Expr, pattern: Expr) -> Expr:
    text = constant(pattern, str, "the pattern for a TIME")
    for piece, is_field, _ in patterns.pieces(text):
        is_too_fine = piece[:1] == "S" and min(len(piece), time.type.precision) > 6
        if is_field and (piece[0] not in _CLOCK_LETTERS or is_too_fine):
            raise QueryError(f"a {time.type} cannot be written with {excerpt(text)}.")
    with in_zone("UTC"):
        return formatted(cast(in_1970(time), dt.TIMESTAMP), literal(text))


function("time", shown="{}")(lambda value: cast(value, TIME))


@function("current_time localtime", defaults=(6,), shown="current_time({})")
def current_time(digits: Expr) -> Expr:
    if not 0 <= (precision := constant(digits, int, "the precision")) <= 9:
        raise QueryError("the precision must be from 0 to 9.")
    return cast(BATCH_TIME, dt.time_of_day(precision))


def micros_in_minute(seconds: str) -> str:
    """SQL for a decimal below 100. The narrow types keep DuckDB from working in 128 bits."""
    return f"CAST(CAST({seconds} AS DECIMAL(8,6)) * CAST(1000000 AS DECIMAL(7,0)) AS BIGINT)"


@function("make_time")
def make_time(hour: Expr, minute: Expr, second: Expr) -> Expr:
    template = (
        "CASE WHEN $0 BETWEEN 0 AND 23 AND $1 BETWEEN 0 AND 59 AND $2 >= 0 AND $2 < 60 THEN "
        f"CAST($0 * 60 + $1 AS BIGINT) * {60 * SECOND_NS} + {micros_in_minute('$2')} * 1000 END"
    )
    fields = coerce(hour, INT), coerce(minute, INT), coerce(second, dt.decimal(16, 6))
    problem = "DATETIME_FIELD_OUT_OF_BOUNDS", "There is no such time."
    return or_else_fail(call(TIME, template, *fields), *problem, *fields)


def _read(pattern: str, texts: pa.Array) -> pa.Array:
    return datetimes.parse(texts, dt.TIMESTAMP_NTZ, pattern, "UTC")


def _parse(lenient: bool, text: Expr, pattern: Expr | None = None) -> Expr:
    given = [cast(require(each, "string", "void"), STRING) for each in (text, pattern) if each]
    parsed = given[0]
    if pattern:
        if isinstance(given[1], Literal):
            datetimes.pattern_regex(given[1].value or "")
        parsed = for_each_text(dt.TIMESTAMP_NTZ, _read, given[1], given[0])
    time = cast(parsed, TIME, lenient=True)
    message = "A text is not such a time. Use try_to_time to get null instead."
    return time if lenient else or_else_fail(time, "CANNOT_PARSE_TIME", message, *given)


function("to_time")(partial(_parse, False))
function("try_to_time", shown=lambda *parts: f"try_to_time(to_time({', '.join(parts)}))")(
    partial(_parse, True)
)


def _unit(unit: Expr, *times: Expr) -> Expr:
    sizes = " ".join(f"WHEN '{name}' THEN {size}" for name, size in _UNITS_NS.items())
    size = call(BIGINT, f"CASE upper($0) {sizes} END", unit := coerce(unit, STRING))
    message = f"The unit must be one of {', '.join(_UNITS_NS)}."
    return or_else_fail(size, "INVALID_PARAMETER_VALUE", message, unit, *times)


@function("time_diff")
def difference(unit: Expr, start: Expr, end: Expr) -> Expr:
    times = any_time(start), any_time(end)
    return call(BIGINT, "($2 - $1) // $0", _unit(unit, *times), *times)


@function("time_trunc")
def truncated(unit: Expr, time: Expr) -> Expr:
    return call((time := any_time(time)).type, "$1 - $1 % $0", _unit(unit, time), time)


def _from_count(unit_ns: int, count: Expr) -> Expr:
    if unit_ns < SECOND_NS:
        require(count, *dt.INTEGER_BITS, "void")
    if count.type == STRING:
        raise mismatch(count, "a number")
    kind = (count := numeric(count)).type
    wide = "DOUBLE" if kind.is_float else "BIGINT" if kind.is_integer else "DECIMAL(28,18)"
    nanos = call(BIGINT, f"trunc(CAST($0 AS {wide}) * {unit_ns})", count)
    return cast(within_day(dt.time_of_day(9), nanos, "DATETIME_FIELD_OUT_OF_BOUNDS"), TIME)


def _to_count(unit_ns: int, time: Expr) -> Expr:
    if unit_ns == SECOND_NS:
        return cast(any_time(time), dt.decimal(14, 6))
    return call(BIGINT, f"$0 // {unit_ns}", any_time(time))


for _name, _unit_ns in {"seconds": SECOND_NS, "millis": 10**6, "micros": 1000}.items():
    function(f"time_from_{_name}")(partial(_from_count, _unit_ns))
    function(f"time_to_{_name}")(partial(_to_count, _unit_ns))
