"""Tables of state rows, sorted by key hash.

Each starts with a header: a hash (63 bits), a key (opaque bytes) and a time in microseconds. Under
a watermark, the time is when the row expires, or null for never. Otherwise it is when the row was
written. A key's time never decreases, so an expired row hides only older rows that have expired
too. The other columns belong to the operator.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

HEADER = [HASH, KEY, TIME] = ["f0", "f1", "f2"]
_HASHES = 1 << 63
_FEW_SHARES = 4
LOW_BITS = (1 << 24) - 1
"""Hashes that differ only in these bits have one prefix, and belong to one executor."""


class HashRange(NamedTuple):
    low: int
    high: int
    """Inclusive."""

    @classmethod
    def share(cls, index: int, count: int) -> "HashRange":
        low, end = (n * _HASHES // count & ~LOW_BITS for n in (index, index + 1))
        return cls(low, end - 1)

    @property
    def width(self) -> int:
        return max(0, self.high - self.low + 1)

    def __and__(self, other: "HashRange") -> "HashRange":
        return HashRange(max(self.low, other.low), min(self.high, other.high))

    def without(self, part: "HashRange") -> list["HashRange"]:
        sides = HashRange(self.low, part.low - 1), HashRange(part.high + 1, self.high)
        return [side for side in sides if side.width]

    def cell(self, inside: int, bits: int) -> "HashRange":
        """This range's part of the aligned block of 2**bits hashes around `inside`. Aligned blocks
        nest, so repeated splits leave no tiny ranges."""
        return self & HashRange(inside >> bits << bits, inside | (1 << bits) - 1)

    def pieces(self, size: int, most: int) -> Iterator["HashRange"]:
        """Cells that divide `size` bytes into parts of up to `most`, if hashes are spread
        evenly."""
        bits, low = (self.width * most // size).bit_length() - 1 if size > most else 63, self.low
        while low <= self.high:
            yield (piece := self.cell(low, max(0, bits)))
            low = piece.high + 1

    def slice(self, rows: pa.Table) -> pa.Table:
        hashes = rows[HASH].to_numpy()
        start = np.searchsorted(hashes, self.low, side="left")
        end = np.searchsorted(hashes, self.high, side="right")
        return rows.slice(start, end - start)


def by_hash(rows: pa.Table) -> pa.Table:
    """Rows with the same hash keep their order."""
    return rows.take(stable_order(rows[HASH].to_numpy()))


def stable_order(numbers: np.ndarray) -> np.ndarray:
    """A stable argsort of numbers that are not negative.

    NumPy's plain sort is several times quicker, so it sorts their high bits, with each one's place
    below those. That leaves next to nothing for the stable sort to do.
    """
    bits = len(numbers).bit_length()
    lost = max(0, int(numbers.max(initial=0)).bit_length() + bits - 63)
    order: np.ndarray = np.sort(numbers >> lost << bits | np.arange(len(numbers))) & (1 << bits) - 1
    return order[np.argsort(numbers[order], kind="stable")] if lost else order


def partitioned(rows: pa.Table, count: int) -> list[pa.Table]:
    """Each executor's share, with its rows in their order."""
    if count == 1:
        return [rows]
    lows = [HashRange.share(n, count).low for n in range(1, count)]
    owners = np.searchsorted(lows, rows[HASH].to_numpy(), side="right").astype(np.uint16)
    if count <= _FEW_SHARES:  # `take` would first copy the table's chunks into one.
        return [rows.filter(owners == n) for n in range(count)]
    rows, sizes = rows.take(np.argsort(owners, kind="stable")), np.bincount(owners, minlength=count)
    return [rows.slice(end - size, size) for end, size in zip(np.cumsum(sizes), sizes, strict=True)]


def distinct(hashes: np.ndarray) -> np.ndarray:
    """In order."""
    hashes = np.sort(hashes)
    return np.asarray(hashes[np.diff(hashes, prepend=-1) != 0])


