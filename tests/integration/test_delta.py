import json
import random
import shutil
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, QueryBuilder, write_deltalake
from tailrace.connectors.delta.log import DeltaLog
from tailrace.connectors.delta.sink import DeltaSink
from tailrace.errors import BadInput, Fenced, QueryError, Refused, Unavailable

from tests.support.local import run, running


def into(project, schema="k INT", sql="SELECT * FROM t", **options):
    sink = {"delta": {"path": str(project.out)} | options}
    return project.spec(project.source(schema), sql, sink=sink)


def read(path, sql="SELECT * FROM t ORDER BY k", **options):
    found = QueryBuilder().register("t", DeltaTable(path, **options)).execute(sql).read_all()
    return [tuple(row.values()) for row in pa.table(found).to_pylist()]


def column(name, kind, nullable=True, **metadata):
    return {"name": name, "type": kind, "nullable": nullable, "metadata": metadata}


def create(folder, *fields, partition_by=(), settings=None, features=None, versions=(1, 4)):
    """A table as another writer would have made it."""
    protocol = {"minReaderVersion": versions[0], "minWriterVersion": versions[1]}
    if features:
        protocol |= {"minWriterVersion": 7, "writerFeatures": features}
    metadata = {
        "id": "11111111-2222-3333-4444-555555555555",
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": fields}),
        "partitionColumns": partition_by,
        "configuration": settings or {},
    }
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "_delta_log").mkdir(parents=True)
    lines = [json.dumps({"protocol": protocol}), json.dumps({"metaData": metadata})]
    (folder / "_delta_log" / f"{0:020}.json").write_text("\n".join(lines))


def test_every_type_arrives_in_a_table_of_the_lowest_protocol(project):
    values = {
        "k": 1,
        "true": True,
        "CAST(-128 AS TINYINT)": -128,
        "double('inf')": float("inf"),
        "CAST(0.0000000001 AS DECIMAL(38,10))": Decimal("1e-10"),
        "concat('é', chr(0))": "é\0",
        "X'00FF'": b"\0\xff",
        "DATE '0001-01-01'": date(1, 1, 1),
        "TIMESTAMP '2024-03-01 12:00:00.000001Z'": datetime(2024, 3, 1, 12, 0, 0, 1, UTC),
        "array(named_struct('a', k), NULL)": [{"a": 1}, None],
        "map('a', array(k), 'b', NULL)": [("a", [1]), ("b", None)],
    }
    project.add([{"k": 1}])
    sql = f"SELECT {', '.join(f'{value} AS c{n}' for n, value in enumerate(values))} FROM t"
    run(into(project, sql=sql))
    assert read(project.out, "SELECT * FROM t") == [tuple(values.values())]
    assert DeltaTable(project.out).protocol()[:2] == (1, 1)
    shutil.rmtree(project.checkpoint)
    other = project.root / "a b%#?é"
    run(into(project, sql="SELECT TIMESTAMP_NTZ '2024-03-01' AS k FROM t", path=str(other)))
    assert DeltaTable(other.as_uri()).protocol() == (3, 7, ["timestampNtz"], ["timestampNtz"])


@pytest.mark.parametrize("on_s3", [False, True])
def test_odd_partition_values_stay_text(project, request, on_s3):
    path = f"{request.getfixturevalue('bucket')}/table" if on_s3 else str(project.out)
    texts = ["../..", "a/b=c", "50% %2F+#?", "é😀\n", "x" * 300, "x" * 301, "", None]
    others = "timestamp_micros(1) AS t, 0.00000010 AS d, DATE '2024-03-01' AS day"
    sql = f"SELECT *, {others} FROM t"
    spec = into(project, "k INT, s STRING", sql, path=path, partitionBy=["S", "t", "d", "day"])
    for k in (0, 4):
        project.add([{"k": n, "s": texts[n]} for n in range(k, k + 4)])
        run(spec)
    same = datetime(1970, 1, 1, 0, 0, 0, 1, UTC), Decimal("1e-7"), date(2024, 3, 1)
    options = {"storage_options": {"aws_allow_http": "true"}} if on_s3 else {}
    assert read(path, **options) == [(n, text or None, *same) for n, text in enumerate(texts)]


