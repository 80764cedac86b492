"""PostgreSQL's changes as a source."""

import random
import shutil
import threading
from contextlib import closing
from dataclasses import replace

import pytest
from tailrace.checkpoint.log import CheckpointLog
from tailrace.connectors.postgres.capture import feed
from tailrace.errors import Refused, Unavailable

from tests.support import local_spark
from tests.support.databases import Database, joined
from tests.support.local import LocalQuery, launch_of, run, running
from tests.support.mistakes import drain
from tests.support.servers import wait_until

OWN_SLOTS = "pg_replication_slots WHERE database = current_database()"
LARGE = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 500) n)"


@pytest.fixture
def db(postgres, monkeypatch):
    made = Database(postgres, monkeypatch)
    made("CREATE TABLE a (id int PRIMARY KEY, v int, s text)")
    yield made
    made(f"SELECT pg_drop_replication_slot(slot_name) FROM {OWN_SLOTS} AND NOT active")


def following(project, db, sql="SELECT * FROM a", tables="a", key=("id",), **options):
    sources = [{"name": t, **db.options(table=t, **options), "primaryKey": key} for t in tables]
    return project.spec(sources, sql, outputMode="changes")


def copying(project, db, sql="SELECT * FROM a", **options):
    return following(project, db, sql, **options) | {"sink": db.options(table="copy")}


def assert_copied(db, sql="SELECT * FROM a"):
    assert sorted(db("TABLE copy"), key=repr) == sorted(db(sql), key=repr)


@pytest.mark.parametrize("identity", ["DEFAULT", "FULL"])
def test_the_sink_equals_the_table_after_any_changes_and_restarts(project, db, identity):
    db(f"ALTER TABLE a REPLICA IDENTITY {identity}")
    db("INSERT INTO a SELECT n, n FROM generate_series(1, 6) n")
    chance, spec = random.Random(1), copying(project, db)
    statements = [
        "INSERT INTO a VALUES ({}, {}, 'é') ON CONFLICT DO NOTHING",
        f"INSERT INTO a VALUES ({{}}, {{}}, {LARGE}) ON CONFLICT DO NOTHING",
        "UPDATE a SET v = nullif({}, 3) WHERE id < {}",
        "UPDATE a SET id = id + 100 * {} WHERE id = {} AND (s IS NULL OR length(s) < 9)",
        "DELETE FROM a WHERE id IN ({}, {})",
    ]
    for executors in (1, 3, 2):
        with running(spec, executors) as query:
            for round_ in range(3):
                db(*["TRUNCATE a"] * (executors == 3 and round_ == 1), "SELECT")
                for text in chance.choices(statements, k=8):
                    first = chance.randrange(10**6 if "100" in text else 9)
                    db(text.format(first, chance.randrange(9)))
                query.drain()
                assert_copied(db)
        assert "read again" not in query.warnings
    assert not list(project.checkpoint.glob("changes/a/*"))


def test_a_batch_has_whole_transactions_across_tables_while_they_are_written(project, db):
    db("CREATE TABLE b (LIKE a INCLUDING ALL)")
    db("INSERT INTO a SELECT n, 0 FROM generate_series(1, 50) n", "INSERT INTO b TABLE a")
    stop = threading.Event()

    def transfer():
        with db.server.connect(db.name) as connection:
            while not stop.wait(0.002):
                connection.execute("UPDATE a SET v = v - 1; UPDATE b SET v = v + 1")

    sql = "SELECT sum(v) AS total, count(*) AS n, max(v) AS most FROM (TABLE a UNION ALL TABLE b)"
    (writer := threading.Thread(target=transfer)).start()
    try:
        with running(following(project, db, sql, "ab")) as query:
            seen = []
            while len(seen) < 5:
                query.loop._cap = 100
                if query.loop.step():
                    seen += query.rows()
            stop.set()
            writer.join()
            query.drain()
            assert query.rows() == [(0, 100, *db("SELECT max(v) FROM b")[0])]
    finally:
        stop.set()
        writer.join()
    assert {row[:2] for row in seen} == {(0, 100)} and len(set(seen)) > 1
    assert db(f"SELECT count(*) FROM {OWN_SLOTS}") == [(1,)]


