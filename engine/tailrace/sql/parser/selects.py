"""One SELECT, and the clauses that order and limit a result."""

from typing import Any

from sqlglot import exp

from tailrace.sql.parser import calls, expressions, groups, relations, windows
from tailrace.sql.parser.tokens import STATEMENTS, Tokens, with_position

SET_OPERATIONS: dict[str, type[exp.SetOperation]] = {
    "UNION": exp.Union,
    "EXCEPT": exp.Except,
    "MINUS": exp.Except,
    "INTERSECT": exp.Intersect,
}


def set_operator(tokens: Tokens) -> exp.SetOperation:
    kind = SET_OPERATIONS[tokens.take().key]
    return kind(distinct=tokens.accept_one(("ALL", "DISTINCT")) != "ALL")


def primary(tokens: Tokens) -> exp.Expr:
    first = tokens[0]
    if tokens.at("("):
        return tokens.subquery()
    if first.key in STATEMENTS:
        raise tokens.unsupported(
            f"{first.key}, like any statement other than a query, one that starts with SELECT or "
            "WITH,"
        )
    if tokens.at("SELECT"):
        node = select_clause(tokens)
        clauses = relations.from_clause(tokens) if tokens.at("FROM") else {}
        return _with_clauses(tokens, node, clauses)
    if tokens.at("FROM"):
        clauses = relations.from_clause(tokens)
        if tokens.at("SELECT"):
            return _with_clauses(tokens, select_clause(tokens), clauses)
    elif tokens.at("VALUES"):
        clauses = {"from_": exp.From(this=relations.with_alias(tokens, relations.values(tokens)))}
    else:
        tokens.expect("TABLE")
        clauses = {"from_": exp.From(this=relations.table(tokens))}
    return with_position(exp.Select(expressions=[exp.Star()], **clauses), first)


def select_clause(tokens: Tokens) -> exp.Select:
    first = tokens.take()
    if tokens.at("TRANSFORM", "(") and tokens[tokens.after_brackets(1)].key in ("USING", "ROW"):
        raise tokens.unsupported("TRANSFORM with a script")
    distinct = exp.Distinct() if calls.quantifier(tokens) == "DISTINCT" else None
    items = tokens.listed(expressions.named_expression)
    return with_position(exp.Select(distinct=distinct, expressions=items), first)


def _with_clauses(tokens: Tokens, node: exp.Select, clauses: dict[str, Any]) -> exp.Select:
    while view := relations.lateral_view(tokens):
        clauses.setdefault("joins", []).append(view)
    clauses["where"] = _condition(tokens, "WHERE", exp.Where)
    clauses["group"] = groups.group_by(tokens) if tokens.at("GROUP") else None
    clauses["having"] = _condition(tokens, "HAVING", exp.Having)
    clauses["windows"] = windows.named_windows(tokens)
    clauses["qualify"] = _condition(tokens, "QUALIFY", exp.Qualify)
    for key, clause in clauses.items():
        node.set(key, clause)
    return node


def _condition(tokens: Tokens, word: str, kind: type[exp.Expr]) -> exp.Expr | None:
    return kind(this=expressions.expression(tokens)) if tokens.accept(word) else None


def order_and_limit(tokens: Tokens) -> dict[str, Any]:
    """The clauses that order and limit. SORT BY sorts all rows, which sorts each partition too."""
    clauses: dict[str, Any] = {}
    if tokens.accept("ORDER", "BY"):
        clauses["order"] = windows.order(tokens)
    elif tokens.accept("CLUSTER", "BY"):
        keys = tokens.listed(expressions.expression)
        terms = [exp.Ordered(this=key, nulls_first=True) for key in keys]
        clauses["order"] = exp.Order(expressions=terms)
    else:
        if tokens.accept("DISTRIBUTE", "BY"):
            keys = tokens.listed(expressions.expression)
            clauses["distribute"] = exp.Distribute(expressions=keys)
        if tokens.accept("SORT", "BY"):
            clauses["order"] = windows.order(tokens)
    if clauses and tokens[0].key in ("SORT", "CLUSTER"):
        raise tokens.unsupported(f"{tokens[0].key} BY after another order")
    if named := windows.named_windows(tokens):
        clauses["windows"] = named
    if not tokens.accept("LIMIT", "ALL") and tokens.accept("LIMIT"):
        clauses["limit"] = exp.Limit(expression=expressions.expression(tokens))
    if tokens.accept("OFFSET"):
        clauses["offset"] = exp.Offset(expression=expressions.expression(tokens))
    return clauses
