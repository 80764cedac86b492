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
from tailrace.connectors.kafka.lane import Lane, markers_of
from tailrace.connectors.kafka.markers import Markers
from tailrace.connectors.kafka.recovery import LANES_AT_ONCE, checked_markers, recover
from tailrace.connectors.kafka.security import connect
from tailrace.connectors.kafka.sender import Interrupted, Sender, producer_settings
from tailrace.connectors.kafka.values import Encoder
from tailrace.connectors.outbox import OutboxWriter, read_outbox
from tailrace.connectors.protocols.sinks import Destination, Sink, SinkContext, Writer
from tailrace.errors import Refused
from tailrace.spec.connectors.kafka import KafkaSink


def check_sink(destination: Destination) -> None:
    options, name = destination.spec.options_as(KafkaSink), destination.spec.label
    Encoder(destination).check()
    brokers = connect(name, options, destination.storage)
    if options.topic:
        brokers.describe([options.topic])
    elif all(column.name != "topic" for column in destination.columns):
        raise Refused(f"The sink {name} needs kafka.topic.")
    settings = producer_settings(options, brokers)
    if options.guarantee == "exactlyOnce":
        Markers(options, brokers).provide(pretend=True)
        settings["transactional.id"] = "unused"
    try:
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

    @cached_property
    def _brokers(self) -> Cluster:
        return connect(self.context.spec.label, self._options, self.context.storage)


class ExactlyOnce(_Connected):
    def __init__(self, context: SinkContext) -> None:
        super().__init__(context)
        self._lane: Lane | None = None
        self._resent_batch: int | None = None
        self._epoch = max(numbers_in(context.checkpoint, OWNERS), default=0)

    def check_markers(self) -> None:
        markers = markers_of(self.context, self._brokers)
        if self._brokers.find([markers.topic]):
            checked_markers(self.context, self._brokers, markers)

    def recover(self) -> None:
        recover(self.context, self._brokers)

    def writer(self, batch: int, lane: int) -> Writer:
        if self._lane and (self._lane.open_batch is not None or self._lane.number != lane):
            self.close()
        return _Transaction(self, batch, lane)

    def begin(self, batch: int, number: int) -> Lane:
        self._lane = self._lane or self._take(number)
        if self._lane.open_batch != batch:
            self._lane.begin(batch)
        return self._lane

    def publish(self, batch: int, parts: Sequence[Part]) -> None:
        if self._lane and self._lane.open_batch == batch:
            [part] = parts
            self._lane.deliver(batch, part)
            return
        # If it has failed before, small steps keep what gets through.
        in_steps, self._resent_batch = self._resent_batch == batch, batch
        with ThreadPoolExecutor(LANES_AT_ONCE) as threads:
            list(threads.map(lambda part: self._send_again(batch, part, in_steps), parts))

    def close(self) -> None:
        lane, self._lane = self._lane, None
        if lane:
            lane.sender.close()

    def _take(self, number: int) -> Lane:
        """The last to take a lane wins it, so a replaced driver and its executors must not."""
        require_owner(self.context.checkpoint, self._epoch)
        return Lane(self.context, self._brokers, number)

    def _send_again(self, batch: int, part: Part, in_steps: bool) -> None:
        lane = self._take(part.lane)
        with closing(lane.sender):
            if lane.lacks(batch, part.value["markerBefore"]):
                lane.deliver(batch, part, in_steps=in_steps)


class _Transaction:
    def __init__(self, sink: ExactlyOnce, batch: int, lane: int) -> None:
        self._sink, self._batch, self._number = sink, batch, lane
        self._outbox = OutboxWriter(sink.context.checkpoint, batch)

    def write(self, rows: pa.Table) -> None:
        messages = self._sink.encode(rows)
        self._outbox.write(messages)
        self._do(lambda lane: lane.offer(messages))

    def finish(self) -> list[Part]:
        if not (parts := self._outbox.finish()):
            return []
        marker = self._do(lambda lane: lane.sender.flush()).marker
        assert marker is not None
        before = {"markerBefore": marker.batch}
        return [part.model_copy(update={"value": part.value | before}) for part in parts]

    def _do(self, action: Callable[[Lane], None]) -> Lane:
        """A producer that was fenced while it was idle, or has expired, is replaced on the spot."""
        try:
            action(lane := self._sink.begin(self._batch, self._number))
        except Interrupted:
            self._sink.close()
            lane = self._sink.begin(self._batch, self._number)
            for messages in read_outbox(self._sink.context.checkpoint, self._outbox.finish()):
                lane.offer(messages)
            lane.sender.flush()
        return lane


class AtLeastOnce(_Connected):
    """Its own writer: rows are visible at once, and have arrived before their batch commits."""

    writes_at_once = True
    _sender: Sender | None = None
    _is_flushed = True

    def writer(self, batch: int, lane: int) -> Writer:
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
