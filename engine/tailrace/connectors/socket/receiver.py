"""Holds the connection to a server, and logs the lines that it sends."""

import socket
import time
from contextlib import suppress

from tailrace.connectors.protocols.sources import ReceiverContext
from tailrace.connectors.pushed.blocks import BlockWriter
from tailrace.connectors.pushed.receiver import ThreadedReceiver
from tailrace.errors import QueryError, Unavailable
from tailrace.formats.lines import MAX_RECORD_BYTES
from tailrace.spec.connectors.pushed import SocketSource

_BLOCK_S, _CONTINUOUS_BLOCK_S = 0.1, 0.005
_BLOCK_BYTES = 4 << 20
_RETRY_S = 0.5


class SocketReceiver(ThreadedReceiver):
    def __init__(self, context: ReceiverContext) -> None:
        self._address = (
            context.spec.options_as(SocketSource).host,
            context.spec.options_as(SocketSource).port,
        )
        self._writer = BlockWriter(context)
        self._block_s = _CONTINUOUS_BLOCK_S if context.is_continuous else _BLOCK_S
        super().__init__(self._run)

    def _run(self) -> None:
        server = "{}:{}".format(*self._address)
        while not self._stopping.is_set():
            try:
                with socket.create_connection(self._address, timeout=3) as connection:
                    self._problem = None
                    self._receive(connection)
                self._problem = f"{server} closed the connection. Reconnecting."
            except (OSError, UnicodeError) as error:
                cause = getattr(error, "strerror", None) or error
                self._problem = f"Cannot read from {server}: {cause}. Trying again."
            except QueryError as error:
                self._failure = error
                return
            self._stopping.wait(_RETRY_S)

    def _receive(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        held, whole, logged_at = bytearray(), 0, 0.0
        try:
            while not self._stopping.is_set():
                connection.settimeout(self._block_s / 2 if whole else _BLOCK_S)
                try:
                    if not (data := connection.recv(1 << 20)):
                        if len(held) > whole:  # A clean close ends the last line.
                            held += b"\n"
                            whole = len(held)
                        return
                    if newline := data.rfind(b"\n") + 1:
                        whole = len(held) + newline
                    held += data
                except TimeoutError as error:
                    # A keep-alive failed, so the server is gone and not just quiet.
                    if error.errno:
                        raise
                if whole >= _BLOCK_BYTES or (
                    whole and time.monotonic() - logged_at >= self._block_s
                ):
                    lines, held, whole = bytes(held[:whole]), held[whole:], 0
                    self._append(lines)
                    logged_at = time.monotonic()
                if len(held) - whole > MAX_RECORD_BYTES:
                    raise QueryError(
                        "The socket sent a line of over 64 MiB. End each record with a newline."
                    )
            held += _arrived(connection)
            whole = held.rfind(b"\n") + 1
        finally:
            if whole:
                self._append(bytes(held[:whole]))

    def _append(self, lines: bytes) -> None:
        self._writer.append(lines, self._may_retry)
        self._problem = None

    def _may_retry(self, error: Unavailable) -> bool:
        self._problem = str(error)
        return not self._stopping.wait(_RETRY_S)


def _arrived(connection: socket.socket) -> bytes:
    """Drains the socket's receive buffer. The server counts that data as delivered."""
    connection.setblocking(False)
    with suppress(BlockingIOError):
        return connection.recv(connection.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF))
    return b""
