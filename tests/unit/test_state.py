"""The TTL, merges, and what `explain` says of state."""

import random
from concurrent.futures import Future

import numpy as np
import pyarrow as pa
import pytest
from tailrace import QueryError
from tailrace.checkpoint import blobs
from tailrace.checkpoint.cleanup import delete_through
from tailrace.checkpoint.records import Blob, Run
from tailrace.cli.explain import explanation
from tailrace.state import compaction, keyed
from tailrace.state.compaction import Compactor
from tailrace.state.files import RunFiles
from tailrace.state.keyed import Expiry, KeyedState
from tailrace.state.rows import HashRange, stable_order
from tailrace.state.runs import depth, runs_by_executor, runs_within
from tailrace.storage.local import LocalStore

from tests.support.local import Clock, launch_of, run

TOTALS = "SELECT k, sum(v) FROM t GROUP BY k"
SCHEMA, WATERMARK = "ts TIMESTAMP, k STRING, v INT", {"column": "ts", "delay": "5s"}


def after(project, minutes, keys, sql=TOTALS, source=(), **options):
    clock = Clock()
    clock.ahead_s = minutes * 60
    project.add([{"k": key, "v": 1} for key in keys])
    spec = project.spec(project.source(SCHEMA, **dict(source)), sql, **options)
    return run(spec, 1 + minutes % 3, clock)


def test_a_ttl_forgets_groups_that_were_not_written(project):
    options = {"outputMode": "complete", "state": {"ttl": "10m"}}
    after(project, 0, "ab", **options)
    assert after(project, 7, "a", **options).rows() == [("a", 2), ("b", 1)]
    assert after(project, 14, "c", **options).rows() == [("a", 2), ("c", 1)]
    query = after(project, 100, "a", **options)
    assert (query.rows(), query.progress.state_rows) == ([("a", 1)], 1)


def test_a_ttl_can_be_added_and_a_longer_one_revives_nothing(project):
    after(project, 0, "ab", outputMode="complete")
    after(project, 8, "b", outputMode="complete")
    short = {"outputMode": "complete", "state": {"ttl": "5m"}}
    assert after(project, 10, "", **short).batches == []
    assert after(project, 10, "c", **short).rows() == [("b", 2), ("c", 1)]
    assert after(project, 11, "a", outputMode="complete").rows() == [("a", 1), ("b", 2), ("c", 1)]


def test_a_ttl_bounds_deduplication_and_joins(project):
    options = {"source": {"dropDuplicates": {"columns": ["k"]}}, "state": {"ttl": "10m"}}
    sql = "SELECT a.k, b.k FROM t a JOIN t b ON a.v = b.v AND a.k <= b.k"
    assert after(project, 0, "a", sql, **options).rows() == [("a", "a")]
    assert after(project, 7, "ab", sql, **options).rows() == [("a", "b"), ("b", "b")]
    assert after(project, 18, "a", sql, **options).rows() == [("a", "a")]


def test_a_ttl_leaves_windows_and_grand_totals_alone(project):
    options = {"outputMode": "update", "state": {"ttl": "1m"}, "source": {"watermark": WATERMARK}}
    sql = "SELECT count(*) FROM t UNION ALL SELECT count(*) FROM t GROUP BY ts"
    after(project, 0, "a", sql, **options)
    assert after(project, 60, "a", sql, **options).rows() == [(2,), (2,)]


JOIN = "SELECT a.v FROM t a JOIN t b ON a.k = b.k AND b.ts <= a.ts + INTERVAL {} SECONDS"


@pytest.mark.parametrize(
    ("sql", "changed", "named"),
    [
        (JOIN.format(5), JOIN.format(9), "for 5001 ms"),
        (JOIN.format(5), JOIN.format(5).replace("JOIN", "LEFT JOIN"), "LEFT JOIN"),
        (JOIN.format(5), JOIN.format(5).replace("a.v", "b.v"), "keeps"),
        *[
            (sql.format(first), sql.format(second), named)
            for sql, first, second, named in [
                ("SELECT k FROM t GROUP BY k, session_window(ts, '{}s')", 5, 9, "groups by"),
                ("SELECT count({} v) FROM t GROUP BY window(ts, '5s')", "", "DISTINCT", "DISTINCT"),
                (
                    "SELECT * FROM (SELECT rank() OVER (PARTITION BY window(ts, '5s') ORDER BY v) "
                    "AS n FROM t) WHERE n <= {}",
                    *(3, 5, "the top 5"),
                ),
            ]
        ],
    ],
)
def test_f18_a_change_that_the_state_cannot_take_is_refused(project, sql, changed, named):
    after(project, 0, "a", sql, {"watermark": WATERMARK})
    with pytest.raises(QueryError, match=f"{named}.*Nothing was written"):
        after(project, 0, "a", changed, {"watermark": WATERMARK})


