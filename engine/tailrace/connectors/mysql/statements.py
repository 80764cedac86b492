"""The statements that put one batch's literals into a table, inside a transaction.

LOAD DATA LOCAL is not used. Servers have it off, and it turns errors into warnings.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pymysql
from pymysql.constants import ER

from tailrace.connectors.mysql.catalog import MysqlTable
from tailrace.connectors.mysql.server import Connection, code_of, quoted
from tailrace.datatypes import Type
from tailrace.errors import BadInput
from tailrace.formats import pieces
from tailrace.formats.by_column import bytes_of

_STATEMENT_BYTES = 256 << 10
# With a longer list, MariaDB's DELETE stops using the index.
_VALUES_IN_A_LIST = 900
_FAILURE = "(SELECT 1 UNION ALL SELECT 2)"


class Load:
    def __init__(
        self,
        connection: Connection,
        table: MysqlTable,
        columns: Sequence[str],
        kinds: Mapping[str, Type],
    ) -> None:
        self._connection, self._table, self._columns = connection, table, list(columns)
        self._kinds, self._insert = kinds, f"INSERT INTO {table.sql} ({_listed(columns)}) VALUES "
        [(self._most_bytes,)] = connection.rows("SELECT @@max_allowed_packet - 16")

    def append(self, literals: Iterable[pa.Table]) -> None:
        for rows in literals:
            self._run(self._insert, rows.columns, "")

    def upsert(self, key: Sequence[str], literals: Iterable[pa.Table]) -> None:
        """ON DUPLICATE KEY would also update a row that matches in another unique index, or only
        by its collation. So the first assignment fails unless the keys are the same."""
        same = " AND ".join(self._same(name, f"VALUES({quoted(name)})") for name in key)
        first, others = quoted(key[0]), [name for name in self._columns if name not in key]
        changes = [f"{first} = IF(IF({same}, 1, {_FAILURE}), {first}, {first})"]
        changes += [f"{name} = VALUES({name})" for name in map(quoted, others)]
        for rows in literals:
            whole, with_nulls = self._by_nulls(rows, key)
            try:
                self._run(
                    self._insert, whole.columns, f" ON DUPLICATE KEY UPDATE {','.join(changes)}"
                )
            except pymysql.Error as error:
                if code_of(error) != ER.SUBQUERY_NO_1_ROW:
                    raise
                raise self._collision(key) from None
            for row in with_nulls:
                assignments = ", ".join(f"{quoted(n)} = {row[n]}" for n in others or key)
                update = f"UPDATE {self._table.sql} SET {assignments} WHERE {self._match(row, key)}"
                if not self._send(update.encode()):
                    self._send(f"{self._insert}({', '.join(row.values())})".encode())

    def delete(self, literals: Iterable[pa.Table]) -> None:
        key, delete = self._columns, f"DELETE FROM {self._table.sql} WHERE "
        step = _VALUES_IN_A_LIST // len(key)
        for rows in literals:
            whole, with_nulls = self._by_nulls(rows, key)
            for start in range(0, whole.num_rows, step):
                some = whole.slice(start, step).columns
                self._run(f"{delete}({_listed(key)}) IN (", some, ")", list(map(self._cast, key)))
            for row in with_nulls:
                self._send(f"{delete}{self._match(row, key)}".encode())

    def _by_nulls(
        self, rows: pa.Table, key: Sequence[str]
    ) -> tuple[pa.Table, Iterable[dict[str, str]]]:
        """The rows with whole keys, and one by one the others, which no index takes for equal."""
        has_null = reduce(pc.or_, (rows[self._columns.index(name)].is_null() for name in key))
        if not pc.any(has_null).as_py():
            return rows, ()
        batches = rows.filter(has_null).rename_columns(self._columns).to_batches(1000)
        each = (row for batch in batches for row in batch.to_pylist())
        texts = ({name: (v or b"NULL").decode() for name, v in row.items()} for row in each)
        return rows.filter(pc.invert(has_null)), texts

    def _match(self, row: Mapping[str, str], key: Sequence[str]) -> str:
        values = {name: row[name].join(self._cast(name)) for name in key}
        tests = (
            f"{quoted(name)} IS NULL"
            if row[name] == "NULL"
            else f"{quoted(name)} = {value} AND {self._same(name, value)}"
            for name, value in values.items()
        )
        return " AND ".join(tests)

    def _same(self, name: str, value: str) -> str:
        is_text = self._table.columns[name].type.is_text
        exact = "CAST(CONVERT({} USING utf8mb4) AS BINARY)" if is_text else "{}"
        return f"{exact.format(quoted(name))} <=> {exact.format(value)}"

    def _cast(self, name: str) -> tuple[str, str]:
        """What goes around a literal for it to equal the value that the column made of it."""
        column, kind = self._table.columns[name].type, self._kinds.get(name, Type("void"))
        if column.is_text and (kind.is_numeric or kind.kind == "boolean"):
            return "CONCAT(", ")"
        if column.base == "char":
            return "RTRIM(", ")"
        if column.base.endswith("int") and (kind.is_float or kind.scale):
            return "ROUND(", ")"
        if column.base in ("datetime", "timestamp"):
            return "CAST(", f" AS DATETIME({column.width}))"
        if column.base in ("float", "decimal", "date", "binary"):
            sizes = "" if column.base == "float" else ",".join(map(str, column.sizes))
            return "CAST(", f" AS {column.base}{sizes and f'({sizes})'})"
        return "", ""

    def _run(
        self,
        head: str,
        columns: Sequence[pa.ChunkedArray],
        tail: str,
        casts: Sequence[tuple[str, str]] = (),
    ) -> None:
        """Sends the rows as lists between a head and a tail, in statements of a moderate size."""
        if not (count := len(columns[0])):
            return
        parts: list[pieces.Piece] = []
        for n, column in enumerate(columns):
            before, after = map(str.encode, casts[n]) if casts else (b"", b"")
            parts += [
                b"," if n else b"(",
                before,
                column.combine_chunks().fill_null(b"NULL"),
                after,
            ]
        data, ends = bytes_of(pieces.joined([*parts, b"),"], count))
        size, start = min(_STATEMENT_BYTES, self._most_bytes // 2), 0
        while start < count:
            end = max(start + 1, int(np.searchsorted(ends, int(ends[start]) + size, "right")) - 1)
            self._send(head.encode() + data[ends[start] : ends[end] - 1].tobytes() + tail.encode())
            start = end

    def _send(self, statement: bytes) -> int:
        """Returns the number of rows that it matched."""
        if len(statement) > self._most_bytes:  # The server would hang up, as in an outage.
            raise BadInput(
                f"A row for {self._table.name} takes {len(statement):,} bytes as SQL, which is "
                "over the server's max_allowed_packet. The batch was not committed. Raise it.",
                detail="",
            )
        return int(self._connection.query(statement))

    def _collision(self, key: Sequence[str]) -> BadInput:
        return BadInput(
            f"A row for {self._table.name} would replace one with another key ({', '.join(key)}). "
            "Either the two match in another unique index, or the key's collation ignores how they "
            "differ, such as in letter case. The batch was not committed. Give the key a binary "
            "collation, drop the other index, or make such keys equal in the query.",
            detail="",
        )


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(quoted, names))
