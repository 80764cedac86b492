"""Digests of what a plan computes. Checkpoints store them, since SQL may hold secrets."""

import hashlib

from tailrace.expressions.tree import Column, Expr
from tailrace.planner.logical.nodes import Filter, Join, Limit, Node, Over, Sort, Watermark


def query_digest(plan: Node) -> str:
    """It stays the same if only names change, or columns that nothing reads."""
    parts = [f"{_meaning(column)} {column.type}" for column in plan.columns]
    for node in plan.walk():
        parts += [_meaning(v) for v in node.expressions() if type(v) is not Column]
        match node:
            case Join():
                parts.append(node.kind)
            case Limit():
                parts.append(f"{node.count} {node.skipped}")
            case Sort() | Over():
                parts += (f"{_meaning(by)} {rest}" for by, *rest in node.order)
    return _digest(parts)


def times_digest(node: Watermark) -> str:
    tests = (
        test for each in node.walk() if isinstance(each, Filter | Join) for test in each.conditions
    )
    return _digest([_meaning(node.time), *sorted(map(_meaning, tests))])


def _digest(parts: list[str]) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _meaning(value: Expr) -> str:
    """The text may be abridged, and the fingerprint leaves casts out."""
    return f"{value.spelling.origin} {value.spelling.term.fingerprint}"
