"""Blocks of binary records. Each block is an Arrow table in the form that `TableDecoder` takes."""

import threading
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from itertools import accumulate

import pyarrow as pa

from tailrace.checkpoint.records import Json
from tailrace.connectors.protocols.sources import ReaderContext, ReceiverContext
from tailrace.connectors.pushed.blocks import BlockLog, BlockWriter
from tailrace.connectors.record_tables import TableDecoder
from tailrace.errors import Unavailable
from tailrace.formats.decoding import Chunk
from tailrace.formats.lines import BLOCK_BYTES
from tailrace.state.rows import from_bytes, to_bytes

_FULL_BLOCK_BYTES = 4 << 20


class RecordWriter:
    """Any thread may call `log`. Records that arrive during one write go together into the next."""

    def __init__(self, context: ReceiverContext, may_retry: Callable[[Unavailable], bool]) -> None:
        self._writer, self._may_retry = BlockWriter(context), may_retry
        self._waiting: deque[tuple[pa.Table, Future[None]]] = deque()
        self._writing = threading.Lock()

    def log(self, records: pa.Table) -> None:
        """Logs the records, with the same guarantee as `BlockWriter.append`."""
        if not records.num_rows:
            return
        logged: Future[None] = Future()
        self._waiting.append((records, logged))
        while not logged.done():
            with self._writing:
                if not logged.done():
                    self._write_block()
        logged.result()

    def _write_block(self) -> None:
        group, size = [], 0
        while self._waiting and size < _FULL_BLOCK_BYTES:
            group.append(self._waiting.popleft())
            size += group[-1][0].nbytes
        try:
            block = to_bytes(pa.concat_tables(records for records, _ in group))
            self._writer.append(block, self._may_retry)
        except Exception as error:
            for _, logged in group:
                logged.set_exception(error)
        else:
            for _, logged in group:
                logged.set_result(None)


class RecordReader:
    def __init__(self, context: ReaderContext) -> None:
        self._log = BlockLog(context.storage.open(context.checkpoint), context.spec.name)
        self._decoder = TableDecoder(context)

    def read(self, share: Json) -> Iterator[Chunk]:
        # A block may hold a single record, and decoding has a fixed cost.
        blocks, size = [], 0
        for number in range(share["start"], share["end"]):
            blocks.append(from_bytes(self._log.read(number)))
            size += blocks[-1].nbytes
            if size >= BLOCK_BYTES or number + 1 == share["end"]:
                yield self._decode(blocks, number + 1 - len(blocks))
                blocks, size = [], 0

    def close(self) -> None:
        pass

    def _decode(self, blocks: list[pa.Table], first: int) -> Chunk:
        starts = list(accumulate(map(len, blocks), initial=0))

        def place(index: int) -> str:
            block = bisect_right(starts, index) - 1
            return f"block {first + block}, record {index - starts[block] + 1}"

        return self._decoder.decode(pa.concat_tables(blocks), place)
