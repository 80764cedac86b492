"""Resolving the clauses of a statement, and the row that each of them writes."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from sqlglot import exp

from tailrace import datatypes as dt
from tailrace.connectors.mutable.protocol import MutableTable, RowKind
from tailrace.datatypes import Field, Type
from tailrace.errors import QueryError, suggest
from tailrace.expressions.functions import logic
from tailrace.expressions.tree import Expr, literal
from tailrace.sql.query_context import QueryContext
from tailrace.sql.resolver import Resolver
from tailrace.sql.row_changes.assignments import (
    EVOLUTION_ADVICE,
    Setting,
    evolved,
    index_of,
    spelled_as_in,
    type_at,
)
from tailrace.sql.row_changes.statements import Assignment, Clause, When
from tailrace.sql.row_expressions import resolved
from tailrace.sql.scope import Relation

_KINDS = {"UPDATE": RowKind.UPDATE_POSTIMAGE, "DELETE": RowKind.DELETE, "INSERT": RowKind.INSERT}
_ORDER: Sequence[When] = ("MATCHED", "NOT MATCHED", "NOT MATCHED BY SOURCE")


@dataclass(frozen=True)
class Action:
    when: When
    kind: RowKind
    condition: Expr | None = None
    settings: Sequence[Setting] = ()

    def sets(self, column: str) -> bool:
        return any(setting.path[0].lower() == column.lower() for setting in self.settings)


def in_order(clauses: Sequence[Clause]) -> list[Clause]:
    if not clauses:
        raise QueryError("[DELTA_MERGE_MISSING_WHEN] a MERGE needs at least one WHEN clause.")
    ordered = sorted(clauses, key=lambda clause: _ORDER.index(clause.when))
    for clause, following in pairwise(ordered):
        if clause.when == following.when and clause.condition is None:
            name = f"NON_LAST_{clause.when.replace(' ', '_')}_CLAUSE_OMIT_CONDITION"
            raise QueryError(f"[{name}] only the last WHEN {clause.when} may lack a condition.")
    return ordered


class ClauseResolver:
    def __init__(
        self,
        context: QueryContext,
        table: MutableTable,
        target: Relation,
        source: Relation | None = None,
        *,
        evolves: bool = False,
    ) -> None:
        self._context, self._table = context, table
        self.evolves = evolves
        self._target, self._source = target, source
        self._schema = dt.struct_of(table.fields)
        self._given = dt.struct_of(
            Field(c.name, c.type) for c in (source.shown() if source else ())
        )

    @property
    def fields(self) -> tuple[Field, ...]:
        """The table's, with those that the clauses so far have added."""
        return self._schema.fields

    def action(self, clause: Clause, visible: Relation) -> Action:
        resolver, condition = self._context.resolver(visible), None
        if clause.condition is not None:
            with resolver.text.at(clause.condition):
                condition = logic.condition(resolver.per_row(clause.condition, "a condition"))
        if clause.action == "DELETE":
            settings = []
        elif clause.assignments is None:
            settings = self.star(needs_all=not self.evolves)
        else:
            settings = [self._setting(each, resolver) for each in clause.assignments]
        return Action(clause.when, _KINDS[clause.action], condition, settings)

    def star(self, *, needs_all: bool) -> list[Setting]:
        assert self._source
        given, settings = self._source.shown(), []
        for column in given:
            self._evolve([column.name], column.type)
        for field in self.fields:
            if len(found := [c for c in given if c.name.lower() == field.name.lower()]) > 1:
                raise QueryError(f"the source has two columns named {field.name}. Drop one.")
            if found:
                settings.append(Setting([field.name], found[0], keeps_missing=self.evolves))
            elif needs_all and field.name not in self._table.generated:
                raise QueryError(
                    f"[DELTA_MERGE_UNRESOLVED_EXPRESSION] * needs the column {field.name}, which "
                    "the source lacks. Add it, name the columns to set, or turn on schema "
                    f"evolution.{suggest(field.name, [column.name for column in given])}"
                )
        return settings

    def default(self, column: Field) -> Expr:
        if (sql := self._table.defaults.get(column.name)) is None:
            return literal(None, column.type)
        return resolved(sql, f"The default of {column.name}", None)

    def _setting(self, assignment: Assignment, resolver: Resolver) -> Setting:
        path = self._path(assignment.column)
        index = index_of(path[0], self.fields)
        if _is_default(assignment.value, resolver) and index is not None and len(path) == 1:
            return Setting(path, self.default(self.fields[index]))
        value = resolver.per_row(assignment.value, "an assignment")
        if kind := type_at(path, self._given):
            self._evolve(spelled_as_in(self._given, path), kind)
        return Setting(path, value)

    def _evolve(self, path: Sequence[str], kind: Type) -> None:
        if self.evolves:
            self._schema = evolved(self._schema, kind, path, widens=self._table.widens_types)

    def _path(self, name: Sequence[str]) -> Sequence[str]:
        """The column or field that a name means. As in Delta Lake, evolution adds one that only the
        source has."""
        own = _unqualified(name, self._target)
        if found := next((path for path in (own, name) if type_at(path, self._schema)), None):
            return found
        for path in (_unqualified(name, self._source or self._target), own):
            if self.evolves and type_at(path, self._given):
                return path
        if type_at(own, self._given):
            raise QueryError(f"the table has no column {'.'.join(own)}. {EVOLUTION_ADVICE}")
        return own


def _unqualified(name: Sequence[str], table: Relation) -> Sequence[str]:
    return name[1:] if name[1:] and table.of_table(name[0]) else name


def _is_default(value: exp.Expr, resolver: Resolver) -> bool:
    if not isinstance(value, exp.Column) or value.name.lower() != "default" or value.table:
        return False
    return resolver.relation.find(["default"]) is None
