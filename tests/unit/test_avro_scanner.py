"""The scanner gives what fastavro gives, and leaves it the bad records."""

import json
import math
import random
from unittest.mock import patch

import pyarrow as pa
import pytest
from tailrace.datatypes.ddl import parse_schema
from tailrace.formats.avro.decoder import AvroFormat
from tailrace.formats.avro.schemas import avro_type_of, columns_of
from tailrace.formats.by_column import Warmup
from tailrace.formats.decoding import Request

from tests.support.statements import answers, plain
from tests.unit.test_avro import COLUMNS, EVERYTHING, encoded, logical, random_row, record
from tests.unit.test_avro_resolution import Schemas


@pytest.fixture
def rng(request):
    return random.Random(request.config.getoption("--seed"))


def damaged(rng, data, first=5):
    at = rng.randrange(first, len(data) + 1)
    byte = rng.choice([rng.randrange(256), 0, 1, 2, 0x80, 0xFF])
    changed = data[:at] + bytes([byte]) * rng.choice([1, 1, 1, 10]) + data[at + 1 :]
    return rng.choice([data[:at], changed, changed, changed])


def assert_same(schemas, reader, fields, records, **options):
    """Returns how many records the scanner left."""
    decoder = AvroFormat(Request(fields=fields, **options), lambda n: [schemas[n]], reader)
    column = pa.array([b"x", *records], pa.binary())[1:]
    with patch.object(Warmup, "ROWS", math.inf):
        slow = decoder.decode_column(column)
    exact = patch.object(decoder, "_decode_exact", wraps=decoder._decode_exact)
    with patch.object(Warmup, "ROWS", 0), exact as calls:
        quick = decoder.decode_column(column)
    quick.table.validate(full=True)
    assert quick.table.schema == slow.table.schema
    assert (list(quick.origins), list(quick.rejects)) == (list(slow.origins), slow.rejects)
    assert plain(quick.table) == plain(slow.table)
    return sum(len(call.args[0]) for call in calls.call_args_list)


def test_random_schemas_and_versions(rng, request):
    schemas = Schemas(rng)
    for _ in range(1000 if request.config.getoption("--long") else 60):
        writer = schemas.record(depth=3)
        good = [encoded(writer, schemas.value(writer)) for _ in range(20)]
        texts, own = [json.dumps(writer)], columns_of(avro_type_of([json.dumps(writer)]))
        assert assert_same(texts, None, own, good) == 0
        reader = avro_type_of([json.dumps(schemas.changed(dict(writer)))])
        fields = tuple(field for field in columns_of(reader) if rng.random() < 0.8)
        records = [*good, *(damaged(rng, each) for each in good), None, b"", b"\1" * 9]
        rng.shuffle(records)
        assert_same(texts, reader, fields, records, permissive=schemas.maybe())


def test_every_type_in_two_versions(rng):
    other = record(flag="boolean", gone="null", path="null")
    texts = [json.dumps(EVERYTHING), json.dumps(other)]
    good = [encoded(EVERYTHING, random_row(rng)) for _ in range(300)]
    good += [b"\0\0\0\0\1\1"] * 30
    rng.shuffle(good)
    assert assert_same(texts, None, parse_schema(COLUMNS), good) == 0
    records = [damaged(rng, each) if rng.random() < 0.3 else each for each in good]
    for columns in (COLUMNS, "path array<struct<y: double>>, absent int"):
        assert_same(texts, None, parse_schema(columns), records)


@pytest.mark.parametrize(
    "bad",
    [
        b"\xff",
        b"\xc0\x80",
        b"\xed\xa0\x80",
        b"\xe0\x9f\xbf",
        b"\xf4\x90\x80\x80",
        b"a" * 40 + b"\xc3",
    ],
)
def test_a_bad_record_costs_only_itself(bad):
    texts = ["", "é\u0800\uffff\U00010000\U0010ffff" * 9] * 50
    records = [encoded("bytes", each) for each in (*map(str.encode, texts), bad)]
    assert assert_same(['"string"'], None, parse_schema("value string"), records) == 1


def test_blocks_with_sizes_and_many_items():
    schema = {"type": "array", "items": {"type": "array", "items": "long"}}
    in_blocks = bytes(5) + bytes([1, 6, 2, 14, 0, 2, 0, 0])
    records = [in_blocks, encoded(schema, [[-(2**63), 2**63 - 1] * 40] * 30)] * 10
    fields = parse_schema("value array<array<bigint>>")
    assert assert_same([json.dumps(schema)], None, fields, records) == 0


@pytest.mark.parametrize("mode", ["PERMISSIVE", "FAILFAST"])
def test_from_avro(rng, mode):
    schema = record(
        name=["null", "string"],
        price=logical("bytes", "decimal", precision=4, scale=2),
        tags={"type": "map", "values": "int"},
    )
    good = [b"\2\4ab\4\x27\x0f\2\2k\6\0", b"\0\2\xff\0 and more", b"\0\0\0", None] * 30
    mixed = [each and rng.choice([each, damaged(rng, each, 0)]) for each in good]
    tables = [pa.table({"b": pa.array(each, pa.binary())}) for each in (good, mixed, [None])]
    sql = f"SELECT from_avro(b, '{json.dumps(schema)}', map('mode', '{mode}')) FROM t"
    slow, quick = answers("b BINARY", sql, tables)
    assert isinstance(slow[1], str) == (mode == "FAILFAST")
    assert list(map(plain, quick)) == list(map(plain, slow))


def test_from_avro_skips_unused_fields_and_finds_the_same_bad_records(rng):
    schema = json.dumps(EVERYTHING)
    good = [encoded(EVERYTHING, random_row(rng))[5:] for _ in range(300)]
    mixed = [damaged(rng, each, 0) if rng.random() < 0.3 else each for each in good]
    rows = f"(SELECT from_avro(b, '{schema}', map('mode', 'PERMISSIVE')) AS r FROM t)"
    tables = [pa.table({"b": each}) for each in (good, mixed)]
    slow, quick = answers("b BINARY", f"SELECT r.flag, r.path.y FROM {rows}", tables)
    assert list(map(plain, quick)) == list(map(plain, slow))
    _, whole = answers("b BINARY", f"SELECT r.flag, r.path.y, r FROM {rows}", tables[1:])
    assert plain(whole[0].select([0, 1])) == plain(quick[1])
