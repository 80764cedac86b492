"""The transactional producer of one task, which is one executor's part of every batch.

Whoever takes over a task's transactional id first fences its last user, and then reads its marker.
"""

import pyarrow as pa

from tailrace.checkpoint.log import numbered
from tailrace.checkpoint.records import Part
from tailrace.connectors.kafka.cluster import Cluster
from tailrace.connectors.kafka.markers import Found, KafkaMarkers, MarkerValue
from tailrace.connectors.kafka.sender import TransactionalSender
from tailrace.connectors.outbox import read_outbox
from tailrace.connectors.protocols.sinks import SinkContext
from tailrace.errors import QueryError, Unavailable
from tailrace.spec.connectors.kafka import KafkaSink

CLAIM = "run"
"""In place of a task's number, for the marker that says which run owns the transactional ids."""


def notes_folder(context: SinkContext) -> str:
    """It lists the tasks that have ever been used, for recovery to fence."""
    return f"sinks/{context.spec.label}/lanes"


def moving_note(context: SinkContext) -> str:
    """It exists once the sink's markers have moved to the successor of their topic."""
    return f"sinks/{context.spec.label}/moved/to-{context.spec.options_as(KafkaSink).topic or ''}"[
        :250
    ]


def markers_of(context: SinkContext, brokers: Cluster) -> KafkaMarkers:
    has_moved = context.checkpoint.stat(moving_note(context)) is not None
    return KafkaMarkers(context.spec.options_as(KafkaSink), brokers, has_moved=has_moved)


def transactional_id(context: SinkContext, task: int | str) -> str:
    return f"tailrace-{context.query_id}-{context.spec.label}-{task}"


def fence(context: SinkContext, brokers: Cluster, task: int | str) -> TransactionalSender:
    """A transaction that was left open is aborted, and one that is committing is waited for."""
    return TransactionalSender(
        context.spec.options_as(KafkaSink), brokers, transactional_id(context, task)
    )


class TaskProducer:
    def __init__(self, context: SinkContext, brokers: Cluster, number: int) -> None:
        self.number, self._context, self._id = number, context, transactional_id(context, number)
        self._markers = markers_of(context, brokers)
        context.checkpoint.put(numbered(notes_folder(context), number), b"")
        self.sender = fence(context, brokers, number)
        self.marker = self._read()
        self.open_batch: int | None = None
        self._sent_rows = 0

    def begin(self, batch: int) -> None:
        """For a batch that has not committed."""
        if self.marker is None:  # From here on, a missing marker is known to be a lost one.
            self.sender.begin()
            self._commit(MarkerValue(0))
            self._read()  # A run that began meanwhile did not know of this producer.
        self.open_batch, self._sent_rows = batch, 0
        self.sender.begin()

    def offer(self, messages: pa.Table) -> None:
        """What the open transaction has no time for is left to `deliver`."""
        self._sent_rows += (taken := self.sender.send(messages))
        if taken < len(messages):
            self.sender.check(messages[taken:])

    def lacks(self, batch: int, marker_before: int) -> bool:
        """Whether a committed batch has yet to be delivered, or some of it."""
        if self.marker is None or self.marker.batch < marker_before:
            raise QueryError(
                f"The topic {self._markers.topic} has lost the marker {self._id}, so there is no "
                f"telling whether batch {batch} has reached Kafka. If the sink's markerTopic or "
                "topic was changed, change it back. Or run once with its guarantee set to "
                "atLeastOnce, which sends that batch again and may repeat its rows."
            )
        return self.marker.batch <= batch and self.marker != MarkerValue(batch)

    def deliver(self, batch: int, part: Part, *, in_steps: bool = False) -> None:
        """Commits the task's rows of a committed batch, in as many transactions as it takes."""
        assert self.marker is not None
        if self.open_batch != batch:
            self._sent_rows = (self.marker.rows or 0) if self.marker.batch == batch else 0
            self.sender.begin(is_brief=in_steps)
        is_sent, first = self._sent_rows == part.value["rows"], 0
        for messages in () if is_sent else read_outbox(self._context.checkpoint, [part]):
            while len(unsent := messages[self._sent_rows - first :]):
                self._sent_rows += (taken := self.sender.send(unsent))
                if taken < len(unsent):
                    self._commit(MarkerValue(batch, self._sent_rows))
                    self.sender.begin(is_brief=in_steps)
            first += len(messages)
        self._commit(MarkerValue(batch))
        self.open_batch = None

    def _commit(self, progress: MarkerValue) -> None:
        guard = self._context.guard
        marker = guard.marker(progress.batch) if guard else self._context.signature
        headers = self._markers.headers(marker)
        self.sender.commit(self._markers.topic, self._id, str(progress), headers)
        self.marker = progress

    def _read(self) -> MarkerValue | None:
        """Raises if another run has claimed the transactional ids."""
        claim, own = transactional_id(self._context, CLAIM), self._context.signature

        def is_own(found: Found, key: str) -> bool:
            return not own or found[key].marker.run_id == own.run_id

        found = self._markers.read(lambda f: self._id in f and (claim in f or is_own(f, self._id)))
        if claim in found and not is_own(found, claim):
            raise Unavailable(f"Another run of this query has written to {self._markers.topic}.")
        return found[self._id].progress if self._id in found else None
