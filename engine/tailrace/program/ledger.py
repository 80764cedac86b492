"""A driver's hold on its checkpoint: recovering from it, committing to it and tidying it."""

import uuid
from collections.abc import Callable
from functools import partial

from tailrace.checkpoint.blobs import map_blobs, read_blob
from tailrace.checkpoint.cleanup import RETAINED_BATCHES, clean_checkpoint
from tailrace.checkpoint.log import (
    METADATA,
    Log,
    Overtaken,
    read_beginning,
    read_history,
    read_record,
)
from tailrace.checkpoint.records import Commit, Metadata, Offsets, Shape
from tailrace.checkpoint.restoring import read_past, restore
from tailrace.program.compatibility import is_compatible, require_compatible
from tailrace.program.launch import Launch
from tailrace.program.publishing import Publisher
from tailrace.storage.together import together

CLEAN_EVERY_BATCHES = 10


class Ledger:
    def __init__(self, launch: Launch, shape: Shape, starting_point: Callable[[], Commit]) -> None:
        """Takes ownership, unless the query does not fit the checkpoint."""
        self._store = store = launch.storage.open(launch.checkpoint)
        self._together = partial(together, is_remote=store.is_remote)
        past = read_past(launch.storage, launch.checkpoint, launch.savepoint)
        if past.binding:
            require_compatible(past.url, past.binding.shape, shape)
        saved = past.metadata
        fits = saved and is_compatible(saved.shape, shape) and saved.schemas == launch.schemas
        start = None if past.binding or fits else _keeping_positions(starting_point(), saved, shape)
        self.log = Log(store)
        _, (found, begun) = self._together(self.log.require_fencing, lambda: read_beginning(store))
        if past.savepoint:
            found = restore(self.log, launch.storage, past.url)
        elif start and not begun:
            # Until a batch is logged anything may change, so that a wrong first try costs nothing.
            found = _new_metadata(launch, shape, start)
            try:
                self.log.begin(found, replacing=saved is not None)
            except Overtaken:
                found = None
        self.metadata: Metadata = found or read_record(store, METADATA, Metadata)
        require_compatible(launch.checkpoint, self.metadata.shape, shape)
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
        if not self._retained or self.last.batch != history.commit.batch:
            self._retained = (history.commit,)
        publisher.recover()
        if not history.sealed:
            publisher.publish_again(self.last)
            self._seal_output()
        self._published = self._retained
        return history.pending

    def commit(self, commit: Commit, publisher: Publisher, unstored: dict[str, bytes]) -> None:
        self._together(*(partial(self._store.put, *file) for file in unstored.items()))
        publisher.prepare(commit)
        self.log.commit(commit)
        spent = [blob.key for blob in self.last.output_blobs()]
        self._retained = (*self._retained, commit)[-RETAINED_BATCHES:]
        publisher.publish(commit)
        self._together(self._seal_output, *[partial(self._store.delete, spent)] * bool(spent))
        self._published = self._retained

    def tidy(self, publisher: Publisher, *, now: bool = False) -> None:
        """Safe on another thread, while later batches run, commit or are recovered."""
        if (now or self.is_untidy) and (retained := self._published):
            self._tidied_batch = batch = retained[-1].batch
            self._together(
                partial(clean_checkpoint, self.log, retained),
                partial(publisher.discard_drafts, batch),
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


def _new_metadata(launch: Launch, shape: Shape, start: Commit) -> Metadata:
    return Metadata(
        query_id=uuid.uuid4().hex,
        shape=shape,
        start=start,
        schemas=launch.schemas,
        lags_ms=[stage.lag_ms for stage in launch.query.stages for _ in stage.inlets],
        names=launch.query.user_names,
    )


def _keeping_positions(start: Commit, saved: Metadata | None, shape: Shape) -> Commit:
    """A source that an earlier try began at `latest` must not skip what has come since."""
    kept = {
        name: saved.start.positions[name]
        for name, source in shape.sources.items()
        if saved and saved.shape.sources.get(name) == source
    }
    return start.model_copy(update={"positions": start.positions | kept})
