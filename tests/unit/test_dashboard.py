import random

import pytest
from tailrace import QueryError
from tailrace.ui.history import QueryHistory
from tailrace.ui.views import view_of

from tests.support.continuous import flow_until
from tests.support.local import launch_of, running

SCHEMA = "ts TIMESTAMP, k STRING, n INT, v BIGINT"


def spec_of(project, sql, mode="append", **settings):
    return project.spec(project.source(SCHEMA), sql, outputMode=mode, sink={"dashboard": settings})


def shown(project, spec, *batches):
    """The result after each batch."""
    with running(spec) as query:
        history = QueryHistory("q", query.launch.query)
        for rows in batches:
            project.add(rows)
            for event in query.drain().events:
                history.watch(event)
            query.events.clear()
            result = view_of(history, "result", "")["result"]
            yield list(zip(*result["cells"], strict=True)), result["isPartial"]


def keyed(*keys):
    return [{"k": k, "v": 1} for k in keys]


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT count(*) FROM t GROUP BY k", ["1", "2", "2"]),
        ("SELECT upper(k) || count(*) FROM t WHERE k > '' GROUP BY k", ["A1", "A2"]),
        (
            "SELECT explode(array(sum(v), -sum(v))) FROM t GROUP BY k = 'a'",
            ["-1", "-2", "-2", "1", "2", "2"],
        ),
        ("SELECT count(*) FROM t", ["5"]),
        ("SELECT count(*) FROM t GROUP BY ROLLUP(k)", ["1", "2", "2", "5"]),
        ("SELECT count(*) FROM t UNION ALL SELECT -v FROM t WHERE k = 'a'", ["-1", "-1", "5"]),
        ("SELECT v FROM t", ["1"] * 5),
    ],
)
def test_an_update_replaces_the_rows_of_its_group_even_if_they_lack_its_key(project, sql, expected):
    batches = keyed("a", "A", None), keyed("a", None)
    *_, (rows, _) = shown(project, spec_of(project, sql, "update"), *batches)
    assert sorted(cell for (cell,) in rows) == expected


def test_an_epoch_leaves_only_the_newest_rows_of_each_group(project):
    sql = "SELECT value % 3, explode(array(count(*), -count(*))) FROM t GROUP BY 1"
    live = {"outputMode": "update", "trigger": {"continuous": "300ms"}, "sink": {"dashboard": {}}}
    with running(project.spec({"name": "t", "rate": {"rowsPerSecond": 100}}, sql, **live)) as query:
        history = QueryHistory("q", query.launch.query)
        flow_until(query, lambda: query.batches and query.progress.counts.output_rows > 12)
    for event in query.batches:
        history.watch(event)
        counts = [len(range(k, event.progress.totals.input_rows, 3)) for k in range(3)]
        result = view_of(history, "result", "")["result"]
        assert sorted(zip(*result["cells"], strict=True)) == sorted(
            (str(k), str(each)) for k, n in enumerate(counts) if n for each in (n, -n)
        )
        assert not result["isPartial"]


def test_a_group_s_key_passes_through_a_python_function(project):
    (project.root / "twice.py").write_text("def twice(n):\n    return 2 * n\n")
    twice = {"name": "twice", "file": str(project.root / "twice.py"), "returns": "BIGINT"}
    spec = spec_of(project, "SELECT twice(count(*)) FROM t GROUP BY k", "update")
    *_, (rows, _) = shown(project, spec | {"functions": [twice]}, keyed("a", "b"), keyed("a"))
    assert sorted(rows) == [("2",), ("4",)]


def test_a_bounded_table_never_shows_an_outdated_row(project):
    chance, counts = random.Random(1), {}
    batches = [chance.choices("abcdefghijkl", k=chance.choice([1, 2, 30])) for _ in range(12)]
    spec = spec_of(project, "SELECT k, count(*) FROM t GROUP BY k", "update", maxRows=4)
    results = shown(project, spec, *(keyed(*keys) for keys in batches))
    for keys, (rows, is_partial) in zip(batches, results, strict=True):
        counts |= {k: counts.get(k, 0) + keys.count(k) for k in keys}
        assert dict(rows).items() <= {k: str(n) for k, n in counts.items()}.items()
        assert len(rows) == len(dict(rows)) == min(4, len(counts))
        assert is_partial == (len(counts) > 4)


