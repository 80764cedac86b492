"""Sorts and limits over many partitions."""

from collections.abc import Sequence

from tailrace import datatypes as dt
from tailrace.connectors.protocols.tables import Split
from tailrace.dataflow.splits import SlicedSplit
from tailrace.expressions.tree import Expr, call
from tailrace.planner.logical import nodes
from tailrace.planner.logical.nodes import NamedExpr, Node
from tailrace.planner.logical.python import EvalPython, PythonOperator
from tailrace.planner.physical.bounded.frames import Frame
from tailrace.planner.physical.bounded.partitioning import bucket_count
from tailrace.planner.physical.bounded.stage_runner import StageRunner, hashed
from tailrace.planner.physical.lowering import sort_key

MOST_TOP_ROWS = 100_000
_SAMPLES_PER_BUCKET = 20


def sort(stages: StageRunner, order: Sequence[nodes.SortOrder], frame: Frame) -> Frame:
    """Each task sorts one range of keys. A sample of the keys gives the ranges' bounds."""
    in_task = nodes.Sort(order=tuple(order)).over
    if all(_numbers_rows(each.node, order[0]) for each in frame.fragments):
        return frame.map(in_task)  # Each task has one range already.
    if any(isinstance(node, EvalPython | PythonOperator) for node in frame.walk()):
        frame = stages.materialised(frame)  # Or the sample would call the user's functions too.
    template = sort_key([f"${n}" for n in range(len(order))], order)
    key = NamedExpr.named(call(dt.BINARY, template, *(each.value for each in order)), "")
    bounds = _bounds(stages, key, frame)
    bucket = call(dt.BIGINT, _binary_search(bounds), key.column, safe=True)
    keyed = frame.map(lambda rows: nodes.extend(rows, key))
    outputs = stages.shuffle(keyed, bucket, len(bounds) + 1, frame.columns)
    [scan], partitions = stages.read_shuffles([(frame.columns, outputs)])
    return Frame.of(in_task(scan), partitions)


def top(stages: StageRunner, node: nodes.Limit, order: Node, frame: Frame) -> Frame:
    """A limit over the sort `order`, which needs only each task's first rows."""
    candidates = frame.map(order.over).map(nodes.Limit(count=node.count + node.skipped).over)
    return stages.by_keys(candidates, []).map(order.over).map(node.over)


def limit(stages: StageRunner, node: nodes.Limit, frame: Frame) -> Frame:
    """Reads partitions only until it has enough rows."""
    end, seen = node.count + node.skipped, 0
    splits: list[Split] = []
    firsts = frame.map(nodes.Limit(count=end).over)
    for output in stages.outputs(firsts, may_stop=end <= MOST_TOP_ROWS):
        start, stop = max(0, node.skipped - seen), min(output.num_rows, end - seen)
        if start < stop:
            size = output.split.size_bytes * (stop - start) // output.num_rows
            splits.append(SlicedSplit(output.split, start, stop, size))
        if (seen := seen + output.num_rows) >= end:
            break
    return stages.frame_of(node.columns, splits)


def _numbers_rows(plan: Node, order: nodes.SortOrder) -> bool:
    """Whether the order is that of ordinals which the plan itself adds."""
    ordinals: list[Expr] = [n.position for n in plan.tree() if isinstance(n, nodes.AddTaskOrdinal)]
    return order.value in ordinals


def _bounds(stages: StageRunner, key: NamedExpr, frame: Frame) -> list[bytes]:
    buckets = bucket_count(stages.size(frame), stages.sizes)
    by_hash = nodes.Sort(order=(nodes.SortOrder(hashed([key.column], 1 << 62), False, False),))
    first = nodes.Limit(count=_SAMPLES_PER_BUCKET * buckets // len(frame.partitions) + 1)
    sample = frame.map(lambda rows: first.over(by_hash.over(nodes.project(rows, [key]))))
    keys = sorted(row[0] for row in stages.collect(sample))
    return sorted(set(keys[:: len(keys) // buckets + 1][1:]))


def _binary_search(bounds: Sequence[bytes], first: int = 0) -> str:
    """SQL for how many of the sorted bounds are at most $0."""
    if not bounds:
        return str(first)
    middle = len(bounds) // 2
    below = _binary_search(bounds[:middle], first)
    above = _binary_search(bounds[middle + 1 :], first + middle + 1)
    return f"CASE WHEN $0 < unhex('{bounds[middle].hex()}') THEN {below} ELSE {above} END"
