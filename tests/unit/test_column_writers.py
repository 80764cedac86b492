"""JSON, CSV and Avro that are written by column equal those written value by value."""

import json
import math
import random
import re
from decimal import Decimal
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tailrace import QueryError, native
from tailrace import datatypes as dt
from tailrace.datatypes.ddl import parse_type
from tailrace.formats import pieces, time_formatter, writers
from tailrace.formats.avro import column_writer
from tailrace.formats.avro.encoder import AvroWriter, schema_for
from tailrace.formats.csv_writer import without
from tailrace.formats.json.writer import JsonWriter
from tailrace.formats.numbers import java_text
from tailrace.formats.printing import printed

from tests.support.local import Project, launch_of, run
from tests.support.statements import answers
from tests.unit.test_avro import logical, record

LEAVES = [dt.BOOLEAN, dt.TINYINT, dt.INT, dt.BIGINT, dt.DOUBLE, dt.STRING, dt.decimal(30, 2)]


@pytest.fixture
def chance(request):
    return random.Random(request.config.getoption("--seed"))


@pytest.fixture(autouse=True, params=[0, math.inf], ids=["compiled", "by Arrow"])
def _each_way(request, monkeypatch):
    monkeypatch.setattr(native, "WORTH_COMPILING_BYTES", request.param)
    monkeypatch.setattr(pieces, "FEWEST_ROWS", 1)


def random_type(chance, depth):
    match chance.randrange(6) if depth else 5:
        case 0:
            return dt.array_of(random_type(chance, depth - 1))
        case 1:
            return dt.map_of(dt.STRING, random_type(chance, depth - 1))
        case 2 | 3:
            return random_struct(chance, depth - 1)
    return chance.choice(LEAVES)


def random_struct(chance, depth):
    names = chance.sample("abcd", chance.randint(1, 4))
    return dt.struct_of(dt.Field(name, random_type(chance, depth)) for name in names)


def random_value(chance, kind, nulls):
    if chance.random() < nulls:
        return None
    size = chance.randrange(4)
    match kind.kind:
        case "struct":
            return {f.name: random_value(chance, f.type, nulls) for f in kind.fields}
        case "array":
            return [random_value(chance, kind.element, nulls) for _ in range(size)]
        case "map":
            keys = (random_value(chance, dt.STRING, 0) for _ in range(size))
            return {key: random_value(chance, kind.fields[1].type, nulls) for key in keys}
        case "string":
            return "".join(chance.choices('ab,"\\\n\x1f\x7fé\U0001f600', k=size**4))
        case "boolean":
            return size < 2
        case "double":
            return chance.choice([0.0, -2.0, 1e-9, math.nan, -math.inf, chance.random()])
        case "decimal":
            return Decimal(f"{chance.randint(-(10 ** (size * 9)), 10 ** (size * 9)) | 1}e-2")
    limit = 1 << chance.randrange(dt.INTEGER_BITS[kind.kind])
    return chance.choice([-limit, limit - 1])


def random_columns(chance, count):
    """Each is a slice, and comes with its values."""
    for _ in range(count):
        kind, nulls = random_struct(chance, 3), chance.choice([0, 0.03, 0.3, 0.9])
        values = [random_value(chance, kind, nulls) for _ in range(chance.choice([4, 30]))]
        yield kind, values[3:], pa.array(values, kind.arrow()).view(kind.internal())[3:]


def as_json(kind, value, keeps_nulls):
    if value is None or kind == dt.BOOLEAN:
        return json.dumps(value)
    if kind == dt.STRING:
        text = json.dumps(value, ensure_ascii=False)
        return re.sub("(?<=u00)1f", "1F", text)
    if kind.kind == "array":
        return f"[{','.join(as_json(kind.element, each, keeps_nulls) for each in value)}]"
    if kind.is_nested:
        kinds = {field.name: field.type for field in kind.fields if kind.kind == "struct"}
        members = (
            as_json(dt.STRING, key, False)
            + f":{as_json(kinds.get(key, kind.fields[-1].type), each, keeps_nulls)}"
            for key, each in value.items()
            if each is not None or keeps_nulls or kind.kind == "map"
        )
        return f"{{{','.join(members)}}}"
    if kind.is_float:
        return java_text(value) if math.isfinite(value) else f'"{java_text(value)}"'
    return str(value)


def test_columns_without_bytes_are_joined():
    texts, nulls = pa.array(["", ""]), pa.nulls(2, pa.string())
    assert pieces.joined([texts, texts], 2).to_pylist() == [b"", b""]
    assert pieces.joined([nulls, nulls], 2).to_pylist() == [None, None]


