"""What a window holds: each batch's partitions, written to the checkpoint once.

A run here is one executor's blob, and its hashes are its lane. A small blob is rewritten with the
next batch's partitions, so a long window of small batches needs few files.
"""

import pickle
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from tailrace.checkpoint.blobs import read_blob, write_blob
from tailrace.checkpoint.records import Blob, Run
from tailrace.spark.dstream.batch import Batch, CheckpointRef, Slot
from tailrace.spark.dstream.rdd.lineage import Node
from tailrace.spark.dstream.rdd.save import RDD
from tailrace.spark.dstream.rdd.serializer import dumps
from tailrace.spark.dstream.rdd.steps import Parts
from tailrace.spark.dstream.rdd.worker import RddWorker
from tailrace.spec.manifest import State
from tailrace.state.budget import Budget

Name = tuple[int, int]
"""A batch's time and a partition's index."""
Content = dict[Name, bytes]
_ABSORB_BYTES = 64 << 10


class Panes(Slot):
    def __init__(self, kind: str, *values: str) -> None:
        super().__init__(kind, *values)
        self._names: dict[str, list[Name]] = {}

    def add(self, batch: Batch, rdd: RDD[Any] | None) -> None:
        if rdd is None or not rdd.getNumPartitions():
            return
        newest = {run.low_hash: run for run in self.runs}
        small = {lane: run for lane, run in newest.items() if run.blob.size < _ABSORB_BYTES}
        save = partial(_save, batch.place, batch.number, batch.time_ms, small)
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
        read = partial(_read, batch.place, [(blob, name) for name, _, blob in parts])
        return RDD(batch.context, Node("steps", [lane for _, lane, _ in parts], steps=[read]))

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

    def take(self, place: CheckpointRef, blob: Blob) -> Content:
        if blob not in self._blobs:
            return dict(pickle.loads(read_blob(place.opened(), blob)))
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
    place: CheckpointRef, batch: int, time_ms: int, small: dict[int, Run], parts: Parts
) -> tuple[Run, list[Name]] | None:
    lane, cache = RddWorker.at_work.task.executor, RddWorker.at_work.lasting(_Cache, _Cache)
    content, rows = {}, 0
    for index, items in parts:
        if held := list(items):
            content[time_ms, index], rows = dumps(held), rows + len(held)
    if not content:
        return None
    if older := small.get(lane):
        before = cache.take(place, older.blob)
        live = {name: data for name, data in before.items() if name[0] >= _span_ms(older)[0]}
        content, rows = live | content, rows + older.rows * len(live) // len(before)
    cache.put(blob := write_blob(place.opened(), batch, "panes", dumps(content)), content)
    run = Run(
        blob=blob,
        batch=batch,
        rows=rows,
        row_bytes=blob.size // rows,
        low_hash=lane,
        high_hash=lane,
        earliest_us=min(content)[0] * 1000,
        latest_us=time_ms * 1000,
    )
    return run, list(content)


def _read(place: CheckpointRef, parts: Sequence[tuple[Blob, Name]], index: int) -> Iterable[Any]:
    (blob, name), cache = parts[index], RddWorker.at_work.lasting(_Cache, _Cache)
    cache.put(blob, content := cache.take(place, blob))
    items: list[Any] = pickle.loads(content[name])
    return items
