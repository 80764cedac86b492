"""Running a query's statements over Arrow tables, within a memory budget."""

import copy
import re
import sys
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial

import duckdb
import pyarrow as pa

from tailrace.datatypes import Field, Type, arrow_schema, relabel
from tailrace.duckdb_io.bypass import completed, numbered, parts_of
from tailrace.duckdb_io.connections import Connection, Cursor
from tailrace.duckdb_io.errors import query_error
from tailrace.duckdb_io.kernels import Kernel, register_kernel
from tailrace.duckdb_io.maps import as_lists, with_maps
from tailrace.duckdb_io.outputs import finished
from tailrace.duckdb_io.scans import RowStream, StreamScan
from tailrace.duckdb_io.table_functions import MOST_ROWS, TableFunctions
from tailrace.errors import handling_records
from tailrace.operators.base import Bypass, Statement
from tailrace.spec.manifest import State
from tailrace.state.budget import Budget

Layouts = Mapping[str, Mapping[int, Type]]
_Tables = Mapping[str, pa.Table | StreamScan]
_WORTH_BYPASSING_ROWS = MOST_ROWS + 1
_WORTH_RELEASING_BYTES = 1 << 20
_VECTOR_ROWS = 2048
"""DuckDB's vector size. Results are read in batches of this size, because rows may be wide."""
_WHOLE_RESULT_ROWS = 1 << 17
_LONG_ARRAY_ROWS = 64
_MOST_PREPARED_ROWS = 1 << 14
_SAMPLE_KEY = """create_sort_key(struct_pack(
    a := -1::TINYINT, b := -1::SMALLINT, c := -1::INTEGER, d := -1::BIGINT, e := -1.5::FLOAT,
    f := -1.5::DOUBLE, g := -1.5::DECIMAL(4,1), h := -1.5::DECIMAL(9,1), i := -1.5::DECIMAL(18,1),
    j := -1.5::DECIMAL(38,1), k := true, l := 'é', m := unhex('610062'), n := DATE '2024-03-01',
    o := TIMESTAMP '2024-03-01 12:00:00', p := NULL::INTEGER, q := [1, NULL]
), 'ASC NULLS LAST', NULL::VARCHAR, 'ASC NULLS LAST')"""


