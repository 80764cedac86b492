"""What every format is asked for, and what it gives back."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, BinaryIO, Protocol, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.datatypes import Field, Type, arrow_schema
from tailrace.datatypes.zone import session_zone
from tailrace.errors import BadInput
from tailrace.formats import datetimes
from tailrace.spec.connectors.files import Files
from tailrace.spec.connectors.formats import (
    AvroInput,
    CsvInput,
    DebeziumInput,
    JsonInput,
    OrcOptions,
    XmlInput,
)
from tailrace.spec.inputs import Source, Table

_ROWS_WORTH_A_SLICE = 200


class CorruptFile(BadInput):
    """A file's own structure is damaged or cut short, whatever the schema."""


@contextmanager
def reading_as(kind: str, name: str) -> Iterator[None]:
    """Names the file in the errors of Arrow's readers."""
    try:
        yield
    except FileNotFoundError:
        raise
    except (pa.ArrowException, OSError) as error:
        raise CorruptFile(
            f"{name} is not a whole, valid {kind} file ({error}). Replace or remove it."
        ) from None


@dataclass(frozen=True, kw_only=True)
class Request:
    fields: tuple[Field, ...]
    """The columns in use. Only these are decoded, so only these can make a record bad."""
    schema: tuple[Field, ...] = ()
    """Every declared column, for formats that go by position."""
    wanted: tuple[tuple[Field, tuple[str, ...]], ...] = ()
    """A row with any other value in such a field may be skipped. It must be counted, and reported
    if its record is bad."""
    limits: tuple[tuple[Field, str, tuple[Any, ...]], ...] = ()
    """For a static table: a field, an operator from `<` to `>`, and constants as a `Literal` holds
    them. A row may be skipped unless that comparison is true with one of the constants."""
    finds_mismatches: bool = True
    """If not, a record need not count as bad just because a field does not fit its type."""
    permissive: bool = False
    """Keep a bad record as a row with null fields, as Spark does."""
    exact_text: bool = True
    """Whether a JSON number or object read into a STRING keeps its spelling. Spark's sources keep
    it, and its from_json does not."""
    timestamp_format: datetimes.Pattern | None = None
    date_format: datetimes.Pattern | None = None
    zone: str = field(default_factory=session_zone)
    """For timestamps that are written without an offset."""
    csv: CsvInput = field(default_factory=CsvInput)
    json: JsonInput = field(default_factory=JsonInput)
    xml: XmlInput = field(default_factory=XmlInput)
    orc: OrcOptions = field(default_factory=OrcOptions)
    avro: AvroInput = field(default_factory=AvroInput)
    debezium: DebeziumInput | None = None
    """If it is set, the records are Debezium's events."""
    primary_key: tuple[str, ...] = ()
    encoding: str = "utf-8"
    """Of a file. The formats themselves get UTF-8."""
    skips_corrupt_files: bool = False

    @classmethod
    def of(cls, spec: Source | Table, fields: tuple[Field, ...] = (), **changes: Any) -> Self:
        """With the options of a source or table."""
        made = cls(
            fields=fields,
            permissive=spec.on_bad_record == "permissive",
            timestamp_format=spec.timestamp_format,
            date_format=spec.date_format,
            csv=spec.csv,
            json=spec.json_options,
            xml=spec.xml,
            orc=spec.orc,
            avro=spec.avro,
            encoding=spec.encoding,
            skips_corrupt_files=isinstance(spec.options, Files)
            and spec.options.ignore_corrupt_files,
        )
        if isinstance(spec, Source):
            debezium = spec.debezium if spec.format == "debezium" else None
            made = replace(made, debezium=debezium, primary_key=tuple(spec.primary_key))
        return replace(made, **changes)

    @property
    def key_fields(self) -> tuple[Field, ...]:
        """The columns of the primary key that are decoded, in the key's order."""
        by_name = {each.name.lower(): each for each in self.fields}
        return tuple(by_name[name] for name in map(str.lower, self.primary_key) if name in by_name)

    def times(self, text: pa.Array, target: Type) -> pa.Array:
        pattern = self.date_format if target.kind == "date" else self.timestamp_format
        if pattern is None and not self.permissive:
            return datetimes.parse_any_clear_spelling(text, target, self.zone)
        if pattern is None and target.kind == "timestamp_ntz":  # Unlike a cast, it takes no zone.
            text = pc.if_else(pc.match_substring_regex(text, r":[\d.]+\s*[A-Za-z+-]"), None, text)
        return datetimes.parse(text, target, pattern, self.zone)

    def table(self, columns: Sequence[pa.Array], rows: int) -> pa.Table:
        if not self.fields:  # Arrow loses count of the rows of a table with no column.
            return pa.table({"": pa.nulls(rows, pa.int8())})
        return pa.Table.from_arrays(list(columns), schema=self._arrow_schema)

    @cached_property
    def _arrow_schema(self) -> pa.Schema:
        return arrow_schema(self.fields)

    def empty(self) -> pa.Table:
        return self._empty

    @cached_property
    def _empty(self) -> pa.Table:
        return self.table([pa.array([], f.type.arrow()) for f in self.fields], 0)


