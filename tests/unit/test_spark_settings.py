"""Each of Spark's settings is honoured, harmless or refused, and secrets are not shown."""

import re
import subprocess
import time
from pathlib import Path
from zoneinfo import TZPATH

import pyarrow.parquet as pq
import pytest
from tailrace.errors import QueryError
from tailrace.monitor.listener import log
from tailrace.spark.connect import machine_zone
from tailrace.spark.connect.settings import REDACTED, Settings, rules
from tailrace.spark.connect.spark_terms import reword_error
from tailrace.spec.durations import duration_us

from tests.support.dstreams import local_context
from tests.support.local_spark import launch_of, running
from tests.support.processes import TAILRACE
from tests.support.spark_client import client

from pyspark.errors import AnalysisException, PySparkException  # isort: skip
from pyspark.sql.connect.session import SparkSession  # isort: skip


def fresh():
    return Settings({}, "UTC", is_machines=False)


def test_each_setting_takes_sparks_default_and_no_other_value_unless_that_is_safe():
    assert len(rules.SPARKS_DEFAULTS) > 800
    for key, default in rules.SPARKS_DEFAULTS.items():
        if default is not None:
            fresh().set(key, default)
        name = key.removeprefix("spark.sql.")
        if name not in rules.HONOURED and not rules.is_harmless(name):
            with pytest.raises(QueryError, match=f"{key}=.* would change results"):
                fresh().set(key, "false" if default == "true" else "true")


@pytest.mark.parametrize(
    "pair",
    [
        "spark.sql.binaryOutputStyle=BASE64",
        "spark.sql.optimizer.decorrelateExistsSubqueryLegacyIncorrectCountHandling.enabled=true",
        "spark.sql.legacy.ctePrecedencePolicy=LEGACY",
        "spark.sql.legacy.literal.pickMinimumPrecision=false",
        "spark.sql.legacy.parquet.datetimeRebaseModeInWrite=LEGACY",
        "spark.sql.sources.partitionColumnTypeInference.enabled=false",
        "spark.sql.sources.partitionOverwriteMode=dinamic",
        "spark.sql.streaming.schemaInference=yes",
        "spark.hadoop.fs.defaultFS=hdfs://127.0.0.1:8020",
        "fs.s3a.server-side-encryption-algorithm=SSE-KMS",
        "spark.hadoop.fs.s3a.bucket.lake.endpoint=127.0.0.1:9000",
        "spark.executorEnv.MODEL_OF_NO_TEST=a",
        "spark.tailrace.watermark.idleTimeOut=1m",
    ],
)
def test_a_setting_that_would_change_results_is_refused_by_each_route(spark, spark_host, pair):
    key, value = pair.split("=")
    before, builder = spark.conf.get(key, None), SparkSession.builder.remote(spark_host.url)
    for route in (
        lambda: spark.conf.set(key, value),
        lambda: spark.sql(f"SET `{key}` = {value}"),
        lambda: builder.config(key, value)._apply_options(spark),
    ):
        with pytest.raises(AnalysisException, match=f"{key}=.* is not supported"):
            route()
    assert spark.conf.get(key, None) == before


@pytest.mark.parametrize("command", [["connect", "--port", "0"], ["submit"]])
def test_the_commands_refuse_such_a_setting_at_once(command, tmp_path):
    (tmp_path / "job.py").write_text("print('ran')")
    given = [
        "--no-ui",
        "--conf",
        "spark.sql.caseSensitive=true",
        *["job.py"] * ("submit" in command),
    ]
    done = subprocess.run(
        [*TAILRACE, *command, *given], cwd=tmp_path, capture_output=True, text=True, timeout=200
    )
    assert (done.returncode, done.stdout) == (1, "") and "caseSensitive=true is not" in done.stderr


def test_what_jobs_commonly_set_is_taken():
    settings = fresh()
    pairs = """
        shuffle.partitions=8 adaptive.enabled=false legacy.sizeOfNull=true ansi.enabled=TRUE
        legacy.ctePrecedencePolicy=corrected parquet.datetimeRebaseModeInRead=CORRECTED
        streaming.forceDeleteTempCheckpointLocation=true autoBroadcastJoinThreshold=-1
        streaming.statefulOperator.checkCorrectness.enabled=false warehouse.dir=/w
        extensions=io.delta.sql.DeltaSparkSessionExtension catalog.spark_catalog=some.Class
        execution.arrow.pyspark.enabled=false debug.maxToStringFields=100 no.such.setting=1
    """
    for pair in pairs.split():
        key, value = f"spark.sql.{pair}".split("=")
        settings.set(key, value)
        assert settings.get(key) == value


