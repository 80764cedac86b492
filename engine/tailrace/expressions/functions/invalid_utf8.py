"""What string functions do with bytes that are not UTF-8.

Most of Spark's get a Java string, in which such bytes are replaced. The others work on the bytes,
and take a character's length from its first byte alone. The rest only copy strings.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from tailrace.datatypes import BINARY, INT, STRING, Type, utf8
from tailrace.errors import QueryError
from tailrace.expressions.coercion import coerce
from tailrace.expressions.escapes import from_bytes, if_escaped, repaired
from tailrace.expressions.functions.registry import WRAPPERS, Rule, row_by_row
from tailrace.expressions.functions.strings import LONGEST, TOO_LONG
from tailrace.expressions.tree import Call, Expr, call, function_of, variable

F = TypeVar("F", bound=Callable[..., Any])
_CHARACTER = re.compile(rb"(?s)[\xc2-\xdf].?|[\xe0-\xef].{0,2}|[\xf0-\xf4].{0,3}|.")
_OF_JAVA_STRINGS = """
    like ilike rlike regexp regexp_like regexp_extract regexp_extract_all regexp_substr regexp_instr
    regexp_count regexp_replace split split_part str_to_map translate quote mask sentences encode
    to_binary try_to_binary url_encode url_decode try_url_decode parse_url try_parse_url raise_error
    get_json_object json_object_keys json_array_length parse_json try_parse_json from_csv
    from_xml xpath xpath_string xpath_boolean xpath_double xpath_number xpath_float xpath_short
    xpath_int xpath_long jaro_winkler_similarity levenshtein
"""
_MAKING_VALID = "upper ucase lower lcase initcap make_valid_utf8"


def _of_valid_text(decode: Callable[[bytes], str], rule: Rule, *args: Expr) -> Expr:
    return rule(
        *(repaired(coerce(a, STRING), decode) if a.type in (STRING, BINARY) else a for a in args)
    )


def _made_valid(data: bytes) -> str:
    return data.decode(errors="replace")


for _name in _OF_JAVA_STRINGS.split():
    WRAPPERS[_name] = partial(_of_valid_text, utf8.java_string)
for _name in _MAKING_VALID.split():
    WRAPPERS[_name] = partial(_of_valid_text, _made_valid)


def _of_bytes(
    scalar: Callable[..., Any], parameters: list[Type], takes_binary: bool, rule: Rule, *args: Expr
) -> Expr:
    usual = rule(*args)
    kinds = parameters + parameters[-1:] * len(args)
    texts = [arg for arg, kind in zip(args, kinds, strict=False) if kind == STRING]
    if usual.type.is_nested or usual.type == BINARY:
        return usual
    if takes_binary and all(text.type == BINARY for text in texts):
        return usual
    typed = list(map(coerce, args, kinds))
    return if_escaped(typed, _on_bytes(usual.type, scalar, *typed), usual)


def _on_bytes(result: Type, scalar: Callable[..., Any], *args: Expr) -> Call:
    if result != STRING:
        return row_by_row(result, _unescaping, *args, given=(scalar,))
    return from_bytes(_on_bytes(BINARY, scalar, *args))


def _unescaping(scalar: Callable[..., Any], *values: Any) -> Any:
    return scalar(*(utf8.unescape(v) if isinstance(v, str) else v for v in values))


def _bytewise(names: str, *parameters: Type, takes_binary: bool = False) -> Callable[[F], F]:
    """The last parameter's type also applies to any further arguments."""

    def register(scalar: F) -> F:
        for name in names.split():
            WRAPPERS[name] = partial(_of_bytes, scalar, list(parameters), takes_binary)
        return scalar

    return register


_bytewise("octet_length", STRING, takes_binary=True)(len)
_bytewise("contains", STRING, takes_binary=True)(bytes.__contains__)
_bytewise("startswith", STRING, takes_binary=True)(bytes.startswith)
_bytewise("endswith", STRING, takes_binary=True)(bytes.endswith)


@_bytewise("bit_length", STRING, takes_binary=True)
def _bit_length(text: bytes) -> int:
    return 8 * len(text)


@_bytewise("length len char_length character_length", STRING, takes_binary=True)
def _length(text: bytes) -> int:
    return len(_CHARACTER.findall(text))


@_bytewise("substring substr", STRING, INT)
def _substring(text: bytes, position: int, count: int = 2**31) -> bytes:
    characters = _CHARACTER.findall(text)
    start = len(characters) + position if position < 0 else max(position - 1, 0)
    return b"".join(characters[max(start, 0) : max(start + count, 0)])


