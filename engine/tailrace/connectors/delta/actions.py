"""The actions of a Delta log, as the dicts that its JSON holds."""

import json
import re
import time
from collections.abc import Iterable

from tailrace.checkpoint.records import Json

Actions = list[Json]
LOCAL_SCHEME = "^file:/+"
"""One commit may name a file `file:/a` and another `/a`."""


def now_ms() -> int:
    return int(time.time() * 1000)


def as_lines(actions: Iterable[Json]) -> bytes:
    """deltalake misreads some characters that are escaped as surrogate pairs."""
    return "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in actions).encode()


def of_kind(kind: str, actions: Iterable[Json]) -> list[Json]:
    return [action[kind] for action in actions if action.get(kind)]


def data_changes(kind: str, actions: Iterable[Json]) -> list[Json]:
    """The adds or removes that change rows. Those of a compaction do not."""
    return [each for each in of_kind(kind, actions) if each.get("dataChange", True)]


def commit_info(actions: Iterable[Json]) -> Json:
    return next((action["commitInfo"] for action in actions if action.get("commitInfo")), {})


def file_id(file: Json) -> str:
    """A file with another deletion vector counts as another file."""
    path = file["path"]
    if path.startswith("file:"):
        path = re.sub(LOCAL_SCHEME, "/", path)
    if not (vector := file.get("deletionVector")):
        return str(path)
    offset = vector.get("offset")
    return f"{path} {vector['pathOrInlineDv']}" + ("" if offset is None else f" {offset}")


def stored_rows(add: Json) -> int | None:
    """How many rows the file has, deleted ones included, if its writer said so."""
    rows = json.loads(add.get("stats") or "{}").get("numRecords")
    return rows if isinstance(rows, int) else None


def removal(add: Json, *, data_change: bool = True) -> Json:
    kept = ("path", "partitionValues", "size", "tags", "deletionVector")
    remove = {name: add[name] for name in kept if add.get(name) is not None}
    facts = {"deletionTimestamp": now_ms(), "dataChange": data_change, "extendedFileMetadata": True}
    return {"remove": remove | facts}