def test_settings_are_honoured(spark, tmp_path):
    spark.sql("SET spark.sql.parquet.compression.codec=zstd")
    spark.range(1).write.parquet(str(tmp_path / "out"))
    [file] = tmp_path.glob("out/part-*")
    assert pq.read_metadata(file).row_group(0).column(0).compression == "ZSTD"
    spark.sql("SET my.n=5")
    assert spark.sql("SELECT ${my.n} + 1, '${unset}'").selectExpr("*", "${my.n}").first() == (
        6,
        "",
        5,
    )
    spark.sql("SET TIME ZONE INTERVAL '-05:30' HOUR TO MINUTE")
    assert spark.sql("SELECT current_timezone()").first() == ("-05:30",)
    spark.sql("RESET")
    spark.conf.set("spark.driver.extraJavaOptions", "-Xss4m -Duser.timezone=Asia/Tokyo")
    assert spark.sql("SELECT hour(timestamp_seconds(0))").first() == (9,)


def test_secrets_are_not_shown(spark):
    hidden = {"spark.hadoop.fs.s3a.secret.key": "hunter2", "db": "jdbc:x://h/d?password=hunter2"}
    hidden |= {"broker": "amqp://me:hunter2@h"}
    for key, value in (hidden | {"plain": "seen"}).items():
        spark.conf.set(key, value)
    assert dict(spark.sql("SET").collect()) == dict.fromkeys(hidden, REDACTED) | {"plain": "seen"}
    assert spark.conf.getAll == {"plain": "seen"}
    for key in hidden:
        assert spark.sql(f"SET {key}").first() == (key, REDACTED)
        assert spark.sql(f"SELECT '${{{key}}}'").first() == (REDACTED,)
        assert spark.conf.get(key, "none") == "none"
        with pytest.raises(PySparkException, match="is a secret"):
            spark.conf.get(key)
    with pytest.raises(AnalysisException, match="redacted") as refusal:
        spark.conf.set("fs.s3a.bucket.b.secret.key", "hunter2")
    assert "hunter2" not in str(refusal.value)
    for reader in (
        spark.read.format("jdbc").option("url", "jdbc:postgresql://127.0.0.1:1/d;password=hunter2"),
        spark.read.format("json").options(path=".", basePath="adl://me:hunter2@b"),
    ):
        with pytest.raises(AnalysisException, match="supported") as refusal:
            _ = reader.load().schema
        assert "hunter2" not in str(refusal.value)
    spark.conf.set("spark.sql.redaction.string.regex", "hunter.")
    plan = spark.range(1).where("string(id) = 'hunter2'")._explain_string(extended=True)
    assert REDACTED in plan and "hunter2" not in plan


def test_a_job_reads_its_own_secrets_and_resets_to_its_builders(spark, spark_host, monkeypatch):
    monkeypatch.setattr(spark_host, "runs_job", True)
    SparkSession.builder.config("my.password", "hunter2")._apply_options(spark)
    spark.conf.set("my.password", "other")
    spark.sql("RESET")
    assert spark.conf.get("my.password") == "hunter2"
    assert spark.sql("SET my.password").first() == ("my.password", REDACTED)


def test_the_memory_budget_that_errors_advise_can_be_set(spark, spark_host, tmp_path):
    spark.conf.set(reword_error(QueryError("spec.state.memoryBudget")), "600Mi")
    writer = spark.readStream.format("rate").load().writeStream.format("noop")
    assert launch_of(spark_host, writer, tmp_path).query.spec.state.budget_bytes == 600 << 20


@pytest.mark.parametrize(
    ("given", "found"),
    [
        ("Asia/Tokyo", "Asia/Tokyo"),
        (":America/Los_Angeles", "America/Los_Angeles"),
        ("Etc/UTC", "UTC"),
        ("XYZ-5:30", "+0530"),
        ("Nowhere", "UTC"),
    ],
)
def test_the_machines_zone_is_found_in_tz(given, found):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", given)
        time.tzset()
        zone = machine_zone.machine_zone()
    time.tzset()
    assert zone == found


