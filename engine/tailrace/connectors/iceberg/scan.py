"""Which files a snapshot has, and which delete files apply to each."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from typing import Any

from pydantic import BaseModel

from tailrace.checkpoint.records import Json
from tailrace.connectors.iceberg import values
from tailrace.connectors.iceberg.manifests import Content, Entry, Status
from tailrace.connectors.iceberg.metadata import Metadata
from tailrace.connectors.iceberg.metrics import BOUNDS
from tailrace.connectors.iceberg.schema import dotted
from tailrace.connectors.iceberg.table import IcebergTable
from tailrace.connectors.mutable.protocol import Bounds
from tailrace.errors import Refused

DELETED_PATH_ID, DELETED_POSITION_ID = 2147483546, 2147483545
_USUAL_COMPRESSION, _VALUE_BYTES = 4, 8


class DeleteFile(BaseModel, frozen=True):
    path: str
    size: int
    rows: int
    vector: tuple[int, int] | None = None
    """The offset and the length of a deletion vector in a Puffin file."""
    key: list[Json] = []
    """For equality deletes, the fields to compare."""


class FileTask(BaseModel, frozen=True):
    """The rows of a data file that the bytes from `start` to `stop` stand for."""

    path: str
    size: int
    rows: int
    start: int = 0
    stop: int | None = None
    constants: dict[str, str | None] = {}
    """Identity partition values in hexadecimal, by field id. A migrated file lacks such columns."""
    deletes: list[DeleteFile] = []
    first_row_id: int | None = None
    sequence: int = 0

    def memory_bytes(self, share: float, columns: int) -> int:
        """An estimate, for so many columns, which are that share of the table's."""
        whole = max(self.size * share * _USUAL_COMPRESSION, self.rows * columns * _VALUE_BYTES)
        return int(whole * ((self.stop or self.size) - self.start) / max(1, self.size))

    def between(self, start: int, stop: int) -> "FileTask":
        return self.model_copy(update={"start": start, "stop": stop})


class DeleteIndex:
    def __init__(self, entries: Iterable[Entry]) -> None:
        self._by_scope: dict[Any, list[Entry]] = defaultdict(list)
        for entry in entries:
            self._by_scope[scope(entry)].append(entry)

    def of(self, data: Entry) -> list[Entry]:
        if not self._by_scope:
            return []
        scopes = (data.path, (data.spec_id, data.partition), None)
        found = [entry for each in scopes for entry in self._by_scope.get(each, ())]
        # An equality delete spares the rows of its own commit.
        return [
            entry
            for entry in found
            if (entry.sequence or 0) - (entry.content == Content.EQUALITY_DELETES)
            >= (data.sequence or 0)
        ]


def scope(delete: Entry) -> Any:
    """A data file's path, a partition, or None for the whole table."""
    if delete.content == Content.EQUALITY_DELETES:
        return (delete.spec_id, delete.partition) if delete.partition else None
    low, high = (delete.metric(name, DELETED_PATH_ID) for name in ("lower_bounds", "upper_bounds"))
    only = delete.file.get("referenced_data_file") or (low and low == high and low.decode())
    return only or (delete.spec_id, delete.partition)


class Scan:
    """A snapshot's data files, oldest first."""

    def __init__(self, table: IcebergTable, metadata: Metadata, entries: Sequence[Entry]) -> None:
        self._address, self.metadata = table.address, metadata
        data = (entry for entry in entries if entry.content == Content.DATA)
        self.entries = sorted(data, key=lambda entry: entry.sequence or 0)
        self.deletes = DeleteIndex(entry for entry in entries if entry.content != Content.DATA)

    @classmethod
    def whole(cls, table: IcebergTable, metadata: Metadata, snapshot: Json | None) -> "Scan":
        manifests = table.manifests.of(snapshot)[::-1]
        return cls(table, metadata, table.manifests.live(metadata, manifests))

    @classmethod
    def appended(cls, table: IcebergTable, metadata: Metadata, snapshot: Json) -> "Scan":
        return cls(table, metadata, table.manifests.changed_by(metadata, snapshot, Status.ADDED))

    def bounds(self, field: Json) -> Bounds | None:
        """Of a top-level column, in each file."""
        if not isinstance(kind := field["type"], str) or kind in ("uuid", "variant"):
            return None
        sides = (
            [self._bound(entry, name, field["id"]) for entry in self.entries] for name in BOUNDS
        )
        return Bounds(*(values.as_array(side, kind) for side in sides))

    def versions(self, paths: Container[str] | None = None) -> dict[str, set[str]]:
        """The delete files of each data file, or of each of those that the snapshot has."""
        entries = (entry for entry in self.entries if paths is None or entry.path in paths)
        return {entry.path: {each.path for each in self.deletes.of(entry)} for entry in entries}

    def tasks(self) -> list[FileTask]:
        return list(map(self.task, self.entries))

    def task(self, entry: Entry) -> FileTask:
        self._require_readable(entry)
        fields = zip(self.metadata.spec(entry.spec_id), entry.partition, strict=True)
        return FileTask(
            path=entry.path,
            size=entry.size,
            rows=entry.rows,
            constants={
                str(field["source-id"]): None if value is None else value.hex()
                for field, value in fields
                if field["transform"] == "identity"
            },
            deletes=list(map(self._delete_file, self.deletes.of(entry))),
            first_row_id=entry.file.get("first_row_id"),
            sequence=entry.sequence or 0,
        )

    def _bound(self, entry: Entry, name: str, field_id: int) -> bytes | None:
        for field, value in zip(self.metadata.spec(entry.spec_id), entry.partition, strict=True):
            if (field["transform"], field.get("source-id")) == ("identity", field_id):
                return value
        found: bytes | None = entry.metric(name, field_id)
        return found

    def _delete_file(self, entry: Entry) -> DeleteFile:
        file, vector = entry.file, None
        if file["file_format"].upper() == "PUFFIN":
            vector = file["content_offset"], file["content_size_in_bytes"]
        else:
            self._require_readable(entry)
        paths = [self.metadata.paths[number] for number in file.get("equality_ids") or ()]
        if nested := next((p for p in paths if p[1:] or not isinstance(p[0]["type"], str)), None):
            raise Refused(
                f"The {self._address} has equality deletes by the nested field {dotted(nested)}, "
                "which is not supported. Apply them with Spark's rewrite_data_files."
            )
        key = [path[0] for path in paths] if entry.content == Content.EQUALITY_DELETES else []
        return DeleteFile(path=entry.path, size=entry.size, rows=entry.rows, vector=vector, key=key)

    def _require_readable(self, entry: Entry) -> None:
        if (name := entry.file["file_format"].upper()) != "PARQUET":
            raise Refused(
                f"The {self._address} has {name} files, such as {entry.path}, and only Parquet is "
                "supported. Set write.format.default to parquet, and run rewrite_data_files."
            )
