"""What may follow `|>`."""

from sqlglot import exp

from tailrace.lexer import SqlError
from tailrace.sql.parser import expressions, groups, relations, selects, windows
from tailrace.sql.parser.tokens import Tokens, with_position
from tailrace.sql.trees import PipeOperator


def operator(tokens: Tokens) -> PipeOperator:
    first = tokens[0]
    node = with_position(PipeOperator(this=first.key, expression=_clause(tokens)), first)
    node.meta["text"] = tokens.sql[first.start : tokens[-1].end]
    return node


def _clause(tokens: Tokens) -> exp.Expr:
    if tokens.at("SELECT"):
        select = selects.select_clause(tokens)
        if tokens.at("GROUP"):
            select.set("group", groups.group_by(tokens))
        select.set("windows", windows.named_windows(tokens))
        return select
    if tokens.accept("EXTEND"):
        return exp.Select(expressions=tokens.listed(expressions.named_expression))
    if tokens.accept("SET"):
        return exp.Tuple(expressions=tokens.listed(_assignment))
    if tokens.accept("DROP"):
        return exp.Tuple(expressions=tokens.listed(expressions.column))
    if tokens.accept("AS"):
        return exp.TableAlias(this=tokens.name())
    if tokens.accept("AGGREGATE"):
        return _aggregate(tokens)
    if tokens[0].key in selects.SET_OPERATIONS:
        operation = selects.set_operator(tokens)
        operation.set("expression", selects.primary(tokens))
        return operation
    if tokens.accept("WHERE"):
        return exp.Where(this=expressions.expression(tokens))
    if clause := relations.step(tokens) or relations.sample(tokens):
        return clause
    before, clauses = tokens[0], selects.order_and_limit(tokens)
    if tokens[0] is before:
        raise tokens.error("Expected a pipe operator, such as WHERE, SELECT or AGGREGATE.")
    if clauses.keys() & {"order", "distribute"} and clauses.keys() & {"limit", "offset"}:
        raise SqlError(
            before.start, "syntax error at this operator. Put a |> before its LIMIT or OFFSET."
        )
    return exp.Select(**clauses)


def _assignment(tokens: Tokens) -> exp.Expr:
    name = tokens.name()
    tokens.expect("=")
    return exp.Alias(alias=name, this=expressions.expression(tokens))


def _aggregate(tokens: Tokens) -> exp.Expr:
    values = [] if tokens.at("GROUP", "BY") else tokens.listed(expressions.named_expression)
    keys = []
    if tokens.accept("GROUP", "BY"):
        tokens.refuse("ROLLUP (", "CUBE (", "GROUPING SETS")
        keys = tokens.listed(expressions.named_expression)
    return exp.Select(expressions=values, group=exp.Group(expressions=keys))
