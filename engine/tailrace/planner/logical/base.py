"""What all nodes of the logical plan share: their columns, and ways to walk and rewrite them.

Columns are known by id, so names never clash and never need quoting.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

from tailrace import datatypes as dt
from tailrace.expressions.tree import Column, Expr, Position, Subquery


class SortOrder(NamedTuple):
    value: Expr
    descending: bool
    nulls_first: bool


class NamedExpr(NamedTuple):
    column: Column
    value: Expr

    @classmethod
    def named(cls, value: Expr, name: str) -> Self:
        return cls(Column.holding(value, name), value)


def kept(columns: Sequence[Column]) -> tuple[NamedExpr, ...]:
    """Items that pass the columns on unchanged."""
    return tuple(NamedExpr(column, column) for column in columns)


@dataclass(frozen=True, kw_only=True, eq=False)
class Node:
    children: tuple[Node, ...] = ()
    place: str = ""
    """Its place in the SQL, for errors."""

    @property
    def child(self) -> Node:
        return self.children[0]

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self._columns()

    @cached_property
    def streaming(self) -> bool:
        return any(c.streaming for c in self.children)

    @cached_property
    def row_position(self) -> Position:
        """The `Position` that random functions over this node's rows share."""
        return Position(type=dt.BINARY if self.streaming else dt.BIGINT, name="")

    @cached_property
    def lacks_positions(self) -> bool:
        return any(c.lacks_positions for c in self.children) or bool(self.missing_positions())

    def missing_positions(self) -> list[Position]:
        used = {e: None for expr in self.expressions() for e in expr.walk() if type(e) is Position}
        return [e for e in used if not any(e in child.columns for child in self.children)]

    def _columns(self) -> tuple[Column, ...]:
        return self.child.columns

    def expressions(self) -> Sequence[Expr]:
        return ()

    def over(self, *children: Node) -> Self:
        return replace(self, children=children)

    def rewritten(self, rule: Callable[[Expr], Expr | None]) -> Self:
        """The node, with the rule applied to its own expressions."""

        def changed(part: Any) -> Any:
            if isinstance(part, NamedExpr | SortOrder):
                return part._replace(value=part.value.rewrite(rule))
            if type(part) is tuple:
                return tuple(map(changed, part))
            return part.rewrite(rule) if isinstance(part, Expr) else part

        return replace(self, **{f.name: changed(getattr(self, f.name)) for f in fields(self)})

    def mapped(self, change: Callable[[Node], Node]) -> Self:
        """The node, with its children and the plans of its subqueries changed."""

        def rule(part: Expr) -> Expr | None:
            if not isinstance(part, Subquery):
                return None
            args = tuple(arg.rewrite(rule) for arg in part.args)
            return replace(part, args=args, plan=change(part.plan))

        node = self.rewritten(rule) if any(self.subqueries()) else self
        return node.over(*map(change, self.children))

    def outer_columns(self) -> dict[int, Column]:
        """The columns of an enclosing query that this plan uses, by their ids."""
        own = {column.id for node in self.tree() for column in node.columns}
        used = (part for node in self.tree() for e in node.expressions() for part in e.walk())
        return {part.id: part for part in used if isinstance(part, Column) and part.id not in own}

    def subqueries(self) -> Iterator[Subquery]:
        return (e for expr in self.expressions() for e in expr.walk() if isinstance(e, Subquery))

    def tree(self) -> Iterator[Node]:
        """This node and all below it, but not those of subqueries."""
        yield self
        for child in self.children:
            yield from child.tree()

    def walk(self) -> Iterator[Node]:
        """This node and all below it, those of subqueries too."""
        yield self
        for below in (*self.children, *(subquery.plan for subquery in self.subqueries())):
            yield from below.walk()
