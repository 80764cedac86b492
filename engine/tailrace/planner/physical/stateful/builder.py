"""What the builders of stateful operators share: state rows, their headers, and late rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from tailrace import datatypes as dt
from tailrace.dataflow.state_schema import OperatorState, StateColumn
from tailrace.dataflow.steps import StateInput
from tailrace.errors import QueryError
from tailrace.expressions.tree import AggregateCall, Column, Expr, call, field_of, literal
from tailrace.expressions.unix_time import MOST_US, micros_since_epoch
from tailrace.operators.base import Operator, Statement
from tailrace.planner.logical.nodes import NamedExpr, Node, Scan, project
from tailrace.planner.rewrites.late_rows import late_rows_as_json

KEY_HASH = "hash($0) >> 1"
NEVER: Expr = literal(None, dt.BIGINT)


@dataclass(frozen=True, kw_only=True)
class BuiltOperator:
    operator: Operator
    state_inputs: tuple[StateInput, ...]
    output: Node
    """Computes the node's columns from the operator's output."""
    wakes: bool = True
    holds_back_ms: int = 0
    """How far behind its own watermark the times in its output may be."""


@dataclass(frozen=True)
class LateRowFilter:
    time: Expr
    """A row is late once the watermark has reached this, in microseconds."""
    counted: Expr | None = None
    """If one input row became several, as in sliding windows, this is true for only the last of
    them to become late, so that the row is counted once."""

    @property
    def test(self) -> Expr:
        return call(dt.BOOLEAN, "$0 <= $late", self.time, safe=True)

    def column(self, rows: Expr | None = None) -> Expr:
        """The extra column that `StateInput.drops_late` describes."""
        rows = rows or call(dt.BIGINT, "CAST($0 AS INTEGER)", self.counted or literal(True))
        return call(dt.BIGINT, "CASE WHEN $0 THEN $1 END", self.test, rows, safe=True)


@dataclass(frozen=True)
class Builder:
    name: str
    mode: str
    statement: Callable[[Node], Statement]

    def scan(self, part: str, columns: Sequence[Column]) -> Scan:
        """A scan of a table that the operator supplies. With no `part`, of its output."""
        return scan_of(f"{self.name}{part}", columns)

    def state_input(
        self,
        feed: Node,
        *,
        child: Node,
        late: LateRowFilter | None,
        rekey: Node | None,
        state: OperatorState,
        about: str,
        part: str = "",
        allows_ttl: bool = True,
    ) -> StateInput:
        late_rows = None
        if late:
            tests = [late.test, *filter(None, [late.counted])]
            late_rows = self.statement(late_rows_as_json(child, tests))
        expiry: Literal["watermark", "ttl", "never"] = "never"
        if state.expires:
            expiry = "watermark"
        elif rekey and allows_ttl:
            expiry = "ttl"
        return StateInput(
            name=f"{self.name}{part}_in",
            feed=self.statement(feed),
            drops_late=late is not None,
            late_rows=late_rows,
            rekey=self.statement(rekey) if rekey else None,
            stored=tuple(column.type for column in rekey.children[0].columns) if rekey else (),
            state=state,
            expiry=expiry,
            about=about,
        )


def scan_of(table: str, columns: Sequence[Column], *, stream: bool = True) -> Scan:
    return Scan(table=table, stream=stream, fields=dict(enumerate(columns)))


def unnamed(*kinds: dt.Type) -> tuple[Column, ...]:
    return tuple(Column(type=kind, name="") for kind in kinds)


def header_columns() -> tuple[Column, ...]:
    return unnamed(dt.BIGINT, dt.BINARY, dt.BIGINT)


def selected(node: Node, values: Sequence[Expr], late: LateRowFilter | None = None) -> Node:
    values = [*values, late.column()] if late else values
    return project(node, [NamedExpr.named(value, "") for value in values])


def header(keys: Sequence[Expr], time: Expr) -> list[Expr]:
    """With no keys there is one group, and its hash puts it on the first executor."""
    if not keys:
        return [literal(0, dt.BIGINT), literal(b"", dt.BINARY), time]
    # Without the empty string, DuckDB would encode a short key as a number.
    parts = [*keys, literal("")]
    ordered = ", ".join(f"${n}, 'ASC NULLS LAST'" for n in range(len(parts)))
    key = call(dt.BINARY, f"create_sort_key({ordered})", *parts)
    return [call(dt.BIGINT, KEY_HASH, key), key, time]


def keyless_header(keys: Sequence[Expr], time: Expr) -> list[Expr]:
    """For rows that the operator gives keys of their own."""
    return [header(keys, time)[0], literal(b"", dt.BINARY), time]


def micros(time: Expr, later_us: int = 0) -> Expr:
    """A timestamp, or a window's end, in microseconds since 1970."""
    time = field_of(time, 1) if time.type.is_nested else time
    if not later_us:
        return micros_since_epoch(time)
    end, beyond = (MOST_US, ">") if later_us > 0 else (-MOST_US, "<")
    template = f"CASE WHEN $0 {beyond} {end - later_us} THEN {end} ELSE $0 + {later_us} END"
    return call(dt.BIGINT, template, micros_since_epoch(time))


def event_time_of(node: Node, user: Node) -> Column | None:
    """The column by which `user` decides which of the node's rows are late."""
    times = [column for column in node.columns if column.event_time]
    if len(times) > 1:
        raise QueryError(
            f"{user.place or 'spec.sql'}: its input has more than one event time, "
            f"{' and '.join(time.name for time in times)}. Select only one, or CAST the others."
        )
    return times[0] if times else None


def state_column(value: Expr, role: str = "") -> StateColumn:
    return StateColumn(term=value.spelling.term, type=value.type, role=role)


def state_columns(values: Sequence[Expr]) -> tuple[StateColumn, ...]:
    return tuple(map(state_column, values))


def aggregate_column(value: Expr) -> StateColumn:
    term, written = value.spelling.term, value.spelling
    while written.function in ("where", "distinct"):
        written = written.args[0].spelling
    return StateColumn(
        term=term,
        type=value.type,
        function=value.name if isinstance(value, AggregateCall) else written.function,
        arguments=state_columns(written.args),
        filter=StateColumn(term=term.args[1], type=dt.BOOLEAN) if term.op == "where" else None,
    )


def shown(values: Sequence[Expr]) -> str:
    return ", ".join(filter(None, (value.spelling.shown for value in values)))
