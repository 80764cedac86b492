"""Avro in and out of a real broker, with a real schema registry and a stand-in for its faults."""

import io
import json

import fastavro
import pytest
from tailrace import QueryError
from tailrace.connectors.kafka.subjects import ReaderSchemas
from tailrace.errors import Unavailable

from tests.support.local import launch_of, run, running
from tests.support.topics import Topic
from tests.unit.test_avro import encoded, record


def source(topic, registry, schema=None, **options):
    chosen = {"url": registry.url, **options}
    return topic.source(schema, schemaRegistry=chosen) | {"format": "avro"}


def sink(topic, registry, **options):
    return topic.sink(schemaRegistry={"url": registry.url, **options}) | {"format": "avro"}


def test_schemas_evolve_and_an_outage_makes_no_record_bad(project, kafka, registry):
    topic, place = Topic(kafka), record("geo.place", city="string")
    subject, old = f"{topic.name}-value", record(id="int", gone="string")
    first = encoded(old, {"id": 1, "gone": "x"}, registry.add(subject, old))
    registry.add("a/place", place)
    references = [{"name": "geo.place", "subject": "a/place", "version": 1}]
    head = registry.add(subject, record(at="geo.place", id="long"), references=references)
    second = encoded(record(at=place, id="long"), {"at": {"city": "Oslo"}, "id": 2**40}, head)
    other = registry.add("other", {}, schemaType="PROTOBUF")
    topic.send([first, second, b"{}", bytes([0, 0, 0, 1, 0, 2]), other, second[:-1], first])
    spec = project.spec(source(topic, registry), "SELECT offset, id, at.city FROM t")
    with running(spec) as query:
        registry.forced_status = 503
        with pytest.raises(Unavailable, match="status 503"):
            query.drain()
        registry.forced_status = None
        query.loop.recover()
        assert query.drain().rows() == [(0, 1, None), (1, 2**40, "Oslo"), (6, 1, None)]
    assert [letter["reason"] for letter in project.dead_letters()] == [
        "it does not begin with the id of an Avro schema",
        "its schema, with id 256, is not in the registry",
        "its schema, with id 4, is PROTOBUF, not Avro",
        "its bytes do not fit its Avro schema",
    ]
    renamed = record(number="long")
    renamed["fields"][0]["aliases"] = ["ID"]
    topic.send([encoded(renamed, {"number": 3}, registry.add(subject, renamed))])
    assert run(spec).rows() == [(7, 3, None)]


PAID, REFUNDED, CANCELLED = (record(n, amount="int") for n in ("Paid", "Refunded", "Cancelled"))
AMOUNTS = "SELECT offset, e.member0.amount AS first, e.member1.amount AS second FROM t"


def members(count):
    return f"e STRUCT<{', '.join(f'member{n}: STRUCT<amount: INT>' for n in range(count))}>"


def send_event(topic, registry, branches, name, amount):
    schema = record(e=branches)
    head = registry.add(f"{topic.name}-value", schema)
    topic.send([encoded(schema, {"e": (name, {"amount": amount})}, head)])


@pytest.mark.parametrize("columns", [None, members(2)])
def test_members_keep_their_meaning_through_restarts(project, kafka, registry, columns):
    topic = Topic(kafka, 1)
    spec = project.spec(source(topic, registry, columns), AMOUNTS)
    send_event(topic, registry, ["null", PAID], "Paid", 1)
    send_event(topic, registry, [REFUNDED, PAID], "Paid", 2)
    assert run(spec).rows() == [(0, None, 1), (1, None, 2)]
    send_event(topic, registry, [PAID, REFUNDED], "Paid", 3)
    send_event(topic, registry, [CANCELLED, PAID, REFUNDED], "Refunded", 4)
    send_event(topic, registry, [CANCELLED, PAID, REFUNDED], "Cancelled", 5)
    topic.send([None])
    assert run(spec).rows() == [(2, None, 3), (3, 4, None), (5, None, None)]
    [letter] = project.dead_letters()
    assert "has e as Cancelled, and the columns have only Refunded, Paid" in letter["reason"]
    send_event(topic, registry, [PAID, REFUNDED], "Paid", 6)
    other_column = source(topic, registry, f"{members(2)}, note STRING")
    assert run(project.spec(other_column, AMOUNTS)).rows() == [(6, None, 6)]
    send_event(topic, registry, [CANCELLED, PAID, REFUNDED], "Cancelled", 7)
    assert run(project.spec(source(topic, registry, members(3)), AMOUNTS)).rows() == [(7, 7, None)]


def test_a_checkpoint_that_names_no_schema_gets_the_version_that_fits(
    project, kafka, registry, monkeypatch
):
    topic = Topic(kafka, 1)
    spec = project.spec(source(topic, registry), AMOUNTS)
    send_event(topic, registry, [PAID, REFUNDED], "Paid", 1)
    with monkeypatch.context() as patch:
        patch.setattr(ReaderSchemas, "saved", lambda _: {})
        assert run(spec).rows() == [(0, 1, None)]
    send_event(topic, registry, [CANCELLED, REFUNDED, PAID], "Paid", 2)
    assert run(spec).rows() == [(1, 2, None)]


