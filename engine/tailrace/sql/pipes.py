"""The pipe operators. Each sees the result of the one before it, and nothing else."""

from collections.abc import Sequence
from functools import partial

from sqlglot import exp

from tailrace.errors import QueryError, suggest
from tailrace.expressions.tree import Column, has_aggregate
from tailrace.planner.logical import nodes
from tailrace.sql import from_clause, order_by
from tailrace.sql.names import dotted, is_star
from tailrace.sql.query_context import QueryContext
from tailrace.sql.resolver import RULE
from tailrace.sql.samples import sampled
from tailrace.sql.scope import Relation, ScopeColumn, Visibility
from tailrace.sql.select import SelectPlanner


def piped(context: QueryContext, rows: Relation, operator: exp.Expr) -> Relation:
    word, clause = operator.name, operator.expression
    with context.text.at(operator):
        match clause:
            case exp.Where():
                return context.filtered(rows, clause)
            case exp.Join() | exp.Pivot():
                return from_clause.extended(context, rows, clause)
            case exp.SetOperation():
                return context.combined(clause, [rows, context.relation(clause.expression)])
            case exp.TableSample():
                return sampled(rows, clause, context.resolver())
            case exp.TableAlias():
                own = [e for e in rows.entries if e.visibility is not Visibility.MERGED]
                return _with_only(rows.node, own).called(clause.name)
        if word == "SELECT":
            return SelectPlanner(clause, context.resolver(rows)).relation()
        if word in _OWN_OPERATORS:
            return _OWN_OPERATORS[word](context, rows, clause)
        resolver = context.resolver()
        return order_by.limit(order_by.sort_output(rows, clause, resolver), clause, resolver)


def _with_only(node: nodes.Node, entries: Sequence[ScopeColumn]) -> Relation:
    """Projects the other columns away, so that a dropped one is no longer an event time."""
    return Relation(nodes.project(node, nodes.kept([e.column for e in entries])), tuple(entries))


def _extend(context: QueryContext, rows: Relation, clause: exp.Select) -> Relation:
    if any(map(is_star, clause.expressions)):
        raise QueryError("EXTEND keeps every column by itself. Remove the *.")
    select = SelectPlanner(clause, context.resolver(rows))
    if select.aggregates():
        raise QueryError("an aggregate cannot be used in EXTEND or SET. Use |> AGGREGATE.")
    node, items = select.items()
    added = tuple(ScopeColumn(item.column) for item in items)
    return _with_only(nodes.extend(node, *items), rows.entries + added)


def _set(context: QueryContext, rows: Relation, clause: exp.Expr) -> Relation:
    for assignment in clause.expressions:
        old = _column(rows, [assignment.alias])
        rows = _extend(context, rows, exp.Select(expressions=[assignment]))
        *entries, new = rows.entries
        rows = _with_only(rows.node, [new if e.column == old else e for e in entries])
    return rows


def _drop(context: QueryContext, rows: Relation, clause: exp.Expr) -> Relation:
    for name in clause.expressions:
        dropped = rows.copies(_column(rows, dotted(name) or []))
        rows = _with_only(rows.node, [e for e in rows.entries if e.column not in dropped])
    return rows


def _column(rows: Relation, parts: list[str]) -> Column:
    if (found := rows.find(parts)) is None:
        known = [column.name for column in rows.shown()]
        raise QueryError(f"there is no column {'.'.join(parts)}.{suggest(parts[-1], known)}")
    if found[1] < len(parts):
        raise QueryError("DROP of a field is not supported. Use |> SELECT * EXCEPT (...).")
    return found[0]


def _aggregate(context: QueryContext, rows: Relation, clause: exp.Select) -> Relation:
    """Plans a SELECT of the keys and then the values. An ordinal refers to the input's columns."""
    resolver, columns = context.resolver(rows), rows.shown()
    keys = list(clause.args["group"].expressions)
    if order_by.is_all(keys, resolver):
        raise QueryError("GROUP BY ALL is not supported in AGGREGATE, as in Spark. List the keys.")
    for n, key in enumerate(keys):
        if (index := order_by.position(key, len(columns), resolver)) is not None:
            keys[n] = exp.column(exp.Identifier(this=columns[index].name, quoted=True))
            keys[n].meta[RULE] = partial(lambda column, _: column, columns[index])
    group = exp.Group(expressions=[exp.Literal.number(n + 1) for n in range(len(keys))])
    select = SelectPlanner(
        exp.Select(expressions=[*keys, *clause.expressions], group=group), resolver
    )
    made = select.relation()
    for output in select.list.outputs()[len(keys) :]:
        if not has_aggregate(output.value):
            problem = f"{output.name} is no aggregate. Move it to GROUP BY, or to |> EXTEND."
            raise context.text.error(output.source, problem)
    return made


_OWN_OPERATORS = {"EXTEND": _extend, "SET": _set, "DROP": _drop, "AGGREGATE": _aggregate}
