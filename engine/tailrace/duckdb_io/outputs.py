"""The calls that finish a statement's result, outside DuckDB."""

from collections.abc import Sequence

import pyarrow as pa

from tailrace.duckdb_io.errors import query_error
from tailrace.errors import QueryError, handling_records
from tailrace.operators.base import Output

_BLOCK_ROWS = 8192
"""Enough to outweigh the cost of calling Arrow, and few enough for the processor's cache."""


def finished(outputs: Sequence[Output], rows: pa.Table) -> pa.Table:
    if not outputs:
        return rows
    with handling_records():
        try:
            columns = [_column(output, rows.select(output.inputs)) for output in outputs]
        except (QueryError, pa.ArrowException) as error:
            raise query_error(error) from None
    return pa.table(columns, names=[f"f{n}" for n in range(len(columns))])


def _column(output: Output, arguments: pa.Table) -> pa.ChunkedArray:
    if not output.function:
        return arguments.column(0)
    if max(column.num_chunks for column in arguments.columns) > len(arguments) * 8 // _BLOCK_ROWS:
        arguments = arguments.combine_chunks()
    blocks = (block for block in arguments.to_batches(_BLOCK_ROWS) if len(block))
    made = [output.function(*output.constants, *block.columns) for block in blocks]
    return pa.chunked_array(made, output.result)
