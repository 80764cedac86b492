"""A join copies its small side to every task, or else shuffles both sides by the keys."""

from tailrace.dataflow.blocks import TaskOutput
from tailrace.planner.logical import nodes
from tailrace.planner.logical.join_terms import JoinTerms
from tailrace.planner.physical.bounded.frames import Frame
from tailrace.planner.physical.bounded.partitioning import bucket_count
from tailrace.planner.physical.bounded.stage_runner import StageRunner, hashed

_BROADCAST_SIDES = {"inner": (1, 0), "left": (1,), "semi": (1,), "anti": (1,), "right": (0,)}
"""The sides of a join whose unmatched rows are not in its result."""


def join(stages: StageRunner, node: nodes.Join, frames: list[Frame]) -> Frame:
    """It empties `frames` as it goes, so that their own shuffle files can be deleted."""
    sizes, most_bytes = list(map(stages.size, frames)), stages.sizes.broadcast
    keys = [key.sides for key in JoinTerms(node).keys if key.sides[0].type == key.sides[1].type]
    broadcastable = _BROADCAST_SIDES.get(node.kind, ())
    side = min(broadcastable or (1,), key=sizes.__getitem__)

    def broadcast(outputs: list[TaskOutput]) -> Frame:
        copy = stages.broadcast(node.children[side].columns, outputs)
        return frames[1 - side].map(
            lambda rows: node.over(*((rows, copy) if side else (copy, rows)))
        )

    if broadcastable and (not keys or sizes[side] <= most_bytes):
        return broadcast(stages.run(frames[side]))
    buckets = bucket_count(sum(sizes), stages.sizes) if keys else 1
    outputs = {}
    for n in (side, 1 - side):
        bucket = hashed([key[n] for key in keys], buckets)
        outputs[n] = stages.shuffle(frames[n], bucket, buckets, node.children[n].columns)
        frames[n] = Frame([])
        is_small = sum(each.split.size_bytes for each in outputs[n]) <= most_bytes
        if n == side and broadcastable and is_small:
            return broadcast(outputs[n])
    scans, partitions = stages.read_shuffles(
        [(node.children[n].columns, outputs[n]) for n in (0, 1)]
    )
    return Frame.of(node.over(*scans), partitions)
