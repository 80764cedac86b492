"""Reading and writing by Spark's format and option names, as far as it needs no stream."""

import io
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.errors import AnalysisException
from pyspark.sql import functions as F
from tailrace.formats.decoding import Request
from tailrace.formats.inference.json import JsonInference

ROWS = [(1, "a,b", "x"), (2, None, "y")]
SCHEMA = "n BIGINT, s STRING, part STRING"
BROKERS = {"format": "kafka", "kafka.bootstrap.servers": "127.0.0.1:1", "subscribe": "t"}


def found(frame):
    return sorted(map(tuple, frame.collect()))


@pytest.mark.parametrize("name", ["json", "csv", "parquet"])
def test_a_partitioned_folder_reads_back(spark, tmp_path, name):
    path = str(tmp_path / "out")
    spark.createDataFrame(ROWS, SCHEMA).write.partitionBy("part").save(path, name)
    assert {each.name for each in (tmp_path / "out").glob("part=*")} == {"part=x", "part=y"}
    for schema in ("n BIGINT, s STRING", "part STRING, n BIGINT, s STRING"):
        assert found(spark.read.load(path, name, schema)) == ROWS


def test_text_has_partition_columns_too(spark, tmp_path):
    (tmp_path / "n=1").mkdir()
    (tmp_path / "n=1/a.txt").write_text("a\n")
    assert found(spark.read.text(str(tmp_path))) == [("a", 1)]


def test_save_modes(spark, tmp_path):
    path = str(tmp_path / "out")
    spark.range(1).write.json(path)
    with pytest.raises(AnalysisException, match="PATH_ALREADY_EXISTS"):
        spark.range(1).write.json(path)
    for mode, expected in [("ignore", [0]), ("append", [0, 5]), ("overwrite", [5])]:
        spark.range(5, 6).write.json(path, mode)
        assert found(spark.read.json(path)) == [(n,) for n in expected]


def test_subfolders_are_read_only_when_asked(spark, tmp_path):
    (tmp_path / "below").mkdir()
    (tmp_path / "a.txt").write_text("a\n")
    (tmp_path / "below/b.txt").write_text("b\n")
    assert found(spark.read.text(str(tmp_path))) == [("a",)]
    assert found(spark.read.text(str(tmp_path), recursiveFileLookup=True)) == [("a",), ("b",)]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"format": "json", "allowComments": "true"}, "allowComments"),
        ({"format": "csv", "encoding": "klingon"}, "encoding"),
        ({"format": "text", "cleanSource": "archive"}, "sourceArchiveDir"),
        (BROKERS | {"endingOffsets": "latest"}, "endingOffsets"),
        (BROKERS | {"kafka.isolation.level": "read_uncommitted"}, "isolation.level"),
        (BROKERS | {"kafka.interceptor.classes": "a.B"}, "interceptor.classes"),
        ({"format": "rate", "rampUpTime": "5s"}, "rampUpTime"),
        ({"format": "xml"}, "rowTag"),
        ({"format": "json", "explodeEmbeddedArray": "a"}, "explodeEmbeddedArray"),
        ({"format": "csv", "columnPruning": "false"}, "columnPruning"),
        ({"format": "text", "ignoredPathSegmentRegex": "^x"}, "ignoredPathSegmentRegex"),
        ({"format": "json", "timeZone": "Asia/Tokyo"}, "Set spark.sql.session.timeZone"),
        ({"format": "text", "fs.s3a.endpoint": "127.0.0.1:1"}, "fs.s3a.endpoint is not"),
    ],
)
def test_an_option_that_would_change_results_is_refused(spark, tmp_path, options, named):
    reader = spark.readStream
    if options["format"] in ("json", "csv", "text", "xml"):
        reader = reader.schema("value STRING").option("path", str(tmp_path))
    with pytest.raises(AnalysisException, match=named):
        _ = reader.load(**options).schema


def test_flume_gives_headers_and_body(spark):
    events = spark.readStream.load(format="flume", port=4141)
    assert events.dtypes == [("headers", "map<string,string>"), ("body", "binary")]


def test_a_durable_sink_needs_a_checkpoint(spark, tmp_path):
    writer = spark.readStream.format("rate").load().writeStream
    with pytest.raises(AnalysisException, match="checkpointLocation"):
        writer.start(str(tmp_path), "json")


def written(folder):
    return "".join(each.read_text() for each in sorted(folder.glob("part-*")))


