"""Running a query's stateful operators on one executor, with their state."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Protocol

import pyarrow as pa

from tailrace.checkpoint.records import KeptValues
from tailrace.dataflow.messages import Report, Task
from tailrace.dataflow.steps import Stage, StateInput
from tailrace.executor.stage_input import StageInput
from tailrace.operators.base import TaskContext, side_by_side
from tailrace.state.budget import Budget
from tailrace.state.compaction import Compactor
from tailrace.state.erasable import NO_EXPIRY, ErasableState
from tailrace.state.files import RunFiles
from tailrace.state.keyed import Expiry, KeyedState
from tailrace.state.rows import HashRange
from tailrace.state.widening import widened
from tailrace.storage import Store


class Operators(Protocol):
    def run(
        self,
        stage: Stage,
        inputs: StageInput,
        task: Task,
        context: TaskContext,
        report: Report,
    ) -> Iterator[pa.Table]:
        """Yields the operator's output. After a batch's last call, the report has the live runs."""


class StateManager:
    """What lasts from batch to batch: the state's files, and the merges under way."""

    def __init__(
        self, state_inputs: Sequence[StateInput], checkpoint: Store, budget: Budget
    ) -> None:
        self.files = RunFiles(
            checkpoint,
            file_bytes=budget.file_bytes,
            resident_bytes=budget.resident_bytes,
            defers=True,
        )
        self._thread = ThreadPoolExecutor(1, "tailrace-merge")
        self._places = {state_input.name: n for n, state_input in enumerate(state_inputs)}
        self._compactors = [
            Compactor(self.files, self._thread, is_erasable=state_input.is_erasable)
            for state_input in state_inputs
        ]

    def run(
        self,
        stage: Stage,
        inputs: StageInput,
        task: Task,
        context: TaskContext,
        report: Report,
    ) -> Iterator[pa.Table]:
        late_us, closing_us = watermarks_us(stage, task)
        context = replace(context, late_before_ms=late_us // 1000, watermark_ms=closing_us // 1000)
        states = self.open(stage, task, context)
        yield from stage.operator.run(inputs.passes(stage.operator, states), states, context)
        save(stage, states, report)

    def open(self, stage: Stage, task: Task, context: TaskContext) -> list[KeyedState]:
        return [self._open(stage, state_input, task, context) for state_input in stage.state_inputs]

    def close(self) -> None:
        """Waits, so that nothing is still being written afterwards."""
        self._thread.shutdown(cancel_futures=True)

    def _open(
        self, stage: Stage, state_input: StateInput, task: Task, context: TaskContext
    ) -> KeyedState:
        place = self._places[state_input.name]
        state = (ErasableState if state_input.is_erasable else KeyedState)(
            self.files,
            self._compactors[place],
            task.runs[place],
            hashes=HashRange.share(task.executor, task.executors),
            batch=task.batch,
            expiry=expiry_of(stage, state_input, task),
        )
        if task.rekey:
            state.rekey(partial(_rekeyed, stage, state_input, task.kept_values.get(place), context))
        return state


def save(stage: Stage, states: Sequence[KeyedState], report: Report) -> None:
    for state_input, state in zip(stage.state_inputs, states, strict=True):
        began, changes = time.perf_counter(), report.changes[state_input.name]
        report.runs[state_input.name] = state.save()
        changes.updated_rows, changes.removed_rows = state.rows_put, state.rows_removed
        changes.save_s = time.perf_counter() - began


def watermarks_us(stage: Stage, task: Task) -> tuple[int, int]:
    """The stage's two watermarks: one decides which rows are late, and one closes windows."""
    late_ms, closing_ms = (
        max(0, ms - stage.lag_ms) for ms in (task.late_before_ms, task.watermark_ms)
    )
    return late_ms * 1000, closing_ms * 1000


def expiry_of(stage: Stage, state_input: StateInput, task: Task) -> Expiry:
    if state_input.is_erasable:
        return NO_EXPIRY
    if state_input.expiry == "ttl":
        return Expiry(task.forgotten_ms * 1000, task.forgotten_ms * 1000, task.touched_ms * 1000)
    if state_input.expiry == "clock":
        return Expiry(task.touched_before_ms * 1000, task.touched_ms * 1000)
    return Expiry(*watermarks_us(stage, task))


def _rekeyed(
    stage: Stage,
    state_input: StateInput,
    kept: KeptValues | None,
    context: TaskContext,
    rows: pa.Table,
) -> pa.Table:
    if kept:
        first = rows.num_columns - kept.width
        rows = side_by_side(*rows.columns[:first], *(rows[first + n] for n in kept.places))
    if state_input.rekey is None:
        return rows
    return stage.operator.stored(context.run(state_input.rekey, widened(rows, state_input.stored)))
