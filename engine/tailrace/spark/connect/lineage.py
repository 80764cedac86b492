"""Resolves `df.column` in later frames, by tracing that DataFrame's column through the plan."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tailrace.errors import QueryError
from tailrace.expressions.tree import Column, Expr
from tailrace.planner.logical import nodes
from tailrace.sql.resolver import Resolver
from tailrace.sql.scope import Relation


class Lineage:
    def __init__(self) -> None:
        self._frames: dict[int, list[tuple[int, Relation]]] = {}
        self._before: dict[int, int] = {}
        """For a column that only passes another on, the id of that other column."""
        self._traced: set[nodes.Node] = set()

    def note(self, plan_id: int, depth: int, relation: Relation) -> None:
        self._frames.setdefault(plan_id, []).append((depth, relation))

    def value(self, plan_id: int, parts: Sequence[str], resolver: Resolver) -> Expr:
        found: dict[int, list[tuple[Column, int]]] = {}
        for depth, frame in self._frames.get(plan_id, ()):
            if (own := frame.find(parts)) and (now := self._now(own[0], resolver)):
                found.setdefault(depth, []).append((now, own[1]))
        name = ".".join(parts)
        if not found:
            raise QueryError(
                f"[CANNOT_RESOLVE_DATAFRAME_COLUMN] there is no column {name} of that DataFrame "
                f"here. It was dropped or replaced, or is another DataFrame's. Use col({name!r})."
            )
        (column, taken), *others = found[min(found)]  # As in Spark, the nearest wins.
        if others:
            raise QueryError(
                f"[AMBIGUOUS_COLUMN_REFERENCE] {name} is on both sides of a join. Give the sides "
                f"names with alias, and use col('side.{name}')."
            )
        value: Expr = column.spelled(replace(column.spelling, shown=parts[taken - 1]))
        for part in parts[taken:]:
            value = resolver.member(value, part)
        return value

    def columns(self, plan_id: int, resolver: Resolver) -> list[Column]:
        """What `df["*"]` stands for."""
        for _, frame in sorted(self._frames.get(plan_id, ()), key=lambda each: each[0]):
            if all(found := [self._now(column, resolver) for column in frame.shown()]):
                return list(filter(None, found))
        raise QueryError("[CANNOT_RESOLVE_DATAFRAME_COLUMN] df['*'] is of another DataFrame.")

    def passes_on(self, column: Column, earlier: Column) -> bool:
        return earlier.id in self._ids(column)

    def trace(self, node: nodes.Node) -> None:
        if node in self._traced:
            return
        self._traced.add(node)
        for column, value in _copies(node):
            if isinstance(value, Column) and value.id != column.id and _is_same_name(column, value):
                self._before[column.id] = value.id
        for child in node.children:
            self.trace(child)

    def _now(self, earlier: Column, resolver: Resolver | None) -> Column | None:
        while resolver:
            self.trace(resolver.relation.node)
            for entry in resolver.relation.entries:
                if self.passes_on(entry.column, earlier):
                    return entry.column
            resolver = resolver.outer
        return None

    def _ids(self, column: Column) -> Iterator[int]:
        at: int | None = column.id
        while at is not None:
            yield at
            at = self._before.get(at)


def _copies(node: nodes.Node) -> Sequence[tuple[Column, Expr]]:
    match node:
        case nodes.Project():
            return node.items
        case nodes.Aggregate():
            return node.keys
        case nodes.Union():
            return list(zip(node.output, node.child.columns, strict=True))
    return ()


def _is_same_name(a: Column, b: Column) -> bool:
    return not (a.name and b.name) or a.name.lower() == b.name.lower()
