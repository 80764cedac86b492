"""A filter on a static Delta table spares files, and never rows."""

import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest
from deltalake import write_deltalake
from tailrace.connectors.delta.scan import FileScan

FILES = 6


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder, chance = tmp_path_factory.mktemp("table"), random.Random(0)
    for n in range(FILES):
        rows = {
            "day": [date(2024, 3, 1 + n)] * 3,
            "k": pa.array([n * 10, n * 10 + 5, None], pa.int32()),
            "s": [f"{n}{'x' * 80}{each}" for each in "abc"],
            "t": [
                datetime(2024, 3, 1, n, tzinfo=UTC) + timedelta(microseconds=us)
                for us in (0, 1, 999)
            ],
            "d": pa.array([Decimal(n) / 4] * 3, pa.decimal128(6, 2)),
            "x": [chance.random(), float("nan"), None],
            "nested": [{"a": n, "b": "b"}] * 3,
        }
        write_deltalake(folder, pa.table(rows), mode="append", partition_by=["day"])
    return str(folder)


@pytest.mark.parametrize(
    ("condition", "files"),
    [
        ("day = '2024-03-02'", 1),
        ("day BETWEEN DATE '2024-03-02' AND date_add('2024-03-02', 1)", 2),
        ("k IN (5, 7, 20)", 2),
        ("15 >= k AND k < 9999999999", 2),
        ("k > 4.5", FILES),
        ("k = 5 OR day = '2024-03-04'", FILES),
        ("k IS NULL", FILES),
        (f"s >= '4{'x' * 80}c'", 2),
        ("t = '2024-03-01 02:00:00.000999Z'", 1),
        ("t > TIMESTAMP '2024-03-01 05:00:00.000001Z'", 1),
        ("x > 2", FILES),
        ("d = CAST(0.5 AS DECIMAL(6, 2))", FILES),
    ],
)
def test_files_are_skipped_by_partitions_and_statistics(spark, path, monkeypatch, condition, files):
    table, read, opened = spark.read.load(path, "delta"), FileScan.read, set()
    flagged = table.selectExpr("s", "nested.a", f"{condition} AS is_wanted").collect()
    monkeypatch.setattr(FileScan, "read", lambda *a, **k: opened.add(a[1]["path"]) or read(*a, **k))
    found = table.where(condition).select("s", "nested.a").collect()
    assert found and sorted(found) == sorted(row[:2] for row in flagged if row.is_wanted)
    assert len(opened) <= files


def test_a_table_that_is_read_twice_keeps_its_files(spark, path):
    table = spark.read.load(path, "delta")
    assert table.where("k = 5").union(table).count() == 1 + 3 * FILES
