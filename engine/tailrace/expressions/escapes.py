"""Converts strings, which may hold escaped bytes, to bytes or valid text. See `datatypes.utf8`."""

from collections.abc import Callable
from dataclasses import replace

import pyarrow as pa

from tailrace.datatypes import BINARY, STRING, utf8
from tailrace.expressions.tree import Call, Expr, call, in_python, literal


def from_bytes(data: Expr) -> Call:
    return replace(in_python(STRING, utf8.from_bytes, data), escapes=True)


def to_bytes(text: Expr) -> Expr:
    if data := bytes_behind(text):
        return data
    exact = in_python(BINARY, _bytes, text)
    return if_escaped([text], exact, call(BINARY, "encode($0)", text))


def repaired(value: Expr, decode: Callable[[bytes], str] = utf8.java_string) -> Expr:
    """The value with U+FFFD for bytes that are not UTF-8, as in Java's own strings."""
    if not value.may_hold_escapes:
        return value
    if value.type != STRING:
        result: Expr = in_python(value.type, utf8.repaired, value)
    elif data := bytes_behind(value):
        result = in_python(STRING, utf8.decoded, data, given=(decode,))
    else:
        exact = in_python(STRING, _decoded_again, value, given=(decode,))
        result = if_escaped([value], exact, value)
    return replace(result, escapes=False, spelling=value.spelling)


def if_escaped(texts: list[Expr], exact: Call, usual: Expr) -> Expr:
    """`exact` is evaluated only for the rows in which a text has an escape."""
    tested = [text for text in texts if text.may_hold_escapes]
    if not tested:
        return usual
    test = " OR ".join(f"contains(${n}, ${len(tested)})" for n in range(len(tested)))
    template = f"CASE WHEN {test} THEN ${len(tested) + 1} ELSE ${len(tested) + 2} END"
    args = (*tested, literal(utf8.MARK), replace(exact, safe=True), usual)
    return call(usual.type, template, *args, safe=True, lazy=True)


def bytes_behind(text: Expr) -> Expr | None:
    """The bytes that were cast to the text, if it is such a cast."""
    data = text.args[0] if len(text.args) == 1 else text
    return data if data.type == BINARY and text == from_bytes(data) else None


def unrepaired(text: Expr) -> Expr:
    """What `repaired` was given, for a function that repairs its own input."""
    given = text.args[0] if text.args else text
    given = from_bytes(given) if given.type == BINARY else given
    return given if given.type == STRING and repaired(given) == text else text


def _bytes(texts: pa.Array) -> pa.Array:
    return utf8.unescaped(texts).view(pa.binary())


def _decoded_again(decode: Callable[[bytes], str], texts: pa.Array) -> pa.Array:
    return utf8.decoded(decode, _bytes(texts))
