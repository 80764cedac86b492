"""Cutting a large plan over static rows into tasks.

Planning is adaptive, as in Spark. The stages below a shuffle run first, and the size of their
output decides how a join runs and how many tasks follow. Partitions have an order, and a shuffle
keeps the order of each key's rows, so `first`, `dropDuplicates` and `LIMIT` pick the same rows as
they do in one process.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.connectors.protocols.tables import Split
from tailrace.dataflow.blocks import Block, TaskOutput
from tailrace.dataflow.bounded import BoundedTask, Sizes, TaskRunner
from tailrace.dataflow.splits import (
    NumberedSplit,
    RangeSplit,
    SlicedSplit,
    SplitTable,
    StaticRows,
    as_splits,
)
from tailrace.dataflow.steps import Step
from tailrace.expressions.tree import (
    PARTITION_SHIFT,
    AggregateCall,
    Column,
    Expr,
    Subquery,
    call,
    literal,
)
from tailrace.planner.logical import nodes
from tailrace.planner.logical.join_terms import JoinTerms
from tailrace.planner.logical.nodes import NamedExpr, Node, Scan
from tailrace.planner.logical.python import EvalPython, MapGroups, PythonOperator
from tailrace.planner.physical.stages import Stages
from tailrace.planner.rewrites.row_order import with_row_order

T = TypeVar("T")
_MOST_PARTITIONS = 512
_BUCKETS_PER_PARTITION = 3
_MOST_TOP_ROWS = 100_000
_SAMPLES_PER_BUCKET = 20
_BROADCAST_SIDES = {"inner": (1, 0), "left": (1,), "semi": (1,), "anti": (1,), "right": (0,)}
"""The sides of a join whose unmatched rows are not in its result."""
_Partition = Mapping[str, SplitTable]
"""One task's part of each partitioned table, by the table's name."""


@dataclass(frozen=True)
class _Fragment:
    """A plan that runs once for each partition. It reads any other tables whole."""

    node: Node
    partitions: Sequence[_Partition] = ({},)


_Frame = list[_Fragment]
"""Its rows are those of each partition of each fragment, in that order."""


class BoundedPlanner:
    def __init__(
        self,
        tables: Mapping[str, StaticRows],
        layouts: Mapping[str, Iterable[int]],
        runner: TaskRunner,
        sizes: Sizes,
    ) -> None:
        """Each table has the columns at the positions that its layout names."""
        self._runner, self._sizes = runner, sizes
        self._whole = {name: as_splits(rows, sizes.partition) for name, rows in tables.items()}
        self._positions = {name: sorted(layouts[name]) for name in tables}
        self._names = (f"stage_{n}" for n in count())
        self._shared: dict[Hashable, list[TaskOutput]] = {}
        self._copies: dict[Node, Node] = {}

    def last_stage(
        self, plan: Node, form: Callable[[Node], Node], *, as_one_task: bool = False
    ) -> list[BoundedTask]:
        """Runs all earlier stages. `form` puts the rows as their sink takes them."""
        frame = self._visit(with_row_order(plan))
        return self._tasks(self._map(self._gathered(frame) if as_one_task else frame, form))

    def _visit(self, node: Node) -> _Frame:
        match node:
            case Scan():
                return self._scan(node, self._whole[node.table])
            case nodes.Range() if (size := range_bytes(node)) > self._sizes.partition:
                step = max(1, self._target_bytes(size) // 8)
                starts = range(0, len(node.values), step)
                return self._frame(node, [RangeSplit(node.values[n : n + step]) for n in starts])
            case nodes.SharedSubplan():
                if node.key not in self._shared:
                    self._shared[node.key] = self._run(self._visit(node.child))
                return self._frame(node, [each.split for each in self._shared[node.key]])
            case nodes.Limit(children=(nodes.Project() | EvalPython() as above,)):
                return self._visit(above.over(node.over(above.child)))
            case nodes.Limit(children=(nodes.Sort(order=[_, *_]),)) if (
                node.count + node.skipped <= _MOST_TOP_ROWS
            ):
                return self._top(node)
        frames = [self._visit(child) for child in node.children]
        if self._fit_one_task(frames):
            inputs = {k: v for [each] in frames for k, v in each.partitions[0].items()}
            own = self._with_subqueries_run(node)
            return [_Fragment(own.over(*(each.node for [each] in frames)), [inputs])]
        return self._distributed(node, frames)

    def _distributed(self, node: Node, frames: list[_Frame]) -> _Frame:
        frame = frames[0]
        match node:
            case nodes.Union():
                return [
                    replace(
                        each, node=nodes.project(each.node, _renaming(child.columns, node.output))
                    )
                    for child, branch in zip(node.children, frames, strict=True)
                    for each in branch
                ]
            case nodes.Join():
                return self._join(node, frames)
            case nodes.Aggregate():
                return self._aggregate(node, frame)
            case nodes.Sort() if node.order:
                return self._sort(node.order, frame)
            case nodes.Limit():
                return self._limit(node, frame)
            case nodes.AddPosition():
                return self._add_position(node, frame)
            case nodes.Deduplicate():
                return self._deduplicate(node, frame)
            case nodes.Over():
                frame = self._by_keys(frame, node.partition)
            case MapGroups():
                frame = self._by_keys(frame, node.keys)
        return self._map(frame, node.over)

    def _scan(self, scan: Scan, table: SplitTable) -> _Frame:
        if table.nbytes <= self._sizes.partition:
            return [_Fragment(scan)]
        name = next(self._names)  # A self-join may read the same table whole too.
        self._positions[name] = self._positions[scan.table]
        partitions = [{name: replace(table, splits=each)} for each in self._packed(table.splits)]
        return [_Fragment(replace(scan, table=name), partitions)]

    def _join(self, node: nodes.Join, frames: list[_Frame]) -> _Frame:
        sizes = list(map(self._size, frames))
        keys = [key.sides for key in JoinTerms(node).keys if key.sides[0].type == key.sides[1].type]
        broadcastable = _BROADCAST_SIDES.get(node.kind, ())
        side = min(broadcastable or (1,), key=sizes.__getitem__)
        if broadcastable and (not keys or sizes[side] <= self._sizes.broadcast):
            return self._broadcast_join(node, frames[1 - side], side, self._run(frames[side]))
        buckets = self._bucket_count(sum(sizes)) if keys else 1
        outputs = {}
        for n in (side, 1 - side):
            outputs[n] = self._shuffle(frames[n], _hashed([k[n] for k in keys], buckets), buckets)
            frames[n] = []  # So that its own shuffle files can be deleted.
            is_small = sum(each.split.size_bytes for each in outputs[n]) <= self._sizes.broadcast
            if n == side and broadcastable and is_small:
                return self._broadcast_join(node, frames[1 - side], side, outputs[n])
        scans = [self._new_scan(child.columns) for child in node.children]
        partitions = self._reduced({scans[n].table: outputs[n] for n in (0, 1)})
        return [_Fragment(self._with_subqueries_run(node).over(*scans), partitions)]

    def _broadcast_join(
        self, node: nodes.Join, frame: _Frame, side: int, copied: list[TaskOutput]
    ) -> _Frame:
        copy = self._held_whole(node.children[side].columns, copied)
        return self._map(frame, lambda rows: node.over(*((rows, copy) if side else (copy, rows))))

    def _aggregate(self, node: nodes.Aggregate, frame: _Frame) -> _Frame:
        keys = [key.column for key in node.keys]
        merges = tuple(
            NamedExpr(item.column, replace(value, args=(item.column,), partial=value.merge))
            for item, value in zip(node.values, node.calls, strict=True)
        )
        merged = nodes.Aggregate(keys=nodes.kept(keys), values=merges)
        return self._map(self._by_keys(self._map(frame, node.over), keys), merged.over)

    def _deduplicate(self, node: nodes.Deduplicate, frame: _Frame) -> _Frame:
        if not any(map(_gives_order, node.tree())):
            return self._map(self._by_keys(frame, node.keys), node.over)
        frame, number = self._with_numbers(frame)
        marked = self._map(self._by_keys(frame, node.keys), node.over)
        in_order = self._sort([nodes.SortOrder(number, False, False)], marked)
        return self._map(in_order, lambda rows: nodes.project(rows, nodes.kept(node.columns)))

    def _sort(self, order: Sequence[nodes.SortOrder], frame: _Frame) -> _Frame:
        """Each task sorts one range of keys. A sample of the keys gives the ranges' bounds."""
        below = (node for each in frame for node in each.node.walk())
        if any(isinstance(node, EvalPython | PythonOperator) for node in below):
            # The sample must not call the user's functions a second time.
            frame = self._frame(frame[0].node, [each.split for each in self._run(frame)])
        key, buckets = _sort_key(order), self._bucket_count(self._size(frame))
        wanted = _SAMPLES_PER_BUCKET * buckets // sum(len(each.partitions) for each in frame) + 1

        def sampled(rows: Node) -> Node:
            keys = nodes.project(rows, [NamedExpr.named(key, "")])
            by_hash = nodes.SortOrder(_hashed(keys.columns, 1 << 62), False, False)
            return nodes.Limit(count=wanted).over(nodes.Sort(order=(by_hash,)).over(keys))

        samples = sorted(self._values(self._map(frame, sampled)))
        bounds = sorted(set(samples[:: len(samples) // buckets + 1][1:]))
        keyed = NamedExpr.named(key, "")
        frame = self._map(frame, lambda rows: nodes.extend(rows, keyed))
        bucket = call(dt.BIGINT, _binary_search(bounds), keyed.column, safe=True)
        ranges = self._shuffled(frame, bucket, len(bounds) + 1, frame[0].node.columns[:-1])
        return self._map(ranges, nodes.Sort(order=tuple(order)).over)

    def _top(self, node: nodes.Limit) -> _Frame:
        sort = node.child
        most = nodes.Limit(count=node.count + node.skipped)
        sorted_parts = self._map(self._visit(sort.child), sort.over)
        candidates = self._gathered(self._map(sorted_parts, most.over))
        return self._map(self._map(candidates, sort.over), node.over)

    def _limit(self, node: nodes.Limit, frame: _Frame) -> _Frame:
        """Reads partitions only until it has enough rows."""
        end, seen = node.count + node.skipped, 0
        splits: list[Split] = []
        tasks = self._tasks(self._map(frame, nodes.Limit(count=end).over))
        for output in self._runner.run(tasks, may_stop=end <= _MOST_TOP_ROWS):
            start, stop = max(0, node.skipped - seen), min(output.num_rows, end - seen)
            if start < stop:
                size = output.split.size_bytes * (stop - start) // output.num_rows
                splits.append(SlicedSplit(output.split, start, stop, size))
            if (seen := seen + output.num_rows) >= end:
                break
        return self._frame(node, splits)

    def _add_position(self, node: nodes.AddPosition, frame: _Frame) -> _Frame:
        """Rows get the positions that they would in one task, and so the same random values."""
        frame, number = self._with_numbers(frame)
        position: Expr = number
        if key := node.partition:
            first = AggregateCall(
                type=dt.BIGINT, name="min", args=(number,), partial="min($0)", merge="min($0)"
            )
            firsts = nodes.Aggregate(keys=nodes.kept([key]), values=(NamedExpr.named(first, ""),))
            found = self._map(frame, firsts.over)
            pairs = zip(self._values(found, 0), self._values(found, 1), strict=True)
            starts = dict(sorted(pairs, reverse=True))
            listed = [starts.get(n, 0) for n in range(max(starts, default=0) + 1)]
            template = f"($0 << {PARTITION_SHIFT}) + $1 - list_extract({listed}, $0 + 1)"
            position = call(dt.BIGINT, template, key, number, safe=True)
        items = (*nodes.kept(node.child.columns), NamedExpr(node.position, position))
        return self._map(frame, lambda rows: nodes.project(rows, items))

    def _with_numbers(self, frame: _Frame) -> tuple[_Frame, Column]:
        number, seen = Column(type=dt.BIGINT, name=""), 0
        splits: list[Split] = []
        if not frame[0].node.columns:  # The numbers must not be taken for its placeholder column.
            item = NamedExpr.named(literal(0), "")
            frame = self._map(frame, lambda rows: nodes.extend(rows, item))
        for output in self._run(frame):
            splits.append(NumberedSplit(output.split, seen))
            seen += output.num_rows
        return self._frame(_scan_of("", [*frame[0].node.columns, number]), splits), number

    def _by_keys(self, frame: _Frame, keys: Sequence[Expr]) -> _Frame:
        """All rows with the same keys come to one partition."""
        if not keys:
            return self._gathered(frame)
        buckets = self._bucket_count(self._size(frame))
        return self._shuffled(frame, _hashed(keys, buckets), buckets, frame[0].node.columns)

    def _gathered(self, frame: _Frame) -> _Frame:
        scan = self._new_scan(frame[0].node.columns)
        return [_Fragment(scan, [{scan.table: SplitTable([o.split for o in self._run(frame)])}])]

    def _shuffled(
        self, frame: _Frame, bucket: Expr, buckets: int, columns: Sequence[Column]
    ) -> _Frame:
        scan = self._new_scan(columns)
        outputs = self._shuffle(frame, bucket, buckets, columns)
        return [_Fragment(scan, self._reduced({scan.table: outputs}))]

    def _shuffle(
        self, frame: _Frame, bucket: Expr, buckets: int, columns: Sequence[Column] | None = None
    ) -> list[TaskOutput]:
        kept = nodes.kept(frame[0].node.columns if columns is None else columns)
        items = [*(kept or [NamedExpr.named(bucket, "")]), NamedExpr.named(bucket, "")]
        return self._run(self._map(frame, lambda rows: nodes.project(rows, items)), buckets)

    def _reduced(self, shuffles: Mapping[str, list[TaskOutput]]) -> list[dict[str, SplitTable]]:
        """Partitions of neighbouring buckets, the same for each of the shuffles."""
        sizes = sum(each.bucket_bytes for outputs in shuffles.values() for each in outputs)
        assert isinstance(sizes, np.ndarray)
        groups = _groups(range(len(sizes)), sizes.tolist(), self._target_bytes(int(sizes.sum())))
        spans = (range(group[0], group[-1] + 1) for group in groups)
        return [{name: _buckets_of(each, s) for name, each in shuffles.items()} for s in spans]

    def _map(self, frame: _Frame, above: Callable[[Node], Node]) -> _Frame:
        return [replace(each, node=self._with_subqueries_run(above(each.node))) for each in frame]

    def _with_subqueries_run(self, node: Node) -> Node:
        """Every task reads the whole of a subquery's rows."""

        def rule(part: Expr) -> Expr | None:
            if not isinstance(part, Subquery):
                return None
            args = tuple(arg.rewrite(rule) for arg in part.args)
            return replace(part, args=args, plan=self._copy_of(part.plan))

        return node.rewritten(rule) if any(node.subqueries()) else node

    def _copy_of(self, plan: Node) -> Node:
        """Runs the parts of a subquery that do not depend on the outer row."""
        if plan.outer_columns():
            return plan.mapped(self._copy_of)
        if not isinstance(plan, Scan | nodes.OneRow) and plan not in self._copies:
            self._copies[plan] = self._held_whole(plan.columns, self._run(self._visit(plan)))
        return self._copies.get(plan, plan)

    def _held_whole(self, columns: Sequence[Column], outputs: Sequence[TaskOutput]) -> Scan:
        scan = self._new_scan(columns)
        self._whole[scan.table] = SplitTable([each.split for each in outputs])
        return scan

    def _frame(self, like: Node, splits: Sequence[Split]) -> _Frame:
        scan = self._new_scan(like.columns)
        return [_Fragment(scan, [{scan.table: SplitTable(each)} for each in self._packed(splits)])]

    def _new_scan(self, columns: Sequence[Column]) -> Scan:
        name = next(self._names)
        self._positions[name] = list(range(len(columns)))
        return _scan_of(name, columns)

    def _values(self, frame: _Frame, column: int = 0) -> list[Any]:
        parts: Iterator[pa.Table] = iter(SplitTable([each.split for each in self._run(frame)]))
        return [value for rows in parts for value in rows[column].to_pylist()]

    def _run(self, frame: _Frame, buckets: int = 0) -> list[TaskOutput]:
        return list(self._runner.run(self._tasks(frame, buckets)))

    def _tasks(self, frame: _Frame, buckets: int = 0) -> list[BoundedTask]:
        tasks: list[BoundedTask] = []
        for fragment in frame:
            stages = Stages(fragment.node, "append", [lambda node: node], is_in_order=True)
            [(feed, _)] = stages.outputs
            copied_bytes = self._size([_Fragment(fragment.node)])
            for partition in self._merged(fragment.partitions, copied_bytes):
                tables = {**self._whole, **partition}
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

    def _merged(self, partitions: Sequence[_Partition], copied_bytes: int) -> Sequence[_Partition]:
        """Each task reads the copied tables in full, so if they are large it takes more rows."""
        if copied_bytes <= self._sizes.partition:
            return partitions
        sizes = [sum(table.nbytes for table in each.values()) for each in partitions]
        return [
            {
                name: replace(table, splits=[s for each in group for s in each[name].splits])
                for name, table in group[0].items()
            }
            for group in _groups(partitions, sizes, copied_bytes)
        ]

    def _selected(self, name: str, table: SplitTable, layout: Iterable[int]) -> SplitTable:
        columns = [self._positions[name].index(position) for position in sorted(layout)]
        return table.select(columns) if columns else table

    def _fit_one_task(self, frames: Sequence[_Frame]) -> bool:
        is_single = all(len(frame) == len(frame[0].partitions) == 1 for frame in frames)
        return is_single and sum(map(self._size, frames)) <= 2 * self._sizes.partition

    def _size(self, frame: _Frame) -> int:
        """The size of the frame's input, which serves as an estimate of its output."""
        read = {n.table for each in frame for n in each.node.walk() if isinstance(n, Scan)}
        tables = [t for each in frame for part in each.partitions for t in part.values()]
        tables += [self._whole[name] for name in read & self._whole.keys()]
        return sum(table.nbytes for table in tables)

    def _target_bytes(self, total_bytes: int) -> int:
        """A shuffle has a block for each pair of tasks, so very large input gets larger tasks."""
        return max(self._sizes.partition, total_bytes // _MOST_PARTITIONS)

    def _bucket_count(self, total_bytes: int) -> int:
        return _BUCKETS_PER_PARTITION * (total_bytes // self._target_bytes(total_bytes) + 1)

    def _packed(self, splits: Sequence[Split]) -> list[list[Split]]:
        sizes = [split.size_bytes for split in splits]
        return _groups(splits, sizes, self._target_bytes(sum(sizes)))


def range_bytes(plan: Node) -> int:
    """The size of the rows that `range` makes, which no table accounts for."""
    return sum(8 * len(node.values) for node in plan.walk() if isinstance(node, nodes.Range))


def _groups(items: Sequence[T], sizes: Sequence[int], target: int) -> list[list[T]]:
    """At least one run of neighbours. Each is within the target, unless one item is larger."""
    groups: list[list[T]] = [[]]
    total = 0
    for item, size in zip(items, sizes, strict=True):
        if total and size and total + size > target:
            groups.append([])
            total = 0
        groups[-1].append(item)
        total += size
    return groups


def _buckets_of(outputs: Sequence[TaskOutput], buckets: range) -> SplitTable:
    blocks = []
    for output in outputs:
        if size := int(output.bucket_bytes[buckets.start : buckets.stop].sum()):
            assert isinstance(output.split, Block)
            blocks.append(Block(output.split.file, buckets, size))
    return SplitTable(blocks)


def _scan_of(table: str, columns: Sequence[Column]) -> Scan:
    return Scan(table=table, stream=False, fields=dict(enumerate(columns)))


def _renaming(old: Sequence[Column], new: Sequence[Column]) -> list[NamedExpr]:
    return [NamedExpr(*pair) for pair in zip(new, old, strict=True)]


def _gives_order(node: Node) -> bool:
    is_batch = isinstance(node, Scan) and node.is_ordered
    return is_batch or (isinstance(node, nodes.Sort) and bool(node.order))


def _hashed(keys: Sequence[Expr], buckets: int) -> Expr:
    arguments = ", ".join(f"${n}" for n in range(len(keys))) or "0"
    # DuckDB's own hash tables use the same function, so its result is mixed once more.
    return call(dt.BIGINT, f"hash(hash({arguments})) % {buckets}", *keys, safe=True)


def _sort_key(order: Sequence[nodes.SortOrder]) -> Expr:
    """Bytes that sort as the rows do. The empty string keeps a short key from being a number."""
    terms = "".join(
        f"${n}, '{'DESC' if each.descending else 'ASC'} "
        f"NULLS {'FIRST' if each.nulls_first else 'LAST'}', "
        for n, each in enumerate(order)
    )
    template = f"create_sort_key({terms}'', 'ASC NULLS LAST')"
    return call(dt.BINARY, template, *(each.value for each in order))


def _binary_search(bounds: Sequence[bytes], first: int = 0) -> str:
    """SQL for how many of the sorted bounds are at most $0."""
    if not bounds:
        return str(first)
    middle = len(bounds) // 2
    below = _binary_search(bounds[:middle], first)
    above = _binary_search(bounds[middle + 1 :], first + middle + 1)
    return f"CASE WHEN $0 < unhex('{bounds[middle].hex()}') THEN {below} ELSE {above} END"
