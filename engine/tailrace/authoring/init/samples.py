"""Reads sample records from a source that has no manifest yet."""

import io
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa

from tailrace.authoring.extensions import format_by_extension, full_extension
from tailrace.connectors.files.listing import FileSet
from tailrace.connectors.files.reader import opened, read_range
from tailrace.connectors.files.schema import SAMPLE_BYTES, infer_schema
from tailrace.connectors.kafka import schemas
from tailrace.connectors.kafka.decoders import Decoders
from tailrace.connectors.kafka.reader import KafkaReader
from tailrace.connectors.kafka.security import connect
from tailrace.connectors.protocols.sources import ReaderContext
from tailrace.datatypes import BINARY, Field
from tailrace.datatypes.ddl import as_ddl, parse_schema
from tailrace.errors import BadInput, QueryError
from tailrace.formats.csv_header import HEAD_BYTES
from tailrace.formats.decoding import BadRecord, Chunk, Request
from tailrace.formats.framing import without_headers
from tailrace.formats.inference.csv import CsvInference
from tailrace.formats.inference.json import JsonInference
from tailrace.spec.connectors.kafka import KafkaSource
from tailrace.spec.inputs import Source
from tailrace.storage import FileStatus, Storage

_FILES = 8
_PARTITIONS = 8
_MESSAGES = 250  # From each end of a partition.


class Sample(Protocol):
    head: bytes
    """The first records, each on a line."""
    format_name: str | None
    """The format, if a file extension or an option gives it."""
    options: dict[str, Any]
    """What the connector needs besides its address."""

    def fields(self, source: Source) -> tuple[Field, ...]: ...

    def chunks(self, source: Source, request: Request) -> Iterator[Chunk]: ...


class FilesSample:
    def __init__(
        self, source: Source, storage: Storage, wanted: str | None, manifest: Path
    ) -> None:
        """In a folder of mixed files, it samples the requested format, or else the commonest."""
        assert source.files
        self._storage, files = storage, FileSet(source.files, storage)
        files.require_present()
        self._store, own = files.store, str(manifest)
        every = [e for e in files.entries() if e.size and f"{files.store.url}/{e.key}" != own]
        if not every:
            raise QueryError(f"{source.files.path} has no data. Put a file with records there.")
        named = Counter(filter(None, (format_by_extension(entry.key) for entry in every)))
        self.format_name = wanted or max(named, key=named.__getitem__, default=None)
        entries = [e for e in every if format_by_extension(e.key) == self.format_name] or every
        self.options: dict[str, Any] = {}
        if len(entries) < len(every) or files.would_read(own):
            self.options["nameGlob"] = glob = _glob_for(entries)
            narrowed = source.files.model_copy(update={"name_glob": glob})
            if FileSet(narrowed, storage).would_read(own):
                raise QueryError(f"The query would read {own} as data. Give --output elsewhere.")
        self._entries = entries[:: -(-len(entries) // _FILES)]
        key, size = entries[0].key, entries[0].size
        with opened(files.store, key, range(size), format_by_extension(key) or "text") as (file, _):
            self.head: bytes = file.read(HEAD_BYTES)

    def fields(self, source: Source) -> tuple[Field, ...]:
        return parse_schema(infer_schema(source, self._storage), computed=True)

    def chunks(self, source: Source, request: Request) -> Iterator[Chunk]:
        for entry in self._entries:
            span, name = range(entry.size), source.format_name
            with suppress(FileNotFoundError):
                yield from islice(read_range(self._store, entry.key, span, name, request), 1)


class KafkaSample:
    def __init__(self, source: Source, storage: Storage, wanted: str | None) -> None:
        kafka = source.options_as(KafkaSource)
        assert kafka.topics
        self._storage, [self._topic] = storage, kafka.topics
        self._has_registry = bool(kafka.schema_registry)
        self.format_name = wanted or schemas.registered_format(source, self._topic, storage)
        self.options: dict[str, Any] = {"startingOffsets": "earliest"}
        messages, size = list[bytes](), 0
        for message in self._read(source):
            messages.append(message)
            if (size := size + len(message)) > SAMPLE_BYTES:
                break
        if not messages:
            raise QueryError(f"The topic {self._topic} has no messages. Send it some first.")
        self._values = pa.array(messages, pa.binary())
        bare = without_headers(self._values).to_pylist()
        if not self.format_name and all(message[0] == 0 for message in bare):
            raise QueryError(
                f"The messages of {self._topic} look like Avro or Protobuf. Give the address of "
                "their schema registry with --registry, or take them as they are with --format "
                "binary."
            )
        self.head = b"".join(b" ".join(each.splitlines()) + b"\n" for each in bare)

    def fields(self, source: Source) -> tuple[Field, ...]:
        if self._has_registry:
            return parse_schema(schemas.find_schema(source, self._storage))
        kind = CsvInference if source.format == "csv" else JsonInference
        inference = kind(Request(fields=(), csv=source.csv))
        inference.add(io.BytesIO(self.head), self._topic, len(self.head))
        if not (fields := inference.fields()):
            raise BadInput(f"The topic {self._topic} has no valid {source.format} message.")
        return tuple(fields)

    def chunks(self, source: Source, request: Request) -> Iterator[Chunk]:
        source = source.model_copy(update={"columns": as_ddl(request.fields)})
        decoded = Decoders(self._reading(source, request)).decode(self._topic, self._values)
        bad = [BadRecord(f"topic {self._topic}", r.raw, r.reason) for r in decoded.rejects]
        yield Chunk(decoded.table, bad)

    def _read(self, source: Source) -> Iterator[bytes]:
        kafka = source.options_as(KafkaSource)
        brokers = connect(source.name, kafka, self._storage)
        topics = brokers.describe([self._topic])
        ends = (brokers.offsets(topics, earliest=each)[self._topic] for each in (True, False))
        filled = [(n, range(*pair)) for n, pair in enumerate(zip(*ends, strict=True))]
        filled = [(n, offsets) for n, offsets in filled if offsets][:_PARTITIONS]
        oldest = [(n, offsets[:_MESSAGES]) for n, offsets in filled]
        newest = [(n, offsets[_MESSAGES:][-_MESSAGES:]) for n, offsets in filled]
        kafka = kafka.model_copy(update={"schema_registry": None, "fail_on_data_loss": False})
        raw = source.model_copy(update={"format": "binary", "kafka": kafka})
        request = Request(fields=(Field("value", BINARY),))
        with closing(KafkaReader(self._reading(raw, request))) as reader:
            for spans in (newest, oldest):
                share = {"read": [[self._topic, n, s.start, s.stop] for n, s in spans if s]}
                for chunk in reader.read(share):
                    yield from filter(None, chunk.table["value"].to_pylist())

    def _reading(self, source: Source, request: Request) -> ReaderContext:
        return ReaderContext(
            spec=source, request=request, metadata=(), storage=self._storage, checkpoint=""
        )


def _glob_for(entries: list[FileStatus]) -> str:
    endings = sorted({full_extension(entry.key) for entry in entries})
    return f"*{endings[0]}" if len(endings) == 1 else f"*{{{','.join(endings)}}}"
