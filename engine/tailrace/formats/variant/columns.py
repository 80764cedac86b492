"""Columns of variants, handled by kernels.

The rows that a function marks in `odd` are left to Python, and what it gives for them is of no
meaning.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.datatypes import VARIANT
from tailrace.formats import lines
from tailrace.formats.by_column import array_of, bytes_of, validity
from tailrace.formats.json import tokens
from tailrace.formats.json.document import java_double
from tailrace.formats.json.spans import gathered, tokens_of
from tailrace.formats.variant import (
    MAX_DEPTH,
    key_kernels,
    parse_kernels,
    read_kernels,
    walk_kernels,
)
from tailrace.formats.variant.paths import Steps
from tailrace.formats.variant.walk_kernels import LOSSLESS, NO_ROOM
from tailrace.native.primitives import WIDTH

_MOST_TEXT_BYTES = (1 << 31) - 1
_SPARE_BYTES = 1024


def parse(texts: pa.Array, odd: np.ndarray) -> pa.Array:
    """What is not strict JSON is odd."""
    (data, ends), is_valid = bytes_of(texts), validity(texts)
    if len(data) > tokens.MAX_BYTES:
        odd |= is_valid
        return pa.nulls(len(texts), VARIANT.internal())
    # Pages that are not written to cost nothing.
    values, metadata = np.empty((2, parse_kernels.GROWTH * len(data) + _SPARE_BYTES), np.uint8)
    value_ends, metadata_ends = np.zeros((2, len(ends)), np.int32)
    keys, pool = np.zeros(key_kernels.KEYS_WORDS, np.int64), np.empty(len(data) + WIDTH, np.uint8)
    stack = np.empty(np.diff(ends).max(initial=0) + 4 * MAX_DEPTH, np.int64)
    doubles, failed = np.empty(len(data), np.int64), np.zeros(len(texts), bool)
    used = parse_kernels.encode_rows(
        data, ends, failed, values, value_ends, metadata, metadata_ends, keys, pool, stack, doubles
    )
    if used:
        numbers = gathered(data, doubles[:used:2].copy()).cast(pa.float64()).to_numpy()
        values[doubles[1:used:2, None] + np.arange(8)] = numbers.view(np.uint8).reshape(-1, 8)
    odd |= failed & is_valid
    is_valid = is_valid & ~failed
    parts = [
        array_of(pa.binary(), is_valid, offsets, content[: offsets[-1]])
        for offsets, content in ((value_ends, values), (metadata_ends, metadata))
    ]
    return array_of(VARIANT.internal(), is_valid, children=parts)


class Scalars(NamedTuple):
    kinds: np.ndarray
    numbers: np.ndarray
    """An integer, a truth, a time, a double's bits, or a decimal without its point."""
    scales: np.ndarray


@dataclass(frozen=True)
class Places:
    """One value, or none, somewhere inside each of some variants."""

    data: np.ndarray
    spans: np.ndarray
    metadata: np.ndarray
    dictionaries: np.ndarray

    @classmethod
    def at(cls, variants: pa.Array, steps: Steps, odd: np.ndarray) -> Places:
        values, keys = variants.flatten()
        (data, ends), (metadata, metadata_ends) = bytes_of(values), bytes_of(keys)
        is_valid = validity(values)
        if max(len(data), len(metadata)) > tokens.MAX_BYTES:
            odd |= is_valid
        spans = np.where(is_valid & ~odd, tokens_of(ends), 0)
        return cls(data, spans, metadata, tokens_of(metadata_ends)).along(steps, odd)

    def along(self, steps: Steps, odd: np.ndarray) -> Places:
        names = [step.encode() if isinstance(step, str) else b"" for step in steps]
        words = [
            ~step if isinstance(step, int) else tokens.token_for(*place, 0)
            for step, place in zip(
                steps, pairwise(accumulate(map(len, names), initial=0)), strict=True
            )
        ]
        spans, path = self.spans.copy(), np.array(words, np.int64)
        joined = np.frombuffer(b"".join(names), np.uint8)
        read_kernels.follow(self.data, spans, self.metadata, self.dictionaries, path, joined, odd)
        return replace(self, spans=spans)

    def only(self, is_wanted: np.ndarray) -> Places:
        return replace(self, spans=np.where(is_wanted, self.spans, 0))

    def scalars(self, odd: np.ndarray) -> Scalars:
        kinds, scales = np.empty((2, len(self.spans)), np.uint8)
        numbers = np.empty(len(self.spans), np.int64)
        read_kernels.read_scalars(self.data, self.spans, kinds, numbers, scales, odd)
        return Scalars(kinds, numbers, scales)

    def members(self, odd: np.ndarray) -> tuple[np.ndarray, pa.Array, pa.Array]:
        """Of containers: the offsets of a list, and the keys and variants in it."""
        offsets = np.zeros(len(self.spans) + 1, np.int32)
        keys, spans = np.empty((2, len(self.data)), np.int64)
        count = walk_kernels.split_members(*self._walk(), offsets, keys, spans, odd)
        rows = np.repeat(np.arange(len(self.spans)), np.diff(offsets))
        inner, odd_members = self.dictionaries[rows], np.zeros(count, bool)
        variants = replace(self, spans=spans[:count], dictionaries=inner).variants(odd_members)
        names = _checked(gathered(self.metadata, keys[:count]), odd_members)
        odd[rows[odd_members]] = True
        return offsets, names, variants

    def variants(self, odd: np.ndarray) -> pa.Array:
        """Each value as a variant of its own, which lists only its own keys."""
        return parse(self.text(LOSSLESS, odd), odd)

    def text(self, manner: int, odd: np.ndarray) -> pa.Array:
        offsets, doubles = (
            np.zeros(len(self.spans) + 1, np.int32),
            np.empty(len(self.data) + 1, np.int64),
        )
        room, printed = 4 * len(self.data) + _SPARE_BYTES, np.empty(0, np.uint8)
        while True:
            text, doubles[0] = np.empty(room, np.uint8), 0
            size = walk_kernels.write_rows(
                *self._walk(), doubles, printed, manner, text, offsets, odd
            )
            if size == NO_ROOM and room == _MOST_TEXT_BYTES:
                odd |= self.spans != 0
                return pa.nulls(len(self.spans), pa.string())
            if size == NO_ROOM:
                room = min(4 * room, _MOST_TEXT_BYTES)
            elif doubles[0] and not len(printed):
                found = doubles[1 : doubles[0] + 1]
                write = _in_full if manner == LOSSLESS else java_double
                printed, ends = bytes_of(pa.array(map(write, found.view(np.float64).tolist())))
                found[:] = tokens_of(ends)
            else:
                return _checked(array_of(pa.string(), self.spans, offsets, text[:size]), odd)

    def _walk(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        marks = np.zeros(len(self.data) + 1, np.uint8)
        return self.data, self.spans, self.metadata, self.dictionaries, marks


def _in_full(number: float) -> str:
    """NaN is not JSON, so its row becomes odd when it is parsed."""
    return f"{number:.17e}" if math.isfinite(number) else "NaN"


def _checked(texts: pa.Array, odd: np.ndarray) -> pa.Array:
    """What is not UTF-8 is odd."""
    try:
        return texts.view(pa.binary()).cast(pa.string())
    except pa.ArrowInvalid:
        values = texts.view(pa.binary()).to_pylist()
        odd |= [not lines.is_utf8(value or b"") for value in values]
        return pa.array(values, pa.binary(), mask=odd).view(pa.string())
