"""Dividing rows that do not fit in memory into ranges of a key, by way of temporary files."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tailrace.spill import SpillBuffer, coalesced

_FAN_OUT_BITS = 6
_FAN_OUT = 1 << _FAN_OUT_BITS


@dataclass
class Bucket:
    """The rows whose key is from `low` to `high`, both included."""

    low: int
    high: int
    cells: list[list[SpillBuffer]]
    """For each smaller range, a buffer for each input."""

    @property
    def nbytes(self) -> int:
        return sum(buffer.nbytes for cell in self.cells for buffer in cell)

    def rows(self, number: int) -> Iterator[pa.Table]:
        """Of one input. Rows with the same key keep their order."""
        return (rows for cell in self.cells for rows in cell[number])


def buckets(
    inputs: Sequence[Iterable[pa.Table]], key: int, low: int, high: int, most_bytes: int
) -> Iterator[Bucket]:
    """In ascending order of the integer column `key`, whose values are from `low` to `high`.

    A bucket is larger than `most_bytes` only if all its rows have the same key.
    """
    shift = max(0, (high - low).bit_length() - _FAN_OUT_BITS)
    cells, bounds = _scatter(inputs, key, shift, most_bytes)
    merged: Bucket | None = None
    for number in sorted(cells):
        cell = cells.pop(number)
        bucket = Bucket(max(low, number << shift), min(high, (number + 1 << shift) - 1), [cell])
        if merged and merged.nbytes + bucket.nbytes <= most_bytes:
            merged = Bucket(merged.low, bucket.high, [*merged.cells, cell])
            continue
        if merged:
            yield merged
        least, greatest = bounds[number]
        merged = bucket
        if bucket.nbytes > most_bytes and least < greatest:
            merged = None
            yield from buckets(cell, key, least, greatest, most_bytes)
    if merged:
        yield merged


def _scatter(
    inputs: Sequence[Iterable[pa.Table]], key: int, shift: int, most_bytes: int
) -> tuple[dict[int, list[SpillBuffer]], dict[int, tuple[int, int]]]:
    """By the key's high bits: the rows of each input, and the least and greatest key."""
    cells: dict[int, list[SpillBuffer]] = {}
    bounds: dict[int, tuple[int, int]] = {}
    for n, tables in enumerate(inputs):
        for rows in map(pa.Table.combine_chunks, coalesced(tables, most_bytes // 8)):
            keys = rows[key].to_numpy()
            offsets = ((keys >> shift) - (keys.min() >> shift)).astype(np.uint8)
            order = np.argsort(offsets, kind="stable")
            for indices in np.split(order, np.flatnonzero(np.diff(offsets[order])) + 1):
                least, greatest = int(keys[indices].min()), int(keys[indices].max())
                if (number := least >> shift) not in cells:
                    cells[number] = [SpillBuffer(most_bytes // _FAN_OUT // 4) for _ in inputs]
                known = bounds.get(number, (least, greatest))
                bounds[number] = min(least, known[0]), max(greatest, known[1])
                cells[number][n].append(rows.take(indices))
    return cells, bounds
