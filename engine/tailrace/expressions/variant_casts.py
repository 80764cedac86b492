"""Casts between VARIANT and the other types."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.datatypes import STRING, VARIANT, Field, Type
from tailrace.datatypes.zone import session_zone
from tailrace.errors import QueryError, excerpt
from tailrace.expressions import tree as ex
from tailrace.expressions.escapes import repaired
from tailrace.expressions.tree import Expr, call, in_python, literal
from tailrace.formats.variant import Temporal, binary, text
from tailrace.formats.variant.binary import EXACT, MISSING, Encoded
from tailrace.formats.variant.paths import steps_of

Cast = Callable[..., Expr]
NOTE = "VARIANT values"
_HELD = {bool: dt.BOOLEAN, int: dt.BIGINT, float: dt.DOUBLE, np.float32: dt.FLOAT}
_HELD |= {str: STRING, bytes: dt.BINARY}
_NUMBERS = [dt.BIGINT, dt.DOUBLE, dt.FLOAT]
_TIMES = [dt.DATE, dt.TIMESTAMP, dt.TIMESTAMP_NTZ]


def by_row(result: Type, scalar: Callable[..., Any], *args: Expr, given: Any = ()) -> Expr:
    """`scalar` takes and gives a VARIANT as its two parts. A null argument gives null."""
    kinds = tuple(arg.type for arg in args)
    return in_python(result, _rows, *args, given=(scalar, given, kinds, result), note=NOTE)


def _rows(
    scalar: Callable[..., Any],
    given: Any,
    kinds: tuple[Type, ...],
    result: Type,
    *columns: pa.Array,
) -> pa.Array:
    rows = zip(*map(_values, kinds, columns), strict=True)
    values = [None if None in row else scalar(*given, *row) for row in rows]
    return pa.array(values, result.internal())


def _values(kind: Type, column: pa.Array) -> list[Any]:
    if kind != VARIANT:
        return list(column.view(dt.with_numbers(kind).internal()).to_pylist())
    parts = zip(*(part.to_pylist() for part in column.flatten()), strict=True)
    return [None if pair[0] is None else pair for pair in parts]


def _require_held(kind: Type, source: Type, target: Type) -> None:
    is_held = kind.is_numeric or kind.is_datetime or kind in (*_HELD.values(), VARIANT, dt.VOID)
    if not (is_held or kind.is_nested) or (kind.kind == "map" and kind.fields[0].type != STRING):
        raise QueryError(f"cannot cast {source} to {target}: a VARIANT cannot hold {kind}.")
    for field in kind.fields:
        _require_held(field.type, source, target)


def to_variant(value: Expr) -> Expr:
    _require_held(value.type, value.type, VARIANT)
    return by_row(VARIANT, _encoded, repaired(value), given=(value.type,))


def _encoded(kind: Type, value: Any) -> Encoded:
    return binary.encode(_tree(kind, value))


def _tree(kind: Type, value: Any) -> Any:
    if value is None:
        return None
    match kind.kind:
        case "array":
            return [_tree(kind.element, item) for item in value]
        case "map":
            return {key: _tree(kind.fields[1].type, item) for key, item in value}
        case "struct":
            pairs = zip(kind.fields, value.values(), strict=True)
            if len(members := {f.name: _tree(f.type, v) for f, v in pairs}) < len(value):
                raise QueryError("[VARIANT_DUPLICATE_KEY] The fields need names of their own.")
            return members
        case "variant":
            return binary.decode(tuple(value.values()))
        case "float":
            return np.float32(value)
    return Temporal(kind, value) if kind.is_datetime else value


def as_json(value: Expr) -> Expr:
    return by_row(STRING, _as_json, value, given=(session_zone(),))


def _as_json(zone: str, variant: Encoded) -> str:
    return text.as_json(binary.decode(variant), zone)


def extract(cast: Cast, value: Expr, path: Expr, target: Type, lenient: bool) -> Expr:
    """The value at the path, cast to the target type."""
    _require_held(target, VARIANT, target)
    if target == VARIANT:
        return by_row(VARIANT, _part, value, path)
    if not target.is_nested:
        return _scalar(cast, value, path, target, lenient)
    fields = [Field(f.name, VARIANT) for f in target.fields]
    if target.kind == "map":  # Its keys are strings already.
        fields[0] = target.fields[0]
    opened = Type(target.kind, fields=tuple(fields))
    members = by_row(opened, _members, value, path, given=(target, lenient))
    return cast(members, target, lenient=lenient)


def _part(variant: Encoded, path: str) -> Encoded | None:
    tree = binary.decode(variant, steps_of(path))
    return None if tree is MISSING else binary.encode(tree)


def _members(target: Type, lenient: bool, variant: Encoded, path: str) -> Any:
    tree = binary.decode(variant, steps_of(path))
    if isinstance(tree, list) and target.kind == "array":
        return list(map(binary.encode, tree))
    if isinstance(tree, dict) and target.kind == "map":
        return [(key, binary.encode(member)) for key, member in tree.items()]
    if isinstance(tree, dict) and target.kind == "struct":
        return tuple(binary.encode(tree[f.name]) if f.name in tree else None for f in target.fields)
    if lenient or tree is None or tree is MISSING:
        return None
    raise QueryError(f"[INVALID_VARIANT_CAST] {excerpt(text.as_json(tree, 'UTC'))}{_not_a(target)}")


def _not_a(target: Type) -> str:
    return f" cannot be cast to {target.kind.upper()}. Use try_variant_get to get null instead."


def _sources(target: Type) -> list[Type]:
    """The types that Spark can cast to the target."""
    if target == STRING:
        return [STRING, dt.BINARY, *_TIMES, *_NUMBERS, dt.BOOLEAN]
    if target.is_datetime:
        return [STRING, *_TIMES, *(_NUMBERS if target == dt.TIMESTAMP else [])]
    if target == dt.BINARY:
        return [STRING, target]
    return [STRING, *_NUMBERS, dt.BOOLEAN, *([dt.TIMESTAMP] if target.is_numeric else [])]


def _scalar(cast: Cast, value: Expr, path: Expr, target: Type, lenient: bool) -> Expr:
    """Python puts each value in a field of its own type, and the usual casts do the rest."""
    sources = _sources(target)
    kind = dt.struct_of(Field("", each) for each in (*sources, STRING))
    given = (target, tuple(sources), session_zone(), lenient)
    held = ex.variable("held", kind)
    *fields, shown = ex.fields_of(held)
    attempts = [cast(field, target, lenient=True) for field in fields]
    problem = ex.raises("INVALID_VARIANT_CAST", "$0 || $1")
    if not lenient:
        attempts.append(call(target, problem, shown, literal(_not_a(target))))
    first = ex.function_of(call(target, f"coalesce({ex.slots(attempts)})", *attempts), held)
    return call(target, "invoke($0, $1)", first, by_row(kind, _held, value, path, given=given))


def _held(
    target: Type, sources: tuple[Type, ...], zone: str, lenient: bool, variant: Encoded, path: str
) -> tuple[Any, ...] | None:
    tree = binary.decode(variant, steps_of(path))
    if tree is None or tree is MISSING:
        return None
    value = _decimal(tree, target) if isinstance(tree, Decimal) else tree
    kind, value = value if isinstance(value, Temporal) else (_HELD.get(type(value)), value)
    if kind is None and target == STRING:
        kind, value = STRING, text.as_json(tree, zone).strip('"')
    fields: list[Any] = [None] * len(sources)
    if kind in sources:
        fields[sources.index(kind)] = value
    return *fields, None if lenient or target == STRING else text.as_json(tree, zone)[:80]


def _decimal(number: Decimal, target: Type) -> Any:
    """A simpler value that gives the same result when it is cast to the target."""
    if target == dt.BOOLEAN:
        return bool(number)
    if target.is_integer or target == dt.TIMESTAMP:
        whole = int(number if target.is_integer else number.scaleb(6, EXACT))
        if -(2**63) <= whole < 2**63:
            return whole if target.is_integer else Temporal(target, whole)
    elif target.is_numeric or target == STRING:
        return text.plain(number)
    return None
