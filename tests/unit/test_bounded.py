"""Static frames that are too large for one task. Tiny sizes stand in for large input."""

import gc
import json
import random
import time
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tailrace.dataflow import shared_tables
from tailrace.dataflow.bounded import Sizes
from tailrace.driver.tables import StaticTables
from tailrace.executor.bounded import local_pool
from tailrace.spark.connect.callbacks import InProcessFunction

from tests.support.local import Project, read_json_files, running
from tests.support.local_spark import running as running_stream

from pyspark.errors import PySparkException  # isort: skip
from pyspark.sql import Observation, Window  # isort: skip
from pyspark.sql import functions as sf  # isort: skip
from pyspark.sql.connect.session import SparkSession  # isort: skip

TINY = Sizes(local=0, partition=1500, broadcast=600)


@pytest.fixture
def distributed(spark_host):
    """Within it, executors in this process run all frames. It gives the pools that were opened."""

    @contextmanager
    def within(executors=2, sizes=TINY):
        pools = []

        @contextmanager
        def open_pool(spec, runs_user_code):
            with local_pool(executors) as pool:
                pools.append(pool)
                yield pool

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(spark_host, "sizes", sizes)
            patch.setattr(spark_host.runtime, "executors", open_pool)
            yield pools

    return within


def table_of(spark, folder, chance, count):
    """`id` is unique. The others repeat, and have nulls."""
    rows = {
        "id": chance.sample(range(1000), count),
        "k": [chance.choice([None, 0, 0, *range(12)]) for _ in range(count)],
        "s": [chance.choice([None, "", "a", "é", "b" * 20]) for _ in range(count)],
        "x": [chance.choice([None, -0.0, 0.0, 1.5, -2.0]) for _ in range(count)],
    }
    schema = pa.schema({"id": pa.int64(), "k": pa.int64(), "s": pa.string(), "x": pa.float64()})
    folder.mkdir()
    for start in range(0, count, 100):
        part = pa.table(rows, schema).slice(start, 100)
        pq.write_table(part, folder / f"{start:05}.parquet", row_group_size=20)
    return spark.read.parquet(str(folder))


def joined(frame, other, chance):
    kind = chance.choice(["inner", "left", "right", "full", "semi", "anti"])
    key, other = chance.choice(["id", "id", "x"]), other.toDF("id2", "k2", "s2", "x2")
    tests = [frame[key] == other[f"{key}2"], frame[key].eqNullSafe(other[f"{key}2"])]
    test = chance.choice(tests) & (frame.id % 50 == other.id2 % 50)
    both = frame.join(other, chance.choice([test, test, frame.id + other.id2 < 40]), kind)
    if kind in ("semi", "anti"):
        return both
    unique = sf.coalesce("id", sf.lit(-1)) * 1009 + sf.coalesce("id2", sf.lit(-1))
    return both.select(unique.alias("id"), sf.coalesce("k2", "k").alias("k"), "s", "x")


def twice(batches):
    yield from (batch for each in batches for batch in [each.slice(0, 0), each])


def in_order_steps(chance):
    """Given rows in one order, each gives the same rows in the same order."""
    return [
        lambda f: f.where(f.id % 7 != 0),
        lambda f: f.limit(chance.randint(100, 300)),
        lambda f: f.offset(chance.randint(0, 60)),
        lambda f: f.withColumn("k", (sf.rand(7) * 12).cast("long")),
        lambda f: f.sample(0.8, 3),
        lambda f: f.withColumn("k", sf.udf(lambda k: k and k + 1, "long", useArrow=False)("k")),
        lambda f: f.mapInArrow(twice, f.schema),
        lambda f: f.union(f.where("k = 0").withColumn("id", -f.id - 5000)),
    ]


def shuffling_steps(spark, other, chance):
    """Their rows depend on the order of their input, and come in any order."""
    by_key = Window.partitionBy("k").orderBy("s")
    other.createOrReplaceTempView("other")
    values = [sf.first("id").alias("id"), sf.count("x").alias("k"), sf.last("s").alias("s")]
    distinct = [sf.max("id").alias("id"), (sf.countDistinct("x") / 2).alias("x")]
    return [
        lambda f: f.dropDuplicates(chance.choice([["k", "s", "x"], ["k", "x"]])),
        lambda f: f.withColumn("k", sf.row_number().over(by_key).cast("long")),
        lambda f: f.withColumn("n", sf.row_number().over(by_key)).where("n = 1").drop("n"),
        lambda f: f.repartition("k").sortWithinPartitions("x", "id").dropDuplicates(["k", "s"]),
        lambda f: f.withColumn("k", sf.lag("k").over(Window.orderBy("id"))),
        lambda f: f.groupBy("x", f.id % 31).agg(*values).select("id", "k", "s", "x"),
        lambda f: f.groupBy("k", "s").agg(*distinct).select("id", "k", "s", "x"),
        lambda f: joined(f, other, chance),
        lambda f: joined(f, other, chance),
        lambda f: f.where("id IN (SELECT id FROM other) OR k < (SELECT avg(k) FROM other)"),
        lambda f: spark.sql(
            "SELECT * FROM {f} f WHERE EXISTS (SELECT 1 FROM other o WHERE o.id = f.id + f.k)", f=f
        ),
        lambda f: f.groupBy("k").applyInArrow(lambda rows: rows.slice(0, 9), f.schema),
    ]


