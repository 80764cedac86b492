"""Numbering a batch's rows, and putting what is made of them back in that order."""

from collections import defaultdict

import numpy as np
import pyarrow as pa

from tailrace.dataflow.steps import ORDINAL, OrderStep
from tailrace.duckdb_io.database import Layouts
from tailrace.operators.base import side_by_side


class Ordering:
    """For one executor in one batch."""

    def __init__(self, layouts: Layouts) -> None:
        self._layouts, self._next = layouts, 0
        self._held: dict[str, dict[str, list[pa.Table]]] = defaultdict(dict)

    def numbered(self, table: str, rows: pa.Table) -> pa.Table:
        """With their ordinals, if a statement reads them."""
        if ORDINAL not in (layout := self._layouts.get(table, {})):
            return rows
        first, self._next = self._next, self._next + len(rows)
        return side_by_side(*rows.columns[: len(layout) - 1], np.arange(first, self._next))

    def hold(self, step: OrderStep, partition: str, rows: pa.Table) -> None:
        if rows.num_rows:
            self._held[step.name].setdefault(partition, []).append(rows)

    def release(self, step: OrderStep) -> list[tuple[str, pa.Table]]:
        """All that the step holds, after each partition."""
        held = self._held.pop(step.name, {})
        return [(key, _sorted(pa.concat_tables(rows), step)) for key, rows in held.items()]


def _sorted(rows: pa.Table, step: OrderStep) -> pa.Table:
    order = np.lexsort([rows[key].to_numpy() for key in reversed(step.keys)])
    return rows if (order[:-1] < order[1:]).all() else rows.take(order)
