"""The real batch loop and workers in this process, without Ray, on a clock that tests set."""

import json
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pyarrow as pa
from tailrace.datatypes import arrow_schema
from tailrace.driver.loop import BatchLoop
from tailrace.driver.protocol import DriverContext
from tailrace.driver.rebuild.rebuild import Rebuild, needs_rebuild
from tailrace.driver.startup.launch import prepare
from tailrace.driver.startup.preflight import check_takeover
from tailrace.executor.local_pool import LocalPool
from tailrace.monitor.events import Committed, Notice
from tailrace.spec.loader import load_manifest


class Clock:
    def __init__(self):
        self.ahead_s = 0

    def __call__(self):
        return time.time() + self.ahead_s


def launch_of(spec):
    return prepare(load_manifest({"spec": spec}), "unused")


class LocalQuery:
    def __init__(self, launch, executors=2, clock=None):
        self.launch, self.events = launch, []
        self.pool, self.clock = LocalPool(executors), clock or Clock()
        self.wake = lambda: None
        context = DriverContext(
            pool=self.pool,
            clock=self.clock,
            emit=self.events.append,
            start_receiver=lambda given: given.receiver(given),
            wake=lambda: self.wake(),
        )
        self.loop = BatchLoop(launch, context)
        self.pool.work = self.loop.work
        self.loop.recover()

    def drain(self):
        while self.launch.query.spec.trigger.bounded and self.loop.awaits_writer():
            self.clock.ahead_s += 5
        while self.loop.step():
            pass
        return self

    @property
    def batches(self):
        return [event for event in self.events if isinstance(event, Committed)]

    @property
    def progress(self):
        return self.batches[-1].progress

    @property
    def warnings(self):
        return "\n".join(event.message for event in self.events if isinstance(event, Notice))

    def table(self):
        batches = self.batches[-1:] if self.launch.query.spec.shows_whole_result else self.batches
        empty = arrow_schema(self.launch.query.columns).empty_table()
        return pa.concat_tables([empty, *(b.rows for b in batches if b.rows is not None)])

    def rows(self):
        """Sorted, with nulls last."""
        rows = zip(*(column.to_pylist() for column in self.table().columns), strict=True)
        return sorted(rows, key=lambda row: [(value is None, value) for value in row])

    def close(self):
        self.loop.release()
        self.pool.close()


class Project:
    """A folder with an inbox, a checkpoint and, if wanted, an output folder."""

    def __init__(self, root):
        self.root = Path(root)
        self.inbox, self.checkpoint, self.out = (self.root / n for n in ("in", "checkpoint", "out"))
        self.inbox.mkdir(parents=True)
        self._files = 0

    def source(self, schema, name="t", **options):
        return {"name": name, "files": {"path": str(self.inbox)}, "schema": schema, **options}

    def spec(self, sources, sql="SELECT * FROM t", **options):
        return {
            "sources": sources if isinstance(sources, list) else [sources],
            "sql": sql,
            "sink": {"memory": {}},
            "checkpoint": {"location": str(self.checkpoint)},
            **options,
        }

    def file_sink(self, format_name="json", **options):
        return {"files": {"path": str(self.out)}, "format": format_name, **options}

    def add(self, content, name=None, folder=None):
        """Rows as JSON lines, or bytes as they are. The file appears whole."""
        self._files += 1
        if not isinstance(content, bytes):
            content = "".join(f"{json.dumps(row)}\n" for row in content).encode()
        path = (folder or self.inbox) / (name or f"{self._files:05}.json")
        path.parent.mkdir(parents=True, exist_ok=True)
        (self.root / "draft").write_bytes(content)
        return (self.root / "draft").replace(path)

    def written(self):
        return read_json_files(self.out)

    def dead_letters(self):
        return read_json_files(self.checkpoint / "dead-letters")


def read_json_files(folder):
    paths = sorted(folder.glob("**/*.json"))
    return [json.loads(line) for path in paths for line in path.read_bytes().splitlines()]


def replayed(launch, executors=2, clock=None):
    with closing(LocalQuery(launch, executors, clock)) as query:
        return query.drain()


@contextmanager
def running(spec, executors=2, clock=None):
    if needs_rebuild(launch := launch_of(spec)):
        check_takeover(launch)
        for replay in Rebuild(launch).rounds():
            replayed(replay, executors, clock)
    query = LocalQuery(launch, executors, clock)
    try:
        yield query
        query.loop.close()
    finally:
        query.close()


def run(spec, executors=2, clock=None):
    """Process all that is there, and stop."""
    with running(spec, executors, clock) as query:
        return query.drain()


def run_stateless(database, query, rows):
    """What a query with one source, and no steps but decoding, makes of the source's rows."""
    tables = {"input_0": rows}
    for step in query.steps:
        fed = database.run(step.feed, **{name: tables[name] for name in step.feed.reads})
        tables[step.name] = pa.concat_tables(step.program.decode(fed))
    feed = query.sink_plans[0].feed
    return database.run(feed, **{name: tables[name] for name in feed.reads})
