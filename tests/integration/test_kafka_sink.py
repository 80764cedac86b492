"""What the Kafka sink writes, against a real broker."""

import json

import pytest
from tailrace import QueryError
from tailrace.errors import Unavailable

from tests.support.local import launch_of, run
from tests.support.topics import Topic


@pytest.fixture
def out(kafka):
    return Topic(kafka, partitions=7)


def test_keys_headers_and_tombstones_as_in_spark(project, out):
    rows = [
        {"k": "21", "v": "é"},
        {"k": "foobar"},
        {"k": "", "v": ""},
        {"k": "21", "v": "x", "p": 5},
    ]
    project.add(rows)
    sql = """SELECT k AS key, v AS value, p AS partition, 'other' AS topic, 1 AS ignored,
        if(p = 5, array(struct('a' AS key, X'00FF' AS value), struct('a' AS key,
        CAST(NULL AS BINARY) AS value)), NULL) AS headers FROM t"""
    run(project.spec(project.source("k STRING, v STRING, p INT"), sql, sink=out.sink()))
    found = {(m.key(), m.value()): (m.partition(), m.headers()) for m in out.messages()}
    assert found == {  # The partitions are those that Java's client chooses.
        (b"21", "é".encode()): (3, None),
        (b"foobar", None): (0, None),
        (b"", b""): (2, None),
        (b"21", b"x"): (5, [("a", b"\0\xff"), ("a", None)]),
    }


def test_strings_that_are_not_utf8_are_sent_as_their_bytes(project, out):
    project.add([{"k": "80"}, {"k": "C3"}])
    sql = "SELECT k AS key, k || '!' AS value FROM (SELECT string(unhex(k)) AS k FROM t)"
    run(project.spec(project.source("k STRING"), sql, sink=out.sink()))
    assert {m.key(): m.value() for m in out.messages()} == {b"\x80": b"\x80!", b"\xc3": b"\xc3!"}


def test_formats_topics_by_column_and_dead_letters(project, kafka, out):
    other, letters = Topic(kafka), Topic(kafka)
    project.add(b'{"n": 1, "s": "a,\\"b"}\n{"n": 2}\n{broken\xff\n')
    quick = {"guarantee": "atLeastOnce", "properties": {"compression.type": "zstd"}}
    sinks = [
        {"name": "a", **out.sink(topic=None, **quick)},
        {"name": "b", **out.sink(topic=None, **quick), "format": "csv"},
    ]
    sql = f"SELECT *, string(n) AS key, if(n = 1, '{out.name}', '{other.name}') AS topic FROM t"
    spec = project.spec(project.source("n INT, s STRING"), sql, deadLetters=letters.sink())
    run(spec | {"sink": None, "sinks": sinks})
    assert sorted(m.value() for m in out.messages()) == [b'1,"a,""b"', b'{"n":1,"s":"a,\\"b"}']
    assert sorted(m.value() for m in other.messages()) == [b"2,", b'{"n":2}']
    (letter,) = letters.messages()
    assert (letter.value(), dict(letter.headers())["source"]) == (b"{broken\xff", b"t")


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ("v AS key, v", {}, "key is int, but Kafka needs it to be string or binary"),
        ("v AS value", {}, "value is int.* set the sink's format to json"),
        ("v, 1L AS partition", {}, "partition is bigint"),
        ("'k' AS key", {}, "no column is left"),
        ("v", {"topic": None}, "needs kafka.topic, or a column named topic"),
        ("v", {"properties": {"sasl.password": "planted"}}, "'sasl.password' cannot be set"),
    ],
)
def test_what_kafka_cannot_take_is_refused_at_the_start(project, columns, options, message):
    sink = {"kafka": {"bootstrapServers": "127.0.0.1:1", "topic": "a", **options}}
    with pytest.raises(QueryError, match=message) as raised:
        launch_of(project.spec(project.source("v INT"), f"SELECT {columns} FROM t", sink=sink))
    assert "planted" not in str(raised.value)


def test_a_refused_message_or_setting_stops_the_query_and_loses_nothing(project, kafka):
    out, loose = Topic(kafka, **{"max.message.bytes": "5000"}), Topic(kafka)
    project.add([{"v": v} for v in range(1000)])

    def attempt(columns="1", **options):
        sql = f"SELECT v, {columns} FROM t"
        run(project.spec(project.source("v INT"), sql, sink=out.sink(**options)))

    for arguments, message in [
        ({"topic": f"{out.name}x"}, f"does not exist .* Did you mean {out.name}"),
        ({"markerTopic": loose.name}, "has cleanup.policy delete"),
        ({"properties": {"compression.type": "zip"}}, 'kafka.properties .*"zip"'),
        ({"properties": {"transaction.timeout.ms": 3_600_000}}, "Lower the producer's transaction"),
        ({"columns": "v - 1 AS partition"}, "partition is -1, but .* has partitions 0 to 1"),
        ({"columns": "'a b' AS topic", "topic": None}, "topic is 'a b', which is not a valid"),
        ({"columns": "repeat('x', if(v = 900, 6000, 1))"}, "Raise the topic's max.message.bytes"),
    ]:
        with pytest.raises(QueryError, match=message) as raised:
            attempt(**arguments)
        assert not isinstance(raised.value, Unavailable)
    assert out.messages() == []
    attempt()
    assert [json.loads(m.value())["v"] for m in out.messages()].count(900) == 1
    assert out.values() == list(range(1000))
