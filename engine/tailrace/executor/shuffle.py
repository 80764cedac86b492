"""One batch's rows on their way to the executors that own their keys."""

from collections.abc import Iterator

import pyarrow as pa

from tailrace.dataflow.graph import CompiledQuery
from tailrace.dataflow.messages import Report, Task
from tailrace.executor.exchange import Exchange
from tailrace.operators.base import Operator, TaskContext
from tailrace.state import rows as state_rows
from tailrace.state.budget import Budget

_CONDENSE_BYTES = 32 << 20


class Shuffle:
    """Rows are named by the step that will take them."""

    def __init__(
        self, query: CompiledQuery, task: Task, exchange: Exchange, budget: Budget, report: Report
    ) -> None:
        self._batch, self._executors = task.batch, task.executors
        self._exchange, self._budget, self._report = exchange, budget, report
        self._round_of = {i.name: stage.round for stage in query.stages for i in stage.state_inputs}
        self._outgoing: dict[str, list[pa.Table]] = {}

    def add(self, name: str, rows: pa.Table, operator: Operator, context: TaskContext) -> None:
        """Rows wait to be merged with later ones of the same keys, for as long as there is room."""
        held, most_bytes = self._outgoing.setdefault(name, []), self._budget.pass_bytes
        held.append(operator.prepare(rows, context))
        sizes = [each.get_total_buffer_size() for each in held]
        if sum(sizes) > min(_CONDENSE_BYTES + 2 * sizes[0], most_bytes):
            held[:] = [operator.condense(pa.concat_tables(held), context)]
            if held[0].get_total_buffer_size() > most_bytes // 2:
                self._flush(name)

    def gather(self, name: str, rows: pa.Table) -> None:
        """Sends the rows to the first executor."""
        self._report.sent_bytes += rows.nbytes
        self._exchange.send(0, self._channel(name), rows)

    def send(self, round_number: int) -> None:
        """Sends each executor its share of the rows that wait for the given round."""
        for name in [name for name in self._outgoing if self._round_of[name] == round_number]:
            self._flush(name)

    def receive(self, name: str) -> Iterator[pa.Table]:
        return self._exchange.receive(self._channel(name))

    def _flush(self, name: str) -> None:
        rows = pa.concat_tables(self._outgoing.pop(name))
        self._report.sent_bytes += rows.nbytes
        for peer, share in enumerate(state_rows.partitioned(rows, self._executors)):
            self._exchange.send(peer, self._channel(name), share)

    def _channel(self, name: str) -> str:
        """Epochs share an exchange, and a peer may already be in the next one."""
        return f"{self._batch}/{name}"
