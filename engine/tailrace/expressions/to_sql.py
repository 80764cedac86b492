"""An expression as DuckDB SQL."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from tailrace import datatypes as dt
from tailrace.duckdb_io.kernels import Kernel
from tailrace.errors import QueryError
from tailrace.expressions.repeats import repeated_first, replaced
from tailrace.expressions.simplify import simplified
from tailrace.expressions.tree import (
    AggregateCall,
    Call,
    Column,
    Expr,
    Lambda,
    Literal,
    Subquery,
    WindowCall,
    variable,
)
from tailrace.expressions.unix_time import timestamp_literal

MAX_STATEMENT_CHARS = 20_000_000
_SLOT = re.compile(r"\$(\d+|kernel|plan)")
_WORTH_SHARING_CHARS = 400


class SqlWriter:
    """Writes expressions, and collects the Python functions that they call."""

    def __init__(self) -> None:
        self.kernels: dict[Kernel, str] = {}
        self.templates: set[str] = set()
        self._outer: dict[int, str] = {}
        self._shared = itertools.count()

    def plan_of(self, subquery: Subquery) -> str:
        raise NotImplementedError("only the planner's subclass can write a subquery")

    def expr(self, expr: Expr) -> str:
        match expr := simplified(expr):
            case Column():
                return self._outer.get(expr.id, f"c{expr.id}")
            case Literal():
                return _literal(expr)
            case Lambda():
                return f"lambda {', '.join(expr.parameters)}: {self.expr(expr.args[0])}"
            case AggregateCall() | WindowCall():
                args = [self.expr(arg) for arg in expr.args]
                template = expr.partial if isinstance(expr, AggregateCall) else expr.template
                return _typed(_fill(template, args, kernel=self._name(expr.kernel)), expr.type)
            case Subquery():
                return _typed(self._subquery(expr), expr.type)
            case Call():
                return _typed(self._call(expr), expr.type)
        raise QueryError("a lambda is allowed only as an argument of a function that takes one.")

    def _subquery(self, subquery: Subquery) -> str:
        args, enclosing = [self.expr(arg) for arg in subquery.args], self._outer
        outer_values = args[len(args) - len(subquery.outer) :]
        self._outer = enclosing | dict(zip(subquery.outer, outer_values, strict=True))
        plan = self.plan_of(subquery)
        self._outer = enclosing
        return _fill(subquery.template, args, plan=plan)

    def _name(self, kernel: Kernel | None) -> str:
        return self.kernels.setdefault(kernel, f"kernel_{len(self.kernels)}") if kernel else ""

    def _call(self, call: Call) -> str:
        if first := repeated_first(call):
            shared = variable(f"s{next(self._shared)}", first.type)
            rest = replace(call, args=tuple(replaced(arg, first, shared) for arg in call.args))
            return f"invoke(lambda {shared.name}: {self._call(rest)}, {self.expr(first)})"
        args = [self.expr(arg) for arg in call.args]
        kernel = self._name(call.kernel)
        self.templates.add(call.template)
        # Repeating a long argument at every level of nesting would grow exponentially.
        uses = Counter(_SLOT.findall(call.template))
        repeated = [
            n
            for n, sql in enumerate(args[: 1 if call.lazy else None])
            if uses[str(n)] > 1
            and len(sql) > _WORTH_SHARING_CHARS
            and not isinstance(call.args[n], Literal)
        ]
        if not repeated or any(isinstance(part, Subquery) for part in call.walk()):
            return _fill(call.template, args, kernel=kernel)
        values = [args[n] for n in repeated]
        for n in repeated:
            args[n] = f"s{next(self._shared)}"
        body = _fill(call.template, args, kernel=kernel)
        return f"invoke(lambda {', '.join(args[n] for n in repeated)}: {body}, {', '.join(values)})"


def _fill(template: str, args: Sequence[str], **named: str) -> str:
    sql = _SLOT.sub(
        lambda slot: named[slot[1]] if slot[1] in named else args[int(slot[1])], template
    )
    if len(sql) > MAX_STATEMENT_CHARS:
        raise QueryError("spec.sql: an expression is too large to run. Split it with a subquery.")
    return sql


def _typed(sql: str, kind: dt.Type) -> str:
    return f"({sql})" if kind == dt.BOOLEAN else f"CAST({sql} AS {kind.duckdb()})"


def _literal(literal: Literal) -> str:
    value, kind = literal.value, literal.type
    if value is None:
        return f"CAST(NULL AS {kind.duckdb()})"
    if kind == dt.BINARY:
        return f"unhex('{value.hex()}')"
    if kind == dt.DATE:
        return f"make_date(CAST({value} AS INTEGER))"
    if kind.is_timestamp:
        return timestamp_literal(value)
    quoted = "'" + str(value).replace("'", "''") + "'"
    return f"CAST({quoted} AS {kind.duckdb()})"
