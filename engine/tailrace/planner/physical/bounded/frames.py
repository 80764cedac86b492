"""Rows that are yet to be computed, as plans over partitioned tables."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from tailrace.dataflow.splits import SplitTable
from tailrace.expressions.tree import Column
from tailrace.planner.logical.nodes import Node

Partition = Mapping[str, SplitTable]
"""One task's part of each partitioned table, by the table's name."""


@dataclass(frozen=True)
class Fragment:
    """A plan that runs once for each partition. It reads any other tables whole."""

    node: Node
    partitions: Sequence[Partition] = ({},)


@dataclass(frozen=True)
class Frame:
    """Its rows are those of each partition of each fragment, in that order."""

    fragments: Sequence[Fragment]

    @classmethod
    def of(cls, node: Node, partitions: Sequence[Partition] = ({},)) -> "Frame":
        return cls([Fragment(node, partitions)])

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.fragments[0].node.columns

    @property
    def partitions(self) -> list[Partition]:
        return [partition for each in self.fragments for partition in each.partitions]

    def walk(self) -> Iterator[Node]:
        return (node for each in self.fragments for node in each.node.walk())

    def map(self, above: Callable[[Node], Node]) -> "Frame":
        """Adds work that each task does on its own rows."""
        return Frame([replace(each, node=above(each.node)) for each in self.fragments])
