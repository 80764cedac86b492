"""The FROM clause: tables, VALUES, and the joins, lateral views and pivots that follow them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from sqlglot import exp

from tailrace import datatypes as dt
from tailrace.errors import suggest
from tailrace.expressions.casts import cast
from tailrace.expressions.tree import Expr
from tailrace.planner.logical import nodes
from tailrace.planner.logical.generators import generator
from tailrace.planner.logical.nodes import Item
from tailrace.sql.consumption import pass_over
from tailrace.sql.joins import join
from tailrace.sql.pivots import pivoted
from tailrace.sql.samples import sampled
from tailrace.sql.scope import Entry, Relation
from tailrace.sql.select_list import generator_name
from tailrace.sql.set_operations import stacked
from tailrace.sql.table_functions import lateral_join, per_row_argument, table_function

if TYPE_CHECKING:
    from tailrace.sql.planner import Planner

MAX_TABLE_READS = 2_000


def joined(planner: Planner, first: exp.Expr | None, holder: exp.Expr) -> Relation:
    relation = _source(planner, first) if first else Relation.of(nodes.OneRow())
    for step in holder.args.get("joins") or []:
        relation = extended(planner, relation, step)
    return relation


def extended(planner: Planner, left: Relation, step: exp.Expr) -> Relation:
    if isinstance(step, exp.Pivot):
        return pivoted(step, planner.resolver(left))
    if not isinstance(step, exp.Join):
        return _lateral_view(planner, left, step)
    if isinstance(step.this, exp.Lateral):
        return _lateral_join(planner, left, step)
    return join(left, _source(planner, step.this), step, planner.resolver(left))


def _lateral_join(planner: Planner, left: Relation, clause: exp.Join) -> Relation:
    if clause.side not in ("", "LEFT") or clause.kind in ("SEMI", "ANTI"):
        raise planner.text.unsupported(clause, "a LATERAL join other than INNER, CROSS or LEFT")
    source, on, resolver = clause.this, clause.args.get("on"), planner.resolver(left)
    if generator_name(source.this) and not (on or clause.side):
        return _lateral_view(planner, left, source)
    right = _source(replace(planner, outer=resolver), source)
    with planner.text.at(clause):
        return lateral_join(left, right, on, resolver, is_outer=bool(clause.side))


def _lateral_view(planner: Planner, relation: Relation, clause: exp.Expr) -> Relation:
    value = per_row_argument(clause.this, planner.resolver(relation))
    is_outer = bool(clause.args.get("view") and clause.args.get("outer"))
    with planner.text.at(clause):
        made = generator(clause.this.name.lower(), value, clause.alias_column_names, outer=is_outer)
    added = tuple(Entry(item.column, clause.alias) for item in made.items)
    return Relation(made.over(relation.node), relation.entries + added)


def _source(planner: Planner, source: exp.Expr) -> Relation:
    rows, clause = _all_rows(planner, source), source.args.get("sample")
    return sampled(rows, clause, planner.resolver()) if clause else rows


def _all_rows(planner: Planner, source: exp.Expr) -> Relation:
    if isinstance(source, exp.Values):
        return renamed(planner, _values(planner, source), source)
    if isinstance(source.this, exp.Identifier):
        return renamed(planner, _table(planner, source), source, source.name)
    if isinstance(source.this, exp.Anonymous):
        with planner.text.at(source):
            made = table_function(source.this, planner.resolver())
        return renamed(planner, Relation.of(made), source)
    if isinstance(source, exp.Subquery):
        return renamed(planner, planner.relation(source.this), source)
    inner = joined(planner, source.this, source)
    if not source.alias:
        return inner
    return renamed(planner, Relation.of(inner.visible()), source)


def _table(planner: Planner, source: exp.Expr) -> Relation:
    assert isinstance(source, exp.Table)
    name = ".".join(part.name for part in source.parts)
    if name.lower() not in planner.tables:
        if name.lower() == "stream" and source.alias.lower() in planner.tables:
            raise planner.text.unsupported(source, "the keyword STREAM")
        if source.db and source.db.lower() != "global_temp":
            raise planner.text.unsupported(
                source, f"a table of a database or a path, as {name} is,"
            )
        problem = f"there is no source or table {name}.{suggest(name, planner.tables)}"
        raise planner.text.error(source, problem)
    if next(planner.reads) >= MAX_TABLE_READS:
        raise planner.text.error(
            source,
            f"with its CTEs written out, the query reads over {MAX_TABLE_READS:,} tables. "
            "Simplify it.",
        )
    return planner.tables[name.lower()]()


def _values(planner: Planner, values: exp.Values) -> Relation:
    resolver = planner.resolver()

    def cell(node: exp.Expr) -> Expr:
        if isinstance(node, exp.Alias):  # It names no column.
            pass_over(node.args["alias"])
        return resolver.per_row(node.unalias(), "VALUES")

    rows = [list(map(cell, row.expressions)) for row in values.expressions]
    floats = {n for n, column in enumerate(zip(*rows, strict=False)) if _stays_float(column)}
    branches = []
    for row in rows:
        cells = (cast(value, dt.FLOAT) if n in floats else value for n, value in enumerate(row))
        items = [Item.named(value, f"col{n}") for n, value in enumerate(cells, 1)]
        branches.append(nodes.project(nodes.OneRow(), items))
    with planner.text.at(values):
        return Relation.of(stacked(branches, ""))


def _stays_float(column: Sequence[Expr]) -> bool:
    """In VALUES, unlike in a union, whole numbers do not widen a FLOAT to a DOUBLE."""
    return {each.type for each in column if not each.type.is_integer} - {dt.VOID} == {dt.FLOAT}


def renamed(planner: Planner, relation: Relation, holder: exp.Expr, table: str = "") -> Relation:
    """Under the holder's alias, or else as the table."""
    if names := holder.alias_column_names:
        if len(names) != len(columns := relation.shown()):
            problem = f"{len(names)} names are given for {len(columns)} columns."
            raise planner.text.error(holder, problem)
        relation = Relation.of(nodes.project(relation.node, list(map(Item.named, columns, names))))
    return relation.called(holder.alias or table)
