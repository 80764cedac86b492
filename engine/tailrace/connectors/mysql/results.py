"""A query's rows as columns of bytes.

PyMySQL makes a Python object of each value, which takes ten times as long as the server does. So
the row packets are read from its socket, and cut by a compiled loop.
"""

from collections.abc import Generator
from typing import Any

import numpy as np
import pyarrow as pa
from pymysql import err
from pymysql.constants import CR
from pymysql.protocol import MysqlPacket

from tailrace.connectors.mysql.server import Connection
from tailrace.connectors.relational.origin import BLOCK_BYTES, Block
from tailrace.formats.by_column import array_of
from tailrace.native import kernel, run_loop
from tailrace.native.primitives import Bytes, Longs, Offsets

_HEADER = 4
_NULL, _END = 0xFB, 0xFE
_CONTINUED = 0xFFFFFF
"""A packet of this size is only a part of its row."""
_READ_BYTES = 1 << 20


def _number(data: Bytes, at: int, size: int) -> int:
    value = 0
    for n in range(size):
        value |= data[at + n] << 8 * n
    return value


@kernel
def _find_values(data: Bytes, at: int, width: int, spans: Offsets, found: Longs) -> int:
    """Adds each value's start and end to `spans`, which has `found[0]` of them. Returns where the
    first packet begins that is not all there, or is no plain row."""
    while at + _HEADER < len(data):
        size, first = _number(data, at, 3), data[at + _HEADER]
        if at + _HEADER + size > len(data) or size == _CONTINUED or first >= _END:
            break
        at += _HEADER
        for _ in range(width):
            size, at = data[at], at + 1
            if size == _NULL:
                size = 0
            elif size > _NULL:
                digits = size - _NULL + 1
                size, at = _number(data, at, digits), at + digits
            spans[found[0]] = at
            at += size
            spans[found[0] + 1] = at
            found[0] += 2
    return at


def blocks_of(connection: Connection, query: str) -> Generator[Block, None, None]:
    """Unless it runs to its end, the connection must be closed."""
    connection.query(query, unbuffered=True)
    client: Any = connection
    width, client._result.unbuffered_active = client._result.field_count, False
    stream, data, at = _Stream(client._rfile), bytearray(), 0
    # A value takes a byte at least, and one row may take the block beyond its size.
    spans = np.empty(2 * (BLOCK_BYTES + 2 * _READ_BYTES + width), np.int32)
    found = np.zeros(1, np.int64)
    while True:
        data += (more := stream.read())
        at = run_loop(_find_values, 2 * len(more), data, at, width, spans, found)
        size = int.from_bytes(data[at : at + 3], "little")
        is_special = len(data) > at + _HEADER and (size == _CONTINUED or data[at + _HEADER] >= _END)
        if at < BLOCK_BYTES and not is_special:
            continue
        stream.unread(data[at:])
        del data[at:]
        if at:
            yield Block(data, _columns(data, spans[: found[0]], width))
        data, at, found[0] = bytearray(), 0, 0
        if is_special:
            packet: Any = MysqlPacket(sent := stream.payload(), "utf8")
            if packet.is_error_packet():
                packet.raise_for_error()
            if packet.is_eof_packet():
                return
            values = (packet.read_length_coded_string() for _ in range(width))
            yield Block(sent, [pa.array([value], pa.binary()) for value in values])


class _Stream:
    def __init__(self, file: Any) -> None:
        self._file, self._held = file, b""

    def read(self, most: int = _READ_BYTES) -> bytes:
        if self._held:
            data, self._held = self._held[:most], self._held[most:]
        elif not (data := self._file.read1(min(most, _READ_BYTES))):
            raise err.OperationalError(CR.CR_SERVER_LOST, "the connection was lost")
        return data

    def unread(self, data: bytearray) -> None:
        self._held = bytes(data) + self._held

    def payload(self) -> bytes:
        parts, size = [], _CONTINUED
        while size == _CONTINUED:
            size = int.from_bytes(self._exactly(_HEADER)[:3], "little")
            parts.append(self._exactly(size))
        return b"".join(parts)

    def _exactly(self, size: int) -> bytearray:
        data = bytearray()
        while len(data) < size:
            data += self.read(size - len(data))
        return data


def _columns(data: bytearray, spans: np.ndarray, width: int) -> list[pa.Array]:
    """Each second item of an array over the spans is a value, and the others are the gaps."""
    starts, content = spans[::2], np.frombuffer(data, np.uint8)
    is_valid = np.ones(len(spans) - 1, bool)
    is_valid[::2] = (spans[1::2] > starts) | (content[starts - 1] != _NULL)
    items = array_of(pa.binary(), is_valid, spans, content)
    return [items.take(np.arange(2 * n, len(spans), 2 * width)) for n in range(width)]
