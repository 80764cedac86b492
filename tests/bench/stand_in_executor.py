"""A Ray actor that answers for any number of executors, and does none of their work."""

import os
import pickle
from pathlib import Path

from tailrace.checkpoint.blobs import new_blob
from tailrace.checkpoint.records import Run
from tailrace.dataflow.messages import Report, SourceReport
from tailrace.monitor.events import StepWork
from tailrace.operators.event_times import EventTimeStats
from tailrace.runtime.executor import Executor
from tailrace.state.rows import HashRange

RUNS = 10


class StandIn(Executor):
    """Each batch it adds a state file and drops the oldest, so that cleanup has its usual work."""

    def connect(self, run, peers, relayed):
        pass

    def relay(self, run, method, arguments, fails_fast):
        """Each report is pickled, as if it had come from another process."""
        answer = getattr(self, method)
        return [pickle.loads(pickle.dumps(answer(run, *own))) for own in arguments if own]

    def load(self, run, work, last_attempt):
        self._job = work
        return f"127.0.0.1:{os.getpid()}"

    def run(self, run, attempt, task):
        query = self._job.query
        names = [each.name for each in (*query.steps, *query.stages)] + list(query.sources)
        return Report(
            sources={name: SourceReport(1000, True, 1 << 20) for name in query.sources},
            times={name: EventTimeStats({"": task.time_ms}) for name in query.watermarks},
            steps={name: StepWork(1000, 1000, 0.001) for name in names},
            batch_bytes=256 << 20,
            runs={
                each.name: self._next_runs(task, runs)
                for each, runs in zip(query.state_inputs, task.runs, strict=True)
            },
        )

    def _next_runs(self, task, runs):
        hashes = HashRange.share(task.executor, task.executors)
        kept = runs[-(RUNS - 1) :]
        while len(kept) < RUNS:
            blob = new_blob(task.batch, ".arrow", b"rows")
            (path := Path(self._job.checkpoint, blob.key)).parent.mkdir(exist_ok=True)
            path.write_bytes(b"rows")
            kept = [*kept, Run(blob, task.batch, 1000, *hashes, 0, None, 100)]
        return kept
