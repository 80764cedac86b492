"""The console and memory sinks. Their rows travel to the driver, to be shown once committed."""

import pyarrow as pa

from tailrace.checkpoint.records import Part
from tailrace.connectors.protocols.sinks import Sink, SinkContext


class ShownRows:
    def __init__(self, most: int | None) -> None:
        self.tables: list[pa.Table] = []
        self._room = most

    def write(self, rows: pa.Table) -> None:
        if (kept := rows.slice(0, self._room)).num_rows:
            self.tables.append(kept)
            self._room = self._room and self._room - kept.num_rows

    def take(self) -> list[pa.Table]:
        tables, self.tables = self.tables, []
        return tables

    def finish(self) -> list[Part]:
        return []


class ShownSink(Sink):
    def __init__(self, context: SinkContext) -> None:
        self._most = context.spec.console.num_rows if context.spec.console else None

    def writer(self, batch: int, task: int) -> ShownRows:
        return ShownRows(self._most)
