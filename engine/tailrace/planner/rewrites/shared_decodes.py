"""Decoding a stream once, however many times the query uses it.

Each use of a CTE or a DataFrame has its own copy of the node, with the columns and filters of that
use. The copies are made alike here, and `Stages` makes one step of them.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from tailrace.expressions.decoding import Wanted
from tailrace.expressions.tree import Expr
from tailrace.planner.logical.decoding import Decode
from tailrace.planner.logical.nodes import NamedExpr, Node, Scan, project


def with_shared_decodes(plan: Node) -> Node:
    copies: dict[Hashable, list[Decode]] = {}
    for node in plan.tree():
        if isinstance(node, Decode) and node.streaming and decode_key(node):
            copies.setdefault(decode_key(replace(node, carried=(), wanted=())), []).append(node)
    changes = {old: new for each in copies.values() if each[1:] for old, new in _made_alike(each)}

    def changed(node: Node) -> Node:
        return changes.get(node) or node.over(*map(changed, node.children))

    return changed(plan) if changes else plan


def decode_key(node: Decode) -> Hashable:
    """It is equal for nodes that make the same rows of one table, and None for other nodes."""
    if not (isinstance(scan := node.child, Scan) and node.call.args[0] in scan.columns):
        return None
    positions: dict[Expr, int] = {column: n for n, column in scan.fields.items()}
    read = tuple(positions[column] for column in (*node.call.args, *node.carried))
    return scan.table, read, node.call.decoder, node.wanted


def _made_alike(copies: Sequence[Decode]) -> list[tuple[Node, Node]]:
    """They share their columns, so the decoded one keeps the fields that any of them uses."""
    scans = [copy.child for copy in copies if isinstance(copy.child, Scan)]
    fields = {n: column for scan in reversed(scans) for n, column in scan.fields.items()}
    common = {column: fields[n] for scan in scans for n, column in scan.fields.items()}
    common |= {copy.columns[-1]: copies[0].columns[-1] for copy in copies}
    shared = replace(
        copies[0],
        children=(replace(scans[0], fields=dict(sorted(fields.items()))),),
        carried=tuple(dict.fromkeys(common[column] for copy in copies for column in copy.carried)),
        wanted=_wanted_by_any(copies),
    )
    return [
        (c, project(shared, [NamedExpr(own, common[own]) for own in c.columns])) for c in copies
    ]


def _wanted_by_any(copies: Sequence[Decode]) -> Wanted:
    choices = [dict(copy.wanted) for copy in copies]
    names = (name for name in choices[0] if all(name in each for each in choices))
    return tuple((n, tuple(sorted({text for each in choices for text in each[n]}))) for n in names)
