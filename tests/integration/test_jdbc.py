"""`spark.read.jdbc` and `write.jdbc`. The expected types and values are those of Spark 4.3 with
each server's own driver, on a machine in New York."""

import subprocess
import threading
from datetime import date

import pytest
from pyspark.errors import PySparkException
from tailrace.connectors.mysql.target import MysqlTarget
from tailrace.connectors.postgres.target import PostgresTarget
from tailrace.errors import Unavailable

from tests.support.databases import EVERY_SERVER, Database
from tests.support.local_spark import running

TIME = "TIMESTAMP '2024-07-01 02:00:00.25Z'"
WRITES = {
    "postgres": [
        ("2.3449999999999998D", "numeric(10,2)", "2.35"),
        ("2.3449999999999998D", "real", "2.345"),
        ("2.5D", "int", "2"),
        ("2.5", "int", "3"),
        ("1D", "text", "1"),
        ("0.1F", "float8", "0.10000000149011612"),
        ("0.50", "text", "0.50"),
        ("3", "varchar(5)", "3"),
        ("3", "money", "$3.00"),
        ("true", "text", "true"),
        (TIME, "timestamp", "2024-06-30 22:00:00.25"),
        (TIME, "date", "2024-06-30"),
        (TIME, "time", "22:00:00.25"),
        (TIME, "text", "2024-06-30 22:00:00.25-04"),
        ("'it''s\\t\\\\N'", "text", "it's\t\\N"),
        ("CAST(NULL AS DOUBLE)", "int", None),
        ("X'41'", "text", "\\x41"),
        ("array(1.26D)", "numeric(4,1)[]", "{1.3}"),
    ],
    "mysql": [
        ("2.3449999999999998D", "decimal(10,2)", "2.34"),
        ("2.5D", "int", "3"),
        ("1D", "text", "1.0"),
        ("0.1F", "double", "0.1"),
        ("3", "varchar(5)", "3"),
        ("true", "text", "1"),
        ("'12'", "int", "12"),
        (TIME, "datetime", "2024-06-30 22:00:00"),
        (TIME, "date", "2024-06-30"),
    ],
}
READS = {
    "postgres": [
        ("bit(1)", "B'1'", "boolean", "true"),
        ("bit(3)", "B'101'", "binary", "101"),
        ("oid", "7", "decimal(20,0)", "7"),
        ("char(3)", "'a'", "string", "a  "),
        ("inet", "'1.2.3.4'", "string", "1.2.3.4"),
        ("numeric(50,25)", "1.5", "decimal(38,13)", "1.5000000000000"),
        ("time", "'12:00:01.5'", "timestamp", "1970-01-01 17:00:01.5"),
        ("timestamp", "'2024-07-01 02:00'", "timestamp", "2024-07-01 06:00:00"),
    ],
    "mysql": [
        ("tinyint(1)", "2", "boolean", "true"),
        ("tinyint unsigned", "255", "smallint", "255"),
        ("mediumint unsigned", "1", "int", "1"),
        ("int(5) zerofill", "1", "bigint", "1"),
        ("bigint unsigned", "1", "decimal(20,0)", "1"),
        ("bit(1)", "1", "boolean", "true"),
        ("float", "1.2345678", "float", "1.23457"),
        ("decimal(10,2) unsigned", "1.5", "decimal(10,2)", "1.50"),
        ("decimal(65,30)", "1.1234567", "decimal(38,3)", "1.123"),
        ("char(3)", "'é'", "string", "é  "),
        ("enum('a')", "'a'", "string", "a"),
        ("blob", "'a'", "binary", "a"),
        ("year", "2024", "date", "2024-01-01"),
        ("time(1)", "'12:00:01.5'", "timestamp", "1970-01-01 17:00:01.5"),
        ("datetime", "'2024-07-01 02:00'", "timestamp", "2024-07-01 06:00:00"),
        ("timestamp", "'2024-07-01 02:00'", "timestamp", "2024-07-01 06:00:00"),
    ],
}


