"""Rows move in parts of bounded size, spill beyond the budget, and give the same answers."""

import random
from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest
from tailrace import datatypes as dt
from tailrace.duckdb_io.database import Database
from tailrace.duckdb_io.scans import LazyRows
from tailrace.errors import BadInput, QueryError
from tailrace.operators.base import Statement
from tailrace.spill import SpillBuffer, slices
from tailrace.state.budget import Budget

SMALL = Budget(320 << 20)
LAYOUTS = {name: {0: dt.BIGINT} for name in ("a", "b")}


def numbers(values):
    return pa.table({"f0": np.asarray(values, np.int64)})


@pytest.fixture
def database():
    with closing(Database(LAYOUTS, {}, SMALL)) as opened:
        yield opened


@pytest.mark.parametrize("seed", range(5))
def test_a_spill_buffer_gives_back_its_rows_in_order_and_keeps_few_in_memory(seed):
    chance, buffer, added = random.Random(seed), SpillBuffer(5000), []
    for _ in range(40):
        words = ["x" * chance.randrange(300) for _ in range(chance.randrange(20))]
        buffer.append(pa.table({"f0": pa.array(words, pa.string())}))
        added += words
        assert buffer.resident_bytes <= 5000
    assert buffer.is_spilled
    assert len(buffer) == len(added)
    for _ in range(2):
        assert pa.concat_tables(buffer)["f0"].to_pylist() == added


def test_slices_are_bounded_where_the_rows_differ_in_size():
    rows = pa.table({"f0": ["x"] * 5000 + ["y" * 900] * 50 + ["z" * 9000]})
    parts = list(slices(rows, 2000))
    assert pa.concat_tables(parts).equals(rows)
    assert all(part.nbytes <= 2000 or len(part) == 1 for part in parts)


def test_a_large_result_comes_in_parts_while_other_statements_run(database):
    database.hold("b", numbers(range(1000)))
    pairs = Statement("SELECT a.f0 * 1000 + b.f0 FROM a, b", ("a", "b"))
    total, parts = Statement("SELECT sum(f0)::BIGINT FROM a", ("a",)), []
    for rows in database.stream(pairs, a=numbers(range(1000))):
        assert rows.nbytes < 1.1 * SMALL.part_bytes
        parts.append(database.run(total, a=rows)[0][0].as_py())
    assert len(parts) > 3
    assert sum(parts) == sum(range(1000_000))


def test_a_stream_that_is_left_unfinished_does_not_block_the_next(database):
    many = Statement("SELECT f0 FROM a", ("a",))
    with closing(database.stream(many, a=numbers(range(1000_000)))) as parts:
        next(parts)
    assert database.run(many, a=numbers([7]))[0].to_pylist() == [7]


def test_a_table_larger_than_the_budget_is_joined_and_sorted(database):
    count = SMALL.database_bytes // 8 + 500_000
    blocks = (numbers(np.arange(n, min(count, n + 100_000))) for n in range(0, count, 100_000))
    database.hold("b", SpillBuffer(SMALL.buffer_bytes, blocks))
    join = Statement("SELECT f0 FROM a JOIN b USING (f0) ORDER BY 1", ("a", "b"))
    assert database.run(join, a=numbers([count, count - 1, 3]))[0].to_pylist() == [3, count - 1]
    expected = count - 1
    for rows in database.stream(Statement("SELECT f0 FROM b ORDER BY 1 DESC", ("b",))):
        assert np.array_equal(rows[0], np.arange(expected, expected - len(rows), -1))
        expected -= len(rows)
    assert expected == -1


def test_an_error_late_in_a_result_is_explained(database):
    overflows = Statement("SELECT f0::INTEGER * 3000 FROM a", ("a",))
    with pytest.raises(QueryError, match="ARITHMETIC_OVERFLOW"):
        list(database.stream(overflows, a=numbers(range(1000_000))))


def test_the_error_of_a_scanned_stream_is_passed_on_as_it_is(database):
    def read():
        yield numbers(range(5000))
        raise BadInput("The file is cut short.")

    with pytest.raises(BadInput, match=r"^The file is cut short\.$"):
        list(database.stream(Statement("SELECT f0 FROM a", ("a",)), a=LazyRows(read)))
