"""The procedures of `CALL catalog.system.NAME(...)`."""

import time
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import pyarrow as pa

from tailrace.checkpoint.records import Json
from tailrace.connectors.compaction import packed
from tailrace.connectors.iceberg import compaction, history
from tailrace.connectors.iceberg.metadata import Metadata, now_ms
from tailrace.connectors.iceberg.metadata_tables import rows_as
from tailrace.connectors.iceberg.scan import Scan
from tailrace.connectors.iceberg.snapshots import Change, commit_snapshot, moving_main
from tailrace.connectors.iceberg.static import as_of
from tailrace.connectors.iceberg.table import IcebergTable
from tailrace.errors import QueryError, Refused, excerpt, suggest

_TARGET_BYTES, _FEWEST_FILES = 512 << 20, 5
_TUNING = (
    "remove-dangling",
    "max-concurrent",
    "partial-progress",
    "rewrite-job-order",
    "max-file-group-size-bytes",
)
_EXPIRED_KINDS = (
    *("data_files", "position_delete_files", "equality_delete_files"),
    *("manifest_files", "manifest_lists", "statistics_files"),
)


def _rewrite_data_files(
    table: IcebergTable, strategy: str = "binpack", options: Mapping[str, str] = {}
) -> pa.Table:
    given = {k: v for k, v in dict(options).items() if not k.startswith(_TUNING)}
    if strategy.lower() != "binpack":
        raise Refused(f"the strategy {excerpt(strategy)} is not supported. Use binpack.")
    takes_all = given.pop("rewrite-all", "").lower() == "true"
    usual = table.metadata.number("write.target-file-size-bytes", _TARGET_BYTES)
    target, fewest = (
        int(given.pop("target-file-size-bytes", usual)),
        int(given.pop("min-input-files", _FEWEST_FILES)),
    )
    small = int(given.pop("min-file-size-bytes", target * 3 // 4))
    if given:
        raise Refused(f"the option {excerpt(min(given))} of rewrite_data_files is not supported.")
    scan = Scan.whole(table, table.metadata, table.metadata.head)
    entries = (e for e in scan.entries if takes_all or e.size < small or scan.deletes.of(e))
    groups = [
        [each.file for each in group]
        for group in packed((compaction.candidate(table.metadata, e) for e in entries), target)
        if takes_all or len(group) >= max(2, fewest) or any(scan.deletes.of(c.file) for c in group)
    ]
    if (added := compaction.rewrite(table, groups) if groups else []) is None:
        raise QueryError(
            f"Another writer has changed the {table.address} meanwhile. Call it again."
        )
    old = [entry for group in groups for entry in group]
    return rows_as(
        "rewritten_data_files_count INT, added_data_files_count INT, rewritten_bytes_count BIGINT, "
        "failed_data_files_count INT, removed_delete_files_count INT",
        [(len(old), len(added), sum(entry.size for entry in old), 0, 0)],
    )


def _rewrite_manifests(table: IcebergTable, use_caching: bool = False) -> pa.Table:
    def data_manifests() -> list[Json]:
        return [m for m in table.manifests.of(table.metadata.head) if not m["content"]]

    before = {manifest["manifest_path"] for manifest in data_manifests()}
    if len(before) > 1:
        commit_snapshot(table, lambda base: Change(keeps_rows=True, merges_manifests=True))
    after = {manifest["manifest_path"] for manifest in data_manifests()}
    counts = len(before - after), len(after - before)
    return rows_as("rewritten_manifests_count INT, added_manifests_count INT", [counts])


def _expire_snapshots(
    table: IcebergTable,
    older_than: datetime | None = None,
    retain_last: int | None = None,
    max_concurrent_deletes: int = 0,
    stream_results: bool = False,
) -> pa.Table:
    if not history.may_delete(table.metadata):
        raise Refused(f"The {table.address} has gc.enabled false, so its snapshots may not expire.")
    usual_ms = now_ms() - history.retention_ms(table.metadata)
    before_ms, gone = int(older_than.timestamp() * 1000) if older_than else usual_ms, list[Json]()

    def updates_for(base: Metadata) -> list[Json]:
        gone[:] = history.unheld(base, history.older_than(base, before_ms, retain_last))
        ids = [snapshot["snapshot-id"] for snapshot in gone]
        return [{"action": "remove-snapshots", "snapshot-ids": ids}] if ids else []

    table.commit(updates_for)
    # Segments hold still older snapshots, which may need the same files.
    found = [history.purge(table, time.time() if gone else before_ms / 1000)]
    found.append(history.delete_files_of(table, gone))
    columns = ", ".join(f"deleted_{kind}_count BIGINT" for kind in _EXPIRED_KINDS)
    return rows_as(columns, [[sum(each.get(kind, 0) for each in found) for kind in _EXPIRED_KINDS]])


def _set_current_snapshot(table: IcebergTable, snapshot_id: int) -> pa.Table:
    previous = table.metadata.head_id

    def updates_for(base: Metadata) -> list[Json]:
        if snapshot_id not in base.snapshots:
            raise Refused(
                f"The {table.address} has no snapshot {snapshot_id}. It may have expired."
            )
        return [] if base.head_id == snapshot_id else [moving_main(base, snapshot_id)]

    table.commit(updates_for)
    columns = "previous_snapshot_id BIGINT, current_snapshot_id BIGINT"
    return rows_as(columns, [(previous, snapshot_id)])


def _rollback_to_snapshot(table: IcebergTable, snapshot_id: int) -> pa.Table:
    ancestors = table.metadata.ancestors(table.metadata.head_id)
    if all(each["snapshot-id"] != snapshot_id for each in ancestors):
        raise Refused(f"The snapshot {snapshot_id} is no ancestor of the table's current state.")
    return _set_current_snapshot(table, snapshot_id)


def _rollback_to_timestamp(table: IcebergTable, timestamp: datetime) -> pa.Table:
    snapshot = as_of(table, timestamp.astimezone(UTC).isoformat())
    return _rollback_to_snapshot(table, snapshot["snapshot-id"])


class _Procedure(NamedTuple):
    run: Callable[..., pa.Table]
    parameters: Sequence[str]
    """Spark's, in their order, after `table`. `run` takes those that are supported."""
    required: int = 0


_PROCEDURES = {
    "rewrite_data_files": _Procedure(_rewrite_data_files, ("strategy", "sort_order", "options")),
    "rewrite_manifests": _Procedure(_rewrite_manifests, ("use_caching",)),
    "expire_snapshots": _Procedure(
        _expire_snapshots, ("older_than", "retain_last", "max_concurrent_deletes", "stream_results")
    ),
    "rollback_to_snapshot": _Procedure(_rollback_to_snapshot, ("snapshot_id",), 1),
    "rollback_to_timestamp": _Procedure(_rollback_to_timestamp, ("timestamp",), 1),
    "set_current_snapshot": _Procedure(_set_current_snapshot, ("snapshot_id",), 1),
}
_TYPES: dict[str, Any] = {
    **dict.fromkeys(("table", "strategy"), str),
    **dict.fromkeys(("older_than", "timestamp"), datetime),
    **dict.fromkeys(("retain_last", "max_concurrent_deletes", "snapshot_id"), int),
    **dict.fromkeys(("use_caching", "stream_results"), bool),
    "options": dict | list,
}


def call(
    open_table: Callable[[str], IcebergTable],
    name: str,
    positional: Sequence[Any],
    named: Mapping[str, Any],
) -> pa.Table:
    if (procedure := _PROCEDURES.get(name := name.lower().rpartition(".")[2])) is None:
        raise Refused(
            f"the procedure {excerpt(name)} is not supported.{suggest(name, _PROCEDURES)}"
        )
    names = ["table", *procedure.parameters]
    given = dict(zip([*names, "more"], positional, strict=False))
    given |= {key.lower(): value for key, value in named.items()}
    given = {key: value for key, value in given.items() if value is not None}
    for key, value in given.items():
        if key not in names or key not in _TYPES:
            raise Refused(f"the argument {key} of {name} is not supported.")
        if not isinstance(value, _TYPES[key]):
            raise Refused(f"the argument {key} of {name} has the wrong type.")
    if absent := [key for key in names[: 1 + procedure.required] if key not in given]:
        raise Refused(f"{name} needs the argument {absent[0]}.")
    try:
        return procedure.run(open_table(given.pop("table")), **given)
    except ValueError as error:
        raise Refused(f"an option of {name} is not valid: {error}.") from None
