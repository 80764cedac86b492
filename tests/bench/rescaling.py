"""A step in load, and the pause for a rescale, on a real Ray: python -m tests.bench.rescaling."""

import json
import os
import tempfile
import time
from pathlib import Path
from statistics import median

import tailrace
from tailrace.monitor.events import Committed, ScalingDecided
from tailrace.monitor.listener import Listener
from tailrace.spec.pod_api import Scaling

from tests.support.servers import Minio, wait_until

TARGET_S, FILE_ROWS, KEYS = 2, 20_000, 1_000_000
CALM, SURGE = 0.4, 1.35
"""In what one executor can do."""
# Enough work for each row that the driver, MinIO and this script leave the two cores mostly free.
HEAVY_SQL = "SELECT k, max(sha2(sha2(sha2(sha2(v, 256), 256), 256), 256)) AS top FROM t GROUP BY k"


class Recorder(Listener):
    def __init__(self):
        super().__init__("bench")
        self.events = []
        self.watchers.append(lambda event: self.events.append((time.monotonic(), event)))

    def on_rows(self, progress, rows):
        pass

    def batches(self, since=0):
        return [e.progress for at, e in self.events if at >= since and isinstance(e, Committed)]


def start(session, name, source, sql, **options):
    spec = {
        "sources": [{"name": "t", **source}],
        "sql": sql,
        "outputMode": "update",
        "checkpoint": {"location": f"s3://bench/{name}"},
        "executors": {"replicas": 1},
    }
    recorder = Recorder()
    return session.start({"spec": spec | options}, recorder), recorder


class Inbox:
    """Input arrives as hard links to one file, which costs no time."""

    def __init__(self, folder):
        folder.mkdir()
        self._folder, self._model, self._count = folder, folder / "_model", 0
        rows = ({"k": n % 1000, "v": f"value-{n:040}"} for n in range(FILE_ROWS))
        self._model.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        self.source = {"files": {"path": str(folder)}, "schema": "k INT, v STRING"}

    def add(self):
        self._count += 1
        os.link(self._model, self._folder / f"{self._count}.json")

    def feed(self, rows_per_s, seconds):
        began = time.monotonic()
        for n in range(int(rows_per_s * seconds / FILE_ROWS)):
            time.sleep(max(0, began + n * FILE_ROWS / rows_per_s - time.monotonic()))
            self.add()


def one_executors_rate(session, folder):
    inbox = Inbox(folder / "calibration")
    for _ in range(300):
        inbox.add()
    query, recorder = start(session, "calibration", inbox.source, HEAVY_SQL, trigger={"once": True})
    query.await_termination()
    return median(batch.rows_per_s for batch in recorder.batches()[1:])


def step_in_load(session, folder):
    rate, inbox = one_executors_rate(session, folder), Inbox(folder / "step")
    scaling = {"maxReplicas": 8, "targetSchedulingDelay": f"{TARGET_S}s"}
    query, recorder = start(session, "step", inbox.source, HEAVY_SQL, autoscaling=scaling)
    with query:
        inbox.feed(CALM * rate, 20)
        stepped_at = time.monotonic()
        inbox.feed(SURGE * rate, 90)
    delays = [
        (at - stepped_at, event.progress.scheduling_delay_s)
        for at, event in recorder.events
        if isinstance(event, Committed) and at > stepped_at
    ]
    print(
        f"One executor does {rate:,.0f} rows/s. The load steps from {CALM} to {SURGE} times that."
    )
    for at, event in recorder.events:
        if isinstance(event, ScalingDecided):
            print(f"  {at - stepped_at:5.1f} s: {event}")
    late = [at for at, delay in delays if delay > TARGET_S]
    print(f"  The delay peaked at {max(delay for _, delay in delays):.1f} s.")
    print(f"  It was last over its target at {max(late, default=0):.1f} s, of {delays[-1][0]:.0f}.")


def pause_for_a_rescale(session):
    sql = f"SELECT concat('card-', value % {KEYS}), count(*), sum(value) FROM t GROUP BY 1"
    query, recorder = start(session, "pause", {"rate": {"rowsPerSecond": 50_000}}, sql)
    with query:
        wait_until(
            lambda: query.last_progress and query.last_progress.totals.input_rows > KEYS, "keys"
        )
        began, firsts = time.monotonic(), []
        for size in (2, 3, 2, 1, 2, 4, 1, 3):
            asked_at = time.monotonic()
            query.control(Scaling(replicas=size))

            def at_size(size=size, since=asked_at):
                return [batch for batch in recorder.batches(since) if batch.executors == size]

            firsts.append(wait_until(lambda: at_size()[3:] and at_size(), "the new size")[0])
    usual = [batch.duration_s for batch in recorder.batches(began) if batch not in firsts]
    print(f"With {KEYS:,} keys, {firsts[-1].state_bytes / 1e6:.0f} MB of state in MinIO:")
    print(
        "  First batch at each new size:",
        *(f"{b.executors}: {b.duration_s:.2f} s;" for b in firsts),
    )
    print(f"  Other batches: median {median(usual):.2f} s, longest {max(usual):.2f} s.")


def main():
    with tempfile.TemporaryDirectory() as folder, Minio(folder).running() as minio:
        minio.make_bucket("bench")
        os.environ["AWS_ENDPOINT_URL"] = minio.endpoint
        os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"] = (
            minio.user,
            minio.password,
        )
        os.environ.pop("AWS_SESSION_TOKEN", None)
        with tailrace.Session() as session:
            step_in_load(session, Path(folder))
            pause_for_a_rescale(session)


if __name__ == "__main__":
    main()