@pytest.mark.filterwarnings("ignore:WARN WindowExpression")
@pytest.mark.parametrize("number", range(16))
def test_executors_give_the_answer_of_one_process(spark, distributed, tmp_path, request, number):
    chance = random.Random(f"{request.config.getoption('seed')} {number}")
    frame = table_of(spark, tmp_path / "a", chance, 300)
    other = table_of(spark, tmp_path / "b", chance, chance.choice([5, 250]))
    for _ in range(2):
        frame = chance.choice(in_order_steps(chance))(frame)
        frame = chance.choice(shuffling_steps(spark, other, chance))(frame)
        orders = [frame.x.desc(), frame.s.asc_nulls_last(), frame.k.desc_nulls_first()]
        frame = frame.orderBy(chance.choice(orders), "id")
    expected = frame.collect()
    with distributed(chance.randint(1, 3)) as pools:
        assert frame.collect() == expected
    assert pools


@pytest.mark.parametrize("partitions", [1, 3])
def test_a_range_keeps_its_partitions_and_random_values(spark, distributed, partitions):
    frame = spark.range(2000, 0, -2, partitions).where("id % 3 > 0")
    frame = frame.select("id", sf.rand(1), sf.monotonically_increasing_id())
    expected = frame.collect()
    with distributed():
        assert frame.collect() == expected
        assert frame.count() == len(expected)
        assert frame.tail(300) == expected[-300:]
        assert frame.where("id < 0").agg(sf.count("*"), sf.max("id")).first() == (0, None)


@pytest.mark.filterwarnings("ignore:WARN WindowExpression")
@pytest.mark.parametrize("keys", [["k"], ["x", "s"], []])
def test_the_first_row_of_a_window_is_the_one_that_it_sorts_first(spark, tmp_path, keys):
    frame = table_of(spark, tmp_path / "a", random.Random(1), 300)
    orders = [frame.x.desc()], [frame.s.asc_nulls_last(), frame.k.desc_nulls_first()]
    for order in (*orders, [sf.struct("x", "k").desc(), sf.array("s")]):
        ranked = frame.withColumn(
            "n", sf.row_number().over(Window.partitionBy(keys).orderBy(order))
        )
        assert ranked.where("n = 1").collect() == [row for row in ranked.collect() if row.n == 1]


def test_a_function_gets_the_partitions_that_the_job_asks_for(spark, distributed):
    def listed(batches):
        yield pa.record_batch({"ids": [[n for each in batches for n in each["id"].to_pylist()]]})

    def partitions(frame):
        return [row.ids for row in frame.mapInArrow(listed, "ids array<long>").collect()]

    frame = spark.range(1000).withColumn("k", sf.col("id") % 7)
    with distributed():
        assert partitions(frame.coalesce(1).where("id > 0")) == [list(range(1, 1000))]
        by_key = frame.repartition("k").sortWithinPartitions(sf.desc("id"))
        for found in map(partitions, [by_key.drop("k"), by_key.cache()]):
            assert all(ids == sorted(ids, reverse=True) for ids in found)
            assert len(found) > 1
            assert sorted(k for ids in found for k in {n % 7 for n in ids}) == list(range(7))
        assert len(partitions(frame.repartition(sf.rand()))) > 1
        assert frame.repartitionByRange(3, sf.desc("k")).count() == 1000


@pytest.mark.parametrize("name", ["parquet", "csv"])
def test_an_empty_write_keeps_its_columns(spark, tmp_path, name):
    frame, options = spark.range(3), {"format": name, **({"header": True} if name == "csv" else {})}
    for mode in ("append", "append", "overwrite"):
        frame.where("id < 0").write.save(str(tmp_path), mode=mode, **options)
        written = spark.read.load(str(tmp_path), **options)
        assert (written.columns, written.count()) == (["id"], 0)
        assert len(list(tmp_path.glob("part-*"))) == 1


