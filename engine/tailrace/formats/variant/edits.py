"""What `paths` does to one tree, done to a column: it is written as JSON, cut, and parsed again.

Like `columns`, each function marks the rows that it leaves to Python.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.formats.by_column import array_of, bytes_of, validity
from tailrace.formats.json.tokens import token_for
from tailrace.formats.pieces import Piece, joined
from tailrace.formats.variant import edit_kernels, text
from tailrace.formats.variant.columns import Places, parse
from tailrace.formats.variant.edit_kernels import FOUND, NEXT
from tailrace.formats.variant.paths import Steps
from tailrace.formats.variant.walk_kernels import LOSSLESS


@dataclass(frozen=True)
class _Members:
    """Where the member at one path lies in each text."""

    texts: pa.Array
    data: np.ndarray
    """It ends with a spare byte, so that there is one before and after each place."""
    ends: np.ndarray
    found: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    @classmethod
    def at(cls, texts: pa.Array, steps: Steps) -> Self:
        keys = list(map(_key, steps))
        places = pairwise(accumulate(map(len, keys), initial=0))
        words = [
            ~step if isinstance(step, int) else token_for(*place, 0)
            for step, place in zip(steps, places, strict=True)
        ]
        (data, ends), found = bytes_of(texts), np.empty(len(texts), np.uint8)
        starts, stops = np.empty((2, len(texts)), np.int32)
        names = np.frombuffer(b"".join(keys), np.uint8)
        edit_kernels.locate(data, ends, np.array(words, np.int64), names, found, starts, stops)
        return cls(texts, np.append(data, np.uint8(0)), ends, found, starts, stops)

    def is_among(self, places: np.ndarray, marks: bytes) -> np.ndarray:
        return np.isin(self.data[places], list(marks))

    def spliced(self, starts: np.ndarray, stops: np.ndarray, *middle: Piece) -> pa.Array:
        bounds = np.append(np.stack([self.ends[:-1], starts, stops], axis=1), self.ends[-1])
        is_valid = np.repeat(validity(self.texts), 3)
        thirds = array_of(pa.binary(), is_valid, bounds.astype(np.int32), self.data)
        before, after = (thirds.take(np.arange(n, len(thirds), 3)) for n in (0, 2))
        return joined([before, *middle, after], len(starts)).view(pa.string())

    def parsed(self, is_done: np.ndarray, texts: pa.Array, odd: np.ndarray) -> pa.Array:
        odd |= ~is_done & validity(self.texts)
        return parse(texts, odd)


def put(
    steps: Steps, into: pa.Array, values: pa.Array, odd: np.ndarray, may_create: bool
) -> pa.Array:
    at = _Members.at(_written(into, odd), steps)
    is_new = (at.found == NEXT) & may_create
    comma = _commas(is_new & ~at.is_among(at.starts - 1, b"[{"))
    texts = at.spliced(at.starts, at.stops, comma, _key(steps[-1]), _written(values, odd))
    return at.parsed(is_new | (at.found == FOUND), texts, odd)


def insert(steps: Steps, into: pa.Array, values: pa.Array, odd: np.ndarray) -> pa.Array:
    at = _Members.at(_written(into, odd), steps)
    is_last, is_earlier = at.found == NEXT, (at.found == FOUND) & isinstance(steps[-1], int)
    comma = _commas(is_last & ~at.is_among(at.starts - 1, b"[{"))
    member = comma, _key(steps[-1]), _written(values, odd), _commas(is_earlier)
    return at.parsed(is_last | is_earlier, at.spliced(at.starts, at.starts, *member), odd)


def append(steps: Steps, into: pa.Array, values: pa.Array, odd: np.ndarray) -> pa.Array:
    at = _Members.at(_written(into, odd), steps)
    is_array = (at.found == FOUND) & at.is_among(at.stops - 1, b"]")
    last = at.stops - is_array
    comma = _commas(~at.is_among(last - 1, b"["))
    return at.parsed(is_array, at.spliced(last, last, comma, _written(values, odd)), odd)


def delete(paths: list[Steps], variants: pa.Array, odd: np.ndarray) -> pa.Array:
    texts = _written(variants, odd)
    for steps in paths:
        at = _Members.at(texts, steps)
        is_found = at.found == FOUND
        has_next = at.is_among(at.stops, b",")
        starts = at.starts - (is_found & ~has_next & at.is_among(at.starts - 1, b","))
        texts = at.spliced(starts, np.where(is_found, at.stops + has_next, starts))
    return parse(texts, odd)


def without_nulls(in_arrays: bool, variants: pa.Array, odd: np.ndarray) -> pa.Array:
    return parse(_shortened(edit_kernels.drop_nulls, _written(variants, odd), in_arrays), odd)


def schemas(write: Callable[[text.Schema], str], variants: pa.Array, odd: np.ndarray) -> pa.Array:
    """Python describes one row of each shape."""
    shapes = _shortened(edit_kernels.blank_values, _written(variants, odd)).dictionary_encode()
    described: list[str | None] = []
    for shape in shapes.dictionary.to_pylist():
        try:
            described.append(write(text.schema_of(text.parse(shape))))
        except ValueError:  # JSON has no NaN.
            described.append(None)
    found = pa.array(described, pa.string()).take(shapes.indices)
    odd |= validity(shapes) & ~validity(found)
    return found


def _written(variants: pa.Array, odd: np.ndarray) -> pa.Array:
    return Places.at(variants, (), odd).text(LOSSLESS, odd)


def _shortened(loop: Callable[..., int], texts: pa.Array, *given: int) -> pa.Array:
    data, ends = bytes_of(texts)
    kept, kept_ends = np.empty_like(data), np.zeros_like(ends)
    size = loop(data, ends, *given, kept, kept_ends)
    return array_of(pa.string(), validity(texts), kept_ends, kept[:size])


def _key(step: str | int) -> bytes:
    return b"" if isinstance(step, int) else f"{text.as_json(step, 'UTC')}:".encode()


def _commas(is_needed: np.ndarray) -> pa.Array:
    return pc.if_else(is_needed, b",", b"")
