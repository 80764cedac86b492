"""One source's table: checking it, and logging its rows in the checkpoint as blocks of text."""

import hashlib

import pyarrow as pa
from zlib_ng import zlib_ng

from tailrace.checkpoint.blobs import unique_name
from tailrace.checkpoint.records import Blob, Json
from tailrace.connectors.columns import find_name
from tailrace.connectors.outbox import stream_bytes
from tailrace.connectors.postgres.capture.messages import changes_in
from tailrace.connectors.postgres.catalog import PgTable, describe
from tailrace.connectors.postgres.copy_out import copied
from tailrace.connectors.postgres.server import Connection, quoted
from tailrace.connectors.protocols.sources import SourceContext
from tailrace.connectors.relational.origin import BLOCK_BYTES
from tailrace.datatypes.changes import TRUNCATED
from tailrace.datatypes.ddl import parse_schema
from tailrace.errors import Refused, suggest
from tailrace.spec.connectors.postgres import PostgresSource, name_parts

IS_ARRAY, IS_BYTES = b"array", b"bytea"
"""Keys of a column's metadata in a block."""
# For the table and each partition, the columns that a delete's message has. Null means all.
_IDENTITIES = """
SELECT c.oid::regclass::text, CASE WHEN relreplident <> 'f' THEN ARRAY(
    SELECT attname::text FROM pg_catalog.pg_index JOIN pg_catalog.pg_attribute
      ON attrelid = indrelid AND attnum = ANY (indkey[0:indnkeyatts - 1])
    WHERE indrelid = c.oid AND indimmediate
      AND (relreplident = 'd' AND indisprimary OR relreplident = 'i' AND indisreplident)) END
FROM pg_catalog.pg_class c
WHERE c.oid = %(t)s::regclass OR c.oid IN (SELECT relid FROM pg_partition_tree(%(t)s::regclass))"""
# All that can alter the rows, or which of their changes are sent, without sending a change.
_SIGNATURE = """
SELECT concat_ws(' ', c.oid, relreplident,
  ARRAY(SELECT (attnum, atttypid, atttypmod) FROM pg_catalog.pg_attribute
    WHERE attrelid = c.oid AND attname = ANY (%(columns)s) ORDER BY attnum),
  (SELECT (p.oid, pubinsert, pubupdate, pubdelete, pubtruncate, r.oid)
    FROM pg_catalog.pg_publication p LEFT JOIN pg_catalog.pg_publication_rel r
      ON prpubid = p.oid AND prrelid = c.oid WHERE pubname = %(publication)s),
  CASE WHEN relkind = 'p' THEN
    ARRAY(SELECT pg_relation_filenode(relid) FROM pg_partition_tree(c.oid) ORDER BY 1) END)
FROM pg_catalog.pg_class c WHERE c.oid = to_regclass(%(table)s)"""
_IS_PUBLISHED = """
SELECT 1 FROM pg_catalog.pg_publication JOIN pg_catalog.pg_publication_tables t USING (pubname)
WHERE (pubname, schemaname, tablename) = (%s, %s, %s) AND to_jsonb(t) ->> 'rowfilter' IS NULL
  AND pubinsert AND pubupdate AND pubdelete AND pubtruncate"""


def found_table(control: Connection, options: PostgresSource) -> PgTable:
    table = describe(control, quoted(*name_parts(options.table)))
    if not (table and table.is_durable):
        raise Refused(
            f"PostgreSQL has no table {options.table} whose changes it logs. Check the name. It "
            "cannot be a view, or a foreign or unlogged table."
        )
    return table


