"""Takes calls such as `to_json` off the end of a statement.

They then run on Arrow's columns, which spares DuckDB two copies of the text. If the statement
only picks columns besides, DuckDB does not run at all.
"""

from dataclasses import replace

from tailrace.expressions.tree import ENCODE, Call, Column, Expr, op_of
from tailrace.operators.base import Output
from tailrace.planner.logical.nodes import NamedExpr, Node, Project, project


def without_encoding(node: Node) -> tuple[Node, tuple[Output, ...]]:
    """A node with the calls' arguments in their place, and how its columns give the result."""
    top = _with_calls_raised(node)
    if not isinstance(top, Project) or all(op_of(item.value) != ENCODE for item in top.items):
        return node, ()
    inputs: list[Expr] = []
    outputs = []
    for _, value in top.items:
        kernel = value.kernel if isinstance(value, Call) and value.op == ENCODE else None
        start = len(inputs)
        inputs += value.args if kernel else [value]
        call = (kernel.function, kernel.constants, kernel.result.internal()) if kernel else ()
        outputs.append(Output(tuple(range(start, len(inputs))), *call))
    return project(top.child, [NamedExpr.named(value, "") for value in inputs]), tuple(outputs)


def _with_calls_raised(node: Node) -> Node:
    """Moves the calls up through the projections that only pass their results on."""
    if not (isinstance(node, Project) and isinstance(node.child, Project)):
        return node
    below = _with_calls_raised(node.child)
    assert isinstance(below, Project)
    used = {n for _, value in node.items if not isinstance(value, Column) for n in value.columns()}
    items: list[NamedExpr] = []
    calls: dict[int, Expr] = {}
    for column, value in below.items:
        if op_of(value) == ENCODE and column.id not in used:
            items += (args := [NamedExpr.named(arg, "") for arg in value.args])
            calls[column.id] = replace(value, args=tuple(arg.column for arg in args))
        else:
            items.append(NamedExpr(column, value))
    if not calls:
        return node
    raised = [NamedExpr(column, value.substitute(calls)) for column, value in node.items]
    return project(project(below.child, items), raised)
