"""MERGE, UPDATE and DELETE, and what real Spark with Delta Lake made of them.

To record again: python -m tests.answers.row_changes
"""

import inspect
import json
import tempfile
from pathlib import Path

from tests.support import spark_delta

RECORDED = Path(__file__).parent / "recorded" / "row_changes.json"
_PLAIN = "VALUES (1, 'a', 10), (2, 'b', 20), (3, NULL, 30), (NULL, 'n', 40) AS v(k, s, n)"
_NEWS = "VALUES (2, 'B', 5), (3, 'C', 0), (7, 'G', 1), (NULL, 'N', 2) AS v(k, s, n)"
_TWICE = "VALUES (2, 'x', 1), (2, 'y', 2), (8, 'z', 3), (8, 'z', 3) AS v(k, s, n)"
_NESTED = """VALUES (1, named_struct('a', 1, 'b', named_struct('c', 'x', 'd', 2))), (2, NULL),
    (3, named_struct('a', 3, 'b', NULL)) AS v(k, r)"""
_LISTS = """VALUES (1, array(named_struct('a', 1)), map('x', named_struct('a', 1))),
    (2, NULL, NULL) AS v(k, l, m)"""
_ON = "MERGE INTO {t} t USING src s ON t.k = s.k "
_EVOLVING = _ON.replace("MERGE", "MERGE WITH SCHEMA EVOLUTION")
_SET, _ADD = "WHEN MATCHED THEN UPDATE SET ", " WHEN NOT MATCHED THEN INSERT "
_STARS = f"{_SET}*{_ADD}*"
_UNMATCHED = " WHEN NOT MATCHED BY SOURCE "


def _cases(target, source, *statements):
    return [(target, source, statement) for statement in statements]


