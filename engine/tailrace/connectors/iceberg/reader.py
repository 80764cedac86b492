"""Reading data files, whose columns are found by their field ids."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from io import BytesIO
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.checkpoint.records import Json
from tailrace.connectors.iceberg import schema, values
from tailrace.connectors.iceberg.deletes import Deletes
from tailrace.connectors.iceberg.file_io import WHOLE_FILE_BYTES, FileIO
from tailrace.connectors.iceberg.metadata import Metadata
from tailrace.connectors.iceberg.scan import DeleteFile, FileTask
from tailrace.datatypes import Field, Type, relabel
from tailrace.errors import Refused
from tailrace.formats.decoding import Request, reading_as
from tailrace.formats.parquet import ParquetFormat, open_parquet
from tailrace.formats.parquet.footer import Footer
from tailrace.storage.file_reader import Prefetcher, PrefetchRequest

ROW_ID = {"id": 2147483540, "name": "_row_id", "type": "long", "required": False}
ROW_SEQUENCE = ROW_ID | {"id": 2147483539, "name": "_last_updated_sequence_number"}
_ABSENT = "\0absent"
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)


def projection(metadata: Metadata, struct: Json) -> Json:
    """What a reader needs of the table: a schema, and the ids of columns in files without any."""
    mapping = json.loads(metadata.properties.get("schema.name-mapping.default", "[]"))
    return {"struct": struct, "mapping": mapping}


@dataclass
class _Stored:
    """A field of a Parquet file."""

    field: pa.Field
    mapping: Sequence[Json]
    """The name mapping for the fields below it."""

    def children(self) -> dict[int, "_Stored"]:
        found = {}
        for child in map(self.field.type.field, range(self.field.type.num_fields)):
            mapped = next((m for m in self.mapping if child.name in m["names"]), {})
            number = (child.metadata or {}).get(schema.FIELD_ID, mapped.get("field-id"))
            if number is not None:
                found[int(number)] = _Stored(child, mapped.get("fields", ()))
        return found

    def parts(self) -> list["_Stored"]:
        """A list's element, or a map's key and value."""
        kind = self.field.type
        is_map = pa.types.is_map(kind)
        inner = [kind.key_field, kind.item_field] if is_map else [kind.value_field]
        below = {name: m.get("fields", ()) for m in self.mapping for name in m["names"]}
        names = ["key", "value"] if is_map else ["element"]
        return [_Stored(f, below.get(name, ())) for f, name in zip(inner, names, strict=True)]


@dataclass
class _Columns:
    """How to get some of the table's fields from files with one Parquet schema."""

    layout: pa.Schema
    stored: list[Field | None]
    format: ParquetFormat = field(init=False)

    def __post_init__(self) -> None:
        present = tuple(dict.fromkeys(filter(None, self.stored)))
        known = (Field(self.layout.names[0], dt.VOID),)
        self.format = ParquetFormat(Request(fields=present, schema=known, zone="UTC"))
        self.places = [present.index(each) if each else None for each in self.stored]


