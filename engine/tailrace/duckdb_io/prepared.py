"""Statements that are planned once, for the thousands of small steps of continuous mode.

DuckDB plans a statement afresh each time if it scans an Arrow table, which for a few rows costs
several times what running it does. So here the rows come in as the value of a function.
"""

import struct
from collections.abc import Mapping

import pyarrow as pa
from duckdb.func import FunctionNullHandling, PythonUDFType

from tailrace.datatypes import Type
from tailrace.duckdb_io.connections import Cursor
from tailrace.operators.base import Statement

MOST_ROWS = 2048


class PreparedStatements:
    def __init__(self, cursor: Cursor, layouts: Mapping[str, Mapping[int, Type]]) -> None:
        self._connection, self._layouts = cursor.duckdb, layouts
        self._names: dict[tuple[str, frozenset[str]], str] = {}
        self._fed: dict[str, pa.Table] = {}

    def call(
        self, statement: Statement, values: Mapping[str, int], tables: Mapping[str, pa.Table]
    ) -> str:
        """The SQL that runs the statement over these rows. It scans any other tables as usual."""
        for table in tables.keys() - self._fed.keys():
            self._declare(table, tables[table].schema)
        self._fed |= tables
        if (name := self._names.get(known := (statement.sql, frozenset(tables)))) is None:
            name = f"statement_{len(self._names)}"
            fed = ", ".join(
                f"{t} AS (SELECT unnest(rows_of_{t}(0), max_depth := 2))" for t in tables
            )
            self._connection.execute(f"PREPARE {name} AS WITH {fed} FROM ({statement.sql})")
            self._names[known] = name
        arguments = ", ".join(f"{key} := {value}::BIGINT" for key, value in values.items())
        return f"EXECUTE {name}({arguments})" if arguments else f"EXECUTE {name}"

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
