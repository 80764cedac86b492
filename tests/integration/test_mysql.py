import random
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from tailrace.connectors.mysql import results
from tailrace.errors import BadInput, QueryError, Refused, Unavailable

from tests.support.databases import MYSQL_SERVERS, Database, into, joined
from tests.support.local import run, running
from tests.support.mistakes import Mistakes, Output, feed, spec_of

ODD = 'a\\N\t"b",\n\r\\\'%s é😀 \0 \x1a \\'


@pytest.fixture(params=MYSQL_SERVERS)
def db(request, monkeypatch):
    return Database(request.getfixturevalue(request.param), monkeypatch)


@pytest.fixture
def output(db):
    return Output(
        db.options(table="out"),
        lambda: [v for (v,) in db("SELECT v FROM `out` ORDER BY v")],
        lambda: db("TRUNCATE `out`"),
    )


class TestMysql(Mistakes):
    pass


def test_a_lost_last_batch_is_written_again_and_a_longer_gap_is_refused(project, db, output):
    feed(project, spec := spec_of(project, output), 1)
    db("CREATE TABLE kept AS SELECT * FROM tailrace_batches")
    fail_over = ["DELETE FROM `out` WHERE v > 1", "REPLACE tailrace_batches SELECT * FROM kept"]
    feed(project, spec, 2)
    db(*fail_over)
    feed(project, spec, 3)
    assert output.values() == [1, 2, 3]
    db(*fail_over)
    with pytest.raises(Refused, match="only those up to 1"):
        run(spec)


def test_every_type_comes_back_as_it_was_whatever_the_servers_settings(project, db):
    values = {
        "true": True,
        "CAST(-128 AS TINYINT)": -128,
        "-9223372036854775807L": -9223372036854775807,
        "CAST(0.5 AS FLOAT)": 0.5,
        "0.1D + 0.2D": 0.1 + 0.2,
        "-4.9e-300D": -4.9e-300,
        "CAST(-0.05 AS DECIMAL(2,2))": Decimal("-0.05"),
        "s": ODD,
        "''": "",
        "NULL": None,
        "X'005C27FF'": b"\0\\'\xff",
        "X''": b"",
        "DATE '0001-01-01'": date(1, 1, 1),
        "TIMESTAMP '2024-03-01 12:00:00.000001Z'": datetime(2024, 3, 1, 12, 0, 0, 1, UTC),
        "TIMESTAMP_NTZ '1969-12-31 23:59:59.5'": datetime(1969, 12, 31, 23, 59, 59, 500000),
        "map(s, array(0.50, NULL))": [(ODD, [Decimal("0.5"), None])],
    }
    columns = ", ".join(f"if(s = '', NULL, {value}) AS c{n}" for n, value in enumerate(values))
    settings = {"time_zone": "+09:00", "sql_mode": "ANSI_QUOTES,NO_BACKSLASH_ESCAPES"}
    project.add([{"s": ODD, "k": 1}, {"s": ""}])
    run(into(project, db, "s STRING", f"SELECT {columns} FROM t", settings=settings))
    assert db("SELECT count(*) FROM `out` WHERE unix_timestamp(c13) = 1709294400.000001") == [(1,)]
    reading = {"columnTypes": "c15 MAP<STRING, ARRAY<DECIMAL(2,2)>>", "preferTimestampNtz": True}
    sql = "SELECT d.* FROM t JOIN d WHERE k = 1"
    spec = joined(project, db, sql, table="out", settings=settings, **reading)
    query = run(spec | {"checkpoint": {"location": str(project.root / "reading")}})
    assert query.rows() == [tuple(values.values()), (None,) * len(values)]


def test_odd_names_stay_text(project, db):
    table, name = "`x``; DROP TABLE y; --%s`", "k`) %s %(a)s; --"
    project.add([{"k": 1}, {"k": 1}, {}, {}])
    sql = f"SELECT k AS `{name.replace('`', '``')}`, 2 AS `values` FROM t"
    run(into(project, db, sql=sql, table=f"{db.name}.{table}", key=[name]))
    assert db(f"SELECT * FROM {table} ORDER BY 1") == [(None, 2), (1, 2)]
    with pytest.raises(Refused, match="cannot have a column named 'éé"):
        run(into(project, db, sql=f"SELECT k AS `{'é' * 65}` FROM t"))


