"""The sink of `foreachBatch`: the driver hands each batch to a local function.

As in Spark, the batch's input is logged before, and it commits after. So a batch whose function
fails is computed again, by the query as it is then.
"""

from collections.abc import Callable, Sequence

import pyarrow as pa

from tailrace.checkpoint.records import Part
from tailrace.connectors.outbox import OutboxWriter, read_outbox
from tailrace.connectors.protocols.sinks import Destination, Sink, SinkConnector, SinkContext
from tailrace.errors import Refused

CALLBACKS: dict[str, Callable[[int, str, list[pa.Table]], None]] = {}
"""Each is given a batch's number, its schema and its rows."""


def _options(destination: Destination) -> dict[str, str]:
    assert destination.spec.custom
    return destination.spec.custom.options


class _Writer(OutboxWriter):
    schema = ""

    def finish(self) -> list[Part]:
        value = {"schema": self.schema, "handedOver": True}
        return [part.model_copy(update={"value": value}) for part in super().finish()]


class ForeachBatchSink(Sink):
    def __init__(self, context: SinkContext) -> None:
        self._checkpoint, self._options = context.checkpoint, _options(context)

    def writer(self, batch: int, lane: int) -> _Writer:
        writer = _Writer(self._checkpoint, batch, even_if_empty=lane == 0)
        writer.schema = self._options["schema"]
        return writer

    def prepare(self, batch: int, parts: Sequence[Part]) -> None:
        tables = list(read_outbox(self._checkpoint, parts))
        CALLBACKS[self._options["callback"]](batch, parts[0].value["schema"], tables)

    def publish(self, batch: int, parts: Sequence[Part]) -> None:
        if not parts[0].value.get("handedOver"):  # Release 0.2.0 committed first.
            self.prepare(batch, parts)


def _check(destination: Destination) -> None:
    if _options(destination).get("callback") not in CALLBACKS:
        raise Refused("The sink foreach_batch is only for PySpark's foreachBatch.")


SINK = SinkConnector(sink=ForeachBatchSink, check=_check, takes_escapes=True)
