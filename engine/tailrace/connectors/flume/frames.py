"""Avro's framing over Netty: a serial number, a count of parts, and each part after its length."""

import socket
import struct
import zlib
from collections.abc import Callable

MAX_REQUEST_BYTES = 64 << 20
_MAX_PARTS = 1_000_000
_SILENCE_S = 60.0
_READ_BYTES = 256 << 10
# A plain connection starts with the serial number, which counts from 1.
_ZLIB_START, _TLS_START = b"\x78", b"\x16"


class BadRequest(Exception):
    """Its message completes a sentence that ends in "a client that"."""


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self._connection, self._unread = connection, bytearray()
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        first = connection.recv(1, socket.MSG_PEEK)
        if first == _TLS_START:
            raise BadRequest("uses TLS, which is not supported. Set the sink's ssl to false")
        self._inflater = zlib.decompressobj() if first == _ZLIB_START else None
        self._deflater = zlib.compressobj() if self._inflater else None

    def receive(self, hold: Callable[[int], None]) -> tuple[int, bytearray]:
        """The next request and its serial number, or EOFError.

        `hold` is called with each count of bytes received, and may raise to reject them.
        """
        self._connection.settimeout(None)  # Flume stays connected while it has nothing to send.
        self._fill(1)
        self._connection.settimeout(_SILENCE_S)
        serial, parts = struct.unpack(">II", self._take(8))
        if parts > _MAX_PARTS:
            raise BadRequest("does not speak Avro RPC. Use Flume's sink of type avro")
        request = bytearray()
        for _ in range(parts):
            end = len(request) + int.from_bytes(self._take(4))
            if end > MAX_REQUEST_BYTES:
                raise BadRequest("sent a batch of over 64 MiB. Lower the sink's batch-size")
            while wanted := min(end - len(request), _READ_BYTES):
                request += self._take(wanted)
                hold(wanted)
        return serial, request

    def send(self, serial: int, reply: bytes) -> None:
        frame = struct.pack(">III", serial, 1, len(reply)) + reply
        if self._deflater:
            frame = self._deflater.compress(frame) + self._deflater.flush(zlib.Z_SYNC_FLUSH)
        self._connection.sendall(frame)

    def _take(self, size: int) -> bytearray:
        self._fill(size)
        taken = self._unread[:size]
        del self._unread[:size]
        return taken

    def _fill(self, size: int) -> None:
        while len(self._unread) < size:
            self._unread += self._inflate() if self._inflater else self._read()

    def _inflate(self) -> bytes:
        assert self._inflater
        if self._inflater.eof:
            raise EOFError
        try:
            left = self._inflater.decompress(self._inflater.unconsumed_tail, _READ_BYTES)
            return left or self._inflater.decompress(self._read(), _READ_BYTES)
        except zlib.error:
            raise BadRequest("sent data that does not inflate") from None

    def _read(self) -> bytes:
        if data := self._connection.recv(_READ_BYTES):
            return data
        raise EOFError
