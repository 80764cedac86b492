"""Listens for Flume's Avro sinks, and acknowledges events once they are logged."""

import os
import socket
import threading
from contextlib import suppress

import pyarrow as pa

from tailrace.connectors.flume.calls import RpcSession
from tailrace.connectors.flume.frames import BadRequest, Channel
from tailrace.connectors.protocols.sources import ReceiverContext
from tailrace.connectors.pushed.receiver import ThreadedReceiver
from tailrace.connectors.pushed.records import RecordWriter
from tailrace.errors import QueryError, Unavailable
from tailrace.spec.connectors.pushed import FlumeSource
from tailrace.spec.pod_api import POD_IP_VARIABLE

MAX_CONNECTIONS = 500
MAX_HELD_BYTES = 256 << 20
_RETRY_S = 0.5
_LOOK_EVERY_S = 0.1
_LAST_REPLY_S = 5.0


class FlumeReceiver(ThreadedReceiver):
    def __init__(self, context: ReceiverContext) -> None:
        options = context.spec.options_as(FlumeSource)
        self._address = (os.environ.get(POD_IP_VARIABLE) or options.host, options.port)
        # Flume resends unacknowledged events, so failed writes are not retried here.
        self._writer = RecordWriter(context, may_retry=lambda _: False)
        self._refusal: str | None = None
        self._clients: dict[socket.socket, threading.Thread] = {}
        self._held_bytes, self._lock = 0, threading.Lock()
        super().__init__(self._run)

    def problem(self) -> str | None:
        refusal, self._refusal = self._refusal, None
        return super().problem() or refusal

    def _run(self) -> None:
        family = socket.AF_INET6 if ":" in self._address[0] else socket.AF_INET
        while not self._stopping.is_set():
            try:
                with socket.create_server(self._address, family=family) as server:
                    self._problem = None
                    self._accept(server)
            except (OSError, UnicodeError, TypeError) as error:
                self._problem = (
                    "Cannot listen at {}:{}: {}. Check flume.host and flume.port. Trying again."
                ).format(*self._address, getattr(error, "strerror", None) or error)
                self._stopping.wait(_RETRY_S)
        # Pending replies are still sent. Otherwise Flume would repeat those events after a clean
        # stop.
        for side, wait_s in ((socket.SHUT_RD, _LAST_REPLY_S), (socket.SHUT_RDWR, None)):
            clients = self._clients.copy()
            for connection in clients:
                with suppress(OSError):
                    connection.shutdown(side)
            for thread in clients.values():
                thread.join(wait_s)

    def _accept(self, server: socket.socket) -> None:
        server.settimeout(_LOOK_EVERY_S)
        while not self._stopping.is_set():
            with suppress(TimeoutError, ConnectionError):
                connection, (peer, *_) = server.accept()
                if len(self._clients) >= MAX_CONNECTIONS:
                    self._refuse(peer, f"came when {MAX_CONNECTIONS} were connected")
                    connection.close()
                    continue
                thread = threading.Thread(target=self._serve, args=(connection, peer), daemon=True)
                self._clients[connection] = thread
                thread.start()

    def _serve(self, connection: socket.socket, peer: str) -> None:
        held = 0

        def hold(size: int) -> None:
            nonlocal held
            with self._lock:
                held, self._held_bytes = held + size, self._held_bytes + size
                if size > 0 and self._held_bytes > MAX_HELD_BYTES:
                    raise BadRequest("sent more while 256 MiB were waiting to be logged")

        try:
            channel, conversation = Channel(connection), RpcSession(self._log)
            while not self._stopping.is_set():
                serial, request = channel.receive(hold)
                channel.send(serial, conversation.answer(request))
                del request
                hold(-held)
        except BadRequest as error:
            self._refuse(peer, str(error))
        except (OSError, EOFError):
            pass
        finally:
            hold(-held)
            del self._clients[connection]
            connection.close()

    def _refuse(self, peer: str, reason: str) -> None:
        self._refusal = f"Disconnected {peer}, a client that {reason}. Nothing of that was taken."

    def _log(self, events: pa.Table) -> bool:
        try:
            self._writer.log(events)
        except Unavailable as error:
            self._refusal = f"{error} Flume is told to send again."
        except QueryError as error:
            self._failure = error
            self._stopping.set()
        else:
            return True
        return False
