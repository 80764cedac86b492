"""Spark's INT96 timestamps from before 4713 BC.

Their Julian day and their nanoseconds are both negative, and Arrow reads them as unsigned. The
microseconds then wrap around to some other time. Milliseconds do not wrap, so a second read in
that unit tells which values these are.
"""

from functools import cached_property
from itertools import pairwise
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tailrace.datatypes import DAY_US
from tailrace.formats import datetimes
from tailrace.formats.parquet.footer import Footer

_DAYS_ERROR_US, _NANOS_ERROR_US = (DAY_US << 32) % 2**64, 2**64 // 1000
_LEAST_WRAPPED_MS = DAY_US // 1000 << 31
_USUAL_US = range(-25_567 * DAY_US, 84_006 * DAY_US)  # From 1900 to 2200.


class Int96Repair:
    def __init__(self, file: BinaryIO, footer: Footer, rows: range) -> None:
        self._file, self._footer, self._rows = file, footer, rows

    def repaired(self, times: pa.Array) -> pa.Array:
        """Reads the column a second time only if it has unusual times."""
        least, most = pc.min_max(times.view(pa.int64())).as_py().values()
        if least is None or (least in _USUAL_US and most in _USUAL_US) or not len(self._wrapped):
            return times
        micros = datetimes.micros_of(times)
        nearest = self._wrapped[np.searchsorted(self._wrapped, micros, "right") - 1]
        right = micros - _DAYS_ERROR_US
        right -= np.where(right % DAY_US, _NANOS_ERROR_US, 0)  # Midnight has no nanoseconds.
        is_wrapped = (micros - nearest).view(np.uint64) < 1000
        return datetimes.with_micros(times, np.where(is_wrapped, right, micros))

    @cached_property
    def _wrapped(self) -> np.ndarray:
        """What Arrow misreads each such time as, truncated to milliseconds, in ascending order."""
        footer, rows, found = self._footer, self._rows, [np.empty(0, np.int64)]
        columns = map(footer.metadata.schema.column, range(footer.metadata.num_columns))
        paths = [column.path for column in columns if column.physical_type == "INT96"]
        spans = enumerate(pairwise(footer.first_rows))
        groups = [n for n, (first, end) in spans if first < rows.stop and rows.start < end]
        reader = pq.ParquetFile(
            self._file, coerce_int96_timestamp_unit="ms", pre_buffer=False, buffer_size=1 << 20
        )
        for batch in reader.iter_batches(row_groups=groups, columns=paths, use_threads=False):
            for millis in (each for column in batch.columns for each in _timestamps_in(column)):
                found.append(millis[millis >= _LEAST_WRAPPED_MS] * 1000)
        return np.unique(np.concatenate(found))


def _timestamps_in(values: pa.Array) -> list[np.ndarray]:
    if pa.types.is_timestamp(values.type):
        return [datetimes.micros_of(values)]
    if pa.types.is_struct(values.type):
        return [each for child in values.flatten() for each in _timestamps_in(child)]
    return _timestamps_in(values.values) if pa.types.is_nested(values.type) else []
