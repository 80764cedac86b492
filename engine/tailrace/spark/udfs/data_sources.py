"""Python data sources, as a stream and as a static table."""

import base64
import inspect
import json
import pickle
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import pyarrow as pa

from tailrace.checkpoint.records import Json, Position, Slice
from tailrace.connectors.protocols.sources import Lag, ReaderContext, SourceConnector, SourceContext
from tailrace.connectors.protocols.tables import TableConnector, TableVersion, require_table_size
from tailrace.datatypes import relabel
from tailrace.errors import UserCodeError
from tailrace.formats.decoding import Chunk, Request
from tailrace.operators.python.base import BATCH_ROWS, user_code
from tailrace.spark.udfs.columns import Columns
from tailrace.spark.udfs.pickled import Pickled
from tailrace.spec import inputs
from tailrace.state.rows import from_bytes, to_bytes
from tailrace.storage import Storage

from pyspark.errors import PySparkNotImplementedError  # isort: skip
from pyspark.sql.datasource import CaseInsensitiveDict, SimpleDataSourceStreamReader  # isort: skip
from pyspark.sql.streaming.datasource import ReadAllAvailable  # isort: skip
from pyspark.sql.worker.plan_data_source_read import records_to_arrow_batches  # isort: skip


@dataclass(frozen=True)
class DataSourceInput:
    kind: Pickled
    options: dict[str, str] = field(repr=False)
    columns: Columns

    @cached_property
    def source(self) -> Any:
        return self.kind.loaded(CaseInsensitiveDict(self.options))

    def stream_reader(self) -> Any:
        with user_code():
            with suppress(PySparkNotImplementedError):
                return self.source.streamReader(self.columns.spark)
            return self.source.simpleStreamReader(self.columns.spark)

    def tables(self, records: Any, request: Request | None = None) -> Iterator[pa.Table]:
        batches = records_to_arrow_batches(
            iter(records), BATCH_ROWS, self.columns.spark, self.source
        )
        for rows in map(self.columns.of_arrow, batches):
            yield _in_use(rows, request) if request else rows

    def read_table(
        self, spec: inputs.Table, storage: Storage, request: Request, known: TableVersion | None
    ) -> TableVersion:
        tables, size = [request.empty()], 0
        with user_code():
            reader = self.source.reader(self.columns.spark)
            for partition in reader.partitions() or [None]:
                for rows in self.tables(reader.read(partition), request):
                    tables.append(rows)
                    require_table_size(size := size + rows.nbytes)
        whole = pa.concat_tables(tables)
        return known if known and known.rows.equals(whole) else TableVersion(whole, "")


def _in_use(rows: pa.Table, request: Request) -> pa.Table:
    used = [relabel(rows[request.schema.index(f)], f.type.arrow()) for f in request.fields]
    return request.table(used, len(rows))


