"""The streams that keep something between batches, with the meaning that PySpark gives them."""

from functools import partial, reduce
from typing import Any

from tailrace.dataflow.state_schema import Kind
from tailrace.spark.dstream.batch import Batch, StreamState
from tailrace.spark.dstream.keyed import KeyedValues
from tailrace.spark.dstream.panes import Panes
from tailrace.spark.dstream.rdd.save import RDD
from tailrace.spark.dstream.rdd.steps import Function

INVERSE_FROM_SLIDES = 5
"""Spark recomputes a shorter window from scratch, so a key is dropped as soon as it leaves."""


class Window:
    def __init__(self, length_ms: int, slide_ms: int, kind: Kind = "rdd_window") -> None:
        self._length_ms, self._slide_ms = length_ms, slide_ms
        self._panes = Panes(kind, length_ms=length_ms, slide_ms=slide_ms)
        self.states: list[StreamState] = [self._panes]

    def __call__(self, batch: Batch, rdd: RDD[Any] | None) -> RDD[Any] | None:
        end_ms = batch.time_ms + (batch.zero_ms - batch.time_ms) % self._slide_ms
        if batch.time_ms > end_ms - self._length_ms:
            self._panes.add(batch, rdd)
        return self._slide(batch) if end_ms == batch.time_ms else None

    def _slide(self, batch: Batch) -> RDD[Any]:
        whole = self._panes.between(batch, batch.time_ms - self._length_ms, batch.time_ms)
        self._panes.drop_through(batch.time_ms + self._slide_ms - self._length_ms)
        return whole


class InverseWindow(Window):
    """It reads only the batches that enter and leave."""

    def __init__(
        self, length_ms: int, slide_ms: int, add: Function, remove: Function, keep: Function | None
    ) -> None:
        super().__init__(length_ms, slide_ms, "rdd_inverse_window")
        self._totals = KeyedValues("rdd_window_totals")
        self._change = partial(_slid, add, remove, keep)
        self.states.append(self._totals)

    def _slide(self, batch: Batch) -> RDD[Any]:
        leaving = self._panes.between(batch, 0, batch.time_ms - self._length_ms)
        entering = self._panes.between(batch, batch.time_ms - self._slide_ms, batch.time_ms)
        self._panes.drop_through(batch.time_ms - self._length_ms)
        return self._totals.update(batch, leaving, entering, self._change)


class StateByKey:
    def __init__(self, slide_ms: int, update: Function, initial: RDD[Any] | None) -> None:
        self._slide_ms, self._initial = slide_ms, initial
        self._state = KeyedValues("rdd_keyed", function="updateStateByKey")
        self._change = partial(_updated, update)
        self.states: list[StreamState] = [self._state]

    def __call__(self, batch: Batch, rdd: RDD[Any] | None) -> RDD[Any] | None:
        if not batch.is_slide(self._slide_ms):
            return None
        initial = self._initial if batch.time_ms == batch.zero_ms + self._slide_ms else None
        empty = batch.context.emptyRDD()
        return self._state.update(batch, initial or empty, rdd or empty, self._change)


def _updated(
    update: Function, key: Any, stored: list[Any], initial: list[Any], values: list[Any]
) -> list[Any]:
    state = update(values, (stored or initial or [None])[0])
    return [] if state is None else [state]


def _slid(
    add: Function,
    remove: Function,
    keep: Function | None,
    key: Any,
    total: list[Any],
    leaving: list[Any],
    entering: list[Any],
) -> list[Any]:
    if total and leaving and (gone := reduce(add, leaving)) is not None:
        total = [remove(total[0], gone)]
    if entering:
        total = [reduce(add, [*total, reduce(add, entering)])]
    return total if total and (keep is None or keep((key, total[0]))) else []
