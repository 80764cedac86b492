"""Builds parse-tree nodes without SQL text: names, aliases and rules."""

import re
from collections.abc import Callable, Sequence

from sqlglot import exp

from tailrace.errors import QueryError, excerpt
from tailrace.expressions.tree import Column, Expr
from tailrace.sql.resolver import RULE, Resolver

INNER_ALIAS = "inner alias"
_NAME_PART = re.compile(r"`((?:[^`]|``)*)`|([^.`]+)")


def rule_tree(rule: Callable[[Resolver], Expr], *children: exp.Expr) -> exp.Expr:
    node = exp.Anonymous(this="", expressions=list(children))
    node.meta[RULE] = rule
    return node


def value_tree(value: Expr) -> exp.Expr:
    return rule_tree(lambda resolver: value)


def column_tree(column: Column) -> exp.Expr:
    """A node for exactly this column, even if others share its name."""
    node = exp.column(exp.Identifier(this=column.name, quoted=True))
    node.meta[RULE] = lambda resolver: column
    return node


def aliased(node: exp.Expr, name: str) -> exp.Expr:
    return exp.Alias(this=node.unalias(), alias=exp.Identifier(this=name, quoted=True))


def spelled_with_alias(tree: exp.Expr) -> exp.Expr:
    """Inside another expression, an alias affects only the default name of the whole."""
    if not isinstance(tree, exp.Alias):
        return tree
    inner, name = tree.this, tree.alias

    def rule(resolver: Resolver) -> Expr:
        value = resolver(inner)
        return value.spelled(value.spelling.showing(f"{value.spelling.shown} AS {name}"))

    return rule_tree(rule, inner)


def keep_alias_of_cast(tree: exp.Expr) -> exp.Expr:
    """As an item of a select, a cast keeps the alias of what it casts."""
    name = tree.meta.get(INNER_ALIAS)
    return tree if name is None else aliased(tree, name)


def name_parts(text: str) -> list[str]:
    found = list(_NAME_PART.finditer(text))
    if ".".join(part[0] for part in found) != text or not text:
        raise QueryError(f"{excerpt(text)} is not a column's name. Put backticks around odd names.")
    return [part[2] or part[1].replace("``", "`") for part in found]


def dotted_tree(parts: Sequence[str], last: exp.Expr | None = None) -> exp.Expr:
    names = [*(exp.Identifier(this=part, quoted=True) for part in parts), *filter(None, [last])]
    node: exp.Expr = exp.Column(this=names[0])
    if len(names) > 1:
        node = exp.Column(this=names[1], table=names[0])
    for name in names[2:]:
        node = exp.Dot(this=node, expression=name)
    return node
