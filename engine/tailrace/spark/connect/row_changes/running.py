"""One change of a table, from its plan to its commit.

Statistics rule out most files. A search of a few columns finds the rows that match in the others,
and only those rows meet the statement's expressions. The rest of their files is copied as it is.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from tailrace.catalog.tables import Table
from tailrace.connectors.mutable.positions import Numbers, RowSets
from tailrace.connectors.mutable.protocol import (
    Conflict,
    MutableTable,
    OpenTable,
    Operation,
    Rewrite,
    RowKind,
)
from tailrace.connectors.mutable.rewriting import despite_conflicts, touched_files
from tailrace.connectors.protocols.tables import Split
from tailrace.dataflow.splits import as_splits, parts_of
from tailrace.errors import ExecutorLost, QueryError
from tailrace.spark.connect.bounded import ExecutionError
from tailrace.spark.connect.formats import format_named
from tailrace.spark.connect.frames import Rows
from tailrace.spark.connect.options import Options
from tailrace.spark.connect.planner import ConnectPlanner
from tailrace.spark.connect.row_changes.inputs import Inputs, Wanted
from tailrace.spark.connect.row_changes.splits import NewRows, OldRows
from tailrace.spark.connect.row_changes.writing import write_files
from tailrace.spark.connect.session import ClientSession
from tailrace.sql.query_context import QueryContext
from tailrace.sql.row_changes import statements
from tailrace.sql.row_changes.planning import ChangePlan, ChangePlanner
from tailrace.sql.unread import mark_as_read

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


@dataclass
class _Tally:
    matched: RowSets = field(default_factory=RowSets)
    updated: RowSets = field(default_factory=RowSets)
    deleted: RowSets = field(default_factory=RowSets)
    inserted: int = 0

    def add(self, outcomes: Rows, *, matches_once: bool) -> None:
        for rows in filter(len, parts_of(outcomes.table.select([0, 1]))):
            positions, kinds = _positions(rows), rows[1].to_numpy()
            if matches_once and not self.matched.add(positions[kinds != RowKind.INSERT]):
                raise ExecutionError(
                    "[DELTA_MULTIPLE_SOURCE_ROW_MATCHING_TARGET_ROW_IN_MERGE] Several rows of the "
                    "source match one row of the table, so the MERGE has no clear result. Nothing "
                    "was changed. Keep one source row for each key, as dropDuplicates does."
                )
            self.updated.add(positions[kinds == RowKind.UPDATE_POSTIMAGE])
            self.deleted.add(positions[kinds == RowKind.DELETE])
            self.inserted += int((kinds == RowKind.INSERT).sum())

    def metrics(self, operation: Operation) -> dict[str, int]:
        updated, deleted = self.updated.row_count, self.deleted.row_count
        if operation == "MERGE":
            counts = {"Updated": updated, "Deleted": deleted, "Inserted": self.inserted}
            return {f"numTargetRows{what}": count for what, count in counts.items()}
        return {"numUpdatedRows": updated} if operation == "UPDATE" else {"numDeletedRows": deleted}

    def result(self, operation: Operation) -> dict[str, int]:
        counts = {
            "num_updated_rows": self.updated.row_count,
            "num_deleted_rows": self.deleted.row_count,
            "num_inserted_rows": self.inserted,
        }
        return {"num_affected_rows": sum(counts.values())} | (
            counts if operation == "MERGE" else {}
        )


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
    context = context or planner.sql_planner(planner.text)
    tally = despite_conflicts(partial(_attempt, planner, target, change, context))
    return tally.result(_OPERATIONS[type(change)])


def _attempt(
    planner: ConnectPlanner, target: Target, change: statements.RowChange, context: QueryContext
) -> _Tally:
    if (table := target.open()) is None:
        for tree in statements.trees_of(change):
            mark_as_read(tree)
        return _Tally()
    changes = ChangePlanner(context, table, target.alias)
    for plan_id in target.plan_ids:
        planner.lineage.note(plan_id, 0, changes.target)
    plan = changes.plan(change)
    for tree in statements.trees_of(change):
        context.text.require_read(tree)
    planner.session.skip_tables_if_dry()
    try:
        return _run(planner, table, plan, _OPERATIONS[type(change)])
    except QueryError as error:
        # A lost executor may have held the rows of an earlier step.
        if isinstance(error, ExecutorLost) or isinstance(error.__context__, ExecutorLost):
            raise Conflict(error.message) from None
        raise


def _run(
    planner: ConnectPlanner, table: MutableTable, plan: ChangePlan, operation: Operation
) -> _Tally:
    writers, files, inputs = table.writers(plan.fields), table.files(), Inputs(planner, plan)
    candidates = np.flatnonzero(inputs.may_match(files)).tolist()
    wanted: Wanted = dict.fromkeys(candidates)
    if plan.search and candidates:
        found = RowSets()
        for rows in filter(len, parts_of(inputs.run(plan.search, files, wanted).table)):
            found.add(_positions(rows))
        wanted = dict(sorted(found.items()))
    tally, new = _Tally(), list[Split]()
    for query in plan.outcomes:
        tally.add(outcomes := inputs.run(query, files, wanted), matches_once=plan.matches_once)
        if len(outcomes.fields) > 2:
            new += map(
                NewRows, as_splits(outcomes.table, planner.session.host.sizes.partition).splits
            )
    touched = touched_files(table, files, tally.updated, tally.deleted)
    old = [OldRows(each, plan.fields) for each in touched if not each.is_dropped_unread]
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


def _positions(rows: pa.Table) -> Numbers:
    positions: Numbers = rows[0].fill_null(-1).to_numpy()
    return positions
