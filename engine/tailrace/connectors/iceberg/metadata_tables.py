"""Spark's tables about a table, such as `db.events.snapshots`."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pyarrow as pa

from tailrace.connectors.iceberg import metrics, values
from tailrace.connectors.iceberg.manifests import Content, Entry
from tailrace.connectors.iceberg.table import IcebergTable
from tailrace.datatypes import arrow_schema
from tailrace.datatypes.ddl import parse_schema

_METRICS = (*metrics.NAMES, *metrics.BOUNDS)
_DELETE_KINDS = ("position", "equality")


def rows_as(columns: str, rows: Iterable[Sequence[Any]]) -> pa.Table:
    layout = arrow_schema(parse_schema(columns))
    return pa.Table.from_pylist([dict(zip(layout.names, r, strict=True)) for r in rows], layout)


def _snapshots(table: IcebergTable) -> pa.Table:
    return rows_as(
        "committed_at TIMESTAMP, snapshot_id BIGINT, parent_id BIGINT, operation STRING, "
        "manifest_list STRING, summary MAP<STRING, STRING>",
        (
            (
                each["timestamp-ms"] * 1000,
                each["snapshot-id"],
                each.get("parent-snapshot-id"),
                each.get("summary", {}).get("operation"),
                each.get("manifest-list"),
                [pair for pair in each.get("summary", {}).items() if pair[0] != "operation"],
            )
            for each in table.metadata.snapshots.values()
        ),
    )


def _history(table: IcebergTable) -> pa.Table:
    metadata = table.metadata
    current = {each["snapshot-id"] for each in metadata.ancestors(metadata.head_id)}
    log = ((each["timestamp-ms"], each["snapshot-id"]) for each in metadata.content["snapshot-log"])
    return rows_as(
        "made_current_at TIMESTAMP, snapshot_id BIGINT, parent_id BIGINT, "
        "is_current_ancestor BOOLEAN",
        (
            (
                ms * 1000,
                own,
                metadata.snapshots.get(own, {}).get("parent-snapshot-id"),
                own in current,
            )
            for ms, own in log
        ),
    )


def _refs(table: IcebergTable) -> pa.Table:
    names = ("snapshot-id", "max-ref-age-ms", "min-snapshots-to-keep", "max-snapshot-age-ms")
    return rows_as(
        "name STRING, type STRING, snapshot_id BIGINT, max_reference_age_in_ms BIGINT, "
        "min_snapshots_to_keep INT, max_snapshot_age_in_ms BIGINT",
        (
            (name, ref["type"].upper(), *map(ref.get, names))
            for name, ref in table.metadata.content["refs"].items()
        ),
    )


def _manifests(table: IcebergTable) -> pa.Table:
    states, kinds = ("added", "existing", "deleted"), ("data", "delete")
    counts = ", ".join(f"{state}_{kind}_files_count INT" for kind in kinds for state in states)
    names = (
        "content",
        "manifest_path",
        "manifest_length",
        "partition_spec_id",
        "added_snapshot_id",
    )
    return rows_as(
        "content INT, path STRING, length BIGINT, partition_spec_id INT, "
        f"added_snapshot_id BIGINT, {counts}",
        (
            [
                *map(each.get, names),
                *(
                    each[f"{s}_files_count"] if each["content"] == n else 0
                    for n in (0, 1)
                    for s in states
                ),
            ]
            for each in table.manifests.of(table.metadata.head)
        ),
    )


def _live(table: IcebergTable) -> list[Entry]:
    return table.manifests.live(table.metadata, table.manifests.of(table.metadata.head))


def _files(table: IcebergTable, *contents: Content) -> pa.Table:
    entries = [entry for entry in _live(table) if entry.content in contents]
    maps = (f"{n} MAP<INT, {'BINARY' if n in metrics.BOUNDS else 'BIGINT'}>" for n in _METRICS)
    rows = rows_as(
        "content INT, file_path STRING, file_format STRING, spec_id INT, record_count BIGINT, "
        f"file_size_in_bytes BIGINT, {', '.join(maps)}, key_metadata BINARY, "
        "split_offsets ARRAY<BIGINT>, equality_ids ARRAY<INT>, sort_order_id INT",
        (
            [
                *(e.content, e.path, e.file["file_format"], e.spec_id, e.rows, e.size),
                *([(p["key"], p["value"]) for p in e.file.get(name) or ()] for name in _METRICS),
                *map(
                    e.file.get, ("key_metadata", "split_offsets", "equality_ids", "sort_order_id")
                ),
            ]
            for e in entries
        ),
    )
    partitions = _partition_values(table, entries)
    return rows if partitions is None else rows.add_column(4, "partition", partitions)


def _partitions(table: IcebergTable) -> pa.Table:
    groups = defaultdict(list)
    for entry in _live(table):
        groups[entry.spec_id, entry.partition].append(entry)

    def row(entries: list[Entry]) -> list[int | None]:
        data, *deletes = ([e for e in entries if e.content == kind] for kind in Content)
        known = filter(None, (table.metadata.snapshots.get(e.snapshot_id) for e in entries))
        last = max(known, key=lambda snapshot: snapshot["timestamp-ms"], default=None)
        return [
            *(entries[0].spec_id, sum(e.rows for e in data), len(data), sum(e.size for e in data)),
            *(n for each in deletes for n in (sum(e.rows for e in each), len(each))),
            *((last["timestamp-ms"] * 1000, last["snapshot-id"]) if last else (None, None)),
        ]

    counts = (f"{k}_delete_record_count BIGINT, {k}_delete_file_count INT" for k in _DELETE_KINDS)
    rows = rows_as(
        "spec_id INT, record_count BIGINT, file_count INT, total_data_file_size_in_bytes BIGINT, "
        f"{', '.join(counts)}, last_updated_at TIMESTAMP, last_updated_snapshot_id BIGINT",
        map(row, groups.values()),
    )
    partitions = _partition_values(table, [entries[0] for entries in groups.values()])
    if partitions is None:
        return rows.drop_columns("spec_id")
    return rows.add_column(0, "partition", partitions)


def _partition_values(table: IcebergTable, entries: Sequence[Entry]) -> pa.Array | None:
    """A struct with the fields of all the table's specs, if there are any."""
    metadata, fields = table.metadata, {}
    for spec in metadata.content["partition-specs"]:
        for field, kind in zip(
            spec["fields"], metadata.partition_types(spec["spec-id"]), strict=True
        ):
            fields[field["field-id"]] = field["name"], kind
    stored = [
        dict(zip((f["field-id"] for f in metadata.spec(e.spec_id)), e.partition, strict=True))
        for e in entries
    ]
    columns = [values.as_array([each.get(n) for each in stored], fields[n][1]) for n in fields]
    return pa.StructArray.from_arrays(columns, [f[0] for f in fields.values()]) if fields else None


METADATA_TABLES: dict[str, Callable[[IcebergTable], pa.Table]] = {
    "snapshots": _snapshots,
    "history": _history,
    "refs": _refs,
    "manifests": _manifests,
    "partitions": _partitions,
    "files": lambda table: _files(table, *Content),
    "data_files": lambda table: _files(table, Content.DATA),
    "delete_files": lambda table: _files(table, Content.POSITION_DELETES, Content.EQUALITY_DELETES),
}
