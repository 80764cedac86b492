"""One DuckDB connection that runs a query's statements over Arrow tables, and nothing else."""

import inspect
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence

import duckdb
import pyarrow as pa
from duckdb.func import FunctionNullHandling, PythonUDFType

from tailrace import temporary
from tailrace.datatypes import Field, Type, arrow_schema, relabel
from tailrace.duckdb_io.connections import Connection, straight_to_arrow
from tailrace.duckdb_io.prepared import MOST_ROWS, PreparedStatements
from tailrace.errors import QueryError, handling_records
from tailrace.expressions.tree import Kernel
from tailrace.operators.base import Statement
from tailrace.spec.manifest import State
from tailrace.state.budget import Budget

Layouts = Mapping[str, Mapping[int, Type]]
_WORTH_RELEASING_BYTES = 1 << 20
_SAMPLE_KEY = """create_sort_key(struct_pack(
    a := -1::TINYINT, b := -1::SMALLINT, c := -1::INTEGER, d := -1::BIGINT, e := -1.5::FLOAT,
    f := -1.5::DOUBLE, g := -1.5::DECIMAL(4,1), h := -1.5::DECIMAL(9,1), i := -1.5::DECIMAL(18,1),
    j := -1.5::DECIMAL(38,1), k := true, l := 'é', m := unhex('610062'), n := DATE '2024-03-01',
    o := TIMESTAMP '2024-03-01 12:00:00', p := NULL::INTEGER, q := [1, NULL]
), 'ASC NULLS LAST', NULL::VARCHAR, 'ASC NULLS LAST')"""

# For few rows, that copy costs less than parsing the statement again.
warnings.filterwarnings("ignore", "Arrow output on a DB-API result makes an extra copy")


class Database:
    def __init__(
        self, layouts: Layouts, kernels: Mapping[Kernel, str], budget: Budget | None = None
    ) -> None:
        self._borrowed = Connection.borrow((budget or Budget.of(State())).database_bytes)
        self._connection = self._borrowed.duckdb
        self._parsed: dict[str, duckdb.Statement] = {}
        self._has_join: dict[str, bool] = {}
        self._prepared: PreparedStatements | None = None
        self._is_open = True
        self._functions = list(kernels.values())
        self._schemas = {
            name: pa.schema([(f"f{n}", layout[n].internal()) for n in sorted(layout)])
            for name, layout in layouts.items()
        }
        self._held: dict[str, pa.Table] = {}
        self._emptied: set[str] = set()
        self._layouts = layouts
        for kernel, name in kernels.items():
            self._connection.create_function(
                name,
                _callable(kernel),
                [self._connection.sqltype(kind.duckdb()) for kind in kernel.parameters],
                self._connection.sqltype(kernel.result.duckdb()),
                type=PythonUDFType.ARROW,
                null_handling=FunctionNullHandling.SPECIAL,
            )

    def prepare_statements(self) -> None:
        """From now on, for those that are given few rows."""
        self._prepared = self._prepared or PreparedStatements(self._connection, self._layouts)

    def hold(self, name: str, rows: pa.Table) -> None:
        """Give a table its rows, which have the columns in use, in order."""
        self._held[name] = self._internal(name, rows)
        self._connection.register(name, self._held[name])

    @handling_records()
    def run(
        self, statement: Statement, now_ms: int = 0, late_us: int = 0, **given: pa.Table
    ) -> pa.Table:
        """Tables that are neither held nor given are empty."""
        known = {"now": now_ms * 1000, "late": late_us}
        values = {name: known[name] for name in statement.parameters}
        empty = set(statement.reads) - self._held.keys() - given.keys()
        try:
            if self._prepared and given and all(len(rows) <= MOST_ROWS for rows in given.values()):
                tables = {name: self._schemas[name].empty_table() for name in empty} | given
                internal = {name: self._internal(name, rows) for name, rows in tables.items()}
                held = {n: r for n, r in self._held.items() if n in statement.reads}
                small = {name: rows for name, rows in held.items() if len(rows) <= MOST_ROWS}
                return self._prepared.run(statement, values, small | internal)
            return self._scanning(statement, values, empty, given)
        except duckdb.IOException as error:  # Its only files are those that it spills to.
            raise temporary.unusable(str(error).rpartition(": ")[2]) from None
        except duckdb.OutOfMemoryException:
            raise QueryError(
                "spec.sql: a batch needs more memory than an executor may use. Raise "
                "spec.state.memoryBudget, add memory if need be, and run again."
            ) from None
        except duckdb.Error as error:
            raise QueryError(f"spec.sql: {_explain(error)}") from None

    def _scanning(
        self,
        statement: Statement,
        values: dict[str, int],
        empty: Iterable[str],
        given: Mapping[str, pa.Table],
    ) -> pa.Table:
        try:
            for name in empty:
                if name not in self._emptied:
                    rows = self._schemas[name].empty_table()
                    self._connection.register(name, self._internal(name, rows))
                    self._emptied.add(name)
            for name, rows in given.items():
                self._connection.register(name, self._internal(name, rows))
                self._emptied.discard(name)
            is_large = any(len(rows) > MOST_ROWS for rows in given.values())
            if (is_large or not given) and self._may_cache(statement, values):
                with self._borrowed.caching():
                    return straight_to_arrow(self._connection, statement.sql, values or None)
            if is_large:  # Worth parsing it again.
                return straight_to_arrow(self._connection, statement.sql, values or None)
            if statement.sql not in self._parsed:
                self._parsed[statement.sql] = self._connection.extract_statements(statement.sql)[0]
            parsed = self._parsed[statement.sql]
            return self._connection.execute(parsed, values or None).to_arrow_table()
        finally:
            for name, rows in given.items():
                if rows.get_total_buffer_size() > _WORTH_RELEASING_BYTES:
                    self._connection.unregister(name)

    def _may_cache(self, statement: Statement, values: dict[str, int]) -> bool:
        if statement.caching != "without joins":
            return statement.caching == "always"
        if statement.sql not in self._has_join:  # DuckDB makes joins of its own, as of a long IN.
            plan = self._connection.execute(f"EXPLAIN {statement.sql}", values or None).fetchall()
            self._has_join[statement.sql] = bool(re.search("(?i)join|cross.product", str(plan)))
        return not self._has_join[statement.sql]

    def _internal(self, name: str, rows: pa.Table) -> pa.Table:
        if not (schema := self._schemas[name]):
            return pa.table({"f0": pa.nulls(rows.num_rows, pa.int8())})
        columns = [relabel(c, f.type) for c, f in zip(rows.columns, schema, strict=True)]
        return pa.Table.from_arrays(columns, schema=schema)

    def key_encoding(self) -> str:
        """Changes if this DuckDB encodes or hashes keys differently from an earlier one."""
        row = self._connection.sql(
            f"SELECT md5(k) || '-' || hash(k) FROM (SELECT {_SAMPLE_KEY} k)"
        ).fetchall()
        return str(row[0][0])

    def close(self) -> None:
        was_open, self._is_open = self._is_open, False
        if was_open and not self._prepared and self._is_emptied():
            self._borrowed.give_back()
        elif was_open:
            self._borrowed.close()

    def _is_emptied(self) -> bool:
        try:
            for name in self._schemas:
                self._connection.unregister(name)
            for name in self._functions:
                self._connection.remove_function(name)
        except duckdb.Error:
            return False
        return True


