"""Looks up the rows of a table that is too large to hold, and keeps the latest answers."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.protocols.tables import key_texts
from tailrace.datatypes import Type, relabel
from tailrace.operators.python.base import CallContext
from tailrace.state.rows import stable_order
from tailrace.storage import Storage

_MOST_CACHED_BYTES = 64 << 20
Fetch = Callable[[Storage, pa.Table], pa.Table]
"""From distinct keys to the rows that have them."""


@dataclass(eq=False)
class Lookup:
    """A function from a key to an array of the table's rows with that key."""

    name: str
    fetch: Fetch
    key_places: tuple[int, ...]
    result: Type
    cache_rows: int
    cache_s: float
    is_iterator = False
    _cache: pa.Table | None = field(default=None, repr=False)
    """Keys, their rows and when those were read, oldest first."""

    def __call__(self, batches: Iterator[pa.Table], place: CallContext) -> Iterator[pa.Array]:
        for keys in batches:
            assert place.storage
            codes, now = key_texts(keys), time.monotonic()
            known = [] if self._cache is None else [self._cache]
            known = [each.filter(pc.greater(each["at"], now - self.cache_s)) for each in known]
            missing = pc.unique(codes.drop_null())
            for each in known:
                missing = missing.filter(pc.invert(pc.is_in(missing, each["key"])))
            wanted = keys.take(pc.index_in(missing, codes))
            found = self._grouped(self.fetch(place.storage, wanted), missing)
            fresh = pa.table({"key": missing, "rows": found, "at": np.full(len(missing), now)})
            every = pa.concat_tables([*known, fresh]).combine_chunks()
            self._cache = self._newest(every)
            yield every["rows"].take(pc.index_in(codes, every["key"])).combine_chunks()

    def _grouped(self, rows: pa.Table, keys: pa.Array) -> pa.Array:
        places = pc.index_in(key_texts(rows.select(self.key_places)), keys).to_numpy()
        numbers = places.astype(np.int64)
        rows, kind = rows.take(stable_order(numbers)), self.result.internal()
        columns = [
            relabel(column, member.type).combine_chunks()
            for column, member in zip(rows.columns, kind.value_type, strict=True)
        ]
        offsets = np.append(0, np.cumsum(np.bincount(numbers, minlength=len(keys))))
        records = pa.StructArray.from_arrays(columns, fields=list(kind.value_type))
        return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), records).cast(kind)

    def _newest(self, cache: pa.Table) -> pa.Table:
        """A key with no rows counts as one."""
        sizes = np.maximum(pc.list_value_length(cache["rows"]).to_numpy(), 1)[::-1]
        most = min(self.cache_rows, int(sizes.sum()) * _MOST_CACHED_BYTES // max(1, cache.nbytes))
        count = int(np.searchsorted(np.cumsum(sizes), most, side="right"))
        return (
            cache if count == len(cache) else cache.take(np.arange(len(cache) - count, len(cache)))
        )
