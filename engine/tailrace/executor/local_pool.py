"""Executors that run one after another in this process, without Ray."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

from tailrace.dataflow.epoch_messages import Command, StartContinuous, TaskStatus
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
        self.work: Work | None = None
        """What the program's `begin` returned. Only `members` needs it."""
        self._start_id: str | None = None

    @property
    def members(self) -> object:
        assert callable(self.work)
        self.workers = self.workers or [self.work() for _ in range(self.size)]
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

    def start_continuous(self, job: Job, starts: Sequence[StartContinuous]) -> None:
        self._load(job)
        self._start_id, self._pollers = starts[0].id, ThreadPoolExecutor(self.size)
        exchanges = LocalTransport(len(starts)).exchanges
        for worker, start, exchange in zip(self.workers, starts, exchanges, strict=True):
            worker.start_continuous(start, exchange)

    def command(self, executor: int, command: Command) -> Future[None]:
        sent: Future[None] = Future()
        sent.set_result(self.workers[executor].command(self._start_id, command))
        return sent

    def next_status(self, executor: int) -> Future[TaskStatus]:
        return self._pollers.submit(self.workers[executor].next_status)

    def poll(self) -> None:
        pass

    def stop_continuous(self, *, abort: bool) -> None:
        if self._start_id and abort:
            self.close()
        self._start_id = None

    def _load(self, job: Job) -> None:
        self.workers = self.workers or [Worker(job) for _ in range(self.size)]
        for worker in self.workers:
            worker.hold(job.tables)