def test_both_uses_of_a_shuffled_frame_have_the_same_random_values(spark, distributed, tmp_path):
    rows = table_of(spark, tmp_path / "a", random.Random(1), 300)
    frame = rows.withColumn("s", sf.max("s").over(Window.partitionBy("id"))).withColumn(
        "u", sf.uuid()
    )
    unique = rows.dropDuplicates(["k", "s"]).select("id", sf.rand(1))
    expected = unique.collect()
    both = frame.join(frame.select(frame.id.alias("other"), "u"), "u")
    with distributed():
        assert [row.id - row.other for row in both.collect()] == [0] * 300
        assert unique.collect() == expected


def test_the_first_rows_need_no_executors(spark, distributed):
    with distributed(sizes=Sizes(local=1000, partition=1000)) as pools:
        assert spark.range(10**5).selectExpr("id + 1").take(2) == [(1,), (2,)]
        assert not pools
        assert spark.range(1000).where("id > 900").take(1) == [(901,)]
        assert pools


def test_a_write_keeps_the_order_and_the_save_modes(spark, distributed, tmp_path):
    frame, out, seen = spark.range(1000).orderBy(sf.desc("id")), tmp_path / "out", Observation()
    with distributed(3):
        spark.range(5).write.json(str(out))
        frame.observe(seen, sf.count("id").alias("n")).write.mode("overwrite").json(str(out))
        assert [row["id"] for row in read_json_files(out)] == list(range(999, -1, -1))
        assert len(list(out.glob("*.json"))) == 3
        assert seen.get == {"n": 1000}
        spark.read.json(str(out)).coalesce(1).write.mode("overwrite").json(str(out))
    assert len(read_json_files(out)) == 1000
    assert len(list(out.glob("*.json"))) == 1


def test_a_write_that_fails_leaves_nothing(spark, distributed, tmp_path, monkeypatch):
    monkeypatch.setattr("tailrace.connectors.files.staging._FILE_BYTES", 100)
    with distributed(), pytest.raises(PySparkException, match="DIVIDE_BY_ZERO"):
        spark.range(1000).selectExpr("1 / (id - 999) AS x").write.json(str(tmp_path))
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_a_result_may_not_exceed_max_result_size(spark, distributed):
    with distributed():
        spark.conf.set("spark.driver.maxResultSize", "4k")
        with pytest.raises(PySparkException, match=r"larger than spark\.driver\.maxResultSize"):
            spark.range(1000).collect()
        assert spark.range(1000).cache().count() == 1000
        spark.conf.set("spark.driver.maxResultSize", "0")
        assert len(list(spark.range(1000).toLocalIterator())) == 1000
    with pytest.raises(PySparkException, match="such as 512m"):
        spark.conf.set("spark.driver.maxResultSize", "a lot")


def test_files_are_deleted_after_an_action_and_with_a_cache(spark, distributed):
    def await_files(count):
        until = time.monotonic() + 30
        while len(shared_tables._sources.keys() - before) != count:
            assert time.monotonic() < until
            gc.collect()
            time.sleep(0.02)

    before = set(shared_tables._sources)
    with distributed():
        frame = spark.range(500).distinct()
        with pytest.raises(PySparkException, match="DIVIDE_BY_ZERO"):
            frame.selectExpr("1 / (id - 499)").collect()
        await_files(0)
        assert len(frame.cache().collect()) == 500
        assert shared_tables._sources.keys() - before
        frame.unpersist()
        await_files(0)


def test_a_lost_cache_is_computed_again(spark, distributed):
    before = set(shared_tables._sources)
    with distributed():
        frame = spark.range(1000).where("id % 2 = 0").cache()
        assert frame.count() == 500
        for key in shared_tables._sources.keys() - before:
            shared_tables.SharedTables(key).release()
        assert frame.agg(sf.sum("id")).first() == (249_500,)


def test_a_table_that_gives_no_splits_is_read_whole(spark, tmp_path):
    spark.range(3).write.format("delta").save(str(tmp_path))
    frame = spark.read.format("delta").option("refreshInterval", "1 minute").load(str(tmp_path))
    assert frame.count() == 3


def test_a_large_batch_is_scanned_in_place(spark, spark_host, distributed, tmp_path):
    project, out = Project(tmp_path), str(tmp_path / "out")
    project.add([{"k": n % 5, "n": n} for n in range(1000)])

    def handle(batch, number):
        batch.dropDuplicates(["k"]).write.json(out)

    stream = spark.readStream.schema("k long, n long").json(str(project.inbox))
    writer = stream.writeStream.foreachBatch(handle)
    with distributed() as pools, running_stream(spark_host, writer, project.checkpoint) as query:
        query.drain()
    assert pools
    assert sorted(project.written(), key=str) == [{"k": n, "n": n} for n in range(5)]