def spans(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Concatenates `range(start, start + count)` for each pair."""
    numbers: np.ndarray = np.repeat(starts - np.cumsum(counts) + counts, counts)
    numbers += np.arange(len(numbers))
    return numbers


def with_hashes(rows: pa.Table, hashes: np.ndarray, low_bits: int = 0) -> pa.Table:
    """The rows whose hash, without `low_bits`, is among the given distinct ones."""
    return rows.take(spans(*places_of(rows, hashes, low_bits)[1:])) if rows.num_rows else rows


def places_of(rows: pa.Table, hashes: np.ndarray, low_bits: int) -> tuple[np.ndarray, ...]:
    """Whether each hash is among some rows, and where the rows of those that are begin and how
    many they are."""
    stored = rows[HASH].to_numpy()
    starts = np.searchsorted(stored, hashes, side="left")
    found = stored[np.minimum(starts, len(stored) - 1)] & ~low_bits == hashes
    ends = np.searchsorted(stored, hashes[found] | low_bits, side="right")
    return found, starts[found], ends - starts[found]


def has_unique_hash(rows: pa.Table) -> np.ndarray:
    """For each row, whether no other row has the same hash."""
    hashes = rows[HASH].to_numpy()
    order, result = stable_order(hashes), np.empty(len(rows), bool)
    result[order] = _unlike_neighbours(hashes[order])
    return result


def _unlike_neighbours(numbers: np.ndarray) -> np.ndarray:
    repeats = np.diff(numbers) == 0
    return np.asarray(~(np.append(repeats, False) | np.append(False, repeats)))


def key_numbers(keys: pa.ChunkedArray) -> np.ndarray:
    """Equal keys get equal numbers, counted from 0 in the order that they first appear."""
    numbers: np.ndarray = keys.combine_chunks().dictionary_encode().indices.to_numpy()
    return numbers


def newest(tables: Sequence[pa.Table]) -> pa.Table:
    """One row for each key, taken from the last table that has it."""
    if len(filled := [rows for rows in tables if rows.num_rows]) < 2:
        return filled[0] if filled else tables[0]
    rows = pa.concat_tables(filled)
    hashes = rows[HASH].to_numpy()
    order = np.argsort(hashes, kind="stable")
    keep = _unlike_neighbours(hashes[order])
    if len(rivals := np.flatnonzero(~keep)):
        keep[last_rivals(rows[KEY].take(order[rivals]), rivals)] = True
    return rows.take(order[keep])


def last_rivals(keys: pa.ChunkedArray, places: np.ndarray) -> np.ndarray:
    """The highest place of each distinct key."""
    numbers = key_numbers(keys)
    last = np.zeros(numbers.max() + 1, np.int64)
    np.maximum.at(last, numbers, places)
    return last


def latest_given(keys: pa.ChunkedArray, is_given: np.ndarray) -> np.ndarray:
    """For each row, the place of its key's last given row up to itself, or -1."""
    numbers = key_numbers(keys).astype(np.int64)
    order, places = stable_order(numbers), np.empty(len(keys), np.int64)
    places[order] = order[np.maximum.accumulate(np.where(is_given[order], np.arange(len(keys)), 0))]
    return np.where((numbers[places] == numbers) & is_given[places], places, -1)


def with_column(rows: pa.Table, name: str, values: pa.Array | np.ndarray) -> pa.Table:
    index = rows.schema.get_field_index(name)
    return rows.set_column(
        index, name, pa.array(values) if isinstance(values, np.ndarray) else values
    )


def expired(rows: pa.Table, watermark_us: int) -> pa.ChunkedArray:
    return pc.less_equal(rows[TIME], watermark_us).fill_null(False)


def unexpired(rows: pa.Table, watermark_us: int) -> pa.Table:
    times = rows[TIME]
    if times.null_count == len(times) or (
        not times.null_count and np.asarray(times).min() > watermark_us
    ):
        return rows
    return rows.filter(pc.invert(expired(rows, watermark_us)))


def without_erased(rows: pa.Table) -> pa.Table:
    """Drops tombstones, which are rows with a null in the last column."""
    return rows.filter(rows.columns[-1].is_valid()) if rows.columns[-1].null_count else rows


def to_bytes(rows: pa.Table) -> bytes:
    return bytes(to_buffer(rows))


def to_buffer(rows: pa.Table) -> pa.Buffer:
    def write(sink: pa.NativeFile) -> None:
        with pa.ipc.new_stream(sink, rows.schema) as writer:
            writer.write_table(rows)

    # Measuring first spares a buffer that grows by doubling.
    write(counter := pa.MockOutputStream())
    write(pa.FixedSizeBufferWriter(buffer := pa.allocate_buffer(counter.size())))
    return buffer


def from_bytes(data: bytes | memoryview | pa.Buffer) -> pa.Table:
    return pa.ipc.open_stream(data).read_all()
