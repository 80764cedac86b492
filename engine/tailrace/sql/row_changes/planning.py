"""A statement that changes rows, as queries over the table's rows and the source's.

Its result is an *outcome* for each row that it matches or inserts: the row's position in the table,
a `RowKind`, and the new values. A row that matches and stays as it is has the kind COPIED.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

from sqlglot import exp

from tailrace import datatypes as dt
from tailrace.connectors.mutable.protocol import MutableTable, RowKind
from tailrace.connectors.mutable.skipping import is_bounded
from tailrace.datatypes import Field
from tailrace.expressions.functions import apply, logic
from tailrace.expressions.tree import Column, Expr, Spelling, call, literal, not_null, raises
from tailrace.planner.logical import nodes
from tailrace.planner.logical.join_terms import JoinTerms, Key
from tailrace.planner.logical.nodes import NamedExpr, Node, Scan
from tailrace.planner.rewrites.positions import with_positions
from tailrace.sql.query_context import QueryContext
from tailrace.sql.row_changes import statements
from tailrace.sql.row_changes.assignments import assigned, stored_as
from tailrace.sql.row_changes.clauses import Action, ClauseResolver, in_order
from tailrace.sql.row_changes.skipping import is_same_throughout
from tailrace.sql.row_expressions import resolved
from tailrace.sql.scope import Relation, ScopeColumn
from tailrace.sql.subqueries import with_join_null_semantics

TARGET, SOURCE = "target", "source"
"""The names of the scans that stand for the two inputs. The target's last column is the
position."""
_JOINS: dict[tuple[bool, bool], nodes.JoinKind] = {
    (False, False): "inner",
    (True, False): "left",
    (False, True): "right",
    (True, True): "full",
}


@dataclass(frozen=True)
class Selection:
    """The table's rows that meet all the conditions, and have the keys of a source row."""

    conditions: Sequence[Expr]
    keys: Sequence[Key] = ()


@dataclass(frozen=True, kw_only=True)
class ChangePlan:
    fields: tuple[Field, ...]
    """The table's, after the change."""
    selections: Sequence[Selection]
    """Each row that matters is in one of them."""
    outcomes: Sequence[Node]
    """One that writes no rows has no values."""
    partition: Sequence[Column] = ()
    """The target's columns that are fixed in each file."""
    drops_files: bool = False
    """Whether it deletes all the rows of the files that it selects, which need no outcomes."""
    search: Node | None = None
    """The positions of the only rows that `outcomes` may be given. It reads fewer columns."""
    source: Node | None = None
    matches_once: bool = False
    """Whether it is an error for a row to match several of the source's."""


