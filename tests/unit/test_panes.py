"""Grouping by a window's start, and by pane, gives what grouping each row's windows does."""

import random

import pytest
from tailrace.planner.physical.stateful import aggregates

from tests.support.local import launch_of, run

VALUES = "count(*), count(v), sum(v), min(k), max(ts), avg(v), round(stddev(v), 6), count_if(v > 3)"


def outcome(project, sql, name):
    draw, found = random.Random(sql), []
    source = project.source(
        "k STRING, v INT, ms BIGINT",
        computed={"ts": "timestamp_millis(ms)"},
        watermark={"column": "ts", "delay": "5 seconds"},
    )
    source["files"] = {"path": str(inbox := project.root / name)}
    spec = project.spec(source, sql, outputMode="update")
    spec["checkpoint"] = {"location": str(project.root / f"{name}-checkpoint")}
    for latest_s in (20, 60, 70):
        rows = [
            {
                "k": draw.choice(["a", "b", None]),
                "v": draw.choice([None, *range(9)]),
                "ms": draw.choice([None, *[draw.randrange(-40, 2 * latest_s) * 500] * 9]),
            }
            for _ in range(300)
        ]
        project.add(rows, folder=inbox)
        query = run(spec)
        found.append(
            (sorted(map(repr, query.table().to_pylist())), query.progress.totals.late_rows)
        )
    return found, launch_of(spec).query.state_inputs[0].feed.sql.count("GROUP BY")


@pytest.mark.parametrize(
    ("values", "keys", "levels"),
    [
        (VALUES, "window(ts, '10 seconds'), k", 1),
        (VALUES, "upper(k), window(ts, '10 seconds', '2 seconds')", 2),
        (VALUES, "window(ts, '10 seconds', '4 seconds', '1500 milliseconds')", 2),
        ("sum(v)", "window(ts, '9 seconds', '6 seconds'), second(ts)", 2),
        ("sort_array(collect_set(v))", "window(ts, '10 seconds', '5 seconds')", 1),
        ("count(*)", "ROLLUP(k), window(ts, '10 seconds', '5 seconds')", 1),
    ],
)
def test_rows_and_late_counts_are_the_same(project, monkeypatch, values, keys, levels):
    sql = f"SELECT window, {values} FROM t GROUP BY {keys}"
    found, used = outcome(project, sql, "panes")
    assert used == levels
    assert found[-1][1] > 0
    monkeypatch.setattr(aggregates, "by_window_start", lambda node: node)
    assert found == outcome(project, sql, "rows")[0]
