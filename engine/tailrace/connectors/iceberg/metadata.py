"""A table's metadata file, and the updates that a commit makes to it.

It stays plain JSON. A stream commits every second, and models of a thousand snapshots would cost
more than the rest of the batch. Fields that we do not know are kept as they are, too.
"""

import gzip
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from pydantic_core import from_json, to_json

from tailrace.checkpoint.records import Json
from tailrace.connectors.iceberg import schema, transforms
from tailrace.errors import Refused, excerpt

MAIN = "main"
NEWEST_FORMAT = 3
_LONG_LISTS = ("snapshots", "snapshot-log")
_GZIP_MAGIC = b"\x1f\x8b"


def now_ms() -> int:
    return int(time.time() * 1000)


@dataclass(frozen=True, eq=False)
class Metadata:
    content: Json
    file: str
    token: str = ""
    """What the catalog needs in order to tell whether this is still the newest."""
    config: Mapping[str, str] = field(default_factory=dict, repr=False)
    """A REST catalog's settings for the table's files. They may hold keys."""

    @classmethod
    def parse(cls, data: bytes, file: str, token: str = "") -> "Metadata":
        try:
            content = from_json(gzip.decompress(data) if data.startswith(_GZIP_MAGIC) else data)
            return cls(normalized(content), file, token)
        except (ValueError, EOFError, OSError, LookupError, TypeError):
            raise Refused(
                f"{file} is not a whole, valid Iceberg metadata file. Restore it from a backup."
            ) from None

    @property
    def format_version(self) -> int:
        return int(self.content["format-version"])

    @property
    def uuid(self) -> str:
        return str(self.content.get("table-uuid", ""))

    @property
    def location(self) -> str:
        return str(self.content["location"]).rstrip("/")

    @property
    def properties(self) -> dict[str, str]:
        found: dict[str, str] = self.content["properties"]
        return found

    def number(self, name: str, default: int) -> int:
        try:
            return int(self.properties.get(name, default))
        except ValueError:
            raise Refused(
                f"The Iceberg table at {self.location} has the property {name} as "
                f"{excerpt(self.properties[name])}. Set it to a whole number."
            ) from None

    def folder(self, kind: str) -> str:
        """For new `data` or `metadata` files."""
        return self.properties.get(f"write.{kind}.path", f"{self.location}/{kind}").rstrip("/")

    def owns(self, path: str) -> bool:
        """A file that was added from elsewhere may be someone else's too."""
        folders = self.location, self.folder("data"), self.folder("metadata")
        return "/../" not in path and any(path.startswith(f"{each}/") for each in folders)

    def schema(self, schema_id: int | None = None) -> Json:
        wanted = self.content["current-schema-id"] if schema_id is None else schema_id
        structs: list[Json] = self.content["schemas"]
        return next(each for each in structs if each["schema-id"] == wanted)

    @cached_property
    def paths(self) -> dict[int, list[Json]]:
        """The way to each field by its id. One that was dropped is as it last was."""
        structs = [*self.content["schemas"], self.schema()]
        return {path[-1]["id"]: path for struct in structs for path in schema.walk(struct)}

    @property
    def spec_id(self) -> int:
        return int(self.content["default-spec-id"])

    def spec(self, spec_id: int | None = None) -> list[Json]:
        wanted = self.spec_id if spec_id is None else spec_id
        specs = self.content["partition-specs"]
        return list(next(spec["fields"] for spec in specs if spec["spec-id"] == wanted))

    def partition_types(self, spec_id: int) -> list[str]:
        def source(field: Json) -> str:
            path = self.paths.get(field.get("source-id", 0))
            return str(path[-1]["type"]) if path else "int"

        return [transforms.result_type(f["transform"], source(f)) for f in self.spec(spec_id)]

    @cached_property
    def snapshots(self) -> dict[int, Json]:
        return {snapshot["snapshot-id"]: snapshot for snapshot in self.content["snapshots"]}

    @property
    def head_id(self) -> int | None:
        return self.ref_id(MAIN)

    @property
    def head(self) -> Json | None:
        return next(self.ancestors(self.head_id), None)

    def ref_id(self, name: str) -> int | None:
        found: int | None = self.content["refs"].get(name, {}).get("snapshot-id")
        return found

    def ancestors(self, snapshot_id: int | None) -> Iterator[Json]:
        """That snapshot and those before it, as far as they have not expired."""
        # They are usually the last in the list, and a commit should not have to index them all.
        for snapshot in reversed(self.content["snapshots"]):
            if snapshot["snapshot-id"] != snapshot_id:
                break
            yield snapshot
            snapshot_id = snapshot.get("parent-snapshot-id")
        while snapshot_id in self.snapshots:
            yield (snapshot := self.snapshots[snapshot_id])
            snapshot_id = snapshot.get("parent-snapshot-id")


