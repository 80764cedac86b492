"""An executor's part in RDD actions: what it holds between them, and the action in hand."""

import io
import pickle
import sys
import time
import traceback
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, redirect_stdout
from functools import partial
from itertools import accumulate, chain
from typing import Any, ClassVar, TypeVar

from tailrace import temporary
from tailrace.errors import QueryError, UserCodeError
from tailrace.spark.classic import aliases
from tailrace.spark.dstream.rdd.lineage import Answer, ShuffleBlock, Task
from tailrace.spark.dstream.rdd.serializer import dumps, offer, unshipped

T = TypeVar("T")
_MAP_FROM_BYTES = 8 << 20
_MOST_PRINTED = 16 << 20


class RddWorker:
    """Failures are answers, not errors: a job may catch one, and go on with what is held."""

    at_work: ClassVar["RddWorker"]

    def __init__(self) -> None:
        aliases.install()
        self.cleanup = ExitStack()
        self.updates: dict[int, Any] = {}
        self._held: dict[int, dict[int, list[Callable[[], Any]]]] = {}
        self._lasting: dict[Any, Any] = {}

    def lasting(self, key: Any, make: Callable[[], T]) -> T:
        """Made once, and kept for as long as this guest."""
        if key not in self._lasting:
            self._lasting[key] = make()
        found: T = self._lasting[key]
        return found

    def broadcast(self, node: int) -> Any:
        """Unpickled on first use."""
        blocks = self._held[node][0]
        value = blocks[0]()
        blocks[0] = lambda: value
        return value

    def begin(self, task: Task) -> list[ShuffleBlock] | Answer:
        self.task, self.answer = task, Answer()
        sys.path += [path for path in task.import_paths if path not in sys.path]
        offer(task.classes)
        self._held = {node: blocks for node, blocks in self._held.items() if node in task.held}
        for (node, index), data in task.given.items():
            self._held.setdefault(node, {})[index] = [partial(unshipped, data)]
        self._readers: dict[int, Callable[[int], Iterable[Any]]] = {}
        self._own: dict[tuple[int, int, int], bytes] = {}
        return self.exchange(0, [])

    def exchange(
        self, round_number: int, parcels: Sequence[ShuffleBlock]
    ) -> list[ShuffleBlock] | Answer:
        RddWorker.at_work, began_s = self, time.process_time()
        last, sent = next(reversed(self.task.pieces)), [None] * self.task.executors
        is_last = self.task.pieces[last].round == round_number
        with redirect_stdout(io.StringIO()) as printed:
            try:
                if None not in parcels:
                    self._receive(round_number, parcels)
                    sent = self._gather(last) if is_last else self._send(round_number + 1)
            except (Exception, SystemExit) as error:
                self.answer.error = _explained(error)
        self.answer.printed = (self.answer.printed + printed.getvalue())[:_MOST_PRINTED]
        self.answer.cpu_s += time.process_time() - began_s
        return self.answer if is_last else list(sent)

    def close(self) -> None:
        self.cleanup.close()
        self._held, self._lasting = {}, {}

    def _receive(self, number: int, parcels: Sequence[ShuffleBlock]) -> None:
        blocks, self._own = self._own, {}
        for parcel in parcels:
            blocks |= parcel or {}
        for node, index, origin in sorted(blocks):
            block = _parked(blocks.pop((node, index, origin)))
            self._held.setdefault(node, {}).setdefault(index, []).append(block)
        for node, piece in self.task.pieces.items():
            if piece.is_cached and piece.round == number:
                self._count_for(node)
                self._held[node] = {i: [_parked(dumps(list(v)))] for i, v in self._parts(node)}
                self._readers[node] = partial(self._read_held, node)

    def _send(self, number: int) -> list[Any]:
        parcels: list[Any] = [{} for _ in range(self.task.executors)]
        for node, piece in self.task.pieces.items():
            if piece.kind == "shuffle" and piece.round == number:
                self._count_for(node)
                for origin, buckets in self._parts(piece.parents[0]):
                    for index, items in buckets:
                        parcel = parcels[piece.lanes[index] % len(parcels)]
                        parcel[node, index, origin] = dumps(items)
        self._own, parcels[self.task.executor] = parcels[self.task.executor], {}
        return parcels

    def _gather(self, node: int) -> list[Any]:
        self._count_for(None)
        self.answer.value = dumps(unshipped(self.task.gather)(self._parts(node)))
        return []

    def _count_for(self, node: int | None) -> None:
        self.updates = self.answer.updates.setdefault(node, {})

    def _parts(self, node: int) -> Iterator[tuple[int, Iterable[Any]]]:
        for index, lane in enumerate(self.task.pieces[node].lanes):
            if lane % self.task.executors == self.task.executor:
                yield index, self._read(node, index)

    def _read(self, node: int, index: int) -> Iterable[Any]:
        if node not in self._readers:
            self._readers[node] = self._reader(node)
        return self._readers[node](index)

    def _reader(self, node: int) -> Callable[[int], Iterable[Any]]:
        piece = self.task.pieces[node]
        if piece.kind == "steps":
            return partial(self._read_steps, piece.parents, unshipped(piece.code))
        if piece.kind == "union":
            sizes = (len(self.task.pieces[parent].lanes) for parent in piece.parents)
            return partial(self._read_union, piece.parents, list(accumulate(sizes, initial=0)))
        return partial(self._read_held, node)

    def _read_steps(self, parents: Sequence[int], steps: Any, index: int) -> Iterator[Any]:
        items = [iter(self._read(parent, index)) for parent in parents]
        for step in steps:
            items = [iter(step(index, *items))]
        return items[0]

    def _read_union(self, parents: Sequence[int], starts: list[int], index: int) -> Iterable[Any]:
        which = bisect_right(starts, index) - 1
        return self._read(parents[which], index - starts[which])

    def _read_held(self, node: int, index: int) -> Iterable[Any]:
        return chain.from_iterable(load() for load in self._held.get(node, {}).get(index, ()))


def _parked(data: bytes) -> Callable[[], Any]:
    """Blocks stay pickled, as functions may change what they are given. Large ones go to disk."""
    return partial(pickle.loads, data if len(data) < _MAP_FROM_BYTES else temporary.mapped(data))


def _explained(error: BaseException) -> QueryError:
    if isinstance(error, QueryError):
        return error
    theirs = UserCodeError.of(error)
    # With no frame of the user's, ours at least name the operation.
    return theirs if "Traceback" in str(theirs) else UserCodeError(traceback.format_exc().rstrip())
