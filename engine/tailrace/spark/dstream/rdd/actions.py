"""An RDD's actions, which run at once and return to the driver."""

import builtins
import math
import operator
import random
from bisect import bisect_right
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from copy import deepcopy
from functools import partial, reduce
from itertools import accumulate, pairwise
from typing import Any, Self, TypeVar

from pyspark.statcounter import StatCounter

from tailrace.spark.dstream.rdd import steps
from tailrace.spark.dstream.rdd.steps import Function
from tailrace.spark.dstream.rdd.transformations import Transformations

T = TypeVar("T")


class Actions(Transformations[T]):
    def collect(self) -> list[Any]:
        return self._collect(None)

    def take(self, num: int) -> list[Any]:
        return self._collect(num)[:num] if num > 0 else []

    def first(self) -> Any:
        if found := self.take(1):
            return found[0]
        raise ValueError("RDD is empty")

    def isEmpty(self) -> bool:
        return not self.take(1)

    def toLocalIterator(self, prefetchPartitions: bool = False) -> Iterator[Any]:
        return iter(self.collect())

    def foreach(self, f: Function) -> None:
        self.map(f).count()

    def foreachPartition(self, f: Function) -> None:
        self._each(partial(_drained, f))

    def count(self) -> int:
        return int(sum(self._each(steps.length)))

    def sum(self) -> Any:
        return sum(self._each(sum))

    def reduce(self, f: Function) -> Any:
        if found := self._then(steps.reduced, f).collect():
            return reduce(f, found)
        raise ValueError("Can not reduce() empty RDD")

    def treeReduce(self, f: Function, depth: int = 2) -> Any:
        return self.reduce(f)

    def aggregate(self, zeroValue: Any, seqOp: Function, combOp: Function) -> Any:
        found = self._then(steps.folded, zeroValue, seqOp).collect()
        return reduce(combOp, found, deepcopy(zeroValue))

    def treeAggregate(
        self, zeroValue: Any, seqOp: Function, combOp: Function, depth: int = 2
    ) -> Any:
        found = self._then(steps.folded, zeroValue, seqOp).collect()
        return reduce(combOp, found) if found else zeroValue

    def fold(self, zeroValue: Any, op: Function) -> Any:
        return self.aggregate(zeroValue, op, op)

    def max(self, key: Function | None = None) -> Any:
        return self.reduce(partial(max, key=key))

    def min(self, key: Function | None = None) -> Any:
        return self.reduce(partial(min, key=key))

    def top(self, num: int, key: Function | None = None) -> list[Any]:
        return self._extremes(partial(steps.extremes, num, key, True))

    def takeOrdered(self, num: int, key: Function | None = None) -> list[Any]:
        return self._extremes(partial(steps.extremes, num, key, False))

    def takeSample(self, withReplacement: bool, num: int, seed: int | None = None) -> list[Any]:
        if num < 0:
            raise ValueError("The size of a sample cannot be negative.")
        chance, places = random.Random(seed), range(self.count())
        if withReplacement and places:
            chosen = chance.choices(places, k=num)
        else:
            chosen = chance.sample(places, builtins.min(num, len(places)))
        wanted = set(chosen)
        found = {n: v for v, n in self.zipWithIndex().filter(lambda p: p[1] in wanted).collect()}
        return [found[checkpoint_ref] for checkpoint_ref in chosen]

    def zipWithIndex(self) -> Self:
        starts = list(accumulate(self._each(steps.length), initial=0))
        return self._then(lambda at, items: ((v, n) for n, v in enumerate(items, starts[at])))

    def countByValue(self) -> dict[Any, int]:
        return defaultdict(int, reduce(operator.iadd, self._each(steps.tally), Counter()))

    def stats(self) -> StatCounter:
        return reduce(StatCounter.mergeStats, self._each(StatCounter), StatCounter())

    def mean(self) -> float:
        return self.stats().mean()

    def variance(self) -> float:
        return self.stats().variance()

    def stdev(self) -> float:
        return self.stats().stdev()

    def sampleVariance(self) -> float:
        return self.stats().sampleVariance()

    def sampleStdev(self) -> float:
        return self.stats().sampleStdev()

    def histogram(self, buckets: Any) -> tuple[list[Any], list[int]]:
        values = self.filter(lambda v: v is not None and v == v)
        edges = _edges(values.min(), values.max(), buckets) if isinstance(buckets, int) else buckets
        is_ordered = len(edges) > 1 and all(a < b for a, b in pairwise(edges))
        if not (is_ordered or isinstance(buckets, int)):
            raise ValueError("buckets must be two or more values, in ascending order.")
        inside, last = values.filter(lambda v: edges[0] <= v <= edges[-1]), len(edges) - 1
        counts = inside.map(lambda v: bisect_right(edges, v, hi=last) - 1).countByValue()
        return edges, [counts[n] for n in range(last)]

    def _each(self, function: Function) -> list[Any]:
        """Applies a function to each partition, and returns the results."""
        return self._then(steps.single, function).collect()

    def _extremes(self, choose: Function) -> list[Any]:
        return list(choose(self.mapPartitions(choose).collect()))

    def _collect(self, most: int | None) -> list[Any]:
        if not self.node.placement:
            return []
        found = self.context.gather(self.node, partial(steps.collected, most))
        parts = {index: items for each in found for index, items in each.items()}
        return [item for index in sorted(parts) for item in parts[index]]


def _drained(function: Function, items: Iterable[Any]) -> None:
    if isinstance(result := function(items), Iterator):
        deque(result, maxlen=0)


def _edges(low: Any, high: Any, count: int) -> list[Any]:
    if count < 1:
        raise ValueError("The number of buckets must be 1 or more.")
    if low == high or count == 1:
        return [low, high]
    if math.isinf(width := (high - low) / count):
        raise ValueError("Buckets cannot be made for infinite values.")
    width = int(width) if width == int(width) else width
    return [*(low + n * width for n in range(count)), high]
