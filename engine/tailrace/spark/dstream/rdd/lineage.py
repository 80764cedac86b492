"""How an RDD's partitions come about, as the driver keeps it and as executors are told it."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal

from tailrace.errors import QueryError
from tailrace.spark.dstream.rdd.serializer import shipped

Kind = Literal["steps", "union", "shuffle", "given", "held"]
Step = Callable[..., Iterable[Any]]
"""Given a partition's index, and that partition of each parent or else of the step before."""
Gather = Callable[[Iterable[tuple[int, Iterable[Any]]]], Any]
"""Given an executor's partitions in order, each after its index."""

MENTIONED: ContextVar[list["Node"]] = ContextVar("mentioned")
"""While a function is pickled, the broadcasts that it refers to."""
_ids = itertools.count()


class Closure:
    def __init__(self, value: Any) -> None:
        self.broadcasts: list[Node] = []
        token = MENTIONED.set(self.broadcasts)
        try:
            self.code = shipped(value)
        finally:
            MENTIONED.reset(token)


class Node:
    """A partition is on the executor that its lane gives, modulo the number of executors.

    A shuffle's parent yields pairs of a partition and a list. A given node has pickles from the
    driver: one for each partition, or with no lanes, one for every executor.
    """

    def __init__(
        self,
        kind: Kind,
        lanes: Sequence[int],
        parents: Sequence["Node"] = (),
        *,
        steps: Sequence[Step] = (),
        given: Sequence[bytes] = (),
    ) -> None:
        self.id, self.kind, self.lanes, self.parents = next(_ids), kind, lanes, parents
        self.steps, self.given = steps, given
        self.is_cached = self.is_sealed = self.is_counted = False
        self._closure: Closure | None = None
        for parent in parents:
            parent.freeze()

    @property
    def is_kept(self) -> bool:
        """Whether executors hold its partitions for later actions."""
        return self.is_cached or self.kind in ("shuffle", "given")

    def freeze(self) -> Closure:
        """As in Spark, later changes to what its functions refer to are not seen."""
        self._closure = self._closure or Closure(self.steps)
        return self._closure

    def then(self, step: Step) -> "Node":
        if self.kind == "steps" and not (self.is_cached or self.is_sealed):
            return Node("steps", self.lanes, self.parents, steps=(*self.steps, step))
        return Node("steps", self.lanes, [self], steps=[step])


def spread(count: int) -> range:
    """Lanes for a new source. They rotate, so that many small RDDs share the executors."""
    return range(first := next(_ids) * 0x9E3779B1 >> 32, first + count)


@dataclass(frozen=True)
class Piece:
    kind: Kind
    lanes: Sequence[int]
    parents: Sequence[int] = ()
    code: bytes = b""
    is_cached: bool = False
    round: int = 0
    """The first in which it can be computed."""


@dataclass(frozen=True, kw_only=True)
class Task:
    executor: int
    executors: int
    pieces: dict[int, Piece]
    """By id, parents first. The last is the one to gather."""
    gather: bytes
    given: dict[tuple[int, int], bytes]
    """By the node's id and the partition."""
    held: set[int]
    """All else may be let go."""
    classes: dict[str, bytes]
    import_paths: list[str]
    files: dict[str, str]


@dataclass
class Answer:
    value: bytes = b""
    error: QueryError | None = None
    updates: dict[int | None, dict[int, Any]] = field(default_factory=dict)
    """Of each accumulator, by the kept node whose computing made them, if any."""
    notes: dict[Any, Any] = field(default_factory=dict)
    printed: str = ""
    cpu_s: float = 0
