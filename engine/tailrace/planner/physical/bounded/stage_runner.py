"""Running a frame as a stage of tasks, whose output is the input of the next frame."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from tailrace import datatypes as dt
from tailrace.connectors.protocols.tables import Split
from tailrace.dataflow.blocks import Block, TaskOutput
from tailrace.dataflow.bounded import BoundedTask, Sizes, TaskRunner
from tailrace.dataflow.splits import SplitTable, StaticRows, as_splits
from tailrace.dataflow.steps import Step
from tailrace.expressions.tree import Column, Expr, call
from tailrace.planner.logical import nodes
from tailrace.planner.logical.nodes import NamedExpr, Node, Scan
from tailrace.planner.physical.bounded.frames import Fragment, Frame, Partition
from tailrace.planner.physical.bounded.partitioning import bucket_count, even_groups, task_count
from tailrace.planner.physical.stages import Stages

_ORDINALS_PER_TASK = 1 << 40


class StageRunner:
    def __init__(
        self,
        tables: Mapping[str, StaticRows],
        layouts: Mapping[str, Iterable[int]],
        runner: TaskRunner,
        sizes: Sizes,
    ) -> None:
        """Each table has the columns at the positions that its layout names."""
        self._runner, self.sizes = runner, sizes
        split_bytes = min(sizes.partition, sizes.least_partition)
        self._whole = {name: as_splits(rows, split_bytes) for name, rows in tables.items()}
        self._positions = {name: sorted(layouts[name]) for name in tables}
        self._names = (f"stage_{n}" for n in count())

    def scan(self, scan: Scan) -> Frame:
        table = self._whole[scan.table]
        if len(groups := self._packed(table.splits)) == 1:
            return Frame.of(scan)
        name = next(self._names)  # A self-join may read the same table whole too.
        self._positions[name] = self._positions[scan.table]
        partitions = [{name: replace(table, splits=each)} for each in groups]
        return Frame.of(replace(scan, table=name), partitions)

    def frame_of(self, columns: Sequence[Column], splits: Sequence[Split]) -> Frame:
        scan = self._new_scan(columns)
        return Frame.of(scan, [{scan.table: SplitTable(each)} for each in self._packed(splits)])

    def size(self, frame: Frame) -> int:
        """The size of the frame's input, which serves as an estimate of its output."""
        read = {node.table for node in frame.walk() if isinstance(node, Scan)}
        tables = [table for each in frame.partitions for table in each.values()]
        tables += [self._whole[name] for name in read & self._whole.keys()]
        return sum(table.nbytes for table in tables)

    def outputs(self, frame: Frame, *, may_stop: bool) -> Iterator[TaskOutput]:
        """Tasks run as their results are asked for."""
        return self._runner.run(self.tasks(frame), may_stop=may_stop)

    def run(self, frame: Frame, buckets: int = 0) -> list[TaskOutput]:
        return list(self._runner.run(self.tasks(frame, buckets)))

    def collect(self, frame: Frame) -> list[tuple[Any, ...]]:
        parts = SplitTable([each.split for each in self.run(frame)])
        columns = ([column.to_pylist() for column in rows.columns] for rows in parts)
        return [row for each in columns for row in zip(*each, strict=True)]

    def materialised(self, frame: Frame) -> Frame:
        return self.frame_of(frame.columns, [each.split for each in self.run(frame)])

    def broadcast(self, columns: Sequence[Column], outputs: Sequence[TaskOutput]) -> Scan:
        """A table that every task reads whole."""
        scan = self._new_scan(columns)
        self._whole[scan.table] = SplitTable([each.split for each in outputs])
        return scan

    def by_keys(self, frame: Frame, keys: Sequence[Expr]) -> Frame:
        """All rows with the same keys come to one partition. With no keys, there is only one."""
        if len(frame.partitions) == 1 and not keys:
            return frame
        if not keys:
            scan = self._new_scan(frame.columns)
            return Frame.of(scan, [{scan.table: SplitTable([o.split for o in self.run(frame)])}])
        buckets = bucket_count(self.size(frame), self.sizes)
        outputs = self.shuffle(frame, hashed(keys, buckets), buckets, frame.columns)
        [scan], partitions = self.read_shuffles([(frame.columns, outputs)])
        return Frame.of(scan, partitions)

    def shuffle(
        self, frame: Frame, bucket: Expr, buckets: int, columns: Sequence[Column]
    ) -> list[TaskOutput]:
        """Stores the columns by bucket."""
        kept = nodes.kept(columns) or [NamedExpr.named(bucket, "")]
        items = [*kept, NamedExpr.named(bucket, "")]
        return self.run(frame.map(lambda rows: nodes.project(rows, items)), buckets)

    def read_shuffles(
        self, shuffles: Sequence[tuple[Sequence[Column], Sequence[TaskOutput]]]
    ) -> tuple[list[Scan], list[Partition]]:
        """A scan of each shuffle, and partitions that have the same buckets of them all."""
        scans = [self._new_scan(columns) for columns, _ in shuffles]
        sizes = np.sum([each.bucket_bytes for _, outputs in shuffles for each in outputs], axis=0)
        most = task_count(int(sizes.sum()), self.sizes)
        groups = even_groups(range(len(sizes)), sizes.tolist(), most)
        return scans, [
            {
                scan.table: _buckets_of(outputs, range(group[0], group[-1] + 1))
                for scan, (_, outputs) in zip(scans, shuffles, strict=True)
            }
            for group in groups
        ]

    def tasks(self, frame: Frame, buckets: int = 0) -> list[BoundedTask]:
        tasks: list[BoundedTask] = []
        for fragment in frame.fragments:
            stages = None
            has_ordinals = any(isinstance(n, nodes.AddTaskOrdinal) for n in fragment.node.tree())
            for partition in self._merged(fragment):
                if stages is None or has_ordinals:
                    node = _numbered_from(len(tasks) * _ORDINALS_PER_TASK, fragment.node)
                    stages = Stages(node, "append", [lambda node: node], is_in_order=True)
                [(feed, _)], tables = stages.outputs, {**self._whole, **partition}
                inputs = {
                    name: self._selected(name, tables[name], layout)
                    for name, layout in stages.layouts.items()
                    if name in tables
                }
                task = BoundedTask(
                    steps=[*stages.statics, Step(name="", feed=feed)],
                    layouts=stages.layouts,
                    kernels=stages.kernels,
                    inputs=inputs,
                    partition=len(tasks),
                    buckets=buckets,
                )
                tasks.append(task)
        return tasks

    def _merged(self, fragment: Fragment) -> Sequence[Partition]:
        """Each task reads the broadcast tables in full, so if they are large it takes more rows."""
        partitions, broadcast_bytes = fragment.partitions, self.size(Frame.of(fragment.node))
        if broadcast_bytes <= self.sizes.partition:
            return partitions
        sizes = [sum(table.nbytes for table in each.values()) for each in partitions]
        most = task_count(sum(sizes), replace(self.sizes, partition=broadcast_bytes))
        return [
            {
                name: replace(table, splits=[s for each in group for s in each[name].splits])
                for name, table in group[0].items()
            }
            for group in even_groups(partitions, sizes, most)
        ]

    def _selected(self, name: str, table: SplitTable, layout: Iterable[int]) -> SplitTable:
        columns = [self._positions[name].index(position) for position in sorted(layout)]
        return table.select(columns) if columns else table

    def _new_scan(self, columns: Sequence[Column]) -> Scan:
        name = next(self._names)
        self._positions[name] = list(range(len(columns)))
        return Scan(table=name, stream=False, fields=dict(enumerate(columns)))

    def _packed(self, splits: Sequence[Split]) -> list[list[Split]]:
        sizes = [split.size_bytes for split in splits]
        return even_groups(splits, sizes, task_count(sum(sizes), self.sizes))


def hashed(keys: Sequence[Expr], buckets: int) -> Expr:
    arguments = ", ".join(f"${n}" for n in range(len(keys))) or "0"
    # DuckDB's own hash tables use the same function, so its result is mixed once more.
    return call(dt.BIGINT, f"hash(hash({arguments})) % {buckets}", *keys, safe=True)


def _numbered_from(start: int, node: Node) -> Node:
    """Each task has its own range of ordinals, so that no rows need to be counted first."""
    node = node.over(*(_numbered_from(start, child) for child in node.children))
    return replace(node, start=start) if isinstance(node, nodes.AddTaskOrdinal) else node


def _buckets_of(outputs: Sequence[TaskOutput], buckets: range) -> SplitTable:
    blocks = []
    for output in outputs:
        if size := int(output.bucket_bytes[buckets.start : buckets.stop].sum()):
            assert isinstance(output.split, Block)
            blocks.append(Block(output.split.file, buckets, size))
    return SplitTable(blocks)