@pytest.mark.parametrize(
    ("sql", "mode", "settings", "expected"),
    [
        ("SELECT k FROM t", "append", {"maxRows": 3}, "bac"),
        ("SELECT k FROM t", "append", {"key": ["K"]}, "bac"),
        ("SELECT k FROM t GROUP BY k ORDER BY k DESC", "complete", {"maxRows": 2}, "cb"),
    ],
)
def test_which_rows_are_kept(project, sql, mode, settings, expected):
    spec = spec_of(project, sql, mode, **settings)
    *_, (rows, _) = shown(project, spec, keyed("a", "b"), keyed("a", "c"))
    assert "".join(cell for (cell,) in rows) == expected


def test_another_sink_gets_only_the_result(project):
    spec = project.spec(project.source(SCHEMA), "SELECT k FROM t", outputMode="update")
    other = {"kafka": {"bootstrapServers": "localhost:1", "topic": "t"}, "format": "json"}
    sql = "SELECT count(*) AS n FROM t GROUP BY k"
    alone, both = (
        launch_of(spec | {"sql": sql, "sink": None, "sinks": sinks}).query
        for sinks in ([other], [other, {"dashboard": {}}])
    )
    assert (both.columns, both.shape) == (alone.columns, alone.shape)
    assert both.sink_plans[0].columns == alone.sink_plans[0].columns


def test_values_are_exact_and_long_ones_are_cut_short(project):
    values = {
        "v": "9007199254740993",
        "v + 0.00000000000000001": "9007199254740993.00000000000000001",
        "double('NaN')": "NaN",
        "ts": "1970-01-01 00:00:01",
        "X'00FF'": "[00 FF]",
        "map('a', array(1, NULL))": "{a -> [1, NULL]}",
        "make_interval(1, 0, 0, 2)": "1 years 2 days",
        "parse_json('[1]')": "[1]",
        "k": None,
        "NULL": None,
        "repeat('é', 5000)": "é" * 1000 + "…",
    }
    spec = spec_of(project, f"SELECT {', '.join(values)} FROM t")
    [(rows, _)] = shown(project, spec, [{"ts": 1, "v": 2**53 + 1}])
    assert rows == [tuple(values.values())]


def test_wide_rows_are_bounded_in_bytes(project):
    spec = spec_of(
        project, "SELECT repeat('x', 900), explode(sequence(1, 9000)) FROM t", maxRows=10_000
    )
    *_, (rows, is_partial) = shown(project, spec, keyed("a"), keyed("a"))
    assert is_partial and 2000 < len(rows) < (4 << 20) / 900 and rows[-1][1] == "9000"


@pytest.mark.parametrize(
    ("sql", "settings", "expected"),
    [
        (
            "SELECT n, window, max(ts), sum(v) FROM t GROUP BY n, window(ts, '1 hour')",
            {},
            ("line", 1, [3], 0),
        ),
        ("SELECT count(*), n FROM t GROUP BY n", {}, ("bar", 1, [0], None)),
        ("SELECT * FROM t", {}, ("line", 0, [2, 3], 1)),
        (
            "SELECT * FROM t",
            {"chart": "scatter", "xAxis": "N", "yAxis": ["v"]},
            ("scatter", 2, [3], 1),
        ),
        ("SELECT v FROM t", {}, ("line", None, [0], None)),
        ("SELECT k FROM t", {}, None),
        ("SELECT v FROM t", {"chart": "none"}, None),
    ],
)
def test_the_choice_of_axes(project, sql, settings, expected):
    chart = launch_of(spec_of(project, sql, "update", **settings)).query.sink_plans[0].chart
    assert (chart and (chart.kind, chart.x, chart.y, chart.series)) == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"xAxis": "tss"}, "dashboard.xAxis: .* Did you mean ts"), ({"yAxis": ["k"]}, "k is string")],
)
def test_a_wrong_axis_is_refused(project, settings, message):
    with pytest.raises(QueryError, match=message):
        launch_of(spec_of(project, "SELECT * FROM t", **settings))