def test_the_slot_moves_only_after_a_commit_and_a_replay_needs_no_slot(project, db, monkeypatch):
    def is_past(position):
        return db(f"SELECT confirmed_flush_lsn > '{position}' FROM {OWN_SLOTS}") == [(True,)]

    def fail(*arguments):
        raise Unavailable("The store is down.")

    with running(copying(project, db)) as query:
        query.drain()
        [(position,)] = db("INSERT INTO a VALUES (1, 1) RETURNING pg_current_wal_insert_lsn()")
        assert query.loop._sources["a"].lag().size_bytes > 0
        with monkeypatch.context() as patch, pytest.raises(Unavailable):
            patch.setattr(CheckpointLog, "commit", fail)
            query.drain()
        assert not is_past(position)
        with db.server.down():
            pass
        db("INSERT INTO a VALUES (2, 2)")
        query.loop.recover()
        drain(query)
        wait_until(lambda: is_past(position), "the acknowledgement")
    assert db("SELECT id FROM copy ORDER BY id") == [(1,), (2,)]
    assert "read again" not in query.warnings


def test_the_slot_follows_the_log_while_only_other_tables_change(project, db):
    with running(spec := copying(project, db)) as query:
        query.drain()
        [(position,)] = db("CREATE TABLE other AS SELECT 1", "SELECT pg_current_wal_flush_lsn()")
        query.clock.ahead_s += feed.IDLE_S
        is_past = f"SELECT 1 FROM {OWN_SLOTS} AND confirmed_flush_lsn >= '{position}'"
        wait_until(lambda: query.drain() and db(is_past), "the acknowledgement")
    db("INSERT INTO a VALUES (1, 1)")
    assert "read again" not in run(spec).warnings
    assert_copied(db)


def test_the_tables_are_read_again_when_changes_cannot_tell_all(project, db):
    db(f"INSERT INTO a VALUES (1, 1, {LARGE}), (2, 2, 'b'), (3, 3, 'c')")
    spec = following(project, db)
    run(spec)
    old = shutil.copytree(project.checkpoint, project.root / "old")
    for statements, reason in [
        (
            [
                f"SELECT pg_drop_replication_slot(slot_name) FROM {OWN_SLOTS}",
                "DELETE FROM a WHERE id = 2",
            ],
            "no longer has",
        ),
        (["UPDATE a SET id = 5 WHERE id = 1"], "lacks some"),
        (["ALTER TABLE a ALTER v TYPE smallint USING v + 1"], "has been altered"),
        (
            [
                "ALTER TABLE a RENAME TO z",
                "CREATE TABLE a (LIKE z INCLUDING ALL)",
                "INSERT INTO a TABLE z LIMIT 1",
            ],
            "has been altered",
        ),
    ]:
        wait_until(lambda: not db(f"SELECT 1 FROM {OWN_SLOTS} AND active"), "the slot's release")
        db(*statements)
        query = run(spec)
        assert reason in query.warnings and sorted(query.rows()) == sorted(db("TABLE a"))
    db("ALTER TABLE a ADD w int", "INSERT INTO a VALUES (7, 7, '', 7)")
    query = run(spec)
    assert not query.warnings and (7, 7, "") in query.rows()
    shutil.rmtree(project.checkpoint)
    old.rename(project.checkpoint)
    assert sorted(run(spec).rows()) == sorted(db("SELECT id, v, s FROM a"))


