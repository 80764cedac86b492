"""One version of a Delta table."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import pyarrow as pa

from tailrace.checkpoint.records import Json
from tailrace.connectors.delta import replay
from tailrace.connectors.delta.actions import file_id, of_kind
from tailrace.connectors.delta.checkpoint_format import as_dicts
from tailrace.connectors.delta.features import require_readable
from tailrace.connectors.delta.folder import Commit, TableFolder, commit_key
from tailrace.connectors.delta.listing import Listing
from tailrace.errors import QueryError, Refused
from tailrace.storage import Store

_KINDS = ("protocol", "metaData", "txn", "domainMetadata")
_MOST_REMEMBERED = 16
_remembered: dict[str, "Snapshot"] = {}


@dataclass(frozen=True, eq=False)
class Snapshot:
    folder: TableFolder
    version: int = -1
    head: bytes = field(default=b"", repr=False)
    protocol: Json = field(default_factory=dict)
    metadata: Json = field(default_factory=dict)
    txns: Mapping[str, Json] = field(default_factory=dict)
    """Each writer's last `txn` action, by its id."""
    domains: Mapping[str, Json] = field(default_factory=dict)
    _files: list[dict[str, Json]] = field(default_factory=list, repr=False)
    """Holds the files by id, once they have been asked for. Appending never needs them."""

    @property
    def store(self) -> Store:
        return self.folder.store

    @cached_property
    def struct(self) -> Json:
        return dict(json.loads(self.metadata["schemaString"]))

    @property
    def partition_by(self) -> list[str]:
        return list(self.metadata.get("partitionColumns") or ())

    @property
    def settings(self) -> dict[str, str]:
        return self.metadata.get("configuration") or {}

    @property
    def transactions(self) -> dict[str, int]:
        return {writer: txn["version"] for writer, txn in self.txns.items()}

    @property
    def files(self) -> list[Json]:
        """The `add` actions of the live files. Do not change them."""
        if not self._files:
            (adds,) = replay.file_actions(self.folder, self.version, "add")
            self._files.append({file_id(add): add for add in as_dicts(adds)})
        return list(self._files[0].values())

    def supports(self, feature: str) -> bool:
        """Whether the protocol lists it. A legacy protocol lists none."""
        return feature in (self.protocol.get("writerFeatures") or ())

    def after(self, commits: Iterable[Commit]) -> Self:
        """With the next commits applied."""
        found, files = self, None
        for version, actions, head in commits:
            found = found._with(version, head, actions)
            if self._files:
                files = dict(self._files[0]) if files is None else files
                for remove in of_kind("remove", actions):
                    files.pop(file_id(remove), None)
                files |= {file_id(add): add for add in of_kind("add", actions)}
        if found is not self:
            found._require_readable()
            found._files.extend([] if files is None else [files])
        return found

    def without_files(self) -> Self:
        """So that following the log does not keep a list of them up to date."""
        return replace(self, _files=[])

    def is_intact(self) -> bool:
        """False if its commit has expired, or the table was deleted or made again."""
        return bool(self.head) and self.folder.head(self.version) == self.head

    def updated(self) -> "Snapshot":
        """The newest version. It reads only the commits since this one."""
        if self.is_intact():
            return self.after(self.folder.commits(self.version + 1))
        if not (found := _load(self.folder)):
            raise Refused(
                f"The Delta table at {self.folder.url} has been deleted. Restore it, or delete the "
                "checkpoint too and run again to start over."
            )
        return found

    def _with(self, version: int, head: bytes, actions: list[Json]) -> Self:
        txns = {txn["appId"]: txn for txn in of_kind("txn", actions)}
        domains = {each["domain"]: each for each in of_kind("domainMetadata", actions)}
        return replace(
            self,
            version=version,
            head=head,
            protocol=[self.protocol, *of_kind("protocol", actions)][-1],
            metadata=[self.metadata, *of_kind("metaData", actions)][-1],
            txns={**self.txns, **txns} if txns else self.txns,
            domains={k: v for k, v in {**self.domains, **domains}.items() if not v.get("removed")},
            _files=[],
        )

    def _require_readable(self) -> None:
        if not (self.protocol and self.metadata.get("schemaString")):
            raise QueryError(
                f"[DELTA_STATE_RECOVER_ERROR] The log of {self.folder} has no "
                f"{'schema' if self.protocol else 'protocol'}. Restore its first files."
            )
        require_readable(self.folder, self.protocol)


def latest(folder: TableFolder) -> Snapshot | None:
    """None if there is no table. For a table seen before, it reads only the new commits."""
    known = _remembered.pop(folder.url, None)
    if known and (known := replace(known, folder=folder)).is_intact():
        found: Snapshot | None = known.after(folder.commits(known.version + 1))
    else:
        found = _load(folder)
    if found:
        _remembered[folder.url] = found
        for url in list(_remembered)[:-_MOST_REMEMBERED]:
            _remembered.pop(url, None)
    return found


def existing(folder: TableFolder) -> Snapshot:
    if not (found := latest(folder)):
        raise QueryError(f"[PATH_NOT_FOUND] there is no Delta table at {folder.url}.")
    return found


def at_version(folder: TableFolder, version: int) -> Snapshot:
    start = _checkpointed(folder, *replay.newest_checkpoint(folder, _KINDS, version))
    found = start.after(replay.commits_between(folder, start.version, version))
    found._require_readable()
    return found


def _load(folder: TableFolder) -> Snapshot | None:
    if hinted := replay.from_hint(folder, _KINDS, None):
        start = _checkpointed(folder, *hinted)
        found = start.after(folder.commits(start.version + 1))
        # Otherwise a commit is missing, or was made just now. The listing tells which.
        if found.head and not folder.store.stat(commit_key(found.version + 2)):
            found._require_readable()
            return found
    newest = Listing.of(folder).newest
    return None if newest < 0 else at_version(folder, newest)


def _checkpointed(folder: TableFolder, version: int, columns: Mapping[str, pa.Array]) -> Snapshot:
    actions = [{kind: each} for kind, column in columns.items() for each in as_dicts(column)]
    return Snapshot(folder)._with(version, folder.head(version) if version >= 0 else b"", actions)
