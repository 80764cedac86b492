"""CONVERT TO DELTA."""

from dataclasses import replace

from tailrace.catalog.definitions import ColumnDefinition, PartitionField, TableDefinition
from tailrace.catalog.embedded import EmbeddedCatalog
from tailrace.catalog.names import NamedTable
from tailrace.catalog.plain import PlainTable
from tailrace.catalog.tables import Table, table_format
from tailrace.connectors.files.listing import FileSet
from tailrace.errors import Refused
from tailrace.spark.connect.bounded import table_of
from tailrace.spark.connect.planner import ConnectPlanner
from tailrace.spark.connect.relations.named_tables import read_table
from tailrace.spark.connect.tables.maintaining import partitions
from tailrace.spark.connect.tables.names import target_table
from tailrace.spec.connectors.files import Files
from tailrace.sql.parser.table_definitions import Convert


def convert(planner: ConnectPlanner, wanted: Convert) -> None:
    session = planner.session
    if (table := target_table(session, wanted.table)).format == "delta":
        return
    if table.format != "parquet":
        raise Refused(f"CONVERT TO DELTA is not supported for {table.format}, only for parquet.")
    storage = session.storage_at(table.location)
    if not table_format("delta").open(table.location, storage):
        from tailrace.connectors.delta import conversion  # It needs the extra.

        files = FileSet(Files(path=table.location), storage, obeys_spark_log=True).entries()
        definition = _definition(planner, table, wanted.partitioning)
        conversion.convert(definition, [each for each in files if each.size], storage)
    name = session.catalogs.resolve(wanted.table)
    if isinstance(name, NamedTable) and isinstance(name.catalog, EmbeddedCatalog):
        name.catalog.change_format(name.namespace, name.name, "delta")


def _definition(
    planner: ConnectPlanner, table: Table, given: list[ColumnDefinition]
) -> TableDefinition:
    if not (definition := table.describe()).columns:
        found = read_table(planner, table, {"mergeSchema": "true"}).shown()
        names = {column.name.lower() for column in given}
        kept = [ColumnDefinition(c.name, c.type) for c in found if c.name.lower() not in names]
        by = tuple(PartitionField(column.name) for column in given)
        definition = replace(definition, columns=(*kept, *given), partitioning=by)
    if definition.partitioning:  # Each folder's value must be of its column's type.
        table_of(planner, partitions(planner, PlainTable(definition)).visible())
    return definition
