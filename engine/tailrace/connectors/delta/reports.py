"""What DESCRIBE and the upkeep commands show, with Spark's columns."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from tailrace.checkpoint.records import Json
from tailrace.connectors.delta.actions import commit_info
from tailrace.connectors.delta.optimize import Outcome, candidate, clustering_columns
from tailrace.connectors.delta.protocol_versions import LEGACY
from tailrace.connectors.delta.snapshot import Snapshot
from tailrace.connectors.delta.versions import Timeline
from tailrace.datatypes import arrow_schema
from tailrace.datatypes.ddl import parse_schema
from tailrace.spec.paths import is_remote

_HISTORY = """
    version BIGINT, timestamp TIMESTAMP, userId STRING, userName STRING, operation STRING,
    operationParameters MAP<STRING, STRING>,
    job STRUCT<jobId STRING, jobName STRING, jobRunId STRING, runId STRING, jobOwnerId STRING,
        triggerType STRING>,
    notebook STRUCT<notebookId STRING>, clusterId STRING, readVersion BIGINT, isolationLevel STRING,
    isBlindAppend BOOLEAN, operationMetrics MAP<STRING, STRING>, userMetadata STRING,
    engineInfo STRING"""
_DETAIL = """
    format STRING, id STRING, name STRING, description STRING, location STRING, createdAt TIMESTAMP,
    lastModified TIMESTAMP, partitionColumns ARRAY<STRING>, clusteringColumns ARRAY<STRING>,
    numFiles BIGINT, sizeInBytes BIGINT, properties MAP<STRING, STRING>, minReaderVersion INT,
    minWriterVersion INT, tableFeatures ARRAY<STRING>"""
_SIZES = "STRUCT<min BIGINT, max BIGINT, avg DOUBLE, totalFiles BIGINT, totalSize BIGINT>"
_OPTIMIZED = f"""
    path STRING,
    metrics STRUCT<numFilesAdded BIGINT, numFilesRemoved BIGINT, filesAdded {_SIZES},
        filesRemoved {_SIZES}, partitionsOptimized BIGINT, numBins BIGINT, numBatches BIGINT,
        totalConsideredFiles BIGINT, totalFilesSkipped BIGINT>"""


def history(newest: Snapshot, limit: int | None) -> pa.Table:
    timeline, rows = Timeline(newest), []
    for version, actions, _ in newest.folder.commits(timeline.versions[::-1][:limit]):
        about = commit_info(actions)
        row = {"engineInfo": about.get("clientVersion")} | about
        for name in ("operationParameters", "operationMetrics"):
            row[name] = about.get(name) and _texts(about[name])
        for name in ("job", "notebook"):
            row[name] = _texts(about[name]) if about.get(name) else None
        rows.append(row | {"version": version, "timestamp": timeline.time_ms(version) * 1000})
    return _table(_HISTORY, rows)


def detail(snapshot: Snapshot) -> pa.Table:
    metadata, protocol, files = snapshot.metadata, snapshot.protocol, snapshot.files
    writer, timeline = protocol["minWriterVersion"], Timeline(snapshot)
    implied = [name for name, (_, since) in LEGACY.items() if since <= writer < 7]
    row = {
        **metadata,
        **protocol,
        "format": "delta",
        "location": shown_path(snapshot.folder.url),
        "createdAt": metadata.get("createdTime") and metadata["createdTime"] * 1000,
        "lastModified": timeline.time_ms(snapshot.version) * 1000 if timeline.versions else None,
        "clusteringColumns": clustering_columns(snapshot),
        "numFiles": len(files),
        "sizeInBytes": sum(add["size"] for add in files),
        "properties": snapshot.settings,
        "tableFeatures": sorted(protocol.get("writerFeatures") or implied),
    }
    return _table(_DETAIL, [row])


def optimized(url: str, outcome: Outcome) -> pa.Table:
    removed = [add for group in outcome.groups for add in group]
    metrics = {
        "numFilesAdded": len(outcome.added),
        "numFilesRemoved": len(removed),
        "filesAdded": _sizes(outcome.added),
        "filesRemoved": _sizes(removed),
        "partitionsOptimized": len({candidate(group[0]).partition for group in outcome.groups}),
        "numBins": len(outcome.groups),
        "numBatches": 1,
        "totalConsideredFiles": len(outcome.considered),
        "totalFilesSkipped": len(outcome.considered) - len(removed),
    }
    return _table(_OPTIMIZED, [{"path": shown_path(url), "metrics": metrics}])


def restored(metrics: Mapping[str, int]) -> pa.Table:
    return pa.table({re.sub("(?=[A-Z])", "_", name).lower(): [n] for name, n in metrics.items()})


def paths(urls: Sequence[str]) -> pa.Table:
    return _table("path STRING", [{"path": shown_path(url)} for url in urls])


def shown_path(url: str) -> str:
    return url if is_remote(url) else f"file:{url}"


def _sizes(files: Sequence[Json]) -> Json:
    sizes = [add["size"] for add in files]
    return {
        "min": min(sizes, default=None),
        "max": max(sizes, default=None),
        "avg": sum(sizes) / max(1, len(sizes)),
        "totalFiles": len(sizes),
        "totalSize": sum(sizes),
    }


def _texts(values: Mapping[str, Any]) -> dict[str, str | None]:
    """A writer may put any JSON there."""
    return {
        name: value if isinstance(value, str | None) else json.dumps(value, separators=(",", ":"))
        for name, value in values.items()
    }


def _table(ddl: str, rows: list[Json]) -> pa.Table:
    return pa.Table.from_pylist(rows, arrow_schema(parse_schema(ddl)))
