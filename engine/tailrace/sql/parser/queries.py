"""Whole queries: CTEs, set operations and pipelines."""

from sqlglot import exp

from tailrace.sql.parser import pipes
from tailrace.sql.parser.selects import SET_OPERATIONS, order_and_limit, primary, set_operator
from tailrace.sql.parser.tokens import Tokens
from tailrace.sql.trees import Pipeline

_CLOSING = ("order", "distribute", "limit", "offset", "with_")


def query(tokens: Tokens) -> exp.Expr:
    ctes = None
    if tokens.at("WITH"):
        if not (tokens.at("AS", ahead=2) or tokens.at("(", ahead=2)):
            tokens.refuse("WITH RECURSIVE")
        tokens.take()
        ctes = exp.With(expressions=tokens.listed(cte))
    node = _operations(tokens, primary(tokens))
    while tokens.at("|>"):
        operators = []
        while tokens.accept("|>"):
            operators.append(pipes.operator(tokens))
        node = _operations(tokens, Pipeline(this=node, expressions=operators))
    node = _ended(tokens, node)
    if tokens.at("|>"):
        raise tokens.error("Write the clause before it as a pipe operator too, as in |> LIMIT 1.")
    if ctes:
        node.set("with_", ctes)
    return node


def cte(tokens: Tokens) -> exp.CTE:
    name = tokens.name()
    has_names = tokens.at("(") and not tokens.starts_query(1)
    alias = exp.TableAlias(this=name, columns=tokens.bracketed(Tokens.name) if has_names else [])
    tokens.refuse("MAX RECURSION")
    tokens.accept("AS")
    return exp.CTE(this=tokens.subquery().this, alias=alias)


def _operations(tokens: Tokens, left: exp.Expr) -> exp.Expr:
    left = _intersections(tokens, left)
    while tokens[0].key in SET_OPERATIONS:
        operation = set_operator(tokens)
        operation.set("expression", _intersections(tokens, primary(tokens)))
        operation.set("this", left)
        left = operation
    return left


def _intersections(tokens: Tokens, left: exp.Expr) -> exp.Expr:
    while tokens.at("INTERSECT"):
        operation = set_operator(tokens)
        operation.set("expression", primary(tokens))
        operation.set("this", left)
        left = operation
    return left


def _ended(tokens: Tokens, node: exp.Expr) -> exp.Expr:
    if not (clauses := order_and_limit(tokens)):
        return node
    # Brackets do not hide a SELECT's tables from the ORDER BY after them.
    target = node
    while isinstance(target, exp.Subquery) and not any(map(target.this.args.get, _CLOSING)):
        target = target.this
    for key, clause in clauses.items():
        target.set(key, [*(target.args.get(key) or []), *clause] if key == "windows" else clause)
    return node
