"""Writing a change's files, on the executors if they are large. Nothing is committed."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.checkpoint.records import Part
from tailrace.connectors.mutable.protocol import RowKind, RowWriter
from tailrace.connectors.protocols.sinks import Sink, SinkConnector, SinkContext
from tailrace.connectors.protocols.tables import Split
from tailrace.dataflow.splits import SplitTable
from tailrace.datatypes import Field
from tailrace.spark.connect.bounded import BoundedWrite
from tailrace.spark.connect.frames import Rows
from tailrace.spark.connect.planner import ConnectPlanner
from tailrace.spec import sinks

_KIND = Field("__row_kind", dt.TINYINT)


@dataclass(frozen=True)
class _Collected:
    """It stays on the driver, so an executor's copy is empty."""

    parts: list[Part] = field(default_factory=list)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Collected, ()


@dataclass(frozen=True)
class _Writer:
    writer: RowWriter

    def write(self, rows: pa.Table) -> None:
        kinds, rows = rows[_KIND.name], rows.drop_columns(_KIND.name)
        for kind in (found := pc.unique(kinds)):
            own = rows if len(found) == 1 else rows.filter(pc.equal(kinds, kind))
            self.writer.write(own, RowKind(kind.as_py()))

    def finish(self) -> Sequence[Part]:
        return self.writer.finish()


class _Sink(Sink):
    def __init__(
        self, writers: Callable[[], RowWriter], collected: _Collected, context: SinkContext
    ) -> None:
        self._writers, self._collected = writers, collected

    def writer(self, batch: int, task: int) -> _Writer:
        return _Writer(self._writers())

    def publish(self, batch: int, parts: Sequence[Part]) -> None:
        self._collected.parts[:] = parts


def write_files(
    planner: ConnectPlanner,
    writers: Callable[[], RowWriter],
    fields: Sequence[Field],
    splits: Sequence[Split],
) -> list[Part]:
    """The splits have the fields, and then each row's kind."""
    collected = _Collected()
    if splits:
        rows = planner.rows(Rows((*fields, _KIND), SplitTable(splits))).node
        sink = partial(_Sink, writers, collected)
        planner.supplied_sink = SinkConnector(sink=sink, takes_escapes=True)
        spec = sinks.Sink.model_validate({"custom": {"type": "table"}})
        write = BoundedWrite(planner, rows, spec, "append")
        write.run(uuid.uuid4().hex, 1, even_if_empty=False)
    return collected.parts
