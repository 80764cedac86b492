"""Percentiles, exact and approximate, and histograms."""

from collections.abc import Callable

from tailrace import datatypes as dt
from tailrace.datatypes import BIGINT, DOUBLE, Type
from tailrace.duckdb_io.kernels import Kernel
from tailrace.errors import QueryError
from tailrace.expressions.casts import cast
from tailrace.expressions.coercion import coerce, integral, numeric
from tailrace.expressions.functions import summary_kernels
from tailrace.expressions.functions.aggregates import collect, state_value, whole_number
from tailrace.expressions.functions.frequencies import running_totals, value_counts
from tailrace.expressions.functions.registry import apply, constant, function
from tailrace.expressions.tree import (
    Expr,
    Literal,
    call,
    each,
    field_of,
    fields_of,
    function_of,
    literal,
    make_struct,
    raises,
    variable,
)
from tailrace.expressions.unix_time import number_of, time_at

_DOUBLES, _RANKS = dt.array_of(DOUBLE), dt.array_of(BIGINT)
_RANKED = dt.struct_of(map(dt.Field, ("values", "low", "high"), (_DOUBLES, _RANKS, _RANKS)))
_BINS = dt.struct_of(dt.Field(name, _DOUBLES) for name in ("centres", "heights"))
_MOST_SORTED_IN_SQL = 1000  # NumPy sorts far faster, but costs more for each group.
_ROWS = "list($0) FILTER (WHERE $0 IS NOT NULL)"
_INTERPOLATED = (
    "invoke(lambda r: invoke(lambda a, b: CASE WHEN a = b THEN a "
    "ELSE (ceil(r) - r) * a + (r - floor(r)) * b END, {below}, {above}), ({rows} - 1) * p)"
)


def _as_double(value: Expr) -> Expr:
    if value.type.is_datetime or _is_count(value):
        stored = number_of(value) if value.type.is_datetime else value
        return call(DOUBLE, "$0", stored, safe=True).spelled(value.spelling)
    return coerce(value, DOUBLE)


def _from_double(number: Expr, kind: Type) -> Expr:
    if kind.is_float or kind.kind == "decimal":
        return cast(number, kind, lenient=True)
    whole = f"CASE WHEN $0 >= {2**63}e0 THEN {2**63 - 1} ELSE CAST(trunc($0) AS BIGINT) END"
    return (
        time_at(kind, call(BIGINT, whole, number))
        if kind.is_datetime
        else call(kind, whole, number)
    )


def _is_count(value: Expr) -> bool:
    return value.type.is_interval or value.type.kind == "time"


def _measurable(value: Expr) -> Expr:
    return value if value.type.is_datetime or _is_count(value) else numeric(value)


def _at_each(fractions: Expr, kind: Type, find: Callable[[Expr], Expr]) -> Expr:
    """`find(p)` as `kind`, for the fraction or for each of an array of them."""
    several = fractions.type.kind == "array"
    numbers = coerce(fractions if several else apply("array", fractions), _DOUBLES)
    text = "concat_ws(' ', list_transform(coalesce($0, [NULL]), lambda e: coalesce(e, -1)))"
    listed = call(dt.STRING, text, numbers).spelled(fractions.spelling)
    values = list(map(float, constant(listed, str, "the percentage").split()))
    if not all(0 <= value <= 1 for value in values):
        raise QueryError(f"a percentage must be from 0 to 1, but is {fractions.spelling.shown}.")
    if not several:
        return _from_double(find(literal(values[0])), kind)
    fraction = variable("fraction", DOUBLE)
    found = call(_DOUBLES, "list_transform($0, $1)", numbers, function_of(find(fraction), fraction))
    present = call(_DOUBLES, "CASE WHEN $0[1] IS NOT NULL THEN $0 END", found)
    return each(present, lambda number: _from_double(number, kind))


