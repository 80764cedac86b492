"""MERGE, UPDATE and DELETE."""

from dataclasses import dataclass
from typing import Literal

from sqlglot import exp

from tailrace.sql.parser import expressions, relations
from tailrace.sql.parser.tokens import Tokens

Assignment = tuple[exp.Expr, exp.Expr]
"""The column or field as written, perhaps with the table's alias in front, and its value."""


@dataclass(frozen=True, kw_only=True)
class Clause:
    when: Literal["matched", "not matched", "not matched by source"]
    action: Literal["update", "delete", "insert"]
    condition: exp.Expr | None = None
    assignments: tuple[Assignment, ...] | None = ()
    """None for `SET *` and `INSERT *`."""


@dataclass(frozen=True, kw_only=True)
class Merge:
    table: tuple[str, ...]
    alias: str
    """The table's alias, or else the last part of its name."""
    source: exp.Expr
    """An item of a FROM clause."""
    on: exp.Expr
    clauses: tuple[Clause, ...]
    evolves_schema: bool = False


@dataclass(frozen=True, kw_only=True)
class Update:
    table: tuple[str, ...]
    alias: str
    assignments: tuple[Assignment, ...]
    where: exp.Expr | None


@dataclass(frozen=True, kw_only=True)
class Delete:
    table: tuple[str, ...]
    alias: str
    where: exp.Expr | None


def merge(tokens: Tokens) -> Merge:
    evolves = tokens.accept("WITH", "SCHEMA", "EVOLUTION")
    tokens.expect("INTO")
    table, alias = _target(tokens, "USING")
    tokens.expect("USING")
    source = relations.primary(tokens)
    tokens.expect("ON")
    on, clauses = expressions.expression(tokens), [_clause(tokens)]
    while tokens.at("WHEN"):
        clauses.append(_clause(tokens))
    return Merge(
        table=table,
        alias=alias,
        source=source,
        on=on,
        clauses=tuple(clauses),
        evolves_schema=evolves,
    )


def update(tokens: Tokens) -> Update:
    table, alias = _target(tokens, "SET")
    tokens.expect("SET")
    assignments = tuple(tokens.listed(_assignment))
    return Update(table=table, alias=alias, assignments=assignments, where=_after(tokens, "WHERE"))


def delete(tokens: Tokens) -> Delete:
    tokens.expect("FROM")
    table, alias = _target(tokens, "WHERE")
    return Delete(table=table, alias=alias, where=_after(tokens, "WHERE"))


def _target(tokens: Tokens, then: str) -> tuple[tuple[str, ...], str]:
    table = tokens.dotted()
    has_alias = tokens.accept("AS") or (tokens[0].is_name and not tokens.at(then))
    return table, tokens.name().name if has_alias else table[-1]


def _after(tokens: Tokens, word: str) -> exp.Expr | None:
    return expressions.expression(tokens) if tokens.accept(word) else None


def _column(tokens: Tokens) -> exp.Expr:
    return expressions.value(tokens)


def _assignment(tokens: Tokens) -> Assignment:
    column = _column(tokens)
    tokens.expect("=")
    return column, expressions.expression(tokens)


def _clause(tokens: Tokens) -> Clause:
    tokens.expect("WHEN")
    when: Literal["matched", "not matched by source"] = "matched"
    if tokens.accept("NOT", "MATCHED", "BY", "SOURCE"):
        when = "not matched by source"
    elif tokens.accept("NOT", "MATCHED"):
        tokens.accept("BY", "TARGET")
        return _insert(tokens)
    else:
        tokens.expect("MATCHED")
    condition = _after(tokens, "AND")
    tokens.expect("THEN")
    if tokens.accept("DELETE"):
        return Clause(when=when, action="delete", condition=condition)
    tokens.expect("UPDATE", "SET")
    is_star = when == "matched" and tokens.accept("*")
    assignments = None if is_star else tuple(tokens.listed(_assignment))
    return Clause(when=when, action="update", condition=condition, assignments=assignments)


def _insert(tokens: Tokens) -> Clause:
    condition, assignments = _after(tokens, "AND"), None
    tokens.expect("THEN", "INSERT")
    if not tokens.accept("*"):
        columns = tokens.bracketed(_column)
        tokens.expect("VALUES")
        if len(values := tokens.bracketed(expressions.expression)) != len(columns):
            raise tokens.error(f"INSERT has {len(columns)} columns and {len(values)} values.")
        assignments = tuple(zip(columns, values, strict=True))
    return Clause(when="not matched", action="insert", condition=condition, assignments=assignments)
