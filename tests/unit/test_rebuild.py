"""onIncompatibleChange: rebuild. From each hand-over on, the rows are those of the new query."""

import json
import random
import shutil
from collections import Counter
from contextlib import closing

import pytest
from tailrace.driver import cap
from tailrace.driver.rebuild.rebuild import Rebuild, needs_rebuild
from tailrace.errors import Fenced, Refused

from tests.support.inspection import contents, output_of
from tests.support.local import LocalQuery, launch_of, replayed, run, running

WINDOW = "window(ts, '{} seconds')".format
QUERIES = [
    ("append", f"SELECT window.end, k, count(*) FROM t GROUP BY {WINDOW(10)}, k"),
    ("append", f"SELECT window.end, sum(v), max(v) FROM t GROUP BY {WINDOW(25)}"),
    ("append", "SELECT k, count(*) FROM t GROUP BY k, session_window(ts, '4 seconds')"),
    (
        "append",
        f"SELECT max(n) FROM (SELECT window, count(*) n FROM t GROUP BY {WINDOW(5)}, k) "
        "GROUP BY window(window, '20 seconds')",
    ),
    (
        "append",
        "SELECT a.v, b.v FROM t a LEFT JOIN t b ON a.k = b.k AND a.v < b.v "
        "AND b.ts BETWEEN a.ts AND a.ts + INTERVAL 6 SECONDS",
    ),
    ("update", "SELECT k, sum(v) FROM t GROUP BY k"),
    ("complete", "SELECT v % 3, count(*), min(v) FROM t GROUP BY v % 3"),
    ("append", "SELECT v FROM t"),
]


def spec_of(project, mode, sql, checkpoint=None, **options):
    timed = {"computed": {"ts": "timestamp_seconds(t)"}}
    source = project.source(
        "k INT, v INT, t INT", watermark={"column": "ts", "delay": "5s"}, **timed
    )
    given = {"location": str(checkpoint or project.checkpoint), "onIncompatibleChange": "rebuild"}
    return project.spec(source, sql, outputMode=mode, **options) | {"checkpoint": given}


def add(project, step, rng=None):
    rng = rng or random.Random(step)
    rows = [
        {"k": rng.randrange(3), "v": step * 10 + n, "t": 100 + step * 7 + rng.randrange(5)}
        for n in range(6)
    ]
    return project.add(rows)


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.long) for n in range(4, 150))]
)
def test_after_any_changes_and_crashes_the_rows_are_those_of_the_new_query(
    project, monkeypatch, seed
):
    rng = random.Random(seed)
    chosen = rng.sample(QUERIES, 3)
    monkeypatch.setattr(cap, "first_cap", lambda *_, **__: rng.choice([100, 1 << 20]))
    current = chosen[0]
    # Only a query with a name may go back and forth between versions.
    monkeypatch.setattr("tailrace.driver.startup.launch.UNNAMED", None)
    for step in range(9):
        add(project, step, rng)
        if step and rng.random() < 0.5:
            current = rng.choice(chosen)
            if rng.random() < 0.5:
                crash_in_rebuild(launch_of(spec_of(project, *rng.choice(chosen))), rng)
        rows = output(run(spec_of(project, *current), rng.randint(1, 3)))
        for n, each in enumerate(chosen):
            expected = run(spec_of(project, *each, project.root / f"alone-{n}"), 1)
            assert each != current or rows == output(expected), step


def output(query):
    """How often a group is updated depends on the size of the batches."""
    is_update = query.launch.query.spec.output_mode == "update"
    return dict(query.rows()) if is_update else Counter(query.rows())


def crash_in_rebuild(launch, rng):
    """It stops after a batch of the replay, or just after the hand-over."""
    if needs_rebuild(launch):
        for replay in Rebuild(launch).rounds():
            with closing(LocalQuery(replay)) as query:
                query.loop.step()
                if rng.random() < 0.3:
                    return
                query.drain()


