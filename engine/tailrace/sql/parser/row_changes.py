"""INSERT, MERGE, UPDATE and DELETE."""

from dataclasses import dataclass, replace

from sqlglot import exp

from tailrace.sql.parser import expressions, queries, relations
from tailrace.sql.parser.tokens import Tokens
from tailrace.sql.row_changes.statements import Assignment, Clause, Delete, Update, When


@dataclass(frozen=True, kw_only=True)
class Insert:
    table: tuple[str, ...]
    query: exp.Expr
    overwrites: bool
    columns: list[str]
    by_name: bool
    partition: dict[str, exp.Expr | None]
    """The columns after PARTITION. Those with no value get theirs from the query."""
    replace_where: exp.Expr | None


@dataclass(frozen=True, kw_only=True)
class MergeInto:
    source: exp.Expr
    """An item of a FROM clause."""
    on: exp.Expr
    clauses: list[Clause]
    evolves_schema: bool


@dataclass(frozen=True)
class ChangeRows:
    table: tuple[str, ...]
    alias: str
    """The table's alias, or else the last part of its name."""
    change: MergeInto | Update | Delete


def insert(tokens: Tokens) -> Insert:
    tokens.refuse("OVERWRITE DIRECTORY", "OVERWRITE LOCAL DIRECTORY")
    overwrites = tokens.expect_one(("INTO", "OVERWRITE")) == "OVERWRITE"
    tokens.accept("TABLE")
    table = tokens.dotted()
    partition = partition_values(tokens)
    tokens.refuse("IF NOT EXISTS", "WITH (")
    has_names = tokens.at("(") and not tokens.starts_query(1)
    columns = [name.name for name in tokens.bracketed(Tokens.name)] if has_names else []
    by_name = not has_names and tokens.accept("BY", "NAME")
    is_partial = not (overwrites or partition) and tokens.accept("REPLACE", "WHERE")
    return Insert(
        table=table,
        overwrites=overwrites,
        columns=columns,
        by_name=by_name,
        partition=partition,
        replace_where=expressions.expression(tokens) if is_partial else None,
        query=queries.query(tokens),
    )


def with_ctes(tokens: Tokens) -> Insert | ChangeRows:
    """The CTEs serve an INSERT's query, or a MERGE's source."""
    ctes = exp.With(expressions=tokens.listed(queries.cte))
    if tokens.expect_one(("INSERT", "MERGE")) == "INSERT":
        made = insert(tokens)
        return replace(made, query=exp.Subquery(this=made.query, with_=ctes))
    whole = merge(tokens)
    change = whole.change
    assert isinstance(change, MergeInto)
    alias = exp.TableAlias(this=exp.to_identifier(change.source.alias_or_name or "source"))
    query = exp.Select(expressions=[exp.Star()], from_=exp.From(this=change.source), with_=ctes)
    return replace(whole, change=replace(change, source=exp.Subquery(this=query, alias=alias)))


def partition_values(tokens: Tokens) -> dict[str, exp.Expr | None]:
    def item(tokens: Tokens) -> tuple[str, exp.Expr | None]:
        return tokens.name().name, expressions.value(tokens) if tokens.accept("=") else None

    return dict(tokens.bracketed(item)) if tokens.accept("PARTITION") else {}


def merge(tokens: Tokens) -> ChangeRows:
    evolves = tokens.accept("WITH", "SCHEMA", "EVOLUTION")
    tokens.expect("INTO")
    table, alias = aliased_table(tokens, "USING")
    tokens.expect("USING")
    source = relations.primary(tokens)
    tokens.expect("ON")
    on, clauses = expressions.expression(tokens), [_clause(tokens)]
    while tokens.at("WHEN"):
        clauses.append(_clause(tokens))
    change = MergeInto(source=source, on=on, clauses=clauses, evolves_schema=evolves)
    return ChangeRows(table, alias, change)


def update(tokens: Tokens) -> ChangeRows:
    table, alias = aliased_table(tokens, "SET")
    tokens.expect("SET")
    change = Update(assignments=tokens.listed(_assignment), condition=after(tokens, "WHERE"))
    return ChangeRows(table, alias, change)


def delete(tokens: Tokens) -> ChangeRows:
    tokens.expect("FROM")
    table, alias = aliased_table(tokens, "WHERE")
    return ChangeRows(table, alias, Delete(condition=after(tokens, "WHERE")))


def after(tokens: Tokens, word: str) -> exp.Expr | None:
    return expressions.expression(tokens) if tokens.accept(word) else None


def aliased_table(tokens: Tokens, then: str = "WHERE") -> tuple[tuple[str, ...], str]:
    table = tokens.dotted()
    has_alias = tokens.accept("AS") or (tokens[0].is_name and not tokens.at(then))
    return table, tokens.name().name if has_alias else table[-1]


def _assignment(tokens: Tokens) -> Assignment:
    column = tokens.dotted()
    tokens.expect("=")
    return Assignment(column, expressions.expression(tokens))


def _clause(tokens: Tokens) -> Clause:
    tokens.expect("WHEN")
    when: When = "MATCHED"
    if tokens.accept("NOT", "MATCHED", "BY", "SOURCE"):
        when = "NOT MATCHED BY SOURCE"
    elif tokens.accept("NOT", "MATCHED"):
        tokens.accept("BY", "TARGET")
        return _insert_clause(tokens)
    else:
        tokens.expect("MATCHED")
    condition = after(tokens, "AND")
    tokens.expect("THEN")
    if tokens.accept("DELETE"):
        return Clause(when=when, action="DELETE", condition=condition)
    tokens.expect("UPDATE", "SET")
    assignments = None if when == "MATCHED" and tokens.accept("*") else tokens.listed(_assignment)
    return Clause(when=when, action="UPDATE", condition=condition, assignments=assignments)


def _insert_clause(tokens: Tokens) -> Clause:
    condition, assignments = after(tokens, "AND"), None
    tokens.expect("THEN", "INSERT")
    if not tokens.accept("*"):
        columns = tokens.bracketed(Tokens.dotted)
        tokens.expect("VALUES")
        if len(values := tokens.bracketed(expressions.expression)) != len(columns):
            raise tokens.error(f"INSERT has {len(columns)} columns and {len(values)} values.")
        assignments = list(map(Assignment, columns, values))
    return Clause(when="NOT MATCHED", action="INSERT", condition=condition, assignments=assignments)
