"""Python functions that statements call, for what DuckDB cannot do."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import duckdb
import pyarrow as pa
from duckdb.func import FunctionNullHandling, PythonUDFType

from tailrace.datatypes import Type, relabel
from tailrace.duckdb_io.maps import as_lists, as_maps


@dataclass(frozen=True)
class Kernel:
    """A Python function from Arrow columns to an Arrow column, for what DuckDB cannot do."""

    function: Callable[..., Any]
    constants: tuple[Any, ...]
    """Passed before the columns."""
    parameters: tuple[Type, ...]
    result: Type
    note: str = ""
    """For `explain`: the cases in which it works row by row."""
    is_volatile: bool = False
    """It must run for each row. Otherwise DuckDB may call it once for many equal rows."""


def register_kernel(connection: duckdb.DuckDBPyConnection, name: str, kernel: Kernel) -> None:
    def run(*columns: pa.ChunkedArray) -> pa.Array:
        whole = (relabel(column, as_maps(column.type)).combine_chunks() for column in columns)
        return kernel.function(*kernel.constants, *whole).view(layout)

    layout = as_lists(kernel.result.internal())

    # DuckDB checks the number of parameters in the signature.
    slots = [
        inspect.Parameter(f"a{n}", inspect.Parameter.POSITIONAL_ONLY)
        for n in range(len(kernel.parameters))
    ]
    run.__signature__ = inspect.Signature(slots)  # type: ignore[attr-defined]
    connection.create_function(
        name,
        run,
        [connection.sqltype(kind.duckdb()) for kind in kernel.parameters],
        connection.sqltype(kernel.result.duckdb()),
        type=PythonUDFType.ARROW,
        null_handling=FunctionNullHandling.SPECIAL,
        side_effects=kernel.is_volatile,
    )
