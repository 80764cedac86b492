"""The driver's side of the sinks: making a committed batch's output visible."""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from tailrace.checkpoint.records import Commit, Delivery
from tailrace.connectors.files import staging
from tailrace.connectors.guard import Author, UnknownOutput
from tailrace.connectors.registry import sink_connector
from tailrace.dataflow.messages import Job, Parts, Pool, Report
from tailrace.driver.guards import Guards
from tailrace.errors import Fenced, QueryError, Refused, Unavailable, handling_records
from tailrace.executor.sinks import open_sinks
from tailrace.spec.paths import is_remote


class Publisher:
    def __init__(self, job: Job, pool: Pool, author: Author | None) -> None:
        self._storage, self._pool = job.storage, pool
        self._kinds = {name: each.spec.kind for name, each in job.destinations.items()}
        self._folders = {n: d.spec.files.path for n, d in job.destinations.items() if d.spec.files}
        self._guards = Guards(job, author)
        self._sinks = open_sinks(job, self._guards.of_sinks)
        self._seconds: dict[str, float] = {}

    def deliveries(self, reports: Sequence[Report]) -> dict[str, Delivery]:
        return {
            name: Delivery(connector=kind, parts=parts)
            for name, kind in self._kinds.items()
            if (parts := [part for report in reports for part in report.parts.get(name, ())])
        }

    @handling_records()
    def prepare(self, commit: Commit) -> Commit:
        """Returns it with its receipts."""
        self._guards.prepare_folders(commit.staged)
        local = (file for file in commit.staged if not is_remote(file.url))
        if lost := next(staging.lost_files(local, self._storage), None):
            raise staging.not_shared(lost.url)
        staging.require_free(commit.staged, self._storage)
        for name, delivery in commit.deliveries.items():
            with self._timing([name]):
                self._sinks[name].prepare(commit.batch, delivery.parts)
        return self._guards.with_receipts(commit)

    @handling_records()
    def publish(self, commit: Commit) -> None:
        """For the batch that has just been run and prepared."""
        self._guards.follow(commit, is_published=False)
        urls = {file.url for file in commit.staged}
        with self._timing(
            [n for n, p in self._folders.items() if self._storage.resolve(p) in urls]
        ):
            self._guards.claim_folders(commit.staged)
            staging.publish(commit.staged, self._storage)
        by_lane: list[Parts] = [{} for _ in range(self._pool.size)]
        for name, delivery in commit.deliveries.items():
            if sink_connector(delivery.connector).publishes_from_executors:
                for part in delivery.parts:
                    by_lane[part.lane].setdefault(name, []).append(part)
            else:
                with self._timing([name]):
                    self._sinks[name].publish(commit.batch, delivery.parts)
        if any(by_lane):
            with self._timing({name for parts in by_lane for name in parts}):
                self._pool.publish(commit.batch, by_lane)
        self._guards.follow(commit, is_published=True)

    def take_seconds(self) -> dict[str, float]:
        """What each sink has taken since this was last asked."""
        seconds, self._seconds = self._seconds, {}
        return seconds

    def recover(self, last: Commit, *, is_published: bool) -> None:
        """Refuses to go on if a destination is not as the last commit expects."""
        self._guards.recover(last, is_published=is_published)
        for sink in self._sinks.values():
            sink.recover()
        if is_published:
            for name, guard in self._guards.of_sinks.items():
                if self._guards.may_republish(name):
                    self._sinks[name].publish(last.batch, last.deliveries[name].parts)
                if guard.owed:
                    guard.follow(last, is_published=True)

    @handling_records()
    def publish_again(self, commit: Commit) -> None:
        """For a batch that any part of, or all, may have been published already."""
        if lost := next(staging.lost_files(commit.staged, self._storage), None):
            raise QueryError(
                f"{lost.url}/{lost.draft} holds committed rows that may not have been published, "
                "but it is missing. Restore it. If a reader has already taken those rows, or to go "
                "on without them, create an empty file in its place, and delete the empty output "
                "file afterwards."
            )
        self._guards.claim_folders(commit.staged)
        staging.publish(commit.staged, self._storage)
        for name, delivery in commit.deliveries.items():
            if self._kinds.get(name) != delivery.connector:
                raise Refused(
                    f"Batch {commit.batch} is committed, but its rows may not have reached the "
                    f"{delivery.connector} sink named {name}, which the query no longer has. Run "
                    "it once with that sink and stop it cleanly. Then change the sinks."
                )
            with _committed(commit.batch):
                self._sinks[name].publish(commit.batch, delivery.parts)
        self._guards.follow(commit, is_published=True)

    def discard_drafts(self, published_batch: int) -> None:
        self._guards.tidy_folders(published_batch)

    def close(self) -> None:
        for sink in self._sinks.values():
            sink.close()

    @contextmanager
    def _timing(self, names: Collection[str]) -> Iterator[None]:
        began = time.perf_counter()
        yield
        for name in names:
            share = (time.perf_counter() - began) / len(names)
            self._seconds[name] = self._seconds.get(name, 0) + share


@contextmanager
def _committed(batch: int) -> Iterator[None]:
    """A sink's own advice is for rows that can still be computed again."""
    try:
        yield
    except (Fenced, Unavailable, UnknownOutput):
        raise
    except QueryError as error:
        error.args = (
            f"{error}\nBatch {batch} is committed, so no change to the query reaches these rows. "
            "If the sink rejects them, let it take them for one run: lift its constraint or "
            "limit, or handle them in your function.",
        )
        raise
