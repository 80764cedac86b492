"""A window's contents: each batch's partitions, written to the checkpoint once.

Each run is one executor's file, and its hash range holds that executor's number. A small file is
rewritten with the next batch's partitions, so a long window needs few files.
"""

import pickle
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from tailrace.checkpoint.blobs import read_blob, write_blob
from tailrace.checkpoint.records import Blob, Run
from tailrace.dataflow.state_schema import Kind
from tailrace.spark.dstream.batch import Batch, CheckpointRef, StreamState
from tailrace.spark.dstream.rdd.lineage import Node
from tailrace.spark.dstream.rdd.save import RDD
from tailrace.spark.dstream.rdd.serializer import dumps, loads
from tailrace.spark.dstream.rdd.steps import Parts
from tailrace.spark.dstream.rdd.worker import RddWorker
from tailrace.spec.manifest import State
from tailrace.state.budget import Budget

Name = tuple[int, int]
"""A batch's time and a partition's index."""
Content = dict[Name, bytes]
_ABSORB_BYTES = 64 << 10


class Panes(StreamState):
    def __init__(self, kind: Kind, **options: int | str) -> None:
        super().__init__(kind, **options)
        self._names: dict[str, list[Name]] = {}

    def add(self, batch: Batch, rdd: RDD[Any] | None) -> None:
        if rdd is None or not rdd.getNumPartitions():
            return
        newest = {run.low_hash: run for run in self.runs}
        small = {executor: run for executor, run in newest.items() if run.blob.size < _ABSORB_BYTES}
        save = partial(_save, batch.checkpoint_ref, batch.number, batch.time_ms, small)
        for run, names in filter(None, batch.context.gather(rdd.node, save)):
            self.runs = [*(r for r in self.runs if r is not small.get(run.low_hash)), run]
            self._names[run.blob.key] = names

    def between(self, batch: Batch, after_ms: int, through_ms: int) -> RDD[Any]:
        parts = sorted(
            (
                (name, run.low_hash, run.blob)
                for run in self.runs
                if _span_ms(run)[0] <= through_ms and _span_ms(run)[1] > after_ms
                for name in self._listed(batch, run)
                if max(after_ms, _span_ms(run)[0] - 1) < name[0] <= through_ms
            ),
            key=lambda part: part[0],
        )
        batch.used += (blob for _, _, blob in parts)
        read = partial(_read, batch.checkpoint_ref, [(blob, name) for name, _, blob in parts])
        return RDD(
            batch.context, Node("steps", [executor for _, executor, _ in parts], steps=[read])
        )

    def drop_through(self, time_ms: int) -> None:
        self.runs = [
            run if _span_ms(run)[0] > time_ms else run._replace(earliest_us=(time_ms + 1) * 1000)
            for run in self.runs
            if _span_ms(run)[1] > time_ms
        ]
        live = {run.blob.key for run in self.runs}
        self._names = {key: names for key, names in self._names.items() if key in live}

    def _listed(self, batch: Batch, run: Run) -> list[Name]:
        if run.blob.key not in self._names:
            self._names[run.blob.key] = list(pickle.loads(read_blob(batch.checkpoint, run.blob)))
        return self._names[run.blob.key]


class _Cache:
    """An executor's blobs, up to a part of its memory. The least recently used go first."""

    def __init__(self) -> None:
        self._blobs: dict[Blob, Content] = {}
        self._room = Budget.of(State()).resident_bytes // 4

    def take(self, checkpoint_ref: CheckpointRef, blob: Blob) -> Content:
        if blob not in self._blobs:
            return dict(pickle.loads(read_blob(checkpoint_ref.opened(), blob)))
        self._room += blob.size
        return self._blobs.pop(blob)

    def put(self, blob: Blob, content: Content) -> None:
        while self._blobs and self._room < blob.size:
            del self._blobs[oldest := next(iter(self._blobs))]
            self._room += oldest.size
        self._blobs[blob], self._room = content, self._room - blob.size


def _span_ms(run: Run) -> tuple[int, int]:
    return (run.earliest_us or 0) // 1000, (run.latest_us or 0) // 1000


def _save(
    checkpoint_ref: CheckpointRef, batch: int, time_ms: int, small: dict[int, Run], parts: Parts
) -> tuple[Run, list[Name]] | None:
    executor, cache = RddWorker.at_work.task.executor, RddWorker.at_work.lasting(_Cache, _Cache)
    content, rows = {}, 0
    for index, items in parts:
        if held := list(items):
            content[time_ms, index], rows = dumps(held), rows + len(held)
    if not content:
        return None
    if older := small.get(executor):
        before = cache.take(checkpoint_ref, older.blob)
        live = {name: data for name, data in before.items() if name[0] >= _span_ms(older)[0]}
        content, rows = live | content, rows + older.rows * len(live) // len(before)
    cache.put(blob := write_blob(checkpoint_ref.opened(), batch, "panes", dumps(content)), content)
    run = Run(
        blob=blob,
        batch=batch,
        rows=rows,
        row_bytes=blob.size // rows,
        low_hash=executor,
        high_hash=executor,
        earliest_us=min(content)[0] * 1000,
        latest_us=time_ms * 1000,
    )
    return run, list(content)


def _read(
    checkpoint_ref: CheckpointRef, parts: Sequence[tuple[Blob, Name]], index: int
) -> Iterable[Any]:
    (blob, name), cache = parts[index], RddWorker.at_work.lasting(_Cache, _Cache)
    cache.put(blob, content := cache.take(checkpoint_ref, blob))
    items: list[Any] = loads(content[name])
    return items