def test_changes_have_the_values_that_the_static_table_has(project, db):
    odd = '$$a\\N\t"b",\n{c} é😀$$'
    values = {
        "bool": "true",
        "float4": "'-Infinity'",
        "float8": "0.30000000000000004",
        "numeric": "0.5",
        "text": odd,
        "bytea": r"'\x00ff'",
        "jsonb": "'[1, {}]'",
        "date": "'-infinity'",
        "timestamp": "'2024-03-01 12:00:00.000001'",
        "timestamptz": "'infinity'",
        "text[]": f"ARRAY[{odd}, NULL, 'NULL', '', 'x']",
        "int[]": "'[0:1]={1,NULL}'",
        "bool[]": "'{}'",
        "bytea[]": r"ARRAY['\x5c'::bytea]",
        "timestamptz[]": "'{2024-03-01 12:00+01}'",
    }
    columns = ", ".join(f"c{n} {kind}" for n, kind in enumerate(values))
    computed = "bc date DEFAULT '0044-03-15 BC', g int GENERATED ALWAYS AS (1) STORED"
    db(f"CREATE TABLE b (id serial PRIMARY KEY, {columns}, {computed}) PARTITION BY HASH (id)")
    db("CREATE TABLE part PARTITION OF b FOR VALUES WITH (MODULUS 1, REMAINDER 0)")
    db(f"ALTER DATABASE {db.name} SET datestyle = 'German'")
    inserts = f"INSERT INTO b VALUES (DEFAULT, {', '.join(values.values())})"
    sql = f"SELECT id, {', '.join(f'c{n}' for n in range(len(values)))}, string(bc) AS bc FROM "
    for _ in ("snapshot", "changes"):
        db(inserts, "INSERT INTO b DEFAULT VALUES")
        found = run(following(project, db, f"{sql} b ORDER BY id", "b")).rows()
    project.add([{"k": 1}])
    static = joined(project, db, f"{sql} t JOIN d", table="b")
    expected = run(static | {"checkpoint": {"location": str(project.root / "static")}}).rows()
    assert found == expected and len(found) == 4


def test_a_value_that_does_not_fit_is_a_bad_record(project, db):
    db("CREATE TABLE b (id int PRIMARY KEY, x numeric, xs int[])")
    db("INSERT INTO b VALUES (1, 1, '{1}'), (2, 'NaN', '{}'), (3, 3, '{{1},{2}}')")
    query = run(following(project, db, "SELECT * FROM b", "b"))
    assert query.rows() == [(1, 1, [1])] and "'NaN' is not decimal" in query.warnings


def test_what_cannot_be_followed_is_refused_and_the_advice_works(project, db, monkeypatch):
    db("CREATE TABLE b (id int UNIQUE)", "CREATE VIEW c AS TABLE a", "CREATE PUBLICATION none")
    for options, message in [
        ({"key": []}, r"Set it to \[id\]"),
        ({"key": ["v"]}, r"Set it to \[id\]"),
        ({"tables": "b", "sql": "TABLE b"}, "REPLICA IDENTITY FULL"),
        ({"tables": "c", "sql": "TABLE c"}, "cannot be a view"),
        ({"publication": "none"}, "must have all changes"),
    ]:
        with pytest.raises(Refused, match=message):
            run(following(project, db, **options))
    db.add_user("SELECT ON a")
    monkeypatch.setenv("POSTGRES_USER", db.name)
    with pytest.raises(Refused, match="REPLICATION"):
        run(following(project, db))
    db(f"ALTER ROLE {db.name} REPLICATION", "INSERT INTO a VALUES (1, 1, 'a')")
    with pytest.raises(Refused, match="may not publish") as refusal:
        run(following(project, db))
    db(str(refusal.value).partition("run: ")[2])
    assert run(following(project, db, publication="tailrace")).rows() == [(1, 1, "a")]


def test_a_run_without_a_checkpoint_leaves_nothing_on_the_server(project, db):
    with closing(
        LocalQuery(replace(launch_of(following(project, db)), starts_afresh=True))
    ) as query:
        query.drain()
        assert db(f"SELECT temporary FROM {OWN_SLOTS}") == [(True,)]
    wait_until(lambda: not db(f"SELECT 1 FROM {OWN_SLOTS}"), "the slot to go")
    assert db("TABLE pg_publication") == []


def test_a_job_follows_a_table(spark, spark_host, project, db):
    rows = spark.readStream.load(format="jdbc", url=db.url, dbtable="a", primaryKey="id")
    totals = rows.groupBy("s").sum("v").writeStream.outputMode("changes")
    writer = totals.format("jdbc").options(url=db.url, dbtable="copy")
    with local_spark.running(spark_host, writer, project.checkpoint) as query:
        for change in ["INSERT INTO a VALUES (1, 1, 'a'), (2, 2, 'b')", "UPDATE a SET s = 'b'"]:
            db(change)
            query.drain()
            assert_copied(db, "SELECT s, sum(v) FROM a GROUP BY s")
