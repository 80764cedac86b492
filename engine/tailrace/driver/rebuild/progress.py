"""How far a rebuild is. Its batches are not the query's, so they are not passed on."""

from collections.abc import Callable

from tailrace.monitor.events import Committed, Event, Notice, Rebuilding, ScalingDecided


class RebuildMeter:
    def __init__(self, emit: Callable[[Event], None]) -> None:
        self._emit, self._done_bytes = emit, 0
        self.last = Rebuilding(0, 0)

    def announce(self) -> None:
        self._emit(self.last)

    def take(self, event: Event) -> None:
        if isinstance(event, Committed):
            self._done_bytes += (progress := event.progress).input_bytes
            share = self._done_bytes / max(1, self._done_bytes + progress.backlog_bytes)
            self.last = Rebuilding(share, self.last.rows + progress.counts.input_rows)
            self._emit(self.last)
        elif isinstance(event, ScalingDecided | Notice):
            self._emit(event)