@pytest.mark.parametrize("quoted", ["", '3," c "\n'])
def test_csv_is_trimmed_outside_quotes_when_asked(spark, tmp_path, quoted):
    (tmp_path / "a.csv").write_text(f" n , s \n1, a \n2, - \n{quoted}")
    reader = spark.read.options(header=True, nullValue="-", ignoreLeadingWhiteSpace=True)
    kept = [("3", " c ")] * bool(quoted)
    assert found(reader.csv(str(tmp_path))) == [("1", "a "), ("2", "- "), *kept]
    both = reader.csv(str(tmp_path), ignoreTrailingWhiteSpace=True)
    assert (both.columns, found(both)) == (["n", "s"], [("1", "a"), ("2", None), *kept])


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [("csv", "1,a", "x,b"), ("json", '{"n":1,"s":"a"}', '{"n":"x","s":"b"}')],
)
def test_a_bad_record_is_kept_in_its_column_or_dropped(spark, tmp_path, name, good, bad):
    (tmp_path / "a").write_text(f"{good}\n{bad}\n")
    for column in ("_corrupt_record", "raw"):
        schema = f"n INT, {column} STRING, s STRING"
        rows = spark.read.load(str(tmp_path), name, schema, columnNameOfCorruptRecord=column)
        assert rows.columns == ["n", column, "s"]
        assert list(map(tuple, rows.collect())) == [(1, None, "a"), (None, bad, "b")]
    dropping = spark.read.load(str(tmp_path), name, "n INT, s STRING", mode="DROPMALFORMED")
    assert found(dropping) == [(1, "a")]


def test_a_word_for_null_is_a_bad_number(spark, tmp_path):
    (tmp_path / "a").write_text("NA\n")
    assert found(spark.read.csv(str(tmp_path), "n INT, _corrupt_record STRING")) == [(None, "NA")]


def test_csv_is_written_trimmed_and_times_by_their_patterns(spark, tmp_path):
    row = spark.sql("SELECT ' a ' s, timestamp'2024-03-01 10:00:00' t, date'2024-03-02' d")
    row.write.csv(str(tmp_path / "csv"), timestampFormat="dd/MM HH:mm")
    assert written(tmp_path / "csv") == "a,01/03 10:00,2024-03-02\n"
    row.drop("t").write.json(str(tmp_path / "json"), dateFormat="yyyyMMdd")
    assert written(tmp_path / "json") == '{"s":" a ","d":"20240302"}\n'


def test_partitions_are_overwritten_and_read_one_by_one(spark, tmp_path):
    path, rows = str(tmp_path), spark.createDataFrame([*ROWS, (3, "c", "z")], SCHEMA)
    rows.write.parquet(path, "append", "part")
    changed = rows.filter("n = 1").withColumn("n", F.lit(9).cast("long"))
    changed.write.option("partitionOverwriteMode", "dynamic").parquet(path, "overwrite", "part")
    reader = spark.read.option("basePath", path)
    assert found(reader.parquet(f"{path}/part=x")) == [(9, "a,b", "x")]
    assert found(reader.parquet(f"{path}/part=y", f"{path}/part=z").select("n")) == [(2,), (3,)]
    with pytest.raises(AnalysisException, match="PATH_NOT_FOUND"):
        reader.parquet(f"{path}/part=y", f"{path}/part=w").collect()


@pytest.mark.parametrize("name", ["text", "csv", "json"])
def test_a_row_knows_its_file(spark, tmp_path, name):
    (tmp_path / "a b").write_text('{"value":"1"}\n')
    rows = spark.read.load(str(tmp_path), name, "value STRING").withColumn("n", F.lit(1))
    rows = rows.filter(F.input_file_name().endswith("b"))
    assert rows.columns == ["value", "n"]
    facts = rows.select(F.input_file_name(), "_metadata.file_name", "_metadata.file_size")
    assert found(facts) == [(f"file://{tmp_path}/a%20b", "a%20b", 14)]
    with pytest.raises(AnalysisException, match="input_file_name is not supported here"):
        rows.groupBy("n").count().select(F.input_file_name()).collect()


def test_a_delta_table_reads_back(spark, tmp_path):
    rows = spark.createDataFrame(ROWS, SCHEMA).selectExpr(
        "*", "timestamp_seconds(n) t", "map(part, array(struct(n, s))) m"
    )
    with pytest.raises(AnalysisException, match="no Delta table"):
        spark.read.load(str(tmp_path), "delta").collect()
    rows.write.save(str(tmp_path), "delta", partitionBy="part")
    table = spark.read.load(str(tmp_path), "delta")
    assert (table.dtypes, found(table)) == (rows.dtypes, found(rows))
    assert table.count() == 2


