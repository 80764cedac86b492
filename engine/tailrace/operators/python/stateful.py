"""Functions that keep state of their own for each key, and may ask to be called at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.operators.base import (
    Inputs,
    Operator,
    Statement,
    TaskContext,
    from_column,
    side_by_side,
)
from tailrace.operators.python.base import user_code
from tailrace.operators.python.groups import Groups
from tailrace.state.erasable import ErasableState
from tailrace.state.keyed import KeyedState
from tailrace.state.rows import HEADER, KEY, TIME, by_hash, with_column

Clock = Literal["watermark", "clock", "never"]
_FAR_MS = (1 << 62) // 1000


@dataclass(slots=True)
class KeyState:
    """One key's state. It is removed when it has no value."""

    value: bytes | None
    wake_ms: int | None


class StatefulTask(Protocol):
    """A function's work on one executor in one batch. Each key has a `KeyState`."""

    def tidy(self, state: Iterator[list[KeyState]]) -> None:
        """Called before anything else. Iterating over `state` reads all of it."""
        return

    def start_with(self, groups: Groups, cells: list[KeyState]) -> None:
        """Called with the initial state, in a query's first batch."""
        return

    def take(self, groups: Groups, cells: list[KeyState]) -> Iterator[pa.Table]: ...

    def wake(self, keys: pa.Table, cells: list[KeyState]) -> Iterator[pa.Table]:
        """Called after all input, for the keys whose timers are due."""

    def close(self) -> None:
        return


@dataclass(frozen=True, kw_only=True)
class Stateful(Operator):
    """A state row has the time of its key's next timer, then the keys, and last the value."""

    runs_user_code = True
    whole_key_passes = 4  # Beyond that, a key gets several calls, as it would from smaller batches.
    open_task: Callable[[TaskContext], StatefulTask]
    key_count: int
    clock: Clock
    initial: Statement | None

    def run(
        self, passes: Iterable[Inputs], states: Sequence[KeyedState], context: TaskContext
    ) -> Iterator[pa.Table]:
        [state] = states
        assert isinstance(state, ErasableState)
        with user_code():
            task = self.open_task(context)
            task.tidy(cells for _, cells in _editing(state, state.scan()))
            if self.initial and context.batch == 1:
                own = state.hashes.slice(by_hash(context.run(self.initial, None)))
                for groups, cells in self._with_cells(state, own):
                    task.start_with(groups, cells)
            for [rows] in passes:
                for groups, cells in self._with_cells(state, rows):
                    yield from task.take(groups, cells)
            if self.clock != "never":
                until_ms = context.now_ms if self.clock == "clock" else context.watermark_ms
                for heads, cells in _editing(state, state.due_timers(until_ms * 1000), always=True):
                    yield from task.wake(from_column(heads, len(HEADER)), cells)
            task.close()

    def _with_cells(
        self, state: ErasableState, rows: pa.Table | None
    ) -> Iterator[tuple[Groups, list[KeyState]]]:
        if rows is None or not rows.num_rows:
            return
        groups = Groups.of(rows, self.key_count)
        heads, values = groups.heads, pa.nulls(len(groups.heads), pa.binary())
        if (known := state.get(heads)) is not None:
            known = known.take(pc.index_in(heads[KEY], known[KEY]))
            heads, values = with_column(heads, TIME, known[TIME]), known.columns[-1]
        for _, cells in _editing(state, iter([side_by_side(*heads.columns, values)])):
            yield groups, cells


def _editing(
    state: ErasableState, tables: Iterator[pa.Table], *, always: bool = False
) -> Iterator[tuple[pa.Table, list[KeyState]]]:
    """Each table's heads and cells. Cells that the caller changes are stored."""
    for rows in tables:
        heads = rows.remove_column(rows.num_columns - 1)
        times = pc.divide(rows[TIME], 1000).to_pylist()
        before = list(zip(rows.columns[-1].to_pylist(), times, strict=True))
        yield heads, (cells := [KeyState(*each) for each in before])
        changed = [always or (c.value, c.wake_ms) != b for c, b in zip(cells, before, strict=True)]
        wakes = [
            None if c.wake_ms is None else max(-_FAR_MS, min(c.wake_ms, _FAR_MS)) * 1000
            for c in cells
        ]
        heads = with_column(heads, TIME, pa.array(wakes, pa.int64()))
        values = pa.array([cell.value for cell in cells], pa.binary())
        state.put(side_by_side(*heads.columns, values).filter(pa.array(changed, pa.bool_())))
