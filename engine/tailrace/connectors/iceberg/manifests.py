"""Manifests, which list a snapshot's files, and the manifest list, which lists those."""

import json
import uuid
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from enum import IntEnum
from threading import Lock
from typing import Any, NamedTuple

from tailrace.checkpoint.records import Json
from tailrace.connectors.iceberg import avro_files, values
from tailrace.connectors.iceberg.file_io import FileIO
from tailrace.connectors.iceberg.metadata import Metadata
from tailrace.errors import Refused
from tailrace.storage.concurrency import map_concurrently

_CACHED_RECORDS = 20_000
_BLOCK_BYTES = 64 << 20  # Format 1 needs one, and nothing reads it.
_STATES = ("existing", "added", "deleted")


class Status(IntEnum):
    EXISTING = 0
    ADDED = 1
    DELETED = 2


class Content(IntEnum):
    DATA = 0
    POSITION_DELETES = 1
    EQUALITY_DELETES = 2


class Entry(NamedTuple):
    """A data or delete file, with what it inherits from its manifest filled in."""

    file: Json
    """The specification's `data_file`."""
    spec_id: int
    partition: tuple[bytes | None, ...]
    status: int = Status.ADDED
    snapshot_id: int = 0
    sequence: int | None = None
    """None until it is committed."""
    file_sequence: int | None = None

    @property
    def path(self) -> str:
        return str(self.file["file_path"])

    @property
    def identity(self) -> tuple[str, int | None]:
        """Deletion vectors may share a file."""
        return self.path, self.file.get("content_offset")

    @property
    def rows(self) -> int:
        return int(self.file["record_count"])

    @property
    def size(self) -> int:
        return int(self.file["file_size_in_bytes"])

    @property
    def content(self) -> int:
        return self.file.get("content") or Content.DATA

    def metric(self, name: str, field_id: int) -> Any:
        return next((e["value"] for e in self.file.get(name) or () if e["key"] == field_id), None)


def live_count(manifest: Json) -> int:
    """Its files that are not deleted. If an old manifest list does not say, it is taken as 1."""
    added, existing = manifest["added_files_count"], manifest["existing_files_count"]
    return 1 if added is None or existing is None else int(added + existing)


class Manifests:
    """Reads and writes one table's manifests. They never change, so recent ones are cached."""

    def __init__(self, io: FileIO) -> None:
        self._io, self._lock = io, Lock()
        self._cache: OrderedDict[Any, list[Any]] = OrderedDict()
        self._cached = 0

    def of(self, snapshot: Json | None) -> list[Json]:
        if snapshot is None:
            return []
        if not (path := snapshot.get("manifest-list")):
            raise Refused(
                f"The Iceberg snapshot {snapshot['snapshot-id']} has no manifest list, as before "
                "Iceberg 0.7. Write to the table once with a newer Iceberg."
            )
        if (found := self._recall(path)) is None:
            found = list(map(_listed, avro_files.read(self._io.get(path), path)))
            self._keep(path, found)
        return found

    def entries(self, metadata: Metadata, manifest: Json) -> list[Entry]:
        path, types = manifest["manifest_path"], _types(metadata, manifest)
        if (found := self._recall(key := _key(manifest, types))) is None:
            records = avro_files.read(self._io.get(path), path)
            self._keep(key, found := list(_entries(records, manifest, types)))
        return found

    def all_entries(self, metadata: Metadata, manifests: Sequence[Json]) -> list[list[Entry]]:
        return map_concurrently(
            lambda manifest: self.entries(metadata, manifest),
            manifests,
            is_remote=self._io.is_remote(metadata.location),
        )

    def live(self, metadata: Metadata, manifests: Sequence[Json]) -> list[Entry]:
        found = self.all_entries(metadata, list(filter(live_count, manifests)))
        return [entry for each in found for entry in each if entry.status != Status.DELETED]

    def changed_by(self, metadata: Metadata, snapshot: Json, status: Status) -> list[Entry]:
        """The files that the snapshot added or deleted."""
        own, count = snapshot["snapshot-id"], f"{_STATES[status]}_files_count"
        new = [m for m in self.of(snapshot) if m["added_snapshot_id"] == own and m[count] != 0]
        found = (entry for each in self.all_entries(metadata, new) for entry in each)
        return [entry for entry in found if entry.status == status and entry.snapshot_id == own]

    def write(self, metadata: Metadata, entries: Sequence[Entry], snapshot: Json) -> Json:
        """The files have one partition spec, and are either all data or all deletes."""
        has_deletes = entries[0].content != Content.DATA
        spec_id, sequence = entries[0].spec_id, snapshot.get("sequence-number", 0)
        spec, types = metadata.spec(spec_id), metadata.partition_types(spec_id)
        fields = tuple((field["field-id"], kind) for field, kind in zip(spec, types, strict=True))
        records = [_record(entry, fields) for entry in entries]
        notes = {
            "schema": json.dumps(_schema_for(metadata, spec)),
            "partition-spec": json.dumps(spec),
            "partition-spec-id": str(spec_id),
            "format-version": str(metadata.format_version),
            "content": "deletes" if has_deletes else "data",
        }
        path = f"{metadata.folder('metadata')}/{uuid.uuid4()}-m0.avro"
        layout = avro_files.manifest_schema(metadata.format_version, fields)
        self._io.put(path, data := avro_files.written(layout, records, notes))
        live = (entry.sequence for entry in entries if entry.status != Status.DELETED)
        manifest: Json = {
            "manifest_path": path,
            "manifest_length": len(data),
            "partition_spec_id": spec_id,
            "content": int(has_deletes),
            "sequence_number": sequence,
            "min_sequence_number": min((n for n in live if n is not None), default=sequence),
            "added_snapshot_id": snapshot["snapshot-id"],
            "partitions": [
                _summary({entry.partition[n] for entry in entries}, kind)
                for n, kind in enumerate(types)
            ],
        }
        for status, state in enumerate(_STATES):
            rows = [entry.rows for entry in entries if entry.status == status]
            manifest |= {f"{state}_files_count": len(rows), f"{state}_rows_count": sum(rows)}
        self._keep(_key(manifest, types), list(_entries(iter(records), manifest, types)))
        return manifest

    def write_list(self, metadata: Metadata, manifests: list[Json], snapshot: Json) -> None:
        names = ("snapshot-id", "parent-snapshot-id", "sequence-number", "first-row-id")
        notes = {name: str(snapshot[name]) for name in names if name in snapshot}
        notes["format-version"] = str(metadata.format_version)
        layout = avro_files.manifest_list_schema(metadata.format_version)
        self._io.put(snapshot["manifest-list"], avro_files.written(layout, manifests, notes))
        self._keep(snapshot["manifest-list"], manifests)

    def _recall(self, key: Any) -> list[Any] | None:
        with self._lock:
            if key in self._cache:
                self._cache.move_to_end(key)
            return self._cache.get(key)

    def _keep(self, key: Any, records: list[Any]) -> None:
        with self._lock:
            self._cached += 1 + len(records) - len(self._cache.get(key, ())) - (key in self._cache)
            self._cache[key] = records
            while self._cached > _CACHED_RECORDS:
                self._cached -= 1 + len(self._cache.popitem(last=False)[1])


