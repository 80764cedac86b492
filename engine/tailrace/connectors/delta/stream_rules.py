"""What each version of a table means to a stream: some pieces to read, or a reason to stop."""

import re
from collections.abc import Sequence

from tailrace.checkpoint.records import Json
from tailrace.connectors.delta import pieces
from tailrace.connectors.delta.actions import commit_info, data_changes, of_kind
from tailrace.connectors.delta.features import require_readable
from tailrace.connectors.delta.folder import Commit
from tailrace.connectors.delta.inputs import offered_columns, require_columns
from tailrace.connectors.delta.keyed import deletes_first
from tailrace.connectors.delta.schema_changes import SchemaChange, schema_changes
from tailrace.connectors.delta.snapshot import Snapshot
from tailrace.connectors.delta.versions import committed_ms
from tailrace.datatypes import Field
from tailrace.datatypes.changes import DELETED
from tailrace.datatypes.ddl import parse_schema
from tailrace.errors import QueryError, Refused
from tailrace.spec.connectors.delta_inputs import DeltaSource
from tailrace.spec.inputs import Source

_START_OVER = "start with a new checkpoint, which reads the table as it is now."


class SchemaChanged(QueryError):
    """Unlike a refusal, it may be over once the query has started again."""

    is_about_records = False


class StreamRules:
    def __init__(self, start: Snapshot, spec: Source) -> None:
        """Every file is read with the schema of `start`, the newest version when the run began."""
        options, columns = (
            spec.options_as(DeltaSource),
            parse_schema(spec.columns or "", computed=True),
        )
        require_columns(start, options, columns)
        self._is_keyed = bool(spec.primary_key)
        if self._is_keyed:
            _require_all_changes(options, columns)
        self._start, self._folder, self._options = start, start.folder, options
        self._names = {column.name.lower() for column in columns}
        self._has_all_columns = len(columns) == len(offered_columns(start, options))

    def snapshot_pieces(self, snapshot: Snapshot) -> list[Json]:
        """In an order that every run agrees on."""
        found = list(map(pieces.piece_of, pieces.oldest_first(snapshot.files)))
        if not (self._options.read_change_feed or self._is_keyed):
            return found
        commit = self._folder.commit(snapshot.version)
        time_ms = committed_ms(self._folder, commit) if commit else 0
        change = {"change": "insert", "version": snapshot.version, "time_ms": time_ms}
        return [piece | change for piece in found]

    def commit_pieces(self, commit: Commit) -> list[Json]:
        for protocol in of_kind("protocol", commit.actions):
            require_readable(self._folder, protocol)
        for metadata in of_kind("metaData", commit.actions):
            self.check_metadata(metadata, commit.version)
        options, removes = self._options, data_changes("remove", commit.actions)
        if self._is_keyed:
            return deletes_first(pieces.change_pieces(self._folder, commit))
        if options.read_change_feed:
            return pieces.change_pieces(self._folder, commit)
        adds = data_changes("add", commit.actions)
        if removes and options.skip_change_commits:
            return []
        if removes and not (options.ignore_changes or (options.ignore_deletes and not adds)):
            raise self._cannot_express(commit, is_update=bool(adds))
        return list(map(pieces.piece_of, adds))

    def is_excluded(self, piece: Json) -> bool:
        pattern = self._options.exclude_regex
        return bool(pattern and re.search(pattern, piece["path"]))

    def check_metadata(self, metadata: Json, version: int) -> None:
        """Refuses to read files that were written under this metadata, if it does not fit."""
        if self._options.read_change_feed:
            pieces.require_change_feed(self._folder, metadata, version)
        if version <= self._start.version:
            for change in self._relevant(schema_changes(metadata, self._start.metadata)):
                self._require_allowed(change, version)
        elif changes := self._relevant(schema_changes(self._start.metadata, metadata)):
            raise SchemaChanged(
                f"[DELTA_SCHEMA_CHANGED_WITH_VERSION] In version {version} of {self._folder}, "
                f"{changes[0].description}. All rows before it have been processed. Start the "
                "query again, to go on with the new schema."
            )

    def _relevant(self, changes: list[SchemaChange]) -> list[SchemaChange]:
        """A source that lists only some of the columns is unmoved by the others."""
        return [
            c for c in changes if self._has_all_columns or c.column.lower() in {"", *self._names}
        ]

    def _require_allowed(self, change: SchemaChange, version: int) -> None:
        options = self._options
        option, allowed = {
            "add": ("", "always"),
            "rename": ("allowSourceColumnRename", options.allow_source_column_rename),
            "drop": ("allowSourceColumnDrop", options.allow_source_column_drop),
            "widen": ("allowSourceColumnTypeChange", options.allow_source_column_type_change),
            "other": ("", None),
        }[change.kind]
        if allowed == "always" or (isinstance(allowed, int) and version < allowed):
            return
        advice = f"If the query and its sink suit that, set {option} to {self._start.version}. Or"
        raise Refused(
            f"[DELTA_STREAMING_INCOMPATIBLE_SCHEMA_CHANGE] The stream is at version {version} of "
            f"{self._folder}, and since then {change.description}. "
            f"{advice if option else 'It cannot go on, so'} {_START_OVER}"
        )

    def _cannot_express(self, commit: Commit, *, is_update: bool) -> Refused:
        name, what, option = (
            ("TABLE_IGNORE_CHANGES", "changes", "skipChangeCommits")
            if is_update
            else ("IGNORE_DELETE", "deletes", "ignoreDeletes")
        )
        operation = commit_info(commit.actions).get("operation") or "a write"
        return Refused(
            f"[DELTA_SOURCE_{name}] Version {commit.version} of {self._folder} ({operation}) "
            f"{what} rows, and a stream can only add them. To pass over such versions, set "
            f"{option} to true. To get the changes, use readChangeFeed. Or {_START_OVER}"
        )


def _require_all_changes(options: DeltaSource, columns: Sequence[Field]) -> None:
    if options.skip_change_commits or options.ignore_changes or options.ignore_deletes:
        raise Refused(
            "A Delta source with a primaryKey follows updates and deletes. Remove "
            "skipChangeCommits, ignoreChanges and ignoreDeletes."
        )
    if any(column.name.lower() == DELETED.name for column in columns):
        raise Refused(
            f"The Delta table has a column {DELETED.name}, which would hide the rows that are "
            "deleted from it. Give the source a schema without that column."
        )
