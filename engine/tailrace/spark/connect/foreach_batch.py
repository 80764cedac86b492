"""The sink of `foreachBatch`: the driver hands each batch to a local function.

As in Spark, the batch's input is logged before, and it commits after. So a batch whose function
fails is computed again, by the query as it is then.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from tailrace.checkpoint.records import Part
from tailrace.connectors.outbox import OutboxWriter, read_outbox
from tailrace.connectors.protocols.sinks import Sink, SinkConnector, SinkContext

BatchCallback = Callable[[int, str, list[pa.Table]], None]
"""It is given a batch's number, its schema and its rows."""


@dataclass(frozen=True)
class _OnDriver:
    """The function belongs to this process, so an executor's copy is empty."""

    function: BatchCallback | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _OnDriver, ()


class _Writer(OutboxWriter):
    schema = ""

    def finish(self) -> list[Part]:
        value = {"schema": self.schema, "handedOver": True}
        return [part.model_copy(update={"value": value}) for part in super().finish()]


class ForeachBatchSink(Sink):
    def __init__(self, held: _OnDriver, schema: str, context: SinkContext) -> None:
        self._function, self._schema, self._checkpoint = held.function, schema, context.checkpoint

    def writer(self, batch: int, lane: int) -> _Writer:
        writer = _Writer(self._checkpoint, batch, even_if_empty=lane == 0)
        writer.schema = self._schema
        return writer

    def prepare(self, batch: int, parts: Sequence[Part]) -> None:
        tables = list(read_outbox(self._checkpoint, parts))
        assert self._function
        self._function(batch, parts[0].value["schema"], tables)

    def publish(self, batch: int, parts: Sequence[Part]) -> None:
        if not parts[0].value.get("handedOver"):  # Release 0.2.0 committed first.
            self.prepare(batch, parts)


def foreach_batch_connector(function: BatchCallback, schema: str) -> SinkConnector:
    sink = partial(ForeachBatchSink, _OnDriver(function), schema)
    return SinkConnector(sink=sink, takes_escapes=True, user_code="driver")
