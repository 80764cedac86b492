"""A sink that adds each row once, by storing the batch's number in the same transaction."""

from collections.abc import Sequence

from tailrace.checkpoint.records import Part
from tailrace.connectors.outbox import OutboxWriter, read_outbox
from tailrace.connectors.protocols.sinks import Destination, Sink, SinkConnector, SinkContext
from tailrace.errors import Refused

from tailrace_sqlite.database import Database, quoted


def check(destination: Destination) -> None:
    if destination.output_mode != "append":
        raise Refused("sqlite only adds rows. Use outputMode append.")
    database = Database(destination.spec, destination.storage)
    names = ", ".join(quoted(column.name) for column in destination.columns)
    with database.transaction() as connection:
        connection.execute(f"SELECT {names} FROM {database.table} LIMIT 0")


class SqliteSink(Sink):
    def __init__(self, context: SinkContext) -> None:
        self._database, self._checkpoint = (
            Database(context.spec, context.storage),
            context.checkpoint,
        )
        self._owner = f"{context.query_id}/{context.spec.label}"

    def writer(self, batch: int, task: int) -> OutboxWriter:
        return OutboxWriter(self._checkpoint, batch)

    def publish(self, batch: int, parts: Sequence[Part]) -> None:
        with self._database.transaction() as connection:
            connection.execute("BEGIN IMMEDIATE")
            connection.execute("CREATE TABLE IF NOT EXISTS batches (owner PRIMARY KEY, batch)")
            taken = "SELECT 1 FROM batches WHERE owner = ? AND batch >= ?"
            if connection.execute(taken, (self._owner, batch)).fetchone():
                return
            connection.execute("REPLACE INTO batches VALUES (?, ?)", (self._owner, batch))
            for rows in read_outbox(self._checkpoint, parts):
                names, marks = map(quoted, rows.column_names), "?" * rows.num_columns
                connection.executemany(
                    f"INSERT INTO {self._database.table} ({', '.join(names)}) "
                    f"VALUES ({', '.join(marks)})",
                    zip(*rows.to_pydict().values(), strict=True),
                )


SINK = SinkConnector(sink=SqliteSink, check=check)