class CapturedTable:
    def __init__(self, context: SourceContext) -> None:
        self.context, self.options = context, context.spec.options_as(PostgresSource)
        self.folder = f"changes/{context.spec.name.lower()}"
        self.position: Json = {}
        self._names = [field.name for field in parse_schema(context.spec.columns or "")]
        self._messages, self._count = bytearray(), 0
        self.blocks: list[Blob] = []
        self.records = self.size_bytes = 0

    def check(self, control: Connection) -> None:
        """Refuses a table whose changes could not be applied. Publishing one without a replica
        identity would even make its own updates fail."""
        self.table = table = found_table(control, self.options)
        self._columns = {name: self._column(name) for name in self._names}
        key = {self._column(name) for name in self.context.spec.primary_key}
        if frozenset(key) not in table.unique_keys:
            keys = " or ".join(f"[{', '.join(sorted(each))}]" for each in table.unique_keys)
            raise Refused(
                f"The primaryKey of the source {self.context.spec.name} must be a unique key of "
                f"{self.options.table} that is not deferrable. "
                + (f"Set it to {keys}." if keys else "Give the table a primary key.")
            )
        for name, identity in control.execute(_IDENTITIES, {"t": table.sql}):
            if identity is not None and not key.issubset(identity):
                raise Refused(
                    f"PostgreSQL would not say which row of {name} is deleted. Make the key its "
                    f"primary key, or run: ALTER TABLE {name} REPLICA IDENTITY FULL"
                )
        names = self.options.publication, table.schema, table.name
        if names[0] and not control.execute(_IS_PUBLISHED, names).fetchone():
            raise Refused(
                f"The publication {names[0]} must have all changes of all rows of {table.sql}, "
                "under that name. Add the table to it, or leave publication out."
            )
        [(self.oid,)] = control.execute("SELECT %s::regclass::oid", [table.sql])

    @property
    def own_rows(self) -> str:
        """The table as SQL, without those that inherit from it."""
        return self.table.sql if self.table.is_partitioned else f"ONLY {self.table.sql}"

    def signature(self, control: Connection, publication: str) -> str:
        values = {"table": self.table.sql, "columns": list(self._columns.values())}
        found = control.execute(_SIGNATURE, values | {"publication": publication}).fetchone()
        return hashlib.sha256(repr(found).encode()).hexdigest()[:16]

    def copy_rows(self, control: Connection) -> None:
        self.truncate()
        query = f"SELECT {', '.join(map(quoted, self._columns.values()))} FROM {self.own_rows}"
        for _, texts in copied(control, query, len(self._names)):
            self._log(dict(zip(self._names, texts.columns, strict=True)))

    def add(self, message: memoryview) -> None:
        self._messages += message
        self._count += 1
        if len(self._messages) >= BLOCK_BYTES:
            self.flush()

    def change_columns(self, names: list[str]) -> None:
        self.flush()
        self._sent = names

    def truncate(self) -> None:
        self.flush()
        nothing = dict.fromkeys(self._names, pa.nulls(1, pa.string()))
        self._log(nothing | {TRUNCATED.name: pa.array([True])})

    def flush(self) -> None:
        if self._count:
            self._log(changes_in(self._messages, self._count, self._sent, self._columns))
            self._messages, self._count = bytearray(), 0

    def discard(self) -> None:
        """Forgets what has been read for the next batch."""
        self._messages, self.blocks = bytearray(), []
        self._count = self.records = self.size_bytes = 0

    def _column(self, name: str) -> str:
        columns = self.table.columns
        if (found := find_name(name, columns)) is None:
            raise Refused(f"{self.options.table} has no column {name}.{suggest(name, columns)}")
        if columns[found].is_computed:
            raise Refused(
                f"PostgreSQL does not send the generated column {name}. Leave it out of the "
                "schema, and compute it in the query."
            )
        return found

    def _log(self, columns: dict[str, pa.Array]) -> None:
        fields = [pa.field(name, values.type) for name, values in columns.items()]
        for n, name in enumerate(self._columns.values()):
            kind = self.table.columns[name].type
            marks = {IS_ARRAY: kind.is_array, IS_BYTES: kind.base == "bytea"}
            fields[n] = fields[n].with_metadata({mark: "" for mark in marks if marks[mark]})
        data = stream_bytes(rows := pa.table(columns, pa.schema(fields)))
        blob = Blob(f"{self.folder}/{unique_name(0)}", len(data), zlib_ng.crc32(data))
        self.context.checkpoint.put(blob.key, data)
        self.blocks.append(blob)
        self.records += rows.num_rows
        self.size_bytes += rows.nbytes