CASES = [
    *_cases(
        _PLAIN,
        _NEWS,
        _ON + _STARS,
        _ON.replace("=", "<=>") + _STARS,
        _ON + _ADD + "*",
        _ON + "WHEN NOT MATCHED AND n > 1 THEN INSERT (k) VALUES (n)" + _ADD + "(s) VALUES (s)",
        _ON + "WHEN MATCHED THEN DELETE",
        _ON + "WHEN MATCHED AND s.n = 0 THEN DELETE " + _SET + "n = t.n / s.n, t.s = s.k",
        _ON + "WHEN MATCHED AND t.s < 'z' THEN UPDATE SET n = 0",
        _ON + _SET + "n = t.n / s.n",
        _ON + _SET + "n = 3000000000",
        _ON + _SET + "n = '12'",
        _ON + _SET + "n = s.s",
        _ON + _SET + "n = 2.7, k = t.n",
        _ON + _SET + "n = array(1)",
        _ON + _SET + "n = n",
        _ON + _SET + "n = 1, t.n = 2",
        _ON + _SET + "x = 1",
        _ON + _SET + "n = max(s.n)",
        _ON + _SET + "n = 1 WHEN MATCHED AND s.n = 0 THEN DELETE",
        _ON + _ADD + "(k) VALUES (t.k)",
        _ON + _UNMATCHED + "THEN DELETE",
        _ON + _UNMATCHED + "AND n > 10 THEN UPDATE SET n = -n" + _UNMATCHED + "THEN DELETE",
        _ON + _UNMATCHED + "THEN UPDATE SET n = s.n",
        _ON + "AND t.n > 20 " + _STARS + _UNMATCHED + "AND k < 3 THEN UPDATE SET s = 'old'",
        _ON + "AND s.n > 0 " + _STARS,
        _ON + "OR t.n = s.n * 10 " + _STARS,
        "MERGE INTO {t} t USING src s ON false " + _STARS + _UNMATCHED + "AND k = 1 THEN DELETE",
        "MERGE INTO {t} t USING src s ON t.k > s.k + 1 " + _STARS,
        "MERGE INTO {t} t USING src s ON t.k = concat(s.k, '') " + _STARS,
        "MERGE INTO {t} t USING src s ON upper(t.s) = s.s " + _STARS,
        "MERGE INTO {t} t USING (SELECT * FROM src WHERE k > 9) s ON t.k = s.k " + _STARS,
        "MERGE INTO {t} t USING (SELECT k + 1 k, s, n FROM {t}) s ON t.k = s.k " + _STARS,
        "MERGE INTO {t} t USING (SELECT n, 1 x, S, K FROM src) s ON t.k = s.k " + _STARS,
        "MERGE INTO {t} t USING (SELECT k, s FROM src) s ON t.k = s.k " + _STARS,
        "UPDATE {t} SET n = n + k, k = n",
        "UPDATE {t} x SET x.s = upper(x.s) WHERE s <> 'a' OR k IN (3, 9)",
        "UPDATE {t} SET n = 60 / (k - 1) WHERE k BETWEEN 2 AND 2.5",
        "UPDATE {t} SET n = 0 WHERE k > 100",
        "UPDATE {t} SET n = 0 WHERE k",
        "DELETE FROM {t}",
        "DELETE FROM {t} WHERE NOT s = 'a'",
        "DELETE FROM {t} WHERE k <=> NULL OR 2 > k",
    ),
    *_cases(
        _PLAIN,
        _TWICE,
        _ON + _STARS,
        _ON + "WHEN MATCHED AND s.n = 1 THEN UPDATE SET *",
        _ON + "WHEN MATCHED AND s.n = 9 THEN DELETE",
        _ON + "WHEN MATCHED THEN DELETE" + _ADD + "*",
        _ON + _ADD + "*",
    ),
    *_cases(
        _PLAIN,
        "VALUES (2L, 2.5D, 'x'), (7L, 1D, 'y') AS v(k, Extra, other)",
        _EVOLVING + _STARS,
        _EVOLVING + _SET + "extra = s.extra + 1",
        _EVOLVING + _ADD + "(k, other) VALUES (k, 'z')",
        _EVOLVING + _SET + "missing = 1",
        _EVOLVING + "WHEN MATCHED THEN DELETE",
        _EVOLVING + "AND false " + _SET + "*",
        _ON + _SET + "extra = s.extra",
    ),
    *_cases(
        _NESTED,
        """VALUES (1, named_struct('b', named_struct('e', true, 'c', 'y'))), (3, NULL),
        (2, named_struct('b', NULL)), (4, named_struct('b', named_struct('e', false, 'c', 'z'))),
        (5, NULL) AS v(k, r)""",
        _EVOLVING + _STARS,
        _EVOLVING + _SET + "r = s.r",
        _EVOLVING + _SET + "r.b.e = s.r.b.e",
        _ON + _STARS,
        _ON + _SET + "t.r.b.c = s.r.b.c, r.a = s.k",
        _ON + _SET + "r.b = NULL, r.b.c = 'x'",
        "UPDATE {t} SET r.b.d = k",
        "UPDATE {t} SET r.b = named_struct('d', '7', 'c', 8) WHERE r.a = 1",
        "UPDATE {t} SET r.b = named_struct('d', 7)",
    ),
    *_cases(
        _LISTS,
        """VALUES (2, array(named_struct('b', 2, 'a', 3), NULL),
        map('y', named_struct('b', 4, 'a', 5))) AS v(k, l, m)""",
        _EVOLVING + _STARS,
        _ON + _STARS,
    ),
]


def outcome(spark, folder, target, source, statement):
    """It runs in real Spark too, so it uses nothing else of this module."""
    spark.sql(f"SELECT * FROM {target}").write.format("delta").save(folder)
    spark.sql(f"SELECT * FROM {source}").createOrReplaceTempView("src")
    try:
        counts = spark.sql(statement.replace("{t}", f"delta.`{folder}`")).first().asDict()
    except Exception:
        counts = None
    table = spark.read.format("delta").load(folder)
    rows = sorted(row[0] for row in table.selectExpr("string(struct(*))").collect())
    return {"counts": counts, "schema": table.schema.simpleString(), "rows": rows}


def record():
    with spark_delta.running() as peer, tempfile.TemporaryDirectory() as folder:
        peer.run(inspect.getsource(outcome))
        found = [
            peer.run(f"result = outcome(spark, '{folder}/{n}', *{case!r})")
            for n, case in enumerate(CASES)
        ]
    RECORDED.write_text("[\n" + ",\n".join(map(json.dumps, found)) + "\n]\n")


if __name__ == "__main__":
    record()
