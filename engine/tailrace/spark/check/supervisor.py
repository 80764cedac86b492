"""Decides, as a rewritten job runs, which calls are made and which failures it goes on after."""

import ast
import atexit
import builtins
import os
import signal
import sys
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count
from types import CodeType, MethodType
from typing import Any

from tailrace.errors import QueryError
from tailrace.spark.check import guard, rewriting
from tailrace.spark.check.findings import NEEDS_VALUE, Findings, Place, is_refusal, message_of
from tailrace.spark.check.unknown import UNKNOWN

from pyspark.errors import PySparkException  # isort: skip

_PATIENCE_S = 30
_MOST_TURNS = {"while": (3, 100_000), "for": (100, sys.maxsize)}
"""For a loop that waits or guesses, and for any."""
_USES_SPARK = ("read", "readStream", "write", "writeStream", "writeTo", "sql", "_jvm")
_ANY = {"Exception", "BaseException"}


class Supervisor:
    def __init__(self, findings: Findings) -> None:
        self._findings, self._waits = findings, 0
        self._trees: dict[str, ast.Module] = {}
        self._reached: dict[str, set[int]] = defaultdict(set)
        waits = (time.sleep, input, signal.pause, signal.signal, atexit.register)
        self._instead: dict[object, Callable[..., Any]] = {
            **dict.fromkeys([*waits, threading.Event.wait, threading.Thread.join], self.wait),
            threading.Thread.start: lambda thread: thread.run(),
            ThreadPoolExecutor.submit: _at_once,
            os._exit: sys.exit,
        }

    def install(self) -> None:
        setattr(builtins, rewriting.SUPERVISOR, self)
        signal.signal(signal.SIGALRM, self._give_up)

    def load(self, source: str | bytes, path: str) -> CodeType:
        self._trees[path] = ast.parse(source, path)
        self._findings.files.add(path)
        return rewriting.rewritten(ast.parse(source, path), path)

    def finish(self, main: str) -> None:
        """Notes the main file's uses of Spark that were never reached."""
        signal.alarm(0)
        setattr(builtins, rewriting.SUPERVISOR, _Unsupervised)
        self._findings.is_over = True
        nodes = list(ast.walk(self._trees[main]))
        called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
        for node in nodes:
            if isinstance(node, ast.Attribute) and node.attr in _USES_SPARK:
                is_of_file = node.attr in ("read", "write") and id(node) in called
                if not (is_of_file or (node.attr == "sql" and id(node) not in called)):
                    self._require_reached(main, node)

    def callee(self, function: Any) -> Any:
        caller = sys._getframe(1)
        self._reached[caller.f_code.co_filename].add(caller.f_lineno)
        signal.alarm(_PATIENCE_S)
        if function is UNKNOWN:
            return function
        plain = function.__func__ if isinstance(function, MethodType) else function
        if instead := next((new for old, new in self._instead.items() if old is plain), None):
            return instead if plain is function else MethodType(instead, function.__self__)
        module = str(getattr(plain, "__module__", "")).partition(".")[0]
        name = str(getattr(plain, "__name__", "")).lower()
        if module in guard.CLIENTS or (module == "pyarrow" and _may_write(name)):
            self._findings.leave(self._findings.here(), f"It calls {module}.")
            return UNKNOWN
        return function

    def wait(self, *given: object, **named: object) -> Any:
        self._waits += 1
        return UNKNOWN

    def loop(self, kind: str) -> Callable[[], bool]:
        """Returns a test for whether the loop has turned often enough."""
        turns, before = count(), (self._waits, self._findings.guesses)
        if_waiting, most = _MOST_TURNS[kind]
        return lambda: (
            next(turns) >= (most if before == (self._waits, self._findings.guesses) else if_waiting)
        )

    def unknown(self) -> Any:
        return UNKNOWN

    def must_raise(self) -> bool:
        """Notes the exception in hand, unless it is for the job to handle."""
        findings, error = self._findings, sys.exception()
        assert error
        place, message = findings.here(error), message_of(error)
        is_ours = isinstance(error, QueryError | PySparkException)
        if isinstance(error, guard.Skipped | guard.NotLoaded):
            findings.leave(place, message)
        elif isinstance(error, SystemExit) and error.code and findings.guesses:
            findings.leave(place, "The job would exit here, perhaps for lack of a real value.")
        elif is_refusal(message) and (is_ours or isinstance(error, AttributeError)):
            findings.add(message, place)
        elif not isinstance(error, Exception) or self.is_expected(error):
            return True
        elif self._comes_from_unknown(error):
            findings.leave(place, NEEDS_VALUE)
        else:
            text = message if is_ours else f"{type(error).__name__}: {message}"
            is_sure = isinstance(error, ImportError | SyntaxError) or not findings.guesses
            if is_sure and not self._caught() & _ANY:
                findings.add(text, place)
            else:
                findings.leave(place, text)
        return False

    def is_expected(self, error: BaseException) -> bool:
        """Whether the job catches it by its kind, and not as any Exception."""
        return not (self._caught() - _ANY).isdisjoint(kind.__name__ for kind in type(error).__mro__)

    def _comes_from_unknown(self, error: BaseException) -> bool:
        """Whether a library has failed on an unknown value."""
        frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
        others = (frame for frame in frames if frame.f_code.co_filename not in self._trees)
        return any(value is UNKNOWN for frame in others for value in frame.f_locals.values())

    def _caught(self) -> set[str]:
        """The names of the exceptions that the job's `try` statements are waiting for."""
        handlers = [
            handler.type or ast.Name("Exception")
            for frame, line in traceback.walk_stack(sys._getframe())
            if (tree := self._trees.get(frame.f_code.co_filename))
            for node in ast.walk(tree)
            if isinstance(node, ast.Try) and node.lineno <= line <= (node.body[-1].end_lineno or 0)
            for handler in node.handlers
        ]
        nodes = (node for handler in handlers for node in ast.walk(handler))
        return {getattr(node, "attr", None) or getattr(node, "id", "") for node in nodes}

    def _require_reached(self, file: str, use: ast.Attribute) -> None:
        around = [
            range(node.lineno, (node.end_lineno or 0) + 1)
            for node in ast.walk(self._trees[file])
            if isinstance(node, ast.stmt) and node.lineno <= use.lineno <= (node.end_lineno or 0)
        ]
        innermost = min(around, key=len)
        if self._reached[file].isdisjoint(innermost):
            self._findings.unchecked.setdefault(Place(file, use.lineno), "It was not reached.")

    def _give_up(self, *_: object) -> None:
        signal.alarm(_PATIENCE_S)
        raise guard.Skipped(f"It did not end within {_PATIENCE_S} seconds.")


class _Unsupervised:
    """Lets rewritten code run as it was written, as a UDF must in `tailrace test`."""

    callee = staticmethod(lambda function: function)
    loop = staticmethod(lambda kind: lambda: False)
    must_raise = staticmethod(lambda: True)


def _at_once(pool: object, function: Callable[..., Any], /, *given: Any, **named: Any) -> Any:
    (future := Future[Any]()).set_result(function(*given, **named))
    return future


def _may_write(name: str) -> bool:
    return any(part in name for part in ("write", "filesystem", "osfile", "new_", "output"))
