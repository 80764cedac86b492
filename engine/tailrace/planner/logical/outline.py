"""A logical plan as indented text, for `tailrace explain` and the web UI."""

from collections.abc import Iterable, Iterator, Mapping

from tailrace.expressions.cost import is_costly_call
from tailrace.expressions.tree import Column, Expr
from tailrace.planner.logical import nodes
from tailrace.planner.logical.changes import (
    Incremental,
    KeyedRows,
    MarkJoin,
    ResultChanges,
    Unrepeatable,
    VersionsAt,
    WholeResult,
)
from tailrace.planner.logical.decoding import Decode
from tailrace.planner.logical.nodes import Node
from tailrace.planner.logical.python import EvalPython, PythonOperator


def outline(node: Node, names: Mapping[str, str], depth: int = 0) -> Iterator[str]:
    """`names` gives the manifest's name for each table."""
    if line := _describe(node, names):
        yield "  " * depth + line
    for child in (*node.children, *(subquery.plan for subquery in node.subqueries())):
        yield from outline(child, names, depth + 1 if line else depth)


def step_outlines(node: Node) -> list[str]:
    """What one statement does after reading its tables, in order."""
    if isinstance(node, nodes.Scan):
        return []
    lines, own = (
        [line for child in node.children for line in step_outlines(child)],
        _describe(node, {}),
    )
    if lines and own.startswith("Compute ") and lines[-1].startswith("Compute "):
        return [*lines[:-1], f"{lines[-1]}, {own.removeprefix('Compute ')}"]
    return [*lines, own] if own else lines


def _describe(node: Node, names: Mapping[str, str]) -> str:
    match node:
        case nodes.Scan():
            kind = "stream" if node.stream else "table"
            return f"Read {kind} {names[node.table]}: {_listed(node.columns) or 'no columns'}"
        case nodes.Project():
            made = ((c.name, value) for c, value in node.items if not isinstance(value, Column))
            computed = [n or v.spelling.function for n, v in made if n or is_costly_call(v)]
            return f"Compute {', '.join(computed)}" if computed else ""
        case nodes.Filter():
            stated = _listed(node.conditions, " AND ")
            return stated and f"Filter {stated}"
        case Incremental():
            own = (
                _describe(node.operation, names) if node.operation.streaming else "Track the table"
            )
            given = ", ".join("changes" if weight else "new rows" for weight in node.weights)
            return f"{own} [{f'{given} in, ' * node.operation.streaming}changes out]"
        case KeyedRows():
            return f"Keep the last row of each {_listed(node.keys)}"
        case VersionsAt():
            return f"Join the version of each {_listed(node.keys[1])} as of {node.times[0].name}"
        case Unrepeatable():
            return "Store the results"
        case ResultChanges():
            return f"Combine the changes of each {_listed(node.keys)}"
        case WholeResult():
            return "Keep the whole result"
        case nodes.Join():
            kind = "mark" if isinstance(node, MarkJoin) else node.kind
            return f"Join ({kind}) on {_listed(node.conditions, ' AND ') or 'nothing'}"
        case nodes.Aggregate():
            keys = _listed(key.value for key in node.keys) or "nothing"
            return f"Aggregate {_listed(node.calls) or 'nothing'} by {keys}"
        case nodes.Deduplicate():
            return f"{'Mark' if node.mark else 'Keep'} the first row of each {_listed(node.keys)}"
        case nodes.Over():
            return f"Compute {_listed(item.value for item in node.items)}"
        case (
            nodes.LateRowOutput()
            | nodes.AddPosition()
            | nodes.RestoreOrder()
            | nodes.SharedSubplan()
        ):
            return ""
        case nodes.Watermark():
            return f"Watermark on {node.time.name}"
        case nodes.Repartition():
            return f"Repartition by {_listed(node.keys) or 'nothing'}"
        case nodes.Sort():
            return f"Sort by {_listed(each.value for each in node.order)}"
        case nodes.Limit():
            return f"Limit {node.count}"
        case Decode():
            result = node.call.type
            fields = ", ".join(field.name for field in result.fields if result.kind == "struct")
            return f"Decode {fields or result}"
        case EvalPython():
            return f"Call Python: {_listed(item.value for item in node.calls)}"
        case PythonOperator():
            keys = f" by {_listed(node.keys)}" if node.keys else ""
            return f"Call Python: {node.name}{keys}"
    return type(node).__name__


def _listed(values: Iterable[Expr], separator: str = ", ") -> str:
    return separator.join(filter(None, (value.spelling.shown for value in values)))
