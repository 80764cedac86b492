"""Kafka, with the Java client's settings as Spark passes them on."""

import re
from pathlib import Path

from tailrace.errors import QueryError, excerpt
from tailrace.spark.connect.formats import FORMATS, Fields, Format, FormatContext, Read, Write
from tailrace.spark.connect.options import Options

_COLUMNS = ["key", "value", "topic", "partition", "offset", "timestamp", "timestampType"]
_PEM = {
    "CA_CERT": "ssl.truststore.certificates",
    "CLIENT_CERT": "ssl.keystore.certificate.chain",
    "CLIENT_KEY": "ssl.keystore.key",
}
# These only tune the Java client's speed and timeouts.
_TUNING = re.compile(
    r".*\.(ms|bytes)|(max\.poll\.records|client\.(id|rack|dns\.lookup)|acks|retries|buffer\.memory"
    r"|enable\.idempotence|max\.in\.flight\..*|batch\.size|ssl\.(protocol|enabled\.protocols))"
)
_SAME_IN_JAVA = ("batch.size", "client.id", "compression.type", "transaction.timeout.ms")
_PRODUCER = {name: name for name in _SAME_IN_JAVA} | {"message.max.bytes": "max.request.size"}


def _read(read: Read) -> Fields:
    options = read.options
    read.require_plain_stream()
    kafka = _connection(read) | options.same(
        "assign",
        "startingOffsets",
        "startingTimestamp",
        "startingOffsetsByTimestamp",
        "startingOffsetsByTimestampStrategy",
        "maxOffsetsPerTrigger",
        "failOnDataLoss",
        topicPattern="subscribePattern",
        groupId="kafka.group.id",
    )
    if (start := kafka.get("startingOffsets", "")).isalpha():
        kafka["startingOffsets"] = start.lower()
    if topics := options.take("subscribe"):
        kafka["topics"] = [name.strip() for name in topics.split(",") if name.strip()]
    names = [*_COLUMNS, "headers"] if options.flag("includeHeaders") else _COLUMNS
    read.columns.extend(f"`{name}`" for name in names)
    options.refuse("endingOffsets", "endingTimestamp", "endingOffsetsByTimestamp")
    options.only(**{"kafka.isolation.level": "read_committed"})
    options.take("minPartitions", "maxRecordsPerPartition", "minOffsetsPerTrigger")
    options.take("maxTriggerDelay", "groupIdPrefix", "kafkaConsumer.pollTimeoutMs")
    options.take("fetchOffset.numRetries", "fetchOffset.retryIntervalMs")
    _require_only_tuning(options)
    return {"kafka": kafka, "format": "binary"}


def _write(write: Write) -> Fields:
    options = write.options
    if all(column.name != "value" for column in write.frame.shown()):
        raise QueryError("kafka needs a column named value. Make one, such as with to_json.")
    properties = options.same(**{ours: f"kafka.{theirs}" for ours, theirs in _PRODUCER.items()})
    kafka = _connection(write) | options.same("topic", "guarantee", "markerTopic")
    if not write.is_stream:
        kafka["guarantee"] = "atLeastOnce"  # Nothing would finish a transaction after a crash.
    options.take("includeHeaders")
    _require_only_tuning(options)
    return {"kafka": kafka | {"properties": properties}}


def _connection(use: FormatContext) -> Fields:
    options = use.options
    protocol = (options.take("kafka.security.protocol") or "PLAINTEXT").upper()
    if protocol not in ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"):
        raise QueryError(f"kafka.security.protocol cannot be {excerpt(protocol)}.")
    fields: Fields = {"bootstrapServers": options.need("kafka.bootstrap.servers")}
    fields["tls"] = {"enabled": protocol.endswith("SSL")}
    mechanism, jaas = options.take("kafka.sasl.mechanism"), options.take("kafka.sasl.jaas.config")
    if protocol.startswith("SASL"):
        fields["sasl"] = {"mechanism": mechanism}
        for name, _, value in re.findall(
            r"""\b(username|password)\s*=\s*(["'])((?:\\.|.)*?)\2""", jaas or ""
        ):
            use.secrets[name.upper()] = re.sub(r"\\(.)", r"\1", value)
    for setting, name in _PEM.items():
        if text := options.take(f"kafka.{name}"):
            use.secrets[setting] = text
    for store, settings in {"trust": ["CA_CERT"], "key": ["CLIENT_CERT", "CLIENT_KEY"]}.items():
        kind = options.take(f"kafka.ssl.{store}store.type") or "JKS"
        if location := options.take(f"kafka.ssl.{store}store.location"):
            use.secrets.update(dict.fromkeys(settings, _pem(use, location, kind, store)))
    options.only(**{"kafka.ssl.endpoint.identification.algorithm": "https"})
    return fields


def _pem(use: FormatContext, location: str, kind: str, store: str) -> str:
    if kind.upper() != "PEM":
        raise QueryError(
            f"Java's key stores cannot be read. Set kafka.ssl.{store}store.type to PEM."
        )
    try:
        return Path(use.session.host.folder, location).read_text(errors="replace")
    except OSError as error:
        raise QueryError(f"Cannot read {location}: {error.strerror}.") from None


def _require_only_tuning(options: Options) -> None:
    for name in options.take_prefixed("kafka."):
        if not _TUNING.fullmatch(name):
            raise QueryError(f"the option kafka.{name} is not honoured. Remove it.")


FORMATS["kafka"] = Format(read=_read, write=_write)
