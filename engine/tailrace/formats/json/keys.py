"""Which field each spelling of a key stands for."""

import json
from collections.abc import Sequence

import numpy as np

from tailrace.formats.json import tokens
from tailrace.formats.json.split_kernels import BUCKETS, MAX_KEYS, UNUSED, split_objects

_POOL_BYTES = 128 << 10
_GUESS_WORDS = 3 * 512


class Keys:
    """The kernel notes the spellings that it meets. Each one's meaning is decided here, once."""

    def __init__(self, names: Sequence[str], minds_case: bool) -> None:
        self._fold = str if minds_case else str.lower
        self._columns = {self._fold(name): n for n, name in enumerate(names)}
        self._width, self._pool = len(names), np.empty(_POOL_BYTES, np.uint8)
        self._forget()

    def _forget(self) -> None:
        self._table = np.zeros(2 * BUCKETS + 2, np.int64)
        self._is_decided = np.zeros(BUCKETS, bool)

    def members(self, data: np.ndarray, objects: np.ndarray, odd: np.ndarray) -> np.ndarray:
        """A row of tokens for each name. An object that gives a field twice is odd."""
        if len(self._columns) < self._width:  # One key would stand for two fields.
            odd |= objects != 0
        known, filled = self._table[-2:]
        if known == MAX_KEYS or filled > _POOL_BYTES // 2:
            self._forget()
        while True:
            members = np.zeros((self._width, len(objects)), np.int64)
            guesses, known = np.zeros(_GUESS_WORDS, np.int64), self._table[-2]
            split_objects(data, objects, members, odd, self._table, self._pool, guesses)
            if self._table[-2] == known or not self._finds_new_fields():
                return members

    def _finds_new_fields(self) -> bool:
        new = np.flatnonzero((self._table[:BUCKETS] != 0) & ~self._is_decided)
        spellings = (
            self._pool[tokens.start_of(token) : tokens.end_of(token)].tobytes()
            for token in self._table[new].tolist()
        )
        names = json.loads(b"[%b]" % b",".join(spellings))
        columns = [self._columns.get(self._fold(name), UNUSED) for name in names]
        self._table[BUCKETS + new], self._is_decided[new] = columns, True
        return max(columns) != UNUSED
