"""OPTIMIZE: the same rows in fewer files, perhaps in another order. Streams pass over it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from tailrace.checkpoint.records import Json
from tailrace.connectors.compaction import Candidate, packed
from tailrace.connectors.delta import columns, settings
from tailrace.connectors.delta.actions import removal, stored_rows
from tailrace.connectors.delta.layout import TableLayout, naming, require_writable
from tailrace.connectors.delta.pieces import read_pieces
from tailrace.connectors.delta.scan import FileScan
from tailrace.connectors.delta.skipping import bounds
from tailrace.connectors.delta.snapshot import Snapshot
from tailrace.connectors.delta.transaction import Transaction, commit
from tailrace.connectors.delta.writer import write_files
from tailrace.connectors.mutable.protocol import Conflict
from tailrace.connectors.z_order import in_z_order
from tailrace.datatypes import Field
from tailrace.errors import Refused, suggest

_TARGET_BYTES = 128 << 20
_MEMORY_BYTES, _BACKGROUND_MEMORY_BYTES = 256 << 20, 64 << 20
"""The most rows that a file is made from, by their size in memory."""
_FULL = "tailrace.full"
_MOST_DELETED_SHARE = 0.05


class Outcome(NamedTuple):
    considered: list[Json]
    groups: list[list[Json]]
    added: list[Json]


def candidate(add: Json) -> Candidate[Json]:
    values = (add.get("partitionValues") or {}).items()
    partition = frozenset((name, text or None) for name, text in values)
    return Candidate(add, partition, add["size"], add.get("modificationTime") or 0)


def is_full(add: Json) -> bool:
    """Whether it has as many rows as a rewrite holds at once. It may still be small on disk."""
    return _FULL in (add.get("tags") or ())


def optimize(
    snapshot: Snapshot, partitions: Sequence[Mapping[str, Any]] | None, zorder_by: Sequence[str]
) -> Outcome:
    require_writable(snapshot)
    keys = _ordering(snapshot, zorder_by)
    files = _within(snapshot, partitions)
    target = settings.size_bytes(snapshot.settings, "delta.targetFileSize", _TARGET_BYTES)
    if keys:
        groups = [[each.file for each in group] for group in packed(map(candidate, files), 1 << 62)]
    else:
        loose = (add for add in files if add["size"] < target or _has_dead_rows(add))
        groups = [[each.file for each in group] for group in packed(map(candidate, loose), target)]
        groups = [group for group in groups if len(group) > 1 or _has_dead_rows(group[0])]
    return Outcome(files, groups, rewrite(snapshot, groups, keys) if groups else [])


def rewrite(
    snapshot: Snapshot,
    groups: Sequence[Sequence[Json]],
    keys: Sequence[Field] = (),
    *,
    is_automatic: bool = False,
) -> list[Json]:
    """Replaces each group of one partition's files, all in one commit, and returns the new ones."""
    require_writable(snapshot)
    with naming(snapshot.folder):
        TableLayout.of(snapshot).require_plain_types()
    added = [add for group in groups for add in _merged(snapshot, group, keys, is_automatic)]
    removed = [add for group in groups for add in group]
    names = json.dumps([key.name for key in keys], ensure_ascii=False)
    is_clustered = snapshot.supports("clustering")
    transaction = Transaction(
        "OPTIMIZE",
        {
            "predicate": "[]",
            "zOrderBy": "[]" if is_clustered else names,
            "clusterBy": names if is_clustered else "[]",
            "auto": json.dumps(is_automatic),
        },
        [*(removal(add, data_change=False) for add in removed), *({"add": add} for add in added)],
        metrics={
            "numRemovedFiles": len(removed),
            "numRemovedBytes": sum(add["size"] for add in removed),
            "numAddedFiles": len(added),
            "numAddedBytes": sum(add["size"] for add in added),
            "numDeletionVectorsRemoved": sum("deletionVector" in add for add in removed),
        },
    )
    try:
        commit(snapshot, transaction)
    except Conflict:
        snapshot.store.delete(snapshot.folder.locate(add["path"])[1] for add in added)
        raise
    return added


def _merged(
    snapshot: Snapshot, group: Sequence[Json], keys: Sequence[Field], is_automatic: bool
) -> list[Json]:
    def rows(fields: Sequence[Field]) -> Iterator[pa.Table]:
        return read_pieces(FileScan.of(snapshot, fields), group)

    fields = columns.columns_of(snapshot)
    most_bytes = _BACKGROUND_MEMORY_BYTES if is_automatic else _MEMORY_BYTES
    if keys:
        target = settings.size_bytes(snapshot.settings, "delta.targetFileSize", _TARGET_BYTES)
        count = -(-sum(add["size"] for add in group) // target)
        ordered = in_z_order(rows, fields, keys, least_parts=count, most_bytes=most_bytes // 2)
        added = [add for part in ordered for add in write_files(snapshot, [part], most_bytes)]
    else:
        added = write_files(snapshot, rows(fields), most_bytes)
    # Merging these again would give as many files, or undo their order.
    full = len(added) if keys and len(added) > 1 else len(added) - 1
    return [add | {"tags": {_FULL: "true"}} if n < full else add for n, add in enumerate(added)]


def _has_dead_rows(add: Json) -> bool:
    deleted = (add.get("deletionVector") or {}).get("cardinality", 0)
    return bool(deleted and deleted > _MOST_DELETED_SHARE * (stored_rows(add) or 0))


def _within(snapshot: Snapshot, partitions: Sequence[Mapping[str, Any]] | None) -> list[Json]:
    files = snapshot.files
    if partitions is None:
        return files
    fields = [f for f in columns.columns_of(snapshot) if f.name in snapshot.partition_by]
    values = [found.lower.to_pylist() for f in fields if (found := bounds(snapshot, files, f))]
    wanted = {tuple(each[field.name] for field in fields) for each in partitions}
    return [add for add, *own in zip(files, *values, strict=True) if tuple(own) in wanted]


def clustering_columns(snapshot: Snapshot) -> list[str]:
    domain = snapshot.domains.get("delta.clustering", {}).get("configuration") or "{}"
    mode, found = columns.mapping_mode(snapshot), []
    for path in json.loads(domain).get("clusteringColumns", ()):
        kind, names = snapshot.struct, list[str]()
        for part in path:
            field = next(f for f in kind["fields"] if columns.physical_name(f, mode) == part)
            kind, names = field["type"], [*names, field["name"]]
        found.append(".".join(names))
    return found


def _ordering(snapshot: Snapshot, zorder_by: Sequence[str]) -> list[Field]:
    known = {field.name.lower(): field for field in columns.columns_of(snapshot)}
    if snapshot.supports("clustering"):
        if zorder_by:
            raise Refused(
                "[DELTA_CLUSTERING_WITH_ZORDER_BY] The table has CLUSTER BY columns, which "
                "OPTIMIZE orders it by. Remove ZORDER BY."
            )
        zorder_by = clustering_columns(snapshot)
    for name in zorder_by:
        if name.lower() in map(str.lower, snapshot.partition_by):
            raise Refused(
                f"[DELTA_ZORDERING_ON_PARTITION_COLUMN] {name} is a partition column, so it has "
                "one value in each file. Leave it out of ZORDER BY."
            )
        if not (found := known.get(name.lower())) or pa.types.is_nested(found.type.arrow()):
            raise Refused(
                f"[DELTA_ZORDERING_COLUMN_DOES_NOT_EXIST] OPTIMIZE cannot order by {name}, which "
                f"is no top-level column of a plain type.{'' if found else suggest(name, known)}"
            )
    return [known[name.lower()] for name in zorder_by]