def test_json(chance):
    for kind, values, column in random_columns(chance, 300):
        keeps_nulls = chance.random() < 0.3
        written = JsonWriter(kind, "UTC", keeps_nulls).write(column)
        written.validate(full=True)
        assert written.to_pylist() == [v and as_json(kind, v, keeps_nulls) for v in values], kind


@pytest.mark.parametrize("kind", [dt.FLOAT, dt.DOUBLE], ids=str)
def test_floats_are_printed_as_a_cast_prints_them(chance, kind):
    numpy_type = np.dtype(kind.arrow().to_pandas_dtype())
    with np.errstate(over="ignore"):
        round_ones = [float(f"{m}e{n}") for m in (1, -25) for n in range(-325, 310)]
        edges = np.array([*round_ones, *(2.0**n for n in range(70))]).astype(numpy_type)
    beside = [np.nextafter(edges, numpy_type.type(way)) for way in (0, math.inf)]
    drawn = np.frombuffer(chance.randbytes(16_000), numpy_type)
    values = pa.concat_arrays([*map(pa.array, [edges, *beside, drawn]), pa.nulls(1, kind.arrow())])
    [cast], _ = answers(f"x {kind}", "SELECT string(x) FROM t", [pa.table({"x": values})])
    assert printed(kind, "UTC", values).to_pylist() == cast.column(0).to_pylist()


def test_doubles_with_few_places(chance):
    drawn = [round(chance.uniform(-1, 1) * 10 ** chance.randint(-4, 8), 3) for _ in range(2000)]
    drawn += [round(chance.random(), places) for places in range(12)]
    drawn += [0.0, -0.0, 0.001, 0.000999, 9999999.999999, 1e7, 1e308, math.nan, math.inf, None]
    texts = printed(dt.DOUBLE, "UTC", pa.array([1.0, *drawn])[1:])
    assert texts.to_pylist() == [n if n is None else java_text(n) for n in drawn]


@pytest.mark.parametrize(
    ("precision", "scale"), [(18, 0), (18, 6), (2, 2), (12, 2), (19, 2), (9, 8)]
)
def test_decimals(chance, precision, scale):
    limits = [10 ** chance.randint(0, precision) - 1 for _ in range(200)]
    unscaled = [n for limit in limits for n in (limit, -limit, chance.randint(-limit, limit))]
    kind = dt.decimal(precision, scale)
    values = pa.array([*(Decimal(n).scaleb(-scale) for n in unscaled), None], kind.arrow())[1:]
    assert printed(kind, "UTC", values) == values.cast(pa.string())


@pytest.mark.parametrize("side", ["leading", "trailing", "both"])
def test_trimming(chance, side):
    strip = {"leading": str.lstrip, "trailing": str.rstrip, "both": str.strip}[side]
    for _ in range(200):
        texts = ["".join(chance.choices("aaé \t\n", k=chance.randrange(4))) for _ in range(3)]
        trimmed = without(" \t", side, pa.array([*texts, None])[1:])
        assert trimmed.to_pylist() == [*(strip(text, " \t") for text in texts[1:]), None]


@pytest.mark.parametrize("zone", ["UTC", "+05:30", "Europe/Amsterdam"])
def test_timestamps(chance, zone):
    for limit in (10**4, 10**15, 6 * 10**16, 10**18):
        micros = [None, *(chance.randint(-limit, limit) for _ in range(300))]
        times = pa.array(micros, pa.timestamp("us"))
        expected = time_formatter.write(zone, "yyyy-MM-dd'T'HH:mm:ss.SSSXXXXX", times)
        assert printed(dt.TIMESTAMP, zone, times) == expected


def by_row(writer, column):
    with patch.object(column_writer, "records", side_effect=column_writer.NeedsRowWriter):
        return writer.encode_column(column)


def by_column(writer, column):
    with patch.object(writer, "encode", side_effect=AssertionError):
        return writer.encode_column(column)


def test_avro(chance):
    for kind, _, column in random_columns(chance, 150):
        writer = AvroWriter(7, [json.dumps(schema_for(kind))], kind)
        assert by_column(writer, column) == by_row(writer, column), kind


SUIT = {"type": "enum", "name": "Suit", "symbols": ["A", "B"]}
PAIR = {"type": "fixed", "name": "Pair", "size": 2}
CENTS = {"logicalType": "decimal", "precision": 4, "scale": 2}