def test_a_member_means_the_same_in_every_topic(project, kafka, registry):
    first, second = sorted((Topic(kafka, 1) for _ in range(2)), key=lambda each: each.name)
    send_event(first, registry, [PAID, REFUNDED], "Paid", 1)
    send_event(second, registry, [REFUNDED, PAID], "Paid", 2)
    both = source(first, registry)
    both["kafka"]["topics"].append(second.name)
    assert run(project.spec(both, AMOUNTS)).rows() == [(0, 1, None), (0, 2, None)]


def test_a_subject_s_context_holds_for_ids_references_and_sinks(project, kafka, registry):
    topic, out = Topic(kafka, 1), Topic(kafka, 1)
    for context, names in {"": ("to", "by"), ":.prod:": ("by", "to")}.items():
        parties = record("parties", **dict.fromkeys(names, "string"))
        registry.add(f"{context}parties", parties)
        references = [{"name": "parties", "subject": "parties", "version": 1}]
        head = registry.add(f"{context}transfers", record(p="parties"), references=references)
    topic.send([encoded(record(p=parties), {"p": {"by": "Ann", "to": "Bo"}}, head)])
    transfers = source(topic, registry, subject=":.prod:transfers")
    written = sink(out, registry, subject=":.prod:out")
    run(project.spec(transfers, "SELECT p.by, p.to FROM t", sink=written))
    again = project.spec(source(out, registry, subject=":.prod:out"))
    assert run(again | {"checkpoint": {"location": str(project.out)}}).rows() == [("Ann", "Bo")]


def test_what_the_sink_writes_the_source_reads_back(project, kafka, real_registry, tmp_path):
    out, registry = Topic(kafka, partitions=1), real_registry
    project.add([{"v": 1}, {}])
    sql = """SELECT v, tinyint(v) AS small, v / 3 AS part, float(v) AS f, v > 0 AS flag,
        -12.30 * v AS price, date_from_unix_date(-v) AS day, timestamp_micros(-v) AS at,
        TIMESTAMP_NTZ '2024-03-31 02:30:00.000001' AS local, binary(string(v)) AS raw,
        array(struct(v), NULL) AS string, map('é', struct(array(v) AS vs)) AS m FROM t"""
    expected = run(
        project.spec(project.source("v INT"), sql, checkpoint={"location": f"{tmp_path}/a"})
    )
    run(project.spec(project.source("v INT"), sql, sink=sink(out, registry)))
    found = run(project.spec(source(out, registry), checkpoint={"location": f"{tmp_path}/b"}))
    assert found.table().to_pylist() == expected.table().to_pylist()


def test_each_row_is_written_with_the_schema_of_its_topic(project, kafka, registry):
    topics = Topic(kafka, 1), Topic(kafka, 1)
    kinds = ("long", "double")
    heads = [
        registry.add(f"{t.name}-value", record(v=k)) for t, k in zip(topics, kinds, strict=True)
    ]
    project.add([{"v": n, "topic": topics[n % 2].name} for n in range(4)])
    chosen = sink(topics[0], registry, useLatestVersion=True)
    del chosen["kafka"]["topic"]
    run(project.spec(project.source("v INT, topic STRING"), sink=chosen))
    for n, (topic, kind, head) in enumerate(zip(topics, kinds, heads, strict=True)):
        expected = [encoded(record(v=kind), {"v": v}, head) for v in (n, n + 2)]
        assert [message.value() for message in topic.messages()] == expected


def test_the_subject_s_own_schema_and_refusals(project, kafka, registry, monkeypatch):
    out = Topic(kafka)
    schema = record(v="long", flag="boolean")
    schema["fields"].append({"name": "note", "type": "string", "default": "none"})
    head = registry.add("orders", schema)
    registry.frozen.add("orders")
    project.add([{"v": 1}])

    def attempt(columns, **options):
        chosen = sink(out, registry, subject="orders", **options)
        run(project.spec(project.source("v INT"), f"SELECT {columns} FROM t", sink=chosen))

    latest = {"useLatestVersion": True}
    for columns, options, message in [
        ("v + 1", {}, "Avro does not allow the name"),
        ("map(v, v) AS m", {}, "m is map<int,int>, which Avro cannot hold"),
        ("v", {"url": f"{registry.url}/wrong"}, "does not answer .* as a schema registry would"),
        ("v, 1 AS extra", latest, "has no field extra"),
        ("v / 2 AS v", latest, "has v as bigint, but the SQL gives double"),
        ("v", {}, "refused the schema .*incompatible"),
        ("v, nullif(v = 1, true) AS flag", latest, "does not fit the Avro schema with id 1"),
    ]:
        with pytest.raises(QueryError, match=message):
            attempt(columns, **options)
    attempt("true AS flag, 'k' AS key, v", **latest)
    (message,) = out.messages()
    written = fastavro.schemaless_reader(io.BytesIO(message.value()[5:]), schema)
    assert (message.key(), message.value()[:5]) == (b"k", head)
    assert json.dumps(written) == '{"v": 1, "flag": true, "note": "none"}'

    spec = project.spec(source(out, registry), checkpoint=None)
    with pytest.raises(QueryError, match=f"no version latest of the subject {out.name}-value"):
        launch_of(spec)
    for variable, message in [("PASSWORD", "status 401"), ("CLIENT_KEY", "TLS settings")]:
        monkeypatch.setenv(f"KAFKA_REGISTRY_{variable}", "planted-secret")
        with pytest.raises(QueryError, match=message) as raised:
            launch_of(spec)
        assert "planted" not in str(raised.value)
