"""An RDD's transformations that need no keys. Arguments have PySpark's names."""

import random
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise, product
from typing import Any, Generic, NoReturn, Protocol, Self, TypeVar

from pyspark import StorageLevel, rddsampler

from tailrace.spark.dstream.rdd import steps
from tailrace.spark.dstream.rdd.lineage import Gather, Node, Step
from tailrace.spark.dstream.rdd.steps import Function
from tailrace.storage import Storage

T = TypeVar("T")
Partitioner = tuple[int, Function]


class RddContext(Protocol):
    """The part of SparkContext that an RDD uses."""

    set_parallelism: int

    @property
    def defaultParallelism(self) -> int: ...

    @property
    def is_replaying(self) -> bool: ...

    def gather(self, node: Node, gather: Gather) -> list[Any]: ...

    def storage_for(self, path: str) -> Storage: ...


class Transformations(Generic[T]):
    def __init__(
        self, context: RddContext, node: Node, partitioner: Partitioner | None = None
    ) -> None:
        self.context = self.ctx = context
        self.node, self.partitioner = node, partitioner
        self._level, self._name = StorageLevel.NONE, None

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "An RDD can be used only by the driver, not inside a function that executors run. "
            "Join the RDDs, or collect one and broadcast it."
        )

    def __repr__(self) -> str:
        return f"{self._name or 'RDD'}[{self.id()}]"

    def id(self) -> int:
        return self.node.id

    def name(self) -> str | None:
        return self._name

    def setName(self, name: Any) -> Self:
        self._name = name
        return self

    def getNumPartitions(self) -> int:
        return len(self.node.placement)

    @property
    def is_cached(self) -> bool:
        return self._level != StorageLevel.NONE

    def getStorageLevel(self) -> StorageLevel:
        return self._level

    def persist(self, storageLevel: StorageLevel = StorageLevel.MEMORY_ONLY) -> Self:
        self._level = storageLevel
        self.node.is_cached = self.is_cached and self.node.kind in ("steps", "union")
        self.node.freeze()
        return self

    def cache(self) -> Self:
        return self.persist()

    checkpoint = localCheckpoint = cache

    def unpersist(self, blocking: bool = False) -> Self:
        return self.persist(StorageLevel.NONE)

    def mapPartitionsWithIndex(self, f: Step, preservesPartitioning: bool = False) -> Self:
        partitioner = self.partitioner if preservesPartitioning else None
        return type(self)(self.context, self.node.then(f), partitioner)

    def mapPartitions(self, f: Function, preservesPartitioning: bool = False) -> Self:
        return self.mapPartitionsWithIndex(partial(steps.whole, f), preservesPartitioning)

    def map(self, f: Function, preservesPartitioning: bool = False) -> Self:
        return self.mapPartitionsWithIndex(partial(steps.mapped, f), preservesPartitioning)

    def flatMap(self, f: Function, preservesPartitioning: bool = False) -> Self:
        return self.mapPartitionsWithIndex(partial(steps.flat_mapped, f), preservesPartitioning)

    def filter(self, f: Function) -> Self:
        return self.mapPartitionsWithIndex(partial(steps.filtered, f), True)

    def glom(self) -> Self:
        return self._then(steps.single, list)

    def pipe(self, command: str, env: Any = None, checkCode: bool = False) -> Self:
        return self._then(steps.piped, command, env or {}, checkCode)

    def sample(self, withReplacement: bool, fraction: float, seed: int | None = None) -> Self:
        if not fraction >= 0:
            raise ValueError("The fraction must not be negative.")
        sampler = rddsampler.RDDSampler(withReplacement, fraction, seed)
        return self.mapPartitionsWithIndex(sampler.func, True)

    def randomSplit(self, weights: Sequence[float], seed: int | None = None) -> list[Self]:
        if min(weights) < 0 or not sum(weights):
            raise ValueError("The weights must not be negative, nor all be zero.")
        seed = random.getrandbits(32) if seed is None else seed
        bounds = pairwise(accumulate((each / sum(weights) for each in weights), initial=0.0))
        samplers = (rddsampler.RDDRangeSampler(low, high, seed) for low, high in bounds)
        return [self.mapPartitionsWithIndex(sampler.func, True) for sampler in samplers]

    def union(self, *others: Self) -> Self:
        parts = [
            part
            for node in (each.node for each in (self, *others))
            for part in (node.parents if node.kind == "union" and not node.is_cached else [node])
        ]
        placement = [executor for part in parts for executor in part.placement]
        return type(self)(self.context, Node("union", placement, parts))

    __add__ = union

    def repartition(self, numPartitions: int) -> Self:
        return self._shuffled(partial(steps.dealt, numPartitions), numPartitions)

    def coalesce(self, numPartitions: int, shuffle: bool = False) -> Self:
        count = self.getNumPartitions()
        if shuffle:
            return self.repartition(numPartitions)
        if numPartitions >= max(1, count):
            return self
        return self._routed(lambda n: [((n + 1) * numPartitions - 1) // count], numPartitions)

    def cartesian(self, other: Self) -> Self:
        width = other.getNumPartitions()
        if not (count := self.getNumPartitions() * width):
            return type(self)(self.context, Node("union", []))
        left = self._routed(lambda n: range(n * width, (n + 1) * width), count)
        right = other._routed(lambda n: range(n, count, width), count)
        return left._zip_partitions([right], lambda _, *sides: product(*sides))

    def zip(self, other: Self) -> Self:
        if (count := self.getNumPartitions()) != other.getNumPartitions():
            raise ValueError("Only RDDs with the same number of partitions can be zipped.")
        left, right = self, other
        if list(self.node.placement) != list(other.node.placement):
            left, right = (each._routed(lambda n: [n], count) for each in (self, other))
        return left._zip_partitions([right], lambda _, *sides: zip(*sides, strict=True))

    def zipWithUniqueId(self) -> Self:
        count = self.getNumPartitions()
        return self._then(lambda at, items: ((v, n * count + at) for n, v in enumerate(items)))

    def _then(self, step: Step, *args: Any) -> Self:
        return self.mapPartitionsWithIndex(partial(step, *args))

    def _shuffled(self, step: Step, count: int) -> Self:
        if count < 1:
            raise ValueError(f"The number of partitions must be positive, not {count}.")
        return type(self)(self.context, Node("shuffle", range(count), [self.node.then(step)]))

    def _routed(self, targets: Function, count: int) -> Self:
        return self._shuffled(partial(steps.sent_to, targets), count)

    def _zip_partitions(self, others: Sequence[Self], step: Step) -> Self:
        """Zips partitions. The RDDs must have the same placement."""
        parents = [each.node for each in (self, *others)]
        return type(self)(self.context, Node("steps", self.node.placement, parents, steps=[step]))