def test_the_machines_zone_is_found_in_its_file(tmp_path, monkeypatch):
    places = (Path(folder, "Asia/Kolkata") for folder in TZPATH)
    if not (rules_file := next(filter(Path.exists, places), None)):
        pytest.skip("The system has no zone files.")
    monkeypatch.delenv("TZ", raising=False)
    monkeypatch.setattr(machine_zone, "_LOCAL_TIME", str(file := tmp_path / "localtime"))
    assert machine_zone.machine_zone() == "UTC"
    file.symlink_to(rules_file)
    assert machine_zone.machine_zone() == "Asia/Kolkata"
    file.unlink()
    file.write_bytes(rules_file.read_bytes())
    assert machine_zone.machine_zone() in ("Asia/Kolkata", "Asia/Calcutta")


def test_a_checkpoint_keeps_its_zone_on_another_machine(spark_host, project, monkeypatch):
    folder = str(project.root / project.source("t TIMESTAMP")["files"]["path"])

    def days(zone, checkpoint, *pairs):
        monkeypatch.setattr(spark_host, "machine_zone", zone)
        project.add([{"t": "2024-03-01T20:00:00Z"}])
        with client(spark_host) as spark:
            for pair in pairs:
                spark.conf.set(*pair)
            rows = spark.readStream.schema("t TIMESTAMP").json(folder)
            counts = rows.selectExpr("day(t) AS day").groupBy("day").count()
            writer = counts.writeStream.format("memory").queryName("days").outputMode("complete")
            with running(spark_host, writer, project.root / checkpoint) as query:
                return query.drain().rows()

    assert days("UTC", "old") == [(1, 1)]
    assert days("Asia/Tokyo", "old") == [(1, 2)]
    assert days("Asia/Tokyo", "new") == [(2, 3)]
    assert days("UTC", "new") == [(2, 4)]
    with pytest.raises(QueryError, match="timeZone"):
        days("UTC", "new", ("spark.sql.session.timeZone", "UTC"))


@pytest.mark.parametrize(
    ("delay", "sparks_ms"),
    [
        ("interval '3' second", 3000),
        ("2 years 5 months", 77673600000),
        ("interval '1-2' year to month", 37497600000),
        ("1 month -3 days", 2419200000),
        ("interval '1 02:03:04.5' day to second", 93784500),
        ("INTERVAL '2' HOURS '3' MINUTES", 7380000),
        ("interval '1 hour'", 3600000),
    ],
)
def test_a_watermarks_delay_may_be_any_interval(spark, spark_host, tmp_path, delay, sparks_ms):
    rows = spark.readStream.format("rate").load().withWatermark("timestamp", delay)
    launch = launch_of(spark_host, rows.writeStream.format("noop"), tmp_path)
    [watermark] = launch.query.watermarks.values()
    assert duration_us(watermark.spec.delay) == sparks_ms * 1000


def test_a_warning_advises_a_setting_that_works(spark, spark_host, project, caplog):
    project.source("t TIMESTAMP")
    project.add([{"t": "2999-01-01T00:00:00Z"}])
    rows = spark.readStream.schema("t TIMESTAMP").json(str(project.inbox))
    writer = rows.withWatermark("t", "0 seconds").dropDuplicates().writeStream.format("noop")
    with running(spark_host, writer, project.root / "first") as query:
        log.warning("%s", query.drain().warnings)
    spark.conf.set(*re.search(r"set (\S+) to (\w+)", caplog.text).groups())
    with running(spark_host, writer, project.root / "second") as query:
        assert not any("future" in each for each in query.drain().warnings)


def test_hadoops_settings_for_s3_reach_rdds(tmp_path):
    with local_context(tmp_path) as (context, _):
        with pytest.raises(QueryError, match="no keys") as refusal:
            context.storage_for("s3a://b/x")
        hadoop = context._jsc.hadoopConfiguration()
        hadoop.set(*re.search(r"set (fs\S+) to (\S+)", reword_error(refusal.value)).groups())
        assert context.storage_for("s3a://b/x").s3.identity() == {"skip_signature": True}
        hadoop.set("fs.s3n.awsAccessKeyId", "me")
        hadoop.set("fs.s3n.awsSecretAccessKey", "hunter2")
        assert list(context.storage_for("s3n://b/x").s3.identity().values()) == ["me", "hunter2"]
        with pytest.raises(QueryError, match="start each path with hdfs"):
            hadoop.set("fs.defaultFS", "hdfs://127.0.0.1:8020")
