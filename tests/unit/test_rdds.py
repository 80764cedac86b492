import dataclasses
import os
import subprocess
import sys
from operator import add

import pytest
from tailrace.errors import ExecutorLost, QueryError, UserCodeError
from tailrace.spark.dstream import SparkContext

from tests.support.dstreams import IdlePool, local_context

KEYS = """
import dataclasses, datetime as dt, decimal, enum, numpy
from tailrace.spark.dstream.rdd.portable_hash import portable_hash
Point = dataclasses.make_dataclass("Point", ["name"], frozen=True)
noon = dt.datetime(2024, 1, 1, 12, tzinfo=dt.UTC)
for equal in (
    [1, 1.0, True, decimal.Decimal(1), numpy.int8(1), numpy.True_],
    [("a", (None, 2)), ("a", (None, 2.0))],
    [noon, noon.astimezone(dt.timezone(dt.timedelta(hours=14)))],
    ["\\ud800"], [b"a"], [noon.date()], [frozenset("abc")], [Point("a")], [float("nan")],
    [enum.Enum("E", "a").a], [object()],
):
    [hashed] = set(map(portable_hash, equal))
    print(hashed)
"""


@pytest.fixture
def sc(tmp_path):
    with local_context(tmp_path, 3) as (context, _):
        yield context


def test_equal_keys_hash_alike_in_every_process():
    one, other = (
        subprocess.check_output(
            [sys.executable, "-c", KEYS], env=os.environ | {"PYTHONHASHSEED": n}
        )
        for n in "12"
    )
    assert one == other
    assert len(set(one.split())) >= 9


def test_a_failure_shows_the_users_line_and_the_context_goes_on(sc):
    def halve(value):
        return 1 / value

    numbers = sc.range(6).cache()
    with pytest.raises(UserCodeError, match=r"(?s)in halve\s+return 1 / value.*ZeroDivisionError"):
        numbers.keyBy(halve).reduceByKey(add).groupByKey(2).count()
    for transformation in (numbers.map, numbers.flatMap, numbers.filter, numbers.keyBy):
        with pytest.raises(UserCodeError, match="StopIteration"):
            transformation(lambda value: next(iter([]))).collect()
    with pytest.raises(UserCodeError, match="reduced_by_key"):
        numbers.reduceByKey(add).collect()
    with pytest.raises(TypeError, match="only by the driver"):
        numbers.map(lambda value: numbers.count()).collect()
    with pytest.raises(ValueError, match="multiple SparkContexts"):
        SparkContext()
    assert numbers.sum() == 15


def test_a_lost_executor_costs_no_rows_and_counts_nothing_twice(sc, monkeypatch):
    seen, compute, losses = sc.accumulator(0), IdlePool.compute, [False, True, False]
    sums = sc.range(100).map(lambda n: seen.add(1) or (n % 2, n)).reduceByKey(add)

    def lossy(pool, *args):
        answers = compute(pool, *args)
        if losses.pop(0):
            pool.close()
            raise ExecutorLost
        return answers

    monkeypatch.setattr(IdlePool, "compute", lossy)
    assert sums.collect() == sums.collect() == [(0, 2450), (1, 2500)]
    assert (seen.value, losses) == (100, [])


def test_functions_are_fixed_at_a_shuffle_and_cannot_change_what_is_held(sc, capsys):
    rdd = sc.parallelize([("k", 0)])
    for step in (1, 10, 100):
        rdd = rdd.map(lambda pair: (pair[0], pair[1] + step)).reduceByKey(add)  # noqa: B023
    lists = rdd.mapValues(lambda value: [value]).cache()
    lists.foreach(lambda pair: pair[1].append(print(pair)))
    assert lists.collect() == [("k", [111])]
    assert capsys.readouterr().out == "('k', [111])\n"


def test_executors_let_go_of_what_the_driver_has_dropped(sc):
    kind = dataclasses.make_dataclass("Kind", ["name"], frozen=True)
    for _ in range(5):
        counts = sc.parallelize("abab").map(lambda name: (kind(name), 1)).reduceByKey(add)
        assert counts.collectAsMap() == {kind("a"): 2, kind("b"): 2}
    assert max(len(worker._held) for worker in sc.executors._pool.workers) <= 2


def test_text_files_are_split_at_lines_and_saved_whole(sc, tmp_path):
    lines = [f"line {n} " * (n % 5) for n in range(60)]
    (tmp_path / "in.txt").write_bytes("\r\n".join(lines).encode() + b"\n\xff")
    for count in (1, 2, 7, 150):
        assert sc.textFile("in.txt", count).collect() == [*lines, "\ufffd"]
    with pytest.raises(UserCodeError):
        sc.range(3).map(lambda n: 1 // (n - 2)).saveAsTextFile("out")
    assert not os.listdir(tmp_path / "out")  # noqa: PTH208
    sc.range(3, numSlices=2).saveAsTextFile("out")
    written = {path.name: path.read_text() for path in (tmp_path / "out").iterdir()}
    assert written == {"part-00000": "0\n", "part-00001": "1\n2\n", "_SUCCESS": ""}
    with pytest.raises(FileExistsError):
        sc.range(3).saveAsTextFile("out")
    with pytest.raises(QueryError, match="does not exist"):
        sc.textFile("absent")
    with pytest.raises(QueryError, match="not a Hadoop sequence file"):
        sc.pickleFile("out").collect()
