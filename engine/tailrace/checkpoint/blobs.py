"""Checksummed files that records refer to. A name starts with the batch that wrote it."""

import re
import uuid
from collections.abc import Callable, Collection
from typing import TypeVar

from zlib_ng import zlib_ng

from tailrace.checkpoint.records import Blob, corrupt_record
from tailrace.storage import Store
from tailrace.storage.concurrency import MOST_AT_ONCE, map_concurrently

T = TypeVar("T")

FOLDER = "state"
_LEADING_NUMBER = re.compile(r"[0-9]{10,}")
_BYTES_AT_ONCE = 128 << 20


def unique_name(batch: int) -> str:
    """A name that is never reused, so that attempts at a batch cannot overwrite each other."""
    return f"{batch:010}-{uuid.uuid4().hex}"


def leading_number(key: str) -> int | None:
    digits = _LEADING_NUMBER.match(key.rpartition("/")[2])
    return int(digits[0]) if digits else None


def new_blob(batch: int, suffix: str, data: bytes | memoryview) -> Blob:
    return Blob(
        key=f"{FOLDER}/{unique_name(batch)}.{suffix}", size=len(data), crc32=zlib_ng.crc32(data)
    )


def write_blob(store: Store, batch: int, suffix: str, data: bytes) -> Blob:
    store.put((blob := new_blob(batch, suffix, data)).key, data)
    return blob


def read_blob(store: Store, blob: Blob) -> bytes:
    try:
        data = store.get(blob.key)
    except FileNotFoundError:
        raise corrupt_record(f"{store.url}/{blob.key}", "is missing") from None
    if len(data) != blob.size or zlib_ng.crc32(data) != blob.crc32:
        raise corrupt_record(f"{store.url}/{blob.key}", "is truncated or corrupt")
    return data


def map_blobs(action: Callable[[Blob], T], blobs: Collection[Blob], *, is_remote: bool) -> list[T]:
    """Runs the action on as many blobs at once as fit in `_BYTES_AT_ONCE`."""
    room = _BYTES_AT_ONCE // max([1, *(blob.size for blob in blobs)])
    return map_concurrently(
        action, blobs, is_remote=is_remote, most=max(1, min(room, MOST_AT_ONCE))
    )
