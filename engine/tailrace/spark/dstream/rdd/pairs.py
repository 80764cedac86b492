"""What an RDD does by key. Each partition is combined before it is shuffled."""

import random
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, Self, TypeVar

from pyspark.rddsampler import RDDStratifiedSampler

from tailrace.spark.dstream.rdd import steps
from tailrace.spark.dstream.rdd.actions import Actions
from tailrace.spark.dstream.rdd.lineage import Step
from tailrace.spark.dstream.rdd.portable_hash import portable_hash
from tailrace.spark.dstream.rdd.steps import Function, identity

T = TypeVar("T")
Count = int | None
_SAMPLES_PER_PARTITION = 40


class Pairs(Actions[T]):
    def keys(self) -> Self:
        return self.map(itemgetter(0))

    def values(self) -> Self:
        return self.map(itemgetter(1))

    def keyBy(self, f: Function) -> Self:
        return self._then(steps.keyed, f)

    def mapValues(self, f: Function) -> Self:
        return self.mapPartitionsWithIndex(partial(steps.values_mapped, f), True)

    def flatMapValues(self, f: Function) -> Self:
        return self.mapPartitionsWithIndex(partial(steps.values_flat_mapped, f), True)

    def sampleByKey(self, withReplacement: bool, fractions: Any, seed: int | None = None) -> Self:
        sampler = RDDStratifiedSampler[Any](withReplacement, fractions, seed)
        return self.mapPartitionsWithIndex(sampler.func, True)

    def partitionBy(self, numPartitions: Count, partitionFunc: Function = portable_hash) -> Self:
        count = self._partitions(numPartitions)
        if self.partitioner == (count, partitionFunc):
            return self
        moved = self._shuffled(partial(steps.bucketed, count, partitionFunc), count)
        moved.partitioner = count, partitionFunc
        return moved

    def reduceByKey(
        self, func: Function, numPartitions: Count = None, partitionFunc: Function = portable_hash
    ) -> Self:
        step = partial(steps.reduced_by_key, func)
        return self._by_key(step, step, numPartitions, partitionFunc)

    def combineByKey(
        self,
        createCombiner: Function,
        mergeValue: Function,
        mergeCombiners: Function,
        numPartitions: Count = None,
        partitionFunc: Function = portable_hash,
    ) -> Self:
        before = partial(steps.combined_by_key, createCombiner, mergeValue)
        after = partial(steps.reduced_by_key, mergeCombiners)
        return self._by_key(before, after, numPartitions, partitionFunc)

    def aggregateByKey(
        self,
        zeroValue: Any,
        seqFunc: Function,
        combFunc: Function,
        numPartitions: Count = None,
        partitionFunc: Function = portable_hash,
    ) -> Self:
        create = partial(steps.onto_copy, zeroValue, seqFunc)
        return self.combineByKey(create, seqFunc, combFunc, numPartitions, partitionFunc)

    def foldByKey(
        self,
        zeroValue: Any,
        func: Function,
        numPartitions: Count = None,
        partitionFunc: Function = portable_hash,
    ) -> Self:
        return self.aggregateByKey(zeroValue, func, func, numPartitions, partitionFunc)

    def groupByKey(
        self, numPartitions: Count = None, partitionFunc: Function = portable_hash
    ) -> Self:
        return self.sides([], numPartitions, partitionFunc).mapValues(steps.as_iterables)

    def groupBy(
        self, f: Function, numPartitions: Count = None, partitionFunc: Function = portable_hash
    ) -> Self:
        return self.keyBy(f).groupByKey(numPartitions, partitionFunc)

    def distinct(self, numPartitions: Count = None) -> Self:
        return self._then(steps.tagged, None).reduceByKey(steps.first_of, numPartitions).keys()

    def sides(
        self, others: Sequence[Self], count: Count, function: Function = portable_hash
    ) -> Self:
        """Each key, with a list of its values from this RDD and from each of the others."""
        if count is None and not (
            self.partitioner and all(o.partitioner == self.partitioner for o in others)
        ):
            count = self.union(*others)._partitions(None)
        count = self._partitions(count)
        first, *rest = (
            each.mapPartitionsWithIndex(steps.grouped_by_key, True).partitionBy(count, function)
            for each in (self, *others)
        )
        grouped = first._zip_partitions(rest, steps.cogrouped)
        grouped.partitioner = count, function
        return grouped

    def cogroup(self, other: Self, numPartitions: Count = None) -> Self:
        return self.sides([other], numPartitions).mapValues(steps.as_iterables)

    def groupWith(self, other: Self, *others: Self) -> Self:
        return self.sides([other, *others], None).mapValues(steps.as_iterables)

    def join(self, other: Self, numPartitions: Count = None) -> Self:
        return self._join(other, numPartitions, False, False)

    def leftOuterJoin(self, other: Self, numPartitions: Count = None) -> Self:
        return self._join(other, numPartitions, True, False)

    def rightOuterJoin(self, other: Self, numPartitions: Count = None) -> Self:
        return self._join(other, numPartitions, False, True)

    def fullOuterJoin(self, other: Self, numPartitions: Count = None) -> Self:
        return self._join(other, numPartitions, True, True)

    def subtractByKey(self, other: Self, numPartitions: Count = None) -> Self:
        return self.sides([other], numPartitions).flatMapValues(lambda s: () if s[1] else s[0])

    def subtract(self, other: Self, numPartitions: Count = None) -> Self:
        left, right = (each._then(steps.tagged, None) for each in (self, other))
        return left.subtractByKey(right, numPartitions).keys()

    def intersection(self, other: Self) -> Self:
        left, right = (each._then(steps.tagged, None) for each in (self, other))
        return left.sides([right], None).filter(lambda pair: all(pair[1])).keys()

    def repartitionAndSortWithinPartitions(
        self,
        numPartitions: Count = None,
        partitionFunc: Function = portable_hash,
        ascending: bool = True,
        keyfunc: Function = identity,
    ) -> Self:
        step = partial(steps.sorted_by_key, keyfunc, ascending)
        return self.partitionBy(numPartitions, partitionFunc).mapPartitionsWithIndex(step, True)

    def sortByKey(
        self, ascending: bool = True, numPartitions: Count = None, keyfunc: Function = identity
    ) -> Self:
        count, bounds = self._partitions(numPartitions), []
        if count > 1 and (
            samples := sorted(self.keys().map(keyfunc).mapPartitions(_some).collect())
        ):
            bounds = [samples[len(samples) * n // count] for n in range(1, count)]
        checkpoint_ref = partial(_place_among, bounds, keyfunc, ascending)
        return self.repartitionAndSortWithinPartitions(count, checkpoint_ref, ascending, keyfunc)

    def sortBy(
        self, keyfunc: Function, ascending: bool = True, numPartitions: Count = None
    ) -> Self:
        return self.keyBy(keyfunc).sortByKey(ascending, numPartitions).values()

    def collectAsMap(self) -> dict[Any, Any]:
        return dict(self.collect())

    def reduceByKeyLocally(self, func: Function) -> dict[Any, Any]:
        return dict(steps.reduced_by_key(func, 0, self._then(steps.reduced_by_key, func).collect()))

    def countByKey(self) -> dict[Any, int]:
        return self.keys().countByValue()

    def lookup(self, key: Any) -> list[Any]:
        return self.filter(lambda pair: pair[0] == key).values().collect()

    def _partitions(self, wanted: Count) -> int:
        if wanted is not None:
            return wanted
        return self.context.set_parallelism or max(1, self.getNumPartitions())

    def _by_key(self, before: Step, after: Step, count: Count, function: Function) -> Self:
        moved = self.mapPartitionsWithIndex(before, True).partitionBy(count, function)
        return moved.mapPartitionsWithIndex(after, True)

    def _join(self, other: Self, count: Count, keeps_left: bool, keeps_right: bool) -> Self:
        pairs = partial(steps.joined, keeps_left, keeps_right)
        return self.sides([other], count).flatMapValues(pairs)


def _some(keys: Iterable[Any]) -> list[Any]:
    held = list(keys)
    return random.Random(0).sample(held, min(len(held), _SAMPLES_PER_PARTITION))


def _place_among(bounds: list[Any], keyfunc: Function, ascending: bool, key: Any) -> int:
    checkpoint_ref = bisect_left(bounds, keyfunc(key))
    return checkpoint_ref if ascending else len(bounds) - checkpoint_ref
