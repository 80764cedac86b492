"""One change of a table, from its plan to its commit.

Statistics rule out most files. A search of a few columns finds the rows that match in the others,
and only those rows meet the statement's expressions. The rest of their files is copied as it is.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from tailrace.catalog.tables import Table
from tailrace.connectors.mutable.positions import RowSets
from tailrace.connectors.mutable.protocol import (
    Conflict,
    Files,
    MutableTable,
    OpenTable,
    Operation,
    Rewrite,
)
from tailrace.connectors.mutable.rewriting import despite_conflicts, touched_files
from tailrace.connectors.protocols.tables import Split
from tailrace.dataflow.splits import as_splits, parts_of
from tailrace.errors import ExecutorLost, QueryError
from tailrace.spark.connect.formats import format_named
from tailrace.spark.connect.options import Options
from tailrace.spark.connect.planner import ConnectPlanner
from tailrace.spark.connect.row_changes.inputs import Inputs, Wanted
from tailrace.spark.connect.row_changes.splits import NewRows, OldRows
from tailrace.spark.connect.row_changes.tally import Tally, positions_in
from tailrace.spark.connect.row_changes.writing import write_files
from tailrace.spark.connect.session import ClientSession
from tailrace.sql.query_context import QueryContext
from tailrace.sql.row_changes import statements
from tailrace.sql.row_changes.planning import ChangePlan, ChangePlanner
from tailrace.sql.unread import mark_as_read

_MOST_LOSSES = 3
_OPERATIONS: dict[type, Operation] = {
    statements.Merge: "MERGE",
    statements.Update: "UPDATE",
    statements.Delete: "DELETE",
    statements.ReplaceWhere: "WRITE",
}


@dataclass(frozen=True)
class Target:
    open: OpenTable
    alias: str = ""
    """Or the table's name."""
    plan_ids: Sequence[int] = ()
    """Of the DataFrames that stand for the table."""


def opener(session: ClientSession, table: Table) -> OpenTable:
    if not (open_rows := format_named(session, table.format).open_rows):
        table.refuse("Changing rows")
    return open_rows(session, Options(table.format, table.spark_options()))


def change_rows(
    planner: ConnectPlanner,
    target: Target,
    change: statements.RowChange,
    context: QueryContext | None = None,
) -> dict[str, int]:
    """Returns the counts that Spark's statement gives. `context` has the statement's text."""
    sql, losses = context or planner.sql_planner(planner.text), count(1)

    def attempt() -> Tally:
        try:
            return _attempt(planner, target, change, sql)
        except QueryError as error:
            # A lost executor may have held the rows of an earlier step.
            is_lost = any(isinstance(each, ExecutorLost) for each in (error, error.__context__))
            if is_lost and next(losses) < _MOST_LOSSES:
                raise Conflict(error.message) from None
            raise

    return despite_conflicts(attempt).result(_OPERATIONS[type(change)])


def _attempt(
    planner: ConnectPlanner, target: Target, change: statements.RowChange, context: QueryContext
) -> Tally:
    if (table := target.open()) is None:
        for tree in statements.trees_of(change):
            mark_as_read(tree)
        return Tally()
    changes = ChangePlanner(context, table, target.alias)
    for plan_id in target.plan_ids:
        planner.lineage.note(plan_id, 0, changes.target)
    plan = changes.plan(change)
    for tree in statements.trees_of(change):
        context.text.require_read(tree)
    planner.session.skip_tables_if_dry()
    with table.pinned():
        return _run(planner, table, plan, _OPERATIONS[type(change)])


def _run(
    planner: ConnectPlanner, table: MutableTable, plan: ChangePlan, operation: Operation
) -> Tally:
    writers, files, inputs = table.writers(plan.fields), table.files(), Inputs(planner, plan)
    candidates = np.flatnonzero(inputs.may_match(files)).tolist()
    wanted, tally, new = _found(plan, inputs, files, candidates), Tally(), list[Split]()
    for query in plan.outcomes:
        tally.add(outcomes := inputs.run(query, files, wanted), matches_once=plan.matches_once)
        if outcomes.fields[2:]:
            stored = as_splits(outcomes.table, planner.session.host.sizes.partition)
            new += map(NewRows, stored.splits)
    for index in candidates if plan.drops_files else ():
        tally.delete_all(index, files[index], table.fields[0])
    touched = touched_files(table, files, tally.updated, tally.deleted)
    only_drops = not new and all(each.keeps_no_row for each in touched)
    old = [OldRows(t, plan.fields) for t in touched if not (only_drops or t.is_dropped_unread)]
    read = {"numSourceRows": inputs.source_row_count()} if operation == "MERGE" else {}
    table.commit(
        Rewrite(
            operation=operation,
            removed=[each.file for each in touched],
            parts=write_files(planner, writers, plan.fields, [*old, *new]),
            read=[files[index] for index in candidates],
            may_match=inputs.may_match,
            metrics=tally.metrics(operation) | read,
        )
    )
    return tally


def _found(plan: ChangePlan, inputs: Inputs, files: Files, candidates: Sequence[int]) -> Wanted:
    if not (plan.search and candidates):
        return dict.fromkeys(candidates)
    found = RowSets()
    for rows in parts_of(inputs.run(plan.search, files, dict.fromkeys(candidates)).table):
        found.add(positions_in(rows))
    return dict(sorted(found.items()))
