"""What the driver shares with tasks: broadcast variables, accumulators and added files."""

import itertools
from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar
from weakref import WeakValueDictionary

from tailrace.errors import Refused
from tailrace.operators.python.accumulators import TASK_UPDATES
from tailrace.spark.dstream.rdd.lineage import MENTIONED, Node
from tailrace.spark.dstream.rdd.serializer import dumps_closure
from tailrace.spark.dstream.rdd.worker import RddWorker
from tailrace.spark.udfs.broadcasts import Payload
from tailrace.spark.udfs.pickled import ADDED_FILES, IS_LOADING_UDF

T = TypeVar("T")
ACCUMULATORS: WeakValueDictionary[int, "Accumulator[Any]"] = WeakValueDictionary()
_ids = itertools.count()


class Broadcast(Generic[T]):
    """Each executor gets the value once, as it was when the broadcast was created."""

    def __init__(self, value: T) -> None:
        self.value = value
        self._payload: Payload | None = Payload(data := dumps_closure(value))
        self._node: Node | None = Node("given", [], given=[data])

    def unpersist(self, blocking: bool = False) -> None:
        if self._node:
            self._node = Node("given", [], given=self._node.given)

    def destroy(self, blocking: bool = False) -> None:
        self._node = self._payload = None

    def __reduce__(self) -> tuple[Any, ...]:
        if self._node is None or self._payload is None:
            raise ValueError("This broadcast variable has been destroyed.")
        if (mentioned := MENTIONED.get(None)) is None:  # It is being pickled for a UDF.
            return self._payload.in_function()
        mentioned.append(self._node)
        return _TaskBroadcast, (self._node.id,)


class _TaskBroadcast:
    def __init__(self, node: int) -> None:
        self._node = node

    @cached_property
    def value(self) -> Any:
        return RddWorker.at_work.broadcast(self._node)


class Accumulator(Generic[T]):
    """In a task it collects updates, which the driver applies once the task has succeeded."""

    def __init__(self, value: T, param: Any, copy_of: int | None = None) -> None:
        self._value, self.accum_param, self._is_copy = value, param, copy_of is not None
        self.aid = next(_ids) if copy_of is None else copy_of
        if not self._is_copy:
            ACCUMULATORS[self.aid] = self

    @property
    def value(self) -> T:
        self._require_driver()
        return self._value

    @value.setter
    def value(self, value: T) -> None:
        self._require_driver()
        self._value = value

    def add(self, term: T) -> None:
        if self._is_copy:
            updates = RddWorker.at_work.updates
            before = updates[self.aid] if self.aid in updates else deepcopy(self._value)
            updates[self.aid] = self.accum_param.addInPlace(before, term)
        else:
            self._value = self.accum_param.addInPlace(self._value, term)

    def __iadd__(self, term: T) -> Self:
        self.add(term)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrived_accumulator, (
            self.accum_param.zero(self._value),
            self.accum_param,
            self.aid,
        )

    def __str__(self) -> str:
        return str(self._value)

    def __repr__(self) -> str:
        return f"Accumulator<id={self.aid}, value={self._value}>"

    def _require_driver(self) -> None:
        if self._is_copy:
            raise RuntimeError("An accumulator's value cannot be used inside a task.")


def _arrived_accumulator(zero: T, param: Any, aid: int) -> Accumulator[T]:
    if not IS_LOADING_UDF.get():
        return Accumulator(zero, param, aid)
    if aid in ACCUMULATORS:  # A UDF over a small static frame runs in the job's own process.
        return ACCUMULATORS[aid]
    if (updates := TASK_UPDATES.get()) is None:
        raise Refused("An accumulator is not supported in a stream's UDF. Count with observe.")
    updates.append(update := _UdfAccumulator(zero, param, aid))
    return update


class _UdfAccumulator(Accumulator[T]):
    """The copy in one task over a large static frame. It goes back to the driver as an update."""

    def add(self, term: T) -> None:
        self._value = self.accum_param.addInPlace(self._value, term)

    def __call__(self) -> None:
        if (original := ACCUMULATORS.get(self.aid)) is not None:
            original.add(self._value)

    def __reduce__(self) -> tuple[Any, ...]:
        return _UdfAccumulator, (self._value, self.accum_param, self.aid)


class SparkFiles:
    added: ClassVar[dict[str, str]] = ADDED_FILES

    @classmethod
    def get(cls, filename: str) -> str:
        """Where `addFile` found it."""
        worker = getattr(RddWorker, "at_work", None)
        return (cls.added or (worker.task.files if worker else {}))[Path(filename).name]
