"""Aggregates that take WITHIN GROUP (ORDER BY ...)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.datatypes import BINARY, STRING
from tailrace.errors import QueryError
from tailrace.expressions.coercion import coerce, sortable
from tailrace.expressions.functions.aggregates import collect
from tailrace.expressions.functions.frequencies import most_frequent
from tailrace.expressions.functions.percentiles import exact_percentile
from tailrace.expressions.functions.registry import constant, function
from tailrace.expressions.tree import (
    Expr,
    Literal,
    Spelling,
    call,
    each,
    fields_of,
    in_python,
    literal,
    make_struct,
    unless_null,
)


class SortKey(NamedTuple):
    value: Expr
    descending: bool
    nulls_first: bool

    @property
    def direction(self) -> str:
        nulls = "FIRST" if self.nulls_first else "LAST"
        return f"{'DESC' if self.descending else 'ASC'} NULLS {nulls}"


def within_group(name: str, args: Sequence[Expr], keys: Sequence[SortKey]) -> Expr:
    values = [key.value for key in keys]
    if name in ("listagg", "string_agg") and len(args) in (1, 2):
        args = [*args, literal(None)][:2]
        result = _joined(args[0], args[1], keys)
        form, order = "listagg({}, {})", ", ".join(f"{{}} {key.direction}" for key in keys)
    elif name == "mode" and (len(args), len(keys)) == (0, 1):
        result = most_frequent(values[0], greatest=keys[0].descending)
        form, order = (
            "mode()",
            "{}" if keys[0].descending else "{} DESC",
        )  # Spark names it reversed.
    elif name in ("percentile_cont", "percentile_disc") and len(args) == len(keys) == 1:
        result = exact_percentile(
            values[0], args[0], discrete=name.endswith("disc"), descending=keys[0].descending
        )
        form, order = f"{name}({{}})", "{} DESC" if keys[0].descending else "{}"
    else:
        raise QueryError(
            "WITHIN GROUP goes with listagg(value[, delimiter]), or, with one key, with mode(), "
            "percentile_cont(fraction) or percentile_disc(fraction)."
        )
    form = f"{form} WITHIN GROUP (ORDER BY {order})"
    return result.spelled(Spelling.of(f"{name}_within_group", [*args, *values], form.format, order))


@function("percentile_cont percentile_disc")
def _unordered(fraction: Expr) -> Expr:
    raise QueryError("add the values after it, as in WITHIN GROUP (ORDER BY price).")


def _as_string_agg(value: Expr, delimiter: Expr) -> str:
    return f"string_agg({value.spelling.shown}, {delimiter.spelling.shown})"


@function("listagg", defaults=(None,))
@function("string_agg", defaults=(None,), shown="listagg({}, {})", renamed=_as_string_agg)
def join_values(value: Expr, delimiter: Expr) -> Expr:
    return _joined(value, delimiter, [])


def _joined(value: Expr, delimiter: Expr, keys: Sequence[SortKey]) -> Expr:
    kind = BINARY if value.type == BINARY else STRING
    value = coerce(value, kind)
    between: Any = b"" if kind == BINARY else ""
    if not isinstance(delimiter, Literal) or delimiter.value is not None:
        between = constant(coerce(delimiter, kind), type(between), "the delimiter")
    parts = _in_order(value, keys) if keys else collect(False, value)
    if kind == BINARY:
        joined = in_python(kind, _join_bytes, parts, given=(between,))
    else:
        joined = call(kind, "concat_ws($1, $0)", parts, literal(between))
    return call(kind, "CASE WHEN len($0) > 0 THEN $1 END", parts, joined)


def _join_bytes(delimiter: bytes, parts: pa.Array) -> pa.Array:
    return pc.binary_join(parts, pa.scalar(delimiter, parts.type.value_type))


def _in_order(value: Expr, keys: Sequence[SortKey]) -> Expr:
    """The values that are not null. Ties keep the order in which they came."""
    members = [value, *(key.value for key in keys)]
    row = unless_null(value, make_struct([""] * len(members), members))
    rows = collect(False, row.spelled(Spelling.of("row", members, lambda *parts: ", ".join(parts))))
    template = ", ".join(f"${n}, '{key.direction}'" for n, key in enumerate(keys))

    def keyed(item: Expr) -> Expr:
        own, *others = fields_of(item)
        # Without the empty string, DuckDB would give a short key as a number and not as bytes.
        key = call(
            BINARY, f"create_sort_key({template}, '', 'ASC NULLS LAST')", *map(sortable, others)
        )
        return make_struct(["", ""], [key, own])

    numbered = "list_transform($0, lambda e, i: struct_pack(f0 := e.f0, f1 := i, f2 := e.f1))"
    ordered = f"list_transform(list_sort({numbered}), lambda e: e.f2)"
    return call(dt.array_of(value.type), ordered, each(rows, keyed))
