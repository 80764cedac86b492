"""The least that any engine must do: decode the ad events, or take them from Kafka."""

import multiprocessing
import os
import statistics
import time
from contextlib import closing, contextmanager
from pathlib import Path

import duckdb
import pyarrow.json
from confluent_kafka import Consumer, TopicPartition
from tailrace.datatypes import arrow_schema
from tailrace.datatypes.ddl import parse_schema
from tailrace.formats import Request, file_format

from tests.bench.data import PARTITIONS
from tests.bench.trial import Failed
from tests.bench.workload import NEEDED, SCHEMA, TOPIC

_RUNS = 3
_FIELDS = tuple(parse_schema(NEEDED))


def _duckdb(paths):
    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as database:
        database.execute("SET enable_progress_bar = false")
        columns = {field.name: field.type.duckdb() for field in _FIELDS}
        rows = database.read_json(paths, columns=columns, format="newline_delimited")
        return min(rows.aggregate(", ".join(f"count({name})" for name in columns)).fetchall()[0])


def _arrow(paths):
    reading = pyarrow.json.ReadOptions(use_threads=False)
    parsing = pyarrow.json.ParseOptions(arrow_schema(_FIELDS), unexpected_field_behavior="ignore")
    return sum(len(pyarrow.json.read_json(path, reading, parsing)) for path in paths)


def _own(paths):
    decoder = file_format("json", Request(fields=_FIELDS, schema=tuple(parse_schema(SCHEMA))))
    rows = 0
    for path in paths:
        with Path(path).open("rb") as file:
            rows += sum(len(chunk.table) for chunk in decoder.read(file, 0, path))
    return rows


DECODERS = {"Tailrace's decoder": _own, "DuckDB": _duckdb, "pyarrow.json": _arrow}


def _consume(share):
    brokers, partitions = share
    settings = {"group.id": "bare", "enable.auto.commit": False, "fetch.queue.backoff.ms": 10}
    settings |= {"bootstrap.servers": brokers, "fetch.wait.max.ms": 10}
    with closing(Consumer(settings)) as consumer:
        starts = [TopicPartition(TOPIC, partition, 0) for partition in partitions]
        total, rows = sum(consumer.get_watermark_offsets(start)[1] for start in starts), 0
        consumer.assign(starts)
        while rows < total:
            rows += len([each.value() for each in consumer.consume(min(1000, total - rows), 1)])
    return rows


@contextmanager
def _processes(cores):
    context = multiprocessing.get_context("spawn")
    with context.Pool(len(cores), os.sched_setaffinity, (0, cores)) as pool:
        pool.map(_own, [[]] * len(cores))
        yield pool


def _timed(pool, work, shares, rows, runs):
    times = []
    for _ in range(runs):
        began = time.perf_counter()
        if (found := sum(pool.map(work, shares))) != rows:
            raise Failed(f"it read {found} rows of {rows}")
        times.append(time.perf_counter() - began)
    return {"seconds": statistics.median(times), "runs": times}


def decode(folder, rows, cores, among=DECODERS, runs=_RUNS):
    """By the decoder that is fastest on one file for each core."""
    paths = sorted(map(str, (folder / "ads").iterdir()))
    shares = [share for n in range(len(cores)) if (share := paths[n :: len(cores)])]
    with _processes(cores) as pool:
        tried = {}
        for name in [*among] * 2:
            began = time.perf_counter()
            pool.map(DECODERS[name], [share[:1] for share in shares])
            tried[name] = time.perf_counter() - began
        best = min(tried, key=tried.get)
        return _timed(pool, DECODERS[best], shares, rows, runs) | {"by": best, "tried": tried}


def consume(brokers, rows, cores):
    shares = [(brokers, range(n, PARTITIONS, len(cores))) for n in range(len(cores))]
    with _processes(cores) as pool:
        return _timed(pool, _consume, shares, rows, _RUNS) | {"by": "confluent-kafka"}
