"""Sources with a primary key, static tables, and results that are stored."""

from tailrace import datatypes as dt
from tailrace.errors import QueryError
from tailrace.expressions.tree import call
from tailrace.operators.changes.inputs import LastRows, StoredResults, TableChanges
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
    stored = stored_rows(builder, "", columns)
    about = f"the last row of each {shown(keyed.keys)}"
    state_input = Held(kind="last_rows", keys=keyed.keys, values=columns, about=about).state_input(
        builder,
        selected(node.child, [*head, *columns, weight]),
        selected(stored, [*head, *stored.columns[len(head) :]]),
    )
    return built(node, builder, LastRows(), state_input)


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
