"""A run's progress: one live line on a terminal, and plain logs anywhere else."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from tailrace.monitor import text
from tailrace.monitor.events import Progress, Rebuilding
from tailrace.monitor.listener import Listener, log

_IDLE_AFTER_S = 3.0


class LiveDisplay(Listener):
    def __init__(self, name: str, bounded: bool) -> None:
        super().__init__(name)
        self.errors = Console(stderr=True, highlight=False)
        if self.console.is_terminal:
            self.console = self.errors  # Tables must scroll past above the live line.
        self._bounded, self._spinner = bounded, Spinner("dots")
        self._state = "starting"
        self._progress: Progress | None = None
        self._rebuilding: Rebuilding | None = None
        self._input_at, self._rows_per_s, self._done_bytes = 0.0, 0.0, 0

    def say(self, message: str) -> None:
        self._state = "waiting for input"
        self.errors.print(Text(f"{self.name}: {message}"), soft_wrap=True)

    def on_progress(self, progress: Progress) -> None:
        self._done_bytes += progress.input_bytes
        now = time.monotonic()
        if progress.counts.input_rows or not self._progress:
            # Measured since the last input, so that the rate shown is the arrival rate.
            took_s = max(progress.duration_s, now - self._input_at if self._progress else 0)
            self._rows_per_s, self._input_at = progress.counts.input_rows / took_s, now
        self._progress = progress

    def on_rebuilding(self, progress: Rebuilding) -> None:
        self._rebuilding = progress

    def on_warning(self, message: str) -> None:
        self.errors.print(
            Text.assemble(("Warning: ", "yellow"), text.printable(message)), soft_wrap=True
        )

    def __rich__(self) -> RenderableType:
        cells: list[RenderableType] = [self._spinner]
        line = self._state
        if progress := self._progress:
            idle = not self._bounded and time.monotonic() - self._input_at > _IDLE_AFTER_S
            status = text.status_line(progress, 0 if idle else self._rows_per_s)
            line = f"batch {progress.batch}, {status}"
            if self._bounded:
                done = self._done_bytes / max(1, self._done_bytes + progress.backlog_bytes)
                cells += [ProgressBar(1, done, width=12), f"{done:.0%}"]
        elif self._rebuilding:
            cells.append(ProgressBar(1, self._rebuilding.share, width=12))
            line = str(self._rebuilding)
        grid = Table.grid(padding=(0, 1))
        grid.add_row(*cells, Text(line))
        return grid


@contextmanager
def display_for(name: str, bounded: bool) -> Iterator[Listener]:
    if sys.stderr.isatty():
        display = LiveDisplay(name, bounded)
        with Live(
            display,
            console=display.errors,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        ):
            yield display
    else:
        log_to_stderr()
        yield Listener(name)


def log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
