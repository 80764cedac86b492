"""With outputMode changes, the sink equals the batch answer after every batch."""

import random
import re

import pytest
from tailrace.duckdb_io.database import Database
from tailrace.planner.physical.stateful import builder

from tests.support import generated_queries
from tests.support.changes import Tables, check_against_batch
from tests.support.small_budget import shrink_budget

# With the second, most groups share a prefix.
HASHES = [builder.KEY_HASH, "((hash($0) % 3) << 61) + hash($0) % 5"]
LONG = pytest.mark.long

QUERIES = [
    "SELECT * FROM a",
    "SELECT g, v + 1 FROM a WHERE v > 2",
    "SELECT g, count(*), count(v), sum(v), avg(v), sum(x) FROM a GROUP BY g",
    "SELECT g, count_if(coalesce(v > 3, false)) FROM a GROUP BY g",
    "SELECT count(*), sum(v), min(s), max(x) FROM a",
    "SELECT g, min(v), max(v), max(s), bit_or(v), var_pop(v), median(x) FROM a GROUP BY g",
    "SELECT g, max(v), sum(x), count(*) FROM e GROUP BY g HAVING count(*) > 1",
    "SELECT n, count(*) FROM (SELECT g, count(*) n FROM e GROUP BY g) GROUP BY n",
    "SELECT g, count(DISTINCT v), count(DISTINCT s), sum(DISTINCT v), max(x) FROM a GROUP BY g",
    "SELECT g, count(DISTINCT v), sum(v) FROM e GROUP BY g",
    "SELECT DISTINCT g, s FROM a",
    "SELECT g, s, sum(v) FROM a GROUP BY ROLLUP (g, s) HAVING count(*) > 0",
    "SELECT a.id, b.id, a.v + b.v FROM a JOIN b ON a.g = b.g AND a.v < b.v",
    "SELECT a.s, b.s FROM a LEFT JOIN b ON a.g = b.g AND a.v > 1 AND b.v > 1",
    "SELECT a.s, e.v FROM a RIGHT JOIN e ON a.g = e.g",
    "SELECT a.id, b.v FROM a FULL JOIN b ON a.v = b.v",
    "SELECT e.id, f.id FROM e FULL JOIN e f ON e.g = f.v",
    "SELECT e.id, f.id FROM e JOIN e f ON e.g = f.v",
    "SELECT a.v, b.v FROM a JOIN b ON a.v < b.v",
    "SELECT a.id FROM a SEMI JOIN e ON a.g = e.g AND a.v < e.v",
    "SELECT e.s FROM e ANTI JOIN a ON a.g = e.g",
    "SELECT a.id, d.s FROM a LEFT JOIN d ON a.g = d.g",
    "SELECT d.id, count(e.id) FROM d LEFT JOIN e ON e.g = d.g GROUP BY d.id",
    "SELECT e.id, d.s FROM e JOIN d ON e.g = d.g",
    "SELECT a.id, b.id, e.id FROM a, b, e WHERE a.g = e.g AND b.v = e.v",
    "SELECT a.id, b.id FROM a, b WHERE a.g = b.g AND a.v > 3 OR a.g = b.g AND b.v < 2",
    "SELECT id FROM a WHERE EXISTS (SELECT 1 FROM b WHERE b.g = a.g AND b.id <> a.id)",
    "SELECT id FROM a WHERE NOT EXISTS (SELECT 1 FROM d WHERE d.g = a.g) OR v > 6",
    "SELECT id FROM a WHERE v IN (SELECT v FROM b)",
    "SELECT id FROM a WHERE v NOT IN (SELECT v FROM b WHERE b.g = a.g)",
    "SELECT id FROM d WHERE v NOT IN (SELECT v FROM b WHERE id < 3)",
    "SELECT id FROM a WHERE v > (SELECT avg(v) FROM b)",
    "SELECT id, (SELECT count(*) + 1 FROM b WHERE b.g = a.g) FROM a",
    "SELECT id, (SELECT max(b.v + a.v) FROM b WHERE b.g < a.g) FROM a",
    "SELECT id, (SELECT s FROM b WHERE b.id = a.v) FROM a",
    "SELECT id, (SELECT v FROM b WHERE b.g = a.g ORDER BY v DESC LIMIT 1) FROM a",
    "SELECT id FROM a WHERE EXISTS (SELECT count(*) FROM b WHERE b.g = a.g HAVING count(*) < 2)",
    "SELECT id FROM a WHERE EXISTS (SELECT 1 FROM b WHERE b.g = a.g AND b.v IN "
    "(SELECT v FROM e WHERE e.s = a.s))",
    "SELECT id FROM a WHERE EXISTS (SELECT v FROM b WHERE b.g = a.g UNION ALL "
    "SELECT v FROM e WHERE e.v = a.v)",
    "SELECT (SELECT count(*) FROM a), (SELECT max(v) FROM e)",
    "SELECT g FROM a UNION ALL SELECT v FROM e UNION ALL SELECT id FROM d",
    "SELECT g FROM a UNION SELECT v FROM b",
    "SELECT v FROM a EXCEPT SELECT v FROM b",
    "SELECT g FROM e EXCEPT ALL SELECT g FROM b",
    "SELECT g, s FROM a INTERSECT ALL SELECT g, s FROM e",
    "SELECT id, v FROM a ORDER BY v DESC, id LIMIT 3",
    "SELECT v FROM a ORDER BY v LIMIT 2 OFFSET 1",
    "SELECT id FROM e ORDER BY v DESC, id LIMIT 4",
    "SELECT g, sum(v) t FROM a GROUP BY g ORDER BY t DESC, g LIMIT 2",
    "SELECT g, v, r FROM (SELECT *, rank() OVER (PARTITION BY g ORDER BY v) r FROM a) WHERE r < 3",
    "SELECT v, r FROM (SELECT *, dense_rank() OVER (ORDER BY v DESC) r FROM a) WHERE r <= 2",
    "SELECT g, v FROM e QUALIFY row_number() OVER (PARTITION BY g ORDER BY v) = 1",
    "SELECT id, sum(v) OVER (PARTITION BY g ORDER BY id), lag(s) OVER (ORDER BY id) FROM a",
    "SELECT id, v - avg(v) OVER (PARTITION BY s) FROM e",
]


@pytest.mark.parametrize("sql", QUERIES)
def test_the_sink_equals_the_batch_answer(tmp_path, sql):
    rng = random.Random(sql)
    check_against_batch(Tables(tmp_path, rng), rng, sql)


def generated(rng):
    """One that reads a stream."""
    while not re.search("FROM [abe]", sql := generated_queries.query(rng, rng.randint(2, 3))):
        pass
    return sql


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(n, marks=LONG) for n in range(12, 400))]
)
def test_generated_queries_too(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    if seed % 3 == 0:
        shrink_budget(monkeypatch, 600)

    def change_hash():
        template = rng.choice(HASHES)
        monkeypatch.setattr(builder, "KEY_HASH", template)
        monkeypatch.setattr(Database, "key_encoding", lambda self: template)

    check_against_batch(Tables(tmp_path, rng), rng, generated(rng), on_restart=change_hash)
