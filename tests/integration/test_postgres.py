from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
from tailrace.connectors.protocols import tables
from tailrace.errors import BadInput, QueryError, Refused, Unavailable

from tests.support.databases import Database, into, joined
from tests.support.local import launch_of, run, running


@pytest.fixture
def db(postgres, monkeypatch):
    return Database(postgres, monkeypatch)


@pytest.mark.parametrize(("zone", "hour"), [("America/New_York", 8), ("-03:00", 9), ("UTC", 12)])
def test_values_are_converted_if_asked(project, db, zone, hour):
    of_times = "d timestamp(0), e timestamptz, f timestamptz"
    db(f"CREATE TABLE out (a numeric(4,1), b real, c text, {of_times})")
    time = "TIMESTAMP '2024-07-01 12:00:00.2'"
    sql = f"SELECT 1.26D a, 2L b, k c, {time} d, {time} e, '2024-07-01 {hour}:00' f FROM t"
    project.add([{"k": 3}])
    run(into(project, db, sql=sql, convert=True, timeZone=zone))
    noon = datetime(2024, 7, 1, 12, tzinfo=UTC)
    times = datetime(2024, 7, 1, hour), noon.replace(microsecond=200_000), noon
    assert db("SELECT * FROM out") == [(Decimal("1.3"), 2.0, "3", *times)]


def test_every_type_arrives_as_it_was(project, db):
    odd = 'a\\N\t"b",\n{c}\r\\.\'%s é😀 \\u0000'
    values = {
        "true": True,
        "CAST(-128 AS TINYINT)": -128,
        "-9223372036854775807L": -9223372036854775807,
        "CAST(0.5 AS FLOAT)": 0.5,
        "0.1D + 0.2D": 0.1 + 0.2,
        "double('-inf')": float("-inf"),
        "CAST(0.0000000001 AS DECIMAL(38,10))": Decimal("1e-10"),
        "s": odd,
        "''": "",
        "NULL": None,
        "X'005C0AFF'": b"\0\\\n\xff",
        "DATE '0001-01-01'": date(1, 1, 1),
        "TIMESTAMP '2024-03-01 12:00:00.000001Z'": datetime(2024, 3, 1, 12, 0, 0, 1, UTC),
        "TIMESTAMP_NTZ '1969-12-31 23:59:59.5'": datetime(1969, 12, 31, 23, 59, 59, 500000),
        "INTERVAL '-100000 01:00:00.000001' DAY TO SECOND": -timedelta(100000, 3600, 1),
        "array(s, NULL, 'NULL', '')": [odd, None, "NULL", ""],
        "array(X'00', X'5C')": [b"\0", b"\\"],
        "slice(array(1), 2, 0)": [],
        "CAST(NULL AS ARRAY<INT>)": None,
        "array(array(1), NULL, array(2, NULL))": [[1], None, [2, None]],
        "map(s, named_struct('it''s', double('nan'), 'b', X'FF'), 'n', NULL)": {
            odd: {"it's": "NaN", "b": "/w=="},
            "n": None,
        },
        "map(1, array(TIMESTAMP '2024-03-01 12:00:00Z'))": {"1": ["2024-03-01T12:00:00Z"]},
        "named_struct('d', 0.50, 'n', CAST(NULL AS STRING))": {"d": 0.5, "n": None},
    }
    columns = ", ".join(f"{value} AS c{n}" for n, value in enumerate(values))
    others = "INTERVAL '-1-2' YEAR TO MONTH AS m, timestamp_seconds(-70000000000) AS bc"
    project.add([{"s": odd}])
    db(f"ALTER DATABASE {db.name} SET timezone = 'Asia/Tokyo'")
    run(into(project, db, "s STRING", f"SELECT {columns}, {others} FROM t"))
    assert db(f"SELECT {', '.join(f'c{n}' for n in range(len(values)))} FROM out") == [
        tuple(values.values())
    ]
    assert db("SELECT m::text, extract(epoch FROM bc) FROM out") == [("-1 years -2 mons", -7e10)]


