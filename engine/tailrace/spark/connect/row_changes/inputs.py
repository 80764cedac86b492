"""Giving a change's queries their rows: the source's, and those of the files that may matter."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.connectors.mutable.positions import RowSet
from tailrace.connectors.mutable.protocol import Files, Mask
from tailrace.connectors.mutable.skipping import bounds_of, may_hold
from tailrace.dataflow.splits import SplitTable, StaticRows, parts_of
from tailrace.datatypes import Field
from tailrace.expressions.tree import Column, Expr
from tailrace.planner.logical import nodes
from tailrace.planner.logical.join_terms import Key
from tailrace.planner.logical.nodes import NamedExpr, Node, Scan
from tailrace.spark.connect.bounded import public_parts, stored, table_of
from tailrace.spark.connect.frames import Rows
from tailrace.spark.connect.planner import ConnectPlanner
from tailrace.spark.connect.row_changes.splits import TargetSplit
from tailrace.sql.row_changes.planning import SOURCE, TARGET, ChangePlan, Selection
from tailrace.sql.row_changes.skipping import BoundsFilter, bounded_column

Wanted = Mapping[int, RowSet | None]
"""By a file's index, the rows to read. None means all."""


class Inputs:
    def __init__(self, planner: ConnectPlanner, plan: ChangePlan) -> None:
        self._planner, self._plan = planner, plan
        keys = (key for each in plan.selections for key in each.keys)
        self._keys = {
            k: NamedExpr.named(k.sides[1], "") for k in keys if bounded_column(k.sides[0])
        }

    def may_match(self, files: Files) -> Mask:
        wanted = np.zeros(len(files), bool)
        for selection in self._plan.selections if len(files) else ():
            wanted |= self._may_select(files, selection)
        return wanted

    def run(self, query: Node, files: Files, wanted: Wanted) -> Rows:
        used = _used([query])

        def with_rows(node: Node) -> Node:
            if isinstance(node, Scan) and node.table == SOURCE:
                return self._scan(*self._source)
            if isinstance(node, Scan) and node.table == TARGET:
                return self._target(node, used, files, wanted)
            children = node.over(*map(with_rows, node.children))
            if isinstance(children, nodes.Project):  # It may pass on columns that are not read.
                items = (
                    i for i in children.items if i.value is not i.column or i.column.id in used
                )
                return replace(children, items=tuple(items))
            return children

        return stored(self._planner, with_rows(query))

    def source_row_count(self) -> int:
        return sum(map(len, parts_of(self._source[1].select([0]))))

    @cached_property
    def _source(self) -> tuple[Sequence[Column], StaticRows]:
        """It is computed once, so that each query sees the same rows. Its keys come last."""
        plan = self._plan
        assert plan.source
        used = _used([*plan.outcomes, *filter(None, [plan.search])])
        columns = [c for c in plan.source.columns if c.id in used] or plan.source.columns[:1]
        rows = nodes.project(plan.source, [*nodes.kept(columns), *self._keys.values()])
        return rows.columns, stored(self._planner, rows).table

    def _target(self, scan: Scan, used: set[int], files: Files, wanted: Wanted) -> Node:
        *own, position = scan.columns
        # With no column to read, the rows must still be counted.
        cheapest = min(own, key=lambda column: not column.type.is_numeric)
        columns = [column for column in own if column.id in used] or [cheapest]
        fields = list(map(_field, columns))
        splits = [TargetSplit(files[n], n, fields, len(own), only) for n, only in wanted.items()]
        return self._scan([*columns, position], SplitTable(splits))

    def _scan(self, columns: Sequence[Column], rows: StaticRows) -> Node:
        scan = self._planner.rows(Rows(tuple(map(_field, columns)), rows)).node
        assert isinstance(scan, Scan)
        return replace(scan, fields=dict(enumerate(columns)))

    def _may_select(self, files: Files, selection: Selection) -> Mask:
        wanted = self._may_meet(files, selection.conditions)
        for key in selection.keys:
            if (column := bounded_column(key.sides[0])) is None:
                continue
            bounds, found = bounds_of(files, _field(column)), np.zeros(len(files), bool)
            for values in self._values_of(key):
                found |= may_hold(bounds, values, matches_null=key.matches_null)
            wanted &= found
        return wanted

    def _values_of(self, key: Key) -> Iterator[pa.ChunkedArray]:
        (columns, rows), column = self._source, self._keys[key].column
        own = rows.select([columns.index(column)])
        return (part[0] for part in public_parts(own, [_field(column)]))

    def _may_meet(self, files: Files, conditions: Sequence[Expr]) -> Mask:
        if not (test := BoundsFilter(conditions, self._plan.partition)).conditions:
            return np.ones(len(files), bool)
        index = Column(type=dt.BIGINT, name="")
        columns = [index, *(bound for pair in test.bounds.values() for bound in pair)]
        values = [bound for column in test.bounds for bound in bounds_of(files, _field(column))]
        rows = pa.table([np.arange(len(files)), *values], names=[""] * len(columns))
        kept = nodes.where(self._scan(columns, rows), test.conditions)
        found = table_of(self._planner, nodes.project(kept, nodes.kept([index])))
        return np.isin(np.arange(len(files)), found[0].to_numpy())


def _field(column: Column) -> Field:
    return Field(column.name, column.type)


def _used(queries: Sequence[Node]) -> set[int]:
    """The ids of the columns that the queries do more with than pass them on."""
    used = {column.id for query in queries for column in query.columns}
    for node in (node for query in queries for node in query.tree()):
        if isinstance(node, nodes.Project):
            used.update(*(i.value.columns() for i in node.items if i.value is not i.column))
        else:
            used.update(*(value.columns() for value in node.expressions()))
    return used