def test_json_is_read_from_a_frame_of_texts(spark):
    texts = spark.createDataFrame([('{"b":\n1}',), ('[{"a":"x"},{"b":2}]',)], "value STRING")
    assert list(map(tuple, spark.read.json(texts).collect())) == [(None, 1), ("x", None), (None, 2)]
    assert spark.read.json(texts, "b INT").dtypes == [("b", "int")]


def test_a_static_frame_goes_to_the_console_and_to_a_function(spark, tmp_path, capsys):
    spark.range(1).write.format("console").save()
    assert capsys.readouterr().out == "+---+\n| id|\n+---+\n|  0|\n+---+\n\n"
    seen = tmp_path / "seen"
    spark.range(3).foreachPartition(lambda rows: seen.write_text(str([r.id for r in rows])))
    assert seen.read_text() == "[0, 1, 2]"


def test_the_callers_default_wins_over_a_built_in_one(spark):
    assert spark.conf.get("spark.sql.shuffle.partitions", "7") == "7"
    assert spark.conf.get("spark.sql.shuffle.partitions") == "200"


def test_what_cannot_be_written_is_refused_by_name(spark, tmp_path):
    rows = spark.readStream.format("rate").load()
    with pytest.raises(AnalysisException, match="toTable needs the option checkpointLocation"):
        rows.writeStream.toTable("t")
    (tmp_path / "metadata").write_text('{"id":"17642fb3-09e8-4b1a-aaf3-b615799ac24f"}')
    with pytest.raises(AnalysisException, match=r"checkpoint of Spark's.*new checkpointLocation"):
        rows.writeStream.start(format="noop", checkpointLocation=str(tmp_path))


def test_the_log_of_sparks_file_sink_is_respected(spark, tmp_path):
    (tmp_path / "_spark_metadata").mkdir()
    (tmp_path / "_spark_metadata/0").write_text('v1\n{"path":"file:///out/a.txt","action":"add"}')
    (tmp_path / "a.txt").write_text("a\n")
    assert found(spark.read.text(str(tmp_path))) == [("a",)]
    (tmp_path / "b.txt").write_text("a\n")
    assert found(spark.read.text(str(tmp_path))) == [("a",)]
    writer = spark.readStream.format("rate").load().writeStream
    with pytest.raises(AnalysisException, match="would not see new files"):
        writer.start(str(tmp_path), "json", checkpointLocation=str(tmp_path / "_checkpoint"))


def test_a_schema_is_inferred_from_every_record_as_in_spark(spark, tmp_path, monkeypatch):
    monkeypatch.setattr("tailrace.connectors.files.schema.SAMPLE_FILES", 2)
    monkeypatch.setattr("tailrace.formats.inference.csv._KEPT_BYTES", 0)
    usual, odd = ({"a": 1}, "1,"), ({"a": 1.5, "b": 2}, "1.5,x")
    for n, (record, line) in enumerate([usual, odd, usual]):
        (tmp_path / f"{n}.json").write_text(json.dumps(record))
        (tmp_path / f"{n}.csv").write_text(line)
        pq.write_table(pa.table({name: [1] for name in record}), tmp_path / f"{n}.parquet")
    read = spark.read
    assert read.json(f"{tmp_path}/*.json").dtypes == [("a", "double"), ("b", "bigint")]
    types = read.csv(f"{tmp_path}/*.csv", inferSchema=True).dtypes
    assert types == [("_c0", "double"), ("_c1", "string")]
    assert spark.read.parquet(f"{tmp_path}/*.parquet", mergeSchema=True).columns == ["a", "b"]
    assert spark.read.json(f"{tmp_path}/*.json", samplingRatio=0.1).columns == ["a"]


def test_skimming_for_a_schema_finds_what_reading_each_record_does():
    chance = random.Random(1)
    plain = [1, 1.5, 10**25, "", "s", True, None]
    values = [*plain, *([v] for v in plain), *({k: v} for v in plain for k in "xy"), [], {}]
    for _ in range(200):
        few = chance.sample(values, 3)
        files = [json.dumps({chance.choice("aab"): chance.choice(few)}).encode() for _ in range(8)]
        found = []
        for most_bytes in (1 << 20, 1 << 60):
            inference = JsonInference(Request(fields=(), permissive=True))
            for file in files:
                inference.add(io.BytesIO(file), "a file", most_bytes)
            found.append(inference.fields())
        assert found[0] == found[1], files


def test_a_missing_path_is_not_an_empty_table(spark, tmp_path):
    with pytest.raises(AnalysisException, match="PATH_NOT_FOUND"):
        spark.read.text(str(tmp_path / "missing")).collect()
