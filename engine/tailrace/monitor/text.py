"""Progress and rows as text for a terminal or a log."""

import re
from datetime import UTC, datetime

import pyarrow as pa
from rich import box
from rich.cells import cell_len
from rich.table import Table
from rich.text import Text

from tailrace.monitor.events import Counts, Progress

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_WIDEST_CELL = 200


def printable(text: str) -> str:
    """Escapes line breaks and terminal control codes in data."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def rows_table(rows: pa.Table) -> Table:
    """The rows' values are already text."""
    table = Table(box=box.SQUARE)
    for name in rows.column_names:
        table.add_column(Text(printable(name)), overflow="fold")
    for row in zip(*(column.to_pylist() for column in rows.columns), strict=True):
        table.add_row(*(Text("NULL", "dim") if value is None else _cell(value) for value in row))
    return table


def _cell(value: str) -> Text:
    shown = printable(value[: _WIDEST_CELL + 1])
    return Text(shown if cell_len(shown) <= _WIDEST_CELL else f"{shown[:_WIDEST_CELL]}...")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('h') else 's'}"


def status_line(progress: Progress, rows_per_s: float) -> str:
    parts = [f"{rows_per_s:,.0f} rows/s", f"delay {progress.scheduling_delay_s:.1f} s"]
    if progress.watermark_ms is not None:
        held = f" (held by {progress.watermark_held_by})" if progress.watermark_held_by else ""
        parts.append(f"watermark {time_of(progress.watermark_ms)}{held}")
    return ", ".join(parts)


def counts_line(counts: Counts) -> str:
    unusual = {
        "late": counts.late_rows,
        "bad": counts.bad_records,
        "ahead of the clock": counts.future_rows,
        "skipped": counts.skipped,
    }
    parts = [f"{plural(counts.input_rows, 'row')} in", f"{counts.output_rows:,} out"]
    return ", ".join(parts + [f"{count:,} {word}" for word, count in unusual.items() if count])


def time_of(millis: int) -> str:
    if not 0 < millis < 250_000_000_000_000:
        return f"{millis} ms" if millis else "not set yet"
    return f"{datetime.fromtimestamp(millis / 1000, UTC):%Y-%m-%d %H:%M:%S}"
