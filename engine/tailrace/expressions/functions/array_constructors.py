"""Functions that make an array, or add to one."""

from collections.abc import Sequence

from tailrace import datatypes as dt
from tailrace.datatypes import BIGINT, INT
from tailrace.errors import QueryError
from tailrace.expressions import nullability
from tailrace.expressions.casts import cast
from tailrace.expressions.coercion import coerce, integral, mismatch, unify
from tailrace.expressions.functions.arrays import array_or_null, with_item
from tailrace.expressions.functions.registry import apply, function
from tailrace.expressions.functions.time_intervals import calendar_parts
from tailrace.expressions.tree import (
    Expr,
    call,
    each,
    function_of,
    literal,
    null_if_any_null,
    raises,
    slots,
    variable,
)
from tailrace.expressions.unix_time import number_of, time_at

MAX_ELEMENTS = 10_000_000
_TOO_LONG = raises(
    "COLLECTION_SIZE_LIMIT_EXCEEDED", f"'An array may have {MAX_ELEMENTS:,} elements at most.'"
)
_WRONG_DIRECTION = raises(
    "ILLEGAL_SEQUENCE_BOUNDARIES", "'The step of a sequence must lead to its end.'"
)


@function("array", nullable=nullability.array)
def make_array(*items: Expr) -> Expr:
    values = unify(items) if items else []
    kind = dt.array_of(values[0].type if values else dt.VOID)
    return call(kind, f"[{slots(values)}]", *values, op="array", safe=True)


@function("array_append")
def append(array: Expr, item: Expr) -> Expr:
    array, item = with_item(array, item)
    return call(array.type, "$0 || [$1]", array, item)


@function("array_prepend")
def prepend(array: Expr, item: Expr) -> Expr:
    array, item = with_item(array, item)
    return call(array.type, "[$1] || $0", array, item)


@function("array_insert")
def insert(array: Expr, place: Expr, item: Expr) -> Expr:
    array, item = with_item(array, item)
    zero = raises("INVALID_INDEX_OF_ZERO", "'array_insert counts from 1, or back from -1.'")
    template = (
        f"CASE WHEN $0 IS NULL OR $1 IS NULL THEN NULL WHEN $1 = 0 THEN {zero} "
        f"WHEN abs($1) > {MAX_ELEMENTS} THEN {_TOO_LONG} "
        "WHEN $1 > 0 THEN list_concat(list_resize($0, $1 - 1), [$2], $0[$1:]) "
        "WHEN -$1 > len($0) THEN list_resize([$2], -$1 - len($0)) || $0 "
        "ELSE list_concat($0[:len($0) + $1 + 1], [$2], $0[len($0) + $1 + 2:]) END"
    )
    return call(array.type, template, array, cast(coerce(place, INT), BIGINT), item)


@function("array_repeat")
def repeat(item: Expr, times: Expr) -> Expr:
    template = f"CASE WHEN $1 > {MAX_ELEMENTS} THEN {_TOO_LONG} ELSE repeat([$0], $1) END"
    return call(dt.array_of(item.type), template, item, coerce(times, INT), op="long array")


@function("arrays_zip")
def zip_numbered(*arrays: Expr) -> Expr:
    return zip_arrays([""] * len(arrays), arrays)


def zip_arrays(names: Sequence[str], arrays: Sequence[Expr]) -> Expr:
    """An array without a name is named for its position."""
    if not arrays:
        raise QueryError("arrays_zip needs an array, as a struct must have a field.")
    arrays = list(map(array_or_null, arrays))
    kind = dt.struct_of(
        dt.Field(names[n] or str(n), array.type.element) for n, array in enumerate(arrays)
    )
    return null_if_any_null(dt.array_of(kind), f"list_zip({slots(arrays)})", *arrays)


@function("sequence", nullable=nullability.array_without_nulls)
def sequence(start: Expr, stop: Expr, step: Expr | None = None) -> Expr:
    if start.type.is_datetime or stop.type.is_datetime:
        start, stop = unify([start, stop])
        return _times(start, stop, step)
    start, stop, *steps = map(integral, unify([part for part in (start, stop, step) if part]))
    return _numbers(
        start, stop, steps[0] if steps else _towards(start, stop, literal(1, start.type))
    )


