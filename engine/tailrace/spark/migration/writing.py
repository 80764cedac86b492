"""Writes our checkpoint inside Spark's. Until the marker is there, nothing uses it."""

import time
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tailrace.checkpoint import migrated
from tailrace.checkpoint.log import CheckpointLog
from tailrace.checkpoint.records import Commit, EventTimes, Metadata, QueryShape, Run
from tailrace.dataflow.state_schema import StateColumn, StateSchema
from tailrace.datatypes.terms import Term
from tailrace.driver.startup.launch import Launch
from tailrace.operators.base import as_binary, side_by_side
from tailrace.spark.migration.export import SparkState
from tailrace.spark.migration.operators import Convert
from tailrace.spark.migration.positions import Span
from tailrace.spark.migration.spark_checkpoint import SparkCheckpoint
from tailrace.state.files import RunFiles
from tailrace.state.rows import HashRange, by_hash
from tailrace.storage import Store

_KEY_ENCODING = "spark"
_SPREAD = np.uint64(0x9E3779B97F4A7C15)


def write_checkpoint(
    launch: Launch,
    spark: SparkCheckpoint,
    spans: Mapping[str, Span],
    states: Sequence[tuple[SparkState, Convert]] | None,
) -> int:
    """Without `states`, the query's first start must rebuild them. Returns the rows of state."""
    query, store, batch = launch.query, launch.storage.open(launch.checkpoint), spark.batch + 1
    store.delete([entry.key for entry in store.entries()])  # From an attempt that was cut short.
    (log := CheckpointLog(store)).require_fencing()
    times = EventTimes(last_input_at=int(time.time() * 1000))
    start = Commit(
        batch=0,
        positions={name: span.start for name, span in spans.items()},
        event_times=dict.fromkeys(query.watermarks, times),
        state=[[] for _ in query.state_inputs],
        key_encoding=_KEY_ENCODING,
    )
    shape = _unusable(query.shape) if states is None else query.shape
    log.describe(Metadata(query_id=spark.query_id, shape=shape, start=start))
    times = times.model_copy(update={"watermark": spark.next_watermark_ms})
    commit = Commit(
        batch=batch,
        positions={name: span.end for name, span in spans.items()},
        watermark_ms=spark.watermark_ms,
        event_times=dict.fromkeys(query.watermarks, times),
        state=[list(_runs(store, batch, *each)) for each in states] if states else start.state,
        key_encoding=_KEY_ENCODING,
    )
    log.commit(commit)
    log.seal(batch)
    spark.store.put(migrated.MARKER, str(spark.batch).encode())
    return sum(run.rows for runs in commit.state for run in runs)


def _runs(store: Store, batch: int, state: SparkState, convert: Convert) -> Iterator[Run]:
    """Each row gets a key of its own, in the form of a join's, and hashes are spread evenly."""
    first = 0
    for rows in filter(len, state.parts()):
        numbers = np.arange(first, first := first + len(rows), dtype=np.uint64)
        hashes = (numbers * _SPREAD >> np.uint64(1)).astype(np.int64)
        keys = np.zeros(len(rows), [("writer", "<u8"), ("row", "<u4")])
        keys["writer"], keys["row"] = numbers >> np.uint64(32), numbers
        table = by_hash(side_by_side(hashes, as_binary(keys), *convert(rows)))
        files = RunFiles(store, file_bytes=0, resident_bytes=0)
        yield files.write(table, HashRange.share(0, 1), batch=batch, keep_until=batch)


def _unusable(shape: QueryShape) -> QueryShape:
    """No query has this key. The rest still tells a rebuild which windows Spark has closed."""
    schema = StateSchema.from_json(shape.state)
    key = StateColumn(term=Term.column("state that was left in Spark"), type=None)
    operators = tuple(each.model_copy(update={"keys": (key,)}) for each in schema.operators)
    schema = schema.model_copy(update={"operators": operators})
    return shape.model_copy(update={"state": schema.to_json()})
