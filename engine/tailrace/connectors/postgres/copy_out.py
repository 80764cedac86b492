"""A query's rows as columns of text, through COPY."""

import selectors
from collections.abc import Generator, Iterator

import pyarrow as pa
import pyarrow.csv
from psycopg import errors, pq

from tailrace.connectors.postgres.server import Connection
from tailrace.connectors.relational.origin import BLOCK_BYTES


def copied(
    connection: Connection, query: str, width: int
) -> Generator[tuple[bytearray, pa.Table], None, None]:
    """A few megabytes at a time, as they were sent and as the columns c0, c1 and so on."""
    with connection.cursor().copy(f"COPY ({query}) TO STDOUT (FORMAT csv)"):
        for lines in _lines(connection):
            yield lines, _split(lines, [f"c{n}" for n in range(width)])


def _lines(connection: Connection) -> Iterator[bytearray]:
    """The lines of the running COPY. psycopg's own loop takes several times as long for each."""
    libpq, lines = connection.pgconn, bytearray()
    next_line = libpq.get_copy_data
    with selectors.DefaultSelector() as arrivals:
        arrivals.register(libpq.socket, selectors.EVENT_READ)
        while (got := next_line(1))[0] >= 0:
            if got[0]:
                lines += got[1]
                continue
            if len(lines) >= BLOCK_BYTES:
                yield lines
                lines = bytearray()
            arrivals.select(0.1)  # TLS may hold bytes that the socket no longer shows.
            libpq.consume_input()
    while result := libpq.get_result():
        if result.status != pq.ExecStatus.COMMAND_OK:
            raise errors.error_from_result(result)
    if lines:
        yield lines


def _split(lines: bytearray, names: list[str]) -> pa.Table:
    # After a first line, Arrow does not take U+FEFF in the first value for a byte order mark.
    data = b"\n" + lines
    return pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(
            use_threads=False, block_size=len(data) + 1, skip_rows=1, column_names=names
        ),
        pyarrow.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
