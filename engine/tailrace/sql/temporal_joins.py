"""`JOIN t FOR SYSTEM_TIME AS OF time`: each event meets a row as it was at the event's time."""

from dataclasses import replace

from sqlglot import exp

from tailrace import datatypes as dt
from tailrace.errors import QueryError
from tailrace.expressions.functions import logic
from tailrace.expressions.tree import Column, Expr, call, literal, raises, unless_null
from tailrace.planner.logical import nodes
from tailrace.planner.logical.changes import KeyedRows, VersionsAt
from tailrace.planner.logical.join_terms import JoinTerms
from tailrace.planner.logical.nodes import NamedExpr, Node, extend, kept, project
from tailrace.sql.joins import join
from tailrace.sql.resolver import Resolver
from tailrace.sql.scope import Relation


def is_temporal(clause: exp.Join) -> bool:
    """Time travel, which is written alike, takes a constant."""
    version = clause.this.args.get("version")
    return bool(version and version.this == "timestampAsOf" and version.find(exp.Column))


def temporal_join(
    left: Relation, right: Relation, clause: exp.Join, resolver: Resolver
) -> Relation:
    joined = join(left, right, clause, resolver)
    with resolver.text.at(clause):
        time = resolver.per_row(clause.this.args["version"].expression, "AS OF")
        if not (isinstance(time, Column) and time.event_time and time.type == dt.TIMESTAMP):
            raise QueryError("AS OF needs the events' time, with a watermark. Add one.")
        if not (isinstance(node := joined.node, nodes.Join) and node.kind in ("inner", "left")):
            raise QueryError("AS OF is for an INNER or a LEFT join.")
        rows = _planned(node, time)
    # A version may be far older than the watermark, so only the event's time is an event time.
    plain = {c: replace(c, event_time=False) for c in right.node.columns if c.event_time}
    items = (NamedExpr(plain.get(column, column), column) for column in rows.columns)
    entries = (replace(e, column=plain.get(e.column, e.column)) for e in joined.entries)
    return Relation(project(rows, list(items)), tuple(entries))


def _planned(node: nodes.Join, time: Column) -> Node:
    events, table = node.children
    history, keys, version_time, is_there = _history(table)
    sides = {key.sides[1]: key.sides[0] for key in JoinTerms(node).keys}
    if missing := [key.name for key in keys if key not in sides]:
        raise QueryError(
            f"AS OF finds a row by its primary key. Compare {', '.join(missing)} with = in ON, "
            "to a value of the same type."
        )
    rows = VersionsAt(
        children=(events, history),
        keys=(tuple(sides[key] for key in keys), keys),
        times=(time, version_time),
        place=node.place,
    )
    conditions = [is_there, *node.conditions]
    if node.kind == "inner":
        return project(nodes.where(rows, conditions), kept(node.columns))
    matches: Expr = literal(True)
    for condition in reversed(conditions):
        matches = logic.if_else(condition, matches, literal(None, dt.BOOLEAN))
    found = NamedExpr.named(matches, "")
    copies = [NamedExpr.named(unless_null(found.column, c), c.name) for c in table.columns]
    rows_or_nulls = project(extend(rows, found), [*kept(events.columns), *copies])
    restored = (NamedExpr(c, copy.column) for c, copy in zip(table.columns, copies, strict=True))
    return project(rows_or_nulls, [*kept(events.columns), *restored])


def _history(table: Node) -> tuple[Node, tuple[Column, ...], Column, Column]:
    """All versions of the rows, and their key, their time and whether they are no deletes."""
    if isinstance(table, nodes.Project):
        rows, keys, time, is_there = _history(table.child)
        names = {value: column for column, value in table.items}
        keys = tuple(names.get(key, key) for key in keys)
        added = [column for column in (*keys, time, is_there) if column not in table.columns]
        return project(rows, table.items + kept(added)), keys, time, is_there
    times = [column for column in table.columns if column.event_time]
    if not (isinstance(table, KeyedRows) and len(times) == 1):
        raise QueryError(
            "AS OF needs a source with a primaryKey, and a watermark on the time of each version."
        )
    there = NamedExpr.named(call(dt.BOOLEAN, "$0 IS NOT TRUE", table.deleted, safe=True), "")
    rows = table.child
    if table.truncated or table.unchanged:
        rows = nodes.where(rows, [_refusing(table.truncated, table.unchanged)])
    return project(rows, [*kept(table.columns), there]), table.keys, times[0], there.column


def _refusing(truncated: Column | None, unchanged: Column | None) -> Expr:
    problem = raises(
        "UNSUPPORTED_FEATURE",
        "'A join with AS OF cannot apply a truncate, or an update that leaves a value out. Give "
        "the table REPLICA IDENTITY FULL, and delete its rows instead of truncating it.'",
    )
    names = unchanged or literal(None, dt.array_of(dt.STRING))
    template = f"CASE WHEN $0 OR len($1) > 0 THEN {problem} ELSE true END"
    return call(dt.BOOLEAN, template, truncated or literal(False), names)
