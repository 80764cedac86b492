"""Merging the small files that Tailrace has written to a table, in the background."""

from contextlib import suppress

import pyarrow.compute as pc

from tailrace.checkpoint.records import Json
from tailrace.connectors import compaction
from tailrace.connectors.compaction import SMALL_BYTES, due_groups
from tailrace.connectors.delta import replay, settings
from tailrace.connectors.delta.actions import file_id, now_ms, of_kind
from tailrace.connectors.delta.checkpoint_format import as_dicts
from tailrace.connectors.delta.folder import TableFolder
from tailrace.connectors.delta.optimize import candidate, is_full, rewrite
from tailrace.connectors.delta.snapshot import Snapshot, latest
from tailrace.connectors.delta.writer import is_own_file
from tailrace.connectors.mutable.protocol import Conflict


def after_commit(snapshot: Snapshot, *, is_stream: bool = False) -> None:
    """Returns at once."""
    if settings.is_on(snapshot.settings, "delta.autoOptimize.autoCompact", default=True):
        folder = snapshot.folder
        compaction.after_commit(
            str(folder), lambda: _SmallFiles(folder).compact, is_stream=is_stream
        )


def finish(folder: TableFolder) -> None:
    compaction.finish(str(folder))


class _SmallFiles:
    """Follows the log and keeps only the candidates, however many files the table has."""

    def __init__(self, folder: TableFolder) -> None:
        self._folder = folder
        self._snapshot: Snapshot | None = None
        self._files: dict[str, Json] = {}

    def compact(self) -> None:
        snapshot = self._caught_up()
        groups = due_groups(map(candidate, self._files.values()), now_ms())
        if snapshot and groups:
            with suppress(Conflict):
                rewrite(snapshot, groups, is_automatic=True)

    def _caught_up(self) -> Snapshot | None:
        if self._snapshot and self._snapshot.is_intact():
            for commit in self._folder.commits(self._snapshot.version + 1):
                self._snapshot = self._snapshot.after([commit])
                for remove in of_kind("remove", commit.actions):
                    self._files.pop(file_id(remove), None)
                self._note(of_kind("add", commit.actions))
            return self._snapshot
        self._snapshot, self._files = None, {}
        if snapshot := latest(self._folder):
            (adds,) = replay.file_actions(self._folder, snapshot.version, "add")
            self._note(as_dicts(adds.filter(pc.less(adds.field("size"), SMALL_BYTES))))
            self._snapshot = snapshot.without_files()
        return self._snapshot

    def _note(self, adds: list[Json]) -> None:
        for add in adds:
            if add["size"] < SMALL_BYTES and is_own_file(add["path"]) and not is_full(add):
                self._files[file_id(add)] = add