def test_statistics_never_hide_a_row(project):
    chance = random.Random(3)
    rows = [
        {
            "k": k,
            "s": "x" * chance.choice([0, 31, 32, 40]) + chance.choice(["", "é", "\U0010ffffz"]),
            "d": chance.choice([0.1, -1e300, "NaN", None]),
            "m": f"{chance.randrange(10**30)}.5",
            "n": {"us": chance.randrange(-2000, 2000)},
        }
        for k in range(12)
    ]
    schema = "k INT, s STRING, d DOUBLE, m DECIMAL(38,1), n STRUCT<us: BIGINT>"
    with running(into(project, schema, "SELECT *, timestamp_micros(n.us) AS t FROM t")) as query:
        for start in range(0, 12, 2):
            project.add(rows[start : start + 2])
            query.drain()
    files = pa.table(DeltaTable(project.out).get_add_actions(flatten=True)).to_pylist()
    assert sum(file["num_records"] for file in files) == 12
    for file in files:
        stored = pq.read_table(project.out / file["path"]).flatten()
        for name in stored.column_names:
            low, high, values = file[f"min.{name}"], file[f"max.{name}"], stored[name].drop_null()
            assert file[f"null_count.{name}"] == stored[name].null_count
            assert name in "sd" or None not in (low, high)
            assert low is None or all(low <= value for value in values.to_pylist())
            assert high is None or all(value <= high for value in values.to_pylist())


def test_an_existing_table_is_matched_by_name_and_its_rules_are_kept(project):
    inner = {"type": "struct", "fields": [column("x", "double"), column("y", "long", False)]}
    create(
        project.out,
        column("note", "string", __CHAR_VARCHAR_TYPE_STRING="varchar(3)"),
        column("Day", "string"),
        column("n", inner),
        column("K", "long", False),
        column("absent", "date"),
        partition_by=["Day"],
        settings={
            "delta.constraints.small": "`K` < 10 AND day IN ('mo', \"tu\") AND absent IS NULL"
        },
    )
    project.add([{"k": 1}, {"k": 2}])
    good = {"k": "k", "day": "'tu'", "n": "if(k = 1, NULL, struct(k AS Y))", "note": "'éé'"}

    def run_with(**changes):
        columns = ", ".join(f"{value} AS {name}" for name, value in (good | changes).items())
        run(into(project, sql=f"SELECT {columns} FROM t"))

    for changes, message in [
        ({"k": "nullif(k, 2)"}, "K as NOT NULL"),
        ({"n": "struct(nullif(k, 2) AS y)"}, "n.y as NOT NULL"),
        ({"k": "k * 5"}, "constraint small .* breaks: Day = 'tu', K = '10'"),
        ({"day": "CAST(NULL AS STRING)"}, "constraint small"),
        ({"note": "'four'"}, r"varchar\(3\), but a value has 4"),
    ]:
        with pytest.raises(BadInput, match=message):
            run_with(**changes)
    run_with()
    assert read(project.out, 'SELECT note, "Day", n, "K", absent FROM t ORDER BY 4') == [
        ("éé", "tu", None, 1, None),
        ("éé", "tu", {"x": None, "y": 2}, 2, None),
    ]


