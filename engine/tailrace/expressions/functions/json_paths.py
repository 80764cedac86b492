"""Looking into JSON text without a schema."""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from tailrace import datatypes as dt
from tailrace.datatypes import STRING, Type
from tailrace.errors import QueryError, excerpt
from tailrace.expressions.constants import folded
from tailrace.expressions.decoding import decoded
from tailrace.expressions.escapes import repaired, unrepaired
from tailrace.expressions.functions.binary import only_text
from tailrace.expressions.functions.json_path_decoder import PathDecoder, Target, text_at
from tailrace.expressions.functions.registry import function, row_by_row
from tailrace.expressions.tree import Expr, call, field_of, literal
from tailrace.formats.json import document
from tailrace.formats.json.document import Members
from tailrace.formats.json.exact import well_formed
from tailrace.formats.json.paths import EVERY, Steps, can_scan

_STEP = re.compile(r"\.\s*+(?!\*)([^.\[]+)|\['(?!\*')\s*+([^'?]+)'\]|\[([0-9]{1,18})\]|\[\*\]")
# DuckDB also takes trailing commas, NaN and infinities, which Spark does not.
_IS_UNUSUAL = r"NOT json_valid($0) OR regexp_matches($0, ',\s*[}\]]|(^|[:,\[])\s*-?(?i:nan|inf)')"


@lru_cache(maxsize=4096)
def _steps(path: str) -> Steps | None:
    """None for a path that Spark cannot read, or that never matches."""
    found = list(_STEP.finditer(path))
    if "$" + "".join(step[0] for step in found) != path:
        return None
    return tuple(step[1] or step[2] or (int(step[3]) if step[3] else EVERY) for step in found)


@function("get_json_object")
def get_json_object(text: Expr, path: Expr) -> Expr:
    text, path = only_text(text), only_text(path)
    note = "get_json_object, for paths that are not literals, or have [*] twice or after an index"
    slow = row_by_row(STRING, _at_path, text, path, note=note)
    if (written := folded(path)) is None:
        return slow
    if (steps := _steps(written)) is None:
        if written.startswith("$['"):
            raise QueryError(
                f"the key in the JSON path {excerpt(written)} cannot be * or hold ' or ?."
            )
        return literal(None, STRING)
    return _decoded_at(text, steps) if can_scan(steps) else slow


def tuple_member(text: Expr, key: Expr) -> Expr:
    """One value of json_tuple."""
    text, key = only_text(text), only_text(key)
    if isinstance(name := folded(key), str):
        return _decoded_at(text, name)
    note = "json_tuple, for keys that are not literals"
    return row_by_row(STRING, text_at, repaired(text), key, note=note)


def _decoded_at(text: Expr, target: Target) -> Expr:
    return field_of(decoded(PathDecoder.of(target), unrepaired(text)), 0)


def _at_path(text: str, path: str) -> str | None:
    return None if (steps := _steps(path)) is None else text_at(text, steps)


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
