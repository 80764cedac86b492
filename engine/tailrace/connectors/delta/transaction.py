"""Committing to a Delta table among other writers. A commit is one create-only file."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from tailrace.checkpoint.records import Json
from tailrace.connectors.delta import checkpoints, settings
from tailrace.connectors.delta.actions import as_lines, commit_info, data_changes, now_ms, of_kind
from tailrace.connectors.delta.folder import Commit, TableFolder, commit_key
from tailrace.connectors.delta.snapshot import Snapshot
from tailrace.connectors.mutable.protocol import Conflict
from tailrace.errors import Refused


@dataclass(frozen=True)
class Transaction:
    operation: str
    parameters: Mapping[str, str]
    actions: Sequence[Json]
    metrics: Mapping[str, int] = field(default_factory=dict)
    read_files: Sequence[Json] = ()
    """The `add` actions that it depends on, apart from those that it removes."""
    would_read: Callable[[list[Json]], bool] | None = None
    """Whether it would have read one of these files too. None if it read no rows."""
    user_metadata: str | None = None

    @property
    def is_blind_append(self) -> bool:
        return not (self.would_read or self.read_files or of_kind("remove", self.actions))


def create(folder: TableFolder, transaction: Transaction) -> Snapshot | None:
    """Writes version 0 of a table that `latest` did not find. None if another writer did first."""
    return _try(Snapshot(folder), transaction, None)


def commit(snapshot: Snapshot, transaction: Transaction) -> Snapshot:
    """Commits on top of whatever others have committed since, or else raises Conflict."""
    folder, read_version = snapshot.folder, snapshot.version
    is_append_only = settings.is_on(snapshot.settings, "delta.appendOnly")
    if is_append_only and data_changes("remove", transaction.actions):
        raise Refused(
            f"[DELTA_CANNOT_MODIFY_APPEND_ONLY] The Delta table at {folder.url} only allows "
            "appends. To change or delete rows, set its property delta.appendOnly to false."
        )
    # A version that has expired could be created again, where no reader would look.
    if snapshot.head and not snapshot.is_intact():
        raise Conflict(f"The Delta table at {folder.url} was replaced during the write.")
    while not (done := _try(snapshot, transaction, read_version)):
        winners = list(folder.commits(snapshot.version + 1))
        for winner in winners:
            if found := _conflict(snapshot, transaction, winner):
                raise Conflict(
                    f"[DELTA_{found[0]}] Version {winner.version} of {folder} {found[1]} while "
                    f"{transaction.operation} was running. Nothing was committed. Try again."
                )
        snapshot = snapshot.after(winners)
    checkpoints.start_if_due(done)
    return done


def _try(snapshot: Snapshot, transaction: Transaction, read_version: int | None) -> Snapshot | None:
    about = {
        "inCommitTimestamp": _in_commit_timestamp(snapshot, transaction),
        "timestamp": now_ms(),
        "txnId": str(uuid.uuid4()),
        "operation": transaction.operation,
        "operationParameters": dict(transaction.parameters),
        "readVersion": read_version,
        "isolationLevel": _isolation(snapshot),
        "isBlindAppend": transaction.is_blind_append,
        "operationMetrics": {name: str(n) for name, n in transaction.metrics.items()} or None,
        "userMetadata": transaction.user_metadata,
        "engineInfo": "Tailrace",
    }
    about = {name: value for name, value in about.items() if value is not None}
    data, version = as_lines([{"commitInfo": about}, *transaction.actions]), snapshot.version + 1
    done = snapshot.after([Commit.parse(version, data)])
    return done if snapshot.store.create(commit_key(version), data) else None


def _in_commit_timestamp(snapshot: Snapshot, transaction: Transaction) -> int | None:
    metadata = [snapshot.metadata, *of_kind("metaData", transaction.actions)][-1]
    if not settings.is_on(metadata.get("configuration") or {}, "delta.enableInCommitTimestamps"):
        return None
    last = snapshot.folder.commit(snapshot.version)
    last_ms: int = commit_info(last.actions if last else ()).get("inCommitTimestamp", 0)
    return max(now_ms(), last_ms + 1)


def _isolation(snapshot: Snapshot) -> str:
    return snapshot.settings.get("delta.isolationLevel", "WriteSerializable")


def _conflict(snapshot: Snapshot, ours: Transaction, winner: Commit) -> tuple[str, str] | None:
    """Delta's name for the conflict, and what the winner did."""
    theirs = winner.actions

    def values(kind: str, name: str, actions: Sequence[Json]) -> set[str]:
        return {each[name] for each in of_kind(kind, actions)}

    if of_kind("protocol", theirs):
        return "PROTOCOL_CHANGED", "changed its protocol"
    if of_kind("metaData", theirs):
        return "METADATA_CHANGED", "altered the table"
    for kind, name in (("txn", "appId"), ("domainMetadata", "domain")):
        if values(kind, name, theirs) & values(kind, name, ours.actions):
            return "CONCURRENT_TRANSACTION", "came from another run of the same writer"
    needed = values("remove", "path", ours.actions) | {add["path"] for add in ours.read_files}
    if needed & values("remove", "path", theirs):
        return "CONCURRENT_DELETE_READ", "removed a file that was being read"
    # A plain append counts as if it came afterwards, unless the table asks for more.
    is_later = commit_info(theirs).get("isBlindAppend") and _isolation(snapshot) != "Serializable"
    added = [] if is_later else data_changes("add", theirs)
    if added and ours.would_read and ours.would_read(added):
        return "CONCURRENT_APPEND", "added rows that may match"
    return None
