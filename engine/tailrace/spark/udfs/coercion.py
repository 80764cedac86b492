"""What Spark makes of a value that Python sends it without Arrow: one of the wrong type is null.

Values come and go in PySpark's internal form, in which times are numbers and structs are tuples.
"""

import array
from collections.abc import Callable
from decimal import ROUND_HALF_UP, Context, Decimal, InvalidOperation
from functools import cache
from typing import Any

import numpy as np

from tailrace import datatypes as dt
from tailrace.datatypes import Type
from tailrace.errors import UserCodeError
from tailrace.formats.numbers import java_text

Coerce = Callable[[Any], Any]


@cache
def coercion(kind: Type) -> Coerce:
    members = [coercion(f.type) for f in kind.fields]
    match kind.kind:
        case "boolean":
            return lambda v: v if type(v) is bool else None
        case "float":
            return lambda v: float(np.float32(v)) if isinstance(v, float) else None
        case "double":
            return lambda v: float(v) if isinstance(v, float) else None
        case "decimal":
            return lambda v: _decimal(v, kind) if isinstance(v, Decimal) else None
        case "string":
            return lambda v: v if v is None or type(v) is str else _text(v)
        case "binary":
            return _binary
        case "array":
            lists = (list, tuple, array.array, bytes, bytearray)
            return lambda v: list(map(members[0], v)) if isinstance(v, lists) else None
        case "map":
            return lambda v: _map(v, *members) if isinstance(v, dict) else None
        case "struct":
            return lambda v: _struct(v, members) if isinstance(v, tuple) else None
        case "void":
            return lambda v: None
    half = 1 << dt.INTEGER_BITS.get(kind.kind, kind.internal().bit_width) - 1
    return lambda v: (v + half) % (2 * half) - half if _is_long(v) else None


def _is_long(value: Any) -> bool:
    return type(value) is int and -(1 << 63) <= value < 1 << 63


def _binary(value: Any) -> bytes | None:
    if isinstance(value, str):
        return value.encode()
    return bytes(value) if isinstance(value, bytes | bytearray) else None


def _decimal(value: Decimal, kind: Type) -> Decimal | None:
    try:
        return value.quantize(
            Decimal(1).scaleb(-kind.scale), ROUND_HALF_UP, Context(kind.precision)
        )
    except InvalidOperation:
        raise UserCodeError(f"[NUMERIC_VALUE_OUT_OF_RANGE] {value} does not fit {kind}.") from None


def _map(value: dict[Any, Any], key: Coerce, item: Coerce) -> dict[Any, Any]:
    return {key(k): item(v) for k, v in value.items()}


def _struct(value: tuple[Any, ...], members: list[Coerce]) -> tuple[Any, ...]:
    if len(value) != len(members):
        raise UserCodeError(
            f"[STRUCT_ARRAY_LENGTH_MISMATCH] The schema has {len(members)} fields, but "
            f"{len(value)} values were given."
        )
    return tuple([coerce(each) for coerce, each in zip(members, value, strict=True)])


def _text(value: Any) -> str:
    """As Java prints it."""
    match value:
        case None:
            return "null"
        case bool():
            return str(value).lower()
        case float():
            return java_text(float(value))
        case list():
            return f"[{', '.join(map(_text, value))}]"
        case dict():
            return "{" + ", ".join(f"{_text(k)}={_text(v)}" for k, v in value.items()) + "}"
    return str(value)