def test_tables_that_would_lose_rows_or_change_values_are_refused_at_the_start(project, db):
    for n, (definition, value, options, message) in enumerate([
        ("(v float)", "1D", {}, "v as float, which cannot keep every double.*set convert"),
        ("(v decimal(5,1))", "1.25", {}, "cannot keep every decimal"),
        ("(v double(5,1))", "1D", {}, "cannot keep every double"),
        ("(v date)", "current_timestamp()", {}, "cannot keep every timestamp"),
        ("(v int) ENGINE=MyISAM", "1", {}, "engine has no transactions"),
        ("(v int, w int NOT NULL)", "1", {}, "needs a value for w"),
        ("(v int AS (1))", "1", {}, "generates its column v"),
        ("(v text, UNIQUE (v(3)))", "'a'", {"key": ["v"]}, "no unique index on exactly"),
        ("(v int)", "INTERVAL 1 DAY", {}, "which the MySQL sink cannot write"),
    ]):  # fmt: skip
        db(f"CREATE TABLE t{n} {definition}")
        with pytest.raises(Refused, match=message):
            run(into(project, db, sql=f"SELECT {value} AS v FROM t", table=f"t{n}", **options))
    assert not project.checkpoint.exists()


def test_rows_that_the_table_cannot_keep_leave_the_batch_uncommitted(project, db):
    db("CREATE TABLE `out` (k tinyint, s varchar(2), t datetime(3), x double, b longblob)")
    [(most,)] = db("SELECT @@max_allowed_packet")
    project.add([{"k": 1}, {"k": 2}])
    for columns, kind, message in [
        ("k * 100 AS k", QueryError, "Out of range value for column 'k'"),
        ("'ab ' AS s", Refused, r"varchar\(2\), but a value has 3 characters"),
        ("timestamp_micros(1500) AS t", Refused, "a value has 4 fraction digits"),
        ("timestamp_seconds(-70000000000) AS t", BadInput, "year outside 1 to 9999"),
        ("double('nan') AS x", BadInput, "column x has NaN"),
        (f"binary(repeat('x', if(k = 2, {most // 2}, 1))) AS b", BadInput, "max_allowed_packet"),
    ]:
        with pytest.raises(kind, match=message) as raised:
            run(into(project, db, sql=f"SELECT {columns} FROM t", settings={"sql_mode": ""}))
        assert not isinstance(raised.value, Unavailable) and db("SELECT * FROM `out`") == []
    run(into(project, db, sql="SELECT k, 'éé' AS s FROM t"))
    assert db("SELECT k, s FROM `out`") == [(1, "éé"), (2, "éé")]


@pytest.mark.parametrize("other", [{"k": "A", "u": 2}, {"k": "b", "u": 1}])
def test_a_row_never_replaces_one_with_another_key(project, db, other):
    db("CREATE TABLE `out` (k varchar(9) CHARSET latin1 PRIMARY KEY, u int UNIQUE)")
    spec = into(project, db, "k STRING, u INT", key=["k"])
    project.add([{"k": "a", "u": 0}, {"k": "a", "u": 1}, {"k": "é", "u": 5}, {"k": "é", "u": 6}])
    run(spec)
    project.add([other])
    with pytest.raises(BadInput, match="would replace one with another key"):
        run(spec)
    assert db("SELECT * FROM `out` ORDER BY u") == [("a", 1), ("é", 6)]


