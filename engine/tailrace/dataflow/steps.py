"""The steps of a batch, between which rows are kept, observed or moved."""

from dataclasses import dataclass
from typing import Literal

from tailrace.dataflow.state_schema import OperatorState
from tailrace.datatypes import Type
from tailrace.operators.base import Operator, Statement
from tailrace.operators.python.base import PythonRunner

ORDINAL = 1 << 30
"""The position of a table's last column, if an executor is to number its rows there."""


@dataclass(frozen=True, kw_only=True)
class Step:
    """Takes the rows of its `feed`. Later statements read its own rows as the table `name`."""

    name: str
    feed: Statement


@dataclass(frozen=True, kw_only=True)
class WatermarkStep(Step):
    watermark: str
    time_index: int
    keeps_rows: bool
    """Whether the feed gives one row for each of its table's, in their order."""


@dataclass(frozen=True, kw_only=True)
class SharedStep(Step):
    """Only holds rows, so that several statements need not each compute them."""


@dataclass(frozen=True, kw_only=True)
class OrderStep(Step):
    """Gathers what its feed makes of the rows in hand, and puts that back in their order."""

    keys: tuple[int, ...]
    waits: bool
    """For the end of the batch's input."""


@dataclass(frozen=True, kw_only=True)
class ObserveStep(Step):
    """Its rows, which are mergeable aggregates, go into the batch's report."""

    metrics: str


@dataclass(frozen=True, kw_only=True)
class PythonStep(Step):
    """Its rows are what the user's Python makes of the feed's."""

    program: PythonRunner


@dataclass(frozen=True, kw_only=True)
class GatherStep(Step):
    """Brings all rows to one executor, to be sorted or limited."""

    round: int


@dataclass(frozen=True, kw_only=True)
class StateInput(Step):
    """One input of a stateful operator, with its own state. Its feed gives state rows."""

    drops_late: bool
    """If so, the feed has one more column: null, or how many late rows this one stands for."""
    late_rows: Statement | None
    """Gives the late rows as JSON: all if the manifest asks for them, or else a few samples."""
    rekey: Statement | None
    """Stored rows with their hash and key worked out afresh. None if they can never change."""
    stored: tuple[Type, ...]
    """The columns that `rekey` takes. Rows from before a cast was added may have narrower ones."""
    state: OperatorState
    expiry: Literal["watermark", "clock", "ttl", "never"]
    """By `clock`, rows fall due when the batch's time reaches theirs, which calls for a batch."""
    about: str
    """What the state holds, for people."""
    feed_of_few: Statement | None = None
    """It starts sooner than the feed, as it leaves all merging to the operator."""
    is_erasable: bool = False
    """If so, the operator removes keys itself, and a row's time only says when to wake it."""


@dataclass(frozen=True, kw_only=True)
class Stage:
    """A stateful operator. Later statements read its output as the table `name`."""

    name: str
    operator: Operator
    state_inputs: tuple[StateInput, ...]
    round: int
    """Rows move between executors in rounds, and it runs after this one."""
    lag_ms: int
    """How far joins below it hold its watermark behind the query's."""
    wakes: bool
    """Whether a move of the watermark calls for a batch, even with no input."""
