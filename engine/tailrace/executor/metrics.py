"""Recording in a batch report the time of each step, and samples of bad and late rows."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from tailrace.dataflow.messages import Report
from tailrace.monitor.events import RowSample, StepWork

T = TypeVar("T")
_SAMPLES_PER_KIND = 5
SAMPLE_CHARS = 500


def record(report: Report, step: str, rows_in: int, rows_out: int, began: float) -> None:
    work = report.steps.setdefault(step, StepWork())
    work.add(rows_in, rows_out, time.perf_counter() - began)


def timed(
    report: Report, step: str, rows_in: int, items: Iterable[T], rows: Callable[..., int] = len
) -> Iterator[T]:
    """Counts only the time that goes into making each item."""
    began = time.perf_counter()
    for item in items:
        record(report, step, 0, rows(item), began)
        yield item
        began = time.perf_counter()
    record(report, step, rows_in, 0, began)


def room_for_samples(report: Report, kind: str) -> int:
    return _SAMPLES_PER_KIND - sum(each.kind == kind for each in report.samples)


def sample_of_bad(raw: bytes, place: str, reason: str) -> RowSample:
    return RowSample("bad", raw[:SAMPLE_CHARS].decode(errors="replace"), place, reason)
