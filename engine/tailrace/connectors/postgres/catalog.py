"""What PostgreSQL's catalog says of a table and of types."""

from dataclasses import dataclass

from tailrace.connectors.postgres.server import Connection, quoted
from tailrace.connectors.relational.catalog import Column, Table

# Down from a domain or an array to the type that values are parsed as.
_BASE_TYPE = """LATERAL (
  WITH RECURSIVE step(id, modifier, is_array, depth) AS (
    SELECT a.atttypid, a.atttypmod, false, 0
    UNION ALL
    SELECT CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.typelem END,
      CASE t.typtype WHEN 'd' THEN t.typtypmod ELSE modifier END,
      is_array OR t.typtype <> 'd', depth + 1
    FROM step JOIN pg_catalog.pg_type t ON t.oid = id WHERE t.typtype = 'd' OR t.typcategory = 'A')
  SELECT pg_catalog.format_type(a.atttypid, a.atttypmod) AS spelling,
    CASE WHEN id < 16384 THEN t.typname::text ELSE '' END AS base, modifier, is_array
  FROM step JOIN pg_catalog.pg_type t ON t.oid = id ORDER BY depth DESC LIMIT 1) b"""
_COLUMNS = f"""
SELECT attname, b.*, attgenerated <> '' OR attidentity = 'a',
  attnotnull AND NOT atthasdef AND attidentity = '', attgenerated <> ''
FROM pg_catalog.pg_attribute a, {_BASE_TYPE}
WHERE attrelid = %s AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
_TYPES = f"""
SELECT b.* FROM unnest(%s::oid[], %s::int[]) WITH ORDINALITY a(atttypid, atttypmod, n), {_BASE_TYPE}
ORDER BY n"""
_TABLE = """
SELECT c.oid, nspname, relname, relkind IN ('r', 'p') AND relpersistence = 'p',
  relkind = 'p', relkind IN ('r', 'p') AND NOT (relrowsecurity OR relhasrules)
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
WHERE c.oid = to_regclass(%s)"""
# Read through JSON, because indnullsnotdistinct is new in PostgreSQL 15.
_UNIQUE_KEYS = """
SELECT ARRAY(SELECT attname::text FROM pg_catalog.pg_attribute
    WHERE attrelid = indrelid AND attnum = ANY (indkey[0:indnkeyatts - 1])),
  coalesce(to_jsonb(i) ->> 'indnullsnotdistinct', 'false')::boolean AS nulls_match
FROM pg_catalog.pg_index i
WHERE indrelid = %s AND indisunique AND indisvalid AND indimmediate AND indpred IS NULL
  AND indexprs IS NULL
ORDER BY nulls_match"""
_LACKING_IDENTITY = """
SELECT c.oid::regclass::text FROM pg_catalog.pg_class c
WHERE c.oid = ANY (ARRAY(SELECT relid FROM pg_partition_tree(%(t)s::regclass)) || %(t)s::regclass)
  AND relkind = 'r' AND relreplident IN ('d', 'n')
  AND NOT EXISTS (
    SELECT FROM pg_catalog.pg_index WHERE indrelid = c.oid AND indisprimary AND relreplident = 'd')
  AND EXISTS (
    SELECT FROM pg_catalog.pg_publication, pg_get_publication_tables(pubname::text) published
    WHERE (pubupdate OR pubdelete) AND published.relid IN (c.oid, %(t)s::regclass))"""


@dataclass(frozen=True)
class PgType:
    spelling: str
    base: str
    """The built-in type of a value or an element, such as `int4`. Empty for other types."""
    modifier: int
    is_array: bool

    @property
    def digits(self) -> tuple[int, int] | None:
        """A numeric's precision and scale, if it has them. The scale may be negative."""
        packed = self.modifier - 4
        return (packed >> 16, ((packed & 0x7FF) ^ 0x400) - 0x400) if packed >= 0 else None

    @property
    def width(self) -> int | None:
        if self.modifier >= 0 and self.base in ("varchar", "bpchar"):
            return self.modifier - 4
        return self.modifier if self.modifier >= 0 and self.base.startswith("timestamp") else None


@dataclass(frozen=True, kw_only=True)
class PgTable(Table[PgType]):
    is_partitioned: bool
    takes_copy: bool
    """COPY knows nothing of views, rules and row security."""


def describe(connection: Connection, name: str) -> PgTable | None:
    if not (found := connection.execute(_TABLE, [name]).fetchone()):
        return None
    oid, schema, table, is_durable, is_partitioned, takes_copy = found
    columns, keys = (connection.execute(query, [oid]) for query in (_COLUMNS, _UNIQUE_KEYS))
    return PgTable(
        schema=schema,
        name=table,
        sql=quoted(schema, table),
        is_durable=is_durable,
        is_partitioned=is_partitioned,
        takes_copy=takes_copy,
        columns={row[0]: Column(PgType(*row[1:5]), *row[5:]) for row in columns},
        unique_keys={frozenset(names): nulls_match for names, nulls_match in keys},
    )


def tables_without_replica_identity(connection: Connection, table: PgTable) -> list[str]:
    """The SQL names of the table or partitions that are published but have no replica identity."""
    return [name for (name,) in connection.execute(_LACKING_IDENTITY, {"t": table.sql})]


def describe_types(connection: Connection, oids: list[int], modifiers: list[int]) -> list[PgType]:
    return [PgType(*row) for row in connection.execute(_TYPES, [oids, modifiers])]
