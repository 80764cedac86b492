"""JOIN ... FOR SYSTEM_TIME AS OF gives each event the row of its time."""

import random
from datetime import UTC, datetime

import pytest
from tailrace.errors import QueryError

from tests.support.inspection import state_rows
from tests.support.local import launch_of, run

SQL = "SELECT o.id, r.rate FROM o {} JOIN r FOR SYSTEM_TIME AS OF o.ts r ON o.c = r.c {}"


def spec_of(project, sql, **changes):
    def source(name, schema):
        (project.inbox / name).mkdir(exist_ok=True)
        timed = {"computed": {"ts": "timestamp_seconds(t)"}, "name": name, "schema": schema}
        watermark = {"column": "ts", "delay": "10 seconds"}
        return timed | {"files": {"path": str(project.inbox / name)}, "watermark": watermark}

    rates = source("r", "c INT, rate INT, t INT, __deleted BOOLEAN") | {"primaryKey": ["c"]}
    return project.spec([source("o", "id INT, c INT, t INT"), rates | changes], sql)


def add(project, **rows):
    for name, own in rows.items():
        project.add(own, folder=project.inbox / name)


@pytest.mark.parametrize(("kind", "least"), [("", 0), ("LEFT", 0), ("LEFT", 40)])
def test_events_and_versions_may_come_in_any_order_within_the_delay(project, kind, least):
    rng, events, versions, found = random.Random(least), [], [], []
    spec = spec_of(project, SQL.format(kind, f"AND r.rate >= {least}"))
    for now in range(100, 140, 5):

        def row(now=now, **values):
            return {"c": rng.randrange(4), "t": now + rng.randrange(9), **values}

        new = [row(rate=rng.randrange(100), __deleted=rng.random() < 0.2) for _ in range(4)]
        add(project, r=new, o=(orders := [row(id=len(events) + n) for n in range(10)]))
        events, versions = events + orders, versions + new
        found += run(spec, rng.randint(1, 3)).rows()
    add(project, o=[{"id": -1, "c": 9, "t": 999}], r=[{"c": 8, "t": 999}])
    found += run(spec).rows()

    def rate_of(event):
        past = [v for v in versions if v["c"] == event["c"] and v["t"] <= event["t"]]
        last = max(reversed(past), key=lambda version: version["t"], default=None)
        return last["rate"] if last and not last["__deleted"] and last["rate"] >= least else None

    expected = [(event["id"], rate_of(event)) for event in events]
    assert sorted(found) == [each for each in expected if kind or each[1] is not None]
    assert state_rows(project.checkpoint, "SELECT count(*) FROM versions") == [(5,)]


def test_a_delete_with_no_time_follows_the_version_before_it(project):
    spec = spec_of(
        project, "SELECT o.ts, rate FROM o LEFT JOIN r FOR SYSTEM_TIME AS OF o.ts USING (c)"
    )
    rates = [
        {"c": 1, "rate": 5, "t": 10},
        {"c": 1, "__deleted": True},
        {"c": 1, "rate": 7, "t": 30},
    ]
    add(project, r=[*rates, {"c": 2, "t": 99}], o=[{"c": 1, "t": t} for t in (10, 20, 30, 99)])
    times = [datetime.fromtimestamp(t, UTC) for t in (10, 20, 30)]
    assert run(spec).rows() == list(zip(times, [5, None, 7], strict=True))


@pytest.mark.parametrize(
    ("sql", "changes", "message"),
    [
        (SQL.format("FULL", ""), {}, "INNER or a LEFT"),
        (SQL.format("", "").replace("o.ts", "o.t"), {}, "events' time, with a watermark"),
        (SQL.format("", "").replace("= r.c", "< r.c"), {}, "Compare c with ="),
        (SQL.format("", ""), {"watermark": None}, "a watermark on the time of each version"),
    ],
)
def test_what_it_cannot_run_is_refused(project, sql, changes, message):
    with pytest.raises(QueryError, match=message):
        launch_of(spec_of(project, sql, **changes))


def test_its_rows_can_be_windowed_by_the_event_s_time(project):
    sql = SQL.format("", "GROUP BY window(o.ts, '1 minute')").replace("o.id, r.rate", "max(r.ts)")
    add(project, r=[{"c": 1, "t": 1}, {"c": 2, "t": 999}], o=[{"c": 1, "t": t} for t in (500, 999)])
    assert run(spec_of(project, sql)).rows() == [(datetime.fromtimestamp(1, UTC),)]