class FileReader:
    def __init__(self, io: FileIO, projected: Json, fields: Sequence[Field]) -> None:
        self._io, self._mapping = io, projected["mapping"]
        self._request = Request(fields=tuple(fields), zone="UTC")
        self._wanted = [(each, self._named(projected["struct"], each.name)) for each in fields]
        self._deletes = Deletes(io, self._rows_of_deletes)
        self._columns: dict[tuple[tuple[Field, int], ...], _Columns] = {}

    def read(self, tasks: Sequence[FileTask]) -> Iterator[pa.Table]:
        """The live rows, in order. Small remote files are fetched ahead."""
        if len(tasks) < 2 or not self._io.is_remote(tasks[0].path):
            for task in tasks:
                yield from self._live_rows(task, self._io.open(task.path, task.size))
            return
        ahead = Prefetcher(
            PrefetchRequest(
                (n, 0),
                partial(self._io.open, task.path, task.size),
                min(task.size, WHOLE_FILE_BYTES),
            )
            for n, task in enumerate(tasks)
        )
        try:
            for n, task in enumerate(tasks):
                yield from self._live_rows(task, ahead.result((n, 0)))
        finally:
            ahead.close()

    def _live_rows(self, task: FileTask, file: BinaryIO) -> Iterator[pa.Table]:
        keys = {each["id"]: each for delete in task.deletes for each in delete.key}
        wanted = [*self._wanted, *(_whole(each) for each in keys.values())]
        count, positions = len(self._wanted), self._deletes.positions(task)
        for first, rows, columns in self._columns_of(task, file, wanted):
            table = self._request.table(columns[:count], rows)
            if task.deletes:
                by_id = dict(zip(keys, columns[count:], strict=True))
                table = table.filter(self._deletes.live(task, positions, first, rows, by_id))
            if len(table):
                yield table

    def _rows_of_deletes(self, delete: DeleteFile, fields: Sequence[Json]) -> list[pa.ChunkedArray]:
        task, wanted = FileTask(path=delete.path, size=delete.size, rows=0), [*map(_whole, fields)]
        pieces = list(self._columns_of(task, BytesIO(self._io.get(delete.path)), wanted))
        return [
            pa.chunked_array([c for *_, each in pieces for c in each[n].chunks], own.type.arrow())
            for n, (own, _) in enumerate(wanted)
        ]

    def _columns_of(
        self, task: FileTask, file: BinaryIO, wanted: Sequence[tuple[Field, Json]]
    ) -> Iterator[tuple[int, int, list[pa.ChunkedArray]]]:
        """For each piece, the position of its first row, its number of rows, and its columns."""
        try:
            with reading_as("Parquet", task.path):
                opened = open_parquet(file)
            first = Footer(opened.metadata, task.size).row_at(task.start) if task.start else 0
            found = self._resolved(opened.schema_arrow, wanted, task.path)
            for chunk in found.format.read(file, task.start, task.path, task.stop):
                rows, columns = len(chunk.table), []
                for (own, target), place in zip(wanted, found.places, strict=True):
                    stored = None if place is None else chunk.table.column(place)
                    columns.append(_column(stored, own.type, target, task, first, rows))
                yield first, rows, columns
                first += rows
        except FileNotFoundError:
            raise self._io.missing(task.path) from None

    def _resolved(
        self, layout: pa.Schema, wanted: Sequence[tuple[Field, Json]], path: str
    ) -> _Columns:
        key = tuple((own, target["id"]) for own, target in wanted)
        if (known := self._columns.get(key)) and known.layout.equals(layout, check_metadata=True):
            return known
        if not (by_id := _Stored(pa.field("", pa.struct(layout)), self._mapping).children()):
            raise Refused(
                f"{path} has no field ids, and the {self._io.address} has no names for them. Set "
                "its property schema.name-mapping.default."
            )
        stored = [
            self._as_stored(own, target, by_id[target["id"]]) if target["id"] in by_id else None
            for own, target in wanted
        ]
        self._columns[key] = _Columns(layout, stored)
        return self._columns[key]

    def _as_stored(self, own: Field, target: Json, stored: _Stored, *, depth: int = 0) -> Field:
        """The field under the names that the file has for it and for those below it."""
        kind, inner = own.type, []
        if target["type"] == "uuid":
            if depth:
                raise self._unsupported(f"the uuid {own.name} inside another column")
            kind = dt.BINARY
        elif kind.kind == "struct":
            by_id = stored.children()
            for n, child in enumerate(kind.fields):
                below = self._named(target["type"], child.name)
                if found := by_id.get(below["id"]):
                    inner.append(self._as_stored(child, below, found, depth=depth + 1))
                elif below.get("initial-default") is not None:
                    raise self._unsupported(f"a default for the nested field {child.name}")
                else:
                    inner.append(Field(f"{_ABSENT}{n}", child.type))
        elif kind.is_nested and schema.kind_of(target["type"]) in ("list", "map"):
            parts = zip(kind.fields, schema.children(target["type"]), stored.parts(), strict=False)
            inner = [Field(p[0].name, self._as_stored(*p, depth=depth + 1).type) for p in parts]
        return Field(stored.field.name, Type(kind.kind, fields=tuple(inner)) if inner else kind)

    def _named(self, struct: schema.IcebergType, name: str) -> Json:
        if found := schema.child_named(struct, name):
            return found
        raise Refused(
            f"The {self._io.address} has no column or field {name}. If it was renamed or dropped, "
            "correct the query or its schema, and start it again."
        )

    def _unsupported(self, what: str) -> Refused:
        return Refused(f"The {self._io.address} has {what}, which is not supported. Leave it out.")


def _whole(target: Json) -> tuple[Field, Json]:
    return Field(target["name"], schema.spark_type(target)), target


def _column(
    stored: pa.ChunkedArray | None, kind: Type, target: Json, task: FileTask, first: int, rows: int
) -> pa.ChunkedArray:
    if stored is None:
        stored = pa.chunked_array([pa.repeat(_constant(kind, target, task), rows)])
    elif target["type"] == "uuid":
        stored = pa.chunked_array(map(_uuid_texts, stored.chunks), pa.string())
    if target == ROW_ID and task.first_row_id is not None:
        return pc.coalesce(stored, pa.array(np.arange(rows) + (task.first_row_id + first)))
    if target == ROW_SEQUENCE and task.first_row_id is not None:
        return stored.fill_null(task.sequence)
    return relabel(stored, kind.arrow())


def _constant(kind: Type, target: Json, task: FileTask) -> pa.Scalar:
    """The value of a column that the file lacks."""
    if (text := task.constants.get(str(target["id"]))) is not None:
        return values.as_array([bytes.fromhex(text)], target["type"]).cast(kind.arrow())[0]
    default = target.get("initial-default")
    if default is None or str(target["id"]) in task.constants:
        return pa.nulls(1, kind.arrow())[0]
    if kind.is_nested or kind.kind == "time":
        raise Refused(f"The column {target['name']} has a default of a type that is not supported.")
    return pa.scalar(bytes.fromhex(default) if kind == dt.BINARY else default).cast(kind.arrow())


def _uuid_texts(stored: pa.Array) -> pa.Array:
    fixed = stored.fill_null(bytes(16)).cast(pa.binary(16))
    data = np.frombuffer(fixed.buffers()[1], np.uint8, 16 * len(fixed), 16 * fixed.offset)
    digits = _HEX[np.stack([data >> 4, data & 15], axis=1)].reshape(-1, 32)
    texts = np.ascontiguousarray(np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1))
    return pa.array(texts.view("S36").ravel(), mask=np.asarray(stored.is_null())).cast(pa.string())
