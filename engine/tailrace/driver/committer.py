"""The driver's use of its checkpoint: recovering from it, committing to it and cleaning it up."""

from collections.abc import Callable, Sequence
from functools import partial

from tailrace.checkpoint.cleanup import RETAINED_BATCHES, CleanupFailed, clean_checkpoint, discard
from tailrace.checkpoint.history import read_history
from tailrace.checkpoint.log import CheckpointLog
from tailrace.checkpoint.records import Commit, Metadata, Offsets, QueryShape
from tailrace.checkpoint.waypoints import thin_waypoints, write_waypoint
from tailrace.dataflow.messages import Pool, Report
from tailrace.driver import verification
from tailrace.driver.publisher import Publisher
from tailrace.driver.rebuild.history import waypoint_gap_ms, waypoint_of
from tailrace.driver.reports import pending_state_files
from tailrace.driver.startup.compatibility import require_compatible
from tailrace.errors import Fenced, QueryError
from tailrace.monitor.notices import Notices
from tailrace.storage import Storage
from tailrace.storage.concurrency import run_concurrently

CLEAN_EVERY_BATCHES = 10


class Committer:
    def __init__(
        self,
        log: CheckpointLog,
        metadata: Metadata,
        shape: QueryShape,
        publisher: Publisher,
        notices: Notices,
    ) -> None:
        self._log, self._store, self.metadata, self._shape = log, log.store, metadata, shape
        self._publisher, self._notices = publisher, notices
        self._together = partial(run_concurrently, is_remote=self._store.is_remote)
        self.cleanup_failures = 0
        self.is_verified = False
        """Whether this run has found the files of its first commit intact."""
        self._retained: tuple[Commit, ...] = ()
        self._published: tuple[Commit, ...] = ()
        """`_retained` at the time of the last publish. Cleanup reads only this."""
        self._cleaned_batch = self._waypoint_ms = 0

    @property
    def last(self) -> Commit:
        return self._retained[-1]

    def recover(self) -> Offsets | None:
        """Returns the batch to replay, if any. It also finishes publishing the last commit, unless
        that must wait for `verify_state`."""
        try:
            history = read_history(self._store, self.metadata)
            if not self.is_verified:
                self._cleaned_batch = history.commit.batch
                self.is_verified = verification.verify_on_driver(self._store, history.commit)
        finally:  # What looks like damage may be a newer owner's cleanup.
            self._log.require_owner()
        saved = self.metadata.as_of(history.commit).shape
        match = require_compatible(self._store.url, saved, self._shape)
        self._schema = None if match.schema == self.metadata.shape.state else match.schema
        self._log.resume(history.commit)
        if not self._retained or self.last.batch != history.commit.batch:
            # A source that has been added has no position in the commits so far.
            starts = {name: self.metadata.start.positions[name] for name in self._shape.sources}
            positions = {"positions": starts | history.commit.positions}
            self._retained = (match.applied(history.commit).model_copy(update=positions),)
        self._was_sealed = history.sealed
        self._publisher.recover(self.last, is_published=history.sealed)
        if self.is_verified:
            self._finish_publishing()
        if not (pending := history.pending):
            return None
        inputs = {
            name: part for name, part in pending.inputs.items() if name in self._shape.sources
        }
        return pending.model_copy(update={"inputs": inputs})

    def verify_state(self, pool: Pool, storage: Storage) -> None:
        """Finishes the first recovery, once there are executors to check the state."""
        if self.is_verified:
            return
        try:
            verification.verify_on_executors(pool, storage, self._store.url, self.last)
        finally:
            self._log.require_owner()
        self.is_verified = True
        self._finish_publishing()

    def commit(self, commit: Commit, reports: Sequence[Report]) -> None:
        """Store what the commit names, create it, publish its output, and seal it."""
        self._log.require_recent_owner()
        self._together(
            *(partial(self._store.put, *file) for file in pending_state_files(reports).items())
        )
        notes = {
            "state_schema": self._schema,
            "handover_id": self.last.handover_id,
            "former_sources": sorted(commit.positions.keys() - self._shape.sources.keys()),
        }
        commit = commit.model_copy(update=notes)
        commit = self._publisher.prepare(commit)
        if commit.deliveries:  # A sink may have taken long to prepare.
            self._log.require_recent_owner()
        self._log.commit(commit)
        old_output = [blob.key for blob in self.last.output_blobs()]
        self._retained = (*self._retained, commit)[-RETAINED_BATCHES:]
        self._publisher.publish(commit, reports)
        writes: list[Callable[[], None]] = [self._seal_output]
        if self._is_waypoint(commit):
            writes.append(
                partial(self.try_cleanup, partial(self._note_waypoint, commit), QueryError)
            )
        if old_output:
            writes.append(lambda: self.try_cleanup(partial(discard, self._store, old_output)))
        self._together(*writes)
        self._published = self._retained

    def clean_up(self, *, now: bool = False) -> None:
        """Runs every few batches. It is safe at any point of a later batch or recovery."""
        if not (retained := self._published):
            return
        batch = retained[-1].batch
        if now or batch // CLEAN_EVERY_BATCHES > self._cleaned_batch // CLEAN_EVERY_BATCHES:
            self._cleaned_batch = batch
            actions = (
                partial(clean_checkpoint, self._log, retained),
                partial(self._publisher.discard_staged, batch),
                *[partial(thin_waypoints, self._store)] * bool(self._waypoint_ms),
            )
            self._together(*(partial(self.try_cleanup, each, QueryError) for each in actions))

    def try_cleanup(
        self, action: Callable[[], None], tolerated: type[QueryError] = CleanupFailed
    ) -> None:
        """Ignores a failure to delete, since a later cleanup tries again."""
        try:
            action()
        except Fenced:
            raise
        except tolerated as error:
            self.cleanup_failures += 1
            self._notices.warn(
                f"{error} Batches go on, but old files pile up until they can be deleted.",
                "cleanup",
            )

    def close(self) -> None:
        # If the query stops before its last commit is published, the next run finishes that.
        if self._published and self._published is self._retained:
            self.clean_up(now=True)
            if self.last.batch and not self.last.has_output:
                self._log.seal(self.last.batch)

    def _is_waypoint(self, commit: Commit) -> bool:
        query = self._publisher.query
        is_replayable = any(source.connector.replay for source in query.sources.values())
        is_due = _reached_ms(commit) >= self._waypoint_ms + waypoint_gap_ms(query)
        return is_due and is_replayable and bool(query.sink_plans)

    def _note_waypoint(self, commit: Commit) -> None:
        self._waypoint_ms = _reached_ms(commit)
        write_waypoint(self._store, self._waypoint_ms, waypoint_of(self._publisher.query, commit))

    def _finish_publishing(self) -> None:
        if self._was_sealed:
            self._publisher.repair(self.last)
        else:
            self._publisher.publish_again(self.last)
            self._seal_output()
        self._published = self._retained

    def _seal_output(self) -> None:
        if self.last.has_output:
            self._log.seal(self.last.batch)


def _reached_ms(commit: Commit) -> int:
    return max((times.greatest or 0 for times in commit.event_times.values()), default=0)
