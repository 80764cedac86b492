"""With no late rows, any batches, executors and restarts give the answer of a batch query.

That answer is plain DuckDB's, to SQL written for it. State files are tiny here, so that merges,
splits and evictions all happen.
"""

import random

import duckdb
import pyarrow as pa
import pytest
from tailrace.duckdb_io.database import Database
from tailrace.operators import pairs
from tailrace.planner.physical.stateful import builder
from tailrace.state import compaction, keyed
from tailrace.state.budget import Budget

from tests.support.local import running

DELAY_S, END = 20, 1_000_000
BOUND = "a.k = b.k AND b.ts BETWEEN a.ts - INTERVAL 2 SECONDS AND a.ts + INTERVAL 9 SECONDS"
PLAIN_BOUND = "a.k = b.k AND b.ts BETWEEN a.ts - 2 AND a.ts + 9"
SESSIONS = """SELECT k, min(ts), max(ts + {gap}), count(*), count(DISTINCT v) FROM (
    SELECT *, sum((ts > reach)::INT) OVER (PARTITION BY k ORDER BY ts) AS n FROM (
        SELECT *, coalesce(max(ts + {gap}) OVER (PARTITION BY k ORDER BY ts
            RANGE BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), 0) AS reach FROM a)
) GROUP BY k, n"""
BY_SESSION = (
    "SELECT k, bigint(session_window.start), bigint(session_window.end), count(*), "
    "count(DISTINCT v) FROM a GROUP BY k, session_window(ts, {gap})"
)
# The mode, our SQL, the batch SQL, and what to add to the source a.
CASES = {
    **{
        f"{kind} join": (
            "append",
            f"SELECT a.id, b.id FROM a {kind} JOIN b ON {BOUND} AND a.v <> b.v AND a.v > 0",
            f"SELECT a.id, b.id FROM a {kind} JOIN b ON {PLAIN_BOUND} AND a.v <> b.v AND a.v > 0",
        )
        for kind in ("inner", "left", "right", "full")
    },
    "semi join": (
        "append",
        f"SELECT a.id FROM a SEMI JOIN b ON {BOUND}",
        f"SELECT a.id FROM a SEMI JOIN b ON {PLAIN_BOUND}",
    ),
    "unbounded join": ("append", *["SELECT a.id, b.id FROM a JOIN b ON a.id = b.v * 40"] * 2),
    "join then window": (
        "append",
        f"SELECT bigint(window.start), count(*), count(b.id) FROM a LEFT JOIN b ON {BOUND} "
        "GROUP BY window(a.ts, '10 seconds')",
        f"SELECT a.ts // 10 * 10, count(*), count(b.id) FROM a LEFT JOIN b ON {PLAIN_BOUND} "
        "GROUP BY 1",
    ),
    "sessions": ("append", BY_SESSION.format(gap="'6 seconds'"), SESSIONS.format(gap=6)),
    "sessions with gaps by row": (
        "append",
        BY_SESSION.format(gap="concat(1 + v * 3, ' seconds')"),
        SESSIONS.format(gap="1 + v * 3"),
    ),
    "all sessions": ("complete", BY_SESSION.format(gap="'6 seconds'"), SESSIONS.format(gap=6)),
    "totals": ("complete", *["SELECT id % 300, count(*), sum(v) FROM a GROUP BY 1"] * 2),
    "window on window": (
        "append",
        "SELECT bigint(window.start), max(n) FROM (SELECT window AS w, count(*) AS n FROM a "
        "GROUP BY k, window(ts, '5 seconds')) GROUP BY window(window_time(w), '20 seconds')",
        "SELECT w // 4 * 20, max(n) FROM (SELECT ts // 5 AS w, count(*) AS n FROM a GROUP BY k, w) "
        "GROUP BY 1",
    ),
    "distinct": (
        "append",
        "SELECT bigint(window.start), v % 2, count(DISTINCT k), sum(DISTINCT v), count(*), "
        "count(DISTINCT k, v) FILTER (WHERE id % 3 = 0) FROM a "
        "GROUP BY window(ts, '20 seconds', '10 seconds'), v % 2",
        "SELECT (ts // 10 - back) * 10, v % 2, count(DISTINCT k), sum(DISTINCT v), count(*), "
        "count(DISTINCT k || v) FILTER (WHERE id % 3 = 0) FROM a, range(2) r(back) GROUP BY 1, 2",
    ),
    "top groups": (
        "append",
        "SELECT bigint(start), k, n, place FROM (SELECT window.start, k, count(*) AS n, rank() "
        "OVER (PARTITION BY window.start ORDER BY count(*) DESC) AS place FROM a "
        "GROUP BY k, window(ts, '30 seconds')) WHERE place <= 3",
        "SELECT ts // 30 * 30 AS w, k, count(*), rank() OVER (PARTITION BY w ORDER BY count(*) "
        "DESC) AS place FROM a GROUP BY k, w QUALIFY place <= 3",
    ),
    "top rows": (
        "append",
        "SELECT id, place FROM (SELECT id, row_number() OVER (PARTITION BY v, window(ts, "
        "'30 seconds') ORDER BY k DESC, id) AS place FROM a) WHERE place < 3",
        "SELECT id, row_number() OVER (PARTITION BY v, ts // 30 ORDER BY k DESC, id) AS place "
        "FROM a QUALIFY place < 3",
    ),
    "deduplication": (
        "append",
        "SELECT k, v FROM a",
        "SELECT DISTINCT k, v FROM a",
        {"dropDuplicates": {"columns": ["k", "v"]}},
    ),
    "deduplication by time": (
        "append",
        "SELECT k, bigint(ts) FROM a",
        "SELECT DISTINCT k, ts FROM a",
        {"dropDuplicates": {"columns": ["ts", "k"]}},
    ),
}
HASHES = ["hash($0) >> 1", "hash($0) >> 1", "hash($0, 1) >> 1", f"(hash($0) % 7) * {2**60}"]


