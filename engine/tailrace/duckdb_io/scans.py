"""Tables that DuckDB reads a part at a time, because they need not fit in memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa
from duckdb._sources import ArrowScanSource


class RowStream(Protocol):
    """Rows that can be read from the start any number of times, such as a `SpillBuffer`."""

    def __iter__(self) -> Iterator[pa.Table]: ...

    def __len__(self) -> int:
        """The number of rows. An estimate will do: it decides which side of a join is hashed."""


@dataclass(frozen=True)
class LazyRows:
    """A `RowStream` that calls `read` for each scan."""

    read: Callable[[], Iterator[pa.Table]]
    count: int = 1

    def __iter__(self) -> Iterator[pa.Table]:
        return self.read()

    def __len__(self) -> int:
        return self.count


class StreamScan(ArrowScanSource):
    """Gives DuckDB a row count. Its public stream scan assumes one row, and hashes the wrong
    side."""

    schema_is_stable = True

    def __init__(
        self, rows: RowStream, schema: pa.Schema, relabel: Callable[[pa.Table], pa.Table]
    ) -> None:
        super().__init__(rows)
        self._schema, self._relabel = schema, relabel
        self.batch_rows: int | None = None
        self.error: Exception | None = None
        """What reading raised. DuckDB passes on only its text."""

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def rows(self) -> int:
        return len(self.obj)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(self._schema, self._batches()).__arrow_c_stream__()

    def stream(self, columns: Sequence[int] | None, filters: object) -> tuple[object, bool]:
        return self.__arrow_c_stream__(), False

    def _batches(self) -> Iterator[pa.RecordBatch]:
        try:
            for rows in self.obj:
                yield from self._relabel(rows).to_batches(self.batch_rows)
        except Exception as error:
            self.error = error
            raise
