"""Casts to and from intervals. A number counts the interval's smallest unit."""

from functools import partial

import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.datatypes import Type
from tailrace.errors import QueryError
from tailrace.expressions.tree import Expr, call, in_python
from tailrace.formats import intervals


def attempt(value: Expr, target: Type) -> Expr:
    """The converted value, or null if it cannot be converted."""
    source = value.type
    if source.kind == target.kind:
        return call(target, f"$0 - $0 % {target.precision}", value)
    if source == dt.STRING:
        note = "a cast of text to an interval"
        return in_python(target, _read, value, given=(target,), note=note)
    if target.is_interval and (source.is_integer or source.kind == "decimal"):
        count = f"TRY_CAST($0 AS DECIMAL(26,13)) * {target.precision}"
        return call(target, f"TRY_CAST({count} AS {target.duckdb()})", value)
    if target.is_integer or target.kind == "decimal":
        count = f"$0 // {source.precision}"
        if source.precision == dt.SECOND_US and not target.is_integer:
            count = "CAST($0 AS DECIMAL(19,0)) * 0.000001"
        return call(target, f"TRY_CAST({count} AS {target.duckdb()})", value)
    raise QueryError(f"cannot cast {source} to {target}.")


def _read(target: Type, texts: pa.Array) -> pa.Array:
    read = partial(intervals.read, target) if target.is_interval else intervals.read_calendar
    values = [None if text is None else read(text) for text in texts.to_pylist()]
    return pa.array(values, target.internal())