@dataclass(frozen=True)
class Reject:
    index: int
    """Its index among the records given to the decoder."""
    raw: bytes
    reason: str
    start: int | None = field(default=None, compare=False)
    """Where it starts in a block of lines, if the decoder knows."""


@dataclass(frozen=True)
class DecodedPart:
    """A row for each of some records."""

    places: np.ndarray
    columns: Sequence[pa.Array]
    passed_over: np.ndarray = field(default_factory=lambda: np.arange(0))
    """The indexes of good records that were not wanted."""

    def without(self, unwanted: np.ndarray) -> "DecodedPart":
        if not unwanted.any():
            return self
        kept = np.flatnonzero(~unwanted)
        columns = taken([[column] for column in self.columns], kept)
        return DecodedPart(self.places[kept], columns, self.passed_over)


def merged(parts: Sequence[DecodedPart]) -> DecodedPart:
    """The rows of all the parts, in the order of their records."""
    passed_over = np.concatenate([part.passed_over for part in parts])
    if len(filled := [part for part in parts if len(part.places)] or parts[:1]) == 1:
        return DecodedPart(filled[0].places, filled[0].columns, passed_over)
    places = np.concatenate([part.places for part in filled])
    order = np.argsort(places, kind="stable")
    columns = taken(list(zip(*(part.columns for part in filled), strict=True)), order)
    return DecodedPart(places[order], columns, passed_over)


def undecoded(parts: Sequence[DecodedPart], count: int) -> np.ndarray:
    """The indexes of the records that are in none of the parts."""
    if sum(len(part.places) + len(part.passed_over) for part in parts) == count:
        return np.arange(0)
    is_left = np.ones(count, bool)
    for part in parts:
        is_left[part.places] = is_left[part.passed_over] = False
    return np.flatnonzero(is_left)


def taken(columns: Sequence[Sequence[pa.Array]], rows: np.ndarray) -> list[pa.Array]:
    """Those rows of each column, which is given in chunks.

    Between a few bad records lie long runs of rows, which are much quicker to copy whole."""
    firsts = np.flatnonzero(np.diff(rows) != 1) + 1
    chunked = [pa.chunked_array(chunks) for chunks in columns]
    if (len(firsts) + 1) * _ROWS_WORTH_A_SLICE > len(rows):
        return [column.take(rows).combine_chunks() for column in chunked]
    starts, ends = [0, *firsts.tolist()], [*firsts.tolist(), len(rows)]
    runs = [(row, end - n) for row, n, end in zip(rows[starts].tolist(), starts, ends, strict=True)]
    return [
        pa.concat_arrays([chunk for run in runs for chunk in column.slice(*run).chunks])
        for column in chunked
    ]


@dataclass(frozen=True)
class Decoded:
    table: pa.Table
    origins: np.ndarray
    """For each row, the index of the record that it came from."""
    rejects: Sequence[Reject] = ()
    passed_over: int = 0

    @classmethod
    def clean(cls, table: pa.Table) -> "Decoded":
        return cls(table, np.arange(table.num_rows))

    def renumbered(self, indexes: np.ndarray) -> "Decoded":
        """For records that were picked from a longer list, at the given indexes."""
        rejects = [Reject(int(indexes[r.index]), r.raw, r.reason) for r in self.rejects]
        return Decoded(self.table, indexes[self.origins], rejects)


def assembled(
    request: Request, records: pa.Array, parts: Sequence[DecodedPart], problems: dict[int, str]
) -> Decoded:
    """From the rows of the good records, and the reasons why the others are bad."""
    bad = np.array(sorted(problems), np.int64)
    kept = bad if request.permissive else bad[:0]
    nulls = [pa.nulls(len(kept), each.type.arrow()) for each in request.fields]
    whole = merged([*parts, DecodedPart(kept, nulls)])
    raws = zip(bad.tolist(), records.take(bad).to_pylist(), strict=True)
    rejects = [Reject(index, raw or b"", problems[index]) for index, raw in raws]
    table = request.table(whole.columns, len(whole.places))
    return Decoded(table, whole.places, rejects, len(whole.passed_over))


@dataclass(frozen=True)
class BadRecord:
    place: str
    raw: bytes
    reason: str


@dataclass(frozen=True)
class Chunk:
    """Some rows from one partition of a source."""

    table: pa.Table
    bad: Sequence[BadRecord] = ()
    partition: str = ""
    skipped: int = 0
    """Offsets or file ranges that had gone or were damaged, if the user allows data loss."""
    size: int = 0
    """Bytes read, for sources that cannot know before they read."""
    passed_over: int = 0
    """Good records that `Request.wanted` ruled out."""


class FileFormat(Protocol):
    def read(self, file: BinaryIO, start: int, name: str) -> Iterator[Chunk]:
        """Decode from byte `start`, where a record begins, to the end, in bounded memory."""


class RecordFormat(FileFormat, Protocol):
    """A format whose records can also arrive one by one, as Kafka's do."""

    def decode_records(self, records: Sequence[bytes | None]) -> Decoded: ...

    def decode_column(self, records: pa.Array) -> Decoded:
        """As `decode_records`, but it may pass over records that are not wanted."""
