"""The sink of `foreachBatch`: the driver calls a local function with a scan of each batch.

As in Spark, the batch's input is logged before, and it commits after. So a batch whose function
fails is computed again, by the query as it is then.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from tailrace.checkpoint.records import Part
from tailrace.connectors.outbox import OutboxWriter, read_outbox
from tailrace.connectors.protocols.sinks import Sink, SinkConnector, SinkContext
from tailrace.dataflow.splits import SplitTable
from tailrace.errors import QueryError
from tailrace.storage import Storage

BatchCallback = Callable[[int, str, SplitTable], None]
"""It is given a batch's number, its schema and its rows."""


@dataclass(frozen=True)
class _OnDriver:
    """The function belongs to this process, so an executor's copy is empty."""

    function: BatchCallback | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _OnDriver, ()


@dataclass(frozen=True)
class _OutboxSplit:
    """The rows that one executor has staged in the checkpoint, where they outlive it."""

    storage: Storage
    checkpoint: str
    part: Part

    @property
    def size_bytes(self) -> int:
        return int(self.part.value["bytes"])

    def read(self) -> Iterator[pa.Table]:
        store = self.storage.open(self.checkpoint)
        try:
            yield from read_outbox(store, [self.part])
        except QueryError:
            if all(store.stat(blob.key) for blob in self.part.blobs):
                raise
            raise QueryError(
                "this batch's rows are gone. A large batch of foreachBatch lasts only until the "
                "function returns. To keep it, call localCheckpoint on it before then."
            ) from None


class _Writer(OutboxWriter):
    schema = ""
    _bytes = 0

    def write(self, rows: pa.Table) -> None:
        self._bytes += rows.nbytes
        super().write(rows)

    def finish(self) -> list[Part]:
        value = {"schema": self.schema, "bytes": self._bytes}
        return [part.model_copy(update={"value": value}) for part in super().finish()]


class ForeachBatchSink(Sink):
    def __init__(self, held: _OnDriver, schema: str, context: SinkContext) -> None:
        self._function, self._schema, self._checkpoint = held.function, schema, context.checkpoint
        self._storage = context.storage

    def writer(self, batch: int, task: int) -> _Writer:
        writer = _Writer(self._checkpoint, batch, even_if_empty=task == 0)
        writer.schema = self._schema
        return writer

    def prepare(self, batch: int, parts: Sequence[Part]) -> None:
        splits = [_OutboxSplit(self._storage, self._checkpoint.url, p) for p in parts if p.blobs]
        assert self._function
        self._function(batch, parts[0].value["schema"], SplitTable(splits))

    def publish(self, batch: int, parts: Sequence[Part]) -> None:
        if parts[0].value.get("callPending"):  # The batch was committed before its call.
            self.prepare(batch, parts)


def foreach_batch_connector(function: BatchCallback, schema: str) -> SinkConnector:
    sink = partial(ForeachBatchSink, _OnDriver(function), schema)
    return SinkConnector(sink=sink, takes_escapes=True, user_code="driver")
