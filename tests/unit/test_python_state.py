"""applyInPandasWithState and transformWithState."""

import json
import pickle
import random

import pandas as pd
import pyarrow as pa
import pytest
from pyspark.errors import AnalysisException
from pyspark.sql import Row
from pyspark.sql.streaming import StatefulProcessor
from tailrace.driver import cap
from tailrace.duckdb_io.database import Database
from tailrace.errors import QueryError
from tailrace.spark.udfs import stored
from tailrace.state import keyed

from tests.answers import python_state
from tests.answers.python import RECORDED
from tests.support.local import Clock, LocalQuery
from tests.support.local_spark import launch_of, running
from tests.support.small_budget import shrink_budget


@pytest.fixture
def by_key(spark, project):
    return spark.readStream.schema("k INT, v INT").json(str(project.inbox)).groupBy("k")


def to_memory(frame, mode="update"):
    return frame.writeStream.outputMode(mode).format("memory").queryName("result")


@pytest.mark.parametrize("name", python_state.CASES)
def test_answers_are_sparks_across_restarts(spark, spark_host, project, name, monkeypatch):
    launch = launch_of(
        spark_host, python_state.query(spark, name, project.inbox), project.checkpoint
    )
    found = []
    for n, rows in enumerate(python_state.batches()):
        project.add(rows)
        monkeypatch.setattr(Database, "key_encoding", lambda self, n=n: f"changed {n // 4} times")
        query = LocalQuery(launch, 1 + n % 3)
        found.append(sorted(map(list, query.drain().rows()), key=str))
        query.close()
    if name == "timers":
        found.append(python_state.kept(spark, project.checkpoint))
    assert found == json.loads(RECORDED.read_text())[name]


def test_timeouts_fire_once_after_a_restart_with_no_input(spark_host, by_key, project):
    def remind(key, frames, state):
        if state.hasTimedOut:
            yield pd.DataFrame([[key[0], *state.get]])
        else:
            state.update((pd.concat(frames).v.max(),))
            state.setTimeoutDuration(1_000_000 * state.get[0])

    reminders = by_key.applyInPandasWithState(
        remind, "k int, v int", "v int", "update", "ProcessingTimeTimeout"
    )
    clock = Clock()
    for rows, clock.ahead_s, executors, expected in [
        ([{"k": 1, "v": 1}, {"k": 2, "v": 1}, {"k": 3, "v": 9}], 0, 2, []),
        ([{"k": 2, "v": 5}, {"k": 3, "v": 1}], 500, 1, []),
        (None, 2000, 3, [(1, 1), (3, 1)]),
        (None, 20_000, 2, [(2, 5)]),
    ]:
        if rows:
            project.add(rows)
        with running(spark_host, to_memory(reminders), project.checkpoint, executors, clock) as q:
            assert q.drain().rows() == expected
            assert len(q.batches) == 1


def test_the_state_may_gain_a_last_field(spark_host, by_key, project):
    def before(key, frames, state):
        state.update((sum(int(frame.v.sum()) for frame in frames),))
        yield from ()

    def after(key, frames, state):
        yield pd.DataFrame([[repr(state.get)]])
        state.update((state.get[0] + 1, "new"))

    def step(function, fields):
        project.add([{"k": 1, "v": 7}])
        frame = by_key.applyInPandasWithState(function, "s string", fields, "update", "NoTimeout")
        with running(spark_host, to_memory(frame), project.checkpoint) as query:
            return query.drain().rows()

    step(before, "total int")
    assert step(after, "total int, note string") == [("(7, None)",)]
    assert step(after, "total int, note string") == [("(8, 'new')",)]
    with pytest.raises(QueryError, match="Undo that change"):
        step(after, "note string, total int")


def test_without_empty_batches_a_window_waits_for_input(spark, spark_host, project):
    spark.conf.set("spark.sql.streaming.noDataMicroBatches.enabled", False)
    rows = spark.readStream.schema("ts TIMESTAMP").json(str(project.inbox))
    counts = rows.withWatermark("ts", "0 seconds").groupBy("ts").count().select("count")
    with running(spark_host, to_memory(counts, "append"), project.checkpoint) as query:
        project.add([{"ts": 1}, {"ts": 1}, {"ts": 9}])
        assert query.drain().rows() == []
        project.add([{"ts": 20}])
        assert sorted(query.drain().rows()) == [(1,), (2,)]
        assert len(query.batches) == 2


