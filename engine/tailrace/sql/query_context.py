"""What the clauses of a query need from the planner that calls them."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from sqlglot import exp

from tailrace.expressions.tree import Expr
from tailrace.planner.logical import nodes
from tailrace.sql import time_bounds
from tailrace.sql.expressions import ExpressionResolver
from tailrace.sql.resolver import Resolver, UserFunctions
from tailrace.sql.scope import Relation
from tailrace.sql.syntax import SqlText


@dataclass(frozen=True)
class QueryContext(ABC):
    text: SqlText
    tables: Mapping[str, Callable[[], Relation]]
    """By lower-case name. Each call gives new columns, so a table can be joined to itself."""
    outer: Resolver | None = None
    functions: UserFunctions = field(default_factory=dict)
    table_functions: Mapping[str, "TableFunction"] = field(default_factory=dict)
    catalog: Callable[[Sequence[str], Mapping[str, Expr]], Relation] | None = None
    """Reads any other table, by the parts of its name and the reader's options."""
    reads: Iterator[int] = field(default_factory=itertools.count)

    @abstractmethod
    def relation(self, query: exp.Expr) -> Relation:
        """Plans a query. The relation's node has just the query's columns."""

    @abstractmethod
    def combined(self, operation: exp.Expr, branches: Sequence[Relation]) -> Relation:
        """Plans a set operation. Its columns keep the first branch's table names."""

    def resolver(self, relation: Relation | None = None) -> Resolver:
        """Without a relation, it resolves constants."""
        return ExpressionResolver(
            text=self.text,
            relation=relation or Relation.of(nodes.OneRow()),
            plan_query=lambda query, outer: replace(self, outer=outer).relation(query).node,
            outer=self.outer,
            functions=self.functions,
        )

    def filtered(self, relation: Relation, where: exp.Expr) -> Relation:
        conditions = time_bounds.conditions(where.this, "WHERE", self.resolver(relation))
        return replace(relation, node=nodes.where(relation.node, conditions))


TableFunction = Callable[[QueryContext, Sequence[exp.Expr]], nodes.Node]
"""Plans a call with these arguments."""