def events(chance, count=600):
    """Out of order by less than the delay. One key is hot, and one is null."""
    keys = [None, *["hot"] * 10, *map(str, range(20))]
    return [
        {
            "id": n,
            "ts": 1000 + n // 3 + chance.randrange(DELAY_S - 1),
            "k": chance.choice(keys),
            "v": chance.randrange(6),
        }
        for n in range(count)
    ]


def batch_answer(sql, streams):
    with duckdb.connect(config={"threads": 1}) as database:
        for name, rows in streams.items():
            database.register(name, pa.Table.from_pylist(rows))
        return database.execute(sql).fetchall()


@pytest.fixture(autouse=True)
def tiny_files(monkeypatch):
    monkeypatch.setattr(Budget, "file_bytes", 3000)
    monkeypatch.setattr(keyed, "ABSORB_BYTES", 500)
    monkeypatch.setattr(compaction, "MOST_DEPTH", 6)
    monkeypatch.setattr(pairs, "_PAIRS_AT_ONCE", 200)


@pytest.mark.parametrize("name", CASES)
def test_the_stream_gives_the_batch_answer(project, monkeypatch, request, name):
    seed = request.config.getoption("--seed")
    mode, sql, batch_sql, *options = CASES[name]
    chance = random.Random(f"{name} {seed}")
    streams = {each: events(chance) for each in ("ab" if "JOIN" in sql else "a")}
    sources = [
        project.source(
            "id INT, ts TIMESTAMP, k STRING, v INT",
            each,
            files={"path": str(project.inbox / each)},
            watermark={"column": "ts", "delay": f"{DELAY_S}s"},
            **dict(*options),
        )
        for each in streams
    ]
    waiting = {each: list(rows) for each, rows in streams.items()}
    for each in streams:
        (project.inbox / each).mkdir()
    # A last row moves the watermark past all others. Its own results are left out below.
    last = {"id": END, "ts": END, "k": "hot", "v": 1}
    if mode == "complete" or options:
        streams["a"].append(last)
    spec, emitted = project.spec(sources, sql, outputMode=mode), []
    while waiting:
        template = chance.choice(HASHES)
        monkeypatch.setattr(builder, "KEY_HASH", template)
        monkeypatch.setattr(Database, "key_encoding", lambda self, name=template: name)
        with running(spec, executors=chance.randint(1, 3)) as query:
            for _ in range(chance.choice([1, 4, 12])):
                for each in [each for each in waiting if chance.random() < 0.7]:
                    count = chance.choice([1, 15, 40, 120])
                    rows, waiting[each] = waiting[each][:count], waiting[each][count:]
                    project.add(rows or [last], folder=project.inbox / each)
                    if not rows:
                        del waiting[each]
                query.drain()
        if query.batches:
            assert query.progress.totals.late_rows == 0
            emitted = query.rows() + emitted * (mode == "append")
    if "JOIN" in sql:
        emitted = [row for row in emitted if END not in row]
    expected = batch_answer(batch_sql, streams)
    assert len(expected) > 5
    assert sorted(emitted, key=repr) == sorted(expected, key=repr)
