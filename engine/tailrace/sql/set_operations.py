"""UNION, EXCEPT and INTERSECT."""

from collections.abc import Sequence
from dataclasses import replace

from tailrace import datatypes as dt
from tailrace.datatypes.terms import Term
from tailrace.errors import QueryError
from tailrace.expressions.casts import cast
from tailrace.expressions.coercion import unify
from tailrace.expressions.functions import apply
from tailrace.expressions.tree import Column, Expr, Spelling, call
from tailrace.planner.logical import nodes
from tailrace.planner.logical.nodes import NamedExpr, Node
from tailrace.sql.select import distinct_rows


def union_all(branches: Sequence[Node], place: str) -> Node:
    widths = sorted({len(branch.columns) for branch in branches})
    if len(widths) > 1:
        raise QueryError(
            f"rows to be combined have {widths[0]} and {widths[-1]} columns. Make them agree."
        )
    widened = [
        unify([_named_like(columns[0].type, column) for column in columns])
        for columns in zip(*(branch.columns for branch in branches), strict=True)
    ]
    output = []
    for first, values in zip(branches[0].columns, widened, strict=True):
        spelling = _either_of(values)
        escapes = any(value.may_hold_escapes for value in values)
        output.append(
            Column.holding(replace(values[0], spelling=spelling, escapes=escapes), first.name)
        )
    children = tuple(
        nodes.project(
            branch, [_widened(c, v[n]) for c, v in zip(branch.columns, widened, strict=True)]
        )
        for n, branch in enumerate(branches)
    )
    return nodes.Union(children=children, output=tuple(output), place=place)


def _either_of(values: Sequence[Expr]) -> Spelling:
    spelling = Spelling.of("union", values, lambda *parts: " | ".join(dict.fromkeys(parts)))
    terms = list(dict.fromkeys(value.spelling.term for value in values))
    term = terms[0] if len(terms) == 1 else Term.of("union", terms, spelling.origin)
    return Spelling(spelling.shown, replace(term, text=spelling.origin))


def _named_like(first: dt.Type, column: Column) -> Expr:
    """Structs that differ only in their fields' names take those of the first branch."""

    def is_alike(a: dt.Type, b: dt.Type) -> bool:
        if not (a.is_nested and a.kind == b.kind and len(a.fields) == len(b.fields)):
            return a == b
        return all(is_alike(x.type, y.type) for x, y in zip(a.fields, b.fields, strict=True))

    is_renamed = first != column.type and is_alike(first, column.type)
    return cast(column, first).spelled(column.spelling) if is_renamed else column


def _widened(column: Column, value: Expr) -> NamedExpr:
    return NamedExpr.named(value.spelled(value.spelling.calling("widened", column)), "")


def except_or_intersect(word: str, sides: Sequence[Node], *, distinct: bool) -> Node:
    """EXCEPT or INTERSECT. With ALL, a row's copies are numbered, so that each matches only one."""
    plain = union_all(sides, "").children
    left, right = plain if distinct else map(_with_copies_numbered, plain)
    pairs = zip(left.columns, right.columns, strict=True)
    matched = nodes.Join(
        children=(left, right),
        kind="anti" if word == "EXCEPT" else "semi",
        conditions=tuple(apply("<=>", a, b) for a, b in pairs),
        set_operation=word,
    )
    names = (column.name for column in sides[0].columns)
    named = nodes.project(matched, list(map(NamedExpr.named, plain[0].columns, names)))
    return distinct_rows(named, "") if distinct else named


def _with_copies_numbered(node: Node) -> Node:
    number = NamedExpr.named(call(dt.BIGINT, "row_number() OVER w", op="row_number"), "")
    keys = tuple(map(nodes.as_key, node.columns))
    return nodes.Over(children=(node,), items=(number,), partition=keys, order=(), closing=None)
