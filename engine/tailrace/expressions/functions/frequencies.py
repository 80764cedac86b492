"""Aggregates that count how often each value comes."""

import numpy as np
import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.datatypes import BIGINT, Type
from tailrace.duckdb_io.kernels import Kernel
from tailrace.expressions.coercion import mismatch, normalised, sortable
from tailrace.expressions.functions.aggregates import count, state_value, whole_number
from tailrace.expressions.functions.hashes import table_hashes
from tailrace.expressions.functions.registry import constant, function
from tailrace.expressions.tree import (
    Expr,
    call,
    each,
    field_of,
    fields_of,
    in_python,
    literal,
    make_struct,
    unless_null,
    variable,
)

_COUNTS = dt.array_of(BIGINT)
_COUNTED = (
    "list_transform(map_entries(histogram($0)), "
    "lambda e: struct_pack(f0 := e.key, f1 := CAST(e.value AS BIGINT)))"
)
# From pairs of a value and a count, to one pair for each value, in order.
_SUMMED = (
    "invoke(lambda s: invoke(lambda totals, ends: list_transform(ends, lambda e, i: struct_pack("
    "f0 := s[e].f0, f1 := totals[e] - CASE WHEN i > 1 THEN totals[ends[i - 1]] ELSE 0 END)), "
    "$kernel(list_transform(s, lambda e: e.f1)), "
    "list_filter(generate_series(1, len(s)), "
    "lambda i: i = len(s) OR s[i].f0 IS DISTINCT FROM s[i + 1].f0)), list_sort({}))"
)
# Misra and Gries: a dropped value's count is subtracted from all others, and added to `taken`.
_MOST_FREQUENT = (
    "invoke(lambda s, before: invoke(lambda cut: struct_pack(f0 := list_transform(s[:{size}], "
    "lambda e: struct_pack(f0 := e.f1, f1 := -e.f0 - cut)), f1 := before + cut), "
    "coalesce(-s[{size} + 1].f0, 0)), "
    "list_sort(list_transform({pairs}, lambda e: struct_pack(f0 := -e.f1, f1 := e.f0))), {taken})"
)


def _running_totals(counts: pa.Array) -> pa.Array:
    lengths = counts.value_lengths().fill_null(0).to_numpy()
    offsets = np.cumsum(np.r_[0, lengths])
    totals = np.cumsum(np.r_[0, counts.flatten().to_numpy()])
    within = totals[1:] - np.repeat(totals[offsets[:-1]], lengths)
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), within)


_RUNNING_TOTALS = Kernel(_running_totals, (), (_COUNTS,), _COUNTS)


def running_totals(pairs: Expr) -> Expr:
    return in_python(_COUNTS, _running_totals, each(pairs, lambda pair: field_of(pair, 1)))


def _pairs_of(kind: Type) -> Type:
    return dt.array_of(dt.struct_of([dt.Field("item", kind), dt.Field("count", BIGINT)]))


def value_counts(value: Expr, weight: Expr | None = None) -> Expr:
    """Each value with its count or total weight, in order. Null where there are none."""
    given, counted, rows = [value], _COUNTED, value
    if weight:
        given, counted = [value, weight], _SUMMED.format("list($0) FILTER (WHERE $0 IS NOT NULL)")
        rows = unless_null(value, unless_null(weight, make_struct(["", ""], given)))
    merged = _SUMMED.format("flatten(list($0))")
    kind = _pairs_of(value.type)
    return state_value("tally", kind, counted, merged, rows, of=given, kernel=_RUNNING_TOTALS)


def most_frequent(value: Expr, *, greatest: bool = False) -> Expr:
    """The mode. A tie goes to the least value, or to the greatest."""

    def ranked(pair: Expr) -> Expr:
        item, times = fields_of(pair)
        order = item if item.type.contains("map") else sortable(item)
        rank = call(BIGINT, "$0" if greatest else "-$0", times)
        return make_struct(["", "", ""], [rank, order, item])

    best = f"struct_extract(list_{'max' if greatest else 'min'}($0), 'f2')"
    return call(value.type, best, each(value_counts(value), ranked))


def _mode_name(value: str, deterministic: str) -> str:
    is_ordered = deterministic == "true"
    return f"mode() WITHIN GROUP (ORDER BY {value} DESC)" if is_ordered else f"mode({value})"


@function("mode", defaults=(False,), shown=_mode_name)
def mode(value: Expr, deterministic: Expr) -> Expr:
    kind = (value := normalised(value)).type
    is_hashed = kind.is_integer or kind.is_datetime or kind.is_float or kind == dt.STRING
    if constant(deterministic, bool, "deterministic") or not is_hashed:
        return most_frequent(value)
    pairs = variable("pairs", _pairs_of(kind))
    counts = "list_transform(pairs, lambda e: e.f1)"
    template = (
        "invoke(lambda pairs: invoke(lambda best: CASE WHEN len(best) = 1 THEN best[1].f0 WHEN "
        f"len(best) > 1 THEN pairs[$1].f0 END, invoke(lambda most: list_filter(pairs, lambda e: "
        f"e.f1 = most), list_max({counts}))), $0)"
    )
    first = in_python(BIGINT, _first_in_table, pairs, given=(kind,))
    return call(kind, template, value_counts(value), first, lazy=True)


def _first_in_table(kind: Type, groups: pa.Array) -> pa.Array:
    """Among equally frequent values, Spark takes the first in its hash table. This gives that
    value's index in each group, from 1. It does not model the table's collisions."""
    sizes = groups.value_lengths().to_numpy()
    items, counts = groups.flatten().flatten()
    capacities = np.maximum(64, 2 ** np.ceil(np.log2(sizes / 0.7))).astype(np.uint32)
    slots = table_hashes(items, kind) & np.repeat(capacities - 1, sizes)
    order = np.lexsort((slots, -counts.to_numpy(), np.repeat(np.arange(len(sizes)), sizes)))
    starts = np.cumsum(sizes) - sizes
    return pa.array(order[starts] - starts + 1, pa.int64())


@function("approx_top_k", defaults=(5, 10_000))
def top_k(value: Expr, wanted: Expr, tracked: Expr) -> Expr:
    kind = value.type
    if kind.is_nested or kind.is_interval or kind.contains("binary", "void", *dt.OPAQUE):
        raise mismatch(value, "a boolean, number, string, date or timestamp")
    k = whole_number(wanted, "k", 1)
    size = whole_number(tracked, "maxItemsTracked", k, 1_000_000)
    result = _pairs_of(value.type)
    pairs = _SUMMED.format("flatten(list(struct_extract($0, 'f0')))")
    summary = state_value(
        "frequent_items",
        dt.struct_of([dt.Field("items", result), dt.Field("taken", BIGINT)]),
        _MOST_FREQUENT.format(size=size, pairs=_COUNTED, taken=0),
        _MOST_FREQUENT.format(size=size, pairs=pairs, taken="sum(struct_extract($0, 'f1'))"),
        value,
        of=[value, literal(size)],
        kernel=_RUNNING_TOTALS,
    )
    nulls = call(BIGINT, "$0 - $1", count(literal(1)), count(value))
    template = (
        "invoke(lambda top: list_concat(list_filter(top, lambda e: e.f1 >= $2), "
        "CASE WHEN $2 > 0 THEN [struct_pack(f0 := NULL, f1 := $2)] END, "
        f"list_filter(top, lambda e: e.f1 < $2))[:{k}], "
        f"coalesce(list_transform($0[:{k}], lambda e: struct_pack(f0 := e.f0, f1 := e.f1 + $1)), "
        "[]))"
    )
    return call(result, template, *fields_of(summary), nulls)
