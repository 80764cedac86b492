"""The sink of `foreachBatch`: the driver calls a local function with a scan of each batch.

As in Spark, the batch's input is logged before, and it commits after. So a batch whose function
fails is computed again, by the query as it is then.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from tailrace.checkpoint.records import Part
from tailrace.connectors.protocols.sinks import Sink, SinkConnector, SinkContext
from tailrace.dataflow.splits import SplitTable
from tailrace.errors import QueryError
from tailrace.spark.connect.batch_rows import BatchSplit, BatchWriter

BatchCallback = Callable[[int, str, SplitTable], None]
"""It is given a batch's number, its schema and its rows."""


@dataclass(frozen=True)
class _OnDriver:
    """The function belongs to this process, so an executor's copy is empty."""

    function: BatchCallback | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _OnDriver, ()


class ForeachBatchSink(Sink):
    def __init__(self, held: _OnDriver, schema: str, context: SinkContext) -> None:
        self._function, self._schema, self._checkpoint = held.function, schema, context.checkpoint
        self._storage = context.storage

    def writer(self, batch: int, task: int) -> BatchWriter:
        return BatchWriter(self._checkpoint, batch, self._schema, even_if_empty=task == 0)

    def prepare(self, batch: int, parts: Sequence[Part]) -> None:
        splits = [BatchSplit(self._storage, self._checkpoint.url, part) for part in parts]
        assert self._function
        try:
            filled = SplitTable([split for split in splits if split.keys])
            self._function(batch, parts[0].value["schema"], filled)
        finally:
            with suppress(QueryError):  # The checkpoint's cleanup would find them too.
                self._checkpoint.delete(key for split in splits for key in split.scratch_keys)

    def publish(self, batch: int, parts: Sequence[Part]) -> None:
        if parts[0].value.get("callPending"):  # The batch was committed before its call.
            self.prepare(batch, parts)


def foreach_batch_connector(function: BatchCallback, schema: str) -> SinkConnector:
    sink = partial(ForeachBatchSink, _OnDriver(function), schema)
    return SinkConnector(sink=sink, takes_escapes=True, takes_changes=True, user_code="driver")