def normalized(content: Json) -> Json:
    """With the fields that older writers leave out, or spell in the way of format 1."""
    if "schemas" not in content:
        content["schemas"] = [{"schema-id": 0} | content["schema"]]
        content["current-schema-id"] = content["schemas"][0]["schema-id"]
    if "partition-specs" not in content:
        content["partition-specs"] = [{"spec-id": 0, "fields": content["partition-spec"]}]
        content["default-spec-id"] = 0
    for spec in content["partition-specs"]:
        for n, each in enumerate(spec["fields"]):
            each.setdefault("field-id", transforms.FIRST_FIELD_ID + n)
    for name in ("snapshots", "snapshot-log", "metadata-log"):
        content[name] = content.get(name) or []
    for name in ("properties", "refs"):
        content[name] = content.get(name) or {}
    if (current := content.get("current-snapshot-id")) not in (None, -1):
        content["refs"].setdefault(MAIN, {"snapshot-id": current, "type": "branch"})
    return content


def first_content(request: Json) -> Json:
    """A new table's metadata, from what a REST catalog would be asked to create."""
    properties, spec = dict(request["properties"]), request["partition-spec"]
    version = int(properties.pop("format-version"))
    content = {
        "format-version": version,
        "table-uuid": str(uuid.uuid4()),
        "location": request["location"],
        "last-updated-ms": now_ms(),
        "last-column-id": schema.last_id(request["schema"]),
        "current-schema-id": 0,
        "schemas": [request["schema"]],
        "default-spec-id": 0,
        "partition-specs": [spec],
        "last-partition-id": transforms.FIRST_FIELD_ID - 1 + len(spec["fields"]),
        "default-sort-order-id": 0,
        "sort-orders": [{"order-id": 0, "fields": []}],
        "properties": properties,
    }
    counters = ["last-sequence-number", "next-row-id"][: version - 1]
    return normalized(content | dict.fromkeys(counters, 0))


def updated(base: Metadata, updates: Sequence[Json]) -> Json:
    """The next metadata. The updates are those of the REST protocol. `base` is not changed."""
    content: Json = base.content | {
        "last-updated-ms": max(now_ms(), base.content["last-updated-ms"])
    }
    for update in updates:
        content |= _changes(content, update)
    entry = {"timestamp-ms": base.content["last-updated-ms"], "metadata-file": base.file}
    kept = max(1, base.number("write.metadata.previous-versions-max", 100))
    return content | {"metadata-log": [*content["metadata-log"], entry][-kept:]}


