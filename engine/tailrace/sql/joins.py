"""JOIN in its forms: ON, USING, NATURAL and the comma."""

from dataclasses import replace
from typing import cast

from sqlglot import exp

from tailrace.errors import QueryError, suggest
from tailrace.expressions.functions import apply
from tailrace.expressions.tree import Column, Expr
from tailrace.planner.logical import nodes
from tailrace.sql import subqueries, time_bounds
from tailrace.sql.resolver import Resolver
from tailrace.sql.scope import Relation, ScopeColumn, Visibility


def join(left: Relation, right: Relation, clause: exp.Join, resolver: Resolver) -> Relation:
    text = resolver.text
    side, filtering = clause.side, clause.kind in ("SEMI", "ANTI")
    kind = cast(nodes.JoinKind, (clause.kind if filtering else side or "inner").lower())
    names = [name.name for name in clause.args.get("using") or []]
    if clause.method == "NATURAL":
        shared = {column.name.lower() for column in right.shown()}
        names = list(dict.fromkeys(c.name for c in left.shown() if c.name.lower() in shared))
    entries = left.entries + right.entries
    with text.at(clause):
        pairs = [
            (_shared_column(left, name, "left"), _shared_column(right, name, "right"))
            for name in names
        ]
        conditions: list[Expr] = [apply("=", a, b) for a, b in pairs]
    if on := clause.args.get("on"):
        conditions += time_bounds.conditions(
            on, "ON", replace(resolver, relation=Relation(left.node, entries))
        )
    joined = nodes.Join(
        children=(left.node, right.node),
        kind=kind,
        conditions=tuple(conditions),
        place=text.place(clause),
    )
    node: nodes.Node = subqueries.with_join_null_semantics(joined)
    keys = [b if kind == "right" else a for a, b in pairs]
    if kind == "full" and pairs:
        merged = [nodes.NamedExpr.named(apply("coalesce", a, b), a.name) for a, b in pairs]
        node, keys = nodes.extend(node, *merged), [item.column for item in merged]
    return Relation(node, _keys_first(left if filtering else Relation(node, entries), keys, pairs))


def _shared_column(side: Relation, name: str, which: str) -> Column:
    if (found := side.find([name])) is None:
        known = [column.name for column in side.shown()]
        raise QueryError(
            f"the {which} side of the join has no column {name}.{suggest(name, known)}"
        )
    return found[0]


def _keys_first(
    both: Relation, keys: list[Column], pairs: list[tuple[Column, Column]]
) -> tuple[ScopeColumn, ...]:
    by_id = {entry.column.id: entry for entry in both.entries}
    first = [
        replace(by_id.pop(key.id, ScopeColumn(key)), visibility=Visibility.SHOWN) for key in keys
    ]
    merged = dict.fromkeys(copy for pair in pairs for c in pair for copy in both.copies(c))
    copies = [by_id.pop(column.id) for column in merged if column.id in by_id]
    return (
        *first,
        *(replace(entry, visibility=Visibility.MERGED) for entry in copies),
        *by_id.values(),
    )
