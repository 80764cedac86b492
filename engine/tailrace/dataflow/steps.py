"""The steps of a batch. Each runs one statement, and then keeps, observes or moves its rows."""

from dataclasses import dataclass
from typing import Literal

from tailrace.dataflow.decoding import Decoding
from tailrace.dataflow.state_schema import OperatorState
from tailrace.datatypes import Type
from tailrace.operators.base import Operator, Statement
from tailrace.operators.python.base import PythonRunner

ORDINAL = 1 << 30
"""The position of a table's last column, if an executor is to number its rows there."""


@dataclass(frozen=True, kw_only=True)
class Step:
    """Runs the statement `feed`. Later statements read the step's rows as the table `name`."""

    name: str
    feed: Statement


@dataclass(frozen=True, kw_only=True)
class WatermarkStep(Step):
    watermark: str
    time_index: int
    keeps_rows: bool
    """Whether the feed gives exactly one row for each input row, in the same order."""


@dataclass(frozen=True, kw_only=True)
class SharedStep(Step):
    """Holds rows that several statements read, so that they are computed once."""


@dataclass(frozen=True, kw_only=True)
class OrderStep(Step):
    """Collects the feed's result for the current rows, and sorts it back into their order."""

    keys: tuple[int, ...]
    waits: bool
    """Whether it waits for the end of the batch's input."""


@dataclass(frozen=True, kw_only=True)
class ObserveStep(Step):
    """Its rows, which are mergeable aggregates, go into the batch's report."""

    metrics: str


@dataclass(frozen=True, kw_only=True)
class PythonStep(Step):
    """Passes the feed's rows through the user's Python."""

    program: PythonRunner


@dataclass(frozen=True, kw_only=True)
class DecodeStep(PythonStep):
    """Decodes a column of the feed's rows. None of the user's code runs in it."""

    program: Decoding


@dataclass(frozen=True, kw_only=True)
class GatherStep(Step):
    """Brings all rows to one executor, to be sorted or limited."""

    round: int


@dataclass(frozen=True, kw_only=True)
class StateInput(Step):
    """One input of a stateful operator, with its own state. Its feed gives state rows."""

    drops_late: bool
    """If true, the feed has an extra column: null, or the number of late rows that the row stands
    for."""
    late_rows: Statement | None
    """Gives the late rows as JSON: all if the manifest asks for them, or else a few samples."""
    rekey: Statement | None
    """Recomputes the hash and key of stored rows. None if they can never change."""
    stored: tuple[Type, ...]
    """The types that `rekey` takes. Rows stored before a cast was added may have narrower ones."""
    state: OperatorState
    expiry: Literal["watermark", "clock", "ttl", "never"]
    """What expires a row. With `clock`, a batch is triggered when a row's time is reached."""
    about: str
    """What the state holds, in words."""
    feed_of_few: Statement | None = None
    """A feed for small inputs. It starts faster, because it leaves all merging to the operator."""
    is_erasable: bool = False
    """If true, the operator removes keys itself, and a row's time is only its timer."""


@dataclass(frozen=True, kw_only=True)
class Stage:
    """A stateful operator. Later statements read its output as the table `name`."""

    name: str
    operator: Operator
    state_inputs: tuple[StateInput, ...]
    round: int
    """The number of the shuffle after which it runs."""
    lag_ms: int
    """How far joins below it hold its watermark behind the query's."""
    wakes: bool
    """Whether a new watermark triggers a batch, even with no input."""