@pytest.fixture(params=EVERY_SERVER)
def db(request, monkeypatch, spark):
    spark.conf.set("spark.driver.extraJavaOptions", "-Duser.timezone=America/New_York")
    spark.conf.set("spark.sql.session.timeZone", "UTC")
    return Database(request.getfixturevalue(request.param), monkeypatch)


def rows_of(frame):
    return sorted(map(tuple, frame.collect()), key=repr)


def test_a_table_takes_what_spark_would_write_from_a_user_who_may_only_insert(spark, db):
    cases = list(enumerate(WRITES[db.connector]))
    db(f"CREATE TABLE kept ({', '.join(f'c{n} {kind}' for n, (_, kind, _) in cases)})")
    db.add_user("SELECT, INSERT ON kept")
    frame = spark.sql(f"SELECT {', '.join(f'{value} AS C{n}' for n, (value, _, _) in cases)}")
    login = {"user": db.name, "password": db.server.password}
    frame.write.jdbc(db.url, "kept", "append", login)
    if is_postgres := db.connector == "postgres":
        db(f"REVOKE TEMPORARY ON DATABASE {db.name} FROM PUBLIC")
    frame.write.jdbc(db.url, "kept", "append", login)
    texts = ", ".join(f"c{n}::text" if is_postgres else f"concat(c{n})" for n, _ in cases)
    assert db(f"SELECT {texts} FROM kept") == 2 * [tuple(case[2] for _, case in cases)]


def test_columns_are_read_as_spark_reads_them(spark, db):
    kinds, values, types, texts = zip(*READS[db.connector], strict=True)
    db(f"CREATE TABLE kept ({', '.join(f'c{n} {kind}' for n, kind in enumerate(kinds))})")
    db(f"INSERT INTO kept VALUES ({', '.join(values)})")
    frame = spark.read.jdbc(db.url, "kept")
    assert tuple(kind for _, kind in frame.dtypes) == types
    assert rows_of(frame.selectExpr(*(f"string({name})" for name in frame.columns))) == [texts]


def test_a_stream_looks_up_a_tables_rows(spark, spark_host, db, project):
    db("CREATE TABLE kept (id int, v int)", "INSERT INTO kept VALUES (1, 10), (2, 20)")
    table = spark.read.option("lookup", True).option("cacheFor", "1h").jdbc(db.url, "kept")
    events = spark.readStream.schema("id INT").json(str(project.inbox))
    writer = events.join(table, "id").writeStream.format("memory").queryName("result")
    with running(spark_host, writer, project.checkpoint, 1) as query:
        project.add([{"id": 1}])
        assert query.drain().rows() == [(1, 10)]
        db("UPDATE kept SET v = 0")
        project.add([{"id": 1}, {"id": 2}])
        # The first key is cached, and the second is asked for now.
        assert sorted(query.drain().batches[-1].rows.column(1).to_pylist()) == [0, 10]


def test_the_save_modes(spark, db):
    def save(sql, mode, **options):
        spark.sql(sql).write.jdbc(db.url, "kept", mode, options)
        return db("SELECT * FROM kept")

    assert save("SELECT 1 AS v LIMIT 0", "error") == []
    with pytest.raises(PySparkException, match="ALREADY_EXISTS"):
        save("SELECT 1 AS v", None)
    assert save("SELECT 1 AS v", "append") == save("SELECT 'a' AS w", "ignore") == [(1,)]
    db("CREATE VIEW seen AS SELECT * FROM kept")
    spark.sql("SELECT 2 AS v").write.jdbc(db.url, "seen", "append")
    db("DROP VIEW seen", "ALTER TABLE kept ADD w int DEFAULT 7")
    assert db("SELECT v FROM kept") == [(1,), (2,)]
    assert save("SELECT 3 AS v", "overwrite", truncate="true") == [(3, 7)]
    narrow = {"createTableColumnTypes": "s VARCHAR(2)"}
    for sql, options in [("SELECT 1e11 AS v", {"truncate": "true"}), ("SELECT 'abc' AS s", narrow)]:
        with pytest.raises(PySparkException, match=r"(?i)out of range|too long"):
            save(sql, "overwrite", **options)
    spark.read.jdbc(db.url, "kept").createTempView("old")
    assert save("SELECT string(v + w) AS s FROM old", "overwrite", **narrow) == [("10",)]
    tables = f"information_schema.tables WHERE table_schema IN ('public', '{db.name}')"
    assert db(f"SELECT table_name FROM {tables}") == [("kept",)]