@_bytewise("left", STRING, INT)
def _left(text: bytes, count: int) -> bytes:
    return _substring(text, 1, count)


@_bytewise("right", STRING, INT)
def _right(text: bytes, count: int) -> bytes:
    return _substring(text, -count) if count > 0 else b""


@_bytewise("overlay", STRING, STRING, INT)
def _overlay(text: bytes, patch: bytes, position: int, count: int) -> bytes:
    rest = _substring(text, position + (_length(patch) if count < 0 else count))
    return _left(text, position - 1) + patch + rest


@_bytewise("lpad", STRING, INT, STRING)
def _lpad(text: bytes, width: int, filler: bytes) -> bytes:
    return _padding(text, width, filler) + _left(text, width)


@_bytewise("rpad", STRING, INT, STRING)
def _rpad(text: bytes, width: int, filler: bytes) -> bytes:
    return _left(text, width) + _padding(text, width, filler)


def _padding(text: bytes, width: int, filler: bytes) -> bytes:
    if not filler:
        return b""
    if width > LONGEST:
        raise QueryError(f"[EXCEED_LIMIT_LENGTH] {TOO_LONG}")
    times, rest = divmod(max(width - _length(text), 0), _length(filler))
    return filler * times + _left(filler, rest)


@_bytewise("reverse", STRING)
def _reverse(text: bytes) -> bytes:
    return b"".join(_CHARACTER.findall(text)[::-1])


@_bytewise("ascii", STRING)
def _ascii(text: bytes) -> int:
    return ord(utf8.java_string(_left(text, 1))[0])


@_bytewise("replace", STRING)
def _replace(text: bytes, part: bytes, other: bytes) -> bytes:
    return text.replace(part, other) if part else text


@_bytewise("instr", STRING, STRING, INT)
def _instr(text: bytes, part: bytes, start: int = 1, nth: int = 1) -> int:
    found = enumerate(_CHARACTER.finditer(text), 1)
    places = [n for n, character in found if text.startswith(part, character.start())]
    if start > 0:
        places = [n for n in places if n >= start]
    else:
        places = [n for n in places[::-1] if start and n <= _length(text) + 1 + start]
    return 1 if not part else places[nth - 1] if 0 < nth <= len(places) else 0


@_bytewise("locate position", STRING, STRING, INT)
def _locate(part: bytes, text: bytes, start: int) -> int:
    return _instr(text, part, start) if start > 0 else 0


@_bytewise("substring_index", STRING, STRING, INT)
def _substring_index(text: bytes, delimiter: bytes, count: int) -> bytes:
    if not delimiter:
        return b""
    return delimiter.join(
        text.split(delimiter)[:count] if count >= 0 else text.rsplit(delimiter)[count:]
    )


def _trimmed(left: bool, right: bool, unwanted: bytes, text: bytes) -> bytes:
    characters, removed = _CHARACTER.findall(text), set(_CHARACTER.findall(unwanted))
    kept = [n for n, character in enumerate(characters) if character not in removed]
    if not kept:
        return b""
    return b"".join(characters[kept[0] if left else 0 : kept[-1] + 1 if right else None])


def _trim(left: bool, right: bool, rule: Rule, *args: Expr) -> Expr:
    """An escape neither starts nor ends with a space, so trimming those needs no care."""
    if len(args) == 1:
        return rule(*args)
    return _of_bytes(partial(_trimmed, left, right), [STRING], False, rule, *args)


WRAPPERS["trim"] = partial(_trim, True, True)
WRAPPERS["ltrim"] = partial(_trim, True, False)
WRAPPERS["rtrim"] = partial(_trim, False, True)
WRAPPERS["btrim"] = lambda rule, *args: _trim(True, True, lambda *a: rule(*a[::-1]), *args[::-1])


def _joining(rule: Rule, *args: Expr) -> Expr:
    """Escaped bytes from two parts may together be a valid character, so they are decoded again."""
    if (usual := rule(*args)).type != STRING or not usual.may_hold_escapes:
        return usual
    joined = variable("joined", STRING)
    exact = _on_bytes(STRING, bytes, joined)
    body = function_of(if_escaped([joined], exact, joined), joined)
    return call(STRING, "invoke($0, $1)", body, usual, safe=True)


WRAPPERS.update(dict.fromkeys(["concat", "concat_ws", "array_join", "repeat"], _joining))
