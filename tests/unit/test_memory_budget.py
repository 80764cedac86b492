"""Rows move in parts of bounded size, spill beyond the budget, and give the same answers."""

import random
from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest
from tailrace import datatypes as dt
from tailrace import spill
from tailrace.duckdb_io.database import Database
from tailrace.duckdb_io.scans import LazyRows
from tailrace.errors import BadInput, QueryError
from tailrace.executor.buckets import buckets
from tailrace.executor.sinks import TaskWriters
from tailrace.executor.stage_input import StageInput
from tailrace.operators.base import Statement
from tailrace.spill import SpillBuffer, slices
from tailrace.state.budget import SHARING, Budget

from tests.support.local import Project, run, running
from tests.support.small_budget import shrink_budget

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


@pytest.mark.parametrize("is_continuous", [False, True])
def test_a_prepared_statement_gives_all_of_a_large_result(database, is_continuous):
    database.hold("b", numbers(range(3000)))
    if is_continuous:
        database.prepare_statements()
    pairs = Statement("SELECT a.f0 * 3000 + b.f0 FROM a, b", ("a", "b"))
    for count in (1, 2, 200, 3):
        parts = list(database.stream(pairs, a=numbers(range(count))))
        assert np.array_equal(np.sort(pa.concat_tables(parts)[0]), np.arange(count * 3000))
        assert max(rows.nbytes for rows in parts) < 1.1 * SMALL.part_bytes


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


@pytest.mark.parametrize("seed", range(5))
def test_buckets_are_in_order_and_only_one_key_overfills_one(seed):
    chance = np.random.default_rng(seed)
    keys = chance.integers(0, 1 << int(chance.integers(4, 63)), 5000)
    keys[chance.random(len(keys)) < 0.3] = keys[0]
    rows = pa.table({"f0": keys, "f1": np.arange(len(keys))})
    found, last = [], -1
    for bucket in buckets([slices(rows, 30_000)], 0, 0, int(keys.max()), 1000):
        own = pa.concat_tables(bucket.rows(0)).sort_by("f0")
        assert last < bucket.low <= own[0][0].as_py() <= own[0][-1].as_py() <= bucket.high
        assert bucket.nbytes <= 1000 or len(own[0].unique()) == 1
        found, last = [*found, own], bucket.high
    assert pa.concat_tables(found).equals(rows.sort_by("f0"))


PASS_BYTES = 12_000
WINDOWED = "(SELECT *, window(ts, '100 seconds') AS w FROM t)"
STATEFUL = {
    "deduplication": ("SELECT id FROM t", "append", ["k"]),
    "limit": ("SELECT 1 FROM (SELECT k FROM t LIMIT 2000)", "append"),
    "update": ("SELECT k, count(*), max(id) FROM t GROUP BY k", "update"),
    "distinct": (f"SELECT k % 3, count(DISTINCT k) FROM {WINDOWED} GROUP BY 1, w", "update"),
    "sorted": ("SELECT k, sum(id) FROM t GROUP BY k ORDER BY 2 DESC, k LIMIT 500", "complete"),
    "windows": (
        "SELECT k, count(*) FROM t GROUP BY k, window(ts, '90 seconds', '30 seconds')",
        "append",
    ),
    "sessions": ("SELECT k, sum(id) FROM t GROUP BY k, session_window(ts, '40 seconds')", "append"),
    "ranking": (
        f"SELECT id, rank() OVER (PARTITION BY w, k ORDER BY id) FROM {WINDOWED}",
        "append",
    ),
    **{
        f"{kind} join": (
            f"SELECT {columns} FROM t a {kind} JOIN t b "
            f"ON a.k = b.k AND b.ts BETWEEN a.ts {earliest} AND a.ts {latest}",
            "append",
        )
        for kind, columns, earliest, latest in [
            ("FULL", "a.id, b.id", "+ INTERVAL 1 SECOND", "+ INTERVAL 2 SECONDS"),
            ("SEMI", "a.id", "+ INTERVAL 1 SECOND", "+ INTERVAL 90 SECONDS"),
            ("LEFT", "a.id, b.id", "- INTERVAL 401 SECONDS", "- INTERVAL 400 SECONDS"),
        ]
    },
}


