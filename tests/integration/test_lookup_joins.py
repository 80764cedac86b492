"""A table with `lookup` gives the rows that the whole table would."""

import random

import pytest
from tailrace.errors import QueryError

from tests.support.databases import EVERY_SERVER, Database
from tests.support.local import launch_of, run, running

TEXTS = ["a", "A", "it's", "b\\", "') OR ('1'='1", None]


@pytest.fixture(params=EVERY_SERVER)
def db(request, monkeypatch):
    db = Database(request.getfixturevalue(request.param), monkeypatch)
    db("CREATE TABLE d (id int, s varchar(20), v int)")
    with db.server.connect(db.name) as connection, connection.cursor() as cursor:
        rows = [(n % 7 or None, TEXTS[n % len(TEXTS)], n) for n in range(30)]
        cursor.executemany("INSERT INTO d VALUES (%s, %s, %s)", rows)
    return db


def spec_of(project, db, sql, lookup, **options):
    table = {"name": "d", **db.options(table="d"), "lookup": lookup}
    source = project.source("id BIGINT, s STRING, __deleted BOOLEAN") | options.pop("source", {})
    own = {"location": str(project.root / f"{hash((sql, str(lookup))):x}")}
    return project.spec(source, sql, tables=[table], checkpoint=own, **options)


def test_each_kind_of_join(project, db):
    rng = random.Random(0)
    project.add(
        {"id": rng.choice([None, 1, 2, 3, 9, 2**40]), "s": rng.choice(TEXTS)} for _ in range(40)
    )
    for sql in [
        "SELECT t.id, v FROM t JOIN d USING (id)",
        "SELECT t.s, v FROM d, t WHERE t.s = d.s AND t.id = d.id",
        "SELECT t.s, w FROM t LEFT JOIN (SELECT s, coalesce(id, 0) w FROM d WHERE v > 9) e "
        "ON t.s = e.s AND w > t.id",
        "SELECT t.id FROM t SEMI JOIN d ON t.id = d.id AND v < 3",
        "SELECT t.s FROM t ANTI JOIN d ON t.s = d.s",
    ]:
        whole = run(spec_of(project, db, sql, None), 1).rows()
        assert run(spec_of(project, db, sql, {}), 1).rows() == whole != [], sql


def test_the_cache_is_bounded_in_rows_and_in_time(project, db):
    def values(query, *ids):
        project.add({"id": each} for each in ids)
        return set(query.drain().batches[-1].rows["v"].to_pylist())

    sql = "SELECT v FROM t JOIN d USING (id)"
    for lookup, kept in [({}, {1, 2}), ({"cacheRows": 5}, {2, 9}), ({"cacheFor": "0s"}, {9})]:
        db("UPDATE d SET v = id")
        with running(spec_of(project, db, sql, lookup), 1) as query:
            query.drain()
            assert (values(query, 1), values(query, 2)) == ({1}, {2})
            db("UPDATE d SET v = 9")
            assert values(query, 1, 2) == kept
        for path in project.inbox.iterdir():
            path.unlink()


def test_a_changing_row_is_taken_back_with_what_it_found(project, db):
    sql, keyed = "SELECT count(*), sum(v) FROM t JOIN d USING (id)", {"primaryKey": ["id"]}
    spec = spec_of(project, db, sql, {"cacheRows": 0}, outputMode="changes", source=keyed)
    project.add([{"id": 1}])
    assert run(spec).rows() == [(5, 75)]
    db("DELETE FROM d")
    project.add([{"id": 1, "__deleted": True}])
    assert run(spec).rows() == [(0, None)]


def test_a_join_with_no_key_is_refused(project, db):
    with pytest.raises(QueryError, match="has lookup, so it can only be joined"):
        launch_of(spec_of(project, db, "SELECT v FROM t JOIN d ON t.id < d.id", {}))
