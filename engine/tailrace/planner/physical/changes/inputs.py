"""Sources with a primary key, static tables, and results that are stored."""

from tailrace import datatypes as dt
from tailrace.errors import QueryError
from tailrace.expressions.tree import call, literal
from tailrace.operators.changes.last_rows import LastRows
from tailrace.operators.changes.remembered import StoredResults, TableChanges
from tailrace.planner.logical.changes import Incremental, KeyedRows, Unrepeatable
from tailrace.planner.physical.changes.multisets import (
    ONE,
    Held,
    built,
    multiset_header,
    multiset_input,
    prefix_of,
    stored_rows,
)
from tailrace.planner.physical.stateful.builder import (
    NEVER,
    Builder,
    BuiltOperator,
    header,
    selected,
    shown,
)


def last_rows(node: Incremental, keyed: KeyedRows, builder: Builder) -> BuiltOperator:
    if node.weights[0]:
        raise QueryError("a primary key can be given only to rows that have none yet.")
    columns, head = keyed.columns, header(keyed.keys, NEVER)
    weight = call(dt.BIGINT, "CASE WHEN $0 THEN NULL ELSE 1 END", keyed.deleted)
    key, flags = head[1], {}
    if keyed.truncated:
        key = call(dt.BINARY, "CASE WHEN $0 THEN NULL ELSE $1 END", keyed.truncated, key)
    for n, column in enumerate(columns, len(head)):
        if keyed.unchanged and _may_be_large(column.type):
            test = "coalesce(list_contains($0, $1) AND $2 = 1, false)"
            flags[n] = call(dt.BOOLEAN, test, keyed.unchanged, literal(column.name), weight)
    stored = stored_rows(builder, "", columns)
    about = f"the last row of each {shown(keyed.keys)}"
    state_input = Held(kind="last_rows", keys=keyed.keys, values=columns, about=about).state_input(
        builder,
        selected(node.child, [head[0], key, head[2], *columns, weight, *flags.values()]),
        selected(stored, [*head, *stored.columns[len(head) :]]),
    )
    operator = LastRows(
        may_be_unchanged={n: columns[n - len(head)].name for n in flags},
    )
    return built(node, builder, operator, state_input)


def _may_be_large(kind: dt.Type) -> bool:
    return kind.is_nested or kind.contains("string", "binary", "decimal", *dt.OPAQUE)


def table_changes(node: Incremental, builder: Builder) -> BuiltOperator:
    columns = node.child.columns
    held = Held(kind="table_rows", keys=(), values=columns, about="the rows that were last used")
    head = multiset_header(prefix_of(columns), columns)
    state_input = multiset_input(builder, node.child, ONE, head, held)
    return built(node, builder, TableChanges(table=state_input.feed), state_input)


def stored_results(node: Incremental, made: Unrepeatable, builder: Builder) -> BuiltOperator:
    about = f"its results for each {shown(made.inputs)}"
    held = Held(kind="stored_results", keys=made.inputs, values=made.columns, about=about)
    head = multiset_header(prefix_of(made.inputs), made.inputs)
    state_input = multiset_input(builder, node.child, node.weights[0] or ONE, head, held)
    return built(node, builder, StoredResults(), state_input)
