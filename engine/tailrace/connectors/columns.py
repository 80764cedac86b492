"""What connectors need in order to fit a query's columns to those of another system's table."""

from collections.abc import Collection
from functools import cache

import duckdb
import pyarrow as pa


def find_name(wanted: str, names: Collection[str]) -> str | None:
    """The exact name, or else the only one that matches when letter case is ignored."""
    if wanted in names:
        return wanted
    alike = [name for name in names if name.lower() == wanted.lower()]
    return alike[0] if len(alike) == 1 else None


def evaluate(expressions: str, rows: pa.Table) -> pa.Table:
    """Evaluates a DuckDB select list over the rows, keeping their order."""
    with _database().cursor() as cursor:
        return cursor.from_arrow(rows).project(expressions).to_arrow_table()


@cache
def _database() -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(
        config={
            "threads": 1,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
        }
    )
    return database.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_external_access = false")
