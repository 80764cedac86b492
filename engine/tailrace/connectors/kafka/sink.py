"""Writing to Kafka. Rows go into an open transaction and into the outbox at once. The transaction
commits after the batch has. If it does not, the outbox is sent again. Rows that the brokers take
too slowly for one transaction follow in others, each with a marker that says how far it got."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cached_property

import pyarrow as pa
from confluent_kafka import KafkaException, Producer

from tailrace.checkpoint.log import OWNERS, numbers_in, require_owner
from tailrace.checkpoint.records import Part
from tailrace.connectors.kafka.cluster import Cluster
from tailrace.connectors.kafka.encoders import Encoder
from tailrace.connectors.kafka.markers import KafkaMarkers
from tailrace.connectors.kafka.recovery import TASKS_AT_ONCE, checked_markers, recover
from tailrace.connectors.kafka.security import connect
from tailrace.connectors.kafka.sender import Interrupted, Sender, producer_settings
from tailrace.connectors.kafka.task_producer import TaskProducer, markers_of
from tailrace.connectors.outbox import OutboxWriter, read_outbox
from tailrace.connectors.protocols.sinks import Destination, Sink, SinkContext, Writer
from tailrace.errors import Refused
from tailrace.spec.connectors.kafka import KafkaSink


def check_sink(destination: Destination) -> None:
    options, name = destination.spec.options_as(KafkaSink), destination.spec.label
    Encoder(destination).check()
    brokers = connect(name, options, destination.storage)
    if options.topic:
        brokers.provide(options.topic, pretend=True)
    elif all(column.name != "topic" for column in destination.columns):
        raise Refused(f"The sink {name} needs kafka.topic.")
    settings = producer_settings(options, brokers)
    if options.guarantee == "exactlyOnce":
        KafkaMarkers(options, brokers).provide(pretend=True)
        settings["transactional.id"] = "unused"
    try:  # The properties are librdkafka's, and so is the judgement of their values.
        Producer(settings | {"bootstrap.servers": ""})
    except KafkaException as error:
        raise Refused(f"kafka.properties of the sink {name}: {error.args[0].str()}.") from None


def place_of(destination: Destination) -> str | None:
    """Without the brokers, whose addresses may change."""
    options, name = destination.spec.options_as(KafkaSink), destination.spec.label
    if options.guarantee != "exactlyOnce":
        return None
    markers = f", markers in {options.marker_topic}" if options.marker_topic else ""
    topics = f"the Kafka topic {options.topic}" if options.topic else "Kafka"
    return f"{topics} (sink {name}{markers})"


def open_sink(context: SinkContext) -> Sink:
    is_exact = context.spec.options_as(KafkaSink).guarantee == "exactlyOnce"
    return ExactlyOnce(context) if is_exact else AtLeastOnce(context)


class _Connected(Sink):
    def __init__(self, context: SinkContext) -> None:
        self.context, self._options = context, context.spec.options_as(KafkaSink)
        self.encode = Encoder(context).encode

    def recover(self) -> None:
        if self._options.topic:
            self._brokers.provide(self._options.topic)

    @cached_property
    def _brokers(self) -> Cluster:
        return connect(self.context.spec.label, self._options, self.context.storage)


class ExactlyOnce(_Connected):
    def __init__(self, context: SinkContext) -> None:
        super().__init__(context)
        self._producer: TaskProducer | None = None
        self._resent_batch: int | None = None
        self._epoch = max(numbers_in(context.checkpoint, OWNERS), default=0)

    def check_markers(self) -> None:
        markers = markers_of(self.context, self._brokers)
        if self._brokers.find([markers.topic]):
            checked_markers(self.context, self._brokers, markers)

    def recover(self) -> None:
        super().recover()
        recover(self.context, self._brokers)

    def writer(self, batch: int, task: int) -> Writer:
        if self._producer and (
            self._producer.open_batch is not None or self._producer.number != task
        ):
            self.close()
        return _Transaction(self, batch, task)

    def begin(self, batch: int, task: int) -> TaskProducer:
        self._producer = self._producer or self._new_producer(task)
        if self._producer.open_batch != batch:
            self._producer.begin(batch)
        return self._producer

    def publish(self, batch: int, parts: Sequence[Part]) -> None:
        if self._producer and self._producer.open_batch == batch:
            [part] = parts
            self._producer.deliver(batch, part)
            return
        # If it has failed before, small steps keep what gets through.
        in_steps, self._resent_batch = self._resent_batch == batch, batch
        with ThreadPoolExecutor(TASKS_AT_ONCE) as threads:
            list(threads.map(lambda part: self._send_again(batch, part, in_steps), parts))

    def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer:
            producer.sender.close()

    def _new_producer(self, task: int) -> TaskProducer:
        """A new producer fences the old one, so a replaced driver must not make any."""
        require_owner(self.context.checkpoint, self._epoch)
        return TaskProducer(self.context, self._brokers, task)

    def _send_again(self, batch: int, part: Part, in_steps: bool) -> None:
        producer = self._new_producer(part.executor)
        with closing(producer.sender):
            if producer.lacks(batch, part.value["markerBefore"]):
                producer.deliver(batch, part, in_steps=in_steps)


class _Transaction:
    def __init__(self, sink: ExactlyOnce, batch: int, task: int) -> None:
        self._sink, self._batch, self._task = sink, batch, task
        self._outbox = OutboxWriter(sink.context.checkpoint, batch)

    def write(self, rows: pa.Table) -> None:
        messages = self._sink.encode(rows)
        self._outbox.write(messages)
        self._do(lambda producer: producer.offer(messages))

    def finish(self) -> list[Part]:
        if not (parts := self._outbox.finish()):
            return []
        marker = self._do(lambda producer: producer.sender.flush()).marker
        assert marker is not None
        before = {"markerBefore": marker.batch}
        return [part.model_copy(update={"value": part.value | before}) for part in parts]

    def _do(self, action: Callable[[TaskProducer], None]) -> TaskProducer:
        """A producer that was fenced while it was idle, or has expired, is replaced on the spot."""
        try:
            action(producer := self._sink.begin(self._batch, self._task))
        except Interrupted:
            self._sink.close()
            producer = self._sink.begin(self._batch, self._task)
            for messages in read_outbox(self._sink.context.checkpoint, self._outbox.finish()):
                producer.offer(messages)
            producer.sender.flush()
        return producer


class AtLeastOnce(_Connected):
    """Its own writer: rows are visible at once, and have arrived before their batch commits."""

    writes_at_once = True
    _sender: Sender | None = None
    _is_flushed = True

    def writer(self, batch: int, task: int) -> Writer:
        if not self._is_flushed:
            self.close()
        return self

    def write(self, rows: pa.Table) -> None:
        self._sender = self._sender or Sender(
            self._options, self._brokers, is_urgent=self.context.is_continuous
        )
        self._is_flushed = False
        self._sender.send(self.encode(rows))

    def finish(self) -> list[Part]:
        if self._sender:
            self._sender.flush()
        self._is_flushed = True
        return []

    def publish(self, batch: int, parts: Sequence[Part]) -> None:
        """Only a run with the other guarantee leaves parts."""
        with closing(Sender(self._options, self._brokers)) as sender:
            for messages in read_outbox(self.context.checkpoint, parts):
                sender.send(messages)
            sender.flush()

    def close(self) -> None:
        sender, self._sender = self._sender, None
        if sender:
            sender.close()
