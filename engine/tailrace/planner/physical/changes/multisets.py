"""The statements that fill a multiset, as `operators.changes.multiset` describes it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tailrace import datatypes as dt
from tailrace.dataflow.state_schema import Kind, OperatorState, Options
from tailrace.dataflow.steps import StateInput
from tailrace.expressions.tree import Column, Expr, call, literal
from tailrace.operators.base import Operator
from tailrace.planner.logical.nodes import Node
from tailrace.planner.physical.stateful.builder import (
    NEVER,
    Builder,
    BuiltOperator,
    header,
    header_columns,
    scan_of,
    selected,
    state_columns,
    unnamed,
)
from tailrace.state.rows import LOW_BITS

ONE: Expr = literal(1, dt.BIGINT)


def prefix_of(keys: Sequence[Expr]) -> Expr:
    return call(dt.BIGINT, f"$0 & {~LOW_BITS}", header(keys, NEVER)[0])


def multiset_header(prefix: Expr, content: Sequence[Expr]) -> list[Expr]:
    whole, key, _ = header(content, NEVER)
    return [prefix, key, call(dt.BIGINT, f"$0 & {LOW_BITS}", whole)]


def unkeyed_header(prefix: Expr) -> list[Expr]:
    return [prefix, literal(b"", dt.BINARY), literal(0, dt.BIGINT)]


def numbered_again(stored: Node, prefix: Expr) -> Node:
    """Rekeys rows that the operator has numbered."""
    low = call(dt.BIGINT, f"$0 & {LOW_BITS}", stored.columns[0])
    return selected(stored, [prefix, stored.columns[1], low, *stored.columns[3:]])


def stored_rows(builder: Builder, part: str, columns: Sequence[Column]) -> Node:
    """A scan of state rows. They are static, since a statement is given whole groups."""
    fields = [*header_columns(), *columns, *unnamed(dt.BIGINT)]
    return scan_of(f"{builder.name}{part}_state", fields, stream=False)


@dataclass(frozen=True, kw_only=True)
class Held:
    """What one state holds."""

    kind: Kind
    keys: Sequence[Expr]
    values: Sequence[Expr]
    about: str
    part: str = ""
    options: Options | None = None

    def state_input(self, builder: Builder, feed: Node, rekey: Node | None) -> StateInput:
        state = OperatorState(
            kind=self.kind,
            keys=state_columns(self.keys),
            values=state_columns(self.values),
            options=self.options or {},
        )
        state_input = builder.state_input(
            feed,
            child=feed,
            late=None,
            rekey=rekey,
            state=state,
            about=self.about,
            part=self.part,
            allows_ttl=False,
        )
        return replace(state_input, is_erasable=True)


def multiset_input(
    builder: Builder, rows: Node, weight: Expr, head: Sequence[Expr], held: Held
) -> StateInput:
    """`held.values` are columns of the rows, and `head` is computed from them."""
    columns = [value for value in held.values if isinstance(value, Column)]
    stored = stored_rows(builder, held.part, columns)
    feed = selected(rows, [*head, *columns, weight])
    return held.state_input(builder, feed, selected(stored, [*head, *stored.columns[3:]]))


def built(node: Node, builder: Builder, operator: Operator, *inputs: StateInput) -> BuiltOperator:
    output = builder.scan("", node.columns)
    return BuiltOperator(operator=operator, state_inputs=inputs, output=output, wakes=False)
