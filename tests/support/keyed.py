"""A keyed sink at its own interface, driven as the engine drives it."""

from dataclasses import replace

import pyarrow as pa
from tailrace.checkpoint.records import Part
from tailrace.connectors.protocols.sinks import DELETED, SinkContext
from tailrace.connectors.registry import connector_of
from tailrace.datatypes import arrow_schema
from tailrace.datatypes.ddl import parse_schema
from tailrace.spec.sinks import Sink
from tailrace.storage import Storage


class Driven:
    """`sink` is as in a manifest. In the mode `changes`, a row ends with whether it is deleted."""

    def __init__(self, folder, sink, schema, mode="append", key=(), **more):
        storage = Storage(folder)
        self.context = SinkContext(
            spec=Sink.model_validate(sink),
            columns=parse_schema(schema),
            output_mode=mode,
            storage=storage,
            key=tuple(key),
            query_id="query",
            checkpoint=storage.open(str(folder / "checkpoint")),
            **more,
        )
        self.connector, self.batch = connector_of(self.context), 0
        self.connector.check(self.context)
        self.driver = self.new_driver()

    def new_driver(self):
        sink = self.connector.sink(replace(self.context))
        sink.recover()
        return sink

    def commit(self, *tasks):
        """Each task is a list of rows. Returns a function in which the executors publish."""
        batch = self.batch = self.batch + 1
        executors, staged = [self.connector.sink(self.context) for _ in tasks], []
        for task, (executor, rows) in enumerate(zip(executors, tasks, strict=True)):
            writer = executor.writer(batch, task)
            if rows:
                writer.write(self._table(rows))
            staged += [each.model_copy(update={"executor": task}) for each in writer.finish()]
        self.driver.prepare(batch, staged)
        parts = self.parts = [Part.model_validate_json(each.model_dump_json()) for each in staged]
        return lambda: [executors[part.executor].publish(batch, [part]) for part in parts]

    def write(self, *tasks):
        self.commit(*tasks)()

    def replay(self):
        """A new driver publishes the last batch."""
        self.driver = self.new_driver()
        self.driver.publish(self.batch, self.parts)

    def _table(self, rows):
        schema = arrow_schema(self.context.columns)
        if self.context.output_mode == "changes":
            schema = schema.append(pa.field(DELETED, pa.bool_()))
        return pa.table(list(map(list, zip(*rows, strict=True))), schema=schema)
