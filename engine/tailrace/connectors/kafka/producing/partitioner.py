"""Which partition each message goes to."""

import random
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tailrace.connectors.kafka.producing import kernels as k
from tailrace.formats.by_column import bytes_of, validity

_LEAST_RUN_BYTES = 16 << 10


def partitions_of(rows: pa.Table, count: int, available: Sequence[int]) -> np.ndarray:
    """A row's own, or else its key's. Rows with neither are spread over those `available`."""
    chosen = np.full(len(rows), -1, np.int64)
    if "key" in rows.column_names:
        keys = rows["key"].cast(pa.large_binary()).combine_chunks()
        data, starts = bytes_of(keys)
        k.run(k.murmur2, data.nbytes + chosen.nbytes, data, starts, chosen)
        chosen %= count
        chosen[~validity(keys)] = -1
    if "partition" in rows.column_names:
        given = rows["partition"].fill_null(-1).to_numpy()
        chosen = np.where(given < 0, chosen, given)
    if len(free := np.flatnonzero(chosen < 0)):
        # In runs, since brokers and readers pay for each batch.
        runs = min(len(available), 1 + rows.nbytes * len(free) // len(rows) // _LEAST_RUN_BYTES)
        targets = np.array(random.sample(available, runs))
        chosen[free] = targets[np.arange(len(free)) * runs // len(free)]
    return chosen
