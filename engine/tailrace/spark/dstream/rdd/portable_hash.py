"""Hashes that are the same in every process, and for all keys that are equal.

State in checkpoints is sorted by them, so they must not change.
"""

import dataclasses
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta
from enum import Enum
from numbers import Number
from typing import Any
from uuid import UUID
from zlib import crc32

import numpy as np

_MASK = (1 << 63) - 1


def portable_hash(key: Any) -> int:
    """A key of any other class gets 0, as its own hash may depend on the process."""
    if isinstance(key, str):
        return crc32(key.encode("utf-8", "surrogatepass"))
    if isinstance(key, tuple):
        return _of_all(key)
    if isinstance(key, int | float | Number | np.bool_ | UUID):
        return hash(key) if key == key else 0
    if isinstance(key, bytes | memoryview):
        return crc32(key)
    if isinstance(key, datetime):
        zone = None if key.utcoffset() is None else UTC
        return portable_hash(key - datetime(1970, 1, 1, tzinfo=zone))
    if isinstance(key, timedelta):
        return key // timedelta(microseconds=1) % 1_000_000_007
    if isinstance(key, date):
        return key.toordinal()
    if isinstance(key, time):
        return key.second
    if isinstance(key, frozenset):
        return sum(map(portable_hash, key)) & _MASK
    if isinstance(key, Enum):
        return portable_hash(key.name)
    if dataclasses.is_dataclass(key) and _has_generated_equality(key):
        return _of_all(getattr(key, f.name) for f in dataclasses.fields(key) if f.compare)
    return 0


def state_hash(key: Any) -> int:
    """Spread evenly over 63 bits."""
    return (portable_hash(key) * 0x9E3779B97F4A7C15 & (1 << 64) - 1) >> 1


def _of_all(parts: Iterable[Any]) -> int:
    total = 0
    for part in parts:
        total = (total * 1_000_003 + portable_hash(part)) & _MASK
        total ^= total >> 17
    return total


def _has_generated_equality(key: Any) -> bool:
    code = getattr(type(key).__eq__, "__code__", None)
    return code is not None and code.co_filename == "<string>"
