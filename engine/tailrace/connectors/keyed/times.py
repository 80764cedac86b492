"""Dates and times as instants, for the stores that have only those."""

from datetime import tzinfo

import numpy as np
import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.formats import zones
from tailrace.formats.binary_columns import numbers_of
from tailrace.formats.datetimes import micros_of


def epoch_millis(values: pa.Array, kind: dt.Type, zone: tzinfo) -> np.ndarray:
    """As on Spark's JVM, a date stands for its midnight in the zone. A null gives any number."""
    if kind == dt.DATE:
        micros = numbers_of(values.view(pa.int32())).astype(np.int64) * dt.DAY_US
    else:
        micros = micros_of(values)
    return (micros if kind == dt.TIMESTAMP else zones.to_instants(micros, zone)) // 1000
