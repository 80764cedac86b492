"""Changes to a query that keep its state as it is."""

import uuid

import pytest
from tailrace.errors import Refused

from tests.support.local import run


def source(project, name, folder=None):
    (path := project.inbox / (folder or name)).mkdir(exist_ok=True)
    return {"name": name, "files": {"path": str(path)}, "schema": "k STRING, v INT, ts TIMESTAMP"}


def result(project, sql, names="a", **rows):
    sources = [source(project, name) for name in names]
    for name, values in rows.items():
        events = [{"k": "x", "v": value, "ts": value} for value in values]
        project.add(events, f"{name}/{uuid.uuid4()}.json")
    return run(project.spec(sources, sql, outputMode="complete"), len(sql) % 3 + 1).rows()


@pytest.mark.parametrize("keys", ["k", "k, session_window(ts, '1 hour')"])
def test_aggregates_may_be_reordered_and_removed_but_not_added(project, keys):
    def of(values, *added):
        return result(project, f"SELECT {values} FROM a GROUP BY {keys}", a=added)

    assert of("sum(v), max(v), avg(v), count(*)", 1, 5) == [(6, 5, 3.0, 2)]
    assert of("count(*), avg(v), max(v), sum(v)", 3) == [(3, 3.0, 5, 9)]
    assert of("max(v), count(*)", 2) == [(5, 4)]
    assert of("max(v), count(*)", 7) == [(7, 5)]
    with pytest.raises(Refused, match="onIncompatibleChange"):
        of("max(v), count(*), sum(v)")


def test_aggregates_of_one_type_keep_their_own_values_when_they_change_places(project):
    sql = "SELECT min(v), max(v), sum(v), sum(v * 2) FROM a"
    assert result(project, sql, a=[1, 5]) == [(1, 5, 6, 12)]
    sql = "SELECT max(v), min(v), sum(v * 2), sum(v) FROM a"
    assert result(project, sql, a=[3]) == [(5, 1, 18, 9)]


def test_an_aggregate_with_distinct_may_be_removed(project):
    sql = "SELECT {} FROM a GROUP BY k, window(ts, '1 hour')".format
    timed = source(project, "a") | {"watermark": {"column": "ts", "delay": "1h"}}
    for values, expected in [("count(DISTINCT v), sum(v)", (1, 4)), ("sum(v)", (8,))]:
        project.add([{"k": "x", "v": 2, "ts": 1}] * 2, folder=project.inbox / "a")
        assert run(project.spec(timed, sql(values), outputMode="complete")).rows() == [expected]


def test_sources_may_join_and_leave_a_union(project):
    def total(names, **rows):
        union = " UNION ALL ".join(f"SELECT * FROM {name}" for name in names)
        return result(project, f"SELECT k, sum(v) FROM ({union}) GROUP BY k", names, **rows)[0][1]

    assert total("a", a=[1]) == 1
    assert total("ab", b=[10]) == 11
    assert total("bc", a=[100], b=[1000], c=[10_000]) == 11_011
    assert total("abc") == 11_111


def test_a_source_may_bring_an_aggregate_of_its_own(project):
    def totals(names, **rows):
        branches = (f"SELECT '{name}', sum(v) FROM {name} GROUP BY k" for name in names)
        return result(project, " UNION ALL ".join(branches), names, **rows)

    assert totals("a", a=[1]) == [("a", 1)]
    assert totals("ba", a=[2], b=[10]) == [("a", 3), ("b", 10)]
    assert totals("b", b=[20]) == [("b", 30)]
    with pytest.raises(Refused):
        totals("ab", a=[4])


def test_a_source_cannot_come_back_under_another_name_or_path(project):
    sql = "SELECT v FROM a UNION ALL SELECT v FROM {}".format
    project.add([{"v": 1}], "b/1.json")
    run(project.spec([source(project, "a"), source(project, "b")], sql("b")))
    with pytest.raises(Refused, match="reads the sources"):
        run(project.spec([source(project, "a"), source(project, "c", "b")], sql("c")))
    run(project.spec(source(project, "a"), "SELECT v FROM a"))
    with pytest.raises(Refused, match="reads b from"):
        run(project.spec([source(project, "a"), source(project, "b", "other")], sql("b")))
