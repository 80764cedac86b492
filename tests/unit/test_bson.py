"""BSON by column, against the driver's own encoder."""

import random
from datetime import datetime, time
from decimal import Decimal
from zoneinfo import ZoneInfo

import bson
import pyarrow as pa
import pytest
from tailrace.connectors.mongodb.documents import BsonWriter, document_of, require_storable
from tailrace.datatypes.ddl import parse_schema
from tailrace.errors import BadInput, Refused

from tests.support.keyed import random_value

ZONE = ZoneInfo("Europe/Berlin")
SCHEMA = parse_schema(
    "b BOOLEAN, t TINYINT, i INT, l BIGINT, f FLOAT, d DOUBLE, n DECIMAL(30,4), s STRING, "
    "x BINARY, day DATE, at TIMESTAMP, wall TIMESTAMP_NTZ, a ARRAY<ARRAY<STRING>>, "
    "m MAP<STRING,STRUCT<p: INT, q: ARRAY<DOUBLE>>>, o STRUCT<u: DECIMAL(5,2), v: STRUCT<w: DATE>>"
)


def encoded(schema, rows, **options):
    columns = [pa.array([row[n] for row in rows], f.type.arrow()) for n, f in enumerate(schema)]
    sliced = [pa.concat_arrays([each[:1], each])[1:] for each in columns]
    elements = BsonWriter(zone=ZONE, **options).elements(schema, sliced)
    return document_of(elements, len(rows)).to_pylist()


def as_bson(kind, value, omit):
    if value is None:
        return None
    if kind.kind == "struct":
        fields = {f.name: as_bson(f.type, value[f.name], omit) for f in kind.fields}
        return {k: v for k, v in fields.items() if v is not None or omit == "none"}
    if kind.kind == "map":
        entries = {k: as_bson(kind.fields[1].type, v, omit) for k, v in value}
        return {k: v for k, v in entries.items() if v is not None or omit != "all"}
    if kind.kind == "array":
        return [as_bson(kind.element, v, omit) for v in value if v is not None or omit != "all"]
    if kind.kind == "date":
        return datetime.combine(value, time(), ZONE)
    makers = {
        "bigint": bson.Int64,
        "decimal": bson.Decimal128,
        "timestamp_ntz": lambda wall: wall.replace(tzinfo=ZONE),
    }
    return makers.get(kind.kind, lambda same: same)(value)


@pytest.mark.parametrize("omit", ["none", "fields", "all"])
@pytest.mark.parametrize("count", [1, 300])
def test_documents_are_the_drivers_own(request, omit, count):
    chance = random.Random(request.config.getoption("--seed"))
    rows = [[random_value(chance, f.type) for f in SCHEMA] for _ in range(count)]
    for row, document in zip(rows, encoded(SCHEMA, rows, omit_nulls=omit), strict=True):
        fields = {f.name: as_bson(f.type, v, omit) for f, v in zip(SCHEMA, row, strict=True)}
        wanted = {k: v for k, v in fields.items() if v is not None or omit == "none"}
        assert document == bson.encode(wanted)


def test_a_long_decimal_loses_only_zeros():
    schema, long = parse_schema("n DECIMAL(38,18)"), Decimal("-12345678901234567890.5")
    assert bson.decode(encoded(schema, [[long]])[0])["n"].to_decimal() == long
    with pytest.raises(BadInput, match="over 34 significant digits"):
        encoded(schema, [[Decimal("12345678901234567890.123456789012345678")]])


@pytest.mark.parametrize(
    ("which", "text", "value"),
    [
        ("any", "12", 12),
        ("any", "12 monkeys", "12 monkeys"),
        ("any", "2024-03-05", "2024-03-05"),
        ("objectOrArrayOnly", "12", "12"),
        ("objectOrArrayOnly", "[it's odd]", "[it's odd]"),
        ("objectOrArrayOnly", '{"a": [1, null]}', {"a": [1, None]}),
        ("any", '{"$date": "2024-03-05T00:00:00Z"}', datetime(2024, 3, 5)),
    ],
)
def test_json_in_strings_is_converted(which, text, value):
    made = encoded(parse_schema("s STRING"), [[text], [None], ["plain"]], convert_json=which)
    assert [bson.decode(each)["s"] for each in made] == [value, None, "plain"]


@pytest.mark.parametrize("text", ["{a: 1}", "{'a': 'b'}", 'ObjectId("5f1b0c0e6a5d4e0f9c3d2b7a")'])
def test_the_shells_syntax_is_not_kept_as_text(text):
    with pytest.raises(BadInput, match="syntax of MongoDB's shell"):
        encoded(parse_schema("s STRING"), [[text]], convert_json="any")


def test_a_nul_cannot_end_a_name_early():
    with pytest.raises(BadInput, match="NUL"):
        encoded(parse_schema("m MAP<STRING,INT>"), [[[("a\0b", 1)]]])


@pytest.mark.parametrize("kind", ["MAP<INT,INT>", "ARRAY<INTERVAL DAY>", "VARIANT"])
def test_types_without_a_match_are_refused(kind):
    with pytest.raises(Refused, match="Cast"):
        require_storable("c", parse_schema(f"c {kind}", computed=True)[0].type)
