"""Pickles functions by value, and data with class names only, so that a later run can read it."""

import io
import pickle
import sys
from collections.abc import Collection
from importlib import import_module
from typing import Any, TypeVar

from pyspark import cloudpickle

from tailrace.checkpoint.migrations import unpickled

T = TypeVar("T")

_offered: dict[str, bytes] = {}


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)  # type: ignore[no-untyped-call]
        self.classes: list[Any] = []

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type) and vars(sys.modules["__main__"]).get(obj.__name__) is obj:
            self.classes.append(obj)
        return super().reducer_override(obj)  # type: ignore[no-untyped-call]


def dumps_closure(value: Any) -> bytes:
    """Pickles a value for executors, with the definitions of the job's classes and functions."""
    pickler = _Pickler(file := io.BytesIO())
    pickler.dump((value, pickler.classes))  # type: ignore[no-untyped-call]
    return file.getvalue()


def loads_closure(data: bytes) -> Any:
    value, classes = pickle.loads(data)
    vars(sys.modules["__main__"]).update({each.__name__: each for each in classes})
    return value


def job_classes(known: Collection[str]) -> dict[str, bytes]:
    """Pickles the job's classes, since state may hold any. An unpicklable one gives b""."""
    found = {}
    for name, each in vars(sys.modules["__main__"]).copy().items():
        if name not in known and isinstance(each, type) and each.__module__ == "__main__":
            try:
                found[name] = dumps_closure(each)
            except Exception:
                found[name] = b""
    return found


def offer(classes: dict[str, bytes]) -> None:
    """Registers the job's classes on an executor. Each is loaded when data first names it."""
    _offered.update(classes)
    vars(sys.modules["__main__"])["__getattr__"] = _offered_class


def _offered_class(name: str) -> Any:
    if not _offered.get(name):
        raise AttributeError(name)
    return loads_closure(_offered[name])


def public(kind: type[T]) -> type[T]:
    """Pickles name the class by its documented path, so they still load if its file moves."""
    kind.__module__ = import_module("tailrace.dstream").__name__
    return kind


def loads(data: bytes) -> Any:
    """For data that an earlier run may have written."""
    return next(unpickled([data]))


def dumps(value: Any) -> bytes:
    try:
        return pickle.dumps(value, 5)
    except (pickle.PicklingError, AttributeError):
        return bytes(cloudpickle.dumps(value))  # type: ignore[no-untyped-call]