def test_only_the_history_that_the_windows_need_is_read(project):
    files = []
    for step in range(12):
        files.append(add(project, step))
        run(spec_of(project, *QUERIES[0]))
    shutil.copytree(project.checkpoint, other := project.root / "other")
    run(spec_of(project, *QUERIES[1], alone := project.root / "alone"))
    for path in files[:5]:
        path.unlink()
    for step in range(12, 17):
        add(project, step)
    assert (
        run(spec_of(project, *QUERIES[1])).rows()
        == run(spec_of(project, *QUERIES[1], alone)).rows()
        != []
    )
    before = contents(other)
    with pytest.raises(
        Refused, match=r"cannot be rebuilt from the source t: .*00001.json has been"
    ):
        run(spec_of(project, *QUERIES[5], other))
    assert contents(other) == before


def test_the_old_query_runs_until_the_hand_over_and_sinks_get_each_row_once(project):
    def spec(query):
        return spec_of(project, "append", query, sink=project.file_sink())

    counts = (
        f"SELECT unix_seconds(window.end) w, count(*) n{{}} FROM t GROUP BY {WINDOW(10)}".format
    )
    with closing(LocalQuery(launch_of(spec(counts(""))))) as old:
        steps = iter(range(20))
        add(project, next(steps))
        old.drain()
        rounds = Rebuild(launch_of(spec(counts(", max(v) most")))).rounds()
        replayed(next(rounds))
        for _ in range(5):
            add(project, next(steps))
        old.drain()
        for replay in rounds:
            replayed(replay)
        add(project, next(steps))
        with pytest.raises(Fenced):
            old.drain()
    for step in steps:
        add(project, step)
    run(spec(counts(", max(v) most")))
    alone = run(spec_of(project, "append", counts(", max(v) most"), project.root / "alone")).rows()
    written = sorted(project.written(), key=lambda row: row["w"])
    assert [(row["w"], row["n"]) for row in written] == [row[:2] for row in alone]
    assert [row["most"] for row in written[3:]] == [row[2] for row in alone[3:]]
    assert "most" not in written[2]


def test_a_batch_that_the_old_query_logged_is_run_by_the_new_one(project, monkeypatch):
    add(project, 0)
    with closing(LocalQuery(launch_of(spec_of(project, *QUERIES[5])))) as old:
        old.drain()
        add(project, 1)
        monkeypatch.setattr(old.loop, "_check_input", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            old.drain()
    [batch] = run(spec_of(project, "complete", "SELECT count(*) FROM t")).batches[:1]
    assert batch.rows.columns[0].to_pylist() == [12]


def test_a_savepoint_holds_rebuilt_state_and_its_replay_is_cleaned_up(project):
    add(project, 0)
    run(spec_of(project, *QUERIES[5]))
    total = ("complete", "SELECT count(*) FROM t")
    run(spec_of(project, *total))
    output_of("savepoint", "create", project.checkpoint, "one")
    add(project, 1)
    spec = spec_of(project, *total, project.root / "restored")
    spec["checkpoint"]["fromSavepoint"] = str(project.checkpoint / "savepoints" / "one")
    assert run(spec).rows() == [(12,)]
    spec = spec_of(project, "complete", "SELECT max(v) FROM t", project.root / "changed")
    spec["checkpoint"]["fromSavepoint"] = str(project.checkpoint / "savepoints" / "one")
    assert run(spec).rows() == [(15,)]
    with running(spec_of(project, *total)) as query:
        for step in range(2, 9):
            add(project, step)
            query.drain()
    assert not [path for path in (project.checkpoint / "rebuilds").rglob("*") if path.is_file()]


def test_plan_says_what_would_happen_and_writes_nothing(project):
    def plan(query, policy, **options):
        spec = spec_of(project, *query)
        spec["checkpoint"]["onIncompatibleChange"] = policy
        (path := project.root / "query.yaml").write_text(json.dumps({"spec": spec}))
        return output_of("plan", path, **options)

    size = add(project, 0).stat().st_size
    assert "nothing to keep" in plan(QUERIES[0], "refuse")
    run(spec_of(project, *QUERIES[0]))
    before = contents(project.checkpoint)
    assert "Keep the state of an aggregate" in plan(QUERIES[0], "refuse")
    text = plan(QUERIES[2], "rebuild")
    assert "Rebuild the state of a session aggregate" in text
    assert f"replay about {size} bytes of t" in text
    assert "onIncompatibleChange to rebuild" in plan(QUERIES[2], "refuse", fails=True)
    assert contents(project.checkpoint) == before