class Database:
    """A statement reads the held tables and those that are passed with it. Other tables are
    empty."""

    def __init__(
        self, layouts: Layouts, kernels: Mapping[Kernel, str], budget: Budget | None = None
    ) -> None:
        self.budget = budget or Budget.of(State())
        self._connection = Connection.borrow(self.budget.database_bytes)
        self._seen: set[str] = set()
        self._has_join: dict[str, bool] = {}
        self._table_functions: TableFunctions | None = None
        self._is_open = True
        self._functions = list(kernels.values())
        self._layouts = layouts
        self._schemas = {
            name: pa.schema([(f"f{n}", as_lists(layout[n].internal())) for n in sorted(layout)])
            for name, layout in layouts.items()
        }
        self._held: dict[str, pa.Table | StreamScan] = {}
        self.held_bytes: dict[str, int] = {}
        """The size of each held table. A stream of unknown size counts as very large."""
        for kernel, name in kernels.items():
            register_kernel(self._connection.duckdb, name, kernel)

    def prepare_statements(self) -> None:
        """From now on, statements over few rows are planned once and reused."""
        if not self._table_functions:
            self._table_functions = TableFunctions(self._connection.duckdb, self._layouts)

    def hold(self, name: str, rows: pa.Table | RowStream) -> None:
        """Sets a table's rows. They have only the columns in use, in order."""
        self._held[name] = self._scannable(name, rows)
        self.held_bytes[name] = getattr(rows, "nbytes", sys.maxsize)
        for cursor in self._connection.cursors:
            if not cursor.is_busy:
                cursor.clear()  # Otherwise the cursor would keep the old rows alive.

    def run(
        self, statement: Statement, now_ms: int = 0, late_us: int = 0, **given: pa.Table | RowStream
    ) -> pa.Table:
        """The whole result. Use it only if that cannot be much larger than the input."""
        tables = self._tables(statement, given)
        values = _values(statement, now_ms, late_us)
        with (
            self._open(statement, values, tables, given, _WHOLE_RESULT_ROWS) as reader,
            _translating_errors(tables),
        ):
            rows = reader.read_all()
        return finished(statement.outputs, with_maps(rows))

    def stream(
        self, statement: Statement, now_ms: int = 0, late_us: int = 0, **given: pa.Table | RowStream
    ) -> Generator[pa.Table, None, None]:
        """The result in parts of about `budget.part_bytes`. There is at least one, and only the
        last may be empty. Other statements may run while the caller works on a part."""
        with closing(self._parts(statement, now_ms, late_us, given)) as parts:
            for rows in parts:
                yield finished(statement.outputs, with_maps(rows))

    def key_encoding(self) -> str:
        """A fingerprint of how this DuckDB encodes and hashes keys."""
        sql = f"SELECT md5(k) || '-' || hash(k) FROM (SELECT {_SAMPLE_KEY} k)"
        return str(self._connection.free_cursor().duckdb.sql(sql).fetchall()[0][0])

    def close(self) -> None:
        was_open, self._is_open = self._is_open, False
        if was_open and not self._table_functions and self._reset():
            self._connection.give_back()
        elif was_open:
            self._connection.close()

    def _parts(
        self,
        statement: Statement,
        now_ms: int,
        late_us: int,
        given: Mapping[str, pa.Table | RowStream],
    ) -> Generator[pa.Table, None, None]:
        tables = self._tables(statement, given)
        values, bypass = _values(statement, now_ms, late_us), statement.bypass
        if not bypass:
            return self._stream(statement, values, tables, given)
        [name], rest = statement.reads, bypass.rest
        if rest is None:
            return self._passed_on(bypass, name, tables[name])
        if isinstance(rows := tables[name], pa.Table) and len(rows) >= _WORTH_BYPASSING_ROWS:
            return self._completed(bypass, rest, values, rows)
        return self._stream(statement, values, tables, given)

    def _stream(
        self,
        statement: Statement,
        values: dict[str, int],
        tables: _Tables,
        given: Mapping[str, pa.Table | RowStream],
    ) -> Generator[pa.Table, None, None]:
        with self._open(statement, values, tables, given, _VECTOR_ROWS) as reader:
            while True:
                with _translating_errors(tables):
                    rows, is_last = _next_part(reader, self.budget.part_bytes)
                if is_last:
                    break
                yield rows
        yield rows  # The cursor is free by now, so a small result never needs a second one.

    def _passed_on(
        self, bypass: Bypass, name: str, table: pa.Table | StreamScan
    ) -> Generator[pa.Table, None, None]:
        is_empty = True
        for rows in filter(len, [table] if isinstance(table, pa.Table) else table.obj):
            is_empty = False
            whole = rows if rows is table else self._internal(name, rows)
            yield from parts_of(completed(bypass, whole), self.budget.part_bytes)
        if is_empty:
            yield completed(bypass, self._schemas[name].empty_table())

    def _completed(
        self, bypass: Bypass, rest: Statement, values: dict[str, int], rows: pa.Table
    ) -> Generator[pa.Table, None, None]:
        given = {rest.reads[0]: numbered(rows)}
        values = {name: values[name] for name in rest.parameters}
        with closing(self._stream(rest, values, given, given)) as results:
            for result in results:
                yield from parts_of(completed(bypass, rows, result), self.budget.part_bytes)

    def _tables(self, statement: Statement, given: Mapping[str, pa.Table | RowStream]) -> _Tables:
        tables = {name: self._scannable(name, rows) for name, rows in given.items()}
        for name in set(statement.reads) - given.keys():
            if name not in self._held:
                self._held[name] = self._internal(name, self._schemas[name].empty_table())
            tables[name] = self._held[name]
        if statement.builds_long_arrays:
            tables |= {name: _in_small_batches(tables[name]) for name in given or tables}
        return tables

    @contextmanager
    def _open(
        self,
        statement: Statement,
        values: dict[str, int],
        tables: _Tables,
        given: Mapping[str, pa.Table | RowStream],
        batch_rows: int,
    ) -> Iterator[pa.RecordBatchReader]:
        with _translating_errors(tables):
            self._connection.limit_memory(self.budget.database_bytes)
        cursor = self._connection.free_cursor()
        cursor.is_busy = True
        try:
            with _translating_errors(tables):
                is_small = bool(given) and all(_is_small(tables[name]) for name in given)
                reader = self._start(cursor, statement, values, tables, is_small, batch_rows)
            with closing(reader):
                yield reader
        finally:
            cursor.is_busy = False
            with suppress(duckdb.Error):  # An abandoned stream may outlive its database.
                for name in given:
                    if _is_worth_releasing(tables[name]):
                        cursor.unregister(name)

    def _start(
        self,
        cursor: Cursor,
        statement: Statement,
        values: dict[str, int],
        tables: _Tables,
        is_small: bool,
        batch_rows: int,
    ) -> pa.RecordBatchReader:
        """`is_small` says that it is given few rows, so that parsing is much of its cost."""
        if is_small and statement.sql in self._seen:
            rows = self._run_prepared(cursor, statement, values, tables)
            if len(rows) < _MOST_PREPARED_ROWS or not statement.expands_rows:
                return rows.to_reader()
        self._seen.add(statement.sql)
        for name, scanned in tables.items():
            cursor.register(name, scanned)
        cursor.set_caching(not is_small and self._may_cache(cursor, statement, values))
        return cursor.submit(statement.sql, values or None, batch_rows)

    def _run_prepared(
        self, cursor: Cursor, statement: Statement, values: dict[str, int], tables: _Tables
    ) -> pa.Table:
        """DuckDB holds a prepared statement's whole result, so one that may be large gets a
        limit."""
        sql, fed = statement.sql, {}
        is_first = cursor is self._connection.cursors[0]
        if self._table_functions and is_first and not statement.builds_long_arrays:
            fed = {name: rows for name, rows in tables.items() if _is_small(rows)}
            sql = self._table_functions.feed(sql, fed)
        for name in tables.keys() - fed.keys():
            cursor.register(name, tables[name])
        if statement.expands_rows:
            sql = f"FROM ({sql}) LIMIT {_MOST_PREPARED_ROWS}"
        cursor.set_caching(False)
        return cursor.submit(cursor.prepared(sql, values), None, _WHOLE_RESULT_ROWS).read_all()

    def _may_cache(self, cursor: Cursor, statement: Statement, values: dict[str, int]) -> bool:
        if statement.caching != "without joins":
            return statement.caching == "always"
        # DuckDB adds joins of its own, as for a long IN list.
        if statement.sql not in self._has_join:
            plan = cursor.duckdb.execute(f"EXPLAIN {statement.sql}", values or None).fetchall()
            self._has_join[statement.sql] = bool(re.search("(?i)join|cross.product", str(plan)))
        return not self._has_join[statement.sql]

    def _scannable(self, name: str, rows: pa.Table | RowStream) -> pa.Table | StreamScan:
        if isinstance(rows, pa.Table):
            return self._internal(name, rows)
        schema = self._schemas[name] or pa.schema({"f0": pa.int8()})
        return StreamScan(rows, schema, partial(self._internal, name))

    def _internal(self, name: str, rows: pa.Table) -> pa.Table:
        if not (schema := self._schemas[name]):
            return pa.table({"f0": pa.nulls(rows.num_rows, pa.int8())})
        columns = [relabel(c, f.type) for c, f in zip(rows.columns, schema, strict=True)]
        return pa.Table.from_arrays(columns, schema=schema)

    def _reset(self) -> bool:
        """Remove the tables and functions. Says whether the connection can be used again."""
        if any(cursor.is_busy for cursor in self._connection.cursors):
            return False
        try:
            for cursor in self._connection.cursors:
                cursor.clear()
            for name in self._functions:
                self._connection.duckdb.remove_function(name)
        except duckdb.Error:
            return False
        return True


