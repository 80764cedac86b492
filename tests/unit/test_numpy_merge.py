"""Simple aggregates are merged without DuckDB, to the same values."""

import math
import random

import pytest
from tailrace import QueryError
from tailrace.operators import aggregate

from tests.support.local import Project, run

SCHEMA = "k DOUBLE, tiny TINYINT, n BIGINT, x DOUBLE, day DATE, at TIMESTAMP"
VALUES = {
    "k": [None, 0.0, -0.0, math.nan, 1.5, 2.5, 3.5, 4.5],
    "tiny": [-128, 0, 127],
    "n": [-(2**55), -1, 2**53 + 1],
    "x": [0.1, 1e17, -1e17, 0.0, 0.7, -0.3, 3.0, 1e-3, math.inf, -math.inf, math.nan, -0.0],
    "day": ["1960-01-01", "2024-02-29"],
    "at": ["1960-01-01T00:00:00Z", "2024-02-29T01:02:03.456789Z"],
}
EXTREMES = ", ".join(f"min({name}), max({name})" for name in ("tiny", "n", "x", "day", "at"))
SQL = f"SELECT k, count(*), count(x), sum(tiny), sum(n), avg(x), {EXTREMES} FROM t GROUP BY k"


def answers(folder, seed):
    chance, project = random.Random(seed), Project(folder)
    values = VALUES | {"x": VALUES["x"][: chance.choice([8, 11, 12])]}
    spec, found = project.spec(project.source(SCHEMA), SQL, outputMode="update"), []
    for _ in range(4):
        rows = [{name: chance.choice(each) for name, each in values.items()} for _ in range(15)]
        project.add([{n: v for n, v in row.items() if chance.random() < 0.6} for row in rows])
        found.append(sorted(map(repr, run(spec, executors=1).table().to_pylist())))
    return found


@pytest.mark.parametrize("seed", range(6))
def test_folding_gives_what_the_statement_gives(tmp_path, monkeypatch, seed):
    results, folded = [], aggregate.folded
    monkeypatch.setattr(aggregate, "folded", lambda *a: results.append(folded(*a)) or results[-1])
    ours = answers(tmp_path / "folded", seed)
    assert any(result is not None for result in results)
    monkeypatch.setattr(aggregate, "folded", lambda *_: None)
    assert ours == answers(tmp_path / "merged", seed)


def test_a_sum_that_overflows_across_batches_is_an_error(project):
    sql = "SELECT k, sum(n) FROM t GROUP BY k"
    spec = project.spec(project.source("k INT, n BIGINT"), sql, outputMode="update")
    for n, total in (2**62, 2**62), (2**62 - 1, 2**63 - 1):
        project.add([{"k": 1, "n": n}])
        assert run(spec).rows() == [(1, total)]
    project.add([{"k": 1, "n": 1}])
    with pytest.raises(QueryError, match="ARITHMETIC_OVERFLOW"):
        run(spec)
