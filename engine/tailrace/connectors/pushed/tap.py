"""Following a receiver's log as it grows, for continuous mode."""

import time
from collections.abc import Callable, Iterator

from tailrace.connectors.protocols.sources import Reader, ReaderContext
from tailrace.connectors.protocols.taps import TapStart
from tailrace.connectors.pushed.blocks import BlockLog
from tailrace.formats.decoding import Chunk

_LOOK_SOONEST_S = 0.002
_LOOK_LATEST_S = {"local": 0.02, "remote": 0.1}


class BlockTap:
    def __init__(
        self, reader: Callable[[ReaderContext], Reader], context: ReaderContext, start: TapStart
    ) -> None:
        self._reader, self.marks = reader(context), dict(start.marks)
        checkpoint = context.storage.open(context.checkpoint)
        self._log, self._taken_at = BlockLog(checkpoint, context.spec.name), time.monotonic()
        self._latest_s = _LOOK_LATEST_S["remote" if checkpoint.is_remote else "local"]

    def wait(self, seconds: float) -> bool:
        if self._log.logged_at_s(self.marks[""]):
            return True
        quiet_s = time.monotonic() - self._taken_at
        time.sleep(min(_LOOK_SOONEST_S + quiet_s / 20, self._latest_s))
        return False

    def take(self) -> Iterator[Chunk]:
        number, self._taken_at = self.marks[""], time.monotonic()
        yield from self._reader.read({"start": number, "end": number + 1})
        self.marks[""] = number + 1

    def close(self) -> None:
        self._reader.close()
