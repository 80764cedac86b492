"""Executors that take turns in this process, without Ray."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

from tailrace.dataflow.epoch_messages import News, Signal, Start
from tailrace.dataflow.messages import AwaitReports, Job, Parts, Task, Work
from tailrace.executor.exchange import Endpoint, Message
from tailrace.executor.worker import Worker


class LocalTransport:
    """Hands messages over on the sender's thread, so that a simulation is repeatable."""

    def __init__(self, size: int) -> None:
        self._endpoints = [Endpoint(self) for _ in range(size)]
        self.exchanges = [each.open(1, n, size) for n, each in enumerate(self._endpoints)]

    def deliver(self, peer: int, message: Message) -> None:
        self._endpoints[peer].accept(message)

    def in_background(self, work: Callable[[], None]) -> None:
        work()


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
        return partial(self.compute, tasks)

    def call(self, functions: Sequence[Callable[[], None] | None]) -> None:
        for function in filter(None, functions):
            function()

    def compute(self, tasks: Sequence[Any], meanwhile: Callable[[], None]) -> list[Any]:
        meanwhile()
        exchanges, reports = LocalTransport(len(tasks)).exchanges, list[Any]()
        runs = [w.run(*args) for w, *args in zip(self.workers, tasks, exchanges, strict=True)]
        while not reports:
            for run, exchange in zip(runs, exchanges, strict=True):
                exchange.await_barrier()
                try:
                    next(run)
                except StopIteration as end:
                    reports.append(end.value)
                else:
                    exchange.enter_barrier()
        return reports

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
        exchanges = LocalTransport(len(starts)).exchanges
        for worker, start, exchange in zip(self.workers, starts, exchanges, strict=True):
            worker.flow(start, exchange)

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