def test_a_table_with_column_mapping_gets_its_own_names(project):
    def mapped(name, kind, number):
        ids = {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": f"c-{number}"}
        return column(name, kind, **ids)

    inner = {"type": "struct", "fields": [mapped("x y", "integer", 4)]}
    fields = mapped("k", "integer", 1), mapped("the day", "string", 2), mapped("n", inner, 3)
    settings = {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "4"}
    create(project.out, *fields, partition_by=["the day"], settings=settings, versions=(2, 5))
    project.add([{"k": 1}])
    run(into(project, sql="SELECT k, 'mo' AS `the day`, struct(k AS `x y`) AS n FROM t"))
    assert read(project.out) == [(1, "mo", {"x y": 1})]
    stored = pq.read_schema(next(project.out.glob("c-2=mo/*.parquet"))).field("c-3").type[0]
    assert (stored.name, stored.metadata) == ("c-4", {b"PARQUET:field_id": b"4"})


def test_what_cannot_be_kept_intact_is_refused_at_the_start(project):
    k, generated = column("k", "integer"), {"delta.generationExpression": "no_such(k)"}
    for fields, options, message in [
        ([column("k", "short")], {}, "k as short, which cannot keep every int"),
        ([column("k", "float")], {}, "k as float"),
        ([column("kk", "integer")], {}, "has no column k"),
        ([k, column("w", "long", False)], {}, "needs a value for w"),
        ([k, column("p", "long")], {"partition_by": ["p"]}, "partitioned by p. Select it"),
        ([k, column("g", "integer", **generated)], {}, "column g, line 1.*no_such"),
        ([k, column("i", "long", **{"delta.identity.start": 1})], {}, "identity column i"),
        ([k], {"features": ["rowTracking", "domainMetadata"]}, "uses rowTracking,"),
        ([k], {"settings": {"delta.constraints.c": "j > 0"}}, "constraint c .* no column j"),
    ]:
        create(project.out, *fields, **options)
        with pytest.raises(Refused, match=f"The Delta table at {project.out} .*{message}"):
            run(into(project))
    shutil.rmtree(project.out)
    for options, message in [
        ({"sql": "SELECT k + 1 FROM t"}, "cannot have a column named"),
        ({"sql": "SELECT INTERVAL 1 DAY AS i FROM t"}, "no type for i"),
        ({"partitionBy": ["k"]}, "a column that it is not partitioned by"),
        ({"partitionBy": ["x"]}, "'x', which is no column"),
    ]:
        with pytest.raises(Refused, match=message):
            run(into(project, **options))
    assert not project.out.exists() and not project.checkpoint.exists()
    project.add(b"PAR1", "old.parquet", project.out)
    with pytest.raises(
        Refused, match=r"has no log, but its folder has files, such as old\.parquet"
    ):
        run(into(project))


def test_rival_drivers_add_a_batch_once_among_other_writers(project, monkeypatch):
    commit, spec = DeltaLog.commit, into(project)

    def overtaken(log, transaction):
        if not log.snapshot:
            return commit(log, transaction)
        monkeypatch.setattr(DeltaLog, "commit", commit)
        write_deltalake(project.out, pa.table({"k": pa.array([0], pa.int32())}), mode="append")
        project.add([{"k": 2}])
        run(spec)
        return commit(log, transaction)

    project.add([{"k": 1}])
    monkeypatch.setattr(DeltaLog, "commit", overtaken)
    with pytest.raises(Fenced):
        run(spec)
    assert read(project.out) == [(0,), (1,), (2,)]


def test_a_failed_publication_is_finished_once(project, monkeypatch):
    publish = DeltaSink.publish

    def lose_the_reply(sink, *batch):
        publish(sink, *batch)
        raise ZeroDivisionError

    def fail(k, fault=lambda *_: 1 / 0):
        project.add([{"k": k}])
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(DeltaSink, "publish", fault)
            run(into(project))

    fail(1, lose_the_reply)
    run(into(project))
    fail(2)
    run(into(project))
    fail(3)
    (file := next(project.out.glob("part-0000000003-*"))).unlink()
    with pytest.raises(QueryError, match=f"lacks its file {file.name}.*create an empty file"):
        run(into(project))
    file.touch()
    project.add([{"k": 4}])
    run(into(project))
    assert read(project.out) == [(1,), (2,), (4,)]


def test_a_table_that_is_made_again_under_a_running_query_gets_its_own_types(project):
    with running(into(project)) as query:
        create(project.out, column("k", "long"))
        project.add([{"k": 1}])
        with pytest.raises(Unavailable, match="was altered"):
            query.drain()
        query.loop.recover()
        query.drain()
    assert pq.read_table(DeltaTable(project.out).file_uris()).schema.types == [pa.int64()]


def test_changes_to_a_running_table_are_followed_and_its_log_is_checkpointed(project, tmp_path):
    create(project.out, column("k", "integer"), settings={"delta.checkpointInterval": "3"})
    with running(into(project)) as query:
        project.add([{"k": 1}])
        query.drain()
        shutil.copytree(project.checkpoint, tmp_path / "old")
        DeltaTable(project.out).alter.add_constraint({"positive": "k > 0"})
        project.add([{"k": 2}])
        with pytest.raises(Unavailable, match="was altered"):
            query.drain()
        query.loop.recover()
        query.drain()
        project.add([{"k": -1}])
        with pytest.raises(BadInput, match="constraint positive"):
            query.drain()
    for version in range(3):
        (project.out / "_delta_log" / f"{version:020}.json").unlink()
    assert read(project.out) == [(1,), (2,)]
    shutil.rmtree(project.checkpoint)
    (tmp_path / "old").rename(project.checkpoint)
    with pytest.raises(QueryError, match=r"Batch 2 of this query.*old copy"):
        run(into(project, sql="SELECT * FROM t WHERE k > 0"))
