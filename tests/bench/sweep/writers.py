"""The streams of formats, sinks and Python interfaces, in PySpark."""

import json
import os

from pyspark.sql import functions as F
from pyspark.sql.avro.functions import from_avro, to_avro
from pyspark.sql.protobuf.functions import from_protobuf, to_protobuf

from tests.bench.sweep import python, streams
from tests.bench.sweep.rows import SCHEMA, schema_of

_FIELDS = [{"name": name, "type": ["null", kind]} for name, kind in streams.AVRO.items()]
_AVRO = json.dumps({"type": "record", "name": "Order", "fields": _FIELDS})
_AFTER_SCHEMA_ID = 6
_PRODUCER = {"kafka.linger.ms": 50, "kafka.batch.size": 1_000_000}


def writer_of(spark, case, run):
    if case["reads"]:
        summary = _read(spark, case).selectExpr(*streams.summary(case))
        return summary.writeStream.format("memory").outputMode("complete").queryName(run.name)
    rows = spark.readStream.schema(SCHEMA).parquet(run.folder).selectExpr(*case["columns"])
    if case["family"] == "python":
        rows = python.INTERFACES[case["name"]](rows, run)
    return _write(rows, case, run) if hasattr(rows, "writeStream") else rows


def _options(case):
    return {"rowTag": "ROW"} if case["format"] == "xml" else {}


def _message(case):
    return {"messageName": "Value", "binaryDescriptorSet": bytes.fromhex(case["descriptors"])}


def _read(spark, case):
    given, reader = case["input"], spark.readStream
    if case["format"] == "text":
        return reader.text(given["out"]).toDF(*case["columns"])
    if case["sink"] == "files":
        reader = reader.schema(schema_of(case["columns"])).options(**_options(case))
        return reader.load(given["out"], case["format"])
    reader = reader.format("kafka").option("kafka.bootstrap.servers", case["addresses"]["kafka"])
    messages = reader.load(subscribe=given["name"], startingOffsets="earliest")
    if case["format"] == "binary":
        return messages.select("value").toDF(*case["columns"])
    if case["format"] == "json":
        record = F.from_json(F.col("value").cast("string"), schema_of(case["columns"]))
    elif case["format"] == "protobuf":
        body = F.expr(f"substring(value, {_AFTER_SCHEMA_ID + 1})")
        record = from_protobuf(body, **_message(case))
    else:
        record = from_avro(F.expr(f"substring(value, {_AFTER_SCHEMA_ID})"), _AVRO)
    return messages.select(record.alias("v")).select("v.*")


def _write(rows, case, run):
    sink, addresses = case["sink"], case["addresses"]
    if sink in ("files", "delta"):
        writer = rows.writeStream.format(case["format"] if sink == "files" else sink)
        return writer.options(path=run.out, **_options(case)).partitionBy(*case["partition_by"])
    if sink == "kafka":
        record = F.struct(*rows.columns)
        values = {"json": F.to_json(record), "avro": to_avro(record, _AVRO), "binary": rows[0]}
        if case["format"] == "protobuf":
            values["protobuf"] = to_protobuf(record, **_message(case))
        writer = rows.select(values[case["format"]].alias("value")).writeStream.format(sink)
        servers = {"kafka.bootstrap.servers": addresses["kafka"]}
        return writer.options(topic=run.name, **servers, **_PRODUCER)
    if sink == "postgres":
        url = f"jdbc:postgresql://127.0.0.1:{addresses['postgres']}/postgres"
        login = {key: os.environ[f"POSTGRES_{key.upper()}"] for key in ("user", "password")}
        return rows.writeStream.format("jdbc").options(url=url, dbtable=run.name, **login)
    return rows.writeStream.format(sink).queryName(run.name)
