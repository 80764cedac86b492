"""Batches over a receiver's log. Only what is already durable is ever planned."""

from itertools import chain

from tailrace.checkpoint.records import Json, Position, Slice
from tailrace.connectors.protocols.sources import (
    STARTING,
    Lag,
    Receiver,
    ReceiverContext,
    SourceContext,
)
from tailrace.connectors.protocols.taps import Marks
from tailrace.connectors.pushed.blocks import BlockLog
from tailrace.connectors.ranges import even_shares
from tailrace.errors import ExecutorLost

_SMALLEST_SHARE_BLOCKS = 2


class PushedSource:
    """Keeps the connector's receiver running. A share is the blocks from `start` up to `end`."""

    losses = 0

    def __init__(self, context: SourceContext, caveat: str = "") -> None:
        """`caveat` tells the user which guarantee the sender's protocol lacks."""
        if caveat:
            context.warn(caveat)
        self._context = context
        self._log = BlockLog(context.checkpoint, context.spec.name)
        self._receiver: Receiver | None = None
        self._closed = False

    def starting_position(self) -> Position:
        return Position(value={"next": 0})

    def open(self, position: Position, epoch: int) -> None:
        self._next: int = position.value["next"]
        self._epoch = epoch
        self._sizes: dict[int, int] = {}
        self.poll()

    def poll(self) -> None:
        self._sizes = self._seen = {n: s for n, s in self._log.sizes().items() if n >= self._next}
        self._check_receiver()

    def lag(self) -> Lag:
        self._check_receiver()  # The next trigger may be a long way off.
        self._seen = self._log.sizes()
        sizes = [size for number, size in self._seen.items() if number >= self._next]
        shares = 1 if self._context.whole_partitions else len(sizes) // _SMALLEST_SHARE_BLOCKS
        return Lag(sum(sizes), shares)

    def units(self, planned: Slice) -> int:
        return planned.size

    def backlog(self) -> int:
        return sum(size for number, size in self._sizes.items() if number >= self._next)

    def plan(self, budget: int) -> Slice | None:
        end, size, last = self._next, 0, self._end()
        while end < last and size < budget:
            end, size = end + 1, size + self._sizes.get(end, 0)
        if end == self._next:
            return None
        unfinished = [""] if end < last else []
        return Slice(ranges={"start": self._next, "end": end}, size=size, unfinished=unfinished)

    def unread(self) -> dict[str, range]:
        return {"": range(self._next, self._end())}

    def planned_to(self, marks: Marks) -> Slice:
        size = sum(self._seen.get(number, 1) for number in range(self._next, marks[""]))
        return Slice(ranges={"start": self._next, "end": marks[""]}, size=size)

    def split(self, planned: Slice, count: int) -> list[Json]:
        start, count = planned.ranges["start"], 1 if self._context.whole_partitions else count
        shares = even_shares([planned.ranges["end"] - start], count, _SMALLEST_SHARE_BLOCKS)
        return [{"start": start + low, "end": start + high} for _, low, high in chain(*shares)]

    def advance(self, planned: Slice, batch: int, record_bytes: int) -> Position:
        self._next = planned.ranges["end"]
        return Position(value={"next": self._next})

    def committed(self) -> None:
        # The newest block stays, so a receiver can tell whether its write counts.
        self._log.discard_before(self._next - 1)

    def close(self) -> None:
        self._closed = True
        receiver, self._receiver = self._receiver, None
        if receiver:
            receiver.stop()

    def _check_receiver(self) -> None:
        if self._closed:
            return
        if self._receiver is None:
            self._receiver = self._context.start_receiver(
                ReceiverContext(
                    spec=self._context.spec,
                    storage=self._context.storage,
                    checkpoint=self._context.checkpoint.url,
                    epoch=self._epoch,
                    first_block=max(self._next, max(self._log.sizes(), default=-1) + 1),
                    is_continuous=self._context.is_continuous,
                )
            )
        try:
            if (problem := self._receiver.problem()) and problem != STARTING:
                self._context.warn(problem)
        except ExecutorLost:
            self._context.warn("The receiver has gone. Starting another.")
            self._receiver = None

    def _end(self) -> int:
        return max(self._next, max(self._sizes, default=-1) + 1)