def run_batch(spark, spark_host, project, handle):
    """Calls the function with a batch that two executors have read."""
    rows = spark.readStream.schema("k long, n long").json(str(project.inbox))
    writer = rows.writeStream.foreachBatch(InProcessFunction(lambda batch, _: handle(batch), spark))
    with pytest.MonkeyPatch.context() as patch:
        # The function is called on the test's own thread, whose active session it replaces.
        patch.setattr(SparkSession._active_session, "session", spark, raising=False)
        patch.setattr("tailrace.connectors.files.splits.SMALLEST_SHARE_BYTES", 1)
        with running_stream(spark_host, writer, project.checkpoint) as query:
            query.drain()


@pytest.mark.parametrize("broadcast", [0, 1000])
def test_a_batch_keeps_its_order_on_the_executors(
    spark, spark_host, distributed, project, broadcast
):
    def handle(batch):
        keys = batch.sparkSession.range(0, 5, 2).toDF("k")
        both = batch.persist().join(keys, "k", "left").select("n")
        values = sf.first("n"), sf.countDistinct(batch.n % 9)
        found.extend([both.collect(), batch.orderBy("k").collect(), batch.agg(*values).first()])
        batch.foreachPartition(lambda rows: seen.write_text(str([row.n for row in rows])))

    found, seen = [], project.root / "seen"
    project.add([{"k": n % 5, "n": n} for n in range(1000)])
    with distributed(sizes=Sizes(local_batch=0, least_partition=1, broadcast=broadcast)) as pools:
        run_batch(spark, spark_host, project, handle)
    assert pools
    assert found[0] == [(n,) for n in range(1000)]
    assert found[1] == sorted((n % 5, n) for n in range(1000))
    assert found[2] == (0, 9)
    assert seen.read_text() == str(list(range(1000)))


def test_a_batch_in_a_remote_store_is_read_from_blobs(
    spark, spark_host, distributed, project, monkeypatch
):
    monkeypatch.setattr("tailrace.spark.connect.batch_rows.LocalStore", type(None))
    project.add([{"k": 0, "n": n} for n in range(1000)])
    with distributed():
        run_batch(spark, spark_host, project, lambda batch: batch.write.json(f"{project.root}/out"))
    assert [row["n"] for row in project.written()] == list(range(1000))


def test_a_view_keeps_a_batch_of_moderate_size(spark, spark_host, distributed, project):
    project.add([{"k": 0, "n": n} for n in range(1000)])
    with distributed(sizes=Sizes(local_batch=0)):
        run_batch(spark, spark_host, project, lambda batch: batch.createTempView("kept"))
    assert not list(project.checkpoint.rglob("*.output"))
    assert spark.table("kept").count() == 1000


def test_a_large_batch_ends_with_its_function(spark, spark_host, distributed, project):
    def handle(batch):
        batch.createTempView("lost")
        batch.localCheckpoint().createTempView("kept")

    project.add([{"k": 0, "n": n} for n in range(1000)])
    with distributed():
        run_batch(spark, spark_host, project, handle)
        assert spark.table("kept").count() == 1000
        with pytest.raises(PySparkException, match="call localCheckpoint"):
            spark.table("lost").count()


def test_a_large_input_is_filtered_part_by_part(spark, distributed, tmp_path, monkeypatch):
    frame = table_of(spark, tmp_path / "a", random.Random(1), 300)
    frames = [frame.where("k > 3").withColumn("k", frame.k + 1), frame.where("id % 7 = 9")]
    expected = [each.collect() for each in frames]
    monkeypatch.setattr("tailrace.state.budget._LARGEST_PART_BYTES", 400)
    monkeypatch.setattr("tailrace.duckdb_io.database._WORTH_BYPASSING_ROWS", 1)
    with distributed():
        assert [each.collect() for each in frames] == expected


def test_a_large_table_of_a_join_outlives_its_files(tmp_path, monkeypatch):
    monkeypatch.setattr(StaticTables, "_sizes", TINY)
    project = Project(tmp_path)
    names = project.add([{"k": n, "name": f"n{n}"} for n in range(500)], folder=tmp_path / "names")
    table = {"name": "names", "files": {"path": str(names)}, "schema": "k INT, name STRING"}
    sql = "SELECT name FROM t JOIN names USING (k)"
    with running(project.spec(project.source("k INT"), sql, tables=[table])) as query:
        project.add([{"k": 7}])
        query.drain()
        names.write_text(json.dumps({"k": 499, "name": "changed"}))
        query.pool.close()  # New executors take the place of these.
        project.add([{"k": 499}])
        assert query.drain().rows() == [("n499",), ("n7",)]
