"""A StreamingContext's streams and outputs, and what each stream is made of."""

import inspect
import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from tailrace.spark.dstream.batch import Batch, StreamState
from tailrace.spark.dstream.keyed import KeyedValues
from tailrace.spark.dstream.listeners import Listeners
from tailrace.spark.dstream.rdd.save import RDD

if TYPE_CHECKING:
    from tailrace.spark.dstream.inputs import Input


@dataclass(eq=False, kw_only=True)
class Vertex:
    make: Callable[..., RDD[Any] | None]
    """Called with each batch and the parents' RDDs. Returns None between the stream's slides."""
    slide_ms: int
    parents: Sequence["Vertex"] = ()
    states: Sequence[StreamState] = ()
    length_ms: int = 0
    input: "Input | None" = None
    is_cached: bool = False
    phases: set[int] = field(default_factory=set)
    """The times within the graph's period, counted from its zero, at which an RDD is needed."""
    remembered: dict[int, RDD[Any]] = field(default_factory=dict)
    """By batch time."""

    @property
    def is_recurrent(self) -> bool:
        return any(isinstance(state, KeyedValues) for state in self.states)


@dataclass(frozen=True)
class Output:
    name: str
    vertex: Vertex
    run: Callable[[Batch, RDD[Any]], None]


class Graph:
    def __init__(self, interval_ms: int) -> None:
        self.interval_ms, self.remember_ms, self.done_ms = interval_ms, 0, 0
        self.vertices: list[Vertex] = []
        """Parents first."""
        self.outputs: list[Output] = []
        self.output_folders: list[str] = []
        self.listeners = Listeners()
        self.is_closed = False
        self.thread: threading.Thread | None = None
        """The thread that runs the batches."""

    def require_open(self) -> None:
        if self.is_closed:
            raise RuntimeError(
                "Adding new inputs, transformations, and output operations after starting or "
                "stopping a context is not supported."
            )

    def add(self, vertex: Vertex) -> Vertex:
        self.require_open()
        if not all(parent in self.vertices for parent in vertex.parents):
            raise ValueError("DStreams of different StreamingContexts cannot be combined.")
        self.vertices.append(vertex)
        return vertex

    def close(self) -> None:
        """Streams that lead to no output are not computed."""
        self.is_closed, used = True, {output.vertex for output in self.outputs}
        for vertex in reversed(self.vertices):
            used.update(vertex.parents if vertex in used else ())
        self.vertices = [vertex for vertex in self.vertices if vertex in used]
        self.period_ms = math.lcm(*(vertex.slide_ms for vertex in self.vertices))
        self._find_phases()

    def _find_phases(self) -> None:
        """Finds the batches that need each stream. As in Spark, other batches do not consume its
        input."""
        shown = {output.vertex for output in self.outputs}
        for vertex in reversed(self.vertices):
            if vertex in shown or vertex.is_recurrent:
                vertex.phases = set(range(0, self.period_ms, vertex.slide_ms))
            for parent in vertex.parents:
                ages = range(0, min(vertex.length_ms or 1, self.period_ms), parent.slide_ms)
                parent.phases |= {
                    (at - age) % self.period_ms for at in vertex.phases for age in ages
                }

    def batches_needed(self, vertex: Vertex, batch: int) -> int:
        """How many batches, up to this one, have needed the stream."""
        periods, rest_ms = divmod(batch * self.interval_ms, self.period_ms)
        return periods * len(vertex.phases) + sum(0 < at <= rest_ms for at in vertex.phases)

    def needs(self, vertex: Vertex, batch: int) -> bool:
        return batch * self.interval_ms % self.period_ms in vertex.phases

    @property
    def inputs(self) -> list["Input"]:
        return [vertex.input for vertex in self.vertices if vertex.input]

    @property
    def states(self) -> list[StreamState]:
        return [state for vertex in self.vertices for state in vertex.states]

    @property
    def span_ms(self) -> int:
        """How long without input it takes for every window to be empty."""
        return sum(vertex.length_ms + vertex.slide_ms for vertex in self.vertices if vertex.states)


def milliseconds(seconds: float | timedelta, what: str) -> int:
    found = round(1000 * (seconds.total_seconds() if isinstance(seconds, timedelta) else seconds))
    if found < 1:
        raise ValueError(f"{what} must be a number of seconds, from 0.001 up, not {seconds!r}.")
    return found


def with_time(function: Callable[..., Any], rdds: int) -> Callable[..., Any]:
    """Adapts a job's function, which may or may not take the batch's time before its RDDs."""
    if inspect.isfunction(function):
        count = function.__code__.co_argcount
    else:
        parameters = inspect.signature(function).parameters.values()
        count = sum(each.default is each.empty for each in parameters)
    return function if count > rdds else lambda _, *given: function(*given)
