"""What the batch loop asks of a program: a planned query, or a graph of DStreams."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Protocol

from tailrace.checkpoint.records import Commit, Offsets, Run, Shape, Slice
from tailrace.connectors.protocols.sources import Receiver, Receiving, Source
from tailrace.dataflow.messages import Job, Pool, Report, Work
from tailrace.driver.watermarks import WatermarkState
from tailrace.monitor.events import Event

Take = Callable[[Iterable[str]], dict[str, Slice]]
"""Plans the next input of the named sources, within the cap."""


@dataclass(frozen=True, kw_only=True)
class DriverContext:
    pool: Pool
    clock: Callable[[], float]
    emit: Callable[[Event], None]
    start_receiver: Callable[[Receiving], Receiver]
    wake: Callable[[], None] = lambda: None
    """Has the loop stepped again without waiting for the next trigger."""


class Program(Protocol):
    """It decides what a batch computes. The loop logs, commits, publishes and recovers.

    Making one writes nothing, and raises if the program cannot run.
    """

    sources: dict[str, Source]
    shape: Shape
    is_pure: bool
    """Nothing depends on a batch that has not committed, so one may run before it is logged."""

    @property
    def batch_s(self) -> float:
        """How long the next batch should take, if there is more input than that."""

    def starting_point(self) -> Commit: ...

    def begin(self, job: Job) -> Work:
        """The checkpoint is ours. Returns what each executor loads."""

    def recover(self, last: Commit) -> None:
        """Forget whatever has happened since this commit."""

    def plan(self, last: Commit, take: Take) -> Offsets | None:
        """The next batch, if anything calls for one."""

    def run(
        self, last: Commit, offsets: Offsets, meanwhile: Callable[[], None]
    ) -> tuple[Commit, list[Report]]:
        """A report for each executor. The loop adds positions and their output to the commit."""

    def committed(self) -> None:
        """The batch just run is durable and published."""

    def standing(self, commit: Commit, offsets: Offsets) -> WatermarkState | None:
        """Where the watermark is after the batch, if there is one."""

    def runs_of(self, last: Commit, executor: int, executors: int) -> list[list[Run]]:
        """The state that an executor should fetch before it takes up such a place."""
