"""Delta Lake tables: appended to, or read whole."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pyarrow as pa

from tailrace.connectors.protocols.tables import (
    TableConnector,
    TableVersion,
    prefers_whole_read,
    require_table_size,
)
from tailrace.datatypes.ddl import as_ddl
from tailrace.errors import QueryError, requires_extra
from tailrace.formats.decoding import Request
from tailrace.spark.connect import types
from tailrace.spark.connect.formats import FORMATS, Fields, Format, Read, Write
from tailrace.spec import inputs
from tailrace.storage import Storage

if TYPE_CHECKING:
    from tailrace.connectors.delta.log import DeltaLog
    from tailrace.connectors.delta.table import Snapshot


@dataclass(frozen=True)
class _Version(TableVersion):
    snapshot: Snapshot


@dataclass(frozen=True)
class _Scan:
    """One version as one split, which is streamed."""

    table: _Table
    version: int
    commit: bytes
    request: Request = field(compare=False)
    size_bytes: int

    def read(self) -> Iterator[pa.Table]:
        from tailrace.connectors.delta import table

        schema = types.to_arrow(self.request.fields)
        _, tables = table.read_version(self.table.log(), schema, self.version)
        return (_as_requested(rows, self.request) for rows in tables)


@dataclass(frozen=True)
class _Table:
    path: str
    storage: Storage = field(compare=False, repr=False)

    def log(self) -> DeltaLog:
        with requires_extra("delta"):
            from tailrace.connectors.delta.log import DeltaLog

        return DeltaLog(self.path, self.storage)

    def loaded(self) -> DeltaLog:
        if not (log := self.log()).load():
            raise QueryError(f"[PATH_NOT_FOUND] there is no Delta table at {log.store.url}.")
        return log

    def split(
        self, spec: inputs.Table, storage: Storage, request: Request, target_bytes: int
    ) -> list[_Scan]:
        from tailrace.connectors.delta import table

        size = table.size_of(log := self.loaded(), len(request.fields))
        scan = _Scan(self, log.version, log.commit(log.version), request, size)
        return [] if prefers_whole_read(spec, size) else [scan]

    def read_table(
        self, spec: inputs.Table, storage: Storage, request: Request, known: TableVersion | None
    ) -> TableVersion:
        from tailrace.connectors.delta import table

        schema, parts = types.to_arrow(request.fields), [request.empty()]
        if isinstance(known, _Version) and (
            new := table.appended(self.log(), schema, known.snapshot)
        ):
            snapshot, tables, parts = new[0], iter(new[1]), [known.rows]
        else:
            snapshot, tables = table.read_version(self.loaded(), schema)
        size = parts[0].nbytes
        for rows in tables:
            parts.append(_as_requested(rows, request))
            require_table_size(size := size + parts[-1].nbytes)
        rows = pa.concat_tables(parts) if parts[1:] else parts[0]
        return _Version(rows, f"version {snapshot.version}", snapshot)


def _as_requested(rows: pa.Table, request: Request) -> pa.Table:
    return request.table(types.from_client(rows, request.fields).columns, len(rows))


def _read(read: Read) -> Fields:
    if read.is_stream or read.schema:
        raise QueryError("delta is not supported as a stream, or with a schema. Use spark.read.")
    read.options.refuse("versionAsOf", "timestampAsOf", "readChangeFeed", "readChangeData")
    table = _Table(path := read.options.need("path"), read.session.storage_at(path))
    fields = types.from_text(table.loaded().open().schema().to_json()).fields
    connector = TableConnector(read=table.read_table, split=table.split)
    given = {"schema": as_ddl(fields)} | read.supply(connector)
    return given | read.options.same("refreshInterval")


def _write(write: Write) -> Fields:
    write.options.only(overwriteSchema="false", dataChange="true")
    write.options.refuse("replaceWhere", "userMetadata")
    write.options.refuse_prefixed("delta.")
    # An unknown column is refused anyway, so mergeSchema cannot change a result.
    write.options.take("maxRecordsPerFile", "optimizeWrite", "mergeSchema")
    return {"delta": {"path": write.options.need("path"), "partitionBy": write.partition_by}}


FORMATS["delta"] = Format(read=_read, write=_write)
