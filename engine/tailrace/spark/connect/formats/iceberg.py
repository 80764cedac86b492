"""Iceberg tables, by name or by path, and Iceberg's options for Spark."""

import re
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from tailrace.catalog.names import NamedTable
from tailrace.connectors.mutable.protocol import OpenTable
from tailrace.connectors.protocols.tables import TableConnector, TableVersion
from tailrace.datatypes.ddl import as_ddl
from tailrace.errors import QueryError, excerpt, requires_extra
from tailrace.formats.decoding import Request
from tailrace.spark.connect import types
from tailrace.spark.connect.formats import FORMATS, Fields, Format, FormatContext, Read, Write
from tailrace.spark.connect.formats.delta_reads import times
from tailrace.spark.connect.options import Options
from tailrace.spark.connect.secrets import with_secrets
from tailrace.spark.connect.session import ClientSession
from tailrace.spark.connect.trees import name_parts
from tailrace.spec.connectors.iceberg import IcebergOptions
from tailrace.spec.loader import validated_as
from tailrace.sql.row_changes.assignments import stored_as

if TYPE_CHECKING:
    from tailrace.connectors.iceberg.table import IcebergTable

_READ_TUNING = (
    *("split-size", "lookback", "file-open-cost", "vectorization-enabled", "batch-size"),
    *("locality", "aggregate-push-down-enabled", "async-micro-batch-planning-enabled"),
    *("streaming-snapshot-polling-interval-ms", "async-queue-preload-file-limit"),
    "async-queue-preload-row-limit",
)
_WRITE_TUNING = (
    *("target-file-size-bytes", "fanout-enabled", "distribution-mode", "advisory-partition-size"),
    *("use-table-distribution-and-ordering", "compression-codec", "compression-level"),
    *("compression-strategy", "use-merge-append-for-streaming", "output-sort-order-id"),
    # Columns go by their names, and NOT NULL is checked on the rows.
    *("check-ordering", "check-nullability"),
)
_LEAST_MS = -(2**63)


def _located(context: FormatContext, *, may_be_new: bool = False) -> Fields:
    """As in Spark, the option `path` is a table's name unless it has a slash."""
    session, path = context.session, context.options.need("path")
    if setting := next(filter(session.settings.get, ("spark.wap.id", "spark.wap.branch")), None):
        raise QueryError(f"{setting} is not supported. Remove it.")
    if "/" in path and not path.endswith("`"):
        return {"path": path}
    with requires_extra("iceberg"):
        from tailrace.connectors.iceberg.spark_catalog import SparkCatalog

    name = session.catalogs.resolve(name_parts(path))
    is_own = isinstance(name, NamedTable) and isinstance(name.catalog, SparkCatalog)
    if not (is_own and may_be_new):
        if (table := name.find()) is None:
            raise name.missing()
        if table.format != "iceberg":
            raise QueryError(f"{name} is a {table.format} table. Remove the format iceberg.")
    if isinstance(name, NamedTable) and isinstance(name.catalog, SparkCatalog):
        context.secrets |= name.catalog.secrets
        return name.catalog.manifest_fields(name.namespace, name.name)
    return {"path": session.catalogs.table(name_parts(path)).location}


def _millis(options: Options, name: str, field: str) -> Fields:
    if (text := options.take(name)) is None or text == str(_LEAST_MS):
        return {}
    if not re.fullmatch("-?[0-9]{1,14}", text):
        raise QueryError(f"{name} must be milliseconds since 1970, not {excerpt(text)}.")
    since = timedelta(milliseconds=max(0, int(text)))
    return {field: (datetime(1970, 1, 1, tzinfo=UTC) + since).isoformat()}


def _metadata_table(read: Read) -> Fields | None:
    """Such as `db.events.snapshots`, or `/data/events#snapshots`."""
    with requires_extra("iceberg"):
        from tailrace.connectors.iceberg.metadata_tables import METADATA_TABLES

    session, path = read.session, read.options.peek("path") or ""
    owner, _, name = path.rpartition("#" if "/" in path else ".")
    if read.is_stream or not owner or name.lower() not in METADATA_TABLES:
        return None
    if "/" not in path and session.catalogs.resolve(name_parts(path)).find():
        return None
    table = session.catalogs.table(["iceberg", owner] if "/" in path else name_parts(owner))
    if (rows := table.metadata_table(name)) is None:
        return None

    def read_rows(_: object, storage: object, request: Request, known: object) -> TableVersion:
        columns = types.from_client(rows.select([f.name for f in request.fields]), request.fields)
        return TableVersion(request.table(columns.columns, len(rows)), name)

    read.options.take("path")
    fields = types.fields_of_arrow(rows.schema)
    return {"schema": as_ddl(fields)} | read.supply(TableConnector(read=read_rows))


