"""Flink SQL as a peer: its jars, and a job in the form that FlinkJobs.java takes."""

from pathlib import Path

from tests.bench.engines import has_time
from tests.support.servers import maven_jars, run_tool

VERSION = "2.3.0"
_MODULES = ["clients", "table-api-java-bridge", "table-planner-loader", "table-runtime"]
_MODULES += ["connector-files", "json", "csv", "parquet"]
_JARS = [
    *(f"org.apache.flink:flink-{module}:{VERSION}" for module in _MODULES),
    "org.apache.flink:flink-connector-kafka:5.0.0-2.2",
    "org.apache.hadoop:hadoop-client-api:3.4.1",
    "org.apache.hadoop:hadoop-client-runtime:3.4.1",
]
_SOURCE = Path(__file__).with_name("FlinkJobs.java")
_JSON = {"format": "json", "json.ignore-parse-errors": "true"}
_PARQUET = {
    "parquet.compression": "SNAPPY",
    "parquet.write.int64.timestamp": "true",
    "parquet.timestamp.time.unit": "micros",
}
# Only aggregates without a window use these.
_MINI_BATCH = {
    "table.exec.mini-batch.enabled": "true",
    "table.exec.mini-batch.allow-latency": "1 s",
    "table.exec.mini-batch.size": "1000000",
    "table.optimizer.agg-phase-strategy": "TWO_PHASE",
}


def install():
    """The class path."""
    jars = maven_jars("flink", _JARS)
    compiled = jars.parent / "FlinkJobs.class"
    if not compiled.exists() or compiled.stat().st_mtime < _SOURCE.stat().st_mtime:
        run_tool("javac", "-proc:none", "-cp", f"{jars}/*", "-d", str(jars.parent), str(_SOURCE))
    return f"{jars.parent}:{jars}/*"


def request(job, cores):
    workload, root = job.workload, job.root
    *views, query = (workload.flink or workload.sql).split(";")
    settings = {
        "execution.target": "remote",
        "rest.address": "127.0.0.1",
        "parallelism.default": str(cores),
        "pipeline.object-reuse": "true",
        "restart-strategy.type": "none",
        "state.backend.type": "hashmap",
        "execution.checkpointing.interval": "10 s",
        "execution.checkpointing.dir": f"file://{root}/checkpoint",
        "table.local-time-zone": "UTC",
    }
    if workload.output_mode != "append":
        sink = {"connector": "print" if workload.is_in_memory else "blackhole"}
    else:
        sink = {"connector": "filesystem", "path": f"{root}/out", "format": workload.sink}
    return {
        "settings": settings | (_MINI_BATCH if workload.output_mode != "append" else {}),
        "lookups": {name: str(next(Path(root, name).iterdir())) for name in workload.tables},
        "statements": [*(_table(job, *stream) for stream in workload.streams.items()), *views],
        "query": query,
        "sink": sink | (_PARQUET if workload.sink == "parquet" else {}),
        "partitionBy": workload.partition_by,
        "printed": f"{root}/rows.csv",
        "printsKinds": workload.sink == "changes",
    }


def _table(job, name, schema):
    columns = schema or "`value` STRING"
    if has_time(schema):
        columns += ", ts AS TO_TIMESTAMP_LTZ(event_time, 3)"
    if job.workload.has_watermark:
        # Flink reads files in any order, so a shorter delay would make rows late.
        columns += ", WATERMARK FOR ts AS ts - INTERVAL '1' DAY"
    options = {"connector": "filesystem", "path": f"{job.root}/{name}"}
    if job.topic:
        options = {
            "connector": "kafka",
            "topic": job.topic,
            "properties.bootstrap.servers": job.brokers,
            "properties.max.poll.records": 10_000,
            "scan.startup.mode": "earliest-offset",
            "scan.bounded.mode": "latest-offset",
        }
    options |= _JSON if schema else {"format": "raw"}
    listed = ", ".join(f"'{key}' = '{value}'" for key, value in options.items())
    return f"CREATE TABLE {name} ({columns}) WITH ({listed})"
