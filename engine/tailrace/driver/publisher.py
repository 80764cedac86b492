"""The driver's side of the sinks: making a committed batch's output visible.

A stream calls `prepare`, commits, and calls `publish`. A bounded write has no checkpoint to commit
to, and calls `start`, `prepare` and `publish`.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial

from tailrace.checkpoint import migrated
from tailrace.checkpoint.records import Commit, Delivery, StagedFile
from tailrace.connectors.files import staging
from tailrace.connectors.files.spark_log import SPARK_LOG
from tailrace.connectors.files.spark_log_writer import SparkLogWriter
from tailrace.connectors.guard import UnknownOutput, WriterIdentity
from tailrace.connectors.registry import connector_of
from tailrace.dataflow.messages import Job, Parts, Pool, Report
from tailrace.dataflow.sinks import open_sinks
from tailrace.driver.guards import Guards
from tailrace.errors import (
    ExecutorLost,
    Fenced,
    QueryError,
    Refused,
    Unavailable,
    handling_records,
)
from tailrace.monitor.activity import Activity
from tailrace.monitor.parts import SINK
from tailrace.spec.paths import is_remote
from tailrace.storage.concurrency import MOST_AT_ONCE

FEW_FILES = MOST_AT_ONCE
"""Up to this many files are moved by the driver, which is quicker than calling executors."""


def empty_commit(batch: int = 0) -> Commit:
    return Commit(batch=batch, positions={}, state=[], key_encoding="")


def with_output(commit: Commit, job: Job, reports: Sequence[Report]) -> Commit:
    """Adds the files and parts that the executors have staged."""
    deliveries = {
        name: Delivery(connector=destination.spec.kind, parts=parts)
        for name, destination in job.destinations.items()
        if (parts := [part for report in reports for part in report.parts.get(name, ())])
    }
    staged = [file for report in reports for file in report.staged]
    return commit.model_copy(update={"staged": staged, "deliveries": deliveries})


class Publisher:
    def __init__(
        self,
        job: Job,
        pool: Pool,
        identity: WriterIdentity | None = None,
        activity: Activity | None = None,
    ) -> None:
        """Without an identity, no sink is checked for the output of earlier runs."""
        self._storage, self._pool, self.query = job.storage, pool, job.query
        self._kinds = {name: each.spec.kind for name, each in job.destinations.items()}
        self._connectors = {name: connector_of(each) for name, each in job.destinations.items()}
        self._folders = {
            name: job.storage.resolve(each.spec.files.path)
            for name, each in job.destinations.items()
            if each.spec.files
        }
        self._spark_logs = {
            url: SparkLogWriter(folder)
            for url in self._folders.values()
            if job.checkpoint.endswith(f"/{migrated.FOLDER}")
            and (folder := job.storage.open(url)).entries(SPARK_LOG)
        }
        self._guards = Guards(job, identity)
        self._sinks = open_sinks(job, self._guards.of_sinks)
        self._activity = activity or Activity()

    def start(self) -> None:
        """For a run with no checkpoint, before its executors write."""
        self.recover(empty_commit(), is_published=True)

    def recover(self, last: Commit, *, is_published: bool) -> None:
        """Abort unfinished writes, and refuse a sink that is not as the last commit expects."""
        with self._timing(self._kinds):
            self._guards.recover(last, is_published=is_published)
        for name, sink in self._sinks.items():
            with self._timing([name]):
                sink.recover()

    @handling_records()
    def prepare(self, commit: Commit) -> Commit:
        """The last chance for a sink to reject the batch. Returns the commit with its receipts."""
        with self._timing(self._folders_of(commit)):
            self._guards.prepare_folders(commit.staged)
            local = (file for file in commit.staged if not is_remote(file.url))
            if lost := next(staging.lost_files(local, self._storage), None):
                raise staging.unshared_folder_error(lost.url)
            staging.require_no_overwrite(commit.staged, self._storage)
        for name, delivery in commit.deliveries.items():
            with self._timing([name]):
                self._sinks[name].prepare(commit.batch, delivery.parts)
        return self._guards.with_receipts(commit)

    @handling_records()
    def publish(self, commit: Commit, reports: Sequence[Report]) -> None:
        """Publishes the batch that has just been run and prepared."""
        self._guards.follow(commit, is_published=False)
        with self._timing(self._folders_of(commit)):
            self._guards.claim_folders(commit.staged)
            self._publish_files([report.staged for report in reports])
            self._log_for_spark(commit)
        self._publish_deliveries(commit)
        self._guards.follow(commit, is_published=True)

    @handling_records()
    def publish_again(self, commit: Commit) -> None:
        """Publishes a batch that may be partly published already. Call `recover` first."""
        if lost := next(staging.lost_files(commit.staged, self._storage), None):
            raise QueryError(
                f"{lost.url}/{lost.staged_key} holds committed rows that may not have been "
                "published, but it is missing. Restore it. If a reader has already taken those "
                "rows, or to go on without them, create an empty file in its place, and delete the "
                "empty output file afterwards."
            )
        self._guards.claim_folders(commit.staged)
        staging.publish(commit.staged, self._storage)
        self._log_for_spark(commit)
        for name, delivery in commit.deliveries.items():
            if self._kinds.get(name) != delivery.connector:
                raise Refused(
                    f"Batch {commit.batch} is committed, but its rows may not have reached the "
                    f"{delivery.connector} sink named {name}, which the query no longer has. Run "
                    "it once with that sink and stop it cleanly. Then change the sinks."
                )
            with self._timing([name]), _advising_on_committed_rows(commit.batch):
                self._sinks[name].publish(commit.batch, delivery.parts)
        self._guards.follow(commit, is_published=True)

    def repair(self, last: Commit) -> None:
        """Writes a published batch again to sinks that have lost it. Call `recover` first."""
        for name, guard in self._guards.of_sinks.items():
            if self._guards.may_republish(name):
                self._sinks[name].publish(last.batch, last.deliveries[name].parts)
            if guard.unpublished:
                guard.follow(last, is_published=True)

    def discard_staged(self, published_batch: int) -> None:
        self._guards.tidy_folders(published_batch)

    def close(self) -> None:
        for sink in self._sinks.values():
            sink.close()

    def _publish_files(self, by_executor: Sequence[list[StagedFile]]) -> None:
        files, size = [file for own in by_executor for file in own], self._pool.size
        if size and len(files) > FEW_FILES:
            shares: list[list[StagedFile]] = [[] for _ in range(size)]
            for executor, own in enumerate(by_executor):
                shares[executor % size] += own  # The pool may have shrunk since the batch ran.
            moves = [partial(staging.publish, s, self._storage) if s else None for s in shares]
            with suppress(ExecutorLost):  # Moving a file twice is harmless.
                return self._pool.call(moves)
        return staging.publish(files, self._storage)

    def _log_for_spark(self, commit: Commit) -> None:
        for url, log in self._spark_logs.items():
            log.add(commit.batch - 1, [file.key for file in commit.staged if file.url == url])

    def _publish_deliveries(self, commit: Commit) -> None:
        by_executor: list[Parts] = [{} for _ in range(self._pool.size)]
        for name, delivery in commit.deliveries.items():
            if self._connectors[name].publishes_from_executors:
                for part in delivery.parts:
                    by_executor[part.executor].setdefault(name, []).append(part)
            else:
                with self._timing([name]):
                    self._sinks[name].publish(commit.batch, delivery.parts)
        if any(by_executor):
            with self._timing({name for parts in by_executor for name in parts}):
                self._pool.publish(commit.batch, by_executor)

    def _folders_of(self, commit: Commit) -> list[str]:
        """The sinks that have files in the commit. A DStream's folders have no name."""
        names = {url: name for name, url in self._folders.items()}
        return sorted({names.get(file.url, "files") for file in commit.staged})

    def _timing(self, names: Iterable[str]) -> AbstractContextManager[None]:
        # With no names, the time stays with whatever the driver was doing.
        keys = [f"{SINK}{name}" for name in names] or self._activity.current.parts
        outer = self._activity.current
        return self._activity.at(*keys, uses_sources=outer.uses_sources)


@contextmanager
def _advising_on_committed_rows(batch: int) -> Iterator[None]:
    """Adds advice for rows that are already committed. A sink's own advice, such as to change the
    query, assumes that they can be computed again."""
    try:
        yield
    except (Fenced, Unavailable, UnknownOutput):
        raise
    except QueryError as error:
        error.message = error.message.between(
            after=f"\nBatch {batch} is committed, so no change to the query reaches these rows. "
            "If the sink rejects them, let it take them for one run: lift its constraint or "
            "limit, or handle them in your function."
        )
        raise
