"""`DStream`. Arguments have PySpark's names, and durations are in seconds."""

import operator
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from typing import Any, Generic, NoReturn, Protocol, TypeVar

from pyspark.resultiterable import ResultIterable

from tailrace.spark.dstream import outputs
from tailrace.spark.dstream.batch import Batch, StreamState
from tailrace.spark.dstream.context import SparkContext
from tailrace.spark.dstream.graph import Graph, Output, Vertex, milliseconds, with_time
from tailrace.spark.dstream.rdd import save, steps
from tailrace.spark.dstream.rdd.pairs import Count
from tailrace.spark.dstream.rdd.save import RDD
from tailrace.spark.dstream.rdd.steps import Function
from tailrace.spark.dstream.stateful import INVERSE_FROM_SLIDES, InverseWindow, StateByKey, Window

T = TypeVar("T")


def _as_rdd(name: str) -> Callable[..., "DStream[Any]"]:
    def method(self: "DStream[Any]", *args: Any, **named: Any) -> "DStream[Any]":
        return self.derived(lambda _, rdd: rdd and getattr(rdd, name)(*args, **named))

    return method


def _as_join(name: str) -> Callable[..., "DStream[Any]"]:
    def method(self: "DStream[Any]", other: Any, numPartitions: Count = None) -> "DStream[Any]":
        return self.transformWith(
            lambda a, b: getattr(a, name)(b, _or_all(a, numPartitions)), other
        )

    return method


class StreamOwner(Protocol):
    """The part of StreamingContext that a DStream uses."""

    sparkContext: SparkContext
    graph: Graph

    def as_rdd(self, given: Any, /) -> RDD[Any]: ...


