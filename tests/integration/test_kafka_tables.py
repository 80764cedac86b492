"""A topic as a static table, and the client's settings."""

import json

import pytest
from pyspark.errors import PySparkException
from tailrace import QueryError

from tests.support.local import run
from tests.support.topics import Topic


@pytest.fixture(scope="module")
def topic(kafka):
    topic = Topic(kafka)
    for n in range(4):
        topic.send([n], key=b"k", timestamp=1000 * (n + 1), headers={"h": b"x"})
    topic.send([10, None], partition=1, timestamp=2500)
    producer = topic.producer(**{"transactional.id": topic.name})
    producer.init_transactions()
    producer.begin_transaction()
    topic.send([-1], partition=1, producer=producer, timestamp=500)
    producer.abort_transaction()
    topic.messages()  # The abort has arrived.
    return topic


def read(spark, topic, **options):
    by_topic = {k: json.dumps({topic.name: v}) for k, v in options.items() if isinstance(v, dict)}
    connection = {"kafka.bootstrap.servers": topic.kafka.address, "subscribe": topic.name}
    return spark.read.format("kafka").options(**connection | options | by_topic).load()


def test_all_that_is_committed_with_sparks_columns(spark, topic):
    frame = read(spark, topic, includeHeaders=True)
    assert frame.schema.simpleString() == (
        "struct<key:binary,value:binary,topic:string,partition:int,offset:bigint,"
        "timestamp:timestamp,timestampType:int,headers:array<struct<key:string,value:binary>>>"
    )
    columns = "string(key)", "string(value)", "partition", "offset", "unix_millis(timestamp)"
    rows = list(map(tuple, frame.selectExpr(*columns, "headers[0].key").collect()))
    assert rows == [
        *(("k", f'{{"v": {n}}}', 0, n, 1000 * (n + 1), "h") for n in range(4)),
        (None, '{"v": 10}', 1, 0, 2500, None),
        (None, None, 1, 1, 2500, None),
    ]
    assert (frame.count(), read(spark, topic).columns[-1]) == (6, "timestampType")


@pytest.mark.parametrize(
    ("options", "places"),
    [
        ({"startingOffsets": {0: 1, 1: -2}, "endingOffsets": {0: 3, 1: 1}}, ["01", "02", "10"]),
        ({"startingTimestamp": 2000, "endingTimestamp": 3000}, ["01", "10", "11"]),
        ({"endingOffsetsByTimestamp": {0: 1001, 1: 0}}, ["00"]),
        ({"endingOffsets": {0: 0, 1: 0}}, []),
        ({"endingOffsets": {0: 0, 1: 99}, "failOnDataLoss": False}, ["10", "11"]),
    ],
)
def test_a_range(spark, topic, options, places):
    found = read(spark, topic, **options).selectExpr("concat(partition, offset)").collect()
    assert [row[0] for row in found] == places


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"startingOffsets": "latest"}, "cannot be latest"),
        ({"endingOffsets": "earliest"}, "must be latest"),
        ({"endingOffsets": {0: -2, 1: 1}}, "cannot hold -2"),
        ({"endingOffsets": {0: 1}}, "partition 1 .* is missing"),
        ({"endingOffsets": {0: 99, 1: 1}}, "cannot end at offset 99"),
        ({"startingOffsets": {0: 3, 1: 0}, "endingOffsets": {0: 1, 1: 1}}, "before that"),
        ({"subscribe": "absent"}, "absent does not exist"),
        ({"kafka.retry.backoff.ms": "soon"}, "retry.backoff.ms"),
        ({"kafka.fetch.min.bytes": "some"}, "fetch.min.bytes"),
        ({"kafka.value.deserializer": "a.B"}, "value.deserializer is not honoured"),
        ({"kafka.security.protocol": "SASL_SSL"}, "Kerberos"),
    ],
)
def test_what_cannot_be_read(spark, topic, options, message):
    with pytest.raises(PySparkException, match=message):
        read(spark, topic, **options).collect()


def test_a_stream_joins_a_topic_that_is_refreshed(project, kafka):
    (topic := Topic(kafka)).send([1, b"bad", 2])
    table = topic.source() | {"name": "known", "refreshInterval": "0s"}
    sql = "SELECT v FROM t JOIN known USING (v)"
    project.add([{"v": 2}, {"v": 3}])
    with pytest.raises(QueryError, match="partition 0, offset 1"):
        run(project.spec(project.source("v INT"), sql, tables=[table]))
    spec = project.spec(project.source("v INT"), sql, tables=[table | {"onBadRecord": "drop"}])
    assert run(spec).rows() == [(2,)]
    topic.send([3])
    project.add([{"v": 3}])
    assert run(spec).rows() == [(3,)]