class Remembering(StatefulProcessor):
    def __init__(self, schema="v int", forgets=False, name="recent"):
        self.schema, self.forgets, self.name = schema, forgets, name

    def init(self, handle):
        self.recent = handle.getListState(self.name, self.schema, ttlDurationMs=1_000_000)
        if self.forgets:
            handle.deleteIfExists("last")
            handle.getValueState("older", "v int")
            handle.deleteIfExists("older")
        else:
            self.last = handle.getValueState("last", "v int")

    def handleInputRows(self, key, rows, timerValues):
        for row in rows:
            self.recent.appendValue((row.v,))
            self.last.update((row.v,))
        yield Row(recent=[v for (v,) in self.recent.get()])


def test_state_expires_and_is_checked(spark_host, by_key, project):
    clock = Clock()

    def run(ahead_s, value, **options):
        clock.ahead_s = ahead_s
        if value:
            project.add([{"k": 1, "v": value}])
        frame = by_key.transformWithState(
            Remembering(**options), "recent array<int>", "Update", "ProcessingTime"
        )
        with running(spark_host, to_memory(frame), project.checkpoint, 2, clock) as query:
            return query.drain().rows(), query.progress.state[0].rows

    assert run(0, 1) == ([([1],)], 1)
    assert run(600, 2) == ([([1, 2],)], 1)
    with pytest.raises(QueryError, match="recent is declared with other types"):
        run(1200, 3, schema="v string")
    assert run(1200, None) == ([([2, 3],)], 1)
    assert run(1800, None, forgets=True) == ([], 1)
    assert run(2400, None, forgets=True) == ([], 0)
    assert run(2400, 4) == ([([4],)], 1)
    with pytest.raises(QueryError, match="give the state a new name"):
        run(2400, 5, schema="v bigint")
    assert run(2400, None, schema="v bigint", name="wider") == ([([5],)], 1)


def test_removed_state_leaves_the_checkpoint_for_good(spark_host, by_key, project, monkeypatch):
    class Totals(StatefulProcessor):
        def init(self, handle):
            self.total = handle.getValueState("total", "n int")

        def handleInputRows(self, key, rows, timerValues):
            [row], before = rows, (self.total.get() or [0])[0]
            self.total.update((before + row.v,)) if row.v else self.total.clear()
            yield Row(k=key[0], before=before)

    monkeypatch.setattr(keyed, "ABSORB_BYTES", 1500)
    frame = by_key.transformWithState(Totals(), "k int, before int", "Update", "None")
    launch, draw, totals = (
        launch_of(spark_host, to_memory(frame), project.checkpoint),
        random.Random(1),
        {},
    )

    def step(query, values):
        project.add([{"k": k, "v": v} for k, v in values.items()])
        query.events.clear()
        assert query.drain().rows() == [(k, totals.get(k, 0)) for k in sorted(values)]
        totals.update({k: v and totals.get(k, 0) + v for k, v in values.items()})

    for executors in (2, 3, 1):
        query = LocalQuery(launch, executors)
        for count in (400, *draw.choices([5, 30, 100], k=8)):
            step(query, {k: draw.randrange(3) for k in draw.sample(range(500), count)})
        query.close()
    query = LocalQuery(launch, 2)
    step(query, dict.fromkeys(range(500), 0))
    for _ in range(100):
        if not query.progress.state[0].rows:
            break
        step(query, {-1: 0})
    assert query.progress.state[0].rows == 0
    query.close()


class Keeping(StatefulProcessor):
    def __init__(self, schema, value):
        self.schema, self.value = schema, value

    def init(self, handle):
        self.kept = handle.getValueState("kept", self.schema)

    def handleInputRows(self, key, rows, timerValues):
        yield Row(before=str(self.kept.get()))
        self.kept.update(self.value)