def batches_of(folder, sql, mode, unique=None):
    """Each batch's output. A third of the rows have one key, and each batch is a new run."""
    chance, project, found = random.Random(1), Project(folder), []
    source = project.source(
        "id INT, k INT, s INT",
        computed={"ts": "timestamp_seconds(s)"},
        watermark={"column": "ts", "delay": "10 seconds"},
        **{"dropDuplicates": {"columns": unique}} if unique else {},
    )
    for n, executors in enumerate([1, 2, 1]):
        ids = range(n * 900, (n + 1) * 900)
        project.add(
            {"id": id, "k": chance.randrange(900) if id % 3 else 0, "s": 1000 + id // 3}
            for id in ids
        )
        found.append(run(project.spec(source, sql, outputMode=mode), executors).rows())
    return found


@pytest.mark.parametrize("name", STATEFUL)
def test_a_batch_of_many_passes_gives_what_one_pass_does(tmp_path, monkeypatch, name):
    expected = batches_of(tmp_path / "whole", *STATEFUL[name])
    shrink_budget(monkeypatch, PASS_BYTES)
    sizes, passes = [], StageInput.passes

    def measured(*arguments):
        for inputs in passes(*arguments):
            sizes.append(sum(rows.nbytes for rows in inputs if rows is not None))
            yield inputs

    monkeypatch.setattr(StageInput, "passes", measured)
    assert batches_of(tmp_path / "parts", *STATEFUL[name]) == expected
    assert sum(map(len, expected)) > 20
    assert sum(sizes) > 3 * PASS_BYTES
    assert max(sizes) <= 1.1 * PASS_BYTES


HOT_JOIN = "SELECT id, v FROM t JOIN d USING (k)"


@pytest.mark.parametrize(
    ("sql", "spills"),
    [
        (HOT_JOIN, False),
        ("SELECT id, explode(sequence(k - 1, 199)) FROM t", False),
        ("SELECT id, explode(array(v, v + 100)) FROM t JOIN d USING (k) WHERE v < 100", False),
        ("SELECT id, same(v) FROM t JOIN d USING (k)", False),
        (f"{HOT_JOIN} WHERE v < 100 UNION ALL SELECT id, same(v) FROM t JOIN d WHERE v > 99", True),
    ],
)
def test_a_result_far_larger_than_its_input_reaches_the_sink_in_parts_and_in_order(
    project, monkeypatch, sql, spills
):
    shrink_budget(monkeypatch, 200_000)
    project.add([{"id": n, "k": 1} for n in range(1000)])
    project.add([{"k": 1, "v": v} for v in range(200)], folder=project.root / "d")
    table = {"name": "d", "files": {"path": str(project.root / "d")}, "schema": "k INT, v INT"}
    (project.root / "same.py").write_text("def same(v): return v")
    function = {"name": "same", "file": str(project.root / "same.py"), "returns": "INT"}
    sizes, write, files, new_file = [], TaskWriters.write, [], spill.SpillFile
    monkeypatch.setattr(TaskWriters, "write", lambda *a: (sizes.append(a[-1].nbytes), write(*a)))
    monkeypatch.setattr(spill, "SpillFile", lambda: (files.append(1), new_file())[1])
    spec = project.spec(project.source("id INT, k INT"), sql, tables=[table], functions=[function])
    ids, values = (column.to_numpy() for column in run(spec, 1).table().columns)
    assert np.array_equal(ids, np.repeat(np.arange(1000), 200))
    assert (np.sort(values.reshape(1000, 200)) == np.arange(200)).all()
    assert max(sizes) < 200_000
    assert bool(files) == spills


def share(monkeypatch, **counts):
    for name, count in counts.items():
        monkeypatch.setattr(SHARING, name, count)


@pytest.mark.parametrize(("processes", "queries"), [(1, 4), (2, 1), (3, 2)])
def test_the_shares_of_a_hosts_queries_add_up_to_what_one_query_has(
    monkeypatch, processes, queries
):
    budget, sizes = Budget(4 << 30), ("database_bytes", "resident_bytes", "buffer_bytes")
    alone = [getattr(budget, size) for size in sizes]
    share(monkeypatch, processes=processes, queries=queries, tasks=queries)
    for size, whole in zip(sizes, alone, strict=True):
        assert whole / 3 < getattr(budget, size) * processes * queries <= whole


def test_idle_queries_take_no_working_memory_from_a_busy_one(monkeypatch):
    alone = Budget().database_bytes, Budget().batch_bytes()
    share(monkeypatch, queries=20)
    assert (Budget().database_bytes, Budget().batch_bytes()) == alone


def test_duckdbs_limit_follows_the_share(monkeypatch):
    limit = Statement("SELECT current_setting('memory_limit')", ())
    with closing(Database({}, {}, Budget(2336 << 20))) as database:
        assert database.run(limit)[0].to_pylist() == ["1.0 GiB"]
        share(monkeypatch, tasks=4)
        assert database.run(limit)[0].to_pylist() == ["256.0 MiB"]


def test_an_idle_query_gives_up_its_state_cache_for_newcomers(project, monkeypatch):
    spec = project.spec(project.source("v INT"), "SELECT DISTINCT v FROM t", outputMode="update")
    project.add({"v": n} for n in range(50_000))
    with running(spec, 1) as query:
        [worker] = query.drain().pool.workers
        cached = worker._state.files._loaded
        assert any(each.unmapped for each in cached.values())
        share(monkeypatch, queries=10_000)
        worker.trim()
        assert not any(each.unmapped for each in cached.values())
        project.add({"v": n} for n in range(49_999, 50_002))
        assert query.drain().table().num_rows >= 50_002
        assert len(set(query.rows())) == 50_002
