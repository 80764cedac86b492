"""A driver's hold on its checkpoint: recovering from it, committing to it and tidying it."""

from collections.abc import Callable, Sequence
from functools import partial

from tailrace.checkpoint.blobs import map_blobs, read_blob
from tailrace.checkpoint.cleanup import RETAINED_BATCHES, CleanupFailed, clean_checkpoint, discard
from tailrace.checkpoint.history import read_history
from tailrace.checkpoint.records import Commit, Offsets, Shape
from tailrace.dataflow.messages import Report
from tailrace.driver.publisher import Publisher
from tailrace.driver.reports import unstored
from tailrace.driver.startup.compatibility import require_compatible
from tailrace.driver.startup.launch import Launch
from tailrace.driver.startup.takeover import take_over
from tailrace.errors import Fenced, QueryError
from tailrace.monitor.notices import Notices
from tailrace.storage.together import together

CLEAN_EVERY_BATCHES = 10


class Committer:
    def __init__(
        self, launch: Launch, shape: Shape, starting_point: Callable[[], Commit], notices: Notices
    ) -> None:
        """Takes ownership, unless the query does not fit the checkpoint."""
        self.log, self.metadata = take_over(launch, shape, starting_point)
        self._store, self._shape, self._notices = self.log.store, shape, notices
        self._together = partial(together, is_remote=self._store.is_remote)
        self.cleanup_failures = 0
        self._retained: tuple[Commit, ...] = ()
        self._published: tuple[Commit, ...] = ()
        """The retained commits when the last was published, which is all that `tidy` looks at."""
        self._tidied_batch = 0

    @property
    def last(self) -> Commit:
        return self._retained[-1]

    @property
    def is_untidy(self) -> bool:
        batch = self._published[-1].batch if self._published else 0
        return batch // CLEAN_EVERY_BATCHES > self._tidied_batch // CLEAN_EVERY_BATCHES

    def recover(self, publisher: Publisher) -> Offsets | None:
        """Finish what the last commit began, and return the batch to replay, if there is one."""
        store = self._store
        try:
            history = read_history(store, self.metadata)
            if not self._retained:
                blobs, self._tidied_batch = history.commit.blobs(), history.commit.batch
                map_blobs(lambda b: len(read_blob(store, b)), blobs, is_remote=store.is_remote)
        finally:  # What looks like damage may be a newer owner's cleanup.
            self.log.require_owner()
        saved = self.metadata.as_of(history.commit).shape
        require_compatible(store.url, saved, self._shape)
        self.log.resume(history.commit)
        if not self._retained or self.last.batch != history.commit.batch:
            self._retained = (history.commit.model_copy(update={"layout": saved.operators}),)
        publisher.recover(self.last, is_published=history.sealed)
        if not history.sealed:
            publisher.publish_again(self.last)
            self._seal_output()
        else:
            publisher.repair(self.last)
        self._published = self._retained
        return history.pending

    def commit(self, commit: Commit, publisher: Publisher, results: Sequence[Report]) -> None:
        self.log.require_recent_owner()
        self._together(*(partial(self._store.put, *file) for file in unstored(results).items()))
        commit = publisher.prepare(commit)
        if commit.deliveries:  # A sink may have taken long.
            self.log.require_recent_owner()
        self.log.commit(commit)
        spent = [blob.key for blob in self.last.output_blobs()]
        self._retained = (*self._retained, commit)[-RETAINED_BATCHES:]
        publisher.publish(commit, results)
        discard_spent = partial(self.cleaning, partial(discard, self._store, spent))
        self._together(self._seal_output, *[discard_spent] * bool(spent))
        self._published = self._retained

    def tidy(self, publisher: Publisher, *, now: bool = False) -> None:
        """Safe on another thread, while later batches run, commit or are recovered."""
        if (now or self.is_untidy) and (retained := self._published):
            self._tidied_batch = batch = retained[-1].batch
            self._together(
                partial(self.cleaning, partial(clean_checkpoint, self.log, retained), QueryError),
                partial(self.cleaning, partial(publisher.discard_drafts, batch), QueryError),
            )

    def cleaning(self, action: Callable[[], None], borne: type[QueryError] = CleanupFailed) -> None:
        """What the action fails to delete is found again by a later cleanup."""
        try:
            action()
        except Fenced:
            raise
        except borne as error:
            self.cleanup_failures += 1
            self._notices.warn(
                f"{error} Batches go on, but old files pile up until they can be deleted.",
                "cleanup",
            )

    def close(self, publisher: Publisher) -> None:
        # A stop during a sink's outage leaves the rest to the next run.
        if self._published and self._published is self._retained:
            self.tidy(publisher, now=True)
            if self.last.batch and not self.last.has_output:
                self.log.seal(self.last.batch)

    def _seal_output(self) -> None:
        if self.last.has_output:
            self.log.seal(self.last.batch)
