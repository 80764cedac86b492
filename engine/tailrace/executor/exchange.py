"""The exchange: how executors send each other rows, in batches, epochs and RDD actions alike.

Blocks go straight to their receiver, which acknowledges them at once and spills what it has no room
for. So a sender never waits for a receiver's work, and executors cannot deadlock.

Empty blocks are not sent, so a barrier tells an executor that it has all of its input. Barriers run
over a tree, which takes two messages for each executor and not one for each pair. An executor
reports to its parent once its own blocks are acknowledged and its children have reported. The root
then releases its children, and they release theirs.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, Protocol

import pyarrow as pa

from tailrace.errors import ExecutorLost
from tailrace.executor.block_store import BLOCK_BYTES, BlockStore, as_table, serialised

_FAN_OUT = 16
# The buffer for blocks that arrive before the task has set its own limit.
_FIRST_BUFFER_BYTES = 32 << 20
_LEAST_BLOCK_BYTES = 128 << 10
# Channels of the exchange's own. A fragment is the start of a block too large for one message.
_ARRIVED, _RELEASED, _FRAGMENT = "\0arrived", "\0released", "\0fragment"
_NOTHING = pa.py_buffer(b"")


class Message(NamedTuple):
    attempt: int
    sender: int
    blocks: list[tuple[str, pa.Buffer]]
    """Pairs of a channel and a block."""


class Transport(Protocol):
    """Reaches the other executors of a query."""

    def deliver(self, peer: int, message: Message) -> None:
        """Returns once the peer has the message, or raises ExecutorLost."""

    def in_background(self, work: Callable[[], None]) -> None: ...


class Exchange:
    """One executor's end of the exchange, for one attempt at a task.

    One thread at a time sends and receives. A channel is any name that both ends agree on.
    """

    def __init__(self, attempt: int, transport: Transport) -> None:
        self.attempt, self._transport = attempt, transport
        self.executor = self.executors = 0
        self.on_change: Callable[[], None] = lambda: None
        """Called when blocks arrive, a barrier is passed or the exchange fails. It never waits."""
        self.in_barrier = False
        self._store = BlockStore(_FIRST_BUFFER_BYTES)
        self._changed = threading.Condition()
        self._failure: Exception | None = None
        self._fragments: dict[int, list[pa.Buffer]] = {}
        self._queues: dict[int, deque[tuple[str, pa.Buffer]]] = {}
        """A queue for each peer that has unacknowledged blocks."""
        self._unserved: deque[int] = deque()
        """Peers whose queue has no thread yet."""
        self._queued_bytes = self._arrivals = 0

    @property
    def buffer_bytes(self) -> int:
        """Received blocks beyond this size spill. Unsent blocks take up to a quarter more."""
        return self._store.limit_bytes

    @buffer_bytes.setter
    def buffer_bytes(self, size: int) -> None:
        self._store.limit_bytes = size

    def send(self, peer: int, channel: str, rows: pa.Table | bytes) -> None:
        """Waits only while the send buffer is full."""
        self.check()
        if not len(rows):
            return
        block = rows if isinstance(rows, pa.Table) else pa.py_buffer(rows)
        if peer == self.executor:
            self._store.add(channel, peer, block)
            return
        most = self._message_bytes()
        for data in serialised(block, most // 2) if isinstance(block, pa.Table) else [block]:
            for start in range(0, data.size, most):
                end = min(start + most, data.size)
                with self._changed:
                    self._wait(lambda: self._queued_bytes <= self.buffer_bytes // 4)
                    self._enqueue(peer, channel if end == data.size else _FRAGMENT, data[start:end])
                self._serve_queues()

    def receive(self, channel: str) -> Iterator[pa.Table]:
        """Takes the blocks that have arrived, ordered by sender and then as they were sent."""
        return map(as_table, self.receive_bytes(channel))

    def receive_bytes(self, channel: str) -> Iterator[pa.Buffer]:
        # Locked, or a failure could empty the store between the check and the take.
        with self._changed:
            self.check()
            return self._store.take(channel)

    def size(self, channel: str) -> int:
        return self._store.size(channel)

    def enter_barrier(self) -> None:
        """Once `in_barrier` is false again, everything sent before the barrier has arrived."""
        with self._changed:
            self.in_barrier = True
            self._arrivals += 1
            self._advance_barrier()
        self._serve_queues()

    def await_barrier(self) -> None:
        with self._changed:
            self._wait(lambda: not self.in_barrier)

    def flush(self) -> None:
        """Call this before reporting. If a barrier's release were lost unnoticed, a peer would wait
        for ever."""
        with self._changed:
            self._wait(lambda: not self._queues)

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def fail(self, error: Exception | None = None) -> None:
        """Drops all blocks, and makes every wait and every later call raise."""
        with self._changed:
            self._failure = self._failure or error or ExecutorLost()
            self._store.clear()
            self._fragments.clear()
            self._changed.notify_all()
        self.on_change()

    def accept(self, message: Message) -> None:
        """Takes a peer's message. A failure, such as a full disk, is this end's to report."""
        try:
            with self._changed:
                for channel, data in () if self._failure else message.blocks:
                    self._accept_block(message.sender, channel, data)
        except Exception as error:
            self.fail(error)
        self._serve_queues()

    def _message_bytes(self) -> int:
        """A message from every peer at once must fit in a receiver's buffer."""
        return 2 * max(
            _LEAST_BLOCK_BYTES, min(self.buffer_bytes // 2 // self.executors, BLOCK_BYTES)
        )

    def _accept_block(self, sender: int, channel: str, data: pa.Buffer) -> None:
        if channel == _ARRIVED:
            self._arrivals += 1
            self._advance_barrier()
        elif channel == _RELEASED:
            self._release()
        elif channel == _FRAGMENT:
            self._fragments.setdefault(sender, []).append(data)
        else:
            if earlier := self._fragments.pop(sender, None):
                data = pa.py_buffer(b"".join([*earlier, data]))
            self._store.add(channel, sender, data)
            self.on_change()

    def _children(self) -> range:
        first = self.executor * _FAN_OUT + 1
        return range(first, min(first + _FAN_OUT, self.executors))

    def _advance_barrier(self) -> None:
        if self.in_barrier and not self._queues and self._arrivals > len(self._children()):
            self._arrivals = 0
            if self.executor:
                self._enqueue((self.executor - 1) // _FAN_OUT, _ARRIVED, _NOTHING)
            else:
                self._release()

    def _release(self) -> None:
        for child in self._children():
            self._enqueue(child, _RELEASED, _NOTHING)
        self.in_barrier = False
        self._changed.notify_all()
        self.on_change()

    def _wait(self, is_done: Callable[[], bool]) -> None:
        self._changed.wait_for(lambda: self._failure or is_done())
        self.check()

    def _enqueue(self, peer: int, channel: str, data: pa.Buffer) -> None:
        if peer not in self._queues:
            self._queues[peer] = deque()
            self._unserved.append(peer)
        self._queues[peer].append((channel, data))
        self._queued_bytes += data.size

    def _serve_queues(self) -> None:
        """Called without the lock, since a transport may do the work on this thread."""
        while self._unserved and not self._failure:
            with self._changed:
                if not self._unserved:
                    return
                peer = self._unserved.popleft()
            self._transport.in_background(partial(self._drain, peer))

    def _drain(self, peer: int) -> None:
        """One message at a time is on its way to a peer, which keeps its blocks in order."""
        queue = self._queues[peer]
        while not self._failure:
            blocks, most = [queue.popleft()], self._message_bytes()
            size = blocks[0][1].size
            while queue and size + queue[0][1].size <= most:
                size += queue[0][1].size
                blocks.append(queue.popleft())
            try:
                self._transport.deliver(peer, Message(self.attempt, self.executor, blocks))
            except Exception as error:
                self.fail(error)
                return
            with self._changed:
                self._queued_bytes -= size
                self._changed.notify_all()
                if not queue:
                    del self._queues[peer]
                    self._advance_barrier()
                    break
        self._serve_queues()


class Endpoint:
    """A query's endpoint on one executor. It routes messages by the attempt's number."""

    def __init__(self, transport: Transport) -> None:
        self._transport, self._lock = transport, threading.Lock()
        self._newest = Exchange(0, transport)

    def open(self, attempt: int, executor: int, executors: int) -> Exchange:
        if (exchange := self._exchange(attempt)) is None:
            raise ExecutorLost()
        exchange.executor, exchange.executors = executor, executors
        exchange.check()
        return exchange

    def accept(self, message: Message) -> None:
        """A quicker peer's blocks may come before the task does. Outdated ones are dropped."""
        if exchange := self._exchange(message.attempt):
            exchange.accept(message)

    def cancel(self, attempt: int) -> None:
        """It also works before the attempt's task has begun."""
        if exchange := self._exchange(attempt):
            exchange.fail()

    def close(self) -> None:
        self._newest.fail()

    def _exchange(self, attempt: int) -> Exchange | None:
        with self._lock:
            if attempt > self._newest.attempt:
                self._newest.fail()
                self._newest = Exchange(attempt, self._transport)
            return self._newest if attempt == self._newest.attempt else None