class DStream(Generic[T]):
    def __init__(self, ssc: StreamOwner, vertex: Vertex) -> None:
        self._ssc, self.vertex = ssc, ssc.graph.add(vertex)

    def __reduce__(self) -> NoReturn:
        raise TypeError("A DStream can be used only by the driver, not inside a task.")

    def context(self) -> StreamOwner:
        return self._ssc

    map, flatMap, filter, glom = map(_as_rdd, ["map", "flatMap", "filter", "glom"])
    mapPartitions = _as_rdd("mapPartitions")
    mapPartitionsWithIndex = _as_rdd("mapPartitionsWithIndex")
    mapValues, flatMapValues = _as_rdd("mapValues"), _as_rdd("flatMapValues")
    repartition, partitionBy = _as_rdd("repartition"), _as_rdd("partitionBy")
    cogroup, join, fullOuterJoin = _as_join("cogroup"), _as_join("join"), _as_join("fullOuterJoin")
    leftOuterJoin, rightOuterJoin = _as_join("leftOuterJoin"), _as_join("rightOuterJoin")

    def transform(self, func: Function) -> "DStream[Any]":
        call = with_time(func, 1)
        return self.derived(lambda batch, rdd: rdd and call(batch.time, rdd))

    def transformWith(
        self, func: Function, other: Any, keepSerializer: bool = False
    ) -> "DStream[Any]":
        return self.combined([other], with_time(func, 2))

    def union(self, other: Any) -> "DStream[Any]":
        return self.transformWith(lambda a, b: a.union(b), other)

    def reduce(self, func: Function) -> "DStream[Any]":
        step = partial(steps.reduced, func)
        return self.mapPartitionsWithIndex(step).transform(
            lambda rdd: rdd.repartition(1).mapPartitionsWithIndex(step)
        )

    def count(self) -> "DStream[Any]":
        return self.mapPartitionsWithIndex(partial(steps.single, steps.length)).reduce(operator.add)

    def countByValue(self) -> "DStream[Any]":
        return self._ones().reduceByKey(operator.add)

    def reduceByKey(self, func: Function, numPartitions: Count = None) -> "DStream[Any]":
        return self.transform(lambda rdd: rdd.reduceByKey(func, _or_all(rdd, numPartitions)))

    def groupByKey(self, numPartitions: Count = None) -> "DStream[Any]":
        return self.transform(lambda rdd: rdd.groupByKey(_or_all(rdd, numPartitions)))

    def combineByKey(
        self,
        createCombiner: Function,
        mergeValue: Function,
        mergeCombiners: Function,
        numPartitions: Count = None,
    ) -> "DStream[Any]":
        functions = createCombiner, mergeValue, mergeCombiners
        return self.transform(lambda rdd: rdd.combineByKey(*functions, _or_all(rdd, numPartitions)))

    def updateStateByKey(
        self, updateFunc: Function, numPartitions: Count = None, initialRDD: Any = None
    ) -> "DStream[Any]":
        initial = self._ssc.as_rdd(initialRDD) if initialRDD else None
        state = StateByKey(self.vertex.slide_ms, updateFunc, initial)
        return self.derived(state, state.states)._in_partitions(numPartitions)

    def window(self, windowDuration: float, slideDuration: float | None = None) -> "DStream[Any]":
        length_ms, slide_ms = self._window_ms(windowDuration, slideDuration)
        window = Window(length_ms, slide_ms)
        return self.derived(window, window.states, length_ms, slide_ms)

    def reduceByKeyAndWindow(
        self,
        func: Function,
        invFunc: Function | None,
        windowDuration: float,
        slideDuration: float | None = None,
        numPartitions: Count = None,
        filterFunc: Function | None = None,
    ) -> "DStream[Any]":
        length_ms, slide_ms = self._window_ms(windowDuration, slideDuration)
        reduced = self.reduceByKey(func, numPartitions)
        if invFunc and length_ms >= INVERSE_FROM_SLIDES * slide_ms:
            window = InverseWindow(length_ms, slide_ms, func, invFunc, filterFunc)
            totals = reduced.derived(window, window.states, length_ms, slide_ms)
            return totals._in_partitions(numPartitions)
        afresh = reduced.window(windowDuration, slideDuration).reduceByKey(func, numPartitions)
        return afresh.filter(filterFunc) if invFunc and filterFunc else afresh

    def reduceByWindow(
        self,
        reduceFunc: Function,
        invReduceFunc: Function | None,
        windowDuration: float,
        slideDuration: float | None,
    ) -> "DStream[Any]":
        window = reduceFunc, invReduceFunc, windowDuration, slideDuration
        return (
            self.map(lambda x: (1, x)).reduceByKeyAndWindow(*window, 1).map(operator.itemgetter(1))
        )

    def countByWindow(self, windowDuration: float, slideDuration: float | None) -> "DStream[Any]":
        ones = self.map(lambda _: 1)
        return ones.reduceByWindow(operator.add, operator.sub, windowDuration, slideDuration)

    def countByValueAndWindow(
        self, windowDuration: float, slideDuration: float | None, numPartitions: Count = None
    ) -> "DStream[Any]":
        window = windowDuration, slideDuration, numPartitions, operator.itemgetter(1)
        return self._ones().reduceByKeyAndWindow(operator.add, operator.sub, *window)

    def groupByKeyAndWindow(
        self, windowDuration: float, slideDuration: float | None, numPartitions: Count = None
    ) -> "DStream[Any]":
        lists = self.mapValues(lambda value: [value]).reduceByKeyAndWindow(
            operator.iadd, lambda a, b: a[len(b) :], windowDuration, slideDuration, numPartitions
        )
        return lists.mapValues(ResultIterable)

    def persist(self, storageLevel: Any = None) -> "DStream[Any]":
        self._ssc.graph.require_open()
        self.vertex.is_cached = True
        return self

    cache = persist

    def checkpoint(self, interval: float) -> "DStream[Any]":
        """Does nothing, because state is checkpointed after every batch."""
        return self

    def slice(self, begin: datetime | float, end: datetime | float) -> list[RDD[Any]]:
        """The RDDs between two times. Only those kept by `ssc.remember` are available."""
        first_ms, last_ms = (
            round(1000 * (at.timestamp() if isinstance(at, datetime) else at))
            for at in (begin, end)
        )
        found = self.vertex.remembered.copy().items()
        return [rdd for at, rdd in found if first_ms - self.vertex.slide_ms < at <= last_ms]

    def foreachRDD(self, func: Function) -> None:
        call = with_time(func, 1)
        self.output("foreachRDD", lambda batch, rdd: call(batch.time, rdd))

    def pprint(self, num: int = 10) -> None:
        self.output("pprint", partial(outputs.show, num))

    def saveAsTextFiles(self, prefix: str, suffix: str | None = None) -> None:
        self._save(prefix, suffix, save.text())

    def saveAsPickleFiles(self, prefix: str, suffix: str | None = None) -> None:
        self._save(prefix, suffix, save.PICKLES)

    def saveAsHadoopFiles(
        self,
        prefix: str,
        suffix: str | None = None,
        outputFormatClass: str = "SequenceFileOutputFormat",
    ) -> None:
        self._save(prefix, suffix, save.hadoop_format(outputFormatClass))

    saveAsObjectFiles, saveAsNewAPIHadoopFiles = saveAsPickleFiles, saveAsHadoopFiles

    def output(self, name: str, run: Callable[[Batch, RDD[Any]], None]) -> None:
        self._ssc.graph.require_open()
        self._ssc.graph.outputs.append(Output(name, self.vertex, run))

    def derived(
        self,
        make: Function,
        states: Sequence[StreamState] = (),
        length_ms: int = 0,
        slide_ms: int = 0,
    ) -> "DStream[Any]":
        slide_ms = slide_ms or self.vertex.slide_ms
        vertex = Vertex(
            make=make, slide_ms=slide_ms, parents=[self.vertex], states=states, length_ms=length_ms
        )
        return DStream(self._ssc, vertex)

    def combined(self, others: Sequence["DStream[Any]"], call: Function) -> "DStream[Any]":
        parents, slide_ms = [each.vertex for each in (self, *others)], self.vertex.slide_ms
        if any(parent.slide_ms != slide_ms for parent in parents):
            raise ValueError("DStreams that are combined must have the same slide duration.")

        def make(batch: Batch, *rdds: RDD[Any] | None) -> Any:
            given = (rdd or batch.context.emptyRDD() for rdd in rdds)
            return call(batch.time, *given) if batch.is_slide(slide_ms) else None

        return DStream(self._ssc, Vertex(make=make, slide_ms=slide_ms, parents=parents))

    def _ones(self) -> "DStream[Any]":
        return self.mapPartitionsWithIndex(partial(steps.tagged, 1))

    def _in_partitions(self, count: Count) -> "DStream[Any]":
        return self if count is None else self.partitionBy(count)

    def _window_ms(self, length: float, slide: float | None) -> tuple[int, int]:
        own_ms = self.vertex.slide_ms
        given = {
            "windowDuration": length,
            "slideDuration": own_ms / 1000 if slide is None else slide,
        }
        length_ms, slide_ms = found = [milliseconds(value, name) for name, value in given.items()]
        for name, value in zip(given, found, strict=True):
            if value % own_ms:
                raise ValueError(
                    f"{name} must be a multiple of the parent DStream's slide (batch) duration "
                    f"({own_ms} ms)."
                )
        return length_ms, slide_ms

    def _save(self, prefix: str, suffix: str | None, encoding: save.Encoding) -> None:
        files = outputs.Files(self._ssc.sparkContext, str(prefix), suffix, encoding)
        self.output("saveAsFiles", files)
        self._ssc.graph.output_folders.append(files.folder)


def _or_all(rdd: RDD[Any], count: Count) -> int:
    return rdd.context.defaultParallelism if count is None else count
