import json
import random
import shutil
import statistics
from collections import defaultdict
from pathlib import Path

import pytest
from tailrace import datatypes as dt
from tailrace.checkpoint.migrations.text import type_of
from tailrace.inspection import state_sql
from tailrace.storage.local import LocalStore

from tests.support.inspection import contents, inspected, output_of, state_rows
from tests.support.local import Clock, run, running

RELEASED = Path(__file__).parents[1] / "checkpoints"
TIMED = {"watermark": {"column": "ts", "delay": "20s"}}


def test_state_is_each_live_groups_newest_values_whatever_the_runs(project, monkeypatch):
    monkeypatch.setattr(state_sql, "PIECE_BYTES", 100_000)
    chance, groups = random.Random(1), defaultdict(list)
    sql = """SELECT k, window(ts, '10 seconds'), count(*), avg(v), max_by(v, ts), stddev(v)
             FROM t GROUP BY 1, 2"""
    spec = project.spec(project.source("k INT, ts TIMESTAMP, v DECIMAL(6,1)", **TIMED), sql)
    for batch, (executors, count) in enumerate([(3, 6000), (2, 3000), (1, 50), (2, 900)]):
        times = (100 + batch * 6 + n / 1000 for n in range(count))
        rows = [(chance.randrange(3000), ts, chance.randrange(99)) for ts in times]
        for k, ts, v in rows:
            groups[k, int(ts) // 10 * 10].append(v)
        iso = "1970-01-01T00:{:02.0f}:{:06.3f}".format
        project.add([{"k": k, "ts": iso(*divmod(ts, 60)), "v": v} for k, ts, v in rows])
        run(spec, executors)
    project.add([{"k": -1, "ts": 135, "v": 1}])
    run(spec)
    groups[-1, 130] = [1]
    asked = """SELECT k, unix_seconds(window.start), `count(1)`, `avg(v)`, `max_by(v, ts)`,
               `stddev(v)`, unix_seconds(_expires_at) FROM state ORDER BY 1, 2"""
    assert state_rows(project.checkpoint, asked) == [
        pytest.approx(
            (
                k,
                at,
                len(vs),
                sum(vs) / len(vs),
                vs[-1],
                statistics.stdev(vs) if vs[1:] else None,
                at + 10,
            ),
            abs=1e-4,
        )
        for (k, at), vs in sorted(groups.items())
        if at > 100
    ]
    twice = "SELECT count(*) FROM aggregate a JOIN aggregate b USING (k, window)"
    assert state_rows(project.checkpoint, twice) == [(sum(at > 100 for _, at in groups),)]


def test_columns_have_the_querys_names_and_results_and_no_secret_is_kept(project):
    sql = """SELECT userId, lower(p) AS page, sum(v) AS total, avg(v) AS mean, var_pop(v),
             percentile_approx(v, 0.9) AS p90,
             stddev_pop(v) FILTER (WHERE p <> 'B') AS spread, concat(max(p), 'planted') AS tag
             FROM t GROUP BY 1, 2"""
    project.add([{"userId": 7, "p": "A", "v": v} for v in (1, 3)])
    run(project.spec(project.source("userId INT, p STRING, v INT"), sql, outputMode="update"), 1)
    row = inspected(project.checkpoint, "--sql", "SELECT * FROM state")
    assert row == {
        "userId": 7,
        "page": "a",
        "total": 4,
        "mean": 2.0,
        "count(v)": 2,
        "var_pop(v)": 1.0,
        "p90": 3,
        "spread": 1.0,
        "max(p)": "A",
    }
    assert inspected(project.checkpoint)["state"][0]["columns"]["p90"] == "int"
    assert b"planted" not in b"".join(contents(project.checkpoint).values())


def test_an_aggregate_above_a_join_expires_by_its_own_watermark(project):
    sql = """SELECT window(a.ts, '10 seconds'), count(*) FROM t a JOIN t b
             ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL 1 MINUTE GROUP BY 1"""
    spec = project.spec(project.source("k INT, ts TIMESTAMP", **TIMED), sql)
    project.add([{"k": n, "ts": ts} for n, ts in enumerate([100, 150, 200])])
    assert len(run(spec).rows()) == 1
    starts = "SELECT unix_seconds(window.start) FROM aggregate ORDER BY 1"
    assert state_rows(project.checkpoint, starts) == [(150,), (200,)]
    sides = (
        "SELECT 'left', k FROM join_left UNION ALL SELECT 'right', k FROM join_right ORDER BY 1, 2"
    )
    assert state_rows(project.checkpoint, sides) == [("left", 1), ("left", 2), ("right", 2)]


def test_absorbed_sessions_and_rows_past_the_ttl_are_not_shown(project):
    sql = "SELECT k, session_window(ts, '10 seconds'), sum(v) FROM t GROUP BY 1, 2"
    source, clock = project.source("k STRING, ts TIMESTAMP, v INT"), Clock()
    spec = project.spec(source, sql, outputMode="complete", state={"ttl": "1h"})
    with running(spec, 1, clock) as query:
        for clock.ahead_s, rows in [
            (0, [("old", 0)]),
            (3000, [("a", 10), ("a", 25)]),
            (4000, [("a", 18)]),
        ]:
            project.add([{"k": k, "ts": ts, "v": 1} for k, ts in rows])
            query.drain()
    asked = "SELECT k, unix_seconds(session_window.end), `sum(v)` FROM sessions"
    assert state_rows(project.checkpoint, asked) == [("a", 35, 3)]


def test_released_checkpoints_are_read_and_left_as_they_are():
    before, first = contents(RELEASED), RELEASED / "format-1"
    summary = inspected(first / "query.yaml")
    assert [summary[key] for key in ("lastBatch", "pendingBatch", "watermarkMs")] == [2, 3, 13_000]
    assert summary["sources"]["t"]["offsets"] == {
        "files": 1,
        "bytes": 154,
        "lastFile": "1.json",
        "lastOffset": 154,
    }
    assert summary["batches"][-1]["inputs"] == {"t": {"2.json": [0, 77]}}
    assert summary["state"][0]["columns"]["max_by(m, v)"] == "decimal(6,2)"
    assert "3 (pending)" in output_of("inspect", first / "checkpoint")
    asked = "SELECT `avg(v)`, `variance(v)`, `last(v)`, `collect_list(v)` FROM state WHERE k = 'a'"
    assert state_rows(first / "checkpoint", asked) == [(1.5, 0.5, 2, [1, 2])]
    asked = """SELECT `approx_count_distinct(k)`, `mode(k)`, (SELECT sum(v) FROM ranking),
               (SELECT count(*) FROM distinct_values), (SELECT count(*) FROM row_limit)
               FROM aggregate"""
    assert state_rows(RELEASED / "format-1-operators/checkpoint", asked) == [(2, "a", 4, 2, 0)]
    assert "may not have reached" in output_of("inspect", RELEASED / "format-2/checkpoint")
    assert "is intact" in output_of("inspect", first / "checkpoint", "--check")
    assert contents(RELEASED) == before


def test_the_check_names_every_bad_file(tmp_path):
    folder = shutil.copytree(RELEASED / "format-1-operators/checkpoint", tmp_path / "copy")
    output_of("savepoint", "create", folder, "kept")
    lost, flipped, *_ = sorted(folder.glob("state/*"))
    cut = [folder / "offsets/0000000001", next(folder.glob("savepoints/kept/state/*"))]
    lost.unlink()
    flipped.write_bytes(flipped.read_bytes()[::-1])
    for path in cut:
        path.write_bytes(path.read_bytes()[:-1])
    assert json.loads(output_of("inspect", folder, "--check", "--json", fails=True))[
        "faults"
    ] == sorted(
        [f"{lost} is missing", *(f"{path} is truncated or corrupt" for path in (flipped, *cut))]
    )
    assert "Restore it" in output_of("savepoint", "create", folder, "bad", fails=True)
    assert not contents(folder / "savepoints/bad")
    (folder / "metadata").unlink()
    assert f"{folder}/metadata is missing" in output_of("inspect", folder, "--check", fails=True)
    assert "no checkpoint at" in output_of("inspect", tmp_path / "none", "--check", fails=True)


def test_dead_letters_are_shown_and_no_control_character_is(project):
    nasty = "\x1b[2J\x9b\x7f\u202e[bold]"
    project.add(
        json.dumps({"k": nasty}).encode() + f"\n{nasty}\n".encode() + b"\xff\n", f"{nasty}.json"
    )
    run(project.spec(project.source("k STRING", dropDuplicates={"columns": ["k"]})))
    for options in ([], ["--dead-letters"], ["--sql", f"SELECT k AS `{nasty}`, k FROM state"]):
        for printed in (
            output_of("inspect", project.checkpoint, *options, *form) for form in ([], ["--json"])
        ):
            assert "[bold]" in printed and not set(printed) & set("\x1b\x9b\x7f\u202e")
    asked = "SELECT batch, source, record, recordBase64 FROM dead_letters ORDER BY position"
    assert state_rows(project.checkpoint, asked) == [(1, "t", nasty, None), (1, "t", None, "/w==")]
    assert "The first 1 row." in output_of(
        "inspect", project.checkpoint, "--dead-letters", "--limit", 1
    )
    failure = output_of(
        "inspect", project.checkpoint, "--sql", "SELECT int(k) FROM state", fails=True
    )
    assert "CAST_INVALID_INPUT" in failure and "\x1b" not in failure


@pytest.mark.parametrize("reading", ["commits/", "state/"])
def test_a_query_that_cleans_up_between_two_reads_is_not_damaged(project, monkeypatch, reading):
    monkeypatch.setattr("tailrace.driver.committer.CLEAN_EVERY_BATCHES", 1)
    monkeypatch.setattr("tailrace.driver.committer.RETAINED_BATCHES", 1)
    spec = project.spec(project.source("k INT"), "SELECT count(*) FROM t", outputMode="update")
    get, due = LocalStore.get, []

    def get_after_a_batch(store, key):
        if due and key.startswith(reading):
            project.add([due.pop()])
            query.drain().loop.close()
        return get(store, key)

    with running(spec, 1) as query:
        project.add([{"k": 1}])
        query.drain()
        monkeypatch.setattr(LocalStore, "get", get_after_a_batch)
        due.append({"k": 2})
        assert state_rows(project.checkpoint, "SELECT * FROM state") == [(2,)]
        due.append({"k": 3})
        assert inspected(project.checkpoint, "--check")["faults"] == []
        due.append({"k": 4})
        output_of("savepoint", "create", project.checkpoint, "raced")
        assert not due
    saved = project.checkpoint / "savepoints/raced"
    assert state_rows(saved, "SELECT * FROM state") == [(4,)]
    assert len(list(saved.glob("state/*"))) == 1


def test_types_are_read_back_from_their_spelling():
    odd = dt.struct_of(
        [
            dt.Field("sum(a, b)", dt.decimal(6, 2)),
            dt.Field("xmlns:id", dt.map_of(dt.STRING, dt.array_of(dt.day_time()))),
            dt.Field("a b", dt.struct_of([dt.Field("x", dt.VOID), dt.Field("y", dt.VARIANT)])),
        ]
    )
    for kind in (odd, dt.MONTHS, dt.time_of_day(3), dt.TIMESTAMP_NTZ, dt.Type("geometry", 4326)):
        assert type_of(str(kind)) == kind
