"""A parsed query to a logical plan: CTEs, set operations and pipelines."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

from sqlglot import exp

from tailrace.expressions.seeds import repeatable
from tailrace.planner.logical.nodes import Node
from tailrace.planner.rewrites.positions import with_positions
from tailrace.sql import from_clause, order_by
from tailrace.sql.pipes import piped
from tailrace.sql.query_context import QueryContext
from tailrace.sql.scope import Relation
from tailrace.sql.select import SelectPlanner, distinct_rows
from tailrace.sql.set_operations import except_or_intersect, union_all
from tailrace.sql.trees import Pipeline
from tailrace.sql.unread import mark_as_read


class Planner(QueryContext):
    def plan(self, query: exp.Expr) -> Node:
        node = self.relation(query).node
        self.text.require_read(query)
        return node

    def relation(self, query: exp.Expr) -> Relation:
        used: set[int] = set()
        planner = self._with_ctes(query, used)
        resolver = planner.resolver()
        if isinstance(query, exp.Select):
            made = planner._select(query)
        else:
            made = order_by.sort_output(planner._compound(query), query, resolver)
        made = order_by.limit(made, query, resolver)
        for cte in query.args["with_"].expressions if query.args.get("with_") else []:
            if id(cte) not in used:
                mark_as_read(cte)
        with self.text.at(query):
            node = replace(made, node=with_positions(made.node)).visible()
        return made.passed_on(node, node.columns)

    def _with_ctes(self, query: exp.Expr, used: set[int]) -> Planner:
        planner, names = self, set()
        for cte in clause.expressions if (clause := query.args.get("with_")) else []:
            if (name := cte.alias.lower()) in names:
                raise self.text.error(cte, f"two CTEs are named {cte.alias}. Rename one.")
            names.add(name)
            read = repeatable(partial(planner._cte, cte, used))
            planner = replace(planner, tables={**planner.tables, name: read})
        return planner

    def _cte(self, cte: exp.CTE, used: set[int]) -> Relation:
        used.add(id(cte))
        return from_clause.renamed(self, self.relation(cte.this), cte)

    def _select(self, select: exp.Select) -> Relation:
        source = select.args.get("from_")
        relation = from_clause.plan_joins(self, source.this if source else None, select)
        if where := select.args.get("where"):
            relation = self.filtered(relation, where)
        return SelectPlanner(select, self.resolver(relation)).relation()

    def _compound(self, query: exp.Expr) -> Relation:
        if isinstance(query, Pipeline):
            return reduce(partial(piped, self), query.expressions, self._head(query.this))
        if not isinstance(query, exp.SetOperation):
            return self.relation(query.this)
        branches, first = [query.expression], query.this
        while isinstance(query, exp.Union) and _is_plain_union_all(first):
            branches.append(first.expression)
            first = first.this
        return self.combined(query, list(map(self.relation, (first, *reversed(branches)))))

    def _head(self, query: exp.Expr) -> Relation:
        """The start of a pipeline. A bare FROM keeps its hidden columns, such as Kafka's offset."""
        clauses = {key for key, value in query.args.items() if value} - {"joins"}
        if clauses == {"expressions", "from_"} and query.expressions == [exp.Star()]:
            return from_clause.plan_joins(self, query.args["from_"].this, query)
        return self.relation(query)

    def combined(self, operation: exp.Expr, branches: Sequence[Relation]) -> Relation:
        sides, is_distinct = [b.visible() for b in branches], bool(operation.args.get("distinct"))
        with self.text.at(operation.expression):
            if isinstance(operation, exp.Union):
                node = union_all(sides, self.text.place(operation.expression))
                node = distinct_rows(node, node.place) if is_distinct else node
            else:
                node = except_or_intersect(operation.key.upper(), sides, distinct=is_distinct)
        tables = branches[0].passed_on(node, sides[0].columns).entries
        return Relation(node, tuple(replace(entry, source=None) for entry in tables))


def _is_plain_union_all(query: exp.Expr) -> bool:
    return isinstance(query, exp.Union) and not query.args.get("distinct")
