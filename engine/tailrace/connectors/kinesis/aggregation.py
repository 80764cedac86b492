"""Aggregated records of the Kinesis Producer Library: magic bytes, a protobuf, and its MD5."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_MARK, _DIGEST_BYTES = b"\xf3\x89\x9a\xc2", 16
_KEY_TABLE, _HASH_KEY_TABLE, _RECORDS = 1, 2, 3
_KEY_INDEX, _HASH_KEY, _DATA = 1, 2, 3
_NUMBER, _SIZED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}
_MALFORMED = (LookupError, TypeError, AttributeError, ValueError)


class UserRecord(NamedTuple):
    key: str
    data: bytes
    explicit_hash_key: str | None

    @property
    def hash_key(self) -> int:
        """The hash that decides the record's shard."""
        with suppress(ValueError):
            return int(self.explicit_hash_key or "")
        return _hashed(self.key)


def unpacked(records: pa.Table) -> pa.Table:
    """A row for each of the producer's records, with the column `sub_sequence_number`."""
    numbers = np.zeros(len(records), np.int64)
    if pc.any(pc.equal(pc.binary_slice(records["value"], 0, len(_MARK)), _MARK)).as_py():
        given = zip(records["partition_key"].to_pylist(), records["value"].to_pylist(), strict=True)
        parts = [parts_of(key, data) for key, data in given]
        origins = np.repeat(np.arange(len(parts)), list(map(len, parts)))
        numbers = np.arange(len(origins)) - np.searchsorted(origins, origins)
        keys, values, _ = zip(*(part for each in parts for part in each), strict=True)
        records = (
            records.drop_columns(["value", "partition_key"])
            .take(origins)
            .append_column("value", pa.array(values, pa.binary()))
            .append_column("partition_key", pa.array(keys, pa.string()))
        )
    return records.append_column("sub_sequence_number", pa.array(numbers))


def parts_of(key: str, data: bytes) -> list[UserRecord]:
    """The user records in an aggregate. Any other record, even with the magic bytes, gives
    itself."""
    message, digest = data[len(_MARK) : -_DIGEST_BYTES], data[-_DIGEST_BYTES:]
    if data.startswith(_MARK) and hashlib.md5(message, usedforsecurity=False).digest() == digest:
        with suppress(*_MALFORMED):
            fields = list(_fields(message))
            keys, explicit = (_table(fields, each) for each in (_KEY_TABLE, _HASH_KEY_TABLE))
            chosen = dict(enumerate(explicit)).get
            records = (dict(_fields(value)) for number, value in fields if number == _RECORDS)
            if parts := [
                UserRecord(
                    keys[r.get(_KEY_INDEX, 0)],
                    b"" + r.get(_DATA, b""),
                    chosen(r.get(_HASH_KEY, -1)),
                )
                for r in records
            ]:
                return parts
    return [UserRecord(key, data, None)]


def hash_keys(data: bytes) -> list[int]:
    """The hash keys that an aggregate's records may have. Only its leading tables are parsed."""
    with suppress(*_MALFORMED):
        if data.startswith(_MARK):
            head = list(takewhile(lambda each: each[0] != _RECORDS, _fields(data[len(_MARK) :])))
            return [
                *map(_hashed, _table(head, _KEY_TABLE)),
                *map(int, _table(head, _HASH_KEY_TABLE)),
            ]
    return []


def _hashed(key: str) -> int:
    return int.from_bytes(hashlib.md5(key.encode(), usedforsecurity=False).digest())


def _table(fields: list[tuple[int, Any]], wanted: int) -> list[str]:
    return [value.decode(errors="replace") for number, value in fields if number == wanted]


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        if (kind := tag & 7) == _NUMBER:
            number, at = _varint(message, at)
            yield tag >> 3, number
            continue
        size, at = _varint(message, at) if kind == _SIZED else (_FIXED_BYTES[kind], at)
        if at + size > len(message):
            raise IndexError
        yield tag >> 3, message[at : at + size]
        at += size


def _varint(message: bytes, at: int) -> tuple[int, int]:
    value = 0
    for n in range(10):
        value |= (message[at + n] & 0x7F) << 7 * n
        if message[at + n] < 0x80:
            return value, at + n + 1
    raise IndexError
