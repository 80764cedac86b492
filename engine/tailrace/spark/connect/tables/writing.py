"""Adding, replacing and changing the rows of a table that exists."""

from collections.abc import Mapping, Sequence
from functools import reduce
from posixpath import dirname

from sqlglot import exp

from tailrace import datatypes as dt
from tailrace.catalog.plain import PlainTable
from tailrace.catalog.tables import Table
from tailrace.connectors.files.listing import is_visible
from tailrace.connectors.files.partitions import folder_for, values_in
from tailrace.errors import QueryError, Refused
from tailrace.expressions.casts import cast
from tailrace.expressions.constants import folded
from tailrace.expressions.tree import Expr
from tailrace.planner.logical.nodes import Limit
from tailrace.spark.connect import row_changes
from tailrace.spark.connect.formats import Write
from tailrace.spark.connect.planner import ConnectPlanner
from tailrace.spark.connect.protocol import pb
from tailrace.spark.connect.relations.named_tables import read_table
from tailrace.spark.connect.relations.write import save
from tailrace.spark.connect.tables import columns as fit
from tailrace.spark.connect.tables.names import options_for, target_table
from tailrace.spark.connect.trees import dotted_tree, value_tree
from tailrace.spark.connect.unread import TrackedMessage
from tailrace.sql.from_clause import plan_joins
from tailrace.sql.parser.maintenance import Truncate
from tailrace.sql.parser.row_changes import ChangeRows, Insert, MergeInto
from tailrace.sql.planner import Planner
from tailrace.sql.query_context import QueryContext
from tailrace.sql.row_changes.statements import Delete, Merge, ReplaceWhere, RowChange
from tailrace.sql.scope import Relation

_OVERWRITES = "spark.sql.sources.partitionOverwriteMode"


def write_rows(
    planner: ConnectPlanner,
    table: Table,
    frame: Relation,
    mode: str,
    options: Mapping[str, str] = {},
    partition_by: Sequence[str] = (),
) -> None:
    """The frame's columns have the table's names. `mode` is `append` or `overwrite`."""
    if isinstance(table, PlainTable) and not table.describe().columns:
        raise Refused(f"a {table.format} folder takes rows through a table, or DataFrame.write.")
    write = Write(
        session=planner.session,
        options=options_for(table, options),
        is_stream=False,
        frame=frame,
        mode=mode,
        partition_by=fit.partition_columns(table, partition_by),
        command=TrackedMessage(pb.WriteOperation()),
    )
    save(planner, write)
    planner.session.drop_cached_rows(table.location)


def overwrite_options(table: Table, *, is_dynamic: bool) -> dict[str, str]:
    """A dynamic overwrite replaces only the partitions that get rows."""
    name = "overwrite-mode" if table.format == "iceberg" else "partitionOverwriteMode"
    return {name: "dynamic" if is_dynamic else "static"}


def is_dynamic(planner: ConnectPlanner) -> bool:
    return (planner.session.settings.get(_OVERWRITES) or "").lower() == "dynamic"


def change(
    planner: ConnectPlanner,
    table: Table,
    wanted: RowChange,
    alias: str = "",
    context: QueryContext | None = None,
) -> dict[str, int]:
    if isinstance(table, PlainTable):
        raise Refused(
            f"[UNSUPPORTED_FEATURE.TABLE_OPERATION] a {table.format} table cannot change some of "
            "its rows. Make it USING delta or USING iceberg."
        )
    target = row_changes.Target(row_changes.opener(planner.session, table), alias)
    counts = row_changes.change_rows(planner, target, wanted, context)
    planner.session.drop_cached_rows(table.location)
    return counts if table.format == "delta" else {}  # As in Spark.


def run_change(planner: ConnectPlanner, sql: Planner, statement: ChangeRows) -> dict[str, int]:
    table, wanted = target_table(planner.session, statement.table), statement.change
    if not isinstance(wanted, MergeInto):
        return change(planner, table, wanted, statement.alias, sql)
    source = plan_joins(sql, wanted.source, exp.Select())
    sql.text.require_read(wanted.source)
    merge = Merge(
        source=source, on=wanted.on, clauses=wanted.clauses, evolves_schema=wanted.evolves_schema
    )
    return change(planner, table, merge, statement.alias, sql)


