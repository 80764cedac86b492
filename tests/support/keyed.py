"""A keyed sink at its own interface, driven as the engine drives it."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
from tailrace.checkpoint.records import Part
from tailrace.connectors.protocols.sinks import DELETED, SinkContext
from tailrace.connectors.registry import connector_of
from tailrace.datatypes import INTEGER_BITS, arrow_schema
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


def random_value(chance, kind, nulls=0.2, inner_nulls=None):
    """As Arrow takes it. Times are whole milliseconds. `inner_nulls` is for arrays and maps."""
    if chance.random() < nulls:
        return None
    inside = 0.2 if inner_nulls is None else inner_nulls
    if kind.kind == "struct":
        return {f.name: random_value(chance, f.type, 0.2, inner_nulls) for f in kind.fields}
    if kind.is_nested:
        count, item = chance.choice([0, 1, 2, 12]), kind.fields[-1].type
        items = [random_value(chance, item, inside, inner_nulls) for _ in range(count)]
        return items if kind.kind == "array" else [(f"k{n:02}", v) for n, v in enumerate(items)]
    if kind.is_integer:
        return chance.randrange(-(most := 1 << chance.randrange(INTEGER_BITS[kind.kind])), most)
    if kind.kind == "decimal":
        most = 10 ** chance.randint(1, kind.precision)
        return Decimal(f"{chance.randrange(1 - most, most)}e-{kind.scale}")
    time = datetime(2000, 1, 1) + timedelta(milliseconds=chance.randint(-(10**12), 10**12))
    return {
        "boolean": chance.random() < 0.5,
        "float": chance.randint(-999, 999) / 8,
        "double": chance.gauss(0, 1e6),
        "string": "".join(chance.choices("a é\0😀$.", k=chance.randrange(9))),
        "binary": chance.randbytes(chance.randrange(9)),
        "date": time.date(),
        "timestamp": time.replace(tzinfo=UTC),
        "timestamp_ntz": time,
    }[kind.kind]
