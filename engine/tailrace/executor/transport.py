"""How the exchange's messages travel between executor processes."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from tailrace.dataflow import flight
from tailrace.executor.exchange import Endpoint, Message

_SENDING_THREADS = 8

_endpoints: dict[str, Endpoint] = {}
"""Keyed by the id of the query's run."""


class FlightTransport:
    """One for each query on an executor, so that a stuck peer holds up no other query's threads."""

    def __init__(self, run: str) -> None:
        self.peers: Sequence[str] = ()
        """Each executor's address."""
        self._run, self._threads = run, ThreadPoolExecutor(_SENDING_THREADS, "tailrace-exchange")
        self.endpoint = _endpoints[run] = Endpoint(self)

    def deliver(self, peer: int, message: Message) -> None:
        buffers = [data for _, data in message.blocks]
        sizes = [(channel, data.size) for channel, data in message.blocks]
        action = "deliver", self._run, message.attempt, message.sender, sizes
        body = buffers[0] if len(buffers) == 1 else b"".join(buffers)
        list(flight.call(self.peers[peer], *action, body=body))

    def in_background(self, work: Callable[[], None]) -> None:
        self._threads.submit(work)

    def close(self) -> None:
        _endpoints.pop(self._run).close()
        self._threads.shutdown(wait=False, cancel_futures=True)


def _accept(
    body: pa.Buffer, run: str, attempt: int, sender: int, sizes: list[tuple[str, int]]
) -> list[pa.Buffer]:
    blocks, start = [], 0
    for channel, size in sizes:
        blocks.append((channel, body.slice(start, size)))
        start += size
    _endpoints[run].accept(Message(attempt, sender, blocks))
    return []


flight.actions["deliver"] = _accept
