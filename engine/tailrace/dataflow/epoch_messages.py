"""What the driver and the executors say to each other while rows flow."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Protocol

from tailrace.connectors.protocols.taps import Marks, TapStart
from tailrace.dataflow.messages import Job, Report, Task


@dataclass(frozen=True, kw_only=True)
class Start:
    flow: str
    """Signals for any other are left over from an earlier flow."""
    task: Task
    """Of the first epoch. Its closing watermark comes with the cut."""
    taps: dict[str, TapStart]


@dataclass(frozen=True)
class Release:
    """All epochs before this one are published, so its rows may go to the sinks' writers."""

    batch: int


@dataclass(frozen=True)
class Cut:
    batch: int
    watermark_ms: int
    is_last: bool


Signal = Release | Cut


@dataclass(frozen=True)
class Closed:
    """An executor's part of an epoch, durable and ready to commit."""

    report: Report
    marks: dict[str, Marks]
    touched_ms: int


@dataclass(frozen=True, kw_only=True)
class News:
    marks: dict[str, Marks]
    """How far each source has been read."""
    full: int | None
    """The open epoch, if it has taken so much that it should be cut early."""
    shown: list[tuple[int, bytes]]
    """Rows for the console or memory sink, after their epoch."""
    closed: Closed | None


class FlowingPool(Protocol):
    """Executors neither join nor leave from `flow` until `end_flow`."""

    @property
    def is_changing(self) -> bool:
        """Whether any are waiting to."""

    def flow(self, job: Job, starts: Sequence[Start]) -> None:
        """Nothing is read until the first release."""

    def signal(self, executor: int, signal: Signal) -> Future[None]: ...

    def listen(self, executor: int) -> Future[News]:
        """It is answered when there is news, and at the latest in a few seconds."""

    def tend(self) -> None: ...

    def end_flow(self, *, abruptly: bool) -> None:
        """After the last cut, or else after a failure, when all that is in hand is dropped."""