class ChangePlanner:
    def __init__(self, context: QueryContext, table: MutableTable, alias: str) -> None:
        self._context, self._table = context, table
        self.columns = [
            Column(type=f.type, name=f.name, spelling=Spelling.of_column(alias, f.name))
            for f in table.fields
        ]
        fixed = table.partition_columns or ()
        self._partition = [c for c in self.columns if c.name in fixed and is_bounded(c.type)]
        self._position = Column(type=dt.BIGINT, name="")
        scan = _scan(TARGET, [*self.columns, self._position])
        self.target = Relation(scan, tuple(ScopeColumn(c, alias) for c in self.columns))

    def plan(self, change: statements.RowChange) -> ChangePlan:
        return replace(self._plan(change), partition=self._partition)

    def _plan(self, change: statements.RowChange) -> ChangePlan:
        match change:
            case statements.Merge():
                return self._merge(change)
            case statements.Update():
                return self._update(change)
            case statements.Delete():
                return self._delete(change.condition)
        return self._replace(change)

    def _merge(self, merge: statements.Merge) -> ChangePlan:
        target, present = self.target, NamedExpr.named(literal(True), "")
        marked = nodes.extend(merge.source.node, present)
        source = replace(merge.source, node=_scan(SOURCE, marked.columns))
        join = nodes.Join(children=(target.node, source.node), kind="inner", conditions=())
        both = Relation(join, target.entries + source.entries)
        on = self._context.resolver(both).conditions(merge.on, "ON")
        evolves = merge.evolves_schema or self._table.evolves_schema
        clauses = ClauseResolver(self._context, self._table, target, source, evolves=evolves)
        visible = {"MATCHED": both, "NOT MATCHED": source, "NOT MATCHED BY SOURCE": target}
        actions = [clauses.action(each, visible[each.when]) for each in in_order(merge.clauses)]
        matched, inserts, unmatched = ([a for a in actions if a.when == when] for when in visible)
        kind = _JOINS[bool(unmatched), bool(inserts)]
        join = with_join_null_semantics(replace(join, kind=kind, conditions=tuple(on)))
        terms, has_old, has_new = (
            JoinTerms(join),
            not_null(self._position),
            not_null(present.column),
        )
        tests = {
            "MATCHED": logic.both(has_old, has_new),
            "NOT MATCHED": logic.negation(has_old),
            "NOT MATCHED BY SOURCE": logic.negation(has_new),
        }
        guarded = [replace(a, condition=_all(tests[a.when], a.condition)) for a in actions]
        # Deleting a row twice is the same as deleting it once.
        only_deletes = all(a.kind == RowKind.DELETE and a.condition is None for a in matched)
        counted = None if only_deletes else tests["MATCHED"]
        # A key that can fail is computed only for the source rows that reach the join.
        keys = [k for k in terms.keys if not (k.sides[1].may_fail() and terms.own_conditions(1))]
        search = _positions(replace(join, kind="semi"), self._position)
        return ChangePlan(
            fields=clauses.fields,
            selections=[
                Selection(terms.own_conditions(0), keys),
                *(Selection([a.condition] if a.condition else []) for a in unmatched),
            ],
            outcomes=[self._outcomes(join, guarded, clauses, clauses.evolves, counted)],
            search=None if unmatched else search,
            source=marked,
            matches_once=not only_deletes,
        )

    def _update(self, update: statements.Update) -> ChangePlan:
        clauses = ClauseResolver(
            self._context, self._table, self.target, evolves=self._table.evolves_schema
        )
        clause = statements.Clause(when="MATCHED", action="UPDATE", assignments=update.assignments)
        action = clauses.action(clause, self.target)
        conditions, rows = self._conditions(update.condition, self.target), self.target.node
        return ChangePlan(
            fields=clauses.fields,
            selections=[Selection(conditions)],
            outcomes=[self._outcomes(rows, [action], clauses, clauses.evolves)],
            search=_positions(nodes.where(rows, conditions), self._position)
            if conditions
            else None,
        )

    def _delete(self, condition: exp.Expr | None) -> ChangePlan:
        conditions = self._conditions(condition, self.target)
        rows = nodes.where(self.target.node, conditions)
        items = _named([self._position, _kind(RowKind.DELETE)])
        drops_files = self._table.partition_columns is not None and all(
            is_same_throughout(each, self._partition) for each in conditions
        )
        return ChangePlan(
            fields=self._table.fields,
            selections=[Selection(conditions)],
            outcomes=[] if drops_files else [with_positions(nodes.project(rows, items))],
            drops_files=drops_files,
        )

    def _replace(self, change: statements.ReplaceWhere) -> ChangePlan:
        source = replace(change.source, node=_scan(SOURCE, change.source.node.columns))
        clauses = ClauseResolver(
            self._context, self._table, self.target, source, evolves=change.evolves_schema
        )
        insert = Action("NOT MATCHED", RowKind.INSERT, settings=clauses.star(needs_all=False))
        rows = nodes.extend(source.node, NamedExpr(self._position, literal(None, dt.BIGINT)))
        added = self._outcomes(rows, [insert], clauses, True)
        if change.checks_source:
            alias = self.target.entries[0].table
            new = Relation(added, tuple(ScopeColumn(c, alias) for c in added.columns[2:]))
            problem = "'A new row does not meet the condition of the rows that it replaces.'"
            failure = raises("DELTA_REPLACE_WHERE_MISMATCH", problem)
            met = _all(*self._conditions(change.condition, new))
            check = call(dt.BOOLEAN, f"CASE WHEN $0 THEN true ELSE {failure} END", met, lazy=True)
            added = nodes.where(added, [check])
        plan = self._delete(change.condition)
        outcomes = [added, *plan.outcomes]
        return replace(plan, fields=clauses.fields, outcomes=outcomes, source=change.source.node)

    def _conditions(self, condition: exp.Expr | None, rows: Relation) -> list[Expr]:
        resolver = self._context.resolver(rows)
        return [] if condition is None else resolver.conditions(condition, "WHERE")

    def _outcomes(
        self,
        rows: Node,
        actions: Sequence[Action],
        clauses: ClauseResolver,
        fills: bool,
        counted: Expr | None = None,
    ) -> Node:
        """Each row gets the first action whose condition it meets. Rows with none are left out,
        unless they are `counted`."""
        branches = [(a.condition or literal(True), literal(n)) for n, a in enumerate(actions)]
        branches += [(counted, literal(len(actions)))] if counted else []
        chosen = NamedExpr.named(logic.case(branches, literal(None)), "")
        rows = nodes.where(nodes.extend(rows, chosen), [not_null(chosen.column)])
        tests = [apply("=", chosen.column, literal(n)) for n in range(len(actions))]
        kinds = [(test, _kind(a.kind)) for test, a in zip(tests, actions, strict=True)]
        leading = [self._position, logic.case(kinds, _kind(RowKind.COPIED))]
        writing = [(t, a) for t, a in zip(tests, actions, strict=True) if a.kind != RowKind.DELETE]
        if not writing:
            return with_positions(nodes.project(rows, _named(leading)))
        new_rows = [(test, self._new_row(action, clauses, fills)) for test, action in writing]
        items = [
            NamedExpr.named(_first([(t, row[n]) for t, row in new_rows], literal(None)), field.name)
            for n, field in enumerate(clauses.fields)
        ]
        rows = nodes.extend(rows, *items)
        new = Relation(rows, tuple(ScopeColumn(item.column) for item in items))
        values = [NamedExpr.named(self._generated(c, new, writing), c.name) for c in new.shown()]
        return with_positions(nodes.project(rows, [*_named(leading), *values]))

    def _new_row(self, action: Action, clauses: ClauseResolver, fills: bool) -> list[Expr]:
        fields = clauses.fields
        before: list[Expr] = [] if action.kind == RowKind.INSERT else list(self.columns)
        before += map(clauses.default, fields[len(before) :])
        old = [
            stored_as(v, f.type, f.name, fills=True) for v, f in zip(before, fields, strict=True)
        ]
        return assigned(old, fields, action.settings, fills=fills)

    def _generated(
        self, column: Column, new: Relation, writing: Sequence[tuple[Expr, Action]]
    ) -> Expr:
        """A generated column is computed from the new row, unless the action sets it."""
        if (sql := self._table.generated.get(column.name)) is None:
            return column
        value = resolved(sql, f"The generated column {column.name}", new)
        value = stored_as(value, column.type, column.name)
        return _first([(t, value) for t, action in writing if not action.sets(column.name)], column)


def _scan(name: str, columns: Sequence[Column]) -> Scan:
    return Scan(table=name, stream=False, fields=dict(enumerate(columns)))


def _positions(rows: Node, position: Column) -> Node:
    return with_positions(nodes.project(rows, nodes.kept([position])))


def _named(values: Sequence[Expr]) -> list[NamedExpr]:
    return [NamedExpr.named(value, f"__{n}") for n, value in enumerate(values)]


def _kind(kind: RowKind) -> Expr:
    return literal(int(kind), dt.TINYINT)


def _all(*conditions: Expr | None) -> Expr:
    return reduce(logic.both, filter(None, conditions))


def _first(branches: Sequence[tuple[Expr, Expr]], otherwise: Expr) -> Expr:
    return logic.case(branches, otherwise) if branches else otherwise
