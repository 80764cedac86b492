"""DuckDB connections that can reach nothing but the tables that they are given.

Opening and closing one takes 30 ms, and a query's start needs three, so a few are pooled.
"""

import atexit
import uuid
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, cast

import duckdb
import pyarrow as pa

from tailrace import temporary

_MOST_IDLE = 4
_CACHING = "enable_caching_operators"


class Cursor:
    """Runs one statement at a time, over tables of its own."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self.duckdb = connection
        self.is_busy = self._is_caching = False
        self._tables: dict[str, object] = {}
        self._prepared: dict[str, str] = {}

    def register(self, name: str, rows: object) -> None:
        if self._tables.get(name) is not rows:
            self.duckdb.register(name, rows)
            self._tables[name] = rows

    def unregister(self, name: str) -> None:
        if self._tables.pop(name, None) is not None:
            self.duckdb.unregister(name)

    def clear(self) -> None:
        for name in list(self._tables):
            self.unregister(name)
        while self._prepared:
            self.duckdb.execute(f"DEALLOCATE {self._prepared.popitem()[1]}")

    def set_caching(self, is_on: bool) -> None:
        if is_on != self._is_caching:
            self.duckdb.execute(f"SET SESSION {_CACHING} = {is_on}")
            self._is_caching = is_on

    def prepared(self, sql: str, values: Mapping[str, int]) -> str:
        """An EXECUTE statement, which runs the SQL without parsing it again."""
        if (name := self._prepared.get(sql)) is None:
            name = f"statement_{len(self._prepared)}"
            self.duckdb.execute(f"PREPARE {name} AS {sql}")
            self._prepared[sql] = name
        arguments = ", ".join(f"{key} := {value}::BIGINT" for key, value in values.items())
        return f"EXECUTE {name}({arguments})" if arguments else f"EXECUTE {name}"

    def submit(
        self, sql: str, values: dict[str, int] | None, batch_rows: int
    ) -> pa.RecordBatchReader:
        """Uses a private call. The public ones either plan the statement twice, or hold its whole
        result."""
        return cast(Any, self.duckdb)._submit(sql, values, "stream", batch_rows).arrow_reader()


class Connection:
    """An in-memory database with one memory limit, beyond which it spills."""

    def __init__(self, memory_bytes: int) -> None:
        self._memory_bytes = memory_bytes
        # DuckDB makes this folder when it needs it.
        self._spill = temporary.folder() / f"spill-{uuid.uuid4().hex}"
        self.duckdb = duckdb.connect(
            config={
                "threads": 1,
                "memory_limit": f"{memory_bytes}B",
                "temp_directory": str(self._spill),
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "python_enable_replacements": False,
            }
        )
        self.duckdb.execute(
            "SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false; "
            f"SET GLOBAL {_CACHING} = false; "
            f"SET allowed_configs = ['{_CACHING}', 'memory_limit']; "
            "SET enable_external_access = false; SET lock_configuration = true"
        )
        self.cursors = [Cursor(self.duckdb)]

    @staticmethod
    def borrow(memory_bytes: int) -> "Connection":
        with suppress(IndexError):
            if (idle := _idle.pop())._spill.parent.is_dir():
                idle.limit_memory(memory_bytes)
                return idle
            idle.close()
        return Connection(memory_bytes)

    def free_cursor(self) -> Cursor:
        """The first cursor, unless an earlier statement's result is still being read from it."""
        for cursor in self.cursors:
            if not cursor.is_busy:
                return cursor
        self.cursors.append(Cursor(self.duckdb.cursor()))
        return self.cursors[-1]

    def limit_memory(self, memory_bytes: int) -> None:
        if memory_bytes != self._memory_bytes:
            self.free_cursor().duckdb.execute(f"SET memory_limit = '{memory_bytes}B'")
            self._memory_bytes = memory_bytes

    def give_back(self) -> None:
        """Returns the connection to the pool. It must have no tables or functions left."""
        _idle.append(self)

    def close(self) -> None:
        for cursor in reversed(self.cursors):
            cursor.duckdb.close()


_idle: deque[Connection] = deque(maxlen=_MOST_IDLE)
atexit.register(_idle.clear)
