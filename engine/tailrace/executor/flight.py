"""The exchange's transport between processes: Arrow Flight, with a token on every call.

Each message is one short call. An open stream would hold one of the server's threads for each peer.
"""

import hmac
import json
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import pyarrow as pa
from pyarrow import flight

from tailrace.errors import ExecutorLost
from tailrace.executor.block_store import as_table, serialised
from tailrace.executor.exchange import Endpoint, Message

_TOKEN_HEADER = "authorization"
_SENDING_THREADS = 8
_CLIENT_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    # A call has no deadline, since the receiver's Python may be busy for any length of time. These
    # end a connection whose packets go unanswered. Servers refuse more than a ping in five minutes.
    ("grpc.keepalive_time_ms", 310_000),
    ("grpc.keepalive_timeout_ms", 20_000),
]
_shared: WeakValueDictionary[str, Iterable[pa.Table]] = WeakValueDictionary()


class _RequireToken(flight.ServerMiddlewareFactory):  # type: ignore[misc]
    def __init__(self, token: str) -> None:
        self._expected = _bearer(token)

    def start_call(self, info: Any, headers: Mapping[str, list[str]]) -> None:
        given = headers.get(_TOKEN_HEADER, [""])[0]
        if not hmac.compare_digest(given.encode(), self._expected):
            raise flight.FlightUnauthenticatedError("The call does not have the query's token.")


class ExchangeServer(flight.FlightServerBase):  # type: ignore[misc]
    """One for each executor process. It listens on `host` alone, at a free port."""

    running: ClassVar["ExchangeServer | None"] = None

    def __init__(self, host: str, token: str) -> None:
        self.endpoints: dict[str, Endpoint] = {}
        """By the query's run."""
        host = f"[{host}]" if ":" in host else host
        super().__init__(f"grpc://{host}:0", middleware={"token": _RequireToken(token)})
        self.address, self.token = f"{host}:{self.port}", token
        ExchangeServer.running = self

    def do_action(self, context: Any, action: Any) -> Iterable[pa.Buffer]:
        match json.loads(action.type):
            case ["deliver", run, attempt, sender, sizes] if endpoint := self.endpoints.get(run):
                body, blocks, start = action.body, [], 0
                for channel, size in sizes:
                    blocks.append((channel, body.slice(start, size)))
                    start += size
                endpoint.accept(Message(attempt, sender, blocks))
                return []
            case ["fetch", key] if (tables := _shared.get(key)) is not None:
                return (block for rows in tables for block in serialised(rows))
        raise flight.FlightUnavailableError("This executor does not have what the call names.")


class FlightTransport:
    """One for each query on an executor, so that a stuck peer holds up no other query's threads."""

    def __init__(self, run: str, token: str) -> None:
        self._run, self._options = run, _call_options(token)
        self._threads = ThreadPoolExecutor(_SENDING_THREADS, "tailrace-exchange")
        self._clients: dict[str, flight.FlightClient] = {}
        self._peers: Sequence[str] = ()

    def connect(self, peers: Sequence[str]) -> None:
        """Takes every executor's address. A connection is made when it is first needed."""
        self._peers = peers
        self._clients = {peer: self._clients[peer] for peer in self._clients.keys() & peers}

    def deliver(self, peer: int, message: Message) -> None:
        address, buffers = self._peers[peer], [data for _, data in message.blocks]
        sizes = [(channel, data.size) for channel, data in message.blocks]
        header = json.dumps(["deliver", self._run, message.attempt, message.sender, sizes])
        action = flight.Action(header, buffers[0] if len(buffers) == 1 else b"".join(buffers))
        with _reaching(address):
            if address not in self._clients:
                self._clients[address] = _connect(address)
            list(self._clients[address].do_action(action, self._options))

    def in_background(self, work: Callable[[], None]) -> None:
        self._threads.submit(work)


@dataclass(frozen=True)
class SharedTables:
    """A small handle on tables that an executor holds. Any process may iterate over it."""

    key: str
    address: str
    token: str = field(repr=False)

    def __iter__(self) -> Iterator[pa.Table]:
        if (tables := _shared.get(self.key)) is not None:
            yield from tables
            return
        action = flight.Action(json.dumps(["fetch", self.key]), b"")
        with _reaching(self.address), closing(_connect(self.address)) as client:
            for result in client.do_action(action, _call_options(self.token)):
                yield as_table(result.body)


def share(tables: Iterable[pa.Table]) -> SharedTables:
    """Serves the tables for as long as the caller keeps a reference to them."""
    _shared[key := uuid.uuid4().hex] = tables
    server = ExchangeServer.running
    return SharedTables(key, server.address, server.token) if server else SharedTables(key, "", "")


def _connect(address: str) -> flight.FlightClient:
    if not address:
        raise ExecutorLost("The rows that an executor held are gone.")
    return flight.connect(f"grpc://{address}", generic_options=_CLIENT_OPTIONS)


@contextmanager
def _reaching(address: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise ExecutorLost(
            f"The executor at {address} cannot be reached. It has died, or a firewall or "
            "NetworkPolicy blocks its port."
        ) from error


def _call_options(token: str) -> flight.FlightCallOptions:
    return flight.FlightCallOptions(headers=[(_TOKEN_HEADER.encode(), _bearer(token))])


def _bearer(token: str) -> bytes:
    return f"Bearer {token}".encode()
