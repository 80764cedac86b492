"""Receivers that users write, with the methods of Spark's Scala `Receiver`."""

import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa

from tailrace.checkpoint.migrations import unpickled
from tailrace.connectors.protocols.sources import (
    STARTING,
    ReceiverContext,
    SourceConnector,
)
from tailrace.connectors.pushed.records import RecordReader, RecordWriter
from tailrace.connectors.pushed.source import PushedSource
from tailrace.errors import QueryError, Unavailable, UserCodeError
from tailrace.spark.classic import aliases
from tailrace.spark.dstream.rdd.file_inputs import values_of
from tailrace.spark.dstream.rdd.serializer import dumps, dumps_closure, loads_closure

_RETRY_S = 0.5
_RESTART_S = 2.0
_WIND_UP_S = 10.0


class Receiver:
    """It runs in a process of its own. `onStart` may start threads and return, or else block."""

    _supervisor: "Supervisor"

    def __init__(self, storageLevel: Any = None) -> None:
        pass

    def onStart(self) -> None:
        raise NotImplementedError("A Receiver needs a method onStart.")

    def onStop(self) -> None:
        pass

    def store(self, data: Any) -> None:
        """A list or an iterator is a block of records, and anything else one record. On return
        they are in the checkpoint, so they may be acknowledged. Any thread may call it."""
        self._supervisor.store(data if isinstance(data, list | Iterator) else [data])

    def isStopped(self) -> bool:
        return not self._supervisor.is_running

    def isStarted(self) -> bool:
        return self._supervisor.is_running

    def reportError(self, message: str, error: BaseException | None = None) -> None:
        self._supervisor.report = f"{message} {error or ''}".strip()

    def restart(self, message: str, error: BaseException | None = None) -> None:
        """Calls `onStop`, and `onStart` again two seconds later."""
        self.reportError(message, error)
        self._supervisor.end(for_good=False)

    def stop(self, message: str = "", error: BaseException | None = None) -> None:
        self.reportError(message, error)
        self._supervisor.end(for_good=True)


class _Stopped(RuntimeError):
    pass


class Supervisor:
    def __init__(self, paths: list[str], code: bytes, context: ReceiverContext) -> None:
        aliases.install()
        self._paths, self._code = paths, code
        self._writer = RecordWriter(context, self._may_retry)
        self.is_running, self._has_started, self._storing = False, False, 0
        self.report: str | None = None
        self._failure: QueryError | None = None
        self._ending, self._stopping, self._closed = (threading.Event() for _ in range(3))
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._guarded, args=(self._run,), daemon=True)
        self._thread.start()

    def problem(self) -> str | None:
        if self._failure:
            raise self._failure
        report, self.report = self.report, None
        return report or (None if self._has_started else STARTING)

    def stop(self) -> None:
        self.end(for_good=True)
        self._thread.join(2 * _WIND_UP_S)
        with self._changed:
            self._closed.set()
            self._changed.wait_for(lambda: not self._storing)

    def end(self, *, for_good: bool) -> None:
        if for_good:
            self._stopping.set()
        self.is_running = False
        self._ending.set()

    def store(self, records: Iterable[Any]) -> None:
        block = pa.table({"value": pa.array([dumps(each) for each in records], pa.binary())})
        with self._changed:
            if self._closed.is_set():
                raise _Stopped("The receiver has been stopped, so nothing was stored.")
            self._storing += 1
        try:
            self._writer.log(block)
        except QueryError as error:
            self._failure = self._failure or error
            raise
        finally:
            with self._changed:
                self._storing -= 1
                self._changed.notify_all()

    def _run(self) -> None:
        sys.path += [path for path in self._paths if path not in sys.path]
        receiver: Receiver = loads_closure(self._code)
        receiver._supervisor = self
        while True:
            self._ending.clear()
            self.is_running = self._has_started = True
            if self._stopping.is_set():
                return
            work = threading.Thread(target=self._guarded, args=(receiver.onStart,), daemon=True)
            work.start()
            self._ending.wait()
            self.is_running = False
            receiver.onStop()
            work.join(_WIND_UP_S)
            if self._stopping.wait(_RESTART_S):
                return

    def _guarded(self, work: Any) -> None:
        try:
            with suppress(_Stopped):
                work()
        except Exception as error:
            self._failure = self._failure or UserCodeError.of(error)

    def _may_retry(self, error: Unavailable) -> bool:
        self.report = str(error)
        return not self._closed.wait(_RETRY_S)


def records(table: pa.Table) -> Iterable[Any]:
    return unpickled(list(values_of(table)))


def connector_for(receiver: Receiver) -> SourceConnector:
    supervisor = partial(Supervisor, list(sys.path), dumps_closure(receiver))
    return SourceConnector(source=PushedSource, reader=RecordReader, receiver=supervisor)
