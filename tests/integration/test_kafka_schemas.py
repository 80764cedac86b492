"""Protobuf, JSON Schema and keys, with a real broker and a real registry."""

import json
from datetime import UTC, date, datetime, timedelta

import pytest
from google.protobuf.message_factory import GetMessageClass
from jsonschema import validate
from tailrace import QueryError
from tailrace.connectors.kafka.registry import Registry
from tailrace.driver.startup.launch import check_outputs
from tailrace.formats.protobuf.sources import compiled

from tests.integration.test_kafka_changes import send
from tests.support.local import launch_of, run
from tests.support.topics import Topic

PLACE = 'syntax = "proto3"; package geo; message Place { string city = 1; }'
ORDER = """syntax = "proto3"; package shop;
import "geo/place.proto"; import "google/protobuf/timestamp.proto";
message Other { int32 id = 9; }
message Order {
  uint32 id = 1; geo.Place place = 2; %s google.protobuf.Timestamp at = 4;
  message Line { uint32 id = 1; }
}"""


@pytest.fixture
def registered(real_registry):
    def add(subject, kind, text, *references):
        named = [{"name": name, "subject": own, "version": 1} for name, own in references]
        body = {"schemaType": kind, "schema": text, "references": named}
        found = Registry(real_registry.url, {})._ask(f"/subjects/{subject}/versions", body)
        return found["id"].to_bytes(5)

    return add


def source(topic, server, format_name, schema=None, registry=(), **options):
    chosen = {"url": server.url, **dict(registry)}
    return topic.source(schema, schemaRegistry=chosen, **options) | {"format": format_name}


def sink(topic, server, format_name, registry=(), **options):
    chosen = {"url": server.url, **dict(registry)}
    return topic.sink(schemaRegistry=chosen, **options) | {"format": format_name}


def read(project, entry, sql="SELECT * FROM t", **more):
    own = {"checkpoint": {"location": str(project.root / entry["kafka"]["topics"][0])}}
    return run(project.spec(entry, sql, **more) | own)


def test_protobuf_with_references_renamed_fields_and_bad_records(
    project, kafka, real_registry, registered
):
    topic = Topic(kafka)
    registered(f"{topic.name}-place", "PROTOBUF", PLACE)
    versions = [ORDER % f"string {name} = 3;" for name in ("memo", "note")]
    reference = ("geo/place.proto", f"{topic.name}-place")
    old, new = (registered(f"{topic.name}-value", "PROTOBUF", v, reference) for v in versions)
    file = compiled(versions[1], (("geo/place.proto", PLACE),))
    made = GetMessageClass(file.message_types_by_name["Order"])
    order = made(id=2**32 - 1, place={"city": "Oslo"}, note="a", at={"nanos": 1000})
    body, unknown = order.SerializeToString(), bytes([0, 0, 0, 9, 9, 0])
    good = [old + b"\2\2" + body, new + b"\2\2", new + b"\0\x48\7", new + b"\4\2\0\x08\5"]
    bad = [new + b"\2\2" + body[:-1], new + b"\2\x08", unknown, b"{}", new]
    topic.send([*good, *bad] * 30)
    entry = source(topic, real_registry, "protobuf", registry={"message": "Order"})
    assert run(project.spec(entry)).rows()[::30] == [
        (0, None, "", None),
        (5, None, None, None),
        (7, None, None, None),
        (2**32 - 1, {"city": "Oslo"}, "a", datetime(1970, 1, 1, 0, 0, 0, 1, UTC)),
    ]
    parts = ["no Protobuf message", "indexes [4]", "not in the registry", *["does not begin"] * 2]
    reasons = [each["reason"] for each in project.dead_letters()]
    assert [part in why for part, why in zip(parts * 30, reasons, strict=True)] == [True] * 150

    out = Topic(kafka)
    latest = {"useLatestVersion": True, "subject": f"{topic.name}-value", "message": "shop.Order"}
    sql = "SELECT v AS id, named_struct('city', 'Oslo') AS place, 'a' AS note, "
    sql += "timestamp_micros(1) AS at FROM t"
    project.add([{"v": 2**32 - 1}])
    spec = project.spec(
        project.source("v BIGINT"), sql, sink=sink(out, real_registry, "protobuf", latest)
    )
    run(spec := spec | {"checkpoint": {"location": str(project.root / "writing")}})
    assert [each.value() for each in out.messages()] == [new + b"\2\2" + body]
    project.add([{"v": -1}])
    with pytest.raises(QueryError, match=r"does not fit Protobuf's uint32 field shop\.Order\.id"):
        run(spec)
    with pytest.raises(QueryError, match="has no field v in the message Order"):
        check_outputs(launch_of(spec | {"sql": "SELECT v FROM t"}))