def exact_percentile(
    value: Expr,
    fractions: Expr,
    frequency: Expr | None = None,
    *,
    discrete: bool = False,
    descending: bool = False,
) -> Expr:
    """The state holds every value."""
    kind = {dt.DAY_TIME: dt.day_time(), dt.YEAR_MONTH: dt.MONTHS}.get(value.type.kind, DOUBLE)
    kind = value.type if value.type.kind == "time" else kind
    value = _as_double(value if _is_count(value) else numeric(value))
    state: list[Expr]
    if frequency is None:
        order = f"list_sort($0, '{'DESC' if descending else 'ASC'}')"
        state, rows = [call(_DOUBLES, order, collect(False, value))], "len(s)"
        at, names = "s[CAST({} AS BIGINT) + 1]", "s"
    else:
        negative = raises("NEGATIVE_VALUES_IN_FREQUENCY_EXPRESSION", "'A frequency is negative.'")
        checked = f"CASE WHEN $0 < 0 AND $1 IS NOT NULL THEN {negative} WHEN $0 > 0 THEN $0 END"
        weight = call(BIGINT, checked, integral(frequency), value).spelled(frequency.spelling)
        pairs = value_counts(value, weight)
        state, rows, names = [pairs, running_totals(pairs)], "totals[-1]", "s, totals"
        at = "s[len(list_filter(totals, lambda e: e <= {})) + 1].f0"
    found = _INTERPOLATED.format(below=at.format("floor(r)"), above=at.format("ceil(r)"), rows=rows)
    if discrete:
        found = at.format(f"greatest(ceil({rows} * p) - 1, 0)")
    inputs = ", ".join(f"${n}" for n in range(len(state) + 1))
    template = f"invoke(lambda p, {names}: {found}, {inputs})"
    return _at_each(fractions, kind, lambda fraction: call(DOUBLE, template, fraction, *state))


@function("percentile", defaults=(1,))
def percentile(value: Expr, fractions: Expr, frequency: Expr) -> Expr:
    once = isinstance(frequency, Literal) and frequency.value == 1
    return exact_percentile(value, fractions, None if once else frequency)


@function("median")
def median(value: Expr) -> Expr:
    return exact_percentile(value, literal(0.5))


@function("percentile_approx approx_percentile", defaults=(10_000,))
def approximate_percentile(value: Expr, fractions: Expr, accuracy: Expr) -> Expr:
    """A group keeps all its values until there are too many, and from then on a summary."""
    value, precision = _measurable(value), whole_number(accuracy, "the accuracy", 1)
    whole = "struct_pack(f0 := {}, f1 := CAST(NULL AS BIGINT[]), f2 := CAST(NULL AS BIGINT[]))"
    combine = (
        "invoke(lambda parts: invoke(lambda kept: CASE WHEN len(kept) > "
        f"{min(summary_kernels.most_samples(precision), _MOST_SORTED_IN_SQL)} "
        "OR len(list_filter(parts, lambda e: e.f1 IS NOT NULL)) > 0 THEN $kernel(parts) "
        f"WHEN len(kept) > 0 THEN {whole.format('list_sort(kept)')} "
        "END, flatten(list_transform(parts, lambda e: e.f0))), {})"
    )
    summary = state_value(
        "quantile_summary",
        _RANKED,
        combine.format(f"[{whole.format(_ROWS)}]"),
        combine.format(_ROWS),
        _as_double(value),
        of=[value, literal(precision)],
        kernel=Kernel(
            summary_kernels.combine_ranks, (precision,), (dt.array_of(_RANKED),), _RANKED
        ),
    )
    nearest = (
        "CASE WHEN $2 IS NULL THEN $1[CAST(greatest(ceil($0 * len($1)), 1) AS BIGINT)] ELSE "
        "invoke(lambda r, low, high: invoke(lambda off: $1[list_position(off, list_min(off))], "
        "list_transform(list_zip(low, high), lambda e: greatest(r - e[1], e[2] - r))), "
        "ceil($0 * $2[-1]), $2, $3) END"
    )
    return _at_each(fractions, value.type, lambda p: call(DOUBLE, nearest, p, *fields_of(summary)))


@function("histogram_numeric")
def histogram(value: Expr, size: Expr) -> Expr:
    value, most = _measurable(value), whole_number(size, "the number of bins", 2)
    rows = f"[struct_pack(f0 := {_ROWS}, f1 := CAST(NULL AS DOUBLE[]))]"
    note = "histogram_numeric, for each group"
    bins = state_value(
        "histogram",
        _BINS,
        f"CASE WHEN count($0) > 0 THEN $kernel({rows}) END",
        f"CASE WHEN count($0) > 1 THEN $kernel({_ROWS}) ELSE any_value($0) END",
        _as_double(value),
        of=[value, literal(most)],
        kernel=Kernel(summary_kernels.combine_bins, (most,), (dt.array_of(_BINS),), _BINS, note),
    )
    pair = dt.struct_of(dt.Field(name, DOUBLE) for name in "xy")
    zipped = "list_transform($0, lambda e, i: struct_pack(f0 := e, f1 := $1[i]))"
    return each(
        call(dt.array_of(pair), zipped, *fields_of(bins)),
        lambda e: make_struct(
            ["x", "y"], [_from_double(field_of(e, 0), value.type), field_of(e, 1)]
        ),
    )
