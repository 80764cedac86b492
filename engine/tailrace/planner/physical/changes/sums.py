"""Aggregates from which a row can be subtracted exactly, as sums over weighted rows."""

from tailrace import datatypes as dt
from tailrace.expressions.tree import AggregateCall, Column, Expr, Spelling, call
from tailrace.planner.logical.nodes import NamedExpr

_SUM = "sum($0)"
# A double between these is a whole number and a multiple of 2**-85, each of which has room in a
# sum. Both are summed exactly, so taking a row back leaves no rounding error behind.
_FITS = f"($0 = 0 OR abs($0) BETWEEN {2.0**-32!r} AND {2.0**80!r})"
_UNIT = f"{2.0**85!r}"
_DOUBLE_PARTS = {"whole": "trunc($0)", "fraction": f"($0 - trunc($0)) * {_UNIT}"}
_WIDE = dt.decimal(dt.MAX_PRECISION, 0)


class StateValues:
    """Collects the values that a group's state needs, each once."""

    def __init__(self, weight: Column) -> None:
        self._weight = weight
        self.sums: list[NamedExpr] = []
        self.recomputed: list[NamedExpr] = []

    def result(self, value: AggregateCall) -> Expr:
        """The aggregate, in terms of those values."""
        [first, *_] = value.args
        if value.op in ("count", "count_if"):
            return self._count(first, "$0 IS NOT NULL" if value.op == "count" else "$0", value)
        if value.op != "sum" or value.partial.count("$0") > 1 or _SUM not in value.partial:
            return _column_of(value, self.recomputed)
        if value.type == dt.DOUBLE:
            total = self._of_doubles(value)
        else:
            is_decimal = first.type.kind == "decimal"
            wide = dt.decimal(dt.MAX_PRECISION, first.type.scale) if is_decimal else _WIDE
            exact = wide.duckdb() if is_decimal else "HUGEINT"
            summed = self._sum(wide, f"CAST($0 AS {exact})", first, "sum")
            total = call(value.type, value.partial.replace(_SUM, f"CAST($0 AS {exact})"), summed)
        count = self._count(first, "$0 IS NOT NULL", value)
        return call(value.type, "CASE WHEN $0 > 0 THEN $1 END", count, total, lazy=True)

    def rows(self) -> NamedExpr:
        return NamedExpr.named(self._weighted(dt.BIGINT, "$0", self._weight, "rows", "1"), "rows")

    def _of_doubles(self, value: AggregateCall) -> Expr:
        [number] = value.args
        whole, fraction = (
            self._sum(_WIDE, f"CASE WHEN {_FITS} THEN CAST({sql} AS HUGEINT) END", number, name)
            for name, sql in _DOUBLE_PARTS.items()
        )
        unusual = call(dt.DOUBLE, f"CASE WHEN NOT {_FITS} THEN $0 END", number, safe=True)
        rest = AggregateCall(
            type=dt.DOUBLE,
            name="sum",
            args=(unusual.spelled(number.spelling),),
            partial=_SUM,
            merge=_SUM,
            spelling=Spelling.of("sum_of_unusual", [number]),
        )
        exact = "CAST(CAST({} AS HUGEINT) AS DOUBLE)".format
        template = f"{exact('$0')} + {exact('$1')} / {_UNIT} + coalesce($2, 0)"
        return call(dt.DOUBLE, template, whole, fraction, _column_of(rest, self.recomputed))

    def _count(self, value: Expr, test: str, whole: AggregateCall) -> Column:
        name = "count_if" if whole.op == "count_if" else "count"
        return self._sum(dt.BIGINT, f"CASE WHEN {test} THEN 1 END", value, name)

    def _sum(self, kind: dt.Type, term: str, value: Expr, name: str) -> Column:
        return _column_of(self._weighted(kind, "$1", value, name, term), self.sums)

    def _weighted(self, kind: dt.Type, weight: str, value: Expr, name: str, term: str) -> Expr:
        return AggregateCall(
            type=kind,
            name=name,
            op="sum",
            args=(value, self._weight),
            partial=f"coalesce(sum({term} * {weight}), 0)",
            merge=_SUM,
            spelling=Spelling.of(name, [value]),
        )


def _column_of(value: Expr, items: list[NamedExpr]) -> Column:
    if not any(item.value == value for item in items):
        items.append(NamedExpr.named(value, ""))
    return next(item.column for item in items if item.value == value)
