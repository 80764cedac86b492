"""Chooses how each operator of a plan runs over many partitions."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from tailrace import datatypes as dt
from tailrace.dataflow.blocks import TaskOutput
from tailrace.dataflow.bounded import BoundedTask
from tailrace.dataflow.splits import RangeSplit
from tailrace.expressions.tree import Expr, Position, Subquery, depends_on_order
from tailrace.planner.logical import nodes
from tailrace.planner.logical.nodes import NamedExpr, Node, Scan
from tailrace.planner.logical.python import EvalPython, MapGroups, MapRows
from tailrace.planner.physical.bounded import joins, positions, sorts
from tailrace.planner.physical.bounded.frames import Frame
from tailrace.planner.physical.bounded.partitioning import task_count
from tailrace.planner.physical.bounded.stage_runner import StageRunner
from tailrace.planner.rewrites.merged_subplans import with_copies_merged
from tailrace.planner.rewrites.row_order import with_row_order


class BoundedPlanner:
    def __init__(self, stages: StageRunner) -> None:
        self._stages = stages
        self._shared: dict[Hashable, list[TaskOutput]] = {}
        self._copies: dict[Node, Node] = {}
        self._read_in_order: set[int] = set()
        """The ids of columns whose rows must stay in order, for an aggregate or a position."""

    def last_stage(
        self, plan: Node, form: Callable[[Node], Node], *, is_concurrent: bool
    ) -> list[BoundedTask]:
        """Runs all earlier stages. `form` puts the rows as their sink takes them, and
        `is_concurrent` says that the rows of several tasks would reach it in any order."""
        frame = self._visit(with_copies_merged(with_row_order(plan))).map(form)
        is_serial = is_concurrent and _divides_partitions(plan)
        return self._stages.tasks(self._stages.by_keys(frame, []) if is_serial else frame)

    def _visit(self, node: Node) -> Frame:
        stages, node = self._stages, self._with_subqueries_run(node)
        match node:
            case Scan():
                return stages.scan(node)
            case nodes.Range() if (count := task_count(range_bytes(node), stages.sizes)) > 1:
                step = -(-len(node.values) // count)
                parts = (node.values[n : n + step] for n in range(0, len(node.values), step))
                return stages.frame_of(node.columns, list(map(RangeSplit, parts)))
            case nodes.SharedSubplan():
                if node.key not in self._shared:
                    self._shared[node.key] = stages.run(self._visit(node.child))
                return stages.frame_of(node.columns, [o.split for o in self._shared[node.key]])
            case nodes.Limit(children=(nodes.Project() | EvalPython() as above,)):
                return self._visit(above.over(node.over(above.child)))
            case nodes.Limit(children=(nodes.Sort(order=[_, *_]) as order,)) if (
                node.count + node.skipped <= sorts.MOST_TOP_ROWS
            ):
                rows = self._visit(order.child)
                return sorts.top(stages, node, self._with_subqueries_run(order), rows)
            case nodes.Aggregate() if any(map(depends_on_order, node.calls)):
                self._read_in_order.update(*(each.columns() for each in node.calls))
            case nodes.AddPosition() if not isinstance(node, nodes.AddTaskOrdinal):
                self._read_in_order.update(c.id for each in node.tree() for c in each.columns)
        frames = [self._visit(child) for child in node.children]
        if self._fit_one_task(frames):
            inputs = {name: table for each in frames for name, table in each.partitions[0].items()}
            return Frame.of(node.over(*(each.fragments[0].node for each in frames)), [inputs])
        if isinstance(node, nodes.Join):
            return joins.join(stages, node, frames)
        if isinstance(node, nodes.Union):
            return _union(node, frames)
        return self._distributed(node, frames.pop())

    def _distributed(self, node: Node, frame: Frame) -> Frame:
        stages = self._stages
        match node:
            case nodes.Aggregate():
                return self._aggregate(node, frame)
            case nodes.Repartition():
                return stages.by_keys(frame, node.keys)
            case nodes.Sort() if node.order and node.is_global:
                return sorts.sort(stages, node.order, frame)
            case nodes.Limit():
                return sorts.limit(stages, node, frame)
            case nodes.AddPosition() if not isinstance(node, nodes.AddTaskOrdinal):
                return positions.add_position(stages, node, frame)
            case nodes.Deduplicate():
                return self._deduplicate(node, frame)
            case nodes.Over():
                if node.keeps_first_rows:  # No other row of a task can be the first of all.
                    frame = frame.map(replace(node, items=()).over)
                frame = stages.by_keys(frame, node.partition)
            case MapGroups():
                frame = stages.by_keys(frame, node.keys)
            case MapRows(output=()) if _divides_partitions(node.child):  # foreachPartition
                frame = stages.by_keys(frame, [])
        return frame.map(node.over)

    def _aggregate(self, node: nodes.Aggregate, frame: Frame) -> Frame:
        keys = [key.column for key in node.keys]
        merges = tuple(
            NamedExpr(item.column, replace(value, args=(item.column,), partial=value.merge))
            for item, value in zip(node.values, node.calls, strict=True)
        )
        merged = nodes.Aggregate(keys=nodes.kept(keys), values=merges)
        return self._stages.by_keys(frame.map(node.over), keys).map(merged.over)

    def _deduplicate(self, node: nodes.Deduplicate, frame: Frame) -> Frame:
        """As in Spark, it leaves rows with different keys in any order, unless random values or
        an aggregate such as `first` depend on it."""
        if node.ignores_order or not (node.mark and node.mark.id in self._read_in_order):
            return self._stages.by_keys(frame, node.keys).map(
                replace(node, ignores_order=True).over
            )
        ordinal = Position(type=dt.BIGINT, name="")
        numbered = frame.map(nodes.AddTaskOrdinal(position=ordinal).over)
        marked = self._stages.by_keys(numbered, node.keys).map(node.over)
        in_order = sorts.sort(self._stages, [nodes.SortOrder(ordinal, False, False)], marked)
        return in_order.map(lambda rows: nodes.project(rows, nodes.kept(node.columns)))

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
            outputs = self._stages.run(self._visit(plan))
            self._copies[plan] = self._stages.broadcast(plan.columns, outputs)
        return self._copies.get(plan, plan)

    def _fit_one_task(self, frames: Sequence[Frame]) -> bool:
        is_single = all(len(frame.partitions) == 1 for frame in frames)
        return is_single and sum(map(self._stages.size, frames)) <= 2 * self._stages.sizes.partition


def range_bytes(plan: Node) -> int:
    """The size of the rows that `range` makes, which no table accounts for."""
    return sum(8 * len(node.values) for node in plan.walk() if isinstance(node, nodes.Range))


def _union(node: nodes.Union, frames: Sequence[Frame]) -> Frame:
    fragments = []
    for child, frame in zip(node.children, frames, strict=True):
        items = list(map(NamedExpr, node.output, child.columns))
        fragments += [replace(f, node=nodes.project(f.node, items)) for f in frame.fragments]
    return Frame(fragments)


def _divides_partitions(node: Node) -> bool:
    """Whether a source partition of a stream's batch may be spread over several tasks."""
    if isinstance(node, nodes.Repartition | nodes.Aggregate | MapGroups):
        return False
    return (
        node.is_ordered if isinstance(node, Scan) else any(map(_divides_partitions, node.children))
    )