class Serializer:
    """Remembers the text of the lists that commits only add to."""

    def __init__(self) -> None:
        self._lists: dict[str, tuple[list[Json], bytes]] = {}

    def serialized(self, content: Json) -> tuple[str, bytes]:
        """The ending of the file's name, and its bytes."""
        rest = {name: value for name, value in content.items() if name not in _LONG_LISTS}
        if content["format-version"] == 1:
            current = Metadata(content, "")
            rest |= {"schema": current.schema(), "partition-spec": current.spec()}
        pieces = [to_json(rest)[:-1]]
        for name in _LONG_LISTS:
            pieces += b',"%s":[' % name.encode(), self._items(name, content[name]), b"]"
        data = b"".join([*pieces, b"}"])
        if content["properties"].get("write.metadata.compression-codec", "").lower() == "gzip":
            return ".gz.metadata.json", gzip.compress(data, 1)
        return ".metadata.json", data

    def _items(self, name: str, items: list[Json]) -> bytes:
        known, text = self._lists.get(name, ([], b""))
        if items[: len(known)] != known:  # Quick, since the same objects are equal at once.
            known, text = [], b""
        text = b",".join(filter(None, [text, to_json(items[len(known) :])[1:-1]]))
        self._lists[name] = items, text
        return text


def _changes(content: Json, update: Json) -> Json:
    match update["action"]:
        case "add-snapshot":
            snapshot = update["snapshot"]
            changes = {
                "snapshots": [*content["snapshots"], snapshot],
                "last-updated-ms": max(content["last-updated-ms"], snapshot["timestamp-ms"]),
            }
            if "sequence-number" in snapshot:
                changes["last-sequence-number"] = snapshot["sequence-number"]
            if "first-row-id" in snapshot:
                changes["next-row-id"] = snapshot["first-row-id"] + snapshot["added-rows"]
            return changes
        case "set-snapshot-ref":
            ref = {k: v for k, v in update.items() if k not in ("action", "ref-name")}
            head = content["snapshots"][-1]
            is_new = head["snapshot-id"] == ref["snapshot-id"] and not any(
                entry["snapshot-id"] == ref["snapshot-id"] for entry in content["snapshot-log"][-2:]
            )
            at = head["timestamp-ms"] if is_new else content["last-updated-ms"]
            entry = {"timestamp-ms": at, "snapshot-id": ref["snapshot-id"]}
            return {
                "refs": content["refs"] | {MAIN: ref},
                "current-snapshot-id": ref["snapshot-id"],
                "snapshot-log": [*content["snapshot-log"], entry],
            }
        case "remove-snapshots":
            gone, log = set(update["snapshot-ids"]), content["snapshot-log"]
            # Time travel would take a gap in the log for the snapshot before it.
            start = max((n + 1 for n, e in enumerate(log) if e["snapshot-id"] in gone), default=0)
            return {"snapshot-log": log[start:]} | {
                name: [each for each in content[name] if each["snapshot-id"] not in gone]
                for name in ("snapshots", "statistics", "partition-statistics")
                if name in content
            }
        case "set-properties":
            return {"properties": content["properties"] | update["updates"]}
        case "remove-properties":
            kept = content["properties"].items()
            return {"properties": {k: v for k, v in kept if k not in update["removals"]}}
        case "add-schema":
            schemas = [*content["schemas"], update["schema"]]
            return {"schemas": schemas, "last-column-id": update["last-column-id"]}
        case "set-current-schema":
            return {"current-schema-id": content["schemas"][-1]["schema-id"]}
        case "add-spec":
            ids = [each["field-id"] for each in update["spec"]["fields"]]
            return {
                "partition-specs": [*content["partition-specs"], update["spec"]],
                "last-partition-id": max([last_partition_id(content), *ids]),
            }
        case "set-default-spec":
            newest = content["partition-specs"][-1]["spec-id"]
            return {"default-spec-id": newest if update["spec-id"] == -1 else update["spec-id"]}
        case "add-sort-order":
            orders = [o for o in content.get("sort-orders", []) if o != update["sort-order"]]
            return {"sort-orders": [*orders, update["sort-order"]]}
        case "set-default-sort-order":
            return {"default-sort-order-id": content["sort-orders"][-1]["order-id"]}
    raise AssertionError(update["action"])


def last_partition_id(content: Json) -> int:
    used = (each["field-id"] for spec in content["partition-specs"] for each in spec["fields"])
    return int(content.get("last-partition-id") or max(used, default=transforms.FIRST_FIELD_ID - 1))