def test_an_overwrite_leaves_other_tables_alone(spark, db):
    db("CREATE TABLE kept (v int PRIMARY KEY)", "INSERT INTO kept VALUES (1)")
    db("CREATE TABLE child (v int, FOREIGN KEY (v) REFERENCES kept (v) ON DELETE CASCADE)")
    db("INSERT INTO child VALUES (1)")
    writer = spark.sql("SELECT 2 AS v").write
    for truncate in ("false", "true"):
        with pytest.raises(PySparkException, match="child"):
            writer.jdbc(db.url, "kept", "overwrite", {"truncate": truncate})
    assert db("SELECT * FROM kept, child") == [(1, 1)]
    if db.connector == "postgres":
        writer.jdbc(db.url, "kept", "overwrite", {"cascadeTruncate": "true"})
        assert db("TABLE kept") == [(2,)] and db("TABLE child") == []


def test_the_ways_to_say_what_is_read(spark, db):
    def read(**options):
        return spark.read.load(format="jdbc", url=db.url, **options)

    db("CREATE TABLE kept (id int, day date, x decimal(4,2))")
    days = [(n, date(2024, 3, 1 + n)) for n in range(9)]
    db(f"INSERT INTO kept VALUES {', '.join(f'''({n}, '{d}', 1.75)''' for n, d in days)}")
    db("INSERT INTO kept (x) VALUES (0)")
    for column, low, high in [("ID", 2, 6), ("day", "2024-03-02", "2024-03-08")]:
        ranges = {"partitionColumn": column, "lowerBound": low, "upperBound": high}
        frame = read(dbtable="kept", numPartitions=5, **ranges)
        assert rows_of(frame.drop("x")) == [*days, (None, None)]
    overlapping = ["k.id < 2", "k.id = 1 OR k.id = 8"]
    frame = spark.read.jdbc(db.url, "(SELECT id FROM kept) k", predicates=overlapping)
    assert rows_of(frame) == [(0,), (1,), (1,), (8,)]
    assert read(dbtable="kept JOIN (SELECT 1 AS id) b USING (id)").count() == 1
    prefix = "WITH few AS (SELECT * FROM kept WHERE id = 3)"
    frame = read(
        prepareQuery=prefix, query="SELECT id, x FROM few", customSchema="X INT, id STRING"
    )
    assert rows_of(frame) == [("3", 1)]
    creation = "CREATE TEMPORARY TABLE own AS SELECT 5 AS v"
    assert rows_of(read(dbtable="own", sessionInitStatement=creation)) == [(5,)]
    for options, message in [
        ({"dbtable": "kept", "query": "SELECT 1"}, "either the option dbtable or"),
        ({"dbtable": "kept", "partitionColumn": "id"}, "go together"),
        ({"dbtable": "kept", "numPartitions": 2} | ranges | {"partitionColumn": "id"}, "bounds of"),
        ({"dbtable": "kept", "keytab": "k"}, "option keytab"),
        ({"dbtable": "kept", "sslmode": "on"}, "sslmode is 'on'"),
    ]:
        with pytest.raises(PySparkException, match=message):
            read(**options).collect()


