"""An epoch's output. Exactly-once sinks get it only once the previous epoch is published."""

from collections.abc import Iterator, Mapping

import pyarrow as pa

from tailrace.connectors.protocols.sinks import Sink
from tailrace.connectors.shown import ShownRows
from tailrace.dataflow.messages import Task
from tailrace.executor.sinks import TaskWriters
from tailrace.spec import sinks
from tailrace.spill import SpillBuffer, coalesced
from tailrace.state.budget import Budget

_WORTH_WRITING_BYTES = 1 << 20
_MOST_UNPACKED = 64


class _Buffer:
    """Compacts its rows now and then, since each step's few rows come in large buffers."""

    def __init__(self, memory_bytes: int) -> None:
        self.size = 0
        self._packed = SpillBuffer(memory_bytes)
        self._unpacked: list[pa.Table] = []

    def add(self, rows: pa.Table) -> None:
        self._unpacked.append(rows)
        self.size += (size := rows.get_total_buffer_size())
        if len(self._unpacked) >= _MOST_UNPACKED or size >= _WORTH_WRITING_BYTES:
            self._pack()

    def rows(self) -> Iterator[pa.Table]:
        self._pack()
        return coalesced(self._packed, _WORTH_WRITING_BYTES)

    def _pack(self) -> None:
        if self._unpacked:
            self._packed.append(pa.concat_tables(self._unpacked).combine_chunks())
            self._unpacked = []


class EpochOutput(TaskWriters):
    def __init__(
        self, opened: Mapping[str, Sink], task: Task, shown: sinks.Sink | None, budget: Budget
    ) -> None:
        super().__init__(opened, task.batch, task.executor)
        self._budget, self._is_released = budget, False
        self._held: dict[str, _Buffer] = {}
        self._shown = shown.label if shown and (shown.console or shown.memory) else None
        self.early = ShownRows(shown.console.num_rows if shown and shown.console else None)
        """Rows to show ahead of the commit, until someone takes them."""

    @property
    def held_bytes(self) -> int:
        return sum(held.size for held in self._held.values())

    def release(self) -> None:
        self._is_released = True
        for sink in list(self._held):
            self._pass_on(sink)

    def write(self, sink: str, rows: pa.Table) -> None:
        if self._sinks[sink].writes_at_once:
            super().write(sink, rows)
        elif rows.num_rows:
            if sink == self._shown:
                self.early.write(rows)
            self._held.setdefault(sink, _Buffer(self._budget.pass_bytes)).add(rows)
            self._pass_on(sink)

    def seal(self) -> None:
        """Flushes at-least-once sinks before the next epoch writes."""
        for name in [name for name, sink in self._sinks.items() if sink.writes_at_once]:
            self._finish(name)

    def finish(self) -> None:
        for sink, held in self._held.items():
            for rows in held.rows():
                super().write(sink, rows)
        super().finish()

    def _pass_on(self, sink: str) -> None:
        if self._is_released and self._held[sink].size >= _WORTH_WRITING_BYTES:
            for rows in self._held.pop(sink).rows():
                super().write(sink, rows)