def _read(read: Read) -> Fields:
    if found := _metadata_table(read):
        return found
    options, fields = read.options, _located(read)
    if read.schema:
        raise QueryError("an Iceberg table has its own schema. Remove schema().")
    options.take(*_READ_TUNING)
    options.refuse("start-timestamp", "end-timestamp")
    of_streams = options.same(
        skipOverwriteSnapshots="streaming-skip-overwrite-snapshots",
        skipDeleteSnapshots="streaming-skip-delete-snapshots",
        maxFilesPerTrigger="streaming-max-files-per-micro-batch",
        maxRowsPerTrigger="streaming-max-rows-per-micro-batch",
    ) | _millis(options, "stream-from-timestamp", "startingTimestamp")
    versions = ("versionAsOf", "snapshot-id", "tag", "end-snapshot-id")
    if read.is_stream:
        options.refuse(*versions, "timestampAsOf", "as-of-timestamp", "start-snapshot-id")
        fields |= of_streams | options.same("branch")
        return {"iceberg": fields | {"readsExpiredRows": False}}
    if options.peek("end-snapshot-id") and not options.peek("start-snapshot-id"):
        raise QueryError("end-snapshot-id needs start-snapshot-id. Add it, or use versionAsOf.")
    if (given := options.same(*versions, "branch")) and len(given) > 1:
        raise QueryError(f"{' and '.join(given)} each choose a snapshot. Keep one.")
    fields["versionAsOf"] = next(iter(given.values()), None)
    fields |= _millis(options, "as-of-timestamp", "timestampAsOf") | times(options, "timestampAsOf")
    fields |= options.same(startSnapshotId="start-snapshot-id")
    return {"iceberg": fields} | options.same("refreshInterval")


def _write(write: Write) -> Fields:
    options, settings = write.options, write.session.settings
    fields = _located(write, may_be_new=write.mode in ("error", "ignore"))
    options.take(*_WRITE_TUNING)
    options.only(**{"write-format": "parquet", "branch": "main"})
    options.refuse("output-spec-id", "isolation-level", "validate-from-snapshot-id")
    is_merged = (settings.get("spark.sql.iceberg.merge-schema") or "").lower() == "true"
    fields |= options.same("compact") | {
        "partitionBy": write.partition_by,
        "mergeSchema": options.flag("merge-schema", options.flag("mergeSchema", is_merged)),
        "overwritePartitions": (options.take("overwrite-mode") or "").lower() == "dynamic",
        "snapshotProperties": options.take_prefixed("snapshot-property."),
    }
    write.partition_by = []
    if write.mode in ("append", "overwrite") and not (write.is_stream or fields["mergeSchema"]):
        _cast_to_table(write, fields)
    return {"iceberg": fields}


def _opened(context: FormatContext, fields: Fields) -> "IcebergTable":
    with requires_extra("iceberg"):
        from tailrace.connectors.iceberg.address import Address
        from tailrace.connectors.iceberg.table import IcebergTable

    place: Fields = {name: fields[name] for name in ("table", "catalog", "path") if name in fields}
    options, session = validated_as(IcebergOptions, place, "iceberg"), context.session
    secrets = with_secrets("iceberg", options, context.secrets)
    storage = replace(session.storage_at(options.path or "."), secrets=secrets)
    return IcebergTable(Address(options, "iceberg", storage))


def _cast_to_table(write: Write, fields: Fields) -> None:
    """Unlike a stream, `DataFrame.write` converts a value to its column's type."""
    from tailrace.connectors.iceberg import schema

    with closing(_opened(write, fields)) as table:
        struct = table.metadata.schema() if table.load() else {"type": "struct", "fields": []}
    for column in write.frame.shown():
        field = schema.child_named(struct, column.name)
        if field and (kind := schema.spark_type(field)) != column.type and not kind.is_nested:
            write.values[column] = stored_as(column, kind, column.name)


def _open_rows(session: ClientSession, options: Options) -> OpenTable:
    context = FormatContext(session=session, options=options, is_stream=False)
    table = _opened(context, _located(context))
    from tailrace.connectors.iceberg.mutable import MutableIcebergTable

    def open_table() -> MutableIcebergTable:
        table.refresh()
        return MutableIcebergTable(table)

    return open_table


FORMATS["iceberg"] = Format(read=_read, write=_write, open_rows=_open_rows)
