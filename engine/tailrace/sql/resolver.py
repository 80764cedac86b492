"""What the names in an expression refer to. `sql.expressions` resolves the rest."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from sqlglot import exp

from tailrace import datatypes as dt
from tailrace.datatypes.terms import Term
from tailrace.errors import QueryError, suggest
from tailrace.expressions.casts import cast
from tailrace.expressions.functions import logic, structures
from tailrace.expressions.tree import (
    Column,
    Expr,
    Spelling,
    call,
    has_aggregate,
    implied_not_null,
    literal,
)
from tailrace.planner.logical.nodes import Node
from tailrace.sql.names import BARE_FUNCTIONS, LIKELY_ALIASES, STANDARD_CONSTANTS, is_star
from tailrace.sql.operators import null_rejected
from tailrace.sql.scope import Relation
from tailrace.sql.syntax import SqlText

RULE = "rule"
"""A `meta` key of a node that was not parsed. It holds a function from the resolver to the
value."""
EXPANSION = "expansion"
"""A `meta` key of such a star. It holds a function from the resolver to the star's columns."""
UserFunctions = Mapping[str, Callable[..., Expr]]
"""The user's functions by lower-case name. They take precedence over Spark's."""


@dataclass(frozen=True, kw_only=True)
class OuterAggregate(Column):
    """In a subquery, an aggregate that the enclosing query computes."""

    value: Expr = field(compare=False)

    @classmethod
    def of(cls, value: Expr) -> OuterAggregate:
        return cls(type=value.type, name="", spelling=value.spelling, value=value)


@dataclass(frozen=True, kw_only=True)
class Resolver(ABC):
    text: SqlText
    relation: Relation
    plan_query: Callable[[exp.Expr, Resolver], Node]
    outer: Resolver | None = None
    bound: Mapping[str, Expr] = field(default_factory=dict)
    """Names that win over columns: a lambda's parameters, and `window`."""
    aliases: Mapping[str, Callable[[], Expr]] = field(default_factory=dict)
    aliases_first: bool = False
    """Whether an alias wins over a column of the same name."""
    is_group_by: bool = False
    settled: Mapping[int, Expr] = field(default_factory=dict)
    """The parts that the enclosing SELECT has already resolved, by their nodes' ids."""
    special: Mapping[str, Callable[[exp.Anonymous], Expr]] = field(default_factory=dict)
    """Functions whose meaning depends on the enclosing SELECT."""
    over: Callable[[exp.Window, Resolver], Expr] | None = None
    """Resolves a window function, where the enclosing SELECT allows one."""
    lambda_depth: int = 0
    functions: UserFunctions = field(default_factory=dict)
    known_subqueries: dict[tuple[str, tuple[Expr, ...]], Expr] = field(default_factory=dict)
    """The subqueries of one SELECT, by their text and the values that they use."""

    @abstractmethod
    def __call__(self, node: exp.Expr) -> Expr: ...

    @abstractmethod
    def expand(self, node: exp.Expr) -> list[tuple[str, Expr]]:
        """The names and values that `*`, `table.*` or `struct.*` stands for."""

    def per_row(self, node: exp.Expr, clause: str) -> Expr:
        if has_aggregate(value := self(node)):
            raise self.text.error(
                node, f"an aggregate cannot be used in {clause}. Use HAVING or a subquery."
            )
        return value

    def conditions(self, node: exp.Expr, clause: str) -> list[Expr]:
        with self.text.at(node):
            stated = logic.conjuncts(self.per_row(node, clause))
        implied = {c.id: c for c in map(self, null_rejected(node)) if isinstance(c, Column)}
        return stated + list(map(implied_not_null, implied.values()))

    def values(self, nodes: Sequence[exp.Expr]) -> list[Expr]:
        """Resolves a list, in which a star stands for several values."""
        lists = (self.expand(node) if is_star(node) else [("", self(node))] for node in nodes)
        return [value for named in lists for _, value in named]

    def name(self, parts: Sequence[str]) -> Expr:
        word = parts[0].lower() if len(parts) == 1 else ""
        resolver = None if word in STANDARD_CONSTANTS and not self._hides(word) else self
        while resolver is not None:
            if found := resolver._lookup(parts):
                # Spark refuses to GROUP BY such an alias, so taking the alias cannot differ from
                # Spark.
                if word in LIKELY_ALIASES and not (self._hides(word) or resolver.is_group_by):
                    raise QueryError(
                        f"the name {word} for an alias or an outer query's column is not supported "
                        f"here, where Spark reads it as {LIKELY_ALIASES[word]}(). Rename it, or "
                        "write its table before it."
                    )
                value, taken = found
                if isinstance(value, Column) and resolver is not self:
                    value = value.spelled(value.spelling.showing(resolver._as_outer(value)))
                # The outer aggregate is named by its alias.
                elif resolver is self.outer and has_aggregate(value):
                    value = OuterAggregate.of(value)
                for part in parts[taken:]:
                    value = self.member(value, part)
                return value
            resolver = resolver.outer
        if len(parts) == 1 and (function := BARE_FUNCTIONS.get(parts[0].lower())):
            return self(exp.Anonymous(this=function))
        known = [
            *self.bound,
            *(entry.column.name for entry in self.relation.entries),
            *self.aliases,
        ]
        tables = {entry.table.lower() for entry in self.relation.entries}
        missing = parts[1] if len(parts) > 1 and parts[0].lower() in tables else parts[0]
        raise QueryError(f"there is no column {'.'.join(parts)}.{suggest(missing, known)}")

    def _hides(self, function: str) -> bool:
        """Whether a column shadows this function, which is written without brackets."""
        aliases = self.aliases if self.aliases_first else {}
        return replace(self, aliases=aliases)._lookup([function]) is not None

    def _as_outer(self, column: Column) -> str:
        tables = (entry.table for entry in self.relation.entries if entry.column == column)
        return f"outer({'.'.join(filter(None, [next(tables, ''), column.name]))})"

    def _lookup(self, parts: Sequence[str]) -> tuple[Expr, int] | None:
        name = parts[0].lower()
        alias = self.aliases.get(name)
        if alias and self.aliases_first and name not in self.bound:
            is_table = len(parts) > 1 and bool(self.relation.of_table(name))
            if len(parts) == 1 or (alias().type.is_nested and not is_table):
                return alias(), 1
        found = (self.bound[name], 1) if name in self.bound else self.relation.find(parts)
        if found is None:
            return (alias(), 1) if alias else None
        value, taken = found
        if isinstance(value, Column):
            value = value.spelled(value.spelling.showing(parts[taken - 1]))
        return value, taken

    @staticmethod
    def member(value: Expr, name: str) -> Expr:
        shown = value.spelling.shown + (f"[{name}]" if value.type.kind == "map" else f".{name}")
        text = f"{value.spelling.origin}.{name.lower()}"
        spelling = Spelling(shown, Term.of("field", [value.spelling.term], text, name.lower()))
        return structures.member(value, name).spelled(spelling.calling(".", value, literal(name)))


def explicit_cast(value: Expr, target: dt.Type, lenient: bool) -> Expr:
    converted = cast(value, target, lenient=lenient)
    if converted.is_event_time:  # As in Spark, a cast drops the watermark.
        converted = call(target, "$0", value, safe=True)
    word = "TRY_CAST" if lenient else "CAST"
    name = str(target).upper()
    spelling = Spelling.of(word.lower(), [value], lambda text: f"{word}({text} AS {name})", name)
    if target.is_nested:  # Spark leaves such a cast out of a column's name.
        spelling = spelling.showing(value.spelling.shown)
    return converted.spelled(spelling)
