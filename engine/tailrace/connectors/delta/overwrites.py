"""The files that an overwrite replaces, and overwrites that only rearrange rows."""

from collections.abc import Sequence

from tailrace.checkpoint.records import Json
from tailrace.connectors.delta import columns
from tailrace.connectors.delta.actions import data_changes, of_kind
from tailrace.connectors.delta.snapshot import Snapshot
from tailrace.errors import QueryError, Refused


def as_rearrangement(actions: Sequence[Json]) -> list[Json]:
    """For Delta's option `dataChange=false`, which makes streams pass over the commit."""
    if of_kind("metaData", actions):
        raise Refused("[DELTA_DATA_CHANGE_FALSE] dataChange=false cannot create or alter a table.")
    return [
        {kind: each | {"dataChange": False} if kind in ("add", "remove") else each}
        for action in actions
        for kind, each in action.items()
        if kind != "cdc"
    ]


class Replaced:
    def __init__(self, snapshot: Snapshot, beside: Sequence[Json] | None, zone: str) -> None:
        """All files, or those in the same partitions as the files that it is `beside`."""
        self._snapshot, self._zone, mode = snapshot, zone, columns.mapping_mode(snapshot)
        pairs = zip(snapshot.struct["fields"], columns.columns_of(snapshot), strict=True)
        self._fields = {
            columns.physical_name(stored, mode): field
            for stored, field in pairs
            if field.name in snapshot.partition_by
        }
        is_whole = beside is None or not self._fields
        self._partitions = None if is_whole else set(map(self._partition, beside or ()))

    def among(self, files: Sequence[Json]) -> list[Json]:
        wanted = self._partitions
        return [file for file in files if wanted is None or self._partition(file) in wanted]

    def any_of(self, files: Sequence[Json]) -> bool:
        return bool(self.among(files))

    def require_unchanged_since(self, version: int) -> None:
        """The new rows may have been computed from the old ones, without another writer's."""
        folder = self._snapshot.folder
        for commit in folder.commits(range(version + 1, self._snapshot.version + 1)):
            files = [
                file for kind in ("add", "remove") for file in data_changes(kind, commit.actions)
            ]
            if self.any_of(files):
                raise QueryError(
                    f"[DELTA_CONCURRENT_APPEND] Version {commit.version} of {folder} changed "
                    "rows while they were being overwritten. Nothing was committed. Try again."
                )

    def _partition(self, file: Json) -> tuple[object, ...]:
        """Writers spell a value in different ways."""
        texts, fields = file.get("partitionValues") or {}, self._fields.items()
        return tuple(columns.partition_value(texts.get(n), f, self._zone) for n, f in fields)
