"""Handles a query's events in the process that started it."""

import logging
from collections.abc import Callable

import pyarrow as pa
from rich.console import Console

from tailrace.monitor import text
from tailrace.monitor.events import Event, Progress, Rebuilding, ScalingDecided

log = logging.getLogger("tailrace")
_UNWRAPPED_COLUMNS = 10_000


class Listener:
    """Logs progress and warnings, and prints the console sink's rows."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.watchers: list[Callable[[Event], None]] = []
        self.after: list[Callable[[Event], None]] = []
        """These get each event after the query handle has recorded it. `watchers` get it before."""
        self.shows_rows = True
        self.console = Console(highlight=False)
        if not self.console.is_terminal:
            self.console.width = _UNWRAPPED_COLUMNS

    def on_progress(self, progress: Progress) -> None:
        log.info(
            "%s: %s %d, %s in %.0f ms, %s",
            self.name,
            "epoch" if progress.is_epoch else "batch",
            progress.batch,
            text.counts_line(progress.counts),
            progress.duration_s * 1000,
            text.status_line(progress, progress.rows_per_s),
        )

    def on_warning(self, message: str) -> None:
        log.warning("%s: %s", self.name, text.printable(message))

    def on_scaled(self, scaled: ScalingDecided) -> None:
        self.say(str(scaled))

    def on_rebuilding(self, progress: Rebuilding) -> None:
        self.say(str(progress))

    def say(self, message: str) -> None:
        log.info("%s: %s", self.name, message)

    def on_early_rows(self, rows: pa.Table) -> None:
        self.console.print(text.rows_table(rows))

    def on_rows(self, progress: Progress, rows: pa.Table) -> None:
        total = progress.counts.output_rows
        shown = f", first {rows.num_rows:,} shown" if rows.num_rows < total else ""
        self.console.print(f"Batch {progress.batch}: {text.plural(total, 'row')}{shown}")
        self.console.print(text.rows_table(rows))