def test_odd_names_stay_text(project, db):
    db('CREATE SCHEMA "A.%s"')
    table, name = '"A.%s"."x""; DROP TABLE y; --%"', 'k") %s %(a)s; --'
    project.add([{"k": 1}, {"k": 1}])
    sql = f"SELECT k AS `{name}`, 2 AS place FROM t"
    run(into(project, db, sql=sql, table=table, key=[name]))
    assert db(f"SELECT to_json(t) FROM {table} t") == [({name: 1, "place": 2},)]
    with pytest.raises(Refused, match="cannot have a column named 'éé"):
        run(into(project, db, sql=f"SELECT k AS `{'é' * 32}` FROM t"))
    with pytest.raises(QueryError, match="1 to 63 bytes"):
        run(into(project, db, table="x" * 64))


def test_a_user_with_few_rights_writes_under_row_security(project, db, monkeypatch):
    db(f"CREATE USER {db.name} PASSWORD '{db.server.password}'")
    db("CREATE TABLE out (k int) PARTITION BY LIST (k); CREATE TABLE rest PARTITION OF out DEFAULT")
    db("ALTER TABLE out ENABLE ROW LEVEL SECURITY; CREATE POLICY small ON out USING (k < 5)")
    db("REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    monkeypatch.setenv("POSTGRES_USER", db.name)
    project.add([{"k": 1}])
    for message, right in [
        ("lacks INSERT", "INSERT ON out"),
        ("CREATE", "CREATE ON SCHEMA public"),
    ]:
        with pytest.raises(Refused, match=message):
            run(into(project, db))
        db(f"GRANT {right} TO {db.name}")
    run(into(project, db))
    project.add([{"k": 5}])
    with pytest.raises(QueryError, match="row-level security"):
        run(into(project, db))
    assert db("SELECT * FROM out") == [(1,)]


def test_tables_that_would_change_values_are_refused_at_the_start(project, db):
    db("CREATE DOMAIN money2 AS numeric(10,2)")
    for n, (columns, value, options, message) in enumerate([
        ("v real", "1D", {}, "v as real, which cannot keep every double"),
        ("v money2[]", "array(1.005)", {}, r"v as money2\[\]"),
        ("v numeric(5,-1)", "1", {}, "keep every int"),
        ("v int", "1.5", {}, "cannot keep every decimal"),
        ("v float8", "1L", {}, "cannot keep every bigint"),
        ("v name", "'a'", {}, "v as name"),
        ("v timestamp", "current_timestamp()", {}, "Cast it in the query to TIMESTAMP_NTZ"),
        ("vv int", "1", {}, "has no column v"),
        ("v int, w int NOT NULL", "1", {}, "needs a value for w"),
        ("v int GENERATED ALWAYS AS IDENTITY", "1", {}, "generates its column v"),
        ("v int, w int, UNIQUE (v, w)", "1", {"key": ["v"]}, "no unique index on exactly"),
        ("v int", "1", {"key": ["x"]}, "has the column x, which the query does not give"),
    ]):  # fmt: skip
        db(f"CREATE TABLE t{n} ({columns})")
        with pytest.raises(Refused, match=message):
            run(into(project, db, sql=f"SELECT {value} AS v FROM t", table=f"t{n}", **options))
    for value in ["parse_json('1')", "array(to_time('12:00:00'))", "struct(to_time('12:00:00'))"]:
        with pytest.raises(Refused, match=r"column v is .*, which the PostgreSQL sink cannot"):
            run(into(project, db, sql=f"SELECT {value} AS v FROM t"))
    db("CREATE UNLOGGED TABLE out (k int)")
    with pytest.raises(Refused, match="unlogged"):
        run(into(project, db))
    assert not project.checkpoint.exists()


def test_rows_that_the_table_rejects_leave_the_batch_uncommitted(project, db):
    db("CREATE TABLE out (k int2 UNIQUE INITIALLY DEFERRED, s varchar(2), t timestamptz(3))")
    project.add([{"k": 1}, {"k": 2}])
    for columns, kind, message in [
        ("7 AS k", QueryError, r"unique constraint.*\(k\)=\(7\)"),
        ("k * 99999 AS k", QueryError, "out of range.*column k"),
        ("'ab ' AS s", Refused, r"varying\(2\), but a value has 3 characters"),
        ("timestamp_micros(1500) AS t", Refused, "a value has 4 fraction digits"),
        ("chr(0) AS s", BadInput, "column s has a NUL"),
    ]:
        with pytest.raises(kind, match=message) as raised:
            run(into(project, db, sql=f"SELECT {columns} FROM t"))
        assert not isinstance(raised.value, Unavailable) and db("SELECT * FROM out") == []
    with pytest.raises(BadInput, match="column s has a NUL"):
        other = into(project, db, sql="SELECT struct(chr(0) AS s) AS s FROM t", table="other")
        run(other | {"checkpoint": {"location": str(project.root / "other")}})
    run(into(project, db, sql="SELECT k, 'éé' AS s, timestamp_millis(1) AS t FROM t"))
    assert db("SELECT k, s FROM out ORDER BY k") == [(1, "éé"), (2, "éé")]


def test_tls_is_verified_and_secrets_stay_out_of_errors(project, db, monkeypatch):
    project.add([{"k": 1}])
    with pytest.raises(QueryError, match="certificate is not trusted"):
        run(into(project, db, tls={}))
    monkeypatch.setenv("POSTGRES_CA_CERT", (db.server.folder / "tls.crt").read_text())
    with pytest.raises(QueryError, match="certificate is for another host"):
        run(into(project, db, tls={}, host="localhost"))
    with running(into(project, db, tls={})) as query:
        query.drain()
        ours = "pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'tailrace'"
        assert set(db(f"SELECT ssl FROM {ours} AND datname = '{db.name}'")) == {(True,)}
    saved = b"".join(path.read_bytes() for path in project.checkpoint.rglob("*") if path.is_file())
    assert db.server.password.encode() not in saved
    monkeypatch.setenv("POSTGRES_PASSWORD_POSTGRES", "planted-secret")
    with pytest.raises(QueryError, match="login was refused") as raised:
        run(into(project, db))
    assert "planted" not in str(raised.value) and not isinstance(raised.value, Unavailable)
    for host, verifies in [("db.example", True), ("127.0.0.1.example", True), ("::1", False)]:
        options = launch_of(into(project, db, host=host)).query.spec.sink.postgres
        assert (options.ssl_mode == "verify-full") == verifies


def test_a_static_table_has_the_types_that_spark_gives_it(project, db):
    odd, end = 'a\\N\t"b",\n\x01\x02é😀', datetime(9999, 12, 31, 23, 59, 59, 999000, UTC)
    noon = datetime(2024, 3, 1, 12, 0, 0, 1, UTC)
    cases = [
        ("bool", "t", "boolean", True),
        ("int2", "-1", "smallint", -1),
        ("int8", "9223372036854775807", "bigint", 2**63 - 1),
        ("float4", "-Infinity", "float", float("-inf")),
        ("float8", "0.30000000000000004", "double", 0.1 + 0.2),
        ("numeric(38,2)", "9" * 36 + ".01", "decimal(38,2)", Decimal("9" * 36 + ".01")),
        ("numeric", "0.5", "decimal(38,18)", Decimal("0.5")),
        ("text", odd, "string", odd),
        ("char(3)", "a", "string", "a"),
        ("json", '{"a":\n 1}', "string", '{"a":\n 1}'),
        ("interval", "1 day", "string", "1 day"),
        ("bytea", "\\x" + "00ff" * 50, "binary", b"\0\xff" * 50),
        ("date", "-infinity", "date", date(1, 1, 1)),
        ("timestamptz", "2024-03-01 13:00:00.000001+01", "timestamp", noon),
        ("timestamp", "2024-03-01 12:00:00.000001", "timestamp", noon),
        ("timestamptz[]", "{infinity,NULL}", "array<timestamp>", [end, None]),
        ("int[]", "{1,NULL}", "array<int>", [1, None]),
        ("varchar(9)[]", "{}", "array<string>", []),
    ]
    names = [f'c{n} `"%s' for n in range(len(cases))]
    columns = (
        f'"{n.replace(chr(34), 2 * chr(34))}" {c[0]}' for n, c in zip(names, cases, strict=True)
    )
    db(f'CREATE TABLE "Odd %" ({", ".join(columns)}); INSERT INTO "Odd %" DEFAULT VALUES')
    db(f'INSERT INTO "Odd %" VALUES ({", ".join(f"$v${case[1]}$v$" for case in cases)})')
    db(f"ALTER DATABASE {db.name} SET datestyle = 'German'")
    project.add([{"k": 1}])
    query = run(joined(project, db, table='public."Odd %"'))
    found = [(field.name, str(field.type)) for field in query.launch.query.columns]
    assert found == [(name, case[2]) for name, case in zip(names, cases, strict=True)]
    assert query.rows() == [tuple(case[3] for case in cases), (None,) * len(cases)]


def test_far_times_are_read_and_written(project, db):
    days = "('0044-03-15 BC'::date), ('0001-01-01 BC'), ('10000-01-01'), ('infinity')"
    query = f"SELECT day, day::timestamptz AS at FROM (VALUES {days}) v(day)"
    sql = "SELECT d.*, string(day) AS text, timestamp(k * 10000000000000) AS last FROM t JOIN d"
    project.add([{"k": 1}])
    run(joined(project, db, sql, query=query) | {"sink": db.options(table="out")})
    assert db("SELECT text, day::text, at::date = day, last::text FROM out ORDER BY at") == [
        ("-0043-03-15", "0044-03-15 BC", True, "infinity"),
        ("0000-01-01", "0001-01-01 BC", True, "infinity"),
        ("9999-12-31", "9999-12-31", True, "infinity"),
        ("+10000-01-01", "10000-01-01", True, "infinity"),
    ]


def test_keys_that_are_not_utf8_do_not_replace_each_other(project, db):
    project.add([{"k": "80"}, {"k": "81"}])
    sql = "SELECT {} AS k, s FROM (SELECT string(unhex(k)) AS s FROM t)"
    with pytest.raises(QueryError, match="Select its hex"):
        run(into(project, db, "k STRING", sql.format("s"), key=["k"]))
    run(into(project, db, "k STRING", sql.format("hex(s)"), key=["k"]))
    assert db("SELECT * FROM out ORDER BY k") == [("80", "\ufffd"), ("81", "\ufffd")]


def test_a_static_query_reads_only_what_is_used_and_is_refreshed(project, db):
    db("""CREATE TABLE names (id int, doc json); INSERT INTO names VALUES (1, '{"n":\n"one"}')""")
    text = "SELECT id, doc, 1 / (id - 1) AS boom FROM names WHERE doc::text LIKE '%' -- all\n;"
    options = {"schema": "ID BIGINT, doc STRUCT<n: STRING>, boom INT", "refreshInterval": "1m"}
    sql = "SELECT k, doc.n FROM t JOIN d ON k = id"
    with running(joined(project, db, sql, options, query=text)) as query:
        for change in ["SELECT", """UPDATE names SET doc = '{"n": "uno"}'""", "DROP TABLE names"]:
            db(change)
            query.clock.ahead_s += 61
            project.add([{"k": 1}])
            query.drain()
    assert query.rows() == [(1, "one"), (1, "uno"), (1, "uno")]
    assert '"names" does not exist' in query.warnings


def test_static_tables_that_write_misfit_or_are_too_large_are_refused(project, db, monkeypatch):
    db("CREATE TABLE kept AS SELECT 1 AS v; CREATE SEQUENCE numbers")
    project.add([{"k": 1}])
    monkeypatch.setattr(tables, "MAX_TABLE_BYTES", 1 << 20)
    for text, schema, message in [
        ("SELECT nextval('numbers') AS v", None, "read-only transaction"),
        ("SELECT 1; COMMIT; DELETE FROM kept", None, "multiple commands"),
        ("DELETE FROM kept RETURNING v", None, "syntax error"),
        ("TABLE kept", "vv INT", "has no column vv"),
        ("SELECT 1e10::int8 AS v", "v INT", "is bad"),
        ("SELECT '{{a},{b}}'::text[] AS v", None, "is bad"),
        ("SELECT repeat('x', 9999) AS v, generate_series(1, 2e9)", None, "over 1 GiB"),
    ]:
        with pytest.raises(QueryError, match=f"Table d: .*{message}") as raised:
            run(joined(project, db, options={"schema": schema}, query=text))
        assert not isinstance(raised.value, Unavailable)
    query = run(joined(project, db, "SELECT k FROM t JOIN d", table="kept"))
    assert query.rows() == [(1,)]
