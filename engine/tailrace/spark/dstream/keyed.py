"""A value for each key, in the engine's keyed state. A batch writes only those that changed."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from typing import Any

import pyarrow as pa

from tailrace.checkpoint.migrations import unpickled
from tailrace.checkpoint.records import Run
from tailrace.dataflow.state_schema import Kind
from tailrace.spark.dstream.batch import Batch, CheckpointRef, StreamState
from tailrace.spark.dstream.rdd.lineage import Node
from tailrace.spark.dstream.rdd.portable_hash import state_hash
from tailrace.spark.dstream.rdd.save import RDD
from tailrace.spark.dstream.rdd.serializer import dumps
from tailrace.spark.dstream.rdd.steps import Parts
from tailrace.spark.dstream.rdd.worker import RddWorker
from tailrace.spec.manifest import State
from tailrace.state.budget import Budget
from tailrace.state.compaction import Compactor
from tailrace.state.erasable import NO_EXPIRY, ErasableState
from tailrace.state.files import RunFiles
from tailrace.state.rows import HASH, HEADER, KEY, HashRange
from tailrace.state.runs import runs_within

Change = Callable[[Any, list[Any], list[Any], list[Any]], list[Any]]
"""Takes a key, its old value as `[]` or `[value]`, and its values in two RDDs. Returns its new
state."""
_VALUE = "f3"
_SCHEMA = pa.schema(
    zip([*HEADER, _VALUE], [pa.int64(), pa.binary(), pa.int64(), pa.large_binary()], strict=True)
)
_ids = count()


class KeyedValues(StreamState):
    def __init__(self, kind: Kind, **options: int | str) -> None:
        super().__init__(kind, **options)
        self._id = next(_ids)

    def update(self, batch: Batch, first: RDD[Any], second: RDD[Any], change: Change) -> RDD[Any]:
        """As in Spark, `change` is called for every key, whether or not it has input."""
        shares = [HashRange.share(n, batch.executors) for n in range(batch.executors)]
        owner = partial(_owner, [share.low for share in shares[1:]])
        where = batch.checkpoint_ref, self._id, batch.context.host.spec.state
        write = partial(_update, where, shares, self.runs, batch.number, change)
        saved = batch.context.gather(first.sides([second], len(shares), owner).node, write)
        self.runs = [run for runs in saved for run in runs]
        batch.used += (run.blob for run in self.runs)
        read = partial(_read, where, shares, self.runs)
        return RDD(batch.context, Node("steps", range(len(shares)), steps=[read]))


class _StateStore:
    """An executor's cached files and compactor for one stream's state."""

    def __init__(self, checkpoint_ref: CheckpointRef, limits: State) -> None:
        budget = Budget.of(limits)
        self.files = RunFiles(
            checkpoint_ref.opened(),
            file_bytes=budget.file_bytes,
            resident_bytes=budget.resident_bytes,
        )
        self._thread = ThreadPoolExecutor(1, "tailrace-merge")
        self._compactor = Compactor(self.files, self._thread, is_erasable=True)
        RddWorker.at_work.cleanup.callback(self._thread.shutdown, cancel_futures=True)

    @classmethod
    def of(cls, where: tuple[CheckpointRef, int, State]) -> "_StateStore":
        return RddWorker.at_work.lasting((cls, where[1]), partial(cls, where[0], where[2]))

    def state(self, runs: list[Run], hashes: HashRange, batch: int = 0) -> ErasableState:
        """Without a batch number, the state is read-only and starts no compaction."""
        compactor = self._compactor if batch else Compactor(self.files, self._thread)
        own = runs_within(runs, hashes)
        return ErasableState(
            self.files, compactor, own, hashes=hashes, batch=batch, expiry=NO_EXPIRY
        )


def _owner(lows: list[int], key: Any) -> int:
    return bisect_right(lows, state_hash(key))


def _stored(state: ErasableState) -> Iterator[tuple[int, bytes, bytes, Any, Any]]:
    """Each row's hash, pickled key and pickled value, and then the key and the value."""
    for rows in state.scan():
        hashes, keys, values = (rows[n].to_pylist() for n in (HASH, KEY, _VALUE))
        yield from zip(hashes, keys, values, unpickled(keys), unpickled(values), strict=True)


def _update(
    where: Any, shares: list[HashRange], runs: list[Run], batch: int, change: Change, parts: Parts
) -> list[Run]:
    [(index, groups)], store = parts, _StateStore.of(where)
    store.files.keep_only(runs_within(runs, shares[index]), batch)
    state, arrived = store.state(runs, shares[index], batch), dict(groups)
    changed: list[tuple[int, bytes, None, bytes | None]] = []
    for hashed, stored_key, before, key, value in _stored(state):
        found = change(key, [value], *(arrived.pop(key, None) or ([], [])))
        if (after := dumps(found[0]) if found else None) != before:
            changed.append((hashed, stored_key, None, after))
    for key, sides in arrived.items():
        changed += ((state_hash(key), dumps(key), None, dumps(v)) for v in change(key, [], *sides))
    if changed:
        state.put(pa.table(list(map(list, zip(*changed, strict=True))), schema=_SCHEMA))
    return state.save()


def _read(where: Any, shares: list[HashRange], runs: list[Run], index: int) -> Iterator[Any]:
    for _, _, _, key, value in _stored(_StateStore.of(where).state(runs, shares[index])):
        yield key, value
