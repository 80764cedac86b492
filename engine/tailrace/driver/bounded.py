"""Scheduling the tasks of a bounded run, and publishing what they write."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import Self

from tailrace.checkpoint.records import Delivery, StagedFile
from tailrace.dataflow.blocks import Block, TaskOutput
from tailrace.dataflow.bounded import (
    Assignment,
    BoundedPool,
    BoundedTask,
    OpenPool,
    RunContext,
    SinkWrite,
    TaskResult,
)
from tailrace.driver.publisher import Publisher, empty_commit, with_output
from tailrace.errors import ExecutorLost, QueryError
from tailrace.operators.python.accumulators import Update

_TINY_STAGE_BYTES = 64 << 10
"""Up to this much input takes less time than a call to an executor."""


class BoundedRun:
    """Tasks run in this process until a stage is too large for that, and then on the executors."""

    def __init__(
        self,
        context: RunContext,
        local: OpenPool,
        remote: OpenPool,
        before_tasks: Callable[[], None],
    ) -> None:
        """`before_tasks` may raise, to cancel the run."""
        self._context, self._open_local, self._open_remote = context, local, remote
        self._before_tasks = before_tasks
        self._updates: list[Update] = []
        self._local: BoundedPool | None = None
        self._remote: BoundedPool | None = None
        self._holders: set[BoundedPool] = set()
        """The pools that have files with the output of the latest stage."""
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        with self._cleanup:
            if error is None:
                for update in self._updates:
                    update()
                for pool in self._holders:
                    # If an executor is lost now, reading its rows reports that.
                    with suppress(ExecutorLost):
                        self._call(pool, [], ends_run=True)

    def run(self, tasks: Sequence[BoundedTask], *, may_stop: bool = False) -> Iterator[TaskOutput]:
        self._holders.clear()
        if may_stop and not self._remote:  # The first rows of a large table need no executors.
            yield from self._outputs(self._local_pool(), tasks[:1])
            tasks = tasks[1:]
        yield from self._outputs(self._pool_for(tasks), tasks)

    def write(
        self, tasks: Sequence[BoundedTask], sink: SinkWrite, *, even_if_empty: bool
    ) -> list[StagedFile]:
        """No reader sees a row until all tasks have succeeded. Returns the files, if any."""
        pool, job = self._pool_for(tasks), sink.job
        self._holders.clear()
        with closing(Publisher(job, pool)) as publisher:
            publisher.start()
            try:
                # Each executor takes neighbouring tasks, since output is ordered by executor.
                waves = -(-len(tasks) // pool.size)
                for wave in range(waves):
                    self._before_tasks()
                    self._call(pool, tasks[wave::waves], sink=sink)
                writers = len(tasks[::waves])
                reports = [each.report for each in self._call(pool, [None] * writers, sink=sink)]
                commit = with_output(empty_commit(sink.batch), job, reports)
                for name, destination in job.destinations.items() if even_if_empty else ():
                    nothing = Delivery(connector=destination.spec.kind, parts=[])
                    commit.deliveries.setdefault(name, nothing)
                commit = publisher.prepare(commit)
            except Exception:
                with suppress(QueryError):
                    publisher.discard_staged(sink.batch)
                raise
            try:
                publisher.publish(commit, reports)
            except ExecutorLost:  # Some rows may be visible, so they must not be computed again.
                publisher.recover(commit, is_published=False)
                publisher.publish_again(commit)
        return commit.staged

    def _outputs(self, pool: BoundedPool, tasks: Sequence[BoundedTask]) -> Iterator[TaskOutput]:
        for start in range(0, len(tasks), pool.size):
            self._before_tasks()
            results = self._call(pool, tasks[start : start + pool.size])
            outputs = [result.output for result in results if result.output]
            if any(isinstance(output.split, Block) for output in outputs):
                self._holders.add(pool)
            yield from outputs

    def _pool_for(self, tasks: Sequence[BoundedTask]) -> BoundedPool:
        size, sizes = sum(task.input_bytes for task in tasks), self._context.sizes
        if size <= min(sizes.local, _TINY_STAGE_BYTES):
            return self._local_pool()
        if size > sizes.local and not self._remote:
            self._remote = self._cleanup.enter_context(self._open_remote())
        return self._remote or self._local_pool()

    def _local_pool(self) -> BoundedPool:
        self._local = self._local or self._cleanup.enter_context(self._open_local())
        return self._local

    def _call(
        self,
        pool: BoundedPool,
        tasks: Sequence[BoundedTask | None],
        *,
        sink: SinkWrite | None = None,
        ends_run: bool = False,
    ) -> list[TaskResult]:
        """Gives a task to each of the first executors. The rest stay idle."""
        idle = Assignment(context=self._context, is_local=pool is self._local, ends_run=ends_run)
        given = [replace(idle, executor=n, task=task, sink=sink) for n, task in enumerate(tasks)]
        given += [idle] * (pool.size - len(given))
        results: list[TaskResult] = pool.compute(given, pool.poll)
        for result in results:
            sys.stderr.write(result.report.printed)
            self._updates += result.accumulator_updates
            if result.output:
                result.output.own()
        return results
