"""Passes small tables through functions, for the many steps of continuous mode.

DuckDB plans a prepared statement again at each run if it scans an Arrow table. For a few rows, that
costs several times as much as running it. With these functions, it is planned once.
"""

import struct
from collections.abc import Mapping

import duckdb
import pyarrow as pa
from duckdb.func import FunctionNullHandling, PythonUDFType

from tailrace.datatypes import Type

MOST_ROWS = 2048


class TableFunctions:
    def __init__(
        self, connection: duckdb.DuckDBPyConnection, layouts: Mapping[str, Mapping[int, Type]]
    ) -> None:
        self._connection, self._layouts = connection, layouts
        self._fed: dict[str, pa.Table] = {}
        self._texts: dict[tuple[str, frozenset[str]], str] = {}

    def feed(self, sql: str, tables: Mapping[str, pa.Table]) -> str:
        """SQL that runs the statement over these rows. It scans any other tables as usual."""
        for table in tables.keys() - self._fed.keys():
            self._declare(table, tables[table].schema)
        self._fed |= tables
        if (key := (sql, frozenset(tables))) not in self._texts:
            fed = (f"{t} AS (SELECT unnest(rows_of_{t}(0), max_depth := 2))" for t in tables)
            self._texts[key] = f"WITH {', '.join(fed)} FROM ({sql})"
        return self._texts[key]

    def _declare(self, table: str, schema: pa.Schema) -> None:
        def rows(_: pa.Array) -> pa.Array:
            [batch] = self._fed[table].combine_chunks().to_batches() or [nothing]
            offsets = pa.py_buffer(struct.pack("2i", 0, len(batch)))
            children = [batch.to_struct_array()]
            return pa.Array.from_buffers(kind, 1, [None, offsets], children=children)

        nothing = pa.RecordBatch.from_pylist([], schema)
        kind = pa.list_(pa.struct(schema))

        fields = ", ".join(
            f"f{n} {each.duckdb()}" for n, each in sorted(self._layouts[table].items())
        )
        self._connection.create_function(
            f"rows_of_{table}",
            rows,
            [self._connection.sqltype("INTEGER")],
            self._connection.sqltype(f"STRUCT({fields or 'f0 TINYINT'})[]"),
            type=PythonUDFType.ARROW,
            null_handling=FunctionNullHandling.SPECIAL,
            side_effects=True,
        )
