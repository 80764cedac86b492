"""The statements that put one batch's lines into a table, inside a transaction."""

import zlib
from collections.abc import Iterable, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.postgres.catalog import PgTable
from tailrace.connectors.postgres.server import Connection, quoted
from tailrace.formats.by_column import bytes_of

_MAY_STAGE = "SELECT 1 WHERE has_database_privilege(current_database(), 'TEMPORARY')"
_ROWS_IN_A_STATEMENT = 1000


class Load:
    def __init__(
        self, connection: Connection, table: PgTable, casts: Mapping[str, str | None]
    ) -> None:
        """`casts` has the lines' columns, each with the type to read it as, if not its own."""
        self._connection, self._table, self._casts = connection, table, casts
        self._into = f"{table.sql} ({', '.join(map(quoted, casts))})"
        self._staged = {name: f"c{n}" for n, name in enumerate(casts)}
        self._values = ", ".join(self._staged.values())

    def append(self, lines: Iterable[pa.Table]) -> None:
        if self._table.takes_copy and not any(self._casts.values()):
            self._copy(self._into, lines)
        elif self._connection.execute(_MAY_STAGE).fetchone():
            stage = self._stage("rows", lines)
            self._connection.execute(f"INSERT INTO {self._into} SELECT {self._values} FROM {stage}")
        else:
            for table in lines:
                for batch in table.to_batches(_ROWS_IN_A_STATEMENT):
                    values = self._literals(batch[0])
                    self._connection.execute(f"INSERT INTO {self._into} VALUES {values}")

    def upsert(self, key: Sequence[str], lines: Iterable[pa.Table]) -> None:
        table, stage = self._table, self._stage("changes", lines, "place bigserial")
        keys = self._as_stored(key)
        others = {quoted(name): value for name, value in self._staged.items() if name not in key}
        # The last row for each key, as the table's own types tell keys apart.
        order = ", ".join(keys.values())
        last = f"(SELECT DISTINCT ON ({order}) * FROM {stage} s ORDER BY {order}, place DESC) s"
        # Most indexes never treat a key with a null as a conflict.
        if not table.unique_keys.get(frozenset(key)) and (match := self._null_match(stage, keys)):
            if changes := ", ".join(f"{old} = s.{new}" for old, new in others.items()):
                update = f"UPDATE {table.sql} t SET {changes} FROM {last} WHERE {match}"
                self._connection.execute(update)
            self._connection.execute(f"DELETE FROM {stage} s USING {table.sql} t WHERE {match}")
        changes = ", ".join(f"{name} = excluded.{name}" for name in others)
        action = f"UPDATE SET {changes}" if changes else "NOTHING"
        self._connection.execute(
            f"INSERT INTO {self._into} SELECT {self._values} FROM {last} "
            f"ON CONFLICT ({', '.join(keys)}) DO {action}"
        )

    def delete(self, lines: Iterable[pa.Table]) -> None:
        stage, keys = self._stage("deletes", lines), self._as_stored(list(self._casts))
        equal = " AND ".join(f"t.{old} = {new}" for old, new in keys.items())
        for match in filter(None, [equal, self._null_match(stage, keys)]):
            delete = f"DELETE FROM {self._table.sql} t USING {stage} s WHERE {match}"
            self._connection.execute(delete)

    def _stage(self, role: str, lines: Iterable[pa.Table], *more_columns: str) -> str:
        """Copies the lines to a temporary table, and returns its name."""
        types = (cast or self._own_type(name) for name, cast in self._casts.items())
        columns = map(" ".join, zip(self._staged.values(), types, strict=True))
        definition = ", ".join([*more_columns, *columns])
        # Kept for the session, because a new one for each batch would bloat the catalog.
        stage = f"pg_temp.tailrace_{role}_{zlib.crc32(definition.encode()):08x}"
        self._connection.execute(
            f"CREATE TEMPORARY TABLE IF NOT EXISTS {stage} ({definition}) ON COMMIT DELETE ROWS"
        )
        self._copy(f"{stage} ({self._values})", lines)
        return stage

    def _copy(self, into: str, lines: Iterable[pa.Table]) -> None:
        with self._connection.cursor().copy(f"COPY {into} FROM STDIN") as copy:
            for chunk in (chunk for table in lines for chunk in table[0].chunks if len(chunk)):
                copy.write(bytes_of(chunk)[0].data)

    def _literals(self, lines: pa.Array) -> str:
        """The lines as rows of VALUES. COPY's escapes are also those of an E'' string."""
        texts = pc.replace_substring(pc.utf8_rtrim(lines, "\n"), "'", "''")
        fields, items = pc.split_pattern(texts, "\t"), []
        for n, cast in enumerate(self._casts.values()):
            text, end = pc.list_element(fields, n), f"'::{cast}" if cast else "'"
            literal = pc.binary_join_element_wise("E'", text, end, "")
            items.append(pc.if_else(pc.equal(text, r"\N"), "NULL", literal))
        rows = pc.binary_join_element_wise("(", pc.binary_join_element_wise(*items, ","), "),", "")
        return bytes_of(rows)[0][:-1].tobytes().decode()

    def _own_type(self, name: str) -> str:
        return self._table.columns[name].type.spelling

    def _as_stored(self, key: Sequence[str]) -> dict[str, str]:
        """By each quoted column, the value that it would get from the stage `s`."""
        return {
            quoted(name): f"s.{self._staged[name]}"
            + (f"::{self._own_type(name)}" if self._casts[name] else "")
            for name in key
        }

    def _null_match(self, stage: str, keys: Mapping[str, str]) -> str | None:
        """The condition for the table `t` to have a staged key with a null, if one is staged."""
        is_null = " OR ".join(f"{value} IS NULL" for value in keys.values())
        any_null = f"SELECT 1 FROM {stage} s WHERE {is_null} LIMIT 1"
        if not self._connection.execute(any_null).fetchone():
            return None
        # Unlike IS NOT DISTINCT FROM, equality of arrays can be hashed.
        same = " AND ".join(
            f"ARRAY[t.{old}] = ARRAY[{new}] AND (t.{old} IS NULL) = ({new} IS NULL)"
            for old, new in keys.items()
        )
        return f"({is_null}) AND ({' OR '.join(f't.{name} IS NULL' for name in keys)}) AND {same}"
