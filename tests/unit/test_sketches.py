"""Sketches that are too large to be exact, over batches and restarts, and damaged ones."""

import random
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pytest
from tailrace import QueryError
from tailrace import datatypes as dt
from tailrace.expressions.functions.sketch_base import hashed
from tailrace.formats.sketches import hll, kll, library, theta

from tests.support.local import Project, run

COUNT = 6_000
SQL = """
WITH s AS (
  SELECT n % 2 AS odd, hll_sketch_agg(n, 10) h, theta_sketch_agg(string(n), 6) t,
    tuple_sketch_agg_integer(n, 2, 6) u, kll_sketch_agg_bigint(n, 100) k
  FROM t GROUP BY 1)
SELECT odd, hll_sketch_estimate(h) AS distinct_values, t, tuple_sketch_summary_integer(u) AS total,
  kll_sketch_get_n_bigint(k) AS n, kll_sketch_get_quantile_bigint(k, array(0, 0.5, 1)) AS ranks
FROM s
"""


def coupons(count):
    return hashed(dt.BIGINT, hll.coupons, pa.array(np.arange(count))).to_numpy()


def test_sketches_grow_over_restarts(tmp_path):
    project, numbers = Project(tmp_path), random.Random(1).sample(range(COUNT), COUNT)
    spec = project.spec(project.source("n INT"), SQL, outputMode="complete")
    for start in range(0, COUNT, 2_000):
        project.add([{"n": n} for n in numbers[start : start + 2_000]])
        rows = run(spec).table().to_pylist()
    assert len(rows) == 2
    for row in rows:
        expected = library().update_theta_sketch(6)
        for n in range(row["odd"], COUNT, 2):
            expected.update(str(n))
        expected.trim()
        assert row["t"] == expected.compact().serialize(compress=True)
        assert (row["n"], row["total"]) == (COUNT / 2, 2 * 64)
        assert row["distinct_values"] == pytest.approx(COUNT / 2, rel=0.1)
        middle = pytest.approx(COUNT / 2, rel=0.05)
        assert row["ranks"] == [row["odd"], middle, COUNT - 2 + row["odd"]]


def test_sketches_in_a_column_are_merged(tmp_path):
    project = Project(tmp_path)
    project.add([{"n": n} for n in range(40)], folder=tmp_path / "table")
    project.add([{"x": 1}])
    table = {"name": "u", "files": {"path": str(tmp_path / "table")}, "schema": "n INT"}
    sql = """
    WITH s AS (
      SELECT hll_sketch_agg(n) h, theta_sketch_agg(n % 10) t, kll_sketch_agg_double(n + 0d) k,
        approx_top_k_accumulate(n DIV 25, 9) f, tuple_sketch_agg_double(n % 10, n) u
      FROM u GROUP BY n DIV 15)
    SELECT hll_sketch_estimate(hll_union_agg(h)), theta_sketch_estimate(theta_union_agg(t)),
      theta_sketch_estimate(theta_intersection_agg(t)),
      kll_sketch_get_rank_double(kll_merge_agg_double(k), 9),
      tuple_sketch_summary_double(tuple_union_agg_double(u)),
      tuple_sketch_summary_double(tuple_intersection_agg_double(u, 'max'), 'min'),
      string(approx_top_k_estimate(approx_top_k_combine(f), 9))
    FROM t CROSS JOIN s"""
    spec = project.spec(project.source("x INT"), sql, outputMode="complete", tables=[table])
    assert run(spec).rows() == [(40, 10, 10, 0.25, 780, 30, "[{0, 25}, {1, 15}]")]


@pytest.mark.parametrize(("bits", "count"), [(4, 8), (7, 90), (8, 25), (12, 385), (12, 50_000)])
def test_an_hll_sketch_is_what_the_library_makes_one_value_at_a_time(bits, count):
    expected = library().hll_sketch(bits, library().HLL_8)
    for n in range(count):
        expected.update(n)
    ours = hll.of_coupons(bits, coupons(count))
    assert ours[16:] == expected.serialize_updatable()[16:]
    assert hll.estimate(ours) == round(expected.get_estimate())


def test_damaged_sketches_are_read_or_refused():
    chance, plain, pairs = random.Random(2), theta.SketchFamily(), theta.SketchFamily("<f8")
    hashes = np.arange(1, 30) << 50
    readers = [
        *((hll.of_coupons(8, coupons(n)), lambda d: hll.union(True, [d, d])) for n in (3, 20, 99)),
        (plain.write(theta.Sketch(plain.entries(hashes), 2**60)), plain.read),
        (pairs.write(theta.Sketch(pairs.entries(hashes), 2**60)), pairs.read),
        (kll.write(kll.of_values(8, np.arange(99))), lambda d: kll.ranks(kll.read("<i8", d), 3)),
    ]
    for good, read in readers:
        read(good)
        for length in (0, 7, 13, len(good) - 1):
            with pytest.raises(QueryError, match="INVALID_INPUT_SKETCH_BUFFER"):
                read(good[:length])
        for _ in range(300):
            damaged = bytearray(good)
            damaged[chance.randrange(min(44, len(good)))] = chance.choice([0, 1, 2, 9, 30, 255])
            with suppress(QueryError):
                read(bytes(damaged))
