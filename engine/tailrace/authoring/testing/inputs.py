"""Replaces a source or table with a folder of Parquet files that hold a test's rows."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tailrace.authoring.extensions import format_by_extension
from tailrace.authoring.testing.values import ValueCodec, at, to_arrow
from tailrace.connectors.files.listing import FileSet
from tailrace.connectors.files.reader import read_range
from tailrace.dataflow.graph import StreamInput, TableInput
from tailrace.datatypes import BOOLEAN, Field, arrow_schema
from tailrace.errors import QueryError
from tailrace.formats import record_format
from tailrace.formats.decoding import BadRecord, Chunk, Request
from tailrace.spec.connectors.files import Files
from tailrace.spec.connectors.kafka import KafkaSource
from tailrace.spec.connectors.options import RECORD_FORMATS
from tailrace.spec.inputs import Source, Table
from tailrace.spec.loader import validated_as
from tailrace.spec.paths import is_remote
from tailrace.spec.suites import Records
from tailrace.storage import Storage

RAW = "_record"
"""The key for a raw record that has metadata too."""
_FILLER = Field("filler", BOOLEAN)  # A file needs a column, though the query may use none.


class InputStub:
    """It decodes with the real input's options, and only the columns that the query uses."""

    def __init__(self, real: StreamInput | TableInput, folder: Path, test_folder: Path) -> None:
        self._spec, self._request, self._folder = real.spec, real.request, folder
        self._storage, self._notation = Storage(test_folder), ValueCodec(real.request.zone)
        self._metadata = real.metadata if isinstance(real, StreamInput) else ()
        offered = real.connector.metadata if isinstance(real, StreamInput) else ()
        taken = {field.name.lower() for field in self._request.schema}
        self._offered = [field for field in offered if field.name.lower() not in taken]
        self._offset = self._files = 0
        self.stand_in = self._replacement_for(real)
        folder.mkdir()

    def give(self, records: Records, now_s: float) -> list[BadRecord]:
        """Appends the records to a source, or replaces a table's rows with them."""
        tables, bad = [self._with_metadata(self._request.empty(), {}, now_s)], list[BadRecord]()
        pieces = self._from_files(records) if isinstance(records, str) else self._inline(records)
        for chunk, given in pieces:
            tables.append(self._with_metadata(chunk.table, given, now_s))
            bad += chunk.bad
        if bad and self._spec.on_bad_record == "fail":
            raise QueryError(f"{bad[0].place} is bad, and onBadRecord is fail: {bad[0].reason}.")
        if isinstance(self._spec, Table):
            (self._folder / f"{self._files}.parquet").unlink(missing_ok=True)
        elif not records:
            return []
        self._files += 1
        pq.write_table(pa.concat_tables(tables), self._folder / f"{self._files}.parquet")
        return bad

    def _replacement_for(self, real: StreamInput | TableInput) -> StreamInput | TableInput:
        used = (*self._request.fields, *self._metadata)
        fields = tuple(Field(f"c{n}", field.type) for n, field in enumerate(used))
        request = Request(fields=fields, schema=(*fields, _FILLER))
        spec = {"name": real.spec.name, "files": {"path": self._folder}, "format": "parquet"}
        real = replace(real, request=request, supplied=None)
        if isinstance(real, StreamInput):
            return replace(real, spec=Source.model_validate(spec), metadata=())
        table = Table.model_validate(spec | {"refreshInterval": real.spec.refresh_interval})
        return replace(real, spec=table)

    @property
    def _own_format(self) -> str | None:
        return self._spec.format_name if self._spec.options.formats else None

    def _inline(self, rows: list[dict[str, Any] | str]) -> Iterator[tuple[Chunk, dict[str, Any]]]:
        for number, row in enumerate(rows, 1):
            with at(place := f"row {number}"):
                row = {RAW: row} if isinstance(row, str) else dict(row)
                if RAW in row:
                    chunk = self._decoded(row.pop(RAW), place)
                    yield chunk, self._notation.read_row(row, self._offered)
                else:
                    given = self._notation.read_row(row, [*self._request.schema, *self._offered])
                    columns = [to_arrow([given.get(f.name)], f.type) for f in self._request.fields]
                    yield Chunk(self._request.table(columns, 1)), given

    def _decoded(self, raw: Any, place: str) -> Chunk:
        if self._own_format not in RECORD_FORMATS or not isinstance(raw, str | bytes | None):
            raise QueryError(
                f"a raw record is text in {', '.join(RECORD_FORMATS)}, where that is the input's "
                "format. Write this one as {column: value}."
            )
        record = raw.encode(errors="replace") if isinstance(raw, str) else raw
        decoded = record_format(self._spec.format_name, self._request).decode_records([record])
        return Chunk(decoded.table, [BadRecord(place, r.raw, r.reason) for r in decoded.rejects])

    def _from_files(self, path: str) -> Iterator[tuple[Chunk, dict[str, Any]]]:
        if is_remote(path):
            raise QueryError("a test reads only local files. Put a copy beside the test file.")
        files = FileSet(validated_as(Files, {"path": path}, "the file"), self._storage)
        if not (files.store.exists() and (entries := files.entries())):
            raise QueryError(f"there is no file at {path}, from the test file's folder.")
        for entry in sorted((e for e in entries if e.size), key=lambda each: each.key):
            span, name = range(entry.size), self._format_of(entry.key)
            is_own = name == self._own_format
            request = self._request if is_own else replace(self._request, encoding="utf-8")
            for chunk in read_range(files.store, entry.key, span, name, request):
                yield chunk, {}

    def _format_of(self, key: str) -> str:
        if (own := self._own_format) in ("text", "binary"):
            return str(own)
        return (
            format_by_extension(key)
            or (own if self._spec.files or own == "csv" else None)
            or "json"
        )

    def _with_metadata(self, rows: pa.Table, given: Mapping[str, Any], now_s: float) -> pa.Table:
        kafka = self._spec.options if isinstance(self._spec.options, KafkaSource) else None
        usual = {
            "topic": next(iter(kafka.topics or kafka.assign or ()), None) if kafka else None,
            **dict.fromkeys(["partition", "timestampType"], 0),
            **dict.fromkeys(["timestamp", "arrival_time"], int(now_s * 1000) * 1000),
        }
        offsets = range(self._offset, self._offset + len(rows))
        self._offset = offsets.stop
        facts = [usual | {"offset": offset} | dict(given) for offset in offsets]
        columns = rows.columns[: len(self._request.fields)]
        columns += [to_arrow([each.get(f.name) for each in facts], f.type) for f in self._metadata]
        columns.append(pa.nulls(len(rows), _FILLER.type.arrow()))
        return pa.table(columns, schema=arrow_schema(self.stand_in.request.schema))
