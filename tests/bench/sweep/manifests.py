"""Cases as manifests, on the real batch loop and one executor in this process."""

import tempfile
from contextlib import contextmanager
from functools import cache

from tests.bench.sweep import places, python, streams
from tests.bench.sweep.rows import SCHEMA, schema_of
from tests.bench.sweep.timing import least, timed
from tests.support import local


def spec_of(folder, sql, zone="UTC", checkpoint="unused"):
    source = {"name": "t", "files": {"path": folder}, "format": "parquet", "schema": SCHEMA}
    return {
        "sources": [source],
        "sql": sql,
        "timeZone": zone,
        "outputMode": "complete",
        "sink": {"memory": {}},
        "checkpoint": {"location": checkpoint},
    }


def time_sql(folder, runs, case):
    return {
        "baseline": _baseline(folder, runs, case["baseline"]),
        **least([_drain(folder, case["sql"], case["zone"]) for _ in range(runs)]),
    }


@cache
def _baseline(folder, runs, sql):
    return least([_drain(folder, sql, "UTC") for _ in range(runs + 1)])


def _drain(folder, sql, zone):
    with (
        tempfile.TemporaryDirectory() as checkpoint,
        local.running(spec_of(folder, sql, zone, checkpoint), executors=1) as query,
    ):
        return timed(query.drain)


def time_stream(folder, runs, case):
    """The first run warms the engine up."""
    times = []
    for _ in range(runs + 1):
        with places.fresh_run(folder, case) as run:
            times.append(_run(case, run))
    return least(times[1:])


@contextmanager
def written(folder, case):
    """The input of a case that reads."""
    with places.fresh_run(folder, case) as run:
        _run(case | {"reads": False}, run)
        yield {"out": run.out, "name": run.name}


def _run(case, run):
    with local.running(_stream_spec(case, run), executors=1) as query:
        return timed(query.drain)


def _stream_spec(case, run):
    sql = f"SELECT {', '.join(case['columns'])} FROM t"
    spec = spec_of(run.folder, sql, checkpoint=run.checkpoint)
    spec["trigger"] = {"availableNow": True}
    if case["reads"]:
        summary = f"SELECT {', '.join(streams.summary(case))} FROM t"
        if case["format"] == "debezium":
            source = _source(case) | {"primaryKey": ["id"]}
            summary = f"SELECT {', '.join(f'count({each})' for each in case['columns'])} FROM t"
            return spec | {"sources": [source], "sql": summary, "outputMode": "changes"}
        return spec | {"sources": [_source(case)], "sql": summary}
    if kind := case.get("kind"):
        where = {"module": python.__name__, "attribute": kind}
        spec["functions"] = [{"name": "f", "kind": kind, "returns": "BIGINT", **where}]
        spec["sql"] = f"SELECT id, f(title, code) AS v FROM ({sql})"
    return spec | {"outputMode": "append", "sink": _sink(case, run)}


def _source(case):
    source = {"name": "t", "schema": schema_of(case["columns"]), **_encoding(case)}
    if case["sink"] == "files":
        return source | {"files": {"path": case["input"]["out"]}}
    topics = {"topics": [case["input"]["name"]], "startingOffsets": "earliest"}
    return source | {"kafka": _kafka(case) | topics}


def _sink(case, run):
    match name := case["sink"]:
        case "files":
            files = {"path": run.out, "partitionBy": case["partition_by"]}
            return {name: files, **_encoding(case)}
        case "kafka":
            return {name: _kafka(case) | {"topic": run.name}, **_encoding(case)}
        case "delta":
            return {name: {"path": run.out}}
        case "postgres":
            server = {"host": "127.0.0.1", "port": case["addresses"][name], "database": name}
            return {name: server | {"table": run.name}}
    return {name: {}}


def _encoding(case):
    return {"format": case["format"]} | (
        {"csv": {"header": False}} if case["format"] == "csv" else {}
    )


def _kafka(case):
    options = {"bootstrapServers": case["addresses"]["kafka"]}
    if "registry" in case["servers"]:
        options["schemaRegistry"] = {"url": case["addresses"]["registry"]}
    return options


TIMERS = {"function": time_sql, "cast": time_sql}
TIMERS |= dict.fromkeys(["format", "sink", "python"], time_stream)
"""By a case's family."""