def _numbers(start: Expr, stop: Expr, step: Expr) -> Expr:
    template = (
        f"CASE WHEN $0 = $1 THEN [$0] WHEN ($0 < $1) <> ($2 > 0) OR $2 = 0 THEN {_WRONG_DIRECTION} "
        f"WHEN (CAST($1 AS HUGEINT) - $0) // $2 >= {MAX_ELEMENTS} THEN {_TOO_LONG} "
        "ELSE generate_series($0, $1, $2) END"
    )
    return null_if_any_null(dt.array_of(start.type), template, start, stop, step, op="long array")


def _towards(start: Expr, stop: Expr, step: Expr) -> Expr:
    return call(step.type, "CASE WHEN $0 <= $1 THEN $2 ELSE -$2 END", start, stop, step, safe=True)


def _times(start: Expr, stop: Expr, step: Expr | None) -> Expr:
    """As in Spark, a step that needs no calendar counts plain numbers, to the ends of the range."""
    step = step or _towards(start, stop, literal(dt.DAY_US, dt.day_time(dt.DAY_US)))
    on_calendar = _calendar_times(start, stop, step)
    if step.type.kind == dt.YEAR_MONTH:
        return on_calendar
    if step.type == dt.CALENDAR_INTERVAL:
        parts = calendar_parts(step)
    else:
        parts = [literal(0), *(call(BIGINT, f"$0 {op} {dt.DAY_US}", step) for op in ("//", "%"))]
    own, other = ("$1", "$2") if start.type == dt.DATE else ("$2", "$1")
    plain = call(BIGINT, f"CASE WHEN $0 = 0 AND {other} = 0 THEN nullif({own}, 0) END", *parts)
    numbers = _numbers(number_of(start), number_of(stop), plain)
    counted = each(numbers, lambda number: time_at(start.type, number))
    template = "CASE WHEN $0 IS NOT NULL THEN $1 ELSE $2 END"
    return call(on_calendar.type, template, plain, counted, on_calendar, lazy=True)


def _calendar_times(start: Expr, stop: Expr, step: Expr) -> Expr:
    """Each is the start plus a multiple of the step, so a short month does not shift the rest."""
    kind, number, month = start.type, variable("number", BIGINT), 28 * dt.DAY_US
    if step.type == dt.CALENDAR_INTERVAL:
        parts = calendar_parts(step)
        least = call(BIGINT, f"$0 * {month} + $1 * {dt.DAY_US} + $2", *parts)
        multiple = "struct_pack(f0 := $0 * $3, f1 := $1 * $3, f2 := $2 * $3)"
        offset = call(step.type, multiple, *parts, number)
    elif step.type.is_interval:
        least = call(BIGINT, f"$0 * {month if step.type.kind == dt.YEAR_MONTH else 1}", step)
        offset = call(step.type, "$0 * $1", step, number)
    else:
        raise mismatch(step, "an interval")
    if kind == dt.DATE:
        start, stop = (cast(end, dt.TIMESTAMP_NTZ) for end in (start, stop))
    short = raises("INVALID_PARAMETER_VALUE", "'A sequence of dates needs a step of whole days.'")
    most = "(epoch_us($1) - epoch_us($0)) // $2 + 1"
    numbers = null_if_any_null(
        dt.array_of(BIGINT),
        f"CASE WHEN {kind == dt.DATE} AND abs($2) < {dt.DAY_US} THEN {short} "
        f"WHEN $0 = $1 THEN [0] WHEN ($0 < $1) <> ($2 > 0) OR $2 = 0 THEN {_WRONG_DIRECTION} "
        f"WHEN {most} > {MAX_ELEMENTS} THEN {_TOO_LONG} ELSE generate_series(0, {most}) END",
        start,
        stop,
        least,
        op="long array",
    )
    within = (
        "list_filter(list_transform($0, $1), "
        "lambda e: CASE WHEN $2 > 0 THEN e <= $3 ELSE e >= $3 END)"
    )
    time = function_of(apply("+", start, offset), number)
    times = call(dt.array_of(start.type), within, numbers, time, least, stop)
    return cast(times, dt.array_of(kind))
