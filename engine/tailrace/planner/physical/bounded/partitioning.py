"""How many tasks a stage gets, and which part of its input each one takes."""

from collections.abc import Sequence
from typing import TypeVar

from tailrace.dataflow.bounded import Sizes

T = TypeVar("T")
_MOST_TASKS = 512
"""A shuffle has a block for each pair of tasks, so very large input gets larger tasks."""
_BUCKETS_PER_TASK = 4


def task_count(total_bytes: int, sizes: Sizes) -> int:
    """Tasks run in waves, so if there are several waves, the last one is full too."""
    count, executors = min(-(-total_bytes // sizes.partition), _MOST_TASKS), sizes.executors
    if count > executors:
        return -(-count // executors) * executors
    return max(1, count, min(executors, total_bytes // sizes.least_partition))


def bucket_count(total_bytes: int, sizes: Sizes) -> int:
    return _BUCKETS_PER_TASK * task_count(total_bytes, sizes)


def even_groups(items: Sequence[T], weights: Sequence[int], most: int) -> list[list[T]]:
    """From one to `most` runs of neighbours, of about equal weight."""
    groups: dict[int, list[T]] = {}
    total, before, number = sum(weights), 0, 0
    for item, weight in zip(items, weights, strict=True):
        if weight:  # An item goes where its middle lies. An empty one makes no group of its own.
            number = (2 * before + weight) * most // (2 * total)
        groups.setdefault(number, []).append(item)
        before += weight
    return list(groups.values()) or [[]]
