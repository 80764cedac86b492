"""Kernels that keep a bounded summary of a group's numbers. Each takes the parts to combine."""

from collections.abc import Iterator
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Numbers = NDArray[Any]
_MOST_ADDED_SINGLY = 256


def _groups(parts: pa.Array) -> Iterator[list[list[Any]]]:
    """Each group's parts, which are structs of lists. A null list is None."""
    for group in parts:
        yield [
            [column.values.to_numpy() if column.is_valid else None for column in part.values()]
            for part in group.values
        ]


def _structs(groups: list[Any], types: list[pa.DataType]) -> pa.Array:
    columns = [pa.array([g[n] for g in groups], pa.list_(kind)) for n, kind in enumerate(types)]
    return pa.StructArray.from_arrays(columns, [f"f{n}" for n in range(len(types))])


class _Ranked(NamedTuple):
    """Greenwald and Khanna's summary: some of the values, with bounds on the rank of each."""

    values: Numbers
    low: Numbers
    high: Numbers


def most_samples(accuracy: int) -> int:
    return accuracy * 5 // 2 + 2


def combine_ranks(accuracy: int, parts: pa.Array) -> pa.Array:
    """A part without ranks holds all of its values."""
    combined: list[Any] = []
    for group in _groups(parts):
        summaries = [_Ranked(*part) for part in group if part[1] is not None]
        if whole := [part[0] for part in group if part[1] is None]:
            values = np.sort(np.concatenate(whole))
            if not summaries and len(values) <= most_samples(accuracy):
                combined.append((values, None, None))
                continue
            summaries.append(_Ranked(values, *[np.arange(1, len(values) + 1)] * 2))
        summary = reduce(_interleaved, summaries)
        # Use as little of the allowed error as will do, to leave some for later merges.
        for share in (0.25, 0.5, 0.75, 1):
            if len(summary.values) > most_samples(accuracy):
                summary = _thinned(summary, share * 2 * summary.low[-1] / accuracy)
        combined.append(summary)
    return _structs(combined, [pa.float64(), pa.int64(), pa.int64()])


def _interleaved(a: _Ranked, b: _Ranked) -> _Ranked:
    def among(own: _Ranked, other: _Ranked, side: Any) -> _Ranked:
        before = np.searchsorted(other.values, own.values, side)
        low, high = np.r_[0, other.low], np.r_[other.high - 1, other.low[-1]]
        return _Ranked(own.values, own.low + low[before], own.high + high[before])

    both = _Ranked(*map(np.append, among(a, b, "left"), among(b, a, "right")))
    order = np.argsort(both.low, kind="stable")
    return _Ranked(*(column[order] for column in both))


def _thinned(summary: _Ranked, width: float) -> _Ranked:
    """The fewest values that keep neighbours' ranks at most `width` apart."""
    reach = np.searchsorted(summary.high, summary.low + width, "right") - 1
    following = np.maximum(reach, np.arange(1, len(reach) + 1))
    kept = [0]
    while kept[-1] < len(reach) - 1:
        kept.append(following.item(kept[-1]))
    return _Ranked(*(column[kept] for column in summary))


def combine_bins(most: int, parts: pa.Array) -> pa.Array:
    """Ben-Haim and Tom-Tov's histogram. A part without heights holds rows, in their order."""
    combined = []
    for group in _groups(parts):
        bins = _Bins(most)
        centres = np.concatenate([part[0] for part in group])
        if group[0][1] is not None:
            order = np.argsort(centres, kind="stable")
            bins.start(centres[order], np.concatenate([part[1] for part in group])[order])
        elif len(centres) > _MOST_ADDED_SINGLY:
            bins.start(*np.unique(centres, return_counts=True))
        else:
            for value in centres.tolist():
                bins.add(value)
        combined.append((bins.centres, bins.heights))
    return _structs(combined, [pa.float64(), pa.float64()])


class _Bins:
    def __init__(self, most: int) -> None:
        self.centres: list[float] = []
        self.heights: list[float] = []
        self._most, self._chances = most, _java_random(31183)

    def add(self, value: float) -> None:
        place = sum(centre < value for centre in self.centres)
        if self.centres[place : place + 1] == [value]:
            self.heights[place] += 1
        else:
            self.centres.insert(place, value)
            self.heights.insert(place, 1)
            self._trim()

    @np.errstate(all="ignore")
    def start(self, centres: Numbers, heights: Numbers) -> None:
        """While there are far too many bins, join many close pairs at once."""
        heights = heights.astype(np.float64)
        while (excess := len(centres) - self._most) > 64:
            closest = np.argsort(np.diff(centres), kind="stable")[: excess // 2]
            left = max(closest[closest % 2 == 0], closest[closest % 2 == 1], key=len)
            joined = heights[left] + heights[left + 1]
            centres[left] *= heights[left] / joined
            centres[left] += centres[left + 1] / joined * heights[left + 1]
            heights[left] = joined
            centres, heights = np.delete(centres, left + 1), np.delete(heights, left + 1)
        self.centres, self.heights = centres.tolist(), heights.tolist()
        self._trim()

    def _trim(self) -> None:
        """Ties are broken with Spark's seed, and the arithmetic is in Spark's order."""
        x, y = self.centres, self.heights
        while len(x) > self._most:
            gaps, at, ties = [b - a for a, b in pairwise(x)], 0, 1
            for n in range(1, len(gaps)):
                if gaps[n] < gaps[at]:
                    at, ties = n, 1
                elif gaps[n] == gaps[at] and next(self._chances) <= 1 / (ties := ties + 1):
                    at = n
            joined = y[at] + y[at + 1]
            x[at : at + 2] = [x[at] * (y[at] / joined) + x[at + 1] / joined * y[at + 1]]
            y[at : at + 2] = [joined]


def _java_random(seed: int) -> Iterator[float]:
    """java.util.Random's nextDouble."""
    factor = 0x5DEECE66D
    seed ^= factor
    while True:
        first = (seed * factor + 11) % 2**48
        seed = (first * factor + 11) % 2**48
        yield ((first >> 22 << 27) + (seed >> 21)) / 2**53
