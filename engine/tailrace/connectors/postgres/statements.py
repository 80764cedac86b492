"""The statements that put one batch's lines into a table, inside a transaction."""

import zlib
from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.postgres.catalog import PgTable
from tailrace.connectors.postgres.server import Connection, quoted


def load(
    connection: Connection,
    table: PgTable,
    columns: Sequence[str],
    key: Sequence[str],
    lines: Iterable[pa.Table],
) -> None:
    names = ", ".join(map(quoted, columns))
    if not (key or table.has_row_security):  # COPY cannot apply row security.
        _copy(connection, f"{table.sql} ({names})", lines)
        return
    types = (table.columns[name].type.spelling for name in columns)
    definition = ", ".join(f"c{n} {spelling}" for n, spelling in enumerate(types))
    # Kept for the session, because a new one for each batch would bloat the catalog.
    stage = f"pg_temp.tailrace_{zlib.crc32(definition.encode()):08x}"
    connection.execute(
        f"CREATE TEMPORARY TABLE IF NOT EXISTS {stage} (place bigserial, {definition}) "
        "ON COMMIT DELETE ROWS"
    )
    staged = {quoted(name): f"c{n}" for n, name in enumerate(columns)}
    values = ", ".join(staged.values())
    _copy(connection, f"{stage} ({values})", lines)
    if not key:
        connection.execute(f"INSERT INTO {table.sql} ({names}) SELECT {values} FROM {stage}")
        return
    keys = {name: staged.pop(name) for name in map(quoted, key)}
    if not table.unique_keys.get(frozenset(key)):
        _update_null_keys(connection, table, stage, keys, staged)
    changes = ", ".join(f"{name} = excluded.{name}" for name in staged)
    connection.execute(
        f"INSERT INTO {table.sql} AS t ({names}) SELECT {values} FROM {_last(stage, keys)} s "
        f"ON CONFLICT ({', '.join(keys)}) DO {f'UPDATE SET {changes}' if changes else 'NOTHING'}"
    )


def _copy(connection: Connection, into: str, lines: Iterable[pa.Table]) -> None:
    with connection.cursor().copy(f"COPY {into} FROM STDIN") as copy:
        for chunk in (chunk for table in lines for chunk in table[0].chunks if len(chunk)):
            size = pc.sum(pc.binary_length(chunk)).as_py()
            copy.write(memoryview(chunk.buffers()[2][:size]).cast("B"))


def _last(stage: str, keys: dict[str, str]) -> str:
    """The last row for each key, as the table's own types tell keys apart."""
    names = ", ".join(keys.values())
    return f"(SELECT DISTINCT ON ({names}) * FROM {stage} ORDER BY {names}, place DESC)"


def _update_null_keys(
    connection: Connection, table: PgTable, stage: str, keys: dict[str, str], others: dict[str, str]
) -> None:
    """Updates rows whose keys have nulls. Most indexes never treat those as a conflict."""
    is_null = " OR ".join(f"s.{name} IS NULL" for name in keys.values())
    if not connection.execute(f"SELECT 1 FROM {stage} s WHERE {is_null} LIMIT 1").fetchone():
        return
    # Unlike IS NOT DISTINCT FROM, equality of arrays can be hashed.
    same = " AND ".join(
        f"ARRAY[t.{old}] = ARRAY[s.{new}] AND (t.{old} IS NULL) = (s.{new} IS NULL)"
        for old, new in keys.items()
    )
    match = f"({is_null}) AND ({' OR '.join(f't.{name} IS NULL' for name in keys)}) AND {same}"
    if changes := ", ".join(f"{old} = s.{new}" for old, new in others.items()):
        connection.execute(
            f"UPDATE {table.sql} t SET {changes} FROM {_last(stage, keys)} s WHERE {match}"
        )
    connection.execute(f"DELETE FROM {stage} s USING {table.sql} t WHERE {match}")
