"""The writer of a Python data source: executors write, and the driver commits before the batch."""

import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from tailrace.checkpoint.records import Part
from tailrace.connectors.protocols.sinks import Destination, Sink, SinkConnector
from tailrace.operators.python.base import CallContext, in_batches, user_code
from tailrace.spark.udfs.columns import Columns, expect
from tailrace.spark.udfs.foreach import PullingWriter, each_row
from tailrace.spark.udfs.pickled import Pickled, enter

from pyspark.sql import datasource  # isort: skip

_TAKE_ARROW = (datasource.DataSourceArrowWriter, datasource.DataSourceStreamArrowWriter)


@dataclass(frozen=True)
class DataSinkOutput:
    writer: Pickled
    columns: Columns
    is_stream: bool


class _Message(Part):
    """A writer's commit message. It may hold a password, so it is not saved in the checkpoint."""

    pickled: bytes


class DataSink(Sink):
    def __init__(self, target: DataSinkOutput, context: Destination) -> None:
        self._target = target
        self._folder = context.storage.folder

    def writer(self, batch: int, task: int) -> PullingWriter:
        return PullingWriter(partial(self._write, CallContext(self._folder, batch, task)))

    def prepare(self, batch: int, parts: Sequence[Part]) -> None:
        writer = self._target.writer.loaded
        with user_code():
            messages = [pickle.loads(p.pickled) for p in parts if isinstance(p, _Message)]
            writer.commit(messages, *self._batch_id(batch))

    def _batch_id(self, batch: int) -> list[int]:
        return [batch - 1] if self._target.is_stream else []

    def _write(self, place: CallContext, tables: Iterator[pa.Table]) -> list[Part]:
        writer, columns = self._target.writer.fresh(), self._target.columns
        rows: Any = each_row(columns, tables)
        if isinstance(writer, _TAKE_ARROW):
            rows = map(columns.arrow, in_batches(tables))
        enter(place)
        try:
            message = expect(writer.write(rows), datasource.WriterCommitMessage)
        except Exception:
            writer.abort([None], *self._batch_id(place.batch))
            raise
        return [_Message(pickled=Pickled.holding(message).data)]


def data_sink_connector(target: DataSinkOutput) -> SinkConnector:
    sink = partial(DataSink, target)
    return SinkConnector(sink=sink, writes_from_executors=True, user_code="executors")
