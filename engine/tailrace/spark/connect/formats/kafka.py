"""Kafka, with the Java client's settings as Spark passes them on."""

import re

from tailrace.errors import QueryError
from tailrace.spark.connect.formats import FORMATS, Fields, Format, FormatContext, Read, Write
from tailrace.spark.connect.formats.kafka_login import security_fields
from tailrace.spark.connect.options import Options, warn_once
from tailrace.spec.connectors.kafka import KafkaConnection, KafkaInput, KafkaSink

_COLUMNS = ["key", "value", "topic", "partition", "offset", "timestamp", "timestampType"]
_IN_JAVA = {
    "fetch.wait.max.ms": "fetch.max.wait.ms",
    "message.max.bytes": "max.request.size",
    "socket.receive.buffer.bytes": "receive.buffer.bytes",
    "socket.send.buffer.bytes": "send.buffer.bytes",
}
_CHANGES_RESULTS = re.compile(
    r"auto\.offset\.reset|enable\.auto\.commit|(key|value)\.(de)?serializer|interceptor\.classes"
    r"|partitioner\.(class|ignore\.keys)|transactional\.id|(config|security)\.providers"
    r"|exclude\.internal\.topics"
)
_AS_WE_DO = {"partitioner.ignore.keys": "false", "exclude.internal.topics": "true"}
# These only tune the Java client's speed and timeouts, or ask for less safety than there is.
_TUNING = re.compile(
    r".*\.(ms|bytes|level)|max\.(poll\.records|in\.flight\..*|request\.size)|acks|retries|client\..*"
    r"|buffer\.memory|batch\.size|compression\.type|enable\.(idempotence|metrics\.push)|check\.crcs"
    r"|(group|metric|metrics|metadata|partition|partitioner)\..*|allow\.auto\.create\.topics"
)
_ENDS = ("endingOffsets", "endingTimestamp", "endingOffsetsByTimestamp")


def _read(read: Read) -> Fields:
    options = read.options
    if read.schema:
        raise QueryError("kafka has fixed columns, and takes no schema.")
    kafka = options.same(
        "assign",
        "startingOffsets",
        "startingTimestamp",
        "startingOffsetsByTimestamp",
        "startingOffsetsByTimestampStrategy",
        "failOnDataLoss",
        topicPattern="subscribePattern",
    )
    of_stream = options.same("maxOffsetsPerTrigger", groupId="kafka.group.id")
    if read.is_stream:
        options.refuse(*_ENDS)
    kafka |= of_stream if read.is_stream else options.same(*_ENDS)
    for name in ("startingOffsets", "endingOffsets"):
        if kafka.get(name, "").strip().isalpha():
            kafka[name] = kafka[name].strip().lower()
    if topics := options.take("subscribe"):
        kafka["topics"] = [name.strip() for name in topics.split(",") if name.strip()]
    names = [*_COLUMNS, "headers"] if options.flag("includeHeaders") else _COLUMNS
    read.columns.extend(f"`{name}`" for name in names)
    options.only(**{"kafka.isolation.level": "read_committed"})
    options.take("minPartitions", "maxRecordsPerPartition", "minOffsetsPerTrigger")
    options.take("maxTriggerDelay", "groupIdPrefix", "kafkaConsumer.pollTimeoutMs")
    options.take("fetchOffset.numRetries", "fetchOffset.retryIntervalMs")
    kafka |= _connection(read, KafkaInput)
    return {"kafka": kafka, "format": "binary" if read.is_stream else None}


def _write(write: Write) -> Fields:
    options = write.options
    names, is_changing = [column.name for column in write.frame.shown()], write.mode == "changes"
    if not ("value" in names or is_changing):
        raise QueryError("kafka needs a column named value. Make one, such as with to_json.")
    kafka = _connection(write, KafkaSink) | options.same("topic", "guarantee", "markerTopic")
    if is_changing and (key := options.take("key") or ("key" if "key" in names else None)):
        kafka["key"] = [each.strip() for each in key.split(",")]
    if not write.is_stream:
        kafka["guarantee"] = "atLeastOnce"  # Nothing would finish a transaction after a crash.
    options.take("includeHeaders")
    return {"kafka": kafka}


def _connection(use: FormatContext, kind: type[KafkaConnection]) -> Fields:
    """It takes all the `kafka.` options that are left and that Java knows."""
    options = use.options
    servers = ",".join(each.strip() for each in options.need("kafka.bootstrap.servers").split(","))
    fields = {"bootstrapServers": re.sub(r"\w+://", "", servers)} | security_fields(use)
    properties = _properties(options, kind)
    for name, value in (rest := options.take_prefixed("kafka.")).items():
        if _CHANGES_RESULTS.fullmatch(name) and _AS_WE_DO.get(name) != value.lower():
            raise QueryError(f"the option kafka.{name} is not honoured. Remove it.")
    for name in rest.keys() - _AS_WE_DO.keys():
        if not _TUNING.fullmatch(name):
            warn_once(use.session.warned, f"Kafka's client has no setting {name}. It is ignored.")
    return fields | {"properties": properties}


def _properties(options: Options, kind: type[KafkaConnection]) -> dict[str, str]:
    found: dict[str, str] = {}
    for name in kind.known_properties:
        value = options.take(f"kafka.{_IN_JAVA.get(name, name)}")
        if name == "compression.level":
            value = options.take(f"kafka.compression.{found.get('compression.type')}.level")
        # Java takes these for the system's choice, or for no wait, where librdkafka may not.
        if value is not None and (value.strip() not in ("-1", "0") or name == "linger.ms"):
            found[name] = value.strip()
    return found


FORMATS["kafka"] = Format(read=_read, write=_write)
