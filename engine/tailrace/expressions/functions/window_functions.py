"""Window functions, and aggregates over a frame. The templates call the window `w`."""

import re

from tailrace import datatypes as dt
from tailrace.duckdb_io.kernels import Kernel
from tailrace.errors import QueryError
from tailrace.expressions.casts import cast
from tailrace.expressions.coercion import numeric, require
from tailrace.expressions.functions.registry import constant
from tailrace.expressions.tree import (
    AggregateCall,
    Expr,
    IsFirst,
    Spelling,
    WindowCall,
    call,
    field_of,
    literal,
    make_struct,
    raises,
    unless_null,
)

_RANKS = {"row_number": dt.INT, "rank": dt.INT, "dense_rank": dt.INT}
_RANKS |= {"percent_rank": dt.DOUBLE, "cume_dist": dt.DOUBLE}
WINDOW_FUNCTIONS = [*_RANKS, "ntile", "lag", "lead", "nth_value", "counter_diff"]
RUNNING = "BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW"
_SHOWN = {"rank": "RANK", "dense_rank": "DENSE_RANK", "percent_rank": "PERCENT_RANK"}
_AGGREGATE = re.compile(
    r"\b(count|sum|product|avg|min|max|list|histogram|covar_pop|arg_m..|bool_\w+|bit_(and|x?or))\("
)
_BRACKET = re.compile(r"\(|\)(?! FILTER )|\) FILTER \(")


def window_function(
    name: str, args: list[Expr], frame: str, *, skips_nulls: bool
) -> tuple[Expr, str]:
    """The call, and the function's fixed frame as Spark spells it. nth_value has no fixed one."""
    own = f"{'RANGE' if name == 'cume_dist' else 'ROWS'} {RUNNING}"
    if name == "nth_value" and len(args) == 3:
        skips_nulls = constant(args.pop(), bool, "ignoreNulls")
    skip = " IGNORE NULLS" if skips_nulls else ""
    if skips_nulls and name not in ("lag", "lead", "nth_value"):
        raise QueryError(f"IGNORE NULLS is not supported in {name}.")
    if name in _RANKS and not args:
        value: Expr = call(_RANKS[name], f"{name}() OVER w", op=name)
    elif name == "ntile" and len(args) == 1:
        value = call(dt.INT, f"ntile({_positive(args[0], 'the number of tiles')}) OVER w")
    elif name in ("lag", "lead") and 1 <= len(args) <= 3:
        args += [literal(1), literal(None)][len(args) - 1 :]
        rows, fallback = int(constant(args[1], int, "the offset")), cast(args[2], args[0].type)
        value = _over(args[0].type, f"{name}($0, {rows}, $1{skip}) OVER w", args[0], fallback)
        own = "ROWS BETWEEN {0} FOLLOWING AND {0} FOLLOWING".format(
            rows if name == "lead" else -rows
        )
    elif name == "nth_value" and len(args) == 2:
        template = f"nth_value($0, {_positive(args[1], 'the offset')}{skip}) OVER (w {frame})"
        value, own = _over(args[0].type, template, args[0]), ""
    elif name == "counter_diff" and 1 <= len(args) <= 2:
        value = _counter_diff(*args)
    else:
        raise QueryError(f"{name} does not take {len(args)} argument(s).")
    shown, end = _SHOWN.get(name, name), skip.lower() if name == "nth_value" else ""
    spelling = Spelling.of(name, args, lambda *parts: f"{shown}({', '.join(parts)}){end}")
    return value.spelled(spelling), own


def over_frame(aggregate: Expr, frame: str) -> Expr:
    """The aggregate over each row's frame. Aggregates in its arguments stay with GROUP BY."""

    def rule(part: Expr) -> Expr | None:
        if not isinstance(part, AggregateCall):
            return None
        if any(isinstance(below, IsFirst) for below in part.walk()):
            raise QueryError(
                "[DISTINCT_WINDOW_FUNCTION_UNSUPPORTED] DISTINCT is not supported with OVER. "
                "Use size(collect_set(...)) to count."
            )
        template = _framed(part, f" OVER (w {frame})")
        return _over(part.type, template, *part.args, kernel=part.kernel)

    return aggregate.rewrite(rule).spelled(aggregate.spelling)


def _framed(aggregate: AggregateCall, over: str) -> str:
    """The aggregate's SQL, with `over` after each of DuckDB's aggregates in it."""
    if aggregate.op in ("first", "last"):
        return f"{aggregate.op}_value($0 IGNORE NULLS){over}"
    template = aggregate.partial
    for start in reversed(list(_AGGREGATE.finditer(template))):
        depth = 1
        for bracket in _BRACKET.finditer(template, start.end()):
            depth += {"(": 1, ")": -1}.get(bracket[0], 0)
            if not depth:
                template = template[: bracket.end()] + over + template[bracket.end() :]
                break
    return template


def _over(result: dt.Type, template: str, *args: Expr, kernel: Kernel | None = None) -> Expr:
    return WindowCall(type=result, template=template, args=args, kernel=kernel)


def _positive(value: Expr, what: str) -> int:
    if (number := int(constant(value, int, what))) < 1:
        raise QueryError(f"{what} must be one or more.")
    return number


def _counter_diff(counter: Expr, start: Expr | None = None) -> Expr:
    counter = numeric(counter)
    start = require(start, "timestamp", "timestamp_ntz") if start else literal(None, dt.TIMESTAMP)
    row = unless_null(counter, make_struct(["", ""], [counter, start]))
    before = _over(row.type, "lag($0, 1 IGNORE NULLS) OVER w", row)
    change = call(counter.type, "$0 - $1", counter, field_of(before, 0))
    negative = raises("COUNTER_DIFF_NEGATIVE_COUNTER_VALUE", "'A counter is negative: ' || $0")
    earlier = raises("COUNTER_DIFF_START_TIME_DECREASED", "'A start time went back to ' || $1")
    template = (
        f"CASE WHEN $0 IS NULL THEN NULL WHEN $0 < 0 THEN {negative} WHEN $1 < $2 THEN {earlier} "
        "WHEN $1 > $2 THEN NULL WHEN $3 >= 0 THEN $3 END"
    )
    return call(change.type, template, counter, start, field_of(before, 1), change)
