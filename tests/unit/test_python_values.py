"""Converting by column gives exactly what Arrow, PySpark and pandas give value by value."""

import gc
import random
import time
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pandas as pd
import pyarrow as pa
import pytest
from pyspark.sql import Row, conversion
from pyspark.sql import types as T
from pyspark.sql.pandas.types import to_arrow_type
from tailrace.spark.connect import types
from tailrace.spark.udfs.columns import Columns
from tailrace.spark.udfs.frames import result_tables
from tailrace.spark.udfs.python_values import plain_array, pylist, udf_values

KINDS = [
    *("int", "string", "binary", "double", "date", "timestamp", "timestamp_ntz"),
    *("decimal(12,2)", "decimal(38,20)"),
    "array<timestamp>",
    "array<struct<a: date, b: array<int>>>",
    "map<string, decimal(5,0)>",
    "map<timestamp, map<int, binary>>",
    "struct<count: int, at: timestamp, inner: struct<tags: map<string, string>>>",
]
# Around changes of summer time, one of them at half past the hour, and at the ends of time.
MOMENTS = [(2024, 3, 10, 7), (2024, 11, 3, 6), (2024, 10, 5, 15), (1969, 12, 31, 23), (2, 1, 1)]


def columns_of(ddl):
    kind = types.from_text(ddl)
    return Columns(kind.fields, types.to_spark(kind), "UTC")


def drawn(kind, draw, moment, may_be_null=True):
    if may_be_null and draw.random() < 0.2:
        return None
    near = moment + timedelta(microseconds=draw.randrange(-(10**10), 10**10))
    match kind:
        case T.StructType():
            return {field.name: drawn(field.dataType, draw, moment) for field in kind}
        case T.ArrayType():
            return [drawn(kind.elementType, draw, moment) for _ in range(draw.randrange(3))]
        case T.MapType():
            keys = [drawn(kind.keyType, draw, moment, False) for _ in range(draw.randrange(3))]
            return [(key, drawn(kind.valueType, draw, moment)) for key in keys]
        case T.DecimalType():
            return Decimal(draw.choice([0, 1, draw.randrange(-99999, 99999)])).scaleb(-kind.scale)
    return {
        T.IntegerType: draw.randrange(99),
        T.DoubleType: draw.random(),
        T.StringType: f"é{draw.random()}",
        T.BinaryType: draw.randbytes(2),
        T.DateType: near.date(),
        T.TimestampNTZType: near,
        T.TimestampType: near.replace(tzinfo=UTC),
    }[type(kind)]


@pytest.fixture(params=["UTC", "America/New_York", "Australia/Lord_Howe"])
def machine_zone(request, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", request.param)
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize("ddl", KINDS)
def test_arguments_are_those_of_pyspark(ddl, machine_zone):
    kind, draw = columns_of(f"x {ddl}").spark[0].dataType, random.Random(ddl)
    convert = conversion.ArrowTableToRowsConversion._create_converter(kind)
    for moment in MOMENTS:
        values = [drawn(kind, draw, datetime(*moment)) for _ in range(60)]
        whole = pa.array(values, to_arrow_type(kind, timezone="America/New_York"))
        for array in whole, whole[7:40], whole[:0]:
            assert repr(pylist(array)) == repr(array.to_pylist())
            assert repr(udf_values(array, kind)) == repr(list(map(convert, array.to_pylist())))


@pytest.mark.parametrize(
    ("ddl", "values", "is_plain"),
    [
        ("string", ["a", None], True),
        ("string", ["a", True], False),
        ("int", [1, "2"], False),
        ("date", [date(2024, 1, 1), None], True),
        ("struct<a: string, b: int>", [("x", 1), None, Row(b="y", a=None)], True),
        ("struct<a: string, b: struct<c: double>>", [(None, (1.5,)), ("x", None)], True),
        ("struct<a: string, b: int>", [("x", 1), {"a": "y"}], False),
        ("struct<a: string, b: int>", [("x", 1), ("y",)], False),
        ("struct<a: string, b: int>", [(1.0, 1)], False),
        ("struct<a: string, b: int>", [{"b": 1, "c": 2}, None, {"a": "y"}], True),
        ("array<string>", [["a", None], None, []], True),
        ("array<string>", [["a", 1]], False),
        ("array<int>", [(1, 2)], False),
        ("binary", [bytearray(b"a")], False),
        ("struct<a: decimal(5,1)>", [(Decimal("1.25"),)], False),
    ],
)
def test_results_that_need_coercion_are_left_to_pyspark(ddl, values, is_plain):
    field = columns_of(f"x {ddl}").spark[0]
    made = plain_array(values, field, layout := to_arrow_type(field.dataType))
    assert (made is not None) == is_plain
    if is_plain:
        convert = conversion.LocalDataToArrowConversion._create_converter(field.dataType)
        assert made.equals(pa.array(list(map(convert, values)), layout))


@pytest.mark.parametrize(
    "ddl", ["timestamp", "array<array<binary>>", "array<struct<a: timestamp, b: array<string>>>"]
)
def test_results_are_those_of_pyspark(ddl, machine_zone):
    field, draw = columns_of(f"x {ddl}").spark[0], random.Random(ddl)
    convert = conversion.LocalDataToArrowConversion._create_converter(field.dataType)
    layout = to_arrow_type(field.dataType, timezone="Asia/Tokyo")
    for moment in MOMENTS[:-1]:
        values = [drawn(field.dataType, draw, datetime(*moment)) for _ in range(60)]
        if ddl == "timestamp":
            values += [datetime(*moment), datetime(*moment, tzinfo=ZoneInfo("Asia/Kolkata"))]
        if (made := plain_array(values, field, layout)) is None:
            assert "timestamp" in ddl
            assert time.tzname[0] != "UTC"
        else:
            assert made.equals(pa.array(list(map(convert, values)), layout))


def test_the_collector_is_left_as_it_was():
    udf_values(pa.array([{"a": 1}]), columns_of("a int").spark)
    assert gc.isenabled()


def test_frames_are_converted_together_as_they_would_be_alone():
    columns, draw = columns_of("n long, s string, at timestamp"), random.Random(1)
    moment = pd.Timestamp("2024-03-01 12:00")
    choices = {
        "n": [[1, 2], [3.0, None], pd.array([None, 2**60 + 1], "Int64")],
        "s": [["a", None], pd.Categorical(["x", "y"], ["y", "x"]), pd.Categorical(["y", "x"])],
        "at": [[moment, None], [moment.tz_localize("Asia/Tokyo")] * 2, [None, None]],
    }
    frames = [pd.DataFrame({n: draw.choice(c) for n, c in choices.items()}) for _ in range(40)]
    frames = [each for frame in frames for each in (frame, frame[::-1], frame[:0], frame[1:])]
    alone = pa.concat_tables(columns.of_frame(frame) for frame in frames if len(frame))
    assert pa.concat_tables(result_tables(columns, frames)).equals(alone)


def test_a_function_may_change_a_frame_that_it_has_given():
    def counts():
        frame = pd.DataFrame({"n": [0], "s": ["a"]})
        for n in range(3):
            frame.loc[0] = [n, "a" * n]
            yield frame

    [rows] = result_tables(columns_of("n long, s string"), counts())
    assert rows.to_pydict() == {"f0": [0, 1, 2], "f1": ["", "a", "aa"]}
