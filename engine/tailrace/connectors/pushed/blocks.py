"""The log of what was received, kept in the checkpoint as numbered, checksummed blocks."""

import uuid
import zlib
from collections.abc import Callable

from tailrace.checkpoint.cleanup import delete_through
from tailrace.checkpoint.log import numbered, require_owner
from tailrace.checkpoint.records import corrupt_record
from tailrace.connectors.protocols.sources import ReceiverContext
from tailrace.errors import Unavailable
from tailrace.storage import Store

_CHECKSUM_BYTES, _NONCE_BYTES = 4, 16


class BlockLog:
    def __init__(self, checkpoint: Store, source: str) -> None:
        self._store, self._folder = checkpoint, f"blocks/{source.lower()}"

    def sizes(self) -> dict[int, int]:
        names = ((e.key.rpartition("/")[2], e.size) for e in self._store.entries(self._folder))
        return {int(name): size for name, size in names if name.isdecimal()}

    def append(self, number: int, framed: bytes) -> int:
        """Write under the first free number from the given one on, and return it. Repeating this
        after a failure cannot log the block twice."""
        while True:
            if not self._store.create(numbered(self._folder, number), framed):
                number += 1
            # A receiver that was presumed lost may find a number free only because that block was
            # read and discarded. No batch would read it again.
            elif (newest := max(self.sizes(), default=number)) > number:
                number = newest + 1
            else:
                return number

    def read(self, number: int) -> bytes:
        key = numbered(self._folder, number)
        try:
            framed = self._store.get(key)
        except FileNotFoundError:
            raise corrupt_record(f"{self._store.url}/{key}", "is missing") from None
        content = framed[_CHECKSUM_BYTES + _NONCE_BYTES :]
        if not content or zlib.crc32(content) != int.from_bytes(framed[:_CHECKSUM_BYTES]):
            raise corrupt_record(f"{self._store.url}/{key}", "is truncated or corrupt")
        return content

    def logged_at_s(self, number: int) -> float:
        entry = self._store.stat(numbered(self._folder, number))
        return entry.modified_s if entry else 0  # The reader reports a missing block.

    def discard_before(self, number: int) -> None:
        delete_through(self._store, self._folder, number - 1)


class BlockWriter:
    """A receiver's end of the log, for one thread at a time."""

    def __init__(self, context: ReceiverContext) -> None:
        self._checkpoint = context.storage.open(context.checkpoint)
        self._log = BlockLog(self._checkpoint, context.spec.name)
        self._epoch, self._next = context.epoch, context.first_block

    def append(self, content: bytes, may_retry: Callable[[Unavailable], bool]) -> None:
        """Logs non-empty content.

        On return it is certain to be processed, so it may be acknowledged. After an error it may or
        may not be. `may_retry` does any waiting.
        """
        framed = zlib.crc32(content).to_bytes(_CHECKSUM_BYTES) + uuid.uuid4().bytes + content
        number = None
        while True:
            try:
                if number is None:
                    number = self._log.append(self._next, framed)
                    self._next = number + 1
                require_owner(self._checkpoint, self._epoch)
                return
            except Unavailable as error:
                if not may_retry(error):
                    raise
