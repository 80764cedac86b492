"""The FROM clause: tables, VALUES, and the joins, lateral views and pivots that follow them."""

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from tailrace import datatypes as dt
from tailrace.errors import suggest
from tailrace.expressions.casts import cast
from tailrace.expressions.tree import Expr
from tailrace.planner.logical import nodes
from tailrace.planner.logical.generators import generator
from tailrace.planner.logical.nodes import NamedExpr
from tailrace.sql.joins import join
from tailrace.sql.pivots import pivoted
from tailrace.sql.query_context import QueryContext
from tailrace.sql.samples import sampled
from tailrace.sql.scope import Relation, ScopeColumn
from tailrace.sql.select_list import generator_name
from tailrace.sql.set_operations import union_all
from tailrace.sql.table_functions import lateral_join, per_row_argument, table_function
from tailrace.sql.temporal_joins import is_temporal, temporal_join
from tailrace.sql.unread import mark_as_read

MAX_TABLE_READS = 2_000


def plan_joins(context: QueryContext, first: exp.Expr | None, holder: exp.Expr) -> Relation:
    relation = _source(context, first) if first else Relation.of(nodes.OneRow())
    for step in holder.args.get("joins") or []:
        relation = extended(context, relation, step)
    return relation


def extended(context: QueryContext, left: Relation, step: exp.Expr) -> Relation:
    if isinstance(step, exp.Pivot):
        return pivoted(step, context.resolver(left))
    if not isinstance(step, exp.Join):
        return _lateral_view(context, left, step)
    if isinstance(step.this, exp.Lateral):
        return _lateral_join(context, left, step)
    if is_temporal(step):
        (table := step.this.copy()).set("version", None)
        mark_as_read(step.this)
        return temporal_join(left, _source(context, table), step, context.resolver(left))
    return join(left, _source(context, step.this), step, context.resolver(left))


def _lateral_join(context: QueryContext, left: Relation, clause: exp.Join) -> Relation:
    if clause.side not in ("", "LEFT") or clause.kind in ("SEMI", "ANTI"):
        raise context.text.unsupported(clause, "a LATERAL join other than INNER, CROSS or LEFT")
    source, on, resolver = clause.this, clause.args.get("on"), context.resolver(left)
    if (
        generator_name(source.this)
        and not on
        and source.this.name.lower() not in context.table_functions
    ):
        return _lateral_view(context, left, source)
    right = _source(replace(context, outer=resolver), source)
    with context.text.at(clause):
        return lateral_join(left, right, on, resolver, is_outer=bool(clause.side))


def _lateral_view(context: QueryContext, relation: Relation, clause: exp.Expr) -> Relation:
    value = per_row_argument(clause.this, context.resolver(relation))
    is_outer = bool(clause.args.get("view") and clause.args.get("outer"))
    with context.text.at(clause):
        made = generator(clause.this.name.lower(), value, clause.alias_column_names, outer=is_outer)
    added = tuple(ScopeColumn(item.column, clause.alias) for item in made.items)
    return Relation(made.over(relation.node), relation.entries + added)


def _source(context: QueryContext, source: exp.Expr) -> Relation:
    rows, clause = _all_rows(context, source), source.args.get("sample")
    return sampled(rows, clause, context.resolver()) if clause else rows


def _all_rows(context: QueryContext, source: exp.Expr) -> Relation:
    if isinstance(source, exp.Values):
        return renamed(context, _values(context, source), source)
    if isinstance(source.this, exp.Identifier):
        return renamed(context, _table(context, source), source, source.name)
    if isinstance(source.this, exp.Anonymous):
        with context.text.at(source):
            made = table_function(source.this, context)
        return renamed(context, Relation.of(made), source)
    if isinstance(source, exp.Subquery):
        return renamed(context, context.relation(source.this), source)
    inner = plan_joins(context, source.this, source)
    if not source.alias:
        return inner
    return renamed(context, Relation.of(inner.visible()), source)


def _table(context: QueryContext, source: exp.Expr) -> Relation:
    assert isinstance(source, exp.Table)
    parts, version = [part.name for part in source.parts], source.args.get("version")
    if isinstance(outer := source.args.get("catalog"), exp.Dot):  # `parts` only walks it.
        mark_as_read(outer)
    known = context.tables.get((name := ".".join(parts)).lower())
    if not known and name.lower() == "stream" and source.alias.lower() in context.tables:
        raise context.text.unsupported(source, "the keyword STREAM")
    if version and (known or not context.catalog):
        raise context.text.unsupported(version, f"for {name}, {version.this[:-4].upper()} AS OF")
    if next(context.reads) >= MAX_TABLE_READS:
        raise context.text.error(
            source,
            f"with its CTEs written out, the query reads over {MAX_TABLE_READS:,} tables. "
            "Simplify it.",
        )
    if known:
        return known()
    if context.catalog:
        resolver = context.resolver()
        options = {version.this: resolver.per_row(version.expression, "AS OF")} if version else {}
        with context.text.at(source):
            return context.catalog(parts, options)
    if source.db:
        problem = f"a name such as {name} is not supported here. Declare it in sources or tables."
    else:
        problem = f"there is no source or table {name}.{suggest(name, context.tables)}"
    raise context.text.error(source, problem)


def _values(context: QueryContext, values: exp.Values) -> Relation:
    resolver = context.resolver()

    def cell(node: exp.Expr) -> Expr:
        if isinstance(node, exp.Alias):  # In VALUES, an alias on a value has no effect.
            mark_as_read(node.args["alias"])
        return resolver.per_row(node.unalias(), "VALUES")

    rows = [list(map(cell, row.expressions)) for row in values.expressions]
    floats = {n for n, column in enumerate(zip(*rows, strict=False)) if _stays_float(column)}
    branches = []
    for row in rows:
        cells = (cast(value, dt.FLOAT) if n in floats else value for n, value in enumerate(row))
        items = [NamedExpr.named(value, f"col{n}") for n, value in enumerate(cells, 1)]
        branches.append(nodes.project(nodes.OneRow(), items))
    with context.text.at(values):
        return Relation.of(union_all(branches, ""))


def _stays_float(column: Sequence[Expr]) -> bool:
    """In VALUES, unlike in a union, whole numbers do not widen a FLOAT to a DOUBLE."""
    return {each.type for each in column if not each.type.is_integer} - {dt.VOID} == {dt.FLOAT}


def renamed(
    context: QueryContext, relation: Relation, holder: exp.Expr, table: str = ""
) -> Relation:
    """The relation under the holder's alias and column names, or else under the table's name."""
    if names := holder.alias_column_names:
        if len(names) != len(columns := relation.shown()):
            problem = f"{len(names)} names are given for {len(columns)} columns."
            raise context.text.error(holder, problem)
        relation = Relation.of(
            nodes.project(relation.node, list(map(NamedExpr.named, columns, names)))
        )
    return relation.called(holder.alias or table)
