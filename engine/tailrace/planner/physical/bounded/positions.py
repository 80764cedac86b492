"""Rows get the positions that they would in one task, and so the same random values."""

from tailrace import datatypes as dt
from tailrace.connectors.protocols.tables import Split
from tailrace.dataflow.splits import NumberedSplit
from tailrace.expressions.tree import PARTITION_SHIFT, AggregateCall, Column, Expr, call, literal
from tailrace.planner.logical import nodes
from tailrace.planner.logical.nodes import NamedExpr
from tailrace.planner.physical.bounded.frames import Frame
from tailrace.planner.physical.bounded.stage_runner import StageRunner


def add_position(stages: StageRunner, node: nodes.AddPosition, frame: Frame) -> Frame:
    frame, number = _with_numbers(stages, frame)
    position: Expr = number
    if key := node.partition:
        first = AggregateCall(
            type=dt.BIGINT, name="min", args=(number,), partial="min($0)", merge="min($0)"
        )
        firsts = nodes.Aggregate(keys=nodes.kept([key]), values=(NamedExpr.named(first, ""),))
        starts = dict(sorted(stages.collect(frame.map(firsts.over)), reverse=True))
        listed = [starts.get(n, 0) for n in range(max(starts, default=0) + 1)]
        template = f"($0 << {PARTITION_SHIFT}) + $1 - list_extract({listed}, $0 + 1)"
        position = call(dt.BIGINT, template, key, number, safe=True)
    items = (*nodes.kept(node.child.columns), NamedExpr(node.position, position))
    return frame.map(lambda rows: nodes.project(rows, items))


def _with_numbers(stages: StageRunner, frame: Frame) -> tuple[Frame, Column]:
    number, seen = Column(type=dt.BIGINT, name=""), 0
    splits: list[Split] = []
    if not frame.columns:  # The numbers must not be taken for its placeholder column.
        item = NamedExpr.named(literal(0), "")
        frame = frame.map(lambda rows: nodes.extend(rows, item))
    for output in stages.run(frame):
        splits.append(NumberedSplit(output.split, seen))
        seen += output.num_rows
    return stages.frame_of([*frame.columns, number], splits), number
