"""What outputMode changes does with sources, sinks, functions and restarts."""

import json

import pytest
from deltalake import DeltaTable
from tailrace.cli.explain import explanation
from tailrace.errors import QueryError
from tailrace.state.erasable import ErasableState

from tests.support.changes import rows_of
from tests.support.inspection import state_rows
from tests.support.local import launch_of, run, running
from tests.support.small_budget import shrink_budget

SCHEMA = "id INT, g STRING, x DOUBLE, ts TIMESTAMP, __deleted BOOLEAN"


def spec_of(project, sql, schema=SCHEMA, **options):
    source = project.source(schema, primaryKey=["id"])
    return project.spec(source, sql, **{"outputMode": "changes"} | options)


def after(project, query, *rows):
    project.add(rows)
    return query.drain().rows()


def delete(key):
    return {"id": key, "__deleted": True}


def test_a_sum_of_doubles_keeps_no_trace_of_rows_that_are_gone(project):
    passing = [1e20, 1e300, 1e-30, "Infinity", "NaN", 0.1, -1e15 / 3]
    with running(spec_of(project, "SELECT sum(x) FROM t")) as query:
        assert after(project, query, {"id": 0, "x": 0.3}) == [(0.3,)]
        for value in passing:
            [(total,)] = after(project, query, {"id": 1, "x": value})
            assert total == pytest.approx(0.3 + float(value), rel=1e-15, nan_ok=True)
            assert after(project, query, delete(1)) == [(0.3,)]
        assert after(project, query, delete(0)) == [(None,)]


def test_an_expression_never_sees_a_row_that_no_batch_answer_has(project):
    sql = "SELECT 1 / (a.x - b.x) FROM t a JOIN t b ON a.id = 1 AND b.id = 2 AND a.g = b.g"
    with running(spec_of(project, sql)) as query:
        for first, second in [(1, 2), (2, 1)]:
            rows = [{"id": 1, "g": "", "x": first}, {"id": 2, "g": "", "x": second}]
            assert after(project, query, *rows) == [(1 / (first - second),)]


@pytest.mark.parametrize("is_small", [False, True])
def test_a_truncate_removes_the_rows_before_it_on_every_executor(project, monkeypatch, is_small):
    if is_small:
        shrink_budget(monkeypatch, 600)
    with running(spec_of(project, "SELECT id FROM t", "id INT, __truncated BOOLEAN"), 3) as query:
        after(project, query, *({"id": n} for n in range(50)))
        project.add([*({"id": n} for n in range(40, 90)), {"__truncated": True}, {"id": 3}])
        assert after(project, query, {"id": 70}) == [(3,), (70,)]


def test_a_value_that_an_update_leaves_out_stays(project):
    schema = "id INT, g STRING, n INT, __unchanged ARRAY<STRING>"
    same = {"__unchanged": ["g"]}
    spec = spec_of(project, "SELECT * FROM t", schema)
    spec["sources"][0]["computed"] = {"h": "concat(g, n)"}
    with running(spec) as query:
        after(project, query, {"id": 1, "g": "a"}, {"id": 2, "g": "b"})
        rows = [{"id": 1, "n": 1} | same, {"id": 2, "g": "c"}, {"id": 2, "n": 2} | same]
        assert after(project, query, *rows) == [(1, "a", 1, "a1"), (2, "c", 2, "c2")]
        with pytest.raises(QueryError, match="leaves out the unchanged value of g"):
            after(project, query, {"id": 3} | same)


def test_a_static_table_that_has_changed_changes_the_result(project):
    (folder := project.root / "names").mkdir()
    table = {"name": "d", "files": {"path": str(folder)}, "schema": "g STRING, name STRING"}
    spec = spec_of(project, "SELECT id, name FROM t JOIN d USING (g)", tables=[table])
    project.add([{"g": "a", "name": "old"}], "names.json", folder)
    project.add([{"id": 1, "g": "a"}, {"id": 2, "g": "a"}])
    assert run(spec).rows() == [(1, "old"), (2, "old")]
    project.add([{"g": "a", "name": "new"}], "names.json", folder)
    project.add([delete(1)])
    assert run(spec, 3).rows() == [(2, "new")]


def test_a_row_is_taken_back_with_the_result_that_python_first_gave(project):
    (code := project.root / "f.py").write_text("import uuid\nf = lambda n: uuid.uuid4().hex\n")
    function = {"name": "f", "file": str(code), "returns": "STRING"}
    sql = "SELECT id, f(x), current_timestamp() FROM t"
    with running(spec_of(project, sql, functions=[function])) as query:
        _, kept = after(project, query, {"id": 1, "x": 1}, {"id": 2, "x": 2})
        assert after(project, query, delete(1), {"id": 2, "x": 2}) == [kept]


def test_sessions_split_when_a_row_goes(project):
    sql = "SELECT count(*) FROM t GROUP BY g, session_window(ts, '15 seconds')"
    with running(spec_of(project, sql)) as query:
        rows = ({"id": n, "g": "a", "ts": f"2024-01-01 00:00:{n}0"} for n in range(4))
        assert after(project, query, *rows) == [(4,)]
        assert after(project, query, delete(1)) == [(1,), (2,)]


def test_memory_keeps_the_order_and_the_console_lists_changes(project):
    sql = "SELECT g FROM t GROUP BY g ORDER BY sum(x) DESC"
    project.add([{"id": n, "g": "abcde"[n], "x": n * 3 % 5} for n in range(5)])
    spec = spec_of(project, sql, checkpoint={"location": str(project.root / "other")})
    assert run(spec, 3).table()["g"].to_pylist() == list("dbeca")
    with running(spec_of(project, sql, sink={"console": {}}), 1) as query:
        query.drain()
        project.add([{"id": 0, "g": "z"}, {"id": 1, "g": "b", "x": 9}])
        assert list(rows_of(query.drain().batches[-1].rows)) == [("-1", "a"), ("+1", "z")]