def _types(metadata: Metadata, manifest: Json) -> list[str]:
    return metadata.partition_types(manifest["partition_spec_id"])


def _key(manifest: Json, types: Sequence[str]) -> tuple[Any, ...]:
    return manifest["manifest_path"], manifest.get("first_row_id"), *types


def _schema_for(metadata: Metadata, spec: Sequence[Json]) -> Json:
    """The newest schema that has the spec's columns."""
    wanted = {metadata.paths[field["source-id"]][0]["id"] for field in spec}
    structs = [metadata.schema(), *reversed(metadata.content["schemas"])]
    return next(s for s in structs if wanted <= {field["id"] for field in s["fields"]})


def _listed(record: Json) -> Json:
    """With the names and defaults of today's format."""
    for state in _STATES:
        record.setdefault(f"{state}_files_count", record.get(f"{state}_data_files_count"))
    return {"content": 0, "sequence_number": 0, "min_sequence_number": 0} | record


def _entries(records: Iterator[Json], manifest: Json, types: Sequence[str]) -> Iterator[Entry]:
    def inherited(record: Json, name: str, source: str = "sequence_number") -> int:
        return int(manifest[source] if record.get(name) is None else record[name])

    row_id = manifest.get("first_row_id")
    for record in records:
        file, status = record["data_file"], record["status"]
        if row_id is not None and status != Status.DELETED and file.get("first_row_id") is None:
            file["first_row_id"], row_id = row_id, row_id + file["record_count"]
        stored = zip(file["partition"].values(), types, strict=True)
        yield Entry(
            file,
            manifest["partition_spec_id"],
            tuple(None if v is None else values.to_bytes(v, kind) for v, kind in stored),
            status,
            inherited(record, "snapshot_id", "added_snapshot_id"),
            inherited(record, "sequence_number"),
            inherited(record, "file_sequence_number"),
        )


def _record(entry: Entry, fields: Sequence[tuple[int, str]]) -> Json:
    partition = {}
    for (field_id, kind), data in zip(fields, entry.partition, strict=True):
        value = None if data is None else values.from_bytes(data, kind)
        if value is not None and kind.startswith("decimal"):
            value = value.to_bytes(avro_files.stored_size(kind), signed=True)
        partition[f"p{field_id}"] = value
    fixed = {
        "partition": partition,
        "content": int(entry.content),
        "block_size_in_bytes": _BLOCK_BYTES,
    }
    return {
        "status": int(entry.status),
        "snapshot_id": entry.snapshot_id,
        "sequence_number": entry.sequence,
        "file_sequence_number": entry.file_sequence,
        "data_file": entry.file | fixed,
    }


def _summary(found: set[bytes | None], kind: str) -> Json:
    plain = {data: values.from_bytes(data, kind) for data in found if data is not None}
    ordered = sorted((data for data in plain if plain[data] == plain[data]), key=plain.__getitem__)
    return {
        "contains_null": None in found,
        "contains_nan": len(ordered) < len(plain),
        "lower_bound": ordered[0] if ordered else None,
        "upper_bound": ordered[-1] if ordered else None,
    }
