"""Parquet as Spark and other writers leave it."""

import gzip
import io
import json
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tailrace import QueryError
from tailrace.datatypes import struct_of

from tests.answers.parquet import FILES, RECORDED, text_of
from tests.support.local import run

ANSWERS = json.loads((RECORDED / "answers.json").read_text())


def read(project, table, schema=None, sql="SELECT * FROM t", **options):
    pq.write_table(table, data := io.BytesIO(), **options)
    project.add(data.getvalue(), "a.parquet")
    return run(project.spec(project.source(schema, format="parquet"), sql))


@pytest.mark.parametrize("name", FILES)
def test_what_spark_wrote_has_sparks_types_and_values(project, name):
    project.add((RECORDED / f"{name}.parquet").read_bytes(), "a.parquet")
    source = project.source(None, format="parquet")
    columns = run(project.spec(source, "SELECT * FROM t WHERE false")).launch.query.columns
    assert str(struct_of(columns)) == ANSWERS[name]["schema"]
    sql = f"SELECT {', '.join(f'{text_of(name, c.name)} AS {c.name}' for c in columns)} FROM t"
    texts = run(project.spec(source, sql, checkpoint={"location": str(project.root / "other")}))
    assert [list(row.values()) for row in texts.table().to_pylist()] == ANSWERS[name]["rows"]


def test_the_recorded_variants_are_shredded():
    assert (
        "typed_value"
        in pq.read_schema(RECORDED / "variants-shredded.parquet").field("v").type.names
    )


@pytest.mark.parametrize(
    ("version", "day", "instant"),
    [("2.4.8", "01-01", "01-01"), ("3.0.3", "12-30", "01-01"), ("3.1.1", "12-30", "12-30")],
)
def test_the_writers_version_tells_its_calendar(project, version, day, instant):
    first = pa.array([-719164], pa.date32())  # 0001-01-01, in the Julian calendar.
    table = pa.table({"d": first, "t": first.cast(pa.timestamp("us"))})
    table = table.replace_schema_metadata({"org.apache.spark.version": version})
    sql = "SELECT right(string(d), 5) AS d, right(string(date(t)), 5) AS t FROM t"
    assert read(project, table, sql=sql, use_deprecated_int96_timestamps=True).rows() == [
        (day, instant)
    ]


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        (pa.array(["[1]"], pa.json_()), None, "[1]"),
        (pa.array([b"0123456789abcdef"], pa.uuid()), None, b"0123456789abcdef"),
        (pa.array([15], pa.duration("ms")), None, 15),
        (pa.array([2**64 - 1], pa.uint64()), None, Decimal(2**64 - 1)),
        (pa.array([10**18 + 1], pa.timestamp("ns", "UTC")), "BIGINT", 10**18 + 1),
        (pa.array([3], pa.date32()), "INT", 3),
        (pa.array([3], pa.int32()), "DATE", date(1970, 1, 4)),
        (pa.array([3], pa.date32()), "TIMESTAMP_NTZ", datetime(1970, 1, 4)),
    ],
)
def test_what_other_writers_leave_is_read(project, values, kind, expected):
    assert read(project, pa.table({"x": values}), kind and f"x {kind}").rows() == [(expected,)]


def test_a_name_may_tell_the_codec_within_or_around(project):
    pq.write_table(pa.table({"x": [1]}), data := io.BytesIO(), compression="gzip")
    for ending in ("gzip", "zstd", "snappy"):
        project.add(data.getvalue(), f"a.parquet.{ending}")
    project.add(gzip.compress(data.getvalue()), "a.parquet.gz")
    assert run(project.spec(project.source("x INT", format="parquet"))).rows() == [(1,)] * 4


def test_a_collation_is_refused_until_a_schema_gives_it_up(project):
    field = {"name": "x", "type": "string", "metadata": {"__COLLATIONS": {"x": "spark.UTF8_LCASE"}}}
    notes = {"org.apache.spark.sql.parquet.row.metadata": json.dumps({"fields": [field]})}
    table = pa.table({"x": ["a"]}).replace_schema_metadata(notes)
    with pytest.raises(QueryError, match="column x has a collation"):
        read(project, table)
    assert read(project, table, "x STRING").rows() == [("a",)]