@pytest.mark.parametrize("format_name", ["protobuf", "json", "avro"])
def test_keys_and_values_read_back_as_they_were_written(project, kafka, real_registry, format_name):
    topic = Topic(kafka)
    sql = """SELECT id, nullif(id, 1) * 0 AS zero, array('a', '') AS tags, map('k', 0.5D) AS marks,
        array(named_struct('at', timestamp_millis(-1))) AS stops FROM t"""
    written = sink(topic, real_registry, format_name, key=["id"], keyFormat=format_name)
    entry = project.source("id BIGINT, __deleted BOOLEAN", primaryKey=["id"])
    spec = project.spec(entry, sql, sink=written, outputMode="changes")
    project.add([{"id": n} for n in (1, 2, 3)])
    run(spec)
    project.add([{"id": 3, "__deleted": True}])
    run(spec)
    back = source(topic, real_registry, format_name, keyFormat=format_name) | {"primaryKey": ["id"]}
    rest = (
        ["a", ""],
        [("k", 0.5)],
        [{"at": datetime(1970, 1, 1, tzinfo=UTC) - timedelta(0, 0, 1000)}],
    )
    assert read(project, back, outputMode="changes").rows() == [
        (1, None, *rest, {"id": 1}),
        (2, 0, *rest, {"id": 2}),
    ]
    if format_name == "json":
        schema = json.loads(Registry(real_registry.url, {}).latest(f"{topic.name}-value").texts[0])
        for value in filter(None, (each.value() for each in topic.messages())):
            validate(json.loads(value[5:]), schema)


def test_protobuf_fields_keep_their_numbers_when_the_query_changes(project, kafka, real_registry):
    topic = Topic(kafka, 1)
    for n, columns in enumerate(["'x' AS a, v", "v", "true AS b, v"]):
        project.add([{"v": n}])
        written = sink(topic, real_registry, "protobuf")
        run(project.spec(project.source("v INT"), f"SELECT {columns} FROM t", sink=written))
    bodies = [each.value()[6:] for each in topic.messages()]
    assert bodies == [b"\x0a\1x\x10\0", b"\x10\1", b"\x10\2\x18\1"]


def test_a_json_schema_gives_the_columns_and_a_sink_must_fit_it(
    project, kafka, real_registry, registered
):
    topic = Topic(kafka)
    fields = {
        "id": {"oneOf": [{"type": "null"}, {"type": "integer"}]},
        "day": {"$ref": "#/definitions/day"},
        "either": {"type": ["string", "number"]},
        "parent": {"$ref": "#"},
    }
    schema = {"type": "object", "properties": fields, "required": ["id"]}
    schema |= {"definitions": {"day": {"type": "string", "format": "date"}}}
    head = registered(f"{topic.name}-value", "JSON", json.dumps(schema))
    value = head + b'{"id": 1, "day": "2024-03-01", "either": 1.50, "parent": {"id": 2}}'
    send(topic, [(b"k", value), (b"\xff", value), (None, value)])
    query = read(project, source(topic, real_registry, "json", keyFormat="text"))
    row = (1, date(2024, 3, 1), "1.50", '{"id": 2}')
    assert query.rows() == [(*row, "k"), (*row, None)]
    written = sink(topic, real_registry, "json", {"useLatestVersion": True})
    for columns, problem in {
        "'a' AS id": "id as null or integer, not string",
        "v": "requires id",
    }.items():
        with pytest.raises(QueryError, match=problem):
            run(project.spec(project.source("v INT"), f"SELECT {columns} FROM t", sink=written))