def test_missing_rights_are_named_at_the_start(project, db, monkeypatch):
    db("CREATE TABLE `out` (k int PRIMARY KEY)")
    db.add_user("INSERT ON `out`")
    monkeypatch.setenv("MYSQL_USER", db.name)
    project.add([{"k": 1}])
    with pytest.raises(Refused, match="needs SELECT and UPDATE on out"):
        run(into(project, db, key=["k"]))
    with pytest.raises(Refused, match="To create it yourself") as refusal:
        run(into(project, db))
    assert not project.checkpoint.exists()
    creation = str(refusal.value).partition("run: ")[2]
    db(creation, f"GRANT SELECT, INSERT, UPDATE ON tailrace_batches TO {db.name}")
    run(into(project, db))
    assert db("SELECT * FROM `out`") == [(1,)]


def test_a_wrong_login_or_name_is_refused_without_the_password(project, db, monkeypatch):
    project.add([{"k": 1}])
    with pytest.raises(QueryError, match="certificate is not trusted"):
        run(into(project, db, tls={}))
    with pytest.raises(QueryError, match="doesn't exist"):
        run(joined(project, db, table="none"))
    monkeypatch.setenv("MYSQL_CA_CERT", (db.server.folder / "tls.crt").read_text())
    run(into(project, db, tls={}))
    saved = b"".join(path.read_bytes() for path in project.checkpoint.rglob("*") if path.is_file())
    assert db.server.password.encode() not in saved
    with pytest.raises(QueryError, match="database does not exist"):
        run(into(project, db) | {"sink": {"mysql": db.server.options("none", table="t")}})
    monkeypatch.setenv("MYSQL_PASSWORD", "planted-secret")
    with pytest.raises(QueryError, match="login was refused") as raised:
        run(into(project, db))
    assert "planted" not in str(raised.value) and not isinstance(raised.value, Unavailable)


def test_a_static_query_is_refreshed_and_cannot_write(project, db):
    db("CREATE TABLE names (id int, day date)", "INSERT INTO names VALUES (1, '2024-03-01')")
    options, text = {"refreshInterval": "1m"}, "SELECT * FROM names WHERE id LIKE '%' -- all\n;"
    zero = "SET sql_mode = ''", "UPDATE names SET day = '0000-00-00'"
    with running(joined(project, db, options=options, query=text)) as query:
        for change in [["DO 1"], ["UPDATE names SET id = 2"], zero]:
            db(*change)
            query.clock.ahead_s += 61
            project.add([{"k": 1}])
            query.drain()
    assert query.rows() == [(n, date(2024, 3, 1)) for n in (1, 2, 2)]
    assert "Set zeroDatesAsNull to true" in query.warnings
    db("CREATE FUNCTION f() RETURNS int DETERMINISTIC BEGIN DELETE FROM names; RETURN 1; END")
    for text, message in [("SELECT f() AS v", "READ ONLY"), ("DELETE FROM names", "syntax")]:
        with pytest.raises(QueryError, match=message):
            run(joined(project, db, query=text))
    assert db("SELECT id FROM names") == [(2,)]


def test_rows_of_any_size_are_read_as_the_client_reads_them(db, monkeypatch):
    monkeypatch.setattr(results, "BLOCK_BYTES", 50_000)
    monkeypatch.setattr(results, "_READ_BYTES", 30_001)
    chance, sizes = random.Random(3), ["NULL", 0, 1, 250, 251, 65_535, 65_536]
    rows = [(chance.choice(sizes), chance.choice(sizes)) for _ in range(40)]
    rows[5:5] = [(0xFFFFFF - 5, 0), (9 << 20, 9 << 20)]  # The first fills a packet exactly.
    db("CREATE TABLE sizes (a int, b int)")
    db(f"INSERT INTO sizes VALUES {', '.join(f'({a}, {b})' for a, b in rows)}")
    select = "SELECT repeat(X'FB', a), repeat(X'FE', b) FROM sizes"
    with db.server.connect(db.name) as connection:
        blocks = [block.columns for block in results.blocks_of(connection, select)]
    found = [row for a, b in blocks for row in zip(a.to_pylist(), b.to_pylist(), strict=True)]
    is_same = found == db(select)
    assert is_same and len(blocks) > 5
