"""The same ads in four topics: JSON or Avro, all good or with one in a thousand cut short."""

import io
import json

import fastavro
from confluent_kafka import Producer

from tests.bench import data
from tests.bench.kafka_ads.program import AVRO

KINDS = {
    "json": "JSON",
    "json-bad": "JSON, 0.1% bad",
    "avro": "Avro",
    "avro-bad": "Avro, 0.1% bad",
}
_BAD_EVERY, _BAD_BYTES = 999, 45  # An odd number, so that each partition has some.
_SCHEMA = fastavro.parse_schema(AVRO)


def fill(kafka, topics, folder, header):
    """`topics` has a new topic's name for each kind. Avro begins with the registry's `header`."""
    producer = Producer({"bootstrap.servers": kafka.address, "linger.ms": 50})
    for topic in topics.values():
        data.create_topic(kafka, topic)
    for path in sorted((folder / "ads").iterdir()):
        values = {"json": path.read_bytes().splitlines()}
        if any(kind.startswith("avro") for kind in topics):
            values["avro"] = [header + _avro(line) for line in values["json"]]
        for kind, topic in topics.items():
            own = list(values[kind.removesuffix("-bad")])
            if kind.endswith("bad"):
                own[::_BAD_EVERY] = [value[:_BAD_BYTES] for value in own[::_BAD_EVERY]]
            for number, value in enumerate(own):
                producer.produce(topic, value, partition=number % data.PARTITIONS)
                if number % 50_000 == 0:
                    producer.flush()
            producer.flush()


def _avro(line):
    fastavro.schemaless_writer(written := io.BytesIO(), _SCHEMA, json.loads(line))
    return written.getvalue()
