"""Trees from and to JSON, and their schemas."""

import base64
import json
import re
from decimal import Decimal
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.datatypes.ddl import backticked
from tailrace.formats import time_formatter
from tailrace.formats.json.document import Number, java_double
from tailrace.formats.variant import MAX_BYTES, Temporal, VariantTooLarge
from tailrace.formats.variant.binary import EXACT

_CONTROL = re.compile(r"\\\\|\\u00..")
_NAMES = {type(None): "VOID", bool: "BOOLEAN", int: "BIGINT", float: "DOUBLE", str: "STRING"}
_NAMES |= {np.float32: "FLOAT", bytes: "BINARY"}
_TIMES = ["DATE", "TIMESTAMP_NTZ", "TIMESTAMP"]

Schema = Any
"""A type's name, a list of one schema, or a dict of them."""


def _number(text: str) -> Any:
    if text.lstrip("-").isdecimal() and len(text) <= 20 and -(2**63) <= int(text) < 2**63:
        return int(text)
    if len(text) <= 41 and not text.strip("-.0123456789"):
        _, digits, exponent = (exact := Decimal(text)).as_tuple()
        if max(len(digits), -int(exponent)) <= dt.MAX_PRECISION:
            return exact
    return float(text)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("an object has a key twice")
    return members


def _refuse(word: str) -> None:
    raise ValueError(f"{word} is not JSON")


_DECODER = json.JSONDecoder(
    parse_int=_number, parse_float=_number, parse_constant=_refuse, object_pairs_hook=_object
)


def parse(text: str) -> Any:
    """As in Spark, what follows the first value is ignored. Raises ValueError."""
    if len(text) > 4 * MAX_BYTES:
        raise VariantTooLarge
    try:
        tree, end = _DECODER.raw_decode(text := text.lstrip(" \t\r\n"))
    except RecursionError:
        raise VariantTooLarge from None
    following = text[end : end + 1]
    is_word = tree is None or isinstance(tree, bool)
    if not isinstance(tree, str | list | dict) and (
        following.isalnum() if is_word else following.strip()
    ):
        raise ValueError("a word runs on")
    return tree


def of_document(value: Any) -> Any:
    """From what `formats.json.document` has parsed."""
    if isinstance(value, dict):
        return {key: of_document(member) for key, member in value.items()}
    if isinstance(value, list):
        return list(map(of_document, value))
    return _number(value.text) if isinstance(value, Number) else value


def plain(number: Decimal) -> str:
    return f"{number.normalize(EXACT):f}"


def as_json(tree: Any, zone: str) -> str:
    match tree:
        case dict():
            members = (f"{as_json(key, zone)}:{as_json(tree[key], zone)}" for key in tree)
            return "{" + ",".join(list(members)) + "}"
        case list():
            return "[" + ",".join([as_json(item, zone) for item in tree]) + "]"
        case str():
            quoted = json.dumps(tree, ensure_ascii=False)
            return _CONTROL.sub(lambda m: m[0][:2] + m[0][2:].upper(), quoted)
        case None | int():
            return json.dumps(tree)
        case Decimal():
            return plain(tree)
        case float() | np.floating():
            return java_double(tree)
        case Temporal():
            return f'"{_time(tree, zone)}"'
    return f'"{base64.b64encode(tree).decode() if isinstance(tree, bytes) else tree}"'


def _time(moment: Temporal, zone: str) -> str:
    if moment.type == dt.DATE:
        return str(time_formatter.write_plain("UTC", pa.array([moment.number], pa.date32()))[0])
    is_instant, micros = moment.type == dt.TIMESTAMP, pa.array([moment.number])
    pattern = "yyyy-MM-dd HH:mm:ss.SSSSSS" + ("xxx" if is_instant else "")
    text = str(time_formatter.write(zone if is_instant else "UTC", pattern, micros)[0])
    return re.sub(r"\.0+\b|(\.\d+?)0+\b", r"\1", text)


def schema_of(tree: Any) -> Schema:
    match tree:
        case dict():
            return {key: schema_of(member) for key, member in tree.items()}
        case list():
            return [reduce(common, map(schema_of, tree), "VOID")]
        case Decimal():
            whole, _, fraction = plain(tree).lstrip("-").partition(".")
            return f"DECIMAL({len(whole.lstrip('0') + fraction) or 1},{len(fraction)})"
        case Temporal():
            return str(tree.type).upper()
    return _NAMES.get(type(tree), "UUID")


def common(a: Schema, b: Schema) -> Schema:
    if a == b or "VOID" in (a, b):
        return b if a == "VOID" else a
    if isinstance(a, dict) and isinstance(b, dict):
        return {key: common(a.get(key, "VOID"), b.get(key, "VOID")) for key in a | b}
    if isinstance(a, list) and isinstance(b, list):
        return [common(a[0], b[0])]
    if a in _TIMES and b in _TIMES:
        return max(a, b, key=_TIMES.index)
    if not all(isinstance(s, str) and re.match("BIGINT|FLOAT|DOUBLE|DECIMAL", s) for s in (a, b)):
        return "VARIANT"
    if {a, b} == {"BIGINT", "FLOAT"}:
        return "FLOAT"
    if {a, b} & {"FLOAT", "DOUBLE"}:
        return "DOUBLE"
    sizes = [[*map(int, re.findall(r"\d+", name))] or [20, 0] for name in (a, b)]
    scale, whole = max(s for _, s in sizes), max(p - s for p, s in sizes)
    return f"DECIMAL({whole + scale},{scale})" if whole + scale <= dt.MAX_PRECISION else "DOUBLE"


def schema_text(schema: Schema, record: str = "OBJECT", unknown: str = "VOID") -> str:
    if isinstance(schema, list):
        return f"ARRAY<{schema_text(schema[0], record, unknown)}>"
    if not isinstance(schema, dict):
        return unknown if schema == "VOID" else str(schema)
    members = [
        f"{_quoted(key)}: {schema_text(schema[key], record, unknown)}" for key in sorted(schema)
    ]
    return f"{record}<{', '.join(members)}>"


def _quoted(name: str) -> str:
    return name if name.isascii() and name.isidentifier() else backticked(name)
