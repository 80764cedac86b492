"""Messages that were stored before Kafka 0.11, which a broker serves as they are."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from tailrace.connectors.kafka.fetching.compression import CODEC_BITS, Damaged, unpacked
from tailrace.connectors.kafka.fetching.kernels import MAGIC_AT, PREFIX_BYTES
from tailrace.connectors.kafka.network.client import DefaultRecordBatchBuilder

APPEND_TIME_BIT = 0x08
NO_TIME_BIT = 0x4000
"""Not Kafka's. It marks a batch that was made of format 0, which has no timestamps."""
_HEAD = struct.Struct(">qiIbb")
_BATCH_START = struct.Struct(">qiibIh")


class _Message(NamedTuple):
    offset: int
    magic: int
    attributes: int
    time: int
    key: bytes | None
    value: bytes | None


def is_old(data: memoryview) -> bool:
    return len(data) > MAGIC_AT and data[MAGIC_AT] < 2


def converted(data: memoryview) -> memoryview:
    """The old messages at the start, as batches of today's format."""
    try:
        return memoryview(b"".join(map(_as_batch, _messages(data))))
    except (struct.error, IndexError):
        raise Damaged("a message of an old format is cut off") from None


def _messages(data: memoryview) -> Iterator[_Message]:
    while is_old(data) and (end := PREFIX_BYTES + int.from_bytes(data[8:12])) <= len(data):
        message, data = data[:end], data[end:]
        offset, _, _, magic, attributes = _HEAD.unpack_from(message)
        time = struct.unpack_from(">q", message, _HEAD.size)[0] if magic else -1
        key, rest = _field(message[_HEAD.size + (8 if magic else 0) :])
        yield _Message(offset, magic, attributes, time, key, _field(rest)[0])


def _field(data: memoryview) -> tuple[bytes | None, memoryview]:
    (length,) = struct.unpack_from(">i", data)
    if length < 0:
        return None, data[4:]
    return struct.unpack_from(f"{length}s", data, 4)[0], data[4 + length :]


def _as_batch(outer: _Message) -> bytearray:
    inner = [outer]
    if codec := outer.attributes & CODEC_BITS:
        contents = b"".join(unpacked(codec, [memoryview(outer.value or b"")]))
        inner = list(_messages(memoryview(contents)))
    flags = outer.attributes & APPEND_TIME_BIT if outer.magic else NO_TIME_BIT
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, batch_size=2**31)
    for each in inner:
        time = outer.time if flags else each.time
        builder.append(each.offset - inner[0].offset, time, each.key, each.value, [])
    batch: bytearray = builder.build()
    # A compressed message has the offset of the last one inside it.
    first = outer.offset - inner[-1].offset + inner[0].offset
    _BATCH_START.pack_into(batch, 0, first, len(batch) - PREFIX_BYTES, -1, 2, 0, flags)
    return batch
