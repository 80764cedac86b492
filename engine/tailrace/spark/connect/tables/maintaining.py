"""ALTER TABLE, OPTIMIZE, VACUUM, RESTORE and CALL."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from sqlglot import exp

from tailrace import datatypes as dt
from tailrace.catalog.definitions import AlterColumn, Change, DropColumn, SetConstraint
from tailrace.catalog.names import NamedTable, dotted
from tailrace.catalog.tables import Table, TableExists
from tailrace.errors import QueryError, Refused
from tailrace.expressions.casts import cast
from tailrace.expressions.tree import Expr
from tailrace.planner.logical import nodes
from tailrace.spark.connect.bounded import table_of
from tailrace.spark.connect.planner import ConnectPlanner
from tailrace.spark.connect.relations.named_tables import read_table
from tailrace.spark.connect.session import ClientSession
from tailrace.spark.connect.tables.checks import require_met
from tailrace.spark.connect.tables.names import target_table, view_named
from tailrace.sql.parser import maintenance
from tailrace.sql.parser.table_definitions import AlterTable, RenameTable
from tailrace.sql.planner import Planner
from tailrace.sql.row_changes.assignments import type_at
from tailrace.sql.scope import Relation
from tailrace.sql.select import distinct_rows

_RETENTION_CHECK = "spark.databricks.delta.retentionDurationCheck.enabled"


def alter(planner: ConnectPlanner, wanted: AlterTable) -> None:
    table = target_table(planner.session, wanted.name)
    changes = [c for c in wanted.changes if not (wanted.is_lenient and _is_gone(table, c))]
    for change in changes:
        if isinstance(change, SetConstraint) and change.condition:
            require_met(planner, table, change.condition)
        elif isinstance(change, AlterColumn) and change.nullable is False:
            require_met(planner, table, f"{dotted(change.path)} IS NOT NULL")
    if changes:
        table.alter(changes)
        planner.session.drop_cached_rows(table.location)


def _is_gone(table: Table, change: Change) -> bool:
    definition = table.describe()
    if isinstance(change, DropColumn):
        return type_at(change.path, dt.struct_of(definition.fields)) is None
    assert isinstance(change, SetConstraint)
    return f"delta.constraints.{change.name.lower()}" not in definition.properties


def rename(session: ClientSession, wanted: RenameTable) -> None:
    target_table(session, wanted.name)
    old = session.catalogs.resolve(wanted.name)
    parts = wanted.new_name
    if isinstance(old, NamedTable) and parts[0] not in session.catalogs.names():
        parts = (old.parts[0], *(parts if parts[1:] else (*old.namespace, *parts)))
    new = session.catalogs.resolve(parts)
    if not (isinstance(old, NamedTable) and isinstance(new, NamedTable)):
        raise Refused("only a table of a catalog can be renamed.")
    if new.parts[0] != old.parts[0]:
        raise Refused(f"{old} cannot move to another catalog.")
    if new.find() or view_named(session, wanted.new_name):
        raise TableExists(str(new))
    old.catalog.rename_table(old.namespace, old.name, new.namespace, new.name)


def detail(session: ClientSession, parts: Sequence[str]) -> pa.Table:
    facts = target_table(session, parts).detail()
    if isinstance(name := session.catalogs.resolve(parts), NamedTable):
        return facts.set_column(facts.schema.get_field_index("name"), "name", [[str(name)]])
    return facts


def optimize(planner: ConnectPlanner, sql: Planner, wanted: maintenance.Optimize) -> pa.Table:
    table, chosen = target_table(planner.session, wanted.table), None
    if wanted.where:
        frame = partitions(planner, table)
        try:
            conditions = sql.resolver(frame).conditions(wanted.where, "WHERE")
        except QueryError as error:
            raise QueryError(f"{error} OPTIMIZE can test only partition columns.") from None
        sql.text.require_read(wanted.where)
        chosen = table_of(planner, nodes.where(frame.node, conditions)).to_pylist()
    return table.optimize(chosen, wanted.zorder_by)


def partitions(planner: ConnectPlanner, table: Table) -> Relation:
    """The values of the partition columns, once for each partition that has rows."""
    frame, names = read_table(planner, table), table.describe().partition_columns
    if not names:
        raise QueryError("[INVALID_PARTITION_OPERATION] the table has no partition columns.")
    by_name = {column.name: column for column in frame.shown()}
    kept = nodes.project(frame.node, nodes.kept([by_name[name] for name in names]))
    return Relation.of(distinct_rows(kept, ""))


def vacuum(session: ClientSession, wanted: maintenance.Vacuum) -> pa.Table:
    table = target_table(session, wanted.table)
    is_checked = (session.settings.get(_RETENTION_CHECK) or "").strip().lower() != "false"
    return table.vacuum(wanted.retain_hours, dry_run=wanted.dry_run, is_checked=is_checked)


def restore(planner: ConnectPlanner, sql: Planner, wanted: maintenance.Restore) -> pa.Table:
    table, is_version = target_table(planner.session, wanted.table), wanted.to.this == "versionAsOf"
    value = cast(_constant(sql, wanted.to.expression), dt.BIGINT if is_version else dt.TIMESTAMP)
    if (number := _computed(planner, [value])[0].cast(pa.int64()).as_py()) is None:
        raise QueryError("RESTORE needs a version or a timestamp, and this one is null.")
    version, timestamp_us = (number, None) if is_version else (None, number)
    result = table.restore(version=version, timestamp_us=timestamp_us)
    planner.session.drop_cached_rows(table.location)
    return result


def call(planner: ConnectPlanner, sql: Planner, wanted: maintenance.Call) -> pa.Table:
    catalogs = planner.session.catalogs
    name, namespace = catalogs.namespace(wanted.name[:-1])
    if [part.lower() for part in namespace] != ["system"]:
        raise QueryError(
            f"there is no procedure {'.'.join(wanted.name)}. Write CATALOG.system.NAME."
        )
    cells = _computed(planner, [_constant(sql, tree) for _, tree in wanted.arguments])
    given: list[tuple[str | None, Any]] = [
        (key, cell.as_py(maps_as_pydicts="strict"))
        for (key, _), cell in zip(wanted.arguments, cells, strict=True)
    ]
    return catalogs.catalog(name).call(
        wanted.name[-1].lower(),
        [value for key, value in given if key is None],
        {key: value for key, value in given if key},
    )


def _constant(sql: Planner, tree: exp.Expr) -> Expr:
    value = sql.resolver().per_row(tree, "a statement's argument")
    sql.text.require_read(tree)
    return value


def _computed(planner: ConnectPlanner, values: list[Expr]) -> list[pa.Scalar]:
    items = [nodes.NamedExpr.named(value, f"c{n}") for n, value in enumerate(values)]
    rows = table_of(planner, nodes.project(nodes.OneRow(), items)).columns if items else []
    return [column[0] for column in rows]
