"""The GROUP BY clause."""

from sqlglot import exp

from tailrace.sql.parser import expressions
from tailrace.sql.parser.tokens import Tokens, with_position

_SUBTOTALS: dict[str, type[exp.Expr]] = {"ROLLUP": exp.Rollup, "CUBE": exp.Cube}


def group_by(tokens: Tokens) -> exp.Group:
    first = tokens[0]
    tokens.expect("GROUP", "BY")
    keys = tokens.listed(lambda _: _subtotals(tokens) or expressions.expression(tokens))
    group = with_position(exp.Group(expressions=keys), first)
    if tokens.accept("WITH"):
        word = tokens.expect_one(_SUBTOTALS)
        group.set(word.lower(), [_SUBTOTALS[word]()])
    elif tokens.accept("GROUPING", "SETS"):
        group.set("grouping_sets", [exp.GroupingSets(expressions=tokens.bracketed(_set))])
    return group


def _subtotals(tokens: Tokens) -> exp.Expr | None:
    if tokens.accept("GROUPING", "SETS"):
        members = tokens.bracketed(lambda _: _subtotals(tokens) or _set(tokens))
        return exp.GroupingSets(expressions=members)
    if tokens[0].key in _SUBTOTALS and tokens.at("(", ahead=1):
        return _SUBTOTALS[tokens.take().key](expressions=tokens.bracketed(_filled_set))
    return None


def _filled_set(tokens: Tokens) -> exp.Expr:
    if tokens.at("(", ")"):
        raise tokens.error("ROLLUP and CUBE have the empty set by themselves. Remove it.")
    return _set(tokens)


def _set(tokens: Tokens) -> exp.Expr:
    is_list = tokens.at("(") and tokens.ends_item(tokens.after_brackets())
    if is_list and not tokens.starts_query(1):
        return exp.Tuple(expressions=tokens.bracketed(expressions.expression, or_none=True))
    return expressions.expression(tokens)
