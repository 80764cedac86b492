"""A manifest's sources, tables and sinks that are tables of the catalog."""

import pytest
from tailrace import QueryError

from tests.support.local import launch_of, run
from tests.support.tables import sql

__all__ = ["sql"]


@pytest.fixture
def named(tmp_path):
    def named(table, **more):
        return {"catalog": {"table": table, "warehouse": str(tmp_path / "warehouse"), **more}}

    return named


@pytest.mark.parametrize("using", ["delta", "iceberg", "parquet", "csv OPTIONS (header true)"])
def test_a_manifest_and_a_job_share_their_tables(project, sql, named, using):
    for name in ("orders", "names", "copy"):
        sql(f"CREATE TABLE {name} (id INT, v STRING) USING {using}")
    sql("INSERT INTO names VALUES (1, 'one'), (2, 'two')")
    spec = project.spec(
        {"name": "t"} | named("orders"),
        "SELECT id, t.v || n.v AS v FROM t JOIN n USING (id)",
        tables=[{"name": "n"} | named("default.names")],
        sink=None,
        sinks=[{"name": "old"} | named("copy"), {"name": "new"} | named("shop.made")],
    )
    for number in (1, 2):
        sql(f"INSERT INTO orders VALUES ({number}, 'a,')")
        run(spec)
    assert sql("TABLE copy") == sql("TABLE shop.made") == [(1, "a,one"), (2, "a,two")]


def test_a_key_and_the_formats_own_options(project, sql, named):
    sql("CREATE TABLE a USING delta AS SELECT 'skipped' k", "INSERT INTO a VALUES ('x')")
    source = {"name": "t"} | named("a", options={"startingVersion": "2"})
    query, sink = "SELECT k, count(*) AS n FROM t GROUP BY k", named("b", key=["k"])
    for _ in range(2):
        sql("INSERT INTO a VALUES ('x')")
        run(project.spec(source, query, outputMode="update", sink=sink))
    assert sql("TABLE b") == [("x", 3)]


def test_a_refused_manifest_leaves_the_catalog_alone(project, sql, named):
    sql("CREATE TABLE orders (id INT)")
    with pytest.raises(QueryError, match=r"The source order: .*Did you mean orders"):
        launch_of(project.spec({"name": "t"} | named("order")))
    with pytest.raises(QueryError, match="needs a key"):
        launch_of(project.spec(project.source("id INT"), outputMode="update", sink=named("new.t")))
    launch_of(project.spec(project.source("id INT"), sink=named("new.t")))
    assert sql("SHOW DATABASES") == [("default",)]