class StreamSource:
    """An offset says nothing of size, so a batch takes whatever the reader offers."""

    def __init__(self, origin: DataSourceInput, context: SourceContext) -> None:
        self._origin = origin
        self._reader, self._is_stopped = self._origin.stream_reader(), False
        self._is_simple = isinstance(self._reader, SimpleDataSourceStreamReader)
        self._drains = context.bounded and hasattr(self._reader, "prepareForTriggerAvailableNow")
        """Whether a bounded run goes on until the reader offers no more."""
        if self._drains:
            with user_code():
                self._reader.prepareForTriggerAvailableNow()
        self._is_bounded, self._partition_count = context.bounded, 1

    def starting_position(self) -> Position:
        with user_code():
            return Position(value=_as_json(self._reader.initialOffset()))

    def open(self, position: Position, epoch: int) -> None:
        self._done = self._told = position.value
        self._next: Json | None = None

    def poll(self) -> None:
        if self._next is None and not self._is_stopped:
            with user_code():
                self._next = self._prefetched() if self._is_simple else {"end": self._latest()}
            if self._next["end"] == self._done:
                self._next = None

    def backlog(self) -> int:
        return 0

    def lag(self) -> Lag:
        return Lag(units=int(self._next is not None), shares=self._partition_count)

    def units(self, planned: Slice) -> int:
        return 1

    def plan(self, budget: int) -> Slice | None:
        if self._drains:
            self.poll()
        return Slice(ranges={"start": self._done} | self._next, size=1) if self._next else None

    def split(self, planned: Slice, count: int) -> list[Json]:
        if "rows" in planned.ranges:
            return [planned.ranges]
        with user_code():
            partitions = self._reader.partitions(planned.ranges["start"], planned.ranges["end"])
            self._partition_count = max(1, len(partitions := list(partitions)))
            shares = (partitions[n::count] for n in range(min(count, len(partitions))))
            return [{"partitions": _as_text(Pickled.holding(share).data)} for share in shares]

    def advance(self, planned: Slice, batch: int, record_bytes: int) -> Position:
        self._done, self._next = planned.ranges["end"], None
        return Position(value=self._done)

    def committed(self) -> None:
        if self._told != self._done:
            with user_code():
                self._reader.commit(self._done)
            self._told = self._done

    def close(self) -> None:
        was_stopped, self._is_stopped = self._is_stopped, True
        if not (was_stopped or self._is_simple):
            with user_code():
                self._reader.stop()

    def _latest(self) -> Json:
        reader = self._reader
        if not inspect.signature(reader.latestOffset).parameters:
            return _as_json(reader.latestOffset())
        takes_all = self._is_bounded and not self._drains
        limit = ReadAllAvailable() if takes_all else reader.getDefaultReadLimit()
        return _as_json(reader.latestOffset(_as_json(self._done), limit))

    def _prefetched(self) -> Json:
        """The rows are logged with their offsets, so a replay has the very same."""
        records, end = self._reader.read(_as_json(self._done))
        tables = list(self._origin.tables(records))
        if tables and _as_json(end) == self._done:
            raise UserCodeError(
                "[SIMPLE_STREAM_READER_OFFSET_DID_NOT_ADVANCE] read returned rows, and the offset "
                "that it was given. Return the offset after those rows."
            )
        rows = to_bytes(pa.concat_tables(tables)) if tables else b""
        return {"end": _as_json(end), "rows": _as_text(rows)}


def _as_text(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _as_json(offset: Any) -> Json:
    """A copy, as it would come back from the checkpoint."""
    if not isinstance(offset, dict):
        raise UserCodeError(f"An offset must be a dict, not {type(offset).__name__}.")
    return dict(json.loads(json.dumps(offset)))


class StreamReader:
    def __init__(self, origin: DataSourceInput, reading: ReaderContext) -> None:
        self._origin = origin
        self._request = reading.request

    @cached_property
    def _reader(self) -> Any:
        return self._origin.stream_reader()

    def read(self, share: Json) -> Iterator[Chunk]:
        for rows in self._tables(share):
            yield Chunk(rows, size=rows.nbytes)

    def close(self) -> None:
        pass

    def _tables(self, share: Json) -> Iterator[pa.Table]:
        if share.get("rows"):
            yield _in_use(from_bytes(base64.b64decode(share["rows"])), self._request)
        if "rows" not in share:
            with user_code():
                read = self._reader.read  # First, since that makes the user's modules importable.
                for partition in pickle.loads(base64.b64decode(share["partitions"])):
                    yield from self._origin.tables(read(partition), self._request)


def _identity(spec: inputs.Source) -> str:
    assert spec.custom
    return f"the Python data source {spec.custom.options.get('name')}"


def stream_connector(origin: DataSourceInput) -> SourceConnector:
    return SourceConnector(
        source=partial(StreamSource, origin),
        reader=partial(StreamReader, origin),
        identity=_identity,
        user_code="executors",
    )


def table_connector(origin: DataSourceInput) -> TableConnector:
    return TableConnector(read=origin.read_table, user_code="driver")
