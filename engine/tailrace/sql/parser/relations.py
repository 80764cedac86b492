"""The FROM clause: tables, and the joins, lateral views and pivots that follow them."""

import re

from sqlglot import exp

from tailrace.sql.parser import calls, constants, expressions
from tailrace.sql.parser.tokens import JOIN_WORDS, SET_OPERATORS, Tokens, with_position

_NEVER_ALIASES = {*JOIN_WORDS, *SET_OPERATORS, "ON", "USING", "LATERAL"} - {"ASOF"}
_TIME_TRAVEL = {
    **dict.fromkeys(["VERSION", "SYSTEM_VERSION"], "versionAsOf"),
    **dict.fromkeys(["TIMESTAMP", "SYSTEM_TIME"], "timestampAsOf"),
}


def from_clause(tokens: Tokens) -> dict[str, exp.Expr | list[exp.Expr]]:
    """The arguments of a Select. Its `joins` are all that follows the first table, in order."""
    tokens.expect("FROM")
    first, steps = primary(tokens), _steps(tokens)
    while comma := tokens.at(",") and tokens.take():
        steps += [
            with_position(exp.Join(this=primary(tokens), kind="CROSS"), comma),
            *_steps(tokens),
        ]
    return {"from_": exp.From(this=first), "joins": steps}


def _steps(tokens: Tokens) -> list[exp.Expr]:
    steps = []
    while (found := lateral_view(tokens) or step(tokens)) is not None:
        steps.append(found)
    return steps


def step(tokens: Tokens) -> exp.Expr | None:
    tokens.refuse("BIN BY", "ASOF JOIN")
    first = tokens[0]
    if first.key in JOIN_WORDS:
        return with_position(_join(tokens), first)
    if _starts_pivot(tokens):
        return with_position(_pivot(tokens) if first.key == "PIVOT" else _unpivot(tokens), first)
    return None


def _join(tokens: Tokens) -> exp.Join:
    method = tokens.accept_one(["NATURAL"])
    side = tokens.accept_one(("LEFT", "RIGHT", "FULL"))
    kinds = {"": ("INNER", "CROSS", "SEMI", "ANTI"), "LEFT": ("OUTER", "SEMI", "ANTI")}
    kind = tokens.accept_one(kinds.get(side, ("OUTER",)))
    tokens.refuse("ASOF JOIN")
    if method and kind in ("CROSS", "SEMI", "ANTI"):
        raise tokens.unsupported(f"NATURAL {kind} JOIN")
    tokens.expect("JOIN")
    join = exp.Join(this=primary(tokens), method=method, side=side, kind=kind)
    tokens.refuse("APPROX NEAREST", "EXACT NEAREST")
    if not method and tokens.accept("ON"):
        join.set("on", expressions.expression(tokens))
    elif not method and tokens.accept("USING"):
        join.set("using", tokens.bracketed(Tokens.name))
    return join


def primary(tokens: Tokens) -> exp.Expr:
    first = tokens[0]
    if tokens.accept("LATERAL"):
        if not (tokens.at("(") or tokens.at("(", ahead=1)):
            raise tokens.error("LATERAL takes a subquery or a table function.")
        source = _source(tokens)
        is_call = isinstance(source, exp.Table) and isinstance(source.this, exp.Anonymous)
        node: exp.Expr = exp.Lateral(this=source.this if is_call else source)
    else:
        node = _source(tokens)
    node.set("sample", sample(tokens))
    return with_alias(tokens, with_position(node, first))


def _source(tokens: Tokens) -> exp.Expr:
    if tokens.at("VALUES") and tokens.starts_operand(1):
        return values(tokens)
    if tokens.at("("):
        return tokens.subquery() if _holds_query(tokens) else _bracketed(tokens)
    if tokens.at("STREAM", "(") or (tokens.at("STREAM") and _is_stream_keyword(tokens)):
        raise tokens.unsupported("the keyword STREAM")
    tokens.refuse("UNNEST (", "JSON_TABLE (")
    return exp.Table(this=calls.plain_call(tokens)) if tokens.at("(", ahead=1) else table(tokens)


def _is_stream_keyword(tokens: Tokens) -> bool:
    """A source may be called `stream`, so `stream s` is that source with an alias."""
    return (
        _is_alias(tokens, 1)
        and not tokens.at("AS", ahead=1)
        and (tokens.at(".", ahead=2) or _is_alias(tokens, 2))
    )


def _holds_query(tokens: Tokens) -> bool:
    if not tokens.at("(", "VALUES"):
        return tokens.starts_query(1)
    words = (key for key in tokens.keys_inside() if key in ("JOIN", "|>", *SET_OPERATORS))
    return next(words, "") != "JOIN"


def _bracketed(tokens: Tokens) -> exp.Expr:
    tokens.expect("(")
    node = exp.Table(this=primary(tokens), joins=_steps(tokens))
    tokens.expect(")")
    return node


def table(tokens: Tokens) -> exp.Table:
    node = tokens.table_name()
    node.set("version", time_travel(tokens))
    tokens.refuse("CHANGES FROM", "WITH (")
    return node


def time_travel(tokens: Tokens) -> exp.Version | None:
    """Its `this` is the reader's option that means the same."""
    first, ahead = tokens[0], int(tokens.at("FOR"))
    value: exp.Expr
    if tokens.at("@") and re.fullmatch("V[0-9]{1,18}", tokens[1].key):
        tokens.take()
        option, value = "versionAsOf", exp.Literal.number(tokens.take().text[1:])
    elif tokens[ahead].key in _TIME_TRAVEL and tokens.at("AS", "OF", ahead=ahead + 1):
        tokens.accept("FOR")
        option = _TIME_TRAVEL[tokens.take().key]
        tokens.expect("AS", "OF")
        value = expressions.value(tokens)
    else:
        return None
    return with_position(exp.Version(this=option, expression=value), first)


