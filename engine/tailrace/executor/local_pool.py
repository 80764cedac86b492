"""Executors that take turns in this process, without Ray."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

from tailrace.dataflow.epoch_messages import News, Signal, Start
from tailrace.dataflow.messages import AwaitReports, Job, Parts, Task, Work
from tailrace.executor.worker import Worker


class LocalPool:
    is_changing = False

    def __init__(self, size: int) -> None:
        self.size = size
        self.workers: list[Any] = []
        self.guest: Work | None = None
        """What the program's `begin` returned. Only `team` needs it."""
        self._flow: str | None = None

    @property
    def team(self) -> object:
        assert callable(self.guest)
        self.workers = self.workers or [self.guest() for _ in range(self.size)]
        return list(self.workers)

    def submit(self, job: Job, tasks: Sequence[Task]) -> AwaitReports:
        self._load(job)
        return partial(self.compute, job.query.rounds, tasks)

    def call(self, functions: Sequence[Callable[[], None] | None]) -> None:
        for function in filter(None, functions):
            function()

    def compute(
        self, rounds: int, tasks: Sequence[Any], meanwhile: Callable[[], None]
    ) -> list[Any]:
        meanwhile()
        sent = [worker.begin(task) for worker, task in zip(self.workers, tasks, strict=True)]
        for number in range(1, rounds + 1):
            sent = [
                worker.exchange(number, [parcels[n] for parcels in sent])
                for n, worker in enumerate(self.workers)
            ]
        return sent

    def publish(self, batch: int, parts: Sequence[Parts]) -> None:
        for worker, own in zip(self.workers, parts, strict=True):
            worker.publish(batch, own)

    def close(self) -> None:
        for worker in self.workers:
            worker.close()
        self.workers = []

    def flow(self, job: Job, starts: Sequence[Start]) -> None:
        self._load(job)
        self._flow, self._listeners = starts[0].flow, ThreadPoolExecutor(self.size)
        for worker, start in zip(self.workers, starts, strict=True):
            worker.flow(start, self.signal)

    def signal(self, executor: int, signal: Signal) -> Future[None]:
        sent: Future[None] = Future()
        sent.set_result(self.workers[executor].signal(self._flow, signal))
        return sent

    def listen(self, executor: int) -> Future[News]:
        return self._listeners.submit(self.workers[executor].news)

    def tend(self) -> None:
        pass

    def end_flow(self, *, abruptly: bool) -> None:
        if self._flow and abruptly:
            self.close()
        self._flow = None

    def _load(self, job: Job) -> None:
        self.workers = self.workers or [Worker(job) for _ in range(self.size)]
        for worker in self.workers:
            worker.hold(job.tables)