def public_table(rows: pa.Table, fields: Sequence[Field]) -> pa.Table:
    columns = [
        relabel(column, f.type.arrow()) for column, f in zip(rows.columns, fields, strict=True)
    ]
    return pa.Table.from_arrays(columns, schema=arrow_schema(fields))


def _values(statement: Statement, now_ms: int, late_us: int) -> dict[str, int]:
    known = {"now": now_ms * 1000, "late": late_us}
    return {name: known[name] for name in statement.parameters}


def _is_small(rows: pa.Table | StreamScan) -> bool:
    return isinstance(rows, pa.Table) and len(rows) <= MOST_ROWS


def _in_small_batches(rows: pa.Table | StreamScan) -> pa.Table | StreamScan:
    """Splits the input, because DuckDB builds a whole batch's arrays outside its memory limit."""
    if isinstance(rows, pa.Table):
        return pa.Table.from_batches(rows.to_batches(_LONG_ARRAY_ROWS), rows.schema)
    scan = copy.copy(rows)
    scan.batch_rows = _LONG_ARRAY_ROWS
    return scan


def _is_worth_releasing(rows: pa.Table | StreamScan) -> bool:
    return isinstance(rows, StreamScan) or rows.get_total_buffer_size() > _WORTH_RELEASING_BYTES


def _next_part(reader: pa.RecordBatchReader, part_bytes: int) -> tuple[pa.Table, bool]:
    """The next part, and whether it is the last."""
    batches, size = [], 0
    for batch in reader:
        batches.append(batch)
        if (size := size + batch.get_total_buffer_size()) >= part_bytes:
            break
    rows = pa.Table.from_batches(batches, reader.schema)
    return rows.combine_chunks() if len(batches) > 1 else rows, size < part_bytes


@contextmanager
def _translating_errors(tables: _Tables) -> Iterator[None]:
    with handling_records():
        try:
            yield
        except (duckdb.Error, OSError, pa.ArrowException) as error:
            for scan in tables.values():
                if isinstance(scan, StreamScan) and (cause := scan.error):
                    scan.error = None
                    raise cause from None
            raise query_error(error) from None