def test_state_in_the_avro_encoding_may_gain_lose_and_widen_fields(
    spark, spark_host, by_key, project
):
    def run(key, schema, value):
        project.add([{"k": key}])
        frame = by_key.transformWithState(Keeping(schema, value), "before string", "Update", "None")
        with running(spark_host, to_memory(frame), project.checkpoint) as query:
            return query.drain().rows()[0][0]

    spark.conf.set("spark.sql.streaming.stateStore.encodingFormat", "avro")
    run(1, "n int, old string, xs array<struct<a:int>>", (7, "x", [(1,)]))
    run(2, "n bigint", (8,))
    newest = "xs array<struct<b:date,a:double>>, n double, new int"
    assert run(1, newest, ([], 9.5, 1)) == "([Row(b=None, a=1.0)], 7.0, None)"
    state = spark.read.format("statestore").load(str(project.checkpoint), stateVarName="kept")
    assert sorted(state.select("key.k", "value.n").collect()) == [(1, 9.5), (2, 8.0)]
    with pytest.raises(QueryError, match="kept is declared with other types"):
        run(2, "n int", (1,))


def test_state_that_cannot_be_read_is_refused_by_name(spark, spark_host, by_key, project):
    def read(**options):
        return spark.read.format("statestore").load(str(project.checkpoint), **options).collect()

    with pytest.raises(AnalysisException, match="not the checkpoint of a query"):
        read()
    project.add([{"k": 1}])
    with running(spark_host, to_memory(by_key.count()), project.checkpoint) as query:
        query.drain()
    for options, expected in [
        ({}, "tailrace inspect"),
        ({"operatorId": 1}, "no stateful operator 1"),
        ({"readChangeFeed": True}, "readChangeFeed"),
        ({"batchId": 5}, "set it to '0'"),
    ]:
        with pytest.raises(AnalysisException, match=expected):
            read(**options)


def test_mistakes_are_refused_at_the_start(spark, spark_host, by_key, project):
    def apply(groups, mode, timeout):
        return groups.applyInPandasWithState(lambda k, f, s: [], "k int", "v int", mode, timeout)

    for frame, expected in [
        (apply(by_key, "append", "NoTimeout"), "output mode append"),
        (apply(by_key, "update", "EventTimeTimeout"), "needs a watermark"),
        (apply(by_key.count().groupBy("k"), "update", "NoTimeout"), "after an aggregate"),
        (apply(spark.range(1).groupBy("id"), "update", "NoTimeout"), "only on a stream"),
    ]:
        with pytest.raises(AnalysisException, match=expected):
            launch_of(spark_host, to_memory(frame), project.checkpoint)


def test_stored_state_cannot_name_code():
    with pytest.raises(QueryError, match="damaged"):
        stored.loads(pickle.dumps(pa.int8))


@pytest.mark.parametrize(("pass_bytes", "is_split"), [(1 << 16, False), (1 << 13, True)])
def test_a_key_gets_one_call_unless_it_is_too_large_for_memory(
    spark_host, by_key, project, monkeypatch, pass_bytes, is_split
):
    def follow(key, frames, state):
        [last] = state.getOption or [-1]
        values = pd.concat(frames).v.tolist()
        assert values == list(range(last + 1, last + 1 + len(values)))
        state.update((values[-1],))
        yield pd.DataFrame([[values[-1]]])

    shrink_budget(monkeypatch, pass_bytes)
    project.add([{"k": 1, "v": v} for v in range(4000)])
    lasts = by_key.applyInPandasWithState(follow, "v int", "v int", "update", "NoTimeout")
    with running(spark_host, to_memory(lasts), project.checkpoint) as query:
        found = query.drain().rows()
    assert found[-1] == (3999,)
    assert (len(found) > 1) == is_split


def test_a_backlog_beyond_the_usual_cap_is_one_batch(spark_host, by_key, project, monkeypatch):
    def count(key, frames, state):
        yield pd.DataFrame([[sum(map(len, frames))]])

    monkeypatch.setattr(cap, "FIRST_BYTES", 1000)
    for _ in range(3):
        project.add([{"k": 1, "v": v} for v in range(1000)])
    counts = by_key.applyInPandasWithState(count, "n int", "n int", "update", "NoTimeout")
    with running(spark_host, to_memory(counts), project.checkpoint) as query:
        assert query.drain().rows() == [(3000,)]