def test_properties_in_the_url(spark, db):
    if db.connector == "postgres":
        db("CREATE SCHEMA shop")
        url = f"{db.url}?currentSchema=shop&options=-c%20work_mem%3D7MB"
        spark.range(1).write.jdbc(url, "kept")
        query, expected = "SELECT id, current_setting('work_mem') FROM shop.kept", (0, "7MB")
    else:
        db("SET sql_mode = ''", "CREATE TABLE kept (a bool, b date, c datetime)")
        db("SET sql_mode = ''", "INSERT INTO kept VALUES (2, '0000-00-00', '2024-03-01 09:00')")
        url = db.url.removesuffix(db.name) + "?tinyInt1isBit=false&serverTimezone=Asia/Tokyo"
        url += "&zeroDateTimeBehavior=convertToNull&sessionVariables=div_precision_increment=1"
        query = f"SELECT a, b, c, 1 / 2 AS d FROM {db.name}.kept"
        expected = (2, None, "2024-03-01 00:00:00", "0.5")
    frame = spark.read.load(format="jdbc", url=url, query=query)
    if db.connector == "mysql":
        frame = frame.selectExpr("a", "b", "string(c)", "string(d)")
    assert rows_of(frame) == [expected]


@pytest.mark.parametrize("url", ["mysql://me:1/hunter2@h/d", "mysql://me:hunter2@a,b/d", "db2://h"])
def test_a_url_that_is_refused_is_not_shown(spark, url):
    with pytest.raises(PySparkException, match="supported") as refusal:
        spark.read.jdbc(f"jdbc:{url}", "t").collect()
    assert "hunter2" not in str(refusal.value)


def test_each_sslmode_has_its_own_meaning(spark, db, tmp_path):
    is_postgres = db.connector == "postgres"
    query = "SELECT count(*) AS n FROM pg_stat_ssl WHERE ssl AND pid = pg_backend_pid()"
    status = "SELECT count(*) AS n FROM information_schema.session_status"
    if type(db.server).__name__ == "MySql":
        pytest.skip("The server runs without the schema that shows a session's cipher.")
    if not is_postgres:
        query = f"{status} WHERE variable_name = 'SSL_CIPHER' AND variable_value <> ''"

    def encrypts(mode, host="127.0.0.1", **options):
        url = f"{db.url.replace('127.0.0.1', host)}?sslMode={mode}"
        return bool(spark.read.load(format="jdbc", url=url, query=query, **options).first().n)

    modes = ["DISABLED", "PREFERRED", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY"]
    if is_postgres:
        modes = ["disable", "prefer", "require", "verify-ca", "verify-full"]
        assert not encrypts("allow")
    off, prefer, require, by_authority, by_name = modes
    assert not encrypts(off) and encrypts(prefer) and encrypts(require)
    with pytest.raises(PySparkException, match="Give its authority in the option"):
        encrypts(by_authority)
    der = ["openssl", "x509", "-outform", "der", "-in", db.server.folder / "tls.crt"]
    (tmp_path / "ca.der").write_bytes(subprocess.run(der, capture_output=True).stdout)
    for file in (db.server.folder / "tls.crt", tmp_path / "ca.der"):
        trusting = {"sslrootcert" if is_postgres else "serverSslCert": str(file)}
        assert encrypts(by_authority, "localhost", **trusting) and encrypts(by_name, **trusting)
    with pytest.raises(PySparkException, match="certificate is for another host"):
        encrypts(by_name, "localhost", **trusting)


def test_a_write_waits_out_an_outage_but_never_repeats_rows(spark, db, monkeypatch):
    writer = spark.range(1).write
    writer.jdbc(db.url, "kept")
    db.server.stop()
    (restart := threading.Timer(0.3, db.server.start)).start()
    try:
        writer.jdbc(db.url, "kept", "append")
    finally:
        restart.join()
    target = PostgresTarget if db.connector == "postgres" else MysqlTarget
    commit = target.commit

    def lose_the_reply(self):
        commit(self)
        raise Unavailable("No reply.")

    monkeypatch.setattr(target, "commit", lose_the_reply)
    with pytest.raises(PySparkException, match="may or may not be in"):
        writer.jdbc(db.url, "kept", "append")
    assert db("SELECT count(*) FROM kept") == [(3,)]
