"""`rate-micro-batch`: the same number of rows in every batch, with times that ignore the clock."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.connectors.rate import COLUMNS
from tailrace.errors import QueryError, excerpt
from tailrace.spark.connect.formats import FORMATS, Fields, Format, Read
from tailrace.spark.connect.formats.python_sources import python_input
from tailrace.spark.udfs.pickled import Pickled

from pyspark.sql.datasource import DataSourceStreamReader, InputPartition  # isort: skip

_DEFAULTS = {"rowsPerBatch": "", "startTimestamp": "0", "advanceMillisPerBatch": "1000"}
_SHARE_ROWS = 250_000


class _Batches(DataSourceStreamReader):
    """A data source, and its reader."""

    def __init__(self, options: dict[str, str]) -> None:
        self._rows, self._start_ms, self._step_ms = (int(options[name]) for name in _DEFAULTS)

    def streamReader(self, schema: Any) -> "_Batches":
        return self

    def initialOffset(self) -> dict[str, int]:
        return {"offset": 0, "timestamp": self._start_ms}

    def latestOffset(self, start: dict[str, int], limit: Any) -> dict[str, int]:
        time_ms = start["timestamp"] + self._step_ms
        return {"offset": start["offset"] + self._rows, "timestamp": time_ms}

    def partitions(self, start: dict[str, int], end: dict[str, int]) -> list[InputPartition]:
        return [
            InputPartition((first, min(first + _SHARE_ROWS, end["offset"]), start["timestamp"]))
            for first in range(start["offset"], end["offset"], _SHARE_ROWS)
        ]

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        first, end, time_ms = partition.value
        times = pa.repeat(pa.scalar(time_ms * 1000, pa.timestamp("us", "UTC")), end - first)
        yield pa.record_batch({"timestamp": times, "value": np.arange(first, end)})


def _read(read: Read) -> Fields:
    read.require_plain_stream()
    read.options.take("numPartitions")
    given = _DEFAULTS | read.options.same(*_DEFAULTS)
    for name, text in given.items():
        least, most = (1, 10**9) if name == "rowsPerBatch" else (0, 10**14)
        if not (text.isdecimal() and len(text) < 20 and least <= int(text) <= most):
            raise QueryError(f"{name} must be from {least} to {most:,}, not {excerpt(text)}.")
    return python_input(read, Pickled.holding(_Batches), COLUMNS, given)


FORMATS["rate-micro-batch"] = Format(read=_read)
