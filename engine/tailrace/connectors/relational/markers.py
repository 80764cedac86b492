"""Records which batch a table has, in the table `tailrace_batches` beside it."""

from abc import ABC, abstractmethod

from tailrace.checkpoint.records import Marker
from tailrace.connectors.protocols.sinks import SinkContext

MARKERS = "tailrace_batches"


class Markers(ABC):
    def __init__(self, context: SinkContext) -> None:
        self._context = context

    def last_batch(self) -> int:
        """This query's last batch. Raises if the markers do not fit the checkpoint."""
        context, found = self._context, self._read()
        repeats_rows = context.output_mode == "append" and not context.spec.options.key_columns()
        if context.guard:
            context.guard.check(
                found,
                lambda query_id, after: repeats_rows and self._may_have_rows(),
                may_lose=context.output_mode == "complete",
            )
        return max((m.batch for m in found if m.query_id == context.query_id), default=0)

    @abstractmethod
    def record(self, batch: int) -> None:
        """In the transaction that adds the batch's rows."""

    @abstractmethod
    def _read(self) -> list[Marker]:
        """This sink's markers, and those of other queries for the same table."""

    @abstractmethod
    def _may_have_rows(self) -> bool:
        """True also if the user may not look."""
