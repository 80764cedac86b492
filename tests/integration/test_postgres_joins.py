"""Each batch of a job sees the PostgreSQL table that it joins as it is then."""

import pytest
from deltalake import write_deltalake
from tailrace.connectors.protocols import tables
from tailrace.connectors.relational import table as reading
from tailrace.driver.tables import StaticTables
from tailrace.errors import QueryError

from tests.support import local_spark
from tests.support.static_join import joining
from tests.unit.test_bounded import TINY, distributed  # noqa: F401


@pytest.fixture
def database(postgres):
    with postgres.connect(postgres.make_database()) as connection:
        connection.execute("""CREATE TABLE names (k int, v text) PARTITION BY LIST (k);
            CREATE TABLE all_names PARTITION OF names DEFAULT; INSERT INTO names VALUES (1, 'a');
            CREATE VIEW shown AS TABLE names; CREATE TABLE other (k int)""")
        yield connection


@pytest.fixture
def options(postgres, database):
    url = f"jdbc:postgresql://127.0.0.1:{postgres.port}/{database.info.dbname}"
    return {"url": url, "user": postgres.user, "password": postgres.password, "sslmode": "disable"}


@pytest.mark.parametrize("name", ["names", "all_names", "shown", "(SELECT * FROM names) n"])
def test_every_change_is_seen(spark, spark_host, project, database, options, name):
    changes = {
        "INSERT INTO names VALUES (2, 'b')": {1: "a", 2: "b"},
        "UPDATE names SET v = 'c' WHERE k = 1": {1: "c", 2: "b"},
        "DELETE FROM names WHERE k = 2": {1: "c"},
        "TRUNCATE names; INSERT INTO names VALUES (1, 'd')": {1: "d"},
        "DELETE FROM names": {},
    }
    table = spark.read.load(format="jdbc", dbtable=name, **options)
    with joining(spark, spark_host, project, table) as join:
        for change, expected in changes.items():
            database.execute(change)
            assert join.next_batch() == expected
        database.execute("DROP TABLE names CASCADE")
        with pytest.raises(QueryError, match="does not exist"):
            join.next_batch()


@pytest.mark.parametrize("kind", ["jdbc", "delta"])
def test_a_table_too_large_to_hold_is_streamed(
    spark,
    spark_host,
    project,
    database,
    options,
    distributed,  # noqa: F811
    monkeypatch,
    kind,
):
    def replace_rows(text):
        database.execute("TRUNCATE names")
        database.execute("INSERT INTO names SELECT generate_series(1, 500), %s", [text])
        rows = spark.sql(f"SELECT int(id) k, '{text}' v FROM range(1, 501)").toArrow()
        write_deltalake(project.out, rows, mode="overwrite")

    monkeypatch.setattr(tables, "MAX_TABLE_BYTES", 100)
    monkeypatch.setattr(StaticTables, "_sizes", TINY)
    replace_rows("a")
    where = {"dbtable": "names", **options} if kind == "jdbc" else {"path": str(project.out)}
    table = spark.read.load(format=kind, **where)
    with distributed():
        assert table.selectExpr("sum(k)", "max(v)").first() == (125_250, "a")
        assert table.count() == 500
        with joining(spark, spark_host, project, table) as join:
            assert set(join.next_batch().values()) == {"a"}
            replace_rows("b")
            assert set(join.next_batch().values()) == {"b"}


def test_only_a_change_to_the_table_has_it_read_again(
    spark, spark_host, project, postgres, database, options, monkeypatch
):
    read, reads = reading._rows_of, []
    monkeypatch.setattr(reading, "_rows_of", lambda *a: reads.append(1) or read(*a))
    table = spark.read.load(format="jdbc", dbtable="names", **options)
    with joining(spark, spark_host, project, table) as join:
        with postgres.connect(database.info.dbname) as slow, slow.transaction():
            slow.execute("UPDATE names SET v = 'b'")
            database.execute("INSERT INTO other VALUES (1)")
            assert join.next_batch() == join.next_batch() == {1: "a"}
        join.query.drain()
        assert len(reads) == 1
        assert join.next_batch() == {1: "b"}
        database.execute("ALTER TABLE names RENAME v TO w")
        database.execute("ALTER TABLE names ADD v text DEFAULT 'c'")
        assert join.next_batch() == {1: "c"}
        assert len(reads) == 3


def test_a_batch_sees_what_the_one_before_wrote(spark, spark_host, project, database, options):
    for _ in range(3):
        project.add([{"k": 7}])
    keys = spark.readStream.schema("k INT").option("maxFilesPerTrigger", 1).json(str(project.inbox))
    new = keys.join(spark.read.load(format="jdbc", dbtable="other", **options), "k", "left_anti")
    writer = new.writeStream.format("jdbc").options(dbtable="other", **options)
    with local_spark.running(spark_host, writer, project.checkpoint) as query:
        assert len(query.drain().batches) == 3
    assert database.execute("TABLE other").fetchall() == [(7,)]
