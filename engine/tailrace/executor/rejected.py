"""What becomes of a batch's bad records and late rows."""

from collections.abc import Sequence

import pyarrow as pa

from tailrace.connectors.dead_letters import dead_letters
from tailrace.dataflow.messages import Job
from tailrace.errors import BadInput, Message, excerpt
from tailrace.executor import metrics
from tailrace.executor.sinks import TaskWriters
from tailrace.formats.decoding import BadRecord
from tailrace.monitor.events import RowSample
from tailrace.spec.inputs import Source
from tailrace.spec.sinks import DEAD_LETTERS, LATE_ROWS


class RejectedRows:
    def __init__(self, job: Job, output: TaskWriters) -> None:
        self._output, self._report = output, output.report
        self._dead_letters = job.destinations[DEAD_LETTERS].spec
        self._keeps_late_rows = LATE_ROWS in job.destinations

    @property
    def wants_late_rows(self) -> bool:
        return self._keeps_late_rows or metrics.room_for_samples(self._report, "late") > 0

    def add_late(self, late: pa.Table) -> None:
        for line in late.columns[0][: metrics.room_for_samples(self._report, "late")].to_pylist():
            self._report.samples.append(RowSample("late", line[: metrics.SAMPLE_CHARS]))
        if self._keeps_late_rows:
            self._output.write(LATE_ROWS, late)

    def add_bad(self, source: Source, records: Sequence[BadRecord]) -> None:
        first, report = records[0], self._report.sources[source.name]
        report.bad += len(records)
        report.first_bad = report.first_bad or Message(first.place, detail=first.reason)
        for bad in records[: metrics.room_for_samples(self._report, "bad")]:
            self._report.samples.append(metrics.sample_of_bad(bad.raw, bad.place, bad.reason))
        if source.on_bad_record == "fail":
            raise BadInput(
                f"Source {source.name} has a bad record at {first.place}",
                detail=f"{first.reason}. The record is {excerpt(first.raw)}. Its batch was not "
                "committed. Fix it, or set onBadRecord to deadLetter to set such records aside.",
            )
        if source.on_bad_record == "deadLetter":
            self._output.write(DEAD_LETTERS, dead_letters(self._dead_letters, source.name, records))
