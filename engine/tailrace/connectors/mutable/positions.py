"""Sets of a table's rows. A row's position is its file's index, and its number in that file."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from tailrace.connectors.mutable.protocol import Mask

ROW_BITS = 40
Numbers = NDArray[np.int64]


@dataclass
class RowSet:
    """Some rows of one file, at a bit each."""

    bits: NDArray[np.uint8] = field(default_factory=lambda: np.zeros(0, np.uint8))

    @classmethod
    def first(cls, count: int) -> "RowSet":
        return cls(np.packbits(np.ones(count, bool), bitorder="little"))

    def __len__(self) -> int:
        return int(np.bitwise_count(self.bits).sum())

    def add(self, ascending: Numbers) -> bool:
        """Returns whether each of the rows was new to the set."""
        places, ones = ascending >> 3, (1 << (ascending & 7)).astype(np.uint8)
        if (missing := int(places[-1]) + 1 - len(self.bits)) > 0:
            self.bits = np.pad(self.bits, (0, max(missing, len(self.bits))))
        are_new = not (self.bits[places] & ones).any() and bool(np.diff(ascending).all())
        np.bitwise_or.at(self.bits, places, ones)
        return are_new

    def mask(self, first: int, count: int) -> Mask:
        """Which of `count` rows, from `first` on, it has."""
        bits = self.bits[first >> 3 : (first + count + 7) >> 3]
        if not len(bits):
            return np.zeros(count, bool)
        skipped = first & 7
        return np.unpackbits(bits, count=skipped + count, bitorder="little")[skipped:].view(bool)


class RowSets(dict[int, RowSet]):
    """By the index of each file that has any."""

    def add(self, positions: Numbers) -> bool:
        """Returns whether each of the rows was new."""
        added = [self.setdefault(file, RowSet()).add(rows) for file, rows in _by_file(positions)]
        return all(added)

    def of(self, file: int) -> RowSet:
        return self.get(file, RowSet())

    @property
    def row_count(self) -> int:
        return sum(map(len, self.values()))


def _by_file(positions: Numbers) -> Iterator[tuple[int, Numbers]]:
    ordered = np.sort(positions)
    for part in np.split(ordered, np.flatnonzero(np.diff(ordered >> ROW_BITS)) + 1):
        if len(part):
            yield int(part[0] >> ROW_BITS), part & ((1 << ROW_BITS) - 1)
