"""Rows that change, from and to a real broker: tombstones, and Debezium's events."""

import json

import pytest
from tailrace import QueryError

from tests.answers.debezium import events
from tests.support.debezium import ROWS, SOURCE
from tests.support.local import run
from tests.support.topics import Topic


def send(topic, pairs):
    producer = topic.producer()
    for key, value in pairs:
        producer.produce(topic.name, value, key, partition=0)
    assert producer.flush(60) == 0


def messages(topic):
    found = ((each.key(), each.value()) for each in topic.messages())
    return [(key.decode(), value and json.loads(value)) for key, value in found]


@pytest.mark.parametrize("form", ["wrapped", "plain", "avro"])
@pytest.mark.parametrize("left_out", ["d", None])
def test_debeziums_events(project, kafka, registry, form, left_out):
    topic, heads = Topic(kafka), {}

    def encoded(part, name):
        if form != "avro" or not part:
            return part and part[form]
        if (schema := part["avro schema"]) not in heads:
            heads[schema] = registry.add(f"{topic.name}-{name}", json.loads(schema))
        return heads[schema] + part["avro"]

    # Compaction may leave only a delete's tombstone, and a connector may be set to send none.
    ops = [value and json.loads(value["plain"])["op"] for _, value in events("precise")]
    kept = [pair for pair, op in zip(events("precise"), ops, strict=True) if op != left_out]
    send(topic, [(encoded(key, "key"), encoded(value, "value")) for key, value in kept])
    source = topic.source(schemaRegistry={"url": registry.url} if form == "avro" else None) | SOURCE
    spec = project.spec(source, "SELECT *, topic FROM t", outputMode="changes")
    assert run(spec).rows() == [(*row, topic.name) for row in ROWS]
    assert project.dead_letters() == []


@pytest.mark.parametrize(
    ("kind", "first", "second", "keys"),
    [
        ("INT", 1, 2, [b"1", b'{"id": 1}', b'{"schema":{"type":"int32"},"payload":1}']),
        ("STRING", 'a"', "b", [b'a"', b'"a\\""', b'\0\0\0\0\1{"id": "a\\""}']),
    ],
)
def test_a_tombstone_deletes_the_row_of_its_key(project, kafka, kind, first, second, keys):
    topic = Topic(kafka)
    spec = project.spec(topic.source(f"id {kind}") | {"primaryKey": ["id"]}, outputMode="changes")
    for n, key in enumerate(keys):
        rows = [(None, json.dumps({"id": each}).encode()) for each in (first, second)]
        send(topic, rows)
        assert run(spec).rows() == [(first,), (second,)]
        send(topic, [(key, None), (b'{"other": 1}', None)])
        assert run(spec).rows() == [(second,)]
        assert len(project.dead_letters()) == n + 1
    assert "tombstone whose key does not give id" in project.dead_letters()[0]["reason"]


def test_a_sink_deletes_with_tombstones_or_with_events_that_read_back(project, kafka):
    plain, own, log = (Topic(kafka, 1) for _ in range(3))
    sinks = [
        plain.sink() | {"name": "plain"},
        own.sink(keyFormat="text", guarantee="atLeastOnce") | {"name": "own"},
        log.sink() | {"name": "log", "format": "debezium"},
    ]
    source = project.source("id INT, city STRING", primaryKey=["id"])
    sql = "SELECT city, count(*) AS n FROM t GROUP BY city"
    for city in "ab":
        project.add([{"id": 1, "city": city}])
        run(project.spec(source, sql, outputMode="changes", sink=None, sinks=sinks))
    a, b = ({"city": city, "n": 1} for city in "ab")
    assert sorted(messages(own)[1:]) == [("a", None), ("b", b)]
    key_a, key_b = '{"city":"a"}', '{"city":"b"}'
    assert [messages(plain)[0], *sorted(messages(plain)[1:])] == [
        (key_a, a),
        (key_a, None),
        (key_b, b),
    ]
    assert [value for key, value in messages(log) if key == key_a] == [
        {"before": None, "after": a, "op": "c"},
        {"before": {"city": "a"}, "after": None, "op": "d"},
        None,
    ]
    for topic, format_name in [(plain, "json"), (log, "debezium")]:
        back = topic.source("city STRING, n INT") | {"format": format_name, "primaryKey": ["city"]}
        again = {"checkpoint": {"location": str(project.root / format_name)}}
        assert run(project.spec(back, outputMode="changes") | again).rows() == [("b", 1)]


def test_the_changes_of_a_key_go_to_one_partition(project, kafka):
    source = project.source("id INT, partition INT", primaryKey=["id"])
    with pytest.raises(QueryError, match="partition could send the changes of one key"):
        run(project.spec(source, outputMode="changes", sink=Topic(kafka).sink()))


def test_a_job_reads_and_writes_tombstones(spark, project, kafka):
    source, out = Topic(kafka), Topic(kafka, 1)
    servers = {"kafka.bootstrap.servers": kafka.address}
    reader = spark.readStream.format("kafka").options(subscribe=source.name, **servers)
    rows = reader.load(primaryKey="key", startingOffsets="earliest")
    counts = rows.groupBy("value").count().selectExpr("value AS key", "string(count) AS value")
    writer = counts.writeStream.outputMode("changes").format("kafka").trigger(availableNow=True)
    writer = writer.options(topic=out.name, checkpointLocation=str(project.checkpoint), **servers)
    for pairs in ([(b"1", b"a"), (b"2", b"a")], [(b"1", None), (b"2", None)]):
        send(source, pairs)
        assert writer.start().awaitTermination(200)
    assert messages(out) == [("a", 2), ("a", None)]
