"""A table that does not fit the checkpoint, and Delta's own transactions."""

import json
import shutil
import uuid

import pyarrow as pa
import pytest
from deltalake import CommitProperties, DeltaTable, Transaction, write_deltalake
from pyspark.errors import PySparkException
from tailrace.connectors.delta.log import DeltaLog
from tailrace.errors import Refused

from tests.integration.test_delta import read
from tests.support.local import run, running
from tests.support.mistakes import Mistakes, Output, advised, back_up, drain, feed, spec_of


@pytest.fixture
def output(project):
    return Output(
        {"delta": {"path": str(project.out)}},
        lambda: [v for (v,) in read(project.out, "SELECT v FROM t ORDER BY v")],
        lambda: DeltaTable(project.out).delete(),
    )


class TestDelta(Mistakes):
    pass


@pytest.mark.parametrize("how", ["backup", "restore", "optimize and restore", "recreate"])
def test_a_table_that_goes_back_stops_the_query(project, output, how):
    feed(project, spec := spec_of(project, output), 1)
    restore = back_up(project.out)
    feed(project, spec, 2)
    with pytest.raises(Refused, match="gone back"), running(spec) as query:
        if how == "backup":
            restore()
        elif how == "recreate":
            shutil.rmtree(project.out)
            write_deltalake(project.out, pa.table({"v": pa.array([1], pa.int32())}))
        else:
            if "optimize" in how:
                DeltaTable(project.out).optimize.compact()
            DeltaTable(project.out).restore(1)
        project.add([{"v": 3}])
        drain(query)
    with pytest.raises(Refused, match=r"wrote batch 2 .* gone back") as refusal:
        run(spec)
    run(spec_of(project, output, acceptOutput=advised(refusal)))
    feed(project, spec, 4)
    assert output.values() == [1, 3, 4]


def test_a_table_and_a_checkpoint_may_go_back_together(project, output):
    feed(project, spec := spec_of(project, output), 1)
    restore = back_up(project.checkpoint)
    feed(project, spec, 2, 3)
    restore()
    DeltaTable(project.out).restore(1)
    feed(project, spec, 4)
    DeltaTable(project.out).optimize.compact()
    DeltaTable(project.out).restore(DeltaTable(project.out).version() - 1)
    feed(project, spec, 5)
    assert output.values() == [1, 2, 3, 4, 5]


def test_a_deleted_table_is_made_again_only_with_a_new_checkpoint(project, output):
    feed(project, spec := spec_of(project, output), 1)
    shutil.rmtree(project.out)
    with pytest.raises(Refused, match="none of its batches"):
        run(spec)
    assert not project.out.exists()
    shutil.rmtree(project.checkpoint)
    run(spec)
    assert output.values() == [1]


def test_a_vacuum_that_began_before_the_restart_takes_no_file_in_use(project, output, monkeypatch):
    feed(project, spec := spec_of(project, output), 1)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(DeltaLog, "commit", lambda *_: 1 / 0)
        feed(project, spec, 2)
    unused = DeltaTable(project.out).vacuum(0, enforce_retention_duration=False, full=True)
    assert len(unused) == 1
    run(spec)
    (project.out / unused[0]).unlink()
    assert output.values() == [1, 2]


def test_folder_markers_in_s3_are_no_files(project, output, bucket, minio, spark):
    for folder in ("table/", "table/day/", "saved/"):
        minio.make_bucket(f"{bucket.removeprefix('s3://')}/{folder}")
    output.sink = {"delta": {"path": f"{bucket}/table"}}
    feed(project, spec_of(project, output), 1, 2)
    spark.range(1).write.save(f"{bucket}/saved", "delta")
    options = {"storage_options": {"aws_allow_http": "true"}}
    assert read(f"{bucket}/table", "SELECT v FROM t ORDER BY v", **options) == [(1,), (2,)]
    assert read(f"{bucket}/saved", "SELECT * FROM t", **options) == [(0,)]


def save(spark, folder, version, rows=1, writer="job"):
    frame = spark.range(version, version + rows).selectExpr("id AS k")
    frame.write.save(str(folder), "delta", "append", txnAppId=writer, txnVersion=version)


def test_a_transaction_follows_deltas_rule_and_number(spark, tmp_path):
    for version in (0, 0):
        save(spark, tmp_path, version)
    theirs = CommitProperties(app_transactions=[Transaction("job", 5)])
    write_deltalake(tmp_path, pa.table({"k": [5]}), mode="append", commit_properties=theirs)
    for version in (5, 4, 6, 6):
        save(spark, tmp_path, version)
    assert DeltaTable(tmp_path).transaction_version("job") == 6
    save(spark, tmp_path, 8, rows=0)
    save(spark, tmp_path, 7)
    assert read(tmp_path) == [(0,), (5,), (6,)]


def test_a_writer_that_only_the_log_s_checkpoint_knows_is_noticed(spark, project, output):
    def write(writer):
        theirs = CommitProperties(app_transactions=[Transaction(writer, 1)])
        rows = pa.table({"v": pa.array([1], pa.int32())})
        write_deltalake(project.out, rows, mode="append", commit_properties=theirs)
        DeltaTable(project.out).create_checkpoint()

    write(str(uuid.uuid4()))  # As Spark does.
    spark.sql("SELECT 2 v").write.save(str(project.out), "delta", "append")
    run(spec_of(project, output, location=project.root / "first"))
    write(uuid.uuid4().hex)
    with pytest.raises(Refused, match="did not record its sources"):
        run(spec_of(project, output))


@pytest.mark.parametrize("commit_is", ["there", "expired", "expired and compacted"])
def test_a_table_whose_transactions_are_one_ahead_loses_no_batch(spark, tmp_path, commit_is):
    """As 0.2.0 left it after version 5."""
    write_deltalake(tmp_path, pa.table({"k": pa.array([], pa.int64())}))
    save(spark, tmp_path, 5)
    (file,), commit = tmp_path.glob("part-000000*.parquet"), tmp_path / f"_delta_log/{1:020}.json"
    file = file.rename(file.with_name(file.name.replace("0000000000", "0000000006", 1)))
    about, transaction, add = map(json.loads, commit.read_text().splitlines())
    about["commitInfo"]["operation"], transaction["txn"]["version"] = "STREAMING UPDATE", 6
    add["add"]["path"] = file.name
    commit.write_text("\n".join(map(json.dumps, [about, transaction, add])))
    if commit_is != "there":
        rows = pa.table({"k": [5]})
        if commit_is == "expired":
            write_deltalake(tmp_path, rows[:0], mode="append")
        else:
            write_deltalake(tmp_path, rows, mode="overwrite")
        DeltaTable(tmp_path).create_checkpoint()
        for version in (0, 1):
            commit.with_name(f"{version:020}.json").unlink()
    save(spark, tmp_path, 5)
    writer = "job"
    if commit_is == "expired and compacted":
        with pytest.raises(PySparkException, match="use a new txnAppId"):
            save(spark, tmp_path, 6)
        writer = "job-2"
    for version in (6, 6, 7):
        save(spark, tmp_path, version, writer=writer)
    assert read(tmp_path) == [(5,), (6,), (7,)]
