"""The Kafka sink's recovery: claim the transactional ids, fence them, and check their markers.

Copies of a checkpoint have the same ids. Each copy claims them again when it finds the other's
claim, until one has delivered a batch. That stops the other.
"""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

from tailrace.checkpoint.log import numbers_in
from tailrace.checkpoint.records import Marker
from tailrace.connectors.guard import Guard
from tailrace.connectors.kafka.cluster import Cluster
from tailrace.connectors.kafka.markers import Found, KafkaMarkers
from tailrace.connectors.kafka.sender import TransactionalSender
from tailrace.connectors.kafka.task_producer import (
    CLAIM,
    fence,
    markers_of,
    moving_note,
    notes_folder,
    transactional_id,
)
from tailrace.connectors.protocols.sinks import SinkContext
from tailrace.spec.connectors.kafka import KafkaSink

TASKS_AT_ONCE = 16


def recover(context: SinkContext, brokers: Cluster) -> None:
    markers = markers_of(context, brokers)
    markers.provide()
    if successor := markers.successor():
        _move(context, brokers, markers, successor)
    _take_over(context, brokers, successor or markers)


def _move(context: SinkContext, brokers: Cluster, old: KafkaMarkers, new: KafkaMarkers) -> None:
    """The query's markers are copied once, together with its first claim in the new topic."""
    claim = transactional_id(context, CLAIM)

    def is_copied() -> bool:
        return claim in new.read(lambda found: claim in found)

    if not is_copied():
        _take_over(context, brokers, old)
        with closing(fence(context, brokers, CLAIM)) as sender:
            if not is_copied():  # By another copy of the checkpoint, before it was fenced.
                found = old.read(lambda _: False)
                sender.begin()
                for key, each in found.items():
                    if key == transactional_id(context, each.task) != claim and each.is_for_topic:
                        sender.mark(new.topic, key, str(each.progress), new.headers(each.marker))
                _claim(context, sender, new)
    context.checkpoint.put(moving_note(context), b"")


def _claim(context: SinkContext, sender: TransactionalSender, markers: KafkaMarkers) -> None:
    headers = markers.headers(context.signature)
    sender.commit(markers.topic, transactional_id(context, CLAIM), "0", headers)


def _take_over(context: SinkContext, brokers: Cluster, markers: KafkaMarkers) -> None:
    if guard := context.guard:
        with closing(fence(context, brokers, CLAIM)) as sender:
            sender.begin()
            _claim(context, sender, markers)
    fenced = set(map(str, numbers_in(context.checkpoint, notes_folder(context))))
    _fence_all(context, brokers, fenced)
    while guard:
        found = checked_markers(context, brokers, markers)
        own = {
            each.task for key, each in found.items() if key == transactional_id(context, each.task)
        }
        if not (others := own - fenced - {CLAIM}):  # Tasks that only another copy has used.
            return
        _fence_all(context, brokers, others)
        fenced |= others


def checked_markers(context: SinkContext, brokers: Cluster, markers: KafkaMarkers) -> Found:
    options, guard = context.spec.options_as(KafkaSink), context.guard
    assert guard
    found = markers.read(partial(_reaches_back, context, guard))
    has_rows = partial(_has_rows, brokers, options.topic)
    guard.check(_delivered(context, found), has_rows, may_empty=True)
    return found


def _fence_all(context: SinkContext, brokers: Cluster, tasks: Iterable[str]) -> None:
    with ThreadPoolExecutor(TASKS_AT_ONCE) as threads:
        list(threads.map(lambda task: fence(context, brokers, task).close(), tasks))


def _delivered(context: SinkContext, found: Found) -> list[Marker]:
    return [
        each.marker
        for each in found.values()
        if each.marker.batch and each.is_for_topic
        if each.sink == context.spec.label or each.marker.query_id != context.query_id
    ]


def _reaches_back(context: SinkContext, guard: Guard, found: Found) -> bool:
    """What came before the query's last batch has been checked by an earlier start."""
    own = filter(guard.is_own, _delivered(context, found))
    return any(marker.batch >= guard.last_batch > 0 for marker in own)


def _has_rows(brokers: Cluster, topic: str | None, query_id: str, after: int) -> bool:
    if topic is None:
        return True
    described = brokers.describe([topic])
    return brokers.offsets(described, earliest=True) != brokers.offsets(described, earliest=False)
