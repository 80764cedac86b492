"""DuckDB connections that can reach nothing but what they are given.

Opening and closing one takes 30 ms, and a query's start needs three, so a few are kept.
"""

import atexit
import uuid
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast

import duckdb
import pyarrow as pa

from tailrace import temporary

_MOST_IDLE = 4
_CACHING = "enable_caching_operators"


class Connection:
    def __init__(self, memory_bytes: int) -> None:
        self.memory_bytes = memory_bytes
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
            "SET TimeZone = 'UTC'; SET enable_progress_bar = false; "
            f"SET {_CACHING} = false; SET allowed_configs = ['{_CACHING}']; "
            "SET enable_external_access = false; SET lock_configuration = true"
        )

    @contextmanager
    def caching(self) -> Iterator[None]:
        self.duckdb.execute(f"SET {_CACHING} = true")
        try:
            yield
        finally:
            self.duckdb.execute(f"SET {_CACHING} = false")

    @staticmethod
    def borrow(memory_bytes: int) -> "Connection":
        with suppress(IndexError):
            if (idle := _idle.pop()).memory_bytes == memory_bytes and idle._spill.parent.is_dir():
                return idle
            idle.close()
        return Connection(memory_bytes)

    def give_back(self) -> None:
        """It must be as empty as it was."""
        _idle.append(self)

    def close(self) -> None:
        self.duckdb.close()


def straight_to_arrow(
    connection: duckdb.DuckDBPyConnection, sql: str, values: dict[str, int] | None = None
) -> pa.Table:
    """The public calls either plan the statement twice, or copy its result with a second one."""
    return cast(Any, connection)._submit(sql, values, "arrow").arrow_table()


_idle: deque[Connection] = deque(maxlen=_MOST_IDLE)
atexit.register(_idle.clear)
