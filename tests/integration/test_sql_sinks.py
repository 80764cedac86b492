"""What the sinks for PostgreSQL and MySQL both promise."""

import random
import shutil

import pytest
from tailrace.connectors.relational.sink import TableSink
from tailrace.errors import Fenced, QueryError, Refused, Unavailable

from tests.support import databases
from tests.support.databases import EVERY_SERVER, Database
from tests.support.local import LocalQuery, launch_of, run, running


@pytest.fixture(params=EVERY_SERVER)
def db(request, monkeypatch):
    return Database(request.getfixturevalue(request.param), monkeypatch)


def into(*arguments, table="sunk", **options):
    return databases.into(*arguments, table=table, **options)


@pytest.mark.parametrize("existing", [False, True])
def test_the_last_row_for_a_key_wins_and_null_is_a_key(project, db, existing):
    if existing:
        db("CREATE TABLE sunk (id serial, a int, b varchar(5), v bigint, UNIQUE (b, a))")
    chance, expected = random.Random(1), {}
    texts = [None, "", "x"] if existing else [None, "", "x", "X", "x "]
    with running(into(project, db, "a INT, B STRING, v INT", key=["a", "b"])) as query:
        for _ in range(4):
            for _ in range(3):
                keys = [(chance.choice([None, 1, 2]), chance.choice(texts)) for _ in "1234"]
                rows = [{"a": a, "B": b, "v": chance.randrange(1000)} for a, b in keys]
                project.add(rows)
                expected |= {(row["a"], row["B"]): row["v"] for row in rows}
            query.drain()
            found = [row[-3:] for row in db("SELECT * FROM sunk")]
            assert len(found) == len(expected) and {(a, b): v for a, b, v in found} == expected


def changing(project, db, sql, **options):
    source = project.source("id INT, g INT, s STRING, __deleted BOOLEAN") | {"primaryKey": ["id"]}
    sink = db.options(table="sunk", **options)
    return project.spec(source, sql, sink=sink, outputMode="changes")


@pytest.mark.parametrize("columns", [None, "s varchar(9), g decimal(9,1), n int"])
def test_the_table_follows_changes_with_their_deletes(project, db, columns):
    if columns:
        db(f"CREATE TABLE sunk ({columns}, UNIQUE (g, s))")
    sql = "SELECT s, g / 3 AS g, count(*) AS n FROM t GROUP BY 1, 2"
    chance, rows = random.Random(2), {}
    with running(changing(project, db, sql, convert=bool(columns))) as query:
        for _ in range(6):
            events = []
            for key in chance.sample(range(10), 6):
                rows[key] = chance.choice([None, "a'", "b\\"]), chance.choice([None, 1, 2])
                events.append({"id": key, "s": rows[key][0], "g": rows[key][1]})
                if chance.random() < 0.4:
                    events.append({"id": key, "__deleted": bool(rows.pop(key))})
            project.add(events)
            query.drain()
            found = [
                (s, g and round(g * 3)) for s, g, n in db("SELECT * FROM sunk") for _ in range(n)
            ]
            assert sorted(found, key=repr) == sorted(rows.values(), key=repr)


def test_a_key_that_two_rows_of_a_changing_result_share_stops_the_query(project, db):
    spec = changing(project, db, "SELECT id, g FROM t", key=["g"])
    project.add([{"id": 1, "g": 2}])
    run(spec)
    project.add([{"id": 2, "g": 2}])
    with pytest.raises(QueryError, match="several rows with the same g"):
        run(spec)
    assert db("SELECT * FROM sunk") == [(1, 2)]


def test_a_changing_result_of_one_row_needs_no_key(project, db):
    spec = changing(project, db, "SELECT sum(g) AS total FROM t HAVING total < 5")
    for key, expected in enumerate([[(2,)], [(4,)], []]):
        project.add([{"id": key, "g": 2}])
        run(spec)
        assert db("SELECT * FROM sunk") == expected


def test_a_new_table_has_the_types_and_comment_that_are_given(project, db):
    project.add([{"k": 1}])
    sql, types = "SELECT k, 'a' AS `s,t` FROM t", "`S,T` VARCHAR(3), k DECIMAL(4, 1)"
    with pytest.raises(Refused, match="name kk, which the result lacks"):
        run(into(project, db, sql=sql, columnTypes="kk INT"))
    run(into(project, db, sql=sql, columnTypes=types, tableComment="it's \\ %s"))
    assert db.columns("sunk", "numeric_scale, character_maximum_length") == [(1, None), (None, 3)]
    comment = "SELECT obj_description('sunk'::regclass)"
    if db.connector == "mysql":
        comment = f"SELECT table_comment FROM information_schema.tables WHERE {db.is_table('sunk')}"
    assert db(comment) == [("it's \\ %s",)]


def test_update_and_complete_modes(project, db):
    counts = "SELECT k, count(*) AS n FROM t GROUP BY k"
    with pytest.raises(QueryError, match="needs a key in outputMode update"):
        run(into(project, db, sql=counts, mode="update"))
    for mode, sql, options, last in [
        ("update", counts, {"key": ["k"]}, [(1, 3), (5, 1), (None, 2)]),
        ("complete", f"{counts} HAVING n < 2", {}, [(5, 1)]),
    ]:
        shutil.rmtree(project.inbox)
        shutil.rmtree(project.checkpoint, ignore_errors=True)
        spec = into(project, db, sql=sql, mode=mode, table=f"by_{mode}", **options)
        project.add([{"k": 1}, {"k": 5}, {"k": None}])
        run(spec)
        assert db(f"SELECT * FROM by_{mode} ORDER BY k IS NULL, k") == [(1, 1), (5, 1), (None, 1)]
        project.add([{"k": 1}, {"k": 1}, {"k": None}])
        run(spec, executors=3)
        assert db(f"SELECT * FROM by_{mode} ORDER BY k IS NULL, k") == last
    project.add([{"k": 5}])
    run(spec)
    assert db("SELECT * FROM by_complete") == []


def test_rows_arrive_once_whenever_the_server_crashes(project, db, monkeypatch):
    publish = TableSink.publish

    def crash_before(sink, *batch):
        with db.server.down():
            publish(sink, *batch)

    def lose_the_reply(sink, *batch):
        publish(sink, *batch)
        raise Unavailable("no reply")

    with running(into(project, db)) as query:
        for k, fault in enumerate([crash_before, lose_the_reply]):
            project.add([{"k": k}])
            with monkeypatch.context() as patch, pytest.raises(Unavailable):
                patch.setattr(TableSink, "publish", fault)
                query.drain()
            query.loop.recover()
    assert db("SELECT k FROM sunk ORDER BY k IS NULL, k") == [(0,), (1,)]


def test_a_paused_driver_neither_blocks_its_successor_nor_adds_rows(project, db, monkeypatch):
    spec, late = into(project, db, key=["k"], schema="k INT, v INT"), []
    project.add([{"k": 1, "v": 1}])
    with monkeypatch.context() as patch:
        patch.setattr(TableSink, "publish", lambda *call: late.append(call) or 1 / 0)
        paused = LocalQuery(launch_of(spec))
        with pytest.raises(ZeroDivisionError):
            paused.drain()
    project.add([{"k": 1, "v": 2}])
    run(spec)
    sink, *batch = late[0]
    with pytest.raises(Unavailable):
        sink.publish(*batch)
    with pytest.raises(Fenced):
        sink.recover()
    paused.close()
    assert db("SELECT * FROM sunk") == [(1, 2)]