def insert(planner: ConnectPlanner, sql: Planner, statement: Insert) -> None:
    table = target_table(planner.session, statement.table)
    frame, columns = Relation.of(sql.plan(statement.query)), table.describe().columns
    fixed = _partition(sql, table, statement.partition)
    free = [column for column in columns if column.name not in fixed]
    if statement.by_name:
        values = fit.named_values(frame, free)
    else:
        values = fit.positional_values(frame, fit.distinct_columns(statement.columns, free) or free)
    frame = fit.filled(frame, columns, values | fixed)
    if statement.replace_where:
        wanted = ReplaceWhere(source=frame, condition=statement.replace_where)
        change(planner, table, wanted, statement.table[-1], sql)
    elif not statement.overwrites:
        write_rows(planner, table, frame, "append")
    elif fixed and not is_dynamic(planner):
        _replace_partitions(planner, table, frame, fixed)
    else:
        options = overwrite_options(table, is_dynamic=is_dynamic(planner))
        write_rows(planner, table, frame, "overwrite", options)


def truncate(planner: ConnectPlanner, sql: Planner, statement: Truncate) -> None:
    table = target_table(planner.session, statement.table)
    fixed = _partition(sql, table, statement.partition)
    if not isinstance(table, PlainTable):
        change(planner, table, Delete(condition=_holding(fixed) if fixed else None))
        return
    if planner.session.catalogs.resolve(statement.table).kind() != "MANAGED":
        raise Refused(f"the files at {table.location} are not the catalog's, so it keeps them.")
    nothing = Relation.of(Limit(count=0).over(read_table(planner, table).visible()))
    _replace_partitions(planner, table, nothing, fixed)


def _partition(sql: Planner, table: Table, given: Mapping[str, exp.Expr | None]) -> dict[str, Expr]:
    """The values in a PARTITION clause, by the table's own names for their columns."""
    if not given:
        return {}
    definition, values = table.describe(), {}
    for column, tree in zip(
        fit.distinct_columns(list(given), definition.columns), given.values(), strict=True
    ):
        if column.name not in definition.partition_columns:
            raise QueryError(f"[NON_PARTITION_COLUMN] {column.name} is not a partition column.")
        if tree:
            values[column.name] = fit.converted(sql.resolver().per_row(tree, "PARTITION"), column)
    return values


def _holding(values: Mapping[str, Expr]) -> exp.Expr:
    tests: list[exp.Expr] = [
        exp.NullSafeEQ(this=dotted_tree([name]), expression=value_tree(value))
        for name, value in values.items()
    ]
    return reduce(lambda a, b: exp.And(this=a, expression=b), tests)


def _replace_partitions(
    planner: ConnectPlanner, table: Table, frame: Relation, fixed: Mapping[str, Expr]
) -> None:
    if not isinstance(table, PlainTable):
        change(planner, table, ReplaceWhere(source=frame, condition=_holding(fixed)))
        return
    if not fixed:
        write_rows(planner, table, frame, "overwrite", overwrite_options(table, is_dynamic=False))
        return
    texts = {name: folded(cast(value, dt.STRING)) for name, value in fixed.items()}
    folder, _ = folder_for(dict.fromkeys(table.describe().partition_columns) | texts)
    wanted = {(name.lower(), text) for name, text in values_in(folder).items() if name in fixed}
    store = planner.session.storage_at(table.location).open(table.location)
    older = [
        entry.key
        for entry in store.entries()
        if wanted <= {(name.lower(), text) for name, text in values_in(dirname(entry.key)).items()}
        and is_visible(entry.key)
    ]
    write_rows(planner, table, frame, "append")
    store.delete(older)
    planner.session.drop_cached_rows(table.location)
