"""Tracks which parts of a parsed tree have been read, so that no clause is silently ignored.

An argument counts as read when it is accessed by name. Walking, copying or printing a tree reads
nothing.
"""

from collections.abc import Iterator
from typing import Any

from sqlglot import exp

_FORM_ONLY = frozenset({"quoted", "is_string"})


class _Arguments(dict[str, Any]):
    def __init__(self, given: dict[str, Any]) -> None:
        super().__init__(given)
        self.read = set(_FORM_ONLY)

    def __getitem__(self, key: str) -> Any:
        self.read.add(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self.read.add(key)
        return super().get(key, default)


def track_reads(tree: exp.Expr) -> None:
    for node in tree.walk():
        if not isinstance(node, exp.DataType):  # Its meaning is in its `meta`.
            node.args = _Arguments(node.args)


def is_watched(node: exp.Expr | None) -> bool:
    return node is not None and isinstance(node.args, _Arguments)


def is_outermost(node: exp.Expr) -> bool:
    """Whether a parsed expression starts here, apart from its alias."""
    return is_watched(node) and (isinstance(node.parent, exp.Alias) or not is_watched(node.parent))


def mark_as_read(tree: exp.Expr) -> None:
    """Marks a part as read. Use it for parts that have no effect in Spark either."""
    for node in tree.walk():
        if isinstance(node.args, _Arguments):
            node.args.read.update(node.args)


def unread(tree: exp.Expr) -> Iterator[tuple[exp.Expr, str]]:
    """Each node with an argument that nothing has asked for, outermost first."""
    for node in tree.bfs():
        if isinstance(node.args, _Arguments):
            given = (key for key, value in node.args.items() if value)
            yield from ((node, key) for key in given if key not in node.args.read)
