"""Literals, parameters and the names of types."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal

from sqlglot import exp

from tailrace.datatypes import Type
from tailrace.datatypes.ddl import parse_type, read_type
from tailrace.errors import QueryError
from tailrace.lexer import SqlError, Token
from tailrace.spec.durations import UNITS_US
from tailrace.sql.parser.tokens import Tokens, with_position

_UNITS = {
    f"{unit}{s}".upper() for unit in (*UNITS_US, "nanosecond", "month", "year") for s in ("", "s")
}
_FIELDS = ("YEAR", "MONTH", "DAY", "HOUR", "MINUTE", "SECOND")
_SUFFIXES = {"Y": "tinyint", "S": "smallint", "L": "bigint", "F": "float", "D": "double"}
_TIMES = ("DATE", "TIME", "TIMESTAMP", "TIMESTAMP_LTZ", "TIMESTAMP_NTZ")


def constant(tokens: Tokens) -> exp.Expr | None:
    first, then = tokens[0], tokens[1]
    if first.kind == "number" or (first.key == "-" and then.kind == "number"):
        return number(tokens)
    if first.kind == "string":
        return string(tokens)
    if first.key in ("NULL", "TRUE", "FALSE") and then.key not in (".", "("):
        tokens.take()
        return exp.Null() if first.key == "NULL" else exp.Boolean(this=first.key == "TRUE")
    if tokens.accept("?"):
        marker = exp.Placeholder()
        marker.meta["position"] = first.text
        return marker
    if first.key == ":" and then.is_name:
        tokens.take()
        return exp.Placeholder(this=tokens.take().text)
    if first.key == "INTERVAL":
        return _interval(tokens)
    if first.key in _TIMES and then.kind == "string":
        return exp.Cast(to=_type(tokens.take().text, first), this=string(tokens))
    if first.key == "X" and then.kind == "string":
        tokens.take()
        if not re.fullmatch("[0-9a-fA-F]*", then.text):
            raise tokens.error("A binary literal takes hexadecimal digits.")
        return exp.HexString(this=tokens.take().text)
    return None


def string(tokens: Tokens) -> exp.Literal:
    """Adjacent string literals are concatenated."""
    first, parts = tokens[0], []
    while tokens[0].kind == "string":
        parts.append(tokens.take().text)
    if not parts:
        raise tokens.error()
    return with_position(exp.Literal.string("".join(parts)), first)


def number(tokens: Tokens) -> exp.Expr:
    """A number's sign binds tighter than `::` does."""
    is_negative = tokens.accept("-")
    if tokens[0].kind != "number":
        raise tokens.error()
    size = _unsigned(tokens.take())
    return exp.Neg(this=size) if is_negative else size


def _unsigned(token: Token) -> exp.Expr:
    digits = token.text.rstrip("BDFLSYbdflsy")
    suffix, digits = (
        token.text[len(digits) :].upper(),
        f"0{digits}" if digits.startswith(".") else digits,
    )
    if suffix == "BD":
        _, figures, exponent = Decimal(digits).as_tuple()
        scale = max(0, -int(exponent))
        precision = max(len(figures) + max(0, int(exponent)), scale)
        kind = _type(f"decimal({precision},{scale})", token)
        return exp.Cast(this=exp.Literal.string(digits), to=kind)
    plain = exp.Literal(this=digits, is_string=False)
    return exp.Cast(this=plain, to=_type(_SUFFIXES[suffix], token)) if suffix else plain


def _interval(tokens: Tokens) -> exp.Expr | None:
    """None if the word INTERVAL is a column's name here."""
    if not (_amount_length(tokens, 1) or tokens[1].kind == "string"):
        if tokens[1].is_name and tokens[2].key in _UNITS and tokens[1].key not in ("AS", "FROM"):
            tokens.take()
            raise tokens.error(f"For a column, multiply: n * INTERVAL 1 {tokens[1].key}.")
        return None
    tokens.take()
    amounts = []
    while length := _amount_length(tokens, 0):
        amounts.append([tokens.take() for _ in range(length)])
    if not amounts:
        return exp.Interval(this=string(tokens))
    if len(amounts) > 1:
        texts = [" ".join(token.text for token in amount) for amount in amounts]
        return exp.Interval(this=exp.Literal.string(" ".join(texts)))
    *sign, amount, word = amounts[0]
    value: exp.Expr = exp.Literal.string(amount.text)
    unit: exp.Expr = exp.Var(this=word.key)
    if sign and sign[0].key == "-":
        is_number = amount.kind == "number"
        value = exp.Literal.string(f"-{amount.text}") if is_number else exp.Neg(this=value)
    if word.key in _FIELDS and tokens.at("TO") and tokens[1].key in _FIELDS:
        tokens.take()
        unit = exp.IntervalSpan(this=unit, expression=exp.Var(this=tokens.take().key))
    return exp.Interval(this=value, unit=unit)


def _amount_length(tokens: Tokens, ahead: int) -> int:
    """The number of tokens in something like `-2 HOURS`, or 0."""
    signs = 1 if tokens[ahead].key in ("-", "+") else 0
    amount, unit = tokens[ahead + signs], tokens[ahead + signs + 1]
    return signs + 2 if amount.kind in ("number", "string") and unit.key in _UNITS else 0


def data_type(tokens: Tokens) -> exp.DataType:
    first = tokens[0]
    if not first.is_name:
        raise tokens.error()
    with _placed_at(first):
        kind = read_type(tokens)
    if tokens.at("COLLATE", ahead=-2):  # Spark would show even UTF8_BINARY in the type's name.
        raise SqlError(tokens[-2].start, "COLLATE is not supported.")
    return _type_node(kind)


def _type(text: str, first: Token) -> exp.DataType:
    with _placed_at(first):
        return _type_node(parse_type(text, computed=True))


@contextmanager
def _placed_at(token: Token) -> Iterator[None]:
    try:
        yield
    except QueryError as error:
        raise SqlError(token.start, str(error)) from None


def _type_node(kind: Type) -> exp.DataType:
    shown = re.sub("[,:]", r"\g<0> ", str(kind).upper())
    node = exp.DataType(this=exp.DType.USERDEFINED, kind=shown)
    node.meta["type"] = kind
    return node
