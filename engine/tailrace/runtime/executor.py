"""The executor actor."""

import ctypes
import gc
import platform
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import pyarrow as pa
import ray

from tailrace.checkpoint.records import Run
from tailrace.dataflow.epoch_messages import Shipment, Signal, Start, Undelivered
from tailrace.dataflow.messages import Job, Parts, Report, ShuffleBlock, Task, Work
from tailrace.errors import handling_records
from tailrace.executor.worker import Worker
from tailrace.runtime.health import Heartbeat, heartbeat
from tailrace.runtime.time_slices import TimeSlices

QUERY_GROUPS = [f"query-{n}" for n in range(16)]
"""Each is a thread that takes its calls in order. A query sends all its work to one of them."""
RDD_GROUP = "rdd"
CONCURRENCY_GROUPS = {"news": 16, "calls": 4} | dict.fromkeys(
    ["health", "fetching", "signals", RDD_GROUP, *QUERY_GROUPS], 1
)


class Executor:
    def __init__(self) -> None:
        self._workers: dict[str, Any] = {}
        self._slices = TimeSlices()
        _keep_freed_memory()
        gc.freeze()  # Or each full collection would go through all that is imported.

    def load(self, run: str, work: Work) -> None:
        self.unload(run)
        self._workers[run] = Worker(work) if isinstance(work, Job) else work()

    def hold(self, run: str, tables: dict[str, pa.Table], loaded: None) -> None:
        self._workers[run].hold(tables)

    def unload(self, run: str) -> None:
        if worker := self._workers.pop(run, None):
            worker.close()

    def begin(self, run: str, task: Task, loaded: None) -> Any:
        """`loaded` makes Ray wait for `load`, and pass its failure on."""
        with self._slices.take(), handling_records():
            return _returned(self._workers[run].begin(task))

    def exchange(self, run: str, round_number: int, *parcels: ShuffleBlock) -> Any:
        with self._slices.take(), handling_records():
            return _returned(self._workers[run].exchange(round_number, parcels))

    def publish(self, run: str, batch: int, parts: Parts) -> None:
        with handling_records():
            self._workers[run].publish(batch, parts)

    @ray.method(concurrency_group="calls")
    def call(self, function: Callable[[], None]) -> None:
        function()

    def flow(self, run: str, start: Start, team: list[Any], loaded: None) -> None:
        worker = self._workers[run]

        def check(sent: Future[None]) -> None:
            if sent.exception():
                worker.signal(start.flow, Undelivered())

        def send(peer: int, signal: Signal) -> None:
            sent = team[peer].signal.remote(run, start.flow, signal)
            if isinstance(signal, Shipment) and signal.is_last:  # Any other loss shows as a gap.
                sent.future().add_done_callback(check)

        worker.flow(start, send)

    @ray.method(concurrency_group="signals")
    def signal(self, run: str, flow: str, signal: Signal) -> None:
        if worker := self._workers.get(run):
            worker.signal(flow, signal)

    @ray.method(concurrency_group="news")
    def news(self, run: str) -> Any:
        with handling_records():
            return self._workers[run].news()

    def fetch_early(self, run: str, runs: list[list[Run]], loaded: None) -> None:
        if worker := self._workers.get(run):
            worker.fetch_early(runs)

    @ray.method(concurrency_group="health")
    def ping(self) -> Heartbeat:
        return heartbeat()


def _returned(result: list[ShuffleBlock] | Report) -> Any:
    """Ray unpacks a list only if more than one value was asked for."""
    return result[0] if isinstance(result, list) and len(result) == 1 else result


def _keep_freed_memory() -> None:
    """glibc would give each freed block of input back to the kernel, and fault the next in."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
        ctypes.CDLL(None).mallopt(trim_threshold, 64 << 20)
