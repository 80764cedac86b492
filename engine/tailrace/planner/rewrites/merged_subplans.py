"""Doing the costly work of a CTE or a DataFrame once, however many times the query uses it.

Each use has its own copy, with the columns and filters of that use. Copies that work on the very
same rows are merged into one with the columns of all, so no call sees a row that it would not have.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from tailrace.expressions.cost import is_costly
from tailrace.expressions.tree import Column, Expr
from tailrace.planner.logical import nodes
from tailrace.planner.logical.decoding import Decode
from tailrace.planner.logical.nodes import NamedExpr, Node, Project, kept, project
from tailrace.planner.logical.python import EvalPython
from tailrace.planner.physical.lowering import parameters
from tailrace.planner.rewrites.shared_decodes import decode_key


class _Merged(NamedTuple):
    node: Node
    """It has the columns of the first copy."""
    columns: dict[int, Column]
    """The columns that stand for those of the second copy, by id."""


def with_copies_merged(plan: Node) -> Node:
    """It comes after `with_row_order`, so that merged rows carry the ordinals of their source."""
    while changes := _next_merge(list(dict.fromkeys(_candidates(plan, set())))):
        plan = _replaced(plan, changes)
    return plan


def _candidates(node: Node, seen: set[object]) -> Iterator[Node]:
    """The nodes that do costly work, highest first."""
    if isinstance(node, nodes.SharedSubplan):
        if node.key in seen:
            return
        seen.add(node.key)
    is_limited = isinstance(node, nodes.Limit) and not node.streaming
    if is_limited and not isinstance(node.child, nodes.Sort):  # It stops after a few rows.
        return
    if _work(node):
        yield node
    for below in (*node.children, *(subquery.plan for subquery in node.subqueries())):
        yield from _candidates(below, seen)


def _work(node: Node) -> Sequence[NamedExpr]:
    match node:
        case Decode() if node.streaming and decode_key(node):  # Its copies are one step already.
            return ()
        case EvalPython():
            return node.calls
        case nodes.Aggregate() if not node.streaming:
            return node.keys or node.values
        case Project():
            return [item for item in node.items if is_costly(item.value)]
    return ()


def _next_merge(candidates: Sequence[Node]) -> dict[Node, Node]:
    """The copies of the first candidate that has any, each with what takes its place."""
    texts = {node: {item.value.spelling.origin for item in _work(node)} for node in candidates}
    for n, first in enumerate(candidates):
        whole, copies = first, {first: {column.id: column for column in first.columns}}
        for other in candidates[n + 1 :]:
            if not texts[first] & texts[other] or any(other in copy.walk() for copy in copies):
                continue
            merged = _merged(whole, other)
            if merged and len(_work(merged.node)) < len(_work(whole)) + len(_work(other)):
                whole, copies[other] = merged
        # Static rows that depend on the batch's time are computed within each batch's statement.
        is_fixed = len(copies) > 1 and (whole.streaming or not parameters(whole))
        if is_fixed and not whole.outer_columns():
            shared = nodes.SharedSubplan(children=(whole,), key=object())
            return {
                copy: project(shared, [NamedExpr(own, columns[own.id]) for own in copy.columns])
                for copy, columns in copies.items()
            }
    return {}


def _replaced(plan: Node, changes: dict[Node, Node]) -> Node:
    @cache  # The uses of a shared subplan keep pointing at one node.
    def changed(node: Node) -> Node:
        return changes.get(node) or node.mapped(changed)

    return changed(plan)


def _merged(first: Node, second: Node) -> _Merged | None:
    """One node for both, if they have the same rows."""
    if any(first.subqueries()) or any(second.subqueries()):
        return None
    if isinstance(first, Project) != isinstance(second, Project):
        return _merged(_as_projection(first), _as_projection(second))
    if type(first) is not type(second):
        return None
    match first, second:
        case nodes.Scan(), nodes.Scan() if first.table == second.table:
            fields = dict(sorted((second.fields | first.fields).items()))
            columns = {column.id: fields[n] for n, column in second.fields.items()}
            return _Merged(replace(first, fields=fields), columns)
        case nodes.SharedSubplan(), nodes.SharedSubplan():
            pairs = zip(second.columns, first.columns, strict=True)
            return _Merged(first, {b.id: a for b, a in pairs}) if first.key == second.key else None
    if not first.children or len(first.children) != len(second.children):
        return None
    below = [each for each in map(_merged, first.children, second.children) if each]
    if len(below) < len(first.children):
        return None
    columns = {n: column for each in below for n, column in each.columns.items()}
    first = first.over(*(each.node for each in below))
    return _merged_over_same_rows(first, second, columns)


def _merged_over_same_rows(first: Node, second: Node, columns: dict[int, Column]) -> _Merged | None:
    """`columns` has what the children's merge gave."""
    is_alike = list(first.expressions()) == [e.substitute(columns) for e in second.expressions()]
    match first, second:
        case Project(), Project():
            items, own = _united(first.items, second.items, columns)
            return _Merged(replace(first, items=items), own)
        case Decode(), Decode() if first.wanted != second.wanted:
            return None
        case EvalPython(), EvalPython():
            calls, own = _united(first.calls, second.calls, columns)
            carried = dict.fromkeys([*first.carried, *(columns[c.id] for c in second.carried)])
            # Calls of different kinds cannot share a node. One call in common rules that out.
            if len(calls) < len(first.calls) + len(second.calls):
                return _Merged(replace(first, carried=tuple(carried), calls=calls), columns | own)
        case nodes.Aggregate(), nodes.Aggregate() if not (first.streaming or first.session):
            keys, own = _united(first.keys, second.keys, columns)
            values, more = _united(first.values, second.values, columns)
            if len(first.keys) == len(keys) == len(set(own.values())) and not second.session:
                return _Merged(replace(first, values=values), own | more)
        case nodes.Filter(), nodes.Filter() if is_alike:
            return _Merged(first, columns)
        case nodes.Watermark(), nodes.Watermark() if is_alike and first.name == second.name:
            return _Merged(first, columns)
        case nodes.Join(), nodes.Join() if is_alike and first.kind == second.kind:
            return None if first.joins_streams else _Merged(first, columns)
        case nodes.Explode(), nodes.Explode() if is_alike:
            return _Merged(first, columns | {second.element.id: first.element})
        case nodes.AddOrdinal(), nodes.AddOrdinal():
            return _Merged(first, columns | {second.ordinal.id: first.ordinal})
    return None


def _as_projection(node: Node) -> Node:
    return node if isinstance(node, Project) else project(node, kept(node.columns))


def _united(
    first: Sequence[NamedExpr], second: Sequence[NamedExpr], below: dict[int, Column]
) -> tuple[tuple[NamedExpr, ...], dict[int, Column]]:
    """The items of both, and the column that holds each of the second's."""
    items, columns = list(first), {}
    for column, value in second:
        value = value.substitute(below)
        found = next((item.column for item in items if _is_same(item.value, value)), None)
        if not found:
            items.append(NamedExpr(found := Column.holding(value, column.name), value))
        columns[column.id] = found
    return tuple(items), columns


def _is_same(one: Expr, other: Expr) -> bool:
    """Python takes 0.0 for -0.0, so the constants' texts are compared too."""
    return one == other and (isinstance(one, Column) or one.spelling.term == other.spelling.term)