def values(tokens: Tokens) -> exp.Values:
    def row(tokens: Tokens) -> exp.Expr:
        cells = expressions.expression(tokens)
        while isinstance(cells, exp.Paren):
            cells = cells.this
        if isinstance(cells, exp.Tuple):
            return cells
        is_struct = isinstance(cells, exp.Anonymous) and cells.name.upper() == "STRUCT"
        return exp.Tuple(expressions=cells.expressions if is_struct else [cells])

    tokens.expect("VALUES")
    return exp.Values(expressions=tokens.listed(row))


def sample(tokens: Tokens) -> exp.Expr | None:
    first = tokens[0]
    if not tokens.accept("TABLESAMPLE", "("):
        return None
    node = with_position(exp.TableSample(), first)
    if tokens.accept("BUCKET"):
        node.set("bucket_numerator", constants.number(tokens))
        tokens.expect("OUT", "OF")
        node.set("bucket_denominator", constants.number(tokens))
    elif tokens.at("PERCENT", ahead=2 if tokens.at("-") else 1):
        node.set("percent", constants.number(tokens))
        tokens.expect("PERCENT")
    elif tokens.at("ROWS", ")", ahead=tokens.after_brackets(-1) - 2):
        node.set("size", expressions.expression(tokens))
        tokens.expect("ROWS")
    if not (node.args and tokens.accept(")")):
        raise tokens.unsupported("TABLESAMPLE other than by PERCENT, ROWS or BUCKET m OUT OF n")
    if tokens.accept("REPEATABLE", "("):
        node.set("seed", constants.number(tokens))
        tokens.expect(")")
    return node


def with_alias(tokens: Tokens, node: exp.Expr) -> exp.Expr:
    _refuse_extras(tokens)
    if tokens.accept("AS") or _is_alias(tokens):
        name = tokens.name()
        columns = tokens.bracketed(Tokens.name) if tokens.at("(") else []
        node.set("alias", exp.TableAlias(this=name, columns=columns))
    return node


def _refuse_extras(tokens: Tokens) -> None:
    tokens.refuse("IDENTIFIED BY", "APPROX NEAREST", "EXACT NEAREST")
    if tokens.at("WATERMARK") and any(tokens.at("DELAY", "OF", ahead=n) for n in range(2, 40)):
        raise tokens.unsupported("the WATERMARK clause")


def _is_alias(tokens: Tokens, ahead: int = 0) -> bool:
    word, then = tokens[ahead], tokens[ahead + 1]
    if not word.is_name or word.key in _NEVER_ALIASES or _starts_pivot(tokens, ahead):
        return False
    is_other = (word.key, then.key) in (("BIN", "BY"), ("ASOF", "JOIN"))
    is_select = word.key == "SELECT" and tokens.starts_query(ahead)
    return not (is_other or is_select or tokens.starts_clause(ahead))


def lateral_view(tokens: Tokens) -> exp.Expr | None:
    first = tokens[0]
    if not tokens.accept("LATERAL", "VIEW"):
        return None
    is_outer = tokens.accept("OUTER")
    generator = calls.plain_call(tokens)
    name = tokens.name() if not tokens.at("AS") and _is_alias(tokens) else None
    has_names = tokens.accept("AS") or _is_alias(tokens)
    alias = exp.TableAlias(this=name, columns=tokens.listed(Tokens.name) if has_names else [])
    return with_position(exp.Lateral(this=generator, view=True, outer=is_outer, alias=alias), first)


def _starts_pivot(tokens: Tokens, ahead: int = 0) -> bool:
    word = tokens[ahead].key
    if word in ("PIVOT", "UNPIVOT") and tokens.at("(", ahead=ahead + 1):
        return "FOR" in tokens.keys_inside(ahead + 1)
    return word == "UNPIVOT" and tokens.at("NULLS", ahead=ahead + 2)


def _pivot(tokens: Tokens) -> exp.Expr:
    tokens.expect("PIVOT", "(")
    aggregates = tokens.listed(expressions.named_expression)
    tokens.expect("FOR")
    subject = _columns(tokens)
    tokens.expect("IN")
    choice = exp.In(this=subject, expressions=tokens.bracketed(expressions.named_expression))
    tokens.expect(")")
    return exp.Pivot(expressions=aggregates, fields=[choice])


def _unpivot(tokens: Tokens) -> exp.Expr:
    def option(tokens: Tokens) -> exp.Expr:
        columns = _columns(tokens)
        has_alias = tokens.accept("AS") or tokens[0].is_name
        return exp.Alias(this=columns, alias=tokens.name()) if has_alias else columns

    tokens.expect("UNPIVOT")
    keeps_nulls = tokens.accept("INCLUDE", "NULLS")
    if not keeps_nulls:
        tokens.accept("EXCLUDE", "NULLS")
    tokens.expect("(")
    headings = tokens.bracketed(Tokens.name) if tokens.at("(") else [tokens.name()]
    tokens.expect("FOR")
    heading = tokens.name()
    tokens.expect("IN")
    choice = exp.In(this=heading, expressions=tokens.bracketed(option))
    tokens.expect(")")
    node = exp.Pivot(expressions=headings, fields=[choice], unpivot=True, include_nulls=keeps_nulls)
    if tokens.accept("AS") or _is_alias(tokens):
        node.set("alias", exp.TableAlias(this=tokens.name()))
    return node


def _columns(tokens: Tokens) -> exp.Expr:
    if not tokens.at("("):
        return expressions.column(tokens)
    columns = tokens.bracketed(expressions.column)
    return exp.Tuple(expressions=columns) if len(columns) > 1 else columns[0]