@pytest.mark.parametrize(
    ("kind", "schema", "good", "bad"),
    [
        ("bigint", "int", [-(2**31), 64], [2**31, None]),
        ("int", ["double", "null"], [3, None], []),
        ("bigint", ["float"], [2**40 + 1], [None]),
        ("float", "double", [0.1], []),
        ("string", ["null", SUIT], ["B", None, "A"], ["C"]),
        ("binary", PAIR, [b"ab"], [b"a"]),
        ("decimal(6,1)", PAIR | CENTS, [Decimal("-1.5"), Decimal(0)], [Decimal("1000.0")]),
        ("date", logical("int", "date"), [-1, 20_000], []),
        ("timestamp", logical("long", "timestamp-millis"), [-1000, 1999, 2**60], []),
        ("timestamp_ntz", logical("long", "local-timestamp-micros"), [-1, 5], []),
        ("array<boolean>", {"type": "array", "items": "boolean"}, [[], [True]], [[None]]),
        ("struct<b:int>", record(a=["int", "null"], b="int") | {"name": "In"}, [{"b": 1}], [{}]),
    ],
)
def test_avro_with_a_given_schema(kind, schema, good, bad):
    row = parse_type(f"struct<v:{kind}>")
    writer = AvroWriter(0, [json.dumps(record(v=schema))], row)
    rows = [None, *({"v": each} for each in good)]
    column = pa.array(rows, row.arrow())
    assert by_column(writer, column) == by_row(writer, column)
    for value in bad:
        with pytest.raises(QueryError, match="does not fit"):
            writer.encode_column(pa.array([*rows, {"v": value}], row.arrow()))


def test_an_avro_decimal_has_as_few_bytes_as_in_java():
    writer = AvroWriter(0, [json.dumps({"type": "bytes"} | CENTS)], dt.decimal(4, 2))
    column = pa.array(map(Decimal, ["-1.28", "1.28", "0", "-1.29"]), pa.decimal128(4, 2))
    written = writer.encode_column(column, has_head=False).to_pylist()
    assert written == [b"\2\x80", b"\4\0\x80", b"\2\0", b"\4\xff\x7f"]


def test_a_call_gives_the_same_inside_and_after_a_statement(chance):
    kind = parse_type("struct<n:int,s:string,m:map<string,array<double>>>")
    rows = pa.array([random_value(chance, kind, 0.1) or {} for _ in range(9000)], kind.arrow())
    calls = ["to_json(struct(*))", "to_json(m)", "to_csv(struct(n, s))"]
    table, schema = pa.Table.from_struct_array(rows), str(kind)[7:-1].replace(":", " ")
    [after], _ = answers(schema, f"SELECT {', '.join(calls)} FROM t", [table])
    wrapped = ", ".join(f"concat({each}, '')" for each in calls)
    [inside], _ = answers(schema, f"SELECT {wrapped} FROM t", [table])
    assert after.columns == inside.columns


def test_json_files_are_written_without_a_statement(tmp_path):
    project = Project(tmp_path)
    project.add([{"n": 1, "s": "a"}, {"s": "b"}, {}])
    sql = "SELECT s AS text, n, n AS again FROM t"
    spec = project.spec(project.source("n INT, s STRING"), sql, sink=project.file_sink())
    assert launch_of(spec).query.sink_plans[0].feed.bypass.rest is None
    run(spec)
    assert project.written() == [{"text": "a", "n": 1, "again": 1}, {"text": "b"}, {}]


def test_csv_messages():
    texts = pa.array(["a;b\tc", "=1", "", None, "\tx", 'say "a,b"'])
    days = pa.array([0, None, 1, None, -1, 2], pa.date32())
    assert writers.csv_messages((dt.STRING, dt.DATE), "UTC", texts, days).to_pylist() == [
        "a;b\tc,1970-01-01",
        "=1,",
        '"",1970-01-02',
        ",",
        '"\tx",1969-12-31',
        '"say ""a,b""",1970-01-03',
    ]
    assert writers.csv_messages((dt.DATE,), "UTC", days[:2]).to_pylist() == ["1970-01-01", '""']


def test_snappy_skips_only_the_columns_that_it_cannot_shrink(chance):
    numbers = range(40_000)
    rows = {
        "a.b": [{"id": chance.randbytes(16).hex(), "tags": [f"tag number {n}"]} for n in numbers],
        "late": [f"note {n}" if n > 30_000 else None for n in numbers],
    }
    for codec, first in ("snappy", "UNCOMPRESSED"), ("zstd", "ZSTD"):
        file = pq.ParquetFile(pa.BufferReader(writers.parquet(pa.table(rows), codec)))
        codecs = [file.metadata.row_group(0).column(n).compression for n in range(3)]
        assert codecs == [first, codec.upper(), codec.upper()]
        assert file.read().to_pydict() == rows
