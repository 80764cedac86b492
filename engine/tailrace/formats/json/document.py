"""One JSON text as Python values that remember how they were written."""

import json
import json.decoder
import json.scanner
import math
import re
from collections.abc import Callable, Iterable
from typing import Any, SupportsFloat

from tailrace.formats.numbers import java_text

_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*+"?|'((?:[^'\\]|\\.)*+)(')?""", re.DOTALL)
_RESPELLED = re.compile(r"\\\\|\\u00..|[\ud800-\udfff\U00010000-\U0010ffff]")
_SPACED = {":": " : ", "{}": "{ }", "[]": "[ ]"}


class Number:
    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text

    @property
    def is_whole(self) -> bool:
        return self.text.lstrip("-").isdecimal()


class Object(dict[str, Any]):
    text: str


class Array(list[Any]):
    text: str


class Members(tuple[tuple[str, Any], ...]):
    """An object that keeps every one of its equal keys."""


class _Repeating(dict[str, Any]):
    """An object with equal keys. Looking one up gives the last."""

    pairs: list[tuple[str, Any]]


def _as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(value := dict(pairs)) < len(pairs):
        value = _Repeating(value)
        value.pairs = pairs
    return value


def pairs_of(value: dict[str, Any]) -> Iterable[tuple[str, Any]]:
    """All of an object's members, those with equal keys too."""
    return getattr(value, "pairs", value.items())


def _decoder(**options: Any) -> json.JSONDecoder:
    options.setdefault("parse_constant", Number)
    return json.JSONDecoder(parse_int=Number, parse_float=Number, **options)


def _refuse(word: str) -> None:
    raise ValueError(f"{word} is not JSON")


def _remembering(parse: Callable[..., Any], kind: type[Object | Array]) -> Callable[..., Any]:
    def parse_and_remember(state: tuple[str, int], *rest: Any) -> tuple[Any, int]:
        plain, end = parse(state, *rest)
        value = kind(plain)
        vars(value).update(getattr(plain, "__dict__", {}))
        value.text = state[0][state[1] - 1 : end]
        return value, end

    return parse_and_remember


_QUICK = _decoder(object_pairs_hook=_as_object)
_FOR_PATHS = _decoder(strict=False, parse_constant=_refuse, object_pairs_hook=Members)
_REMEMBERING: Any = _decoder(object_pairs_hook=_as_object)
_REMEMBERING.parse_object = _remembering(_REMEMBERING.parse_object, Object)
_REMEMBERING.parse_array = _remembering(_REMEMBERING.parse_array, Array)
_REMEMBERING.scan_once = json.scanner.py_make_scanner(_REMEMBERING)  # type: ignore[attr-defined]


def parse(text: str, remember_containers: bool = False) -> tuple[Any, str]:
    """The first value in the text, and what follows it. Raises ValueError."""
    return _parse(_REMEMBERING if remember_containers else _QUICK, text)


def parse_for_paths(text: str) -> Any:
    """As get_json_object reads it: with control characters in strings, but with no NaN."""
    value, rest = _parse(_FOR_PATHS, text)
    runs_on = rest[:1].strip() if isinstance(value, Number) else rest[:1].isalnum()
    if runs_on and not isinstance(value, str | list | Members):
        raise ValueError("a word runs on")
    return value


def _parse(decoder: json.JSONDecoder, text: str) -> tuple[Any, str]:
    text = text.strip(" \t\r\n")
    try:
        try:
            value, end = decoder.raw_decode(text)
        except ValueError:
            if "'" not in text:
                raise
            text = _QUOTED.sub(_double_quoted, text)  # Spark allows single quotes.
            value, end = decoder.raw_decode(text)
    except RecursionError:
        raise ValueError("nested too deeply") from None
    return value, text[end:]


def _double_quoted(match: re.Match[str]) -> str:
    swaps = {"\\'": "'", '"': '\\"' if match[2] else '"'}
    text = match[1] if match[2] else match[0]
    text = re.sub(r'\\.|"', lambda found: swaps.get(found[0], found[0]), text)
    return f'"{text}"' if match[2] else text


def compact(value: Any) -> str:
    """The value as Spark writes it out again."""
    if isinstance(value, Number):
        whole = "0" if value.text == "-0" else value.text
        return whole if value.is_whole else java_double(float(value.text))
    if isinstance(value, dict | Members):
        pairs = pairs_of(value) if isinstance(value, dict) else value
        return "{" + ",".join(f"{compact(k)}:{compact(v)}" for k, v in pairs) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(compact, value)) + "]"
    return _RESPELLED.sub(_as_jackson_escapes, json.dumps(value, ensure_ascii=False))


def _as_jackson_escapes(match: re.Match[str]) -> str:
    escapes = match[0] if match[0].isascii() else json.dumps(match[0])[1:-1]
    return escapes.upper().replace("U", "u")


def java_double(value: SupportsFloat) -> str:
    return java_text(value) if math.isfinite(value) else f'"{java_text(value)}"'


def pretty(text: str) -> str:
    """Compact JSON in Jackson's indented layout, where only objects take new lines."""
    depth = 0
    opened: list[str] = []

    def spaced(token: re.Match[str]) -> str:
        nonlocal depth
        mark = token[0]
        depth += {"{": 1, "}": -1}.get(mark, 0)
        if mark in ("{", "["):
            opened.append(mark)
        in_object = opened[-1:] == ["{"]
        gap = "\n" + "  " * depth if in_object else " "
        if mark in ("}", "]"):
            opened.pop()
            return gap + mark
        return mark + gap if mark in ("{", "[", ",") else _SPACED.get(mark, mark)

    return re.sub(r'"(?:[^"\\]|\\.)*+"|\{\}|\[\]|[][{}:,]', spaced, text)
