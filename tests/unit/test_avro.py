"""Avro records to columns."""

import io
import json
import random
from datetime import UTC, date, datetime
from decimal import Decimal

import fastavro
import pytest
from tailrace.datatypes.ddl import parse_schema
from tailrace.formats.avro.decoder import MAX_RECORD_BYTES, AvroFormat
from tailrace.formats.avro.schemas import avro_type_of, columns_of, declaration
from tailrace.formats.decoding import Request


def record(name="r", /, **fields):
    listed = [{"name": key, "type": kind} for key, kind in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


def logical(kind, name, /, **more):
    return {"type": kind, "logicalType": name, **more}


def encoded(schema, value, head=bytes(5)):
    data = io.BytesIO()
    fastavro.schemaless_writer(data, schema, value)
    return head + data.getvalue()


def decode(schema, columns, records, **options):
    request = Request(fields=parse_schema(columns), **options)
    return AvroFormat(request, lambda _: [json.dumps(schema)]).decode_records(records)


MOMENT = datetime(1969, 3, 1, 12, 0, 0, 123000, UTC)
POINT = record("geo.point", x="float", y=["double", "null"])
EVERYTHING = record(
    flag="boolean",
    wide=["null", "int", "long"],
    suit={"type": "enum", "name": "suit", "symbols": ["A", "B"]},
    price=logical("bytes", "decimal", precision=38, scale=2),
    fee=["null", logical("fixed", "decimal", name="fee", size=3, precision=5, scale=1)],
    day=logical("int", "date"),
    at=logical("long", "timestamp-millis"),
    local=logical("long", "local-timestamp-micros"),
    here=["null", POINT],
    path={"type": "array", "items": "geo.point"},
    tags=["null", {"type": "map", "values": ["null", "string"]}],
    either=["string", "null", "bytes"],
)
COLUMNS = (
    "flag boolean, wide bigint, suit string, price decimal(38,2), fee decimal(5,1), day date, "
    "at timestamp, local timestamp_ntz, here struct<x: float, y: double>, "
    "path array<struct<x: float, y: double>>, tags map<string, string>, "
    "either struct<member0: string, member1: binary>"
)


def random_row(rng):
    def point():
        return {"x": rng.randrange(99) / 4, "y": rng.choice([None, rng.random()])}

    return {
        "flag": rng.random() < 0.5,
        "wide": rng.choice([None, -1, 2**62]),
        "suit": rng.choice("AB"),
        "price": Decimal(f"{rng.randrange(-(10**38) + 1, 10**38)}e-2"),
        "fee": rng.choice([None, Decimal("-9999.9")]),
        "day": date(rng.randrange(1, 9999), 2, 3),
        "at": MOMENT,
        "local": MOMENT.replace(tzinfo=None, microsecond=rng.randrange(10**6)),
        "here": rng.choice([None, point()]),
        "path": [point() for _ in range(rng.randrange(3))],
        "tags": rng.choice([None, {}, {"é": None, "b": "c"}]),
        "either": rng.choice([None, "text", b"\xff"]),
    }


def test_every_type_is_read_and_damage_makes_bad_records_but_spares_the_rest():
    assert parse_schema(
        declaration(columns_of(avro_type_of([json.dumps(EVERYTHING)])))
    ) == parse_schema(COLUMNS)
    rng = random.Random(5)
    rows = [random_row(rng) for _ in range(600)]
    records = [encoded(EVERYTHING, row) for row in rows]
    for n in range(1, len(records), 2):
        cut = rng.randrange(5, len(records[n]))
        records[n] = (
            records[n][:cut] + rng.randbytes(1) + records[n][cut + rng.choice([1, 1, 99]) :]
        )
    decoded = decode(EVERYTHING, COLUMNS, records)
    decoded.table.validate(full=True)
    assert sorted([*decoded.origins, *(r.index for r in decoded.rejects)]) == list(range(600))
    assert len(decoded.rejects) > 100
    for row in rows:
        if (value := row["either"]) is not None:
            members = (value, None) if isinstance(value, str) else (None, value)
            row["either"] = dict(zip(["member0", "member1"], members, strict=True))
    intact = decoded.table.filter(decoded.origins % 2 == 0)
    assert intact.to_pylist(maps_as_pydicts="strict") == rows[::2]


def doubling(depth):
    return record(f"d{depth}", a=doubling(depth - 1), b=f"d{depth - 1}") if depth else record("d0")


@pytest.mark.parametrize(
    ("schema", "column", "data", "reason"),
    [
        (record(v="long"), "INT", b"\x80\x80\x80\x80\x10", "v does not fit int"),
        (record(v="string"), "STRING", b"\x02\xff", "v does not fit string"),
        (record(v="string"), "STRING", b"\xfe" + b"\xff" * 8 + b"\x01", "do not fit"),
        (record(v="int"), "INT", b"\x02\x02", "do not fit"),
        (record(v="double"), "INT", bytes(8), "has v as double, which cannot be read as int"),
        (record(v="bytes"), "BINARY", MAX_RECORD_BYTES, "larger than 8 MiB"),
        (record(v=["null", "r"]), "INT", b"\x02" * 100_000, "is recursive"),
        (record(v={"type": "array", "items": "null"}), "INT", b"\xfe\xff\xff\xff\x7f", "empty"),
        (doubling(30), "INT", b"", "more than 100,000 fields"),
        (record(v="unknown"), "INT", b"", "not valid Avro"),
        (
            record(v={"type": "map", "values": "int"}),
            "MAP<STRING, INT>",
            b"\4\2a\2\2a\4\0",
            "twice",
        ),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_record_says_why_and_may_be_kept_as_nulls(schema, column, data, reason):
    decoded = decode(schema, f"v {column}", [bytes(5) + bytes(data), None], permissive=True)
    assert decoded.table.to_pylist() == [{"v": None}] * 2
    assert reason in decoded.rejects[0].reason
    assert "does not begin with" in decoded.rejects[1].reason
