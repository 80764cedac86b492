"""Running the steps that are the user's Python."""

from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa

from tailrace.dataflow.steps import PythonStep, Step, WatermarkStep
from tailrace.operators.python.base import CallContext
from tailrace.operators.python.handoff import Handoff


class PythonSteps:
    """For one executor in one batch. A function that takes an iterator is called once."""

    def __init__(self, steps: Sequence[Step], place: CallContext) -> None:
        self._place = place
        self._open: dict[str, dict[str, Handoff[pa.Table]]] = {}
        watermarks = [n for n, step in enumerate(steps) if isinstance(step, WatermarkStep)]
        self._watched = {step.name for step in steps[: max(watermarks, default=0)]}
        """A watermark must know the partition of each row, so there it is once for each."""

    def give(self, step: PythonStep, rows: pa.Table, partition: str) -> Iterator[pa.Table]:
        if not rows.num_rows:
            return iter(())
        if not step.program.is_iterator:
            return step.program(iter([rows]), self._place)
        own = self._open.setdefault(step.name, {})
        if (partition := partition * (step.name in self._watched)) not in own:
            own[partition] = Handoff(partial(step.program, place=self._place))
        return own[partition].give(rows)

    def endings(self, step: Step) -> Iterator[tuple[str, Iterator[pa.Table]]]:
        """What the step still gives, after its partition. That may be given to later steps."""
        for partition, handoff in self._open.pop(step.name, {}).items():
            yield partition, handoff.give(None)
