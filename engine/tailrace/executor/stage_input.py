"""The rows that a batch brings to a stateful operator, in passes that fit in memory."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from tailrace.executor.buckets import buckets
from tailrace.operators.base import Inputs, Operator
from tailrace.spill import coalesced, slices
from tailrace.state.keyed import KeyedState
from tailrace.state.rows import HASH, HEADER, HashRange


class StageInput:
    def __init__(self, inputs: Sequence[Iterator[pa.Table]], pass_bytes: int) -> None:
        """Reads ahead far enough to know whether one pass will do."""
        self._inputs, self._pass_bytes = inputs, pass_bytes
        self._heads: list[deque[pa.Table]] = [deque() for _ in inputs]
        self._head_bytes = 0
        self.rows = 0
        """Read so far."""
        for head, tables in zip(self._heads, inputs, strict=True):
            while self._head_bytes <= pass_bytes and (rows := next(tables, None)) is not None:
                head.append(rows)
                self._head_bytes += rows.nbytes
                self.rows += len(rows)

    def passes(self, operator: Operator, states: Sequence[KeyedState]) -> Iterator[Inputs]:
        """Input that needs several passes is divided by key hash. Each pass's state is written out
        before the next begins."""
        inputs = [self._read(n) for n in range(len(self._inputs))]
        if self._head_bytes <= self._pass_bytes:
            yield [_whole(tables) for tables in inputs]
            return
        if operator.takes_rows_in_order:
            for rows in coalesced(inputs[0], self._pass_bytes):
                yield [rows]
                states[0].flush(states[0].hashes)
            return
        for bucket in buckets(inputs, HEADER.index(HASH), *states[0].hashes, self._pass_bytes):
            if bucket.nbytes <= self._pass_bytes * operator.whole_key_passes:
                yield [_whole(bucket.rows(n)) for n in range(len(inputs))]
            else:  # One hot key.
                half_bytes = self._pass_bytes // 2
                for n in range(len(inputs)):
                    blocks = (b for rows in bucket.rows(n) for b in slices(rows, half_bytes))
                    for rows in coalesced(blocks, half_bytes):
                        yield [rows if n == other else None for other in range(len(inputs))]
            for state in states:
                state.flush(HashRange(bucket.low, bucket.high))

    def _read(self, number: int) -> Iterator[pa.Table]:
        while self._heads[number]:
            yield self._heads[number].popleft()
        for rows in self._inputs[number]:
            self.rows += len(rows)
            yield rows


def _whole(tables: Iterable[pa.Table]) -> pa.Table | None:
    return pa.concat_tables(parts) if (parts := list(tables)) else None
