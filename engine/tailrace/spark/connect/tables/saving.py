"""`saveAsTable` and `toTable`, which make their table if it is missing."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tailrace.catalog.definitions import ColumnDefinition, PartitionField
from tailrace.catalog.plain import PLAIN_FORMATS
from tailrace.catalog.tables import Table
from tailrace.errors import QueryError
from tailrace.planner.logical import streaming_rules
from tailrace.spark.connect.options import short_name
from tailrace.spark.connect.planner import ConnectPlanner
from tailrace.spark.connect.protocol import Message
from tailrace.spark.connect.session import ClientSession
from tailrace.spark.connect.survey import Survey
from tailrace.spark.connect.tables import columns as fit
from tailrace.spark.connect.tables import creating, locations
from tailrace.spark.connect.tables.writing import write_rows
from tailrace.spark.connect.trees import name_parts
from tailrace.sql.parser.table_definitions import CreateTable
from tailrace.sql.scope import Relation

_OF_ONE_WRITE = ("partitionoverwritemode", "maxrecordsperfile", "overwriteschema")


def wanted_table(
    name: str, format_name: str, partition_by: Sequence[str], options: Mapping[str, str]
) -> tuple[CreateTable, dict[str, str]]:
    """The table that a writer describes, and the options that are left for the write."""
    own = {key: value for key, value in options.items() if key.lower() != "path"}
    wanted = CreateTable(
        name=tuple(name_parts(name)),
        format=short_name(format_name.lower()) or None,
        location=next((value for key, value in options.items() if key not in own), None),
        partitioning=list(map(PartitionField, partition_by)),
        properties={key: own.pop(key) for key in list(own) if key.startswith("delta.")},
    )
    return wanted, own


def with_file_options(
    planner: ConnectPlanner, wanted: CreateTable, options: Mapping[str, str]
) -> CreateTable:
    """A table of files keeps the options that it was written with, such as `header`."""
    name = planner.session.catalogs.resolve(wanted.name)
    if creating.definition_of(planner, wanted, name, name.find()).format not in PLAIN_FORMATS:
        return wanted
    return replace(
        wanted, options={k: v for k, v in options.items() if k.lower() not in _OF_ONE_WRITE}
    )


def save_as_table(
    planner: ConnectPlanner,
    wanted: CreateTable,
    frame: Relation,
    mode: str,
    options: Mapping[str, str],
) -> None:
    session = planner.session
    table = (name := session.catalogs.resolve(wanted.name)).find()
    if not table:
        wanted = with_file_options(planner, wanted, options)
    if not table and mode == "append":
        # Several writers may find it missing, and each must add its rows.
        table = _table_for(planner, wanted, frame)
    elif not table and mode == "overwrite":
        definition = creating.definition_of(planner, wanted, name, None)
        table = locations.adopted(session, name, definition, is_replaced=True)
    is_delta = table and table.format == "delta" == (wanted.format or "delta")
    if table and (mode == "append" or (mode == "overwrite" and is_delta)):
        _require_same(session, table, wanted)
        by = [each.column for each in wanted.partitioning]
        write_rows(planner, table, fit.by_name(frame, table), mode, options, by)
    else:
        wanted = with_file_options(planner, wanted, options)
        wanted = replace(wanted, replaces=mode == "overwrite", if_missing=mode == "ignore")
        creating.create_with_rows(planner, wanted, frame, options)


def table_of_stream(session: ClientSession, message: Message) -> Table:
    by = message.partitioning_column_names
    wanted, _ = wanted_table(message.table_name, message.format, by, message.options)
    with ConnectPlanner.of(session) as planner:
        # A query that cannot run must not leave a table behind, with columns that may be wrong.
        frame = planner.relation(message.input)
        if not any(node.streaming for node in frame.node.walk()):
            raise QueryError("[WRITE_STREAM_NOT_ALLOWED] toTable needs a streaming DataFrame.")
        if (mode := (message.output_mode or "append").lower()) in ("append", "complete"):
            streaming_rules.check(frame.visible(), mode)
        if not isinstance(session.host.runtime, Survey):
            session.skip_tables_if_dry()
        if table := session.catalogs.resolve(wanted.name).find():
            _require_same(session, table, wanted)
            return table
        if isinstance(session.host.runtime, Survey):
            raise QueryError(
                f"The catalog has no table {message.table_name}. Register the one that Spark "
                "wrote, with CREATE TABLE and its LOCATION, and migrate again."
            )
        wanted = with_file_options(planner, wanted, _of_files(message.options))
        return _table_for(planner, wanted, frame)


def _of_files(options: Mapping[str, str]) -> dict[str, str]:
    others = ("path", "checkpointlocation", "renamedfrom", "acceptoutput")
    return {key: value for key, value in options.items() if key.lower() not in others}


def _table_for(planner: ConnectPlanner, wanted: CreateTable, frame: Relation) -> Table:
    name = planner.session.catalogs.resolve(wanted.name)
    definition = creating.definition_of(planner, wanted, name, None)
    if there := locations.adopted(planner.session, name, definition, is_replaced=True):
        return there
    columns = [ColumnDefinition(column.name, column.type) for column in frame.shown()]
    creating.create_table(planner, replace(wanted, columns=columns, if_missing=True))
    return planner.session.catalogs.table(wanted.name)


def _require_same(session: ClientSession, table: Table, wanted: CreateTable) -> None:
    name = session.catalogs.resolve(wanted.name)
    if wanted.format not in (None, "hive", table.format):
        raise QueryError(
            f"{name} is a {table.format} table, not a {wanted.format} one. Remove the format."
        )
    if wanted.location and locations.location_of(session, name, wanted.location) != table.location:
        raise QueryError(
            f"{name} is at {table.location}, not at {wanted.location}. Remove the option path, or "
            "drop the table."
        )
