"""Looking into JSON text without a schema."""

import json
import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from tailrace import datatypes as dt
from tailrace.datatypes import STRING, Type
from tailrace.errors import QueryError, excerpt
from tailrace.expressions.constants import folded
from tailrace.expressions.functions.binary import only_text
from tailrace.expressions.functions.registry import function, row_by_row
from tailrace.expressions.to_text import as_text
from tailrace.expressions.tree import Expr, call, literal
from tailrace.formats.json import document
from tailrace.formats.json.document import Members
from tailrace.formats.json.exact import well_formed

_STEP = re.compile(r"\.\s*+(?!\*)([^.\[]+)|\['(?!\*')\s*+([^'?]+)'\]|\[([0-9]{1,18})\]|\[\*\]")
_ESCAPED_PAIR = re.compile(r"(\\uD[89AB]..\\uD[C-F]..)|\\.")
_EVERY = None
_Steps = tuple[str | int | None, ...]
# DuckDB also takes trailing commas, NaN and infinities, which Spark does not.
_IS_UNUSUAL = r"NOT json_valid($0) OR regexp_matches($0, ',\s*[}\]]|(^|[:,\[])\s*-?(?i:nan|inf)')"


@lru_cache(maxsize=4096)
def _steps(path: str) -> _Steps | None:
    """None for a path that Spark cannot read, or that never matches."""
    found = list(_STEP.finditer(path))
    if "$" + "".join(step[0] for step in found) != path:
        return None
    return tuple(step[1] or step[2] or (int(step[3]) if step[3] else _EVERY) for step in found)


@function("get_json_object")
def get_json_object(text: Expr, path: Expr) -> Expr:
    text, path = only_text(text), only_text(path)
    note = "get_json_object, for [*], paths that are not literals, and unusual JSON"
    slow = row_by_row(STRING, _at_path, text, path, note=note)
    if (written := folded(path)) is None:
        return slow
    if (steps := _steps(written)) is None:
        if written.startswith("$['"):
            raise QueryError(
                f"the key in the JSON path {excerpt(written)} cannot be * or hold ' or ?."
            )
        return literal(None, STRING)
    if _EVERY in steps or any(
        isinstance(s, str) and (s.isdecimal() or set(s) & set('"\\*')) for s in steps
    ):
        return slow
    native = literal("$" + "".join(f"[{s}]" if isinstance(s, int) else f'."{s}"' for s in steps))
    number = call(dt.DOUBLE, "TRY_CAST(json_extract_string($0, $1) AS DOUBLE)", text, native)
    # Spark respells fractions, escapes and emoji, and keeps whole numbers of any size.
    template = (
        f"CASE WHEN {_IS_UNUSUAL} THEN $2 "
        "WHEN json_type($0, $1) IN ('VARCHAR', 'BIGINT', 'UBIGINT', 'BOOLEAN') THEN "
        "json_extract_string($0, $1) WHEN json_type($0, $1) = 'DOUBLE' AND abs($3) < 1e18 THEN $4 "
        "WHEN json_type($0, $1) IN ('OBJECT', 'ARRAY') AND NOT regexp_matches("
        r"json_extract_string($0, $1), '[:,\[]-?\d+[.eE]|-0|[\\\x{10000}-\x{10ffff}]') THEN "
        "json_extract_string($0, $1) WHEN json_exists($0, $1) THEN $2 END"
    )
    return call(STRING, template, text, native, slow, number, as_text(number), lazy=True)


def _at_path(text: str, path: str) -> str | None:
    if (steps := _steps(path)) is None:
        return None
    try:
        written, matched = _follow(document.parse_for_paths(text), steps, "raw")
        # Encoding fails on half of a surrogate pair, as it does in Spark.
        return " ".join(written).encode().decode() if matched else None
    except (ValueError, RecursionError):
        return None


def _follow(value: Any, steps: _Steps, style: str) -> tuple[list[str], bool]:
    """The texts that Spark writes, and whether any is a match. Strings are "raw" until a [*]
    makes them "quoted", and [*][*] makes arrays "flat"."""

    def over_items(rest: _Steps, inner_style: str) -> tuple[list[str], int]:
        results = [_follow(item, rest, inner_style) for item in value]
        return [text for texts, _ in results for text in texts], sum(hit for _, hit in results)

    if not steps:
        if style == "flat" and isinstance(value, list):
            texts, hits = over_items((), style)
            return texts, hits > 0
        return [
            value if style == "raw" and isinstance(value, str) else document.compact(value)
        ], True
    step, rest = steps[0], steps[1:]
    if isinstance(step, str):
        texts = []
        for key, member in value if isinstance(value, Members) else ():
            if key == step and member is not None:
                more, matched = _follow(member, rest, style)
                texts += more
                if matched:
                    return texts, True
        return texts, False
    if not isinstance(value, list) or (step is not _EVERY and step >= len(value)):
        return [], False
    before_every = rest[:1] == (_EVERY,)
    if step is not _EVERY:
        return _follow(value[step], rest, "quoted" if before_every else style)
    texts, hits = over_items(
        rest[1:] if before_every else rest, "flat" if before_every or style == "flat" else "quoted"
    )
    items = ",".join(texts)
    if before_every or style == "quoted":
        return [f"[{items}]"], hits > 0
    # Only here does Spark leave emoji unescaped.
    items = _ESCAPED_PAIR.sub(lambda m: json.loads(f'"{m[1]}"') if m[1] else m[0], items)
    return ([f"[{items}]" if hits > 1 else items], True) if hits else ([], False)


def _of_root(
    result: Type, kind: str, native: str, scalar: Callable[[Any], Any], text: Expr
) -> Expr:
    text = only_text(text)
    slow = row_by_row(result, _from_root, text, given=(scalar,), note="unusual JSON")
    template = (
        f"CASE WHEN {_IS_UNUSUAL} THEN $1 WHEN json_type($0) = '{kind}' THEN {native}($0) END"
    )
    return call(result, template, text, slow, lazy=True)


def _from_root(scalar: Callable[[Any], Any], text: str) -> Any:
    try:
        return scalar(document.parse_for_paths(text))
    except ValueError:
        return None


def _length(value: Any) -> int | None:
    return len(value) if isinstance(value, list) else None


def _keys(value: Any) -> list[str] | None:
    return [well_formed(key) for key, _ in value] if isinstance(value, Members) else None


function("json_array_length")(partial(_of_root, dt.INT, "ARRAY", "json_array_length", _length))
function("json_object_keys")(partial(_of_root, dt.array_of(STRING), "OBJECT", "json_keys", _keys))