def public_table(rows: pa.Table, fields: Sequence[Field]) -> pa.Table:
    columns = [
        relabel(column, f.type.arrow()) for column, f in zip(rows.columns, fields, strict=True)
    ]
    return pa.Table.from_arrays(columns, schema=arrow_schema(fields))


def _callable(kernel: Kernel) -> Callable[..., pa.Array]:
    def run(*columns: pa.ChunkedArray) -> pa.Array:
        result = kernel.function(
            *kernel.constants, *(column.combine_chunks() for column in columns)
        )
        return result.view(kernel.result.internal())

    # DuckDB counts the parameters.
    slots = [
        inspect.Parameter(f"a{n}", inspect.Parameter.POSITIONAL_ONLY)
        for n in range(len(kernel.parameters))
    ]
    run.__signature__ = inspect.Signature(slots)  # type: ignore[attr-defined]
    return run


def _explain(error: duckdb.Error) -> str:
    message = str(error).partition("\n")[0]
    if ours := re.search(r"\[[A-Z_]+\] .*", message):
        return ours[0]
    detail = message.partition(" Error: ")[2].rstrip("!.") or message
    if detail.startswith("More than one row returned by a subquery"):
        return (
            "[SCALAR_SUBQUERY_TOO_MANY_ROWS] a subquery that stands for a value gave more than one "
            "row. Aggregate its rows, or add ORDER BY and LIMIT 1."
        )
    if isinstance(error, duckdb.OutOfRangeException | duckdb.ConversionException):
        return f"[ARITHMETIC_OVERFLOW] {detail}. Cast to a wider type, or filter such rows out."
    if isinstance(
        error, duckdb.BinderException | duckdb.NotImplementedException | duckdb.ParserException
    ):
        return f"this form of query is not supported ({detail}). Try writing it another way."
    return f"{detail}."