@pytest.mark.parametrize(
    "sql", ["SELECT max(x), min(x), sum(x) FROM t", "SELECT id FROM t ORDER BY x DESC LIMIT 3"]
)
def test_a_change_far_from_the_top_reads_none_of_the_group(project, monkeypatch, sql):
    with running(spec_of(project, sql)) as query:
        before = after(project, query, *({"id": n, "x": n} for n in range(1000)))
        read, under = [], ErasableState.under

        def counting(state, prefixes):
            read.append(len(rows := under(state, prefixes) or []))
            return rows or None

        monkeypatch.setattr(ErasableState, "under", counting)
        assert (
            after(
                project,
                query,
                {"id": 500, "x": 400},
                {"id": 400, "x": 500},
                {"id": 7, "x": 8},
                {"id": 9, "x": 8},
            )
            == before
        )
        assert sum(read) <= 3
        assert after(project, query, delete(999)) != before
        assert sum(read) > 900


def test_the_state_can_be_inspected(project):
    project.add([{"id": 1, "g": "a"}, {"id": 2, "g": "a"}, {"id": 3, "g": "b"}])
    run(spec := spec_of(project, "SELECT g, count(*) n FROM t GROUP BY g"))
    project.add([delete(3)])
    run(spec)
    assert state_rows(project.checkpoint, "SELECT id FROM last_rows ORDER BY id") == [(1,), (2,)]
    assert state_rows(project.checkpoint, "SELECT g, rows FROM changing_aggregate") == [("a", 2)]


def test_another_query_cannot_go_on_from_the_checkpoint(project):
    project.add([{"id": 1, "x": 1}])
    run(spec_of(project, "SELECT id FROM t WHERE x > 0"))
    run(spec_of(project, "select id AS renamed from t where x > 0"))
    with pytest.raises(QueryError, match="could not take back"):
        run(spec_of(project, "SELECT id FROM t WHERE x > 5"))


def delta(project, **options):
    return {"delta": {"path": str(project.out), **options}}


@pytest.mark.parametrize(
    ("sql", "key"),
    [
        ("SELECT x, id AS k FROM t", "k"),
        ("SELECT g, count(*) n FROM t GROUP BY g", "g"),
        ("SELECT b.g, a.id FROM t a LEFT JOIN t b ON b.id = CAST(a.x AS INT)", "id"),
        ("SELECT a.id a, b.id b FROM t a JOIN t b ON a.g = b.g", "a, b"),
        ("SELECT id, x FROM t ORDER BY x LIMIT 5", "id"),
        ("SELECT window.end, count(*) n FROM t GROUP BY window(ts, '1 hour')", "end"),
        ("SELECT max(x) m FROM t", "m"),
    ],
)
def test_the_sink_s_key_follows_from_the_plan(project, sql, key):
    text = "\n".join(
        explanation(launch_of(spec_of(project, sql, sink=delta(project))).query, False)
    )
    assert f"delta gets upserts and deletes, by the key ({key})." in text


def test_each_of_several_sinks_gets_the_changes(project):
    sinks = [{"memory": {}}, delta(project)]
    spec = spec_of(project, "SELECT g, count(*) n FROM t GROUP BY g", sink=None, sinks=sinks)
    with running(spec) as query:
        after(project, query, {"id": 1, "g": "a"}, {"id": 2, "g": "b"})
        assert after(project, query, delete(1), {"id": 3, "g": "b"}) == [("b", 2)]
    assert DeltaTable(project.out).to_pyarrow_table().to_pylist() == [{"g": "b", "n": 2}]


def test_a_given_key_that_two_rows_share_stops_the_query(project):
    with running(spec_of(project, "SELECT g, x FROM t", sink=delta(project, key=["g"]))) as query:
        for row in [{"id": 1, "g": "a"}, {"id": 1, "g": "a", "x": 2}, {"id": 2, "g": "b"}]:
            project.add([row])
            query.drain()
        project.add([{"id": 3, "g": "a", "x": 5}])
        with pytest.raises(QueryError, match="several rows with the same g"):
            query.drain()


@pytest.mark.parametrize(
    ("sql", "options", "message"),
    [
        ("SELECT id, rand() FROM t", {}, "A random value"),
        ("SELECT id FROM t WHERE ts > now()", {}, "the current time may only"),
        ("SELECT id FROM t", {"outputMode": "update"}, "Use outputMode changes"),
        ("SELECT id FROM t", {"state": {"ttl": "1h"}}, "state.ttl would forget"),
        ("SELECT id FROM t", {"sink": {"files": {"path": "out"}}}, "files cannot take"),
        ("SELECT x FROM t", {"sink": {"delta": {"path": "out"}}}, "known to tell its rows apart"),
    ],
)
def test_what_cannot_equal_the_batch_answer_is_refused(project, sql, options, message):
    with pytest.raises(QueryError, match=message):
        launch_of(spec_of(project, sql, **options))


def test_rows_without_their_key_are_dead_letters_and_do_not_replace_each_other(project):
    project.add([{"id": 1, "g": "a"}, {"g": "b"}, {"id": None, "g": "c"}])
    assert run(spec_of(project, "SELECT id, g FROM t")).rows() == [(1, "a")]
    files = (project.checkpoint / "dead-letters").rglob("part-*.json")
    letters = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    assert sorted(json.loads(each["record"])["g"] for each in letters) == ["b", "c"]
    assert {each["reason"] for each in letters} == {"it has no value for the primary key id"}