def test_explain_says_how_long_state_is_kept(project):
    def lines(**options):
        source = project.source(SCHEMA, watermark=WATERMARK)
        query = launch_of(project.spec(source, JOIN.format(5), **options)).query
        return "\n".join(explanation(query, statements=False)).partition("State\n")[2].splitlines()

    left, right, warning = lines()
    assert left.endswith("left side of INNER JOIN keeps its rows by k, until the watermark passes.")
    assert right.endswith("for ever.")
    assert "grows without bound" in warning
    assert lines(state={"ttl": "2 days"})[1:] == [
        "  The right side of INNER JOIN keeps its rows by k, for 2 days after it was last written."
    ]


class SlowThread:
    """Runs merges only when a test lets it, or when a batch waits for one."""

    def __init__(self):
        self.waiting = []

    def submit(self, function, *args):
        future = Future()
        future.result = lambda: [
            self.run(len(self.waiting) * (not future.done())),
            Future.result(future),
        ][1]
        self.waiting.append((future, function, args))
        return future

    def run(self, count):
        for future, function, args in self.waiting[:count]:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(*args))
                except QueryError as error:
                    future.set_exception(error)
        del self.waiting[:count]


@pytest.mark.parametrize("seed", range(4))
def test_merges_lose_nothing_however_late_they_finish(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(keyed, "ABSORB_BYTES", 600)
    monkeypatch.setattr(compaction, "MOST_DEPTH", 12)
    chance, store, thread = random.Random(seed), LocalStore(str(tmp_path)), SlowThread()
    hashes = np.random.default_rng(seed).integers(0, 2**63, 2000)
    executors = [RunFiles(store, file_bytes=8000, resident_bytes=0) for _ in range(2)]
    compactors = [Compactor(files, thread) for files in executors]
    committed, expected, size, batch, merged = [], {}, 2, 1, 0

    def state_of(n):
        own = HashRange.share(n, size)
        executors[n].keep_only(runs := runs_within(committed, own), batch)
        options = {"hashes": own, "batch": batch, "expiry": Expiry(0, 0)}
        return own, KeyedState(executors[n], compactors[n], runs, **options)

    for attempt in range(150):
        size = 3 - size if chance.random() < 0.04 else size
        keys = chance.sample(range(len(hashes)), chance.choice([3, 40, 300]))
        columns = [hashes[keys], [b"%d" % key for key in keys], pa.nulls(len(keys), pa.int64())]
        rows = pa.table([*columns, [attempt] * len(keys)], names=["f0", "f1", "f2", "f3"])
        saved = []
        for own, state in map(state_of, range(size)):
            state.put(own.slice(rows.sort_by("f0")))
            saved += state.save()
        if chance.random() < 0.9:  # Otherwise the attempt fails.
            merged += any(blobs.leading_number(run.blob.key) > batch for run in saved)
            delete_through(store, blobs.FOLDER, batch, keep={run.blob.key for run in saved})
            committed, batch = saved, batch + 1
            expected |= {b"%d" % key: attempt for key in keys}
        thread.run(chance.choice([0, 0, 0, 1, 5]))
    assert merged > 10
    assert depth(committed) <= 16
    executors[0], size = RunFiles(store, file_bytes=8000, resident_bytes=0), 1
    found = pa.concat_tables(state_of(0)[1].scan())
    assert sorted(zip(found["f1"].to_pylist(), found["f3"].to_pylist(), strict=True)) == sorted(
        expected.items()
    )


@pytest.mark.parametrize("count", [0, 1, 2, 1000, 1024])
def test_the_quick_order_is_that_of_a_stable_sort(count):
    chance = np.random.default_rng(count)
    for high in (0, 1 << 40, (1 << 63) - 64):
        numbers = chance.choice([0, high], count) + chance.integers(0, 64, count)
        assert np.array_equal(stable_order(numbers), np.argsort(numbers, kind="stable"))


@pytest.mark.parametrize("seed", range(5))
def test_runs_are_divided_among_all_executors_as_they_are_for_each(seed):
    chance = random.Random(seed)
    before, after = chance.randint(1, 12), chance.randint(1, 12)
    runs = [
        Run(
            Blob(str(n), 1, 0),
            chance.randrange(9),
            999,
            *HashRange.share(n % count, count),
            0,
            0,
            100,
        )
        for n, count in enumerate(chance.choices([1, before, after], k=60))
    ]
    assert runs_by_executor(runs, after) == [
        runs_within(runs, HashRange.share(n, after)) for n in range(after)
    ]
